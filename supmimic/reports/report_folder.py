"""The `report` command: scores every run, and writes the report folder and the viewer."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from supmimic import store
from supmimic._util.progress import say
from supmimic.errors import SupmimicError, joined
from supmimic.reports import (
    conclusions,
    latex,
    methods,
    pages,
    pressure,
    privacy,
    provenance,
    terminal,
)
from supmimic.reports.results import Ranking, Results
from supmimic.reports.tables import make_tables
from supmimic.reports.viewer import write_viewer
from supmimic.stats.bootstrap import Interval
from supmimic.stats.grading import inferred_over
from supmimic.store import Benchmark
from supmimic.store.layout import PAGE
from supmimic.store.manifest import FORMAT_VERSION
from supmimic.tasks import Table

METRIC_COLUMNS = dict.fromkeys(("run", "status", "metric"), pl.String) | dict.fromkeys(
    Interval._fields, pl.Float64
)
TYPESET_THRESHOLDS = {tenth / 10 for tenth in range(11)}


@dataclass(frozen=True, repr=False)
class Report:
    """What `report` wrote."""

    path: Path  # index.html, in the folder that may be published
    viewer: Path | None  # patient by patient: never publish it. A report with `out` has none.
    metrics: pl.DataFrame  # run, status, metric, value, low, high
    findings: list[str]
    _tables: dict[str, Table]
    _summary: terminal.Summary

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
        masks = privacy.MASK, privacy.COVER
        rows = [
            {column: None if cell in masks else cell for column, cell in row.items()}
            for row in self._tables[name].rows
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def print_summary(self) -> None:
        """The ranking, what it means, and what the numbers support."""
        terminal.print_summary(self._summary)


def report(
    bench: str | Path | Benchmark,
    *,
    threshold: float | None = None,
    runs: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    out: str | Path | None = None,
) -> Report:
    """Score the runs, and write a report to publish and a viewer of patients.

    Args:
        bench: The benchmark folder.
        threshold: Also score at this probability of yes, from 0 to 1.
        runs: Only these runs. A * stands for any text.
        labels: Other names to show, by the run's name.
        out: Write the report to this folder, and leave BENCH/report and the viewer as they are.

    Returns:
        The paths of BENCH/report/index.html and BENCH/viewer.html, and the `metrics`.

    Example:
        >>> supmimic.report("bench", runs="coin").metrics["run"][0]
        'coin'
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise SupmimicError(f"The threshold is a probability from 0 to 1, and {threshold} is not.")
    benchmark = store.open_benchmark(bench)
    layout = benchmark.layout
    output = store.Output(layout.report, "report", copies_in=layout.root)
    if is_apart := out is not None and Path(out).resolve() != layout.report.resolve():
        output = store.Output(Path(str(out)), "report", unproven=tuple)
        output.refuse_other_files()  # the folder is called safe to publish
    say(f"Scoring on {benchmark.items.height:,} items")
    results = Results(benchmark, threshold, runs, labels)
    # The viewer is partly polars and compression, which leave the interpreter to the rest.
    with ThreadPoolExecutor(1) as beside:
        viewer = None if is_apart else beside.submit(write_viewer, benchmark, results.stored)
        tables, notices = make_tables(results), conclusions.notices(results)
        verdict = conclusions.verdict(results)
        remarks = [*pressure.findings(results, tables), *conclusions.remarks(results)]
        summary = terminal.Summary(notices, results.measure, tables, verdict, remarks)
        say("Drawing figures and writing pages")
        with output.replaced() as folder:
            _write_report(folder, results, summary)
        if viewer:
            viewer.result()
            pages.link_studies(benchmark)
    metrics = pl.DataFrame(tables["metrics"].rows if "metrics" in tables else [], METRIC_COLUMNS)
    sentences = [*notices, *verdict, *remarks]
    return Report(
        output.folder / PAGE,
        None if is_apart else layout.viewer,
        metrics,
        sentences,
        tables,
        summary,
    )


def _write_report(folder: Path, results: Results, summary: terminal.Summary) -> None:
    # Imported here, so that printing a run's scores does not wait for matplotlib.
    from supmimic.reports import figures

    tables, notices = summary.tables, summary.notices
    store.write_json(folder / "metrics.json", _metrics_json(results))
    (folder / methods.FILE).write_text(methods.methods_text(results), encoding="utf-8")
    latex.write_tables(tables.values(), folder / "tables", notices)
    steps = []
    if table := tables.get("threshold_steps"):
        tenths = [row for row in table.rows if row["threshold"] in TYPESET_THRESHOLDS]
        latex.write_latex(table.model_copy(update={"rows": tenths}), folder / "tables", notices)
        # The slider's curves: for each run, each metric's values from threshold 0 to 1.
        curves = pl.exclude("run", "threshold").cast(pl.Float64).round(5)
        rows = pl.DataFrame(table.rows, infer_schema_length=None)
        rows = rows.select(name for name in rows.columns if rows[name].count())
        steps = rows.group_by("run", maintain_order=True).agg(curves).to_dicts()
    studies, stamp = [], provenance.data_stamp(results.benchmark)
    for name, study in results.studies.items():
        latex.write_tables(study.tables, folder / "studies" / name, notices)
        studies.append((name, study, figures.draw_study(study, folder / "studies" / name, stamp)))
    pages.write_page(
        "report.html",
        folder / PAGE,
        results=results,
        protocol=provenance.file_name(results.benchmark.manifest.protocol),
        topics=joined([f"{count:,} {kind}" for kind, count in results.topics.items()]),
        notices=notices,
        verdict=summary.verdict,
        remarks=summary.remarks,
        tables=tables,
        figures=figures.draw_report(results.entries, tables, folder / "figures", stamp),
        steps=steps,
        matrices=pages.matrices(tables.values()),
        methods=methods.FILE,
        not_run=pages.not_run(study for _, study, _ in studies),
        studies=studies,
    )


def _metrics_json(results: Results) -> dict[str, Any]:
    def plain(scores: dict[str, Interval]) -> dict[str, Any]:
        return {name: interval._asdict() for name, interval in scores.items()}

    return {
        "format_version": FORMAT_VERSION,
        "data_class": results.benchmark.manifest.data_class,
        "fingerprint": results.benchmark.fingerprint,
        "ranked_by": results.metric,
        "intervals_over": _intervals_over(results, results.ranking),
        "runs": {entry.name: plain(entry.scores) for entry in results.every_entry},
        "status": {
            entry.name: {
                "rank": results.ranking.ranks.get(entry),
                "caveats": entry.caveats,
                "doubts": entry.warnings,
                "items": entry.answered,
            }
            | ({"pooled_from": [each.name for each in entry.members]} if entry.members else {})
            | entry.wording_range(results.metric)
            for entry in results.every_entry
        },
        "comparisons": _comparisons(results.ranking),
        "rankings": {
            ranking.metric: {
                "intervals_over": _intervals_over(results, ranking),
                "ranks": {entry.name: rank for entry, rank in ranking.ranks.items()},
                "tied_with": {
                    entry.name: [other.name for other in ranking.tied_with(entry)]
                    for entry in ranking.ranked
                },
                "comparisons": _comparisons(ranking),
            }
            for ranking in results.rankings
        },
        "thresholds": {
            entry.name: {
                rule: {"threshold": threshold, "metrics": plain(scores)}
                for rule, (threshold, scores) in rules.items()
            }
            for entry, rules in results.at_thresholds.items()
        },
    }


def _intervals_over(results: Results, ranking: Ranking) -> str:
    own = (entry.intervals_over(ranking.metric) for entry in ranking.scored)
    return next(own, inferred_over(results.benchmark.items))


def _comparisons(ranking: Ranking) -> list[dict[str, Any]]:
    return [
        {"run": first.name, "against": second.name} | comparison._asdict()
        for (first, second), comparison in ranking.comparisons.items()
    ]
