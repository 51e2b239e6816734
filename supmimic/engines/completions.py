"""Reads a server's chat completion as a reply."""

import json
import math
from dataclasses import replace
from typing import Any

from supmimic.engines.base import FILTERED, Reply
from supmimic.engines.final_answer import answer_masses
from supmimic.errors import SupmimicError

# Rounding in a 16-bit server stays well within these.
MAX_LOGPROB = 0.01
MAX_TOTAL_PROBABILITY = 1.1
LEAST_REMAINDER = 1e-6  # what the listed tokens leave of 1 is lost in rounding below this

FILTERED_REPLY = Reply(FILTERED, cut_off=True)


def reply_in(completion: dict[str, Any], body: dict[str, Any]) -> Reply | None:
    """The answer to `body`. None where the server made no token, which says nothing of a model."""
    choice = completion["choices"][0]
    message, ending = choice["message"], choice.get("finish_reason")
    if ending == "content_filter":
        return FILTERED_REPLY
    text = message.get("content") or message.get("refusal") or ""
    if not isinstance(text, str) or ending in ("abort", "error"):
        raise ValueError("the reply was given up")
    usage = completion.get("usage") or {}
    thinking = message.get("reasoning") or message.get("reasoning_content") or ""
    if not text.strip() and ending == "stop" and "response_format" in body and _is_object(thinking):
        # The schema bound from the first token, so the server never saw the thinking end.
        text = thinking
    elif thinking or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
        text = f"<think>{thinking}</think>{text}"
    tokens = (choice.get("logprobs") or {}).get("content") or []
    made = usage.get("completion_tokens")
    if not (text or tokens or made) and (made == 0 or message.get("content") is None):
        return None

    scored = "logprobs" in body
    prompt = int(usage.get("prompt_tokens") or 0)
    cached = int(
        (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        or (completion.get("timings") or {}).get("cache_n")  # llama.cpp
        or 0
    )
    return replace(
        with_probabilities(text, tokens[0] if tokens and scored else None),
        cut_off=not scored and ending == "length",
        prompt_tokens=prompt + cached if cached > prompt else prompt,  # some count them apart
        cached_tokens=cached,
        reply_tokens=int(made or 0),
    )


def with_probabilities(text: str, token: dict[str, Any] | None) -> Reply:
    """`token` is the reply's first, with its `logprob` and `top_logprobs`."""
    if not token:
        return Reply(text)
    entries = list(token.get("top_logprobs") or [])
    # Some servers list only the tokens that they did not choose.
    if "token" in token and all(each["token"] != token["token"] for each in entries):
        entries.append(token)
    found = [(each["token"], each["logprob"]) for each in entries if each["logprob"] is not None]
    listed = [math.exp(min(value, 0)) for _, value in found if not math.isnan(value)]
    if any(value > MAX_LOGPROB for _, value in found) or sum(listed) > MAX_TOTAL_PROBABILITY:
        raise SupmimicError(
            "The server's log-probabilities add up to more than certainty, so they are something "
            "else, such as probabilities or logits. Update it or change its settings (vLLM: "
            "--logprobs-mode raw_logprobs), or use --mode reason."
        )
    yes, no = answer_masses(found)
    unlisted = min([max(1 - sum(listed), LEAST_REMAINDER), *filter(None, listed)])
    return Reply(text, yes_mass=yes, no_mass=no, unlisted_mass=unlisted)


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text, strict=False), dict)
    except (ValueError, RecursionError):
        return False
