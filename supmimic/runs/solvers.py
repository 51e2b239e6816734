"""Solvers answer items: what they have in common, and the one that asks a language model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import polars as pl

from supmimic._util.progress import say
from supmimic.engines import FILTERED, YES_NO, Engine, Message, Request
from supmimic.engines.local import LocalEngine
from supmimic.engines.options import MIN_MASS
from supmimic.errors import SupmimicError
from supmimic.prompts import Prompter, Question, questions_of
from supmimic.prompts.questions import Attempt, Choices, answer_words
from supmimic.runs.asking import Asker, Conversation
from supmimic.runs.recheck import engine_gave, sample_of
from supmimic.runs.replies import Answer, read_likelihood, read_reason, read_score, reason_schema
from supmimic.stats.grading import INVALID
from supmimic.store import SCHEMAS, RunInfo, conform
from supmimic.store.schemas import with_optional_columns

REASON_TOKENS = 1024
REPEAT_TEMPERATURE = 0.7
MAX_REPEATS = 1000
CHARACTERS_PER_TOKEN = 2  # in a table of numbers, for a tokenizer that splits them into digits
# A good model may stumble over one record or one question, and those can be asked together.
TRIAL_ANSWERS, TRIAL_PATIENTS, TRIAL_DIAGNOSES = 16, 8, 2

KEY = ["item_id", "repeat", "prompt_hash"]  # of the answers table
# Stored only if some answer has them.
OPTIONAL_ANSWER_COLUMNS: dict[str, Any] = {
    "probabilities": pl.List(pl.Float64),
    "earlier_answers": pl.List(pl.String),
    "earlier_responses": pl.List(pl.String),
    "log_likelihood": pl.Float64,
}

Answered = tuple[Attempt, Answer]
Batches = Generator[list[Answered]]


@dataclass(frozen=True)
class Sampling:
    """How replies are drawn. Repeat r has the seed `seed` + r."""

    temperature: float = 0.0
    max_tokens: int | None = None  # only in mode `reason`
    seed: int = 0
    repeats: int = 1

    @classmethod
    def checked(
        cls,
        mode: str,
        repeats: int = 1,
        temperature: float | None = None,
        max_tokens: int | None = None,
        seed: int = 0,
    ) -> Self:
        """From the user's flags, with the mode's defaults."""
        if not 1 <= repeats <= MAX_REPEATS:
            raise SupmimicError(f"--repeats must be from 1 to {MAX_REPEATS}.")
        if mode != "reason":
            if repeats > 1 or temperature or max_tokens:
                raise SupmimicError(
                    f"--repeats, --temperature and --max-tokens need --mode reason: mode {mode} "
                    "reads probabilities, and samples nothing."
                )
            return cls(seed=seed)
        if temperature is None:
            temperature = REPEAT_TEMPERATURE if repeats > 1 else 0.0
        if not 0 <= temperature < math.inf or (max_tokens is not None and max_tokens < 1):
            raise SupmimicError("--temperature must be at least 0, and --max-tokens at least 1.")
        return cls(float(temperature), max_tokens or REASON_TOKENS, seed, repeats)

    def deciding(self) -> dict[str, Any]:
        """All but the repeats, with which a run may grow."""
        return {"temperature": self.temperature, "max_tokens": self.max_tokens, "seed": self.seed}

    def request(self, messages: list[Message], repeat: int = 0, **form: Any) -> Request:
        seed = self.seed + repeat
        return Request(messages, self.max_tokens, temperature=self.temperature, seed=seed, **form)


class Solver(ABC):
    model: str
    mode = "score"
    repeats = 1
    rechecked = False  # whether its settings leave open which model it is
    _has_valid_turn = False  # whether it has answered a question that is being followed up

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that is known to change an answer, but for the item and the repeat."""

    @abstractmethod
    def description(self) -> dict[str, Any]:
        """Further fields of run.json, as far as they are known."""

    @abstractmethod
    def answer(
        self, attempts: list[Attempt], journal: Path, others: Sequence[Path] = ()
    ) -> Batches:
        """Answers as they arrive. Replies are kept in `journal`, and looked for in `others` too."""

    def answerable(self, items: pl.DataFrame) -> pl.DataFrame:
        return items

    def prompt_hash(self, question: Question) -> str | None:
        return None

    def gave(self, stored: Mapping[Attempt, Answer], info: RunInfo) -> bool:
        """Whether it is the model that gave the answers of a run with its settings."""
        return True

    def load(self, attempts: list[Attempt]) -> None:  # noqa: B027
        """Gets ready for all of these, where a few are to be asked first."""

    def close(self) -> None:  # noqa: B027
        """Frees the model."""

    def count_tokens(self, attempts: list[Attempt]) -> dict[str, int]:
        return {}

    def attempts(self, items: pl.DataFrame) -> list[Attempt]:
        """Patient by patient, so that an engine finds each record in its prefix cache."""
        ordered = (
            with_optional_columns(items)
            .sort("stay_id", "other_stay_id", "edits", "diagnosis_id", "item_id")
            .select(items.columns)
        )
        return [
            Attempt(item_id, repeat, question, prompt_hash)
            for item_id, question in zip(ordered["item_id"], questions_of(ordered), strict=True)
            for prompt_hash in [self.prompt_hash(question)]
            for repeat in range(self.repeats)
        ]

    def past_trial(self, attempts: list[Attempt], batches: Batches, is_all: bool = True) -> Batches:
        """Holds answers back until one is valid, and stops a model whose first are all invalid.

        `is_all` is false for a shard, a part of a run.
        """
        held: list[Answered] = []
        diagnoses = min(TRIAL_DIAGNOSES, len({each.question.diagnosis_id for each in attempts}))
        with closing(batches):
            for batch in batches:
                held += batch
                if self._has_valid_turn or any(answer.answer != INVALID for _, answer in batch):
                    yield held
                    yield from batches
                    return
                # A filter's refusals come back first, and show nothing of the model.
                tried = [each.question for each, answer in held if answer.response != FILTERED]
                if (
                    len(tried) >= TRIAL_ANSWERS
                    and len({question.stay_id for question in tried}) >= TRIAL_PATIENTS
                    and len({question.diagnosis_id for question in tried}) >= diagnoses
                ):
                    raise _stopped(self, held)
        if is_all and len(held) > 1:
            raise _stopped(self, held)
        yield held


class ModelSolver(Solver):
    """Holds a conversation about each item: its question, and those that its task follows with."""

    def __init__(self, engine: Engine, prompter: Prompter, sampling: Sampling) -> None:
        self.model, self.mode, self.repeats = engine.model, prompter.mode, sampling.repeats
        self.rechecked = not engine.weights_hashed
        self._engine, self._prompter, self._sampling = engine, prompter, sampling
        self._messages = cache(prompter.messages)
        self._template = prompter.template.stored(prompter.mode)
        self._asker: Asker | None = None

    def settings(self) -> dict[str, Any]:
        settings = self._engine.identity() | self._sampling.deciding()
        settings["template"] = self._template
        # It changes how a reply is read, and not the reply.
        min_mass = self._engine.options.min_mass
        return settings | ({} if min_mass == MIN_MASS else {"min_mass": min_mass})

    def answerable(self, items: pl.DataFrame) -> pl.DataFrame:
        return self._prompter.answerable(items)

    def prompt_hash(self, question: Question) -> str:
        return self._prompter.question_hash(question, self._messages(question))

    def answer(
        self, attempts: list[Attempt], journal: Path, others: Sequence[Path] = ()
    ) -> Batches:
        self._asker = Asker(journal, others=others)
        with closing(self._asker.converse(list(map(self._conversation, attempts)))) as batches:
            for ended in batches:
                yield [(attempts[position], answer) for position, answer in ended.items()]

    def gave(self, stored: Mapping[Attempt, Answer], info: RunInfo) -> bool:
        def last_request(attempt: Attempt) -> Request:
            last = stored[attempt]
            return self._request(attempt, last.earlier_answers or (), last.earlier_responses or ())

        measured = self.mode == "score"
        samples = {key: sample_of(answer, measured=measured) for key, answer in stored.items()}
        of_each = {attempt.question.diagnosis_id: attempt for attempt in stored}.values()
        return engine_gave(self._engine, samples, last_request, info.model_dump(), of_each)

    def load(self, attempts: list[Attempt]) -> None:
        # vLLM is loaded for a context, and would load again for a longer one.
        if attempts and isinstance(self._engine, LocalEngine):
            self._engine.start(self.distinct_requests(attempts))

    def close(self) -> None:
        self._engine.close()

    def description(self) -> dict[str, Any]:
        described: dict[str, Any] = {
            "template": self._template,
            "readings_hash": self._prompter.scope.readings_hash,
            "seeds": [self._sampling.seed + repeat for repeat in range(self.repeats)],
            "options": self._engine.options.model_dump(mode="json", exclude_unset=True),
        }
        journal = self._asker and self._asker.journals.get(self._engine)
        if journal and journal.facts:
            journal.refresh()  # other shards' tokens count too
            described |= journal.facts
            decoding = described["decoding"]
            described["decoding"] = decoding | {
                name: None if f"no_{name}" in decoding else value  # the server refused it
                for name, value in self._sampling.deciding().items()
            }
            if any(entry.get("off_schema") for entry in journal.entries.values()):
                described["decoding"]["constrained"] = False
            described["tokens"] = {
                kind: sum(entry[f"{kind}_tokens"] for entry in journal.entries.values())
                for kind in ("prompt", "cached", "reply")
            }
        return described

    def count_tokens(self, attempts: list[Attempt]) -> dict[str, int]:
        """Of first prompts. The longest is sought among the longest conversations too."""
        first = self.distinct_requests(attempts)
        requests = first + [self._last_request(each) for each in attempts if each.question.item]
        if len(requests) > len(first):
            say("The total counts first turns only. The longest prompt is that of a last turn.")
        counts, prefix = self._engine.count_tokens(requests), ""
        if counts is None:
            counts = [request.characters // CHARACTERS_PER_TOKEN for request in requests]
            prefix = "estimated_"
        return {
            f"{prefix}prompt": sum(counts[: len(first)]) * self.repeats,
            f"{prefix}longest_prompt": max(counts, default=0),
        }

    def distinct_requests(self, attempts: list[Attempt]) -> list[Request]:
        """One for each first prompt, however often it is asked."""
        distinct = {attempt.prompt_hash: attempt for attempt in attempts}.values()
        return [self._request(attempt) for attempt in distinct]

    def _last_request(self, attempt: Attempt) -> Request:
        """That of its longest conversation, without what the model would write."""
        paths = (answers for answers, _ in attempt.question.later_turns())
        answers = max(paths, key=len, default=())
        return self._request(attempt, answers, [""] * len(answers))

    def _conversation(self, attempt: Attempt) -> Conversation[Answer]:
        """An answer that the task did not offer ends it, and is the item's answer."""
        question = attempt.question
        answers: list[str] = []
        responses: list[str] = []
        while True:
            reply = yield self._engine, self._request(attempt, answers, responses)
            choices = question.choices_after(answers)
            if self.mode == "score":
                answer = read_score(reply, self._engine.options.min_mass, self._lettered(choices))
            elif self.mode == "reason":
                answer = read_reason(reply, choices)
            else:
                return read_likelihood(reply)
            is_offered = answer.answer in (choices or YES_NO)
            if not is_offered or not question.follow_up([*answers, answer.answer]):
                return answer.after(answers, responses)
            self._has_valid_turn = True
            answers.append(answer.answer)
            responses.append(reply.text)

    def _lettered(self, choices: Choices) -> Choices:
        return self._prompter.lettered(choices)

    def _request(
        self, attempt: Attempt, answers: Sequence[str] = (), responses: Sequence[str] = ()
    ) -> Request:
        question = attempt.question
        if answers:
            messages = self._prompter.conversation(question, answers, responses)
        else:
            messages = self._messages(question)
        choices = self._lettered(question.choices_after(answers))
        may_decline = self._prompter.template.cannot_tell
        schema = reason_schema(choices, may_decline) if self.mode == "reason" else None
        return self._sampling.request(
            messages,
            attempt.repeat,
            schema=schema,
            words=answer_words(choices),
            continuation=self._prompter.continuation(question),
        )


def answer_table(answered: list[Answered]) -> pl.DataFrame:
    types = SCHEMAS["answers"] | {"one_sided": pl.Boolean} | OPTIONAL_ANSWER_COLUMNS
    rows = [(each.item_id, each.repeat, each.prompt_hash, *answer) for each, answer in answered]
    schema = {name: types[name] for name in (*KEY, *Answer._fields)}
    table = pl.DataFrame(rows, schema, orient="row")
    unused = [name for name in OPTIONAL_ANSWER_COLUMNS if not table[name].count()]
    return conform("answers", table.drop(unused))


def _stopped(solver: Solver, answers: list[Answered]) -> SupmimicError:
    responses = {answer.response for _, answer in answers}
    if solver.mode == "likelihood":
        cause = "Its engine gave no finite log_likelihood."
    elif responses == {None}:
        cause = "No diagnosis has training patients both with and without it. Raise split.train."
    elif responses == {FILTERED}:
        cause = "The server's content filter stopped them. Turn it off, or use another server."
    elif solver.mode == "score":
        cause = "None began with an answer. Use --mode reason, or check the model's chat template."
    else:
        cause = (
            "They were cut off, or had no clear answer. Raise --max-tokens (for a model that "
            "thinks, the option thinking_tokens), or use --mode score."
        )
    return SupmimicError(
        f"{solver.model} is stopped: its first {len(answers):,} answers were all invalid, and "
        f"would score like a guess. {cause}"
    )
