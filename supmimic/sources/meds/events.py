"""How a dataset's events become concepts: by a mapping file, or by MIMIC-IV's item ids.

For MIMIC-IV's own conversion the raw event tables are put together again, and the steps of
sql/mimic/ read them.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from supmimic._util.definitions import read_toml, shipped
from supmimic._util.progress import say, some
from supmimic.dictionary import Dictionary, units
from supmimic.dictionary.concept import Concept
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.sources.eicu.names import Names
from supmimic.sources.extraction import Extraction
from supmimic.sources.meds.files import CodeCounts, Shard
from supmimic.sources.meds.mapping import Code, CodeMapping, load_mapping, starred
from supmimic.sources.mimic.items import READ_WHOLE, Listing, alike_table, item_table, known_items

# Concepts that MIMIC-IV derives, and that another dataset may hold as such.
MAY_BE_CHARTED = ("gcs", "fluid_in", "invasive_ventilation", "noninvasive_ventilation")
MEANINGS = pl.Schema(
    {"code": str, "unit": str, "concept": str, "kind": str, "offset": float, "factor": float}
    | {"rate_unit": str, "fixed_number": float, "fixed_text": str}
    | {"is_end": bool, "has_ends": bool}
)
# What stands before an item id, with the table and the part of the row that it came from.
PREFIXES = {
    "LAB": ("labevents", "result"),
    "LAB//RESULT": ("labevents", "report"),
    "SUBJECT_FLUID_OUTPUT": ("outputevents", "result"),
    "INFUSION_START": ("inputevents", "start"),
    "INFUSION_END": ("inputevents", "end"),
    "PROCEDURE//START": ("procedureevents", "start"),
    "PROCEDURE//END": ("procedureevents", "end"),
}
ITEM_CODE = re.compile(rf"({'|'.join(PREFIXES)})//(\d{{1,9}})(?://|$)")
FIRST_CHART_ITEM = 220_000  # the chart's rows are LAB too
PUMP_WEIGHT = "SUBJECT_WEIGHT_AT_INFUSION//KG"
STEPS = ("items", "vitals", "labs", "fluids", "treatments", "ventilation", "unknowns")
NO_COMMENTS = (
    "MIMIC-IV's conversion drops the labs' comments, which hold many negative and very low "
    "results. Those count as not measured; the raw files have them."
)


class Events(ABC):
    """One way to read a dataset's codes."""

    mapping: CodeMapping
    origin: str  # names the mapping in messages
    stay_column: str | None = None  # without one, a stay has its subject's id

    @abstractmethod
    def wanted(self, codes: Collection[str]) -> dict[str, bool]:
        """The codes that are read, each with whether its rows begin or end something.

        Those rows count from before the window too.
        """

    @abstractmethod
    def concepts_of(self, codes: Collection[str]) -> list[tuple[str, str]]:
        """Each code that the mapping or the dictionary knows, with its concept."""

    @abstractmethod
    def warnings(self, code_counts: CodeCounts) -> list[str]:
        """What may be read wrongly, or not at all."""

    @abstractmethod
    def load(self, job: Extraction, codes: Collection[str]) -> None:
        """Fills the tables of sql/events.sql from `timeline`, which holds the wanted rows."""


class MappedEvents(Events):
    """By the user's mapping file."""

    def __init__(self, path: Path, concepts: Dictionary) -> None:
        self.origin, self.mapping, self._concepts = str(path), load_mapping(path), concepts
        for name, codes in self.mapping.concepts.items():
            self._check_concept(name)
            for pattern, how in codes.items():
                self._check_code(name, pattern, how)

    def wanted(self, codes: Collection[str]) -> dict[str, bool]:
        matches = [(code, _kind(self._concepts[name])) for name, code, _ in self._matches(codes)]
        lasting = {code for code, kind in matches if kind == "treatment"}
        alike = self._named_alike(codes)["code"]
        return dict.fromkeys(alike, False) | {code: code in lasting for code, _ in matches}

    def concepts_of(self, codes: Collection[str]) -> list[tuple[str, str]]:
        return [(code, name) for name, code, _ in self._matches(codes)]

    def warnings(self, code_counts: CodeCounts) -> list[str]:
        found = _unplaced(self, +code_counts.timeless, "no time")
        found += _unplaced(self, code_counts.dated(), "a date without a time of day")
        unseen = [
            (name, pattern)
            for name, patterns in self.mapping.concepts.items()
            for pattern in patterns
            if not _matching(pattern, code_counts.rows)
        ]
        if not unseen:
            return found
        common, where = code_counts.common(), "" if code_counts.is_whole else " among the first"
        hints = {pattern: did_you_mean(pattern, common) for _, pattern in unseen[:5]}
        hinted = "".join(f" {pattern!r}:{hint}" for pattern, hint in hints.items() if hint)
        listed = some([f"{pattern!r} of {name}" for name, pattern in unseen])
        return [*found, f"{self.origin}: no row{where} has {listed}.{hinted}"]

    def load(self, job: Extraction, codes: Collection[str]) -> None:
        stated = job.db.query("SELECT code, list(DISTINCT unit) FROM timeline GROUP BY code")
        seen = dict(pl.DataFrame(stated).rows())
        matches = list(self._matches(codes))
        rows = [
            self._meaning(name, code, how, unit)
            for name, code, how in matches
            for unit in seen.get(code, [])
        ]
        lost = {
            f"{row['unit'] or row['code'].rpartition('//')[2]!r:.30} for {row['concept']}"
            for row in rows
            if row["offset"] is None
        }
        if lost:
            say(
                f"Warning: rows in these units are rejected: {some(sorted(lost))}. "
                f"To read one, give it as the unit in {self.origin}, with a factor."
            )
        job.db.load("meanings_of_codes", [pl.from_dicts(rows, MEANINGS)])
        charted = [(code, name) for name, code, how in matches if not how.ends]
        schema = {"code": str, "concept": str}
        job.db.load("charted_codes", [pl.DataFrame(charted, schema, orient="row")])
        job.db.load("alike_codes", [self._named_alike(codes)])
        job.db.run("meds/events", "mimic/ventilation", "meds/recorded")

    def _named_alike(self, codes: Collection[str]) -> pl.DataFrame:
        """The unmapped codes that name a mapped drug, by the spellings that eICU's orders have."""
        mapped = {name: self._concepts[name] for name in self.mapping.concepts}
        names = Names({name: each for name, each in mapped.items() if _kind(each) == "treatment"})
        others = pl.Series(list({*codes} - dict(self.concepts_of(codes)).keys()), dtype=pl.String)
        names.numbered("medication", others.filter(others.str.contains(names.fits("medication"))))
        return names.items().select("concept", code="name").drop_nulls()

    def _matches(self, codes: Collection[str]) -> Iterator[tuple[str, str, Code]]:
        """Each concept and code once. Where two patterns fit, the longer holds."""
        for name, patterns in self.mapping.concepts.items():
            in_order = sorted(patterns, key=lambda pattern: ("*" not in pattern, len(pattern)))
            found = {code: patterns[each] for each in in_order for code in _matching(each, codes)}
            yield from ((name, code, how) for code, how in found.items())

    def _meaning(self, name: str, code: str, how: Code, unit: str | None) -> dict[str, Any]:
        """A unit that the row or its code states outranks the mapping's."""
        concept, patterns = self._concepts[name], self.mapping.concepts[name]
        stem, _, ending = code.rpartition("//")
        is_starred = code not in patterns and f"{stem}//*" in patterns
        stated = unit or (ending if is_starred and units.is_known(ending) else None)
        found: tuple[units.Conversion, str | None] | None = self._conversion(name, how)
        converts = concept.unit and how.unit and how.value is None and not how.ends
        if converts and stated and not units.is_same(stated, how.unit):
            found = self._conversion(name, Code(unit=stated))
        conversion, rate_unit = found or (None, None)
        return {
            "code": code,
            "unit": unit,
            "concept": name,
            "kind": _kind(concept),
            "offset": conversion.offset if conversion else None,
            "factor": conversion.factor if conversion else None,
            "rate_unit": rate_unit,
            "fixed_number": None if isinstance(how.value, str) else how.value,
            "fixed_text": how.value if isinstance(how.value, str) else None,
            "is_end": how.ends,
            "has_ends": any(each.ends for each in patterns.values()),
        }

    def _conversion(self, name: str, how: Code) -> tuple[units.Conversion, str | None] | None:
        """With the unit that it gives: a rate that is not yet per kg waits for the weight."""
        concept = self._concepts[name]
        if how.factor is not None:
            return units.Conversion(how.offset, how.factor), concept.unit
        if not concept.unit or how.ends:
            return units.Conversion(), concept.unit
        if not how.unit:
            return None
        targets = [concept.unit]
        if _kind(concept) == "treatment":
            amount, time = concept.unit.partition("/")[0], concept.unit.rpartition("/")[2]
            targets += [f"{amount}/{time}", f"{amount}/kg/{time}"]
        for target in targets:
            if conversion := units.conversion(how.unit, target, concept):
                return conversion, target
        return None

    def _check_concept(self, name: str) -> None:
        if name not in self._concepts:
            names = {concept.display: known for known, concept in self._concepts.items()}
            titled = next((n for title, n in names.items() if title.lower() == name), name)
            raise SupmimicError(
                f"{self.origin}: there is no concept {name!r}."
                f"{did_you_mean(titled, self._concepts)} docs/features.md lists them."
            )
        concept = self._concepts[name]
        by_a_step = concept.is_from_sql and not concept.items and name not in MAY_BE_CHARTED
        if concept.codes or concept.formula or by_a_step:
            raise SupmimicError(
                f"{self.origin}: {name} is computed from [stay], [diagnoses] or other concepts, "
                "so it takes no codes."
            )

    def _check_code(self, name: str, pattern: str, how: Code) -> None:
        concept, where = self._concepts[name], f"{self.origin}: {pattern!r} of {name}"
        if how.ends and _kind(concept) != "treatment":
            raise SupmimicError(f"{where} cannot end anything: {name} is no drug or procedure.")
        if isinstance(how.value, str) and how.value.upper() not in concept.words:
            texts = [word for word in concept.words if word != "*"]
            hint = did_you_mean(how.value, texts) or " Give a number, which is 1 for yes."
            raise SupmimicError(f"{where} has the unknown value {how.value!r}.{hint}")
        if self._conversion(name, how):
            return
        if not how.unit:
            raise SupmimicError(f'{where} needs its unit, such as "{concept.unit}".')
        cause = "does not convert" if units.is_known(how.unit) else "is unknown"
        raise SupmimicError(
            f"{where}: the unit {how.unit!r} {cause}. {name} is in {concept.unit}. Correct the "
            'unit, or give the number that converts it, as in { unit = "...", factor = 0.1 }.'
        )


class MimicEvents(Events):
    """By the item ids within the codes."""

    origin = "MIMIC-IV's conversion"
    stay_column = "icustay_id"

    def __init__(self, description: Mapping[str, Any], concepts: Dictionary) -> None:
        if re.match(r"3\.0\b", str(description.get("dataset_version"))):
            raise SupmimicError(
                "metadata/dataset.json says that this is MIMIC-IV v3.0, which shifted its lab item "
                "ids. Convert v3.1 or v2.2."
            )
        self.mapping = CodeMapping.model_validate(read_toml(shipped("sql", "meds", "mimic.toml")))
        self._concepts, self._items = concepts, item_table(concepts, catalogue={})

    def wanted(self, codes: Collection[str]) -> dict[str, bool]:
        is_read = pl.col("itemid").is_in(self._items["itemid"].implode())
        read = _parsed(codes).filter(is_read | pl.col("source").is_in(READ_WHOLE))
        lasts = pl.col("part").is_in(["start", "end"])
        return dict(read.select("code", lasts).rows()) | {PUMP_WEIGHT: True}

    def concepts_of(self, codes: Collection[str]) -> list[tuple[str, str]]:
        known, pairs = known_items(self._concepts), _parsed(codes)["code", "itemid"].rows()
        found = [(code, known[itemid]) for code, itemid in pairs if itemid in known]
        return found + [(PUMP_WEIGHT, "weight")] * (PUMP_WEIGHT in codes)

    def warnings(self, code_counts: CodeCounts) -> list[str]:
        parsed = _parsed(code_counts.rows)
        found = [NO_COMMENTS, *_unplaced(self, +code_counts.timeless, "no time")]
        if "report" in parsed["part"]:
            found.append(
                "This version of the conversion times a lab by its report, not its sample, so "
                "labs differ from those of the raw files, and many gases lack their specimen type."
            )
        if code_counts.is_whole and (absent := set(self._items["source"]) - set(parsed["source"])):
            found.append(f"No code comes from {', '.join(sorted(absent))}, so they are unknown.")
        return found

    def load(self, job: Extraction, codes: Collection[str]) -> None:
        parsed = _parsed(codes)
        is_converted = pl.col("source").is_in(parsed["source"].unique().implode())
        items = self._items.with_columns(is_listed=is_converted.all().over("concept"))
        job.db.load("items", [items])
        job.db.load("item_codes", [parsed])
        unlabelled = dict.fromkeys(parsed["itemid"], Listing("d_items", "", None))
        job.db.load("alike_items", [alike_table(self._concepts, unlabelled)])
        job.db.run("meds/mimic", *(f"mimic/{step}" for step in STEPS))


def is_mimic(description: Mapping[str, Any], shards: Sequence[Shard]) -> bool:
    """Other conversions of MIMIC-IV have other codes, and lack these columns."""
    return str(description.get("dataset_name")).upper().startswith("MIMIC-IV") and all(
        {"hadm_id", "icustay_id", "order_id", "unit"} <= set(shard.schema.names) for shard in shards
    )


def _unplaced(events: Events, codes: Collection[str], fault: str) -> list[str]:
    """It names concepts, since a code can hold a patient's text."""
    names = sorted({name for _, name in events.concepts_of(codes)})
    warning = (
        f"Rows of these have {fault}, so they cannot be placed in the window: {some(names)}. "
        "A treatment or total that such a row may belong to is unknown."
    )
    return [warning] if names else []


def _kind(concept: Concept) -> str:
    if concept.summary == "total":
        return "volume"
    is_given = concept.inputevents or concept.procedureevents or "drug" in concept.eicu
    return "treatment" if is_given else "reading"


def _matching(pattern: str, codes: Collection[str]) -> list[str]:
    if "*" not in pattern:
        return [pattern] if pattern in codes else []
    return [code for code in codes if starred(pattern, code) is not None]


def _parsed(codes: Collection[str]) -> pl.DataFrame:
    rows = []
    for code in codes:
        if match := ITEM_CODE.match(code):
            (table, part), itemid = PREFIXES[match[1]], int(match[2])
            is_chart = table == "labevents" and itemid >= FIRST_CHART_ITEM
            rows.append((code, "chartevents" if is_chart else table, part, itemid))
    schema = {"code": str, "source": str, "part": str, "itemid": int}
    return pl.DataFrame(rows, schema, orient="row")
