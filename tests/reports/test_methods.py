import re
from pathlib import Path

import polars as pl
import pytest

import supmimic
from supmimic.reports import provenance
from supmimic.reports.methods import methods_text
from supmimic.reports.results import Results
from supmimic.settings import load_settings
from supmimic.store import Benchmark
from tests.reports.made_up import funnel
from tests.runs.ward import write_ward


@pytest.fixture
def text_of(tmp_path):
    """Of 16 patients and 48 items, under another manifest."""
    ward = write_ward(tmp_path / "ward")

    def text_of(files=("chartevents",), tables=None, **fields):
        fields = {"data_class": "restricted", "input_hashes": dict.fromkeys(files, "0")} | fields
        tables = {"cohort": ward.features, "cohort_funnel": funnel(16, [44])} | (tables or {})
        manifest = ward.manifest.model_copy(update=fields | {"tables": [*ward.tables, *tables]})
        return methods_text(Results(Benchmark(ward.path, manifest, ward.tables | tables)))

    return text_of


def test_counts_are_the_benchmark_s(text_of):
    text = text_of()
    for words in (
        "Of 60 stays, 16 remained",
        "2 features, from the window of −6 to 24 hours",
        "the 3 most frequent diseases",
        "48 yes-or-no questions: BA (12 questions: basic assessment of single patients), ",
        "DDT (12 questions in 6 pairs",
        "under its strict protocol.",
        "no code of the disease's family",
    ):
        assert words in text


def test_reasoning_says_what_it_adds(text_of, tmp_path):
    diagnoses = write_ward(tmp_path / "two", diagnoses=2).diagnoses  # so the third is a finding
    settings = load_settings("reasoning")
    items = write_ward(tmp_path / "three").items
    is_coded = pl.col("diagnosis_id").is_in(diagnoses["diagnosis_id"].implode())
    items = items.with_columns(
        task=pl.when(is_coded).then("task").otherwise(pl.lit("counterfactual"))
    )
    tables = {"diagnoses": diagnoses, "items": items}
    text = text_of(protocol="reasoning", settings=settings, tables=tables)
    for words in (
        "ask about 1 finding,",
        "as often as a positive",
        "sex or age",
        "another measurement",
    ):
        assert words in text
        assert words not in text_of()


def test_the_protocol_s_words_follow_its_settings(text_of):
    text = text_of(protocol="paper", settings=load_settings("paper", {"ranking.trees": 7}))
    for words in (
        "paper protocol with changes to ranking.trees.",
        "(7 trees",
        "window of 0 to 24 hours",
        "most frequent 10% of codes",
        "any patient without the exact code",
        "most extreme first",
    ):
        assert words in text
    assert "earlier admission" not in text


@pytest.mark.parametrize(
    ("fields", "said", "unsaid"),
    [
        ({}, "Add the version of MIMIC-IV", "kpb9-mt58"),
        ({"tables": {"cohort_funnel": funnel(16, [94_442])}}, "kpb9-mt58", "Add the version"),
        ({"data_class": "open"}, "dp1f-ex47", "kpb9-mt58"),
        ({"data_class": "simulated"}, "none is a real person", "PhysioNet"),
        ({"files": ["vitalPeriodic"], "label_kind": "stay"}, "during the ICU stay", "MIMIC-IV"),
        (
            {"files": ["vitalPeriodic"], "data_class": "open"},
            "Database Demo, version 2.0.1",
            "MIMIC-IV",
        ),
        ({"files": ["data/train/0.parquet"]}, "Name and cite the source", "MIMIC-IV"),
        ({"files": ["features", "labels"]}, "from imported tables", "hours around"),
        ({"files": [], "protocol": "authors"}, "as they were", "forest"),
    ],
)
def test_each_source_has_its_own_words_and_citations(text_of, fields, said, unsaid):
    text = text_of(**fields)
    assert said in text
    assert unsaid not in text


def test_no_task_gives_its_size_if_one_is_small(text_of, tmp_path):
    items = write_ward(tmp_path / "other").items
    few = {"items": items.remove(task="ba", label=False)}
    assert "questions in" not in text_of(tables=few)
    assert "BA (6 questions" in text_of(tables=few, data_class="open")


def test_small_counts_are_masked_as_on_the_page(restricted):
    text = methods_text(Results(restricted))
    assert r"from \<11 to" in text
    assert "secret" not in text
    assert "70,000,000,000 parameters; mode reason; temperature 0.7; 2 repeats" in text
    assert "**short (limited)**" in text


@pytest.mark.slow
def test_a_real_source_is_recognised(bench):
    supmimic.evaluate(bench, "baseline/coin")
    text = methods_text(Results(supmimic.open_benchmark(bench)))
    assert "from simulated patients" in text
    assert "1 run of 1 baseline" in text


def test_citations_agree_with_the_citation_file():
    file = (Path(__file__).parents[2] / "CITATION.cff").read_text()
    for reference in (provenance.METHOD, provenance.MIMIC, provenance.MIMIC_3_1):
        assert re.search(r"(?:doi|arXiv):(\S+)", reference)[1] in file
