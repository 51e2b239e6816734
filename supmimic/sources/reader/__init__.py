"""Finds any database's CSV or Parquet tables, checks them, and streams them as typed blocks."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from supmimic._util.progress import Advance, say
from supmimic.errors import SupmimicError
from supmimic.sources.reader.blocks import Block, read_blocks
from supmimic.sources.reader.tables import BadRow, Table, typed
from supmimic.sources.reader.tables import table_files as table_files

BLOCK_BYTES = 8 << 20
START_BYTES = 1 << 20
# Only one thread at a time can inflate, and it feeds about this many.
MAX_THREADS = 8
FRAME_ROWS = 1 << 17
SPREADSHEET_ROWS = 1_048_575  # all that Excel keeps below a header
# With this many times in a table, they cannot all be midnight by chance.
ENOUGH_TIMES = 50


class Windows:
    """A table of one id column, `opens` and `closes`, with one row or more and no id twice.

    Its ends are times or offsets, as is the clock of the table that is read.
    """

    def __init__(self, table: pl.DataFrame) -> None:
        self.owner = table.columns[0]
        table = table.sort(self.owner).select(self.owner, "opens", "closes")
        self._ids, self._opens, self._closes = (column.to_numpy() for column in table)

    def may_hold(self, owner: pl.Series, began: pl.Series, ended: pl.Series) -> np.ndarray:
        """False for rows that are certainly outside. A missing id or time proves nothing."""
        ids = owner.to_numpy()
        starts = np.flatnonzero(
            np.diff(ids, prepend=ids[:1] - 1)
        )  # an owner's rows mostly lie together
        found = np.searchsorted(self._ids, ids[starts]).clip(max=len(self._ids) - 1)
        window = found.repeat(np.diff(starts, append=len(ids)))
        outside = (
            (self._ids[window] != ids)
            | (began.to_numpy() > self._closes[window])
            | (ended.to_numpy() < self._opens[window])
        )
        return ~outside | np.isnan(ids)


class _Read(NamedTuple):
    """What became of one block."""

    kept: pl.DataFrame
    rows: int
    timeless: int
    position: int
    counts: Counter[int | str]


@dataclass(frozen=True)
class Scan:
    """A table's rows in the file's order, typed. Text is trimmed, and null where empty.

    With `items` and `windows`, only the rows of those items that touch their owner's window are
    converted. `items` are ids or names, or a condition on the table's item column. `counts` gains
    each item's rows in the whole file, wanted or not. With `unplaced`, a row is also kept if it
    may touch the window, but has no time or ends before it starts.
    """

    path: Path
    table: Table
    items: Collection[int | str] | pl.Expr | None = None
    windows: Windows | None = None
    counts: Counter[int | str] | None = None
    unplaced: bool = False

    def frames(self, threads: int, advance: Advance | None = None) -> Iterator[pl.DataFrame]:
        """One frame or more. Small ones are joined, since each costs its consumer a fixed time."""
        held: list[pl.DataFrame] = []
        for kept in self._kept(threads, advance):
            if sum(frame.height for frame in held) >= FRAME_ROWS:
                yield pl.concat(held, rechunk=True)
                held = []
            held.append(kept)
        yield pl.concat(held, rechunk=True)

    def whole(self) -> pl.DataFrame:
        return pl.concat(self.frames(threads=1))

    def start(self) -> pl.DataFrame:
        """The first rows alone."""
        try:
            with closing(read_blocks(self.path, self.table, START_BYTES)) as source:
                return self._read(next(source)).kept
        except BadRow as fault:
            raise fault.located(self.path, 0) from None

    def _kept(self, threads: int, advance: Advance | None) -> Iterator[pl.DataFrame]:
        rows = timeless = position = 0
        source = read_blocks(self.path, self.table, BLOCK_BYTES)
        try:
            for read in _in_order(self._read, source, threads):
                if advance:
                    advance(read.position - position)
                rows, timeless, position = rows + read.rows, timeless + read.timeless, read.position
                if self.counts is not None:
                    self.counts.update(read.counts)
                yield read.kept
        except BadRow as fault:
            raise fault.located(self.path, rows) from None
        if rows == SPREADSHEET_ROWS:
            raise SupmimicError(
                f"{self.path} has exactly as many rows as a spreadsheet holds, so one has cut it "
                "short. Use PhysioNet's own file."
            )
        if not rows:
            say(f"{self.path} has no rows.")
        if timeless:
            clock = self.table.clock
            say(f"{self.path}: rows left out because they have no {clock}: {timeless:,}.")

    def _read(self, block: Block) -> _Read:
        """Most rows are of other items or other days, and are passed over as early as possible."""
        table, kinds, clock = block.parse(), self.table.columns, self.table.clock
        rows, counts = self._of_items(table, block)

        def column(name: str) -> pl.Series:
            cells = table[name] if len(rows) == table.num_rows else table[name].take(rows)
            try:
                return typed(cells, name, kinds[name], block.decimal_comma)
            except BadRow as fault:
                raise BadRow(rows[fault.row], str(fault)) from None

        if self.windows and clock:
            began = column(clock)
            ended = column(self.table.end) if self.table.end else began
            if self.unplaced and self.table.end and (backwards := ended < began).any():
                forwards = ~backwards.fill_null(False)
                began, ended = began.zip_with(forwards, ended), ended.zip_with(forwards, began)
            rows = rows[self.windows.may_hold(column(self.windows.owner), began, ended)]
        frame = self._without_empty_rows(pl.DataFrame(map(column, kinds)), rows)
        timeless = frame[clock].null_count() if clock else 0
        kept = frame.drop_nulls(clock) if self.windows and timeless and not self.unplaced else frame
        return _Read(kept, table.num_rows, timeless, block.position, counts)

    def _of_items(self, table: pa.Table, block: Block) -> tuple[np.ndarray, Counter[int | str]]:
        """The wanted rows, and the block's part of the counts."""
        name, items = self.table.item, self.items
        counts: Counter[int | str] = Counter()
        if name is None or (items is None and self.counts is None):
            return np.arange(table.num_rows), counts
        column = table[name].combine_chunks().dictionary_encode()
        try:
            distinct = typed(column.dictionary, name, self.table.columns[name], block.decimal_comma)
        except BadRow:
            return np.arange(table.num_rows), counts  # converting all rows will find the bad one
        if self.counts is not None:
            sizes = np.bincount(column.indices.drop_null().to_numpy(), minlength=len(distinct))
            for item, count in zip(distinct.to_list(), sizes.tolist(), strict=True):
                counts[item] += count  # two spellings, such as 7 and 7.0, can be one item
        if items is None:
            return np.arange(table.num_rows), counts
        condition = items if isinstance(items, pl.Expr) else pl.col(name).is_in(list(items))
        wanted = distinct.to_frame().select(condition).to_series().to_arrow()
        # A row without an item goes on, to be refused if it needs one.
        return np.flatnonzero(wanted.take(column.indices).fill_null(True)), counts

    def _without_empty_rows(self, frame: pl.DataFrame, rows: np.ndarray) -> pl.DataFrame:
        kinds = self.table.columns
        lacking = [name for name in kinds if kinds[name] == "id" and frame[name].has_nulls()]
        if not lacking:
            return frame
        filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        for name in lacking:
            if (bad := filled & frame[name].is_null()).any():
                raise BadRow(rows[bad.arg_true()[0]], f"{name} is missing")
        return frame.filter(filled)


def checked_starts(
    files: Mapping[str, Path], tables: Mapping[str, Table]
) -> dict[str, pl.DataFrame]:
    """Each file's first rows, once its columns, its times and its key have passed."""
    starts = {name: Scan(file, tables[name]).start() for name, file in files.items()}
    for name, file in files.items():
        for times in filter(are_dates, starts[name].select(pl.col(pl.Datetime))):
            raise SupmimicError(
                f"{file}: {times.name} holds dates without their time of day. "
                "Export it again with the times."
            )
        if key := tables[name].key:
            ids = Scan(file, Table({key: "id"})).whole()[key]
            if repeats := ids.len() - ids.n_unique():
                raise SupmimicError(
                    f"{file}: {repeats:,} of its rows repeat an earlier {key}, so rows were "
                    "doubled or ids were rounded. Export it again, or use PhysioNet's own file."
                )
    return starts


def are_dates(times: pl.Series) -> bool:
    """Whether these times have lost their time of day."""
    return times.count() >= ENOUGH_TIMES and (times == times.dt.truncate("1d")).all()


def _in_order(
    work: Callable[[Block], _Read], source: Generator[Block, None, None], threads: int
) -> Iterator[_Read]:
    """`map(work, source)`. The pool also draws from `source`, so `threads` covers the inflating."""
    threads = min(threads, MAX_THREADS)
    pending: deque[Future[_Read]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while block := pool.submit(next, source, None).result():
            pending.append(pool.submit(work, block))
            while pending and (pending[0].done() or len(pending) > threads):
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)
        source.close()
