"""A researcher's own tables: a row of features for each stay, and its labels."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from supmimic._util.resources import Resources
from supmimic.errors import SupmimicError
from supmimic.settings import Settings
from supmimic.sources.source import Source
from supmimic.sources.wide.features import FeatureOptions, attributes, read_features, without_copies
from supmimic.sources.wide.labels import LabelOptions, LabelReader
from supmimic.sources.wide.leaks import PATIENT_IDS, STAY_IDS
from supmimic.store import SCHEMAS, Tables
from supmimic.tables import ImportNotes, Table, name_key, read_table, refuse_rows, without_missing

MAX_TOTAL_ROWS = 3
ANY_ID = "id"  # says nothing of whether it names stays or patients


@dataclass(frozen=True, kw_only=True)
class WideTable(Source):
    """Read before the build begins, so that a refusal leaves no folder."""

    read: Tables  # from `own_tables`

    reusable = False

    def tables(self, settings: Settings, resources: Resources, spill: Path) -> Tables:
        return self.read


def own_tables(
    features: Path,
    labels: Path,
    id_column: str | None,
    feature_options: FeatureOptions,
    label_options: LabelOptions,
    notes: ImportNotes,
) -> Tables:
    """The tables of extraction, from a file of features and one of labels, or one of both."""
    spellings = [id_column] if id_column else STAY_IDS + PATIENT_IDS
    measured, labelled = _read(features, spellings), _read(labels, spellings)
    patient = measured.first(*PATIENT_IDS)
    measured.take(stay_id=measured.first(*spellings), subject_id=patient)
    in_features, in_labels = _link(measured, labelled, spellings)
    labelled.take(**{"stay_id" if in_features != patient else "subject_id": in_labels})
    one_file = features.samefile(labels)
    reader = LabelReader(labelled, _ids(labelled, in_labels), label_options, one_file)
    given, listed = reader.read(notes)

    notes.took(measured)
    _keep_first_stays(measured, notes)
    cohort = _cohort(_ids(measured, measured.taken["stay_id"]))
    diseases = set(map(name_key, pl.concat([given["icd_code"], given["title"]]).unique()))
    diseases |= set(map(name_key, labelled.taken.values() if one_file else ()))
    linked = cohort.select("stay_id", source_id=_ids(measured, in_features))
    coded, is_listed = _of_cohort(given, listed, linked, notes)
    if not coded["diseased"].any():
        raise SupmimicError(
            f"No stay of {features} has a label in {labels}. Check that both use the same ids."
        )
    if unlisted := (~is_listed).sum():
        if label_options.unlisted == "no":
            notes.note(f"  Stays with no label, taken as negatives: {unlisted:,}.")
        else:
            notes.note(f"  Stays with no label, left out: {unlisted:,}. See --unlisted.")
            cohort, measured.cells = cohort.filter(is_listed), measured.cells.filter(is_listed)
            not_negative = coded.group_by("icd_version", "icd_code").agg(pl.n_unique("stay_id"))
            if (not_negative["stay_id"] == cohort.height).all():
                raise SupmimicError(
                    f"{labels} says of no stay that it lacks a disease. If the stays that it does "
                    "not list have none of its diseases, pass --unlisted no."
                )
    found = read_features(measured, diseases, feature_options, notes)
    by_row = coded.join(cohort.select("stay_id").with_row_index("row"), on="stay_id")
    found = without_copies(found, by_row, feature_options, notes, others_are_negative=True)

    editions = (
        coded.filter(pl.col("icd_version") > 0).group_by("stay_id").agg(pl.max("icd_version"))
    )
    label_columns = list(SCHEMAS["labels"])
    positive = coded.filter("diseased")
    tables = {
        "cohort": cohort,
        "columns": found.columns,
        "features": cohort.select("stay_id").hstack(found.values),
        "labels": positive.select(label_columns).unique().sort(pl.all()),
        "titles": positive.group_by("icd_version", "icd_code").agg(pl.min("title")).sort(pl.all()),
        "attributes": attributes(cohort, found.values, notes).update(editions, on="stay_id"),
    }
    unknown = coded.select(label_columns).join(positive, on=label_columns, how="anti")
    if unknown.height:
        tables["unknown_labels"] = unknown.unique().sort(pl.all())
    return tables


def _read(path: Path, spellings: list[str]) -> Table:
    table = read_table(path, spellings)
    if table.cells.is_empty():
        raise SupmimicError(f"{path} has no rows below its header.")
    return table


def _link(measured: Table, labelled: Table, spellings: list[str]) -> tuple[str, str]:
    """The column of each table that says whose a label is. Stays are never matched to patients."""
    stays = [[name] for name in STAY_IDS if name != ANY_ID]
    patients = [[name] for name in PATIENT_IDS]
    kinds = [*stays, STAY_IDS, *patients, PATIENT_IDS, [*PATIENT_IDS, ANY_ID]]
    for kind in [spellings] if len(spellings) == 1 else kinds:
        if (ours := measured.first(*kind)) and (theirs := labelled.first(*kind)):
            return ours, theirs
    raise SupmimicError(
        f"{measured.path} has the id {measured.first(*spellings)} and {labelled.path} has "
        f"{labelled.first(*spellings)}: one names stays and the other patients. Give both files "
        "one id, and name it with --id-column."
    )


def _ids(table: Table, name: str) -> pl.Series:
    ids = _plain_ids(table, name)
    rows, path = table.cells, table.path
    refuse_rows(rows, ids.is_null(), path, "it has no id. Add one, or delete the row.")
    is_rounded = ids.str.contains(r"^\d[.,]\d+E\+\d\d$")
    refuse_rows(rows, is_rounded, path, "a spreadsheet rounded its id. Save the ids as text.")
    is_number = ids.str.contains(r"^\d+$")
    if 2 * is_number.sum() > len(ids) and (~is_number).sum() <= MAX_TOTAL_ROWS:
        cause = "its id is unlike the others. Delete it if it is a total."
        refuse_rows(rows, ~is_number, path, cause)
    return ids


def _plain_ids(table: Table, name: str) -> pl.Series:
    """A number's format is no part of an id: 30000153.0 and 30,000,153 are 30000153."""
    ids = without_missing(table.text(name)).str.replace(r"^(\d+)[.,]00?$", "$1")
    is_grouped = ids.str.contains(r"^\d{1,3}([,\s'’]\d{3})+$|^\d{1,3}(\.\d{3}){2,}$")
    return ids.str.replace_all(r"\D", "").zip_with(is_grouped.fill_null(False), ids)


def _keep_first_stays(table: Table, notes: ImportNotes) -> None:
    """The method takes stays for different people: one patient must not train and be tested."""
    repeated = ~_ids(table, table.taken["stay_id"]).is_first_distinct()
    refuse_rows(
        table.cells, repeated, table.path, "its id came before. Give one row for each stay."
    )
    if "subject_id" in table.taken:
        patients = _plain_ids(table, table.taken["subject_id"])
        table.cells = table.cells.filter(patients.is_first_distinct() | patients.is_null())
        if later := len(patients) - table.cells.height:
            notes.note(f"  Kept each patient's first row, and left out {later:,} more.")


def _cohort(ids: pl.Series) -> pl.DataFrame:
    """Ids that are not plain integers are numbered in their sorted order."""
    numbers = ids.cast(pl.Int64, strict=False)
    if numbers.has_nulls() or not numbers.is_unique().all():
        numbers = ids.rank().cast(pl.Int64)
    cohort = pl.DataFrame({"stay_id": numbers, "subject_id": numbers, "source_id": ids})
    return cohort.with_columns(hadm_id=None, intime=None)


def _of_cohort(
    coded: pl.DataFrame, ids: pl.Series, stays: pl.DataFrame, notes: ImportNotes
) -> tuple[pl.DataFrame, pl.Series]:
    """The labels of these stays, and for each stay whether the labels speak of it."""
    listed = ids.unique().to_frame("source_id")
    # One file may have lost leading zeros, or changed the letter case, where the other did not.
    loose = pl.col("source_id").str.to_lowercase().str.replace(r"^0+(\d+)$", "$1")
    if stays.select(loose).to_series().is_unique().all():
        coded, listed, stays = (table.with_columns(loose) for table in (coded, listed, stays))
    known = coded.join(stays, on="source_id", maintain_order="left")
    if absent := listed.join(stays, on="source_id", how="anti").height:
        notes.note(f"  Ids of the labels that match no stay, left out: {absent:,}.")
    return known, stays["source_id"].is_in(listed["source_id"].implode())
