"""Writes small made-up MEDS datasets."""

import polars as pl

from supmimic._util.definitions import ROOT
from tests.sources.mimic.records import at, extract

EXAMPLE = (ROOT / "examples/meds_mapping.toml").read_text()
WORKED_MAPPING = EXAMPLE[EXAMPLE.index("\n[stay]") + 1 :]
SCHEMA = {
    "subject_id": pl.Int64,
    "time": pl.Datetime("us"),
    "code": pl.String,
    "numeric_value": pl.Float32,
    "text_value": pl.String,
    "unit": pl.String,
    "visit": pl.String,
}
YEAR = 365.25 * 24
BORN = [("MEDS_BIRTH", -60.5 * YEAR), ("SEX//F", None)]
ADMITTED = [("HOSPITAL_IN", -5), ("ICU_IN//A", 0), ("HOSPITAL_OUT", 100), ("ICD10CM/N17.9", 100)]


def shard(patients):
    """Each patient is a list of (code, hours from ICU admission, number, text, unit, visit)."""
    rows = [
        (subject, None if hours is None else at(hours), code, *rest, *[None] * (4 - len(rest)))
        for subject, events in enumerate(patients, 1)
        for code, hours, *rest in events
    ]
    return pl.DataFrame(rows, SCHEMA, orient="row").sort("subject_id", "time")


def write_dataset(folder, patients, mapping=WORKED_MAPPING):
    (folder / "data/train").mkdir(parents=True)
    shard(patients).write_parquet(folder / "data/train/0.parquet", row_group_size=16)
    if mapping:
        (folder / "supmimic.toml").write_text(mapping)
    return folder


def admitted(*events):
    return [*BORN, *ADMITTED, *events]


def tables(tmp_path, patients, mapping=WORKED_MAPPING):
    return extract(write_dataset(tmp_path / "meds", patients, mapping), tmp_path / "spill")
