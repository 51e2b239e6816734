"""What a task mines from: each diagnosis's patients and distance, and the cohort as a whole."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from supmimic._util.hashes import random_stream
from supmimic._util.resources import in_threads, lazy
from supmimic.diagnoses import Eligibility, Eligible
from supmimic.mining import PairRule
from supmimic.mining.distance import FARTHER, NEARER, Pair, Scales, Search, Space
from supmimic.mining.ranking import Encoded
from supmimic.settings import Settings
from supmimic.store import Tables
from supmimic.store.benchmark import top_features

Result = TypeVar("Result")


class Chosen(NamedTuple):
    """One diagnosis's part of what was chosen for all of them at once."""

    singles: dict[bool, list[int]]  # stays, by label
    pairs: dict[PairRule, list[Pair]]  # of stays


def shared_order(settings: Settings, patients: int) -> np.ndarray:
    """Each row's place in the one random order in which all diagnoses take their positives."""
    return random_stream(settings.seed, "priority").permutation(patients)


class Pool:
    """The cohort, with the `diagnoses` and `rankings` among its tables."""

    def __init__(
        self,
        tables: Tables,
        encoded: Encoded,
        eligibility: Eligibility,
        settings: Settings,
        threads: int = 1,
    ) -> None:
        self.tables, self.encoded, self.eligibility = tables, encoded, eligibility
        self.settings, self.threads = settings, threads
        self.diagnosis_ids: list[str] = tables["diagnoses"]["diagnosis_id"].to_list()
        self.scales = Scales(encoded, settings.distance)
        top = top_features(tables["rankings"], tables["columns"], settings)
        self.top: dict[str, list[str]] = dict(top.group_by("diagnosis_id").agg("feature").rows())
        self.shared: dict[str, Chosen] = {}  # by diagnosis, where `pairs.order` is "shared"
        self.asked: list[int] = []  # the stays of the items so far, which later searches prefer
        self.lineups: list[tuple[list[str], list[int]]] = []  # once found, for all tasks on them
        self.thresholds: dict[str, list[float]] = {}  # θ and φ, as far as they are known
        self.priority = shared_order(settings, len(encoded.stay_ids))

    @lazy
    def strata(self) -> np.ndarray:
        """A number for each row, which patients of one sex and ICD edition share."""
        alike = pl.struct("sex", "icd_version").rank("dense")
        return self.tables["attributes"].select(alike).to_series().to_numpy()

    def each(self, description: str, job: Callable[["Anchor"], Result]) -> list[Result]:
        """For each diagnosis, on threads. Only the anchors being worked on are in memory."""
        return in_threads(
            description, lambda code: job(Anchor(self, code)), self.diagnosis_ids, self.threads
        )


class Anchor:
    """One diagnosis. Patients are rows of the cohort, except where a name says stay."""

    def __init__(self, pool: Pool, diagnosis_id: str) -> None:
        self.id, self.pool, self.settings = diagnosis_id, pool, pool.settings
        self.shared = pool.shared.get(diagnosis_id)
        self._pairs = dict(self.shared.pairs) if self.shared else {}

    @lazy
    def space(self) -> Space:
        return self.pool.scales.space(self.pool.top[self.id])

    @property
    def thresholds(self) -> list[float]:
        """θ and φ."""
        if self.id not in self.pool.thresholds:
            percents = (
                self.settings.distance.theta_percentile,
                self.settings.distance.phi_percentile,
            )
            self.pool.thresholds[self.id] = self._percentiles(True, percents)
        return self.pool.thresholds[self.id]

    def patients(self, label: bool) -> np.ndarray:
        return self._eligible.positives if label else self._eligible.negatives

    def stays(self, label: bool) -> list[int]:
        """All that may stand for the diagnosis, or against it."""
        return self.pool.encoded.stay_ids[self.patients(label)].tolist()

    def pairable(self, label: bool) -> np.ndarray:
        """The patients whose distances rest on enough measured values."""
        rows = self.patients(label)
        return rows[self._measured_share[rows] >= self.settings.pairs.min_measured]

    def draw(self, label: bool, count: int, purpose: str) -> list[int]:
        """Random stays."""
        return self.pool.encoded.stay_ids[self._draw(self.patients(label), count, purpose)].tolist()

    def pairs(self, rule: PairRule) -> list[Pair]:
        """Stays nearer than θ, or farther apart than the φ of patients with their label."""
        if rule not in self._pairs:
            first, second = rule.labels
            partners = None if first == second else self.pairable(second)
            search = self.search(rule, self.pairable(first), partners, self.bound(rule))
            wanted = self.settings.pairs
            if wanted.order == "extreme":
                spare_threads = max(1, self.pool.threads // len(self.pool.diagnosis_ids))
                found = search.extreme(wanted.per_task, spare_threads)
            else:
                found = search.sample(wanted.per_task, self._stream(rule.name))
            stay_ids = self.pool.encoded.stay_ids
            self._pairs[rule] = [
                Pair(int(stay_ids[left]), int(stay_ids[right]), distance)
                for left, right, distance in found
            ]
        return self._pairs[rule]

    def search(
        self, rule: PairRule, left: np.ndarray, right: np.ndarray | None, beyond: float
    ) -> Search:
        wanted = self.settings.pairs
        among = self.space, left, right, NEARER if rule.near else FARTHER, beyond
        strata = self.pool.eligibility.editions_to_match(self.id) if rule.near else None
        return Search(*among, reuse=wanted.reuse, trust_gaps=not wanted.min_measured, strata=strata)

    def bound(self, rule: PairRule) -> float:
        """The distance that the rule's pairs must pass."""
        theta, phi = self.thresholds
        if rule.near or rule.labels[0]:
            return theta if rule.near else phi
        return self._percentiles(False, [self.settings.distance.phi_percentile])[0]

    @lazy
    def _eligible(self) -> Eligible:
        return self.pool.eligibility.to_ask_about(self.id)

    @lazy
    def _measured_share(self) -> np.ndarray:
        return self.space.measured_share()

    def _percentiles(self, label: bool, percents: Sequence[float]) -> list[float]:
        positives, negatives = self.pool.eligibility.to_learn_from(self.id)
        rows = positives if label else negatives
        sample = self._draw(rows, self.settings.distance.percentile_sample, "percentiles")
        return self.space.percentiles(sample, percents)

    def _draw(self, rows: np.ndarray, count: int, purpose: str) -> np.ndarray:
        return self._stream(purpose).permutation(rows)[:count]

    def _stream(self, purpose: str) -> np.random.Generator:
        return random_stream(self.settings.seed, purpose, self.id)
