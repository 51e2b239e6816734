"""Where a benchmark and its runs came from, in words and tables, and what to cite."""

from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from supmimic.reports import privacy
from supmimic.reports.results import Results
from supmimic.settings import FILE_SETTINGS
from supmimic.store import Benchmark
from supmimic.tasks import Table, described

METHOD = (
    "Yu Y, Wang B, Feng C, Shi G, Liu X, Yang Z, Shi X. SUP-MIMIC: A Multi-Task Clinical Diagnosis "
    "Benchmark for Evaluating LLMs' Robustness to Contradictory Evidence. arXiv:2608.29582 (2026)."
)
SOFTWARE = "The supmimic contributors. supmimic, version {version}. Software, MIT licence."
MIMIC = (
    "Johnson AEW, Bulgarelli L, Shen L, et al. MIMIC-IV, a freely accessible electronic health "
    "record dataset. Scientific Data 10 (2023). doi:10.1038/s41597-022-01899-x"
)
MIMIC_3_1 = (
    "Johnson A, Bulgarelli L, Pollard T, Gow B, Moody B, Horng S, Celi LA, Mark R. MIMIC-IV, "
    "version 3.1. PhysioNet (2024). doi:10.13026/kpb9-mt58"
)
MIMIC_DEMO = (
    "Johnson, Bulgarelli, Pollard, Horng, Celi and Mark. MIMIC-IV Clinical Database Demo, version "
    "2.2. PhysioNet. doi:10.13026/dp1f-ex47"
)
MEDS_DEMO = (
    "MIMIC-IV demo data in the Medical Event Data Standard (MEDS), version 0.0.1. PhysioNet."
)
EICU_DEMO = (
    "Johnson, Pollard, Badawi and Raffa. eICU Collaborative Research Database Demo, version 2.0.1. "
    "PhysioNet."
)
STAYS_IN_MIMIC_3_1 = 94_458  # the files carry no version
FEW_PATIENTS = 500
# Of an engine's settings in words, only these are known to name no place.
PUBLIC_WORDS = ("dtype", "quantization", "logprobs_mode")


class Origin(NamedTuple):
    words: str
    references: tuple[str, ...] = ()
    to_add: str = ""  # what only the user knows
    extracted: bool = True  # by us, from events


def origin(benchmark: Benchmark) -> Origin:
    """A source is known by the names of the files that were read."""
    manifest = benchmark.manifest
    files = {name.lower() for name in manifest.input_hashes}
    simulated, is_open = manifest.data_class == "simulated", manifest.data_class == "open"
    own = "Name and cite the source of the records, and say how they were labelled."
    if any(name.startswith("data/") for name in files):
        if is_open:
            words = "the open MIMIC-IV demo in the MEDS format"
            return Origin(words, (MEDS_DEMO, MIMIC_DEMO, MIMIC))
        return Origin("a dataset in the Medical Event Data Standard (MEDS)", to_add=own)
    if "vitalperiodic" in files:
        if is_open:
            return Origin("the open demo of the eICU Collaborative Research Database", (EICU_DEMO,))
        to_add = "Add the version of eICU, and the citations that its PhysioNet page asks for."
        return Origin("the eICU Collaborative Research Database", to_add=to_add)
    if "chartevents" in files:
        if simulated:
            return Origin("simulated patients, of whom none is a real person")
        if is_open:
            return Origin("the open MIMIC-IV demo", (MIMIC_DEMO, MIMIC))
        if benchmark.table("cohort_funnel")["remaining"][0] == STAYS_IN_MIMIC_3_1:
            return Origin("MIMIC-IV 3.1", (MIMIC, MIMIC_3_1))
        return Origin("MIMIC-IV", (MIMIC,), "Add the version of MIMIC-IV, and its citation.")
    words = "imported tables of simulated patients" if simulated else "imported tables"
    return Origin(words, to_add=own, extracted=False)


def data_notice(benchmark: Benchmark) -> str:
    manifest = benchmark.manifest
    if manifest.data_class == "open":
        patients = benchmark.patients
        notice = f"{patients:,} patients of {manifest.open_data or 'an open data set'}."
        return notice + (" They are too few to rank models by." if patients < FEW_PATIENTS else "")
    if manifest.data_class == "simulated":
        return (
            "Simulated patients. These scores show that the tool works, and say nothing about "
            "real patients."
        )
    return ""


def data_stamp(benchmark: Benchmark) -> str:
    """For a figure, which travels without its page."""
    manifest = benchmark.manifest
    if manifest.data_class == "open":
        name = manifest.open_data.name if manifest.open_data else "Open data"
        return f"{name}, {benchmark.patients:,} patients"
    return "Simulated patients" if manifest.data_class == "simulated" else ""


def cohort_funnel(results: Results) -> Table:
    funnel = _rows(results.benchmark, "cohort_funnel")
    steps = [step | {"dropped": step["dropped"] or 0} for step in funnel]
    shown = privacy.coarse_funnel(steps) if results.restricted else steps
    joined = f"Steps are joined where one dropped under {privacy.MIN_PATIENTS}."
    more = joined * (len(shown) < len(steps))
    return described("cohort_funnel", shown, more=more, patient_counts=["dropped", "remaining"])


def diagnosis_funnel(results: Results) -> Table:
    return described("diagnosis_funnel", _rows(results.benchmark, "diagnosis_funnel"))


def label_funnel(results: Results) -> Table:
    rows = []
    for steps in results.benchmark.label_funnel.partition_by("side"):
        shown = steps.to_dicts()
        if results.restricted:
            shown = privacy.coarse_funnel(shown)
            # Each side's start is published elsewhere, so what remains would tell the difference.
            if privacy.is_small(shown[0]["dropped"]):
                shown[0]["remaining"] = privacy.COVER
        rows += shown
    return described("label_funnel", rows, patient_counts=["dropped", "remaining"])


def runs(results: Results) -> Table:
    rows = []
    for entry in results.stored:
        info = entry.info
        decoding = [
            f"{name}={value}"
            for name, value in info.decoding.items()
            if isinstance(value, int | float) or (name in PUBLIC_WORDS and value)
        ]
        rows.append(
            {
                "run": entry.label,
                "model": privacy.without_locations(info.model),
                "revision": info.revision and privacy.without_locations(info.revision)[:12],
                "mode": info.mode,
                "decoding": ", ".join(decoding) or None,
                "prompt_hash": info.prompt_hash and info.prompt_hash[:12],
                "remote_allowed": info.allow_remote,
                "repeats": info.repeats,
                "answered": entry.answered,
                "asked": info.items,
                "tokens_per_item": info.tokens.get("computed_per_item"),
            }
        )
    return described("runs", rows)


def build(results: Results) -> Table:
    manifest = results.benchmark.manifest
    facts = {
        "data class": manifest.data_class,
        "protocol": file_name(manifest.protocol),
        "fingerprint": manifest.fingerprint,
        **public_settings(results.benchmark),
        **{f"{name} version": version for name, version in manifest.library_versions.items()},
        **{f"{file_name(name)} hash": value for name, value in manifest.input_hashes.items()},
    }
    rows = [{"name": name, "value": str(value)} for name, value in facts.items()]
    return described("build", rows)


MAKERS = [cohort_funnel, diagnosis_funnel, label_funnel, runs, build]


def file_name(path: str) -> str:
    # A Windows path splits at either kind of slash.
    return PureWindowsPath(path).name


def public_settings(benchmark: Benchmark) -> dict[str, Any]:
    """As users type them, and without the paths of their files."""
    settings = {name: v for name, v in benchmark.settings.flat().items() if v not in (None, ())}
    settings |= {name: ",".join(v) for name, v in settings.items() if isinstance(v, tuple)}
    return settings | dict.fromkeys(settings.keys() & FILE_SETTINGS, "a file of the user’s own")


def _rows(benchmark: Benchmark, table: str) -> list[dict[str, Any]]:
    return benchmark.table(table).to_dicts() if table in benchmark.manifest.tables else []
