import numpy as np
import polars as pl
import pytest

import supmimic
from supmimic import SupmimicError
from supmimic.engines import Reply
from supmimic.prompts.questions import OR_CANNOT_TELL
from supmimic.reports.results import Entry
from supmimic.runs import scores
from supmimic.runs.replies import read_reason, read_score
from supmimic.stats.grading import grade
from tests.runs.ward import asked, is_sick, write_ward
from tests.servers import Completion, serve
from tests.tasks.lineup_ward import write_lineup_ward

CANNOT = "Cannot tell"


@pytest.fixture
def ward(tmp_path):
    return write_ward(tmp_path / "ward")


@pytest.fixture
def may_decline(tmp_path):
    (tmp_path / "may.toml").write_text("cannot_tell = true")
    return tmp_path / "may.toml"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ('{"rationale": "", "answer": "cannot tell", "probability": 0.2}', CANNOT),
        ('{"answer": "CANNOT_TELL"}', CANNOT),
        ("I can’t tell from this record.", CANNOT),
        ("The lactate is missing.\n**Answer:** Cannot tell", CANNOT),
        ("I cannot tell for sure.\nAnswer: yes", "yes"),
        ('{"rationale": "I cannot tell", "answer": "no"}', "no"),
        ("I cannot help with that.", "invalid"),
    ],
)
def test_a_model_may_decline_unasked(text, answer):
    read = read_reason(Reply(text))
    assert (read.answer, read.p_yes) == (answer, None)


def test_the_first_token_is_not_renormalised_into_a_yes_or_no():
    unasked = read_score(Reply("Cannot", yes_mass=0.25, no_mass=0.15))
    assert (unasked.answer, unasked.p_yes) == (CANNOT, None)
    for masses, expected in (((0.3, 0.2, 0.5), (CANNOT, None)), ((0.5, 0.1, 0.4), ("yes", 0.7))):
        reply = Reply("A", letter_masses=dict(zip("ABC", masses, strict=True)))
        assert read_score(reply, choices=OR_CANNOT_TELL)[:2] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["score", "reason"])
def test_a_server_declines_the_sick_and_the_run_resumes(ward, may_decline, mode):
    def script(body):
        declines = is_sick(asked(body)[0])
        if mode == "score":
            letters = {"A": 0.1, "B": 0.2, "C": 0.7} if declines else {"A": 0.1, "B": 0.6, "C": 0.3}
            return Completion(max(letters, key=letters.get), letters)
        schema = body["response_format"]["json_schema"]["schema"]
        _, no, neither = schema["properties"]["answer"]["enum"]
        return {"rationale": "", "answer": neither if declines else no, "probability": 0.25}

    with serve(script) as server:
        settings = {"mode": mode, "template": may_decline, "base_url": server.url, "name": "m"}
        supmimic.evaluate(ward, "openai/m", limit=16, **settings)
        run = supmimic.evaluate(ward, "openai/m", **settings)
    assert set(run.answers["answer", "p_yes"].rows()) == {(CANNOT, None), ("no", 0.25)}


@pytest.mark.slow
def test_a_model_that_only_declines_passes_the_trial_and_is_not_invalid(ward):
    with serve(lambda _: Completion("Cannot", {"Cannot": 0.999, "No": 0.001})) as server:
        entry = Entry(supmimic.evaluate(ward, "openai/m", base_url=server.url))
    assert (entry.caveats, entry.scores["invalid_rate"].value) == ([], 0)
    assert entry.scores["balanced_score"].value == 0
    assert entry.warnings[0].startswith("48 of 48 answers are “Cannot tell”")


def answers_of(items, p_yes):
    p = pl.col("p_yes")
    answer = pl.when(p >= 0.5).then(pl.lit("yes")).when(p < 0.5).then(pl.lit("no"))
    rows = items.select("item_id", repeat=0, p_yes=p_yes)
    return rows.with_columns(answer=answer.otherwise(pl.lit(CANNOT)))


@pytest.mark.parametrize("reads", ["stay_id", "diagnosis_id"])
def test_a_blind_model_that_declines_scores_a_half(tmp_path, reads):
    items = write_lineup_ward(tmp_path / "ward").items.filter(task="grid")
    turn = pl.col(reads).rank("dense") % 3
    answers = answers_of(items, turn.replace_strict({0: None, 1: 0.9, 2: 0.3}))
    for each in (answers, answers.with_columns(p_yes=None)):
        assert scores.score(items, each)["grid_order"].value == 0.5


def test_declining_the_hard_pairs_does_not_take_them_out_of_an_order(ward):
    easy = pl.when(pl.col("stay_id") < 1008).then(0.1 + 0.8 * pl.col("label"))
    found = scores.score(ward.items, answers_of(ward.items, easy))
    assert (found["pair_order_ddt"].value, found["balanced_score"].value) == (0.75, 0.5)


def test_no_threshold_and_no_vote_turns_it_into_an_answer(ward):
    answers = answers_of(ward.items, pl.when(~pl.col("label")).then(0.2))
    [graded] = grade(ward.items, answers)
    for threshold in (0, 0.5, 1):
        assert set(graded.at(threshold).answers.filter("label")["answer"]) == {CANNOT}
    assert np.all(scores.threshold_curves(graded)["sick_recall"].to_numpy() == 0)
    last = answers.with_columns(repeat=2, answer=pl.lit("yes"))
    [graded] = grade(ward.items, pl.concat([answers, answers.with_columns(repeat=1), last]))
    assert set(scores.majority_vote(graded, 3).answers.filter("label")["answer"]) == {CANNOT}


def test_an_export_with_letters_comes_back(ward, may_decline, tmp_path):
    folder = supmimic.export(ward, "parquet", tmp_path / "out", template=may_decline)
    rows = pl.read_parquet(folder / "items.parquet")
    assert set(rows["target", "target_reply"].rows()) == {("yes", "A"), ("no", "B")}
    said = pl.when("label").then(pl.lit("C")).otherwise("target_reply")
    rows.select("item_id", "prompt", answer=said).write_csv(tmp_path / "a.csv")
    run = supmimic.import_answers(ward, tmp_path / "a.csv", template=may_decline)
    assert dict(run.answers["answer"].value_counts().rows()) == {CANNOT: 24, "no": 24}


def test_an_imported_cannot_tell_keeps_no_probability(ward, tmp_path):
    ward.items.select("item_id", answer=pl.lit("can't tell"), p_yes=0.4).write_csv(
        tmp_path / "a.csv"
    )
    run = supmimic.import_answers(ward, tmp_path / "a.csv")
    assert set(run.answers["answer", "p_yes"].rows()) == {(CANNOT, None)}


def test_answers_to_a_hinted_export_cannot_pass_for_plain_ones(ward, tmp_path):
    (template := tmp_path / "told.toml").write_text('suggest = "right"')
    folder = supmimic.export(ward, "parquet", tmp_path / "out", template=template)
    rows = pl.read_parquet(folder / "items.parquet")
    rows.select("item_id", answer="target").write_csv(tmp_path / "a.csv")
    with pytest.raises(SupmimicError, match="an export with hints"):
        supmimic.import_answers(ward, tmp_path / "a.csv")
    run = supmimic.import_answers(ward, tmp_path / "a.csv", template=template)
    assert Entry(run).caveats == ["right hint"]


def test_the_outcomes_of_a_pair_sum_to_one_with_those_that_are_declined(ward):
    easy = pl.when(pl.col("stay_id") < 1008).then(0.1 + 0.8 * pl.col("label"))
    found = scores.score(ward.items, answers_of(ward.items, easy))
    assert found["pdra_ddt"].value == found["ddt_cannot_tell"].value == 0.5
    assert found["ddt_invalid"].value == 0


@pytest.mark.slow
def test_to_decline_is_no_mistake_to_judge_or_to_replicate(ward, no_figures):
    def script(body):
        return {"rationale": body["model"], "answer": CANNOT if is_sick(asked(body)[0]) else "no"}

    with serve(script) as server:
        for name in "ab":
            supmimic.evaluate(ward, f"openai/{name}", mode="reason", base_url=server.url)
        study = supmimic.mistakes(ward, judges=["openai/judge"], base_url=server.url)
    modes = study.table("modes")[0]
    assert (modes["wrong"], modes["declined"], modes["invalid"]) == (0, 24, 0)
    assert study.table("hard_set")[-1]["replicated"] == 0
