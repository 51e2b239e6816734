"""A study's publishable results, and the hard set of items that it may have chosen."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from pydantic import BaseModel, Field

from supmimic._util.definitions import filled, shipped_words
from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.store import files
from supmimic.store.benchmark import Benchmark
from supmimic.store.layout import ITEMS, STUDY
from supmimic.store.manifest import FORMAT_VERSION
from supmimic.store.migration import build_hashes, read_stored
from supmimic.store.ownership import Output

EXAM = "exam"  # the table of how often each judge is right

Cell = bool | int | float | str | None


class StudyTable(BaseModel):
    """Columns `x`, `x_low` and `x_high` are shown as one value with its interval."""

    name: str  # a file name's stem
    title: str
    caption: str = ""
    rows: list[dict[str, Cell]]
    patient_counts: list[str] = []  # the columns that are masked when small and restricted
    shares: dict[str, str] = {}  # by such a count, the column that would give it away
    panels: dict[str, list[str]] = {}  # by title, the columns to plot against the first one
    csv_only: list[str] = Field([], exclude=True)  # of the report's own tables, so never stored


def study_table(key: str, rows: pl.DataFrame | Iterable[Mapping], **given: Any) -> StudyTable:
    """In the words of eval/studies.toml. `given` fills their braces, and any further fields."""
    words = filled(shipped_words("studies")[key], **given)
    listed = rows.to_dicts() if isinstance(rows, pl.DataFrame) else list(rows)
    return StudyTable.model_validate({"name": key, "rows": listed} | words | given)


class Study(BaseModel):
    """A study's results, as in study.json. Aggregates only: no id, record or model text.

    Args:
        format_version: That of the stored file.
        title: Its kind, and after a colon its subject.
        fingerprint: That of the build that was studied, if any.
        build_hash: Set if it also depends on that build's settings and rankings.
        name: That of its folder, where it chose one itself.
        notes: Sentences that go above the tables.
        findings: Those of them that the report repeats among its own.
        tables: Its results. `table` gives the rows of one.
        selected_on: The models whose mistakes chose a hard set.

    Example:
        >>> counts = {"name": "counts", "title": "Counts", "rows": [{"items": 8}]}
        >>> supmimic.Study(title="Own", tables=[counts]).table("counts")
        [{'items': 8}]
    """

    format_version: int = FORMAT_VERSION
    title: str
    fingerprint: str | None = None
    build_hash: str | None = None
    name: str | None = None
    notes: list[str] = []
    findings: list[str] = []
    tables: list[StudyTable] = []
    selected_on: list[str] = []

    def names_run(self, name: str) -> bool:
        """Whether a row is about a run of that name, which caveats in brackets may follow."""
        rows = (row for table in self.tables for row in table.rows)
        cells = {str(row.get(key, "")) for row in rows for key in ("run", "against")}
        return any(cell == name or cell.startswith(f"{name} (") for cell in cells)

    def table(self, name: str) -> list[dict[str, Cell]]:
        """The rows of one table."""
        return {table.name: table.rows for table in self.tables}[name]


class HardSet(NamedTuple):
    name: str
    items: pl.DataFrame
    selected_on: list[str]


def study_output(folder: Path) -> Output:
    return Output(folder, "study")


@contextmanager
def saving_study(folder: Path, study: Study) -> Iterator[Path]:
    """Yields a folder for the files that go with `study`. Together they replace the earlier one."""
    try:
        earlier = load_study(folder).title
    except (OSError, SupmimicError):
        earlier = study.title
    if earlier.partition(":")[0] != study.title.partition(":")[0]:
        raise SupmimicError(
            f"{folder} holds another kind of study, '{earlier}'. "
            "Give this one another name, or move that one away."
        )
    with study_output(folder).replaced() as draft:
        yield draft
        files.write_json(draft / STUDY, study.model_dump())


def save_study(folder: Path, study: Study) -> Study:
    with saving_study(folder, study):
        return study


def load_study(folder: Path) -> Study:
    return read_stored(Study, folder / STUDY)


def load_studies(benchmark: Benchmark, warn: Callable[[str], object] = say) -> dict[str, Study]:
    """The studies of this build, by name."""
    studies = {}
    for folder in sorted(path.parent for path in benchmark.layout.studies.glob(f"*/{STUDY}")):
        try:
            study = load_study(folder)
        except SupmimicError as error:
            warn(f"Left out: {error}")
            continue
        same_items = study.fingerprint in (None, benchmark.fingerprint)
        if same_items and study.build_hash in (None, *build_hashes(benchmark.manifest)):
            studies[folder.name] = study
        else:
            warn(f"Left out: the study '{folder.name}' is of an earlier build. Run it again.")
    return studies


def studies_naming(benchmark: Benchmark, run: str) -> list[str]:
    studies = load_studies(benchmark, warn=lambda _: None)
    return [name for name, study in studies.items() if study.names_run(run)]


def name_in_a_study(benchmark: Benchmark, name: str) -> str | None:
    """Why no new run may have this name, if a study is about one that was deleted or renamed."""
    if not (studies := studies_naming(benchmark, name)):
        return None
    return (
        f"The study '{studies[0]}' has results of an earlier run '{name}', which would pass for "
        f"this one's. That name is free once {benchmark.layout.study(studies[0])} is removed, or "
        "the study is run again."
    )


def load_hard_set(benchmark: Benchmark, which: str | Path) -> HardSet:
    """By the study's name, its folder, or the items file in that folder."""
    path = Path(which)
    for folder in (benchmark.layout.studies / path, path, path.parent if path.is_file() else path):
        if (folder / ITEMS).is_file() and (folder / STUDY).is_file():
            break
    else:
        names = sorted(file.parent.name for file in benchmark.layout.studies.glob(f"*/{ITEMS}"))
        remedy = f"It has: {', '.join(names)}." if names else "`supmimic mistakes` writes one."
        raise SupmimicError(f"{benchmark.path} has no hard set '{which}'. {remedy}")
    study = load_study(folder)
    if study.fingerprint != benchmark.fingerprint:
        raise SupmimicError(
            f"The hard set {folder} was chosen from another build than {benchmark.path}. "
            "Run `supmimic mistakes` again."
        )
    return HardSet(folder.resolve().name, files.read_parquet(folder / ITEMS), study.selected_on)
