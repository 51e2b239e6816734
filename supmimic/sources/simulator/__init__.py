"""Synthetic ICU patients in MIMIC-IV's file layout, whose diseases cause their measurements."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
from isal.igzip import IGzipFile
from scipy.special import expit

from supmimic._util import progress
from supmimic._util.definitions import read_toml
from supmimic._util.hashes import random_stream
from supmimic.dictionary.icd import titles
from supmimic.errors import SupmimicError
from supmimic.sources.simulator.catalogue import SEVERITY, Catalogue, Disease, Panels
from supmimic.sources.simulator.patients import Ward, after, draw_population
from supmimic.store import DIAGNOSIS_ID, Output, Tables, write_json, write_parquet
from supmimic.store.manifest import FORMAT_VERSION

HEADERS = read_toml(Path(__file__).with_name("headers.toml"))
MAX_PATIENTS = 500_000  # beyond it, the ids of laboratory rows would outgrow 32 bits
PATIENTS_PER_BLOCK = 4000
SMALLEST_MARKER = 0.25  # standard deviations
SURGICAL_SHARE = 0.25
PLANNED_SHARE = 0.5  # of surgical admissions
DOSING_WEIGHT = 80.0
# Every stay gets a peripheral line. With no procedure at all, its ventilation would be unknown.
LINE, LINE_LABEL = 224275, "20 Gauge"
LAB_ROWS_PER_ADMISSION = 1000  # at most, so that ids made from hadm_id never collide


def simulate(patients: int, out: str | Path, *, seed: int = 0, diseases: int | None = None) -> Path:
    """Write simulated patients in the layout of MIMIC-IV, with the planted truth.

    Args:
        patients: How many patients.
        out: The folder to write.
        seed: The same seed gives the same result.
        diseases: How many diseases. Those beyond the written ones have real codes and random
            markers. Default: more with more patients, up to 300.

    Returns:
        The folder.

    Example:
        >>> folder = supmimic.simulate(5, "five")
        >>> (folder / "icu" / "icustays.csv.gz").exists()
        True
    """
    out = Path(out)
    if not 1 <= patients <= MAX_PATIENTS:
        raise SupmimicError(f"--patients must be 1 to {MAX_PATIENTS:,}.")
    output = Output(out, "simulated", copies_in=out.resolve().parent)
    output.refuse_other_files()
    panels = Panels()
    catalogue = panels.diseases(diseases, patients, seed)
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
        files = {}
        for name, header in HEADERS.items():
            (folder / name).parent.mkdir(exist_ok=True)
            # With a time in it, equal runs would differ.
            files[name] = stack.enter_context(IGzipFile(folder / f"{name}.csv.gz", "wb", mtime=0))
            files[name].write(",".join(header.split()).encode() + b"\n")
        _append(files, _lookup_tables(catalogue, panels))
        for start in range(0, patients, PATIENTS_PER_BLOCK):
            numbers = range(start, min(start + PATIENTS_PER_BLOCK, patients))
            random = random_stream(seed, "simulate", start)
            admissions, strength, block_cases = draw_population(numbers, catalogue, random)
            in_icu = admissions["stay_id"].is_not_null()
            icu = admissions.filter(in_icu)
            ward = Ward(icu, strength[in_icu.to_numpy()], catalogue, panels, random)
            icu = icu.with_columns(severity=ward.levels[SEVERITY].round(3))
            severities = icu.select("stay_id", "severity")
            admissions = admissions.join(severities, "stay_id", "left", maintain_order="left")
            _append(files, _hospital_tables(admissions, block_cases, random))
            _append(files, _event_tables(ward.readings(), icu, panels, random))
            lines = icu.with_columns(itemid=LINE, starttime="intime", endtime="outtime")
            _append(files, {"icu/procedureevents": lines})
            cases.append(block_cases.select("stay_id", "disease", "atypical", DIAGNOSIS_ID))
            stays.append(icu.select("stay_id", "icd_version", "sparse", "severity"))
            advance(len(numbers))
    write_json(folder / "truth/planted.json", _planted(catalogue, panels))
    write_parquet(folder / "truth/cases.parquet", pl.concat(cases).drop_nulls("stay_id"))
    write_parquet(folder / "truth/stays.parquet", pl.concat(stays))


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


def _lookup_tables(catalogue: Catalogue, panels: Panels) -> Tables:
    """The d_ tables, for the codes and items that are simulated."""
    codes = pl.DataFrame(
        [(code, 9) for disease in catalogue.values() for code in disease.icd9]
        + [(code, 10) for disease in catalogue.values() for code in disease.icd10],
        schema={"icd_code": pl.String, "icd_version": pl.Int32},
        orient="row",
    )
    line = pl.DataFrame({"itemid": LINE, "label": LINE_LABEL, "linksto": "procedureevents"})
    items = pl.concat([_items(panels), line], how="diagonal_relaxed")
    return {
        "hosp/d_icd_diagnoses": titles().join(codes, on=codes.columns).sort(codes.columns),
        "hosp/d_labitems": items.filter(linksto="labevents"),
        "icu/d_items": items.filter(pl.col("linksto") != "labevents"),
    }


def _hospital_tables(
    admissions: pl.DataFrame, cases: pl.DataFrame, random: np.random.Generator
) -> Tables:
    """Who was admitted and what was coded. `admissions` has the severity of each ICU stay."""
    luck = pl.Series(random.random(admissions.height))
    risk = expit(admissions["severity"].fill_null(-np.inf).to_numpy() - 3)
    is_last = pl.col("subject_id").is_last_distinct()
    died = pl.Series(random.random(admissions.height) < risk) & is_last
    admissions = admissions.with_columns(
        hospital_expire_flag=died.cast(pl.Int8),
        deathtime=pl.when(died).then("dischtime"),
        dod=pl.when(died).then(pl.col("dischtime").dt.date()),
        admission_type=_either(luck < SURGICAL_SHARE * PLANNED_SHARE, "ELECTIVE", "EW EMER."),
        curr_service=_either(luck < SURGICAL_SHARE, "SURG", "MED"),
        transfertime="admittime",
        anchor_year_group=_either(pl.col("icd_version") == 10, "2017 - 2019", "2011 - 2013"),
        first_careunit=pl.lit("Medical/Surgical Intensive Care Unit (MICU/SICU)"),
        los=(pl.col("icu_hours") / 24).round(4),
    ).with_columns(last_careunit="first_careunit")
    return {
        "hosp/patients": admissions.filter(is_last),
        "hosp/admissions": admissions,
        "hosp/services": admissions,
        "hosp/diagnoses_icd": cases.drop_nulls("icd_code").with_columns(
            seq_num=pl.int_range(1, pl.len() + 1).over("hadm_id")
        ),
        "icu/icustays": admissions.drop_nulls("stay_id"),
    }


def _event_tables(
    readings: pl.DataFrame, stays: pl.DataFrame, panels: Panels, random: np.random.Generator
) -> Tables:
    """What was measured and given."""
    stays = stays.select("stay_id", "subject_id", "hadm_id", "admittime", "intime", "outtime")
    items = _items(panels).select("itemid", "linksto", valueuom="unitname")
    events = (
        readings.sort("stay_id", "hour", "itemid")
        .join(stays, on="stay_id", maintain_order="left")
        .join(items, on="itemid", maintain_order="left")
        .with_columns(
            charttime=after("intime", pl.col("hour")),
            storetime=after("intime", pl.col("hour") + 0.5),
            value=pl.coalesce("value", pl.col("valuenum").cast(pl.String).str.strip_suffix(".0")),
        )
    )
    return {
        "hosp/labevents": _labs(events.filter(linksto="labevents")),
        "icu/chartevents": events.filter(linksto="chartevents"),
        "icu/outputevents": events.filter(linksto="outputevents"),
        "icu/inputevents": _inputs(_lasting(events.filter(linksto="inputevents"), 2, random)),
        "icu/procedureevents": _lasting(
            events.filter(linksto="procedureevents"), 18, random
        ).with_columns(value="minutes", valueuom=pl.lit("min")),
    }


def _items(panels: Panels) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "itemid": target.itemid,
            "label": target.item.label,
            "linksto": target.table,
            "fluid": panel.fluid,
            "unitname": panel.concepts[name].unit or target.concept.unit,
        }
        for panel in panels.by_name.values()
        for name, target in panels.targets.items()
        if name in panel.concepts
    ).cast({"itemid": pl.Int32})


def _labs(events: pl.DataFrame) -> pl.DataFrame:
    first_id = (pl.col("hadm_id") - 20_000_000) * LAB_ROWS_PER_ADMISSION
    return events.with_columns(
        labevent_id=first_id + pl.int_range(pl.len()).over("hadm_id"),
        specimen_id=first_id + pl.col("hour").rank("dense").over("hadm_id"),
        # As in MIMIC-IV, a test from the emergency department belongs to no admission.
        hadm_id=pl.when(pl.col("charttime") >= pl.col("admittime")).then("hadm_id"),
    )


def _lasting(events: pl.DataFrame, hours: float, random: np.random.Generator) -> pl.DataFrame:
    end = after("charttime", hours * random.lognormal(0, 0.6, events.height))
    return events.with_columns(
        starttime="charttime",
        endtime=pl.max_horizontal(
            pl.min_horizontal(end, "outtime"), after("charttime", pl.lit(0.1))
        ),
        patientweight=DOSING_WEIGHT,
    ).with_columns(minutes=(pl.col("endtime") - pl.col("starttime")).dt.total_minutes())


def _inputs(events: pl.DataFrame) -> pl.DataFrame:
    """A concept's unit says whether its value is a rate, a volume or, with none, a dose."""
    unit, value = pl.col("valueuom"), pl.col("valuenum")
    per_minute = {"mcg/kg/min": DOSING_WEIGHT / 1000, "units/hour": 1 / 60}
    amount_units = {"mcg/kg/min": "mg", "units/hour": "units", "mL": "ml"}
    is_rate = unit.is_in(list(per_minute))
    infused = value * pl.col("minutes") * unit.replace_strict(per_minute, default=None)
    return events.with_columns(
        # As in MIMIC-IV, what has no rate is a bolus of one minute.
        endtime=pl.when(is_rate).then("endtime").otherwise(after("starttime", pl.lit(1 / 60))),
        rate=pl.when(is_rate).then(value),
        rateuom=pl.when(is_rate).then(unit),
        amount=pl.coalesce(infused.round(3), value),
        amountuom=unit.replace_strict(amount_units, default="dose"),
    )


def _either(condition: pl.Expr | pl.Series, then: str, otherwise: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(then)).otherwise(pl.lit(otherwise))


def _planted(catalogue: Catalogue, panels: Panels) -> dict[str, object]:
    """The diseases, and the faults that an audit should find."""
    diseases = {name: each for name, each in catalogue.items() if not each.status}
    faults = {
        "other_edition": list(diseases),
        "sibling_codes": [name for name, each in diseases.items() if len(each.diagnosis_ids) > 2],
        "not_diseases": [name for name in catalogue if name not in diseases],
        "uncoded_cases": [name for name, each in diseases.items() if each.coded < 1],
        "unrevealed": [name for name, each in diseases.items() if not each.markers],
        "named_by_history": [
            name
            for name, each in diseases.items()
            if each.chronic and each.diagnosis_ids[0].startswith(panels.history_codes)
        ],
        "edition_giveaways": [
            concept
            for panel in panels.by_name.values()
            if panel.ordered_icd9 is not None
            for concept in panel.concepts
        ],
    }
    described = {name: _described(disease, panels) for name, disease in catalogue.items()}
    return {"format_version": FORMAT_VERSION, "diseases": described, "faults": faults}


def _described(disease: Disease, panels: Panels) -> dict[str, object]:
    """Its markers come largest first, and include the columns that follow a marker."""
    effects = panels.levels(lambda name, _: np.array(disease.markers.get(name, 0.0)))
    markers = {
        name: round(float(effects[name]), 2)
        for name in sorted(effects, key=lambda name: -abs(effects[name]))
        if name != SEVERITY and abs(effects[name]) >= SMALLEST_MARKER
        if panels.targets[name].concept.statistics
    }
    ids = disease.diagnosis_ids
    return {"diagnosis_ids": ids, "markers": markers, "synthetic": disease.synthetic}
