"""How the codes of one cohort relate: which are one family, and which one disease."""

import re
from collections import defaultdict
from functools import cached_property
from itertools import product

from scipy.cluster.hierarchy import DisjointSet

from supmimic.benchmark.diagnoses.codes import FAMILY, OWN, default_groups, edition, exact_matches
from supmimic.benchmark.diagnoses.family_table import (
    Family,
    LabCriterion,
    criteria_features,
    load_families,
)
from supmimic.benchmark.diagnoses.units import in_other_units
from supmimic.errors import SupmimicError
from supmimic.settings import Settings
from supmimic.store import DIAGNOSIS_ID, Tables

# What the editions add to a title without changing the disease.
TITLE_FILLER = re.compile(
    r"\(.*?\)|\[.*?\]|\b(unspecified|not elsewhere classified|site not specified|of|the)\b"
)


class Families:
    """The families table, applied to the codes in `tables["labels"]`."""

    def __init__(self, tables: Tables, settings: Settings) -> None:
        if "labels" not in tables:
            raise SupmimicError(
                "This benchmark was imported as cases only, without a cohort's labels, so nothing "
                "can be trained or mined on it. Import a feature table with its labels instead."
            )
        self._features = set(tables["columns"]["feature"])
        self.other_units = in_other_units(tables, criteria_features())
        self._entries = load_families(settings, self._features, self.other_units)
        self._listed_under = defaultdict(list)
        for name, family in self._entries.items():
            for prefix in family.prefixes:
                self._listed_under[prefix].append(name)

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

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def pooled(self, diagnosis_id: str) -> Family | None:
        """The entry that the anchor stands for, if it is a family and no single code."""
        kind, _, name = diagnosis_id.partition(":")
        if kind == FAMILY and name not in self._entries:
            raise SupmimicError(
                f"The benchmark asks about {diagnosis_id}, which its families file no longer has. "
                "Put the entry back, or build again."
            )
        return self._entries[name] if kind == FAMILY else None

    def title(self, diagnosis_id: str) -> str:
        name = diagnosis_id.partition(":")[2]
        if family := self.pooled(diagnosis_id):
            return family.title or name.replace("_", " ").capitalize()
        return self.titles.get(diagnosis_id) or name

    def positive_codes(self, diagnosis_id: str) -> set[str]:
        """The code itself, or those of the cohort that make a patient a positive for the family."""
        if family := self.pooled(diagnosis_id):
            members = self._members.get(diagnosis_id.partition(":")[2], ())
            return set(filter(family.makes_positive, members))
        return {diagnosis_id}

    def of(self, diagnosis_id: str) -> set[str]:
        """The codes that rule a patient out as a negative for this one, itself included."""
        if (family := self.pooled(diagnosis_id)) and family.joins:
            # Not each code's families: I11.0 would bar all hypertension from heart failure's.
            spellings = self.spellings(diagnosis_id)
            return self._family(diagnosis_id).union(*map(self.equivalents, spellings))
        if family:
            return self._family(diagnosis_id).union(*map(self.of, self.spellings(diagnosis_id)))
        return set().union(*map(self._family, self.spellings(diagnosis_id)))

    def hiding(self, diagnosis_id: str) -> set[str]:
        """The codes beside which coders leave this one out, even where the patient has it."""
        names = (name for entry in self.entries(diagnosis_id) for name in entry.hidden_by)
        return set().union(*(self._members.get(name, ()) for name in names))

    def entries(self, diagnosis_id: str) -> list[Family]:
        """Those of the table that list the code."""
        codes = [diagnosis_id] if self.pooled(diagnosis_id) else self.spellings(diagnosis_id)
        return [self._entries[name] for code in codes for name in self.listing(code)]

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

    def criteria(self, diagnosis_id: str) -> list[LabCriterion]:
        """The lab criteria that these features can test. Any one of them shows the disease."""
        return [
            criterion
            for entry in self.entries(diagnosis_id)
            for criterion in entry.criteria
            if criterion.features <= self._features
        ]

    def _family(self, diagnosis_id: str) -> set[str]:
        listed = self.listing(diagnosis_id)
        implying = [other for name in listed for other in self._entries[name].implied_by]
        joined = [name for name in listed if self._entries[name].joins]
        groups = (joined or default_groups(diagnosis_id)) + implying
        if self.pooled(diagnosis_id):
            groups.append(diagnosis_id.partition(":")[2])
        members = (self._members.get(group, ()) for group in groups)
        return self.equivalents(diagnosis_id).union(*members)

    def listing(self, diagnosis_id: str) -> list[str]:
        """The names of the entries that list a code, or all that make a positive for a family."""
        if family := self.pooled(diagnosis_id):
            each = [
                set(self.listing(code)) for code in family.prefixes if family.makes_positive(code)
            ]
            return sorted(set.intersection(*each)) if each else []
        prefixes = (diagnosis_id[:end] for end in range(1, len(diagnosis_id) + 1))
        names = (name for prefix in prefixes for name in self._listed_under.get(prefix, []))
        return list(dict.fromkeys(names))

    @cached_property
    def _members(self) -> dict[str, set[str]]:
        members = defaultdict(set)
        for code in self.titles:
            for group in self.listing(code) + default_groups(code):
                members[group].add(code)
        return members

    @cached_property
    def _diseases(self) -> DisjointSet:
        links = [pair for family in self._entries.values() for pair in family.equivalents]
        links += exact_matches()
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
