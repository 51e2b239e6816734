"""Folders that released versions wrote must open, whole, in every later one."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import supmimic
from supmimic.settings import load_settings
from supmimic.store import load_runs, load_studies
from tests.servers import serve
from tests.store.formats.write import script

ARCHIVES = sorted((Path(__file__).parent / "formats").glob("*.zip"))
WHOLE = {"baseline", "baseline-forest-score", "imported", "model", "openai-other-score"}


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "stored")
    return tmp_path / "stored"


def ranked(bench):
    supmimic.report(bench)
    status = json.loads((bench / "report/metrics.json").read_text())["status"]
    return {name for name, run in status.items() if run["rank"]}


def test_every_table_run_and_study_opens(stored):
    benchmark = supmimic.open_benchmark(stored)
    written = json.loads((stored / "manifest.json").read_text())
    for file in stored.glob("*.parquet"):
        assert benchmark.table(file.stem).equals(pl.read_parquet(file))
    assert benchmark.fingerprint == written["fingerprint"]
    assert benchmark.manifest.data_class == "simulated"
    runs = {run.name: run for run in load_runs(benchmark)}
    assert {name for name, run in runs.items() if not run.partial} == WHOLE | {"limited"}
    assert (runs["partial"].partial, runs["limited"].info.limit) == (True, 6)
    assert set(runs["model"].answers["p_yes"]) == {0.75}
    assert list(load_studies(benchmark)) == ["mistakes", "sweep"]


def test_its_runs_are_ranked_beside_new_ones(stored):
    item_id = supmimic.open_benchmark(stored).items["item_id"][0]
    assert "Heart rate" in supmimic.show(stored, item_id)
    supmimic.evaluate(stored, "baseline/always-yes", name="new")
    assert ranked(stored) == WHOLE | {"new"}
    scores = json.loads((stored / "report/metrics.json").read_text())["runs"]
    recalls = [scores[name]["sick_recall"]["value"] for name in ("baseline", "model", "new")]
    assert recalls == [0, 1, 1]


def test_its_finished_runs_are_only_checked_and_its_partial_one_asks_the_rest(stored):
    before = {run.name: run.answers for run in load_runs(supmimic.open_benchmark(stored))}
    with serve(script) as server:
        for journal in stored.glob("runs/*/journal"):
            shutil.rmtree(journal)
        served = {"bench": stored, "base_url": server.url}
        finished = [
            supmimic.evaluate(stored, "baseline/forest"),
            supmimic.evaluate(model="openai/scripted", name="model", mode="reason", **served),
            supmimic.evaluate(model="openai/other", **served),
            supmimic.evaluate(model="openai/scripted", name="limited", limit=6, **served),
        ]
        assert server.calls <= 16 + 16 + 6
        assert all(run.answers.equals(before[run.name]) for run in finished)
        server.calls = 0
        resumed = supmimic.evaluate(model="openai/scripted", name="partial", **served)
    new = resumed.answers.join(before["partial"], on="item_id", how="anti")
    assert not resumed.partial
    assert 0 < server.calls - new["prompt_hash"].n_unique() <= 16
    assert not (stored / "earlier-runs").exists()


def test_its_recipe_gives_the_settings_that_it_was_built_with(stored):
    built = supmimic.open_benchmark(stored).settings
    assert load_settings(stored / "recipe" / "protocol.toml", patients=120) == built


def test_its_recipe_verifies(stored):
    assert supmimic.verify(stored, stored / "recipe").same
