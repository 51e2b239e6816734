"""How a database declares a table, how its file is found, and how its cells get their types."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from supmimic._util.definitions import read_toml, shipped
from supmimic.errors import SupmimicError

# An `id` is a whole number that no row may lack. A `code` is an ICD code.
Kind = Literal["id", "integer", "number", "time", "text", "code"]

# In order of preference: gzip's checksum proves that a table is whole.
SUFFIXES = (".csv.gz", ".parquet", ".csv", ".tsv.gz", ".tsv")
# Files and folders that give away a database which no source reads.
LOOKALIKES = {
    "inputevents_mv": "MIMIC-III",
    "inputevents_cv": "MIMIC-III",
    "noteevents": "MIMIC-III",
    "callout": "MIMIC-III",
    "core": "MIMIC-IV 1.0 or older",
    "edstays": "MIMIC-IV-ED",
    "ed": "MIMIC-IV-ED",
}
DOWNLOAD_AGAIN = "Download this file again."
# Not "None": that is an oxygen device in chartevents.
MISSING = ["", "NA", "NULL", "null", r"\N", "NaN", "nan", "NaT", "<NA>"]
ARROW_TYPES = {
    "id": pa.int64(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "time": pa.timestamp("us"),
}
FAULTS = {
    "id": "is not a whole number",
    "integer": "is not a whole number",
    "number": "is not a number",
    "time": "is not a time like 2180-07-23 14:00:00 (year first, in no time zone but UTC)",
    "code": "was turned into a number, which loses zeros; keep ICD codes as text",
}
# ICD codes have three characters before any dot, so these were 042, 038.9 or 4019 once.
CODE_AS_NUMBER = r"^(\d{1,2}([.,]\d*)?|\d{4,}[.,]\d*|[\d.,]+E[+-]\d+)$"
ISO_TIME = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]+([\d:.]+) ?(?:Z|UTC|\+00:?(?:00)?)?)?$"


@dataclass(frozen=True)
class Table:
    columns: dict[str, Kind]  # by lower-case name
    module: str = ""  # the subfolder that holds it in the official download
    key: str | None = None  # the id in which no two rows agree
    item: str | None = None  # the id or name of what a row records
    clock: str | None = None  # the time or offset that puts a row inside or outside a window
    end: str | None = None  # when it ends, if a row can last


class BadRow(Exception):
    """A fault in one block, whose worker cannot know how many rows came before."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row  # from 0

    def located(self, path: Path, rows_before: int) -> SupmimicError:
        return SupmimicError(
            f"{path}, data row {rows_before + self.row + 1:,}: {self}. "
            "Export the table again, or use PhysioNet's own file."
        )


def declared_tables(database: str) -> dict[str, Table]:
    """Those that the steps in this folder of sql/ read."""
    declared = read_toml(shipped("sql", database, "tables.toml"))
    return {name: Table(**keys) for name, keys in declared.items()}


def table_files(folder: Path, tables: Mapping[str, Table]) -> dict[str, Path]:
    """The files that are there: in their module or, as a database exports them, in `folder`."""
    found = entries(folder)
    files = {}
    for name, table in tables.items():
        module = entries(found[table.module]) if table.module in found else {}
        paths = (place.get(name.lower() + end) for place in (module, found) for end in SUFFIXES)
        if file := next((path for path in paths if path and path.is_file()), None):
            files[name] = file
    return files


def entries(folder: Path) -> dict[str, Path]:
    """By lower-case name, without hidden entries and what archives made on a Mac bring along."""
    if not folder.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
        return {}
    listed = sorted(folder.iterdir())
    return {e.name.lower(): e for e in listed if not e.name.startswith((".", "__MACOSX"))}


def lookalike(folder: Path) -> str | None:
    stems = {name.partition(".")[0] for name in entries(folder)}
    return next((database for stem, database in LOOKALIKES.items() if stem in stems), None)


def damaged(path: Path) -> SupmimicError:
    return SupmimicError(f"{path} is cut short or damaged. {DOWNLOAD_AGAIN}")


def typed(column: pa.ChunkedArray, name: str, kind: Kind, decimal_comma: bool) -> pl.Series:
    """Raises `BadRow` at the first value that cannot be read. Only a missing value becomes null."""
    if column.type != ARROW_TYPES.get(kind):
        # Other Parquet types go through text: a float32 1.4 stays 1.4, and time zones are judged.
        try:
            column = column.cast(pa.string())
        except pa.ArrowException:
            raise BadRow(0, f"{name} does not hold plain values") from None
    if kind in ARROW_TYPES:
        with suppress(pa.ArrowInvalid):  # the quick way, for the official spelling
            read = column.cast(ARROW_TYPES[kind])
            if kind == "number":
                read = pc.if_else(pc.is_nan(read), None, read)
            return pl.Series(read).alias(name)
    trimmed = pc.ascii_trim_whitespace(column)
    text = pl.Series(name, pc.if_else(pc.is_in(trimmed, pa.array(MISSING)), None, trimmed))
    if kind == "text":
        return text
    values = _from_any_spelling(text, kind, decimal_comma).alias(name)
    if values.null_count() > text.null_count():
        unread = values.is_null() & text.is_not_null()
        raise BadRow(unread.arg_true()[0], f"{name} {FAULTS[kind]}")
    return values


def _from_any_spelling(text: pl.Series, kind: Kind, decimal_comma: bool) -> pl.Series:
    if kind == "time":
        return _times(text)
    if kind == "code":
        codes = text.str.to_uppercase()
        codes = codes.set(codes.str.contains(CODE_AS_NUMBER), None)
        return codes.str.replace(".", "", literal=True)
    if decimal_comma:
        text = text.str.replace(",", ".", literal=True)
    numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
    if kind == "number":
        return numbers
    return numbers.set(numbers != numbers.floor(), None).cast(pl.Int64, strict=False)


def _times(text: pl.Series) -> pl.Series:
    plain = pl.col(text.name).str.replace(ISO_TIME, "$1-$2-$3 $4").str.strip_chars_end()
    # R leaves the clock off at midnight.
    formats = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d")
    times = pl.coalesce(plain.str.to_datetime(f, time_unit="us", strict=False) for f in formats)
    recognised = pl.col(text.name).str.contains(ISO_TIME)
    return text.to_frame().select(pl.when(recognised).then(times)).to_series()
