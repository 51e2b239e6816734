"""What a build gives when no flag is given."""

import polars as pl
import pytest
from typer.testing import CliRunner

import supmimic
from supmimic.cli import app
from supmimic.settings import load_settings
from supmimic.store import load_runs
from supmimic.tasks import tasks_without_items
from supmimic.tasks.core import CONTROL
from tests.benchmark.conftest import QUICK

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_figures")]


@pytest.mark.parametrize(
    ("folder", "floor", "diagnoses"), [("mimic-iv-demo", 5, 69), ("eicu-demo", 30, 40)]
)
def test_an_open_demo_builds_and_sickness_earns_nothing(
    data_folder, tmp_path, folder, floor, diagnoses
):
    words = ["build", str(data_folder(folder)), "--out", str(tmp_path), "--set=ranking.trees=2"]
    assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    built = supmimic.open_benchmark(tmp_path)
    assert (built.manifest.protocol, built.manifest.data_class) == ("reasoning", "open")
    assert (built.settings.diagnoses.min_positives, built.diagnoses.height) == (floor, diagnoses)
    assert built.items["task"].n_unique() == 9

    codes = built.labels.group_by("stay_id").len()
    sicker = (
        built.items.drop_nulls("label")
        .join(codes, on="stay_id")
        .select("item_id", p_yes=pl.col("len") / (pl.col("len") + pl.col("len").median()))
    )
    sicker.write_csv(tmp_path / "codes.csv")
    supmimic.import_answers(built, tmp_path / "codes.csv")
    scores = dict(supmimic.report(built).metrics["metric", "value"].rows())
    assert scores["grid_order"] == scores["contrast_order"] == 0.5
    assert scores["differential_order"] == scores["balanced_score"] == pytest.approx(0.5)


def test_too_few_diagnoses_to_share_get_the_other_tasks(source, out, capsys):
    # The last build reuses its stages.
    for few in [{"diagnoses.include": "sepsis,septic_shock"}, *[{"diagnoses.count": 1}] * 2]:
        built = supmimic.build(source, out, overrides=QUICK | few)
        said = capsys.readouterr().err
        assert "too few diagnoses to share patients" in said
        assert "The task differential has no items" in said
        core = {"ba", "ddt", "dct", "dct_control"}
        assert set(built.items["task"]) == core | {"counterfactual", "contrast"}
        assert built.settings.pairs.order == "sample"
    supmimic.evaluate(built, "baseline/coin")
    report = supmimic.report(built)
    assert "Patients are not shared" in report.path.read_text()
    assert "no items for: Grid, Choice, Differential" in report.path.read_text()
    assert "with changes to" in report.methods.read_text()


def test_a_folder_gets_its_runs_back_under_its_own_protocol(source, out, capsys):
    supmimic.evaluate(out, "baseline/coin", name="coin")
    other = supmimic.build(source, out, overrides=QUICK | {"tasks": "ba"})
    assert (other.manifest.protocol, load_runs(other)) == ("reasoning", [])
    assert "--protocol strict" in capsys.readouterr().err
    again = supmimic.build(source, out, protocol="strict", overrides=QUICK)
    assert [run.name for run in load_runs(again)] == ["coin"]


def test_a_headline_without_an_interval_is_not_held_against_chance(source, out):
    few = {"diagnoses.count": 2, "tasks": "ba,ddt,dct,dct_control,differential"}
    built = supmimic.build(source, out, overrides=QUICK | few)
    supmimic.evaluate(built, lambda prompts: [len(each) % 7 / 7 for each in prompts])
    assert any(
        "too few diagnoses for an interval" in each for each in supmimic.report(built).findings
    )


def test_findings_add_nothing_to_the_overlap_of_a_sweep(source, out):
    overrides = QUICK | {"tasks": "ddt,counterfactual"}
    built = supmimic.build(source, out, overrides=overrides)
    [row] = supmimic.sweep(built, {"tasks": ["counterfactual"]}).table("tasks")
    assert row["overlap"] == 0


def test_a_control_that_the_protocol_does_not_want_is_not_missed(first_build):
    items = first_build.items.remove(task="dct_control")
    assert tasks_without_items(load_settings("paper"), items) == []
    assert tasks_without_items(load_settings("strict"), items) == [CONTROL]
