"""Workup: the cases of Choice, where the model orders one panel after another, and then decides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from supmimic.errors import SupmimicError
from supmimic.stats.bootstrap import Estimate
from supmimic.stats.grading import VALID, GradedAnswers
from supmimic.store import Benchmark, StudyTable
from supmimic.tasks.choice import CHOICE, Choice
from supmimic.tasks.panels import Panels
from supmimic.tasks.tables import Plot, Row, Scored, described, panels_of
from supmimic.tasks.task import MAX_CHOICES, Item, Mined, Turn

if TYPE_CHECKING:
    from supmimic.mining.anchors import Pool

PANELS = "panels_workup"
ORDER = "Order: "  # begins a choice that orders a panel
MAX_PANELS = MAX_CHOICES - Choice.size - 1
OPENING = {"", "patient", "demographics", "vital signs", "vitals"}  # the headings shown unasked
# One panel where there are too many, as in the shipped dictionary.
SUPPORT = "Ventilation, vasopressors and treatments"
JOINED = {SUPPORT: ("Ventilation", "Peak vasopressor rates", "Treatments")}
DECIDE = "Which one will the {labels} include?"
ORDERED = pl.col("earlier_answers")
COUNT = ORDERED.list.len().fill_null(0)


class Workup(Choice):
    name, label, headline = "workup", "Workup", "acc_workup"
    description = (
        "Four patients, who each have one of the same four diagnoses. The model sees the first "
        "part of a record, orders further panels one at a time, and then says which."
    )
    wording = (
        "{record}\n\nThat is only the first part of the record. You may order further panels, one "
        f"at a time. Order as few as you need to be right. {DECIDE} Name it, or order a panel."
    )

    def mine_across(self, pool: "Pool") -> Mined:
        orders = [ORDER + name for name in menu(pool.tables["columns"])]
        items = super().mine_across(pool).items
        return Mined([self.offering(item, orders) for item in items])

    def offering(self, item: Item, orders: Sequence[str]) -> Item:
        """The diagnoses come first, so that their letters stay the same in every turn."""
        *diagnoses, abstention = item.choices or ()
        return item._replace(choices=[*diagnoses, *orders, abstention])

    def panels(self, item: Item) -> Mapping[str, Sequence[str]]:
        names = {each: each.removeprefix(ORDER) for each in (item.choices or ())[self.size : -1]}
        return {choice: JOINED.get(name, [name]) for choice, name in names.items()}

    def follow_up(self, item: Item, answers: Sequence[str]) -> Turn | None:
        choices = item.choices or ()
        if answers[-1] not in choices[self.size : -1]:
            return None
        left = [choice for choice in choices if choice not in answers]
        how = "Name it, or order another panel." if left[self.size : -1] else "No panel is left."
        return Turn(f"{{record}}\n\n{DECIDE} {how}", left)

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        # As a share of the most that there can be, for the bounds of its interval.
        panels = self._share(graded, COUNT / MAX_PANELS, self.asked) * MAX_PANELS
        return super().answer_metrics(graded) | {PANELS: replace(panels, is_linear=True)}

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[StudyTable]:
        scores = self.score_table(runs)
        about = "Higher and further left is better. The dotted line is chance."
        accuracy = panels_of(self.accuracy, chance=self.chance)
        scores.plots = [Plot("points", accuracy, PANELS, about=about)]
        orders = benchmark.items.filter(self.asked)["choices"][0].to_list()[self.size : -1]
        shares = panels_of("ordered", "ordered_first")
        plot = Plot("heat", shares, "panel", y_label="Share of patients", colours="Blues")
        rows = [row for run in runs for row in self._by_panel(run, orders)]
        return [scores, described("workup_panels", rows, plot, points=True)]

    def _by_panel(self, run: Scored, orders: Sequence[str]) -> list[Row]:
        answers = run.graded.cases(self.asked, self.size)
        return [
            {"run": run.label, "panel": order.removeprefix(ORDER)}
            | answers.select(
                ordered=ORDERED.list.contains(order).fill_null(False).mean(),
                ordered_first=ORDERED.list.first().eq_missing(order).mean(),
            ).row(0, named=True)
            for order in orders
        ]

    def claims(self, run: Scored) -> dict[str, bool]:
        """Two intervals that do not overlap are a strict test, with room for several claims."""
        own, whole = run.scores[self.accuracy], run.scores.get(CHOICE.accuracy)
        costs = bool(whole and whole.low is not None and own.side(whole.low) < 0)
        hasty = self._share(run.graded, (COUNT == 0) & VALID, self.asked).interval().side(0.5) > 0
        lower = "accuracy is lower than with the whole record"
        return {
            f"Most workups end before any panel is ordered, and {lower},": costs and hasty,
            f"Where panels have to be ordered, {lower}": costs and not hasty,
        }


def menu(columns: pl.DataFrame) -> list[str]:
    """The panels to order. A heading of derived values is none: they come with their inputs."""
    panels = Panels(columns)
    names = [
        name
        for name in panels.names
        if name.lower() not in OPENING
        and not panels.hidden([name]) <= panels.hidden(set(panels.names) - {name})
    ]
    for joined, parts in JOINED.items():
        if len(names) > MAX_PANELS and set(parts) <= set(names):
            names = list(dict.fromkeys(joined if name in parts else name for name in names))
    if not 2 <= len(names) <= MAX_PANELS:
        raise SupmimicError(
            f"The task workup needs 2 to {MAX_PANELS} panels to order, and these columns have "
            f"{len(names)}. A panel is a `group` of columns, other than Patient and Vital signs. "
            "Regroup the columns, or leave out the task."
        )
    return names


WORKUP = Workup()
