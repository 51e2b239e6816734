import json

import polars as pl
import pytest

import supmimic
from supmimic.benchmark import variant
from supmimic.diagnoses.splits import split_table
from supmimic.errors import SupmimicError
from supmimic.settings import load_settings
from supmimic.store import Benchmark
from supmimic.store.edits import read_edits
from supmimic.studies.audit.shortcuts import _random_items
from supmimic.studies.mistakes.hard_set import harder_items

QUICK = {
    "diagnoses.count": 4,
    "diagnoses.min_positives": 10,
    "ranking.trees": 5,
    "pairs.per_task": 2,
    "tasks": "ba,ddt,dct,dct_control,differential,comparison",
    "split.train": 0.5,
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    return supmimic.build(
        supmimic.simulate(400, folder / "source"), folder / "b", protocol="strict", overrides=QUICK
    )


def stays(benchmark, split):
    return set(benchmark.table("splits").filter(split=split)["stay_id"])


def split(subjects, share, seed=0):
    cohort = pl.DataFrame({"subject_id": pl.Series(subjects, dtype=pl.Int64)})
    settings = load_settings("strict", {"split.train": share, "seed": seed})
    return split_table(cohort.with_row_index("stay_id"), settings)["split"]


def test_a_patient_s_stays_go_together():
    first, second = split([*range(200), *range(200)], 0.5).reshape((2, 200))
    assert first.to_list() == second.to_list()
    assert dict(first.value_counts().rows()) == {"train": 90, "dev": 10, "test": 100}


def test_stays_without_a_patient_are_split_one_by_one():
    assert (split([None] * 100, 0.3) == "test").sum() == 70


def test_the_seed_decides_and_a_larger_share_only_adds():
    small, large = split(range(200), 0.2), split(range(200), 0.6)
    assert (small == large).filter(small != "test").all()
    assert not (small == split(range(200), 0.2, seed=1)).all()


def test_a_share_that_leaves_a_side_empty_is_refused():
    with pytest.raises(SupmimicError, match="sets aside 0 of 10"):
        split(range(10), 0.01)


@pytest.mark.slow
def test_only_test_patients_are_asked_about(built):
    test, items = stays(built, "test"), built.items
    assert set(items["task"]) == set(built.settings.tasks)
    assert {*items["stay_id"], *items["other_stay_id"].drop_nulls()} <= test
    assert {item.stay_id for item in _random_items(built)} <= test
    assert set() < {item.stay_id for item in harder_items(built, items["pair_id"])} <= test
    assert set(variant(built, {"pairs.order": "shared"}).items["stay_id"]) <= test


@pytest.mark.slow
def test_donors_are_test_patients(built):
    items = variant(built, {"tasks": "ba,counterfactual,contrast"}).items
    donors = {read_edits(edits)[1] for edits in items["edits"]} - {None}
    assert set() < donors <= stays(built, "test")


@pytest.mark.slow
def test_rankings_and_thresholds_come_from_train_alone(built):
    held_out = ~pl.col("stay_id").is_in(stays(built, "train"))
    numbers = pl.col(pl.Float64)
    # Not so far that every test patient shows a diagnosis, which would leave it no negatives.
    features = built.features.with_columns(numbers * pl.when(held_out).then(1.2).otherwise(1))
    other = variant(
        Benchmark(built.path, built.manifest, built.tables | {"features": features}), {}
    )
    assert other.rankings.equals(built.rankings)
    assert other.diagnoses.equals(built.diagnoses)
    assert not other.items.equals(built.items)


@pytest.mark.slow
def test_fine_tuning_examples_are_of_their_own_split(built, tmp_path):
    supmimic.export(built, "sft", tmp_path / "sft")
    for name in ("train", "dev"):
        lines = (tmp_path / "sft" / f"{name}.jsonl").read_text().splitlines()
        assert set() < {json.loads(line)["stay_id"] for line in lines} <= stays(built, name)


@pytest.mark.slow
def test_the_split_is_part_of_the_fingerprint(built):
    renamed = built.table("splits").with_columns(pl.col("split").replace("dev", "train"))
    edited = built.manifest.describing(built.tables | {"splits": renamed})
    assert edited.fingerprint != built.fingerprint
    assert "splits" not in variant(built, {"split.train": 0}).manifest.tables
