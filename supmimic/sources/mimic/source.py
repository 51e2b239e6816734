"""Runs the steps of sql/mimic/, reading each table once and only the events that they can use."""

from pathlib import Path
from typing import Self

import polars as pl

from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.sources.dictionary import load_dictionary
from supmimic.sources.extraction import EventSource, Extraction
from supmimic.sources.mimic import layout
from supmimic.sources.mimic.checks import check_tables
from supmimic.sources.mimic.items import check_labels, item_table, read_catalogue
from supmimic.sources.mimic.tables import TABLES
from supmimic.sources.mimic.unread import frequent_unread, suspected_unread
from supmimic.sources.mimic.years import coverage_jumps, year_groups
from supmimic.sources.reader import Scan, Windows
from supmimic.sources.source import Check
from supmimic.store.manifest import MIMIC_DEMO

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
}

NONE_UNREAD = "none is named like a concept, in the catalogues or in the tables' first rows"
YEARS_NOT_CHECKED = "not checked: extraction compares the years, since that needs every row"


class Mimic(EventSource):
    name = "MIMIC-IV"
    needs = layout.NEEDS
    open_data = MIMIC_DEMO

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return layout.holds_tables(folder)

    @classmethod
    def open(cls, folder: Path) -> Self:
        files = layout.all_files(folder)
        check_tables(files)
        return cls(folder, files, layout.data_class(folder, files))

    def checks(self) -> list[Check]:
        concepts, catalogue = load_dictionary(), read_catalogue(self.files)
        listed = item_table(concepts, catalogue).filter("is_listed")["concept"].n_unique()
        reworded = check_labels(self.files, concepts, catalogue)
        as_expected = f"labels are as expected, for {listed} measured concepts"
        unread = suspected_unread(self.files, concepts, catalogue)
        return [
            Check("item ids", "note" if reworded else "ok", reworded or as_expected),
            *(Check("unread", "note", detail) for detail in unread),
            *([] if unread else [Check("unread", "ok", NONE_UNREAD)]),
            Check("years", "note", YEARS_NOT_CHECKED),
        ]

    def load_cohort(self, job: Extraction) -> None:
        catalogue = read_catalogue(self.files, job.advance)
        if reworded := check_labels(self.files, job.concepts, catalogue):
            say(f"Warning: {reworded}")
        job.db.load("items", [item_table(job.concepts, catalogue)])
        self._run(COHORT_STEPS, job)
        job.db.run("funnel")
        if not job.db.table("labels")["icd_version"].is_in([9, 10]).all():
            raise SupmimicError(
                f"{self.files['diagnoses_icd']} has an icd_version other than 9 or 10. "
                "Use PhysioNet's own file."
            )

    def load_events(self, job: Extraction) -> None:
        self._run(EVENT_STEPS, job)

    def remarks(self, job: Extraction, features: pl.DataFrame) -> list[str]:
        unread = frequent_unread(job.concepts, read_catalogue(self.files), job.tally)
        years = year_groups(self.files["patients"], job.db.table("cohort"))
        return [*unread, *coverage_jumps(job.concepts, features, years)]

    def _run(self, steps: Steps, job: Extraction) -> None:
        for step, tables in steps.items():
            for table in tables:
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
        items = set(job.db.table("items").filter(source=name)["itemid"])
        # Fluid in is every input that is charted as a volume, whatever its item.
        wanted = None if name == "inputevents" else items
        return Scan(self.files[name], table, wanted, windows, job.tally)
