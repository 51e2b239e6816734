"""Comparison: a DDT pair shown together, in both orders."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from supmimic.stats.bootstrap import Estimate
from supmimic.stats.grading import DECIDED, GradedAnswers
from supmimic.store import Benchmark, StudyTable
from supmimic.tasks.core import DDT
from supmimic.tasks.tables import Scored
from supmimic.tasks.task import Item, Measure, Task, new_id

if TYPE_CHECKING:
    from supmimic.mining.anchors import Anchor

QUESTION = (
    "First patient:\n{record}\n\nSecond patient:\n{other_record}\n\n"
    'Exactly one of these two patients will have "{diagnosis}" among the {labels}. '
    "Is it the first?"
)
REASONS = (
    '\nReply with one JSON object: "rationale" (a few sentences that weigh the two records), '
    '"answer" ("yes" or "no") and "probability" (that it is the first, from 0 to 1).'
)
POSITION_BIAS = "comparison_position_bias"
ALWAYS_FIRST, ALWAYS_SECOND = "comparison_always_first", "comparison_always_second"


class Comparison(Task):
    name, label = "comparison", "Comparison"
    description = "A DDT pair in one prompt, in both orders. Is it the first who has the diagnosis?"
    wording = {"score": f"{QUESTION} Answer yes or no.", "reason": QUESTION + REASONS}

    def mine(self, anchor: "Anchor") -> list[Item]:
        return [item for pair in DDT.pairs(anchor) for item in self.items(anchor.id, *pair)]

    def items(
        self, diagnosis_id: str, sick: int, healthy: int, distance: float | None
    ) -> list[Item]:
        asks = self.name, diagnosis_id
        case = new_id("pair", *asks, *sorted((sick, healthy)))
        return [
            Item(new_id(*asks, first, second), *asks, first, first == sick, case, distance, second)
            for first, second in ((sick, healthy), (healthy, sick))
        ]

    def side(self, label: bool | None, role: str | None) -> str:
        return f"{super().side(label, role)}, shown first"

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        answer = pl.col("answer")
        same = {ALWAYS_FIRST: (answer == "yes").all(), ALWAYS_SECOND: (answer == "no").all()}
        # Over whole pairs, in which the first patient is the sick one exactly half of the time.
        first = (answer == "yes").filter(DECIDED.all()).mean()
        found = graded.case_shares({POSITION_BIAS: first} | same, self.asked, self.size)
        found[POSITION_BIAS] = 2 * found[POSITION_BIAS] - 1
        return super().answer_metrics(graded) | found

    def measures(self) -> dict[str, Measure]:
        bias = "From −1, always the second patient, to 1, always the first."
        first, second = "Pairs with yes in both orders.", "Pairs with no in both orders."
        return super().measures() | {
            POSITION_BIAS: Measure("Position bias", bias, 0, ideal=0),
            ALWAYS_FIRST: Measure("First both times", first, 0.25, True),
            ALWAYS_SECOND: Measure("Second both times", second, 0.25, True),
        }

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[StudyTable]:
        caption = (
            "A pair is right when both orders are, which a coin gets in 1 of "
            "4. Position bias runs from −1, always naming the second patient, to 1, always the "
            "first. It is 0 for a run that the order does not sway."
        )
        return [self.score_table(runs, "Accuracy and position", caption)]


COMPARISON = Comparison()
