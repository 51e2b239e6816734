"""What a reply says: which choice, or none, and with what probability."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from supmimic.engines import YES_NO, Reply, answer_word, final_json, final_text
from supmimic.engines.final_answer import Schema, declines, object_schema, opens_thinking
from supmimic.engines.options import MIN_MASS
from supmimic.prompts.questions import OR_CANNOT_TELL, Choices, answer_words
from supmimic.stats.grading import CANNOT_TELL, INVALID, UNSTATED


class Answer(NamedTuple):
    """A row of a run's answers, less its key."""

    answer: str
    p_yes: float | None = None
    mass: float | None = None
    one_sided: bool = False
    response: str | None = None
    probabilities: Sequence[float | None] | None = None  # of choices other than yes and no
    earlier_answers: Sequence[str] | None = None  # to the turns before the last
    earlier_responses: Sequence[str] | None = None
    log_likelihood: float | None = None  # of the diagnosis's name

    def after(self, answers: list[str], responses: list[str]) -> "Answer":
        """As the last of a conversation that began with these."""
        return (
            self._replace(earlier_answers=answers, earlier_responses=responses) if answers else self
        )


def reason_schema(choices: Choices = None, may_decline: bool = False) -> Schema:
    """The rationale comes first, so that the answer can depend on it."""
    words = OR_CANNOT_TELL if may_decline and not choices else answer_words(choices)
    return object_schema(
        rationale={"type": "string"},
        answer={"type": "string", "enum": list(words)},
        probability={"type": "number", "minimum": 0, "maximum": 1},
    )


REASON_SCHEMA = reason_schema()


def from_probabilities(probabilities: Sequence[float], choices: Choices = None) -> Answer:
    """The likeliest choice, or the first of those that tie."""
    if not choices:
        return Answer("yes" if probabilities[0] >= 0.5 else "no", probabilities[0])
    answer = choices[probabilities.index(max(probabilities))]
    if tuple(choices) == OR_CANNOT_TELL and answer != CANNOT_TELL:
        yes, _, undecided = probabilities
        return Answer(answer, yes + undecided / 2, probabilities=probabilities)
    return Answer(answer, probabilities=probabilities)


def read_score(reply: Reply, min_mass: float = MIN_MASS, choices: Choices = None) -> Answer:
    """The likeliest choice, even where the likeliest token is none of them.

    Probabilities are not the answer's if they leave out the reply's own word, give all words
    next to nothing, or are those of a thought's first token. Then the text alone counts. So it
    does where the model declines in its own words.
    """
    words, masses, found = answer_words(choices), reply.masses, reply.probabilities
    word, thinks = _first_token(reply.text, words)
    mass = reply.mass if tuple(masses) == words else None  # an engine may know no letters
    if (
        thinks
        or word == CANNOT_TELL
        or not (found and mass and mass >= min_mass and masses.get(word, mass))
    ):
        return Answer(_choice(word, choices), None, mass, response=reply.text)
    likeliest = from_probabilities(found, choices)
    return likeliest._replace(mass=mass, one_sided=reply.one_sided, response=reply.text)


def read_likelihood(reply: Reply) -> Answer:
    if (found := reply.log_likelihood) is None or not math.isfinite(found):
        return Answer(INVALID)
    return Answer(UNSTATED, log_likelihood=found)


def read_reason(reply: Reply, choices: Choices = None) -> Answer:
    if reply.cut_off:
        return Answer(INVALID, response=reply.text)
    fields, words = _fields(reply.text), answer_words(choices)
    if not fields and "{" not in final_text(reply.text):  # prose, and not broken JSON
        return Answer(_choice(_word(reply.text, words), choices), response=reply.text)
    stated = fields.get("answer")
    word = _word(YES_NO[not stated] if isinstance(stated, bool) else str(stated), words)
    p = None if word in (INVALID, CANNOT_TELL) else _probability(fields.get("probability"))
    if choices:  # it says nothing of the choices that it did not take
        each = None if p is None else [p if other == word else None for other in words]
        return Answer(_choice(word, choices), response=reply.text, probabilities=each)
    if word == "no" and p is not None and p > 0.5:  # its confidence in the no
        p = round(1 - p, 12)  # so that it ties with the same number as P(yes)
    return Answer(word, p, response=reply.text)


def stated_probability(response: str) -> float | None:
    return _probability(_fields(response).get("probability"))


def rationale(response: str) -> str:
    """The reasons in a response of mode `reason`: its JSON's rationale, or else its final text."""
    stated = _fields(response).get("rationale")
    return stated if isinstance(stated, str) else final_text(response)


@lru_cache(maxsize=1024)  # a model's replies are the same few
def _first_token(text: str, words: tuple[str, ...]) -> tuple[str, bool]:
    return _word(text, words), opens_thinking(text)


def _word(text: str, words: tuple[str, ...]) -> str:
    """A model may decline whether or not it was offered to. An answer beside that counts."""
    word = answer_word(text, words)
    return CANNOT_TELL if word == INVALID and declines(text) else word


def _choice(word: str, choices: Choices) -> str:
    return dict(zip(answer_words(choices), choices or YES_NO, strict=True)).get(word, word)


def _fields(text: str) -> dict[str, Any]:
    return {name.strip().lower(): value for name, value in (final_json(text) or {}).items()}


def _probability(stated: Any) -> float | None:
    """From 0.8, "0.8" or "80%". A bare 80 could be on any scale, and gives none."""
    text = str(stated).strip()
    try:
        value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return value if 0 <= value <= 1 else None
