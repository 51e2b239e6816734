"""Edits records for findings: which real record to take, and which donor's panels to give it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from supmimic.dictionary import with_derived, with_inputs
from supmimic.stats.thresholds import best_threshold
from supmimic.store.edits import edits_text
from supmimic.tasks import findings
from supmimic.tasks.findings import MISLEADS, NEAR_MISS, PLAIN, Catalogue, Cohort, Statistics

MOST_USES = 3  # of one patient in a task: as a donor, and as the real record
KEPT, COMPARED = 100, 60  # patients for each kind of record: in the search, and for one choice
TRIES = 8  # real records that are offered to the donors of one case
BINS, FOCUS = 64, 0.8  # of the thresholds that guide the search, and how far the best outweigh
# What a choice of record costs.
PLAYS_ALONG = 4.0  # the best thresholds so far would get it right
FAR_MISS = 4.0  # a no that fails several parts, so that a threshold on any of them gets it right
SAME_TRAP_AGAIN, NO_TRAP, NEW_PATIENT, EACH_EARLIER_USE, EACH_DEVIATION = 0.5, 0.25, 1.0, 0.3, 0.06
# Distances are in standard deviations, summed over concepts.
FARTHEST, ONE_UNMEASURED, ONE_REPEATED = 4.0, 2.0, 0.5
DECIDING_REPEATED = 8.0  # or the number of readings would hint at the answer
CONTEXT_WEIGHT = 2  # a value that stays must fit the new panel; one that goes need not

Answers = Mapping[str, bool]  # by finding


class Swap(NamedTuple):
    """What one edit takes from a donor, and what the donor must be like."""

    concepts: frozenset[str]  # that come from the donor
    same: tuple[str, ...]
    near: list[str]
    stale: set[str]  # derived partly from what is swapped, and partly from what stays


class Edit(NamedTuple):
    """One that a case asks for."""

    swap: Swap
    answers: Answers  # that the edited record must clearly have
    donors: np.ndarray  # whether each patient may give it
    trap: int = PLAIN  # unless the record has another


@dataclass(frozen=True, eq=False)
class Version:
    """A patient's record, with the concepts `moved` from a donor. A real one is its own donor."""

    row: int
    donor: int
    moved: frozenset[str]
    left_out: frozenset[str]
    answers: Answers
    traps: Mapping[str, int]


Case = tuple[Version, ...]  # the real record first


class Editor:
    """Makes cases whose records are traps, and go against the thresholds that fit those so far."""

    def __init__(
        self,
        catalogue: Catalogue,
        cohort: Cohort,
        preferred: Sequence[int],
        random: np.random.Generator,
    ) -> None:
        self.catalogue, self.findings = catalogue, catalogue.findings
        order = random.permutation(len(cohort.stay_ids))
        order = order[np.argsort(~np.isin(cohort.stay_ids[order], preferred), kind="stable")]
        # A large cohort is cut down to some patients of each kind, however rare.
        kept = np.arange(len(order)) < KEPT
        for name in self.findings:
            for label in (True, False):
                kept[_first_of_each(_kinds(cohort, catalogue, name, label)[order], KEPT)] = True
        self.cohort = cohort = cohort.of(order[kept])
        self._is_new = ~np.isin(cohort.stay_ids, preferred)
        self._kinds = cache(lambda name, label: _kinds(cohort, catalogue, name, label))
        self._columns, self._table = cache(self._columns_of), cache(self._threshold_costs)

        numbers = cohort.features.drop("stay_id").select(pl.selectors.numeric(), pl.col(pl.Boolean))
        numbers = numbers.cast(pl.Float64).fill_nan(None)
        self._names, self._values = numbers.columns, numbers.to_numpy(order="c")
        bins = numbers.select((pl.all().rank("min") - 1) * (BINS - 2) // pl.all().count() + 1)
        self._bins = bins.fill_null(0).cast(pl.UInt8).to_numpy(order="c")  # 0 is unmeasured
        self.restart([])

    def restart(self, cases: Iterable[Case]) -> None:
        """As if only these had been made."""
        self._versions: dict[str, tuple[Version, ...]] = dict.fromkeys(self.findings, ())
        self._as_real, self._as_donor = np.zeros((2, len(self._is_new)), int)
        for case in cases:
            self._count(case, 1)

    def clear(self, answers: Answers) -> np.ndarray:
        """Whether each real record clearly has these."""
        return np.logical_and.reduce([self._kinds(*each) >= 0 for each in answers.items()])

    def couple(self, *plans: tuple[np.ndarray, Answers, Sequence[Edit]]) -> tuple[Case, ...] | None:
        """A case for every plan, or none. A plan is who may be real, their answers, and edits."""
        cases: list[Case] = []
        for plan in plans:
            if not (case := self._case(*plan)):
                for made in cases:
                    self._count(made, -1)
                return None
            cases.append(case)
            self._count(case, 1)
        return tuple(cases)

    def ranked(self, among: np.ndarray, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        """Real records for a new case, the best first, and what each costs."""
        rows = self._candidates(among & (self._as_real < MOST_USES), answers, real=True)
        costs = NEW_PATIENT * (self._is_new[rows] & (self._as_real[rows] == 0))
        costs += EACH_EARLIER_USE * self._as_donor[rows]
        for name, label in answers.items():
            bins = self._bins[np.ix_(rows, self._deciding(name))]
            costs += self._costs(name, label, self._kinds(name, label)[rows], bins, ())
        order = np.argsort(costs.round(9), kind="stable")
        return rows[order], costs[order]

    def threshold_accuracy(self, name: str, cases: Iterable[Case]) -> float:
        """The most of a finding's items that any threshold on one column gets right."""
        versions = [version for case in cases for version in case]
        values = np.array([self._shown(each, self._values, np.nan) for each in versions])
        labels = np.array([each.answers[name] for each in versions])
        return best_threshold(values, labels).accuracy

    def edits(self, version: Version) -> str | None:
        """The values that differ from the real record."""
        cohort, row = self.cohort, version.row
        new = cohort.values(version.donor, version.moved)
        new |= dict.fromkeys(cohort.values(row, version.left_out))
        old = cohort.values(row, version.moved | version.left_out)
        changes = {feature: value for feature, value in new.items() if value != old[feature]}
        donor = int(cohort.stay_ids[version.donor]) if version.moved else None
        return edits_text(changes, donor) if changes else None

    def _count(self, case: Case, step: int) -> None:
        """Adds it with a step of 1, and takes it back with -1."""
        self._as_real[case[0].row] += step
        np.add.at(self._as_donor, [each.donor for each in case[1:]], step)
        for name in case[0].answers:
            others = tuple(each for each in self._versions[name] if each not in case)
            self._versions[name] = (*others, *case) if step > 0 else others

    def _case(self, among: np.ndarray, answers: Answers, edits: Sequence[Edit]) -> Case | None:
        gone = left_out(answers, [edit.swap for edit in edits], self.catalogue)
        fallback = None
        for row in self.ranked(among, answers)[0][:TRIES].tolist():
            traps = {name: int(self._kinds(name, label)[row]) for name, label in answers.items()}
            case = [Version(row, row, frozenset(), gone, answers, traps)]
            for edit in edits:
                if not (edited := self._edited(case, edit)):
                    break
                case.append(edited)
            else:
                first = case[1]  # another real record may have a donor who is a near miss
                if not any(self._misses_far(*e, first.traps[e[0]]) for e in first.answers.items()):
                    return tuple(case)
                fallback = fallback or tuple(case)
        return fallback

    def _edited(self, case: list[Version], edit: Edit) -> Version | None:
        """With the panels of the best donor who makes the answers clear."""
        real, swap, cohort = case[0], edit.swap, self.cohort
        alike = cohort.kinds(swap.same) == cohort.kinds(swap.same)[real.row]
        free = edit.donors & alike & (self._as_donor < MOST_USES)
        free[[each.donor for each in case]] = False
        donors = self._candidates(free, edit.answers, real=False)
        stays = np.full(len(donors), real.row)

        @cache
        def edited(concept: str) -> Statistics:
            return cohort.statistics(concept).of(donors if concept in swap.concepts else stays)

        costs, traps = EACH_EARLIER_USE * (self._as_donor + self._as_real)[donors], {}
        for name, label in edit.answers.items():
            finding, columns = self.findings[name], self._deciding(name)
            costs[~findings.clearly(label, finding, edited)] = np.inf
            moved = np.isin(columns, self._columns(swap.concepts))
            bins = np.where(
                moved, self._bins[np.ix_(donors, columns)], self._bins[real.row, columns]
            )
            traps[name] = findings.traps(label, finding, edited)
            costs += self._costs(name, label, traps[name], bins, case)
        if not np.isfinite(costs).any():
            return None
        deciding = {concept for name in edit.answers for concept in self.findings[name].concepts}
        weights = dict.fromkeys(sorted(swap.concepts), 1) | dict.fromkeys(swap.near, CONTEXT_WEIGHT)
        for concept, weight in weights.items():
            apart = self._apart(concept, real.row, donors, concept in deciding)
            costs += EACH_DEVIATION * weight * apart
        best = np.argmin(costs.round(9))
        own = {name: int(each[best]) or edit.trap for name, each in traps.items()}
        return Version(real.row, int(donors[best]), swap.concepts, real.left_out, edit.answers, own)

    def _candidates(self, among: np.ndarray, answers: Answers, *, real: bool) -> np.ndarray:
        """Some of each kind. No patient has one part twice for a finding."""
        kinds = np.zeros(len(among), int)
        for name, label in answers.items():
            kinds = 32 * kinds + self._kinds(name, label) + 1  # there are under 32 traps
        kinds[~among] = -1
        earlier = (each for name in answers for each in self._versions[name])
        kinds[[each.donor for each in earlier if bool(each.moved) != real]] = -1
        return _first_of_each(kinds, COMPARED)

    def _costs(
        self, name: str, label: bool, traps: np.ndarray, bins: np.ndarray, case: Sequence[Version]
    ) -> np.ndarray:
        """Of some records as a finding's next item, after those so far and those of `case`."""
        earlier = (*self._versions[name], *case)
        # Misleading evidence is the edit's, and no choice among records.
        seen = Counter(each.traps[name] for each in earlier if each.answers[name] == label)
        seen[PLAIN] += seen.pop(MISLEADS, 0)
        costs = SAME_TRAP_AGAIN * np.array([seen[each] for each in traps.tolist()])
        costs += np.where(
            self._misses_far(name, label, traps), FAR_MISS, NO_TRAP * (traps == PLAIN)
        )
        if self.findings[name].values > 1 and earlier:
            says_yes = self._table(name, earlier)[np.arange(bins.shape[1]), bins].sum(axis=1)
            costs += says_yes if label else -says_yes
        return costs

    def _misses_far(self, name: str, label: bool, traps: np.ndarray | int) -> np.ndarray | bool:
        return (traps < NEAR_MISS) & (not label and len(self.findings[name].criterion) > 1)

    def _threshold_costs(self, name: str, versions: tuple[Version, ...]) -> np.ndarray:
        """By column and bin, how far the thresholds that fit `versions` best would say yes.

        A threshold's weight grows exponentially with its lead, as in boosting.
        """
        columns = self._deciding(name)
        counts = np.zeros((len(columns), BINS))
        for each in versions:
            bins = self._shown(each, self._bins, 0)[columns]
            counts[np.arange(len(columns)), bins] += 1 if each.answers[name] else -1
        table, total = np.zeros_like(counts), 1e-9
        for shift in (0, -1):  # the unmeasured are the lowest, and then the highest
            lead = counts.sum(axis=1, keepdims=True) - 2 * np.roll(counts, shift, 1).cumsum(axis=1)
            weights = np.sign(lead) * np.exp(
                FOCUS * (np.abs(lead) - len(versions) / 2).clip(max=500)
            )
            below = weights.cumsum(axis=1) - weights
            table += np.roll(2 * below - weights.sum(axis=1, keepdims=True), -shift, 1)
            total += np.abs(weights).sum()
        return PLAYS_ALONG * table / total

    def _deciding(self, name: str) -> np.ndarray:
        """The columns of a finding's panels."""
        return self._columns(frozenset(self.findings[name].concepts), True)

    def _columns_of(self, concepts: frozenset[str], with_panels: bool = False) -> np.ndarray:
        if with_panels:
            concepts = swap_of(concepts, self.catalogue).concepts
        described = (
            each for name in concepts for each in self.cohort.columns.get(name, {}).values()
        )
        return np.flatnonzero(np.isin(self._names, [each["feature"] for each in described]))

    def _shown(self, version: Version, table: np.ndarray, missing: float) -> np.ndarray:
        """Its row of values or of bins."""
        row, moved = table[version.row].copy(), self._columns(version.moved)
        row[moved] = table[version.donor, moved]
        row[self._columns(version.left_out)] = missing
        return row

    def _apart(self, concept: str, row: int, others: np.ndarray, decides: bool) -> np.ndarray:
        *_, lowest, highest, mean = self.cohort.statistics(concept)
        apart = np.minimum(np.abs(mean[others] - mean[row]) / self.cohort.spread(concept), FARTHEST)
        unlike = (lowest[row] < highest[row]) != (lowest[others] < highest[others])
        apart += unlike * (DECIDING_REPEATED if decides else ONE_REPEATED)
        one_unmeasured = np.isnan(mean[row]) != np.isnan(mean[others])
        return np.where(np.isnan(apart), ONE_UNMEASURED * one_unmeasured, apart)


def swap_of(concepts: Iterable[str], catalogue: Catalogue) -> Swap:
    """The panels that hold these concepts and their inputs. A concept in none goes alone."""
    inputs = catalogue.derived
    wanted = with_inputs(concepts, inputs)
    panels = [panel for panel in catalogue.panels.values() if wanted & set(panel.concepts)]
    moved = wanted.union(*(panel.concepts for panel in panels))
    stale = with_derived(moved, inputs) - moved
    while whole := {name for name in stale if moved.issuperset(inputs[name])}:
        moved, stale = moved | whole, stale - whole
    same = {concept for panel in panels for concept in panel.same}
    near = {concept for panel in panels for concept in panel.near}
    return Swap(frozenset(moved), tuple(sorted(same)), sorted(near - moved), stale)


def left_out(names: Iterable[str], swaps: Iterable[Swap], catalogue: Catalogue) -> frozenset[str]:
    """What no record of a case shows, so that a gap tells neither role nor answer."""
    hidden = [concept for name in names for concept in catalogue.findings[name].leave_out]
    return frozenset(with_derived(hidden, catalogue.derived).union(*(each.stale for each in swaps)))


def _kinds(cohort: Cohort, catalogue: Catalogue, name: str, label: bool) -> np.ndarray:
    """Each real record's trap, or -1 unless it clearly has that answer."""
    asked = label, catalogue.findings[name], cohort.statistics
    return np.where(findings.clearly(*asked), findings.traps(*asked), -1)


def _first_of_each(kinds: np.ndarray, count: int) -> np.ndarray:
    """The first places of each kind from 0 up, in order."""
    places = np.flatnonzero(kinds >= 0)
    places = places[np.argsort(kinds[places], kind="stable")]
    rank = np.arange(len(places)) - np.searchsorted(kinds[places], kinds[places])
    return np.sort(places[rank < count])
