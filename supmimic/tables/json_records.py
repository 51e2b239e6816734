"""JSON and JSONL. Polars' reader takes neither Python's NaN nor a field of mixed types."""

import io
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from supmimic.errors import SupmimicError
from supmimic.tables.grids import LIST_SEPARATOR, ROW, Rows
from supmimic.tables.names import Header

RECORDS_PER_BATCH = 2000


def read_json(header: Header, content: bytes) -> Rows | None:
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
    return Rows(
        pl.DataFrame([cells[ROW], *(cells[key].alias(name) for key, name in named.items())]),
        frozenset(name for key, name in named.items() if key in numeric),
    )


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
