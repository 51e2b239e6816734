"""The ways into the pipeline: from a source, and from a built benchmark."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from supmimic._util.allowance import Allowance, allowance
from supmimic._util.progress import say
from supmimic.benchmark.pipeline import Pipeline
from supmimic.errors import SupmimicError
from supmimic.settings import DEFAULT_PROTOCOL, PROTOCOLS, Settings, load_settings
from supmimic.sources import Source, open_source
from supmimic.store import (
    Benchmark,
    Layout,
    Manifest,
    Tables,
    conform,
    open_benchmark,
    publish,
    writing,
)
from supmimic.store.manifest import definition_hashes, parse_manifest, table_hash
from supmimic.tasks import tasks_without_items


def extract(
    source: str | Path | Source,
    out: str | Path,
    *,
    protocol: str | Path = DEFAULT_PROTOCOL,
    overrides: Mapping[str, Any] | None = None,
    threads: int | None = None,
    memory: str | None = None,
) -> Benchmark:
    """Write the cohort, its first-day features and its labels to the folder `out`.

    Takes the arguments of `build`. If `out` holds items mined from the same tables, they stay.
    """
    return _from_source(source, out, protocol, overrides, allowance(threads, memory), mine=False)


def build(
    source: str | Path | Source,
    out: str | Path,
    *,
    protocol: str | Path = DEFAULT_PROTOCOL,
    overrides: Mapping[str, Any] | None = None,
    threads: int | None = None,
    memory: str | None = None,
) -> Benchmark:
    """Build the benchmark from the database in `source`, redoing only the stages that changed.

    `protocol` is reasoning, strict, paper, demo or a TOML file, and `overrides` changes settings by
    dotted name, as in `{"ranking.top_k": 10}`. `memory` is a size such as "4GB".
    """
    return _from_source(source, out, protocol, overrides, allowance(threads, memory), mine=True)


def variant(
    benchmark: Benchmark,
    overrides: Mapping[str, Any],
    threads: int | None = None,
    source: str | Path | None = None,
) -> Benchmark:
    """The benchmark as other settings would have made it, in memory. Stages are still reused."""
    settings = benchmark.settings.changed(overrides)
    pipeline = Pipeline(benchmark.layout, allowance(threads))
    tables = benchmark.tables
    if needs_extraction(benchmark.settings, settings):
        if source is None:
            raise SupmimicError(
                "Another window or dictionary needs the source again: give --source."
            )
        tables, input_hashes = pipeline.extracted(open_source(Path(source)), settings)
        if input_hashes != benchmark.manifest.input_hashes:
            raise SupmimicError(f"{benchmark.path} was built from other files than {source}.")
    tables, settings = pipeline.mined(tables, settings)
    tables = {name: conform(name, table) for name, table in tables.items()}
    manifest = benchmark.manifest.model_copy(update={"settings": settings}).describing(tables)
    return Benchmark(benchmark.path, manifest, tables)


def needs_extraction(built: Settings, wanted: Settings) -> bool:
    return (built.window, built.features) != (wanted.window, wanted.features)


def _from_source(
    source: str | Path | Source,
    out: str | Path,
    protocol: str | Path,
    overrides: Mapping[str, Any] | None,
    allowed: Allowance,
    *,
    mine: bool,
) -> Benchmark:
    settings = load_settings(protocol, overrides)
    protocol_name = Path(protocol).name.lower()  # never a local path: the report shows it
    opened = source if isinstance(source, Source) else open_source(Path(source))
    opened = opened.under(settings)
    with writing(Path(out)) as layout:
        pipeline = Pipeline(layout, allowed)
        tables, input_hashes = pipeline.extracted(opened, settings)
        settings = load_settings(protocol, overrides, patients=tables["cohort"].height)
        origin: dict[str, Any] = {
            "data_class": opened.data_class,
            "label_kind": opened.label_kind,
            "open_data": opened.open_data if opened.data_class == "open" else None,
            "input_hashes": input_hashes,
            "import_options": opened.import_options(),
        }
        if mine:
            tables, settings = pipeline.mined(tables, settings)
            for task in tasks_without_items(settings, tables["items"]):
                say(task.why_empty)
        elif built := _mined_from(layout, tables, settings):
            say("The records are unchanged, so the folder keeps its items and their settings.")
            return publish(layout, built.manifest.model_copy(update=origin), built.tables | tables)
        manifest = Manifest(
            protocol=protocol_name,
            settings=settings,
            definition_hashes=definition_hashes(settings),
            seconds=pipeline.seconds,
            reused=pipeline.reused,
            **origin,
        )
        _announce_another_protocol(layout, protocol_name)
        return publish(layout, manifest, tables)


def _announce_another_protocol(layout: Layout, protocol: str) -> None:
    if layout.manifest.exists() and any(layout.runs.glob("*")):
        earlier = parse_manifest(layout.manifest.read_bytes(), layout.manifest).protocol
        if earlier != protocol and earlier in PROTOCOLS:
            say(
                f"The folder's protocol was {earlier}, and is now {protocol}. Its runs are kept, "
                f"and count again once you build it as before, with --protocol {earlier}."
            )


def _mined_from(layout: Layout, extracted: Tables, settings: Settings) -> Benchmark | None:
    """The folder's benchmark, if its items were mined from these very tables."""
    if not layout.manifest.exists():
        return None
    built = open_benchmark(layout.root)
    hashes = built.manifest.table_hashes
    same = built.settings.window == settings.window and all(
        table_hash(conform(name, extracted[name])) == hashes[name]
        for name in extracted.keys() & hashes.keys()
    )
    return built if same and "items" in hashes else None
