"""A study's publishable results, in the one form that the report and the terminal can show."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, Field

from supmimic._util.definitions import validated
from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.store import files, format_one
from supmimic.store.benchmark import Benchmark
from supmimic.store.layout import STUDY
from supmimic.store.manifest import FORMAT_VERSION, versioned_json
from supmimic.store.ownership import Output

Cell = bool | int | float | str | None


class StudyTable(BaseModel):
    """Columns `x`, `x_low` and `x_high` are shown as one value with its interval."""

    name: str  # a file name's stem
    title: str
    caption: str = ""
    rows: list[dict[str, Cell]]
    task: str | None = None  # whose section of the report it is in
    patient_counts: list[str] = []  # the columns that are masked when small and restricted
    shares: dict[str, str] = {}  # by such a count, the column that would give it away
    panels: dict[str, list[str]] = {}  # by title, the columns to plot against the first one
    csv_only: list[str] = Field([], exclude=True)  # of the report's own tables, so never stored


class Study(BaseModel):
    """study.json. Aggregates only: no id, record or model text."""

    format_version: int = FORMAT_VERSION
    title: str
    fingerprint: str | None = None  # of the build that was studied, if any
    build_hash: str | None = None  # if it also depends on that build's settings and rankings
    notes: list[str] = []
    tables: list[StudyTable] = []
    selected_on: list[str] = []  # the models whose mistakes chose a hard set

    def table(self, name: str) -> list[dict[str, Cell]]:
        """The rows of one table."""
        return {table.name: table.rows for table in self.tables}[name]


def study_output(folder: Path) -> Output:
    return Output(folder, "study", lambda: format_one.study_files(folder))


@contextmanager
def saving_study(folder: Path, study: Study) -> Iterator[Path]:
    """Yields a folder for the files that go with `study`. Together they replace the earlier one."""
    if (earlier := _stored_title(folder)) and _kind(earlier) != _kind(study.title):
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


def _stored_title(folder: Path) -> str | None:
    with suppress(OSError, SupmimicError):
        return load_study(folder).title
    return None


def _kind(title: str) -> str:
    return title.partition(":")[0]


def load_study(folder: Path) -> Study:
    path = folder / STUDY
    return validated(Study, versioned_json(path.read_bytes(), path), path)


def load_studies(benchmark: Benchmark) -> dict[str, Study]:
    """The studies of this build, by name."""
    studies = {}
    for folder in sorted(path.parent for path in benchmark.layout.studies.glob(f"*/{STUDY}")):
        try:
            study = load_study(folder)
        except SupmimicError as error:
            say(f"Left out: {error}")
            continue
        same_items = study.fingerprint in (None, benchmark.fingerprint)
        if same_items and study.build_hash in (None, benchmark.manifest.build_hash()):
            studies[folder.name] = study
        else:
            say(f"Left out: the study '{folder.name}' is of an earlier build. Run it again.")
    return studies
