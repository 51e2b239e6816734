"""Turns answers into metrics with intervals. docs/glossary.md defines each."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from supmimic._util.hashes import random_stream
from supmimic.stats import grading
from supmimic.stats.bootstrap import Bootstrap, Estimate, Interval
from supmimic.stats.curves import SUMMARIES, curve
from supmimic.stats.grading import INVALID, SAID, VALID, YES_OR_NO, GradedAnswers, grade
from supmimic.tasks import CORE, Scorer, scorers_in

FOLDS = 5
STEPS = np.arange(101) / 100


class Scores(dict[str, Interval]):
    """Metrics with their 95% intervals. That of a task which was not asked is undefined."""

    def __missing__(self, metric: str) -> Interval:
        return Interval()


class Difference(NamedTuple):
    """With its 95% interval, and a two-sided p-value that is not corrected for other tests."""

    value: float | None
    low: float | None
    high: float | None
    p: float | None


def score(items: pl.DataFrame, answers: pl.DataFrame) -> Scores:
    """Every metric, over the items that have an answer."""
    return intervals(estimates_apart(grade_apart(items, answers)))


def point_metrics(items: pl.DataFrame, answers: pl.DataFrame) -> dict[str, float | None]:
    """The values of `score`, without intervals."""
    return {name: each.value for name, each in estimates(*grade(items, answers)).items()}


def diagnosis_scores(items: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    """A row for each answered diagnosis: `diagnosis_id`, then the metrics of its own items."""
    return by_diagnosis(estimates(*grade(items, answers)))


def grade_apart(items: pl.DataFrame, answers: pl.DataFrame) -> dict[Scorer, GradedAnswers]:
    """Each task's answers, and the core's together, with resamples of their own.

    An interval then does not depend on which other tasks a run answered.
    """
    scorers = _scorers(items.join(answers, on="item_id", how="semi"))
    return {scorer: grade(items.filter(scorer.asked), answers)[0] for scorer in scorers}


def difference(first: Estimate, second: Estimate) -> Difference:
    """Of two estimates on the same items."""
    gap = first - second
    return Difference(*gap.symmetric(), gap.p_value())


def by_diagnosis(found: dict[str, Estimate]) -> pl.DataFrame:
    # A curve's summaries have no value in one diagnosis, but for the AUC that `auc_macro` averages.
    kept = {
        name: each
        for name, each in found.items()
        if not name.startswith(SUMMARIES) or np.isfinite(each.by_cluster).any()
    }
    kept["auc"] = kept.pop("auc_macro", found["auc_macro"])
    parts: dict[Bootstrap, dict[str, Estimate]] = defaultdict(dict)
    for name, each in kept.items():
        parts[each.bootstrap][name] = each
    return pl.concat(map(grading.by_cluster, parts.values()), how="align")


def intervals(found: dict[str, Estimate]) -> Scores:
    return Scores({name: estimate.interval() for name, estimate in found.items()})


def estimates(graded: GradedAnswers) -> dict[str, Estimate]:
    return estimates_apart(dict.fromkeys(_scorers(graded.answers), graded))


def estimates_apart(parts: Mapping[Scorer, GradedAnswers]) -> dict[str, Estimate]:
    found: dict[str, Estimate] = {}
    for scorer, graded in parts.items():
        found |= scorer.answer_metrics(graded) | scorer.probability_metrics(graded)
    return found


def answer_estimates(graded: GradedAnswers) -> dict[str, Estimate]:
    """The metrics that a threshold changes."""
    own = (scorer.answer_metrics(graded) for scorer in _scorers(graded.answers))
    return {metric: each for found in own for metric, each in found.items()}


def estimate(graded: GradedAnswers, metric: str) -> Estimate:
    """One metric, without the work for others."""
    for scorer in _scorers(graded.answers):
        if metric in scorer.measures():
            return scorer.estimate(graded, metric)
    return graded.bootstrap.undefined()


def by_repeat(graded: GradedAnswers, metric: str) -> pl.Series:
    """A headline metric in each repeat that answered all of the run's answered items."""
    counts = graded.answers["repeat"].value_counts().sort("repeat")
    whole = counts.filter(pl.col("count") == graded.answers["row"].n_unique())["repeat"]
    found = [estimate(graded.where(pl.col("repeat") == repeat), metric) for repeat in whole]
    return pl.Series([each.value for each in found], dtype=pl.Float64).drop_nulls()


def majority_vote(graded: GradedAnswers, repeats: int) -> GradedAnswers:
    """One answer for each item that has all `repeats`: the one given most often.

    An invalid answer casts no vote, and a tie is invalid. `p_yes` is the share of votes for yes,
    of which “Cannot tell” casts half.
    """
    leaders = pl.col("answer").filter(VALID).mode()
    decided = leaders.len().over("row") == 1
    share_of_yes = ((1 + SAID.sum() / VALID.sum()) / 2).over("row")
    winner = pl.when(decided).then(leaders.first().over("row").cast(pl.String))
    voted = graded.answers.with_columns(
        answer=winner.fill_null(INVALID).cast(pl.Categorical),
        p_yes=pl.when(decided & YES_OR_NO).then(share_of_yes),
        repeat=pl.col("repeat") * 0,
    ).filter(pl.len().over("row") == repeats, pl.col("row").is_first_distinct())
    return GradedAnswers(grading.with_grades(voted), graded.bootstrap)


def changed_share(graded: GradedAnswers) -> Estimate:
    """Of the items answered more than once, the share whose answers differ."""
    items = (
        graded.answers.group_by("row", maintain_order=True)
        .agg(changed=pl.col("answer").n_unique() > 1, asked=pl.len())
        .filter(pl.col("asked") > 1)
    )
    return graded.bootstrap.mean(items["changed"].to_numpy(), items["row"].to_numpy())


def held_out_eer(graded: GradedAnswers) -> GradedAnswers | None:
    """Each diagnosis at the EER threshold of the diagnoses outside its fold, if there is one."""
    diagnoses = random_stream(0, "threshold folds").permutation(graded.bootstrap.names)
    thresholds: dict[str, float] = {}
    for fold in filter(len, np.array_split(diagnoses, FOLDS)):
        others = curve(graded.answers.filter(~pl.col("diagnosis_id").is_in(fold.tolist())))
        if others is None or np.isnan(threshold := others.eer_threshold()):
            return None
        thresholds |= dict.fromkeys(fold.tolist(), threshold)
    return graded.at(pl.col("diagnosis_id").replace_strict(thresholds)) if thresholds else None


def threshold_curves(graded: GradedAnswers) -> pl.DataFrame:
    """The tasks' main metrics at each of `STEPS`."""
    curves = {"threshold": STEPS}
    for scorer in scorers_in(graded.answers):
        curves |= scorer.threshold_metrics(graded, STEPS)
    return pl.DataFrame(curves, nan_to_null=True)


def _scorers(items: pl.DataFrame) -> list[Scorer]:
    """Every run has the core's metrics, if only as undefined."""
    return list(dict.fromkeys([CORE, *scorers_in(items)]))
