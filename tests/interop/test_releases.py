import json
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import supmimic
from supmimic import SupmimicError
from supmimic.cli import app
from supmimic.interop.exports import next_step
from supmimic.store import save_run
from tests.runs.ward import write_ward

SECRETS = ["/home/ann", "10.1.2.3", "sk-zebra"]


def answer(bench, folder, name="sheet"):
    items = supmimic.open_benchmark(bench).items
    p_yes = (pl.col("item_id").hash() % 100 / 150 + pl.col("label") / 4).fill_null(0.5)
    items.select("item_id", p_yes=p_yes).write_csv(folder / "sheet.csv")
    return supmimic.import_answers(bench, folder / "sheet.csv", name=name)


@pytest.fixture(scope="module")
def whole(split_benchmark, tmp_path_factory):
    """With two runs that differ only in what must stay private."""
    folder = tmp_path_factory.mktemp("whole")
    whole = supmimic.open_benchmark(shutil.copytree(split_benchmark.path, folder / "bench"))
    run = answer(whole, folder)
    for wording, name in enumerate(["sheet", "<b>|other"]):
        private = {
            "model": f"hf//home/ann/{wording}/tuned",
            "template": {"wording": wording},
            "options": {"api_key": "sk-zebra", "tokenizer": "/home/ann/words"},
            "decoding": {"base_url": "http://10.1.2.3/v1", "temperature": 0.5},
        }
        save_run(whole, name, run.info.model_copy(update=private), run.answers, run.items)
    return whole


@pytest.fixture(scope="module")
def release(whole, tmp_path_factory):
    """It has been moved. Read only."""
    out = supmimic.export(whole, "release", tmp_path_factory.mktemp("first") / "out")
    return out.rename(tmp_path_factory.mktemp("moved") / "release")


@pytest.mark.slow
def test_it_scores_as_the_benchmark_does(whole, release, tmp_path, no_figures):
    reports = []
    for name, folder in {"whole": whole.path, "release": release}.items():
        copy = shutil.copytree(folder, tmp_path / name)
        answer(copy, tmp_path, "later")
        report = supmimic.report(copy).path.parent
        texts = [report / "metrics.json", report / "methods.md", *report.glob("tables/*.csv")]
        reports.append({file.name: file.read_text() for file in texts})
    assert reports[0] == reports[1]
    later = json.loads(reports[1]["metrics.json"])["runs"]["later"]["auc"]
    assert 0.5 < later["low"] < later["high"] < 1


@pytest.mark.slow
def test_it_verifies_until_a_table_changes(whole, release, simulated_benchmark, tmp_path):
    assert supmimic.verify(release, release).same
    assert supmimic.verify(whole, release).same
    assert not supmimic.verify(simulated_benchmark, release).same
    copy = shutil.copytree(release, tmp_path / "copy")
    whole.items.with_columns(~pl.col("label")).write_parquet(copy / "items.parquet")
    with pytest.raises(SupmimicError, match="has changed"):
        supmimic.verify(copy, release)


@pytest.mark.slow
def test_it_holds_nothing_private_and_nobody_else(whole, release):
    shown = {*whole.items["stay_id"], *whole.items["other_stay_id"].drop_nulls()}
    assert shown < set(whole.table("splits").filter(split="test")["stay_id"])
    assert set(pl.read_parquet(release / "features.parquet")["stay_id"]) == shown
    for file in filter(lambda path: path.is_file(), release.rglob("*")):
        if file.suffix == ".parquet":
            table = pl.read_parquet(file)
            assert set(table.get_column("stay_id", default=[])) <= shown
        text = table.write_json() if file.suffix == ".parquet" else file.read_text()
        assert not [each for each in (*SECRETS, str(whole.path.parents[1])) if each in text], file
    assert not (release / ".gitignore").exists()


@pytest.mark.slow
def test_nothing_learns_from_its_few_patients(release, tmp_path):
    copy = shutil.copytree(release, tmp_path / "copy")
    with pytest.raises(SupmimicError, match="is a release"):
        supmimic.evaluate(copy, "baseline/forest")


@pytest.mark.slow
def test_datasets_loads_it_by_its_card(whole, release, tmp_path):
    datasets, hub = map(pytest.importorskip, ("datasets", "huggingface_hub"))
    rows = datasets.load_dataset(str(release), cache_dir=str(tmp_path))["test"].to_polars()
    assert set(rows["item_id"]) == set(whole.items.remove(task="workup")["item_id"])
    card = hub.DatasetCard.load(release / "README.md")
    [canary] = set(rows["canary"])
    assert card.data.license == "unknown"  # of imported tables
    for said in (canary, "| left out |", "**Grid order**, on which chance is 0.5", "| sheet |"):
        assert said in card.text
    assert "<b>" not in card.text


@pytest.mark.slow
def test_the_headline_is_of_a_task_that_the_harnesses_ask(whole, tmp_path):
    out = supmimic.export(whole, "release", tmp_path / "out", mode="reason")
    card = (out / "README.md").read_text()
    assert "| Grid | left out |" in card
    assert "The headline is **Choice accuracy**, on which chance is 0.25" in card


def test_the_canary_follows_the_benchmark(ward, tmp_path):
    def canary(bench, **options):
        out = supmimic.export(bench, "release", tmp_path / "out", **options)
        return pl.read_parquet(out / "prompts.parquet")["canary"].unique().item()

    assert (
        canary(ward)
        == canary(ward, mode="reason")
        != canary(write_ward(tmp_path / "b", diagnoses=2))
    )


def test_no_export_replaces_the_release_that_it_reads(ward, tmp_path):
    release = supmimic.export(ward, "release", tmp_path / "out")
    with pytest.raises(SupmimicError, match="another --out"):
        supmimic.export(release, "jsonl", release)
    assert supmimic.verify(release, release).same


def test_restricted_data_is_pointed_to_the_recipe(restricted_ward, tmp_path):
    with pytest.raises(SupmimicError, match="--format recipe"):
        supmimic.export(restricted_ward, "release", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_open_demo_keeps_its_credit_and_its_readings(demo_source, tmp_path):
    few = {"diagnoses.count": 2, "ranking.trees": 2}
    whole = supmimic.build(demo_source, tmp_path / "bench", protocol="demo", overrides=few)
    out = supmimic.export(whole, "release", tmp_path / "out")
    card = (out / "README.md").read_text()
    assert all(each in card for each in ("license: odbl", "doi:10.13026/dp1f-ex47", "2608.29582"))
    assert supmimic.open_benchmark(out).manifest.data_class == "open"
    assert set(pl.read_parquet(out / "readings.parquet")["stay_id"]) == set(whole.items["stay_id"])
    (template := tmp_path / "timeline.toml").write_text('style = "timeline"')
    for item_id in whole.items["item_id"][::5]:
        ours, theirs = (supmimic.show(each, item_id, template=template) for each in (whole, out))
        assert ours == theirs


@pytest.mark.slow
def test_the_printed_commands_bring_both_tools_answers_back(tmp_path, monkeypatch, no_figures):
    inspect = pytest.importorskip("inspect_ai._cli.main").inspect
    lm_eval = pytest.importorskip("lm_eval.__main__").cli_evaluate
    from tests.engines.checkpoints import ANSWERING, save_checkpoint

    save_checkpoint(tmp_path / "tiny", ANSWERING, context=2048)
    monkeypatch.chdir(
        supmimic.export(
            write_ward(tmp_path / "b", diagnoses=1, per_task=1), "release", tmp_path / "o"
        )
    )
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    # Indexing the tool's own tasks takes ten seconds.
    monkeypatch.setattr("lm_eval.tasks._index.TaskIndex._iter_yaml_files", _only_ours)
    name = "first"
    for line in next_step("release", Path(), Path()).splitlines():
        name = "second" if "lm-evaluation-harness" in line else name
        line = line.replace("NAME", name).replace("MODEL", str(tmp_path / "tiny"))
        words = [
            str(next(Path().glob(w))) if "*" in w else w for w in shlex.split(line, comments=True)
        ]
        if words[:1] == ["inspect"]:
            inspect(words[1:], standalone_mode=False)
        elif words[:1] == ["lm_eval"]:
            monkeypatch.setattr("sys.argv", words)
            lm_eval()
        elif words:
            assert CliRunner().invoke(app, words[1:]).exit_code == 0
    assert set(json.loads(Path("report/metrics.json").read_text())["runs"]) == {"first", "second"}
    p_yes = pl.read_parquet("runs/second/answers.parquet")["p_yes"].to_list()
    assert p_yes == pytest.approx([0.2 / 0.26] * 8, abs=0.01)  # of Yes and No


def _only_ours(*arguments):
    return arguments[-1].glob("supmimic.yaml")
