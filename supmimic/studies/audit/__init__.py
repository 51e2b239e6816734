"""Asks whether a benchmark measures what it claims. docs/studies.md explains each check."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from supmimic import tasks
from supmimic.errors import SupmimicError
from supmimic.store import Benchmark, Study, StudyTable, open_benchmark, save_study, study_table
from supmimic.studies.audit import label_faults, one_column, pairs, records, shortcuts
from supmimic.studies.audit.shortcuts import PARTS, RECORD, Answers, about_diagnoses

NAME = "audit"
BY_DIAGNOSIS = "_by_diagnosis"  # ends the name of every table with a row for each diagnosis
NO_ITEMS = "the items lack a task or label for it"
NAMED_DIAGNOSES = 5
NEAR = 0.5  # of the forest's lead over chance
NO_LEAD = 0.02  # over chance: too little to warn of, however poor the forest

Rows = list[dict[str, Any]]


def audit(
    bench: str | Path | Benchmark,
    *,
    seeds: int = 2,
    min_auc: float = 0.65,
    threads: int | None = None,
) -> Study:
    """Check for label faults and shortcuts, and that the items are answerable and stable.

    Args:
        bench: The benchmark folder.
        seeds: Other seeds to build with, to measure stability.
        min_auc: The AUC, from 0.5 to 1, that a held-out forest must reach on random patients for a
            diagnosis to be answerable.
        threads: Threads to use. Default: all that the job may use.

    Returns:
        The study, which the report also shows.

    Example:
        >>> study = supmimic.audit("bench", seeds=0)
        >>> study.fingerprint == supmimic.open_benchmark("bench").fingerprint
        True
    """
    if seeds < 0 or not 0.5 <= min_auc <= 1:
        raise SupmimicError("--seeds must be 0 or more, and --min-auc between 0.5 and 1.")
    benchmark = open_benchmark(bench)
    if benchmark.items.is_empty() or "labels" not in benchmark.manifest.tables:
        raise SupmimicError(
            f"{benchmark.path} lacks the items or the whole cohort's labels that an audit needs. "
            "Audit a benchmark that was built from MIMIC-IV or from tables of your own."
        )
    # A classifier says yes or no, once.
    simple = benchmark.with_items(benchmark.items.filter(tasks.single_yes_or_no(benchmark.items)))
    coded = benchmark.with_items(simple.items.filter(about_diagnoses(simple)))
    tables: list[StudyTable] = []
    forest = None
    if coded.items.height:
        tables, forest = _of_diagnoses(coded, seeds, min_auc, threads)
    if simple.items.height:
        tables.insert(1, shortcuts.blind_table(simple, forest))
    tables += one_column.tables(simple)
    treatments = records.treatment_table(benchmark)
    of_source = [each for each in (treatments, records.unread_table(benchmark)) if each.rows]
    rows: dict[str, Rows] = defaultdict(list, {table.name: table.rows for table in tables})
    reasons = dict(_not_checked_by_diagnosis(rows, coded, seeds)) if forest else {}
    reasons |= _not_checked_by_task(rows["blind_answers"], benchmark, simple)
    if not treatments.rows:
        reasons["Treatments that are nearly always no"] = "no column is known to be a treatment"
    if "unread" not in benchmark.manifest.tables:
        reasons["Names that were not read"] = "the folder has no list of them"
    unchecked = ({"check": check, "reason": reason} for check, reason in reasons.items())
    not_checked = study_table("not_checked", unchecked)
    study = Study(
        title="Audit",
        fingerprint=benchmark.fingerprint,
        build_hash=benchmark.manifest.build_hash(),
        notes=[*_notes(rows, coded, len(reasons)), *records.notes(treatments)],
        tables=[*tables[:1], not_checked, *tables[1:2], *of_source, *tables[2:]],
    )
    return save_study(benchmark.layout.study(NAME), study)


def summary(study: Study) -> Study:
    """Without the tables that have a row for each diagnosis."""
    short = [table for table in study.tables if not table.name.endswith(BY_DIAGNOSIS)]
    return study.model_copy(update={"tables": short})


def _of_diagnoses(
    benchmark: Benchmark, seeds: int, min_auc: float, threads: int | None
) -> tuple[list[StudyTable], Answers]:
    """The checks that need a diagnosis's codes, and the forest on the whole record."""
    faults, parts = list(label_faults.label_faults(benchmark)), shortcuts.record_parts(benchmark)
    classifiers = shortcuts.classify(benchmark, parts, threads)
    revealed = pairs.answerability_by_diagnosis(classifiers[RECORD], min_auc)
    stable = pairs.stability_by_diagnosis(benchmark, seeds, threads)
    overall = [
        label_faults.fault_table(faults),
        label_faults.imputation_table(benchmark),
        shortcuts.shortcut_table(benchmark, classifiers),
        *shortcuts.edition_tables(benchmark, parts),
        shortcuts.severity_table(benchmark),
        pairs.forest_table(classifiers[RECORD]),
        pairs.model_table(benchmark, revealed.filter("revealed")["diagnosis_id"].to_list()),
        pairs.stability_table(stable, benchmark),
    ]
    tables = [table for table in overall if table.rows or table.name == "models"]
    diagnoses = benchmark.diagnoses.select("diagnosis_id", "title")

    def by_diagnosis(name: str, columns: pl.DataFrame, **given: Any) -> StudyTable:
        rows = diagnoses.join(columns, "diagnosis_id", "left", maintain_order="left")
        return study_table(name + BY_DIAGNOSIS, rows, **given)

    counts = label_faults.by_diagnosis(faults, diagnoses["diagnosis_id"])
    of_patients = [fault.name for fault in faults if fault.unit != "anchors"]
    tables += [
        by_diagnosis("label_faults", counts, patient_counts=of_patients),
        by_diagnosis("shortcuts", shortcuts.by_diagnosis(benchmark, classifiers)),
        by_diagnosis("answerability", revealed, min_auc=min_auc),
        by_diagnosis("stability", stable),
    ]
    return tables, classifiers[RECORD]


def _not_checked_by_diagnosis(
    rows: dict[str, Rows], benchmark: Benchmark, seeds: int
) -> Iterator[tuple[str, str]]:
    """Each check that could not apply, with the reason."""
    yield from ((r["fault"], r["not_checked"]) for r in rows["label_faults"] if not r["checked"])
    for part in PARTS.values():
        if all(row["answerer"] != part for row in rows["shortcuts"]):
            yield f"Shortcut: {part}", "the record has no such column that varies"
    if not shortcuts.edition_matters(benchmark):
        yield "Shortcut: the ICD edition", "it needs ICD anchors, and patients of both editions"
    for measure, name in {"sofa": "SOFA", "mortality": "mortality"}.items():
        if all(row[measure] is None for row in rows["severity"]):
            yield f"Severity by {name}", "no patient has it recorded"
    if not rows["imputation"]:
        near = label_faults.near_name(benchmark)
        yield f"Imputation in {near}", f"there are no {near}"
    for row in rows["answerability"]:
        if row["verdict"] is None:
            yield f"Answerability: {row['measure']}", NO_ITEMS
    for row in rows["answerability_by_diagnosis"]:
        if row["auc"] is None:
            yield f"Answerability of {row['diagnosis_id']}", "too few patients to fit a forest"
    if not seeds:
        yield "Stability under another seed", "--seeds is 0"
    for row in rows["stability"]:
        if row["mean"] is None:
            yield f"Stability: {row['measure']}", NO_ITEMS


def _not_checked_by_task(
    blind: Rows, benchmark: Benchmark, simple: Benchmark
) -> Iterator[tuple[str, str]]:
    for task in tasks.tasks_in(benchmark.items.join(simple.items, on="item_id", how="anti")):
        yield f"{task.label}: every check", "the checks need one question, answered yes or no"
    for task in tasks.tasks_in(simple.items.filter(~about_diagnoses(simple))):
        checks = f"{task.label}: all but answers without the question, or from one column"
        yield checks, "the other checks need a diagnosis's codes and a real record"
    if blind:
        for number in shortcuts.NUMBERS.values():
            if all(row["answerer"] != number for row in blind):
                yield f"Without the question: {number}", "it is not recorded, or does not vary"
        for metric in tasks.metrics_for("blind_answers", simple.items):
            if metric not in blind[0]:
                yield f"Without the question: {metric}", NO_ITEMS


def _notes(rows: dict[str, Rows], coded: Benchmark, not_checked: int) -> Iterator[str]:
    """`coded` holds only the items about diagnoses."""
    yield f"Protocol {coded.manifest.protocol}, on {coded.manifest.data_class} data."
    if coded.items.height:
        yield _faults(rows["label_faults"])
    if not_checked:
        yield (
            f"{not_checked} of the audit's checks could not apply. "
            'The table "Not checked" says why.'
        )
    yield from _blind_answers(rows["blind_answers"])
    yield from one_column.notes(rows[one_column.NAME])
    if coded.items.height:
        yield from _best_shortcut(rows["shortcuts"], tasks.ranking_metric(coded.items))
        yield from _below_a_coin(rows["answerability"])
        yield _unrevealed(rows["answerability_by_diagnosis"])


def _faults(rows: Rows) -> str:
    checked = [row for row in rows if row["checked"]]
    if found := sum(bool(row["found"]) for row in checked):
        return f"Warning: {found} of the {len(checked)} kinds of label fault checked were found."
    if len(checked) < len(rows):
        return (
            f"Only {len(checked)} of the {len(rows)} kinds of label fault could be checked, "
            "and none of those was found."
        )
    return "No label fault was found."


def _blind_answers(rows: Rows) -> Iterator[str]:
    forest = next((row for row in rows if row["answerer"] == shortcuts.SEEING_FOREST), {})
    measures = tasks.measures()
    for metric in filter(measures.__contains__, rows[0] if rows else ()):
        best = max((row for row in rows if row is not forest), key=lambda row: row[metric] or 0)
        chance = measures[metric].chance
        if best[metric] is None or chance is None:
            continue
        peer, name = forest.get(metric), "the forest that knows it"
        if peer is None:
            peer, name = 1.0, "a perfect answer"
        lead, low = best[metric] - chance, best[f"{metric}_low"]
        against = f"{best[metric]:.3f} ({measures[metric].heading}), against {peer:.3f} for {name}"
        if lead <= NO_LEAD or lead < NEAR * (peer - chance):
            yield f"Without the question, the best answer scores {against}."
        else:
            noise = "" if low is not None and low > chance else " Its lead is within noise."
            yield f'Warning: without the question, "{best["answerer"]}" scores {against}.{noise}'


def _best_shortcut(rows: Rows, metric: str) -> Iterator[str]:
    scores = {row["answerer"]: row[metric] for row in rows if row[metric] is not None}
    if (forest := scores.pop(PARTS[RECORD], None)) is not None and scores:
        best = max(scores, key=scores.__getitem__)
        yield (
            f'{"Warning: the" if scores[best] >= forest else "The"} best shortcut, "{best}", '
            f"scores {scores[best]:.3f} ({tasks.measures()[metric].heading}), "
            f"against {forest:.3f} for a forest on the whole record."
        )


def _below_a_coin(rows: Rows) -> Iterator[str]:
    remarks = {pairs.BELOW: "", pairs.PERHAPS_BELOW: " (within noise)"}
    if below := [r["measure"] + remarks[r["verdict"]] for r in rows if r["verdict"] in remarks]:
        yield f"Warning: even the held-out forest falls below a coin on: {'; '.join(below)}."


def _unrevealed(rows: Rows) -> str:
    rows = [row for row in rows if row["revealed"] is not None]
    hidden = [row["title"] or row["diagnosis_id"] for row in rows if not row["revealed"]]
    sentence = f"The record reveals {len(rows) - len(hidden)} of the {len(rows)} diagnoses."
    if hidden:
        more = "; ..." if len(hidden) > NAMED_DIAGNOSES else "."
        sentence += f" Not revealed: {'; '.join(hidden[:NAMED_DIAGNOSES])}{more}"
    return sentence
