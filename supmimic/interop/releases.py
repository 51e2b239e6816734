"""A release: a benchmark cut to the patients of its items, with its runs and a data card."""

import re
import uuid
from pathlib import Path
from typing import Any

import jinja2
import polars as pl

from supmimic import store
from supmimic._util.hashes import digest
from supmimic._util.progress import say
from supmimic.errors import SupmimicError, printable
from supmimic.interop import recipes
from supmimic.reports import provenance
from supmimic.reports.privacy import without_locations
from supmimic.reports.results import Results
from supmimic.reports.variants import setup
from supmimic.settings import FILE_SETTINGS
from supmimic.sources.demos import unofficial
from supmimic.store import Benchmark, RunInfo, readings
from supmimic.store.benchmark import file_hashes
from supmimic.store.files import parquet_bytes
from supmimic.store.layout import READINGS, table_file
from supmimic.store.schemas import with_optional_columns
from supmimic.tasks import measures, ranking_metric, read_edits, tasks_in

# Not the labels: whatever learnt from these few patients would pass for the benchmark's result.
OF_PATIENTS = ("cohort", "features", "attributes", "splits", "withheld")
OF_NO_PATIENT = (
    *("columns", "diagnoses", "subjects", "rivals", "rankings", "items", "skipped"),
    *("cohort_funnel", "diagnosis_funnel", "label_funnel", "dropped_diagnoses"),
)
CARD = Path(__file__).with_name("card.md")


def refuse_restricted(benchmark: Benchmark) -> None:
    if benchmark.manifest.data_class == "restricted":
        raise SupmimicError(
            f"{benchmark.path} holds restricted patient records, which may not be published. Give "
            "--format recipe: another lab with access rebuilds and verifies the benchmark from it."
        )


def canary(benchmark: Benchmark) -> str:
    """A text to search a training corpus for."""
    return f"supmimic canary GUID {uuid.UUID(digest('canary', benchmark.fingerprint)[:32])}"


def write_release(benchmark: Benchmark, asked: pl.DataFrame, folder: Path, **facts: Any) -> str:
    """Writes all but the prompts of the `asked` items. Returns the card, filled with `facts`."""
    release = _write_tables(benchmark, folder)
    recipes.write_recipe(benchmark, folder)
    results, numbers = Results(benchmark), dict[str, int]()
    for run in (entry.run for entry in results.stored):
        if run.info.item_set:
            say(f"Left out: the run {run.name} asked a hard set, which may show other patients.")
        else:
            store.save_run(release, run.name, _public(run.info, numbers), run.answers, run.items)
    manifest, tasks = benchmark.manifest, dict(asked["task"].value_counts().rows())
    origin, version = provenance.origin(benchmark), manifest.library_versions["supmimic"]
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["plain"] = _plain
    return environment.from_string(CARD.read_text(encoding="utf-8")).render(
        manifest=release.manifest,
        version=f"{version}+{benchmark.fingerprint[:12]}",
        canary=canary(benchmark),
        origin=origin,
        references=[provenance.METHOD, provenance.SOFTWARE.format(version=version)],
        unofficial=unofficial(manifest.input_hashes) if manifest.open_data else [],
        notice=provenance.data_notice(benchmark),
        patients=release.features.height,
        tasks={task: tasks.get(task.name, 0) for task in tasks_in(benchmark.items)},
        headline=measures()[ranking_metric(asked)],
        rankings=[ranking for ranking in results.main_rankings if ranking.ranked],
        **facts,
    )


def _write_tables(benchmark: Benchmark, folder: Path) -> Benchmark:
    """The manifest keeps the hashes of the whole, by which runs and recipes know a benchmark."""
    items, manifest = with_optional_columns(benchmark.items), benchmark.manifest
    shown = {*items["stay_id"], *items["other_stay_id"].drop_nulls()}
    tables = {
        name: table.filter(pl.col("stay_id").is_in(shown)) if name in OF_PATIENTS else table
        for name, table in benchmark.tables.items()
        if name in (*OF_PATIENTS, *OF_NO_PATIENT)
    }
    stored = {name: parquet_bytes(table) for name, table in tables.items()}
    for name, content in stored.items():
        (folder / table_file(name)).write_bytes(content)
    if manifest.readings_hash:  # a view in time shows a donor's too
        donors = {donor for _, donor in map(read_edits, items["edits"]) if donor is not None}
        whole = readings.Readings(benchmark.layout, manifest.readings_hash)
        whole.copy_of(shown | donors, folder / READINGS)
    settings = manifest.settings.model_dump()
    settings["plugins"] = [Path(file).name for file in settings["plugins"]]
    for section, name in (each.split(".") for each in FILE_SETTINGS):
        settings[section][name] = settings[section][name] and f"{name}.toml"  # the recipe's copy
    cut = {"tables": list(tables), "file_hashes": file_hashes(stored), "settings": settings}
    manifest = store.Manifest(**manifest.model_dump() | cut | {"cut_from": benchmark.patients})
    store.write_json(store.Layout(folder).manifest, manifest.model_dump())
    return Benchmark(folder, manifest, tables)


def _public(info: RunInfo, numbers: dict[str, int]) -> RunInfo:
    """Without folders, addresses or secrets. Numbers tell apart what differed only in those."""
    own = setup(info.model_copy(update={"template": {}}), "wording")
    folder, number = (numbers.setdefault(each, len(numbers)) for each in (info.model, own))
    public = {
        "model": without_locations(info.model).replace("…/", f"/folder-{folder}/"),
        "revision": info.revision and without_locations(info.revision),
        "options": recipes.portable_options(info)[0] | {"setup": number},
        "decoding": {
            name: value
            for name, value in info.decoding.items()
            if isinstance(value, int | float) or name in provenance.PUBLIC_WORDS
        },
    }
    return info.model_copy(update=public)


def _plain(text: object) -> str:
    """As text in Markdown."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(" ".join(str(text).split())))
