"""eICU's bedside monitors, whose rows are too many to hold: they are summed up as they pass."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from supmimic.dictionary.concept import Concept
from supmimic.sources.eicu.names import Names, Rule
from supmimic.sources.extraction import Extraction
from supmimic.sources.reader import Scan, Windows
from supmimic.sources.reader.tables import Kind

Integers = NDArray[np.int64]
Numbers = NDArray[np.float64]

# Values are held in millionths, which add exactly. A place is one number that sorts by minute,
# then by value, as in sql/summaries.sql.
MILLION = 1_000_000
VALUE_BITS = 40
LARGEST = 500_000
HOURS = 1024  # more than any window has
NONE = np.iinfo(np.int64).max
# OASIS looks at each temperature, and not only at the extremes.
KEPT_WHOLE = {"temperature"}
READINGS = pl.Schema({"stay_id": int, "concept": str, "minute": int, "number": float})
SAMPLES = pa.schema(
    {"stay_id": pa.int64(), "concept": pa.string(), "minute": pa.int64(), "value": pa.float64()}
)


class Series:
    """One concept's count, sum, ends and extremes, for each stay."""

    def __init__(self, stays: int, concept: Concept) -> None:
        low, high = concept.limits or (-LARGEST, LARGEST)
        self._low, self._high = max(low, -LARGEST), min(high, LARGEST)
        self._decimals = concept.decimals
        self._rejected, self._kept, self._total = np.zeros((3, stays), np.int64)
        self._first, self._lowest = np.full((2, stays), NONE)
        self._last, self._highest = np.full((2, stays), -NONE)

    def add(
        self, stays: Integers, hours: Integers, minutes: Integers, numbers: Numbers
    ) -> Integers:
        """Returns the place of the first reading in each of the `stays`, or NONE.

        `stays` has a position in the cohort for each hour of a stay that these rows touch, and
        `hours` says for each row which of those it is in.
        """
        if not (kept := (numbers >= self._low) & (numbers <= self._high)).all():
            np.add.at(self._rejected, stays[hours[~kept]], 1)
            hours, minutes, numbers = hours[kept], minutes[kept], numbers[kept]
        values = np.rint(numbers.round(self._decimals) * MILLION).astype(np.int64)
        places = (minutes << VALUE_BITS) + values

        def gather(how: np.ufunc, start: int, each: Integers, into: Integers) -> Integers:
            by_hour = np.full(len(stays), start)
            how.at(by_hour, hours, each)
            how.at(into, stays, by_hour)
            return by_hour

        np.add.at(self._kept, stays, np.bincount(hours, minlength=len(stays)))
        gather(np.add, 0, values, self._total)
        gather(np.minimum, NONE, values, self._lowest)
        gather(np.maximum, -NONE, values, self._highest)
        gather(np.maximum, -NONE, places, self._last)
        return gather(np.minimum, NONE, places, self._first)

    def table(self, stay_ids: pl.Series, concept: str) -> pl.DataFrame:
        """The rows of `monitored` in sql/eicu/monitors.sql."""
        columns = {"stay_id": stay_ids, "kept": self._kept, "rejected": self._rejected}
        values = {"total": self._total, "lowest": self._lowest, "highest": self._highest}
        for end, places in {"first": self._first, "last": self._last}.items():
            parts = _minutes_and_values(np.where(self._kept > 0, places, 0))
            columns[f"{end}_minute"], values[f"{end}_value"] = parts
        table = pl.DataFrame(columns | {name: each / MILLION for name, each in values.items()})
        return table.filter(self._kept + self._rejected > 0).with_columns(
            pl.when(pl.col("kept") > 0).then(pl.col(values)), concept=pl.lit(concept)
        )


def _minutes_and_values(places: Integers) -> tuple[Integers, Integers]:
    minutes = (places + (1 << VALUE_BITS - 1)) >> VALUE_BITS
    return minutes, places - (minutes << VALUE_BITS)


def load_monitors(job: Extraction, scans: dict[str, Scan], names: Names, windows: Windows) -> None:
    """Creates the three tables that sql/eicu/monitors.sql reads. `scans` are by table."""
    stay_ids = job.db.table("cohort")["stay_id"].sort()
    cohort, stay = stay_ids.to_numpy(), windows.owner
    rules = {name: names.rules(name.lower()) for name in scans}
    # One is always there, since the table `monitored` needs its columns.
    summed = {"heart_rate", *(rule.concept for each in rules.values() for rule in each)}
    series = {name: Series(len(cohort), job.concepts[name]) for name in summed - KEPT_WHOLE}

    def read(scan: Scan, rules: list[Rule]) -> Iterator[pl.DataFrame]:
        """Passes on the readings of `KEPT_WHOLE`. It sums up the others, and samples them."""
        columns: dict[str, Kind] = {rule.pattern.lower(): "number" for rule in rules}
        table = replace(scan.table, columns=columns | scan.table.columns)
        clock = str(table.clock)
        yield pl.DataFrame(schema=READINGS)
        for frame in Scan(scan.path, table, windows=windows).frames(job.threads, job.advance):
            ids, minutes = frame[stay].to_numpy(), frame[clock].to_numpy()
            stay_hours, hours = np.unique(ids * HOURS + minutes // 60 % HOURS, return_inverse=True)
            stays = np.searchsorted(cohort, stay_hours // HOURS)
            for rule in rules:
                column = frame[rule.pattern.lower()]
                if between := rule.reading.between:
                    column = column.set(~column.is_between(*between), None)
                rows = column.is_not_null().to_numpy() if column.has_nulls() else slice(None)
                numbers = column.drop_nulls().to_numpy() * rule.reading.factor
                if rule.concept in KEPT_WHOLE:
                    whole = (ids[rows], rule.concept, minutes[rows], numbers)
                    yield pl.DataFrame(dict(zip(READINGS, whole, strict=True)), READINGS)
                else:
                    firsts = series[rule.concept].add(stays, hours[rows], minutes[rows], numbers)
                    found = firsts != NONE
                    at, values = _minutes_and_values(firsts[found])
                    sample = [cohort[stays[found]], pa.repeat(rule.concept, len(at)), at]
                    samples.write_table(pa.table([*sample, values / MILLION], schema=SAMPLES))

    with job.db.on_disk("monitor_samples", SAMPLES) as samples:
        frames = (frame for name, scan in scans.items() for frame in read(scan, rules[name]))
        job.db.load("monitor_readings", frames)
    job.db.load("monitored", (series[name].table(stay_ids, name) for name in sorted(series)))
