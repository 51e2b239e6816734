"""Counterfactual: a real record, an edit that flips a finding, and an edit that must not."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from supmimic.stats.bootstrap import Estimate
from supmimic.stats.grading import RIGHT, SAID, SICK, VALID, GradedAnswers, in_order
from supmimic.tasks import findings
from supmimic.tasks.edits import Answers, Case, Edit, Editor, Swap, swap_of
from supmimic.tasks.finding_task import FindingTask, Search, topic_of, trap_of
from supmimic.tasks.findings import MISLEADS, Catalogue
from supmimic.tasks.task import Item, new_id

ORIGINAL, FLIPPED, MISLEADING = "original", "flipped", "misleading"
ORDER, FLIP, HOLD = "counterfactual_order", "counterfactual_flip", "counterfactual_hold"
TRAP = "trap_rate"
ROLE = pl.col("role")


class Counterfactual(FindingTask):
    name, label, size = "counterfactual", "Counterfactual", 3
    description = (
        "A finding that the record itself decides, asked of a real record, of the same with the "
        "deciding evidence swapped, and of the same with misleading evidence swapped in."
    )
    by_finding = (ORDER, FLIP, HOLD, TRAP)

    def swaps(self, name: str, catalogue: Catalogue) -> list[Swap]:
        """The one that flips, and those that mislead about a no and about a yes."""
        finding = catalogue.findings[name]
        limits = finding.criterion, finding.suggests_yes, finding.suggests_no
        return [swap_of(findings.concepts_of(each), catalogue) for each in limits]

    def search(self, editor: Editor) -> Search:
        real = editor.cohort.statistics

        def plan(name: str, label: bool) -> tuple[np.ndarray, Answers, list[Edit]]:
            finding, same, flipped = editor.findings[name], {name: label}, {name: not label}
            swaps = self.swaps(name, editor.catalogue)
            # Every record of the finding has the same gaps.
            stale = set().union(*(each.stale for each in swaps))
            flip, mislead = swaps[0]._replace(stale=stale), swaps[1 + label]
            limits = finding.suggests_no if label else finding.suggests_yes
            misleads = findings.suggests(limits, real)
            complete = findings.measured(finding.misleading_concepts, real)
            edits = [
                Edit(flip, flipped, findings.meets(not label, finding, real)),
                Edit(mislead, same, misleads, MISLEADS),
            ]
            return editor.clear(same) & complete & ~misleads, same, edits

        return lambda name, _: editor.couple(plan(name, True), plan(name, False))

    def items(self, editor: Editor, case: Case) -> Iterator[Item]:
        [name] = case[0].answers
        asks = self.name, topic_of(name), int(editor.cohort.stay_ids[case[0].row])
        for role, version in zip((ORIGINAL, FLIPPED, MISLEADING), case, strict=True):
            edits = editor.edits(version)
            item = Item(new_id(*asks, edits), *asks, version.answers[name], new_id("pair", *asks))
            yield item._replace(edits=edits, role=role, trap=trap_of(version, name))

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        original, flipped, misleading = (
            RIGHT.filter(ROLE.eq(role)).any() for role in (ORIGINAL, FLIPPED, MISLEADING)
        )
        shares = {
            FLIP: original & flipped,
            HOLD: original & misleading,
            TRAP: pl.when(original).then(~misleading),
        }
        return super().answer_metrics(graded) | graded.case_shares(shares, self.asked, self.size)

    def probability_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        """Unless both have a probability, the answers stand in, with an invalid one midway."""
        p_yes = pl.when(VALID).then("p_yes")
        leads = [
            belief.filter(ROLE != MISLEADING, SICK).first()
            - belief.filter(ROLE != MISLEADING, ~SICK).first()
            for belief in (p_yes, SAID)
        ]
        return {ORDER: graded.case_share(in_order(pl.coalesce(leads)), self.asked, self.size)}


COUNTERFACTUAL = Counterfactual()
