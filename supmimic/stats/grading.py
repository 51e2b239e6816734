"""Joins a run's answers to their items and grades them: the one rule for what is right."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from supmimic.stats.bootstrap import Bootstrap, Estimate

INVALID = "invalid"  # the answer of a reply that names no choice
CANNOT_TELL = "Cannot tell"  # a valid answer to any question, and never the right one
UNSTATED = "unstated"  # the answer in mode likelihood, which is neither right nor wrong
SICK = pl.col("label")
YES_OR_NO = SICK.is_not_null()  # other items have no sick and healthy side, and no `p_yes`
# The right answer. Only a table with an item that is not yes or no has the column `target`.
TRUTH = pl.coalesce(
    pl.when(SICK).then(pl.lit("yes")).when(~SICK).then(pl.lit("no")),
    pl.selectors.by_name("target", require_all=False),
)
RIGHT = pl.col("right")
ALL_RIGHT = RIGHT.all(ignore_nulls=False)  # of a case
VALID = pl.col("answer") != INVALID
DECLINED = pl.col("answer") == CANNOT_TELL
DECIDED = VALID & ~DECLINED
EVERY = pl.lit(True)
CHOSEN = "chosen"  # a column of the items of `diagnoses.include`, which travels with every run
ITEM_COLUMNS = ["item_id", "task", "diagnosis_id", "stay_id", "label", "pair_id", "role", "target"]
ITEM_COLUMNS += ["crossed_with", "rivals", "lookalikes", "trap"]
ANSWER_COLUMNS = ["item_id", "repeat", "answer", "p_yes", "probabilities", "earlier_answers"]
ANSWER_COLUMNS += ["log_likelihood"]
NEAREST_TO_CERTAIN = 2.0**-53  # as near to 1 as a float gets, so that 0 and 1 have finite odds
TIE_DECIMALS = 9  # sums of log-odds that differ only by rounding tie
_P_YES = pl.col("p_yes").clip(NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN)
# What crossed cases compare. In mode likelihood, that of the diagnosis's name stands in.
LOG_ODDS = pl.when(VALID).then(
    pl.coalesce(
        (_P_YES / (1 - _P_YES)).log(), pl.selectors.by_name("log_likelihood", require_all=False)
    )
)
# What they compare without odds. An invalid answer lies midway between yes and no: marking it
# wrong would read its label, and move a blind answer off 0.5.
SAID = (pl.col("answer") == "yes").cast(pl.Float64) - (pl.col("answer") == "no")
# No threshold moves another choice, “Cannot tell”, nor an answer that rests on earlier ones.
FIXED = pl.any_horizontal(
    ~YES_OR_NO, DECLINED, pl.selectors.by_name("earlier_answers", require_all=False).is_not_null()
)
# What a threshold is held against. A valid answer without `p_yes` stays as it is at every one.
SCORE = pl.when(DECIDED & YES_OR_NO).then(
    pl.coalesce("p_yes", pl.when(pl.col("answer") == "yes").then(2.0).otherwise(-1.0))
)


def answer_at(score: pl.Expr, threshold: float | pl.Expr = 0.5) -> pl.Expr:
    """Yes from `threshold` up, and invalid without a score."""
    words = (
        pl.when(score >= threshold).then(pl.lit("yes")).when(score < threshold).then(pl.lit("no"))
    )
    return words.otherwise(pl.lit(INVALID))


def with_grades(answers: pl.DataFrame) -> pl.DataFrame:
    answer = pl.col("answer")
    return answers.with_columns(right=pl.when(answer != UNSTATED).then(answer == TRUTH))


def right_share_at(answers: pl.DataFrame, thresholds: np.ndarray, size: int = 1) -> np.ndarray:
    """At each threshold, the share of cases that are all right. A case is `size` rows together."""
    if answers.is_empty():
        return np.full(len(thresholds), np.nan)
    score, sick = answers.select(SCORE).to_numpy(), answers.select(SICK.fill_null(False)).to_numpy()
    moved = np.where(sick, score >= thresholds, score < thresholds)
    right = np.where(answers.select(FIXED).to_numpy(), answers.select(RIGHT).to_numpy(), moved)
    return right.reshape(-1, size, len(thresholds)).all(axis=1).mean(axis=0)


def in_order(lead: pl.Expr) -> pl.Expr:
    """1 where what should be higher leads, 0 where it trails, and half for a tie."""
    return (lead.sign() + 1) / 2


def balanced_accuracy(sick: Estimate, healthy: Estimate) -> Estimate:
    """The mean of two recalls.

    A constant answer scores exactly 0.5. So a run with a recall of 1 is no worse than that,
    and one with a recall of 0 no better.
    """
    mean, recalls = (sick + healthy) / 2, (sick.value, healthy.value)
    low = max(mean.exact.low, 0.5) if 1 in recalls else mean.exact.low
    high = min(mean.exact.high, 0.5) if 0 in recalls else mean.exact.high
    return replace(mean, exact=mean.exact._replace(low=low, high=high))


@dataclass(frozen=True)
class GradedAnswers:
    """One row an answer, with its item's columns and the item's `row` in the bootstrap."""

    answers: pl.DataFrame
    bootstrap: Bootstrap

    @property
    def has_probabilities(self) -> bool:
        return self.answers["p_yes"].count() > 0

    def item_counts(self) -> pl.DataFrame:
        """How many `items` were answered, by `diagnosis_id`."""
        return self.answers.group_by("diagnosis_id").agg(items=pl.n_unique("row"))

    def cases(self, where: pl.Expr, size: int) -> pl.DataFrame:
        """The answers to the cases that have all `size` in a repeat: together, the sick first."""
        return self._in_cases.filter(where, pl.col("answered") == size)

    def share(self, value: pl.Expr, where: pl.Expr = EVERY) -> Estimate:
        """The mean of `value` over the answers `where` it is not null."""
        columns = self.answers.select("row", value=value.cast(pl.Float64), where=where)
        chosen = columns.filter(pl.col("where") & pl.col("value").is_not_null())
        return self.bootstrap.mean(chosen["value"].to_numpy(), chosen["row"].to_numpy())

    def case_share(self, value: pl.Expr, where: pl.Expr, size: int) -> Estimate:
        """The same over whole cases. `value` sums up a case's answers, as `ALL_RIGHT` does."""
        return self.case_shares({"value": value}, where, size)["value"]

    def case_shares(
        self, values: Mapping[str, pl.Expr], where: pl.Expr, size: int
    ) -> dict[str, Estimate]:
        answers = self.cases(where, size)
        rows = answers["row"].to_numpy().reshape(-1, size)
        by_case = answers.group_by("case", maintain_order=True).agg(**values).drop("case")
        found = {}
        for column in by_case.cast(pl.Float64):
            known = rows[column.is_not_null().to_numpy()]
            shares = column.drop_nulls().to_numpy()
            found[column.name] = self.bootstrap.case_mean(shares, known)
        return found

    def where(self, condition: pl.Expr) -> "GradedAnswers":
        return replace(self, answers=self.answers.filter(condition))

    def at(self, threshold: float | pl.Expr) -> "GradedAnswers":
        """With each answer read off its `p_yes`."""
        read = answer_at(SCORE, threshold).cast(pl.Categorical)
        answer = pl.when(FIXED).then("answer").otherwise(read)
        return replace(self, answers=with_grades(self.answers.with_columns(answer=answer)))

    @cached_property
    def _in_cases(self) -> pl.DataFrame:
        ordered = self.answers.drop_nulls("pair").sort("pair", "repeat", ~SICK, "row")
        numbered = ordered.with_columns(case=pl.struct("pair", "repeat").rle_id())
        return numbered.with_columns(answered=pl.len().over("case"))


def by_cluster(found: Mapping[str, Estimate]) -> pl.DataFrame:
    """A row for each `diagnosis_id`, with these estimates of one run on its own items."""
    names = next(iter(found.values())).bootstrap.names
    values = {metric: each.by_cluster for metric, each in found.items()}
    return pl.DataFrame({"diagnosis_id": names} | values, nan_to_null=True)


def are_chosen(items: pl.DataFrame) -> bool:
    """Whether the user chose their diagnoses, so that intervals and tests are over patients."""
    return CHOSEN in items and items[CHOSEN].any()


def inferred_over(items: pl.DataFrame) -> str:
    return "patients" if are_chosen(items) else "diagnoses"


def grade(items: pl.DataFrame, *runs: pl.DataFrame) -> list[GradedAnswers]:
    """Each run's answers to the `items` that all of them answered.

    The same items always get the same resamples, so their estimates can be subtracted.
    """
    fixed = are_chosen(items)
    for answers in runs:
        items = items.join(answers, on="item_id", how="semi")
    items = (
        items.select(pl.selectors.by_name(ITEM_COLUMNS, require_all=False))
        .sort("item_id")
        .with_row_index("row")
        .with_columns(
            pair=pl.col("pair_id").cast(pl.String).rank("dense"),
            task=pl.col("task").cast(pl.Categorical),
        )
    )
    diagnoses = items["diagnosis_id"].to_numpy().astype(str)
    cases = items.select(pl.coalesce("pair", pl.len() + 1 + pl.col("row"))).to_series()
    bootstrap = Bootstrap(diagnoses, items["stay_id"].to_numpy(), cases.to_numpy(), fixed=fixed)
    return [GradedAnswers(_joined(items, answers), bootstrap) for answers in runs]


def _joined(items: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    if "earlier_answers" not in answers:  # as where no follow-up was reached
        answers = answers.with_columns(earlier_answers=pl.lit(None, pl.List(pl.String)))
    answers = answers.select(pl.selectors.by_name(ANSWER_COLUMNS, require_all=False)).with_columns(
        pl.col("answer").fill_null(INVALID).cast(pl.Categorical),
        pl.col("p_yes").cast(pl.Float64).fill_nan(None),
    )
    # Among probabilities, “Cannot tell” lies midway. Left out, it would spare a run its hard cases.
    stated = pl.when(~DECLINED).then("p_yes")
    midway = pl.when(DECLINED & YES_OR_NO & (stated.count() > 0)).then(0.5)
    joined = items.join(answers, on="item_id").with_columns(p_yes=pl.coalesce(stated, midway))
    return with_grades(joined.sort("row", "repeat").rechunk())
