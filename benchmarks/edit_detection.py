"""Whether a classifier that sees no question can tell edited records from real ones.

    python benchmarks/edit_detection.py BENCH [BENCH ...]

Each BENCH was built with the tasks `contrast` and `counterfactual`. A forest gets a record's values
as the items show them, and a few checks of coherence, and is tested on patients that it was not
fitted on. Its peer is the same forest on naive edits, which take one concept and not its panel.
"""

import sys

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict

import supmimic
from supmimic.store.edits import edited, read_edits
from supmimic.tasks.contrast import CONTRAST
from supmimic.tasks.counterfactual import COUNTERFACTUAL, FLIPPED, MISLEADING, ORIGINAL

FOLDS, TREES, RESAMPLES = 10, 100, 200
mean = {
    name: pl.col(f"{name}_avg")
    for name in (
        "sodium",
        "chloride",
        "bicarbonate",
        "ph",
        "paco2",
        "bun",
        "creatinine",
        "alt",
        "ast",
    )
}
COHERENCE = {
    "gap": mean["sodium"] - mean["chloride"] - mean["bicarbonate"],
    "henderson": mean["ph"] - (mean["bicarbonate"] / mean["paco2"]).log10(),
    "urea_ratio": mean["bun"] / mean["creatinine"],
    "enzyme_ratio": mean["ast"] / mean["alt"],
}


def matrix(records: list[dict], schema: pl.Schema) -> np.ndarray:
    table = pl.DataFrame(records, schema).drop("stay_id")
    table = table.with_columns(pl.selectors.string().rank("dense")).cast(pl.Float64)
    table = table.with_columns(measured=pl.sum_horizontal(pl.all().is_not_null()), **COHERENCE)
    values = np.nan_to_num(table.to_numpy(), nan=-1e6, posinf=1e6, neginf=-1e6)
    return values[:, np.ptp(values, axis=0) > 0]


def auc(values: np.ndarray, truth: np.ndarray, items: pl.DataFrame) -> str:
    """With a 95% interval from resampling patients.

    A donor may be another case's real record, and a forest that knew them would guess backwards.
    """
    patients = items["stay_id"].to_numpy()
    donors = [read_edits(edits)[1] or stay for stay, edits in items["stay_id", "edits"].rows()]
    shown = np.column_stack([patients, donors])
    folds = [
        (np.flatnonzero(~np.isin(shown, shown[held]).any(axis=1)), held)
        for _, held in GroupKFold(FOLDS).split(values, groups=patients)
    ]
    forest = RandomForestClassifier(
        TREES, min_samples_leaf=3, class_weight="balanced", random_state=0
    )
    scores = cross_val_predict(forest, values, truth, cv=folds, method="predict_proba")[:, 1]
    _, patient = np.unique(patients, return_inverse=True)
    weights = np.random.default_rng(0).poisson(size=(RESAMPLES, patient.max() + 1))
    resampled = [roc_auc_score(truth, scores, sample_weight=each[patient]) for each in weights]
    low, high = np.quantile(resampled, [0.025, 0.975])
    return f"{roc_auc_score(truth, scores):.2f} ({low:.2f} to {high:.2f})"


def naive(bench: supmimic.Benchmark, items: pl.DataFrame, records: list[dict]) -> list[dict]:
    """Each flipped record as its original, with only the first deciding concept from another's."""
    first = dict(bench.topics.select("diagnosis_id", pl.col("concepts").list.first()).rows())
    flipped = items.with_row_index().filter(role=FLIPPED)
    random, changed = np.random.default_rng(0), list(records)
    for row, subject, label in flipped["index", "diagnosis_id", "label"].rows():
        donor = random.choice(flipped.filter(diagnosis_id=subject, label=label)["index"])
        features = bench.columns.filter(concept=first[subject])["feature"]
        changed[row] = records[row - 1] | {name: records[donor][name] for name in features}
    return changed


def records_of(bench: supmimic.Benchmark, items: pl.DataFrame) -> tuple[list[dict], pl.Schema]:
    real = items.select("stay_id").join(bench.features, on="stay_id", maintain_order="left")
    return list(map(edited, real.to_dicts(), items["edits"])), real.schema


def contrast(bench: supmimic.Benchmark) -> None:
    items = bench.items.filter(CONTRAST.asked)
    print(
        f"contrast: {items.height // 4} cases of {items['diagnosis_id'].n_unique()} findings. AUC:"
    )
    items = items.filter("label")  # each record once
    values, is_edited = matrix(*records_of(bench, items)), (items["role"] != ORIGINAL).to_numpy()
    print(f"  edited against real: {auc(values, is_edited, items)}")


def counterfactual(bench: supmimic.Benchmark) -> None:
    items = bench.items.filter(COUNTERFACTUAL.asked)
    records, schema = records_of(bench, items)
    values = matrix(records, schema)
    role, findings = items["role"].to_numpy(), items["diagnosis_id"].n_unique()
    print(f"counterfactual: {items.height // 3} cases of {findings} findings. AUC:")
    for name, roles, shown in [
        ("edited against real", [FLIPPED, MISLEADING], values),
        ("flipped against real", [FLIPPED], values),
        ("misleading against real", [MISLEADING], values),
        ("naive flips against real", [FLIPPED], matrix(naive(bench, items, records), schema)),
    ]:
        kept = np.isin(role, [ORIGINAL, *roles])
        print(f"  {name}: {auc(shown[kept], role[kept] != ORIGINAL, items.filter(kept))}")
    print(f"  yes against no: {auc(values, items['label'].to_numpy(), items)}")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        print(folder)
        contrast(supmimic.open_benchmark(folder))
        counterfactual(supmimic.open_benchmark(folder))
