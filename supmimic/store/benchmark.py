"""Opens a benchmark, and replaces one so that a reader only ever sees a whole build.

A build is written to a draft folder, which one rename commits. Its files then move into place.
Until the last has moved, readers prefer the committed copy, and the next writer finishes the job.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from supmimic import plugins
from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.settings import Settings
from supmimic.store import files
from supmimic.store.layout import MANIFEST, READINGS, Layout, table_file
from supmimic.store.manifest import (
    FORMAT_VERSION,
    IDENTITY_TABLES,
    DataClass,
    Manifest,
    library_versions,
)
from supmimic.store.migration import read_stored, with_folders_fingerprint
from supmimic.store.ownership import Output, hashes_in
from supmimic.store.schemas import SCHEMAS, Tables, conform

# Of the 100 subject ids of the open MIMIC-IV demo, sorted and joined by commas.
DEMO_PATIENTS = "81f5d9a5c4a014a047ff7ef033818431bc7d0786cc59f9cba8fe151d209890a8"


class _Table:
    """An attribute of `Benchmark` that gives the table of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, benchmark: "Benchmark", owner: type) -> pl.DataFrame:
        return benchmark.table(self.name)


class Benchmark:
    """One build of a benchmark folder, as polars tables. A later rebuild does not change it.

    Args:
        path: The folder.
        manifest: What it was made from, and its hashes.
        tables: By name. `table(name)` gives one, and `cohort`, `features`, `columns`, `labels`,
            `attributes`, `quality`, `diagnoses`, `rankings`, `top_features` and `items` are also
            attributes, as are `settings` and `fingerprint`.

    Example:
        >>> benchmark = supmimic.open_benchmark("bench")
        >>> benchmark.items.columns[:3]
        ['item_id', 'task', 'diagnosis_id']
    """

    cohort = _Table()
    columns = _Table()
    features = _Table()
    labels = _Table()
    attributes = _Table()
    quality = _Table()
    diagnoses = _Table()
    rankings = _Table()
    items = _Table()

    def __init__(
        self, path: Path, manifest: Manifest, tables: Mapping[str, pl.DataFrame | bytes]
    ) -> None:
        self.path = path
        self.layout = Layout(path)
        self.manifest = manifest
        self._tables = dict(tables)

    def __repr__(self) -> str:
        return f"Benchmark({str(self.path)!r}, {self.manifest.data_class}, {self.fingerprint[:12]})"

    @property
    def settings(self) -> Settings:
        return self.manifest.settings

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def patients(self) -> int:
        """The size of the cohort, of which a release holds only a part."""
        return self.manifest.cut_from or self.features.height

    @property
    def tables(self) -> Tables:
        """Every table, by name."""
        return {name: self.table(name) for name in self._tables}

    @property
    def topics(self) -> pl.DataFrame:
        """What items ask about, by `diagnosis_id` and `title`: the diagnoses, then any other."""
        others = [self.table("subjects")] if "subjects" in self._tables else []
        return pl.concat([self.diagnoses, *others], how="diagonal")

    @property
    def skipped(self) -> pl.DataFrame:
        """What a task would ask about if the source could support it, with the `reason`."""
        return self.optional("skipped")

    @property
    def label_funnel(self) -> pl.DataFrame:
        """What each rule dropped of the positives and of the negatives, over all diagnoses."""
        steps = self.optional("label_funnel")
        # Not every diagnosis meets every rule, so what remains is counted down from the start.
        start = steps.group_by("side", "diagnosis_id").agg(pl.first("remaining"))
        return (
            steps.group_by("side", "step", maintain_order=True)
            .agg(pl.sum("dropped"))
            .join(start.group_by("side").agg(pl.sum("remaining")), "side", maintain_order="left")
            .with_columns(pl.col("remaining") - pl.col("dropped").cum_sum().over("side"))
            .sort("side", descending=True, maintain_order=True)
        )

    @property
    def rivals(self) -> pl.DataFrame:
        """Each two diagnoses that a clinician must tell apart, with their presenting `problem`."""
        return self.optional("rivals")

    @property
    def top_features(self) -> pl.DataFrame:
        """The rows of `rankings` that are in a diagnosis's top K, best first."""
        return top_features(self.rankings, self.columns, self.settings)

    def with_items(self, items: pl.DataFrame) -> "Benchmark":
        """The same patients and diagnoses with other items, in memory."""
        tables = self._tables | {"items": conform("items", items)}
        return Benchmark(self.path, self.manifest, tables)

    def table(self, name: str) -> pl.DataFrame:
        """Any table that `manifest.tables` lists."""
        if name not in self._tables:
            out = "BENCH" if self.manifest.cut_from else self.path
            raise SupmimicError(
                f"{self.path} has no {name} table. Run `supmimic build SOURCE --out {out}`."
            )
        table = self._tables[name]
        if isinstance(table, bytes):
            table = self._tables[name] = files.parse_parquet(table, self.path / table_file(name))
        return table

    def optional(self, name: str) -> pl.DataFrame:
        """Empty if the folder lacks it."""
        return self.table(name) if name in self._tables else pl.DataFrame(schema=SCHEMAS[name])


def top_features(rankings: pl.DataFrame, columns: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Their rows of `rankings`, each diagnosis's best first."""
    ranked = rankings.sort("rank", maintain_order=True)
    if settings.distance.concepts_once:
        concept = pl.col("feature").replace(columns["feature"], columns["concept"])
        ranked = ranked.filter(pl.struct("diagnosis_id", concept).is_first_distinct())
    return ranked.filter(pl.int_range(pl.len()).over("diagnosis_id") < settings.ranking.top_k)


def open_benchmark(path: str | Path | Benchmark) -> Benchmark:
    """Open the folder that `build` or `extract` wrote, and load its plugins.

    Args:
        path: The folder. A benchmark is returned as it is.

    Returns:
        The benchmark.

    Example:
        >>> supmimic.open_benchmark("bench").manifest.data_class
        'simulated'
    """
    if isinstance(path, Benchmark):
        return path
    benchmark = _as_found(Layout(Path(path)), say)
    manifest = benchmark.manifest
    plugins.load_listed(manifest.settings.plugins, benchmark.path)
    # An import's class is what its user stated. That of MIMIC-IV's tables must fit their rows.
    needs_proof = manifest.data_class != "restricted" and "icustays" in manifest.input_hashes
    if needs_proof and not manifest.cut_from and not _can_be(manifest.data_class, benchmark.cohort):
        say(
            f"{benchmark.path} was built as {manifest.data_class} data, which its patients are "
            "not. It counts as restricted. Write its report and exports again."
        )
        manifest.data_class, manifest.open_data = "restricted", None
    return benchmark


def stored_manifest(layout: Layout) -> Manifest | None:
    """That of the folder's last finished build. Reads no table, and runs no plugin."""
    return read_stored(Manifest, layout.manifest) if layout.manifest.exists() else None


@contextmanager
def writing(path: Path) -> Iterator[Layout]:
    """Creates or takes over a benchmark folder, for this command alone."""
    layout = Layout(path)
    # A first build that was killed has left no manifest.
    has_work = layout.stages.is_dir() or (layout.committed / MANIFEST).is_file()
    was_begun = has_work and (path / files.LOCK).is_file()
    if not stored_manifest(layout) and path.exists() and not was_begun:
        _refuse_unless_empty(path)
        path.chmod(0o700)
    files.private_folder(path)
    with files.exclusive(path):
        layout.stages.mkdir(parents=True, exist_ok=True)
        _move_into_place(layout)
        files.discard_unfinished(path)
        yield layout


def publish(layout: Layout, manifest: Manifest, tables: Tables) -> Benchmark:
    """Makes `tables` the folder's benchmark. Call it inside `writing`. Runs are left alone."""
    tables = {name: conform(name, table) for name, table in tables.items()}
    stored = {name: files.parquet_bytes(table) for name, table in tables.items()}
    written = {
        "format_version": FORMAT_VERSION,
        "library_versions": library_versions(),
        "file_hashes": file_hashes(stored),
    }
    manifest = manifest.model_copy(update=written).describing(tables)
    try:
        replaced: Manifest | None = _as_found(layout, warn=lambda _: None).manifest
    except SupmimicError:  # no benchmark yet, or a damaged one
        replaced = stored_manifest(layout)
    manifest = with_folders_fingerprint(manifest, replaced)
    output = Output(layout.root, "tables")
    with files.atomic_folder(layout.committed) as draft:
        for name, content in stored.items():
            (draft / table_file(name)).write_bytes(content)
        if manifest.readings_hash:  # a build has just put them there
            shutil.copyfile(layout.cached_readings(manifest.readings_hash), draft / READINGS)
        files.write_json(draft / MANIFEST, manifest.model_dump())
        new = hashes_in(draft)
        # A rebuild is the remedy for a damaged table, so a changed one is copied, and not refused.
        output.make_room(new, unproven=_build_files(layout.root))
    _move_into_place(layout)
    output.write_inventory(new)
    return Benchmark(layout.root, manifest, tables)


def has_simulated_ids(stays: pl.DataFrame) -> bool:
    """The simulator derives a stay's three ids from one number. MIMIC-IV's are random."""
    serial = stays["stay_id"] - 30_000_000
    patient, admission = 10_000_000 + serial // 4, 20_000_000 + serial
    return (stays["subject_id"].eq_missing(patient) & stays["hadm_id"].eq_missing(admission)).all()


def _can_be(data_class: DataClass, cohort: pl.DataFrame) -> bool:
    """Whether a cohort from MIMIC-IV's tables is the open demo's, or simulated, as it claims."""
    if data_class == "simulated":
        return has_simulated_ids(cohort)
    listed = ",".join(map(str, cohort["subject_id"].sort()))
    return hashlib.sha256(listed.encode()).hexdigest() == DEMO_PATIENTS


def _as_found(layout: Layout, warn: Callable[[str], object]) -> Benchmark:
    """The benchmark under the fingerprint of the tables that are there."""
    while True:
        content = _read(layout, MANIFEST)
        manifest = read_stored(Manifest, layout.manifest, content)
        tables = {name: _read(layout, table_file(name)) for name in manifest.tables}
        if _read(layout, MANIFEST) == content:  # else a build was committed meanwhile
            break
    benchmark = Benchmark(layout.root, manifest, tables)
    if file_hashes(tables) != manifest.file_hashes:
        if manifest.cut_from:
            raise SupmimicError(f"A table of the release {layout.root} has changed. Get it again.")
        found = manifest.describing(benchmark.tables)
        benchmark.manifest = with_folders_fingerprint(found, manifest)
        for name, written in manifest.table_hashes.items():
            if found.table_hashes[name] != written:
                effect = " This is now another benchmark." if name in IDENTITY_TABLES else ""
                file = layout.root / table_file(name)
                warn(f"{file} is not the table that the folder's build wrote.{effect}")
    return benchmark


def file_hashes(stored: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in stored.items()}


def _move_into_place(layout: Layout) -> None:
    if not layout.committed.exists():
        return
    manifest = layout.committed / MANIFEST
    if manifest.exists():
        for outdated in _build_files(layout.root) - _build_files(layout.committed):
            (layout.root / outdated).unlink(missing_ok=True)
        for file in layout.committed.glob(table_file("*")):
            file.replace(layout.root / file.name)
        manifest.replace(layout.manifest)
    layout.committed.rmdir()


def _read(layout: Layout, name: str) -> bytes:
    for folder in (layout.committed, layout.root):
        try:
            return (folder / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            continue
    raise SupmimicError(
        f"{layout.root} holds no benchmark: {name} is missing. "
        f"Run `supmimic build SOURCE --out {layout.root}`."
    )


def _build_files(folder: Path) -> set[str]:
    """The manifest in `folder`, if there is one, and the tables that it lists."""
    path = folder / MANIFEST
    if not path.exists():
        return set()
    manifest = read_stored(Manifest, path)
    readings = [READINGS] if manifest.readings_hash else []
    return {MANIFEST, *readings, *(Path(table_file(name)).name for name in manifest.tables)}


def _refuse_unless_empty(path: Path) -> None:
    """Hidden files may be there, since file managers and workflow tools leave them."""
    if path.is_file() or any(not entry.name.startswith(".") for entry in path.iterdir()):
        raise SupmimicError(f"{path} exists and is no benchmark. Give --out a new or empty folder.")
    ignored = path / files.GITIGNORE
    if ignored.exists() and b"*" not in ignored.read_bytes().split():
        raise SupmimicError(
            f"{ignored} is not supmimic's, and would let patient records into git. "
            "Give --out a new or empty folder."
        )
