"""The publishable tables of `mistakes`."""

from collections.abc import Iterable

import polars as pl

from supmimic.stats.marks import are_chosen
from supmimic.stats.tests import cluster_mean, cluster_ratio
from supmimic.store import Run, StudyTable
from supmimic.store.studies import Cell
from supmimic.tasks import tasks_in

MOST_CONCEPTS = 10


def _clusters(answers: pl.DataFrame) -> pl.Series:
    """What the intervals resample."""
    return answers["stay_id" if are_chosen(answers) else "diagnosis_id"]


def mode_table(runs: list[Run], answers: pl.DataFrame, modes: Iterable[str]) -> StudyTable:
    rows: list[dict[str, Cell]] = []
    for run in runs:
        own = answers.filter(run=run.name)
        parts = {task.name: own.filter(task.asked) for task in tasks_in(own)}
        for task, part in {"all": own, **parts}.items():
            labelled = part.drop_nulls("mode")
            row: dict[str, Cell] = {
                "run": run.name,
                "task": task,
                "invalid": part.filter(outcome="invalid").height,
                "wrong": part.filter(outcome="wrong").height,
                "labelled": labelled.height,
            }
            for mode in modes:
                share = cluster_mean(labelled["mode"] == mode, _clusters(labelled))
                row |= share.cells(mode.replace("-", "_"))
            if part.height:
                rows.append(row)
    return StudyTable(
        name="modes",
        title="Failure modes (model-labelled)",
        caption=(
            "Shares of the wrong answers that the judges labelled. An invalid answer counts as "
            "wrong in the scores, but has no rationale to judge."
        ),
        rows=rows,
    )


def evidence_table(answers: pl.DataFrame) -> StudyTable:
    rows: list[dict[str, Cell]] = []
    readable = answers.filter(pl.col("outcome") != "invalid").sort("run", "outcome")
    for (run, outcome), part in readable.partition_by("run", "outcome", as_dict=True).items():
        clusters = _clusters(part)
        abnormal, unmentioned = part["abnormal"].list.len(), part["unmentioned"].list.len()
        inventing = part["unsupported_numbers"].list.len() > 0
        rows.append(
            {"run": run, "outcome": outcome, "answers": part.height}
            | cluster_ratio(unmentioned, abnormal, clusters).cells("abnormal_unmentioned")
            | cluster_mean(inventing, clusters).cells("cites_unsupported_number")
        )
    return StudyTable(
        name="evidence",
        title="Rationales against the record (no judge)",
        caption=(
            "The share of abnormal findings, among the diagnosis's top features or the values "
            "that decide the question, that the rationale never names; and the share of "
            "rationales that cite a number which is not in the record. Both rest on matching "
            "words. Right answers stand beside the wrong ones, since only a difference between "
            "them explains a mistake."
        ),
        rows=rows,
    )


def unmentioned_table(answers: pl.DataFrame) -> StudyTable:
    wrong = answers.filter(outcome="wrong").explode("abnormal").drop_nulls("abnormal")
    missed = pl.col("unmentioned").list.contains(pl.col("abnormal"))
    counts = wrong.group_by("run", finding="abnormal").agg(
        times_unmentioned=missed.sum(), share_when_abnormal=missed.mean()
    )
    ranked = counts.filter(pl.col("times_unmentioned") > 0).sort(
        "run", "times_unmentioned", "finding", descending=[False, True, False]
    )
    return StudyTable(
        name="unmentioned",
        title="The abnormal findings that wrong answers most often pass over",
        rows=ranked.group_by("run", maintain_order=True).head(MOST_CONCEPTS).to_dicts(),
        patient_counts=["times_unmentioned"],
        shares={"times_unmentioned": "share_when_abnormal"},
    )
