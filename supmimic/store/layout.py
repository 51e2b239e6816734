"""Where everything lies in a benchmark folder."""

import re
from pathlib import Path

from supmimic.errors import SupmimicError

MANIFEST = "manifest.json"
RUN_INFO = "run.json"
RUN_ANSWERS = "answers.parquet"
ITEMS = "items.parquet"  # of a run or a hard set
READINGS = "readings.parquet"
JOURNAL = "journal"
STUDY = "study.json"
PAGE = "index.html"  # of the report or a study
VERDICTS = "verdicts.parquet"  # of graded cases
EARLIER_FILES = "earlier-files"  # copies of replaced files that may have been edited
MAX_NAME_BYTES = 200


class Layout:
    """The paths in one benchmark folder. docs/files.md describes them for users."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.manifest = root / MANIFEST
        self.committed = root / ".committed"  # a complete build on its way into place
        self.runs = root / "runs"
        self.locks = self.runs / ".locks"
        self.earlier_runs = root / "earlier-runs"  # those whose name another run has taken
        self.deleted_runs = root / "deleted-runs"
        self.journal = root / JOURNAL  # the replies that studies were given. A run has its own.
        self.studies = root / "studies"
        self.report = root / "report"  # aggregates only: the one part that may be published
        self.viewer = root / "viewer.html"
        self.cache = root / "cache"  # safe to delete: it costs only time
        self.stages = self.cache / "stages"
        self.spill = self.cache / "spill" / "extraction"

    def cached_readings(self, readings_hash: str) -> Path:
        return self.cache / "readings" / table_file(readings_hash)

    def run(self, name: str) -> Path:
        return self.runs / checked_name(name)

    def journals(self) -> list[Path]:
        """Every folder that may hold the replies of a study or a run."""
        return [self.journal, *self.journal.glob("*/"), *self.runs.glob(f"*/{JOURNAL}")]

    def study(self, name: str) -> Path:
        return self.studies / checked_name(name)


def table_file(table: str) -> str:
    return f"{table}.parquet"


def checked_name(name: str) -> str:
    """A user's name for a run or study, which becomes one folder."""
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name) or (
        len(name.encode()) > MAX_NAME_BYTES
    ):
        raise SupmimicError(
            f"{name!r} cannot be a name. Use up to {MAX_NAME_BYTES} characters, "
            "with no slash and no leading dot."
        )
    return name
