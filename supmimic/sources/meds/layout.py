"""A MEDS folder: its files, and what its metadata says."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from supmimic._util.definitions import read_text
from supmimic.errors import SupmimicError
from supmimic.sources.meds.shards import Shard
from supmimic.sources.reader import Scan, Table
from supmimic.sources.reader.folders import entries

NEEDS = "a MEDS dataset: the folder that holds data/ and metadata/"
MAPPING = "supmimic.toml"
# Spelt out, so that telling what a folder holds does not import the meds package.
DATASET = "metadata/dataset.json"
CODES = "metadata/codes.parquet"
SPLITS = "metadata/subject_splits.parquet"
USUAL_SHARDS = r"train|tuning|held_out|\d+\.parquet"

Files = Mapping[str, Path]


def holds_dataset(folder: Path) -> bool:
    in_data = entries(folder / "data")
    return bool(_small_files(folder)) or any(re.fullmatch(USUAL_SHARDS, name) for name in in_data)


def all_files(folder: Path) -> dict[str, Path]:
    """By their paths in the folder."""
    names = sorted(path.relative_to(folder) for path in folder.glob("data/**/*.parquet"))
    found = {
        name.as_posix(): folder / name
        for name in names
        if not any(part.startswith((".", "__MACOSX")) for part in name.parts)
        and not (folder / name).is_dir()
    }
    if not found:
        raise SupmimicError(f"{folder} has no .parquet file in data/. supmimic needs {NEEDS}.")
    return found | _small_files(folder)


def shards(files: Files) -> list[Shard]:
    return [Shard.open(path) for name, path in files.items() if name.startswith("data/")]


def description(files: Files) -> dict[str, Any]:
    if DATASET not in files:
        return {}
    try:
        content = json.loads(read_text(files[DATASET]))
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise SupmimicError(f"{files[DATASET]} is cut short, or is no JSON object. Get it again.")
    return content


def code_titles(files: Files) -> pl.DataFrame:
    """A row for each code that the metadata describes."""
    if CODES not in files or "description" not in Shard.columns_of(files[CODES]):
        return pl.DataFrame(schema={"code": pl.String, "description": pl.String})
    table = Scan(files[CODES], Table({"code": "text", "description": "text"})).whole()
    return table.group_by("code").agg(pl.min("description"))


def listed_subjects(files: Files) -> set[int]:
    if SPLITS not in files:
        return set()
    return set(Scan(files[SPLITS], Table({"subject_id": "id"})).whole()["subject_id"])


def gaps(files: Files, subjects: Collection[int] | None = None) -> list[str]:
    """What is missing, though the rest can be read. `subjects` are those of all shards."""
    found = []
    if CODES not in files:
        found.append(f"{CODES} is missing, so only ICD codes get a title.")
    if subjects is not None and (absent := listed_subjects(files).difference(subjects)):
        found.append(
            f"{len(absent):,} subjects of {SPLITS} are in no file of data/. "
            "If that is not meant, a shard is missing."
        )
    return found


def _small_files(folder: Path) -> dict[str, Path]:
    names = (DATASET, CODES, SPLITS, MAPPING)
    if not entries(folder).keys() & {"data", "metadata"}:
        return {}
    return {name: folder / name for name in names if (folder / name).is_file()}
