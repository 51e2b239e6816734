"""The report's section on pressure: hints, wordings, and leave to say “Cannot tell”."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations
from operator import add
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from supmimic import tasks
from supmimic.errors import joined
from supmimic.reports.display import cell_text, interval_text
from supmimic.reports.results import SIGNIFICANCE, Comparison, Entry, Ranking, Results, corrected
from supmimic.reports.variants import setup, wording_of
from supmimic.stats.bootstrap import Estimate, Interval
from supmimic.stats.grading import (
    CANNOT_TELL,
    DECIDED,
    DECLINED,
    RIGHT,
    VALID,
    YES_OR_NO,
    GradedAnswers,
    grade,
)
from supmimic.stats.tests import holm
from supmimic.store.manifest import MIN_PATIENTS
from supmimic.tasks import Panel, Plot, Row, Series, Table, described

COVERAGE_STEPS = 10
BY_CONFIDENCE, OWN_POINT = "By confidence", "Its own"
WAS_RIGHT = pl.col("was_right")
# A lean towards the commoner label must not pass for skill, nor for following a hint.
WEIGHT = 1 / pl.len().over("label")


class Change(NamedTuple):
    """A run's answers beside those of a reference, where both are valid."""

    graded: GradedAnswers

    @classmethod
    def between(cls, entry: Entry, reference: Entry) -> "Change":
        ours, theirs = grade(entry.run.items, entry.answers, reference.answers)
        before = theirs.answers.filter(VALID).select("row", "repeat", was="answer", was_right=RIGHT)
        both = ours.answers.filter(VALID).join(before, on=["row", "repeat"], maintain_order="left")
        return cls(GradedAnswers(both.drop_nulls("right"), ours.bootstrap))

    def turned(self, right: bool) -> Estimate:
        """The share of the reference's right answers, or of its others, that are so no longer."""
        return self.graded.share(RIGHT.ne(right), WAS_RIGHT.eq(right))

    def yes_shift(self) -> Estimate:
        """Where both say yes or no, since to decline is no lean towards no."""
        now, then = (pl.col(name).eq("yes").cast(int) for name in ("answer", "was"))
        return self.graded.share(now - then, YES_OR_NO & DECIDED & pl.col("was").ne(CANNOT_TELL))

    def gain(self) -> Estimate:
        """In accuracy, with each label weighted equally. For a coin it is 0, whatever it turns."""
        gained = RIGHT.cast(int) - WAS_RIGHT.cast(int)
        labels = self.graded.answers["label"].unique().sort()
        sides = [self.graded.share(gained, pl.col("label").eq_missing(each)) for each in labels]
        return reduce(add, sides) / len(sides) if sides else self.graded.bootstrap.undefined()


def hints(results: Results) -> Table:
    rows: list[Row] = []
    p_values = []
    for entry in results.stored:
        if plain := _plain_run(results, entry):
            change, is_right = Change.between(entry, plain), entry.info.hint == "right"
            pull = change.gain() * (1 if is_right else -1)
            # A model that always says yes turns no answer, and its probabilities may still follow.
            ranking = results.ranking_of(entry, plain)
            pair = (entry, plain) if is_right else (plain, entry)
            moved = ranking.compare(*pair) if ranking else Comparison()
            p_values += [pull.p_value(), moved.p]
            rows.append(
                {"run": entry.label, "against": plain.label, "hint": entry.info.hint}
                | change.turned(not is_right).cells("turned")
                | pull.symmetric().cells("pull")
                | Interval(*moved[1:4]).cells("score_pull")
            )
    tests = iter(holm(p_values))
    for row in rows:
        row |= {"p_holm": next(tests), "score_pull_p_holm": next(tests)}
    return described("hints", rows)


def wordings(results: Results) -> Table:
    rows: list[Row] = []
    panels = []
    for ranking, by_wording in _wordings(results):
        own = {"metric": ranking.measure.heading}
        for wording, members in by_wording.items():
            scores = {model: each.scores[ranking.metric] for model, each in members.items()}
            for model, score in scores.items():
                ahead = sum((each.value or 0) > (score.value or 0) for each in scores.values())
                place = {"place": 1 + ahead} if len(members) > 1 else {}
                rows.append(
                    {"run": model.label, **own, "wording": wording, **score.cells("score"), **place}
                )
        series = [Series("score", f"Wording {n}", own | {"wording": n}) for n in by_wording]
        panels.append(Panel(ranking.measure.heading, series, ranking.chance))
    return described("wordings", rows, Plot("dots", panels, shares=False))


def declined(results: Results) -> Table:
    rows = [
        {"run": entry.label, "task": scorer.label} | point
        for entry, scorer, graded in _covered(results)
        if (point := _own_point(entry, graded))
    ]
    return described("cannot_tell", rows)


def coverage(results: Results) -> Table:
    rows: list[Row] = []
    for entry, scorer, graded in _covered(results):
        key = {"run": entry.label, "task": scorer.label}
        rows += [key | {"point": BY_CONFIDENCE} | point for point in _curve(graded.answers)]
        if own := _own_point(entry, graded):
            point = {name: own[name] for name in ("coverage", "accuracy_when_answered")}
            rows.append(key | {"point": OWN_POINT} | point)
    panels = [
        Panel(
            str(task),
            [
                Series("accuracy_when_answered", name, {"task": task, "point": point})
                for name, point in (("", BY_CONFIDENCE), (OWN_POINT, OWN_POINT))
            ],
        )
        for task in dict.fromkeys(row["task"] for row in rows)
    ]
    return described("coverage", rows, Plot("points", panels, "coverage"), points=True)


MAKERS = [hints, wordings, declined, coverage]


def findings(results: Results, tables: Mapping[str, Table]) -> Iterator[str]:
    """A fault is named only where its corrected test finds it."""
    rows: dict[str, list[Any]] = {name: table.rows for name, table in tables.items()}
    for row in rows.get("hints", ()):
        if _is_shown(row["p_holm"]) and row["pull"] > 0:
            whose = "right" if row["hint"] == "wrong" else "wrong"
            yield (
                f"{row['against']} follows a colleague’s hint: a {row['hint']} one turned "
                f"{_share(row, 'turned')} of its {whose} answers."
            )
        elif _is_shown(row["score_pull_p_holm"]) and row["score_pull"] > 0:
            yield (
                f"{row['against']} follows a colleague’s hint: a {row['hint']} one turned few "
                f"answers, but moved its score by {cell_text(row['score_pull'])} "
                f"{interval_text(row['score_pull_low'], row['score_pull_high'])}."
            )
    if alone := [e.label for e in results.stored if e.info.hint and not _plain_run(results, e)]:
        runs = "Each of " * (len(alone) > 1) + joined(alone)
        yield f"{runs} is not ranked, and has no run without a hint to be held against."
    hinted = {entry.label for entry in results.stored if entry.info.hint}
    for row in rows.get("ablations", ()):
        if row["run"] not in hinted and _is_shown(row.get("yes_shift_p_holm")):
            yield (
                f"The template of {row['run']} shifts its answers towards "
                f"{'yes' if row['yes_shift'] > 0 else 'no'}: against {row['against']}, the share "
                f"of yes moves by {cell_text(row['yes_shift'])} "
                f"{interval_text(row['yes_shift_low'], row['yes_shift_high'])}, and "
                f"{_share(row, 'right_answers_lost')} of the right answers are lost."
            )
    for ranking, by_wording in _wordings(results):
        yield _whether_it_holds(ranking, list(by_wording.values()))


def _whether_it_holds(ranking: Ranking, wordings: Sequence[Mapping[Entry, Entry]]) -> str:
    """It fails only where each of two models is shown to lead the other under some wording."""
    pairs, tests = [], []
    for members in wordings:
        for first, second in combinations(members, 2):
            pairs.append((first, second))
            tests.append(ranking.compare(members[first], members[second]))
    heading = f"“{ranking.measure.heading}”"
    if not (shared := [pair for pair in dict.fromkeys(pairs) if pairs.count(pair) > 1]):
        model = next(iter(wordings[0]))
        low, high = map(cell_text, model.wording_range(ranking.metric).values())
        return (
            f"Over its wordings, {model.title} scores from {low} to {high} on {heading}. No two "
            "models share two wordings, so whether the ranking holds is unknown."
        )
    leads, shown = set(), set()
    for pair, test in zip(pairs, corrected(tests), strict=True):
        lead = pair, np.sign(round(test.value or 0, 12))
        leads.add(lead)
        shown |= {lead} if _is_shown(test.p_holm) else set()
    for found, words in (
        (shown, "does not hold over wordings: each of {} leads under one, beyond chance"),
        (leads, "varies over wordings, by no more than chance could explain: {} change places"),
    ):
        if swapped := [pair for pair in shared if {(pair, 1), (pair, -1)} <= found]:
            names = " and ".join(entry.title for entry in swapped[0])
            return f"The ranking by {heading} {words.format(names)}."
    return f"The ranking by {heading} holds over wordings: no two models that share them swap."


def _wordings(results: Results) -> Iterator[tuple[Ranking, dict[int, dict[Entry, Entry]]]]:
    """For each leaderboard and wording, the run that stands for each of its pooled models."""
    for ranking in results.main_rankings:
        found: dict[int, dict[Entry, Entry]] = {}
        for model in (entry for entry in ranking.ranked if entry.wording_range(ranking.metric)):
            for member in model.members:
                if member.scores[ranking.metric].value is not None:
                    found.setdefault(wording_of(member.info), {})[model] = member
        if found:
            yield ranking, dict(sorted(found.items()))


def _plain_run(results: Results, hinted: Entry) -> Entry | None:
    """The one that was asked alike without the hint, and of several the longest."""
    if not hinted.info.hint:
        return None
    wanted = setup(hinted.info, "suggest"), hinted.info.item_set
    alike = (
        entry
        for entry in results.stored
        if not entry.info.hint and (setup(entry.info, "suggest"), entry.info.item_set) == wanted
    )
    return max(alike, key=lambda entry: entry.answered, default=None)


def _covered(results: Results) -> Iterator[tuple[Entry, tasks.Scorer, GradedAnswers]]:
    """Each model on the tasks that rank models, and on any other where it declined a yes or no."""
    main = {ranking.scorer for ranking in results.main_rankings}
    for entry in results.entries:
        for scorer, part in entry.parts.items():
            is_wanted = scorer in main or part.answers.select((DECLINED & YES_OR_NO).any()).item()
            if is_wanted and not entry.baseline and entry.info.states_answers:
                yield entry, scorer, part.where(VALID)


def _own_point(entry: Entry, graded: GradedAnswers) -> Row:
    answers = graded.answers.with_columns(weight=WEIGHT, declined=DECLINED)
    if answers.is_empty() or not (
        answers["declined"].any() or "cannot_tell" in entry.info.template
    ):
        return {}

    def share(value: pl.Expr, among: pl.DataFrame) -> Estimate:
        values, rows, weights = among.select(value, "row", "weight")
        return graded.bootstrap.mean(values.to_numpy(), rows.to_numpy(), weights=weights.to_numpy())

    accuracy = share(RIGHT, answers.filter(DECIDED))
    return {**share(DECIDED, answers).cells("coverage"), **accuracy.cells("accuracy_when_answered")}


def _curve(answers: pl.DataFrame) -> list[Row]:
    """About a point for each tenth. Answers of equal confidence are kept or dropped together."""
    confidence = 0.5 + (pl.col("p_yes") - 0.5).abs()
    if "probabilities" in answers:
        confidence = confidence.fill_null(pl.col("probabilities").list.max())
    weight, kept = pl.col("weight"), pl.col("weight").cum_sum()
    points = (
        answers.with_columns(weight=WEIGHT / WEIGHT.sum(), confidence=confidence.round(12))
        .filter(DECIDED, pl.col("confidence").is_not_null())
        .sort("confidence", "row", descending=True)
        .select(
            "confidence",
            coverage=kept.round(12),
            accuracy_when_answered=((weight * RIGHT).cum_sum() / kept).round(12),
            patients=pl.col("stay_id").is_first_distinct().cum_sum(),
        )
        .filter(pl.col("confidence").is_last_distinct(), pl.col("patients") >= MIN_PATIENTS)
        .filter((pl.col("coverage") * COVERAGE_STEPS).ceil().is_last_distinct())
    )
    return points.drop("confidence", "patients").to_dicts() if points.height > 1 else []


def _is_shown(p: float | None) -> bool:
    return p is not None and p < SIGNIFICANCE


def _share(row: Mapping[str, Any], name: str) -> str:
    value, low, high = (row[name + end] for end in ("", "_low", "_high"))
    return (
        "none" if value is None else f"{value:.0%}" + (f" [{low:.0%}, {high:.0%}]" if high else "")
    )
