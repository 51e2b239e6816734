"""`extract` and `build`: the stages from a source to a benchmark, and when each is run again."""

import math
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from supmimic import store
from supmimic._util.hashes import digest, file_hash
from supmimic._util.progress import say, some
from supmimic._util.resources import Resources, in_threads, resources
from supmimic.diagnoses import Eligibility, definition_files, history, select_diagnoses
from supmimic.diagnoses.splits import split_table
from supmimic.errors import SupmimicError
from supmimic.settings import DEFAULT_PROTOCOL, PROTOCOLS, Settings, load_protocol
from supmimic.sources import Source, open_source
from supmimic.store import Benchmark, Layout, Stage, Tables, conform, readings
from supmimic.store.benchmark import stored_manifest
from supmimic.store.files import scratch_folder
from supmimic.store.layout import READINGS
from supmimic.store.manifest import definition_hashes, table_hash
from supmimic.tasks import TooFewToShare, mine, tasks_in, tasks_to_mine, tasks_without_items

# The packages whose code decides each stage's result.
CODE = {
    "extraction": ["_util", "dictionary", "sources", "store/readings"],
    "selection": ["diagnoses", "dictionary"],
    "ranking": ["mining"],
    "mining": ["benchmark", "diagnoses", "dictionary", "mining", "store", "tasks"],
}
MINED_AFRESH = ("splits", "dropped_diagnoses", "subjects", "skipped", "items")
ONE_ROW_PER_STAY = ("cohort", "features", "attributes")
MINED_FROM = ("columns", "features", "labels", "unknown_labels", "titles", "attributes", "splits")


def extract(
    source: str | Path | Source,
    out: str | Path,
    *,
    protocol: str | Path = DEFAULT_PROTOCOL,
    overrides: Mapping[str, Any] | None = None,
    threads: int | None = None,
    memory: str | None = None,
) -> Benchmark:
    """Extract the cohort, its first-day features and readings, and its labels.

    If the folder holds items that were mined from the same tables, they stay.

    Args:
        source: The database: its download or version folder.
        out: The benchmark folder to write.
        protocol: reasoning, strict, paper, demo, or a TOML file of your own.
        overrides: Settings to change, each by its dotted name, such as ranking.top_k.
        threads: Threads to use. Default: all that the job may use.
        memory: Memory for extraction, such as 8GB. Default: 4GB, or less if the job has less.

    Returns:
        The benchmark, which has no items unless it had them before.

    Example:
        >>> extracted = supmimic.extract("source", "extracted")
        >>> extracted.features.height == extracted.cohort.height
        True
    """
    return _from_source(source, out, protocol, overrides, resources(threads, memory), mine=False)


def build(
    source: str | Path | Source,
    out: str | Path,
    *,
    protocol: str | Path = DEFAULT_PROTOCOL,
    overrides: Mapping[str, Any] | None = None,
    threads: int | None = None,
    memory: str | None = None,
) -> Benchmark:
    """Build a benchmark: extract, select diagnoses, rank features and mine items.

    Only the stages whose inputs have changed are run again.

    Args:
        source: The database: its download or version folder.
        out: The benchmark folder to write.
        protocol: reasoning, strict, paper, demo, or a TOML file of your own.
        overrides: Settings to change, each by its dotted name, such as ranking.top_k.
        threads: Threads to use. Default: all that the job may use.
        memory: Memory for extraction, such as 8GB. Default: 4GB, or less if the job has less.

    Returns:
        The benchmark.

    Example:
        >>> small = {"diagnoses.count": 2, "ranking.trees": 5}
        >>> built = supmimic.build("source", "small", protocol="demo", overrides=small)
        >>> built.diagnoses.height
        2
    """
    return _from_source(source, out, protocol, overrides, resources(threads, memory), mine=True)


def variant(
    benchmark: Benchmark,
    overrides: Mapping[str, Any],
    threads: int | None = None,
    source: str | Path | None = None,
) -> Benchmark:
    """The benchmark as other settings would have made it, in memory. Stages are still reused."""
    settings = benchmark.settings.changed(overrides)
    pipeline = Pipeline(benchmark.layout, resources(threads))
    tables, hashes = benchmark.tables, dict[str, Any]()
    if needs_extraction(benchmark.settings, settings):
        if source is None:
            raise SupmimicError(
                "Another window or dictionary needs the source again: give --source."
            )
        tables, hashes = pipeline.extracted(open_source(source), settings)
        if hashes["input_hashes"] != benchmark.manifest.input_hashes:
            raise SupmimicError(f"{benchmark.path} was built from other files than {source}.")
    tables, settings = pipeline.mined(tables, settings)
    tables = {name: conform(name, table) for name, table in tables.items()}
    manifest = benchmark.manifest.model_copy(update=hashes | {"settings": settings})
    return Benchmark(benchmark.path, manifest.describing(tables), tables)


def mined_anyway(
    mined: Callable[[Settings], Tables], settings: Settings
) -> tuple[Tables, Settings]:
    """What `mined` gives, and the settings that held."""
    try:
        return mined(settings), settings
    except TooFewToShare as few:
        say(str(few))
        settings = settings.changed({"pairs.order": "sample"})
        return mined(settings), settings


def needs_extraction(built: Settings, wanted: Settings) -> bool:
    return (built.window, built.features) != (wanted.window, wanted.features)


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
            f"  {row['step']}: {row['remaining']:,} left"
            + (f", {row['dropped']:,} dropped" if row["dropped"] else "")
            for row in benchmark.table("diagnosis_funnel").iter_rows(named=True)
        ]
        counts = ", ".join(
            f"{benchmark.items.filter(task.asked).height:,} {task.name}"
            for task in tasks_to_mine(benchmark.settings)
        )
        topics = pl.col("diagnosis_id").unique(maintain_order=True)
        skipped = benchmark.skipped.group_by("reason", maintain_order=True).agg(topics)
        lines += [
            *_dropped_patients(benchmark),
            f"{benchmark.diagnoses.height} diagnoses; items: {counts}",
            *shortfalls(benchmark),
            *(f"Skipped {some(topics)}: {why}" for why, topics in skipped.iter_rows()),
        ]
    if manifest.reused:
        lines.append(f"Reused: {', '.join(manifest.reused)}")
    return "\n".join([*lines, f"Wrote {benchmark.path} (fingerprint {benchmark.fingerprint[:12]})"])


def _dropped_patients(benchmark: Benchmark) -> Iterator[str]:
    for side, steps in benchmark.label_funnel.partition_by("side", as_dict=True).items():
        if rules := steps.filter(pl.col("dropped") > 0)["step", "dropped", "remaining"].rows():
            yield f"{side[0].capitalize()}, counted once for each diagnosis:"
            yield from (f"  {rule}: {left:,} left, {lost:,} dropped" for rule, lost, left in rules)
    if "withheld" in benchmark.manifest.tables:
        lines = benchmark.columns.filter(
            pl.col("feature").is_in(benchmark.table("withheld").columns)
        )
        yield f"History left out of every record: {some(lines['display'].to_list())}"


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


class Pipeline:
    """Runs the stages for one folder, and notes what each took and which were reused."""

    def __init__(self, layout: Layout, resources: Resources) -> None:
        self._layout, self._resources = layout, resources
        self.seconds: dict[str, float] = {}
        self.reused: list[str] = []

    def extracted(self, source: Source, settings: Settings) -> tuple[Tables, dict[str, Any]]:
        """The tables of extraction, and the manifest's hashes of the source and the readings."""
        _task_files(settings)  # refuses an unknown task, or its faulty file, before the long job
        with (
            self._stage("extraction", source.definition_files(settings)) as stage,
            scratch_folder(self._layout.spill) as spill,
        ):
            files = list(source.files.values())
            hashes = in_threads("Hashing the source", file_hash, files, self._resources.threads)
            input_hashes = dict(zip(source.files, hashes, strict=True))
            inputs = [input_hashes, settings.window.model_dump()] if source.reusable else None
            extract = partial(self._extract, source, settings, spill)
            tables = stage.result(inputs, extract)
            kept = tables.pop("readings").item()
            if stage.reused and kept and not readings.is_intact(self._layout, kept):
                tables = stage.result(None, extract)
                kept = tables.pop("readings").item()
        return tables, {"input_hashes": input_hashes, "readings_hash": kept}

    def mined(self, extracted: Tables, settings: Settings) -> tuple[Tables, Settings]:
        """All of a benchmark's tables, from those of extraction, and the settings that held."""
        # Seconds of imports that `extract` need not wait for.
        from supmimic.mining import ranking
        from supmimic.mining.anchors import Pool

        threads = self._resources.threads
        tables = {
            name: conform(name, table)
            for name, table in history.restored(extracted).items()
            if name not in MINED_AFRESH
        }
        tables |= {name: tables[name].sort("stay_id") for name in ONE_ROW_PER_STAY}
        if settings.split.train:
            tables["splits"] = split_table(tables["cohort"], settings)
        data = digest([table_hash(tables[name]) for name in MINED_FROM if name in tables])

        with self._stage("selection", definition_files(settings)) as selecting:
            rules = settings.diagnoses.model_dump(exclude={"families", "rivals"})
            tables |= selecting.result([data, rules], lambda: select_diagnoses(tables, settings))
            eligibility = Eligibility(tables, settings)
        withheld = history.naming(tables, eligibility.families) if rules["exclude_history"] else []
        tables, data = history.without(tables, withheld), digest(data, withheld)
        if other_units := ", ".join(sorted(eligibility.families.other_units)):
            say(f"No lab criterion reads {other_units}: the values are in another unit.")
        if "dropped_diagnoses" in tables:
            for diagnosis_id, reason in tables["dropped_diagnoses"].iter_rows():
                say(f"Dropped the chosen {diagnosis_id}: {reason}")

        with self._stage("ranking") as fitting:
            encoded = ranking.encode(tables["features"], tables["columns"], eligibility.in_train)
            jobs = tables["diagnoses"]["diagnosis_id"].to_list()
            forests = [data, settings.seed, settings.ranking.model_dump(exclude={"top_k"})]

            # One result per diagnosis, so that a killed build keeps its finished forests.
            def rank(diagnosis_id: str) -> pl.DataFrame:
                eligible = eligibility.to_learn_from(diagnosis_id)
                return fitting.result(
                    [forests, diagnosis_id, eligible.hashes()],
                    lambda: ranking.rank_features(encoded, eligible, settings, diagnosis_id),
                )["rankings"]

            tables["rankings"] = pl.concat(in_threads("Ranking features", rank, jobs, threads))

        with self._stage("mining", _task_files(settings)) as pairing:

            def mined(settings: Settings) -> Tables:
                own = settings.model_dump(exclude={"plugins", "window", "features", "diagnoses"})
                del own["pairs"]["findings"]  # its content counts, and not its place
                # No hash can tell all that a user's own task depends on, so it is mined every time.
                shipped = all(task.is_shipped for task in tasks_to_mine(settings))
                return tables | pairing.result(
                    [data, selecting.version, rules, fitting.version, own] if shipped else None,
                    lambda: mine(Pool(tables, encoded, eligibility, settings, threads)),
                )

            return mined_anyway(mined, settings)

    def _extract(self, source: Source, settings: Settings, spill: Path) -> Tables:
        """Readings are too many for a table: they go to the cache, and `readings` is their hash."""
        tables = source.tables(settings, self._resources, spill)
        if kept := readings.readings_hash(spill / READINGS):
            with store.atomic_file(self._layout.cached_readings(kept)) as draft:
                shutil.move(spill / READINGS, draft)
        return tables | {"readings": pl.DataFrame({"hash": [kept]}, {"hash": pl.String})}

    @contextmanager
    def _stage(self, name: str, definitions: Iterable[Path] = ()) -> Iterator[Stage]:
        started = time.perf_counter()
        stage = Stage(self._layout, name, CODE[name], definitions)
        yield stage
        self.seconds[name] = round(time.perf_counter() - started, 3)
        if stage.reused:
            self.reused.append(name)


def _from_source(
    source: str | Path | Source,
    out: str | Path,
    protocol: str | Path,
    overrides: Mapping[str, Any] | None,
    allowed: Resources,
    *,
    mine: bool,
) -> Benchmark:
    for_cohort = load_protocol(protocol, overrides)
    settings = for_cohort(math.inf)
    protocol = Path(protocol).name.lower()  # never a local path: the report shows it
    source = (source if isinstance(source, Source) else open_source(source)).under(settings)
    with store.writing(Path(out)) as layout:
        pipeline = Pipeline(layout, allowed)
        tables, hashes = pipeline.extracted(source, settings)
        settings = for_cohort(tables["cohort"].height)
        origin = hashes | {
            "data_class": source.data_class,
            "label_kind": source.label_kind,
            "open_data": source.open_data if source.data_class == "open" else None,
            "import_options": source.options,
        }
        if mine:
            tables, settings = pipeline.mined(tables, settings)
            for task in tasks_without_items(settings, tables["items"]):
                say(task.why_empty)
        elif built := _mined_from(layout, tables, settings):
            say("The records are unchanged, so the folder keeps its items and their settings.")
            manifest = built.manifest.model_copy(update=origin)
            withheld = built.tables.get("withheld", pl.DataFrame()).columns[1:]
            return store.publish(layout, manifest, built.tables | history.without(tables, withheld))
        stored = stored_manifest(layout)
        if stored and stored.protocol in {*PROTOCOLS} - {protocol} and any(layout.runs.glob("*")):
            say(
                f"The folder's protocol was {stored.protocol}, and is now {protocol}. Its runs are "
                "kept, and count again once you build it as before, with "
                f"--protocol {stored.protocol}."
            )
        manifest = store.Manifest(
            protocol=protocol,
            settings=settings,
            definition_hashes=definition_hashes(settings),
            seconds=pipeline.seconds,
            reused=pipeline.reused,
            **origin,
        )
        return store.publish(layout, manifest, tables)


def _mined_from(layout: Layout, extracted: Tables, settings: Settings) -> Benchmark | None:
    """The folder's benchmark, if its items were mined from these very tables."""
    if not layout.manifest.exists():
        return None
    built = store.open_benchmark(layout.root)
    hashes = built.manifest.table_hashes
    if "withheld" in hashes:
        hashes = hashes | {"features": table_hash(history.restored(built.tables)["features"])}
    same = built.settings.window == settings.window and all(
        table_hash(conform(name, extracted[name])) == hashes[name]
        for name in extracted.keys() & hashes.keys()
    )
    return built if same and "items" in hashes and not built.manifest.cut_from else None


def _task_files(settings: Settings) -> list[Path]:
    return [file for task in tasks_to_mine(settings) for file in task.definition_files(settings)]
