"""What models and baselines have in common: they answer questions, and describe themselves."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from supmimic.prompts import Shown, shown_by
from supmimic.runs.recheck import Sample
from supmimic.runs.replies import Reading
from supmimic.store import RunInfo, conform
from supmimic.store.schemas import with_optional_columns


class Question(NamedTuple):
    item_id: str
    repeat: int
    shown: Shown
    prompt_hash: str | None


Answer = tuple[Question, Reading]


class Respondent(ABC):
    model: str
    mode: str
    repeats: int
    rechecked = False  # whether its settings leave open which model it is

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that is known to change an answer, but for the item and the repeat."""

    @abstractmethod
    def answer(
        self, questions: list[Question], journal: Path, *others: Path
    ) -> Generator[list[Answer]]:
        """Answers as they arrive. Replies are kept in `journal`, and looked for in `others` too."""

    def answerable(self, items: pl.DataFrame) -> pl.DataFrame:
        return items

    def prompt_hash(self, shown: Shown) -> str | None:
        return None

    def gave(self, stored: Mapping[Question, Sample], info: RunInfo) -> bool:
        """Whether it is the model that gave the answers of a run with its settings."""
        return True

    def load(self, questions: list[Question]) -> None:  # noqa: B027
        """Gets ready for all of these, where a few are to be asked first."""

    def close(self) -> None:  # noqa: B027
        """Frees the model."""

    def description(self) -> dict[str, Any]:
        """Further fields of run.json, as far as they are known."""
        return {}

    def count_tokens(self, questions: list[Question]) -> dict[str, int]:
        return {}

    def questions(self, items: pl.DataFrame) -> list[Question]:
        """Patient by patient, so that an engine finds each record in its prefix cache."""
        ordered = with_optional_columns(items).sort(
            "stay_id", "other_stay_id", "edits", "diagnosis_id", "item_id"
        )
        return [
            Question(item_id, repeat, shown, prompt_hash)
            for item_id, shown in zip(ordered["item_id"], shown_by(ordered), strict=True)
            for prompt_hash in [self.prompt_hash(shown)]
            for repeat in range(self.repeats)
        ]


def answer_table(answers: list[Answer]) -> pl.DataFrame:
    schema = {
        "item_id": pl.String,
        "repeat": pl.Int64,
        "prompt_hash": pl.String,
        "answer": pl.String,
        "p_yes": pl.Float64,
        "mass": pl.Float64,
        "one_sided": pl.Boolean,
        "response": pl.String,
    }
    rows = [(asked.item_id, asked.repeat, asked.prompt_hash, *read) for asked, read in answers]
    return conform("answers", pl.DataFrame(rows, schema=schema, orient="row"))
