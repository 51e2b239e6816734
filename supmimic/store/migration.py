"""Reads stored JSON, and brings what formats 1 and 2 wrote up to today's, in memory.

No other module knows of an earlier format.

- Format 1 had no inventories and no list of tasks. Its fingerprint left out the columns and the
  window, and its fitted baselines had no training hash.
- Format 2 knew a python/ model by a hash of its code, and kept no readings.
- Judges were not always examined.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
from pydantic import BaseModel

from supmimic._util.definitions import validated
from supmimic.errors import SupmimicError
from supmimic.settings import default_tasks
from supmimic.store.layout import MANIFEST
from supmimic.store.manifest import FORMAT_VERSION, IDENTITY_TABLES, MIMIC_DEMO, Manifest

Stored = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

# In a manifest: by a benchmark's identity, the fingerprint that format 1 gave it.
KEPT = "kept_fingerprints"

# The names of format 1's files.
REPORT_TABLES = """build chapter_anova chapters cohort_funnel comparisons curves ddt_pairs
degradation diagnoses diagnosis_funnel discrimination distance group_association groups hard_sets
leaderboard metrics recall reliability repeats runs size tasks threshold_steps thresholds"""
REPORT_FIGURES = """chapters ddt_pairs degradation distance leaderboard precision_recall recall
reliability roc size tasks thresholds"""
STUDY_FILES = """study.json index.html items.parquet mistakes.parquet outcomes.parquet cases.jsonl
verdicts.parquet scores.parquet grading.json mining.json"""
SIMULATED_TABLES = """hosp/patients hosp/admissions hosp/services hosp/diagnoses_icd
hosp/d_icd_diagnoses hosp/d_labitems hosp/labevents icu/icustays icu/d_items icu/chartevents
icu/inputevents icu/outputevents icu/procedureevents"""
FIGURE_SUFFIXES, TABLE_SUFFIXES = ("png", "pdf"), ("csv", "tex")


class DamagedFile(SupmimicError):
    """A stored file that is no JSON of ours."""


def read_stored(model: type[Model], path: Path, content: bytes | None = None) -> Model:
    """A JSON file of any format so far, as today's `model`."""
    stored = versioned_json(path.read_bytes() if content is None else content, path)
    may_be_old = stored["format_version"] < FORMAT_VERSION or model.__name__ == "Study"
    if may_be_old and (upgrade := UPGRADES.get(model.__name__)):
        with suppress(KeyError, TypeError, AttributeError):  # damage, which `validated` names
            upgrade(stored, path)
    return validated(model, stored | {"format_version": FORMAT_VERSION}, path)


def versioned_json(content: bytes, path: Path) -> Stored:
    """A stored JSON object, refused if a later format wrote it."""
    try:
        stored = json.loads(content)
        newer = is_newer(stored["format_version"])
    except (ValueError, KeyError, TypeError):
        raise DamagedFile(
            f"{path} is damaged, or supmimic did not write it. Move it away."
        ) from None
    if newer:
        raise SupmimicError(
            f"{path} has format {stored['format_version']}, and this supmimic reads up to "
            f"format {FORMAT_VERSION}. Upgrade supmimic to open it."
        )
    return stored


def is_newer(format_version: int) -> bool:
    """Whether a later release wrote it, so that this one must refuse it."""
    return format_version > FORMAT_VERSION


def with_folders_fingerprint(manifest: Manifest, stored: Manifest | None) -> Manifest:
    """`manifest`, which takes the place of the folder's `stored` one.

    The runs, studies and review sheets of format 1 carry that format's fingerprint. So a folder
    keeps it for as long as, or whenever again, it holds that benchmark.
    """
    kept = getattr(stored, KEPT, {})
    if stored and kept is None:  # format 1, whose identity is known only from its tables
        hashed = stored.table_hashes.keys() & IDENTITY_TABLES
        same = all(manifest.table_hashes.get(name) == stored.table_hashes[name] for name in hashed)
        same = same and manifest.settings.window == stored.settings.window
        kept = {manifest.identity(): stored.fingerprint} if same else {}
    if not (kept or hasattr(manifest, KEPT)):
        return manifest
    identity = manifest.identity()
    return manifest.model_copy(update={KEPT: kept, "fingerprint": kept.get(identity, identity)})


def build_hashes(manifest: Manifest) -> list[str]:
    """Those that a study of this build may carry. In a folder of format 1 it hashed no tasks."""
    return [manifest.build_hash(), manifest.build_hash(without="tasks")]


def resumable_answers(mode: str, answers: pl.DataFrame) -> pl.DataFrame:
    """Without each confidence in a no that was stored as P(yes): the journal is read again."""
    is_confidence = (pl.col("answer") == "no") & (pl.col("p_yes") > 0.5)
    return answers.remove(is_confidence) if mode == "reason" else answers


def files_without_inventory(folder: Path, output: str) -> list[str]:
    """The files that format 1 would have written for an output, such as "report", if it did."""
    if output == "report" and _ours(folder / "metrics.json"):
        tables, figures = REPORT_TABLES.split(), REPORT_FIGURES.split()
        of_studies = (f"studies/*/*.{suffix}" for suffix in (*FIGURE_SUFFIXES, *TABLE_SUFFIXES))
        return [
            "metrics.json",
            "index.html",
            *(f"tables/{name}.{suffix}" for name in tables for suffix in TABLE_SUFFIXES),
            *(f"figures/{name}.{suffix}" for name in figures for suffix in FIGURE_SUFFIXES),
            *_matching(folder, *of_studies),
        ]
    if output == "viewer" and (folder / "viewer.html").is_file():
        with (folder / "viewer.html").open("rb") as page:
            return ["viewer.html"] if b"<title>Patient viewer</title>" in page.read(1000) else []
    if output == "study":
        study = _ours(folder / "study.json")
        plotted = [table["name"] for table in study.get("tables", []) if table.get("panels")]
        drawn = [f"{name}.{suffix}" for name in plotted for suffix in FIGURE_SUFFIXES]
        is_study = study or _matching(folder, ".grade", ".mine", ".probe")
        return [*STUDY_FILES.split(), *drawn] if is_study else []
    if output == "export":
        return list(_ours(folder / "export.json").get("files", []))
    if output == "simulated" and _ours(folder / "SIMULATED.json"):
        truth = ["truth/planted.json", "truth/cases.parquet", "truth/stays.parquet"]
        return ["SIMULATED.json", *truth, *(f"{name}.csv.gz" for name in SIMULATED_TABLES.split())]
    return []


def _manifest(stored: Stored, path: Path) -> None:
    stored["settings"]["tasks"] = stored["settings"].get("tasks") or default_tasks()
    if stored["data_class"] == "open" and "chartevents" in stored["input_hashes"]:
        stored["open_data"] = stored.get("open_data") or MIMIC_DEMO
    if stored["format_version"] == 1:
        stored[KEPT] = None


def _run(stored: Stored, path: Path) -> None:
    unknown = stored["unknown"] = set()
    is_first = stored["format_version"] == 1
    if is_first and stored.get("template"):
        unknown.add("build")  # builds with other names, units or levels had one fingerprint
    # A baseline was fitted by its release's rules on who is eligible, and stands until the folder
    # is built again. Format 1's fits ignored the seed.
    is_unchanged = (
        _ours(path.parents[2] / MANIFEST).get("format_version") == stored["format_version"]
    )
    if is_unchanged and (not is_first or stored.get("seeds") == [0]):
        unknown.add("training")
    has_code_hash = re.fullmatch(r"[0-9a-f]{16}", stored.get("revision") or "")
    if stored["model"].startswith("python/") and has_code_hash:
        unknown |= {"training", "settings"}


def _recipe(stored: Stored, path: Path) -> None:
    stored["settings"].setdefault("tasks", list(default_tasks()))
    if stored["format_version"] == 1:
        stored["unchecked"] = {"columns": "names and units, which a recipe of format 1 lacks"}


def _study(stored: Stored, path: Path) -> None:
    names = [table["name"] for table in stored["tables"]]
    if "judging" in names and "exam" not in names:
        rounds = stored["tables"][at := names.index("judging")]["rows"]
        rows = [{"question": row["question"], "exam_accuracy": "not examined"} for row in rounds]
        exam = {"name": "exam", "title": "How often each judge is right", "rows": rows}
        stored["tables"][at:at] = [exam] if rows else []


# By the name of the class that holds the file. All other files have only gained optional keys.
UPGRADES: dict[str, Callable[[Stored, Path], None]] = {
    "Manifest": _manifest,
    "RunInfo": _run,
    "Recipe": _recipe,
    "Study": _study,
}


def _ours(path: Path) -> Stored:
    """Empty unless supmimic wrote the file."""
    with suppress(OSError, SupmimicError):
        return versioned_json(path.read_bytes(), path)
    return {}


def _matching(folder: Path, *patterns: str) -> list[str]:
    return [path.relative_to(folder).as_posix() for each in patterns for path in folder.glob(each)]
