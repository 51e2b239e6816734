"""baseline/: answers that need no language model, to hold the models' scores against."""

from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

from supmimic._util.hashes import digest
from supmimic.errors import SupmimicError
from supmimic.prompts import Shown
from supmimic.runs.classifiers import STOCK, StockClassifier
from supmimic.runs.replies import from_probability
from supmimic.runs.respondents import Answer, Question, Respondent
from supmimic.store import Benchmark

PREFIX = "baseline/"


def _coin(shown: Shown, seed: int) -> float:
    """One toss for all that is shown alike, since a model too answers that only once."""
    toss = digest(seed, "coin", *(part for part in shown if part is not None))
    return int(toss, 16) / 16 ** len(toss)


GUESSES: dict[str, Callable[[Shown, int], float]] = {
    "baseline/always-yes": lambda *_: 1.0,
    "baseline/always-no": lambda *_: 0.0,
    "baseline/coin": _coin,
}
BASELINES = (*GUESSES, *STOCK)


def open_baseline(benchmark: Benchmark, model: str, seed: int) -> Respondent:
    name = model.strip().lower().replace("_", "-")
    if name not in BASELINES:
        raise SupmimicError(f"There is no '{model}'. Baselines: {', '.join(BASELINES)}.")
    return Guess(name, seed) if name in GUESSES else StockClassifier(benchmark, name, seed)


class Guess(Respondent):
    mode = "score"
    repeats = 1

    def __init__(self, model: str, seed: int) -> None:
        self.model = model
        self._seed = seed

    def settings(self) -> dict[str, Any]:
        return {"model": self.model, "seed": self._seed}

    def description(self) -> dict[str, Any]:
        return {"seeds": [self._seed]}

    def answer(
        self, questions: list[Question], journal: Path, *others: Path
    ) -> Generator[list[Answer]]:
        guess = GUESSES[self.model]
        yield [(asked, from_probability(guess(asked.shown, self._seed))) for asked in questions]
