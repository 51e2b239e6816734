"""The concepts that every database fills: their entries in features/, columns and derivations.

examples/own_dictionary.toml explains the keys of an entry to users.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import polars as pl

from supmimic._util.definitions import lower_keys, read_toml, shipped, validated
from supmimic.dictionary.concept import EVENT_TABLES, GIVEN, STATISTICS, Concept
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.store import SCHEMAS
from supmimic.tables import name_key, name_words

UNITS_FILE = shipped("features", "units.toml")
MAX_CONCEPTS = 1000
NAME = r"[a-z][a-z0-9_]{0,59}"
STATISTIC_WORDS = {*STATISTICS, "mean", "median", "lowest", "highest"}
# What a formula takes the place of, in a shipped entry.
SOURCE_KEYS = (*EVENT_TABLES, "eicu", "icd9", "icd10", "specimen", "panel")
# The keys that tie a concept to others. `columns` has them only where they are not the shipped.
LINKS = pl.Schema(
    {"inputs": list[str], "reveals": list[str], "agrees_with": list[str], "panel": str}
)

Dictionary = dict[str, Concept]
Edges = Mapping[str, Iterable[str]]  # for each concept, those that it follows from


def dictionary_files(own: str | Path | None = None) -> list[Path]:
    """The units, the shipped entries and then the user's."""
    entries = sorted(f for f in shipped("features").glob("*.toml") if f.name != UNITS_FILE.name)
    return [UNITS_FILE, *entries, *([Path(own)] if own else [])]


def load_dictionary(own: str | Path | None = None) -> Dictionary:
    """The concepts by name, group by group. An own entry with a shipped name changes its keys."""
    return _read(own) if own else dict(shipped_dictionary())


@cache
def shipped_dictionary() -> Mapping[str, Concept]:
    return _read(None)


@cache
def shipped_columns() -> pl.DataFrame:
    return _columns(shipped_dictionary())


def column_names(name: str, concept: Concept) -> dict[str, str]:
    """The column for each of a concept's statistics."""
    return {e: name if e == concept.summary else f"{name}_{e}" for e in concept.statistics}


def columns_table(concepts: Dictionary) -> pl.DataFrame:
    """All that later stages learn about the features. `links` gives what it leaves unsaid."""
    usual, own = _links(shipped_dictionary()), []
    for name, keys in _links(concepts).items():
        before = usual.get(name, {})
        if changed := {k: v for k, v in keys.items() if (v or None) != (before.get(k) or None)}:
            own.append({"concept": name, **changed})
    if not own:
        return _columns(concepts)
    differences = pl.from_dicts(own, {"concept": pl.String, **LINKS})
    return _columns(concepts).join(differences, on="concept", how="left", maintain_order="left")


def links(columns: pl.DataFrame, *keys: str) -> dict[str, list[str]]:
    """What each concept of a benchmark has under these keys of `LINKS`, all in lower case.

    What `columns` does not say is taken from the shipped dictionary, by the concept's name.
    """
    found: dict[str, list[str]] = {}
    usual = _links(shipped_dictionary())
    for key in keys:
        values = {name: each[key] for name, each in usual.items()}
        if key in columns:
            values |= {name.lower(): v for name, v in columns["concept", key].drop_nulls().rows()}
        for name, value in values.items():
            for other in filter(None, [value] if isinstance(value, str) else value):
                found.setdefault(name, []).append(other.lower())
    return found


def with_derived(concepts: Iterable[str], edges: Edges) -> set[str]:
    """These concepts, and all that follow from them in any number of steps."""
    found = set(concepts)
    while more := {name for name in edges.keys() - found if not found.isdisjoint(edges[name])}:
        found |= more
    return found


def with_inputs(concepts: Iterable[str], edges: Edges) -> set[str]:
    """These concepts, and all that they follow from in any number of steps."""
    found = set(concepts)
    while more := {each for name in found for each in edges.get(name, ())} - found:
        found |= more
    return found


def unused_labs(concepts: Dictionary) -> set[str]:
    """Those without a column, from which nothing is computed. A source need not read them."""
    used = {other for concept in concepts.values() for other in concept.computed_from}
    hidden = {name for name, each in concepts.items() if each.labevents and not each.statistics}
    return {name for name in hidden - used - {"specimen_type"} if concepts[name].absent is None}


def in_order(concepts: Mapping[str, Concept]) -> list[str]:
    """The names, each after those that it is computed from."""
    edges = {name: concept.computed_from for name, concept in concepts.items()}
    return list(TopologicalSorter(edges).static_order())


def usual_name(concept: str) -> str:
    """The dictionary's name for an imported one, such as sodium for Na_max. Others stay."""
    stem = "".join(word for word in name_words(concept).split() if word not in STATISTIC_WORDS)
    return _usual_names().get(name_key(concept)) or _usual_names().get(name_key(stem), concept)


@cache
def _usual_names() -> dict[str, str]:
    edges = links(shipped_columns(), "inputs", "reveals")
    return {
        name_key(spelling): name
        for name in with_inputs(edges, edges)
        for spelling in (name, *shipped_dictionary()[name].aliases)
    }


def _read(own: str | Path | None) -> Dictionary:
    entries: dict[str, dict[str, Any]] = {}
    concepts: Dictionary = {}
    for path in dictionary_files(own)[1:]:
        for name, keys in _entries(path).items():
            earlier = entries.get(name, {"display": name.replace("_", " ")})
            if keys.get("formula") and name in concepts and concepts[name].is_from_sql:
                raise SupmimicError(
                    f"{path}, entry [{name}]: a step in sql/ computes it and others use that "
                    "result, so a formula cannot replace it. Give your formula a new name."
                )
            if keys.get("formula"):
                earlier = {key: earlier[key] for key in earlier.keys() - SOURCE_KEYS}
            elif keys.keys() & {*EVENT_TABLES, "eicu"}:  # ids take the place of a shipped formula
                earlier = {key: earlier[key] for key in earlier.keys() - {"formula"}}
            entries[name] = earlier | keys
            concept = validated(Concept, entries[name], f"{path}, entry [{name}]")
            is_shipped = not own or path != Path(own)
            has_step = is_shipped or (name in concepts and concepts[name].is_from_sql)
            if not (concept.items or concept.codes or concept.eicu or concept.formula or has_step):
                raise SupmimicError(
                    f"{path}, entry [{name}]: nothing can fill it, since derived is only a "
                    'description. To compute it, write formula = "..." instead.'
                )
            concepts[name] = concept
    _check_links(concepts, own)
    names = Counter(["stay_id", *_columns(concepts)["feature"]])
    if taken := [name for name, count in names.items() if count > 1]:
        raise SupmimicError(f"{own}: the column '{taken[0]}' exists already. Rename your entry.")
    groups: dict[str, Dictionary] = {}
    for name, concept in concepts.items():  # a later entry joins its group, in its first spelling
        group = next((g for g in groups if g.lower() == concept.group.lower()), concept.group)
        groups.setdefault(group, {})[name] = concept.model_copy(update={"group": group})
    return {name: concept for group in groups.values() for name, concept in group.items()}


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    """A file's entries, each over the keys that stand above the first."""
    content = lower_keys(read_toml(path), path)
    entries = {name: keys for name, keys in content.items() if isinstance(keys, dict)}
    shared = {key: value for key, value in content.items() if key not in entries}
    if not 0 < len(entries) <= MAX_CONCEPTS:
        raise SupmimicError(
            f"{path} must hold 1 to {MAX_CONCEPTS:,} entries, each under its name, as in [ggt]."
        )
    for name in entries:
        if not re.fullmatch(NAME, name):
            raise SupmimicError(
                f"{path}: {name!r} cannot name a concept. Use up to 60 letters, digits and "
                "underscores, starting with a letter."
            )
    return {name: shared | lower_keys(keys, path) for name, keys in entries.items()}


def _check_links(concepts: Dictionary, origin: object) -> None:
    for name, concept in concepts.items():
        where = f"{origin}, entry [{name}]"
        for other in (*concept.computed_from, *concept.reveals, *concept.agrees_with):
            if other not in concepts:
                hint = did_you_mean(other, concepts) or " docs/features.md lists them."
                raise SupmimicError(f"{where}: there is no concept '{other}'.{hint}")
        for other, statistic in concept.terms:
            if concepts[other].type == "categorical":
                raise SupmimicError(f"{where}: {other} is no number, so a formula cannot use it.")
            if not (statistic or concepts[other].has_times):
                raise SupmimicError(f"{where}: {other} has no times. Write first({other}).")
    try:
        in_order(concepts)
    except CycleError as error:
        circle = " from ".join(reversed(error.args[1]))
        raise SupmimicError(f"{origin}: concepts are computed in a circle: {circle}.") from None


def _links(concepts: Mapping[str, Concept]) -> dict[str, dict[str, Any]]:
    """Each concept's `LINKS`. An input without a column stands for its own inputs."""
    found: dict[str, dict[str, Any]] = {}
    for name in in_order(concepts):
        concept = concepts[name]
        inputs: list[str] = []
        for each in concept.computed_from:
            inputs += (not concepts[each].statistics and found[each]["inputs"]) or [each]
        keys = concept.model_dump(mode="json", include=set(LINKS))
        found[name] = keys | {"inputs": list(dict.fromkeys(inputs))}
    return found


def _columns(concepts: Mapping[str, Concept]) -> pl.DataFrame:
    rows = [
        {
            "feature": feature,
            "concept": name,
            "statistic": None if feature == name else statistic,
            "type": "binary" if statistic == GIVEN else concept.type,
            "group": concept.group,
            "display": concept.display,
            "unit": concept.unit,
            "levels": list(concept.levels) or None if concept.type == "ordinal" else None,
            "normal_low": concept.normal[0] if concept.normal else None,
            "normal_high": concept.normal[1] if concept.normal else None,
            "codes": concept.codes or None,
        }
        for name, concept in concepts.items()
        for statistic, feature in column_names(name, concept).items()
    ]
    return pl.DataFrame(rows, schema=SCHEMAS["columns"])
