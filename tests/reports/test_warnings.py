"""What `evaluate` and an import warn of reaches the report."""

import json

import polars as pl
import pytest

import supmimic
from tests.reports.made_up import add_run, make_benchmark, make_tables
from tests.stats.synthetic import answers

pytestmark = pytest.mark.usefixtures("no_figures")


def test_each_warning_is_on_the_page_in_the_conclusions_and_in_the_files(tmp_path):
    benchmark = make_benchmark(tmp_path / "bench")
    clean, place = answers(benchmark.items, 0.9), pl.int_range(pl.len())
    odd = clean.with_columns(
        answer=pl.when(place < 1).then(pl.lit("invalid")).otherwise("answer"),
        p_yes=pl.when(place >= 3).then("p_yes"),
        one_sided=place >= 381,
        mass=pl.when(place < 300).then(0.025).otherwise(0.99),
    )
    engine = {"constrained": False, "reasoning_effort": "none"}
    add_run(benchmark, "odd", odd, mode="reason", decoding=engine, tokens={"prompt": 0})
    add_run(benchmark, "clean", clean, decoding={"constrained": False}, tokens={"prompt": 9})
    written = supmimic.report(benchmark)
    status = json.loads(written.path.with_name("metrics.json").read_text())["status"]
    places = (
        " ".join(written.findings),
        written.path.read_text(encoding="utf-8"),
        " ".join(status["odd"]["doubts"]),
    )
    for warning in (
        "1 of 384 answers are invalid",
        "2 of 384 answers have no probability",
        "3 of 384 answers lacked a choice among the likeliest",
        "300 of 384 answers have a low mass",
        "not held to the JSON schema",
        "thinking was turned off",
        "counted no tokens",
    ):
        assert all(warning in text for text in places)
    assert status["clean"]["doubts"] == []
    assert status["odd"]["rank"] is not None


def test_a_caution_is_said_once_for_all_its_runs(tmp_path):
    benchmark = make_benchmark(tmp_path / "bench", make_tables(diagnoses=2))
    for name, count in {"a": 1, "b": 2}.items():
        low = pl.when(pl.int_range(pl.len()) < count).then(0.1).otherwise(0.99)
        given = answers(benchmark.items, 0.9).with_columns(mass=low)
        add_run(benchmark, name, given, decoding={"reasoning_effort": "none"})
    assert [each for each in supmimic.report(benchmark).findings if "Caution" in each] == [
        "Caution with each of a (1 of 64) and b (2 of 64): some answers have a low mass: the "
        "choices together had under 50% of the probability.",
        "Caution with each of a and b: The model's thinking was turned off.",
    ]


def test_a_column_that_equals_a_label_is_named(tmp_path):
    tables = make_tables(diagnoses=2, patients=10**6)
    sick = tables["items"].filter("label", diagnosis_id="icd10:D001")["stay_id"].to_list()
    tables["features"] = tables["features"].with_columns(
        lab0_min=pl.col("stay_id").is_in(sick), lab0_max=pl.col("stay_id").is_in(sick[1:])
    )
    written = supmimic.report(make_benchmark(tmp_path / "bench", tables))
    assert "Warning: the record has columns that equal a label: lab0_min." in written.findings
