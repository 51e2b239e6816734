"""How much of a DDT pair's likeness is filler: a column that both lack adds no distance."""

import polars as pl

from supmimic.store import Benchmark, StudyTable
from supmimic.tasks import DDT

MAX_IMPUTED_SHARE = 0.3
IMPUTED = pl.col("imputed")


def beyond(threshold: str) -> pl.Expr:
    """Whether the mean over the other columns reaches it, or there are no others."""
    return pl.col("distance") >= pl.col(threshold) * (1 - IMPUTED)


NEAR_BY_IMPUTATION = (IMPUTED > MAX_IMPUTED_SHARE) | ((IMPUTED > 0) & beyond("theta"))


def ddt_pairs(benchmark: Benchmark) -> pl.DataFrame:
    """A row a pair: its distance and thresholds, and the share of the K `imputed` in both."""
    pair = ["diagnosis_id", "pair_id", "distance"]
    items = benchmark.items.filter(DDT.asked)
    top = benchmark.top_features
    gaps = (
        benchmark.features.join(items, on="stay_id", how="semi")
        .select("stay_id", pl.exclude("stay_id").is_null())
        .unpivot(index="stay_id", variable_name="feature", value_name="imputed")
    )
    return (
        items.join(top, on="diagnosis_id")
        .join(gaps, on=["stay_id", "feature"])
        .group_by(*pair, "feature")
        .agg(pl.col("imputed").all())
        .group_by(pair)
        .agg(pl.col("imputed").mean().round(9))
        .join(benchmark.diagnoses, on="diagnosis_id")
    )


def imputation_table(benchmark: Benchmark) -> StudyTable:
    measures = {
        "Top-K columns imputed in both patients": (IMPUTED.mean(), pl.lit(None)),
        "Pairs past θ without those columns": (beyond("theta").mean(), beyond("theta").sum()),
        "Pairs past φ without those columns": (beyond("phi").mean(), beyond("phi").sum()),
    }
    pairs = ddt_pairs(benchmark).sort("pair_id")
    return StudyTable(
        name="imputation",
        title="Imputation in DDT pairs",
        caption=f"A pair is a fault above when over {MAX_IMPUTED_SHARE:.0%} of its columns are "
        "imputed in both, or when it lies past θ without them. Past φ, the patients are unlike.",
        rows=[
            {"measure": name} | pairs.select(share=share, pairs=count).row(0, named=True)
            for name, (share, count) in measures.items()
        ],
        patient_counts=["pairs"],
        shares={"pairs": "share"},
    )
