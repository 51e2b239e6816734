"""Writes a simulated source, some thousands of patients at a time."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import polars as pl
from isal.igzip import IGzipFile

from supmimic._util import progress
from supmimic._util.hashes import random_stream
from supmimic.errors import SupmimicError
from supmimic.sources.simulator.catalogue import Catalogue, load_catalogue
from supmimic.sources.simulator.panels import SEVERITY, Panels
from supmimic.sources.simulator.population import draw_population
from supmimic.sources.simulator.readings import Ward
from supmimic.sources.simulator.tables import HEADERS, event_tables, hospital_tables, lookup_tables
from supmimic.sources.simulator.truth import write_truth
from supmimic.store import DIAGNOSIS_ID, Output, Tables, format_one, write_json
from supmimic.store.manifest import FORMAT_VERSION

MAX_PATIENTS = 500_000  # beyond it, the ids of laboratory rows would outgrow 32 bits
PATIENTS_PER_BLOCK = 4000


def simulate(patients: int, out: str | Path, *, seed: int = 0, diseases: int | None = None) -> Path:
    """Write simulated patients to `out` in the layout of MIMIC-IV, with the planted truth.

    `diseases` is the size of the catalogue. Those beyond the written ones have real codes and
    random markers. By default it grows with `patients`, to 300.
    """
    out = Path(out)
    if not 1 <= patients <= MAX_PATIENTS:
        raise SupmimicError(f"--patients must be 1 to {MAX_PATIENTS:,}.")
    presumed = partial(format_one.simulated_files, out, list(HEADERS))
    output = Output(out, "simulated", presumed, copies_in=out.resolve().parent)
    output.refuse_other_files()
    panels = Panels()
    catalogue = load_catalogue(diseases, patients, panels.routine_numbers(), seed)
    with output.replaced() as draft:
        _write_source(draft, patients, catalogue, panels, seed)
        marker = {
            "format_version": FORMAT_VERSION,
            "notice": "Simulated by supmimic. No row describes a real person.",
            "patients": patients,
            "seed": seed,
            "diseases": len(catalogue),
        }
        write_json(draft / "SIMULATED.json", marker)
    return out


def _write_source(
    folder: Path, patients: int, catalogue: Catalogue, panels: Panels, seed: int
) -> None:
    cases, stays = [], []
    with ExitStack() as stack:
        advance = stack.enter_context(progress.track(f"Simulating {patients:,} patients", patients))
        files = {name: stack.enter_context(_start_file(folder, name)) for name in HEADERS}
        _append(files, lookup_tables(catalogue, panels))
        for start in range(0, patients, PATIENTS_PER_BLOCK):
            numbers = range(start, min(start + PATIENTS_PER_BLOCK, patients))
            tables, block_cases, block_stays = _block(numbers, catalogue, panels, seed)
            _append(files, tables)
            cases.append(block_cases)
            stays.append(block_stays)
            advance(len(numbers))
    write_truth(folder, catalogue, panels, pl.concat(cases), pl.concat(stays))


def _block(
    numbers: range, catalogue: Catalogue, panels: Panels, seed: int
) -> tuple[Tables, pl.DataFrame, pl.DataFrame]:
    """Some patients' tables, and the true cases and states of their ICU stays."""
    random = random_stream(seed, "simulate", numbers.start)
    population = draw_population(numbers, catalogue, random)
    in_icu = population.admissions["stay_id"].is_not_null()
    stays = population.admissions.filter(in_icu)
    ward = Ward(stays, population.strength[in_icu.to_numpy()], catalogue, panels, random)
    states = stays.select(
        "stay_id", "icd_version", "sparse", severity=ward.levels[SEVERITY].round(3)
    )
    admissions = population.admissions.join(
        states.select("stay_id", "severity"), on="stay_id", how="left", maintain_order="left"
    )
    tables = hospital_tables(admissions, population.cases, random)
    tables |= event_tables(ward.readings(), stays, panels, random)
    cases = population.cases.drop_nulls("stay_id")
    return tables, cases.select("stay_id", "disease", "atypical", DIAGNOSIS_ID), states


def _start_file(folder: Path, name: str) -> IGzipFile:
    path = folder / f"{name}.csv.gz"
    path.parent.mkdir(exist_ok=True)
    file = IGzipFile(path, "wb", mtime=0)  # a time would make equal runs differ
    file.write(",".join(HEADERS[name].split()).encode() + b"\n")
    return file


def _append(files: dict[str, IGzipFile], tables: Tables) -> None:
    for name, table in tables.items():
        columns = [
            pl.col(column) if column in table else pl.lit(None, pl.String).alias(column)
            for column in HEADERS[name].split()
        ]
        text = table.select(columns).write_csv(
            include_header=False, datetime_format="%Y-%m-%d %H:%M:%S"
        )
        files[name].write(text.encode())
