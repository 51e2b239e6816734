"""CSV, with any of the usual separators."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

import polars as pl

from supmimic.errors import SupmimicError
from supmimic.tables.grids import HEADER_SEARCH_ROWS, ROW, Rows, below_header
from supmimic.tables.names import Header
from supmimic.tables.table import refuse_rows

SEPARATORS = ",;\t|"
SURPLUS_COLUMNS = 8  # how far right of the header a shifted cell is looked for
# Every quote opens a cell, closes one, or is doubled inside one.
WELL_QUOTED = r'(?:[^"]*+(?<![^{0}\n])"(?:[^"]++|"")*+"(?![^{0}\n]))*+[^"]*+'


def read_delimited(header: Header, content: bytes) -> Rows | None:
    path = header.path
    content = content.removeprefix(codecs.BOM_UTF8)
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return _read(content, header)
    except (UnicodeDecodeError, pl.exceptions.ComputeError):
        raise SupmimicError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _read(content: bytes, header: Header) -> Rows | None:
    top = codecs.getincrementaldecoder("utf-8")().decode(content[: csv.field_size_limit()])
    readings = zip_longest(*(_rows(top, each) for each in SEPARATORS), fillvalue=[])
    # No row below the header is tried: a reply may hold a table of its own.
    for number, rows in enumerate(islice(readings, HEADER_SEARCH_ROWS), 1):
        found = [
            (number, separator, row, names)
            for separator, row in zip(SEPARATORS, rows, strict=True)
            if (names := header.names(row))
        ]
        if found:
            break
    else:
        return None
    number, separator, row, names = max(found, key=lambda each: len(each[3]))
    if not re.fullmatch(WELL_QUOTED.format(separator).encode(), content):
        content = _well_quoted(content, separator, header.path)
    places = [str(place) for place in range(len(names) + SURPLUS_COLUMNS)]
    grid = pl.scan_csv(
        content,
        has_header=False,
        separator=separator,
        schema=dict.fromkeys(places, pl.String),
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        row_index_name=ROW,
        row_index_offset=1,
    ).filter(pl.col(ROW) > number)
    # A surplus cell means that a separator inside a value has shifted the rest.
    shifted = pl.any_horizontal(pl.col(places[len(names) :]).str.strip_chars() != "")
    refuse_rows(
        grid.filter(shifted).select(ROW).collect(engine="streaming"),
        pl.lit(True),
        header.path,
        "it has more cells than the header. Put values that hold the separator in double quotes.",
    )
    return Rows(below_header(grid, row, names))


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    lines = (line[0] for line in re.finditer(r".*\n?", text))  # ends with an empty string
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _well_quoted(content: bytes, separator: str, path: Path) -> bytes:
    """People type 5" tall, or a space before a quote, and polars takes neither."""
    mended = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    writer = csv.writer(mended, delimiter=separator, lineterminator="\n")
    row: list[str] = []
    try:
        for row in _rows(content.decode(), separator):
            writer.writerow(row)
    except csv.Error:
        raise SupmimicError(f"{path} has a cell of over 128 kB, or a quote left open.") from None
    if row:  # an open quote swallowed the rest of the file, and the empty last line with it
        raise SupmimicError(f"{path} has a double quote that is never closed. Close or remove it.")
    return mended.detach().getvalue()
