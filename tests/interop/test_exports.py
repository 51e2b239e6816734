import json
import stat

import polars as pl
import pytest
from typer.testing import CliRunner

import supmimic
from supmimic import SupmimicError
from supmimic.cli import app


@pytest.mark.slow
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_datasets_loads_every_item_with_its_exact_prompt(ward, tmp_path, format):
    datasets = pytest.importorskip("datasets")
    out = supmimic.export(ward, format, tmp_path / "out")
    rows = datasets.load_dataset(str(out), split="test", cache_dir=str(out / "cache")).to_list()
    loaded = pl.DataFrame(rows).select(ward.items.columns)
    assert loaded.sort("item_id").equals(ward.items.sort("item_id"))
    for row in rows[:5]:
        shown = f"[system]\n{row['system']}\n\n[user]\n{row['prompt']}"
        assert shown == supmimic.show(ward, row["item_id"])
        assert row["target"] == ("yes" if row["label"] else "no")


def test_a_limit_keeps_whole_pairs_side_by_side(ward, tmp_path):
    out = supmimic.export(ward, "Parquet", tmp_path / "out", limit=16, mode="reason")
    rows = pl.read_parquet(out / "items.parquet")
    pairs = rows["pair_id"].drop_nulls()
    assert rows.height == 16
    assert pairs.gather_every(2).to_list() == pairs.gather_every(2, offset=1).to_list()
    assert rows["prompt"].str.contains("JSON").all()


@pytest.mark.parametrize("format", ["jsonl", "parquet", "inspect", "lm-eval", "authors"])
def test_records_are_protected_and_say_what_they_are(restricted_ward, tmp_path, capsys, format):
    out = supmimic.export(restricted_ward, format, tmp_path / "out")
    assert stat.S_IMODE(out.stat().st_mode) == 0o700
    assert (out / ".gitignore").read_text() == "*\n"
    assert "restricted patient records" in (out / "README.md").read_text()
    assert "restricted patient records" in capsys.readouterr().err
    assert json.loads((out / "export.json").read_text())["data_class"] == "restricted"


def test_an_export_replaces_only_an_export(ward, tmp_path):
    out = supmimic.export(ward, "authors", tmp_path / "out")
    supmimic.export(ward, "jsonl", out)
    assert not (out / "build_manifest.csv").exists()

    (out / "log.eval").write_text("hours of work")
    for target in (out, out / "log.eval", ward.path):
        with pytest.raises(SupmimicError, match=r"did not write|the benchmark itself"):
            supmimic.export(ward, "jsonl", target)
    assert (out / "log.eval").read_text() == "hours of work"


def test_records_stay_out_of_the_publishable_report(ward):
    with pytest.raises(SupmimicError, match="publishable"):
        supmimic.export(ward, "jsonl", ward.layout.report / "items")


def test_an_unknown_format_lists_the_known_ones(ward, tmp_path):
    with pytest.raises(SupmimicError, match="jsonl, parquet"):
        supmimic.export(ward, "csv", tmp_path / "out")


def test_the_commands_say_what_they_wrote(ward, tmp_path):
    def run(*words):
        result = CliRunner().invoke(app, [str(word) for word in words])
        assert result.exit_code == 0, result.exception
        return result.stdout

    out, theirs = tmp_path / "out", tmp_path / "theirs"
    assert "supmimic import benchmark" in run("export", ward.path, "--format=authors", "--out", out)
    assert "12 ba, 12 ddt" in run("import", "benchmark", out, "--out", theirs)
    ward.items.select("item_id", answer="label").write_csv(tmp_path / "oracle.csv")
    oracle = [tmp_path / "oracle.csv", "--answer-column", "answer"]
    assert "48 of 48 items" in run("import", "answers", ward.path, *oracle)
    run("export", ward.path, "--format=recipe", "--out", out)
    assert "Same benchmark" in run("verify", ward.path, out)
    assert CliRunner().invoke(app, ["verify", str(theirs), str(out)]).exit_code == 1
