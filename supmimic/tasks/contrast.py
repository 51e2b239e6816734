"""Contrast: a real record and one edit, each asked about two findings that the edit trades.

How sick a record looks and how likely a finding is both cancel within a case.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from supmimic.stats.bootstrap import Estimate
from supmimic.stats.grading import GradedAnswers
from supmimic.tasks.differential import case_order
from supmimic.tasks.edits import Case, Edit, Editor, Swap, left_out, swap_of
from supmimic.tasks.finding_task import Couple, FindingTask, Search, topic_of, trap_of
from supmimic.tasks.findings import Catalogue
from supmimic.tasks.task import Item, new_id

ORDER = "contrast_order"
ROLES = ("original", "edited")
PARTNERS = 12  # that are compared for one couple
# What a partner costs, beside its best records.
OTHER_VALUES, OTHER_PANELS, EACH_COUPLE_OVER, EACH_EARLIER_MATCH = 2.0, 1.5, 1.0, 1.0


class Contrast(FindingTask):
    name, label, size = "contrast", "Contrast", 4
    description = (
        "A real record and one edit of it, each asked about two findings. The edit turns one on "
        "and the other off."
    )
    headline, by_finding = ORDER, ("acc_contrast",)

    def swaps(self, name: str, catalogue: Catalogue) -> list[Swap]:
        return [swap_of(catalogue.findings[name].concepts, catalogue)]

    def search(self, editor: Editor) -> Search:
        catalogue, findings = editor.catalogue, editor.findings
        own = {name: self.swaps(name, catalogue)[0].concepts for name in findings}

        matches: Counter[frozenset[str]] = Counter()

        @cache
        def shared_swap(*names: str) -> Swap | None:
            """None if one hides what the other needs."""
            swap = swap_of([each for name in names for each in findings[name].concepts], catalogue)
            gone = left_out(names, [swap], catalogue)
            return None if any(gone & findings[name].evidence for name in names) else swap

        def couple(name: str, room: dict[str, int]) -> Couple | None:
            def as_partner(other: str) -> float:
                apart = set(findings[name].concepts).isdisjoint(findings[other].concepts)
                return (
                    OTHER_VALUES * apart
                    + OTHER_PANELS * own[name].isdisjoint(own[other])
                    + EACH_COUPLE_OVER * max(0, 1 - room[other])
                    + EACH_EARLIER_MATCH * matches[frozenset([name, other])]
                )

            offers: list[tuple[float, str, Swap, list[dict[str, bool]]]] = []
            for other in sorted(room.keys() - {name}, key=lambda each: (as_partner(each), each)):
                sides = [{name: label, other: not label} for label in (True, False)]
                if len(offers) == PARTNERS or not (swap := shared_swap(name, other)):
                    continue
                costs = [editor.ranked(editor.clear(side), side)[1][:2] for side in sides]
                if all(map(len, costs)):
                    cost = as_partner(other) + sum(each.mean() for each in costs)
                    offers.append((round(cost, 9), other, swap, sides))
            for *_, swap, sides in sorted(offers):
                plans = [
                    (editor.clear(real), real, [Edit(swap, edited, editor.clear(edited))])
                    for real, edited in (sides, sides[::-1])
                ]
                if found := editor.couple(*plans):
                    matches[frozenset(sides[0])] += 1
                    return found
            return None

        return couple

    def items(self, editor: Editor, case: Case) -> Iterator[Item]:
        stay_id = int(editor.cohort.stay_ids[case[0].row])
        case_id = new_id("case", self.name, *sorted(case[0].answers), stay_id)
        for role, version in zip(ROLES, case, strict=True):
            edits = editor.edits(version)
            for name, label in version.answers.items():
                asks = self.name, topic_of(name), stay_id, label, case_id
                item = Item(new_id(case_id, name, edits), *asks)
                yield item._replace(edits=edits, role=role, trap=trap_of(version, name))

    def probability_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        return {ORDER: graded.case_share(case_order(), self.asked, self.size)}


CONTRAST = Contrast()
