"""The dictionary's item ids, checked against the labels that the database gives them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from supmimic._util.progress import Advance
from supmimic.errors import SupmimicError
from supmimic.sources.dictionary import Dictionary
from supmimic.sources.extraction.checks import some
from supmimic.sources.mimic.tables import TABLES, with_optional_column

COLUMNS = pl.Schema(
    {"concept": str, "source": str, "itemid": int, "offset": float, "factor": float}
    | {"fallback": bool, "is_listed": bool}
)
# Each list of items, and its column that tells equal labels apart.
KINDS = {"d_labitems": "fluid", "d_items": "linksto"}
# A release rewords a few labels. More than this share means other ids.
MOST_REWORDED = 0.1


class Listing(NamedTuple):
    table: str  # d_labitems or d_items
    label: str
    kind: str | None  # a lab's fluid, or another item's event table


Catalogue = dict[int, Listing]


def read_catalogue(files: Mapping[str, Path], advance: Advance | None = None) -> Catalogue:
    catalogue: Catalogue = {}
    for table, kind in KINDS.items():
        for itemid, label, its_kind in with_optional_column(
            files[table], TABLES[table], kind
        ).rows():
            catalogue[itemid] = Listing(table, label or "", its_kind and its_kind.casefold())
        if advance:
            advance(files[table].stat().st_size)
    return catalogue


def item_table(concepts: Dictionary, catalogue: Catalogue) -> pl.DataFrame:
    """The table that sql/mimic/items.sql describes."""
    rows = [
        (name, table, itemid, offset, item.factor, item.fallback, itemid in catalogue)
        for name, concept in concepts.items()
        for table, itemid, item in concept.items
        for offset in [None if item.by_text else item.offset]
    ]
    return pl.DataFrame(rows, COLUMNS, orient="row")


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
        others = {_plain(label) for _, label in expected.values()}
        swapped = any(_plain(labels.get(itemid, "")) in others for itemid in faults)
        if (
            table == "d_labitems"
            or swapped
            or len(faults) > max(1, MOST_REWORDED * len(labels.keys() & expected))
        ):
            raise SupmimicError(
                f"{found} MIMIC-IV v3.0 shifted its lab item ids, so use v3.1 or v2.2. "
                "If the entry is your own, correct its id or label."
            )
        warning = f"{found} The dictionary's ids are read, so check that their meaning is the same."
    return warning


def _mismatches(expected: dict[int, tuple[str, str]], labels: dict[int, str]) -> dict[int, str]:
    """Ids that bear another label, and labels that have moved to an id we do not know."""
    found = {_plain(label) for itemid, label in labels.items() if itemid in expected}
    unclaimed = {
        _plain(label): itemid for itemid, label in labels.items() if _plain(label) not in found
    }
    faults = {}
    for itemid, (name, label) in expected.items():
        if itemid in labels and _plain(labels[itemid]) != _plain(label):
            faults[itemid] = f"item {itemid} is {labels[itemid]!r}, but [{name}] expects {label!r}"
        elif itemid not in labels and (moved_to := unclaimed.get(_plain(label))):
            faults[itemid] = f"{label!r} is item {moved_to}, but [{name}] expects {itemid}"
    return faults


def _plain(label: str) -> str:
    return re.sub(r"[\W_]", "", label.casefold())
