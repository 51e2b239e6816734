"""The `report` command: scores every run, and writes the report folder and the viewer."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from supmimic._util.plain_text import printable
from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.reports import conclusions, exports, methods, privacy
from supmimic.reports.entries import Entry
from supmimic.reports.metrics_file import metrics_json, tidy_metrics
from supmimic.reports.pages import write_page
from supmimic.reports.results import Results
from supmimic.reports.selection import Selection
from supmimic.reports.study_kinds import not_run
from supmimic.reports.tables import make_tables
from supmimic.reports.tables.provenance import file_name
from supmimic.reports.terminal import print_entries, print_table
from supmimic.reports.viewer import write_viewer
from supmimic.store import (
    Benchmark,
    Output,
    Study,
    StudyTable,
    format_one,
    load_studies,
    open_benchmark,
    write_json,
)
from supmimic.store.layout import PAGE

POINTS = ("curves", "reliability", "threshold_steps", "metrics")  # too long to typeset
TYPESET_THRESHOLDS = {tenth / 10 for tenth in range(11)}


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` wrote."""

    path: Path  # index.html, in the folder that may be published
    viewer: Path  # patient by patient: never publish it
    metrics: pl.DataFrame  # run, status, metric, value, low, high
    findings: list[str]
    _tables: dict[str, StudyTable]
    _entries: list[Entry]

    def __repr__(self) -> str:
        return f"Report({str(self.path)!r})"

    @property
    def methods(self) -> Path:
        """A methods paragraph with this benchmark's counts, settings and citations."""
        return self.path.with_name(methods.FILE)

    def table(self, name: str) -> pl.DataFrame:
        """A table of the report, by the name of its CSV file. A masked count is null."""
        if name not in self._tables:
            raise SupmimicError(
                f"The report has no table '{name}'. It has: {', '.join(self._tables)}."
            )
        rows = [
            {
                column: None if cell in (privacy.MASK, privacy.COVER) else cell
                for column, cell in row.items()
            }
            for row in self._tables[name].rows
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def print_summary(self) -> None:
        """The main metrics of every run, the ranking, and what the numbers support."""
        if board := self._tables.get("leaderboard"):
            print_entries(self._entries)
            # The rank, the run, and the ranking metric with its bounds.
            rows = [dict(list(row.items())[:5]) for row in board.rows]
            print_table(board.model_copy(update={"rows": rows}))
        if hard_sets := self._tables.get("hard_sets"):
            print_table(hard_sets)
        print(*map(printable, self.findings), sep="\n")


def report(
    bench: str | Path | Benchmark,
    *,
    threshold: float | None = None,
    runs: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Report:
    """Scores every run of a benchmark, and writes BENCH/report/ and BENCH/viewer.html.

    Every metric is also given at `threshold`: yes when `p_yes` is at least that. `runs` selects
    runs by name, where * stands for any text, and `labels` gives runs other names to show.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise SupmimicError(f"The threshold is a probability from 0 to 1, and {threshold} is not.")
    benchmark = open_benchmark(bench)
    results = Results(benchmark, threshold, Selection.of(runs, labels))
    shown = results.shown
    say(f"Scoring on {benchmark.items.height:,} items")
    tables, metrics = make_tables(results), tidy_metrics(results)
    studies = {
        name: privacy.publishable(results.selection.in_study(study, shown), results.restricted)
        for name, study in load_studies(benchmark).items()
    }
    say("Drawing figures and writing pages")
    layout = benchmark.layout
    # The viewer is mostly polars and compression, which leave the interpreter to matplotlib.
    with ThreadPoolExecutor(1) as beside:
        viewer = beside.submit(_replace_viewer, results)
        _replace_report(results, tables, metrics, studies)
        viewer.result()
    sentences = [*conclusions.notices(results), *conclusions.findings(results)]
    return Report(layout.report / PAGE, layout.viewer, metrics, sentences, tables, results.entries)


def _replace_report(
    results: Results,
    tables: dict[str, StudyTable],
    metrics: pl.DataFrame,
    studies: dict[str, Study],
) -> None:
    layout = results.benchmark.layout
    presumed = partial(format_one.report_files, layout.report)
    with Output(layout.report, "report", presumed, copies_in=layout.root).replaced() as folder:
        write_json(folder / "metrics.json", metrics_json(results))
        (folder / methods.FILE).write_text(methods.methods_text(results), encoding="utf-8")
        everything = StudyTable(name="metrics", title="Every metric", rows=metrics.to_dicts())
        _write_tables(folder / "tables", [*tables.values(), everything], results)
        for name, study in studies.items():
            _write_tables(folder / "studies" / name, study.tables, results)
        _write_index(folder, results, tables, studies)


def _replace_viewer(results: Results) -> None:
    layout = results.benchmark.layout
    presumed = partial(format_one.viewer_files, layout.viewer)
    with Output(layout.root, "viewer", presumed).replaced() as folder:
        write_viewer(results.benchmark, results.every_entry, folder / layout.viewer.name)


def _write_tables(folder: Path, tables: list[StudyTable], results: Results) -> None:
    folder.mkdir(parents=True)
    notices = conclusions.notices(results)
    exports.write_tables([each for each in tables if each.name not in POINTS], folder, notices)
    for table in tables:
        if table.rows and table.name in POINTS:
            exports.write_csv(table, folder)
        if table.name == "threshold_steps":
            rows = [row for row in table.rows if row["threshold"] in TYPESET_THRESHOLDS]
            exports.write_latex(table.model_copy(update={"rows": rows}), folder, notices)


def _write_index(
    folder: Path, results: Results, tables: dict[str, StudyTable], studies: dict[str, Study]
) -> None:
    # Imported here, so that printing a run's scores does not wait for matplotlib.
    from supmimic.reports.figures import draw_report, draw_study

    benchmark = results.benchmark
    write_page(
        "report.html",
        folder / PAGE,
        results=results,
        protocol=file_name(benchmark.manifest.protocol),
        subjects=_subjects(benchmark),
        notices=conclusions.notices(results),
        findings=conclusions.findings(results),
        tables=tables,
        figures=draw_report(results, tables, folder / "figures"),
        steps=_steps(tables),
        methods=methods.FILE,
        not_run=not_run(studies.values()),
        studies=[
            (name, study, draw_study(study, folder / "studies" / name, results.stamp))
            for name, study in studies.items()
        ],
    )


def _subjects(benchmark: Benchmark) -> str:
    asked = set(benchmark.items["diagnosis_id"].unique())
    others = len(asked - set(benchmark.diagnoses["diagnosis_id"]))
    counts = {"diagnoses": len(asked) - others, "findings": others}
    return " and ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)


def _steps(tables: dict[str, StudyTable]) -> list[dict[str, Any]]:
    """The slider's curves: for each run, each metric's values from threshold 0 to 1."""
    if "threshold_steps" not in tables:
        return []
    steps = pl.DataFrame(tables["threshold_steps"].rows, infer_schema_length=None)
    values = pl.exclude("run", "threshold").cast(pl.Float64).round(5)
    return steps.group_by("run", maintain_order=True).agg(values).to_dicts()
