"""Scores by diagnosis, patient group, pair distance, model size, and kind of diagnosis."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import polars as pl

from supmimic import tasks
from supmimic.reports import privacy
from supmimic.reports.results import Entry, Results
from supmimic.runs.scores import by_diagnosis, estimate
from supmimic.stats.bootstrap import Estimate, Interval, cells
from supmimic.stats.curves import curve_estimates
from supmimic.stats.grading import (
    ALL_RIGHT,
    RIGHT,
    SICK,
    GradedAnswers,
    balanced_accuracy,
    by_cluster,
)
from supmimic.stats.tests import anova, cramers_v_within, holm
from supmimic.store import Benchmark
from supmimic.tasks import Panel, Plot, Row, Scorer, Series, Table, Task, described, panels_of

DISTANCE_BANDS = 5
AGE_BANDS = {45: "44 or under", 65: "45 to 64", 80: "65 to 79", math.inf: "80 or over"}
NOT_RECORDED = "Not recorded"
FIRST_DAY = {True: "can show", None: "not marked", False: "cannot show"}
_age, _race = pl.col("age"), pl.col("race").str.to_uppercase()
ATTRIBUTES = {
    "Sex": pl.col("sex"),
    "Age": pl.coalesce(pl.when(_age < end).then(pl.lit(band)) for end, band in AGE_BANDS.items()),
    # MIMIC-IV has over 30 values, such as WHITE - RUSSIAN and BLACK/CAPE VERDEAN.
    "Race": pl.when(~_race.str.contains("^(UNKNOWN|UNABLE TO OBTAIN|PATIENT DECLINED)")).then(
        pl.coalesce(_race.str.extract("^(WHITE|BLACK|ASIAN|HISPANIC)"), _race).str.to_titlecase()
    ),
    "Insurance": pl.col("insurance"),
    "ICD edition": pl.when(pl.col("icd_version") > 0).then(pl.format("ICD-{}", "icd_version")),
    "Hospital": pl.col("hospital"),
}
# A hospital stands alone with this many of the patients who are asked about, and this share.
FEWEST_IN_HOSPITAL = 20
LEAST_HOSPITAL_SHARE = 0.01
SMALL_HOSPITALS = "Smaller hospitals"


def distance(results: Results) -> Table:
    rows = []
    for entry, band in product(results.entries, _distance_bands(results.benchmark.items).rows()):
        name, mean, pair_ids = band
        task, in_band = tasks.task_named(name), pl.col("pair_id").is_in(pair_ids)
        if not (graded := entry.parts.get(tasks.scorer_of(task))):
            continue
        right = graded.case_share(ALL_RIGHT, in_band, task.size)
        if right.value is not None:
            key = {"run": entry.label, "task": task.label, "mean_distance": mean}
            rows.append(key | right.cells("both_right"))
    panels = [
        Panel(task.label, [Series("both_right", where={"task": task.label})])
        for task in results.tasks
    ]
    labels = "Distance in a pair", "Pairs or cases right"
    return described("distance", rows, Plot("points", panels, "mean_distance", *labels))


def size(results: Results) -> Table:
    shown = results.metrics_for("size")
    rows = [
        {"run": entry.label, "parameters": entry.info.parameters, **cells(entry.scores, shown)}
        for entry in results.entries
        if entry.info.parameters and not entry.caveats
    ]
    panels = panels_of(shown[0], chance=results.ranking.chance) + panels_of(*shown[1:])
    return described("size", rows, Plot("points", panels, "parameters", shares=False, log=True))


def chapters(results: Results) -> Table:
    shown = _chapter_tasks(results)
    panels = panels_of(*(task.accuracy for task in shown))
    largest_first = -pl.len().over("chapter").cast(pl.Int64), "chapter"
    rows = _by_kind(results, results.benchmark.diagnoses.sort(largest_first), "chapter", shown)
    return described("chapters", rows, Plot("heat", panels, "chapter", y_label="Accuracy"))


def chapter_anova(results: Results) -> Table:
    known = results.benchmark.diagnoses.select("diagnosis_id", "chapter").drop_nulls()
    rows: list[dict[str, Any]] = []
    for entry, task in product(results.entries, _chapter_tasks(results)):
        if not (graded := entry.parts.get(tasks.scorer_of(task))):
            continue
        scores = by_cluster({"accuracy": _accuracy(graded, task, graded)}).drop_nulls()
        grouped = scores.join(known, on="diagnosis_id").group_by("chapter").agg("accuracy")
        f, p = anova(grouped.sort("chapter")["accuracy"].to_list())
        if f is not None:
            rows.append({"run": entry.label, "task": task.label, "f": f, "p": p})
    for row, corrected in zip(rows, holm([row["p"] for row in rows]), strict=True):
        row["p_holm"] = corrected
    return described("chapter_anova", rows)


def courses(results: Results) -> Table:
    marks = _marked(results.benchmark).sort("course")
    rows = _by_kind(results, marks, "course", _about_diagnoses(results))
    return described("course", rows)


def first_day(results: Results) -> Table:
    marks = _marked(results.benchmark)
    order = {mark: place for place, mark in enumerate(FIRST_DAY)}
    places = {code: order[mark] for code, mark in marks["diagnosis_id", "first_day"].rows()}
    own = pl.col("diagnosis_id").replace_strict(places, default=None, return_dtype=pl.Int8)
    of_case = pl.when(pl.col("pair").is_null()).then(own).otherwise(own.max().over("pair"))
    shown, rows = _about_diagnoses(results), []
    for entry, (place, words) in product(results.entries, enumerate(FIRST_DAY.values())):
        parts = {scorer: part.where(of_case == place) for scorer, part in entry.parts.items()}
        if answered := _diagnosis_count(part.where(own == place) for part in parts.values()):
            row: Row = {"run": entry.label, "first_day": words, "diagnoses": answered}
            lead = parts.get(results.ranking.scorer, parts[tasks.CORE])
            row |= estimate(lead, results.metric).cells(results.metric)
            rows.append(_accuracies(entry, shown, parts, row))
    return described("first_day", rows if marks["first_day"].count() else [])


def diagnoses(results: Results) -> Table:
    wanted = results.metrics_for("diagnoses")
    scorers = {metric: scorer for scorer in results.scorers for metric in scorer.measures()}
    asked = results.benchmark.diagnoses.select("diagnosis_id", "title", "positives")
    rows: list[Row] = []
    for entry in results.entries:
        scores = by_diagnosis(entry.estimates)
        shown = [metric for metric in wanted if metric in scores]
        scores = scores.select("diagnosis_id", *shown)
        for metric in shown:
            counts = scorers[metric].item_counts(entry.parts[scorers[metric]], metric)
            count = pl.col("diagnosis_id").replace_strict(*counts, default=0, return_dtype=pl.Int64)
            scores = scores.with_columns(count.alias(f"{metric}_n"))
        joined = asked.join(scores, on="diagnosis_id", maintain_order="left")
        rows += [{"run": entry.label} | row for row in joined.to_dicts()]
    return described(
        "diagnoses",
        rows,
        # Such an id only repeats the title.
        csv_only=["diagnosis_id"] * asked["diagnosis_id"].str.starts_with("family:").all(),
        patient_counts=["positives", *(f"{name}_n" for name in wanted)],
    )


def groups(results: Results) -> Table:
    rows: list[Row] = []
    for entry, attribute, grouped in _groupings(results):
        for group in grouped.answers["group"].unique().sort():
            members = grouped.where(pl.col("group") == group)
            # Two runs that differ by a few patients would give those patients' groups away.
            counted = not (results.restricted and entry.caveats)
            row: Row = {"run": entry.label, "attribute": attribute, "group": group}
            row["patients"] = members.answers["stay_id"].n_unique() if counted else None
            rows.append(row | _scores(members, results.restricted))
    benchmark, hospitals = results.benchmark, ""
    if "attributes" in benchmark.manifest.tables and "hospital" in benchmark.attributes:
        shown = any(row["attribute"] == "Hospital" for row in rows)
        hospitals = "" if shown else " No hospital has enough patients for a row of its own."
    complements = ["error_rate", "missed_diagnosis_rate", "false_alarm_rate"]  # 1 minus another
    return described("groups", rows, more=hospitals, csv_only=complements)


def group_association(results: Results) -> Table:
    by_run: dict[str, Row] = {}
    for entry, attribute, grouped in _groupings(results):
        row = by_run.setdefault(entry.name, {"run": entry.label})
        row[attribute] = cramers_v_within(*grouped.answers.select("group", "right", "label"))
    return described("group_association", list(by_run.values()))


MAKERS = [first_day, distance, size, chapters, chapter_anova, courses, groups, group_association]


def _marked(benchmark: Benchmark) -> pl.DataFrame:
    """`diagnoses`, with the shipped table's marks if it has none, as imported cases do not."""
    if "first_day" in benchmark.diagnoses:
        return benchmark.diagnoses
    from supmimic.diagnoses.family_table import FamilyTable  # slow to import

    return benchmark.diagnoses.with_columns(
        FamilyTable().marks(benchmark.diagnoses["diagnosis_id"])
    )


def _about_diagnoses(results: Results) -> list[Task]:
    benchmark = results.benchmark
    return tasks.tasks_in(benchmark.items.join(benchmark.diagnoses, on="diagnosis_id", how="semi"))


def _chapter_tasks(results: Results) -> list[Task]:
    named = tasks.metrics_for("chapters", results.benchmark.items)
    return [task for task in results.tasks if task.accuracy in named] or results.tasks


def _by_kind(results: Results, diagnoses: pl.DataFrame, kind: str, shown: list[Task]) -> list[Row]:
    """Each task's accuracy, for each run and each value of a column of `diagnoses`."""
    members = diagnoses.drop_nulls(kind).group_by(kind, maintain_order=True).agg("diagnosis_id")
    rows, scorers = [], set(map(tasks.scorer_of, shown))
    for entry, (name, diagnosis_ids) in product(results.entries, members.rows()):
        of_kind = pl.col("diagnosis_id").is_in(diagnosis_ids)
        parts = {each: part.where(of_kind) for each, part in entry.parts.items() if each in scorers}
        answered = _diagnosis_count(part.where(RIGHT.is_not_null()) for part in parts.values())
        if answered:
            row: Row = {"run": entry.label, kind: name, "diagnoses": answered}
            rows.append(_accuracies(entry, shown, parts, row))
    return rows


def _diagnosis_count(parts: Iterable[GradedAnswers]) -> int:
    return len({code for part in parts for code in part.answers["diagnosis_id"].unique()})


def _accuracies(
    entry: Entry, shown: list[Task], parts: Mapping[Scorer, GradedAnswers], row: Row
) -> Row:
    """`row`, with each task's accuracy in these parts of a run's answers, unless it has that."""
    for task in shown:
        scorer = tasks.scorer_of(task)
        if scorer not in parts:
            row |= Interval().cells(task.accuracy)
        elif task.accuracy not in row:
            row |= _accuracy(entry.parts[scorer], task, parts[scorer]).cells(task.accuracy)
    return row


def _accuracy(run: GradedAnswers, task: Task, part: GradedAnswers) -> Estimate:
    """In a part of a run. Balanced if the task has both labels, as parts differ in their mix."""
    asked = task.asked
    labels = set(run.answers.select(SICK.filter(asked).unique()).to_series())
    if labels == {None}:  # a task with choices has its own rule for what an answer earns
        return task.estimate(part, task.accuracy)
    if labels != {True, False}:
        return part.share(RIGHT, asked)
    return balanced_accuracy(part.share(RIGHT, asked & SICK), part.share(RIGHT, asked & ~SICK))


def _distance_bands(items: pl.DataFrame) -> pl.DataFrame:
    """`task`, a band's mean distance and its pair ids. Equal distances share a band."""
    distance = pl.col("distance")
    place = (distance.rank("min") - 1) * DISTANCE_BANDS // pl.len()
    return (
        items.drop_nulls(["pair_id", "distance"])
        .unique("pair_id", maintain_order=True)
        .group_by("task", place.over("task").alias("band"))
        .agg(distance.mean(), "pair_id")
        .sort(tasks.task_order(items), "band")
        .drop("band")
    )


def _groupings(results: Results) -> Iterator[tuple[Entry, str, GradedAnswers]]:
    """Each run's answers to the core, with a `group`, for each attribute that has two."""
    if "attributes" not in results.benchmark.manifest.tables:
        return
    patients = _with_large_hospitals(results.benchmark).select("stay_id", **ATTRIBUTES)
    for entry in results.entries:
        answers = (
            entry.parts[tasks.CORE]
            .answers.select("row", "stay_id", "label", "right", "p_yes")
            .join(patients, on="stay_id", how="left", maintain_order="left")
        )
        for attribute in ATTRIBUTES:
            grouped = answers.with_columns(group=pl.col(attribute).fill_null(NOT_RECORDED))
            if results.restricted:
                sizes = grouped.group_by("group").agg(patients=pl.n_unique("stay_id"))
                pooled = dict.fromkeys(privacy.pooled_groups(sizes), privacy.POOLED)
                grouped = grouped.with_columns(pl.col("group").replace(pooled))
            if grouped["group"].n_unique() > 1:
                yield entry, attribute, replace(entry.parts[tasks.CORE], answers=grouped)


def _with_large_hospitals(benchmark: Benchmark) -> pl.DataFrame:
    """The attributes of the patients who are asked about."""
    asked = benchmark.attributes.join(benchmark.items, on="stay_id", how="semi")
    if "hospital" not in asked:
        return asked.with_columns(hospital=pl.lit(None, pl.String))
    hospital = pl.col("hospital").cast(pl.String)
    fewest = max(FEWEST_IN_HOSPITAL, LEAST_HOSPITAL_SHARE * asked.height)
    is_small = hospital.count().over("hospital").is_between(1, fewest, closed="left")
    return asked.with_columns(
        hospital=pl.when(is_small).then(pl.lit(SMALL_HOSPITALS)).otherwise(hospital)
    )


def _scores(members: GradedAnswers, restricted: bool) -> Row:
    if restricted:
        # Without a small side's answers, every score that would give them away is undefined.
        patients = pl.col("stay_id").n_unique().over("label")
        members = members.where(patients >= privacy.MIN_PATIENTS)
    sick, healthy = members.share(RIGHT, SICK), members.share(RIGHT, ~SICK)
    balanced = balanced_accuracy(sick, healthy)
    found = {
        "sick_recall": sick,
        "healthy_recall": healthy,
        "balanced_accuracy": balanced,
        "auc": curve_estimates(members, ["auc"])["auc"],
        "error_rate": 1 - balanced,
        "missed_diagnosis_rate": 1 - sick,
        "false_alarm_rate": 1 - healthy,
    }
    return dict(cells(found, found))
