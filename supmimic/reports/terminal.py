"""Results as tables on standard output."""

import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl
from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table

from supmimic.errors import joined, printable
from supmimic.reports.display import blocks, cell_text, columns, interval_text, key_count
from supmimic.reports.results import TIES, Entry
from supmimic.stats.grading import inferred_over
from supmimic.store import Run, Study, StudyTable
from supmimic.tasks import Measure, metrics_for
from supmimic.tasks import Table as ReportTable

LOG_WIDTH = 120
WIDEST_TEXT = 44
MOST_ROWS = 40
GAP = 3  # between two columns

Texts = tuple[str, list[str], bool]  # a column's heading, its cells, and whether they align right


class Summary(NamedTuple):
    """What the terminal shows of a report."""

    notices: list[str]
    measure: Measure  # that ranks the runs
    tables: Mapping[str, ReportTable]
    verdict: list[str]
    remarks: list[str]


def print_summary(summary: Summary) -> None:
    """The first screen tells a newcomer what the headline, its interval and chance mean."""
    console, measure = _console(), summary.measure
    for notice in summary.notices:
        console.print(printable(notice))
    if board := summary.tables.get("leaderboard"):
        console.print(printable(f"{measure.heading}: {measure.meaning}"), end="\n\n")
        _print_ranks(console, board)
    console.print(printable(" ".join(summary.verdict)))
    if board and any(row["ties"] for row in board.rows):
        console.print(TIES, style="dim")
    console.print()
    for table in summary.tables.values():
        if table.section == "leaderboard" and table.name.startswith("ranks_"):
            _print_ranks(console, table)
    if hard_sets := summary.tables.get("hard_sets"):
        print_table(hard_sets)
    for remark in summary.remarks:
        console.print(printable(remark))


def _print_ranks(console: Console, table: StudyTable) -> None:
    """The rank, the run, its score, its ties and its wordings, of the runs that have a score."""
    rows = [
        {name: row[name] for at, name in enumerate(row) if at < 6 or name.endswith("_wording")}
        for row in table.rows
    ]
    scored = [row for row in rows if list(row.values())[2] is not None]
    _print_rows(console, table.model_copy(update={"rows": scored or rows}))


def print_scores(runs: Sequence[Run]) -> None:
    """The main metrics of each run, with their intervals."""
    if not runs:
        return
    shown, entries = metrics_for("terminal", pl.concat(r.items.select("task") for r in runs)), []
    for entry in map(Entry, runs):
        if any(entry.scores[name].value is not None for name in shown):
            entries.append(entry)
        else:
            _console().print(printable(f"{entry.label} has no scores."))
    if not (shown := [m for m in shown if any(e.scores[m].value is not None for e in entries)]):
        return
    cells = {"Metric": shown}
    for entry in entries:
        scores = [entry.scores[name] for name in shown]
        texts = [f"{cell_text(value)} {interval_text(low, high)}" for value, low, high in scores]
        cells[f"{entry.label}\n{entry.answered:,} items"] = texts
    _print_columns(_console(), [(name, texts, False) for name, texts in cells.items()], keys=1)
    over = inferred_over(runs[0].items)
    if own := [m for m in shown if any(e.intervals_over(m) != over for e in entries)]:
        over = "patients" if own == shown else f"patients for {joined(own)}, and else over {over}"
    _console().print(f"Brackets hold 95% intervals over {over}.", style="dim")


def print_study(study: Study) -> None:
    """A study's notes and tables. Long tables are cut: its page has them whole."""
    console = _console()
    console.print(printable(study.title), style="bold")
    for note in study.notes:
        console.print(printable(note))
    for table in study.tables:
        console.print()
        print_table(table)


def print_table(table: StudyTable, whole: bool = False) -> None:
    console = _console()
    console.print(printable(table.title), style="bold")
    if table.caption:
        console.print(printable(table.caption), style="dim")
    _print_rows(console, table, len(table.rows) if whole else MOST_ROWS)


def _print_rows(console: Console, table: StudyTable, most: int = MOST_ROWS) -> None:
    shown = columns(table)
    if not shown:
        console.print("None.")
        return
    texts = [
        (each.heading, [f"{c.text} {c.detail}".strip() for c in each.cells[:most]], each.numeric)
        for each in shown
    ]
    _print_columns(console, texts, key_count(shown))
    if len(table.rows) > most:
        console.print(f"... and {len(table.rows) - most:,} more rows.", style="dim")


def _print_columns(console: Console, shown: list[Texts], keys: int) -> None:
    shown = [(printable(name), list(map(printable, cells)), right) for name, cells, right in shown]
    longest = (max(1, *map(len, [*name.split(), *cells])) for name, cells, _ in shown)
    widths = [min(WIDEST_TEXT, each) for each in longest]
    for block in blocks([width + GAP for width in widths], keys, console.width + GAP):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for place in block:
            name, _, right = shown[place]
            justify: JustifyMethod = "right" if right else "left"
            table.add_column(name, justify=justify, max_width=widths[place], overflow="fold")
        for row in zip(*(shown[place][1] for place in block), strict=True):
            table.add_row(*row)
        console.print(table)
        console.print()


def _console() -> Console:
    # Past the command line's filter, which would spell out the codes for bold and dim.
    stream = getattr(sys.stdout, "unfiltered", None)
    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH
    return console
