import gzip
import json
import traceback

import polars as pl
import pytest

import supmimic
from supmimic import SupmimicError
from supmimic.runs.scores import point_metrics
from supmimic.store import load_run
from tests.runs.ward import oracle, write_benchmark
from tests.servers import serve


@pytest.fixture
def ids(ward):
    return ward.items["item_id"].to_list()


@pytest.fixture
def imported(ward, tmp_path):
    def run(*lines, name="mine.csv", **options):
        (tmp_path / name).write_text("\n".join(lines))
        return supmimic.import_answers(ward, tmp_path / name, **options)

    return run


@pytest.mark.parametrize(
    ("answer", "probability", "expected"),
    [
        ("Yes ", "0.8", ("yes", 0.8)),
        ("N", "0,25", ("no", 0.25)),
        ("TRUE", "80%", ("yes", 0.8)),
        ("0", "NA", ("no", None)),
        ("1.0", "9e-1", ("yes", 0.9)),
        ("**No**, the lactate is normal.", "", ("no", None)),
        ('{"answer": "yes"}', "", ("yes", None)),
        ("", "0.5", ("yes", 0.5)),
        ("", "", ("invalid", None)),
        ("unsure", "0.9", ("invalid", 0.9)),
    ],
)
def test_answers_as_people_write_them(imported, ids, answer, probability, expected):
    run = imported("Item ID;Prediction;Probability", f"{ids[0].upper()};{answer};{probability}")
    assert run.answers.select("item_id", "answer", "p_yes").rows() == [(ids[0], *expected)]


def test_a_whole_run_scores_as_worked_by_hand(imported, ward, ids):
    run = imported(*(f'{{"item_id": "{id}", "answer": true}}' for id in ids), name="yes.jsonl")
    metrics = point_metrics(ward.items, load_run(ward, "yes").answers)
    assert not run.partial
    assert (metrics["balanced_score"], metrics["pdra_ddt"], metrics["pdra_dct"]) == (0.5, 0, 1)


def test_unknown_repeated_and_missing_items_are_reported(imported, ids, capsys):
    agreeing, disagreeing = [f"{ids[0]},yes", f"{ids[0]},Y"], [f"{ids[1]},yes", f"{ids[1]},no"]
    run = imported("item_id,answer", *agreeing, *disagreeing, f"{ids[2]},no", "1.2E+15,no", ",no")
    said = capsys.readouterr().err
    assert dict(run.answers.select("item_id", "answer").rows()) == {ids[0]: "yes", ids[2]: "no"}
    assert run.partial
    assert "unknown items, left out: 2, such as row 7, 8." in said
    assert "counted once where they agree: 2," in said
    assert f"disagree, left out: 1, such as {ids[1]}" in said
    assert "left out of the run: dct, dct_control." in said
    assert "partial: 22," in said


def test_repeats_are_counted_from_zero(imported, ids):
    run = imported("item_id,answer,epoch", f"{ids[0]},yes,1", f"{ids[0]},no,2", "total,,")
    assert run.answers.select("repeat", "answer").rows() == [(0, "yes"), (1, "no")]
    assert run.info.repeats == 2


@pytest.mark.parametrize("name", ["probability", "p_yes"])
def test_a_probability_that_may_be_a_confidence_is_a_question(imported, ids, name):
    lines = [f"item_id,answer,{name}", f"{ids[0]},no,0.75", f"{ids[1]},yes,0.75", f"{ids[2]},?,0.9"]
    with pytest.raises(SupmimicError, match=f"--confidence-column {name}.*--p-yes-column {name}"):
        imported(*lines)
    for option, of_no in ("confidence_column", 0.25), ("p_yes_column", 0.75):
        p_yes = dict(imported(*lines, **{option: name}).answers["item_id", "p_yes"].rows())
        assert (p_yes[ids[0]], p_yes[ids[1]]) == (of_no, 0.75)


def test_a_sampled_answer_may_go_against_its_p_yes(imported, ids):
    rows = [f"{id},no,{p_yes}" for id, p_yes in zip(ids, (0.1, 0.2, 0.6), strict=False)]
    assert imported("item_id,answer,p_yes", *rows).answers["p_yes"].max() == 0.6
    with pytest.raises(SupmimicError, match="--confidence-column"):
        imported("item_id,answer,probability", *rows)


def test_a_broken_row_is_named_by_its_number_alone(imported, ids, capsys):
    imported("item_id,answer", f"{ids[0]},no", "Lactate: 6.5 mmol/L,so yes")
    said = capsys.readouterr().err
    assert "such as row 3." in said
    assert "lactate" not in said.lower()


def test_a_library_s_error_quotes_no_record(imported, ids, monkeypatch):
    monkeypatch.setattr("supmimic.interop.answers._answers_in", lambda cells, _: cells.cast(int))
    record = "Lactate"
    with pytest.raises(SupmimicError, match=r"mine.csv: InvalidOperationError in answers") as error:
        imported("item_id,answer", f"{ids[0]},{record}")
    assert record not in "".join(traceback.format_exception(error.value))


def corrected(ward):
    """The same items under the same ids, after a unit was corrected."""
    columns = ward.columns.with_columns(pl.col("unit").replace("mmol/L", "mg/dL"))
    return write_benchmark(ward.path, ward.tables | {"columns": columns})


@pytest.mark.parametrize(
    ("template", "mode"), [(None, "score"), ("paper", "reason"), ("findings", "score")]
)
def test_answers_to_an_earlier_build_s_prompts_are_refused(ward, tmp_path, template, mode):
    out = supmimic.export(ward, "parquet", tmp_path / "out", template=template, mode=mode)
    wrapped = "<user>" + pl.col("prompt").str.replace_all("\n", "\r\n") + "</user>"
    rows = pl.read_parquet(out / "items.parquet").with_columns(prompt=wrapped, answer=pl.lit("no"))
    rows.write_csv(file := tmp_path / "mine.csv")
    assert not supmimic.import_answers(ward, file).partial
    rebuilt = corrected(ward)
    with pytest.raises(SupmimicError, match=r"row \d+: its prompt is not the one"):
        supmimic.import_answers(rebuilt, file, name="stale")
    assert not ward.layout.run("stale").exists()
    assert not supmimic.import_answers(rebuilt, file, prompt_column="none").partial


def test_prompts_of_an_own_template_are_checked_with_it(ward, tmp_path):
    (own := tmp_path / "own.txt").write_text("{record}\nHas the patient {diagnosis}?")
    out = supmimic.export(ward, "parquet", tmp_path / "out", template=own)
    rows = pl.read_parquet(out / "items.parquet").select("item_id", "prompt", p_yes=0.5)
    rows.write_csv(file := tmp_path / "mine.csv")
    with pytest.raises(SupmimicError, match="--template"):
        supmimic.import_answers(ward, file)
    assert not supmimic.import_answers(ward, file, template=own).partial


@pytest.mark.slow
def test_a_run_s_own_answers_are_checked_by_their_prompt_hash(ward):
    with serve(oracle) as server:
        supmimic.evaluate(ward, "openai/any", name="first", base_url=server.url)
    file, options = ward.layout.run("first") / "answers.parquet", {"answer_column": "answer"}
    assert not supmimic.import_answers(ward, file, **options).partial
    with pytest.raises(SupmimicError, match="its prompt is not the one"):
        supmimic.import_answers(corrected(ward), file, **options)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{id},yes,80,", "row 2: the probability"),
        ("{id},yes,high,", "row 2: the probability"),
        ("{id},yes,,first", "row 2: the repeat"),
        ("other,yes,,", "answers no item"),
        ("", "answers no item"),
    ],
)
def test_a_refusal_stores_nothing(imported, ward, ids, row, cause):
    with pytest.raises(SupmimicError, match=cause):
        imported("item_id,answer,p_yes,repeat", row.format(id=ids[0]))
    assert not ward.layout.run("mine").exists()


def test_no_earlier_run_is_lost(imported, ward, ids):
    imported("item_id,answer", f"{ids[0]},yes")
    assert imported("item_id,answer", f"{ids[0]},no").answers["answer"].to_list() == ["no"]
    assert len(list(ward.layout.earlier_runs.glob("mine-*/answers.parquet"))) == 1

    supmimic.evaluate(ward, "baseline/coin", name="coin")
    with pytest.raises(SupmimicError, match="another --name"):
        imported("item_id,answer", f"{ids[0]},no", name="coin.csv")


def truth_and(ward, other):
    rows = ward.items.select("item_id", "label").rows()
    return [f"{id},{'yes' if label else 'no'},{other}" for id, label in rows]


@pytest.mark.parametrize(
    ("name", "cell"),
    [("prediction", "yes"), ("y_pred", "1"), ("Model output", "Yes. It fits."), ("gpt4", "yes")],
)
def test_two_columns_that_could_be_the_answers_are_a_question(imported, ward, name, cell):
    lines = [f"item_id,answer,{name}", *truth_and(ward, cell)]
    with pytest.raises(SupmimicError, match=f"answer or {name}.*--answer-column"):
        imported(*lines)
    assert set(imported(*lines, answer_column=name).answers["answer"]) == {"yes"}


def test_the_truth_beside_a_probability_is_a_question(imported, ward):
    lines = ["item_id,answer,p_yes", *truth_and(ward, 0.9)]
    with pytest.raises(SupmimicError, match="--answer-column none"):
        imported(*lines)
    assert set(imported(*lines, answer_column="none").answers["answer"]) == {"yes"}


def test_answers_that_all_equal_the_truth_are_a_question(imported, ward):
    lines = ["item_id,answer,reasoning", *truth_and(ward, "It fits.")]
    with pytest.raises(SupmimicError, match="may be the truth"):
        imported(*lines)
    assert not imported(*lines, answer_column="answer").partial


def test_a_column_named_as_the_truth_or_one_that_agrees_is_no_question(imported, ward, capsys):
    run = imported("item_id,target,prediction,response", *truth_and(ward, "no,No. It does not."))
    assert set(run.answers["answer"]) == {"no"}
    assert capsys.readouterr().err.splitlines() == [
        "From mine.csv, took item_id, prediction as answer.",
        "  Left out: target, response.",
    ]


def test_probabilities_alone_are_answers(imported, ids):
    run = imported("item_id,p_yes", f"{ids[0]},0.7", f"{ids[1]},0.2")
    assert dict(run.answers.select("item_id", "answer").rows()) == {ids[0]: "yes", ids[1]: "no"}


def test_two_probabilities_or_two_models_are_refused(imported, ids):
    with pytest.raises(SupmimicError, match="--p-yes-column"):
        imported("item_id,prob,p", f"{ids[0]},0.7,0.1")
    with pytest.raises(SupmimicError, match="several models"):
        imported("item_id,answer,model", f"{ids[0]},yes,a", f"{ids[0]},no,b")


def test_a_log_of_lm_eval_needs_no_columns_named_and_has_its_prompts_checked(ward, tmp_path):
    out = supmimic.export(ward, "lm-eval", tmp_path / "out")
    doc = pl.read_parquet(out / "items.parquet").row(0, named=True)
    outcome = {"item_id": doc["item_id"], "answer": "no", "p_yes": 0.25, "repeat": 0}
    log = tmp_path / "samples_supmimic_1.jsonl.gz"
    log.write_bytes(gzip.compress(json.dumps({"doc": doc, "balanced_score": outcome}).encode()))
    run = supmimic.import_answers(ward, log)
    assert run.name == "samples_supmimic_1"
    assert run.answers["item_id", "answer", "p_yes"].rows() == [(doc["item_id"], "no", 0.25)]
    with pytest.raises(SupmimicError, match="its prompt is not the one"):
        supmimic.import_answers(corrected(ward), log)
