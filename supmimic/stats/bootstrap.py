"""The bootstrap over clusters behind every interval. docs/results.md gives its coverage.

An `Estimate` carries a statistic through arithmetic together with its resamples, so that a formula
is written once and gives the value, its interval and its value in each cluster.

Resamples of a run without errors are all alike, so exact binomial bounds keep its interval open.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from supmimic._util.hashes import random_stream

RESAMPLES = 1000
# More clusters are resampled in this many random groups, which are as independent as they are.
MAX_GROUPS = 500
FARTHEST_PERCENTILE = 2.3  # in standard deviations: about ten resamples lie beyond it
ROUNDING_NOISE = 1e-12
TAIL = 0.025
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
CIRCLE = np.round([np.cos(_ANGLES), np.sin(_ANGLES)], 15)

Operation = Callable[[Any, Any], Any]


class Interval(NamedTuple):
    """A value and its 95% interval. What is undefined is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def cells(self, name: str) -> dict[str, float | None]:
        """The three columns that a `StudyTable` shows as one."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def side(self, reference: float = 0.0) -> int:
        """1 if all of it is above `reference`, -1 if all is below, and otherwise 0."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > reference) - (self.high < reference)


class Bounded(NamedTuple):
    value: float
    low: float
    high: float

    def moved(self, steps: np.ndarray) -> np.ndarray:
        """A step of -1 reaches `low`, and one of 1 `high`."""
        return np.interp(steps, [-1, 0, 1], [self.low, self.value, self.high])


def binomial_low(share: float, trials: float) -> float:
    """Clopper and Pearson's bound. The upper one is 1 minus that of the failures."""
    successes = share * trials
    return float(special.betaincinv(successes, trials - successes + 1, TAIL)) if successes else 0.0


def bounded_mean(value: float, above_zero: float, below_one: float, trials: float) -> Bounded:
    """Of scores from 0 to 1, given the shares of them that are above 0 and below 1.

    The mean is at most the first share, and at least 1 minus the second. For scores that are
    all 0 or 1, these are the exact binomial bounds.
    """
    low, high = binomial_low(above_zero, trials), 1 - binomial_low(below_one, trials)
    return Bounded(value, min(value, low), max(value, high))


def combined(operation: Operation, first: Bounded, second: Bounded) -> Bounded:
    """The extremes over the ellipse through both parts' bounds.

    Errors then add as independent ones do, and a bound rises whenever those of the parts do.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        value = operation(np.float64(first.value), second.value)
        around = operation(first.moved(CIRCLE[0]), second.moved(CIRCLE[1]))
    return Bounded(value, np.fmin.reduce(around), np.fmax.reduce(around))


class Bootstrap:
    """Resamples the clusters of some rows. A patient or a case may have rows in several.

    `fixed` clusters were chosen, and stand for no others. Then whole cases are resampled instead.
    """

    def __init__(
        self,
        clusters: ArrayLike,
        patients: ArrayLike | None = None,
        cases: ArrayLike | None = None,
        *,
        fixed: bool = False,
    ) -> None:
        self.fixed = fixed
        self.names, self._cluster = np.unique(np.asarray(clusters), return_inverse=True)
        self._patient, case = (
            np.arange(len(self._cluster)) if each is None else _codes(np.asarray(each))
            for each in (patients, cases)
        )
        self._stays = np.unique(np.asarray([] if patients is None else patients))
        self._unit = case if fixed else self._cluster  # what is resampled
        self._trial, self._cell = (
            _codes(self._patient * len(each) + each) for each in (self._cluster, self._unit)
        )
        self._crossed = CrossedCases(case, self._unit, self._patient)
        self._group, self._weights = _resamples(_distinct(self._unit))

    def mean(
        self, values: ArrayLike, rows: np.ndarray, *, weights: np.ndarray | None = None
    ) -> "Estimate":
        """The mean of `values`, each of which belongs to one of `rows`."""
        weights = np.ones(len(rows)) if weights is None else weights
        return self.ratio(np.asarray(values, float) * weights, weights, rows)

    def case_mean(self, values: np.ndarray, rows: np.ndarray) -> "Estimate":
        """The mean of `values`, each of which belongs to all the rows in a line of `rows`."""
        size, by_first = rows.shape[1], self.mean(values, rows[:, 0])
        if self._crossed.has_row[rows].any():
            # A case counts for both its clusters, and is still one trial.
            spread = self.mean(values.repeat(size), rows.ravel())
            return replace(spread, exact=by_first.exact)
        patients = self._patient[rows]
        pull = (values - by_first.values[0]) / max(len(values), 1)
        # Each patient sways the whole case, however many of its rows are theirs.
        shares = 1 / (patients[:, :, None] == patients[:, None, :]).sum(axis=2)
        influence = self._by_row((pull[:, None] * shares).ravel(), rows.ravel())
        return replace(by_first, influence=influence)

    def ratio(self, above: np.ndarray, below: np.ndarray, rows: np.ndarray) -> "Estimate":
        """The sum of `above` over the sum of `below`."""
        tops, bottoms = (self._sums(side, rows) for side in (above, below))
        with np.errstate(divide="ignore", invalid="ignore"):
            values = np.where(bottoms == 0, np.nan, tops / bottoms)
            pull = (above - values[0] * below) / bottoms[0]
        patients = _distinct(self._patient[rows])
        clusters = int(np.count_nonzero(np.bincount(self._unit[rows], below)))
        if crossed := len(rows) and self._crossed.has_row[rows].all():
            # Each cluster is crossed with about two others, so a case depends on three such twos.
            clusters = -(-clusters // 3)
        exact = Bounded(values[0], values[0], values[0])
        if is_share := bottoms[0] and np.all((above >= 0) & (above <= below)):
            some, short = (np.average(side, weights=below) for side in (above > 0, above < below))
            exact = bounded_mean(values[0], some, short, self.trials(rows))
        found = Estimate(self, values, self._by_row(pull, rows), min(clusters, patients), exact)
        return found.with_effective_trials() if crossed and is_share else found

    def of_counts(
        self,
        summarise: Callable[[np.ndarray], list[np.ndarray]],
        kinds: np.ndarray,
        rows: np.ndarray,
        width: int,
    ) -> list["Estimate"]:
        """Smooth statistics of how often each of `kinds`, from 0 to under `width`, occurs.

        `summarise` takes a matrix with one set of counts a row. Single clusters get no value.
        """
        slots = self._group[self._unit[rows]] * width + kinds
        counts = np.bincount(slots, minlength=self._weights.shape[1] * width).reshape(-1, width)
        total, step = counts.sum(axis=0), 1e-3
        with np.errstate(divide="ignore", invalid="ignore"):
            resampled = summarise(np.vstack([total, self._weights @ counts.astype(float)]))
            nudged = summarise(total + step * np.eye(width))
        alone, clusters = np.full(len(self.names), np.nan), _distinct(self._unit[rows])
        return [
            Estimate(
                self,
                np.concatenate([values, alone]),
                self._by_row((moved[kinds] - values[0]) / step, rows),
                clusters,
                Bounded(values[0], values[0], values[0]),
            )
            for values, moved in zip(resampled, nudged, strict=True)
        ]

    def of_patients(
        self, share: float, stays: np.ndarray, pulls: np.ndarray, by_cluster: Mapping[str, float]
    ) -> "Estimate":
        """A share over pairs of `stays`, each of whom moves it by one of `pulls`.

        Its resamples draw patients, whatever the clusters are.
        """
        group, weights = _resamples(len(self._stays))
        by_group = np.bincount(group[np.searchsorted(self._stays, stays)], pulls, weights.shape[1])
        # The pulls give the variance exactly, and the resamples would only come near it.
        moved = weights @ by_group
        moved = (moved - moved.mean()) * np.linalg.norm(pulls) / max(moved.std(), ROUNDING_NOISE)
        alone = [by_cluster.get(name, np.nan) for name in self.names]
        # A run without errors has no pulls, and may still fail on patients too rare to be drawn.
        doubted = 0.5 + (share - 0.5) * (2 * binomial_low(1, len(stays)) - 1)
        return Estimate(
            self,
            np.concatenate([[share], share + moved, alone]),
            np.zeros(len(self._cluster)),
            len(stays),
            Bounded(share, min(share, doubted), max(share, doubted)),
            is_linear=True,
        ).with_effective_trials()

    def trials(self, rows: np.ndarray) -> float:
        """How many independent trials the rows count for. Repeats add none.

        Few clusters discount them, as in Korn and Graubard's interval, down to one a cluster.
        """
        units, trials = _distinct(self._unit[rows]), _distinct(self._trial[rows])
        discount = (special.ndtri(TAIL) / _student(units)) ** 2
        return max(min(units, trials), trials * float(discount))

    def undefined(self) -> "Estimate":
        return self.mean([], np.array([], int))

    def shared_variance(self, influence: np.ndarray) -> float:
        """What resampling clusters misses: the covariance across them, by patient and by case."""
        uncrossed = np.where(self._crossed.has_row, 0, influence)
        by_patient = np.bincount(self._patient, uncrossed)
        by_cell = np.bincount(self._cell, uncrossed)
        of_patients = max(0.0, float(np.square(by_patient).sum() - np.square(by_cell).sum()))
        return of_patients + self._crossed.missed_variance(influence)

    def least_error(self, influence: np.ndarray) -> float:
        """That of independent cases, which `shared_variance` can fall short of by chance."""
        return self._crossed.independent_variance(influence) ** 0.5

    def _sums(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        by_cluster = np.bincount(self._cluster[rows], values, len(self.names))
        by_unit = np.bincount(self._unit[rows], values, len(self._group))
        by_group = np.bincount(self._group, by_unit, self._weights.shape[1])
        return np.concatenate([[by_cluster.sum()], self._weights @ by_group, by_cluster])

    def _by_row(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows, values, len(self._cluster))


@dataclass(frozen=True)
class Estimate:
    """Takes +, -, * and / with a number or an estimate of the same bootstrap, and ** a number."""

    bootstrap: Bootstrap
    values: np.ndarray  # in the whole sample, in each resample, then in each cluster alone
    influence: np.ndarray  # of each row's patient on the value
    clusters: int  # or cases, that have data; patients if fewer; of its part with the fewest
    exact: Bounded  # its interval is at least this wide
    is_linear: bool = False  # its resamples lack a share's skew and limits, so `exact` stands alone

    @property
    def value(self) -> float | None:
        return float(self.values[0]) if np.isfinite(self.values[0]) else None

    @property
    def by_cluster(self) -> np.ndarray:
        """In the order of `bootstrap.names`, NaN where undefined."""
        return self.values[1 + RESAMPLES :]

    def interval(self) -> Interval:
        """Percentiles of the resamples, or the exact bounds where those lie further out.

        Both rise with each answer put right, which a value less a standard error does not.
        """
        if self.value is None or self.clusters < 2:
            return Interval(self.value)
        if self.is_linear:
            return Interval(*map(float, self.exact))
        resampled = self._resampled()
        # Resamples vary less than studies do, so the percentiles move out to Student's margin.
        reach = self._margin() / max(resampled.std(), ROUNDING_NOISE)
        # Cases that share many patients take it past all resamples, which are then stretched.
        stretch = max(1.0, reach / FARTHEST_PERCENTILE) if self.bootstrap.fixed else 1.0
        tail = special.ndtr(-reach / stretch)
        low, high = np.quantile(resampled, [tail, 1 - tail])
        if stretch > 1:
            least = 0 if min(self.exact.low, resampled.min()) >= 0 else -1
            low, high = (self.value + stretch * (np.array([low, high]) - self.value)).clip(least, 1)
        ends = min(low, self.exact.low, self.value), max(high, self.exact.high, self.value)
        return Interval(self.value, *(float(end) if np.isfinite(end) else None for end in ends))

    def cells(self, name: str) -> dict[str, float | None]:
        return self.interval().cells(name)

    def symmetric(self, least: float = -1.0, most: float = 1.0) -> Interval:
        """For a paired difference: Student's interval, as `p_value` has it, cut at the bounds."""
        if self.value is None or self.clusters < 2:
            return Interval(self.value)
        margin = _student(self.clusters) * self._paired_error()
        return Interval(self.value, max(least, self.value - margin), min(most, self.value + margin))

    def p_value(self) -> float | None:
        """Two-sided, against zero."""
        if self.value is None or self.clusters < 2:
            return None
        if abs(self.value) < ROUNDING_NOISE:
            return 1.0
        t = abs(self.value) / max(self._paired_error(), ROUNDING_NOISE)
        # A few clusters that agree by chance prove no more than their signs do.
        return float(max(2 * special.stdtr(self.clusters - 1, -t), 0.5 ** (self.clusters - 1)))

    def with_effective_trials(self) -> "Estimate":
        """A share, also bounded as one of as many trials as its variance is worth.

        This is Korn and Graubard's interval. Resamples hold only part of the variance of crossed
        cases, and so too little of its skew.
        """
        value, low, high = self.exact
        if self.clusters < 2 or not (margin := self._margin()):
            return self
        trials = value * (1 - value) * (special.ndtri(TAIL) / margin) ** 2
        ends = binomial_low(value, trials), 1 - binomial_low(1 - value, trials)
        return replace(self, exact=Bounded(value, min(low, ends[0]), max(high, ends[1])))

    def _resampled(self) -> np.ndarray:
        resampled = self.values[1 : 1 + RESAMPLES]
        return resampled[np.isfinite(resampled)]

    def _standard_error(self) -> float:
        variance = self._resampled().var() * self.clusters / (self.clusters - 1)
        if variance < ROUNDING_NOISE**2:  # every cluster has the same value
            return 0.0
        return float(np.sqrt(variance + self.bootstrap.shared_variance(self.influence)))

    def _paired_error(self) -> float:
        """A difference has no exact bounds to keep it from being too narrow by chance."""
        return max(self._standard_error(), self.bootstrap.least_error(self.influence))

    def _margin(self) -> float:
        return _student(self.clusters) * self._standard_error()

    def __add__(self, other: "Estimate | float") -> "Estimate":
        return self._with(operator.add, self._alike(other), 1, 1)

    def __sub__(self, other: "Estimate | float") -> "Estimate":
        return self._with(operator.sub, self._alike(other), 1, -1)

    def __mul__(self, other: "Estimate | float") -> "Estimate":
        other = self._alike(other)
        return self._with(operator.mul, other, other.values[0], self.values[0])

    def __truediv__(self, other: "Estimate | float") -> "Estimate":
        other = self._alike(other)
        inverse = 1 / other.values[0] if other.values[0] else np.nan
        return self._with(operator.truediv, other, inverse, -self.values[0] * inverse**2)

    def __pow__(self, power: float) -> "Estimate":
        slope = power * self.values[0] ** (power - 1) if self.values[0] else 0
        return self._with(operator.pow, self._alike(power), slope, 0)

    def __neg__(self) -> "Estimate":
        return 0 - self

    def __rsub__(self, constant: float) -> "Estimate":
        return self._alike(constant) - self

    def __rtruediv__(self, constant: float) -> "Estimate":
        return self._alike(constant) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def _alike(self, other: "Estimate | float") -> "Estimate":
        if isinstance(other, Estimate):
            return other
        values, influence = np.full_like(self.values, other), np.zeros(len(self.influence))
        exact = Bounded(other, other, other)
        return Estimate(self.bootstrap, values, influence, self.clusters, exact)

    def _with(
        self, operation: Operation, other: "Estimate", slope: float, other_slope: float
    ) -> "Estimate":
        with np.errstate(divide="ignore", invalid="ignore"):
            values = operation(self.values, other.values)
        return Estimate(
            self.bootstrap,
            np.where(np.isinf(values), np.nan, values),
            slope * self.influence + other_slope * other.influence,
            min(self.clusters, other.clusters),
            combined(operation, self.exact, other.exact),
        )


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
            _codes(each[self.has_row]) for each in (case, cluster, both, patient)
        )
        # By inclusion and exclusion, so that two cases count once however much they share.
        by_patient = patient * len(case)
        self._groupings = [
            (sign, *np.divmod(np.unique(_codes(key) * len(case) + self._case), len(case)))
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


def cells(
    scores: Mapping[str, Interval | Estimate], names: Iterable[str], suffix: str = ""
) -> dict[str, float | None]:
    """The metrics `name + suffix` as the cells of a row, under `name`."""
    return {key: cell for name in names for key, cell in scores[name + suffix].cells(name).items()}


def _codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _student(clusters: int) -> float:
    """The standard errors in half of a 95% interval."""
    return float(special.stdtrit(max(clusters - 1, 1), 1 - TAIL))


def _distinct(numbers: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(numbers)))


@lru_cache(maxsize=16)
def _resamples(clusters: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's group, and how often each resample draws each group."""
    random = random_stream(0, "bootstrap", clusters)
    groups = max(1, min(clusters, MAX_GROUPS))
    weights = random.multinomial(groups, np.full(groups, 1 / groups), size=RESAMPLES)
    return random.permutation(clusters) % groups, weights.astype(float)
