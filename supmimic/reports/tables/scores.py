"""Tables of the runs' answers: who leads, by how much, and what kind of mistakes they make."""

from itertools import pairwise

import polars as pl

from supmimic.reports.conclusions import SIGNIFICANCE
from supmimic.reports.display import heading
from supmimic.reports.entries import rank
from supmimic.reports.results import Results, Row
from supmimic.runs.scores.differences import by_repeat, changed_share, majority_vote
from supmimic.runs.scores.metrics import estimate
from supmimic.stats.bootstrap import Interval, cells
from supmimic.store import StudyTable
from supmimic.tasks import BA, DCT, DDT, core, lead_metrics, tasks_in
from supmimic.tasks.task import per_run

PAPER_SCORES = ("srs", "srs_pointwise", "adr")
MOST_MAIN = 4  # metrics; more intervals do not fit across a paper's page


def leaderboard(results: Results) -> StudyTable:
    shown = [
        results.metric,
        core.headline(results.benchmark.items),
        *PAPER_SCORES,
        *core.PAPER_METRICS,
        *(main := _main_metrics(results)),
    ]
    rows: list[Row] = [
        {"rank": rank(entry, results.entries, results.metric), "run": entry.label}
        | cells(entry.scores, shown)
        | {"items": entry.answered}
        for entry in results.entries
    ]
    caption = "Brackets hold 95% intervals."
    if any({"limited", "partial"} & {*entry.caveats} for entry in results.entries):
        caption += " A limited or partial run has no rank, since it answered other items."
    if any(entry.mostly_invalid for entry in results.entries):
        caption += " A run whose answers are mostly invalid has no scores."
    others = [name for name in (*shown, "items") if name not in main]
    return StudyTable(
        name="leaderboard", title="Leaderboard", caption=caption, rows=rows, csv_only=others
    )


def leads(results: Results) -> StudyTable:
    tested = {(each.first.name, each.second.name): each for each in results.comparisons}
    ranked = [entry for entry in results.entries if rank(entry, results.entries, results.metric)]
    rows: list[Row] = [
        {
            "run": ahead.label,
            "next_run": behind.label,
            **Interval(*test.difference[:3]).cells("lead"),
            "p_holm": test.p_holm,
            "could_be_chance": None if test.p_holm is None else test.p_holm >= SIGNIFICANCE,
        }
        for ahead, behind in pairwise(ranked)
        for test in [tested[ahead.name, behind.name]]
    ]
    caption = (
        f"{heading(results.metric)} of each ranked run minus that of the next. Holm’s correction "
        "covers the tests of every two runs; the intervals are not corrected."
    )
    return StudyTable(name="leads", title="Who leads whom", caption=caption, rows=rows)


def comparisons(results: Results) -> StudyTable:
    rows: list[Row] = [
        {
            "run": each.first.label,
            "against": each.second.label,
            "common_items": each.common_items,
            **Interval(*each.difference[:3]).cells("difference"),
            "p": each.difference.p,
            "p_holm": each.p_holm,
        }
        for each in results.comparisons
    ]
    caption = (
        f"{heading(results.metric)} of the run minus that of the other, on the items that both "
        "answered. Holm’s correction covers all of these tests; the intervals are not corrected."
    )
    return StudyTable(name="comparisons", title="Paired comparisons", caption=caption, rows=rows)


def repeats(results: Results) -> StudyTable:
    rows: list[Row] = []
    for entry in results.entries:
        if entry.marked.answers["repeat"].n_unique() > 1:
            values = by_repeat(entry.marked, results.metric)
            spread = pl.DataFrame({"value": values}).select(
                repeats=pl.len(),
                mean=pl.mean("value"),
                standard_deviation=pl.std("value"),
                lowest=pl.min("value"),
                highest=pl.max("value"),
            )
            changed = changed_share(entry.marked).interval().cells("items_that_change")
            voted = majority_vote(entry.marked, entry.run.info.repeats)
            vote = estimate(voted, results.metric).interval().cells("majority_vote")
            rows.append({"run": entry.label} | spread.row(0, named=True) | vote | changed)
    caption = (
        f"{heading(results.metric)} in each finished repeat and by majority vote, and the share "
        "of items whose answer was not the same every time. An invalid answer casts no vote, and "
        "a tie is wrong. All other tables pool the repeats."
    )
    return StudyTable(name="repeats", title="Spread over repeats", caption=caption, rows=rows)


def hard_sets(results: Results) -> StudyTable:
    rows: list[Row] = [
        {
            "run": entry.label,
            "hard_set": item_set,
            "items": entry.answered,
            **cells(entry.scores, _accuracies(results)),
        }
        for entry in results.every_entry
        if (item_set := entry.run.info.item_set) is not None
    ]
    caption = (
        "These items were chosen for being hard, so their scores compare with no other table. "
        "A model that the set was selected on scores low by construction."
    )
    return StudyTable(name="hard_sets", title="Runs on hard sets", caption=caption, rows=rows)


def tasks(results: Results) -> StudyTable:
    return StudyTable(
        name="tasks",
        title="Accuracy by task",
        caption="Single answers, then pairs or cases with every answer right. An invalid answer, "
        "neither yes nor no, counts as wrong.",
        rows=per_run(results.entries, *_accuracies(results), "invalid_rate"),
    )


def paper_scores(results: Results) -> StudyTable:
    defined = any(entry.scores["adr"].value is not None for entry in results.entries)
    return StudyTable(
        name="paper_scores",
        title="The SUP-MIMIC paper’s summary scores",
        caption="A lean towards yes can raise them, so read them beside a baseline.",
        rows=per_run(results.entries, *PAPER_SCORES) if defined else [],
    )


def recall(results: Results) -> StudyTable:
    shown = ("sick_recall", "healthy_recall", "recall_gap", "missed_diagnosis_rate")
    parts = {"": "All tasks"} | {f"_{name}": part.label for name, part in core.PARTS.items()}
    rows: list[Row] = [
        {"run": entry.label, "task": name} | cells(entry.scores, shown, suffix)
        for entry in results.entries
        for suffix, name in parts.items()
    ]
    caption = "A positive gap means that the run is right more often without the diagnosis."
    return StudyTable(name="recall", title="Sick and healthy recall", caption=caption, rows=rows)


def degradation(results: Results) -> StudyTable:
    return StudyTable(
        name="degradation",
        title="Degradation from BA",
        caption="Accuracy on BA minus accuracy on the harder task. DCT has only sick patients, so "
        "a lean towards no looks like degradation there; with its control it does not.",
        rows=per_run(results.entries, core.DROP_TO_DDT, *core.DROPS_TO_DCT),
    )


def _main_metrics(results: Results) -> list[str]:
    """The ranking metric, one for each task beyond the core, and then the core's."""
    items = results.benchmark.items
    asked = tasks_in(items)
    of_core = [task.case_accuracy for task in (DDT, BA, DCT) if task in asked]
    summary = [core.headline(items)] if set(core.PAPER_TASKS) <= set(asked) else []
    return list(dict.fromkeys([results.metric, *lead_metrics(items), *summary, *of_core]))[
        :MOST_MAIN
    ]


def _accuracies(results: Results) -> list[str]:
    return [task.accuracy for task in results.tasks] + [
        task.case_accuracy for task in results.tasks if task.size > 1
    ]
