"""The one reader of the tables that users save, and what their cells mean."""

from supmimic.tables.cells import (
    DASHES,
    VALUES_AMONG_WORDS,
    as_text,
    as_truth,
    is_missing,
    one_spelling,
    safe_cell,
    without_missing,
)
from supmimic.tables.files import table_named, unpacked, unpacked_name
from supmimic.tables.grids import LIST_SEPARATOR, ROW, stacked
from supmimic.tables.json_records import json_records
from supmimic.tables.names import name_key, name_words
from supmimic.tables.numerals import DecimalMark, as_fractions, as_numbers, decimal_mark
from supmimic.tables.reader import max_table_bytes, read_columns, read_table
from supmimic.tables.receipt import Receipt
from supmimic.tables.table import Table, refuse_rows

__all__ = [
    "DASHES",
    "LIST_SEPARATOR",
    "ROW",
    "VALUES_AMONG_WORDS",
    "DecimalMark",
    "Receipt",
    "Table",
    "as_fractions",
    "as_numbers",
    "as_text",
    "as_truth",
    "decimal_mark",
    "is_missing",
    "json_records",
    "max_table_bytes",
    "name_key",
    "name_words",
    "one_spelling",
    "read_columns",
    "read_table",
    "refuse_rows",
    "safe_cell",
    "stacked",
    "table_named",
    "unpacked",
    "unpacked_name",
    "without_missing",
]
