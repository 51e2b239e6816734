"""A random forest per diagnosis: which columns reveal it, and how well on held-out patients."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import ThreadpoolController

from supmimic._util.hashes import digest, random_stream
from supmimic._util.resources import in_threads, resources
from supmimic.diagnoses import Eligibility, Eligible
from supmimic.diagnoses.splits import in_split
from supmimic.settings import Ranking, Settings
from supmimic.store import Benchmark, Tables, conform
from supmimic.store.edits import edited_rows

ORDERED_TYPES = ("continuous", "ordinal")
FOLDS = 5
NO_FOLD = -1

# From the matrix, the rows to learn from, a generator and the rows to ask about, to their P(yes).
Learner = Callable[[np.ndarray, Eligible, np.random.Generator, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Encoded:
    """One row per stay, in the order of the feature table, and one column per feature."""

    stay_ids: np.ndarray
    names: list[str]
    ordered: np.ndarray  # per column: whether differences have a size; if not, values are codes
    values: np.ndarray  # gaps hold the cohort's mean, or its mode where values are codes
    measured: np.ndarray
    in_train: np.ndarray | bool = True  # the rows that means, modes and ranges come from

    @cached_property
    def forest_values(self) -> np.ndarray:
        """`values` as scikit-learn's trees take them, laid out for picking rows."""
        return np.ascontiguousarray(self.values, dtype=np.float32)

    def rows(self, stay_ids: pl.Series) -> np.ndarray:
        return np.searchsorted(self.stay_ids, stay_ids.to_numpy())


def encode(
    features: pl.DataFrame, columns: pl.DataFrame, in_train: np.ndarray | bool = True
) -> Encoded:
    """`features` must be sorted by stay_id, as stored tables are."""
    names = columns["feature"].to_list()
    ordered = columns["type"].is_in(ORDERED_TYPES).to_numpy()
    values = np.empty((features.height, len(names)), order="F")
    measured = np.empty(values.shape, dtype=bool, order="F")
    for index, name in enumerate(names):
        column = features[name] if ordered[index] else features[name].rank("dense") - 1
        numbers = column.cast(pl.Float64).to_numpy()
        known = measured[:, index] = ~np.isnan(numbers)
        typical = _typical(numbers[known & in_train], ordered[index])
        values[:, index] = np.where(known, numbers, typical)
    return Encoded(features["stay_id"].to_numpy(), names, ordered, values, measured, in_train)


def rank_features(
    encoded: Encoded, eligible: Eligible, settings: Settings, diagnosis_id: str
) -> Tables:
    """One diagnosis's rows of `rankings`: every column, with ties in the table's order."""
    rng = random_stream(settings.seed, "ranking", diagnosis_id)
    forest = fit_forest(encoded.forest_values, eligible, settings.ranking, rng)
    rankings = (
        pl.DataFrame({"feature": encoded.names, "importance": forest.feature_importances_})
        .sort("importance", descending=True, maintain_order=True)
        .with_row_index("rank", offset=1)
        .with_columns(diagnosis_id=pl.lit(diagnosis_id))
    )
    return {"rankings": conform("rankings", rankings)}


def fit_forest(
    values: np.ndarray, known: Eligible, settings: Ranking, rng: np.random.Generator
) -> RandomForestClassifier:
    """A forest on equally many of the positive and the negative rows."""
    rows, labels = _balanced_sample(known, rng)
    forest = RandomForestClassifier(
        n_estimators=settings.trees,
        max_depth=settings.max_depth,
        max_samples=min(settings.max_samples, len(rows)),
        random_state=int(rng.integers(2**32)),
    )
    # A tree reads one column at a time.
    return forest.fit(np.asfortranarray(values[rows]), labels)


def learner_of(classifier: Any) -> Learner:
    """Fits a fresh copy on equally many patients of each label, as the forest is fitted."""

    def p_yes(
        values: np.ndarray, known: Eligible, rng: np.random.Generator, rows: np.ndarray
    ) -> np.ndarray:
        sample, labels = _balanced_sample(known, rng)
        order = rng.permutation(len(sample))  # some classifiers learn from the rows in turn
        fresh, seed = clone(classifier), int(rng.integers(2**31))
        unseeded = {
            name: seed
            for name, value in fresh.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        }
        fresh.set_params(**unseeded).fit(values[sample[order]], labels[order].astype(int))
        return np.asarray(fresh.predict_proba(values[rows]))[:, 1]

    return p_yes


def held_out(
    values: np.ndarray,
    eligible: Eligible,
    rows: np.ndarray,
    settings: Settings,
    diagnosis_id: str,
    learner: Learner | None = None,
    train: np.ndarray | None = None,
    shown: np.ndarray | None = None,
) -> np.ndarray:
    """P(diagnosis) for `rows`, each from a fit on the other folds; NaN if they lack a label.

    With the mask `train`, only its rows are in folds, and one fit on them all serves the rest.
    `shown` has the rows of `values` that stand for `rows`, where those are edited.
    """
    shown = rows if shown is None else shown
    if train is not None:
        eligible = Eligible(*(side[train[side]] for side in eligible))
    fold_of = np.full(len(values), 0 if train is None else NO_FOLD)
    rng = random_stream(settings.seed, "folds", diagnosis_id)
    for side in eligible:
        fold_of[side] = rng.permutation(len(side)) % FOLDS

    p_yes = np.full(len(rows), np.nan)
    for fold in np.unique(fold_of[rows]).tolist():
        known = Eligible(*(side[fold_of[side] != fold] for side in eligible))
        if all(map(len, known)):
            rng = random_stream(settings.seed, "fold", diagnosis_id, fold)
            asked = fold_of[rows] == fold
            if learner:
                p_yes[asked] = learner(values, known, rng, shown[asked])
            else:
                forest = fit_forest(values, known, settings.ranking, rng)
                p_yes[asked] = forest.predict_proba(values[shown[asked]])[:, 1]
    return p_yes


def held_out_items(
    benchmark: Benchmark,
    items: pl.DataFrame,
    values: np.ndarray | None = None,
    threads: int | None = None,
    seed: int = 0,
    learner: Learner | None = None,
) -> np.ndarray:
    """`held_out` for each row of `items`, from all columns or from `values` (a row per stay).

    `seed` is added to the benchmark's. A benchmark with a training split is fitted on that alone.
    An item on something that is no diagnosis gets NaN. Without `values`, its `edits` count.
    """
    settings = benchmark.settings.model_copy(update={"seed": benchmark.settings.seed + seed})
    eligibility = Eligibility(benchmark.tables, benchmark.settings)
    features, train = benchmark.features, _training_rows(benchmark)
    shown = rows = np.searchsorted(features["stay_id"].to_numpy(), items["stay_id"].to_numpy())
    if values is None:
        in_train = np.broadcast_to(eligibility.in_train, features.height)
        if "edits" in items and items["edits"].count():
            # Edited rows follow the cohort's, and nothing is learnt from them.
            shown = features.height + np.arange(items.height)
            features = pl.concat([features, edited_rows(features, items)])
            in_train = np.pad(in_train, (0, items.height))
        values = encode(features, benchmark.columns, in_train).forest_values
    p_yes = np.full(items.height, np.nan)
    threads, pools = resources(threads).threads, ThreadpoolController()
    # Diagnoses that run side by side leave no core for a fit's own threads.
    inner = 1 if threads > 1 else None

    def score(diagnosis_id: str) -> None:
        asked = (items["diagnosis_id"] == diagnosis_id).to_numpy()
        eligible = eligibility.of(diagnosis_id)
        with pools.select(user_api="openmp").limit(limits=inner):  # holds for this thread alone
            p_yes[asked] = held_out(
                values, eligible, rows[asked], settings, diagnosis_id, learner, train, shown[asked]
            )

    diagnosis_ids = sorted(set(items["diagnosis_id"]) & set(benchmark.diagnoses["diagnosis_id"]))
    with pools.select(user_api="blas").limit(limits=inner):
        in_threads("Fitting", score, diagnosis_ids, threads)
    return p_yes


def training_hash(benchmark: Benchmark, learner: str | None = None) -> str:
    """Hashes all that `held_out_items` depends on. `learner` identifies any but the forest."""
    eligibility = Eligibility(benchmark.tables, benchmark.settings)
    hashes = benchmark.manifest.table_hashes
    train = _training_rows(benchmark)
    return digest(
        [hashes[name] for name in ("features", "columns")],
        [eligibility.of(code).hashes() for code in benchmark.diagnoses["diagnosis_id"].sort()],
        benchmark.settings.seed,
        learner or benchmark.settings.ranking.model_dump(exclude={"top_k"}),
        version("scikit-learn"),
        *([] if train is None else [hashlib.sha256(train.tobytes()).hexdigest()]),
    )


def _balanced_sample(known: Eligible, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Equally many rows of each side, and their labels."""
    size = min(map(len, known))
    rows = [rng.choice(side, size, replace=False) for side in known]
    return np.concatenate(rows), np.repeat([True, False], size)


def _typical(known: np.ndarray, ordered: bool) -> float:
    if not known.size:
        return 0.0
    if ordered:
        # Rounding must not take the mean of a constant column off the constant.
        return float(np.clip(known.mean(), known.min(), known.max()))
    return float(np.bincount(known.astype(int)).argmax())


def _training_rows(benchmark: Benchmark) -> np.ndarray | None:
    train = in_split(benchmark, "train")
    return train if train.any() else None
