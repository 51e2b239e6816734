"""The columns of every stored table. docs/files.md describes them for users."""

import polars as pl

Tables = dict[str, pl.DataFrame]

# Of a row of `labels` or `titles`. Edition 0 stands for labels of the user's own, which are no ICD.
DIAGNOSIS_ID = (
    pl.when(pl.col("icd_version") == 0)
    .then(pl.format("label:{}", "icd_code"))
    .otherwise(pl.format("icd{}:{}", "icd_version", "icd_code"))
    .alias("diagnosis_id")
)

SCHEMAS: dict[str, dict[str, pl.DataType | type[pl.DataType]]] = {
    # Extraction. `features` has stay_id and one column per row of `columns`, in that order.
    "cohort": {
        "stay_id": pl.Int64,
        "subject_id": pl.Int64,
        "hadm_id": pl.Int64,
        "intime": pl.Datetime("us"),
    },
    "columns": {
        "feature": pl.String,
        "concept": pl.String,
        "statistic": pl.String,  # first, last, min, max, avg or given; null for a lone value
        "type": pl.String,  # continuous, ordinal (Float64), binary (Boolean), categorical (String)
        "group": pl.String,
        "display": pl.String,  # the concept's name in prompts
        "unit": pl.String,
        "levels": pl.List(pl.String),  # an ordinal's words for 0, 1, ...; null for plain numbers
        "normal_low": pl.Float64,
        "normal_high": pl.Float64,
        "codes": pl.List(pl.String),  # history only: prefixes of diagnosis ids, as "icd10:I50"
    },
    # With a `minute` at which each was first recorded, where the source has one.
    "labels": {"stay_id": pl.Int64, "icd_version": pl.Int64, "icd_code": pl.String},
    # Only in some sources: a stay that is neither positive nor negative for this code.
    "unknown_labels": {"stay_id": pl.Int64, "icd_version": pl.Int64, "icd_code": pl.String},
    "titles": {"icd_version": pl.Int64, "icd_code": pl.String, "title": pl.String},
    # For analysis only: never in a prompt, a ranking or a distance.
    "attributes": {
        "stay_id": pl.Int64,
        "sex": pl.String,
        "age": pl.Float64,
        "race": pl.String,
        "insurance": pl.String,
        "icd_version": pl.Int64,
        "died": pl.Boolean,
    },
    "quality": {
        "concept": pl.String,
        "kept": pl.Int64,
        "rejected": pl.Int64,
        "coverage": pl.Float64,
    },
    # The commonest names that no concept reads. `stays` is null for a name from a catalogue, which
    # nobody typed about a patient.
    "unread": {"table": pl.String, "name": pl.String, "rows": pl.Int64, "stays": pl.Int64},
    "cohort_funnel": {"step": pl.String, "dropped": pl.Int64, "remaining": pl.Int64},
    # Selection, ranking and mining.
    "splits": {"stay_id": pl.Int64, "split": pl.String},  # only with `split.train`
    "diagnosis_funnel": {"step": pl.String, "dropped": pl.Int64, "remaining": pl.Int64},
    # For each diagnosis, what each rule left of its positives or of its negatives.
    "label_funnel": {
        "diagnosis_id": pl.String,
        "side": pl.String,
        "step": pl.String,
        "dropped": pl.Int64,
        "remaining": pl.Int64,
    },
    # Two diagnoses that a clinician must tell apart, once for each problem that they share.
    "rivals": {"problem": pl.String, "diagnosis_id": pl.String, "rival_id": pl.String},
    # Only where some of `diagnoses.include` failed a filter.
    "dropped_diagnoses": {"diagnosis_id": pl.String, "reason": pl.String},
    "diagnoses": {
        "diagnosis_id": pl.String,
        "title": pl.String,
        "chapter": pl.String,
        "positives": pl.Int64,
        "theta": pl.Float64,
        "phi": pl.Float64,
    },
    # Only where items ask about something that is no diagnosis.
    "subjects": {"diagnosis_id": pl.String, "title": pl.String},
    # Only where the source cannot support some of those.
    "skipped": {"task": pl.String, "diagnosis_id": pl.String, "reason": pl.String},
    "rankings": {
        "diagnosis_id": pl.String,
        "rank": pl.Int64,
        "feature": pl.String,
        "importance": pl.Float64,
    },
    "items": {
        "item_id": pl.String,
        "task": pl.String,
        "diagnosis_id": pl.String,
        "stay_id": pl.Int64,
        "label": pl.Boolean,
        "pair_id": pl.String,
        "distance": pl.Float64,
    },
    # Runs.
    "answers": {
        "item_id": pl.String,
        "repeat": pl.Int64,
        "answer": pl.String,
        "p_yes": pl.Float64,
        "mass": pl.Float64,
        "response": pl.String,
        "prompt_hash": pl.String,
    },
}
# Of `items`, stored only if some item uses them. `tasks.Item` explains each.
OPTIONAL_ITEM_COLUMNS: dict[str, pl.DataType | type[pl.DataType]] = {
    "other_stay_id": pl.Int64,
    "edits": pl.String,
    "role": pl.String,
    "trap": pl.String,
    "choices": pl.List(pl.String),
    "target": pl.String,  # the right choice, where `label` is null since it is neither yes nor no
}
# Of the grid's items, so that a run is scored without its benchmark. The lists are a positive's.
GRID_COLUMNS: dict[str, pl.DataType | type[pl.DataType]] = {
    "step": pl.Int64,  # the items up to any step are a smaller grid
    "crossed_with": pl.List(pl.String),  # the other diagnoses of its block that are no kin
    "rivals": pl.List(pl.String),  # among those
    "lookalikes": pl.List(pl.Int64),  # the stays of its diagnosis's negatives nearer than θ
}


def with_optional_columns(items: pl.DataFrame) -> pl.DataFrame:
    absent = {name: dtype for name, dtype in OPTIONAL_ITEM_COLUMNS.items() if name not in items}
    return items.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in absent.items())


def conform(name: str, table: pl.DataFrame) -> pl.DataFrame:
    """The table with its schema's columns first, in their types. Further columns stay."""
    schema = SCHEMAS.get(name, {})
    return table.select(
        *(pl.col(column).cast(dtype) for column, dtype in schema.items()),
        *(pl.nth(index) for index, column in enumerate(table.columns) if column not in schema),
    )
