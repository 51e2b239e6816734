"""Views: a record as text, and the legend that tells a model how to read it.

A view is a function of `(groups, row)` under its name in `VIEWS`, with its legend in `LEGENDS`.
"""

import json
import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from supmimic._util.definitions import read_toml, shipped
from supmimic.prompts.measurements import DOSE_UNKNOWN, STATISTICS, Groups, Measurement, Row
from supmimic.prompts.records import Record

FIVE_VALUES = (
    "Five values in a row are: first, last, lowest, highest, mean. One value means that all five "
    "are equal."
)
ALL_LISTED = "What is not listed was not measured."
SHARED = {"yes": "Yes", "no": "No", "0": "Zero"}
EXTREMES, MOST_IN_AN_HOUR = ("lowest", "highest"), 4
BOOLEANS = {"yes": "true", "no": "false"}

View = Callable[[Groups, Record], str]


class ListingRules(BaseModel):
    """What the style "findings" lists. eval/prompts/concepts.toml explains each key."""

    plain_groups: set[str]
    always: set[str]
    monitored: set[str]
    margin: tuple[float, float]
    limits: dict[str, tuple[float, float, str]]
    nothing: set[str]
    telling_zero: set[str]
    left_out: dict[str, list[str]]
    restates: dict[str, str]
    names: dict[str, str]


def table(groups: Groups, row: Record, *, by_hour: bool = False) -> str:
    """A line for each measurement, under its heading. Yeses, noes and zeros share a line."""
    sections = []
    for heading, measurements in groups.items():
        lines = []
        shared: dict[str, list[str]] = {value: [] for value in SHARED}
        for measurement in measurements:
            cells = _cells(measurement.values(row), in_words=bool(measurement.levels))
            if by_hour and (hours := _by_hour(measurement, row)):
                lines.append(hours)
            elif cells in shared and not measurement.reference:
                shared[cells].append(measurement.display)
            elif cells == DOSE_UNKNOWN:
                lines.append(f"{measurement.display}: {cells}")
            elif cells:
                line = f"{measurement.display}: {cells} {measurement.unit}".rstrip()
                reference = measurement.reference
                lines.append(f"{line} (normal {reference})" if reference else line)
        lines += [
            f"{SHARED[value]}: {'; '.join(names)}" for value, names in shared.items() if names
        ]
        if lines:
            sections += [f"# {heading}", *lines] if heading else lines
    return "\n".join(sections)


def sentences(groups: Groups, row: Row) -> str:
    """A sentence for every column, measured or not, and a paragraph for each heading."""
    paragraphs = []
    for heading, measurements in groups.items():
        words = [f"{heading}:"] if heading else []
        for measurement in measurements:
            if measurement.dose_is_unknown(row):
                words.append(f"{measurement.display} was {DOSE_UNKNOWN}.")
                continue
            values = measurement.values(row)
            for statistic in measurement.features:
                subject = (
                    f"{measurement.display} ({statistic})" if statistic else measurement.display
                )
                value = f"{values[statistic]} {measurement.unit}" if statistic in values else None
                words.append(f"{subject} was {(value or 'not recorded').strip()}.")
            if values and measurement.reference:
                normal = f"{measurement.reference} {measurement.unit}".rstrip()
                words.append(f"Normal is {normal}.")
        paragraphs.append(" ".join(words))
    return "\n\n".join(paragraphs)


def as_json(groups: Groups, row: Row) -> str:
    """An object for each heading, with what was measured. Numbers are rounded as in any view."""
    sections = []
    for heading, measurements in groups.items():
        entries = [
            _json_entry(each, values, row) for each in measurements if (values := each.values(row))
        ]
        if entries:
            members = ", ".join(entries)
            sections.append(f"{_quoted(heading)}: {{{members}}}" if heading else members)
    return "{" + ",\n".join(sections) + "}"


def findings(groups: Groups, row: Row) -> str:
    """A line for each group that has a finding, under its heading where the names need one."""
    lines, rules = [], listing_rules()
    for heading, measurements in groups.items():
        plain = not heading or heading in rules.plain_groups
        found = {each.concept: words for each in measurements if (words := _finding(each, row))}
        for each in measurements:
            if rules.restates.get(each.concept) in found and not each.is_evidence:
                found.pop(each.concept, None)
        listed = list(found.values())
        if listed[1:] and not plain and all(each.values(row) == {"": "0"} for each in measurements):
            listed = ["all zero"]
        if listed:
            lines.append(("" if plain else f"{heading}: ") + ", ".join(listed))
    return "\n".join(lines) or "No findings."


VIEWS: dict[str, View] = {
    "table": table,
    "sentences": sentences,
    "json": as_json,
    "findings": findings,
    "timeline": partial(table, by_hour=True),
}
LEGENDS: dict[str, str] = {
    "table": FIVE_VALUES,
    "json": "The record is JSON. A single value stands for all readings.",
    "findings": "The record lists vital signs and common tests whenever they were measured, and of "
    "the rest only what was present or clearly abnormal, or has no reference range. "
    '"1->2 (max 3)" gives the first and the last reading, and an extreme between them.',
    "timeline": "A number in brackets is an hour from ICU admission, or a span of such hours. The "
    "readings of each of those hours follow it, in order. A value without an hour holds for the "
    "whole time; five are the first, last, lowest, highest and mean.",
}


@cache
def listing_rules() -> ListingRules:
    return ListingRules.model_validate(read_toml(shipped("eval", "prompts", "concepts.toml")))


@cache
def never_listed() -> dict[str, str]:
    """The concepts that the style "findings" leaves out, each with the words for its kind."""
    left_out = listing_rules().left_out
    return {concept: kind for kind, concepts in left_out.items() for concept in concepts}


def _by_hour(each: Measurement, row: Record) -> str:
    """Such as `Heart rate (/min): [0] 88, 95 [1 to 3] 102`. Empty if it has no readings in time."""
    if not (readings := each.readings(row)):
        return ""
    is_total = "total" in row.stored().summaries[each.concept].statistics.values()
    spans: list[tuple[int, int, str]] = []
    for hour, own in groupby(readings, lambda reading: reading[0] // 60):
        text = _hour(each, [value for _, value in own], is_total=is_total)
        goes_on = spans and spans[-1][1:] == (hour - 1, text)
        spans.append((spans.pop()[0] if goes_on else hour, hour, text))
    hours = " ".join(f"[{a if a == b else f'{a} to {b}'}] {text}" for a, b, text in spans)
    # A monitor's readings are a sample, which may lack its extremes.
    values, read = each.values(row), {each.text(value) for _, value in readings}
    ends = {"total": values.get("")} if is_total else {end: values.get(end) for end in EXTREMES}
    more = [f"{end} {text}" for end, text in ends.items() if text and text not in read]
    more += [f"normal {each.reference}"] if each.reference else []
    name = f"{each.display} ({each.unit})" if each.unit else each.display
    return f"{name}: {hours} ({', '.join(more)})" if more else f"{name}: {hours}"


def _hour(each: Measurement, values: list[Any], *, is_total: bool) -> str:
    """Of many readings, only the first, the extremes and the last."""
    if is_total:
        return each.text(math.fsum(values))
    if len(values) > MOST_IN_AN_HOUR and DOSE_UNKNOWN not in values:
        places = {0, values.index(min(values)), values.index(max(values)), len(values) - 1}
        values = [values[place] for place in sorted(places)]
    return ", ".join(text for text, _ in groupby(map(each.text, values)))


def _finding(each: Measurement, row: Row) -> str | None:
    """Its words, if it is listed."""
    if each.dose_is_unknown(row):
        return f"{_name(each.concept, each.display)} ({DOSE_UNKNOWN})"
    values = {word: row[name] for word, name in each.features.items() if row[name] is not None}
    # Evidence is listed in one way whatever its value, or its form would answer a question.
    always = each.is_evidence or each.concept in listing_rules().always
    if not values or (each.concept in never_listed() and not always):
        return None
    name = _name(each.concept, each.display)
    lowest, highest = min(values.values()), max(values.values())
    if isinstance(highest, bool):
        return name if highest else f"no {name}" if always else None
    if isinstance(highest, str):
        return f"{name} {' and '.join(dict.fromkeys(map(each.text, values.values())))}"
    if not always and (each.low, each.high) != (None, None):
        low, high = _limits(each.concept, each.unit, each.low, each.high)
        if low <= lowest and highest <= high:
            return None
        way = "high" if lowest >= low else "low" if highest <= high else "low and high"
        name = f"{way} {name}"
    elif not always and _is_nothing(each, lowest, highest):
        return None
    text = _course(each, values)
    if not (always and text == "0"):
        text += each.unit if each.unit.startswith(("%", "/")) else f" {each.unit}".rstrip()
    return f"{name} {text} (normal {each.reference})" if each.reference else f"{name} {text}"


def _is_nothing(each: Measurement, lowest: float, highest: float) -> bool:
    """Without a range nothing is called normal: only a zero, or a level such as "none", goes."""
    rules = listing_rules()
    if lowest or highest or each.concept in rules.telling_zero:
        return False
    return not each.levels or each.levels[0].lower() in rules.nothing


@cache
def _limits(concept: str, unit: str, low: float | None, high: float | None) -> tuple[float, float]:
    """Beyond these, a departure from the reference range is worth its words."""
    rules = listing_rules()
    if concept in rules.limits and rules.limits[concept][2] == unit:
        return rules.limits[concept][:2]
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    of_end, of_width = rules.margin
    below, above = (min(of_end * abs(end), of_width * (high - low)) for end in (low, high))
    return low - below, high + above


def _course(each: Measurement, values: dict[str, float]) -> str:
    """From the first reading to the last, with the extremes that lie between them."""
    texts = {word: each.text(value) for word, value in values.items()}
    if "" in texts:
        return texts[""]
    if not texts.keys() >= {"first", "last", "lowest", "highest"}:
        return " and ".join(f"{word} {text}" for word, text in texts.items())
    first, last, lowest, highest = (texts[word] for word in ("first", "last", "lowest", "highest"))
    if lowest == highest:
        return first
    if each.concept in listing_rules().monitored and not each.is_evidence:
        return f"{lowest} to {highest}"
    extremes = {"min": lowest, "max": highest}.items()
    between = " ".join(f"{word} {text}" for word, text in extremes if text not in (first, last))
    return f"{first}->{last} ({between})" if between else f"{first}->{last}"


@cache
def _name(concept: str, display: str) -> str:
    """As it stands inside a sentence. SpO2, BUN and Na keep their capitals."""
    name = listing_rules().names.get(concept, display)
    first = name.partition(" ")[0]
    is_a_word = len(first) > 2 and first[1:].islower()
    return name[0].lower() + name[1:] if is_a_word else name


def _json_entry(each: Measurement, values: dict[str, str], row: Row) -> str:
    if each.dose_is_unknown(row):
        return _lone_entry(each.display, "", "", DOSE_UNKNOWN, str)
    words = each.display, each.unit, each.reference
    if "" in values:  # most concepts have one column
        return _lone_entry(*words, values[""], _kind(each, "", row))
    statistics, texts = tuple(values), tuple(values.values())
    kind = _kind(each, statistics[0], row)
    if _single(values) is not None:
        return _lone_entry(*words, texts[0], kind)
    if kind is not float:
        texts = tuple(_literal(text, kind) for text in texts)
    return _json_frame(*words, statistics) % texts


def _kind(each: Measurement, statistic: str, row: Row) -> type:
    return str if each.levels else type(row[each.features[statistic]])


def _literal(text: str, kind: type) -> str:
    return BOOLEANS[text] if kind is bool else _quoted(text) if kind is str else text


@lru_cache(maxsize=1 << 14)
def _lone_entry(display: str, unit: str, reference: str, text: str, kind: type) -> str:
    return _json_frame(display, unit, reference, ("",)) % _literal(text, kind)


@lru_cache(maxsize=1 << 12)
def _json_frame(display: str, unit: str, reference: str, statistics: tuple[str, ...]) -> str:
    """An entry with %s for each value. It is the same for most patients, so it is written once."""
    name, unit, reference = (
        text and _quoted(text).replace("%", "%%") for text in (display or " ", unit, reference)
    )
    if statistics == ("",) and not (unit or reference):
        return f"{name}: %s"
    members = {each or "value": "%s" for each in statistics} | {"unit": unit, "normal": reference}
    written = ", ".join(f'"{key}": {text}' for key, text in members.items() if text)
    return f"{name}: {{{written}}}"


@lru_cache(maxsize=1 << 12)
def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _single(values: dict[str, str]) -> str | None:
    """The one value that stands for all, if there is one."""
    if "" in values or (len(values) == len(STATISTICS) and len(set(values.values())) == 1):
        return next(iter(values.values()))
    return None


def _cells(values: dict[str, str], *, in_words: bool) -> str:
    if (single := _single(values)) is not None:
        return single
    if len(values) == len(STATISTICS):
        return (", " if in_words else " ").join(values.values())
    return ", ".join(f"{statistic} {value}" for statistic, value in values.items())
