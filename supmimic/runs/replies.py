"""What a reply says: yes, no or neither, and with what probability."""

from typing import Any, NamedTuple

from supmimic.engines import Reply, final_json, final_text, yes_or_no
from supmimic.engines.final_answer import opens_thinking
from supmimic.engines.options import MIN_MASS

# The rationale comes first, so that the answer can depend on it.
REASON_SCHEMA = {
    "type": "object",
    "properties": {
        "rationale": {"type": "string"},
        "answer": {"type": "string", "enum": ["yes", "no"]},
        "probability": {"type": "number", "minimum": 0, "maximum": 1},
    },
    "required": ["rationale", "answer", "probability"],
    "additionalProperties": False,
}


class Reading(NamedTuple):
    answer: str
    p_yes: float | None = None
    mass: float | None = None
    one_sided: bool = False
    response: str | None = None


def from_probability(p_yes: float) -> Reading:
    return Reading("yes" if p_yes >= 0.5 else "no", p_yes)


def read_score(reply: Reply, min_mass: float = MIN_MASS) -> Reading:
    """The likelier word, even where the likeliest token is neither.

    Probabilities are not the answer's if they leave out the reply's own word, give both words
    next to nothing, or are those of a thought's first token. Then the text alone counts.
    """
    word = yes_or_no(reply.text)
    own = {"yes": reply.yes_mass, "no": reply.no_mass}.get(word, reply.mass)
    if reply.p_yes is None or not own or (reply.mass or 0) < min_mass or opens_thinking(reply.text):
        return Reading(word, None, reply.mass, response=reply.text)
    likelier = from_probability(reply.p_yes).answer
    return Reading(likelier, reply.p_yes, reply.mass, reply.one_sided, reply.text)


def read_reason(reply: Reply) -> Reading:
    if reply.cut_off:
        return Reading("invalid", response=reply.text)
    fields = _fields(reply.text)
    if not fields and "{" not in final_text(reply.text):  # prose, and not broken JSON
        return Reading(yes_or_no(reply.text), response=reply.text)
    stated = fields.get("answer")
    word = ("yes" if stated else "no") if isinstance(stated, bool) else yes_or_no(str(stated))
    p_yes = None if word == "invalid" else _probability(fields.get("probability"))
    if word == "no" and p_yes is not None and p_yes > 0.5:  # its confidence in the no
        p_yes = round(1 - p_yes, 12)  # so that it ties with the same number as P(yes)
    return Reading(word, p_yes, response=reply.text)


def stated_probability(response: str) -> float | None:
    return _probability(_fields(response).get("probability"))


def rationale(response: str) -> str:
    """The reasons in a response of mode `reason`: its JSON's rationale, or else its final text."""
    stated = _fields(response).get("rationale")
    return stated if isinstance(stated, str) else final_text(response)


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
