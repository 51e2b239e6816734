"""Chooses a hard set: mistakes that replicate, and harder versions of pairs that all got right."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from supmimic.diagnoses import Eligibility
from supmimic.mining.anchors import Anchor, Pool
from supmimic.mining.ranking import encode
from supmimic.stats.grading import CHOSEN, DECIDED, DECLINED, RIGHT, with_grades
from supmimic.store import Benchmark, Run, StudyTable, study_table
from supmimic.store.schemas import GRID_COLUMNS
from supmimic.tasks import Item, PairTask, item_table, shown_tasks, task_named

ANSWER = ["item_id", "repeat"]
PAIR = pl.coalesce("pair_id", "item_id")  # a single item stands alone


def outcomes(run: Run) -> pl.DataFrame:
    """Each answer with its item, and its `outcome`: right, wrong, declined or invalid."""
    answers = run.answers.select(*ANSWER, "answer", "response", "^earlier_.*$")
    outcome = pl.when(RIGHT).then(pl.lit("right")).when(DECIDED).then(pl.lit("wrong"))
    outcome = outcome.when(DECLINED).then(pl.lit("declined"))
    table = with_grades(answers.join(run.items, on="item_id")).with_columns(
        run=pl.lit(run.name), outcome=outcome.otherwise(pl.lit("invalid"))
    )
    return table.drop("right").sort(ANSWER)


def harder_items(benchmark: Benchmark, pair_ids: Iterable[str]) -> Iterator[Item]:
    """The items of the new pairs. A pair whose partner cannot be bettered gives none."""
    tables, settings = benchmark.tables, benchmark.settings
    eligibility = Eligibility(tables, settings)
    encoded = encode(benchmark.features, benchmark.columns, eligibility.in_train)
    pool = Pool(tables, encoded, eligibility, settings)
    pairs = benchmark.items.filter(pl.col("pair_id").is_in(list(pair_ids)))
    kept = pairs.unique("pair_id", keep="first", maintain_order=True)

    for (diagnosis_id, name), firsts in kept.group_by("diagnosis_id", "task", maintain_order=True):
        if not isinstance(task := task_named(name), PairTask):
            continue
        anchor = Anchor(pool, diagnosis_id)
        # A new partner is new to the task, so that no pair comes twice.
        asked = benchmark.items.filter(task.asked, diagnosis_id=diagnosis_id)["stay_id"]
        candidates = np.setdiff1d(anchor.pairable(task.rule.labels[1]), encoded.rows(asked))
        for row, distance in zip(encoded.rows(firsts["stay_id"]), firsts["distance"], strict=True):
            for pair in anchor.search(task.rule, np.array([row]), candidates, distance).extreme(1):
                candidates = candidates[candidates != pair.second]
                first, second = encoded.stay_ids[[pair.first, pair.second]].tolist()
                yield from task.items(diagnosis_id, first, second, pair.distance)


def select_hard_set(
    benchmark: Benchmark, studied: list[Run], others: list[Run]
) -> tuple[pl.DataFrame, list[Run], StudyTable]:
    """Its items, the runs whose answers chose them, and the table of how many each step left."""
    runs: list[Run] = []
    for run in [*sorted(studied, key=lambda run: -run.answers.height), *others]:
        if not any(_is_copy(run, earlier) for earlier in runs):
            runs.append(run)
    names = [run.name for run in runs if any(run is own for own in studied)]
    # With repeats, a run fails an item if most of them are wrong, and passes it if all are right.
    failed = (pl.col("outcome") == "wrong").mean() > 0.5
    by_run = pl.concat(
        outcomes(run)
        .group_by("item_id")
        .agg(failed=failed, passed=(pl.col("outcome") == "right").all())
        .with_columns(studied=run.name in names)
        for run in runs
    )
    by_item = by_run.group_by("item_id").agg(
        mistake=(pl.col("failed") & pl.col("studied")).any(),
        retested=pl.len() > 1,
        replicated=pl.col("failed").sum() > 1,
        easy=pl.col("passed").all() & (pl.col("studied").sum() == len(names)),
    )
    # Some cells of a grid are no grid, and its scores would mean nothing on them.
    cases = benchmark.items
    if "step" in cases:
        cases = cases.filter(pl.col("step").is_null()).drop(GRID_COLUMNS)
    items = cases.join(by_item, on="item_id", how="left", maintain_order="left")
    items = items.with_columns(pl.col("mistake", "easy").fill_null(False))
    items = items.with_columns(
        pl.col("retested", "replicated") & pl.col("mistake"),
        easy=pl.col("easy").all().over(PAIR) & pl.col("pair_id").is_not_null(),
    )
    kept = items.filter(pl.col("replicated").any().over(PAIR)).select(cases.columns)
    easy = items.filter("easy")["pair_id"].unique(maintain_order=True)
    # A benchmark that was imported as items has no cohort to find partners in.
    minable = len(easy) and "labels" in benchmark.manifest.tables
    hardened = item_table(harder_items(benchmark, easy)) if minable else kept.clear()
    chosen = pl.concat([kept, hardened], how="diagonal")
    chosen = chosen.with_columns(pl.selectors.by_name(CHOSEN, require_all=False).fill_null(True))
    return chosen, runs, _funnel(items, hardened, chosen)


def _is_copy(run: Run, earlier: Run) -> bool:
    """A model that gives the very same replies again has replicated nothing."""
    if (run.info.model, run.info.mode) != (earlier.info.model, earlier.info.mode):
        return False
    said = [*ANSWER, "answer", "p_yes", "response", "prompt_hash"]
    common = run.answers.join(earlier.answers, on=ANSWER, how="semi")
    differing = common.join(earlier.answers, on=said, how="anti", nulls_equal=True)
    return common.height > 0 and differing.is_empty()


def _funnel(items: pl.DataFrame, hardened: pl.DataFrame, chosen: pl.DataFrame) -> StudyTable:
    steps = {
        "mistakes": items.filter("mistake"),
        "asked_in_another_run": items.filter("retested"),
        "replicated": items.filter("replicated"),
        "pairs_all_got_right": items.filter("easy").unique("pair_id"),
        "pairs_hardened": hardened.unique("pair_id"),
        "hard_set_items": chosen,
    }
    tasks = {task.name: task.asked for task in shown_tasks(items)} | {"all": pl.lit(True)}
    rows = (
        {"task": name} | {step: own.filter(asked).height for step, own in steps.items()}
        for name, asked in tasks.items()
    )
    return study_table("hard_set", rows)
