"""Answers that need no language model: rules, classifiers of the columns, and own functions.

scikit-learn takes a second to import, so all that needs it is imported late.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from supmimic._util.hashes import digest
from supmimic.engines import YES_NO, Request
from supmimic.engines.python import PythonEngine, own_code, probabilities
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.prompts import Prompter, Question
from supmimic.prompts.questions import Attempt, Choices, tasks_where
from supmimic.runs.recheck import same_model, sample_of
from supmimic.runs.replies import Answer, from_probabilities
from supmimic.runs.solvers import Batches, ModelSolver, Sampling, Solver
from supmimic.stats.grading import CANNOT_TELL, INVALID
from supmimic.store import Benchmark, RunInfo
from supmimic.tasks import Panels, task_named

PREFIX = "baseline/"
ALWAYS_YES, ALWAYS_NO, COIN = "baseline/always-yes", "baseline/always-no", "baseline/coin"
FOREST, LOGISTIC, BOOSTING = "baseline/forest", "baseline/logistic", "baseline/boosting"
GUESSES = (ALWAYS_YES, ALWAYS_NO, COIN)
ORDER_NOTHING, ORDER_ALL, ORDER_NEXT = (f"baseline/order-{x}" for x in ("nothing", "all", "next"))
# The forest takes the benchmark's own settings. Small leaves let a rare diagnosis be learnt at all.
PARAMETERS: dict[str, dict[str, Any]] = {
    LOGISTIC: {"C": 1.0, "max_iter": 1000},
    BOOSTING: {"max_iter": 100, "max_depth": 3, "min_samples_leaf": 5, "early_stopping": False},
}
SURE_LEAD = 0.15  # of the likeliest diagnosis over the next, in P(yes)


def baseline_named(model: str) -> str | None:
    """In its usual spelling. None for a model that is no baseline."""
    name = model.strip().lower().replace("_", "-")
    if name.startswith(PREFIX) and name not in BASELINES:
        hint = did_you_mean(name, BASELINES)
        raise SupmimicError(f"There is no '{model}'.{hint} Baselines: {', '.join(BASELINES)}.")
    return name if name in BASELINES else None


class Baseline(Solver):
    def __init__(self, benchmark: Benchmark, model: str, seed: int) -> None:
        self.model, self._benchmark, self._seed = model, benchmark, seed

    @abstractmethod
    def _answers(self, questions: list[Question]) -> list[Answer]: ...

    def settings(self) -> dict[str, Any]:
        return {"model": self.model, "seed": self._seed}

    def description(self) -> dict[str, Any]:
        return {"seeds": [self._seed]}

    def answer(
        self, attempts: list[Attempt], journal: Path, others: Sequence[Path] = ()
    ) -> Batches:
        if attempts:
            answers = self._answers([attempt.question for attempt in attempts])
            yield list(zip(attempts, answers, strict=True))


class Guess(Baseline):
    """Among other choices, always-yes takes the first, and always-no the last. None declines."""

    def _answers(self, questions: list[Question]) -> list[Answer]:
        return [self._answer(question, []) for question in questions]

    def _answer(self, question: Question, earlier: list[str]) -> Answer:
        choices = question.choices_after(earlier)
        count = len(_committing(question, choices or YES_NO))
        if self.model == COIN:
            # One toss for all that is shown alike, since a model too answers that only once.
            seeds = (
                self._seed,
                "coin",
                *(part for part in question[:-1] if part is not None),
                *earlier,
            )
            shares = [_toss(*seeds, at) for at in range(count)] if choices else [_toss(*seeds)]
        else:
            chosen = 0 if self.model == ALWAYS_YES else count - 1
            shares = [float(at == chosen) for at in range(count)]
        answer = _choosing(shares, choices)
        if question.follow_up([*earlier, answer.answer]):
            return self._answer(question, [*earlier, answer.answer])
        return answer.after(earlier, [""] * len(earlier))


class Classifier(Baseline):
    """A shipped one. It is fitted for each diagnosis."""

    def answerable(self, items: pl.DataFrame) -> pl.DataFrame:
        """A classifier knows a diagnosis in one record, and no other question."""
        return tasks_where(items, lambda q: q._replace(edits=None).plain or _picks_a_diagnosis(q))

    def _answers(self, questions: list[Question]) -> list[Answer]:
        def p_yes(plain: list[Question]) -> list[float]:
            rows = [(each.stay_id, each.diagnosis_id, each.edits) for each in plain]
            types = {"stay_id": int, "diagnosis_id": str, "edits": str}
            return self._p_yes(pl.DataFrame(rows, types, orient="row")).tolist()

        return _by_diagnosis(self._benchmark, questions, p_yes)

    def description(self) -> dict[str, Any]:
        return super().description() | self._training

    @cached_property
    def _training(self) -> dict[str, Any]:
        from supmimic.mining.ranking import training_hash

        own = PARAMETERS.get(self.model)
        return {
            "decoding": own or self._benchmark.settings.ranking.model_dump(exclude={"top_k"}),
            "training_hash": training_hash(self._benchmark, digest(own) if own else None),
        }

    def _p_yes(self, asked: pl.DataFrame) -> np.ndarray:
        """For each `stay_id` and `diagnosis_id`. NaN where there was nothing to learn from."""
        from sklearn.ensemble import HistGradientBoostingClassifier
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        from supmimic.mining.ranking import held_out_items, learner_of

        logistic = make_pipeline(StandardScaler(), LogisticRegression(**PARAMETERS[LOGISTIC]))
        learners = {
            FOREST: None,
            LOGISTIC: learner_of(logistic),
            BOOSTING: learner_of(HistGradientBoostingClassifier(**PARAMETERS[BOOSTING])),
        }
        return held_out_items(self._benchmark, asked, seed=self._seed, learner=learners[self.model])


class Ordering(Classifier):
    """The forests of baseline/forest, which read only the panels that they have ordered."""

    def settings(self) -> dict[str, Any]:
        return super().settings() | ({"sure_lead": SURE_LEAD} if self.model == ORDER_NEXT else {})

    def answerable(self, items: pl.DataFrame) -> pl.DataFrame:
        return tasks_where(items, lambda each: bool(each.panels) and _picks_a_diagnosis(each))

    def _answers(self, questions: list[Question]) -> list[Answer]:
        from supmimic.mining.partial_forest import HeldOutForests, work_up

        menu, panels = questions[0].panels, Panels(self._benchmark.columns)
        features = self._benchmark.columns["feature"]
        needs = np.array([features.is_in(panels.hidden(each)) for each in menu.values()])
        asked = [
            (place, choice, each.stay_id, each.diagnosis_id)
            for place, own in enumerate(_plain_questions(self._benchmark, questions))
            for choice, same_title in enumerate(own)
            for each in same_title
        ]
        table = pl.DataFrame(asked, ["item", "choice", "stay_id", "diagnosis_id"], orient="row")
        forests = HeldOutForests(self._benchmark, table, self._seed)
        lead = SURE_LEAD if self.model == ORDER_NEXT else -math.inf
        first = range(len(menu) if self.model == ORDER_ALL else 0)
        p_yes, paths = work_up(forests, table, needs, first, lead)
        orders = list(menu)
        return [
            _deciding(question, weights, [orders[at] for at in path])
            for question, weights, path in zip(questions, p_yes.tolist(), paths, strict=True)
        ]


class OwnClassifier(Classifier):
    rechecked = True

    def __init__(self, benchmark: Benchmark, engine: PythonEngine, seed: int) -> None:
        super().__init__(benchmark, engine.model, seed)
        self._engine = engine

    def settings(self) -> dict[str, Any]:
        return super().settings() | self._engine.identity()

    def gave(self, stored: Mapping[Attempt, Answer], info: RunInfo) -> bool:
        return _recur(stored, lambda attempts: self._answers([each.question for each in attempts]))

    @cached_property
    def _training(self) -> dict[str, Any]:
        from supmimic.mining.ranking import training_hash

        fit = training_hash(self._benchmark, self.model)
        return {"revision": self._engine.revision, "training_hash": fit}

    def _p_yes(self, asked: pl.DataFrame) -> np.ndarray:
        from supmimic.mining.ranking import held_out_items, learner_of

        learner = learner_of(self._engine.code)

        def checked(*arguments: Any) -> np.ndarray:
            with own_code(self.model):
                p_yes = learner(*arguments)
            return probabilities(p_yes, len(arguments[-1]), self.model)

        # One fit at a time: the classifier has its own `n_jobs`, and may not be safe in threads.
        return held_out_items(self._benchmark, asked, threads=1, seed=self._seed, learner=checked)


class OwnFunction(ModelSolver):
    """python/: it gives only P(yes), so a choice among diagnoses is put to it one at a time."""

    def __init__(
        self, benchmark: Benchmark, engine: PythonEngine, prompter: Prompter, sampling: Sampling
    ) -> None:
        super().__init__(engine, prompter, sampling)
        self._benchmark, self._revision = benchmark, engine.revision

    def answerable(self, items: pl.DataFrame) -> pl.DataFrame:
        known = tasks_where(items, lambda each: each.is_yes_or_no or _picks_a_diagnosis(each))
        if self._prompter.template.suggest != "none":  # no hint names one of those four questions
            known = tasks_where(known, lambda each: each.is_yes_or_no)
        return super().answerable(known)

    def answer(
        self, attempts: list[Attempt], journal: Path, others: Sequence[Path] = ()
    ) -> Batches:
        plain = [attempt for attempt in attempts if not attempt.question.choices]
        yield from super().answer(plain, journal, others)
        if picking := [attempt for attempt in attempts if attempt.question.choices]:
            yield list(zip(picking, self._picked(picking), strict=True))

    def gave(self, stored: Mapping[Attempt, Answer], info: RunInfo) -> bool:
        if plain := {each: answer for each, answer in stored.items() if not each.question.choices}:
            return super().gave(plain, info)
        return _recur(stored, self._picked)

    def description(self) -> dict[str, Any]:
        return {"revision": self._revision} | super().description()

    def _picked(self, attempts: list[Attempt]) -> list[Answer]:
        def p_yes(plain: list[Question]) -> list[float]:
            replies = self._engine.answer([Request(self._prompter.messages(q)) for q in plain])
            return [math.nan if reply.p_yes is None else reply.yes_mass or 0.0 for reply in replies]

        answers = _by_diagnosis(self._benchmark, [each.question for each in attempts], p_yes)
        # A function gives no invalid answer: it declined one of the diagnoses.
        return [Answer(CANNOT_TELL) if each.answer == INVALID else each for each in answers]

    def _lettered(self, choices: Choices) -> Choices:
        return choices


KINDS: dict[str, Callable[[Benchmark, str, int], Baseline]] = {
    **dict.fromkeys(GUESSES, Guess),
    **dict.fromkeys((FOREST, LOGISTIC, BOOSTING), Classifier),
    **dict.fromkeys((ORDER_NOTHING, ORDER_ALL, ORDER_NEXT), Ordering),
}
BASELINES = tuple(KINDS)


def _recur(stored: Mapping[Attempt, Answer], ask: Callable[[list[Attempt]], list[Answer]]) -> bool:
    samples = {attempt: sample_of(answer) for attempt, answer in stored.items()}
    return same_model(samples, lambda attempts: list(map(sample_of, ask(attempts))), own_code=True)


def _by_diagnosis(
    benchmark: Benchmark, questions: list[Question], ask: Callable[[list[Question]], list[float]]
) -> list[Answer]:
    """From the P(yes) of plain questions. These show the whole record, so all panels count."""
    needed = _plain_questions(benchmark, questions)
    distinct = list(dict.fromkeys(one for own in needed for each in own for one in each))
    p_yes = dict(zip(distinct, ask(distinct), strict=True))
    return [
        _deciding(question, [max(p_yes[one] for one in each) for each in own], [*question.panels])
        for question, own in zip(questions, needed, strict=True)
    ]


def _plain_questions(benchmark: Benchmark, questions: list[Question]) -> list[list[list[Question]]]:
    """For each question and each diagnosis among its choices, those with that title."""
    titled = dict(benchmark.diagnoses.group_by("title").agg("diagnosis_id").rows())

    def plain(question: Question) -> list[list[Question]]:
        if not question.choices:
            return [[question]]
        orders = question.panels
        titles = [each for each in _committing(question, question.choices) if each not in orders]
        return [[Question(question.stay_id, code) for code in titled[title]] for title in titles]

    return list(map(plain, questions))


def _deciding(question: Question, p_yes: list[float], orders: list[str]) -> Answer:
    """After these orders. Among diagnoses, the likeliest yes is the choice."""
    return _choosing(p_yes, question.choices_after(orders)).after(orders, [""] * len(orders))


def _picks_a_diagnosis(question: Question) -> bool:
    is_real = question._replace(asker=None, choices=None, item=None).plain
    is_real = is_real and bool(question.panels or not question.item)
    return bool(is_real and question.asker and task_named(question.asker).picks_a_diagnosis)


def _committing(question: Question, choices: Sequence[str]) -> Sequence[str]:
    """Without the last, if that declines to choose."""
    declines = question.asker and choices[-1] == task_named(question.asker).abstention
    return choices[:-1] if declines else choices


def _choosing(weights: list[float], choices: Choices) -> Answer:
    """From P(yes), or from a weight for each of the first choices."""
    if any(map(math.isnan, weights)):
        return Answer(INVALID)
    if choices:
        total, count = sum(weights), len(weights)
        weights = [weight / total if total else 1 / count for weight in weights]
        weights += [0.0] * (len(choices) - count)
    return from_probabilities(weights, choices)


def _toss(*seeds: Any) -> float:
    toss = digest(*seeds)
    return int(toss, 16) / 16 ** len(toss)
