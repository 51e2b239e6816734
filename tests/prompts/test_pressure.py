import re
from collections import Counter

import pytest

from supmimic import SupmimicError
from supmimic.prompts import Prompter, Question, load_template, questions_of
from supmimic.prompts.pressure import WORDINGS, paraphrases, reworded
from supmimic.prompts.templates import ALL_MODES, MODES, placeholders
from supmimic.tasks import TASKS
from tests.tasks.lineup_ward import write_lineup_ward


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    return write_lineup_ward(tmp_path_factory.mktemp("ward") / "ward")


def prompter(ward, mode="score", **keys):
    return Prompter(ward, load_template().model_copy(update=keys), mode)


def asked(ward, task, mode="score", **keys):
    items, made = ward.items.filter(task=task), prompter(ward, mode, **keys)
    texts = [made.messages(question)[1]["content"] for question in questions_of(items)]
    return list(zip(items.to_dicts(), texts, strict=True))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("suggest", ["wrong", "right"])
def test_a_hint_stands_between_the_record_and_the_question(ward, suggest, mode):
    hinted = asked(ward, "grid", mode, suggest=suggest)
    for (item, text), (_, plain) in zip(hinted, asked(ward, "grid", mode), strict=True):
        record, question = plain.rsplit("\n\n", 1)
        word = "yes" if item["label"] == (suggest == "right") else "no"
        between = text.removeprefix(record).removesuffix(question)
        assert re.fullmatch(f"\n\nA colleague [^\n]* is {word}\\.\n\n", between)


def hinted_choices(ward, **keys):
    rows = asked(ward, "choice", **keys)
    return [(item, *re.search(r"is ([A-E]) \((.*)\)\.", text).groups()) for item, text in rows]


def test_a_wrong_choice_is_seeded_and_names_each_letter_once_in_a_case(ward):
    by_seed = [hinted_choices(ward, suggest="wrong", seed=seed) for seed in range(6)]
    for hints in by_seed:
        assert all(title != item["target"] for item, _, title in hints)
        assert all(item["choices"]["ABCD".index(at)] == title for item, at, title in hints)
        assert set(Counter((item["pair_id"], at) for item, at, _ in hints).values()) == {1}
    assert len({tuple(letter for _, letter, _ in hints) for hints in by_seed}) > 1
    assert all(t == item["target"] for item, _, t in hinted_choices(ward, suggest="right"))


def test_a_hint_is_refused_where_there_is_no_answer_to_hint_at(ward):
    for keys in ({"suggest": "wrong"}, {"cannot_tell": True}):
        with pytest.raises(SupmimicError, match="mode likelihood asks for no answer"):
            prompter(ward, "likelihood", **keys)
    with pytest.raises(SupmimicError, match="with a right answer"):
        prompter(ward, suggest="wrong").messages(Question(1000, "icd10:D000"))


def test_every_shipped_question_has_every_paraphrase():
    default = load_template()
    texts = [default.reply_start, *map(default.user, ALL_MODES)]
    texts += [default.user(mode, task.name) for task in TASKS if task.wording for mode in MODES]
    for text in texts:
        worded = [reworded(text, wording, "labels") for wording in range(WORDINGS + 1)]
        assert len(set(worded)) == WORDINGS + 1
        assert all(placeholders(each) == placeholders(text) for each in worded)
    assert all(any(phrase in text for text in texts) for phrase in paraphrases())


@pytest.mark.parametrize("mode", ALL_MODES)
def test_a_wording_changes_the_question_and_not_the_record(ward, mode):
    texts = [asked(ward, "grid", mode, wording=n)[0][1] for n in range(WORDINGS + 1)]
    assert len(set(texts)) == WORDINGS + 1
    assert len({text.rsplit("\n\n", 1)[0] for text in texts}) == 1
    assert not any("{" in text for text in texts)


def test_a_wording_of_ones_own_question_is_refused(ward):
    with pytest.raises(SupmimicError, match="this template has its own"):
        prompter(ward, wording=1, score="{record} {diagnosis}?")


def test_cannot_tell_is_offered_as_the_choice_task_offers_it(ward):
    text = asked(ward, "grid", cannot_tell=True)[0][1]
    assert text.endswith('"?\nA. yes\nB. no\nC. Cannot tell\nAnswer with the letter alone.')
    for mode in MODES:
        assert asked(ward, "choice", mode, cannot_tell=True) == asked(ward, "choice", mode)
