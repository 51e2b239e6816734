"""Keeps small groups of patients, and the user's folders and servers, out of what is published."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from typing import Any, TypeVar

import polars as pl

from supmimic.store import Study, StudyTable
from supmimic.store.manifest import MIN_PATIENTS
from supmimic.store.studies import Cell

Step = dict[str, Any]  # a row of a funnel: `step`, `dropped` and `remaining`
AnyTable = TypeVar("AnyTable", bound=StudyTable)

MASK = f"<{MIN_PATIENTS}"
COVER = "masked"  # a count that is not small, and would give a small one away
COVER_MEANS = f"Counts are masked where they could give one under {MIN_PATIENTS} away."
POOLED = "Small groups, pooled"
GROUP_SIZE = "patients"  # the column that says how many patients a row is about

ADDRESS = re.compile(r"\b[a-z][a-z0-9+]{1,9}://\S+", re.IGNORECASE)
ROOT = r"(?<![\w.)\]%…])(?:~|\.\.?|[A-Za-z]:)?[/\\](?=\S)"
# A folder's name may hold blanks, but does not run on into the next model of a list.
FOLDER = r"(?:(?! (?:hf|vllm|openai)/)[^/\\\n])+[/\\](?=[^/\\\s])"
# From a root, or after an engine and longer than a hub's OWNER/NAME.
PATH = re.compile(
    rf"(?:{ROOT}(?:{FOLDER})*|(?:(?<=hf/)|(?<=vllm/)|(?<=openai/))(?:[\w.-]+/){{2,}})([^/\\\s]+)/?"
)


def is_small(count: Cell) -> bool:
    return isinstance(count, int | float) and 0 < count < MIN_PATIENTS


def without_locations(text: str) -> str:
    """`hf//home/ann/tuned` becomes `hf/…/tuned`, and a URL a word."""
    return PATH.sub(r"…/\1", ADDRESS.sub("(address)", text))


def publishable(study: Study, restricted: bool) -> Study:
    study = study.model_copy(deep=True)
    study.notes = list(map(without_locations, study.notes))
    study.findings = list(map(without_locations, study.findings))
    study.selected_on = list(map(without_locations, study.selected_on))
    study.title = without_locations(study.title)
    for table in study.tables:
        table.title, table.caption = map(without_locations, (table.title, table.caption))
        for row in table.rows:
            row |= {name: without_locations(v) for name, v in row.items() if isinstance(v, str)}
    study.tables = list(map(masked, study.tables)) if restricted else study.tables
    return study


def masked(table: AnyTable) -> AnyTable:
    """Without small counts, nor what would give one back by subtraction."""
    rows = [_masked_row(row, table) for row in table.rows]
    # Counts by diagnosis add up, for each run, to totals that are published elsewhere.
    of_run = defaultdict(list)
    for place, row in enumerate(table.rows):
        if "diagnosis_id" in row:
            of_run[row.get("run")].append(place)
    for places, name in product(of_run.values(), table.patient_counts):
        counts = {at: count for at in places if isinstance(count := table.rows[at].get(name), int)}
        for place in covering(counts):
            rows[place][name] = COVER
    # The items behind a row's scores add up to each other.
    for row in rows:
        item_counts = [name for name in table.patient_counts if name.endswith("_n") and name in row]
        if any(row[name] in (MASK, COVER) for name in item_counts):
            row |= {name: COVER for name in item_counts if row[name] != MASK}
    is_covered = any(row.get(name) == COVER for row in rows for name in table.patient_counts)
    caption = f"{table.caption} {COVER_MEANS}".strip() if is_covered else table.caption
    return table.model_copy(update={"rows": rows, "caption": caption})


def covering(counts: Mapping[int, int]) -> list[int]:
    """Which to mask beside the small ones, so that their total leaves each small one open.

    They are taken in their order, since choosing by size would tell of their size.
    """
    small = [count for count in counts.values() if is_small(count)]
    if not small or is_small(sum(counts.values())):  # then the total is masked too
        return []
    spare = sum(small) - len(small)  # what the masked ones hold above the least that they could
    covers = []
    for place, count in counts.items():
        if count >= MIN_PATIENTS:
            covers.append(place)
            spare += count - MIN_PATIENTS
            if 1 + spare >= MIN_PATIENTS - 1:
                return covers
    return list(counts)


def coarse_funnel(steps: list[Step]) -> list[Step]:
    """Joins steps until none drops a small number, so that no subtraction gives one."""
    joined: list[Step] = []
    for step in steps:
        if len(joined) > 1 and is_small(joined[-1]["dropped"]):
            step = _join(joined.pop(), step)
        joined.append(step)
    # The last may still be small. If it joins the first, the count before it is not shown.
    while len(joined) > 1 and is_small(joined[-1]["dropped"]):
        joined[-2:] = [_join(*joined[-2:])]
    return joined


def pooled_groups(sizes: pl.DataFrame) -> list[str]:
    """Of `group` and `patients`: the small groups, and as many of the next as make them enough."""
    sizes = sizes.sort("patients", "group")
    before = pl.col("patients").cum_sum() - pl.col("patients")
    if not any(map(is_small, sizes["patients"])):
        return []
    pooled = sizes.filter((pl.col("patients") < MIN_PATIENTS) | (before < MIN_PATIENTS))
    return pooled["group"].to_list()


def _join(first: Step, second: Step) -> Step:
    names = f"{first['step']}; {second['step']}"
    return second | {"step": names, "dropped": first["dropped"] + second["dropped"]}


def _masked_row(row: dict[str, Cell], table: StudyTable) -> dict[str, Cell]:
    small = [name for name in table.patient_counts if is_small(row.get(name))]
    row = row | {table.shares[name]: None for name in small if name in table.shares}
    if GROUP_SIZE in small:
        row = {name: cell if isinstance(cell, str) else None for name, cell in row.items()}
    return row | dict.fromkeys(small, MASK)
