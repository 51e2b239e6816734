"""What a build made, in a few lines for the terminal."""

import polars as pl

from supmimic.sources.extraction.checks import some
from supmimic.store import Benchmark
from supmimic.tasks import tasks_in, tasks_to_mine


def summary(benchmark: Benchmark) -> str:
    manifest = benchmark.manifest
    lines = [
        f"{benchmark.cohort.height:,} patients ({manifest.data_class} data), "
        f"{benchmark.columns.height} features"
    ]
    if "splits" in manifest.tables:
        split = benchmark.table("splits")["split"]
        sizes = (f"{(split == name).sum():,} {name}" for name in ("train", "dev", "test"))
        lines.append(f"Split: {', '.join(sizes)}. Items ask about test patients alone.")
    if "items" in manifest.tables:
        lines += [
            f"  {row['step']}: {row['remaining']:,} left" + _dropped(row["dropped"])
            for row in benchmark.table("diagnosis_funnel").iter_rows(named=True)
        ]
        counts = ", ".join(
            f"{benchmark.items.filter(task.asked).height:,} {task.name}"
            for task in tasks_to_mine(benchmark.settings)
        )
        lines += [
            f"{benchmark.diagnoses.height} diagnoses; items: {counts}",
            *shortfalls(benchmark),
            *_skipped(benchmark),
        ]
    if manifest.reused:
        lines.append(f"Reused: {', '.join(manifest.reused)}")
    return "\n".join([*lines, f"Wrote {benchmark.path} (fingerprint {benchmark.fingerprint[:12]})"])


def shortfalls(benchmark: Benchmark) -> list[str]:
    """A line for each task in which some diagnoses have fewer items than the settings ask for."""
    lines = []
    for task in tasks_in(benchmark.items):
        wanted = task.wanted(benchmark.settings)
        full = benchmark.items.filter(task.asked).filter(pl.len().over("diagnosis_id") >= wanted)
        short = benchmark.diagnoses.join(full, on="diagnosis_id", how="anti")["diagnosis_id"]
        if wanted and len(short):
            lines.append(
                f"Too few {task.unit} for {task.name} in {len(short)} of "
                f"the diagnoses, which keep what they have: {some(sorted(short))}"
            )
    return lines


def _skipped(benchmark: Benchmark) -> list[str]:
    by_reason = benchmark.skipped.group_by("reason", maintain_order=True).agg("diagnosis_id")
    return [f"Skipped {some(subjects)}: {why}" for why, subjects in by_reason.iter_rows()]


def _dropped(count: int) -> str:
    return f", {count:,} dropped" if count else ""
