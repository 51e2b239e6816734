"""Has each task mine its items, and gathers them as tables."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from supmimic.errors import SupmimicError
from supmimic.stats.grading import CHOSEN
from supmimic.store import SCHEMAS, Tables
from supmimic.tasks.core import BA, CONTROL, DCT, DDT
from supmimic.tasks.registry import tasks_to_mine
from supmimic.tasks.suite import CORE
from supmimic.tasks.task import YES_NO, Item, Task, item_table

if TYPE_CHECKING:
    from supmimic.mining.anchors import Anchor, Pool


class TooFewToShare(Exception):
    """No diagnosis has a positive that another can take as a negative."""


def mine(pool: "Pool") -> Tables:
    """`items`, `diagnoses` with their θ and φ, and any other topics that items ask about."""
    # Scoring a run must not wait for numba.
    from supmimic.mining.shared_patients import choose_shared

    tasks = tasks_to_mine(pool.settings)
    across = {task: task.mine_across(pool) for task in tasks if task.comes_first}
    pool.asked = [item.stay_id for mined in across.values() for item in mined.items]
    if pool.settings.pairs.order == "shared":
        pool.shared = choose_shared(pool, BA.name, DDT.rule, DCT.rule, CONTROL.rule)

    def mine_one(anchor: "Anchor") -> tuple[float, float, list[Item]]:
        theta, phi = anchor.thresholds
        return theta, phi, [item for task in tasks for item in task.mine(anchor)]

    thetas, phis, by_diagnosis = zip(*pool.each("Mining pairs", mine_one), strict=True)
    items = [item for own in by_diagnosis for item in own]
    if pool.shared and not items and set(tasks) & set(CORE.tasks):
        raise TooFewToShare(
            f"There are too few diagnoses to share patients ({len(pool.diagnosis_ids)}): each "
            "negative would have to be a positive for another. So negatives are drawn from the "
            "whole cohort, with pairs.order = sample, and saying yes to whoever looks ill can "
            "beat chance."
        )
    topics, skipped = [], []
    for task in tasks:
        pool.asked = [item.stay_id for item in items]
        mined = across[task] if task in across else across.setdefault(task, task.mine_across(pool))
        items += mined.items
        topics += [] if mined.topics is None else [mined.topics]
        skipped += [(task.name, *why) for why in mined.skipped.items()]
        if not task.is_shipped:
            _check_items(task, [item for item in items if item.task == task.name])
    if len({item.item_id for item in items}) < len(items):
        raise SupmimicError(
            "Two items have one id. Give `new_id` the task's name, and all else that differs."
        )
    if not items:
        raise SupmimicError(" ".join(task.why_empty for task in tasks))
    tables = {
        "diagnoses": pool.tables["diagnoses"].with_columns(
            theta=pl.Series(thetas).fill_nan(None), phi=pl.Series(phis).fill_nan(None)
        ),
        "items": item_table(items),
    }
    for mined in across.values():
        if mined.items and mined.columns is not None:
            tables["items"] = tables["items"].join(
                mined.columns, on="item_id", how="left", maintain_order="left"
            )
    if pool.settings.diagnoses.include:
        tables["items"] = tables["items"].with_columns(pl.lit(True).alias(CHOSEN))
    if topics:
        tables["subjects"] = pl.concat(topics, how="diagonal").unique(
            "diagnosis_id", keep="first", maintain_order=True
        )
    if skipped:
        tables["skipped"] = pl.DataFrame(skipped, SCHEMAS["skipped"], orient="row")
    return tables


def _check_items(task: Task, items: list[Item]) -> None:
    """Refuses the faults that would give every model a wrong score."""
    sizes = Counter(item.pair_id for item in items)
    if task.size > 1 and (None in sizes or set(sizes.values()) - {task.size}):
        raise SupmimicError(
            f"Each case of the task {task.name} must be {task.size} items with one `pair_id`. "
            "Give its class the right `size`, which is 1 for items that stand alone."
        )
    guesses = []
    for item in items:
        paths = task.paths(item)
        offered = {(): item.choices} | {path: turn.choices for path, turn in paths.items() if turn}
        last = {tuple(offered[path[:-1]] or YES_NO) for path, turn in paths.items() if not turn}
        is_yes_or_no = isinstance(item.label, bool | np.bool_)
        if not any(each == YES_NO if is_yes_or_no else item.label in each for each in last):
            raise SupmimicError(
                f"An item of the task {task.name} has a label that is none of its last question's "
                "choices. Give the right choice's text or, without choices, True or False."
            )
        guesses.append(1 / min(map(len, last)))
    if items and task.chance == 0.5 != min(guesses):
        raise SupmimicError(
            f"A guess does not score 0.5 on the task {task.name}, as its report would say. "
            f"Give its class a `chance`, such as {np.mean(guesses):.3g}."
        )
