"""Invalid answers tie, and ties score 0.5. A run that has little else gets no score."""

import json

import polars as pl
import pytest

import supmimic
from supmimic.reports import print_scores
from supmimic.reports.results import Entry, Results
from supmimic.store import Study
from supmimic.studies.audit.pairs import model_table
from supmimic.studies.sweep import score_cells
from tests.reports.made_up import add_run, make_benchmark, make_tables, with_reasoning_tasks


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    tables = with_reasoning_tasks(make_tables(diagnoses=4))
    return make_benchmark(tmp_path_factory.mktemp("invalid") / "bench", tables)


def answers(bench, invalid):
    right = pl.when("label").then(pl.lit("yes")).otherwise(pl.lit("no"))
    return bench.items.select(
        "item_id",
        repeat=0,
        answer=pl.when(invalid).then(pl.lit("invalid")).otherwise(right),
        p_yes=pl.when(~invalid).then(pl.col("label").cast(float)),
        mass=None,
        response=None,
        prompt_hash=None,
    )


ROW = pl.int_range(pl.len())
INVALID = {"all": ROW >= 0, "most": ROW % 10 > 0, "headline": pl.col("task") == "differential"}


@pytest.mark.usefixtures("no_figures")
@pytest.mark.slow
def test_no_page_or_table_gives_it_a_score_or_a_rank(bench, capsys):
    runs = [add_run(bench, name, answers(bench, rule)) for name, rule in INVALID.items()]
    add_run(bench, "imported", answers(bench, INVALID["all"]), mode="imported")
    add_run(bench, "some", answers(bench, ROW % 10 == 0))
    report = supmimic.report(bench)
    metrics = json.loads((bench.layout.report / "metrics.json").read_text())

    ranks = {name: run["rank"] for name, run in metrics["status"].items()}
    assert ranks == dict.fromkeys([*INVALID, "imported"]) | {"some": 1}
    for name in [*INVALID, "imported"]:
        assert metrics["status"][name]["caveats"] == ["mostly invalid"]
        assert {score["value"] for score in metrics["runs"][name].values()} == {None}
    assert report.path.read_text().count("answers are invalid: cut off") == 1
    audited = model_table(bench, bench.diagnoses["diagnosis_id"].to_list()).rows
    assert [row["run"] for row in audited if row["on_all_diagnoses"] is not None] == ["some"]
    capsys.readouterr()
    print_scores(runs[:1])
    assert capsys.readouterr().out.endswith("(mostly invalid) has no scores.\n")


def test_half_of_the_answers_are_enough(bench):
    entry = Entry(add_run(bench, "some", answers(bench, ROW % 4 > 1)))
    assert not entry.caveats


def test_a_row_of_a_sweep_gets_no_score(bench):
    assert score_cells(bench.items, answers(bench, INVALID["most"])) == {
        "no_scores": "mostly invalid"
    }


def test_a_study_s_row_of_such_a_run_follows_the_report_s_labels(bench):
    add_run(bench, "all", answers(bench, INVALID["all"]))
    study = Study(title="Audit", tables=[model_table(bench, [])])
    shown = Results(bench, runs="all", labels={"all": "Mute"}).in_study(study)
    assert [row["run"] for row in shown.table("models")] == ["Mute (mostly invalid)"]
