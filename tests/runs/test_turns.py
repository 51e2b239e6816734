"""Choices and follow-ups, through the loop."""

import numpy as np
import polars as pl
import pytest

import supmimic
from supmimic.prompts import Prompter, questions_of
from supmimic.stats.grading import grade, right_share_at
from supmimic.store import publish, writing
from supmimic.tasks import TASKS, Item, Task, Turn, item_table
from tests.servers import Completion, prompt_of, scored, serve

COLOURS = ["red", "green", "blue"]


class Colour(Task):
    """Asks for a colour, and after green whether the model is sure."""

    name, label, size, description = "colour", "Colour", 1, "A colour."
    wording, objection = "{record}\n\nWhich colour?", "Sure?"

    def follow_up(self, item, answers):
        return Turn(self.objection) if list(answers) == ["green"] else None


@pytest.fixture
def coloured(ward):
    TASKS.append(Colour())
    stays = ward.features["stay_id"]
    items = [
        Item(f"x{stay}", "colour", "icd10:D000", stay, "red" if stay % 2 else True, choices=COLOURS)
        for stay in stays
    ]
    with writing(ward.path) as layout:
        yield publish(layout, ward.manifest, ward.tables | {"items": item_table(items)})
    TASKS.pop()


def script(body):
    """Red in an odd bed, and otherwise green and then yes. Its likeliest token is no answer."""
    if len(body["messages"]) > 2:
        return scored(0.8)
    is_odd = int(prompt_of(body).split("Bed: ")[1][:4]) % 2
    letters = {"A": 0.2, " A": 0.1, "B": 0.1} if is_odd else {"A": 0.1, "B": 0.3}
    return Completion("The", {"The": 0.4, "a": 0.1, "C": 0.1} | letters, "length")


def evaluate(bench, server, **settings):
    return supmimic.evaluate(bench, "openai/a", base_url=server.url, name="a", **settings)


def test_an_answer_is_the_likeliest_choice_of_its_last_turn(coloured):
    with serve(script) as server:
        answers = evaluate(coloured, server).answers
    green, red = answers.head(2).to_dicts()
    assert (red["answer"], red["p_yes"], red["earlier_answers"]) == ("red", None, None)
    assert (*red["probabilities"], red["mass"]) == pytest.approx((0.6, 0.2, 0.2, 0.5))
    assert (green["answer"], green["earlier_answers"]) == ("yes", ["green"])
    assert green["p_yes"] == pytest.approx(0.8)
    _, question, said, objection = (each["content"] for each in server.bodies[-1]["messages"])
    assert question.endswith("colour?\nA. red\nB. green\nC. blue\nAnswer with the letter alone.")
    assert (said, objection) == ("B", "Sure?\nAnswer yes or no.")


def test_a_run_that_is_cut_off_between_turns_asks_only_the_rest(coloured, hashed):
    with serve(lambda body: 401 if len(body["messages"]) > 2 else script(body)) as server:
        with pytest.raises(supmimic.SupmimicError, match="401"):
            evaluate(coloured, server)
        server.script, server.calls = script, 0
        run = evaluate(coloured, server)
    assert (server.calls, run.partial) == (8, False)


def test_a_reworded_follow_up_is_asked_again(coloured, hashed, monkeypatch):
    with serve(script) as server:
        evaluate(coloured, server)
        server.calls = 0
        monkeypatch.setattr(Colour, "objection", "Really?")
        evaluate(coloured, server)
    assert server.calls == 8
    assert "Really?" in prompt_of(server.bodies[-1])


def test_a_reworded_turn_behind_later_choices_changes_the_prompts_hash(coloured, monkeypatch):
    def hashed(wording):
        turns = {("blue",): Turn("Sure?"), ("blue", "no"): Turn(wording)}
        monkeypatch.setattr(Colour, "follow_up", lambda _, item, said: turns.get(tuple(said)))
        return Prompter(coloured).question_hash(questions_of(coloured.items)[0], [])

    assert hashed("Why?") == hashed("Why?") != hashed("Why not?")


def test_no_threshold_moves_an_answer_that_follows_another(coloured):
    with serve(script) as server:
        [graded] = grade(coloured.items, evaluate(coloured, server).answers)
    assert graded.answers["right"].all()  # a yes with 0.8, or red
    assert graded.at(0.9).answers["right"].all()
    assert right_share_at(graded.answers, np.array([0.1, 0.9])).tolist() == [1, 1]


def test_another_model_is_told_by_its_later_turns(coloured):
    with serve(script) as server:
        first = evaluate(coloured, server)
        assert evaluate(coloured, server).answers.equals(first.answers)
        server.script = lambda body: scored(0.1) if len(body["messages"]) > 2 else script(body)
        with pytest.raises(supmimic.SupmimicError, match="did not repeat"):
            evaluate(coloured, server)


def test_an_invalid_answer_ends_its_conversation(coloured):
    def stumbles(body):
        return "Purple" if "Bed: 1000" in prompt_of(body) else script(body)

    with serve(stumbles) as server:
        answers = evaluate(coloured, server).answers
    assert answers.filter(answer="invalid")["item_id"].to_list() == ["x1000"]
    assert sum(len(body["messages"]) > 2 for body in server.bodies) == 7


def test_a_task_that_never_ends_is_stopped(coloured, monkeypatch):
    monkeypatch.setattr(Colour, "follow_up", lambda *_: Turn("Sure?"))
    with pytest.raises(supmimic.SupmimicError, match="within 50 turns"):
        supmimic.evaluate(coloured, "baseline/coin")


def test_baselines_guess_among_the_choices_and_classifiers_do_not(coloured):
    assert {*supmimic.evaluate(coloured, "baseline/always-yes").answers["answer"]} == {"red"}
    assert {*supmimic.evaluate(coloured, "baseline/always-no").answers["answer"]} == {"blue"}
    tossed = supmimic.evaluate(coloured, "baseline/coin").answers
    followed = tossed.filter(pl.col("earlier_answers").is_not_null())
    assert {*followed["answer"]} <= {"yes", "no"} <= {*tossed["answer"]} - {"green"}
    for model in ("baseline/forest", lambda prompts: [0.5] * len(prompts)):
        with pytest.raises(supmimic.SupmimicError, match="cannot answer the task colour"):
            supmimic.evaluate(coloured, model)


@pytest.mark.parametrize("choices", [["a"], ["a", "a"], ["a", "invalid"], "ab", ["a", 1]])
def test_bad_choices_are_refused(choices):
    with pytest.raises(supmimic.SupmimicError, match="2 to 20 different"):
        item_table([Item("x", "colour", "icd10:D000", 1, "a", choices=choices)])


def test_choices_in_a_later_turn_count_as_choices(coloured, monkeypatch, tmp_path):
    items = coloured.with_items(coloured.items.drop("choices", "target").with_columns(label=True))
    later = Turn("Which?", COLOURS)
    monkeypatch.setattr(Colour, "follow_up", lambda _, item, said: None if said[1:] else later)
    (tmp_path / "top.toml").write_text("top_only = true")
    with pytest.raises(supmimic.SupmimicError, match="cannot answer the task colour"):
        supmimic.evaluate(items, lambda prompts: [0.5] * len(prompts))
    with serve(script) as server, pytest.raises(supmimic.SupmimicError, match="cannot answer"):
        evaluate(items, server, template=tmp_path / "top.toml")
