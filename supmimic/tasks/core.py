"""The four core tasks: BA, DDT, DCT and its control. suite.py scores them together."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import polars as pl

from supmimic.mining import PairRule
from supmimic.settings import Settings
from supmimic.stats.bootstrap import Estimate
from supmimic.stats.grading import DECLINED, VALID, GradedAnswers, in_order
from supmimic.store import Benchmark
from supmimic.tasks.tables import Panel, Plot, Scored, Series, Table, described, per_run
from supmimic.tasks.task import Item, PairTask, Task

if TYPE_CHECKING:
    from supmimic.mining.anchors import Anchor
    from supmimic.mining.distance import Pair

# The sick patient's answer and the healthy one's, in a pair that is not both right.
MISTAKES = {
    "ddt_both_yes": ("yes", "yes"),
    "ddt_both_no": ("no", "no"),
    "ddt_reversed": ("no", "yes"),
}
UNDECIDED, INVALID, ORDER = "ddt_cannot_tell", "ddt_invalid", "pair_order_ddt"


class Basic(Task):
    name, label, size = "ba", "BA", 1
    description = "Basic assessment of single patients."
    authors_file = "A_class_basic_assessment.csv"

    def mine(self, anchor: "Anchor") -> list[Item]:
        """Where balanced, as many positives as negatives: the diagnosis alone then scores 0.5."""
        if anchor.shared:
            stays = anchor.shared.singles
        else:
            labels = (True, False) if anchor.settings.pairs.balanced else (True,)
            available = (len(anchor.patients(label)) for label in labels)
            count = min(self.wanted(anchor.settings) // len(labels), *available)
            stays = {label: anchor.draw(label, count, f"{self.name} {label}") for label in labels}
        return [self.item(anchor.id, stay, label) for label in stays for stay in stays[label]]

    def wanted(self, settings: Settings) -> int:
        return 2 * settings.pairs.per_task

    def random_items(
        self, diagnosis_id: str, sick: list[int], healthy: list[int]
    ) -> Iterator[Item]:
        yield from (self.item(diagnosis_id, stay_id, True) for stay_id in sick)
        yield from (self.item(diagnosis_id, stay_id, False) for stay_id in healthy)


class Divergence(PairTask):
    name, label = "ddt", "DDT"
    description = "Divergence of two look-alike patients, of whom only one has the diagnosis."
    rule = PairRule(name, labels=(True, False), near=True)
    authors_file = "B_class_ddt_pairs.csv"

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        answer = pl.col("answer")
        outcomes = {
            name: (answer.first() == sick) & (answer.last() == healthy)
            for name, (sick, healthy) in MISTAKES.items()
        } | {UNDECIDED: VALID.all() & DECLINED.any(), INVALID: ~VALID.all()}
        return super().answer_metrics(graded) | graded.case_shares(outcomes, self.asked, self.size)

    def probability_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        lead = pl.col("p_yes").first() - pl.col("p_yes").last()
        return {ORDER: graded.case_share(in_order(lead), self.asked, self.size)}

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[Table]:
        others = *MISTAKES, INVALID, UNDECIDED
        outcomes = [Series(self.case_accuracy, "Both right"), *map(Series, others)]
        panels = [
            Panel("The two answers", outcomes, stacked=True),
            Panel("Sick patient ranked higher", [Series(ORDER)], chance=0.5),
        ]
        plot = Plot("dots", panels, x_label="Share of DDT pairs")
        rows = per_run(runs, self.case_accuracy, *others, ORDER)
        return [described("ddt_pairs", rows, plot, section="bias")]


class Convergence(PairTask):
    name, label = "dct", "DCT"
    description = "Convergence of two unlike patients, who both have the diagnosis."
    rule = PairRule(name, labels=(True, True), near=False)
    authors_file = "C_class_dct_pairs.csv"

    def pairs(self, anchor: "Anchor") -> list["Pair"]:
        """Where balanced, as many as the control has: the diagnosis alone then scores 0.5."""
        found = anchor.pairs(self.rule)
        return found[: len(anchor.pairs(CONTROL.rule))] if anchor.settings.pairs.balanced else found


class Control(PairTask):
    name, label = "dct_control", "Control"
    description = "The control for DCT, with two unlike patients who both lack the diagnosis."
    rule = PairRule(name, labels=(False, False), near=False)
    # Ours. One level down, since the authors' scripts take any file beside theirs for DCT.
    authors_file = "control/dct_control_pairs.csv"

    def pairs(self, anchor: "Anchor") -> list["Pair"]:
        if not self.wanted(anchor.settings):
            return []
        return anchor.pairs(self.rule)[: len(anchor.pairs(DCT.rule))]

    def wanted(self, settings: Settings) -> int:
        return super().wanted(settings) if settings.pairs.balanced else 0


BA, DDT, DCT, CONTROL = Basic(), Divergence(), Convergence(), Control()
