"""The example labs and the example view, from their files and through the command line."""

import json
import re
from datetime import timedelta

import polars as pl
import pytest

import supmimic
from tests.examples.test_tasks import EXAMPLES, command
from tests.sources.mimic.records import Records, code, lab

pytestmark = pytest.mark.slow
ITEMS = {"bun": 51006, "creatinine": 50912, "potassium": 50971, "magnesium": 50960}
PATIENTS = [(60, 1.5, 3.0, 2.0), (10, 1.0, 4.2, 2.0), (60, 6.0, 4.2, 1.2), (40, 0.8, 3.0, 1.2)]
RATIOS = {(60, 1.5): 40, (10, 1.0): 10, (60, 6.0): 10, (40, 0.8): 50}
UREMIA = """
[uremia]
title = "a raised BUN"
source = "Ours"
criterion = { concept = "bun", above = 20, yes = 30, no = 15 }
suggests_yes = { concept = "potassium", below = 3.5 }
suggests_no = { concept = "potassium", above = 4 }
"""
FEW = ["--protocol", "demo", "--set", "diagnoses.min_positives=2", "--set", "ranking.trees=2"]


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    """Everyone has a calcium of 7.6 at hour 3, and an albumin of 2.5 from two hours before."""
    folder, records = tmp_path_factory.mktemp("labs"), Records()
    for number, values in enumerate(PATIENTS * 4):
        results = [lab(item, 2, value) for item, value in zip(ITEMS.values(), values, strict=True)]
        codes = [code("J189", 10)] if number < 8 else []
        records.patient(*results, lab(50893, 3, 7.6), lab(50862, 1, 2.5), *codes)
    own = f"features.dictionary={EXAMPLES / 'derived_lab.toml'}"
    settings = ["--set", own, "--set", "tasks=ba,counterfactual"]
    (folder / "own.toml").write_text(UREMIA)
    settings += ["--set", f"pairs.findings={folder / 'own.toml'}"]
    command("build", records.write(folder / "source"), "--out", folder / "bench", *FEW, *settings)
    return supmimic.open_benchmark(folder / "bench")


def test_hiding_an_input_hides_the_derived_lab(labs, tmp_path):
    (template := tmp_path / "hide.toml").write_text('hide = ["albumin"]')
    item = labs.items.filter(task="ba").row(0, named=True)
    ratio = f"BUN/creatinine: {RATIOS[PATIENTS[(item['stay_id'] - 1) % 4][:2]]}\n"
    whole = command("show", labs.path, item["item_id"])
    assert ratio in whole
    assert "Corrected calcium: 8.8 mg/dL" in whole  # 7.6 + 0.8 * 1.5
    cut = command("show", labs.path, item["item_id"], "--template", template)
    assert ratio in cut
    assert "8.8" not in cut


def test_an_edit_takes_a_derived_lab_along_or_leaves_it_out(labs):
    real = labs.features.rows_by_key("stay_id", named=True, unique=True)
    # The first swaps only the kidney's panel. The second swaps calcium's, and not albumin's.
    for finding, calcium in {"finding:uremia": 8.8, "finding:hypokalemia": None}.items():
        items = labs.items.filter(diagnosis_id=finding)
        records = [real[s] | json.loads(e or "{}") for s, e in items["stay_id", "edits"].rows()]
        assert {record["corrected_calcium_avg"] for record in records} == {calcium}
        for record in records:
            assert record["urea_ratio_max"] == RATIOS[record["bun_max"], record["creatinine_max"]]
        assert any("urea_ratio_max" in edits for edits in items["edits"].drop_nulls())


def test_the_latest_view_shows_what_the_raw_files_hold(demo_source, tmp_path):
    (template := tmp_path / "latest.toml").write_text('style = "latest"\nhide = ["sodium"]')
    out, plugin = tmp_path / "bench", ["--plugin", EXAMPLES / "latest_view.py"]
    command(
        "build", demo_source, "--out", out, *FEW, "--set", "tasks=ba", "--set", "diagnoses.count=1"
    )
    item = supmimic.open_benchmark(out).items.row(0, named=True)
    text = command("show", out, item["item_id"], "--template", template, *plugin)
    assert "Hours count from ICU admission" in text
    assert not re.search(r"^(Sodium|Anion gap) \(", text, re.MULTILINE)

    def raw(table, **where):
        path = demo_source / "icu" / f"{table}.csv.gz"
        rows = pl.read_csv(path, infer_schema=False).filter(stay_id=str(item["stay_id"]), **where)
        return rows.with_columns(pl.col("^.*time$").str.to_datetime())

    admitted, hours = raw("icustays")["intime"].item(), {}
    for time, rate in sorted(raw("chartevents", itemid="220045")["charttime", "valuenum"].rows()):
        if timedelta(hours=-6) <= time - admitted <= timedelta(hours=24):
            hours.setdefault((time - admitted) // timedelta(hours=1), []).append(f"{float(rate):g}")
    assert len(hours) > 5
    assert f"Heart rate (/min): {hours[max(hours)][-1]} at hour {max(hours)}\n" in text
