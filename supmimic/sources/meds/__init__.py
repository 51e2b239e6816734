"""Any dataset in the Medical Event Data Standard, through a mapping of its codes.

It is read twice: for its admissions and diagnoses, and then for their first days.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from supmimic._util.progress import say
from supmimic.dictionary import Dictionary, load_dictionary
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.settings import Settings
from supmimic.sources.demos import is_demo
from supmimic.sources.extraction import EventSource, Extraction
from supmimic.sources.meds import files
from supmimic.sources.meds.events import Events, MappedEvents, MimicEvents, is_mimic
from supmimic.sources.meds.files import Batch, CodeCounts, Columns, Count, Result, scan
from supmimic.sources.meds.mapping import CodeRoles
from supmimic.sources.reader import Windows, are_dates
from supmimic.sources.source import Check
from supmimic.store.manifest import MIMIC_DEMO

# A drug or procedure that began longer before the window is not seen.
LOOKBACK = timedelta(days=7)


@dataclass(frozen=True)
class Meds(EventSource):
    name = "MEDS"
    needs = files.NEEDS
    open_data = MIMIC_DEMO

    settings: Settings | None = None

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return files.holds_dataset(folder)

    @classmethod
    def open(cls, folder: Path) -> Self:
        found = files.all_files(folder)
        shards = files.shards(found)
        if not any(shard.footer.num_rows for shard in shards):
            raise SupmimicError(f"{folder / 'data'} holds no rows.")
        files.description(found)  # refuses a damaged one
        is_open = is_demo("meds", (file for file in found.values() if file.suffix == ".parquet"))
        return cls(folder, found, "open" if is_open else "restricted")

    def under(self, settings: Settings) -> Self:
        kind = self._events(settings).mapping.diagnoses.kind
        return replace(self, label_kind=kind, settings=settings)

    def definition_files(self, settings: Settings) -> list[Path]:
        own = settings.features.mapping
        return [*super().definition_files(settings), *([Path(own)] if own else [])]

    def checks(self) -> list[Check]:
        events = self._events(self.settings)
        code_counts = CodeCounts.sampled(files.shards(self.files))
        code_roles = CodeRoles(events.mapping)
        if code_counts.is_whole:
            _check_roles(events, code_roles, code_counts)
        mapped = _mapped(events, code_roles, code_counts)
        subjects = code_counts.subjects if code_counts.is_whole else None
        return [
            Check("mapping", "ok", events.origin),
            *(Check("mapping", "note", warning) for warning in events.warnings(code_counts)),
            *(Check("files", "note", gap) for gap in files.gaps(self.files, subjects)),
            Check("unmapped", "note", code_counts.unmapped(mapped, files.code_titles(self.files))),
        ]

    def load_cohort(self, job: Extraction) -> None:
        events, code_counts = self._events(job.settings, job.concepts), CodeCounts()
        code_roles, stay = CodeRoles(events.mapping), events.mapping.stay
        columns = {"stay": events.stay_column, "admission": stay.admission_column}
        columns |= {"race": "race", "insurance": "insurance"}

        def read(batch: Batch) -> tuple[Count, pl.DataFrame]:
            return Count.of(batch), batch.frame(batch.where(code_roles.among(batch.codes)), columns)

        def counted(results: Iterable[tuple[Count, pl.DataFrame]]) -> Iterator[pl.DataFrame]:
            for count, frame in results:
                code_counts.add(count)
                yield frame

        job.db.load("cohort_rows", counted(self._scan(job, columns, read)))
        _check_roles(events, code_roles, code_counts)
        mapped, titles = _mapped(events, code_roles, code_counts), files.code_titles(self.files)
        job.db.load("all_codes", [code_counts.table(mapped)])
        job.db.load("roles", [code_roles.table(code_counts, titles)])
        job.db.load("ties", [pl.DataFrame([stay.model_dump(include={"only_admission"})])])
        by = "column" if stay.admission_column else "subject" if stay.only_admission else "time"
        job.db.run("meds/roles", f"meds/admissions_by_{by}", "meds/cohort")
        job.db.run("funnel", "meds/labels")
        if events.mapping.diagnoses.kind == "stay":
            job.db.run("meds/label_times")
        if are_dates(job.db.table("cohort")["intime"]):
            raise SupmimicError(
                f"{events.origin}: every admission is at midnight, so those are dates, and the "
                "first day in the ICU cannot be found. Convert the data again with times of day."
            )
        for warning in files.gaps(self.files, code_counts.subjects) + events.warnings(code_counts):
            say(f"Warning: {warning}")
        say(code_counts.unmapped(mapped, titles))

    def load_events(self, job: Extraction) -> None:
        events, listed = self._events(job.settings, job.concepts), job.db.table("all_codes")
        codes, dated = set(listed["code"]), set(listed.filter("is_dated")["code"])
        # A day that began before the window may reach into it.
        wanted = {code: lasts or code in dated for code, lasts in events.wanted(codes).items()}
        instants, spells = (
            pl.Series([code for code in wanted if wanted[code] == lasts], dtype=pl.String).implode()
            for lasts in (False, True)
        )
        stays = job.db.table("cohort").select(
            "subject_id", "closes", opens=pl.min_horizontal("opens", "intime")
        )
        windows, longer = Windows(stays), Windows(stays.with_columns(pl.col("opens") - LOOKBACK))
        columns: Columns = {"text": "text_value", "unit": "unit"}
        if events.stay_column:
            columns = {**columns, "stay": events.stay_column, "order_id": "order_id"}

        def read(batch: Batch) -> pl.DataFrame:
            rows = np.union1d(
                batch.where(batch.codes.is_in(instants), windows),
                batch.where(batch.codes.is_in(spells), longer),
            )
            return batch.frame(rows, columns)

        job.db.load("timeline", self._scan(job, columns, read))
        job.db.run("meds/patient")
        events.load(job, codes)
        job.db.run("meds/unknowns")

    def unread(self, job: Extraction) -> pl.DataFrame:
        codes = job.db.table("all_codes").filter("is_unread")
        named = codes.join(files.code_titles(self.files), on="code", how="left")
        name = pl.concat_str("code", "description", separator=": ", ignore_nulls=True)
        return named.select(table=pl.lit("data"), name=name, rows="rows", stays=None)

    def _scan(
        self, job: Extraction, columns: Columns, read: Callable[[Batch], Result]
    ) -> Iterator[Result]:
        """One of the two passes over the files."""
        shards = files.shards(self.files)
        return scan(shards, columns, read, job.threads, lambda size: job.advance(size // 2))

    def _events(self, settings: Settings | None, concepts: Dictionary | None = None) -> Events:
        concepts = concepts or load_dictionary(settings.features.dictionary if settings else None)
        shards, description = files.shards(self.files), files.description(self.files)
        if path := (settings and settings.features.mapping) or self.files.get(files.MAPPING):
            events = MappedEvents(Path(path), concepts)
            column = events.mapping.stay.admission_column
            if column and column not in (names := {n for s in shards for n in s.schema.names}):
                raise SupmimicError(
                    f"{path}: the shards have no column {column!r}.{did_you_mean(column, names)}"
                )
            return events
        if is_mimic(description, shards):
            return MimicEvents(description, concepts)
        lacks = "" if files.DATASET in self.files else f", since it has no {files.DATASET}"
        codes = CodeCounts.sampled(shards).unmapped((), files.code_titles(self.files))
        raise SupmimicError(
            f"{self.folder} is not known to be MIMIC-IV's own conversion{lacks}, so it needs a "
            f"mapping of its codes (see docs/own-data.md). Save one there as {files.MAPPING}, or "
            f"name it with --set features.mapping=FILE.\n{codes}"
        )


def _mapped(events: Events, code_roles: CodeRoles, code_counts: CodeCounts) -> set[str]:
    return {
        *dict(events.concepts_of(code_counts.rows)),
        *filter(code_roles.roles, code_counts.rows),
    }


def _check_roles(events: Events, code_roles: CodeRoles, code_counts: CodeCounts) -> None:
    """Without these there is no cohort, or a wrong one."""
    found = {role for code in code_counts.rows for role in code_roles.roles(code)}
    stay, diagnoses = events.mapping.stay, events.mapping.diagnoses
    needed = {
        "admission": stay.admission,
        "hospital_admission": stay.hospital_admission,
        "hospital_discharge": stay.hospital_discharge,
        "age": stay.age,
        "diagnosis": [*diagnoses.icd9, *diagnoses.icd10, *diagnoses.other],
    }
    for role, patterns in needed.items():
        if patterns and role not in found:
            icd = " (* must stand for just the ICD code)" if role == "diagnosis" else ""
            raise SupmimicError(
                f"{events.origin}: no {role} has the code {' or '.join(map(repr, patterns))}{icd}."
                f"{did_you_mean(patterns[0], code_counts.common())}"
            )
    if not found & {"birth", "age"}:
        raise SupmimicError(
            f"{events.origin}: no row is a MEDS_BIRTH, so adults cannot be told from children. "
            "Name the code that holds the age in years as stay.age."
        )
