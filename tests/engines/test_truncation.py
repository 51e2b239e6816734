import os

import pytest

from supmimic.engines.base import Request
from supmimic.errors import SupmimicError
from tests.engines.questions import SCHEMA, ask, opened, request
from tests.servers import Completion, prompt_of, scored, serve

MODEL = "openai/any"
LONG = [request("x" * 3000 + ending) for ending in ("Sepsis?", "Shock?", "Gout?")]


def without_the_cached():
    seen = [""]

    def count(tokens, body):
        prompt = prompt_of(body)
        cached = max(len(os.path.commonprefix([prompt, other])) for other in seen)  # noqa: RUF071
        seen.append(prompt)
        return max(1, tokens - cached // 3)

    return count


@pytest.mark.parametrize("context", [64, 990])
@pytest.mark.parametrize("hides_cached", [False, True])
def test_a_server_that_cuts_the_longest_prompt_stops_the_run(context, hides_cached):
    with serve(lambda body: scored(0.5), context=context) as server:
        server.count = without_the_cached() if hides_cached else server.count
        with pytest.raises(SupmimicError, match="truncates prompts: it read only"):
            ask(MODEL, LONG, base_url=server.url)
    assert server.calls == 1


def test_a_cut_prompt_is_named_and_not_the_odd_reply_that_it_causes():
    odd = Completion("The", {"The": 0.97, "Yes": 0.02, "No": 0.01})
    stops = pytest.raises(SupmimicError, match="truncates prompts")
    with serve(lambda body: odd, context=64) as server, stops:
        ask(MODEL, LONG, base_url=server.url)


def conversation(turns, roles):
    turn = [{"role": "user", "content": "x" * 900}, {"role": "assistant", "content": "Go on."}]
    opening = [{"role": role, "content": "Be brief."} for role in roles]
    return Request([*opening, *turn * turns, {"role": "user", "content": "So?"}], max_tokens=9)


def without_the_earliest_turns(tokens, body):
    sizes = [(each["role"], len(each["content"]) // 3) for each in body["messages"]]
    turns = [size for role, size in sizes if role in ("user", "assistant")]
    system = sum(size for _, size in sizes) - sum(turns)
    while system + sum(turns) > 800 and len(turns) > 1:
        turns.pop(0)
    return system + sum(turns)


@pytest.mark.parametrize("roles", [["system"], ["developer"], ["system", "developer"]])
def test_a_conversation_that_outgrows_the_context_stops_the_run(roles):
    with serve(lambda body: "Yes.") as server:
        server.count = without_the_earliest_turns
        with opened(MODEL, data_class="restricted", base_url=server.url) as engine:
            engine.start([conversation(1, roles)])
            assert len(list(engine.stream([conversation(2, roles)]))) == 1
            with pytest.raises(SupmimicError, match="truncates prompts"):
                list(engine.stream([conversation(3, roles)]))


def test_a_reply_that_outgrows_the_context_stops_the_run():
    asked, reply = [request("x" * 3000, max_tokens=400)], Completion("Yes.", reply_tokens=300)
    with serve(lambda body: reply, context=1304) as server:
        assert ask(MODEL, asked, base_url=server.url)[0].prompt_tokens == 1004
        server.context = 1100
        with pytest.raises(SupmimicError, match=r"context of 1,100 tokens.* took 1,304"):
            ask(MODEL, asked, base_url=server.url)


def test_a_prompt_that_just_fits_is_not_taken_for_a_cut_one():
    with serve(lambda body: scored(0.5), context=1005) as server:
        assert ask(MODEL, [request("x" * 3000)], base_url=server.url)[0].prompt_tokens == 1004


def test_a_context_that_shrinks_after_the_trial_stops_the_run():
    def script(body):
        server.context = 50 if server.calls > 1 else 5000
        return scored(0.5)

    with serve(script) as server, pytest.raises(SupmimicError, match="read only 50 tokens"):
        ask(MODEL, LONG, base_url=server.url)


def test_a_shorter_prompt_with_more_tokens_is_probed_too():
    with serve(lambda body: scored(0.5)) as server:
        server.count = lambda tokens, body: min(tokens + prompt_of(body).count("7"), 1500)
        with pytest.raises(SupmimicError, match="read only 1,500 tokens"):
            ask(MODEL, [*LONG, request("7" * 2000)], base_url=server.url)


@pytest.mark.parametrize(
    ("counter", "blind"),
    [
        (without_the_cached, False),
        (lambda: lambda tokens, body: tokens + 90 * ("response_format" in body), False),
        (lambda: lambda tokens, body: len(prompt_of(body).split()), False),
        (lambda: lambda tokens, body: 1, True),
        (lambda: lambda tokens, body: 0, True),
        (lambda: lambda tokens, body: tokens // 500 * 500 + 500, True),
    ],
    ids=["less the cached", "with the schema", "words", "constant", "none", "rounded"],
)
def test_no_way_of_counting_stops_a_run(counter, blind, capsys):
    requests = [request(r.messages[1]["content"], max_tokens=9, schema=SCHEMA) for r in LONG]
    with serve(lambda body: "{}") as server:
        server.count = counter()
        for _ in ("cold", "warm"):
            assert len(ask(MODEL, requests, base_url=server.url)) == 3
    assert ("would go unseen" in capsys.readouterr().err) == blind
