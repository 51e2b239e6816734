"""`runs`: list, rename, delete, restore and copy the runs of a benchmark. None is ever lost."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl

from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.prompts import template_of, view_in_words
from supmimic.runs.subsets import one_at_a_time
from supmimic.store import Benchmark, Run, files, open_benchmark
from supmimic.store.layout import RUN_INFO
from supmimic.store.runs import (
    answered_this_build,
    changing_runs,
    matching_runs,
    replaceable_run,
    run_in,
    run_names,
)
from supmimic.store.studies import name_in_a_study, studies_naming

LISTED = dict.fromkeys(("run", "status", "model", "mode", "view", "tasks"), str) | {"answers": int}


def runs_list(bench: str | Path | Benchmark) -> pl.DataFrame:
    """List the runs, also those of an earlier build and the deleted ones.

    Args:
        bench: The benchmark folder.

    Returns:
        A row for each: `run`, `status`, `model`, `mode`, `view`, `tasks` and `answers`.

    Example:
        >>> supmimic.runs_list("bench")["run", "status"].row(0)
        ('coin', 'whole')
    """
    benchmark = open_benchmark(bench)
    stored = [(name, benchmark.layout.run(name), "") for name in run_names(benchmark)]
    stored += [(name, folder, "deleted") for name, folder in _deleted(benchmark)]
    rows: list[dict[str, object]] = []
    for name, folder, status in stored:
        try:
            run = run_in(folder, benchmark)
        except SupmimicError:
            rows.append({"run": name, "status": status or "damaged"})
            continue
        row: dict[str, object] = {"run": name, "status": status or _status(benchmark, run)}
        view = view_in_words(template_of(run.info)) if run.info.template else ""
        tasks = ",".join(run.items["task"].unique(maintain_order=True))
        described = run.info.model_dump(include={"model", "mode"}) | {"view": view, "tasks": tasks}
        rows.append(row | described | {"answers": run.answers.height})
    return pl.DataFrame(rows, LISTED)


def runs_rename(bench: str | Path | Benchmark, run: str, name: str) -> str:
    """Give a run another name. To go on with it later, give `evaluate` that name.

    Args:
        bench: The benchmark folder.
        run: Its name now.
        name: Its new name.

    Returns:
        The new name.

    Example:
        >>> supmimic.runs_rename("bench", "coin", "chance")
        'chance'
    """
    benchmark = open_benchmark(bench)
    run, *others = matching_runs(run, run_names(benchmark))
    if others:
        raise SupmimicError(f"That names {1 + len(others)} runs. Rename one at a time.")
    with _holding(benchmark, run, name):
        _refuse_taken(benchmark, name)
        benchmark.layout.run(run).rename(benchmark.layout.run(name))
    for study in studies_naming(benchmark, run):
        say(f"The study '{study}' keeps the name '{run}' until you run it again.")
    return name


def runs_delete(bench: str | Path | Benchmark, runs: str | Sequence[str]) -> list[str]:
    """Move runs to BENCH/deleted-runs, from where `runs restore` brings them back.

    Args:
        bench: The benchmark folder.
        runs: Their names. A * stands for any text.

    Returns:
        The names of those that were deleted.

    Example:
        >>> supmimic.runs_delete("bench", "coin")
        ['coin']
    """
    benchmark = open_benchmark(bench)
    names = matching_runs(runs, run_names(benchmark))
    with _holding(benchmark, *names):
        benchmark.layout.deleted_runs.mkdir(exist_ok=True)
        for name in names:
            kept = benchmark.layout.deleted_runs / f"{time.time_ns()}-{name}"
            benchmark.layout.run(name).rename(kept)
    return names


def runs_restore(
    bench: str | Path | Benchmark, runs: str | Sequence[str], *, name: str | None = None
) -> list[str]:
    """Undo `runs delete`. Of several deleted runs with one name, the last comes back.

    Args:
        bench: The benchmark folder.
        runs: Their names. A * stands for any text.
        name: Another name for a single run, whose own is taken.

    Returns:
        The names that they have now.

    Example:
        >>> deleted = supmimic.runs_delete("bench", "coin")
        >>> supmimic.runs_restore("bench", deleted)
        ['coin']
    """
    benchmark = open_benchmark(bench)
    if not (deleted := dict(_deleted(benchmark))):
        raise SupmimicError(f"{benchmark.path} has no deleted run.")
    names = _under(name, matching_runs(runs, list(deleted)))
    with _holding(benchmark, *names.values()):
        for old, new in names.items():
            _refuse_taken(benchmark, new, by_a_study=new != old)
        for old, new in names.items():
            deleted[old].rename(benchmark.layout.run(new))
    return list(names.values())


def runs_copy(
    source: str | Path | Benchmark,
    bench: str | Path | Benchmark,
    *,
    runs: str | Sequence[str] | None = None,
    name: str | None = None,
) -> list[str]:
    """Copy runs, with their stored replies, from another folder of the same benchmark.

    Args:
        source: The folder that has them.
        bench: The folder that gets them.
        runs: Only these runs. A * stands for any text. Default: all of this build.
        name: Another name for a single run, whose own is taken.

    Returns:
        The names of the copies. A run that is there already is passed over.

    Example:
        >>> supmimic.runs_copy("bench", "bench", runs="coin", name="twin")
        ['twin']
    """
    origin, benchmark = open_benchmark(source), open_benchmark(bench)
    if origin.fingerprint != benchmark.fingerprint:
        raise SupmimicError(
            f"{origin.path} and {benchmark.path} hold different benchmarks, so a run of one "
            "answered other questions. `supmimic verify` says where they differ, and "
            "`supmimic compare` pools results over benchmarks."
        )
    chosen = matching_runs(runs or "*", run_names(origin))
    found = {each: run_in(origin.layout.run(each), origin) for each in chosen}
    for each in [each for each in chosen if not answered_this_build(benchmark, found[each])]:
        say(f"Left out: the run '{each}' answered another build.")
        chosen.remove(each)
    names = _under(name, chosen)
    with _holding(benchmark, *names.values()):
        for old, new in list(names.items()):
            there = replaceable_run(benchmark, new)
            if there and there.info == found[old].info and there.answers.equals(found[old].answers):
                say(f"The run '{new}' is there already.")
                del names[old]
            else:
                _refuse_taken(benchmark, new)
        for old, new in names.items():
            with files.atomic_folder(benchmark.layout.run(new)) as draft:
                shutil.copytree(origin.layout.run(old), draft, dirs_exist_ok=True)
    return list(names.values())


def _status(benchmark: Benchmark, run: Run) -> str:
    holds = {
        "earlier build": not answered_this_build(benchmark, run),
        f"hard set {run.info.item_set}": run.info.item_set,
        "limited": run.info.limit,
        "partial": run.partial,
    }
    return ", ".join(status for status, applies in holds.items() if applies) or "whole"


def _deleted(benchmark: Benchmark) -> list[tuple[str, Path]]:
    """In the order of their deletion."""
    infos = sorted(benchmark.layout.deleted_runs.glob(f"[0-9]*-*/{RUN_INFO}"))
    return [(info.parent.name.partition("-")[2], info.parent) for info in infos]


def _under(name: str | None, runs: list[str]) -> dict[str, str]:
    if name is not None and len(runs) > 1:
        raise SupmimicError(f"--name is for one run, and these are {len(runs)}. Choose one.")
    return {run: run if name is None else name for run in runs}


def _refuse_taken(benchmark: Benchmark, name: str, *, by_a_study: bool = True) -> None:
    if benchmark.layout.run(name).exists():
        raise SupmimicError(f"{benchmark.path} has a run '{name}' already. Give another name.")
    if by_a_study and (why := name_in_a_study(benchmark, name)):
        raise SupmimicError(f"{why} Or give another name.")


@contextmanager
def _holding(benchmark: Benchmark, *names: str) -> Iterator[None]:
    """Waits for any command that is still asking one of these runs."""
    with ExitStack() as locks:
        for name in sorted({benchmark.layout.run(name).name for name in names}):
            locks.enter_context(one_at_a_time(benchmark.layout.locks / name, f"the run '{name}'"))
        locks.enter_context(changing_runs(benchmark))
        yield
