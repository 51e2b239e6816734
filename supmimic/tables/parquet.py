"""Parquet, whose numbers and booleans keep their types."""

import polars as pl
from polars import selectors

from supmimic.errors import SupmimicError
from supmimic.tables.grids import LIST_SEPARATOR, ROW, Rows
from supmimic.tables.names import Header

BYTES_PER_CELL = 2  # the least that a cell takes as CSV, so that one limit serves both


def read_parquet(header: Header, content: bytes, max_bytes: int) -> Rows | None:
    path = header.path
    try:
        stored = pl.scan_parquet(content)
        schema = stored.collect_schema()
        names = header.names(schema)
        if names is None:
            return None
        if stored.select(pl.len()).collect().item() * len(schema) * BYTES_PER_CELL > max_bytes:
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
    return Rows(
        cells.with_row_index(ROW, 1),
        frozenset(cells.select(selectors.numeric()).columns),
        [name for name, column in read.items() if column is None],
    )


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
