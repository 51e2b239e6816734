"""The dictionary's item ids against the source's: wrong labels, unread items and gaps."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from math import sqrt
from pathlib import Path
from typing import NamedTuple

import polars as pl

from supmimic._util.progress import Advance, some
from supmimic.dictionary import Dictionary, column_names, unused_labs
from supmimic.dictionary.concept import EVENT_TABLES
from supmimic.errors import SupmimicError
from supmimic.sources.reader import Scan, Table
from supmimic.sources.reader.tables import declared_tables
from supmimic.store import SCHEMAS
from supmimic.tables import name_key

TABLES = declared_tables("mimic")
COLUMNS = pl.Schema(
    {"concept": str, "source": str, "itemid": int, "offset": float, "factor": float}
    | {"fallback": bool, "is_listed": bool}
)
# Any row of these shows that the table serves its stay, and any input in mL is fluid in.
READ_WHOLE = ("inputevents", "outputevents", "procedureevents")
# Each list of items, and its column that tells equal labels apart.
KINDS = {"d_labitems": "fluid", "d_items": "linksto"}
# A release rewords a few labels. More than this share means other ids.
MOST_REWORDED = 0.1
# An item is frequent with this many rows, and this share of those that its concept would have.
FEWEST_ROWS = 10
LEAST_SHARE = 0.01
SAMPLE_FRAMES = 4  # about half a million rows
# Words that tell one item of a concept from the next.
PLACES = {"l", "r", "left", "right", "arm", "leg", "ll", "lu", "rl", "ru"}
# An item with such a word is about a measurement, and holds none.
NO_MEASUREMENT = re.compile(r"alarm|apache|\b(site|location|goal|plan)\b", re.IGNORECASE)
DRUG_NAME = re.compile(r"\*([a-z]{5,})\*")  # among eICU's patterns, which know the brands
UNSEEN = "unseen"  # the reason for leaving out an item of which we have seen no row
FIRST_YEAR, GROUP_YEARS = 2008, 3  # as in anchor_year_group
FEWEST_PATIENTS = 50
# A jump is a wide gap, or a doubling to a share that matters. With some 150 concepts and ten pairs
# of periods, chance rarely reaches this many standard errors.
WIDE_GAP, LEAST_COVERAGE, STANDARD_ERRORS = 0.25, 0.05, 4


class Listing(NamedTuple):
    table: str  # d_labitems or d_items
    label: str
    kind: str | None  # a lab's fluid, or another item's event table


class Period(NamedTuple):
    share: float
    patients: int
    first_year: int

    def __str__(self) -> str:
        return f"{self.share:.0%} in {self.first_year}-{self.first_year + GROUP_YEARS - 1}"


Catalogue = dict[int, Listing]
ItemCounts = Mapping[int | str, int]  # the rows of each item


def read_catalogue(files: Mapping[str, Path], advance: Advance | None = None) -> Catalogue:
    catalogue: Catalogue = {}
    for table, kind in KINDS.items():
        listed = _with_optional_column(files[table], TABLES[table], kind)
        for itemid, label, its_kind in listed.rows():
            catalogue[itemid] = Listing(table, label or "", its_kind and its_kind.casefold())
        if advance:
            advance(files[table].stat().st_size)
    return catalogue


def item_table(concepts: Dictionary, catalogue: Catalogue) -> pl.DataFrame:
    """The table that sql/mimic/items.sql describes."""
    unused = unused_labs(concepts)
    rows = [
        (name, table, itemid, offset, item.factor, item.fallback, itemid in catalogue)
        for name, concept in concepts.items()
        if name not in unused
        for table, itemid, item in concept.items
        for offset in [None if item.by_text else item.offset]
    ]
    return pl.DataFrame(rows, COLUMNS, orient="row")


def alike_table(concepts: Dictionary, catalogue: Catalogue) -> pl.DataFrame:
    rows = list(named_alike(concepts, catalogue).items())
    return pl.DataFrame(rows, {"itemid": int, "concept": str}, orient="row")


def known_items(concepts: Dictionary) -> dict[int, str]:
    """A concept for each item that the dictionary reads or leaves out."""
    entries = concepts.items()
    left_out = {i: name for name, each in entries for ids in each.left_out.values() for i in ids}
    return left_out | {itemid: name for name, each in entries for _, itemid, _ in each.items}


def unread(concepts: Dictionary, catalogue: Catalogue, counts: ItemCounts) -> pl.DataFrame:
    """All other items that have rows, as in `SCHEMAS`."""
    rows = []
    for itemid in counts.keys() - known_items(concepts).keys():
        table, label, kind = catalogue.get(int(itemid), Listing("unlisted", "item", None))
        table = "labevents" if table == "d_labitems" else kind or table
        rows.append((table, f"{label} ({itemid})", counts[itemid], None))
    return pl.DataFrame(rows, SCHEMAS["unread"], orient="row")


def missing_stays(gaps: pl.DataFrame) -> list[str]:
    """A line for each row of `table_gaps`, in sql/mimic/unknowns.sql."""
    return [
        f"{table} has no row in the window for {stays:,} of the stays. "
        + (
            "That is most, so it may be cut: no total, dose or 'no' is taken from it."
            if is_cut
            else "For them, what it would show is unknown."
        )
        for table, stays, is_cut in gaps.sort("source").rows()
    ]


def check_labels(files: Mapping[str, Path], concepts: Dictionary, catalogue: Catalogue) -> str:
    """Refuses a source whose ids have shifted. Returns a warning if a few labels are reworded."""
    warning = ""
    for table in KINDS:
        labels = {itemid: each.label for itemid, each in catalogue.items() if each.table == table}
        expected = {
            itemid: (name, item.label)
            for name, concept in concepts.items()
            for events, itemid, item in concept.items
            if (events == "labevents") == (table == "d_labitems")
        }
        if not (faults := _mismatches(expected, labels)):
            continue
        found = f"{files[table]} disagrees with the feature dictionary: {some([*faults.values()])}."
        # An id that bears another item's label was not reworded.
        others = {name_key(label) for _, label in expected.values()}
        swapped = any(name_key(labels.get(itemid, "")) in others for itemid in faults)
        are_many = len(faults) > max(1, MOST_REWORDED * len(labels.keys() & expected))
        if table == "d_labitems" or swapped or are_many:
            raise SupmimicError(
                f"{found} MIMIC-IV v3.0 shifted its lab item ids, so use v3.1 or v2.2. "
                "If the entry is your own, correct its id or label."
            )
        warning = f"{found} The dictionary's ids are read, so check that their meaning is the same."
    return warning


def named_alike(concepts: Dictionary, catalogue: Catalogue) -> dict[int, str]:
    """The concept of each open item whose label has all the words of one of that concept's names.

    A name is a concept's display name or an item's label, or a drug's name in eICU. It holds for
    that item's fluid or table.
    """
    names: dict[tuple[str, str | None], dict[frozenset[str], str]] = defaultdict(dict)
    settled: set[int] = set()
    found: dict[int, str] = {}
    for name, concept in concepts.items():
        brands = [m[1] for p in concept.eicu.get("drug", ()) if (m := DRUG_NAME.fullmatch(p))]
        for table, itemid, item in concept.items:
            settled.add(itemid)
            if listing := catalogue.get(itemid):
                for text in (
                    concept.display,
                    item.label,
                    *(brands if table == "inputevents" else ()),
                ):
                    words = _words(re.sub(r"\(.*?\)", "", text)) - PLACES
                    names[listing.table, listing.kind].setdefault(words, name)
        for reason, itemids in concept.left_out.items():
            if reason == UNSEEN:
                found |= dict.fromkeys(itemids, name)
            else:
                settled.update(itemids)
    for itemid, (table, label, kind) in catalogue.items():
        words = _words(label)
        fitting = [each for each in names[table, kind] if each and each <= words]
        if fitting and not NO_MEASUREMENT.search(label):
            found.setdefault(itemid, names[table, kind][max(fitting, key=len)])
    unsettled = catalogue.keys() - settled
    return {itemid: name for itemid, name in found.items() if itemid in unsettled}


def frequent_unread(concepts: Dictionary, catalogue: Catalogue, counts: ItemCounts) -> list[str]:
    """A line for each, the most frequent first."""
    return [
        f"Not read: {_named(itemid, name, catalogue)}. It has {counts[itemid]:,} rows, "
        f"{share:.0%} of that concept's. To read it, add it to a dictionary of your own."
        for itemid, name, share in _frequent(concepts, named_alike(concepts, catalogue), counts)
    ]


def suspected_unread(
    files: Mapping[str, Path], concepts: Dictionary, catalogue: Catalogue
) -> list[str]:
    """What can be told in seconds: those frequent in the first rows, then those new to us."""
    counts: Counter[int | str] = Counter()
    for table in EVENT_TABLES:
        scan = Scan(files[table], Table({"itemid": "integer"}))
        for frame in islice(scan.frames(threads=1), SAMPLE_FRAMES):
            counts.update(dict(frame["itemid"].value_counts().rows()))
    found = named_alike(concepts, catalogue)
    lines = {
        itemid: f"{_named(itemid, name, catalogue)}, with {share:.0%} of its first rows"
        for itemid, name, share in _frequent(concepts, found, counts)
    }
    for itemid, name in found.items():
        if itemid not in concepts[name].left_out.get(UNSEEN, ()):
            lines.setdefault(itemid, f"{_named(itemid, name, catalogue)}; extraction counts it")
    return list(lines.values())


def year_groups(patients: Path, cohort: pl.DataFrame) -> pl.DataFrame:
    """The first year of the group in which each stay most likely fell. Its dates are shifted."""
    anchors = _with_optional_column(patients, TABLES["patients"], "anchor_year_group")
    anchor = pl.col("anchor_year_group").str.extract(r"(\d{4})").cast(pl.Int64) + GROUP_YEARS // 2
    year = anchor + pl.col("intime").dt.year() - pl.col("anchor_year")
    first_year = year - (year - FIRST_YEAR) % GROUP_YEARS
    return cohort.join(anchors, on="subject_id").select("stay_id", Year=first_year).drop_nulls()


def coverage_jumps(concepts: Dictionary, features: pl.DataFrame, years: pl.DataFrame) -> list[str]:
    """A line for each, the widest first. A treatment's coverage is the share who had it."""
    covered = {}
    for name, concept in concepts.items():
        if concept.items and concept.statistics:
            value = pl.col(column_names(name, concept)[concept.statistics[0]])
            if concept.absent is None:
                covered[name] = value.is_not_null().mean()
            else:
                had = value.cast(pl.Float64, strict=False) != concept.absent
                covered[name] = had.fill_null(False).mean()
    # No concept's name has a capital.
    groups = (
        features.join(years, on="stay_id")
        .group_by("Year")
        .agg(pl.len().alias("Patients"), **covered)
        .filter(pl.col("Patients") >= FEWEST_PATIENTS)
    )
    if groups.height < 2:
        return [
            "Coverage was not compared between the years: that needs two groups of "
            f"{FEWEST_PATIENTS} patients by anchor_year_group."
        ]
    jumps = []
    for name in covered:
        low, *_, high = sorted(map(Period._make, groups[name, "Patients", "Year"].rows()))
        if _is_jump(low, high):
            jumps.append((low.share - high.share, f"[{name}]: {low}, {high}"))
    heading = "Coverage jumps between the years, through a change of practice or an unread item:"
    return ["\n  ".join([heading, *(line for _, line in sorted(jumps))])] if jumps else []


def _mismatches(expected: dict[int, tuple[str, str]], labels: dict[int, str]) -> dict[int, str]:
    """Ids that bear another label, and labels that have moved to an id we do not know."""
    found = {name_key(label) for itemid, label in labels.items() if itemid in expected}
    unclaimed = {
        name_key(label): itemid for itemid, label in labels.items() if name_key(label) not in found
    }
    faults = {}
    for itemid, (name, label) in expected.items():
        if itemid in labels and name_key(labels[itemid]) != name_key(label):
            faults[itemid] = f"item {itemid} is {labels[itemid]!r}, but [{name}] expects {label!r}"
        elif itemid not in labels and (moved_to := unclaimed.get(name_key(label))):
            faults[itemid] = f"{label!r} is item {moved_to}, but [{name}] expects {itemid}"
    return faults


def _with_optional_column(path: Path, table: Table, column: str) -> pl.DataFrame:
    """A small table with one more text column, which is null if an export has dropped it."""
    try:
        return Scan(path, replace(table, columns=table.columns | {column: "text"})).whole()
    except SupmimicError:  # any other fault is raised again here
        return Scan(path, table).whole().with_columns(pl.lit(None, pl.String).alias(column))


def _frequent(
    concepts: Dictionary, found: dict[int, str], counts: ItemCounts
) -> list[tuple[int, str, float]]:
    frequent = []
    for itemid, name in sorted(found.items(), key=lambda pair: -counts.get(pair[0], 0)):
        rows = counts.get(itemid, 0)
        read = sum(counts.get(each, 0) for _, each, _ in concepts[name].items)
        if rows >= max(FEWEST_ROWS, LEAST_SHARE * (rows + read)):
            frequent.append((itemid, name, rows / (rows + read)))
    return frequent


def _named(itemid: int, name: str, catalogue: Catalogue) -> str:
    return f"item {itemid}, {catalogue[itemid].label!r}, is named like [{name}]"


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z][a-z0-9]*", text.casefold()))


def _is_jump(low: Period, high: Period) -> bool:
    gap = high.share - low.share
    pooled = low.share + gap * high.patients / (low.patients + high.patients)
    error = sqrt(pooled * (1 - pooled) * (1 / low.patients + 1 / high.patients))
    matters = gap >= WIDE_GAP or high.share >= max(LEAST_COVERAGE, 2 * low.share)
    return matters and gap > STANDARD_ERRORS * error
