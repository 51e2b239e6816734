"""What a view is given: the measurements on show, and one patient's values and readings."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import polars as pl

from supmimic._util.hashes import digest
from supmimic.dictionary.concept import GIVEN
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.prompts.records import HOURS_COVERED, Record
from supmimic.tables.cells import name_key
from supmimic.tasks import heading_of

if TYPE_CHECKING:  # it loads Arrow, which most views do not need
    from supmimic.store.readings import Value

STATISTICS = {"first": "first", "last": "last", "min": "lowest", "max": "highest", "avg": "mean"}
READING_DIGITS = 4  # a specific gravity of 1.015 needs them all
MEAN_DIGITS = 3
DOSE_UNKNOWN = "given, dose unknown"

Row = Mapping[str, Any]  # of `features`


@dataclass(frozen=True)
class Measurement:
    """One thing that is measured, and the columns that summarise it."""

    display: str
    unit: str
    levels: tuple[str, ...]
    features: dict[str, str]  # by the statistic's word, or by "" for a concept's only column
    concept: str
    low: float | None  # the ends of its reference range
    high: float | None
    reference: str = ""  # that range in words, if the view is to show it
    given: str = ""  # of a dose: the column that says whether the drug ran at all
    is_evidence: bool = False  # whether a finding needs it in full, even from a view that abridges

    def dose_is_unknown(self, row: Row) -> bool:
        return bool(self.given and row[self.given] and not row[self.features[""]])

    def values(self, row: Row) -> dict[str, str]:
        """The measured values as text, by statistic. `DOSE_UNKNOWN` takes no unit."""
        if self.dose_is_unknown(row):
            return {"": DOSE_UNKNOWN}
        texts: dict[str, str] = {}
        for statistic, feature in self.features.items():
            if (value := row[feature]) is None:
                continue
            if statistic == "mean" and texts and not self.levels:  # it comes last
                # As fine as the readings, so that rounding cannot take it outside their range.
                texts[statistic] = number(value, MEAN_DIGITS, max(map(_decimals, texts.values())))
            else:
                texts[statistic] = _text(value, self.levels)
        return texts

    def readings(self, row: Record) -> list[tuple[int, "Value"]]:
        """Each reading's minute from ICU admission and its value, in order of time."""
        if not self.values(row):
            return []
        found = row.readings(self.concept)
        return [(minute, DOSE_UNKNOWN if value is None else value) for minute, value in found]

    def text(self, value: Any) -> str:
        return _text(value, self.levels)

    def with_reference(self) -> "Measurement":
        low, high = (None if end is None else self.text(end) for end in (self.low, self.high))
        if low and high:
            return replace(self, reference=low if low == high else f"{low} to {high}")
        return replace(self, reference=f"from {low}" if low else f"up to {high}" if high else "")


Groups = dict[str, list[Measurement]]


def measurement_groups(
    columns: pl.DataFrame, *, ranges: bool = False, evidence: Set[str] = frozenset()
) -> Groups:
    """The concepts of the `columns` table by heading, in the table's order."""
    groups: Groups = {}
    concepts: dict[str, list[dict[str, Any]]] = {}
    for column in columns.iter_rows(named=True):
        concepts.setdefault(column["concept"], []).append(column)
    for concept in concepts.values():
        first = min(concept, key=lambda column: column["statistic"] == GIVEN)
        by_statistic = {column["statistic"] or "": column["feature"] for column in concept}
        features = {
            word: by_statistic[statistic]
            for statistic, word in {"": "", **STATISTICS}.items()
            if statistic in by_statistic
        }
        low, high = (
            end if end is not None and math.isfinite(end) else None
            for end in (first["normal_low"], first["normal_high"])
        )
        unit, levels = first["unit"] or "", tuple(first["levels"] or ())
        each = Measurement(first["display"], unit, levels, features, first["concept"], low, high)
        each = replace(each, is_evidence=each.concept.lower() in evidence)
        if "" in features and GIVEN in by_statistic:
            each = replace(each, given=by_statistic[GIVEN])
        groups.setdefault(heading_of(first["group"]), []).append(
            each.with_reference() if ranges else each
        )
    return groups


def concepts_named(groups: Groups, written: str, origin: object) -> dict[str, set[str]]:
    """The concepts that a name stands for, under its spelling in the benchmark."""
    every = [each for group in groups.values() for each in group]
    key = name_key(written)
    found = {
        heading: {each.concept for each in group}
        for heading, group in groups.items()
        if key and name_key(heading) == key
    }
    for name_of in (lambda e: e.concept, lambda e: e.display):
        if concepts := [each.concept for each in every if name_key(name_of(each)) == key]:
            for concept in concepts:
                found.setdefault(concept, set()).add(concept)
            break
    if not found:
        names = [*groups, *(each.concept for each in every)]
        headings = ", ".join(filter(None, groups)) or "none"
        raise SupmimicError(
            f"{origin}: hide: this benchmark has no group or concept '{written}'."
            f"{did_you_mean(written, names)} Its groups: {headings}."
        )
    return found


def shuffled(groups: Groups, seed: int) -> Groups:
    """Each name draws its own place, so that hiding one moves no other."""
    return {
        heading: sorted(groups[heading], key=lambda each: digest(seed, "concept", each.concept))
        for heading in sorted(groups, key=lambda heading: digest(seed, "group", heading))
    }


def only_columns(groups: Groups, columns: list[str]) -> Groups:
    wanted = set(columns)
    cut: Groups = {}
    for heading, group in groups.items():
        for each in group:
            # No total may pass for a whole window's.
            if each.given in wanted or each.concept == HOURS_COVERED:
                cut.setdefault(heading, []).append(each)
            elif not wanted.isdisjoint(each.features.values()):
                features = {word: name for word, name in each.features.items() if name in wanted}
                cut.setdefault(heading, []).append(replace(each, features=features))
    return cut


@lru_cache(maxsize=1 << 16)
def number(value: float, digits: int, places: int = 0) -> str:
    """At least `digits` significant digits and `places` decimals, less any trailing zeros."""
    if value == 0:
        return "0"
    places = max(places, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


# Readings recur, and spelling them takes most of the time that writing a record does.
@lru_cache(maxsize=1 << 16, typed=True)
def _text(value: bool | float | str, levels: tuple[str, ...]) -> str:
    if isinstance(value, str):
        return " ".join(value.split())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if levels and 0 <= value <= len(levels) - 1:
        below, above = levels[math.floor(value)], levels[math.ceil(value)]
        return below if below == above else f"{below} to {above}"
    return number(value, READING_DIGITS)


@lru_cache(maxsize=1 << 16)
def _decimals(text: str) -> int:
    return len(text.partition(".")[2])
