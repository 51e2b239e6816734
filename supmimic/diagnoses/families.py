"""How the codes of a cohort relate, by the table of families."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from supmimic.diagnoses.codes import OWN, default_groups, edition
from supmimic.diagnoses.family_table import (
    Criterion,
    Family,
    FamilyTable,
    own_families,
    shipped_families,
)
from supmimic.dictionary import icd, shipped_columns, shipped_dictionary, units
from supmimic.errors import SupmimicError
from supmimic.settings import Settings
from supmimic.store import DIAGNOSIS_ID, Tables

# The middle half of even a sick cohort reaches into the normal range, widened by these factors.
# The nearest other units do not: magnesium in mmol/L, and ionised calcium in mg/dL.
BELOW, ABOVE = 0.6, 3.0
# What the editions add to a title without changing the disease.
TITLE_FILLER = re.compile(
    r"\(.*?\)|\[.*?\]|\b(unspecified|not elsewhere classified|site not specified|of|the)\b"
)


class Families(FamilyTable):
    """The table, applied to the codes in `tables["labels"]`."""

    def __init__(self, tables: Tables, settings: Settings) -> None:
        if "labels" not in tables:
            raise SupmimicError(
                "This benchmark is a release, or was imported as cases only, without a cohort's "
                "labels, so nothing can be trained or mined on it. Build it from its source, or "
                "import a feature table with its labels."
            )
        self._features = set(tables["columns"]["feature"])
        super().__init__(own_families(settings, self._features))
        self.other_units = _in_other_units(tables)
        self.of, self.positive_codes = cache(self._of), cache(self._positive_codes)

        codes = tables["labels"].select("icd_version", "icd_code").unique()
        titled = codes.join(tables["titles"], on=codes.columns, how="left")
        # A problem list gives one problem several codes, of which one stands for it.
        self.repeats: set[str] = set()
        self._companions: dict[str, str] = {}
        self.is_problem_list = "companions" in titled
        if self.is_problem_list:
            self.repeats = set(titled.filter("is_repeat").select(DIAGNOSIS_ID).to_series())
            self._companions = dict(titled.select(DIAGNOSIS_ID, "companions").iter_rows())
        self.titles: dict[str, str | None] = dict(
            titled.select(DIAGNOSIS_ID, "title").sort("diagnosis_id", "title").iter_rows()
        )
        # Of a problem's codes, the one that stands for it.
        self._standing = {t: code for code, t in self.titles.items() if code not in self.repeats}

    def title(self, diagnosis_id: str) -> str:
        name = diagnosis_id.partition(":")[2]
        if self.pooled(diagnosis_id):
            return self.family_title(name)
        return self.titles.get(diagnosis_id) or name

    def hiding(self, diagnosis_id: str) -> set[str]:
        """The codes beside which coders leave this one out, even where the patient has it."""
        names = (name for entry in self.entries(diagnosis_id) for name in entry.hidden_by)
        return set().union(*(self._members.get(name, ()) for name in names))

    def entries(self, diagnosis_id: str) -> list[Family]:
        """Those of the table that list the code."""
        return [self.by_name[name] for name in self._listed(diagnosis_id)]

    def spellings(self, diagnosis_id: str) -> list[str]:
        """Its positive codes, and those that a problem list gives for the same problem."""
        codes = sorted(self.positive_codes(diagnosis_id))
        return codes + [
            each for code in codes for each in (self._companions.get(code) or "").split()
        ]

    def equivalents(self, diagnosis_id: str) -> set[str]:
        """The codes that name this very disease, itself included."""
        if diagnosis_id not in self._diseases:
            return {diagnosis_id}
        return self._diseases.subset(diagnosis_id)

    def is_late(self, diagnosis_id: str) -> bool:
        return any(entry.late for entry in self.entries(diagnosis_id))

    def criteria(self, diagnosis_id: str, *, defining: bool = False) -> list[Criterion]:
        """The limits that these features can test, of which any one shows the disease."""
        listed = self._listed(diagnosis_id)
        limits = [(name, each) for name in listed for each in self.by_name[name].criteria]
        if defining:
            named = self.named(diagnosis_id)
            limits += [(name, each) for name in named for each in self.by_name[name].defined_by]
        return [each for name, each in limits if self._can_test(name, [each])]

    def needs(self, diagnosis_id: str) -> list[tuple[Criterion, ...]]:
        """Sets of limits, of each of which a patient with the disease meets one.

        A set with a column that the record lacks does not count: it may be there by another name.
        """
        entries = {name: self.by_name[name] for name in self.named(diagnosis_id)}
        sets = ((name, (*each.needs, *each.defined_by)) for name, each in entries.items())
        return [limits for name, limits in sets if limits and self._can_test(name, limits)]

    def contain(self, first: str, second: str) -> bool:
        """Whether one of two diagnoses contains the other, so that nobody chooses between them."""
        return (
            not self.of(first).isdisjoint(self.positive_codes(second))
            or not self.of(second).isdisjoint(self.positive_codes(first))
            or self.are_kin(self.nearest(first), self.nearest(second))
        )

    def _listed(self, diagnosis_id: str) -> list[str]:
        codes = [diagnosis_id] if self.pooled(diagnosis_id) else self.spellings(diagnosis_id)
        return list(dict.fromkeys(name for code in codes for name in self.listing(code)))

    def _can_test(self, name: str, limits: Iterable[Criterion]) -> bool:
        """The user's own limits are in the user's units."""
        usable = self._features if name in self.own else self._features - self.other_units
        return all(limit.features <= usable for limit in limits)

    def _positive_codes(self, diagnosis_id: str) -> set[str]:
        """The code itself, or those of the cohort that make a patient a positive for the family."""
        if family := self.pooled(diagnosis_id):
            name = diagnosis_id.partition(":")[2]
            members = filter(family.makes_positive, self._members.get(name, ()))
            return {code for code in members if not self._means_another(code, name)}
        return {diagnosis_id}

    def _means_another(self, code: str, name: str) -> bool:
        """Whether a problem list gives the code for another family: E87.0 for hyponatraemia."""
        listed = self.listing(self._standing.get(self.titles[code], code))
        return code in self.repeats and bool(listed) and name not in listed

    def _of(self, diagnosis_id: str) -> set[str]:
        """The codes that rule a patient out as a negative for this one, itself included."""
        if (family := self.pooled(diagnosis_id)) and family.joins:
            # Not each code's families: I11.0 would bar all hypertension from heart failure's.
            spellings = self.spellings(diagnosis_id)
            return self._family(diagnosis_id).union(*map(self.equivalents, spellings))
        if family:
            return self._family(diagnosis_id).union(*map(self.of, self.spellings(diagnosis_id)))
        return set().union(*map(self._family, self.spellings(diagnosis_id)))

    def _family(self, diagnosis_id: str) -> set[str]:
        listed = self.listing(diagnosis_id)
        implying = [other for name in listed for other in self.by_name[name].implied_by]
        joined = [name for name in listed if self.by_name[name].joins]
        groups = (joined or default_groups(diagnosis_id)) + implying
        if self.pooled(diagnosis_id):
            groups.append(diagnosis_id.partition(":")[2])
        members = (self._members.get(group, ()) for group in groups)
        return self.equivalents(diagnosis_id).union(*members)

    @cached_property
    def _members(self) -> dict[str, set[str]]:
        members = defaultdict(set)
        for code in self.titles:
            for group in self.listing(code) + default_groups(code):
                members[group].add(code)
        return members

    @cached_property
    def _diseases(self) -> Any:
        from scipy.cluster.hierarchy import DisjointSet  # half a second that `extract` saves

        links = [pair for family in self.by_name.values() for pair in family.equivalents]
        links += [(f"icd10:{ten}", f"icd9:{nine}") for nine, ten in icd.exact_matches().rows()]
        by_title: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for code, title in self.titles.items():
            if edition(code) != OWN and (words := _plain_title(title or "")):
                by_title[words][edition(code)].append(code)
        for editions in by_title.values():
            links += product(editions["icd10"], editions["icd9"])
        diseases = DisjointSet(code for link in links for code in link)
        for link in links:
            diseases.merge(*link)
        return diseases


def _plain_title(title: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", TITLE_FILLER.sub(" ", title.lower())))


def _in_other_units(tables: Tables) -> set[str]:
    """The shipped criteria's columns whose stated unit and values are not the dictionary's."""
    stated = dict(tables["columns"].select("feature", "unit").iter_rows())
    read = stated.keys() & set().union(*(each.features for each in shipped_families().values()))
    other = set()
    for feature, name in shipped_columns()["feature", "concept"].rows():
        concept = shipped_dictionary()[name]
        if feature in read and concept.normal and not units.is_same(stated[feature], concept.unit):
            values = tables["features"][feature].cast(pl.Float64, strict=False).drop_nulls()
            low, high = concept.normal
            lower, upper = np.quantile(values, [0.25, 0.75]) if len(values) else (low, high)
            # Fahrenheit is within that factor, but out of bounds.
            if upper < BELOW * low or lower > min(ABOVE * high, (concept.bounds or [np.inf])[-1]):
                other.add(feature)
    return other
