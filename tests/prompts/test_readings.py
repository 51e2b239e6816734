"""What a view gets of readings.parquet, and what holds a run to the readings that it saw."""

import shutil

import polars as pl
import pyarrow as pa
import pytest

import supmimic
from supmimic.benchmark import variant
from supmimic.errors import SupmimicError
from supmimic.prompts import Prompter, load_template
from supmimic.prompts.views import VIEWS
from supmimic.store import Layout, load_run
from supmimic.store.readings import Readings, readings_hash, write_readings
from tests.runs.ward import write_ward
from tests.servers import scored, serve
from tests.sources.mimic.records import Records, chart, code, lab

FEW = {"diagnoses.min_positives": 2, "ranking.trees": 2, "tasks": "ba,counterfactual"}


def timed(groups, row):
    found = ((each.concept, each.readings(row)) for group in groups.values() for each in group)
    return str({concept: readings for concept, readings in found if readings})


@pytest.fixture
def template(tmp_path, monkeypatch):
    monkeypatch.setitem(VIEWS, "timed", timed)
    (tmp_path / "timed.toml").write_text('style = "timed"\nhide = ["creatinine"]')
    return tmp_path / "timed.toml"


def build(folder, hour=2):
    records = Records()
    for number, (lactate, bicarbonate) in enumerate([(4, 20), (1, 20), (4, 25), (1, 17)] * 3):
        results = lab(50813, hour, lactate), lab(50882, 1, bicarbonate), lab(50912, 1, 1)
        rhythm = chart(220048, 1, value="AF (Atrial Fibrillation)")
        records.patient(*results, rhythm, *([code("J189", 10)] if number < 6 else []))
    source = records.write(folder / "source")
    return supmimic.build(source, folder / "bench", protocol="demo", overrides=FEW)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build(tmp_path_factory.mktemp("readings"))


def test_a_stay_is_found_across_row_groups_and_damage_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("supmimic.store.readings.ROW_GROUP", 2)
    rows = {"stay_id": [1, 3, 3, 3, 7], "minute": [0, -5, 1, 0, 9], "value": [1.0, 2, 3, 1, 5]}
    rows["minute"] = pa.array(rows["minute"], pa.int32())
    table = pa.table(rows | {"concept": pa.array([0, 0, 0, 1, 0], pa.int16())})
    path = tmp_path / "readings.parquet"
    write_readings(path, [table[:3], table[:0], table[3:]], {"a": [], "b": [False, True]}, {})
    readings = Readings(Layout(tmp_path), written := readings_hash(path))
    assert readings.of(3) == {"a": [(-5, 2), (1, 3)], "b": [(0, True)]}
    assert readings.of(2) == readings.of(5) == readings.of(8) == {}
    pl.read_parquet(path).write_parquet(path)
    with pytest.raises(SupmimicError, match="missing, damaged or of another build"):
        Readings(Layout(tmp_path), written)


def test_a_runs_view_whose_plugin_is_gone_is_named(tmp_path):
    stored = load_template().model_copy(update={"style": "gone"})
    with pytest.raises(SupmimicError, match=r"'gone'.*--plugin"):
        Prompter(write_ward(tmp_path / "ward"), stored)


def test_a_folder_without_readings_says_how_to_get_them(tmp_path, template):
    template.write_text('style = "timed"')
    with pytest.raises(SupmimicError, match=r"has none.*supmimic build"):
        Prompter(write_ward(tmp_path / "ward"), template).record(1000)


@pytest.mark.slow
def test_a_view_gets_no_reading_that_is_hidden_or_edited(built, template):
    prompter = Prompter(built, template)
    rest = {"heart_rhythm": [(60, "atrial fibrillation")], "atrial_fibrillation": [(60, True)]}
    rest |= {"bicarbonate": [(60, 20.0)]}
    assert prompter.record(1) == str(rest | {"lactate": [(120, 4.0)]})
    assert prompter.record(1, '{"lactate_max": 9.0}') == str(rest)
    assert "finding:hyperlactatemia" in built.items["diagnosis_id"]
    assert prompter.answerable(built.items).equals(built.items)  # each edit names its donor


@pytest.mark.slow
def test_another_window_has_its_own_readings(built, template):
    short = variant(built, {"window.end_hours": 1.5}, source=built.path.with_name("source"))
    shown = Prompter(short, template).record(1)
    assert "bicarbonate" in shown
    assert short.manifest.readings_hash != built.manifest.readings_hash


@pytest.mark.slow
def test_only_a_run_that_saw_readings_is_outdated_by_other_readings(built, template, tmp_path):
    bench = shutil.copytree(built.path, tmp_path / "bench")
    with serve(lambda body: scored(0.7)) as server:
        model = supmimic.Model("openai/m", base_url=server.url)
        supmimic.evaluate(bench, model, name="table")
        supmimic.evaluate(bench, model, name="timed", template=template)
        shutil.rmtree(bench / "cache" / "readings")
        load_run(build(tmp_path), "timed")
        later = build(tmp_path, hour=3)
        assert later.fingerprint == built.fingerprint
        load_run(later, "table")
        with pytest.raises(SupmimicError, match="earlier build"):
            load_run(later, "timed")
        supmimic.evaluate(bench, model, name="timed", template=template)
    assert not load_run(later, "timed").partial
