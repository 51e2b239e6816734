"""Reads pairs/families.toml and the user's additions to it."""

import re
from collections.abc import Set
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, RootModel, StringConstraints, model_validator

from supmimic._util.definitions import read_toml, shipped, validated
from supmimic.errors import SupmimicError
from supmimic.settings import Section, Settings

CODE_SHAPES = {"icd9": r"[0-9EV][0-9]{1,4}", "icd10": r"[A-Z][0-9][0-9A-Z]{0,5}"}


def code_id(edition: str, written: str) -> str:
    code = written.strip().upper().removeprefix(f"{edition.upper()}:")
    category, point, rest = code.partition(".")
    # 41.49 is 041.49 after a spreadsheet, and not 414.9.
    code = (category.zfill(3) if point and category.isdecimal() else category) + rest
    if not re.fullmatch(CODE_SHAPES[edition], code):
        raise ValueError(f"'{written}' is no {edition} code. List each in quotes of its own")
    return f"{edition}:{code}"


Icd9 = Annotated[str, AfterValidator(partial(code_id, "icd9"))]
Icd10 = Annotated[str, AfterValidator(partial(code_id, "icd10"))]
FamilyName = Annotated[str, StringConstraints(to_lower=True)]
Sex = Annotated[Literal["female", "male"], BeforeValidator(lambda word: str(word).lower())]


class LabCriterion(Section):
    """A measurement that shows the disease, whether or not anyone coded it."""

    feature: str
    minus: str | None = None  # a second feature, to test a change
    below: float | None = None
    above: float | None = None

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError("give `below`, `above` or both")
        return self

    @property
    def features(self) -> set[str]:
        return {self.feature, self.minus or self.feature}


class Family(Section):
    """pairs/families.toml explains each field."""

    title: str | None = None
    icd10: tuple[Icd10, ...] = ()
    icd9: tuple[Icd9, ...] = ()
    related_icd10: tuple[Icd10, ...] = ()
    related_icd9: tuple[Icd9, ...] = ()
    equivalents: tuple[tuple[Icd10, Icd9], ...] = ()
    implied_by: tuple[FamilyName, ...] = ()
    hidden_by: tuple[FamilyName, ...] = ()
    criteria: tuple[LabCriterion, ...] = ()
    late: bool = False
    sex: Sex | None = None
    max_age: float | None = None
    joins: bool = True

    @property
    def prefixes(self) -> list[str]:
        return [*self.icd10, *self.icd9, *self.related_icd10, *self.related_icd9]

    def makes_positive(self, code: str) -> bool:
        related = (*self.related_icd10, *self.related_icd9)
        return code.startswith((*self.icd10, *self.icd9)) and not code.startswith(related)


def definition_files(settings: Settings) -> list[Path]:
    """The shipped families, then the user's."""
    own = settings.diagnoses.families
    return [shipped("pairs", "families.toml"), *([Path(own)] if own else [])]


def criteria_features() -> set[str]:
    """The columns that the shipped criteria read."""
    criteria = (each for family in _shipped_families().values() for each in family.criteria)
    return {feature for criterion in criteria for feature in criterion.features}


def load_families(
    settings: Settings, features: set[str], other_units: Set[str] = frozenset()
) -> dict[str, Family]:
    """Every family by name. An entry of the user's replaces a shipped one of the same name.

    No shipped criterion reads a column of `other_units`. The user's own are in the user's units.
    """
    _, *own_files = definition_files(settings)
    families = {
        name: family.model_copy(
            update={"criteria": tuple(c for c in family.criteria if not c.features & other_units)}
        )
        for name, family in _shipped_families().items()
    }
    for path in own_files:
        own = _read(path)
        families |= own
        for name, family in own.items():
            _check_references(family, f"{path}: '{name}'", families.keys(), features)
    return families


@cache
def _shipped_families() -> dict[str, Family]:
    return _read(shipped("pairs", "families.toml"))


def _read(path: Path) -> dict[str, Family]:
    if not (content := read_toml(path)):
        raise SupmimicError(f'{path} lists no family. Write one as [name], then icd10 = ["I50"].')
    return validated(RootModel[dict[str, Family]], _lower_case_names(content), path).root


def _check_references(family: Family, origin: str, names: Set[str], features: set[str]) -> None:
    """Only for the user's entries: shipped criteria may lack their columns in other tables."""
    for relation, others in {"implied": family.implied_by, "hidden": family.hidden_by}.items():
        if unknown := set(others) - names:
            raise SupmimicError(
                f"{origin} is {relation} by '{min(unknown)}', which is no family. "
                "Use the name of an entry in this file or in families.toml."
            )
    for criterion in family.criteria:
        if unknown := criterion.features - features:
            raise SupmimicError(
                f"{origin} has a criterion on '{min(unknown)}', which is no feature. "
                "Name a column of features.parquet, such as platelets_min."
            )


def _lower_case_names(content: Any) -> Any:
    if isinstance(content, dict):
        return {name.lower(): _lower_case_names(value) for name, value in content.items()}
    return [_lower_case_names(value) for value in content] if isinstance(content, list) else content
