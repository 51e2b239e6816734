"""Comparison: a DDT pair shown together, in both orders."""

from typing import TYPE_CHECKING

import polars as pl

from supmimic.stats.bootstrap import Estimate
from supmimic.stats.grading import DECIDED, GradedAnswers
from supmimic.tasks.core import DDT
from supmimic.tasks.task import Item, Task, new_id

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


COMPARISON = Comparison()
