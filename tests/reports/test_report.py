import csv
import json
import re
import subprocess
import sys
from urllib.parse import unquote

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as sklearn
from typer.testing import CliRunner

import supmimic
from supmimic.cli import app
from supmimic.runs.scores import diagnosis_scores, point_metrics, score
from supmimic.store import load_run
from supmimic.tasks.suite import MAIN_METRICS
from tests.reports.made_up import HOSTILE, add_run, make_benchmark, make_tables
from tests.stats.synthetic import Model, answers


@pytest.fixture(scope="module")
def stored(written):
    return json.loads(written.path.with_name("metrics.json").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_metrics_json_has_every_metric_with_its_interval(restricted, written, stored):
    run = load_run(restricted, "strong")
    expected = {name: each._asdict() for name, each in score(run.items, run.answers).items()}
    assert stored["runs"]["strong"] == expected
    assert set(MAIN_METRICS) <= expected.keys()
    tidy = written.metrics.filter(run="strong", metric="srs").drop("run", "metric")
    assert tidy.to_dicts() == [{"status": "whole", **expected["srs"]}]


@pytest.mark.slow
def test_limited_partial_and_hard_runs_are_labelled_and_never_ranked(written, stored):
    board = written.table("leaderboard")
    assert board.select("rank", "run").rows() == [
        (1, "strong"),
        (2, HOSTILE),
        (3, "always-yes"),
        (None, "killed (partial)"),
        (None, "short (limited)"),
    ]
    assert board["balanced_score"][-1] == 1
    assert written.table("hard_sets")["run"].item() == "hard (hard set, selected on this model)"
    status = {"rank": None, "caveats": ["partial"], "doubts": [], "items": 381}
    assert stored["status"]["killed"] == status


@pytest.mark.slow
def test_the_findings_say_what_the_numbers_support(written):
    text = " ".join(written.findings)
    assert "strong has the highest balanced score" in text
    assert f"ahead of {HOSTILE}" in text
    assert "lean towards no (sick recall is below healthy recall) for strong" in text
    assert "short (limited) answered 96 of 384 items and is not ranked" in text


@pytest.mark.slow
def test_runs_are_compared_on_common_items_with_holms_correction(restricted, written):
    table = written.table("comparisons")
    row = table.filter(run="strong", against="short (limited)").row(0, named=True)
    own = point_metrics(restricted.items[:96], load_run(restricted, "strong").answers)
    assert (row["common_items"], row["difference"]) == (
        96,
        pytest.approx(own["balanced_score"] - 1),
    )
    assert table.height == 10
    assert table["p_holm"].min() == pytest.approx(10 * table["p"].min())


@pytest.mark.slow
def test_every_metric_is_given_at_each_threshold(restricted, stored):
    run, rules = load_run(restricted, "strong"), stored["thresholds"]["strong"]
    assert list(rules) == ["half", "eer_held_out", "eer_in_sample", "chosen"]
    rows = run.items.join(run.answers, on="item_id").filter("label")
    for rule in ("half", "eer_in_sample", "chosen"):
        recall = (rows["p_yes"] >= rules[rule]["threshold"]).mean()
        assert rules[rule]["metrics"]["sick_recall"]["value"] == pytest.approx(recall)
        assert rules[rule]["metrics"].keys() == stored["runs"]["strong"].keys()
    assert rules["chosen"]["threshold"] == 0.3
    assert list(stored["thresholds"]["always-yes"]) == ["half", "chosen"]


@pytest.mark.slow
def test_breakdowns_equal_direct_calculations(restricted, written):
    run = load_run(restricted, "strong")
    rows = run.items.join(run.answers, on="item_id").join(restricted.attributes, on="stay_id")
    rows = rows.with_columns(wrong=(pl.col("answer") == "yes") != pl.col("label"))

    women = written.table("groups").filter(run="strong", group="F").row(0, named=True)
    truth, said, p_yes = rows.filter(sex="F").select("label", pl.col("answer") == "yes", "p_yes")
    assert women["sick_recall"] == pytest.approx(sklearn.recall_score(truth, said))
    assert women["balanced_accuracy"] == pytest.approx(sklearn.balanced_accuracy_score(truth, said))
    assert women["auc"] == pytest.approx(sklearn.roc_auc_score(truth, p_yes))
    assert women["patients"] == rows.filter(sex="F")["stay_id"].n_unique()
    sides = rows.partition_by("label")
    phis = [np.corrcoef(side["sex"] == "F", side["wrong"])[0, 1] for side in sides]
    assert written.table("group_association")["Sex"][0] == pytest.approx(np.hypot(*phis) / 2**0.5)

    scores = diagnosis_scores(run.items, run.answers).join(restricted.diagnoses, on="diagnosis_id")
    expected = stats.f_oneway(*(each["acc_ddt"] for each in scores.partition_by("chapter")))
    tested = written.table("chapter_anova").filter(run="strong", task="DDT")
    assert tested.select("f", "p").row(0) == pytest.approx(tuple(expected))

    pairs = rows.filter(task="dct").group_by("distance", "repeat").agg(pl.col("wrong").any())
    nearest = pairs.sort("distance").head(2 * 10)  # 10 of 48 pairs, in two repeats
    band = written.table("distance").filter(run="strong", task="DCT").row(0, named=True)
    assert band["both_right"] == pytest.approx(1 - nearest["wrong"].mean())
    assert band["mean_distance"] == pytest.approx(nearest["distance"].mean())


@pytest.mark.slow
def test_every_figure_and_table_is_a_file_that_the_page_links(written):
    folder, page = written.path.parent, written.path.read_text(encoding="utf-8")
    linked = {unquote(link) for link in re.findall(r'<a href="([^#"]+)"', page)}
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.*")}
    assert linked == files - {"index.html"}
    assert {"methods.md", "studies/audit/groups.svg", "studies/audit/groups.tex"} <= linked
    for kind, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        found = [path.read_bytes().startswith(start) for path in folder.glob(f"figures/*.{kind}")]
        assert found == [True] * 14
    assert "Of another build" not in page
    ids = re.findall(r' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))


@pytest.mark.slow
def test_each_run_leads_the_next_by_the_difference_of_their_scores(written):
    leads, board = written.table("leads"), written.table("leaderboard")
    assert leads.select("run", "next_run").rows() == [("strong", HOSTILE), (HOSTILE, "always-yes")]
    assert list(leads["lead"]) == pytest.approx(list(-board["balanced_score"].diff()[1:3]))
    tests = leads.join(
        written.table("comparisons"), left_on=["run", "next_run"], right_on=["run", "against"]
    )
    assert list(tests["could_be_chance"]) == list(tests["p_holm_right"] >= 0.05)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.slow
def test_a_diagnosis_gives_the_items_behind_each_score(tmp_path):
    """Four cases of each kind. Repeats add none, and the killed run lacks the last three items."""
    benchmark = make_benchmark(tmp_path / "bench", make_tables(diagnoses=4), data_class="open")
    once = answers(benchmark.items, 1)
    add_run(
        benchmark, "strong", pl.concat([once, once.with_columns(pl.col("repeat") + 1)]), repeats=2
    )
    add_run(benchmark, "killed", once[:-3])
    counts = supmimic.report(benchmark).table("diagnoses")
    names = ("balanced_score_n", "sick_recall_n", "healthy_recall_n", "auc_n", "acc_ba_n")
    assert counts.filter(run="strong").select(names).row(-1) == (32, 16, 16, 32, 8)
    assert counts.filter(run="killed (partial)").select(names).row(-1) == (29, 15, 14, 29, 8)


@pytest.mark.slow
def test_a_negative_setting_is_a_number_in_csv(written):
    assert "window.start_hours,-6.0" in (written.path.parent / "tables/build.csv").read_text()


@pytest.mark.slow
def test_a_name_stays_text_in_csv_and_latex(written):
    tables = written.path.with_name("tables")
    with (tables / "leaderboard.csv").open(encoding="utf-8") as file:
        assert [row["run"] for row in csv.DictReader(file)][1] == f"'{HOSTILE}"
    latex = (tables / "leaderboard.tex").read_text(encoding="utf-8")
    latex = latex.replace(r"\allowbreak{}", "")
    assert all(text in latex for text in (r"hit=1\textgreater{}\$\_", "{[}red]", "(U+6A21)"))


@pytest.mark.slow
def test_an_imported_benchmark_of_the_papers_kind(tmp_path):
    """No attributes, rankings, funnels, chapters or distances, and one class in BA and DCT."""
    full = make_tables(diagnoses=3)
    items = full["items"].filter(pl.col("label") | (pl.col("task") == "ddt"))
    tables = {name: full[name] for name in ("columns", "features")} | {
        "items": items.with_columns(distance=None),
        "diagnoses": full["diagnoses"].with_columns(chapter=None, positives=None, title=None),
    }
    benchmark = make_benchmark(tmp_path / "bench", tables)
    add_run(benchmark, "model", Model().answer(np.random.default_rng(0), items))
    add_run(benchmark, "words only", answers(items, 1).with_columns(p_yes=None), mode="imported")
    add_run(benchmark, "just begun", answers(items, 1).clear())
    written = supmimic.report(benchmark)
    board = written.table("leaderboard")
    assert board.columns[2] == "srs"
    assert board["run"].to_list() == ["model", "words only", "just begun (partial)"]
    assert "Every yes-or-no answer was yes for words only." in written.findings
    assert written.table("curves")["task"].unique().to_list() == ["DDT"]
    assert "Simulated patients" in written.path.read_text(encoding="utf-8")
    assert "Simulated patients" in (written.path.parent / "tables" / "leaderboard.tex").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_run_of_one_item_is_reported(tmp_path):
    tables = make_tables(diagnoses=2)
    nothing = dict.fromkeys(tables["attributes"].columns[1:])
    tables["attributes"] = tables["attributes"].with_columns(**nothing)
    benchmark = make_benchmark(tmp_path / "bench", tables, data_class="restricted")
    one = benchmark.items[:1]
    add_run(benchmark, "one", answers(one, 0.9), one, limit=1)
    board = supmimic.report(benchmark).table("leaderboard")
    assert board.select("balanced_score", "acc_ba").row(0) == (None, 1)


@pytest.mark.slow
def test_a_report_replaces_the_last_one_only_when_it_is_whole(tmp_path, monkeypatch):
    benchmark = make_benchmark(tmp_path / "bench")
    first = supmimic.report(benchmark).path.read_text(encoding="utf-8")
    assert "no runs yet" in first
    add_run(benchmark, "model", answers(benchmark.items, 1))

    def fill_the_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("supmimic.reports.figures.draw_report", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        supmimic.report(benchmark)
    assert (benchmark.layout.report / "index.html").read_text(encoding="utf-8") == first


@pytest.mark.parametrize("threshold", [-0.1, 45, float("nan")])
def test_a_threshold_must_be_a_probability(restricted, threshold):
    with pytest.raises(supmimic.SupmimicError, match="from 0 to 1"):
        supmimic.report(restricted, threshold=threshold)


@pytest.mark.usefixtures("no_figures")
def test_the_command_prints_the_ranking_and_says_what_it_wrote(tmp_path):
    benchmark = make_benchmark(tmp_path / "bench")
    add_run(benchmark, "[red]yes", answers(benchmark.items, 1))
    printed = (
        CliRunner().invoke(app, ["report", str(benchmark.path)], catch_exceptions=False).stdout
    )
    assert all(name in printed for name in ("Balanced score", "[red]yes", "0.500 [0.500, 0.500]"))
    assert str(benchmark.layout.report / "index.html") in printed


@pytest.mark.slow
def test_printing_scores_does_not_load_matplotlib():
    check = "import sys, supmimic.reports; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
