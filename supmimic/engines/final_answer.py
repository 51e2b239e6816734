"""What a model's text says: its thinking, its final answer, and whether that fits a schema."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from supmimic.engines.base import YES_NO, Reply, whole_characters
from supmimic.errors import SupmimicError

# How model families open and close their thinking.
THINKING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<unused94>": "<unused95>",  # MedGemma
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|channel|>": "<|channel|>final<|message|>",  # gpt-oss
    "## Thinking": "## Final Response",  # HuatuoGPT-o1
}
THINKING_SWITCHES = ("enable_thinking", "thinking")  # in chat templates
USE_REASON = "Use --mode reason."

# gpt-oss may name a format within its closing mark: "final <|constrain|>json<|message|>".
_FORMAT = re.compile(r"(?<=<\|channel\|>final) ?(?:<\|constrain\|>)? ?\w* ?(?=<\|message\|>)")
_OBJECT_START = re.compile(r'\{\s*"')
_DECORATION = re.compile(r"""```\w*|\\boxed|\\text|</?answer>|[*_`#"'“”{}$]""")
_BRACKETED_LETTER = re.compile(r"\(?\b([A-Z])\)")
# The word must stand alone: "No evidence of sepsis", "A patient" and "yes/no" are not answers.
_ALONE = r"(?=\s*$|\s*[.,;:!(–—]|\s+-)"
_CANNOT = r"(?:i )?(?:can ?not|can['’]?t|(?:am )?unable to)[ _]?(?:tell|say|determine|decide)\b"
# The one token of mode score is only the first word.
_DECLINING = re.compile(rf"(?:^|\banswer(?: is)?[\s:]+){_CANNOT}|^cannot$", re.MULTILINE)

Schema = dict[str, Any]


def opening_mark(text: str) -> str:
    """The mark with which the text begins by thinking, if it does."""
    return next((mark for mark in THINKING_MARKS if text.lstrip().startswith(mark)), "")


def opens_thinking(text: str) -> bool:
    return bool(opening_mark(text))


def closes_thinking(text: str) -> bool:
    return _FORMAT.sub("", text).endswith(tuple(THINKING_MARKS.values()))


def shows_thinking(text: str) -> bool:
    return final_text(text) != text.strip()


def final_text(text: str) -> str:
    """What follows the thinking. Empty if the thinking never ended."""
    _, start, end = _last_object(text)
    # An object that ends the reply is not searched: its strings may quote a mark.
    cut = len(text) if text[end:].strip("` \t\r\n") else start
    text, ending = _FORMAT.sub("", text[:cut]), text[cut:]
    for closing in THINKING_MARKS.values():
        text = text.rpartition(closing)[2]
    for opening in THINKING_MARKS:
        if opening in text:
            text, ending = text.partition(opening)[0], ""
    return (text + ending).strip()


def final_json(text: str) -> dict[str, Any] | None:
    """The last JSON object of the final answer, whatever prose or fence surrounds it."""
    found = _last_object(final_text(text))[0]
    if "\\ud" in text.lower():
        return json.loads(whole_characters(json.dumps(found, ensure_ascii=False)))
    return found


def answer_word(text: str, words: tuple[str, ...] = YES_NO) -> str:
    """The word that opens or ends the final answer, or follows "Answer:". All must agree."""
    text = _DECORATION.sub("", final_text(text))
    text = text.lower() if words == YES_NO else _BRACKETED_LETTER.sub(r"\1.", text)
    lines, word = text.strip().splitlines() or [""], f"({'|'.join(words)})"
    matches = [re.match(word + _ALONE, lines[0]), re.match(f"{word}[.!]?$", lines[-1].strip())]
    named = re.compile(rf"\b(?i:answer(?: is)?)[\s:]+{word}{_ALONE}")
    matches += [match for line in lines for match in named.finditer(line)]
    found = {match[1] for match in matches if match}
    return found.pop() if len(found) == 1 else "invalid"


def declines(text: str) -> bool:
    """Whether a line of the final answer opens with "cannot tell", or has it after "Answer:"."""
    return bool(_DECLINING.search(_DECORATION.sub("", final_text(text)).strip().lower()))


def spelled_word(token: str) -> str:
    """A token less the blanks, or a tokenizer's signs for them. Only a letter keeps its case."""
    word = token.strip(" \t\r\nĠĊĉ▁")
    return word.lower() if len(word) > 1 else word


def answer_masses(
    logprobs: Iterable[tuple[str, float]], words: tuple[str, ...] = YES_NO
) -> dict[str, float | None]:
    """The probability of each word, summed over its spellings. None if it has none."""
    masses: dict[str, float | None] = dict.fromkeys(words)
    for token, logprob in logprobs:
        if (word := spelled_word(token)) in masses and not math.isnan(logprob):
            masses[word] = (masses[word] or 0.0) + math.exp(min(logprob, 0.0))
    return masses


def object_schema(**fields: Schema) -> Schema:
    """Of a JSON object with just these fields, in this order."""
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return schema | {"additionalProperties": False}


def keys_in(text: str, schema: Schema) -> list[str]:
    """Those of the schema that the final answer has, in the order in which they were written."""
    written = (name.strip().lower() for name in final_json(text) or {})
    return [name for name in dict.fromkeys(written) if name in schema["properties"]]


def follows(text: str, schema: Schema) -> bool:
    return keys_in(text, schema) == list(schema["properties"])


def is_out_of_order(text: str, schema: Schema) -> bool:
    """Whether the schema's first key, the reasons, follows another with no thinking before."""
    reasons = next(iter(schema["properties"]))
    return reasons in keys_in(text, schema)[1:] and not shows_thinking(text)


def check_order(model: str, reply: Reply, schema: Schema | None) -> None:
    if schema and not reply.cut_off and is_out_of_order(reply.text, schema):
        raise not_held(model, schema)


def not_held(model: str, schema: Schema) -> SupmimicError:
    return SupmimicError(
        f"{model} did not write {', '.join(schema['properties'])} in that order, and could not be "
        "made to, so its answer did not follow from its reasons. Use vllm/, hf/ or a server that "
        "enforces JSON schemas. A benchmark can also be asked with --mode score."
    )


def check_first_token(model: str, trial: Reply, min_mass: float, remedy: str = "") -> None:
    """The mass catches thinking whose marks we do not know, and any other opening."""
    if opens_thinking(trial.text):
        raise cannot_score(model, remedy or USE_REASON)
    if trial.mass is not None and trial.mass < min_mass and not declines(trial.text):
        remedy = remedy or "Use --mode reason, or --option min_mass=0 to score it all the same."
        raise SupmimicError(
            f"{model} does not begin with an answer: in the trial, the answers together had "
            f"{trial.mass:.1%} of the first token's probability. It may think first, or have the "
            f"wrong chat template. {remedy}"
        )


def cannot_score(model: str, remedy: str = USE_REASON) -> SupmimicError:
    return SupmimicError(
        f"{model} thinks before it answers, and that could not be turned off, so its first token "
        f"is no answer. {remedy}"
    )


def _last_object(text: str) -> tuple[dict[str, Any] | None, int, int]:
    """With where it starts and ends: both at the text's end, if there is none."""
    decoder = json.JSONDecoder(strict=False)  # models put bare line breaks in strings
    nothing = None, len(text), len(text)
    found: tuple[dict[str, Any] | None, int, int] = nothing
    position = 0
    while start := _OBJECT_START.search(text, position):
        try:
            content, position = decoder.raw_decode(text, start.start())
            found = content, start.start(), position
        except json.JSONDecodeError as error:
            # An earlier object was a draft of this one, and an inner one only a part of it.
            found, position = nothing, max(error.pos, start.end())
        except (RecursionError, ValueError):
            return nothing
    return found
