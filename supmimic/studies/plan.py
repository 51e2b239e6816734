"""`plan`: how large a benchmark must be to show a gap between two models, and what that costs."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean, median

import polars as pl

from supmimic import tasks
from supmimic._util.progress import say
from supmimic.engines import Model
from supmimic.errors import SupmimicError, joined
from supmimic.prompts import Prompter, Template, template_of
from supmimic.reports.resolution import GAP_PER_HALF_WIDTH, POWER, typical_runs
from supmimic.reports.results import Entry, Results
from supmimic.runs import baselines, scores
from supmimic.runs.evaluation import open_solver
from supmimic.runs.solvers import CHARACTERS_PER_TOKEN, answer_table
from supmimic.stats.grading import grade
from supmimic.store import Benchmark, Study, open_benchmark, study_table
from supmimic.store.schemas import with_optional_columns
from supmimic.tasks import Row, Task

SIZES_SHOWN = (1, 2, 5, 10, 20, 50, 100, 200)
RECORDS_MEASURED = 100
# What one more question about a record adds: the name, and in mode score the end of the prompt.
QUESTION_TOKENS = {"score": 17, "likelihood": 5}


def plan(
    bench: str | Path | Benchmark, *, gap: float = 0.03, runs: str | Sequence[str] | None = None
) -> Study:
    """Forecast the patients, tokens and time that it takes to show a gap between two models.

    It goes by the runs so far, even limited ones. Without two, it fits baselines in their place.
    It asks no model, and writes nothing.

    Args:
        bench: The benchmark folder.
        gap: The true difference in the headline that a paired test should find.
        runs: Go by this run, or by those that fit a pattern such as qwen*. Default: all.

    Returns:
        The study, whose table `sizes` has the forecast, and `time` that for each model.

    Example:
        >>> small = {"tasks": "grid", "diagnoses.count": 3, "ranking.trees": 2}
        >>> built = supmimic.build("source", "grid", overrides=small)
        >>> gaps = [row["gap"] for row in supmimic.plan(built, gap=0.05).table("sizes")]
        >>> gaps == sorted(gaps, reverse=True)
        True
    """
    benchmark = open_benchmark(bench)
    if not 0 < gap < 0.5:
        raise SupmimicError("--gap must be above 0 and below 0.5. Write 3 points as 0.03.")
    task = next((each for each in tasks.tasks_in(benchmark.items) if each.size_setting), None)
    if not task:
        names = [*benchmark.settings.tasks, *(t.name for t in tasks.TASKS if t.size_setting)]
        raise SupmimicError(
            f"{benchmark.path} has no task whose size decides its resolution. Build it with "
            f"--set tasks={','.join(dict.fromkeys(names))}. Its report says what gap it can show."
        )
    entries = Results(benchmark, runs=runs).entries
    typical = typical_runs(entries, str(task.headline))
    answers = {entry.name: entry.answers for entry in typical}
    answers |= _fitted(benchmark, task, [entry.info.model for entry in typical])

    sizes = task.sizes(benchmark).with_columns(
        gap=pl.col("variance").sqrt() * _gap_at_unit_variance(benchmark, task, answers),
        tokens=_tokens(benchmark, None, "score").round_sig_figs(2).round().cast(pl.Int64),
    )
    built, size = benchmark.settings.flat()[task.size_setting], pl.col("size")
    # A larger size adds nothing once every positive is drawn.
    sizes = sizes.filter(pl.col("items").is_first_distinct() | (size == built))
    now, enough = sizes.filter(size=built).row(0, named=True), sizes.filter(pl.col("gap") <= gap)
    needed = (enough.head(1) if enough.height else sizes.tail(1)).row(0, named=True)
    shown = sizes.filter(size.is_in([*SIZES_SHOWN, built, needed["size"]]))
    measure = tasks.measures()[str(task.headline)].heading.lower()
    cost = (
        f"{needed['patients']:,} patients, {needed['items']:,} questions and about "
        f"{needed['tokens']:,} computed tokens for each model"
    )
    if not enough.height:
        advice = f"No size shows {gap:g}. The largest shows {needed['gap']:.3f}, with {cost}."
    elif needed["size"] <= built:
        advice = (
            f"That is enough for {gap:g}, which takes {cost}: evaluate with --tasks {task.name} "
            f"--limit {needed['items']}. Limited runs are compared, but get no rank."
        )
    else:
        advice = (
            f"To show {gap:g}, it takes {cost}: build again, adding --set {task.size_setting}="
            f"{needed['size']}, and evaluate again. The replies so far are reused."
        )
    notes = [
        f"This benchmark can show a gap of {now['gap']:.3f} in {measure}.",
        advice,
        f"A gap is shown if the paired test of two runs finds it in {POWER:.0%} of studies. The "
        f"forecast goes by {joined(list(answers))}. Models that are nearer to chance, or less "
        "alike, need more.",
    ]
    shown = shown.drop("variance").rename({"size": task.size_setting})
    times = (row for entry in entries for row in _time(benchmark, entry, needed))
    tables = [
        study_table("sizes", shown, task=task.name),
        study_table("time", times, setting=task.size_setting, size=needed["size"]),
    ]
    return Study(title="Plan", fingerprint=benchmark.fingerprint, notes=notes, tables=tables)


def _fitted(
    benchmark: Benchmark, task: Task, models: list[str]
) -> Iterator[tuple[str, pl.DataFrame]]:
    """The answers of as many baselines as make two runs with those of `models`."""
    unused = [name for name in (baselines.LOGISTIC, baselines.FOREST) if name not in models]
    for name in unused[: max(0, 2 - len(models))]:
        say(f"Fitting {name}, since the forecast needs two runs.")
        solver = open_solver(benchmark, Model(name))
        attempts = solver.attempts(benchmark.items.filter(task.asked))
        yield name, answer_table(next(solver.answer(attempts, benchmark.layout.journal)))


def _gap_at_unit_variance(
    benchmark: Benchmark, task: Task, answers: dict[str, pl.DataFrame]
) -> float:
    """The median over every two runs, each on the items that both answered."""
    items, found = benchmark.items.filter(task.asked), []
    for pair in combinations(answers.values(), 2):
        both = grade(items, *pair)
        _, low, high, _ = scores.difference(*(scores.estimate(g, str(task.headline)) for g in both))
        if low is not None and high is not None and low < high:
            found.append((high - low) / 2 / task.variance(both[0].answers) ** 0.5)
    if not found:
        raise SupmimicError(
            "No two runs differ on enough common items for a forecast. Evaluate two models, with "
            f"--tasks {task.name} and a --limit of 1000 or more."
        )
    return median(found) * GAP_PER_HALF_WIDTH


def _tokens(benchmark: Benchmark, template: Template | None, mode: str) -> pl.Expr:
    """Those that are computed, from the columns `patients` and `items`."""
    prompter = Prompter(benchmark, template, mode)
    stays = benchmark.items["stay_id"].unique().sort()
    measured = stays.gather_every(max(1, len(stays) // RECORDS_MEASURED))
    record = fmean(len(prompter.record(stay)) for stay in measured) / CHARACTERS_PER_TOKEN
    return pl.col("patients") * record + pl.col("items") * QUESTION_TOKENS[mode]


def _time(benchmark: Benchmark, entry: Entry, needed: Row) -> Iterator[Row]:
    """Nothing for a run that read no prompt here, or spent its time on writing."""
    info = entry.info
    if not (info.template and info.seconds and entry.answered) or info.mode not in QUESTION_TOKENS:
        return
    asked = with_optional_columns(entry.run.items.join(entry.answers, on="item_id", how="semi"))
    record = "stay_id", "other_stay_id", "edits"
    done = {"patients": asked.n_unique(record), "items": asked.n_unique([*record, "diagnosis_id"])}
    both = pl.DataFrame([done, {key: needed[key] for key in done}])
    so_far, then = both.select(_tokens(benchmark, template_of(info), info.mode)).to_series()
    computed = info.tokens.get("computed")
    yield {
        "run": entry.name,
        "tokens": int(round(computed * then / so_far, -3)) if computed else None,
        "minutes": math.ceil(info.seconds / 60 * then / so_far),
    }
