"""What an item shows and asks. Items that agree in this share a prompt, and so an answer."""

from collections.abc import Callable, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

import polars as pl

from supmimic.engines import YES_NO
from supmimic.errors import SupmimicError
from supmimic.stats.grading import CANNOT_TELL, TRUTH
from supmimic.store.schemas import with_optional_columns
from supmimic.tasks import Item, Turn, items_of, task_named, tasks_in

JSON_REPLY = 'Reply with one JSON object: "rationale" (a few sentences), "answer" ({}) and '
HOW_TO_REPLY = {  # by mode, and by whether the choices have letters
    ("score", False): "Answer yes or no.",
    ("score", True): "Answer with the letter alone.",
    ("reason", False): JSON_REPLY.format('"yes" or "no"') + '"probability" (of yes, from 0 to 1).',
    ("reason", True): JSON_REPLY.format("the letter") + '"probability" (that it is right, 0 to 1).',
}

# Under `cannot_tell`. Mode score gives these letters, since each is one token for any model.
OR_CANNOT_TELL = (*YES_NO, CANNOT_TELL)
MAY_DECLINE = f'If the record does not let you decide, give "{CANNOT_TELL}" as the answer.'

Choices = Sequence[str] | None  # none are yes and no


class Question(NamedTuple):
    stay_id: int
    diagnosis_id: str
    asker: str | None = None  # the task, if it has a wording of its own
    other_stay_id: int | None = None
    edits: str | None = None
    choices: tuple[str, ...] | None = None
    item: Item | None = None  # only if its task may follow it up
    truth: str | None = None  # the right answer, which only a hint may read

    @property
    def plain(self) -> bool:
        """Whether it is the template's one question, yes or no, about one real record."""
        return not any(self[2:-1])

    @property
    def is_yes_or_no(self) -> bool:
        return not (self.choices or any(turn.choices for _, turn in self.later_turns()))

    @property
    def panels(self) -> Mapping[str, Sequence[str]]:
        """The choices that order a part of the record, with its headings."""
        return task_named(self.item.task).panels(self.item) if self.item else {}

    def unordered(self, answers: Sequence[str]) -> tuple[str, ...]:
        """The headings that these answers have not ordered."""
        left = (headings for choice, headings in self.panels.items() if choice not in answers)
        return tuple(heading for headings in left for heading in headings)

    def follow_up(self, answers: Sequence[str]) -> Turn | None:
        """What its task asks after these valid answers, if anything."""
        return self.item and task_named(self.item.task).next_turn(self.item, answers)

    def later_turns(self) -> list[tuple[Sequence[str], Turn]]:
        """Its follow-ups, with the answers that lead to each."""
        paths = task_named(self.item.task).paths(self.item) if self.item else {}
        return [(answers, turn) for answers, turn in paths.items() if turn]

    def choices_after(self, answers: Sequence[str]) -> Choices:
        """Those of the turn that these answers lead to."""
        turn = self.follow_up(answers) if answers else None
        return turn.choices if turn else self.choices


class Attempt(NamedTuple):
    """One repeat of an item."""

    item_id: str
    repeat: int
    question: Question
    prompt_hash: str | None


def questions_of(items: pl.DataFrame) -> list[Question]:
    """For each row of `items`."""
    tasks = tasks_in(items)
    worded = pl.col("task").is_in([task.name for task in tasks if task.wording])
    rows = with_optional_columns(items).with_columns(asker=pl.when(worded).then("task"))
    shown = rows.select(*Question._fields[:5], truth=TRUTH).iter_rows()
    questions = [Question(*row)._replace(truth=truth) for *row, truth in shown]
    going_on = {task.name for task in tasks if task.has_follow_ups}
    for at, item in enumerate(items_of(items) if going_on or "choices" in items else ()):
        choices = tuple(item.choices) if item.choices else None
        if choices and not questions[at].asker:
            raise SupmimicError(f"The task {item.task} has choices, so it needs a `wording`.")
        followed = item._replace(choices=choices) if item.task in going_on else None
        questions[at] = questions[at]._replace(choices=choices, item=followed)
    return questions


def tasks_where(items: pl.DataFrame, holds: Callable[[Question], bool]) -> pl.DataFrame:
    """Those of the tasks in which it holds for every question, so that none is scored in part."""
    others = items.filter([not holds(question) for question in questions_of(items)])
    return items.join(others, on="task", how="anti", maintain_order="left")


def answer_words(choices: Choices) -> tuple[str, ...]:
    """What a model writes for each choice."""
    return tuple(ascii_uppercase[: len(choices)]) if choices else YES_NO


def how_to_reply(choices: Choices, mode: str) -> str:
    """The lines that follow a question: its choices under their letters, and the reply's form."""
    lines = [f"{ascii_uppercase[at]}. {text}" for at, text in enumerate(choices or ())]
    return "\n".join([*lines, HOW_TO_REPLY[mode, bool(choices)]])
