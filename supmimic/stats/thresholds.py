"""The best rule that holds one column against one threshold."""

from typing import NamedTuple

import numpy as np


class Threshold(NamedTuple):
    """Yes on one side of `value`. A missing value counts as `missing`, which is either infinity."""

    accuracy: float  # on the rows that it was chosen on
    column: int
    value: float
    yes_above: bool
    missing: float

    def says_yes(self, values: np.ndarray) -> np.ndarray:
        own = values[:, self.column]
        return (np.where(np.isnan(own), self.missing, own) > self.value) == self.yes_above


def best_threshold(values: np.ndarray, labels: np.ndarray) -> Threshold:
    """Of every column, cut, direction and side for missing values. A cut lies midway in its gap."""
    gaps, width = np.isnan(values), values.shape[1]
    filled = np.hstack([np.where(gaps, missing, values) for missing in (-np.inf, np.inf)])
    order = np.argsort(filled, axis=0, kind="stable")
    below = np.take_along_axis(filled, order, axis=0)
    above = np.vstack([below[1:], np.full(2 * width, np.inf)])
    signs = np.where(labels, 1, -1)
    lead = signs.sum() - 2 * np.cumsum(signs[order], axis=0)  # right less wrong, if above is yes
    lead[:-1][below[:-1] == above[:-1]] = 0  # no cut parts equal values
    cut = np.unravel_index(np.abs(lead).argmax(), lead.shape)
    low, high = below[cut], above[cut]
    value = (low + high) / 2 if np.isfinite([low, high]).all() else low
    side, column = divmod(int(cut[1]), width)
    accuracy = (len(labels) + abs(int(lead[cut]))) / (2 * len(labels))
    return Threshold(accuracy, column, float(value), bool(lead[cut] > 0), (-np.inf, np.inf)[side])


def held_out_accuracy(values: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> float:
    """Each fold is answered by the best threshold of the others.

    It is never above the accuracy of the best threshold on all rows.
    """
    right = 0
    for fold in np.unique(folds):
        held = folds == fold
        threshold = best_threshold(values[~held], labels[~held])
        right += int((threshold.says_yes(values[held]) == labels[held]).sum())
    return right / len(labels)
