"""The tables of the runs' scores, and the list of all tables. Figures show nothing more."""

from collections import defaultdict
from itertools import chain, pairwise

import polars as pl

from supmimic import tasks
from supmimic.prompts import load_template, template_of, view_in_words
from supmimic.prompts.templates import checked_mode
from supmimic.reports import breakdowns, pressure, privacy, provenance
from supmimic.reports.results import (
    MOSTLY_INVALID,
    SIGNIFICANCE,
    TIES,
    Comparison,
    Entry,
    Ranking,
    Results,
    corrected,
)
from supmimic.reports.variants import SAMPLING, setup
from supmimic.runs import scores
from supmimic.stats.bootstrap import Interval, cells
from supmimic.stats.tests import holm
from supmimic.tasks import Panel, Plot, Row, Series, Table, described, panels_of

MOST_MAIN = 4  # metrics; more intervals do not fit across a paper's page
SHARED_SECTIONS = ("tasks", "bias", "probabilities", "breakdowns")  # open to a task's tables
RULES = {
    "half": "0.5",
    "eer_held_out": "EER, held out",
    "eer_in_sample": "EER, in sample",
    "chosen": "Chosen",
}


def make_tables(results: Results) -> dict[str, Table]:
    """By name, in the order of their sections on the page, without those that have no rows."""
    makers = {
        "leaderboard": [leaderboard, leads, metrics],
        "comparisons": [comparisons, task_comparisons, repeats],
        "ablations": [ablations],
        "pressure": pressure.MAKERS,
        "hard-sets": [hard_sets],
        "tasks": [accuracies],
        "thresholds": [thresholds, threshold_steps],
        "breakdowns": breakdowns.MAKERS,
        "diagnoses": [breakdowns.diagnoses],
        "provenance": provenance.MAKERS,
    }
    made = [(section, make(results)) for section, some in makers.items() for make in some]
    for ranking in results.rankings[1:]:
        section = "tasks" if ranking.scorer is tasks.CORE else f"task-{ranking.scorer.name}"
        made += [("leaderboard" if ranking in results.main_rankings else section, ranks(ranking))]
    for scorer in results.scorers:
        runs = [entry.on(scorer) for entry in results.entries if _has_answers(entry, scorer)]
        for own in scorer.tables(results.benchmark, runs):
            table = Table.model_construct(**dict(own))
            if any(other.name == own.name for _, other in made):  # as a user's task may call one
                table.name = f"{scorer.name}_{own.name}"
            made.append((f"task-{scorer.name}", table))
    for section, table in made:
        table.section = table.section if table.section in SHARED_SECTIONS else section
    tables = [table for _, table in made if table.rows]
    return {table.name: privacy.masked(table) if results.restricted else table for table in tables}


def leaderboard(results: Results) -> Table:
    main = results.metrics_for("leaderboard")[:MOST_MAIN]
    shown, ranking = [*results.metrics_for("leaderboard.csv"), *main], results.ranking
    rows = [
        _ranked_row(ranking, entry) | {**cells(entry.scores, shown), "items": entry.answered}
        for entry in results.entries
    ]
    more = f" {TIES}" * any(ranking.ties.values())
    if len(ranking.ranked) < len(rows):
        more += f" Only a run that answered all items of “{ranking.scorer.label}” has a rank."
    if any(entry.members for entry in results.entries):
        more += " A model’s wordings are pooled in one row."
    if any(MOSTLY_INVALID in entry.caveats for entry in results.entries):
        more += " A run whose answers are mostly invalid has no scores."
    panels = panels_of(results.metric, chance=ranking.chance)
    plot = Plot("ranking", panels, title="The scores and their intervals")
    others = [name for name in (*shown, "items") if name not in main]
    return described("leaderboard", rows, plot, more=more, csv_only=others)


def ranks(ranking: Ranking) -> Table:
    """The leaderboard of another task."""
    rows = [_ranked_row(ranking, entry) for entry in ranking.ranked]
    name, ties = f"ranks_{ranking.metric}", f" {TIES}" * any(ranking.ties.values())
    return described("ranks", rows, name=name, subject=ranking.measure.heading, more=ties)


def leads(results: Results) -> Table:
    rows = []
    for ahead, behind in pairwise(results.ranking.ranked):
        _, *lead, _, p = results.ranking.comparisons[ahead, behind]
        rows.append(
            {"run": ahead.label, "next_run": behind.label, **Interval(*lead).cells("lead")}
            | {"p_holm": p, "could_be_chance": None if p is None else p >= SIGNIFICANCE}
        )
    return described("leads", rows, subject=results.measure.heading)


def metrics(results: Results) -> Table:
    rows = [
        {"run": entry.name, "status": ", ".join(entry.caveats) or "whole", "metric": metric}
        | interval._asdict()
        for entry in results.every_entry
        for metric, interval in entry.scores.items()
    ]
    return described("metrics", rows, points=True)


def comparisons(results: Results) -> Table:
    return described("comparisons", _compared(results.ranking), subject=results.measure.heading)


def task_comparisons(results: Results) -> Table:
    rows = [row for r in results.rankings[1:] for row in _compared(r, metric=r.measure.heading)]
    return described("task_comparisons", rows)


def repeats(results: Results) -> Table:
    rows = []
    for entry in (each for row in results.entries for each in row.members or [row]):
        if entry.answers["repeat"].n_unique() > 1:
            ranking = results.ranking_of(entry) or results.ranking
            values = scores.by_repeat(entry.graded, ranking.metric)
            voted = scores.majority_vote(entry.graded, entry.info.repeats)
            spread = {"standard_deviation": values.std(), "lowest": values.min()}
            rows.append(
                {"run": entry.label, "metric": ranking.measure.heading, "repeats": len(values)}
                | {"mean": values.mean(), **spread, "highest": values.max()}
                | scores.estimate(voted, ranking.metric).cells("majority_vote")
                | scores.changed_share(entry.graded).cells("items_that_change")
            )
    return described("repeats", rows)


def ablations(results: Results) -> Table:
    rows: list[Row] = []
    tests, shifts = [], []
    for runs in _view_series(results):
        ranking = results.ranking_of(*runs) or results.ranking
        for entry in runs:
            plain = _reference(entry, runs)
            is_tested = entry is not plain and ranking.scores(entry) and ranking.scores(plain)
            tests.append(ranking.compare(entry, plain) if is_tested else Comparison())
            shifts.append(_shift(entry, plain))
            rows.append(
                {"model": privacy.without_locations(entry.info.model), "run": entry.label}
                | {"view": _view_words(entry, plain), **cells(entry.scores, [ranking.metric])}
                | {"against": None if entry is plain else plain.label}
            )
    p_values = holm([p for _, p in shifts])
    for row, test, (shift, _), p in zip(rows, corrected(tests), shifts, p_values, strict=True):
        row |= test.cells(row["against"]) | shift | ({"yes_shift_p_holm": p} if shift else {})
    return described("ablations", rows)


def hard_sets(results: Results) -> Table:
    rows = [
        {"run": entry.label, "hard_set": entry.info.item_set, "items": entry.answered}
        | cells(entry.scores, _accuracies(results))
        for entry in results.every_entry
        if entry.info.item_set is not None
    ]
    return described("hard_sets", rows)


def accuracies(results: Results) -> Table:
    panels = []
    for task in results.tasks:
        cases = [Series(task.case_accuracy, "Pairs or cases with every answer right")]
        series = [
            Series(task.accuracy, "Single answers"),
            *cases * (task.case_accuracy != task.accuracy),
        ]
        panels.append(Panel(task.label, series))
    shown = [*_accuracies(results), "invalid_rate"]
    stated = [entry for entry in results.entries if entry.info.states_answers]
    rows = [{"run": entry.label, **cells(entry.scores, shown)} for entry in stated]
    return described("tasks", rows, Plot("dots", panels, x_label="Accuracy"))


def thresholds(results: Results) -> Table:
    shown = results.metrics_for("thresholds")
    rows = [
        {"run": entry.label, "rule": RULES[rule], "threshold": threshold, **cells(found, shown)}
        for entry, rules in results.at_thresholds.items()
        for rule, (threshold, found) in rules.items()
    ]
    # A ranking by probabilities hardly moves, so the last metric is drawn: a summary of answers.
    summary = tasks.metrics_for("thresholds", results.benchmark.items)[-1]
    drawn = {"At 0.5": RULES["half"], "At the EER threshold, held out": RULES["eer_held_out"]}
    panels = [
        Panel("", [Series(metric, name, {"rule": rule}) for name, rule in drawn.items()])
        for metric in ("sick_recall", "healthy_recall", summary)
    ]
    return described("thresholds", rows, Plot("dots", panels))


def threshold_steps(results: Results) -> Table:
    rows = []
    for entry in results.entries:
        if parts := [part for part in entry.parts.values() if part.has_probabilities]:
            curves = pl.concat(map(scores.threshold_curves, parts), how="align")
            rows += [{"run": entry.label} | step for step in curves.to_dicts()]
    eers = {entry.label: entry.scores["eer_threshold"].value for entry in results.entries}
    lines = {0.5: "default"} | ({} if results.threshold is None else {results.threshold: "chosen"})
    # The paper's two recalls, and the first of the other scores.
    drawn = [name for name in dict.fromkeys(chain(*rows)) if any(row.get(name) for row in rows)]
    drawn = sorted(drawn[2:], key=lambda name: not name.endswith("_recall"))[:3]
    plot = Plot("steps", panels_of(*drawn), "threshold", lines=lines, marks=eers)
    return described("threshold_steps", rows, plot, points=True)


def _compared(ranking: Ranking, **named: str) -> list[Row]:
    tests = ranking.comparisons.items()
    return [{"run": a.label, **named} | test.cells(b.label) for (a, b), test in tests]


def _ranked_row(ranking: Ranking, entry: Entry) -> Row:
    score, ties = entry.scores[ranking.metric].cells(ranking.metric), ranking.ties.get(entry, "")
    row: Row = {"rank": ranking.ranks.get(entry), "run": entry.label, **score, "ties": ties}
    return row | entry.wording_range(ranking.metric)


def _shift(entry: Entry, plain: Entry) -> tuple[Row, float | None]:
    """The cells on how its yes-or-no answers differ from the plain run's, and the shift's p."""
    if entry is plain or not entry.info.states_answers:
        return {}, None
    change = pressure.Change.between(entry, plain)
    if (shift := change.yes_shift()).value is None:
        return {}, None
    lost = change.turned(right=True).cells("right_answers_lost")
    return {**lost, **shift.symmetric().cells("yes_shift")}, shift.p_value()


def _has_answers(entry: Entry, scorer: tasks.Scorer) -> bool:
    return scorer in entry.parts and entry.parts[scorer].answers.height > 0


def _accuracies(results: Results) -> list[str]:
    of_cases = [task.case_accuracy for task in results.tasks if task.size > 1]
    return list(dict.fromkeys([task.accuracy for task in results.tasks] + of_cases))


def _view_series(results: Results) -> list[list[Entry]]:
    """The runs of each model and mode that has several templates, the plainest first."""
    default = load_template().described("", results.benchmark.manifest.label_words)

    def plainness(entry: Entry) -> tuple[bool, int, bool, int, str]:
        """By no score, or the reference would be the luckiest run."""
        stored, usual = entry.info.template, default.stored(checked_mode(entry.info.mode))
        changes = sum(stored[key] != usual.get(key) for key in stored.keys() - {"system"})
        changes += _has_own_system(entry)
        is_unfit = not entry.answered or bool(entry.info.hint)
        return is_unfit, changes, bool(entry.caveats), len(stored.get("hide", ())), entry.name

    by_model = defaultdict(list)
    for entry in results.stored:
        if entry.info.template and entry.info.mode != "imported" and not entry.info.item_set:
            by_model[entry.info.model, entry.info.mode].append(entry)
    return [
        sorted(runs, key=plainness)
        for runs in by_model.values()
        if any(each.info.template != runs[0].info.template for each in runs)
    ]


def _reference(entry: Entry, runs: list[Entry]) -> Entry:
    """The plainest. But early hours stand against the latest, from which only time parts them."""
    later = {
        hours: each
        for each in runs
        for hours in [each.info.template.get("hours", 0)]
        if hours > entry.info.template.get("hours", hours)
        and setup(each.info, "hours") == setup(entry.info, "hours")
    }
    return later[max(later)] if later else runs[0]


def _has_own_system(entry: Entry) -> bool:
    usual = load_template().in_mode(checked_mode(entry.info.mode)).system
    return not entry.info.template["system"].startswith(usual.partition("{view}")[0].strip())


def _view_words(entry: Entry, reference: Entry) -> str:
    """Its view, and whatever else could explain its difference from the reference."""
    ours, theirs = entry.info, reference.info
    view = view_in_words(template_of(ours))
    texts = [ours.mode, "reply_start", "tasks"]
    if view == view_in_words(template_of(theirs)) or any(map(_has_own_system, (entry, reference))):
        texts.append("system")
    sampling = any(ours.decoding.get(key) != theirs.decoding.get(key) for key in SAMPLING)
    holds = {
        view: True,
        "other wording": any(ours.template.get(key) != theirs.template.get(key) for key in texts),
        "other weights": ours.revision != theirs.revision,
        "other engine options": ours.options != theirs.options,
        "other sampling": ours.mode == "reason" and (sampling or ours.seeds != theirs.seeds),
    }
    return "; ".join(words for words, applies in holds.items() if applies)
