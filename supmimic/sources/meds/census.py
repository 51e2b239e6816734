"""Which codes a dataset has and how often, and which of them may be shown."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from supmimic.errors import SupmimicError
from supmimic.sources.meds.shards import Batch, Shard
from supmimic.store.manifest import MIN_PATIENTS

SHOWN = 30
SAMPLED_ROWS = 5_000_000


class Count(NamedTuple):
    """Of one batch."""

    path: Path
    subjects: list[int]
    codes: list[tuple[str, int, list[int]]]  # each with its rows, and its first few subjects

    @classmethod
    def of(cls, batch: Batch) -> Self:
        codes = (
            pl.DataFrame([pl.Series("index", batch.indices), batch.subjects])
            .group_by("index")
            .agg(pl.len(), pl.col("subject_id").unique().head(MIN_PATIENTS))
        )
        codes = codes.with_columns(index=batch.codes[np.asarray(codes["index"])])
        return cls(batch.path, batch.subjects.unique().to_list(), codes.rows())


class Census:
    def __init__(self) -> None:
        self.rows: Counter[str] = Counter()
        self.subjects: dict[int, Path] = {}
        self.is_whole = True
        self._patients: dict[str, set[int]] = {}

    @classmethod
    def sampled(cls, shards: Sequence[Shard]) -> Self:
        """Of the first rows, which takes seconds."""
        census, rows = cls(), 0
        for shard in shards:
            for group in range(shard.footer.num_row_groups):
                for batch in shard.batches(group, []):
                    if rows >= SAMPLED_ROWS:
                        census.is_whole = False
                        return census
                    census.add(Count.of(batch))
                    rows += len(batch.indices)
        return census

    def add(self, count: Count) -> None:
        for subject in count.subjects:
            if (other := self.subjects.setdefault(subject, count.path)) != count.path:
                raise SupmimicError(
                    f"{other} and {count.path} hold the same subject, which MEDS does not allow. "
                    "If one is a copy, move it out of data/."
                )
        for code, rows, subjects in count.codes:
            self.rows[code] += rows
            if len(patients := self._patients.setdefault(code, set())) < MIN_PATIENTS:
                patients.update(subjects)

    def common(self) -> list[str]:
        """The codes that may be shown, most frequent first. A rare one can be a patient's text."""
        codes = (code for code, had in self._patients.items() if len(had) >= MIN_PATIENTS)
        return sorted(codes, key=lambda code: (-self.rows[code], code))

    def unmapped(self, mapped: Collection[str], titles: pl.DataFrame) -> str:
        left = {code: rows for code, rows in self.rows.items() if code not in mapped}
        where = "" if self.is_whole else f" in the first {SAMPLED_ROWS:,} rows"
        if not left:
            return f"Every code{where} is mapped."
        described = dict(titles.drop_nulls().rows())
        lines = [
            f"{left[code]:>13,}  {code!r:.100}  {' '.join(described.get(code, '').split()):.60}"
            for code in [code for code in self.common() if code in left][:SHOWN]
        ]
        heading = (
            f"Unmapped{where}: {len(left):,} of {len(self.rows):,} codes, with "
            f"{sum(left.values()) / self.rows.total():.0%} of the rows. "
            + (
                f"The most frequent that {MIN_PATIENTS} patients or more have:"
                if lines
                else f"None is shown, since each has fewer than {MIN_PATIENTS} patients."
            )
        )
        return "\n".join([heading, *map(str.rstrip, lines)])
