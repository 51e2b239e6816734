"""Finds the features that repeat a label, and so would put the answer in the prompt."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.special import betaln

MAX_WRONG_SHARE = 0.05  # of the stays on the label's smaller side
# Among thousands of rare codes, some column fits some label by chance.
MAX_CHANCE = 0.01  # that any of the comparisons fits so well by chance
FEW_STAYS = 20  # too few to rule out chance: there a yes or no that equals the label is a copy


def copies(features: pl.DataFrame, labels: pl.DataFrame, others_are_negative: bool) -> list[str]:
    """The columns of which one value, or being filled at all, marks one side of some label.

    `labels` has `title`, the `row` of `features`, and `diseased`, which is null where unknown.
    """
    labels = labels.group_by("title", "row").agg(pl.max("diseased"))
    labels = labels.with_columns(label=pl.col("title").rank("dense") - 1)
    shape = (labels["title"].n_unique(), features.height)

    def matrix(rows: pl.DataFrame) -> csr_array:
        places = rows["label"].to_numpy(), rows["row"].to_numpy()
        return csr_array((np.ones(rows.height), places), shape)

    positive = matrix(labels.filter("diseased"))
    other = matrix(labels if others_are_negative else labels.filter(~pl.col("diseased")))

    def sides(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each label, how many of these rows are positive and negative."""
        return positive @ rows, rows.sum() - other @ rows if others_are_negative else other @ rows

    stays = np.add(*sides(np.ones(features.height)))
    comparisons = shape[0] * features.width
    found = []
    for column in features:
        for split in _splits(column):
            hits, false_alarms = sides(split.eq_missing(True).to_numpy().astype(float))
            misses, rejections = sides(split.eq_missing(False).to_numpy().astype(float))
            sick, healthy = hits + misses, false_alarms + rejections
            smaller = np.minimum(sick, healthy)
            wrong = np.minimum(misses + false_alarms, hits + rejections)
            chance = _log_ways(sick + healthy, wrong) - _log_ways(sick + healthy, smaller)
            is_copy = (wrong <= np.round(MAX_WRONG_SHARE * smaller)) & (
                chance < np.log(MAX_CHANCE / comparisons)
            )
            if column.dtype == pl.Boolean and split is column:
                is_exact = (smaller > 0) & (wrong == 0) & (sick + healthy == stays)
                # A disease with cases of its own has too few to rule out chance, too.
                is_copy |= is_exact & np.where(stays < FEW_STAYS, hits > 0, not others_are_negative)
            if is_copy.any():
                found.append(column.name)
                break
    return found


def _splits(column: pl.Series) -> Iterator[pl.Series]:
    """The ways in which a column parts the stays in two. Null is on neither side."""
    if column.has_nulls():
        yield column.is_null()
    if column.dtype == pl.Boolean:
        yield column
    elif column.dtype == pl.String:
        yield from (column == word for word in column.drop_nulls().unique())
    elif column.count():
        yield column == column.drop_nulls().mode().min()


def _log_ways(total: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The logarithm of the binomial coefficient."""
    return -np.log1p(total) - betaln(total - chosen + 1, chosen + 1)
