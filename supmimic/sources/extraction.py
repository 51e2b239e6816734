"""What all databases share: from events by concept to readings, statistics and scores.

The work is done in DuckDB, by the steps in sql/. Python brings the rows and runs the formulas.
"""

import glob
import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from supmimic import dictionary
from supmimic._util.definitions import read_text, shipped
from supmimic._util.progress import Advance, say, some, track
from supmimic._util.resources import Resources
from supmimic.dictionary import Dictionary, units
from supmimic.dictionary.concept import Concept, wording
from supmimic.dictionary.formulas import Formula
from supmimic.errors import SupmimicError, without_quotes
from supmimic.settings import Settings
from supmimic.sources.reader import Scan
from supmimic.sources.source import Source
from supmimic.store import SCHEMAS, Tables, conform
from supmimic.store.layout import READINGS
from supmimic.store.readings import Summary, write_readings

# The tables and macros that a database's own steps use, and the steps that follow those.
FIRST_STEPS = ("dictionary", "events", "units", "readings", "results")
READING_STEPS = ("window", "coma", "history", "patient", "fluids", "treatments")

# DuckDB's limit covers only its own buffers. The rest is for the blocks being read, the finished
# tables and the interpreter.
MEMORY_SHARE = 0.4
BYTES_PER_THREAD = 200 << 20
BLOCKS_PER_INSERT = 32
BATCH_ROWS = 1 << 18
# Readings are sorted in parts, so that no second copy of them all is held. Each part costs a scan.
STAYS_PER_PART, MAX_PARTS = 2000, 48
UNREAD_KEPT = 50
MICROSECONDS_PER_HOUR = 3600 * 10**6
# Stray readings are normal. This many point to another unit or wording.
MANY_REJECTED = (pl.col("rejected") >= 10) & (pl.col("rejected") > 0.25 * pl.col("kept"))
# Those that a value can cause. A fault in the SQL itself keeps its message.
QUOTING_ERRORS = (
    ValueError,
    LookupError,
    pl.exceptions.PolarsError,
    duckdb.DataError,
    duckdb.IntegrityError,
    duckdb.InvalidInputException,
)
RULE_TYPES = pl.Schema(
    {"decimals": pl.Int32, "cutoffs": list[float], "specimens": list[str]}
    | dict.fromkeys(("absent", "low", "high", "normal_low", "normal_high"), float)
)


class Database:
    """One extraction's DuckDB, which spills to the folder `spill`."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, spill: Path) -> None:
        self._connection, self._spill = connection, spill

    def run(self, *steps: str) -> None:
        """Runs these files of sql/."""
        for step in steps:
            self._connection.execute(read_text(shipped("sql", f"{step}.sql")))

    def load(self, name: str, blocks: Iterable[pl.DataFrame]) -> None:
        """Creates a table from one block or more."""
        tables = (block.to_arrow() for block in blocks)
        self._connection.from_arrow(next(tables)).create(name)
        while several := list(islice(tables, BLOCKS_PER_INSERT)):
            self._connection.from_arrow(pa.concat_tables(several)).insert_into(name)

    @contextmanager
    def on_disk(self, name: str, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
        """Yields a writer for rows that are to take no memory. Afterwards they are a view."""
        path = self._spill / f"{name}.parquet"
        with pq.ParquetWriter(
            path, schema, compression="none", use_dictionary=["concept"]
        ) as writer:
            yield writer
        self._connection.read_parquet(glob.escape(str(path))).create_view(name)

    def query(self, sql: str, *parameters: object) -> pa.Table:
        return self._connection.sql(sql, params=parameters).to_arrow_table()

    def table(self, name: str) -> pl.DataFrame:
        return self._connection.table(name).pl()

    def batches(self, name: str) -> Iterator[pl.DataFrame]:
        return map(pl.DataFrame, self._connection.table(name).to_arrow_reader(BATCH_ROWS))


@dataclass(frozen=True)
class Extraction:
    """One run, as a database's own steps see it."""

    db: Database
    concepts: Dictionary
    settings: Settings
    threads: int
    advance: Advance  # takes the bytes of the source's files as they are read
    counts: Counter[int | str] = field(default_factory=Counter)  # for a `Scan` to count items in

    def load(self, name: str, scan: Scan) -> None:
        """Streams a file into a new table."""
        self.db.load(name, scan.frames(self.threads, self.advance))


class EventSource(Source):
    """A database of timed events, from which the dictionary's features are extracted."""

    name: ClassVar[str]
    needs: ClassVar[str]  # ends the sentence "supmimic needs ..."
    # What `load_cohort` creates and the benchmark stores, besides the cohort and its funnel.
    cohort_tables: ClassVar[tuple[str, ...]] = ("labels", "titles", "attributes")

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

    def unread(self, job: Extraction) -> pl.DataFrame:
        """The names in its event tables that no concept reads, as in `SCHEMAS`."""
        return pl.DataFrame(schema=SCHEMAS["unread"])

    def remarks(self, job: Extraction, features: pl.DataFrame) -> list[str]:
        """What else the user should know about the finished features."""
        return []

    def definition_files(self, settings: Settings) -> list[Path]:
        steps = sorted(file for end in ("sql", "toml") for file in shipped("sql").rglob(f"*.{end}"))
        return [*steps, *dictionary.dictionary_files(settings.features.dictionary)]

    def tables(self, settings: Settings, resources: Resources, spill: Path) -> Tables:
        concepts = dictionary.load_dictionary(settings.features.dictionary)
        size = sum(file.stat().st_size for file in self.files.values())
        with (
            without_quotes(self.folder, *QUOTING_ERRORS),
            database(resources, spill) as db,
            track("Extracting features", size) as advance,
        ):
            for name, table in _rule_tables(concepts, settings).items():
                db.load(name, [table])
            db.run(*FIRST_STEPS)
            job = Extraction(db, concepts, settings, resources.threads, advance)
            self.load_cohort(job)
            tables = self._stored_cohort(db) | {"columns": dictionary.columns_table(concepts)}
            stay_ids = tables["cohort"]["stay_id"]
            self.load_events(job)
            db.run(*READING_STEPS, "summaries", "timeline")
            _compute(db, concepts, stay_ids)
            _keep_readings(db, concepts, stay_ids, spill / READINGS)
            db.run("features")
            tables["features"] = _features(db, concepts, tables["columns"], stay_ids)
            tables["quality"] = db.table("quality")
            tables["unread"] = commonest(self.unread(job))
            remarks = self.remarks(job, tables["features"])
        if faulty := tables["quality"].filter(MANY_REJECTED)["concept"].to_list():
            say(f"Over a fifth of the readings were out of bounds or unreadable: {some(faulty)}.")
        unseen = tables["quality"].filter(kept=0)["concept"].to_list()
        if unseen and self.data_class != "simulated":
            say(f"No patient has a reading of: {some(unseen)}.")
        for remark in remarks:
            say(remark)
        return {name: conform(name, table) for name, table in tables.items()}

    def _stored_cohort(self, db: Database) -> Tables:
        cohort, funnel = db.table("cohort"), db.table("cohort_funnel")
        if cohort.is_empty():
            raise SupmimicError(
                f"{self.folder} gives no patients: none is left at the step "
                f"'{funnel.filter(remaining=0)['step'][0]}'. "
                "Check that its tables are complete and come from the same release."
            )
        return {
            "cohort": cohort.select(*SCHEMAS["cohort"]).sort("stay_id"),
            "cohort_funnel": funnel,
            **{name: conform(name, db.table(name)).sort(pl.all()) for name in self.cohort_tables},
        }


def commonest(unread: pl.DataFrame) -> pl.DataFrame:
    """Of each table."""
    ordered = unread.sort("rows", "table", "name", descending=[True, False, False])
    return ordered.filter(pl.int_range(pl.len()).over("table") < UNREAD_KEPT)


@contextmanager
def database(resources: Resources, spill: Path) -> Iterator[Database]:
    memory = int(resources.memory * MEMORY_SHARE)
    options: dict[str, Any] = {
        "memory_limit": f"{memory}B",
        # Each thread holds buffers of its own that cannot spill.
        "threads": max(1, min(resources.threads, memory // BYTES_PER_THREAD)),
        "temp_directory": str(spill),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    spill.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with duckdb.connect(config=options) as connection:
            # A cursor draws no progress bar. Turning that off by its setting fails in a notebook.
            yield Database(connection.cursor(), spill)
    except duckdb.OutOfMemoryException:
        raise SupmimicError(
            f"Extraction ran out of its {resources.memory >> 20:,} MB of memory, or of disk in "
            f"{spill}. Raise --memory or free some space, then run the same command again."
        ) from None
    except duckdb.IOException as error:
        raise SupmimicError(
            f"Cannot use {spill} ({error}). Free some space, then run the same command again."
        ) from None


def _rule_tables(concepts: Dictionary, settings: Settings) -> Tables:
    """The tables that sql/dictionary.sql describes."""

    def table(rows: list[Any], **types: type) -> pl.DataFrame:
        return pl.DataFrame(rows, schema=types, orient="row")

    entries = concepts.items()
    rules = [{"concept": name, **_rule(concept)} for name, concept in entries]
    words = [(name, *meaning) for name, concept in entries for meaning in concept.words.items()]
    codes = [(name, prefix) for name, concept in entries for prefix in concept.codes]
    columns = [(name, statistic) for name, concept in entries for statistic in concept.statistics]
    sizes = [(word, *meaning) for word, meaning in units.words().items()]
    return {
        "protocol": pl.DataFrame([settings.window.model_dump()]),
        "concepts": pl.from_dicts(rules, schema_overrides=RULE_TYPES).with_row_index("rank"),
        "words": table(words, concept=str, word=str, value=float),
        "codes": table(codes, concept=str, prefix=str),
        "columns": table(columns, concept=str, statistic=str).with_row_index("position"),
        "units": table(sizes, word=str, kind=str, size=float),
    }


def _rule(concept: Concept) -> dict[str, Any]:
    low, high = concept.limits or (-math.inf, math.inf)
    normal_low, normal_high = concept.normal or (None, None)
    as_written = {"summary", "unit", "decimals", "fractions", "cutoffs", "absent", "given"}
    return concept.model_dump(include=as_written) | {
        "is_binary": concept.type == "binary",
        "is_kept": concept.has_times and concept.summary != "none",
        "is_total": concept.summary == "total",
        "low": float(low),
        "high": float(high),
        "normal_low": normal_low,
        "normal_high": normal_high,
        "specimens": [wording(specimen) for specimen in concept.specimen],
    }


def _compute(db: Database, concepts: Dictionary, stay_ids: pl.Series) -> None:
    """Runs the formulas that the scores need, then the scores, and then the other formulas."""
    formulas = [name for name in dictionary.in_order(concepts) if concepts[name].formula]
    edges = {name: concept.computed_from for name, concept in concepts.items()}
    needed = dictionary.with_inputs((name for name in edges if concepts[name].is_from_sql), edges)
    for name in [name for name in formulas if name in needed]:
        _run_formula(db, name, concepts[name], stay_ids)
    db.run("scores", "unknowns")
    for name in [name for name in formulas if name not in needed]:
        _run_formula(db, name, concepts[name], stay_ids)


def _run_formula(db: Database, name: str, concept: Concept, stay_ids: pl.Series) -> None:
    """The first concept that stands alone gives the times. Without one, a stay has one value."""
    formula, oldest = Formula(concept.formula), round(concept.within_hours * MICROSECONDS_PER_HOUR)
    rows = pl.DataFrame({"stay_id": stay_ids, "moment": 0}, {"stay_id": int, "moment": int})
    terms = sorted(formula.terms, key=lambda term: term.statistic is not None)
    for place, term in enumerate(terms):
        macro = "statistics_of" if term.statistic else "readings_of"
        found = pl.DataFrame(db.query(f"FROM {macro}(?)", term.name))
        found = found.rename({term.statistic or "value": str(term)})
        if term.statistic:
            rows = rows.join(found.select("stay_id", str(term)), on="stay_id", how="left")
        elif place == 0:
            rows = found
        else:  # the latest reading, and of several at that time the highest
            rows = rows.sort("moment").join_asof(
                found.sort("moment", str(term)),
                on="moment",
                by="stay_id",
                tolerance=oldest,
                check_sortedness=False,
            )
    for term in terms:
        if rows[str(term)].has_nulls():  # only `or_zero` gets a result from these
            unknown = pl.DataFrame(db.query("FROM unknown_for(?)", term.name))["stay_id"]
            rows = rows.remove(
                pl.col(str(term)).is_null(), pl.col("stay_id").is_in(unknown.implode())
            )
    numbers = formula({term: rows[str(term)].to_numpy() for term in terms})
    results = rows.select("stay_id", "moment", number=pl.Series(numbers)).drop_nans()
    db.load("formula", [pl.DataFrame({"name": name, "has_times": concept.has_times})])
    db.load("formula_results", [results])
    db.run("formula")


def _keep_readings(db: Database, concepts: Dictionary, stay_ids: pl.Series, path: Path) -> None:
    count = min(MAX_PARTS, math.ceil(len(stay_ids) / STAYS_PER_PART))
    parts = (
        db.query("FROM kept_readings(?, ?)", int(ids[0]), int(ids[-1]))
        for ids in np.array_split(stay_ids.to_numpy(), count)
    )
    summaries = {
        name: Summary(
            {column: statistic for statistic, column in columns.items()},
            each.meanings[0] if each.meanings and each.absent is not None else each.absent,
        )
        for name, each in concepts.items()
        if each.has_times and (columns := dictionary.column_names(name, each))
    }
    write_readings(path, parts, {name: each.meanings for name, each in concepts.items()}, summaries)


def _features(
    db: Database, concepts: Dictionary, columns: pl.DataFrame, stay_ids: pl.Series
) -> pl.DataFrame:
    matrix = np.full((columns.height, len(stay_ids)), np.nan)
    for cells in db.batches("cells"):
        rows = np.searchsorted(stay_ids.to_numpy(), cells["stay_id"].to_numpy())
        matrix[cells["position"].to_numpy(), rows] = cells["value"].to_numpy()
    features = [stay_ids]
    described = columns["feature", "concept", "type"].rows()
    for (feature, name, kind), numbers in zip(described, matrix, strict=True):
        values = pl.Series(numbers, nan_to_null=True)
        if kind == "binary":
            values = values > 0
        elif meanings := concepts[name].meanings:
            values = pl.Series(meanings).gather(values.cast(pl.UInt32))
        features.append(values.alias(feature))
    return pl.DataFrame(features)
