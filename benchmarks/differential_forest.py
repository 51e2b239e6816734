"""Whether cross-fitting biases the forest's `differential_order`. See docs/results.md.

`baseline/forest` holds out the patient asked about, but may learn from the look-alike in the same
case. The peer holds out both. Records shuffled among the patients must score 0.5.
"""

import argparse

import numpy as np
import polars as pl

import supmimic
from supmimic.diagnoses import Eligibility, Eligible
from supmimic.mining.anchors import Pool
from supmimic.mining.ranking import FOLDS, encode, fit_forest, held_out_items, rank_features
from supmimic.runs.scores import Interval, difference, estimate, score
from supmimic.stats.grading import grade
from supmimic.store import Benchmark
from supmimic.tasks.differential import DIFFERENTIAL, ORDER
from supmimic.tasks.miner import mine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="built with the task differential")
    parser.add_argument("--shuffles", type=int, default=5)
    parser.add_argument("--shuffled-trees", type=int, default=10)
    options = parser.parse_args()

    benchmark = supmimic.open_benchmark(options.bench)
    items = benchmark.items.filter(DIFFERENTIAL.asked)
    ours = answers(items, held_out_items(benchmark, items))
    peer = answers(items, without_both(benchmark, items))
    print(f"{items.height // DIFFERENTIAL.size} cases")
    print("baseline/forest:", text(score(items, ours)[ORDER]))
    print("Both patients held out:", text(score(items, peer)[ORDER]))
    gap = difference(*(estimate(graded, ORDER) for graded in grade(items, ours, peer)))
    print("Difference:", text(Interval(*gap[:3])))
    found = [shuffled(benchmark, seed, options.shuffled_trees) for seed in range(options.shuffles)]
    if found:
        print(f"Shuffled records: {np.mean(found):.3f}, the mean of {np.round(found, 3)}")


def without_both(benchmark: Benchmark, items: pl.DataFrame) -> np.ndarray:
    """Folds as large as the baseline's, in which a case's two patients stay together."""
    encoded = encode(benchmark.features, benchmark.columns)
    values, rows = encoded.forest_values, encoded.rows(items["stay_id"])
    eligibility = Eligibility(benchmark.tables, benchmark.settings)
    random, p_yes = np.random.default_rng(0), np.empty(items.height)
    for code in items["diagnosis_id"].unique().sort():
        asked = np.flatnonzero(items["diagnosis_id"] == code)
        fold_of = random.permutation(len(values)) % FOLDS
        fold_of[rows[asked]] = items["pair_id"].gather(asked).rank("dense").to_numpy() % FOLDS
        for fold in np.unique(fold_of[rows[asked]]):
            known = Eligible(*(side[fold_of[side] != fold] for side in eligibility.of(code)))
            forest = fit_forest(values, known, benchmark.settings.ranking, random)
            held = asked[fold_of[rows[asked]] == fold]
            p_yes[held] = forest.predict_proba(values[rows[held]])[:, 1]
    return p_yes


def shuffled(benchmark: Benchmark, seed: int, trees: int) -> float:
    """Ranked, mined and cross-fitted anew. Who is eligible stays as it was."""
    settings = benchmark.settings.changed({"tasks": DIFFERENTIAL.name, "ranking.trees": trees})
    eligibility = Eligibility(benchmark.tables, settings)
    records = benchmark.features.sample(fraction=1, shuffle=True, seed=seed)
    encoded = encode(records.with_columns(benchmark.features["stay_id"]), benchmark.columns)
    rankings = pl.concat(
        rank_features(encoded, eligibility.of(code), settings, code)["rankings"]
        for code in benchmark.diagnoses["diagnosis_id"]
    )
    tables = benchmark.tables | {"rankings": rankings}
    items = mine(Pool(tables, encoded, eligibility, settings))["items"]
    manifest = benchmark.manifest.model_copy(update={"settings": settings})
    p_yes = held_out_items(
        Benchmark(benchmark.path, manifest, tables), items, encoded.forest_values
    )
    return score(items, answers(items, p_yes))[ORDER].value


def answers(items: pl.DataFrame, p_yes: np.ndarray) -> pl.DataFrame:
    words = pl.Series(np.where(p_yes >= 0.5, "yes", "no"))
    return items.select("item_id", repeat=0, answer=words, p_yes=pl.Series(p_yes))


def text(interval: Interval) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(*interval)


if __name__ == "__main__":
    main()
