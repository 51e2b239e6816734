"""An eICU folder: its files."""

from pathlib import Path

from supmimic.errors import SupmimicError
from supmimic.sources.eicu.tables import OPTIONAL, TABLES
from supmimic.sources.reader import table_files

NEEDS = "eICU-CRD 2.0: the folder that holds patient.csv.gz and vitalPeriodic.csv.gz"
# Other databases have tables of these names too.
COMMON_NAMES = {"patient", "diagnosis", "lab", "medication", "treatment"}


def holds_tables(folder: Path) -> bool:
    found = table_files(folder, TABLES).keys()
    return bool(found - COMMON_NAMES) or ("patient" in found and len(found) > 1)


def all_files(folder: Path) -> dict[str, Path]:
    files = table_files(folder, TABLES)
    if missing := [name for name in TABLES if name not in files and name not in OPTIONAL]:
        raise SupmimicError(
            f"{folder} has tables of eICU, but lacks {', '.join(missing)} "
            "(as .csv.gz, .csv or .parquet). Download what is missing."
        )
    return files
