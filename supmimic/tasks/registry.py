"""Every task, and which of them a protocol or a table of items has."""

from collections.abc import Iterable

import polars as pl

from supmimic.errors import SupmimicError, did_you_mean
from supmimic.settings import Settings
from supmimic.tasks.choice import CHOICE
from supmimic.tasks.comparison import COMPARISON
from supmimic.tasks.contrast import CONTRAST
from supmimic.tasks.counterfactual import COUNTERFACTUAL
from supmimic.tasks.differential import DIFFERENTIAL
from supmimic.tasks.grid import GRID
from supmimic.tasks.suite import CORE
from supmimic.tasks.task import Measure, Scorer, SharedTable, Task
from supmimic.tasks.workup import WORKUP

TASKS: list[Task] = [*CORE.tasks, GRID, CHOICE, WORKUP, DIFFERENTIAL, COMPARISON]
TASKS += [COUNTERFACTUAL, CONTRAST]


def task_named(name: str) -> Task:
    known = {task.name: task for task in TASKS}
    if name not in known:
        raise SupmimicError(
            f"There is no task '{name}'.{did_you_mean(name, known)} Tasks: {', '.join(known)}. "
            "For one of your own, name its file with --plugin, or in the setting plugins."
        )
    return known[name]


def tasks_to_mine(settings: Settings) -> list[Task]:
    return _in_order(settings.tasks)


def tasks_in(items: pl.DataFrame) -> list[Task]:
    return _in_order(items["task"].unique())


def tasks_without_items(settings: Settings, items: pl.DataFrame) -> list[Task]:
    """Those of the protocol that the source could not support."""
    asked = set(items["task"].unique())
    unwanted = [task for task in CORE.tasks if not task.wanted(settings)]  # the control, in `paper`
    return [t for t in tasks_to_mine(settings) if t.name not in asked and t not in unwanted]


def scored_tasks(items: pl.DataFrame) -> list[Task]:
    """The core tasks, whose metrics every run has, and any other that `items` ask."""
    return [*CORE.tasks, *(task for task in tasks_in(items) if task not in CORE.tasks)]


def task_order(items: pl.DataFrame) -> pl.Expr:
    """Each row's task as its place among the `scored_tasks`."""
    names = [task.name for task in scored_tasks(items)]
    return pl.col("task").cast(pl.Enum(names)).to_physical().cast(pl.Int64)


def scorers_in(items: pl.DataFrame) -> list[Scorer]:
    """The core suite, if `items` ask any of its tasks, and then each other task that they ask."""
    return list(dict.fromkeys(map(scorer_of, tasks_in(items))))


def shown_tasks(items: pl.DataFrame) -> list[Task]:
    """The tasks that a table lists. A suite's stand together, asked or not."""
    return scored_tasks(items) if CORE in scorers_in(items) else tasks_in(items)


def single_yes_or_no(items: pl.DataFrame) -> pl.Expr:
    """Whether an item is of a task whose every item is one question, answered yes or no."""
    others = [task.name for task in tasks_in(items) if task.has_follow_ups]
    others += items.filter(pl.col("label").is_null())["task"].unique().to_list()
    return ~pl.col("task").is_in(others)


def ranking_metric(items: pl.DataFrame) -> str:
    """A task's own headline, or the core tasks', or else the accuracy of the last task asked."""
    tasks = tasks_in(items)
    if own := next((task.headline for task in tasks if task.headline), None):
        return own
    return tasks[-1].case_accuracy if tasks and not CORE.is_whole(items) else CORE.headline(items)


def lead_metrics(items: pl.DataFrame) -> dict[str, list[Task]]:
    """Each metric that may rank runs, with the tasks that it rests on. `ranking_metric` is first.

    Single core tasks come last, for a run that lacks the others.
    """
    first, asked = ranking_metric(items), tasks_in(items)
    core: list[Task] = [task for task in asked if task in CORE.tasks]
    found = {
        first if first in task.measures() else task.headline or next(iter(task.measures())): [task]
        for task in asked
        if task not in core
    }
    found |= {CORE.headline(items): core} if CORE.is_whole(items) else {}
    found |= {task.case_accuracy: [task] for task in core}
    return {first: core} | found


def scorer_of(task: Task) -> Scorer:
    return CORE if task in CORE.tasks else task


def measures() -> dict[str, Measure]:
    """The words for every metric."""
    return {key: each for scorer in (CORE, *TASKS) for key, each in scorer.measures().items()}


def metrics_for(table: SharedTable, items: pl.DataFrame) -> list[str]:
    """The metrics of a shared table, the core's last. If no task names any, their lead metrics."""
    scorers = sorted(scorers_in(items), key=lambda scorer: scorer is CORE)
    named = [metric for scorer in scorers for metric in scorer.metrics_for(table, items)]
    return named or [next(iter(task.measures())) for task in tasks_in(items)]


def _in_order(names: Iterable[str]) -> list[Task]:
    named = [task_named(name) for name in names]
    return [task for task in TASKS if task in named]
