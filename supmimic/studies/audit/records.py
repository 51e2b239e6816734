"""Signs of a misread source: treatments that hardly anyone got, and names that nothing read."""

from collections.abc import Iterator

import polars as pl

from supmimic._util.progress import some
from supmimic.dictionary import shipped_dictionary, usual_name
from supmimic.store import Benchmark, StudyTable, study_table
from supmimic.store.manifest import MIN_PATIENTS

# An ICU gives a usual treatment to more than this share, and a rare one to somebody among so many.
LEAST_SHARE, ENOUGH, ENOUGH_IF_RARE = 0.01, 100, 2000
NAMES_SHOWN = 10  # for each table


def treatment_table(benchmark: Benchmark) -> StudyTable:
    """Over the whole cohort, for each concept in which no row means "not given"."""
    rows, concepts = [], shipped_dictionary()
    # Of a dose's two columns, the later says whether it was given at all.
    columns = benchmark.columns.unique("concept", keep="last", maintain_order=True)
    for feature, name, display in columns["feature", "concept", "display"].rows():
        concept = concepts.get(name.lower()) or concepts.get(usual_name(name))
        values = benchmark.features[feature].cast(pl.Float64, strict=False).drop_nulls()
        if concept and concept.absent is not None and len(values):
            given, known = int((values > 0).sum()), len(values)
            too_few = given < LEAST_SHARE * known and known >= ENOUGH
            if concept.rare:
                too_few = not given and known >= ENOUGH_IF_RARE
            row = {"treatment": display, "given": given, "share": given / known, "known": known}
            rows.append(row | {"nearly_always_no": too_few})
    rows.sort(key=lambda row: (not row["nearly_always_no"], row["share"]))
    masked = {"patient_counts": ["given", "known"], "shares": {"given": "share"}}
    return study_table("treatments", rows, least=LEAST_SHARE, **masked)


def unread_table(benchmark: Benchmark) -> StudyTable:
    names = benchmark.optional("unread")
    if benchmark.manifest.data_class == "restricted":  # a rare name may be a note about someone
        names = names.remove(pl.col("stays") < MIN_PATIENTS).remove(pl.col("rows") < MIN_PATIENTS)
    return study_table("unread", names.filter(pl.int_range(pl.len()).over("table") < NAMES_SHOWN))


def notes(treatments: StudyTable) -> Iterator[str]:
    if doubted := [str(row["treatment"]) for row in treatments.rows if row["nearly_always_no"]]:
        yield f"Warning: nearly always no, so perhaps not read: {some(doubted)}."
