"""Excel workbooks, through calamine: every visible sheet that has the header."""

import io
import zipfile
from typing import Literal

import fastexcel
import polars as pl

from supmimic.errors import SupmimicError
from supmimic.tables.grids import HEADER_SEARCH_ROWS, ROW, Rows, below_header, stacked
from supmimic.tables.names import Header


def read_workbook(header: Header, content: bytes, max_bytes: int) -> Rows | None:
    path = header.path
    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if sum(part.file_size for part in archive.infolist()) > max_bytes:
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
    return Rows(stacked(rows.cells for rows in sheets), numeric)


def _sheet(book: fastexcel.ExcelReader, name: str, header: Header) -> Rows | None:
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
    cast = zip(texts, load("float").to_polars(), load("boolean").to_polars(), strict=True)
    for place, (text, value, truth) in enumerate(cast):
        as_shown = text.cast(pl.Float64, strict=False)
        is_number = truth.is_not_null() & as_shown.is_not_null()
        if is_number[number:].any():
            numeric.add(names[place])
        # It rounds a number's text to nine decimals.
        rounded = (is_number & (value != as_shown)).fill_null(False)
        columns.append(value.cast(pl.String).zip_with(rounded, text).alias(str(place)))
    grid = pl.DataFrame(columns).with_row_index(ROW, 1)[number:]
    return Rows(below_header(grid.lazy(), row, names), frozenset(numeric))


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
