"""Whether the record reveals the labels, and how much harder mining makes them."""

import polars as pl

from supmimic.reports.entries import scored
from supmimic.runs.scores import diagnosis_scores, point_metrics, score
from supmimic.runs.scores.metrics import Scores
from supmimic.stats.bootstrap import Interval
from supmimic.store import Benchmark, Run, StudyTable, load_runs
from supmimic.store.studies import Cell
from supmimic.studies.audit.trials import Trial, answers, scores
from supmimic.tasks import DCT, DDT, lead_metrics, measures, ranking_metric
from supmimic.tasks.core import AUDITED, PAPER_METRICS

SIGNIFICANCE = 0.025  # one-sided
BELOW, UNDECIDED, ABOVE = "below a coin", "within noise of a coin", "beats a coin"
PERHAPS_BELOW = "below a coin, within noise"
RUN_METRICS = (*PAPER_METRICS, "auc_macro")


def forest_table(forest: Trial) -> StudyTable:
    mined, random = scores(forest.mined), scores(forest.random)
    own = {metric: measures()[metric].heading for metric in lead_metrics(forest.mined)}
    return StudyTable(
        name="answerability",
        title="A held-out forest on mined items and on random ones",
        caption="The gap between the two columns is what mining adds to the difficulty.",
        rows=[
            {"measure": name, "verdict": verdict(mined[metric], coin)}
            | mined[metric].cells("mined")
            | random[metric].cells("random")
            | {"coin": coin}
            for metric, name in (own | AUDITED).items()
            for coin in [measures()[metric].chance]
        ],
    )


def by_diagnosis(forest: Trial, min_auc: float) -> pl.DataFrame:
    """`revealed`, the AUC behind it, and the forest's pair scores on mined and random pairs."""
    revealed = (pl.col("auc") >= min_auc) & (pl.col("p") < SIGNIFICANCE)
    revealed = pl.when(pl.col("auc").is_not_null()).then(revealed.fill_null(False))
    table = forest.aucs.select("diagnosis_id", revealed.alias("revealed"), "auc")
    for kind, items in {"mined": forest.mined, "random": forest.random}.items():
        pairs = diagnosis_scores(items, answers(items)).select(
            "diagnosis_id",
            **{f"{kind}_{task.name}_pairs": task.case_accuracy for task in (DDT, DCT)},
        )
        table = table.join(pairs, on="diagnosis_id", how="left")
    return table


def model_table(benchmark: Benchmark, answerable: list[str]) -> StudyTable:
    metric = ranking_metric(benchmark.items)
    runs = [run for run in load_runs(benchmark) if run.answers.height and not run.info.item_set]
    return StudyTable(
        name="models",
        title="Each run on the answerable diagnoses",
        caption="The runs that existed at the time of the audit. A forest chose these diagnoses, "
        "which flatters baseline/forest.",
        rows=[_run_row(run, metric, answerable) for run in runs],
    )


def _run_row(run: Run, metric: str, answerable: list[str]) -> dict[str, Cell]:
    # A case may ask about two diagnoses, and counts if both are answerable.
    case = pl.coalesce("pair_id", "item_id")
    items = run.items.filter(pl.col("diagnosis_id").is_in(answerable).all().over(case))
    [entry] = scored([run])
    items = items.join(entry.answers, on="item_id", how="semi")
    found = score(items, entry.answers) if items.height else Scores()
    return {
        "run": entry.label,
        "items": items.height,
        **found[metric].cells(metric),
        "on_all_diagnoses": point_metrics(run.items, entry.answers).get(metric),
        **{name: found[name].value for name in RUN_METRICS},
    }


def verdict(forest: Interval, coin: float | None) -> str | None:
    if forest.value is None or coin is None:
        return None
    if forest.value < coin:
        return BELOW if forest.high is not None and forest.high < coin else PERHAPS_BELOW
    return ABOVE if forest.low is not None and forest.low > coin else UNDECIDED
