"""What a task is, and all that other code may ask of one. docs/extending.md has an example."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, get_args

import numpy as np
import polars as pl

from supmimic._util.definitions import shipped_words
from supmimic._util.hashes import digest
from supmimic.errors import SupmimicError
from supmimic.mining import PairRule
from supmimic.settings import Settings
from supmimic.stats.bootstrap import Estimate
from supmimic.stats.grading import ALL_RIGHT, INVALID, RIGHT, GradedAnswers, right_share_at
from supmimic.store import SCHEMAS, Benchmark, StudyTable
from supmimic.store.schemas import OPTIONAL_ITEM_COLUMNS, with_optional_columns
from supmimic.tasks.tables import Scored, Table, per_run

if TYPE_CHECKING:  # scoring a run must not wait for the distance kernel
    from supmimic.mining.anchors import Anchor, Pool
    from supmimic.mining.distance import Pair

ID_LENGTH = 16
YES_NO = ("yes", "no")  # the choices of an item that lists none
MAX_TURNS, MAX_PATHS = 50, 200
MAX_CHOICES = 20  # servers give the probabilities of no more tokens than this
RANDOM_PAIRS = 50  # per diagnosis, at most

# The tables that all tasks share. Each asks the tasks which of their metrics to show.
OfEveryTask = Literal["terminal", "leaderboard", "sweep", "blind_answers"]
SharedTable = (
    OfEveryTask
    | Literal["leaderboard.csv", "thresholds", "size", "chapters", "diagnoses"]
    | Literal["shortcuts", "models"]  # of the audit
)


class Item(NamedTuple):
    item_id: str
    task: str
    diagnosis_id: str
    stay_id: int
    label: bool | str  # the right answer to its last question: yes or no, or else that choice
    pair_id: str | None = None
    distance: float | None = None
    other_stay_id: int | None = None  # a second record that it shows
    edits: str | None = None  # to its record, from `edits_text`
    role: str | None = None  # in its case, where the label does not tell
    choices: Sequence[str] | None = None  # of its first question; none are yes and no
    trap: str | None = None  # what in its record would mislead a careless reader


class Turn(NamedTuple):
    """A further question to an item. Its `text` has the placeholders of a task's `wording`."""

    text: str
    choices: Sequence[str] | None = None  # none are yes and no
    edits: str | None = None  # to the record, if the text shows it again


class Measure(NamedTuple):
    """A metric's words."""

    heading: str
    meaning: str
    chance: float | None = None  # what a guess scores
    lower_is_better: bool = False
    ideal: float | None = None  # where neither higher nor lower is better
    caveat: str = ""  # why beating chance on it shows nothing; said where it ranks the runs


class Mined(NamedTuple):
    items: list[Item]
    # What they ask about that is no diagnosis: `diagnosis_id`, `title`, then any other columns.
    topics: pl.DataFrame | None = None
    skipped: Mapping[str, str] = {}  # why the source cannot support a topic, by its id
    columns: pl.DataFrame | None = None  # further ones of its items, by `item_id`


class Scorer:
    """What scoring, the report and the studies ask of a task, or of a suite of tasks."""

    name: ClassVar[str]  # in the column `task`, and in its metrics' keys
    label: ClassVar[str]
    description: ClassVar[str]

    @property
    def asked(self) -> pl.Expr:
        """Whether a row of items or answers is of this task."""
        return pl.col("task") == self.name

    def measures(self) -> dict[str, Measure]:
        """The words for each of its metrics. The first is its lead metric."""
        own = shipped_words("metrics").get(self.name, {})
        return {key: Measure(**each) for key, each in own.items()}

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        """The metrics of the answers. `graded` may hold other tasks' answers too."""
        raise NotImplementedError

    def threshold_metrics(self, graded: GradedAnswers, steps: np.ndarray) -> dict[str, np.ndarray]:
        """The metrics for the report's slider, at each of the thresholds `steps`."""
        raise NotImplementedError

    def item_counts(self, graded: GradedAnswers, metric: str) -> pl.DataFrame:
        """How many `items` a metric rests on, by `diagnosis_id`. Repeats add none."""
        raise NotImplementedError

    def probability_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        """The metrics of the probabilities, which no threshold changes."""
        return {}

    def estimate(self, graded: GradedAnswers, metric: str) -> Estimate:
        """One of its metrics, for a task that can spare the work for the others."""
        found = self.answer_metrics(graded)
        return (found if metric in found else self.probability_metrics(graded))[metric]

    def metrics_for(self, table: SharedTable, items: pl.DataFrame) -> Sequence[str]:
        """The metrics that it adds to a shared table, on a benchmark of `items`."""
        metrics = list(self.measures())
        if table == "terminal":
            return metrics
        return metrics[:1] if table in get_args(OfEveryTask) else []

    def audited(self) -> dict[str, str]:
        """The metrics on which the audit's forest should beat chance, with their rows' names."""
        lead, measure = next(iter(self.measures().items()))
        return {lead: measure.heading}

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> Sequence[StudyTable]:
        """Its tables in the report. A `Table` can also have figures."""
        return [self.score_table(runs)]

    def score_table(self, runs: Sequence[Scored], title: str = "", caption: str = "") -> Table:
        """Every metric of its own, with a row for each run."""
        words = shipped_words("tables")["scores"].get(self.name, {})
        title = title or words.get("title", self.label)
        caption = caption or words.get("caption", self.description)
        rows = per_run(runs, *self.measures())
        return Table(name=self.name, title=title, caption=caption, rows=rows)

    def claims(self, run: Scored) -> dict[str, bool]:
        """Sentences that the report may say of runs, and whether this run bears each out."""
        return {}

    def notices(self, benchmark: Benchmark) -> list[str]:
        """What a reader must know before any of its numbers."""
        return []

    def methods(self, benchmark: Benchmark) -> list[str]:
        """Its sentences for methods.md, beyond its description."""
        text = shipped_words("tables")["methods"].get(self.name)
        return [text.format(settings=benchmark.settings)] if text else []


class Task(Scorer):
    """A way to choose patients, ask about them, and score the answers."""

    size: ClassVar[int] = 2  # the items of a case, which share a `pair_id`
    # The user's message, if it does not ask the template's question about one real record. It may
    # hold {record}, {other_record}, {diagnosis} and {hours}. The choices and how to reply are added
    # to it, unless it is a text for each mode that asks for yes or no.
    wording: ClassVar[str | Mapping[str, str]] = {}
    chance: ClassVar[float] = 0.5  # what a guess scores on one item
    headline: ClassVar[str | None] = None  # the metric that ranks runs wherever the task is asked
    topics: ClassVar[str] = "other topics"  # what the report calls those that are no diagnoses
    authors_file: ClassVar[str] = ""  # its place in the authors' layout, if it has one
    needs: ClassVar[str] = "It needs more patients or diagnoses."  # said where it finds no item
    comes_first: ClassVar[bool] = False  # it is mined first, and the others prefer its patients
    by_likelihood: ClassVar[bool] = False  # its scores cancel how long and how common a name is
    by_patient: ClassVar[bool] = False  # the viewer shows all its items on a patient together
    costly_to_reason: ClassVar[bool] = False  # so that mode reason asks it only when told
    size_setting: ClassVar[str] = ""  # that decides its resolution, if `plan` can forecast that
    abstention: ClassVar[str | None] = None  # a last choice that declines, which no baseline takes
    # It asks which of its choices, all titles of diagnoses, a patient has. A classifier can tell.
    picks_a_diagnosis: ClassVar[bool] = False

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

    def item(self, diagnosis_id: str, stay_id: int, label: bool) -> Item:
        """Its item about one patient alone, in no case."""
        asks = self.name, diagnosis_id, stay_id
        return Item(new_id(*asks, None), *asks, label)

    def follow_up(self, item: Item, answers: Sequence[str]) -> Turn | None:
        """The next question after the valid `answers` so far, or None if the last one counts."""
        return None

    def panels(self, item: Item) -> Mapping[str, Sequence[str]]:
        """The choices that order a part of the record, each with the headings that it shows.

        The first {record} then lacks them all, and that of a follow-up is only what is new.
        """
        return {}

    def next_turn(self, item: Item, answers: Sequence[str]) -> Turn | None:
        """What `follow_up` gives, checked."""
        if not (turn := self.follow_up(item, answers)):
            return None
        if len(answers) >= MAX_TURNS:
            raise SupmimicError(f"The task {self.name} must end within {MAX_TURNS} turns.")
        return turn._replace(choices=turn.choices and checked_choices(turn.choices, self.name))

    def paths(self, item: Item) -> dict[tuple[str, ...], Turn | None]:
        """What follows each row of answers, or None where the item ends.

        Panels show the same in any order, so they are ordered in just one. Beyond `MAX_PATHS`
        rows, a path goes on only by each turn's first choice.
        """
        found: dict[tuple[str, ...], Turn | None] = {}
        waiting: list[tuple[tuple[str, ...], Sequence[str] | None]] = [((), item.choices)]
        panels = self.panels(item)
        for earlier, choices in waiting:
            tried = [each for each in choices or YES_NO if each not in panels]
            tried = [each for each in choices or () if each in panels][:1] + tried
            for choice in tried[: None if len(found) < MAX_PATHS else 1]:
                answers = (*earlier, choice)
                turn = found[answers] = self.next_turn(item, list(answers))
                waiting += [(answers, turn.choices)] if turn else []
        return found

    @property
    def has_follow_ups(self) -> bool:
        return type(self).follow_up is not Task.follow_up

    def side(self, label: bool | None, role: str | None) -> str:
        """What the viewer calls one of a case's items. `label` is None unless it is yes or no."""
        if label is None:
            return role or "Patient"
        return "Has the diagnosis" if label else "Does not have it"

    def wanted(self, settings: Settings) -> int:
        """How many items each diagnosis should have. `build` names those that have fewer."""
        return self.size * settings.pairs.per_task

    def sizes(self, benchmark: Benchmark) -> pl.DataFrame:
        """For each `size` that its `size_setting` may have: `patients`, `items` and `variance`."""
        raise NotImplementedError

    def variance(self, items: pl.DataFrame) -> float:
        """That of its headline on these items, but for a factor that depends on the model."""
        raise NotImplementedError

    def random_items(
        self, diagnosis_id: str, sick: list[int], healthy: list[int]
    ) -> Iterator[Item]:
        """The audit's control: its items from these shuffled stays, without regard to distance."""
        return iter(())

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        found = {self.accuracy: graded.share(RIGHT, self.asked)}
        if self.size > 1:
            found[self.case_accuracy] = graded.case_share(ALL_RIGHT, self.asked, self.size)
        return found

    def threshold_metrics(self, graded: GradedAnswers, steps: np.ndarray) -> dict[str, np.ndarray]:
        answers = self._whole_cases(graded)
        if answers.height and not answers["label"].count():  # no threshold moves a choice
            return {}
        return {self.case_accuracy: right_share_at(answers, steps, self.size)}

    def measures(self) -> dict[str, Measure]:
        meaning = f"The share of the {self.label} task’s single answers that are right."
        found = {self.accuracy: Measure(f"{self.label} accuracy", meaning, self.chance)}
        if self.size > 1:
            meaning = f"The share of the {self.label} task’s {self.unit} with every answer right."
            heading = f"{self.label} {self.unit} right"
            found[self.case_accuracy] = Measure(heading, meaning, self.chance**self.size)
        own = super().measures()
        return own | {key: each for key, each in found.items() if key not in own}

    def item_counts(self, graded: GradedAnswers, metric: str) -> pl.DataFrame:
        if self.size == 1 or (metric == self.accuracy and metric != self.case_accuracy):
            return graded.where(self.asked).item_counts()
        # A case on two diagnoses counts whole for both.
        by_diagnosis = self._whole_cases(graded).group_by("diagnosis_id")
        return by_diagnosis.agg(items=pl.n_unique("pair") * self.size)

    def _whole_cases(self, graded: GradedAnswers) -> pl.DataFrame:
        if self.size == 1:
            return graded.answers.filter(self.asked)
        return graded.cases(self.asked, self.size)


class PairTask(Task):
    """It asks about two patients and one diagnosis, one patient at a time."""

    rule: ClassVar[PairRule]

    def mine(self, anchor: "Anchor") -> list[Item]:
        return [item for pair in self.pairs(anchor) for item in self.items(anchor.id, *pair)]

    def pairs(self, anchor: "Anchor") -> list["Pair"]:
        return anchor.pairs(self.rule)

    def items(
        self, diagnosis_id: str, first: int, second: int, distance: float | None
    ) -> list[Item]:
        """The two items of a pair of stays, which are in the order of the rule's labels."""
        pair_id = new_id("pair", self.name, diagnosis_id, *sorted((first, second)))
        asks = self.name, diagnosis_id
        return [
            Item(new_id(*asks, stay, other), *asks, stay, label, pair_id, distance)
            for stay, other, label in zip(
                (first, second), (second, first), self.rule.labels, strict=True
            )
        ]

    def random_items(
        self, diagnosis_id: str, sick: list[int], healthy: list[int]
    ) -> Iterator[Item]:
        firsts, seconds = (sick if label else healthy for label in self.rule.labels)
        if firsts is seconds:
            count = min(2 * RANDOM_PAIRS, len(sick), len(healthy))
            firsts, seconds = firsts[0:count:2], firsts[1:count:2]
        for first, second in zip(firsts[:RANDOM_PAIRS], seconds, strict=False):
            yield from self.items(diagnosis_id, first, second, None)


def item_table(items: Iterable[Item]) -> pl.DataFrame:
    """Without the optional columns that no item uses, so that they change no fingerprint."""
    rows = []
    for item in items:
        rows.append(row := item._asdict())
        if item.choices is not None:
            row["choices"] = checked_choices(item.choices, item.task)
        if isinstance(item.label, str):
            row |= {"label": None, "target": item.label}
    table = pl.DataFrame(rows, schema=SCHEMAS["items"] | OPTIONAL_ITEM_COLUMNS)
    return table.drop(name for name in OPTIONAL_ITEM_COLUMNS if not table[name].count())


def items_of(table: pl.DataFrame) -> list[Item]:
    """The reverse of `item_table`."""
    rows = with_optional_columns(table).select(*Item._fields, "target").iter_rows()
    return [
        Item(*row) if target is None else Item(*row)._replace(label=target) for *row, target in rows
    ]


def checked_choices(choices: Sequence[str], task: str) -> list[str]:
    distinct = {choice for choice in choices if isinstance(choice, str)} - {INVALID}
    if isinstance(choices, str) or not 2 <= len(distinct) == len(choices) <= MAX_CHOICES:
        raise SupmimicError(
            f"The choices of the task {task} must be a list of 2 to {MAX_CHOICES} different "
            f"texts, none of them '{INVALID}'."
        )
    return list(choices)


def new_id(*parts: str | int | None) -> str:
    # The letter keeps a spreadsheet from reading 1234e5... as a number, and rounding it.
    return "x" + digest(*parts)[:ID_LENGTH]
