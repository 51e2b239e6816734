"""What a mapping file may say, and the codes of a patient's birth, admissions and death."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

import polars as pl
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from supmimic._util.definitions import as_list, read_toml, validated
from supmimic.dictionary.icd import titles as icd_titles
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.sources.meds.files import CodeCounts
from supmimic.store.manifest import LabelKind

MAX_PATTERNS = 10_000
ICD_CODES = {9: r"[\dEV]\d{2,4}", 10: r"[A-Z][\dA-Z]{2,6}"}
# Shapes that only one edition has. A V code, or an E code without its dot, can be of either.
ONLY_IN = {9: r"\d{3}(\.?\d\d?)?|E\d{3}\.\d", 10: r"[A-DF-UW-Z]\d[\dA-Z]\.?[\dA-Z]{0,4}|E\d\d\.\w+"}
SCHEMA = pl.Schema({"code": str, "role": str, "icd_version": int, "icd_code": str})


def _has_one_star(pattern: str) -> str:
    if pattern.count("*") > 1:
        raise ValueError("a code may hold only one *")
    return pattern


def _lower_keys(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    lowered = {key.strip().lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise ValueError("two names differ only in letter case")
    return lowered


# A code, in which a * stands for any text.
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_has_one_star)]
Patterns = Annotated[list[Pattern], BeforeValidator(as_list)]


class Section(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """A table whose keys may be in any letter case."""

    @model_validator(mode="before")
    @classmethod
    def _keys_are_known(cls, written: Any) -> Any:
        lowered, known = _lower_keys(written), cls.model_fields
        for key in lowered if isinstance(lowered, dict) else ():
            if key not in known:
                hint = did_you_mean(key, known) or f" Keys: {', '.join(known)}"
                raise ValueError(f"there is no key {key!r}.{hint}")
        return lowered


class Stay(Section):
    admission: Annotated[Patterns, Field(min_length=1)]
    discharge: Patterns = []
    hospital_admission: Patterns = []
    hospital_discharge: Patterns = []
    planned: Patterns = []
    admission_column: str | None = None
    only_admission: bool = False
    female: Patterns = []
    male: Patterns = []
    age: Patterns = []

    @model_validator(mode="after")
    def _tells_admissions_apart(self) -> Self:
        by_time = self.hospital_admission and self.hospital_discharge
        if not (by_time or self.admission_column or self.only_admission):
            raise ValueError(
                "say which diagnoses are this admission's: give hospital_admission and "
                "hospital_discharge, or an admission_column, or only_admission = true"
            )
        if self.admission_column and self.only_admission:
            raise ValueError("give admission_column or only_admission, not both")
        return self


class Diagnoses(Section):
    icd9: Patterns = []
    icd10: Patterns = []
    other: Patterns = []
    kind: LabelKind = "discharge"

    @model_validator(mode="after")
    def _names_some_codes(self) -> Self:
        if not (self.icd9 or self.icd10 or self.other):
            raise ValueError('it needs icd9, icd10 or other, as in icd10 = "ICD10CM/*"')
        return self

    def of(self, code: str) -> list[tuple[int, str]]:
        """The diagnoses that it lists, each with its edition. Edition 0 is no ICD."""
        for edition, patterns in ((9, self.icd9), (10, self.icd10), (0, self.other)):
            for rest in filter(None, (starred(pattern, code) for pattern in patterns)):
                if edition == 0:
                    return [(edition, rest)]
                listed = (_icd(part.strip().upper(), edition) for part in rest.split(","))
                if found := list(dict.fromkeys(filter(None, listed))):
                    return found
        return []


def _icd(written: str, stated: int) -> tuple[int, str] | None:
    """A code's own shape outranks the stated edition: eICU's conversion lists both as ICD-9."""
    edition = next((each for each in ONLY_IN if re.fullmatch(ONLY_IN[each], written)), stated)
    code = written.replace(".", "")
    return (edition, code) if re.fullmatch(ICD_CODES[edition], code) else None


class Code(Section):
    """How to read one code of a concept."""

    unit: str | None = None
    offset: float = 0
    factor: float | None = None
    value: float | str | None = None  # in place of the row's own
    ends: bool = False

    @model_validator(mode="before")
    @classmethod
    def _may_be_just_the_unit(cls, written: Any) -> Any:
        return {"unit": written} if isinstance(written, str) else written

    @model_validator(mode="after")
    def _offset_needs_a_factor(self) -> Self:
        if self.offset and self.factor is None:
            raise ValueError("an offset needs a factor, if only factor = 1")
        return self


class CodeMapping(Section):
    stay: Stay
    diagnoses: Diagnoses
    concepts: Annotated[dict[str, dict[Pattern, Code]], BeforeValidator(_lower_keys)] = {}


class CodeRoles:
    """The roles of codes in finding the cohort: birth, admission, diagnosis and so on."""

    def __init__(self, mapping: CodeMapping) -> None:
        import meds  # slow to import, and only this source needs it

        self._diagnoses = mapping.diagnoses
        self._patterns = mapping.stay.model_dump(exclude={"admission_column", "only_admission"})
        self._patterns |= {"birth": [meds.birth_code], "death": [meds.death_code]}
        self.roles = cache(self._roles)

    def among(self, codes: pl.Series) -> pl.Series:
        return pl.Series([bool(self.roles(code)) for code in codes], dtype=pl.Boolean)

    def table(self, code_counts: CodeCounts, described: pl.DataFrame) -> pl.DataFrame:
        """A row for each code and role. A diagnosis has its edition, its code there and a title."""
        rows: list[tuple[object, ...]] = [
            (code, role, *diagnosis)
            for code in code_counts.rows
            for role in self.roles(code)
            for diagnosis in (self._diagnoses.of(code) if role == "diagnosis" else [(None, None)])
        ]
        # The description of a list fits none of its codes for sure.
        is_alone = pl.len().over("code", "role") == 1
        return (
            pl.DataFrame(rows, SCHEMA, orient="row")
            .join(described, on="code", how="left")
            .join(icd_titles(), on=["icd_version", "icd_code"], how="left")
            .select(
                *SCHEMA,
                title=pl.coalesce(
                    pl.when(is_alone).then("description"), "long_title", "description"
                ),
            )
        )

    def _roles(self, code: str) -> list[str]:
        found = [
            role
            for role, patterns in self._patterns.items()
            if any(starred(pattern, code) is not None for pattern in patterns)
        ]
        return [*found, "diagnosis"] if self._diagnoses.of(code) else found


def starred(pattern: str, code: str) -> str | None:
    """What the * stands for, or all the code if there is none. None if the code does not match."""
    head, star, tail = pattern.partition("*")
    if not star:
        return code if code == pattern else None
    fits = code.startswith(head) and code[len(head) :].endswith(tail)
    return code[len(head) : len(code) - len(tail)] if fits else None


def load_mapping(path: Path) -> CodeMapping:
    mapping = validated(CodeMapping, read_toml(path), path)
    if not 0 < sum(map(len, mapping.concepts.values())) <= MAX_PATTERNS:
        raise SupmimicError(
            f"{path} must map 1 to {MAX_PATTERNS:,} codes to concepts, as in "
            'concepts.heart_rate."HR" = "/min".'
        )
    return mapping
