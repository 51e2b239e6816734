"""A benchmark's scored runs: what every table of the report is drawn from."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from supmimic.prompts.prompter import saw_other_prompts
from supmimic.reports.entries import Entry, in_order, scored
from supmimic.reports.leaks import label_copies
from supmimic.reports.origin import data_stamp
from supmimic.reports.selection import Selection
from supmimic.runs.scores import Difference, metrics
from supmimic.runs.scores.differences import difference
from supmimic.runs.scores.metrics import Scores
from supmimic.runs.scores.thresholds import held_out_eer
from supmimic.stats.bootstrap import Interval
from supmimic.stats.marks import Marked, mark
from supmimic.stats.tests import holm
from supmimic.store import Benchmark, Run, load_runs
from supmimic.store.runs import run_names
from supmimic.store.studies import Cell
from supmimic.tasks import Task, measures, ranking_metric, scored_tasks

Row = dict[str, Cell]

RULES = {
    "half": "0.5",
    "eer_held_out": "EER, held out",
    "eer_in_sample": "EER, in sample",
    "chosen": "Chosen",
}


class Comparison(NamedTuple):
    first: Entry
    second: Entry
    common_items: int
    difference: Difference
    p_holm: float | None


class AtThreshold(NamedTuple):
    threshold: float | None  # None where each fold has its own
    scores: dict[str, Interval]


@dataclass(frozen=True)
class Results:
    benchmark: Benchmark
    threshold: float | None = None
    selection: Selection = field(default_factory=Selection)

    @cached_property
    def shown(self) -> dict[str, str]:
        """What the report calls each selected run, by its stored name."""
        return self.selection.shown(run_names(self.benchmark))

    @property
    def restricted(self) -> bool:
        return self.benchmark.manifest.data_class == "restricted"

    @property
    def stamp(self) -> str:
        return data_stamp(self.benchmark)

    @cached_property
    def metric(self) -> str:
        return ranking_metric(self.benchmark.items)

    @property
    def chance(self) -> float | None:
        """What the ranking metric is held against. A lean towards yes beats a coin on SRS."""
        return None if self.metric == "srs" else measures()[self.metric].chance

    @cached_property
    def tasks(self) -> list[Task]:
        return scored_tasks(self.benchmark.items)

    @cached_property
    def label_copies(self) -> list[str]:
        return label_copies(self.benchmark)

    @cached_property
    def every_entry(self) -> list[Entry]:
        return in_order(scored(self._stored[0]), self.metric)

    @property
    def left_out(self) -> dict[str, str]:
        """The runs that cannot be scored, and why."""
        return self._stored[1]

    @cached_property
    def _stored(self) -> tuple[list[Run], dict[str, str]]:
        left_out: dict[str, str] = {}
        runs = load_runs(self.benchmark, left_out, self.shown)
        for run in runs:
            if saw_other_prompts(self.benchmark, run):
                left_out[run.name] = "it saw the prompts of an earlier build"
        kept = [replace(run, name=self.shown[run.name]) for run in runs if run.name not in left_out]
        return kept, {self.shown[name]: why for name, why in left_out.items()}

    @cached_property
    def entries(self) -> list[Entry]:
        """The runs on the benchmark's own items, best first."""
        return [entry for entry in self.every_entry if entry.run.info.item_set is None]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Every two runs on the ranking metric, corrected together."""
        pairs = list(combinations(self.entries, 2))
        found = [self.compare(*pair) for pair in pairs]
        corrected = holm([gap.p for _, gap in found])
        return [
            Comparison(*pair, *result, p)
            for pair, result, p in zip(pairs, found, corrected, strict=True)
        ]

    @cached_property
    def at_thresholds(self) -> dict[str, dict[str, AtThreshold]]:
        """By run, then by rule. A run without probabilities has no rule."""
        return {entry.name: self._at_thresholds(entry) for entry in self.entries}

    def compare(self, first: Entry, second: Entry) -> tuple[int, Difference]:
        if first.answered == second.answered == self.benchmark.items.height:
            gap = difference(first.estimates[self.metric], second.estimates[self.metric])
            return first.answered, gap
        common = mark(self.benchmark.items, first.answers, second.answers)
        ours, theirs = (metrics.estimate(marked, self.metric) for marked in common)
        return common[0].answers["row"].n_unique(), difference(ours, theirs)

    def _at_thresholds(self, entry: Entry) -> dict[str, AtThreshold]:
        if not entry.has_probabilities:
            return {}

        def rescored(marked: Marked) -> dict[str, Interval]:
            if marked.answers["answer"].equals(entry.marked.answers["answer"]):
                return entry.scores
            return Scores(entry.scores | metrics.intervals(metrics.answer_estimates(marked)))

        eer = entry.scores["eer_threshold"].value
        fixed = {"half": 0.5, "eer_in_sample": eer, "chosen": self.threshold}
        found = {
            rule: AtThreshold(threshold, rescored(entry.marked.at(threshold)))
            for rule, threshold in fixed.items()
            if threshold is not None
        }
        if held_out := held_out_eer(entry.marked):
            found["eer_held_out"] = AtThreshold(None, rescored(held_out))
        return {rule: found[rule] for rule in RULES if rule in found}
