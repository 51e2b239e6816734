"""What an answerer scores without reading the patient's condition."""

import numpy as np
import polars as pl

from supmimic._util.hashes import random_stream
from supmimic.benchmark.diagnoses import Eligible
from supmimic.benchmark.ranking import held_out
from supmimic.store import Benchmark, StudyTable
from supmimic.studies.audit.inputs import DESCRIPTIONS, RECORD, TESTS_ORDERED, sofa, tests_ordered
from supmimic.studies.audit.label_faults import EDITION
from supmimic.studies.audit.trials import Trial, Trials, auc, scores
from supmimic.tasks import ranking_metric, task_order

EDITION_PATIENTS = 2000  # of each edition, at most
TELLING_TESTS = 5
BESIDE_THE_HEADLINE = ("balanced_score", "adr", "srs")


def shortcut_table(benchmark: Benchmark, trials: Trials, forests: dict[str, Trial]) -> StudyTable:
    rules = {"Always yes": pl.lit(True), "Always no": pl.lit(False)}
    if edition_matters(benchmark):
        rules["Yes if coded in the anchor's edition"] = pl.col("icd_version").eq_missing(EDITION)
    answerers = {name: trials.of_rule(rule) for name, rule in rules.items()}
    answerers |= {DESCRIPTIONS[view]: forests[view] for view in reversed(forests)}
    headline = ranking_metric(benchmark.items)
    rows = []
    for name, trial in answerers.items():
        found = scores(trial.mined)
        others = (metric for metric in BESIDE_THE_HEADLINE if metric != headline)
        rows.append(
            {"answerer": name}
            | found[headline].cells(headline)
            | {metric: found[metric].value for metric in others if found[metric].value is not None}
            | {"auc_on_random_patients": trial.aucs["auc"].mean()}
        )
    return StudyTable(
        name="shortcuts",
        title="Shortcuts",
        caption="Scores on the items about diagnoses. The classifiers are forests, one for each "
        "diagnosis, cross-fitted by patient. An answer that ignores the record has a balanced "
        "score and an AUC of 0.5.",
        rows=rows,
    )


def edition_tables(benchmark: Benchmark, views: dict[str, np.ndarray]) -> list[StudyTable]:
    """How well the record gives away the ICD edition. No tables for a cohort of one edition."""
    if not edition_matters(benchmark):
        return []
    edition = benchmark.attributes["icd_version"]
    newer, older = (np.flatnonzero(edition.eq_missing(number)) for number in (10, 9))
    rng = random_stream(benchmark.settings.seed, "audit", "edition")
    rows = np.concatenate([rng.permutation(side)[:EDITION_PATIENTS] for side in (newer, older)])

    def giveaway(values: np.ndarray) -> float | None:
        p_newer = held_out(values, Eligible(newer, older), rows, benchmark.settings, "edition")
        return auc(pl.Series(p_newer, nan_to_null=True), edition[rows] == 10)[0]

    ordered = tests_ordered(benchmark, benchmark.features)
    shares = pl.DataFrame(
        {
            "concept": ordered.columns,
            "in_icd_9": ordered[older].mean().row(0),
            "in_icd_10": ordered[newer].mean().row(0),
        }
    )
    gap = (pl.col("in_icd_9") - pl.col("in_icd_10")).abs()
    return [
        StudyTable(
            name="edition",
            title="How well the record gives away the ICD edition",
            caption="A cross-fitted forest's AUC. It matters where negatives may come from the "
            "other edition.",
            rows=[
                {"classifier": DESCRIPTIONS[view], "auc": giveaway(views[view])}
                for view in (RECORD, TESTS_ORDERED)
                if view in views
            ],
        ),
        StudyTable(
            name="edition_tests",
            title="The tests that tell the editions apart",
            caption="Share of patients with a value.",
            rows=shares.sort(-gap, "concept").head(TELLING_TESTS).to_dicts(),
        ),
    ]


def severity_table(benchmark: Benchmark) -> StudyTable:
    means = pl.col("sofa", "mortality").mean()
    died = pl.col("mortality")
    deaths = (
        pl.when(died.count() > 0).then(pl.col("stay_id").filter(died).n_unique()).alias("deaths")
    )
    groups = (
        _with_severity(benchmark, benchmark.items)
        .group_by("task", "label")
        .agg(pl.col("stay_id").n_unique().alias("patients"), means, deaths)
        .sort(task_order(benchmark.items), ~pl.col("label"))
        .rename({"label": "has_diagnosis"})
    )
    cohort = _with_severity(benchmark, benchmark.features.select("stay_id")).select(
        means, deaths, task=pl.lit("whole cohort"), has_diagnosis=None, patients=pl.len()
    )
    return StudyTable(
        name="severity",
        title="Severity by task and label",
        caption="Means over items. A task whose positives are much sicker than its negatives can "
        "be passed by picking the sickest.",
        rows=groups.to_dicts() + cohort.to_dicts(),
        patient_counts=["patients", "deaths"],
        shares={"deaths": "mortality"},
    )


def by_diagnosis(benchmark: Benchmark, forests: dict[str, Trial]) -> pl.DataFrame:
    """Each classifier's AUC, and how much sicker the positive items are than the negative ones."""
    sick = pl.col("label")
    table = (
        _with_severity(benchmark, benchmark.items)
        .group_by("diagnosis_id")
        .agg(
            (value.filter(sick).mean() - value.filter(~sick).mean()).name.suffix("_gap")
            for value in (pl.col("sofa"), pl.col("mortality"))
        )
    )
    for view, trial in forests.items():
        aucs = trial.aucs.select("diagnosis_id", pl.col("auc").alias(f"{view}_auc"))
        table = table.join(aucs, on="diagnosis_id", how="left")
    return table


def edition_matters(benchmark: Benchmark) -> bool:
    has_icd_anchors = benchmark.diagnoses.select(EDITION.is_not_null().any()).item()
    return has_icd_anchors and {9, 10} <= set(benchmark.attributes["icd_version"])


def _with_severity(benchmark: Benchmark, stays: pl.DataFrame) -> pl.DataFrame:
    severity = benchmark.features.select("stay_id", sofa=sofa(benchmark.features))
    outcome = benchmark.attributes.select("stay_id", mortality="died")
    return stays.join(severity, on="stay_id").join(outcome, on="stay_id")
