"""Whether one threshold on one column solves a finding that should need several values."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from supmimic import tasks
from supmimic.stats.thresholds import best_threshold, held_out_accuracy
from supmimic.store import Benchmark, StudyTable, study_table
from supmimic.store.edits import edited_rows
from supmimic.store.schemas import with_optional_columns

NAME = "one_column"
FOLDS = 20  # fewer cases are left out one by one


def tables(benchmark: Benchmark) -> Iterator[StudyTable]:
    """None without such findings."""
    topics = benchmark.topics
    if "values" not in topics:
        return
    several = topics.filter(pl.col("values") > 1)["diagnosis_id"]
    items = with_optional_columns(
        benchmark.items.filter(pl.col("diagnosis_id").is_in(several.implode()))
    )
    rows = [
        {"task": task.name, "finding": topic} | _scores(benchmark, own)
        for task in tasks.tasks_in(items)
        for (topic,), own in items.filter(task.asked).group_by("diagnosis_id", maintain_order=True)
        if own["pair_id"].n_unique() > 1
    ]
    if rows:
        yield study_table(NAME, sorted(rows, key=lambda row: (row["task"], -row["with_hindsight"])))


def notes(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    for name in dict.fromkeys(row["task"] for row in rows):
        own = [row for row in rows if row["task"] == name]
        # Few cases can choose the wrong column even where one solves them all.
        worst = max(own, key=lambda row: row["with_hindsight"])
        most, share = worst["with_hindsight"], max(row["on_other_cases"] for row in own)
        yield (
            f"{'Warning: in' if most > tasks.THRESHOLD_LIMIT else 'In'} {name}, one threshold on "
            f"one column gets at most {most:.2f} of the items of a finding of several values "
            f"({worst['finding']}). Chosen on other cases, it gets at most {share:.2f}."
        )


def _scores(benchmark: Benchmark, items: pl.DataFrame) -> dict[str, Any]:
    records = edited_rows(benchmark.features, items).drop("stay_id")
    numbers = records.select(pl.selectors.numeric(), pl.col(pl.Boolean)).cast(pl.Float64)
    values, labels = numbers.to_numpy(), items["label"].to_numpy()
    best, folds = best_threshold(values, labels), items["pair_id"].rank("dense").to_numpy() % FOLDS
    return {
        "items": items.height,
        "on_other_cases": held_out_accuracy(values, labels, folds),
        "with_hindsight": best.accuracy,
        "column": numbers.columns[best.column],
    }
