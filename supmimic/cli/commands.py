"""The commands in the order of the help, and what each prints of its function's result.

A docstring here is the command's line in `supmimic --help`. Imports are late, to keep that quick.
"""

import shlex
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace as Given  # the function's arguments
from typing import Any, NamedTuple

import typer

import supmimic

Show = Callable[[Any, Given], None]


class Command(NamedTuple):
    arguments: tuple[str, ...]  # the names of the function's first parameters, which get no flag
    show: Show


COMMANDS: dict[str, Command] = {}
GROUPS = {
    "runs": "List, rename, delete, restore or copy runs.",
    "import": "Bring in answers made elsewhere, or a benchmark from other data.",
    "cases": "Make open-ended cases, and grade a model on them.",
}


def command(name: str, *arguments: str) -> Callable[[Show], Show]:
    def add(show: Show) -> Show:
        COMMANDS[name] = Command(arguments, show)
        return show

    return add


@command("demo")
def _demo(benchmark: Any, given: Given) -> None:
    """Try everything in a few minutes: build, evaluate a small model, report."""


@command("extract", "SOURCE")
def _extract(benchmark: Any, given: Given) -> None:
    """Extract the cohort, its first-day features and its labels."""
    _build(benchmark, given)


@command("build", "SOURCE")
def _build(benchmark: Any, given: Given) -> None:
    """Extract, select diagnoses, rank features and mine pairs. Unchanged stages are reused."""
    from supmimic.benchmark import summary

    print(summary(benchmark))


@command("doctor", "[SOURCE]")
def _doctor(checks: Any, given: Given) -> None:
    """Check a source, memory, disk, engines and GPUs, and try a model."""
    for check in checks:
        print(f"{check.status:<9}{check.subject:<11}{check.detail}")
    if any(check.status == "problem" for check in checks):
        raise typer.Exit(1)


@command("fetch-demo")
def _fetch_demo(folder: Path, given: Given) -> None:
    """Download the open 100-patient MIMIC-IV demo and verify its checksums."""
    print(f"Wrote {folder}: the MIMIC-IV demo (ODbL).")


@command("simulate")
def _simulate(folder: Path, given: Given) -> None:
    """Write simulated patients in the layout of MIMIC-IV."""
    print(f"Wrote {folder}: {given.patients:,} simulated patients.")


@command("show", "BENCH", "ITEM_ID")
def _show(prompt: str, given: Given) -> None:
    """Print the exact prompt of one item."""
    print(prompt)


@command("evaluate", "BENCH")
def _evaluate(run: Any, given: Given) -> None:
    """Ask a model, and store its answers as a run. The same command resumes it."""
    if given.dry_run:
        print(f"Items: {run.info.items:,}")
        for kind, count in run.info.tokens.items():
            print(f"{kind.replace('_', ' ').capitalize()} tokens: {count:,}")
        print("Nothing was asked or written.")
        return
    _print_scores(run)
    planned = run.info.items * run.info.repeats
    state = f"partial, {run.answers.height:,} of " if run.partial else ""
    print(f"Wrote {Path(given.bench, 'runs', run.name)} ({state}{planned:,} answers).")


@command("run", "FILE")
def _run(experiment: Any, given: Given) -> None:
    """Ask a grid of models, modes and templates, and report. The same command resumes it."""
    experiment.print_summary()
    if experiment.report:
        _print_files(experiment.report)
    if given.dry_run:
        print("Nothing was asked or written.")
    if failures := experiment.failures:
        count = experiment.table.height
        print(f"{len(failures)} of {count} runs failed. The same command tries them again.")
        raise typer.Exit(1)


@command("report", "BENCH")
def _report(report: Any, given: Given) -> None:
    """Score the runs, and write a report to publish and a viewer of patients."""
    report.print_summary()
    _print_files(report)
    if given.runs and not given.out:
        print("They show only the selected runs. With --out, a selection goes beside the whole.")


@command("compare", "BENCH...")
def _compare(study: Any, given: Given) -> None:
    """Print the paired differences of runs, also pooled over benchmarks. Nothing is written."""
    from supmimic.reports.terminal import print_table

    print_table(study.tables[0], whole=True)
    print(*study.notes, sep="\n", end="\n" * bool(study.notes))


@command("runs list", "BENCH")
def _runs_list(runs: Any, given: Given) -> None:
    """List the runs, with their models and how far they are."""
    from supmimic.reports.terminal import print_table
    from supmimic.store import StudyTable

    print_table(StudyTable(name="runs", title=given.bench, rows=runs.to_dicts()), whole=True)


@command("runs rename", "BENCH", "RUN", "NAME")
def _runs_rename(name: str, given: Given) -> None:
    """Give a run another name."""
    print(f"It is now '{name}'. To go on with it, give `supmimic evaluate` that --name.")


@command("runs delete", "BENCH", "RUN...")
def _runs_delete(names: list[str], given: Given) -> None:
    """Put runs aside, so that `runs restore` can bring them back."""
    undo = shlex.join(["supmimic", "runs", "restore", given.bench, *names])
    print(
        f"Moved to {Path(given.bench, 'deleted-runs')}: {', '.join(names)}. To undo that:\n  {undo}"
    )


@command("runs restore", "BENCH", "RUN...")
def _runs_restore(names: list[str], given: Given) -> None:
    """Bring deleted runs back."""
    print(f"Restored: {', '.join(names)}.")


@command("runs copy", "SOURCE", "BENCH")
def _runs_copy(names: list[str], given: Given) -> None:
    """Copy runs from another folder of the same benchmark."""
    print(f"Copied: {', '.join(names) or 'nothing'}.")


@command("sweep", "BENCH")
def _sweep(study: Any, given: Given) -> None:
    """Vary settings, and see how the pairs and a model's scores change."""
    _print_study(study.model_copy(update={"tables": [t for t in study.tables if t.panels]}))
    page = Path(given.bench, "studies", given.name, "index.html")
    print("Nothing was asked, and no study stored." if given.dry_run else f"Wrote {page}")


@command("explain", "BENCH")
def _explain(study: Any, given: Given) -> None:
    """Hide or swap each panel, and see which evidence a model uses for a diagnosis."""
    _print_study(study)
    page = Path(given.bench, "studies", study.name, "index.html")
    print("Nothing was asked, and no study stored." if given.dry_run else f"Wrote {page}")


@command("plan", "BENCH")
def _plan(study: Any, given: Given) -> None:
    """Forecast the patients, tokens and time that it takes to show a gap between two models."""
    _print_study(study.model_copy(update={"tables": [t for t in study.tables if t.rows]}))


@command("audit", "BENCH")
def _audit(study: Any, given: Given) -> None:
    """Check for label faults and shortcuts, and that the items are answerable and stable."""
    from supmimic.studies import audit

    _print_study(audit.summary(study))
    print(
        f"Wrote {Path(given.bench, 'studies', audit.NAME)}. "
        f"`supmimic report {given.bench}` shows it, with a row for each diagnosis."
    )


@command("review", "BENCH", "[RETURNED]...")
def _review(review: Any, given: Given) -> None:
    """Write blinded sheets for clinicians, or read them back and report agreement."""
    if review.study:
        _print_study(review.study)
    print(f"Wrote {' and '.join(map(str, review.files))}.")
    if not review.study:
        print(f"Give each reviewer a copy, then run `supmimic review {given.target} RETURNED...`.")


@command("export", "BENCH")
def _export(folder: Path, given: Given) -> None:
    """Write the benchmark for another tool, or a recipe for another lab."""
    from supmimic.interop.exports import next_step

    print(f"Wrote {folder}. Use it with:\n  {next_step(given.format, folder)}")


@command("verify", "BENCH", "RECIPE")
def _verify(verification: Any, given: Given) -> None:
    """Check that a build is another lab's benchmark, or name the first stage that differs."""
    print(verification)
    raise typer.Exit(0 if verification.same else 1)


@command("import answers", "BENCH", "FILE")
def _import_answers(run: Any, given: Given) -> None:
    """Store answers that were made elsewhere as a run."""
    _print_scores(run)
    answered = run.answers["item_id"].n_unique()
    print(f"Wrote run '{run.name}' of {given.bench}: {answered:,} of {run.info.items:,} items.")


@command("import benchmark", "SOURCE")
def _import_benchmark(benchmark: Any, given: Given) -> None:
    """Take the authors' benchmark as it is, or mine one from your own features and labels."""
    _build(benchmark, given)


@command("mistakes", "BENCH")
def _mistakes(study: Any, given: Given) -> None:
    """Sort wrong answers into failure modes, and write a hard set."""
    _print_study(study)
    folder, hard = Path(given.bench, "studies", given.name), study.table("hard_set")[-1]
    print(f"Wrote {folder}: index.html, and a hard set of {hard['hard_set_items']:,} items.")
    if hard["hard_set_items"]:
        print(f"To ask it, give `supmimic evaluate` the option --items {given.name}")


@command("probe", "FOLDER")
def _probe(study: Any, given: Given) -> None:
    """Rerun with a prompt patch: what does it mend, and what does it break?"""
    from supmimic.studies.probe import patch_text, results_folder

    _print_study(study)
    folder = results_folder(Path(given.folder), patch_text(given.patch), given.run, given.name)
    print(f"Wrote {folder / 'index.html'}")


@command("cases generate")
def _cases_generate(path: Path, given: Given) -> None:
    """Make seeded cases from a disease's ground truth."""
    print(f"Wrote {path} ({given.count:,} cases).")


@command("cases grade", "FILE")
def _cases_grade(study: Any, given: Given) -> None:
    """Ask a model each case, and judge each criterion. The same command resumes."""
    _print_study(study)
    print(f"Wrote {Path(given.out, 'index.html')} and {Path(given.out, 'verdicts.parquet')}.")


@command("cases mine")
def _cases_mine(study: Any, given: Given) -> None:
    """Turn a model's mistakes in simulated conversations into cases. The same command resumes."""
    _print_study(study)
    out, kept = Path(given.out), study.table("funnel")[-1]["count"]
    print(f"Wrote {out / 'index.html'} and {out / 'cases.jsonl'} ({kept:,} cases).")


def _print_study(study: "supmimic.Study") -> None:
    from supmimic.reports import print_study

    print_study(study)


def _print_scores(run: "supmimic.Run") -> None:
    from supmimic.reports import print_scores

    print_scores([run])


def _print_files(report: Any) -> None:
    print(f"\nWrote {report.path}, with its figures and tables: aggregates, safe to publish.")
    print(f"Wrote {report.methods}: a methods paragraph to edit.")
    if report.viewer:
        print(f"Wrote {report.viewer}: patient records, not to be shared.")
