"""MIMIC-IV 2.2 and 3.1, its open demo, and the simulator's patients in its layout.

It runs the steps of sql/mimic/, reading each table once and only the events that they can use.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import polars as pl

from supmimic._util.progress import say
from supmimic.dictionary import load_dictionary
from supmimic.errors import SupmimicError
from supmimic.sources.demos import is_demo
from supmimic.sources.extraction import EventSource, Extraction
from supmimic.sources.mimic import items
from supmimic.sources.mimic.items import TABLES
from supmimic.sources.reader import Scan, Windows, checked_starts, table_files
from supmimic.sources.reader.tables import entries, lookalike
from supmimic.sources.source import Check
from supmimic.store import DataClass, Output
from supmimic.store.benchmark import has_simulated_ids
from supmimic.store.manifest import MIMIC_DEMO

MODULES = ("hosp", "icu")
# Ectopy and the oxygen device: charted for everyone, mostly as "None", and never left empty.
OFTEN_NONE = (224650, 226732)
ENOUGH_EMPTY = 5

# Each step, with the tables that it is the first to need.
Steps = dict[str, tuple[str, ...]]

COHORT_STEPS: Steps = {
    "items": (),
    "cohort": ("patients", "admissions", "icustays", "diagnoses_icd"),
    "labels": ("d_icd_diagnoses",),
}
EVENT_STEPS: Steps = {
    "patient": ("services",),
    "vitals": ("chartevents",),
    "labs": ("labevents",),
    "fluids": ("outputevents", "inputevents"),
    "treatments": ("procedureevents",),
    "ventilation": (),
    "unknowns": (),
}

NONE_UNREAD = "none is named like a concept, in the catalogues or in the tables' first rows"
YEARS_NOT_CHECKED = "not checked: extraction compares the years, since that needs every row"


class Mimic(EventSource):
    name = "MIMIC-IV"
    needs = "MIMIC-IV 2.2 or 3.1: the folder that holds hosp/ and icu/"
    open_data = MIMIC_DEMO

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return bool(entries(folder).keys() & MODULES or table_files(folder, TABLES))

    @classmethod
    def open(cls, folder: Path) -> Self:
        files = table_files(folder, TABLES)
        if len(files) < len(TABLES):
            raise SupmimicError(
                f"{folder} {_what_is_missing(folder, files)}. supmimic needs {cls.needs}."
            )
        starts = checked_starts(files, TABLES)
        _check_none_survived(files["chartevents"], starts["chartevents"])
        _check_leading_zeros(files, starts["diagnoses_icd"])
        return cls(folder, files, _data_class(folder, files))

    def checks(self) -> list[Check]:
        concepts, catalogue = load_dictionary(), items.read_catalogue(self.files)
        listed = items.item_table(concepts, catalogue).filter("is_listed")["concept"].n_unique()
        reworded = items.check_labels(self.files, concepts, catalogue)
        as_expected = f"labels are as expected, for {listed} measured concepts"
        unread = items.suspected_unread(self.files, concepts, catalogue)
        return [
            Check("item ids", "note" if reworded else "ok", reworded or as_expected),
            *(Check("unread", "note", detail) for detail in unread),
            *([] if unread else [Check("unread", "ok", NONE_UNREAD)]),
            Check("years", "note", YEARS_NOT_CHECKED),
        ]

    def load_cohort(self, job: Extraction) -> None:
        catalogue = items.read_catalogue(self.files, job.advance)
        if reworded := items.check_labels(self.files, job.concepts, catalogue):
            say(f"Warning: {reworded}")
        job.db.load("items", [items.item_table(job.concepts, catalogue)])
        job.db.load("alike_items", [items.alike_table(job.concepts, catalogue)])
        self._run(COHORT_STEPS, job)
        job.db.run("funnel")
        if not job.db.table("labels")["icd_version"].is_in([9, 10]).all():
            raise SupmimicError(
                f"{self.files['diagnoses_icd']} has an icd_version other than 9 or 10. "
                "Use PhysioNet's own file."
            )

    def load_events(self, job: Extraction) -> None:
        self._run(EVENT_STEPS, job)

    def unread(self, job: Extraction) -> pl.DataFrame:
        return items.unread(job.concepts, items.read_catalogue(self.files), job.counts)

    def remarks(self, job: Extraction, features: pl.DataFrame) -> list[str]:
        unread = items.frequent_unread(job.concepts, items.read_catalogue(self.files), job.counts)
        years = items.year_groups(self.files["patients"], job.db.table("cohort"))
        jumps = items.coverage_jumps(job.concepts, features, years)
        return [*items.missing_stays(job.db.table("table_gaps")), *unread, *jumps]

    def _run(self, steps: Steps, job: Extraction) -> None:
        for step, needed in steps.items():
            for table in needed:
                job.load(table, self._scan(table, job))
            job.db.run(f"mimic/{step}")

    def _scan(self, name: str, job: Extraction) -> Scan:
        """Its filters only save memory and time: the SQL applies each concept's exact window."""
        table = TABLES[name]
        if not table.item:
            return Scan(self.files[name], table)
        owner = "stay_id" if "stay_id" in table.columns else "subject_id"
        opens = pl.min_horizontal("opens", "intime")
        windows = Windows(job.db.table("cohort").select(owner, "closes", opens=opens))
        itemids = set(job.db.table("items").filter(source=name)["itemid"])
        wanted = None if name in items.READ_WHOLE else itemids
        return Scan(self.files[name], table, wanted, windows, job.counts, unplaced=True)


def _data_class(folder: Path, files: dict[str, Path]) -> DataClass:
    if is_demo("mimic", files.values()):
        return "open"
    # One real table among simulated ones is enough, since some of its ids would fit theirs.
    is_simulated = Output(folder, "simulated").wrote(files.values()) and has_simulated_ids(
        Scan(files["icustays"], TABLES["icustays"]).whole()
    )
    return "simulated" if is_simulated else "restricted"


def _what_is_missing(folder: Path, files: dict[str, Path]) -> str:
    if other := lookalike(folder):
        return f"holds {other}"
    if folder.name.lower() in MODULES:
        return "is only one module"
    modules = {TABLES[name].module for name in files}
    missing = ", ".join(f"{t.module}/{name}" for name, t in TABLES.items() if name not in files)
    found = " and ".join(f"{module}/" for module in sorted(modules))
    return (
        f"has {f'tables of {found}' if found else 'no tables'}, but lacks {missing} "
        "(as .csv.gz, .csv or .parquet). Download what is missing"
    )


def _check_none_survived(path: Path, start: pl.DataFrame) -> None:
    emptied = start.filter(pl.col("itemid").is_in(OFTEN_NONE))["value"].null_count()
    if emptied >= ENOUGH_EMPTY and "None" not in start["value"]:
        raise SupmimicError(
            f'{path}: the word "None" was turned into a missing value, as pandas does by default. '
            "Read the table with keep_default_na=False and export it again."
        )


def _check_leading_zeros(files: Mapping[str, Path], diagnoses: pl.DataFrame) -> None:
    """Without its zero, 0389 (septicaemia) reads as 389 (hearing loss)."""
    used = _icd9(diagnoses)
    if any(code.startswith("0") for code in used):
        return
    known = _icd9(Scan(files["d_icd_diagnoses"], TABLES["d_icd_diagnoses"]).whole())
    if any(f"0{code}" in known or f"00{code}" in known for code in used - known):
        raise SupmimicError(
            f"{files['diagnoses_icd']}: the ICD-9 codes have lost their leading zeros. "
            "Export it again with icd_code as text, or use PhysioNet's own file."
        )


def _icd9(codes: pl.DataFrame) -> set[str]:
    return set(codes.filter(icd_version=9)["icd_code"].drop_nulls())
