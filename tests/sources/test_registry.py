"""Other sources than MIMIC-IV: the manual's example, and one with finished tables."""

import runpy
import shutil

import pytest

import supmimic
from supmimic import SupmimicError
from supmimic._util import definitions
from supmimic._util.resources import GB, Resources
from supmimic.benchmark import Pipeline
from supmimic.settings import load_settings
from supmimic.sources import Source, open_source, registry
from supmimic.store import writing
from tests.sources.mimic.files import write_source

STAYS = "stay_id,code,has_pumps\n1,I10,1\n2,I10,0\n3,N179,0\n"
CHART = """\
stay_id,minute,item,text
1,-361,MAP,20
1,-360,MAP,80
1,30,MAP,999
1,1440,MAP,<60
1,1441,MAP,30
1,,MAP,30
1,30,Pulse,30
2,30,MAP,75
3,30,Dopamine,6
0,30,MAP,200
"""


@pytest.fixture
def ward(tmp_path, monkeypatch):
    own = definitions.shipped("examples", "own_source")
    for folder in ("sql", "features", "pairs"):
        shutil.copytree(definitions.shipped(folder), tmp_path / folder)
    monkeypatch.setattr(definitions, "ROOT", tmp_path)
    shutil.copytree(own, tmp_path / "sql/ward")
    example = runpy.run_path(str(own / "ward.py"))
    monkeypatch.setattr(registry, "SOURCES", [*registry.SOURCES, example["Ward"]])
    folder = tmp_path / "download/ward"
    folder.mkdir(parents=True)
    (folder / "Stays.csv").write_text(STAYS)
    (folder / "chart.csv").write_text(CHART)
    return folder


def test_a_new_source_gets_the_window_the_bounds_and_the_scores(ward, tmp_path):
    benchmark = supmimic.extract(ward.parent, tmp_path / "bench")
    first = benchmark.features.row(0, named=True)
    assert (benchmark.manifest.data_class, benchmark.manifest.label_kind) == ("restricted", "stay")
    assert benchmark.features.shape == (3, 1 + 448)
    assert [first[f"mbp_{each}"] for each in ("first", "last", "min", "max")] == [80, 60, 60, 80]
    assert first["sofa_cardiovascular"] == 1
    assert benchmark.table("quality").filter(concept="mbp")["kept", "rejected"].row(0) == (3, 1)


@pytest.mark.slow
def test_what_a_stay_does_not_record_is_unknown_and_so_are_its_scores(ward, tmp_path):
    features = supmimic.extract(ward, tmp_path / "bench").features
    assert features["dopamine", "sofa_cardiovascular", "sofa"].rows() == [
        (0, 1, 1),
        (None, None, None),
        (6, 3, 3),
    ]
    assert features["dialysis"].to_list() == [None, None, None]


def test_doctor_checks_a_new_source(ward):
    assert "2 tables" in supmimic.doctor(ward)[0].detail
    (ward / "chart.csv").unlink()
    assert "lacks the table chart" in supmimic.doctor(ward)[0].detail


def test_two_databases_side_by_side_are_listed_and_none_is_guessed(ward):
    write_source(ward.parent / "mimic")
    with pytest.raises(SupmimicError, match=r"MIMIC-IV in .*mimic\n  Ward in .*ward"):
        open_source(ward.parent)


@pytest.mark.slow
def test_a_source_may_give_finished_tables(ward, tmp_path):
    labels = supmimic.extract(ward, tmp_path / "bench").labels

    class Finished(Source):
        def tables(self, settings, resources, spill):
            return {"labels": labels}

    source = Finished(ward, {"labels": ward / "Stays.csv"}, "restricted")
    with writing(tmp_path / "other") as layout:
        tables, hashes = Pipeline(layout, Resources(1, GB)).extracted(source, load_settings())
    assert tables["labels"]["icd_code"].to_list() == ["I10", "I10", "N179"]
    assert (list(hashes["input_hashes"]), hashes["readings_hash"]) == (["labels"], None)
