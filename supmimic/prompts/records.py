"""A stay's record as an item shows it: with its edits, its readings, and up to some hour."""

import math
from collections.abc import Callable, Mapping, Set
from statistics import fmean
from typing import TYPE_CHECKING, Any

from supmimic.dictionary.concept import GIVEN

if TYPE_CHECKING:  # it loads Arrow, which most views do not need
    from supmimic.store.readings import Readings, Summary, Value

HOURS_COVERED = "hours_covered"
# Charted after the fact, so a total is partial without an entry in the last quarter of its hours.
BY_SHIFT = ("urine_output", "fluid_in")
STATISTICS: dict[str, Callable[[list[Any]], Any]] = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
    "avg": lambda values: round(fmean(values), 6),
    "total": lambda values: round(math.fsum(values), 6),
}


class Record(dict[str, Any]):
    """A row of `features`. The concepts in `edited` have the values of `donor`, or of nobody."""

    def __init__(
        self,
        row: Mapping[str, Any],
        stored: Callable[[], "Readings"],
        edited: Set[str] = frozenset(),
        donor: int | None = None,
    ) -> None:
        super().__init__(row)
        self.stored, self._edited, self._donor = stored, edited, donor
        self._end = math.inf
        self.lacked_readings = False  # whether those of a concept without a donor were wanted

    def readings(self, concept: str) -> list[tuple[int, "Value"]]:
        """There are none for an edit without a donor, which the real ones would contradict."""
        if concept not in self.stored().summaries:
            return []
        stay_id = self._donor if concept in self._edited else self["stay_id"]
        if stay_id is None:
            self.lacked_readings = True
            return []
        return [each for each in self.stored().of(stay_id).get(concept, ()) if each[0] < self._end]

    def cut(self, hours: int) -> None:
        """Takes the statistics again, from the readings before this hour."""
        for concept, summary in self.stored().summaries.items():
            if any(self.get(feature) is not None for feature in summary.statistics):
                readings = self.readings(concept)
                early = [each for each in readings if each[0] < 60 * hours]
                lags = concept in BY_SHIFT and early and early[-1][0] < 45 * hours
                # A monitor's readings are a sample, which must then serve every hour alike.
                if len(early) < len(readings) or (early and "last" in summary.statistics.values()):
                    self._summarise(summary, [] if lags else [value for _, value in early])
        self._end = 60 * hours
        if self.get(HOURS_COVERED) is not None:
            self[HOURS_COVERED] = min(self[HOURS_COVERED], float(hours))

    def _summarise(self, summary: "Summary", values: list["Value"]) -> None:
        values = values or ([] if summary.absent is None else [summary.absent])
        for feature, statistic in summary.statistics.items():
            if statistic == GIVEN:
                self[feature] = any(value != 0 for value in values)
            elif not values or None in values:
                self[feature] = None
            else:
                self[feature] = STATISTICS[statistic](values)
