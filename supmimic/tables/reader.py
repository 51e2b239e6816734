"""Reads a table, however it was saved."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, cast

import fastexcel
import polars as pl
from polars import selectors

from supmimic._util.definitions import decoded
from supmimic._util.resources import GB, usable_memory
from supmimic.errors import SupmimicError, without_quotes
from supmimic.tables.cells import name_key, trimmed
from supmimic.tables.table import ROW, Table, refuse_rows

MAX_TABLE_BYTES = 2 * GB
MEMORY_PER_BYTE = 16  # above what a file of very short cells takes to import
BYTES_PER_CELL = 2  # the least that a cell takes as CSV, so that one limit serves Parquet too
HEADER_SEARCH_ROWS = 50
RECORDS_PER_BATCH = 2000
LIST_SEPARATOR = "\n"  # between the members of a list in Parquet or JSON, as in a spreadsheet cell
SEPARATORS = ",;\t|"
SURPLUS_COLUMNS = 8  # how far right of the header a shifted cell is looked for
# Every quote opens a cell, closes one, or is doubled inside one.
WELL_QUOTED = r'(?:[^"]*+(?<![^{0}\n])"(?:[^"]++|"")*+"(?![^{0}\n]))*+[^"]*+'


def read_table(path: str | Path, *required: Sequence[str]) -> Table:
    """A CSV, Excel, JSON, JSONL or Parquet file, or its .gz. Text is trimmed; empty is null.

    Each of `required` lists the spellings of a column. The header is the first row with them all.
    """
    path = Path(path)
    if not path.is_file():
        raise SupmimicError(f"There is no file {path}.")
    header = _Header(path, required)
    with without_quotes(path):
        match unpacked_name(path).suffix.lower():
            case ".xlsx" | ".xlsm" | ".xls" | ".xlsb" | ".ods":
                table = _read_workbook(header, _content(path))
            case ".parquet" | ".pq":
                table = _read_parquet(header, _content(path))
            case ".json" | ".jsonl" | ".ndjson":
                table = _read_json(header, _content(path))
            case _:
                table = _read_delimited(header, decoded(_content(path), path))
    if table is None:
        names = ", ".join(spellings[0] for spellings in required)
        raise SupmimicError(
            f"{path} has no header row that names {names}. Add or rename the columns."
        )
    table.cells = trimmed(table.cells).filter(pl.any_horizontal(pl.exclude(ROW).is_not_null()))
    return table


def read_columns(
    path: str | Path, required: Sequence[str], optional: Sequence[str] = ()
) -> pl.DataFrame:
    """`ROW` and just these columns as text, under these names."""
    table = read_table(path, *([name] for name in required))
    return table.take(**{name: table.first(name) for name in (*required, *optional)})


def stacked(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One below the other. A column keeps the spelling that it had first."""
    spellings: dict[str, str] = {}
    seen: set[str] = set()
    aligned = []
    for table in tables:
        renamed: dict[str, str] = {}
        for name in table.columns:
            first = name if name == ROW else spellings.setdefault(name_key(name), name)
            if name not in seen and first not in table and first not in renamed.values():
                renamed[name] = first
        aligned.append(table.rename(renamed))
        seen.update(aligned[-1].columns)
    return pl.concat(aligned, how="diagonal_relaxed")


def json_records(content: IO[bytes], path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its number: its line, or its place in an array."""
    try:
        with io.TextIOWrapper(content, "utf-8-sig") as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            for number, line in lines:
                is_array = line.lstrip().startswith("[")
                parsed = _parsed(line + file.read() if is_array else line, number, path)
                for place, record in enumerate(parsed, 1) if is_array else [(number, parsed)]:
                    if not isinstance(record, dict):
                        raise SupmimicError(f"{path} must hold one JSON object for each row.")
                    yield place, record
    except UnicodeDecodeError:
        raise SupmimicError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def table_named(name: str, files: Iterable[Path]) -> Path | None:
    """In any letter case, packed or not."""
    named = (file for file in files if unpacked_name(file).name.lower() == name.lower())
    return min(filter(Path.is_file, named), default=None)


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") if unpacked_name(path) == path else gzip.open(path) as file:
            yield cast(IO[bytes], file)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise SupmimicError(
            f"{path} is cut short, damaged or not packed with gzip. Get it again, or rename it."
        ) from None
    except OSError as error:
        raise SupmimicError(f"Cannot read {path}: {error.strerror}.") from None


class _Header(NamedTuple):
    """Tells the header from the titles above it: it has one spelling of each required column."""

    path: Path
    required: Sequence[Sequence[str]]

    def names(self, row: Iterable[str | None]) -> list[str] | None:
        """The columns' names if this row is the header. Unnamed columns have an empty one."""
        names = [" ".join((cell or "").split()) for cell in row]
        keys = set(map(name_key, names))
        if any(keys.isdisjoint(map(name_key, spellings)) for spellings in self.required):
            return None
        if twice := [name for name, count in Counter(names).items() if name and count > 1]:
            # By number, since in a file without a header this row may be a record.
            first, second, *_ = (n for n, name in enumerate(names, 1) if name == twice[0])
            raise SupmimicError(
                f"{self.path}: columns {first} and {second} have the same name. Rename one."
            )
        return names


def _max_bytes() -> int:
    return min(MAX_TABLE_BYTES, usable_memory() // MEMORY_PER_BYTE)


def _content(path: Path) -> bytes:
    if path.stat().st_size <= (limit := _max_bytes()):
        with unpacked(path) as file:
            if len(content := file.read(limit + 1)) <= limit:
                return content
    raise SupmimicError(
        f"{path} is over the limit of {limit >> 20:,} MB, unpacked, for a table with this job's "
        "memory. Leave out the columns that are not needed."
    )


def _read_delimited(header: _Header, text: str) -> Table | None:
    top = text[: csv.field_size_limit()]
    splits = zip_longest(*(_split_rows(top, each) for each in SEPARATORS), fillvalue=[])
    # No row below the header is tried: a reply may hold a table of its own.
    for number, rows in enumerate(islice(splits, HEADER_SEARCH_ROWS), 1):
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
    is_well_quoted = re.fullmatch(WELL_QUOTED.format(separator), text)
    content = text.encode() if is_well_quoted else _well_quoted(text, separator, header.path)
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
    return Table(header.path, _below_header(grid, row, names))


def _split_rows(text: str, separator: str) -> Iterator[list[str]]:
    lines = (line[0] for line in re.finditer(r".*\n?", text))  # ends with an empty string
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _well_quoted(text: str, separator: str, path: Path) -> bytes:
    """People type 5" tall, or a space before a quote, and polars takes neither."""
    mended = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    writer = csv.writer(mended, delimiter=separator, lineterminator="\n")
    row: list[str] = []
    try:
        for row in _split_rows(text, separator):
            writer.writerow(row)
    except csv.Error:
        raise SupmimicError(f"{path} has a cell of over 128 kB, or a quote left open.") from None
    if row:  # an open quote swallowed the rest of the file, and the empty last line with it
        raise SupmimicError(f"{path} has a double quote that is never closed. Close or remove it.")
    return mended.detach().getvalue()


def _below_header(
    grid: pl.LazyFrame, header: Sequence[str | None], names: list[str]
) -> pl.DataFrame:
    """Names the columns "0", "1"... and drops the header's repeats, as in joined files."""
    named = {str(place): name for place, name in enumerate(names) if name}
    cells = grid.select(ROW, *named).rename(named).collect(engine="streaming")
    repeats = cells
    for place, name in named.items():
        if repeats.is_empty():
            return cells
        repeats = repeats.filter(
            repeats[name].str.strip_chars() == (header[int(place)] or "").strip()
        )
    return cells.filter(~pl.col(ROW).is_in(repeats[ROW].implode()))


def _read_json(header: _Header, content: bytes) -> Table | None:
    records = json_records(io.BytesIO(content), header.path)
    batches = [pl.DataFrame(schema={ROW: pl.UInt32})]
    numeric: set[str] = set()
    while batch := list(islice(records, RECORDS_PER_BATCH)):
        columns = {ROW: pl.Series([number for number, _ in batch], dtype=pl.UInt32)}
        for key in dict.fromkeys(key for _, record in batch for key in record):
            values = [record.get(key) for _, record in batch]
            columns[key] = pl.Series([_text(value) for value in values], dtype=pl.String)
            if not {int, float}.isdisjoint(map(type, values)):
                numeric.add(key)
        batches.append(pl.DataFrame(columns))
    cells = pl.concat(batches, how="diagonal")
    names = header.names(cells.columns[1:])
    if names is None:
        return None
    named = {key: name for key, name in zip(cells.columns[1:], names, strict=True) if name}
    cells = pl.DataFrame([cells[ROW], *(cells[key].alias(name) for key, name in named.items())])
    return Table(header.path, cells, frozenset(named[key] for key in numeric & named.keys()))


def _parsed(text: str, first_line: int, path: Path) -> Any:
    try:
        return json.loads(text.rstrip())
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise SupmimicError(f"{path}: line {line} is not valid JSON. Mend it.") from None


def _text(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, list):
        value = LIST_SEPARATOR.join(map(str, value))
    elif isinstance(value, dict):
        value = json.dumps(value)
    # Half of an emoji, where a reply was cut, is valid JSON but no text.
    return None if value is None else str(value).encode(errors="replace").decode()


def _read_parquet(header: _Header, content: bytes) -> Table | None:
    path = header.path
    try:
        stored = pl.scan_parquet(content)
        schema = stored.collect_schema()
        names = header.names(schema)
        if names is None:
            return None
        if stored.select(pl.len()).collect().item() * len(schema) * BYTES_PER_CELL > _max_bytes():
            raise SupmimicError(f"{path} is too large once unpacked. Leave out rows or columns.")
        read = {
            name: _plain(selectors.by_index(place).as_expr(), dtype)
            for place, (name, dtype) in enumerate(zip(names, schema.dtypes(), strict=True))
            if name
        }
        cells = stored.select(
            column.alias(name) for name, column in read.items() if column is not None
        ).collect()
    except pl.exceptions.PolarsError:
        raise SupmimicError(f"{path} is not a readable Parquet file.") from None
    numeric = frozenset(cells.select(selectors.numeric()).columns)
    nested = [name for name, column in read.items() if column is None]
    return Table(path, cells.with_row_index(ROW, 1), numeric, nested)


def _plain(column: pl.Expr, dtype: pl.DataType) -> pl.Expr | None:
    if dtype.is_float() and dtype != pl.Float64:  # by its text, or 0.1 would be 0.10000000149
        column = column.cast(pl.String)
    if dtype.is_float() or dtype.is_decimal():
        return column.cast(pl.Float64).fill_nan(None)
    if dtype.is_integer() or dtype == pl.Boolean:
        return column
    if isinstance(dtype, pl.List) and not dtype.inner.is_nested():
        return column.cast(pl.List(pl.String)).list.join(LIST_SEPARATOR)
    if isinstance(dtype, pl.Duration):
        return column.dt.to_string()
    return None if dtype.is_nested() else column.cast(pl.String)


def _read_workbook(header: _Header, content: bytes) -> Table | None:
    path = header.path
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if sum(part.file_size for part in archive.infolist()) > _max_bytes():
                    raise SupmimicError(f"{path} is too large as a workbook. Save it as CSV.")
        book = fastexcel.read_excel(content)
        sheets = [rows for name in book.sheet_names if (rows := _sheet(book, name, header))]
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise SupmimicError(
            f"{path} is not a readable workbook. Save it as .xlsx, with no password."
        ) from None
    if not sheets:
        return None
    numeric = frozenset().union(*(rows.stored_as_numbers for rows in sheets))
    return Table(header.path, stacked(rows.cells for rows in sheets), numeric)


def _sheet(book: fastexcel.ExcelReader, name: str, header: _Header) -> Table | None:
    def load(dtype: Literal["string", "float", "boolean"]) -> fastexcel.ExcelSheet:
        return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)

    sheet = load("string")
    if sheet.visible != "visible" or not sheet.width:
        return None
    texts = _texts(sheet)
    top = enumerate(texts.head(HEADER_SEARCH_ROWS).rows(), 1)
    found = next(((n, row, names) for n, row in top if (names := header.names(row))), None)
    if found is None:
        return None
    number, row, names = found
    columns, numeric = [], set()
    # Calamine casts no text to a boolean, which tells the number 41.49 from the text.
    typed = zip(texts, load("float").to_polars(), load("boolean").to_polars(), strict=True)
    for place, (text, value, truth) in enumerate(typed):
        as_shown = text.cast(pl.Float64, strict=False)
        is_number = truth.is_not_null() & as_shown.is_not_null()
        if is_number[number:].any():
            numeric.add(names[place])
        # It rounds a number's text to nine decimals.
        rounded = (is_number & (value != as_shown)).fill_null(False)
        columns.append(value.cast(pl.String).zip_with(rounded, text).alias(str(place)))
    grid = pl.DataFrame(columns).with_row_index(ROW, 1)[number:]
    return Table(header.path, _below_header(grid.lazy(), row, names), frozenset(numeric))


def _texts(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """A formula that failed is not an empty cell, which among labels would be a no."""
    batch, failed = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    rows: dict[int, list[int]] = {}
    for error in failed.errors if failed else []:
        row, column = error.offset_position
        rows.setdefault(column, []).append(row)
    for column, places in rows.items():
        columns[column].scatter(places, "#N/A")
    return pl.DataFrame(columns)
