"""Findings that a record itself decides: their entries, and which records clearly show them.

pairs/findings.toml explains every key.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from supmimic._util.definitions import all_keys_lower, read_bytes, read_toml, shipped, validated
from supmimic.dictionary import NAME, dictionary_files, links, shipped_dictionary, units
from supmimic.dictionary.concept import GIVEN, STATISTICS, InAnyCase, Line, Word
from supmimic.dictionary.formulas import Formula, Term
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.settings import Names, Section, Settings

SHIPPED = shipped("pairs", "findings.toml")
MAX_FINDINGS = 500
MAX_CONCEPTS = 8  # of one quantity, whose every mix of extremes is computed
ROUNDING = 1e-9  # 1.4 - 0.9 is a rise of 0.5
# A record's trap, as a number. Near misses count up from theirs, by the part that fails.
PLAIN, LATER, UNCORRECTED, MISLEADS, NEAR_MISS = range(5)
TRAPS = (None, "later reading", "uncorrected value", "misleading evidence", "near miss")
OneOrMore = BeforeValidator(lambda given: [given] if isinstance(given, dict) else given)


class Limit(Section):
    """A quantity, and the side of a number on which it lies."""

    concept: Word | None = None
    formula: str | None = None
    minus: Names = ()  # these three are short for a formula
    times: dict[Word, PositiveFloat] = {}  # a factor for any of `minus`
    over: Word | None = None
    unit: Line | None = None
    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _has_one_side(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either `above` or `below`")
        if unknown := self.times.keys() - set(self.minus):
            raise ValueError(f"`times` names {min(unknown)}, which is not in `minus`")
        if bool(self.formula) == bool(self.concept) or (self.formula and (self.minus or self.over)):
            raise ValueError("give either `concept` or `formula`")
        if len(self.concepts) > MAX_CONCEPTS:
            raise ValueError(f"a quantity may rest on at most {MAX_CONCEPTS} concepts")
        if any(term.statistic == "total" for term in self.terms):
            raise ValueError("a record shows no total()")
        return self

    @cached_property
    def quantity(self) -> Formula | None:
        """None for a plain concept, whose name need not be one that a formula can hold."""
        if self.minus or self.over:
            less = "".join(f" - {self.times.get(name, 1)} * {name}" for name in self.minus)
            return Formula(f"({self.concept}{less}) / {self.over or 1}")
        return Formula(self.formula) if self.formula else None

    @property
    def terms(self) -> list[Term]:
        return self.quantity.terms if self.quantity else [Term(str(self.concept))]

    @property
    def concepts(self) -> list[str]:
        return list(dict.fromkeys(term.name for term in self.terms))

    @property
    def sign(self) -> int:
        """Multiplied by it, every limit is one to exceed."""
        return 1 if self.below is None else -1

    @property
    def edge(self) -> float:
        return self.above or self.below or 0


class Part(Limit):
    """One part of a criterion. Between `yes` and `no` lies the margin."""

    yes: float
    no: float | None = None
    change: Annotated[Literal["rise"], InAnyCase] | None = None

    @model_validator(mode="after")
    def _keeps_a_margin(self) -> Self:
        beyond, short = ("above", "below")[:: self.sign]
        if self.sign * (self.yes - self.edge) <= 0:
            raise ValueError(f"`yes` must be {beyond} {self.edge:g}, to keep a margin")
        if self.no is not None and self.sign * (self.no - self.edge) > 0:
            raise ValueError(f"`no` must be {self.edge:g} or {short}")
        if self.change and (self.sign < 0 or self.quantity):
            raise ValueError("a rise takes one concept and `above`")
        return self


class Confounder(Limit):
    """A limit that a record must be known to keep: what is unknown is not thereby absent."""

    if_measured: bool = False  # where it only matters that no reading on show contradicts


Limits = Annotated[tuple[Limit, ...], OneOrMore]
Confounders = Annotated[tuple[Confounder, ...], OneOrMore]


class Finding(Section):
    title: Line
    source: Line
    criterion: Annotated[tuple[Part, ...], OneOrMore, Field(min_length=1, max_length=20)]
    episodic: bool = False
    uncorrected: Limit | None = None
    yes_unless: Confounders = ()
    no_unless: Confounders = ()
    suggests_yes: Annotated[Limits, Field(min_length=1)]
    suggests_no: Annotated[Limits, Field(min_length=1)]
    leave_out: Names = ()

    @model_validator(mode="after")
    def _can_be_ruled_out(self) -> Self:
        if all(part.no is None for part in self.criterion):
            raise ValueError("give `no` in at least one part of the criterion")
        return self

    @cached_property
    def concepts(self) -> list[str]:
        """Those that decide it."""
        return concepts_of(self.criterion)

    @cached_property
    def values(self) -> int:
        """How many a reader must put together."""
        terms = {term for part in self.criterion for term in part.terms}
        return len(terms) + sum(bool(part.change) for part in self.criterion)

    @property
    def misleading_concepts(self) -> list[str]:
        return concepts_of((*self.suggests_yes, *self.suggests_no))

    @property
    def confounding_concepts(self) -> list[str]:
        """Those that a yes or a no must have measured, beside the deciding ones."""
        confounders = (*self.yes_unless, *self.no_unless)
        return concepts_of(each for each in confounders if not each.if_measured)

    @property
    def evidence(self) -> set[str]:
        """All that its records must show."""
        return {*self.concepts, *self.confounding_concepts, *self.misleading_concepts}

    @property
    def limits(self) -> list[Limit]:
        exceptions = [*self.yes_unless, *self.no_unless, *filter(None, [self.uncorrected])]
        return [*self.criterion, *self.suggests_yes, *self.suggests_no, *exceptions]


class Panel(Section):
    concepts: Names = ()  # none: those that name it as their panel
    same: Names = ()
    near: Names = ()


class Catalogue(Section):
    """The findings, and what their edits must keep together."""

    findings: dict[str, Finding]
    panels: dict[str, Panel] = Field(default_factory=dict)
    derived: dict[str, Names] = Field(default_factory=dict)

    def concepts(self) -> dict[str, list[str]]:
        """All that it names, by entry."""
        return (
            {name: [*concepts_of(f.limits), *f.leave_out] for name, f in self.findings.items()}
            | {f"panels.{name}": [*p.concepts, *p.same, *p.near] for name, p in self.panels.items()}
            | {f"derived.{name}": [name, *inputs] for name, inputs in self.derived.items()}
        )


class Statistics(NamedTuple):
    """What is known of a quantity's readings. NaN where it was not measured."""

    first: np.ndarray
    last: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    mean: np.ndarray

    def of(self, rows: np.ndarray) -> "Statistics":
        return Statistics(*(values[rows] for values in self))


# Some records' statistics of a concept. They may be real, or put together from two patients.
Records = Callable[[str], Statistics]


class Course(NamedTuple):
    """A quantity over the window, signed so that more is further beyond its limit."""

    first: np.ndarray
    last: np.ndarray
    least: np.ndarray  # it was never less
    reached: np.ndarray  # it was at least this once
    most: np.ndarray  # it was never more
    mean: np.ndarray


class Cohort:
    """The features by concept, whose names are in lower case here."""

    def __init__(self, features: pl.DataFrame, columns: pl.DataFrame) -> None:
        self.features, self._columns = features, columns
        self.stay_ids = features["stay_id"].to_numpy()
        # Each concept's rows of `columns`, by statistic.
        self.columns: dict[str, dict[str | None, dict[str, Any]]] = {}
        for column in columns.iter_rows(named=True):
            self.columns.setdefault(column["concept"].lower(), {})[column["statistic"]] = column
        # Each is asked for again and again, and lives as long as the cohort.
        self.statistics, self.kinds = cache(self._statistics), cache(self._kinds)
        self.spread = cache(self._spread)

    def of(self, rows: np.ndarray) -> "Cohort":
        return Cohort(self.features[rows], self._columns)

    def described(self, concept: str) -> dict[str, Any]:
        """Its type, unit and levels."""
        return min(self.columns[concept].values(), key=lambda column: column["statistic"] == GIVEN)

    def present(self, concept: str) -> np.ndarray:
        """Whether it was measured or, if it is a yes or no, is a yes."""
        values = self.statistics(concept).mean
        binary = concept in self.columns and self.described(concept)["type"] == "binary"
        return values > 0 if binary else ~np.isnan(values)

    def values(self, row: int, concepts: Iterable[str]) -> dict[str, Any]:
        """One patient's columns of these concepts, by feature."""
        names = [
            column["feature"] for each in concepts for column in self.columns.get(each, {}).values()
        ]
        values = {name: self.features.get_column(name)[row] for name in names}
        return {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in values.items()
        }

    def _statistics(self, concept: str) -> Statistics:
        """A concept's only column stands for every reading. One that is not there is unmeasured."""
        columns = self.columns.get(concept, {})
        if None in columns:
            values = self._numbers(columns[None])
            if GIVEN in columns:  # a drug that ran had no dose of 0
                values[(values == 0) & (self._numbers(columns[GIVEN]) > 0)] = np.nan
            return Statistics(*[values] * len(Statistics._fields))
        found = Statistics(*(self._numbers(columns.get(each)) for each in STATISTICS))
        return (
            found if "avg" in columns else found._replace(mean=(found.lowest + found.highest) / 2)
        )

    def _kinds(self, concepts: tuple[str, ...]) -> np.ndarray:
        """A number that patients share if the same of these concepts are present."""
        kinds = np.zeros(len(self.stay_ids), np.int64)
        for concept in concepts:
            kinds = 2 * kinds + self.present(concept)
            kinds = np.cumsum(np.bincount(kinds) > 0)[kinds]  # renumbered, against overflow
        return kinds

    def _spread(self, concept: str) -> float:
        """The standard deviation of the patients' means, or 1 if there is none."""
        values = self.statistics(concept).mean
        measured = values[~np.isnan(values)]
        return (float(measured.std()) if len(measured) else 0) or 1

    def _numbers(self, column: dict[str, Any] | None) -> np.ndarray:
        if column is None or column["type"] == "categorical":
            return np.full(len(self.stay_ids), np.nan)
        values = self.features[column["feature"]].cast(pl.Float64).to_numpy()
        return np.where(np.isfinite(values), values, np.nan)


def finding_files(settings: Settings) -> list[Path]:
    """All that defines the findings and their units. A faulty file of the user's is refused."""
    own = [Path(settings.pairs.findings)] if settings.pairs.findings else []
    for path in own:
        _read_catalogue(path)
    return [SHIPPED, *own, *dictionary_files()]


def load_catalogue(settings: Settings, columns: pl.DataFrame) -> Catalogue:
    """The shipped entries and the user's over them, with the panels and inputs of `columns`."""
    path, usual = settings.pairs.findings, _read_catalogue(SHIPPED)
    own = _read_catalogue(Path(path)) if path else Catalogue(findings={})
    known = {*shipped_dictionary(), *columns["concept"].str.to_lowercase()}
    for entry, concepts in own.concepts().items():
        for concept in sorted(set(concepts) - known):
            hint = did_you_mean(concept, known) or " columns.parquet lists them."
            raise SupmimicError(f"{path}, entry [{entry}]: there is no concept '{concept}'.{hint}")
    members: dict[str, list[str]] = {}
    for concept, [panel] in links(columns, "panel").items():
        members.setdefault(panel, []).append(concept)
    panels = usual.panels | own.panels
    for name in members.keys() - panels.keys():
        if len(members[name]) == 1:
            raise SupmimicError(
                f"{members[name][0]} is alone in its panel '{name}'.{did_you_mean(name, panels)} "
                f"Name one of {', '.join(panels)}, or leave out the key."
            )
        panels[name] = Panel()
    return Catalogue(
        findings=usual.findings | own.findings,
        panels={
            name: panel.model_copy(update={"concepts": panel.concepts or members.get(name, ())})
            for name, panel in panels.items()
        },
        derived=links(columns, "inputs", "agrees_with") | own.derived,
    )


def is_shipped(finding: Finding) -> bool:
    return finding in _read_catalogue(SHIPPED).findings.values()


def concepts_of(limits: Iterable[Limit]) -> list[str]:
    return list(dict.fromkeys(concept for limit in limits for concept in limit.concepts))


def why_unsupported(finding: Finding, cohort: Cohort) -> str | None:
    """Why the cohort's columns cannot support the finding, if so."""
    for limit in finding.limits:
        for concept in limit.concepts:
            columns = cohort.columns.get(concept, {})
            if columns and None not in columns and not {"min", "max"} <= columns.keys():
                return f"{concept} lacks its lowest or highest value"
            if columns and cohort.described(concept)["type"] == "categorical":
                return f"{concept} is no number"
            if not cohort.present(concept).any():
                if concept in finding.evidence:
                    return f"no patient has {concept}"
                continue
            described, entry = cohort.described(concept), shipped_dictionary().get(concept)
            own_unit = limit.unit if concept == limit.concept else None
            unit = own_unit or (entry.unit if entry else None)
            if unit and not units.is_same(described["unit"], unit, entry):
                found = f"is in {described['unit']}" if described["unit"] else "has no unit"
                return f"{concept} {found}, and the finding needs {unit}"
            if entry and entry.levels and list(entry.levels) != described["levels"]:
                return f"{concept} has other levels than {', '.join(entry.levels)}"
    return None


def clearly(label: bool, finding: Finding, records: Records) -> np.ndarray:
    """Whether `label` is the answer, beyond the margin and with none of the exceptions."""
    # Whatever the answer, or a test's being there would tell it.
    clear = meets(label, finding, records) & measured(finding.confounding_concepts, records)
    for limit in finding.yes_unless if label else finding.no_unless:
        clear &= ~(_course(limit, records).most > limit.sign * limit.edge)
    return clear


def meets(label: bool, finding: Finding, records: Records) -> np.ndarray:
    parts = [(part, _course(part, records)) for part in finding.criterion]
    if label:
        holds = np.stack([_holds(part, course) for part, course in parts], axis=1)
        first, last, always, once = holds
        if not (finding.episodic or any(part.change for part in finding.criterion)):
            return always.all(axis=0)
        # The extremes of two quantities may lie hours apart, so only one part may rest on its own.
        together = first.all(axis=0) | last.all(axis=0)
        return together | (once.all(axis=0) & ((~always).sum(axis=0) <= 1))
    never = [_fails(part, course) for part, course in parts]
    return np.any(never, axis=0) & measured(finding.concepts, records)


def traps(label: bool, finding: Finding, records: Records) -> np.ndarray:
    """What would lead a careless reader away from `label`, in records that clearly have it."""

    def at_first(concept: str) -> Statistics:
        return Statistics(*[records(concept).first] * len(Statistics._fields))

    found = np.full(len(records(finding.concepts[0]).mean), PLAIN)
    if finding.uncorrected:
        found[suggests([finding.uncorrected], records) != label] = UNCORRECTED
    if label:
        found[~suggests(finding.criterion, at_first) & measured(finding.concepts, at_first)] = LATER
    elif finding.criterion[1:]:
        short = ~np.array([_holds(part, _course(part, records))[-1] for part in finding.criterion])
        found = np.where(short.sum(axis=0) == 1, NEAR_MISS + short.argmax(axis=0), found)
    return found


def suggests(limits: Sequence[Limit], records: Records) -> np.ndarray:
    """Whether every mean is beyond its limit."""
    return np.all([_course(each, records).mean > each.sign * each.edge for each in limits], axis=0)


def measured(concepts: Sequence[str], records: Records) -> np.ndarray:
    return np.logical_and.reduce([~np.isnan(records(concept).mean) for concept in concepts])


def _read_catalogue(path: Path) -> Catalogue:
    return _parsed(path, read_bytes(path))


@cache
def _parsed(path: Path, written: bytes) -> Catalogue:
    """`written` is only the cache's key, so that a changed file is read again."""
    content = all_keys_lower(read_toml(path), path)
    if not 0 < len(content) <= MAX_FINDINGS:
        raise SupmimicError(
            f"{path} must hold 1 to {MAX_FINDINGS} findings, each under its name, as in "
            "[hyperkalemia]. pairs/findings.toml has examples."
        )
    shared = {key: content.pop(key) for key in ("panels", "derived") if key in content}
    for name, entry in content.items():
        if not (isinstance(entry, dict) and re.fullmatch(NAME, name)):
            raise SupmimicError(
                f"{path}: {name!r} is no finding. Begin each with a name in brackets, of up to 60 "
                "letters, digits and underscores, as in [hyperkalemia]."
            )
    findings = {
        name: validated(Finding, entry, f"{path}, entry [{name}]")
        for name, entry in content.items()
    }
    return validated(Catalogue, shared | {"findings": findings}, path)


def _holds(part: Part, course: Course) -> list[np.ndarray]:
    """Whether it clearly holds at first, at last, always, and at least once."""
    clear = part.sign * part.yes - ROUNDING
    always = course.least >= clear
    if part.terms[1:]:  # `least` pairs extremes of different times, so it needs no margin
        known = np.fmin(course.mean, np.fmin(course.first, course.last))
        always = (course.least > part.sign * part.edge) & (known >= clear)
    return [course.first >= clear, course.last >= clear, always, always | (course.reached >= clear)]


def _fails(part: Part, course: Course) -> np.ndarray:
    """Whether it clearly never holds."""
    clear = np.nan if part.no is None else part.sign * part.no + ROUNDING
    if not part.terms[1:]:
        return course.most <= clear
    known = np.fmax(course.mean, np.fmax(course.first, course.last))
    return (course.most < part.sign * part.edge - ROUNDING) & (known <= clear)


def _course(limit: Limit, records: Records) -> Course:
    known = _computed(limit.quantity, records) if limit.quantity else records(limit.concepts[0])
    first, last, lowest, highest, mean = known
    if isinstance(limit, Part) and limit.change:
        # Only these readings are known to be in order.
        rise, unknown = np.fmax(highest - first, last - lowest), np.full(len(mean), np.nan)
        # One value may be one reading, which shows no course at all.
        most = np.where(highest > lowest, highest - lowest, np.nan)
        return Course(unknown, unknown, unknown, rise, most, rise)
    sign = limit.sign
    least, most = (lowest, highest) if sign > 0 else (-highest, -lowest)
    # Of several concepts those are only bounds, which no reading need have reached.
    reached = np.fmax(least, np.fmax(sign * first, sign * last)) if limit.terms[1:] else most
    return Course(sign * first, sign * last, least, reached, most, sign * mean)


def _computed(formula: Formula, records: Records) -> Statistics:
    """A record does not say which readings went together, so the extremes are of any mix."""
    free = [term for term in formula.terms if not term.statistic]
    mixes = [(each,) * len(free) for each in ("first", "last", "mean")]
    mixes += product(("lowest", "highest"), repeat=len(free))
    values = {}
    for term in formula.terms:
        own = records(term.name)
        chosen = [term.statistic or mix[free.index(term)] for mix in mixes]
        values[term] = np.array([getattr(own, each) for each in chosen])
    found = formula(values)
    first, last, mean, *extremes = np.where(np.isfinite(found), found, np.nan)
    return Statistics(first, last, np.min(extremes, axis=0), np.max(extremes, axis=0), mean)
