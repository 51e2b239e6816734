"""Has each task mine its items, and gathers them as tables."""

import polars as pl

from supmimic.benchmark.anchors import Anchor, Pool
from supmimic.benchmark.shared_patients import choose_shared
from supmimic.errors import SupmimicError
from supmimic.stats.marks import CHOSEN
from supmimic.store import SCHEMAS, Tables
from supmimic.tasks import Item, item_table, tasks_to_mine
from supmimic.tasks.core import CORE


class TooFewToShare(Exception):
    """No diagnosis has a positive that another can take as a negative."""


def mine(pool: Pool) -> Tables:
    """`items`, `diagnoses` with their θ and φ, and any other `subjects` that items ask about."""
    tasks = tasks_to_mine(pool.settings)
    if pool.settings.pairs.order == "shared":
        pool.shared = choose_shared(pool)

    def mine_one(anchor: Anchor) -> tuple[float, float, list[Item]]:
        theta, phi = anchor.thresholds
        return theta, phi, [item for task in tasks for item in task.mine(anchor)]

    thetas, phis, by_diagnosis = zip(*pool.each("Mining pairs", mine_one), strict=True)
    pool.mined = [item for items in by_diagnosis for item in items]
    if pool.shared and not pool.mined and set(tasks) & set(CORE):
        raise TooFewToShare(
            f"There are too few diagnoses to share patients ({len(pool.diagnosis_ids)}): each "
            "negative would have to be a positive for another. So negatives are drawn from the "
            "whole cohort, with pairs.order = sample, and saying yes to whoever looks ill can "
            "beat chance."
        )
    across = []
    for task in tasks:
        across.append(task.mine_across(pool))
        pool.mined += across[-1].items
    if not pool.mined:
        raise SupmimicError(" ".join(task.why_empty for task in tasks))
    tables = {
        "diagnoses": pool.tables["diagnoses"].with_columns(
            theta=pl.Series(thetas).fill_nan(None), phi=pl.Series(phis).fill_nan(None)
        ),
        "items": item_table(pool.mined),
    }
    if pool.settings.diagnoses.include:
        tables["items"] = tables["items"].with_columns(pl.lit(True).alias(CHOSEN))
    if subjects := [mined.subjects for mined in across if mined.subjects is not None]:
        tables["subjects"] = pl.concat(subjects, how="diagonal")
    if skipped := [
        (task.name, *why)
        for task, mined in zip(tasks, across, strict=True)
        for why in mined.skipped.items()
    ]:
        tables["skipped"] = pl.DataFrame(skipped, SCHEMAS["skipped"], orient="row")
    return tables
