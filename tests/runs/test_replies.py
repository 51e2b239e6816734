import pytest

from supmimic.engines import Reply
from supmimic.runs.replies import rationale, read_reason, read_score


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply("The", yes_mass=0.3, no_mass=0.1), ("yes", 0.75, 0.4, False)),
        (Reply("The", yes_mass=0.03, no_mass=0.01), ("invalid", None, 0.04, False)),
        (Reply("<think>", yes_mass=0.3, no_mass=0.1), ("invalid", None, 0.4, False)),
        (Reply("Yes", no_mass=0.18), ("yes", None, 0.18, False)),
        (Reply("No", yes_mass=0.9, no_mass=0.0), ("no", None, 0.9, False)),
        (Reply("No", yes_mass=0.25, no_mass=0.25), ("yes", 0.5, 0.5, False)),
        (Reply("No", no_mass=0.9), ("no", 0.0, 0.9, True)),
        (Reply("Yes"), ("yes", None, None, False)),
        (Reply("The"), ("invalid", None, None, False)),
    ],
)
def test_mode_score(reply, expected):
    assert read_score(reply)[:4] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "answer", "p_yes"),
    [
        ('{"rationale": "yes, at first sight", "answer": "no", "probability": 0.2}', "no", 0.2),
        ('```json\n{"Answer": "**Yes**", "Probability": "80%"}\n```', "yes", 0.8),
        ('<think>{"answer": "yes"}</think>{"answer": false, "probability": 0}', "no", 0.0),
        ('{"answer": "no", "probability": 0.9}', "no", 0.1),
        ('{"answer": "no", "probability": 0.5}', "no", 0.5),
        ('{"answer": "yes", "probability": 0.3}', "yes", 0.3),
        ('{"answer": "yes", "probability": 80}', "yes", None),
        ('{"answer": "yes", "probability": NaN}', "yes", None),
        ('{"answer": "yes", "probability": true}', "yes", None),
        ("**Yes**", "yes", None),
        ('{"answer": "maybe", "probability": 0.9}', "invalid", None),
        ('{"rationale": "the answer is yes."}', "invalid", None),
        ('{"rationale": "the answer is yes, because', "invalid", None),
        ("<think>The answer is yes.", "invalid", None),
        ("No evidence either way.", "invalid", None),
        ("", "invalid", None),
    ],
)
def test_mode_reason(text, answer, p_yes):
    assert read_reason(Reply(text))[:2] == (answer, p_yes)


def test_a_cut_off_reply_is_invalid_even_if_it_can_be_read():
    assert read_reason(Reply('{"answer": "yes"}', cut_off=True)).answer == "invalid"


def test_the_rationale_leaves_out_thinking_and_json():
    assert rationale('<think>hm</think>{"rationale": "High lactate.", "answer": "yes"}') == (
        "High lactate."
    )
    assert rationale("<think>hm</think>High lactate. Answer: yes") == "High lactate. Answer: yes"
