import json

import numpy as np
import polars as pl
import pytest

import supmimic
from supmimic.store import Study, StudyTable, save_study
from tests.reports.made_up import HOSTILE, RATIONALE, add_run, funnel, make_benchmark, make_tables
from tests.stats.synthetic import Model, answers


@pytest.fixture(scope="session")
def restricted(tmp_path_factory):
    """A benchmark with every kind of run, and with everything that must not be published."""
    benchmark = make_benchmark(
        tmp_path_factory.mktemp("restricted") / "bench",
        _tables_with_small_groups(),
        data_class="restricted",
        protocol="/home/secret/own.toml",
        **{"diagnoses.families": "/home/secret/families.toml", "ranking.top_k": 3},
    )
    random, items = np.random.default_rng(0), benchmark.items
    reasons = pl.lit(json.dumps({"rationale": RATIONALE}))
    add_run(
        benchmark,
        "strong",
        Model(2.5, -1).answer(random, items, repeats=2).with_columns(response=reasons),
        model="openai//home/secret user/models/tuned",
        mode="reason",
        repeats=2,
        parameters=70 * 10**9,
        decoding={"base_url": "http://secret.example:8000", "host": "secret", "temperature": 0.7},
    )
    add_run(
        benchmark,
        HOSTILE,
        Model(0.8, 0, 0.2).answer(random, items),
        model="hf/a/b",
        parameters=10**9,
    )
    add_run(benchmark, "always-yes", answers(items, 1), model="baseline/always-yes")
    perfect = answers(items, items["label"].to_numpy())
    add_run(benchmark, "short", perfect[:96], items[:96], limit=96)
    add_run(benchmark, "killed", perfect[:-3])
    hard = items[:64].with_columns(pl.col("item_id", "pair_id") + "h")
    chosen = {"item_set": "mistakes", "selected_on": ["hf/lab/hard"]}
    add_run(benchmark, "hard", answers(hard, 0), hard, **chosen)
    save_study(benchmark.layout.study("audit"), _study(benchmark.fingerprint))
    save_study(benchmark.layout.study("stale"), Study(title="Of another build", fingerprint="x"))
    return benchmark


@pytest.fixture(scope="session")
def written(restricted):
    """The report of `restricted`. Read only."""
    return supmimic.report(restricted, threshold=0.3)


def _tables_with_small_groups():
    tables = make_tables(diagnoses=12, per_task=4)
    first = pl.int_range(pl.len())
    tables["attributes"] = tables["attributes"].with_columns(
        race=pl.when(first < 4).then(pl.lit("RARE RACE")).otherwise("race")
    )
    tables["diagnoses"] = tables["diagnoses"].with_columns(
        positives=pl.when(first == 0).then(7).otherwise("positives"),
        title=pl.when(first == 0)
        .then(pl.lit(RATIONALE.replace("secret", "title")))
        .otherwise("title"),
    )
    return tables | {"cohort_funnel": funnel(1000, [400, 3, 0, 50, 6])}


def _study(fingerprint):
    rows = [
        {"k": 5, "patients": 40, "died": 0.25, "died_low": 0.1, "died_high": 0.4, "faults": 9},
        {"k": 10, "patients": 8, "died": 0.625, "died_low": 0.2, "died_high": 0.9, "faults": 0},
    ]
    table = StudyTable(
        name="groups",
        title="Groups",
        rows=rows,
        patient_counts=["patients", "faults"],
        panels={"Deaths": ["died"]},
    )
    notes = ["Judged by hf//home/secret/judge at https://secret.example/v1."]
    return Study(title="Audit", fingerprint=fingerprint, notes=notes, tables=[table])
