"""Scores runs, and decides which of them may be ranked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from supmimic.runs.doubts import doubts
from supmimic.runs.scores import metrics
from supmimic.stats.bootstrap import Estimate, Interval
from supmimic.stats.marks import VALID, Marked, mark
from supmimic.store import Run
from supmimic.tasks import tasks_in

MOSTLY_INVALID = "mostly invalid"


@dataclass(frozen=True)
class Entry:
    """A scored run."""

    run: Run

    @cached_property
    def mostly_invalid(self) -> bool:
        return mostly_invalid(self.run.items, self.run.answers)

    @property
    def answers(self) -> pl.DataFrame:
        """Those that are scored."""
        return self.run.answers.clear() if self.mostly_invalid else self.run.answers

    @cached_property
    def marked(self) -> Marked:
        return mark(self.run.items, self.answers)[0]

    @property
    def name(self) -> str:
        return self.run.name

    @property
    def baseline(self) -> bool:
        return self.run.info.model.startswith("baseline/")

    @property
    def has_probabilities(self) -> bool:
        return self.marked.answers["p_yes"].count() > 0

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return metrics.estimates(self.marked)

    @cached_property
    def scores(self) -> dict[str, Interval]:
        return metrics.intervals(self.estimates)

    @cached_property
    def by_diagnosis(self) -> pl.DataFrame:
        return metrics.by_diagnosis(self.marked, self.estimates)

    @cached_property
    def answered(self) -> int:
        """How many items it is scored on."""
        return self.marked.answers["item_id"].n_unique()

    @cached_property
    def caveats(self) -> list[str]:
        """Why its scores cannot stand beside those of a whole run. Empty for a whole run."""
        info, given = self.run.info, self.run.answers["item_id"].implode()
        holds = {
            "hard set": info.item_set is not None,
            "selected on this model": info.model in info.selected_on,
            "limited": info.limit is not None,
            "partial": self.run.partial or not self.run.items["item_id"].is_in(given).all(),
            MOSTLY_INVALID: self.mostly_invalid,
        }
        return [caveat for caveat, applies in holds.items() if applies]

    @cached_property
    def doubts(self) -> list[str]:
        """What `evaluate` warned of. Unlike a caveat, a doubt costs no rank."""
        return doubts(self.run)

    @property
    def label(self) -> str:
        return f"{self.name} ({', '.join(self.caveats)})" if self.caveats else self.name


def mostly_invalid(items: pl.DataFrame, answers: pl.DataFrame) -> bool:
    """Over half of all answers, or of the task that ranks runs. Ties would score them near 0.5."""
    answers = answers.select("item_id", "answer").join(items, on="item_id")
    parts = [answers, *(answers.filter(task.asked) for task in tasks_in(items) if task.headline)]
    return any(2 * part.filter(VALID).height < part.height for part in parts)


def scored(runs: Sequence[Run]) -> list[Entry]:
    return [Entry(run) for run in runs]


def in_order(entries: Sequence[Entry], metric: str) -> list[Entry]:
    """Whole runs by `metric`, then the others by name: they answered other items."""

    def place(entry: Entry) -> tuple[bool, bool, float, str]:
        value = None if entry.caveats else entry.scores[metric].value
        return entry.run.info.item_set is not None, value is None, -(value or 0), entry.name

    return sorted(entries, key=place)


def rank(entry: Entry, entries: Sequence[Entry], metric: str) -> int | None:
    """Among the whole runs. Equal scores share a rank."""
    value = entry.scores[metric].value
    if entry.caveats or value is None:
        return None
    rivals = [other.scores[metric].value for other in entries if not other.caveats]
    return 1 + sum(rival is not None and round(rival - value, 12) > 0 for rival in rivals)
