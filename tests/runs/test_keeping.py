"""`runs`, `compare` and `report --out`: a lab's daily jobs."""

import re
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import supmimic
from supmimic.cli import app
from supmimic.errors import SupmimicError
from supmimic.reports.comparison import pooled
from supmimic.reports.results import Comparison
from supmimic.store import Study, load_run, save_study
from supmimic.store.ownership import hashes_in
from tests.runs.ward import write_ward


def knows(prompts):
    return [0.9 if "Lactate: 6.5" in prompt else 0.1 for prompt in prompts]


def asked(path, **sizes):
    ward = write_ward(path, **sizes)
    supmimic.evaluate(ward, knows, name="knows")
    supmimic.evaluate(ward, "baseline/always-yes", name="yes")
    return ward


@pytest.fixture
def ward(tmp_path):
    return asked(tmp_path / "ward")


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def statuses(bench):
    return supmimic.runs_list(bench)["run", "status"].rows()


def test_a_run_is_renamed_deleted_and_restored_whole(ward):
    files = hashes_in(ward.path / "runs/knows")
    command("runs", "rename", ward.path, "knows", "my model")
    undo = command("runs", "delete", ward.path, "MY*")
    assert undo.endswith(f"supmimic runs restore {ward.path} 'my model'\n")
    supmimic.evaluate(ward, "baseline/coin", name="my model", limit=8)
    assert statuses(ward) == [("my model", "limited"), ("yes", "whole"), ("my model", "deleted")]
    with pytest.raises(SupmimicError, match="has a run 'my model' already"):
        supmimic.runs_restore(ward, "my model")
    command("runs", "restore", ward.path, "my model", "--name", "knows")
    assert hashes_in(ward.path / "runs/knows") == files
    (ward.path / "runs/yes/answers.parquet").write_text("torn")
    assert "damaged" in command("runs", "list", ward.path)


@pytest.mark.parametrize("name", ["yes", "../out", ".locks", "earlier"])
def test_a_name_that_is_taken_or_no_name_is_refused(ward, name):
    table = {"name": "t", "title": "T", "rows": [{"run": "earlier (limited)"}]}
    save_study(ward.layout.study("own"), Study(title="Own", tables=[table]))
    with pytest.raises(SupmimicError):
        supmimic.runs_rename(ward, "knows", name)
    (answers := ward.path.with_name("a.csv")).write_text(f"id,answer\n{ward.items[0, 0]},no")
    with pytest.raises(SupmimicError):
        supmimic.import_answers(ward, answers, name=name)
    assert statuses(ward) == [("knows", "whole"), ("yes", "whole")]


@pytest.mark.parametrize("name", ["baseline-coin-score", None])
def test_a_new_run_does_not_inherit_a_study_of_a_deleted_one(ward, name):
    old = supmimic.evaluate(ward, "baseline/coin").name
    table = {"name": "t", "title": "T", "rows": [{"run": old}]}
    save_study(ward.layout.study("own"), Study(title="Own", tables=[table]))
    assert supmimic.evaluate(ward, "baseline/coin", name=name).name == old
    supmimic.runs_delete(ward, old)
    if name:
        with pytest.raises(SupmimicError, match="would pass for"):
            supmimic.evaluate(ward, "baseline/coin", name=name, seed=1)
    else:
        [new] = {supmimic.evaluate(ward, "baseline/coin", seed=1).name for _ in range(2)}
        assert new.startswith(f"{old}-")
    assert supmimic.runs_restore(ward, old) == [old]


def test_compare_names_each_run_that_it_leaves_out(ward, tmp_path):
    supmimic.evaluate(ward, "baseline/coin", name="coin")
    [note] = supmimic.compare([ward, asked(tmp_path / "other", first_stay=2000)]).notes
    assert note.startswith("coin is left out")


def test_runs_are_copied_only_within_one_benchmark_and_replace_none(ward, tmp_path):
    twin = write_ward(tmp_path / "twin")
    supmimic.evaluate(twin, "baseline/coin", name="yes")
    with pytest.raises(SupmimicError, match="has a run 'yes' already"):
        supmimic.runs_copy(ward, twin)
    assert statuses(twin) == [("yes", "whole")]
    assert "Copied: knows." in command("runs", "copy", ward.path, twin.path, "--run", "knows")
    assert hashes_in(twin.path / "runs/knows") == hashes_in(ward.path / "runs/knows")
    assert supmimic.runs_copy(ward, twin, runs="knows") == []
    assert load_run(twin, "yes").info.model == "baseline/coin"
    with pytest.raises(SupmimicError, match="different benchmarks"):
        supmimic.runs_copy(ward, write_ward(tmp_path / "other", first_stay=2000))


def test_compare_subtracts_in_the_given_order_and_writes_nothing(ward, tmp_path):
    before = hashes_in(ward.path)
    [row] = supmimic.compare(ward, runs=["yes", "knows"], metric="acc_ba").table("comparisons")
    assert (row["run"], row["difference"], row["common_items"]) == ("yes", -0.5, 48)
    other = asked(tmp_path / "other", first_stay=2000, diagnoses=4)
    printed = command("compare", ward.path, other.path, "--metric", "acc_ba")
    assert re.search(r"pooled +knows +yes +112 +0.500", printed)
    assert hashes_in(ward.path) == before
    with pytest.raises(SupmimicError, match="each benchmark once"):
        supmimic.compare([ward, shutil.copytree(ward.path, tmp_path / "copy")])
    supmimic.runs_delete(other, "knows")
    supmimic.evaluate(other, knows, name="knows", template="findings")
    with pytest.raises(SupmimicError, match="'knows' are of different models, modes or views"):
        supmimic.compare([ward, other])
    supmimic.runs_delete(other, "*")
    supmimic.evaluate(other, knows, name="knows")
    supmimic.evaluate(other, "baseline/coin", name="yes")
    with pytest.raises(SupmimicError, match="different models"):
        supmimic.compare([ward, other])


@pytest.mark.parametrize("cohort", [100, 150, None])
def test_the_pooled_interval_covers_also_where_seeds_share_patients(cohort):
    random, covered = np.random.default_rng(0), []
    for _ in range(600):
        gaps = random.normal(0.05, 0.3, cohort or 300)
        seeds = [random.choice(len(gaps), 100, replace=False) for _ in range(3)]
        seeds = seeds if cohort else np.arange(300).reshape(3, 100)
        means = [gaps[each].mean() for each in seeds]
        own = [Comparison(100, mean, mean - 0.0588, mean + 0.0588) for mean in means]
        found = pooled(own, np.array([[len({*a} & {*b}) / 100 for a in seeds] for b in seeds]))
        covered.append(found.low < 0.05 < found.high)
        assert (found.p < 0.05) == (found.low > 0 or found.high < 0)
    assert 0.925 < np.mean(covered) < 0.975


def test_a_selection_goes_beside_the_whole_report(ward, tmp_path, no_figures):
    supmimic.report(ward)
    before = hashes_in(ward.path)
    selection = supmimic.report(ward, runs="yes", out=tmp_path / "paper")
    assert (set(selection.metrics["run"]), selection.viewer) == ({"yes"}, None)
    assert selection.path == tmp_path / "paper/index.html"
    supmimic.report(ward, runs="knows", out=tmp_path / "paper")
    with pytest.raises(SupmimicError, match="in the way"):
        supmimic.report(ward, out=ward.path)
    assert hashes_in(ward.path) == before
