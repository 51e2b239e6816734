"""A table of the report, and the figures that are drawn from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from supmimic._util.definitions import filled, shipped_words
from supmimic.stats.bootstrap import Estimate, Interval, cells
from supmimic.stats.grading import GradedAnswers
from supmimic.store.studies import Cell, StudyTable

Row = dict[str, Cell]


class Scored(NamedTuple):
    """A run, with its answers to one task, or to the core's."""

    label: str
    graded: GradedAnswers
    estimates: dict[str, Estimate]
    scores: dict[str, Interval]


class Series(NamedTuple):
    """A column to draw, with its interval if it has one."""

    column: str
    name: str = ""  # in the legend; by default the column's heading
    where: Mapping[str, Cell] = {}  # only the rows that have these cells


class Panel(NamedTuple):
    """It is left out if none of its series has a value."""

    title: str  # by default the heading of its first column
    series: Sequence[Series]
    chance: float | None = None  # drawn as a dotted line
    stacked: bool = False  # among dots, for shares that add up to 1


class Plot(NamedTuple):
    """Panels side by side. The table needs a column `run`."""

    kind: Literal["dots", "points", "curve", "steps", "heat", "ranking", "matrix"]
    panels: Sequence[Panel]
    x: str = "run"  # the column that the values are drawn against
    x_label: str = ""
    y_label: str = ""
    about: str = ""  # how to read it
    name: str = ""  # of its files; by default the table's
    title: str = ""  # by default the table's
    shares: bool = True  # whether the axis of the values runs from 0 to 1
    diagonal: bool = False
    log: bool = False  # of `x`
    colours: str = "PuOr"  # of a heat map, by matplotlib's name
    lines: Mapping[float, str] = {}  # upright and named, at these values of `x`
    marks: Mapping[str, float | None] = {}  # by run, the value of `x` at which its curve has one


class Table(StudyTable):
    """Aggregates only, since the report may be published."""

    section: str = ""  # "tasks", "bias", "probabilities" or "breakdowns"; by default its task's
    plots: Sequence[Plot] = ()
    points: bool = False  # too long to read, so only drawn, and saved as CSV
    # By column, a group and a short heading under it. LaTeX then sets one line for each row.
    spans: Mapping[str, tuple[str, str]] = {}


def described(key: str, rows: Sequence[Any], *plots: Plot, more: str = "", **given: Any) -> Table:
    """As `study_table`, but from eval/tables.toml and with figures. `more` ends the caption."""
    words = filled(shipped_words("tables")[key], **given)
    about = words.pop("about", [""] * len(plots))
    drawn = [plot._replace(about=text) for plot, text in zip(plots, about, strict=True)]
    words["caption"] = words.get("caption", "") + more
    return Table.model_validate({"name": key, "rows": rows, "plots": drawn} | words | given)


def per_run(runs: Sequence[Scored], *metrics: str) -> list[Row]:
    """The rows of a table of these metrics, with their intervals."""
    return [{"run": run.label, **cells(run.scores, metrics)} for run in runs]


def panels_of(*columns: str, chance: float | None = None) -> list[Panel]:
    """A panel for each column."""
    return [Panel("", [Series(column)], chance) for column in columns]
