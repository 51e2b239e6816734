"""A run, which is one model's answers to one build, and the journal of a model's replies."""

import json
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import filelock
import polars as pl
from pydantic import BaseModel, Field

from supmimic._util.hashes import digest
from supmimic._util.progress import say
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.store import files
from supmimic.store.benchmark import Benchmark
from supmimic.store.layout import ITEMS, RUN_ANSWERS, RUN_INFO
from supmimic.store.manifest import FORMAT_VERSION
from supmimic.store.migration import DamagedFile, read_stored, versioned_json
from supmimic.store.schemas import SCHEMAS, conform

ENGINE = "engine.json"

Entry = dict[str, Any]


class RunInfo(BaseModel):
    """run.json."""

    format_version: int = FORMAT_VERSION
    fingerprint: str  # of the build that was asked
    model: str
    revision: str | None = None
    mode: Literal["score", "reason", "likelihood", "imported"]
    decoding: dict[str, Any] = {}  # the engine's settings and the sampling
    options: dict[str, Any] = {}  # as they were given to the engine
    template: dict[str, Any] = {}  # `prompts.template_of` makes it a template again
    settings_hash: str | None = None  # equal for runs that give the same answer to an item
    prompt_hash: str | None = None
    readings_hash: str | None = None  # the benchmark's, if the view showed readings in time
    training_hash: str | None = None  # of all that a fitted baseline learned from, and how
    parameters: int | None = None  # the model's size, where known
    repeats: int = 1
    seeds: list[int] = []  # one for each repeat
    tasks: list[str] = []  # those that it was told to ask; none are all that suit its mode
    limit: int | None = None
    item_set: str | None = None  # the hard set that was asked, if not the benchmark's items
    selected_on: list[str] = []  # the models whose answers chose that set
    skipped_tasks: list[str] = []  # those that a baseline, or a view, cannot answer at all
    skipped_subjects: list[str] = []  # of the other tasks: findings whose evidence is not on show
    items: int  # how many the run is meant to answer
    allow_remote: bool = False
    tokens: dict[str, int] = {}
    seconds: float = 0.0
    # What its hashes do not cover, so that only its prompts or answers can tell.
    unknown: set[Literal["build", "training", "settings"]] = Field(set(), exclude=True)

    @property
    def hint(self) -> str | None:
        """`wrong` or `right`. Either tells the label, so such a run is no measure of its model."""
        return self.template.get("suggest")

    @property
    def states_answers(self) -> bool:
        """Mode likelihood only orders names."""
        return self.mode != "likelihood"


class DamagedRun(SupmimicError):
    """Its run.json can be read, and one of its tables cannot."""


class EarlierRun(SupmimicError):
    """It answered another build than the folder now holds."""


@dataclass(frozen=True)
class Run:
    """One model's answers to one build of a benchmark.

    Args:
        name: That of its folder in BENCH/runs.
        info: The model and its settings, as in run.json.
        answers: A row for each item and repeat.
        items: Those it is meant to answer: fewer with a limit, others with a hard set.

    Example:
        >>> supmimic.evaluate("bench", "baseline/coin", name="coin").partial
        False
    """

    name: str
    info: RunInfo
    answers: pl.DataFrame
    items: pl.DataFrame

    @property
    def partial(self) -> bool:
        return self.answers.height < self.info.items * self.info.repeats


def save_run(
    benchmark: Benchmark,
    name: str,
    info: RunInfo,
    answers: pl.DataFrame,
    items: pl.DataFrame | None = None,
) -> Run:
    """Without `items`, the run is meant to answer all of the benchmark's."""
    folder = benchmark.layout.run(name)
    run = Run(name, info, conform("answers", answers), benchmark.items if items is None else items)
    has_tables = (folder / RUN_ANSWERS).exists() or (folder / ITEMS).exists()
    if has_tables and not (folder / RUN_INFO).exists():
        say(f"{folder} held tables of no run. They are kept in {set_aside(benchmark, name)}.")
    files.write_parquet(folder / RUN_ANSWERS, run.answers)
    files.write_parquet(folder / ITEMS, run.items)
    files.write_json(folder / RUN_INFO, info.model_dump())
    return run


def replaceable_run(benchmark: Benchmark, name: str) -> Run | None:
    """The run of that name, whichever build it answered. A damaged one has no items or answers."""
    folder = benchmark.layout.run(name)
    try:
        return run_in(folder, benchmark) if (folder / RUN_INFO).exists() else None
    except DamagedRun:
        info = read_stored(RunInfo, folder / RUN_INFO)
        return Run(name, info, pl.DataFrame(schema=SCHEMAS["answers"]), benchmark.items.clear())


def load_run(benchmark: Benchmark, name: str) -> Run:
    """A run of this build. One of another build is refused: its items were other questions."""
    folder = benchmark.layout.run(name)
    if not (folder / RUN_INFO).exists():
        names = run_names(benchmark)
        remedy = f"It has: {', '.join(names)}." if names else "Run `supmimic evaluate` first."
        raise SupmimicError(f"{benchmark.path} has no run '{name}'. {remedy}")
    if not answered_this_build(benchmark, run := run_in(folder, benchmark)):
        raise EarlierRun(
            f"Run '{name}' answered an earlier build of {benchmark.path}. Evaluate it again: "
            "only the prompts that changed are asked."
        )
    return run


def answered_this_build(benchmark: Benchmark, run: Run) -> bool:
    same_readings = run.info.readings_hash in (None, benchmark.manifest.readings_hash)
    return run.info.fingerprint == benchmark.fingerprint and same_readings


def unhinted(run: Run) -> Run:
    """For a study that takes a run for its model's own answers."""
    if run.info.hint:
        raise SupmimicError(
            f"The run '{run.name}' was given a {run.info.hint} hint, which depends on the label. "
            "Name a run whose template has no suggest."
        )
    return run


def load_runs(
    benchmark: Benchmark, left_out: dict[str, str] | None = None, names: Iterable[str] | None = None
) -> list[Run]:
    """This build's runs, or those in `names`. Says which it leaves out, and why in `left_out`."""
    runs = []
    for name in run_names(benchmark) if names is None else names:
        try:
            runs.append(load_run(benchmark, name))
        except SupmimicError as error:
            say(f"Left out: {error}")
            if left_out is not None:
                earlier = isinstance(error, EarlierRun)
                left_out[name] = "it answered an earlier build" if earlier else "it cannot be read"
    return runs


@contextmanager
def changing_runs(benchmark: Benchmark) -> Iterator[None]:
    """Makes commands that run at once, as shards do, take turns to read and replace a run."""
    benchmark.layout.runs.mkdir(exist_ok=True)
    with filelock.FileLock(benchmark.layout.runs / files.LOCK):
        yield


def set_aside(benchmark: Benchmark, name: str) -> Path:
    """Copies a run that is about to be replaced. Returns where the copy lies."""
    kept = benchmark.layout.earlier_runs / f"{name}-{uuid.uuid4().hex[:8]}"
    with files.atomic_folder(kept) as draft:
        for file in filter(Path.is_file, benchmark.layout.run(name).iterdir()):
            shutil.copy(file, draft)
    return kept


def run_names(benchmark: Benchmark) -> list[str]:
    return sorted(info.parent.name for info in benchmark.layout.runs.glob(f"[!.]*/{RUN_INFO}"))


def matching_runs(patterns: str | Sequence[str], names: Sequence[str]) -> list[str]:
    """In the order of the patterns, each of which must match some name."""
    matched = []
    for written in [patterns] if isinstance(patterns, str) else patterns:
        like = [name for name in names if fnmatchcase(name.lower(), written.strip().lower())]
        if not (found := [written] if written in names else like):
            known = f"Runs: {', '.join(names)}." if names else "Run `supmimic evaluate` first."
            hint = did_you_mean(written, names)
            raise SupmimicError(f"There is no run '{written}'.{hint} {known}")
        matched += found
    return list(dict.fromkeys(matched))


class Journal:
    """The entries of one engine under `root`, by key, and in `by_writer` also by their file.

    Those of the same engine under `others` are read too. Each writer appends to a file of its own,
    so shards need no lock, and a kill can tear only a file's last line, which readers pass over.
    """

    def __init__(
        self, root: Path, identity: Mapping[str, Any], others: Iterable[Path] = ()
    ) -> None:
        self.root = root
        self.entries: dict[str, Entry] = {}
        self.by_writer: dict[Path, dict[str, Entry]] = {}
        self.facts: dict[str, Any] | None = None  # of the engine, once it has been started
        self._identity = dict(identity)
        self._folder = root / digest(self._identity)[:24]
        self._read_from = [self._folder, *(other / self._folder.name for other in others)]
        self._own = self._folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
        self._bytes_read: dict[Path, int] = {}
        self.refresh()

    def refresh(self) -> None:
        """Reads what any writer has added since the last look."""
        for folder in self._read_from:
            if self.facts is None and (header := folder / ENGINE).exists():
                with suppress(DamagedFile):  # it only describes the engine
                    self.facts = versioned_json(header.read_bytes(), header)["facts"]
            for file in sorted(folder.glob("*.jsonl")):
                self._read_on(file)

    def append(self, entries: Mapping[str, Entry], facts: dict[str, Any]) -> None:
        if self._own not in self._bytes_read:
            files.private_folder(self._folder.parent)
            header = {"format_version": FORMAT_VERSION, "engine": self._identity, "facts": facts}
            files.write_json(self._folder / ENGINE, header)
            self.facts = facts
        with self._own.open("a", encoding="ascii") as file:
            file.writelines(json.dumps([key, entry]) + "\n" for key, entry in entries.items())
            self._bytes_read[self._own] = file.tell()
        self.entries |= entries
        self.by_writer.setdefault(self._own, {}).update(entries)

    def _read_on(self, file: Path) -> None:
        with file.open("rb") as lines:
            position = lines.seek(self._bytes_read.get(file, 0))
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                position += len(line)
                try:
                    key, entry = json.loads(line)
                except ValueError:  # a machine that crashed can leave a hole: it is asked again
                    continue
                self.entries[key] = self.by_writer.setdefault(file, {})[key] = entry
        self._bytes_read[file] = position


def run_in(folder: Path, benchmark: Benchmark) -> Run:
    name, info = folder.name, read_stored(RunInfo, folder / RUN_INFO)
    try:
        whole = info.limit is None and info.item_set is None and not (folder / ITEMS).exists()
        items = benchmark.items if whole else conform("items", files.read_parquet(folder / ITEMS))
        answers = conform("answers", files.read_parquet(folder / RUN_ANSWERS))
    except (FileNotFoundError, SupmimicError, pl.exceptions.PolarsError):
        command = "import answers" if info.mode == "imported" else "evaluate"
        raise DamagedRun(
            f"The tables of the run '{name}' are damaged or missing. "
            f"The `{command}` that made it writes them again from the stored replies."
        ) from None
    return Run(name, info, answers, items)
