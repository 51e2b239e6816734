"""The variance that cases add when each belongs to two clusters, as a differential case does."""

import numpy as np


class CrossedCases:
    """Two of them depend on each other if they share a cluster or a patient.

    The variance is the sum of the products of their influences over all such twos, as in dyadic
    cluster-robust errors. Arguments are codes from 0 up, one for each row.
    """

    def __init__(self, case: np.ndarray, cluster: np.ndarray, patient: np.ndarray) -> None:
        lowest, highest = np.full(len(case), len(case)), np.full(len(case), -1)
        np.minimum.at(lowest, case, cluster)
        np.maximum.at(highest, case, cluster)
        self.has_row = (lowest != highest)[case]
        both = (lowest * len(case) + highest)[case]
        self._case, self._cluster, both, patient = (
            codes(each[self.has_row]) for each in (case, cluster, both, patient)
        )
        # By inclusion and exclusion, so that two cases count once however much they share.
        by_patient = patient * len(case)
        self._groupings = [
            (sign, *np.divmod(np.unique(codes(key) * len(case) + self._case), len(case)))
            for sign, key in (
                (1, self._cluster),
                (-1, both),
                (1, patient),
                (-1, by_patient + self._cluster),
                (1, by_patient + both),
            )
        ]

    def missed_variance(self, influence: np.ndarray) -> float:
        """Beyond that of resampling clusters, where each row goes with its own."""
        influence = influence[self.has_row]
        if not influence.any():
            return 0.0
        by_case = np.bincount(self._case, influence)
        # Influences are taken around the sample's mean, which hides this share of the variance.
        counted = (by_case != 0).astype(float)
        hidden = min(self._products(counted) / max(counted.sum(), 1) ** 2, 0.5)
        resampled = np.square(np.bincount(self._cluster, influence)).sum()
        return max(0.0, self._products(by_case) / (1 - hidden) - float(resampled))

    def independent_variance(self, influence: np.ndarray) -> float:
        """As if no two of them shared anything."""
        return float(np.square(np.bincount(self._case, influence[self.has_row])).sum())

    def _products(self, by_case: np.ndarray) -> float:
        return sum(
            sign * float(np.square(np.bincount(group, by_case[case])).sum())
            for sign, group, case in self._groupings
        )


def codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
