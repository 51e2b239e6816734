"""The runs that a report shows: their names, their scores, and which may be ranked."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations, product
from string import ascii_lowercase
from typing import NamedTuple

import polars as pl

from supmimic import tasks
from supmimic.errors import SupmimicError
from supmimic.prompts.prompter import saw_other_prompts
from supmimic.reports.privacy import publishable
from supmimic.reports.variants import pooled, wording_of, wording_series
from supmimic.runs import scores
from supmimic.runs.warnings import run_warnings
from supmimic.stats.bootstrap import Interval
from supmimic.stats.grading import VALID, GradedAnswers, grade, inferred_over
from supmimic.stats.tests import holm, tie_groups
from supmimic.store import Benchmark, Run, Study, load_runs, load_studies
from supmimic.store.runs import matching_runs, run_names
from supmimic.store.studies import Cell
from supmimic.tasks import Row, Scored, Scorer, Task

MOSTLY_INVALID = "mostly invalid"
MAX_LABEL = 200
SIGNIFICANCE = 0.05
TIES = (
    "Runs that share a letter are tied: the paired test of the two gives p ≥ 0.05 after Holm’s "
    "correction. A run can be tied with two that differ."
)
# A study may have put the run's caveats after its name.
CAVEATS = re.compile(
    r" \((?:hard set|selected on|limited|part|mostly invalid|first |wording )[^()]*\)$"
)

AtThreshold = tuple[float | None, dict[str, Interval]]  # None where each fold has its own


class Entry:
    """A run with its scores. `core` is the number of core tasks that its benchmark has.

    One that is pooled over wordings has `members`: its run under each.
    """

    def __init__(self, run: Run, core: int = 0, members: Sequence["Entry"] = ()) -> None:
        self.run, self.name, self.info, self.members = run, run.name, run.info, members
        self.baseline = run.info.model.startswith("baseline/")
        invalid = mostly_invalid(run.items, run.answers)
        self.answers = run.answers.clear() if invalid else run.answers  # those that are scored
        self.parts = scores.grade_apart(run.items, self.answers)
        self.answered = sum(part.answers["row"].n_unique() for part in self.parts.values())
        self.estimates = scores.estimates_apart(self.parts)
        self.scores: dict[str, Interval] = scores.intervals(self.estimates)
        unanswered = run.items.join(run.answers, on="item_id", how="anti")
        is_cut = run.info.item_set is not None or run.info.limit is not None
        holds = {
            "hard set": run.info.item_set is not None,
            "selected on this model": run.info.model in run.info.selected_on,
            "limited": run.info.limit is not None,
            "partial": run.partial or unanswered.height > 0,
            # The recalls, the AUC and the groups pool whichever core tasks it has.
            "part of the core": not is_cut and 0 < _core_tasks(run.items) < core,
            MOSTLY_INVALID: invalid,
            f"{run.info.hint} hint": bool(run.info.hint),
            f"wording {wording_of(run.info)}": wording_of(run.info) > 0,
            (seen := f"first {run.info.template.get('hours')} h"): "hours" in run.info.template,
        }
        # Why its scores cannot stand beside those of a whole run.
        self.caveats = [caveat for caveat, applies in holds.items() if applies]
        self.label = f"{self.name} ({', '.join(self.caveats)})" if self.caveats else self.name
        # In a sentence on ranked runs. Seeing less costs no rank, so it must be said.
        self.title = f"{self.name} ({seen})" if holds[seen] else self.name

    @cached_property
    def warnings(self) -> list[str]:
        """What `evaluate` warned of. Unlike a caveat, a warning costs no rank."""
        return run_warnings(self.run)

    @cached_property
    def graded(self) -> GradedAnswers:
        """Its answers to all tasks together."""
        return grade(self.run.items, self.answers)[0]

    def wording_range(self, metric: str) -> dict[str, float | None]:
        """Empty unless several members have the metric. The worst is unknown if one is invalid."""
        values = [
            value for each in self.members if (value := each.scores[metric].value) is not None
        ]
        invalid = sum(MOSTLY_INVALID in each.caveats for each in self.members)
        if not values or len(values) + invalid < 2:
            return {}
        return {"worst_wording": None if invalid else min(values), "best_wording": max(values)}

    def on(self, scorer: Scorer) -> Scored:
        return Scored(self.label, self.parts[scorer], self.estimates, self.scores)

    def whole_tasks(self, sizes: Mapping[Task, int]) -> set[Task]:
        """Those whose items it answered all, in every repeat, and at least half of them validly."""
        return {
            task
            for task, size in sizes.items()
            if (part := self.parts.get(tasks.scorer_of(task))) and self.info.item_set is None
            for valid in [part.answers.select(VALID.filter(task.asked)).to_series()]
            if size * self.info.repeats <= len(valid) <= 2 * valid.sum()
        }

    def intervals_over(self, metric: str) -> str:
        """What its interval lets vary. Over patients, it holds for these diagnoses alone."""
        of_patients = metric in self.estimates and self.estimates[metric].is_linear
        return "patients" if of_patients else inferred_over(self.run.items)


class Comparison(NamedTuple):
    """One run's score minus another's, on the `items` that both answered."""

    items: int | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None

    def cells(self, against: Cell) -> Row:
        difference = Interval(self.value, self.low, self.high).cells("difference")
        tests = {"p": self.p, "p_holm": self.p_holm}
        return {"against": against, "common_items": self.items, **difference, **tests}


class Ranking:
    """The runs on one task's lead metric. Those that answered the task whole have a rank."""

    def __init__(
        self, metric: str, scorer: Scorer, items: pl.DataFrame, is_whole: Mapping[Entry, bool]
    ) -> None:
        self.metric, self.scorer, self._items = metric, scorer, items.filter(scorer.asked)
        self.measure = tasks.measures()[metric]
        # What the metric is held against, if beating that shows something.
        self.chance = None if self.measure.caveat else self.measure.chance
        by_name = sorted(is_whole, key=lambda entry: entry.name)
        values = {e: value for e in by_name if (value := e.scores[metric].value) is not None}
        self.ranked = sorted(filter(is_whole.get, values), key=lambda entry: -values[entry])
        self.scored = list(dict.fromkeys([*self.ranked, *values]))
        self.ranks = {  # equal scores share one
            entry: 1 + sum(round(values[other] - values[entry], 12) > 0 for other in self.ranked)
            for entry in self.ranked
        }

    @cached_property
    def comparisons(self) -> dict[tuple[Entry, Entry], Comparison]:
        """Of every two runs that have a score, the better first."""
        pairs = list(combinations(self.scored, 2))
        return dict(zip(pairs, corrected([self.compare(*pair) for pair in pairs]), strict=True))

    @cached_property
    def ties(self) -> dict[Entry, str]:
        """Letters. Two ranked runs share one exactly if their corrected test finds no gap."""
        differing = (
            (first, second)
            for first, second in combinations(range(len(self.ranked)), 2)
            if (p := self.comparisons[self.ranked[first], self.ranked[second]].p_holm) is not None
            and p < SIGNIFICANCE
        )
        groups = tie_groups(len(self.ranked), differing)
        letters = [ascii_lowercase[at % 26] * (1 + at // 26) for at in range(len(groups))]
        return {
            entry: " ".join(a for a, group in zip(letters, groups, strict=True) if place in group)
            for place, entry in enumerate(self.ranked)
        }

    def scores(self, entry: Entry) -> bool:
        """Whether the run has the metric. It need not be one that may be ranked."""
        return entry.scores[self.metric].value is not None

    def tied_with(self, entry: Entry) -> list[Entry]:
        own = set(self.ties.get(entry, "").split())
        return [
            e for e, letters in self.ties.items() if e is not entry and own & {*letters.split()}
        ]

    def compare(self, first: Entry, second: Entry) -> Comparison:
        """Of two runs that have a score, without a correction."""
        counts = {entry.parts[self.scorer].answers["row"].n_unique() for entry in (first, second)}
        if counts == {items := self._items.height}:
            ours, theirs = first.estimates[self.metric], second.estimates[self.metric]
        else:
            common = grade(self._items, first.answers, second.answers)
            ours, theirs = (scores.estimate(graded, self.metric) for graded in common)
            items = common[0].answers["row"].n_unique()
        return Comparison(items, *scores.difference(ours, theirs))


class Results:
    """The selected runs of a benchmark. `report` explains the arguments."""

    def __init__(
        self,
        benchmark: Benchmark,
        threshold: float | None = None,
        runs: str | Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        self.benchmark, self.threshold, items = benchmark, threshold, benchmark.items
        self.restricted = benchmark.manifest.data_class == "restricted"
        self.scorers, self.tasks = tasks.scorers_in(items), tasks.shown_tasks(items)

        self._labels, self._selects = run_labels(run_names(benchmark), runs, labels), bool(runs)
        self.names = list(self._labels.values())  # in the order in which they were selected
        unusable: dict[str, str] = {}
        usable = []
        for run in load_runs(benchmark, unusable, self._labels):
            if "build" in run.info.unknown and saw_other_prompts(benchmark, run):
                unusable[run.name] = "it saw the prompts of an earlier build"
            else:
                usable.append(replace(run, name=self._labels[run.name]))
        with ThreadPoolExecutor(2) as pool:  # most of the work is in polars and numpy
            entries = list(pool.map(partial(Entry, core=_core_tasks(items)), usable))
        self.left_out = {self._labels[name]: why for name, why in unusable.items()}
        plain = [entry for entry in entries if not (entry.info.item_set or entry.info.hint)]
        rivals = _with_wordings_pooled(plain, items)
        self.rankings = _rankings(items, rivals)
        self.ranking = self.rankings[0]
        self.metric, self.measure = self.ranking.metric, self.ranking.measure
        ranked = [entry for ranking in self.rankings for entry in ranking.ranked]
        others = sorted({*entries, *rivals}, key=lambda e: (e.info.item_set is not None, e.name))
        self.every_entry = list(dict.fromkeys([*ranked, *others]))
        # The rows of the leaderboard, and the runs as they were asked.
        self.entries = [entry for entry in self.every_entry if entry in rivals]
        self.stored = [entry for entry in self.every_entry if entry in entries]

    @cached_property
    def main_rankings(self) -> list[Ranking]:
        """The first, and each that is the first to rank some model."""
        models = [entry for entry in self.entries if not entry.baseline]
        firsts = [next((r for r in self.rankings if e in r.ranks), None) for e in models]
        return [ranking for ranking in self.rankings if ranking in (self.ranking, *firsts)]

    @cached_property
    def topics(self) -> dict[str, int]:
        """How many diagnoses the items ask about, and how many of each other kind of topic."""
        asked = self.benchmark.items.unique("diagnosis_id", maintain_order=True)
        others = asked.join(self.benchmark.diagnoses, on="diagnosis_id", how="anti")
        kinds = [tasks.task_named(name).topics for name in others["task"].sort()]
        return Counter(["diagnoses"] * (asked.height - others.height) + kinds)

    @cached_property
    def studies(self) -> dict[str, Study]:
        """As they may be published, by name."""
        stored = load_studies(self.benchmark).items()
        return {name: publishable(self.in_study(each), self.restricted) for name, each in stored}

    @cached_property
    def at_thresholds(self) -> dict[Entry, dict[str, AtThreshold]]:
        """By run, then by rule. A run without probabilities has no rule."""
        return {entry: dict(self._at_thresholds(entry)) for entry in self.entries}

    def metrics_for(self, table: tasks.SharedTable) -> list[str]:
        """The ranking metric, and those that the tasks add to this table."""
        return list(dict.fromkeys([self.metric, *tasks.metrics_for(table, self.benchmark.items)]))

    def ranking_of(self, *entries: Entry) -> Ranking | None:
        """The first on which they all have a score."""
        return next((each for each in self.rankings if all(map(each.scores, entries))), None)

    def in_study(self, study: Study) -> Study:
        """With only the rows of the selected runs, under their labels."""
        study = study.model_copy(deep=True)
        for table in study.tables:
            table.rows = list(self._labelled(table.rows))
        if renamed := [name for name, label in self._labels.items() if label != name]:
            longest_first = "|".join(map(re.escape, sorted(renamed, key=len, reverse=True)))
            mention = re.compile(rf"(?<=\brun )(?:{longest_first})(?![\w-]|\.\w)")
            study.notes = [mention.sub(lambda run: self._labels[run[0]], n) for n in study.notes]
        return study

    def _labelled(self, rows: list[Row]) -> Iterator[Row]:
        for row in rows:
            runs = {key: run for key in ("run", "against") if isinstance(run := row.get(key), str)}
            labels = {key: self._label(run) for key, run in runs.items()}
            if all(labels.values()):
                yield row | labels

    def _label(self, run: str) -> str | None:
        """With its caveats. None for a run that is not selected."""
        if (name := run if run in self._labels else CAVEATS.sub("", run)) in self._labels:
            return self._labels[name] + run.removeprefix(name)
        return None if self._selects else run

    def _at_thresholds(self, entry: Entry) -> Iterator[tuple[str, AtThreshold]]:
        parts = {scorer: part for scorer, part in entry.parts.items() if part.has_probabilities}

        def rescored(moved: Mapping[Scorer, GradedAnswers | None]) -> dict[str, Interval]:
            found = scores.Scores(entry.scores)
            for scorer, graded in moved.items():
                if graded is None:  # it has no such threshold
                    found |= dict.fromkeys(scorer.answer_metrics(parts[scorer]), Interval())
                elif not graded.answers["answer"].equals(parts[scorer].answers["answer"]):
                    found |= scores.intervals(scorer.answer_metrics(graded))
            return found

        def at(threshold: float) -> AtThreshold:
            return threshold, rescored({each: part.at(threshold) for each, part in parts.items()})

        if not parts:
            return
        yield "half", at(0.5)
        held_out = {scorer: scores.held_out_eer(part) for scorer, part in parts.items()}
        if any(held_out.values()):
            yield "eer_held_out", (None, rescored(held_out))
        fixed = {"eer_in_sample": entry.scores["eer_threshold"].value, "chosen": self.threshold}
        yield from ((rule, at(value)) for rule, value in fixed.items() if value is not None)


def corrected(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """With their p-values corrected together."""
    p_values = holm([each.p for each in comparisons])
    return [each._replace(p_holm=p) for each, p in zip(comparisons, p_values, strict=True)]


def mostly_invalid(items: pl.DataFrame, answers: pl.DataFrame) -> bool:
    """Over half of all answers, or of the task that ranks runs. Ties would score them near 0.5."""
    answers = answers.select("item_id", "answer").join(items.select("item_id", "task"), "item_id")
    ranking = [answers.filter(task.asked) for task in tasks.tasks_in(items) if task.headline]
    return any(2 * part.filter(VALID).height < part.height for part in [answers, *ranking[:1]])


def _with_wordings_pooled(entries: Sequence[Entry], items: pl.DataFrame) -> list[Entry]:
    """One entry in the place of a model's wordings, so that the luckiest of them never ranks."""
    by_name, core = {entry.name: entry for entry in entries}, _core_tasks(items)
    if not any(wording_of(entry.info) for entry in entries):
        return list(entries)
    for series in wording_series([entry.run for entry in entries], items):
        whole = {run.name: by_name.pop(run.name) for run in series}
        members = [
            whole[run.name] if run.items.height == whole[run.name].run.items.height else Entry(run)
            for run in series
        ]
        together = Entry(pooled(series), core, members)
        by_name[together.name] = together
    return list(by_name.values())


def _core_tasks(items: pl.DataFrame) -> int:
    return items.filter(tasks.CORE.asked)["task"].n_unique()


def _rankings(items: pl.DataFrame, entries: Sequence[Entry]) -> list[Ranking]:
    """Each that ranks a run on a task for the first time. The first to rank a model leads."""
    sizes = {task: items.filter(task.asked).height for task in tasks.tasks_in(items)}
    whole = {entry: entry.whole_tasks(sizes) for entry in entries}
    found: list[Ranking] = []
    covered: set[tuple[Entry, Task]] = set()
    for metric, needed in tasks.lead_metrics(items).items():
        scorer = tasks.scorer_of(needed[0]) if needed else tasks.CORE
        ranking = Ranking(metric, scorer, items, {e: {*needed} <= whole[e] for e in entries})
        if not found or not covered.issuperset(product(ranking.ranked, needed)):
            found.append(ranking)
            covered.update(product(ranking.ranked, needed))
    first = next((r for r in found if not all(entry.baseline for entry in r.ranked)), found[0])
    return list(dict.fromkeys([first, *found]))


def run_labels(
    stored: Iterable[str], runs: str | Sequence[str] | None, labels: Mapping[str, str] | None
) -> dict[str, str]:
    """What a report calls each of `runs`, or else every run. Refuses a name that is not stored."""
    names = list(dict.fromkeys(stored))
    found = {name: name for name in (matching_runs(runs, names) if runs else names)}
    for written, label in (labels or {}).items():
        if not 0 < len(label := " ".join(label.split())) <= MAX_LABEL:
            raise SupmimicError(f"The label of '{written}' needs 1 to {MAX_LABEL} characters.")
        found |= {name: label for name in matching_runs(written, names) if name in found}
    for label, times in Counter(found.values()).items():
        if times > 1:
            raise SupmimicError(f"{times} runs would be called '{label}'. Give each its own.")
    return found
