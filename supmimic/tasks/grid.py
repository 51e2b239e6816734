"""Grid: each patient is asked about many diagnoses, and every crossed case among them is scored.

Reading a record costs far more than one more question about it, so the grid resolves smaller gaps
between models than mined cases do for the same tokens.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import scipy

from supmimic.settings import MAX_GRID, Settings
from supmimic.stats import grading
from supmimic.stats.bootstrap import Estimate
from supmimic.stats.crossed import PAIRS, WINS, mean_of_groups, wins_against
from supmimic.stats.grading import LOG_ODDS, RIGHT, SAID, SICK, TIE_DECIMALS, GradedAnswers
from supmimic.store import Benchmark, StudyTable
from supmimic.store.schemas import GRID_COLUMNS
from supmimic.tasks.core import DDT
from supmimic.tasks.tables import Plot, Scored, Table, described, panels_of
from supmimic.tasks.task import Mined, SharedTable, Task

if TYPE_CHECKING:
    from supmimic.mining.anchors import Pool

ORDER, RIVAL_ORDER, LOOKALIKE_ORDER = ORDERS = "grid_order", "rival_order", "lookalike_order"
TWO = ("first", "second", "repeat")  # two diagnoses, in the order of their ids


class Grid(Task):
    name, label, size = "grid", "Grid", 1
    description = "Patients who are each asked about many diagnoses, and compared on every two."
    headline = ORDER
    comes_first = by_patient = by_likelihood = costly_to_reason = True
    size_setting = "grid.per_diagnosis"
    needs = "It needs two diagnoses of which neither contains the other. Raise diagnoses.count."

    def mine_across(self, pool: "Pool") -> Mined:
        from supmimic.mining.grid import grid_cells  # scoring must not wait for numba

        cells = grid_cells(pool, DDT.rule)
        items = [self.item(*cell) for cell in cells["diagnosis_id", "stay_id", "label"].rows()]
        ids = pl.Series([item.item_id for item in items], dtype=pl.String)
        return Mined(items, columns=cells.select(*GRID_COLUMNS, item_id=ids))

    def wanted(self, settings: Settings) -> int:
        return 0

    def sizes(self, benchmark: Benchmark) -> pl.DataFrame:
        from supmimic.mining.grid import drawn_by_size

        asked = benchmark.items.filter(self.asked)
        cells = drawn_by_size(benchmark, MAX_GRID).join(asked, on="diagnosis_id", how="semi")
        grids = ((size, cells.filter(pl.col("size") <= size)) for size in range(1, MAX_GRID + 1))
        rows = [(size, g["stay_id"].n_unique(), g.height, self.variance(g)) for size, g in grids]
        return pl.DataFrame(rows, ["size", "patients", "items", "variance"], orient="row")

    def variance(self, items: pl.DataFrame) -> float:
        """The order is a mean over diagnoses, and each one's part a mean over its positives."""
        positives = items.filter(SICK).group_by("diagnosis_id").agg(pl.n_unique("stay_id"))
        return float((1 / positives["stay_id"]).sum()) / positives.height**2

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        """Most of a grid's answers are no, so its accuracy weighs both labels equally."""
        recalls = (graded.share(RIGHT, self.asked & side) for side in (SICK, ~SICK))
        return {self.accuracy: grading.balanced_accuracy(*recalls)}

    def threshold_metrics(self, graded: GradedAnswers, steps: np.ndarray) -> dict[str, np.ndarray]:
        sides = (graded.answers.filter(self.asked & side) for side in (SICK, ~SICK))
        return {self.accuracy: np.mean([grading.right_share_at(s, steps) for s in sides], axis=0)}

    def probability_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        cells = graded.answers.filter(self.asked)
        sides = crossed_sides(cells)
        tallies = _tallies(sides)
        return {
            ORDER: mean_of_groups(graded, tallies, *TWO),
            RIVAL_ORDER: mean_of_groups(graded, tallies.filter("are_rivals"), *TWO),
            LOOKALIKE_ORDER: mean_of_groups(graded, lookalike_tallies(cells, sides), *TWO),
        }

    def estimate(self, graded: GradedAnswers, metric: str) -> Estimate:
        if metric != ORDER:
            return super().estimate(graded, metric)
        sides = crossed_sides(graded.answers.filter(self.asked))
        return mean_of_groups(graded, _tallies(sides), *TWO)  # without the search for look-alikes

    def pair_orders(self, graded: GradedAnswers) -> pl.DataFrame:
        """For each two diagnoses, `first` and `second`: their order, and its `patients`."""
        tallies = _tallies(crossed_sides(graded.answers.filter(self.asked))).filter(PAIRS > 0)
        return (
            tallies.group_by("first", "second", "are_rivals")
            .agg((WINS.sum() / PAIRS.sum()).alias(ORDER), patients=pl.n_unique("stay_id"))
            .sort("first", "second")
            .cast({"first": pl.String, "second": pl.String})
        )

    def metrics_for(self, table: SharedTable, items: pl.DataFrame) -> Sequence[str]:
        if table in ("leaderboard", "leaderboard.csv", "sweep"):
            return ORDERS
        return super().metrics_for(table, items)

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[StudyTable]:
        return [self.score_table(runs), self._pairs(benchmark, runs)]

    def _pairs(self, benchmark: Benchmark, runs: Sequence[Scored]) -> Table:
        places, rows = _places(benchmark.items.filter(self.asked)), []
        title, code = pl.col("title"), pl.col("diagnosis_id")
        apart = pl.when(title.is_unique()).then(title).otherwise(pl.format("{} ({})", title, code))
        titles = dict(benchmark.topics.select(code, apart).drop_nulls().rows())
        a, b = (pl.col(end).cast(pl.Enum(list(places))) for end in ("first", "second"))
        ends = {"first": pl.when(a < b).then(a).otherwise(b)}
        ends["second"] = pl.when(a < b).then(b).otherwise(a)
        for run in runs:
            pairs = self.pair_orders(run.graded).with_columns(**ends).sort(*ends)
            rows += pairs.select(
                run=pl.lit(run.label),
                block=pl.format("Block {}", pl.col("first").cast(str).replace_strict(places)),
                **{end: pl.col(end).cast(str).replace(titles) for end in ends},
                rivals="are_rivals",
                # More digits would give away how few patients one side has.
                **{ORDER: pl.col(ORDER).round(2)},
                patients="patients",
            ).to_dicts()
        plot = Plot("matrix", panels_of(ORDER, chance=0.5))
        return described("grid_pairs", rows, plot, patient_counts=["patients"], points=True)


def _places(cells: pl.DataFrame) -> dict[str, int]:
    """Each diagnosis's block, from 1. The order of their steps keeps rivals together."""
    first_steps = cells.group_by("diagnosis_id").agg(pl.min("step")).sort("step", "diagnosis_id")
    crossed = dict(cells.filter(SICK).unique("diagnosis_id")["diagnosis_id", "crossed_with"].rows())
    names = first_steps["diagnosis_id"].to_list()
    links = [[other in crossed.get(name, ()) for other in names] for name in names]
    blocks = scipy.sparse.csgraph.connected_components(np.array(links), directed=False)[1] + 1
    return dict(sorted(zip(names, blocks.tolist(), strict=True), key=lambda place: place[1]))


def crossed_sides(cells: pl.DataFrame) -> pl.DataFrame:
    """A row for each patient who `has` one diagnosis and `lacks` another that it is crossed with.

    `odds` and `said` are the lead of the `first` of the two over the `second`, by log-odds and by
    answers. `side` is whether the patient has the first.
    """
    leads = {"odds": LOG_ODDS, "said": SAID}
    patient = ("repeat", "stay_id")
    # Joins and groups of numbers take a fraction of the time of those of names.
    names = pl.Enum(cells["diagnosis_id"].unique().sort())
    own, lacked = pl.col("diagnosis_id").cast(names), pl.col("lacks").cast(names, strict=False)
    has = cells.filter(SICK).select(*patient, "rivals", has=own, lacks="crossed_with", **leads)
    lacks = cells.filter(~SICK).select(*patient, lacks=own, **leads)
    rivals = has.select("has", lacks="rivals").unique("has").explode("lacks", empty_as_null=False)
    side = pl.col("has") < pl.col("lacks")
    sign = 2 * side.cast(pl.Int8) - 1
    return (
        has.drop("rivals")
        .explode("lacks", empty_as_null=False)
        .with_columns(lacked)
        .join(lacks, on=[*patient, "lacks"], suffix="_lacked")
        .join(rivals.with_columns(lacked, are_rivals=True), on=["has", "lacks"], how="left")
        .select(
            *patient,
            *("has", "lacks", pl.col("are_rivals").fill_null(False)),
            *(
                (sign * (pl.col(n) - pl.col(f"{n}_lacked")).round(TIE_DECIMALS)).alias(n)
                for n in leads
            ),
            side=side,
            first=pl.when(side).then("has").otherwise("lacks"),
            second=pl.when(side).then("lacks").otherwise("has"),
        )
    )


def lookalike_tallies(cells: pl.DataFrame, sides: pl.DataFrame) -> pl.DataFrame:
    """Of the crossed cases in which each patient is among the other's `lookalikes`."""
    near = cells.filter(SICK).select("repeat", "stay_id", has="diagnosis_id", other="lookalikes")
    near = near.cast({"has": sides["has"].dtype}).explode("other", empty_as_null=False)
    ours = near.rename({"has": "first", "other": "other_stay_id"})
    theirs = near.rename({"has": "second", "stay_id": "other_stay_id", "other": "stay_id"})
    rows = sides.select(*TWO, "stay_id", "side").with_row_index()
    cases = (
        ours.join(theirs, on=["repeat", "stay_id", "other_stay_id"])
        .filter(pl.col("first") < pl.col("second"))
        .join(rows.filter("side").drop("side"), on=[*TWO, "stay_id"])
        .join(rows.remove("side").rename({"stay_id": "other_stay_id"}), on=[*TWO, "other_stay_id"])
    )
    ends, leads = (cases["index"], cases["index_right"]), sides["odds", "said"]
    lead = (leads[ends[0]] - leads[ends[1]]).select(grading.in_order(pl.coalesce("odds", "said")))
    both, scores = np.concatenate(ends), np.tile(lead.to_series(), 2)
    wins, pairs = (np.bincount(both, each, sides.height) for each in (scores, None))
    return sides.select(*TWO, "stay_id", wins=wins, pairs=pairs).filter(PAIRS > 0)


def _tallies(sides: pl.DataFrame) -> pl.DataFrame:
    """Of all crossed cases, by ranks. Unless both patients have odds, their answers stand in."""
    two, has_odds = pl.col("two"), pl.col("odds").is_not_null()
    sides = sides.sort(*TWO).with_columns(two=pl.struct(*TWO).rle_id(), has_odds=has_odds)
    below = wins_against(pl.col("odds"), two)
    if sides["odds"].has_nulls():
        instead = below - wins_against(pl.col("said"), two, "has_odds")
        below = wins_against(pl.col("said"), two) + instead.fill_null(0)
    pairs = pl.len().over(two) - pl.len().over(two, "side")
    wins = pl.when("side").then(below).otherwise(pairs - below)
    return sides.select(*TWO, "stay_id", "are_rivals", wins=wins, pairs=pairs)


GRID = Grid()
