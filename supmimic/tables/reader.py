"""Reads a table, however it was saved."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from supmimic._util.allowance import GB, usable_memory
from supmimic.errors import SupmimicError, without_quotes
from supmimic.tables.cells import trimmed
from supmimic.tables.delimited import read_delimited
from supmimic.tables.files import unpacked, unpacked_name
from supmimic.tables.grids import ROW, Rows
from supmimic.tables.json_records import read_json
from supmimic.tables.names import Header
from supmimic.tables.parquet import read_parquet
from supmimic.tables.table import Table
from supmimic.tables.workbooks import read_workbook

MAX_TABLE_BYTES = 2 * GB
MEMORY_PER_BYTE = 16  # above what a file of very short cells takes to import


def max_table_bytes() -> int:
    return min(MAX_TABLE_BYTES, usable_memory() // MEMORY_PER_BYTE)


def read_table(path: str | Path, *required: Sequence[str]) -> Table:
    """A CSV, Excel, JSON, JSONL or Parquet file, or its .gz. Text is trimmed; empty is null.

    Each of `required` lists the spellings of a column. The header is the first row with them all.
    """
    path = Path(path)
    if not path.is_file():
        raise SupmimicError(f"There is no file {path}.")
    limit = max_table_bytes()
    with without_quotes(path):
        rows = _rows(Header(path, required), _content(path, limit), limit)
    if rows is None:
        names = ", ".join(spellings[0] for spellings in required)
        raise SupmimicError(
            f"{path} has no header row that names {names}. Add or rename the columns."
        )
    cells = trimmed(rows.cells)
    filled = pl.any_horizontal(pl.exclude(ROW).is_not_null())
    return Table(path, cells.filter(filled), rows.stored_as_numbers, rows.unread)


def read_columns(
    path: str | Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
) -> pl.DataFrame:
    """`ROW` and just these columns as text, under these names. A name beats its `aliases`."""
    spellings = {name: [name, *(aliases or {}).get(name, ())] for name in (*required, *optional)}
    table = read_table(path, *(spellings[name] for name in required))
    found = {name: table.first(*each) for name, each in spellings.items()}
    return table.take(**found)


def _content(path: Path, limit: int) -> bytes:
    if path.stat().st_size <= limit:
        with unpacked(path) as file:
            if len(content := file.read(limit + 1)) <= limit:
                return content
    raise SupmimicError(
        f"{path} is over the limit of {limit >> 20:,} MB, unpacked, for a table with this job's "
        "memory. Leave out the columns that are not needed."
    )


def _rows(header: Header, content: bytes, max_bytes: int) -> Rows | None:
    match unpacked_name(header.path).suffix.lower():
        case ".xlsx" | ".xlsm" | ".xls" | ".xlsb" | ".ods":
            return read_workbook(header, content, max_bytes)
        case ".parquet" | ".pq":
            return read_parquet(header, content, max_bytes)
        case ".json" | ".jsonl" | ".ndjson":
            return read_json(header, content)
    return read_delimited(header, content)
