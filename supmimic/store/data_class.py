"""Checks a stored data class against the cohort: earlier releases took a marker file's word."""

import hashlib

import polars as pl

from supmimic.store.manifest import DataClass

# Of the 100 subject ids of the open MIMIC-IV demo, sorted and joined by commas.
DEMO_PATIENTS = "81f5d9a5c4a014a047ff7ef033818431bc7d0786cc59f9cba8fe151d209890a8"


def fits(data_class: DataClass, cohort: pl.DataFrame) -> bool:
    """Whether a cohort from MIMIC-IV's tables can be of this class."""
    if data_class == "open":
        listed = ",".join(map(str, cohort["subject_id"].sort()))
        return hashlib.sha256(listed.encode()).hexdigest() == DEMO_PATIENTS
    return data_class == "restricted" or has_simulated_ids(cohort)


def has_simulated_ids(stays: pl.DataFrame) -> bool:
    """The simulator derives a stay's three ids from one number. MIMIC-IV's are random."""
    serial = stays["stay_id"] - 30_000_000
    patient, admission = 10_000_000 + serial // 4, 20_000_000 + serial
    return (stays["subject_id"].eq_missing(patient) & stays["hadm_id"].eq_missing(admission)).all()
