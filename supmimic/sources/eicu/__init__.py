"""The eICU Collaborative Research Database 2.0, and its open demo.

It runs the steps of sql/eicu/, reading each table once and keeping only the window's rows.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import polars as pl

from supmimic.dictionary import load_dictionary
from supmimic.errors import SupmimicError
from supmimic.sources.demos import is_demo
from supmimic.sources.eicu.monitors import load_monitors
from supmimic.sources.eicu.names import Names
from supmimic.sources.extraction import EventSource, Extraction
from supmimic.sources.reader import Scan, Windows, checked_starts, table_files
from supmimic.sources.reader.tables import declared_tables
from supmimic.sources.source import Check
from supmimic.store.manifest import MIN_PATIENTS, OpenData

STAY = "patientunitstayid"
TABLES = declared_tables("eicu")
OPTIONAL = ("nurseCharting",)
MONITORS = ("vitalPeriodic", "vitalAperiodic")
# Other databases have tables of these names too.
COMMON_NAMES = {"patient", "diagnosis", "lab", "medication", "treatment"}
# Most of their rows are of no concept. Of the others, any row shows that the table was in use.
FILTERED = ("lab", "nurseCharting", "physicalExam", "respiratoryCharting")
# Where a name that is not read may be a hospital's own word for a concept.
WATCHED = (
    "infusionDrug",
    "medication",
    "intakeOutput",
    "lab",
    "nurseCharting",
    "respiratoryCharting",
)
UNREAD_SHOWN = 5
# An order or a history from before the window can still hold in it.
LASTING = ("medication", "pastHistory")
# A flowsheet's path up to its own part, and nurseCharting's second name.
FLOWSHEET = r"^.*?\|I&O\|"
SECOND_NAME = "nursingchartcelltypevalname"
NO_NURSE_CHARTING = (
    "There is no nurseCharting table, which holds most temperatures and GCS values, so records "
    "are thinner."
)


class Eicu(EventSource):
    name = "eICU"
    needs = "eICU-CRD 2.0: the folder that holds patient.csv.gz and vitalPeriodic.csv.gz"
    open_data = OpenData(name="eICU demo", licence="ODbL 1.0")
    cohort_tables = (*EventSource.cohort_tables, "unknown_labels")

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        found = table_files(folder, TABLES).keys()
        return bool(found - COMMON_NAMES) or ("patient" in found and len(found) > 1)

    @classmethod
    def open(cls, folder: Path) -> Self:
        files = table_files(folder, TABLES)
        if missing := [name for name in TABLES if name not in files and name not in OPTIONAL]:
            raise SupmimicError(
                f"{folder} has tables of eICU, but lacks {', '.join(missing)} "
                "(as .csv.gz, .csv or .parquet). Download what is missing."
            )
        checked_starts(files, TABLES)
        is_open = is_demo("eicu", files.values())
        return cls(folder, files, "open" if is_open else "restricted", label_kind="stay")

    def checks(self) -> list[Check]:
        checks = [Check("eICU", "ok", "every table is there")]
        if "nurseCharting" not in self.files:
            checks = [Check("eICU", "note", NO_NURSE_CHARTING)]
        names = Names(load_dictionary())
        for name in filter(self.files.__contains__, WATCHED):
            start = next(Scan(self.files[name], TABLES[name]).frames(threads=1))
            unread = self._common(name, _unread(_numbered(name, start, names), names), names)
            if listed := [f"{n!r} ({stays:,})" for _, n, _, stays in unread[:UNREAD_SHOWN].rows()]:
                detail = f"{name}, in its first rows, with their stays: {', '.join(listed)}"
                checks.append(Check("unread", "note", detail))
        return checks

    def load_cohort(self, job: Extraction) -> None:
        for name in ("patient", "diagnosis"):
            job.load(name, Scan(self.files[name], TABLES[name]))
        job.db.run("eicu/problems", "eicu/cohort", "funnel", "eicu/labels")

    def load_events(self, job: Extraction) -> None:
        names, stay_ids = Names(job.concepts), job.db.table("cohort")["stay_id"]
        opens = math.ceil(round(60 * job.settings.window.start_hours, 6))
        closes = math.floor(round(60 * job.settings.window.end_hours, 6))

        def windows(start: int) -> Windows:
            return Windows(stay_ids.to_frame(STAY).with_columns(opens=start, closes=closes))

        monitors = {name: Scan(self.files[name], TABLES[name]) for name in MONITORS}
        load_monitors(job, monitors, names, windows(opens))
        job.load("apacheapsvar", Scan(self.files["apacheApsVar"], TABLES["apacheApsVar"]))
        unread: list[pl.DataFrame] = []
        for name, table in TABLES.items():
            if table.item:
                # Volumes count from admission, wherever the window starts.
                start = min(opens, 0) if name == "intakeOutput" else opens
                held = windows(-(2**31) + 1 if name in LASTING else start)
                job.db.load(name, self._events(name, names, held, job, unread))
        job.db.load("unread", unread)
        job.db.load("items", [names.items()])
        job.db.load("named_in", [names.named_in()])
        job.db.run("eicu/items", "eicu/monitors", "eicu/labs", "eicu/charts", "eicu/fluids")
        job.db.run("eicu/patient", "eicu/drugs", "eicu/ventilation", "eicu/unknowns")

    def unread(self, job: Extraction) -> pl.DataFrame:
        return job.db.table("unread")

    def remarks(self, job: Extraction, features: pl.DataFrame) -> list[str]:
        unknown = job.db.table("unknown_units").sort("concept", "unit").rows()
        lines = [
            f"{self.files[table].name}: {rows:,} rows of {concept} are left out, since they have "
            + (f"the unit {unit!r}, which cannot be converted." if unit else "no unit.")
            for table, concept, unit, rows in unknown
            if table == "lab"
        ]
        if rates := [(concept, unit, rows) for t, concept, unit, rows in unknown if t != "lab"]:
            units = ", ".join(sorted({repr(unit) if unit else "none" for _, unit, _ in rates}))
            drugs = ", ".join(sorted({concept for concept, _, _ in rates}))
            lines.append(
                f"{self.files['infusionDrug'].name}: {sum(rows for *_, rows in rates):,} rates of "
                f"{drugs} have a unit that gives no dose ({units}). Such a dose is unknown."
            )
        return lines + ([] if "nurseCharting" in self.files else [NO_NURSE_CHARTING])

    def _events(
        self, name: str, names: Names, windows: Windows, job: Extraction, unread: list[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """The table's rows in the windows. `unread` gains the names that no rule fits."""
        table, wanted, counts = TABLES[name], None, []
        if name in FILTERED and name not in WATCHED:
            wanted = pl.col(str(table.item)).str.contains(names.fits(name.lower()))
        if name in self.files:
            frames = Scan(self.files[name], table, wanted, windows).frames(job.threads, job.advance)
        else:
            types = {c: pl.String if k == "text" else pl.Int64 for c, k in table.columns.items()}
            frames = iter([pl.DataFrame(schema=types)])
        for frame in frames:
            rows = _numbered(name, frame, names)
            if name in WATCHED:
                counts.append(_unread(rows, names))
            yield rows.filter(~_is_unread(names)) if name in FILTERED else rows
        if counts:
            unread.append(self._common(name, pl.concat(counts), names))

    def _common(self, table: str, unread: pl.DataFrame, names: Names) -> pl.DataFrame:
        """As in `SCHEMAS`, the commonest first. A rare name may be a note about one patient."""
        name = pl.col("item").replace_strict(names.unread).cast(pl.String)
        return (
            unread.group_by("item")
            .agg(rows=pl.sum("len").cast(pl.Int64), stays=pl.n_unique("stay_id").cast(pl.Int64))
            .filter(pl.col("stays") >= (MIN_PATIENTS if self.data_class == "restricted" else 1))
            .select(table=pl.lit(table), name=name, rows="rows", stays="stays")
            .sort("stays", "rows", "name", descending=[True, True, False])
        )


def _numbered(name: str, frame: pl.DataFrame, names: Names) -> pl.DataFrame:
    """A table's rows with `stay_id`, `minute` and `item` for their stay, clock and name."""
    item, clock = str(TABLES[name].item), str(TABLES[name].clock)
    named = pl.col(item)
    if name == "nurseCharting":
        named = pl.concat_str(named, SECOND_NAME, separator="|")
    elif name == "intakeOutput":
        named = named.str.replace(FLOWSHEET, "")
    elif name == "medication":  # the dictionary may know a nameless order's number, as "#2051"
        patterns = (rule.pattern for rule in names.rules(name))
        known = {each[1:]: each for each in patterns if each.startswith("#")}
        number = pl.col("drughiclseqno").cast(pl.String)
        named = named.fill_null(number.replace_strict(known, default=None, return_dtype=pl.String))
    return frame.select(
        pl.exclude(STAY, clock, item, SECOND_NAME),
        stay_id=STAY,
        minute=clock,
        item=names.numbered(name.lower(), frame.select(named).to_series()),
    )


def _is_unread(names: Names) -> pl.Expr:
    return pl.col("item").is_in(list(names.unread))


def _unread(rows: pl.DataFrame, names: Names) -> pl.DataFrame:
    return rows.select("item", "stay_id").filter(_is_unread(names)).group_by(pl.all()).len()
