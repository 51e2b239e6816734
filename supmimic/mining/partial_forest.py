"""Forests on a record of which only some panels are known, and the panel that they want next."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier

from supmimic.diagnoses import Eligible
from supmimic.mining.ranking import fit_forest, held_out_items
from supmimic.store import Benchmark


class PartialForest:
    """At a split on an unknown column it goes both ways, in the shares of its training patients.

    So nothing is filled in, and a column that is unknown is never read. All trees are one array.
    """

    def __init__(self, forest: RandomForestClassifier) -> None:
        trees = [each.tree_ for each in forest.estimators_]
        sizes = [tree.node_count for tree in trees]
        self._roots = np.cumsum([0, *sizes[:-1]])

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        self._column, self._threshold = joined("feature").astype(np.int32), joined("threshold")
        offsets = np.repeat(self._roots, sizes)
        left, right = (joined(f"children_{side}") + offsets for side in ("left", "right"))
        self._children = np.array([left, right], np.int32)
        self._p_yes = joined("value")[:, 0, 1].copy()
        patients, impurity = joined("weighted_n_node_samples"), joined("impurity")
        share = patients[left] / patients  # of a leaf, it is never read
        gain = impurity - share * impurity[left] - (1 - share) * impurity[right]
        self._left_share, self._gain = share.astype(np.float32), gain.astype(np.float32)

    def predict(self, values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's P(yes), and by how much each unknown column is expected to lower impurity."""
        count, width = values.shape
        p_yes, gains = np.zeros(count), np.zeros(count * width)
        row, node = np.arange(count).repeat(len(self._roots)), np.tile(self._roots, count)
        weight = np.full(len(row), 1 / len(self._roots))
        while len(node):
            leaf = self._column[node] < 0
            p_yes += np.bincount(row[leaf], weight[leaf] * self._p_yes[node[leaf]], count)
            row, node, weight = row[~leaf], node[~leaf], weight[~leaf]
            cell = row * width + self._column[node]
            seen = known.take(cell)
            gains += np.bincount(cell, weight * self._gain[node] * ~seen, len(gains))
            left = np.where(
                seen, values.take(cell) <= self._threshold[node], self._left_share[node]
            )
            weight = np.concatenate([weight * left, weight * (1 - left)])
            reached = weight > 0
            row, node = np.tile(row, 2)[reached], self._children[:, node].ravel()[reached]
            weight = weight[reached]
        return p_yes.round(12), gains.reshape(count, width)  # so that equal sums tie


class HeldOutForests:
    """For each `stay_id` and `diagnosis_id` of `asked`, a forest not fitted on that stay."""

    def __init__(self, benchmark: Benchmark, asked: pl.DataFrame, seed: int) -> None:
        self._forests: dict[int, PartialForest] = {}
        self._values = np.empty((0, 0))
        self._rows = np.searchsorted(benchmark.features["stay_id"], asked["stay_id"])
        keys = itertools.count()  # fits run on threads

        def keep(
            values: np.ndarray, known: Eligible, rng: np.random.Generator, rows: np.ndarray
        ) -> np.ndarray:
            """Gives the forest's key in place of each row's P(yes)."""
            forest = PartialForest(fit_forest(values, known, benchmark.settings.ranking, rng))
            self._forests[key := next(keys)], self._values = forest, values
            return np.full(len(rows), key)

        self._keys = held_out_items(benchmark, asked, seed=seed, learner=keep)

    def predict(self, places: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `PartialForest` does, for these rows of `asked`. P(yes) is NaN without a forest."""
        p_yes, gains = np.full(len(places), np.nan), np.zeros(known.shape)
        for key, forest in self._forests.items():
            if len(own := np.flatnonzero(self._keys[places] == key)):
                values = self._values[self._rows[places[own]]]
                p_yes[own], gains[own] = forest.predict(values, known[own])
        return p_yes, gains


def work_up(
    forests: HeldOutForests,
    asked: pl.DataFrame,
    needs: np.ndarray,
    first: Sequence[int],
    sure_lead: float,
) -> tuple[np.ndarray, list[list[int]]]:
    """Each `item`'s P(yes) for each `choice` in the end, and the panels that it has ordered.

    `needs` has a row for each panel: the columns that are unknown without it. After the `first`
    panels, an item orders the one whose columns promise the most, each forest counting by its
    P(yes). It stops once a choice leads by `sure_lead`, or when no panel promises anything.
    """
    item, choice = asked["item"].to_numpy(), asked["choice"].to_numpy()
    p_yes = np.zeros((item.max() + 1, choice.max() + 1))
    paths = [list(first) for _ in p_yes]
    waiting = np.ones((len(paths), len(needs)), bool)
    waiting[:, first] = False
    going_on = np.ones(len(paths), bool)
    while len(places := np.flatnonzero(going_on[item])):
        lacking = (waiting @ needs.astype(np.float32))[item[places]]  # panels, for each column
        own, gains = forests.predict(places, lacking == 0)
        p_yes[going_on], promise = 0, np.zeros(waiting.shape)
        with np.errstate(invalid="ignore"):
            np.maximum.at(p_yes, (item[places], choice[places]), own)
        np.add.at(promise, item[places], own[:, None] * ((gains * (lacking == 1)) @ needs.T))
        promise *= waiting
        second, best = np.sort(p_yes)[:, -2:].T
        going_on &= (best - second < sure_lead) & (promise.max(axis=1) > 0)
        for each in np.flatnonzero(going_on):
            paths[each].append(panel := int(promise[each].argmax()))
            waiting[each, panel] = False
    return p_yes, paths
