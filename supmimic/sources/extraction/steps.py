"""Runs a database's own steps between the shared steps of sql/."""

from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self

import duckdb
import polars as pl

from supmimic._util.allowance import Allowance
from supmimic._util.definitions import shipped
from supmimic._util.progress import Advance, say, track
from supmimic.errors import without_quotes
from supmimic.settings import Settings
from supmimic.sources.dictionary import Dictionary, columns_table, load_dictionary, shipped_files
from supmimic.sources.extraction.checks import check_cohort, remark_on_quality
from supmimic.sources.extraction.database import Database, database
from supmimic.sources.extraction.features import feature_table
from supmimic.sources.extraction.rules import rule_tables
from supmimic.sources.reader import Scan
from supmimic.sources.source import Source
from supmimic.store import SCHEMAS, Tables, conform

# The tables and macros that a database's own steps use.
FIRST_STEPS = ("dictionary", "events", "units", "readings", "results")
LAST_STEPS = (
    "window",
    "coma",
    "oxygenation",
    "history",
    "patient",
    "fluids",
    "treatments",
    "summaries",
    "scores",
    "unknowns",
    "features",
)
# Those that a value can cause. A fault in the SQL itself keeps its message.
QUOTING_ERRORS = (
    ValueError,
    LookupError,
    pl.exceptions.PolarsError,
    duckdb.DataError,
    duckdb.IntegrityError,
    duckdb.InvalidInputException,
)


@dataclass(frozen=True)
class Extraction:
    """One run, as a database's own steps see it."""

    db: Database
    concepts: Dictionary
    settings: Settings
    threads: int
    advance: Advance  # takes the bytes of the source's files as they are read
    tally: Counter[int | str] = field(default_factory=Counter)  # for a `Scan` to count items in

    def load(self, name: str, scan: Scan) -> None:
        """Streams a file into a new table."""
        self.db.load(name, scan.frames(self.threads, self.advance))


class EventSource(Source):
    """A database of timed events, from which the dictionary's features are extracted."""

    name: ClassVar[str]
    needs: ClassVar[str]  # ends the sentence "supmimic needs ..."

    @classmethod
    @abstractmethod
    def recognises(cls, folder: Path) -> bool:
        """Whether the folder itself holds this database, even in part. Reads only names."""

    @classmethod
    @abstractmethod
    def open(cls, folder: Path) -> Self:
        """Finds its files, and refuses in seconds what is missing or cannot be read."""

    @abstractmethod
    def load_cohort(self, job: Extraction) -> None:
        """Creates cohort, cohort_funnel, labels, titles and attributes, as in `SCHEMAS`."""

    @abstractmethod
    def load_events(self, job: Extraction) -> None:
        """Fills the tables of sql/events.sql."""

    def further_tables(self, job: Extraction) -> Tables:
        """What else to store of `load_cohort`."""
        return {}

    def remarks(self, job: Extraction, features: pl.DataFrame) -> list[str]:
        """What else the user should know about the finished features."""
        return []

    def definition_files(self, settings: Settings) -> list[Path]:
        own = settings.features.dictionary
        steps = sorted(shipped("sql").rglob("*.sql"))
        return [*steps, *shipped_files(), *([Path(own)] if own else [])]

    def tables(self, settings: Settings, allowance: Allowance, spill: Path) -> Tables:
        concepts = load_dictionary(settings.features.dictionary)
        size = sum(file.stat().st_size for file in self.files.values())
        with (
            without_quotes(self.folder, *QUOTING_ERRORS),
            database(allowance, spill) as db,
            track("Extracting features", size) as advance,
        ):
            db.load("protocol", [pl.DataFrame([settings.window.model_dump()])])
            for name, table in rule_tables(concepts).items():
                db.load(name, [table])
            db.run(*FIRST_STEPS)
            job = Extraction(db, concepts, settings, allowance.threads, advance)
            self.load_cohort(job)
            tables = {
                "cohort": db.table("cohort").select(*SCHEMAS["cohort"]).sort("stay_id"),
                "cohort_funnel": db.table("cohort_funnel"),
                "labels": db.table("labels").sort(pl.all()),
                "titles": db.table("titles").sort(pl.all()),
                "attributes": db.table("attributes").sort("stay_id"),
                "columns": columns_table(concepts),
                **self.further_tables(job),
            }
            check_cohort(self, tables)
            self.load_events(job)
            db.run(*LAST_STEPS)
            stay_ids = tables["cohort"]["stay_id"]
            tables["features"] = feature_table(stay_ids, db.batches("cells"), concepts)
            tables["quality"] = db.table("quality")
            remarks = self.remarks(job, tables["features"])
        remark_on_quality(self, tables["quality"])
        for remark in remarks:
            say(remark)
        return {name: conform(name, table) for name, table in tables.items()}
