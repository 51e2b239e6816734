"""readings.parquet: every stay's readings in time. It is too large to load, so it is streamed.

The footer holds a hash of the rows, and the manifest names that hash. No other hash covers them.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from supmimic._util.hashes import digest
from supmimic.errors import SupmimicError
from supmimic.store.layout import READINGS, Layout

ROW_GROUP = 1 << 15  # about 50 stays, which are read to get one
HASH, LEVELS, SUMMARIES = b"supmimic.hash", b"supmimic.levels", b"supmimic.summaries"
SCHEMA = pa.schema(
    {
        "stay_id": pa.int64(),
        "concept": pa.dictionary(pa.int16(), pa.string()),
        "minute": pa.int32(),
        "value": pa.float64(),
    }
)
WRITER_OPTIONS = {
    "compression": "zstd",
    "use_dictionary": ["concept", "value"],
    "column_encoding": dict.fromkeys(("stay_id", "minute"), "DELTA_BINARY_PACKED"),
    "write_statistics": ["stay_id"],
    "write_page_checksum": True,
    "store_schema": False,  # so that any reader takes `concept` for plain text
}

Value = bool | float | str | None  # None is a dose that could not be read
StayReadings = dict[str, list[tuple[int, Value]]]  # each concept's minutes and values, in order
Levels = Mapping[str, Sequence[Value]]  # by concept: what 0, 1, ... stand for. Empty for a number.


class Summary(NamedTuple):
    """How a concept's columns follow from its readings."""

    statistics: dict[str, str]  # by column
    absent: Value  # what it means to have no reading, if anything


def write_readings(
    path: Path, parts: Iterable[pa.Table], levels: Levels, summaries: Mapping[str, Summary]
) -> None:
    """Writes rows that are sorted by stay, concept and minute, one part at a time.

    `levels` has every concept, and the column `concept` of the parts is a position in it.
    `summaries` has those with times.
    """
    names = pa.array(list(levels))
    footer = {LEVELS: json.dumps(levels), SUMMARIES: json.dumps(summaries)}
    hashes = {name: hashlib.sha256() for name in SCHEMA.names}

    def write(part: pa.Table) -> None:
        columns = {name: part[name].combine_chunks() for name in SCHEMA.names}
        for name, column in columns.items():
            hashes[name].update(column.to_numpy(zero_copy_only=False))
        columns["concept"] = pa.DictionaryArray.from_arrays(columns["concept"], names)
        writer.write_table(pa.table(columns, SCHEMA), ROW_GROUP)

    with pq.ParquetWriter(path, SCHEMA, **WRITER_OPTIONS) as writer, ThreadPoolExecutor(1) as pool:
        # A part is written while the next is made. An empty one would have no statistics.
        writing = pool.submit(lambda: None)
        for part in filter(len, parts):
            writing.result()
            writing = pool.submit(write, part)
        writing.result()
        whole = digest(*footer.values(), *(each.hexdigest() for each in hashes.values()))
        writer.add_key_value_metadata({HASH: whole, **footer})


def readings_hash(path: Path) -> str | None:
    """The hash in the file's footer, or None if the file is missing or is not ours."""
    with suppress(OSError, pa.ArrowException):
        return (pq.read_metadata(path).metadata or {}).get(HASH, b"").decode() or None
    return None


def is_intact(layout: Layout, wanted: str) -> bool:
    """Whether the cache holds these readings, and every page of them still fits its checksum."""
    path = layout.cached_readings(wanted)
    with suppress(OSError, pa.ArrowException):
        pq.ParquetFile(path, page_checksum_verification=True).scan_contents()
        return readings_hash(path) == wanted
    return False


class Readings:
    """Fetches one stay's readings at a time, from the row groups that hold it."""

    def __init__(self, layout: Layout, wanted: str | None) -> None:
        self._remedy = f"Run `supmimic build SOURCE --out {layout.root}` with its settings again"
        if wanted is None:
            raise SupmimicError(
                f"The template needs readings in time, and {layout.root} has none. {self._remedy}: "
                "its runs are kept. An imported table has no times, so choose another template."
            )
        self._path = layout.root / READINGS
        # The cache also has those of another window, which a sweep asks for.
        places = (layout.committed / READINGS, self._path, layout.cached_readings(wanted))
        with self._faults():
            found = next(path for path in places if readings_hash(path) == wanted)
            # It stays open, so that a rebuild does not change what a running command shows.
            self._file = pq.ParquetFile(found, page_checksum_verification=True)
            footer = self._file.metadata
            summaries = json.loads(footer.metadata[SUMMARIES])
        self.summaries = {concept: Summary(*each) for concept, each in summaries.items()}
        self._levels: Levels = json.loads(footer.metadata[LEVELS])
        stays = (footer.row_group(n).column(0).statistics for n in range(footer.num_row_groups))
        ends = [(each.min, each.max) for each in stays]
        self._lowest, self._highest = np.array(ends, np.int64).reshape(-1, 2).T
        self.of = lru_cache(maxsize=8)(self._read)  # one patient's questions come together

    def copy_of(self, stay_ids: Iterable[int], path: Path) -> None:
        """Writes those of some stays, under the hash of the whole."""
        wanted, footer = list(stay_ids), self._file.metadata.metadata
        with pq.ParquetWriter(path, self._file.schema_arrow, **WRITER_OPTIONS) as writer:
            for rows in self._file.iter_batches(ROW_GROUP):
                if kept := rows.filter(np.isin(rows["stay_id"], wanted)):
                    writer.write_batch(kept)
            writer.add_key_value_metadata(footer)

    def _read(self, stay_id: int) -> StayReadings:
        groups = np.flatnonzero((self._lowest <= stay_id) & (stay_id <= self._highest))
        with self._faults():
            rows = self._file.read_row_groups(groups.tolist(), use_threads=False)
        first, end = np.searchsorted(rows["stay_id"].to_numpy(), [stay_id, stay_id + 1])
        found: StayReadings = {}
        for _, concept, minute, value in zip(*rows[first:end].to_pydict().values(), strict=True):
            levels = self._levels[concept]
            found.setdefault(concept, []).append((minute, levels[int(value)] if levels else value))
        return found

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (StopIteration, KeyError, OSError, pa.ArrowException):
            raise SupmimicError(
                f"{self._path} is missing, damaged or of another build. {self._remedy}."
            ) from None
