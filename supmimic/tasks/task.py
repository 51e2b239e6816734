"""What a task is. docs/architecture.md has a worked example."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import polars as pl

from supmimic.settings import Settings
from supmimic.stats.bootstrap import Estimate, Interval, cells
from supmimic.stats.marks import RIGHT, Marked
from supmimic.store import Benchmark, StudyTable
from supmimic.store.studies import Cell
from supmimic.tasks.items import Item

if TYPE_CHECKING:  # scoring a run must not wait for the distance kernel
    from supmimic.benchmark.anchors import Anchor, Pool


class Measure(NamedTuple):
    """A metric's words."""

    heading: str
    meaning: str
    chance: float | None = None  # what a coin scores
    lower_is_better: bool = False
    ideal: float | None = None  # where neither higher nor lower is better


class Mined(NamedTuple):
    items: list[Item]
    # What they ask about that is no diagnosis: `diagnosis_id`, `title`, then any other columns.
    subjects: pl.DataFrame | None = None
    skipped: Mapping[str, str] = {}  # why the source cannot support a subject, by its id


class Scored(Protocol):
    """A run, as the report holds it."""

    @property
    def label(self) -> str: ...
    @property
    def marked(self) -> Marked: ...
    @property
    def scores(self) -> Mapping[str, Interval]: ...


class Task:
    """A way to choose patients, ask yes or no about them, and score the answers."""

    name: ClassVar[str]  # in the column `task`, and in its metrics' keys
    label: ClassVar[str]
    description: ClassVar[str]
    size: ClassVar[int] = 2  # the items of a case, which share a `pair_id`
    # The user's message by mode, if it does not ask the template's question about one real record.
    # It may hold {record}, {other_record}, {diagnosis} and {hours}.
    wording: ClassVar[Mapping[str, str]] = {}
    headline: ClassVar[str | None] = None  # the metric that ranks runs wherever the task is asked
    own_section: ClassVar[bool] = True  # in the report; the core tasks share theirs
    authors_file: ClassVar[str | None] = None  # its place in the authors' layout, if it has one
    needs: ClassVar[str] = "It needs more patients or diagnoses."  # said where it finds no item

    @property
    def asked(self) -> pl.Expr:
        """Whether a row of items or answers is of this task."""
        return pl.col("task") == self.name

    @property
    def is_shipped(self) -> bool:
        return type(self).__module__.startswith("supmimic.")

    @property
    def why_empty(self) -> str:
        return f"The task {self.name} has no items. {self.needs}"

    @property
    def unit(self) -> str:
        return {1: "patients", 2: "pairs"}.get(self.size, "cases")

    @property
    def accuracy(self) -> str:
        return f"acc_{self.name}"

    @property
    def case_accuracy(self) -> str:
        """The metric for cases with every answer right."""
        return f"pdra_{self.name}" if self.size > 1 else self.accuracy

    def definition_files(self, settings: Settings) -> list[Path]:
        """The files that its items depend on. Refuses a faulty one."""
        return []

    def mine(self, anchor: "Anchor") -> list[Item]:
        """Its items on one diagnosis."""
        return []

    def mine_across(self, pool: "Pool") -> Mined:
        """Its items that belong to no one diagnosis."""
        return Mined([])

    def side(self, label: bool, role: str | None) -> str:
        """What the viewer calls one of a case's items."""
        return "Has the diagnosis" if label else "Does not have it"

    def wanted(self, settings: Settings) -> int:
        """How many items each diagnosis should have. `build` names those that have fewer."""
        return self.size * settings.pairs.per_task

    def random_items(
        self, diagnosis_id: str, sick: list[int], healthy: list[int]
    ) -> Iterator[Item]:
        """The audit's control: its items from these shuffled stays, without regard to distance."""
        return iter(())

    def answer_metrics(self, marked: Marked) -> dict[str, Estimate]:
        """Of the answers yes and no. `marked` may hold other tasks' answers too."""
        found = {self.accuracy: marked.share(RIGHT, self.asked)}
        if self.size > 1:
            found[self.case_accuracy] = marked.case_share(RIGHT.all(), self.asked, self.size)
        return found

    def probability_metrics(self, marked: Marked) -> dict[str, Estimate]:
        """Of `p_yes`, which no threshold changes."""
        return {}

    def measures(self) -> dict[str, Measure]:
        """The words for each of its metrics. The first stands for the task in the studies."""
        meaning = f"The share of the {self.label} task’s single answers that are right."
        found = {self.accuracy: Measure(f"{self.label} accuracy", meaning, 0.5)}
        if self.size > 1:
            meaning = f"The share of the {self.label} task’s {self.unit} with every answer right."
            heading = f"{self.label} {self.unit} right"
            found[self.case_accuracy] = Measure(heading, meaning, 0.5**self.size)
        return found

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[StudyTable]:
        """Its own section of the report. Aggregates only."""
        rows = per_run(runs, *self.measures()) if self.own_section else []
        return [StudyTable(name=self.name, title=self.label, caption=self.description, rows=rows)]


def per_run(runs: Sequence[Scored], *metrics: str) -> list[dict[str, Cell]]:
    return [{"run": run.label, **cells(run.scores, metrics)} for run in runs]
