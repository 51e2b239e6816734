"""Streams a dataset's Parquet files, and converts only the rows that are asked for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from supmimic.errors import SupmimicError
from supmimic.sources.reader import Windows
from supmimic.sources.reader.faults import damaged

BATCH_ROWS = 1 << 18
BUFFER_BYTES = 1 << 20

Result = TypeVar("Result")
# The name that a column gets, and its name in the shards, if they have one.
Columns = Mapping[str, str | None]


@dataclass(frozen=True)
class Shard:
    path: Path
    footer: pq.FileMetaData
    schema: pa.Schema

    @classmethod
    def open(cls, path: Path) -> Self:
        """Reads the footer alone, which a cut file has lost."""
        with _faults(path), pq.ParquetFile(path) as file:
            shard = cls(path, file.metadata, file.schema_arrow)
        shard._check_schema()
        return shard

    @staticmethod
    def columns_of(path: Path) -> list[str]:
        with _faults(path):
            return pq.read_schema(path).names

    def batches(self, group: int, columns: Sequence[str | None]) -> Iterator["Batch"]:
        """One row group's subjects, times and codes, with those of `columns` that it has."""
        names = [n for n in self.schema.names if n in ("subject_id", "time", "code", *columns)]
        with (
            _faults(self.path),
            pq.ParquetFile(
                self.path,
                metadata=self.footer,
                read_dictionary=["code"],
                pre_buffer=False,
                buffer_size=BUFFER_BYTES,
                page_checksum_verification=True,
            ) as file,
        ):
            for rows in file.iter_batches(BATCH_ROWS, [group], names, use_threads=False):
                yield Batch(self.path, rows)

    def _check_schema(self) -> None:
        from meds import DataSchema  # slow to import, and only this source needs it

        for field in DataSchema.schema():
            if field.name in self.schema.names:
                stored = self.schema.field(field.name).type
                if _kind(stored) not in (_kind(field.type), "null"):
                    raise SupmimicError(
                        f"{self.path}: {field.name} is {stored}, but MEDS asks for {field.type}."
                    )
            elif field.name in DataSchema.required_columns():
                raise SupmimicError(
                    f"{self.path} has no column {field.name}. supmimic reads MEDS 0.3.3 and later, "
                    f"whose shards have {', '.join(DataSchema.required_columns())}."
                )


class Batch:
    """Rows as they are stored. Each code is text only once, in `codes`."""

    def __init__(self, path: Path, rows: pa.RecordBatch) -> None:
        for name in ("subject_id", "code"):
            if rows[name].null_count:
                raise SupmimicError(f"{path} has rows without a {name}, which MEDS does not allow.")
        self.path, self._rows = path, rows
        self.subjects = pl.Series("subject_id", rows["subject_id"].cast(pa.int64()))
        self.codes = pl.Series("code", rows["code"].dictionary.cast(pa.string()))
        self.indices = rows["code"].indices.to_numpy()

    def where(self, wanted: pl.Series, windows: Windows | None = None) -> np.ndarray:
        """The positions of the rows whose code is `wanted`, and that lie in the windows."""
        found = np.flatnonzero(wanted.to_numpy()[self.indices])
        if windows is None:
            return found
        times = self._times(found)
        inside = windows.may_hold(self.subjects[found], times, times)
        return found[inside & times.is_not_null().to_numpy()]

    def frame(self, positions: np.ndarray, columns: Columns) -> pl.DataFrame:
        """subject_id, time, code, number and `columns`, which are text."""
        texts = {name: self._text(stored, positions) for name, stored in columns.items()}
        # Through its shortest spelling, so that 98.6 in 32 bits does not become 98.599998.
        number = self._text("numeric_value", positions).cast(pl.Float64).fill_nan(None)
        return pl.DataFrame(
            {
                "subject_id": self.subjects[positions],
                "time": self._times(positions),
                "code": self.codes[self.indices[positions]],
                "number": number,
                **texts,
            }
        )

    def _times(self, positions: np.ndarray) -> pl.Series:
        return pl.Series(self._rows["time"].take(positions).cast(pa.timestamp("us"), safe=False))

    def _text(self, name: str | None, positions: np.ndarray) -> pl.Series:
        if name not in self._rows.schema.names:
            return pl.repeat(None, len(positions), dtype=pl.String, eager=True)
        try:
            text = pl.Series(self._rows[name].take(positions).cast(pa.large_string()))
        except pa.ArrowException:
            raise SupmimicError(f"{self.path}: {name} holds neither text nor numbers.") from None
        return text.str.strip_chars().replace("", None)


def scan(
    shards: Sequence[Shard],
    columns: Columns,
    work: Callable[[Batch], Result],
    threads: int,
    advance: Callable[[int], None],
) -> Iterator[Result]:
    """`work` on every batch, a row group to a thread. `advance` takes the bytes of the files."""
    stored = ["numeric_value", *columns.values()]
    groups = [(shard, group) for shard in shards for group in range(shard.footer.num_row_groups)]

    def results(shard: Shard, group: int) -> list[Result]:
        found = [work(batch) for batch in shard.batches(group, stored)]
        advance(shard.path.stat().st_size // shard.footer.num_row_groups)
        return found

    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(groups), 2 * threads):
            for job in [pool.submit(results, *each) for each in groups[first:][: 2 * threads]]:
                yield from job.result()


def _kind(stored: pa.DataType) -> str:
    if pa.types.is_dictionary(stored):
        return _kind(stored.value_type)
    if pa.types.is_integer(stored) or pa.types.is_floating(stored):
        return "number"
    return "text" if "string" in str(stored) else str(stored).partition("[")[0]


@contextmanager
def _faults(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise SupmimicError(f"{path} is closed to you. Ask its owner to let you read it.") from None
    except (pa.ArrowException, OSError):
        raise damaged(path) from None
