"""How sound the mined pairs are: whether they can be answered, and whether the seed matters."""

import polars as pl

from supmimic import tasks
from supmimic._util.progress import say
from supmimic.benchmark import variant
from supmimic.reports.results import Entry
from supmimic.runs.scores import diagnosis_scores, score
from supmimic.stats.bootstrap import Interval
from supmimic.store import Benchmark, StudyTable, load_runs, study_table
from supmimic.studies.audit.shortcuts import Answers
from supmimic.tasks import PairTask

SIGNIFICANCE = 0.025  # one-sided
BELOW, UNDECIDED, ABOVE = "below a coin", "within noise of a coin", "beats a coin"
PERHAPS_BELOW = "below a coin, within noise"
STABILITY = {
    "concepts": "Distinct concepts in the top K",
    "largest_concept": "Top-K columns of the largest concept",
    "same_features": "Top-K features kept by another seed",
    "same_concepts": "Their concepts kept by another seed",
}


def forest_table(forest: Answers) -> StudyTable:
    mined, random = forest.scores, score(forest.random, forest.random)
    scorers = sorted(tasks.scorers_in(forest.mined), key=lambda scorer: scorer is tasks.CORE)
    rows = (
        {"measure": name, "verdict": verdict(mined[metric], coin)}
        | mined[metric].cells("mined")
        | random[metric].cells("random")
        | {"coin": coin}
        for scorer in scorers
        for metric, name in scorer.audited().items()
        for coin in [tasks.measures()[metric].chance]
    )
    return study_table("answerability", rows)


def answerability_by_diagnosis(forest: Answers, min_auc: float) -> pl.DataFrame:
    """`revealed`, the AUC behind it, and the forest's pair scores on mined and random pairs."""
    revealed = (pl.col("auc") >= min_auc) & (pl.col("p") < SIGNIFICANCE)
    revealed = pl.when(pl.col("auc").is_not_null()).then(revealed.fill_null(False))
    table = forest.aucs.select("diagnosis_id", revealed.alias("revealed"), "auc")
    asked = _pair_tasks(forest.mined)
    for kind, items in {"mined": forest.mined, "random": forest.random}.items():
        shown = {f"{kind}_{task.name}_pairs": task.case_accuracy for task in asked}
        pairs = diagnosis_scores(items, items).select("diagnosis_id", **shown)
        table = table.join(pairs, on="diagnosis_id", how="left")
    return table


def model_table(benchmark: Benchmark, answerable: list[str]) -> StudyTable:
    metric, rows = tasks.ranking_metric(benchmark.items), []
    # A case may ask about two diagnoses, and counts if both are answerable.
    counts = pl.col("diagnosis_id").is_in(answerable).all().over(pl.coalesce("pair_id", "item_id"))
    for entry in map(Entry, load_runs(benchmark)):
        if entry.run.answers.height and not (entry.info.item_set or entry.info.hint):
            items = entry.run.items.filter(counts).join(entry.answers, on="item_id", how="semi")
            found = score(items, entry.answers)
            rows.append(
                {"run": entry.label, "items": items.height, **found[metric].cells(metric)}
                | {"on_all_diagnoses": entry.scores[metric].value}
                | {name: found[name].value for name in tasks.metrics_for("models", benchmark.items)}
            )
    return study_table("models", rows)


def verdict(forest: Interval, coin: float | None) -> str | None:
    if forest.value is None or coin is None:
        return None
    if forest.value < coin:
        return BELOW if forest.side(coin) else PERHAPS_BELOW
    return ABOVE if forest.side(coin) else UNDECIDED


def stability_by_diagnosis(benchmark: Benchmark, seeds: int, threads: int | None) -> pl.DataFrame:
    """`STABILITY` and the pairs kept, by diagnosis. Overlaps are means over the other seeds."""
    per_concept = _top(benchmark).group_by("diagnosis_id", "concept").len()
    table = per_concept.group_by("diagnosis_id").agg(
        concepts=pl.len(), largest_concept=pl.col("len").max()
    )
    others = []
    for step in range(1, seeds + 1):
        seed = (benchmark.settings.seed + step) % 2**32
        say(f"Building again with seed {seed}")
        others.append(_choices(variant(benchmark, {"seed": seed}, threads)))
    for name, chosen in _choices(benchmark).items() if others else ():
        kept = pl.concat(
            chosen.join(other[name].with_columns(kept=True), on=chosen.columns, how="left")
            for other in others
        )
        shares = kept.group_by("diagnosis_id").agg(pl.col("kept").is_not_null().mean().alias(name))
        table = table.join(shares, on="diagnosis_id", how="left")
    return table.sort("diagnosis_id")


def stability_table(diagnoses: pl.DataFrame, benchmark: Benchmark) -> StudyTable:
    pairs = benchmark.settings.pairs
    by_design = " Pairs are a random sample, so few recur by design." * (pairs.order != "extreme")
    names = STABILITY | {
        f"same_{task.name}_pairs": f"{task.label} pairs kept by another seed"
        for task in _pair_tasks(benchmark.items)
    }
    rows = (
        {"measure": names[own.name], "mean": own.mean(), "lowest": own.min(), "highest": own.max()}
        for own in diagnoses.drop("diagnosis_id").cast(pl.Float64)
    )
    top_k = benchmark.settings.ranking.top_k
    return study_table("stability", rows, top_k=top_k, by_design=by_design)


def _pair_tasks(items: pl.DataFrame) -> list[PairTask]:
    """Without the controls, whose pairs have no sick patient."""
    return [t for t in tasks.shown_tasks(items) if isinstance(t, PairTask) and any(t.rule.labels)]


def _top(benchmark: Benchmark) -> pl.DataFrame:
    return benchmark.top_features.join(benchmark.columns.select("feature", "concept"), on="feature")


def _choices(benchmark: Benchmark) -> dict[str, pl.DataFrame]:
    """What a build chose, as rows of a diagnosis and a choice. A pair's id hashes its patients."""
    top = _top(benchmark)
    found = {"same_features": top["diagnosis_id", "feature"]}
    found["same_concepts"] = top["diagnosis_id", "concept"].unique()
    for task in _pair_tasks(benchmark.items):
        pairs = benchmark.items.filter(task.asked)
        found[f"same_{task.name}_pairs"] = pairs["diagnosis_id", "pair_id"].unique()
    return found
