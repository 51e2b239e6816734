"""What one entry of the dictionary may say. examples/own_dictionary.toml explains the keys."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from supmimic._util.definitions import Section, as_list
from supmimic.dictionary.formulas import Formula, Term
from supmimic.settings import Names

STATISTICS = ("first", "last", "min", "max", "avg")
EVENT_TABLES = ("chartevents", "labevents", "inputevents", "outputevents", "procedureevents")
GIVEN = "given"  # the statistic of a dose that says whether the drug ran at all
ANY_OTHER_TEXT = "*"
RATE_UNIT = r"\w+(/kg)?/(min|hour|hr|h)"
# `drug` stands for every table that names drugs.
EicuTable = Literal[
    "drug",
    "infusiondrug",
    "intakeoutput",
    "lab",
    "medication",
    "nursecharting",
    "pasthistory",
    "physicalexam",
    "respiratorycare",
    "respiratorycharting",
    "treatment",
    "vitalaperiodic",
    "vitalperiodic",
]
Type = Literal["continuous", "ordinal", "binary", "categorical"]
Summary = Literal["all", "first", "last", "min", "max", "avg", "total", "none"]
Word = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
Line = Annotated[
    str, Field(min_length=1), BeforeValidator(lambda text: " ".join(str(text).split()))
]
Pattern = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"[^!?\s]")]
Prefix = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\w[\w.]*$")]
ItemId = Annotated[int, Field(gt=0, lt=2**31)]
Lines = Annotated[list[Line], BeforeValidator(as_list)]
Prefixes = Annotated[list[Prefix], BeforeValidator(as_list)]
InAnyCase = BeforeValidator(lambda word: str(word).strip().lower())


def wording(text: str) -> str:
    """Text as the macro of this name in sql/results.sql evens it out."""
    return text if text == ANY_OTHER_TEXT else text.rstrip(" .*").upper()


class EicuName(Section):
    """How the rows of one name in eICU are read."""

    value: float | None = None  # what any such row stands for
    texts: dict[str, float] = {}  # if given, only these texts are readings
    between: tuple[float, float] | None = None  # a number outside is on another scale
    factor: float = 1
    units: dict[str, float] = {}  # a lab's, each with its factor
    converted_below: float | None = None  # a smaller result is in the concept's unit already
    route: Literal["intravenous", "systemic", "inhaled"] = "intravenous"  # of an order

    @model_validator(mode="before")
    @classmethod
    def _may_be_just_a_unit_or_value(cls, written: Any) -> Any:
        if isinstance(written, str):
            return {"units": {written: 1}}
        return {"value": written} if isinstance(written, int | float) else written


class Item(Section):
    """An item id's expected label. A reading becomes (value + offset) * factor."""

    label: Line
    offset: float = 0
    factor: float = 1
    by_text: bool = False  # its numbers are on another scale, so only a listed text is a reading
    fallback: bool = False  # read only for a patient whose chart has no other reading

    @model_validator(mode="before")
    @classmethod
    def _may_be_just_the_label(cls, written: Any) -> Any:
        return {"label": written} if isinstance(written, str) else written


class Concept(Section):
    """One entry of the dictionary."""

    display: Line
    group: Line = "Other"
    unit: Annotated[Line | None, BeforeValidator(lambda unit: unit or None)] = None
    type: Annotated[Type, InAnyCase] = "continuous"
    summary: Annotated[Summary, InAnyCase] = "all"
    normal: tuple[float, float] | None = None
    note: str | None = None
    aliases: Names = ()  # what imported tables call it
    molar_mass: float | None = Field(default=None, gt=0)
    charge: int | None = Field(default=None, gt=0)

    # How it is tied to other concepts.
    formula: str = ""
    within_hours: float = Field(default=0, ge=0, le=336)
    inputs: Names = ()  # what a step in sql/, or the laboratory, computes it from
    reveals: Names = ()  # it is hidden with any of these too
    agrees_with: Names = ()  # an edit of any of these outdates it too
    panel: Word = ""  # an edit takes a whole panel from one donor

    # Where its readings come from.
    chartevents: dict[ItemId, Item] = {}
    labevents: dict[ItemId, Item] = {}
    inputevents: dict[ItemId, Item] = {}
    outputevents: dict[ItemId, Item] = {}
    procedureevents: dict[ItemId, Item] = {}
    specimen: Lines = []
    icd9: Prefixes = []
    icd10: Prefixes = []
    eicu: dict[EicuTable, dict[Pattern, EicuName]] = {}
    derived: str | None = None
    left_out: dict[Line, list[ItemId]] = {}  # by reason, as docs/features.md explains

    # How a row becomes a reading.
    bounds: tuple[float, float] | None = None
    decimals: int = Field(default=6, ge=0, le=6)
    fractions: bool = False
    levels: dict[Line, list[Line]] = {}
    cutoffs: list[float] = []
    present: Lines = []
    texts: dict[Line, float] = {}
    ignore: Lines = []
    absent: float | None = None
    given: bool = False  # a second column, which is true also where the dose is unknown
    rare: bool = False  # a treatment that an ICU may give to under 1% of its patients

    @property
    def items(self) -> list[tuple[str, int, Item]]:
        """Each with its table and id."""
        return [
            (table, itemid, item)
            for table in EVENT_TABLES
            for itemid, item in getattr(self, table).items()
        ]

    @property
    def terms(self) -> list[Term]:
        return Formula(self.formula).terms if self.formula else []

    @property
    def computed_from(self) -> list[str]:
        return list(dict.fromkeys(term.name for term in self.terms) or self.inputs)

    @property
    def is_from_sql(self) -> bool:
        """Whether a step in sql/ computes it, as it does the scores."""
        return bool(self.derived and not self.formula)

    @property
    def has_times(self) -> bool:
        """Whether it has readings in time, and not just one value for the stay."""
        if self.formula:
            return not all(term.statistic for term in self.terms)
        return bool(self.items or self.eicu) and not self.codes

    @property
    def statistics(self) -> tuple[str, ...]:
        """One for each of its columns."""
        own = {"all": STATISTICS, "none": ()}.get(self.summary, (self.summary,))
        return (*own, GIVEN) if self.given and own else own

    @property
    def limits(self) -> tuple[float, float] | None:
        """The bounds of a reading. A level is its position, from 0."""
        if self.type == "binary":
            return 0, 1
        return (0, len(self.levels) - 1) if self.levels else self.bounds

    @property
    def meanings(self) -> list[bool | float | str]:
        """What the readings 0, 1, ... stand for. It is empty where they are numbers."""
        if self.type == "binary":
            return [False, True]
        return list(self.levels) if self.type == "categorical" else []

    @property
    def codes(self) -> list[str]:
        """Prefixes of diagnosis ids."""
        editions = {10: self.icd10, 9: self.icd9}
        return [
            f"icd{edition}:{code.replace('.', '').upper()}"
            for edition, codes in editions.items()
            for code in codes
        ]

    @property
    def words(self) -> dict[str, float | None]:
        """The reading that each text stands for; None where it is no reading at all."""
        words: dict[str, float | None] = {}
        if self.type == "binary":
            words = {ANY_OTHER_TEXT: 0} if self.present else {"POS": 1, "POSITIVE": 1}
        for position, (level, spellings) in enumerate(self.levels.items()):
            words |= {wording(text): position for text in (level, *spellings)}
        words |= {wording(text): 1 for text in self.present}
        words |= {wording(text): number for text, number in self.texts.items()}
        return words | {wording(text): None for text in self.ignore}

    @field_validator("eicu", mode="before")
    @classmethod
    def _may_be_just_names(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        tables = {}
        for table, given in written.items():
            names = [given] if isinstance(given, str) else given
            is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
            tables[table.lower()] = {name: {} for name in names} if is_list else names
        return tables

    @field_validator("formula")
    @classmethod
    def _can_be_parsed(cls, text: str) -> str:
        if text:
            Formula(text)
        return " ".join(text.split())

    @field_validator("bounds", "normal")
    @classmethod
    def _low_comes_first(cls, pair: tuple[float, float]) -> tuple[float, float]:
        if pair[0] > pair[1]:
            raise ValueError("write it as [low, high]")
        return pair

    @model_validator(mode="after")
    def _has_a_readable_source(self) -> Self:
        is_read = bool(self.items or self.codes or self.eicu)
        if not (is_read or self.formula or self.derived):
            raise ValueError(
                'it needs a source, as in labevents.50912 = "Creatinine", or a formula'
            )
        if self.formula and is_read:
            raise ValueError("it has both ids and a formula. Keep one of them")
        if self.formula and self.panel:
            raise ValueError("a formula follows its inputs in an edit, so leave out panel")
        if self.formula and (self.type == "binary" or self.levels):
            raise ValueError("a formula gives a number, so it is not binary and has no levels")
        if self.specimen and not self.labevents:
            raise ValueError("specimen applies only to labevents")
        if any(item.fallback and table != "chartevents" for table, _, item in self.items):
            raise ValueError("fallback applies only to chartevents")
        if self.outputevents and self.summary not in ("total", "none"):
            raise ValueError('outputevents need summary = "total"')
        if self.inputevents and self.type != "binary" and self.summary != "none":
            unit = (self.unit or "").lower()
            if not (unit == "ml" if self.summary == "total" else re.fullmatch(RATE_UNIT, unit)):
                raise ValueError(
                    'inputevents need type = "binary", a total in "mL", or a unit of rate '
                    'such as "mcg/kg/min"'
                )
        return self

    @model_validator(mode="after")
    def _type_fits_the_other_keys(self) -> Self:
        if (self.present or self.codes) and self.type != "binary":
            raise ValueError('present, icd9 and icd10 need type = "binary"')
        if self.levels and self.type not in ("ordinal", "categorical"):
            raise ValueError('levels need type = "ordinal" or "categorical"')
        if self.type == "categorical" and not self.levels:
            raise ValueError("a categorical concept needs levels")
        if self.cutoffs and len(self.cutoffs) != len(self.levels) - 1:
            raise ValueError("cutoffs need one number for each level but the first")
        spellings = [wording(text) for texts in self.levels.values() for text in texts]
        if len(set(spellings)) < len(spellings):
            raise ValueError("a text stands under two levels")
        if self.given and (
            self.type != "continuous" or self.absent != 0 or self.summary == "total"
        ):
            raise ValueError("given is for a dose: a continuous rate, with absent = 0")
        if self.type == "binary" or self.levels:
            if self.summary in ("all", "avg", "total"):
                raise ValueError('its type needs summary = "first", "last", "min" or "max"')
            if self.absent not in (None, 0):
                raise ValueError("its type allows only absent = 0")
        return self
