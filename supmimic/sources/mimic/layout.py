"""A MIMIC-IV folder: its files, and whether its patients are real and open."""

from pathlib import Path

from supmimic.errors import SupmimicError
from supmimic.sources.demos import is_demo
from supmimic.sources.mimic.tables import TABLES
from supmimic.sources.reader import Scan, table_files
from supmimic.sources.reader.folders import entries, lookalike
from supmimic.store import DataClass, Output
from supmimic.store.data_class import has_simulated_ids

MODULES = ("hosp", "icu")
NEEDS = "MIMIC-IV 2.2 or 3.1: the folder that holds hosp/ and icu/"


def holds_tables(folder: Path) -> bool:
    return bool(entries(folder).keys() & MODULES or table_files(folder, TABLES))


def all_files(folder: Path) -> dict[str, Path]:
    files = table_files(folder, TABLES)
    if len(files) < len(TABLES):
        raise SupmimicError(f"{folder} {_what_is_missing(folder, files)}. supmimic needs {NEEDS}.")
    return files


def data_class(folder: Path, files: dict[str, Path]) -> DataClass:
    if is_demo("mimic", files.values()):
        return "open"
    # One real table among simulated ones is enough, since some of its ids would fit theirs.
    is_simulated = Output(folder, "simulated").wrote(files.values()) and has_simulated_ids(
        Scan(files["icustays"], TABLES["icustays"]).whole()
    )
    return "simulated" if is_simulated else "restricted"


def _what_is_missing(folder: Path, files: dict[str, Path]) -> str:
    if other := lookalike(folder):
        return f"holds {other}"
    if folder.name.lower() in MODULES:
        return "is only one module"
    modules = {TABLES[name].module for name in files}
    missing = ", ".join(f"{t.module}/{name}" for name, t in TABLES.items() if name not in files)
    found = " and ".join(f"{module}/" for module in sorted(modules))
    return (
        f"has {f'tables of {found}' if found else 'no tables'}, but lacks {missing} "
        "(as .csv.gz, .csv or .parquet). Download what is missing"
    )
