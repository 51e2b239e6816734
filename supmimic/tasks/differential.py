"""Differential: two look-alike patients and two diagnoses, crossed.

How sick a patient looks and how common a diagnosis is both cancel within a case.
"""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import polars as pl

from supmimic.settings import Settings
from supmimic.stats.bootstrap import Estimate
from supmimic.stats.grading import (
    LOG_ODDS,
    RIGHT,
    SAID,
    SICK,
    TIE_DECIMALS,
    GradedAnswers,
    in_order,
)
from supmimic.store import Benchmark, StudyTable
from supmimic.tasks.tables import Scored, described
from supmimic.tasks.task import Item, Mined, Task, new_id

if TYPE_CHECKING:
    from supmimic.mining.anchors import Pool

ORDER = "differential_order"
CONFUSIONS_SHOWN = 10  # for each run
YES = pl.when(RIGHT.is_not_null()).then(pl.col("answer") == "yes")  # unless none was stated


def case_order() -> pl.Expr:
    """Whether a case's two true items have more log-odds than its two false ones.

    Unless all four have a probability, the answers stand in.
    """
    by_odds, by_answers = (((2.0 * SICK - 1) * each).sum() for each in (LOG_ODDS, SAID))
    lead = pl.when(LOG_ODDS.is_not_null().all()).then(by_odds).otherwise(by_answers)
    return in_order(lead.round(TIE_DECIMALS))


class Differential(Task):
    name, label, size = "differential", "Differential", 4
    description = "Two look-alike patients and two diagnoses. Each has one, and is asked both."
    headline, by_likelihood = ORDER, True
    needs = (
        "It needs two diagnoses of different families, and two look-alike patients of one sex who "
        "each have one and are a negative for the other. Raise diagnoses.count or "
        "distance.theta_percentile, or lower pairs.min_measured."
    )

    def mine_across(self, pool: "Pool") -> Mined:
        from supmimic.mining.crossings import CrossedSearch  # scoring must not wait for numba

        crossings = CrossedSearch(pool).crossings()
        return Mined([item for crossing in crossings for item in self.items(*crossing)])

    def items(
        self, diagnosis_ids: tuple[str, str], stay_ids: tuple[int, int], distance: float | None
    ) -> list[Item]:
        """Each stay has the diagnosis in its place."""
        case = new_id("case", self.name, *sorted(diagnosis_ids), *sorted(stay_ids))
        has = dict(zip(stay_ids, diagnosis_ids, strict=True))
        return [
            Item(new_id(case, code, stay), self.name, code, stay, has[stay] == code, case, distance)
            for stay, code in product(stay_ids, diagnosis_ids)
        ]

    def wanted(self, settings: Settings) -> int:
        return 2 * settings.pairs.per_task

    def probability_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        return {ORDER: graded.case_share(case_order(), self.asked, self.size)}

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[StudyTable]:
        scores = self.score_table(runs)
        if benchmark.rivals.height:
            scores.caption += (
                f" {self._rival_share(benchmark):.0%} of the cases set rivals against each "
                "other: causes of one presenting problem, by a model-labelled table."
            )
        titles = dict(benchmark.topics["diagnosis_id", "title"].rows())
        rows = [
            {"run": run.label} | row
            for run in runs
            for row in self._confusions(run.graded, titles).to_dicts()
        ]
        name = "differential_confusions"
        return [scores, described(name, rows, subject=CONFUSIONS_SHOWN, patient_counts=["cases"])]

    def _rival_share(self, benchmark: Benchmark) -> float:
        asks = pl.col("diagnosis_id")
        cases = benchmark.items.filter(self.asked).group_by("pair_id")
        crossed = cases.agg(asks.min(), rival_id=asks.max())
        on = ["diagnosis_id", "rival_id"]
        return crossed.join(benchmark.rivals, on=on, how="semi").height / max(crossed.height, 1)

    def _confusions(self, graded: GradedAnswers, titles: dict[str, str]) -> pl.DataFrame:
        asks = pl.col("diagnosis_id")
        cases = (
            graded.cases(self.asked, self.size)
            .group_by("case")
            .agg(
                pl.first("pair"),
                first=asks.min(),
                second=asks.max(),
                order=case_order(),
                first_taken_for_second=YES.filter(~SICK, asks == asks.max()).first(),
                second_taken_for_first=YES.filter(~SICK, asks == asks.min()).first(),
            )
        )
        taken = pl.col("first_taken_for_second", "second_taken_for_first")
        return (
            cases.filter((pl.col("order") != 0.5).any())
            .group_by("first", "second")
            .agg(pl.n_unique("pair").alias("cases"), pl.mean("order").alias(ORDER), taken.mean())
            .filter(pl.col(ORDER) < 1)
            .sort(ORDER, -pl.col("cases").cast(int), -pl.sum_horizontal(taken), "first", "second")
            .head(CONFUSIONS_SHOWN)
            .with_columns(pl.col("first", "second").replace(titles))
        )


DIFFERENTIAL = Differential()
