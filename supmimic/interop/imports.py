"""Makes a benchmark folder from data that is not MIMIC-IV's own files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from supmimic._util.definitions import as_list
from supmimic.benchmark import build
from supmimic.errors import SupmimicError, without_quotes
from supmimic.interop.authors import COLUMNS, read_layout
from supmimic.settings import DEFAULT_PROTOCOL, load_settings
from supmimic.sources.wide import WideTable, own_tables
from supmimic.sources.wide.features import FeatureOptions, read_descriptions
from supmimic.sources.wide.labels import LabelOptions
from supmimic.store import Benchmark, DataClass, Manifest, Tables, publish, writing
from supmimic.tables import DecimalMark, ImportNotes, table_named
from supmimic.tasks import tasks_in

DECIMAL_MARKS: dict[str | None, DecimalMark | None] = {"point": ".", "comma": ",", None: None}


def import_benchmark(
    source: str | Path,
    out: str | Path,
    *,
    labels: str | Path | None = None,
    columns: str | Path | None = None,
    id_column: str | None = None,
    data_class: DataClass = "restricted",
    protocol: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    threads: int | None = None,
    features: str | Sequence[str] = (),
    decimal_mark: Literal["point", "comma"] | None = None,
    diagnosis_columns: str | Sequence[str] = (),
    flag_column: str | None = None,
    label_separator: str | None = None,
    empty_labels: Literal["no", "unknown"] | None = None,
    codes_as_written: bool = False,
    unlisted: Literal["no", "unknown"] | None = None,
) -> Benchmark:
    """Take the authors' benchmark as it is, or mine one from your own features and labels.

    Where a file is ambiguous, the refusal names the argument that decides it.

    Args:
        source: A folder in the authors' layout, or a feature table.
        out: The benchmark folder to write.
        labels: A feature table's diagnoses.
        columns: A table of feature, type, display, unit and group.
        id_column: The column that names a stay, if not stay_id or the like.
        data_class: open or simulated lets records go to other hosts.
        protocol: For a feature table. Default: reasoning.
        overrides: Settings to change, each by its dotted name, such as ranking.top_k.
        threads: Threads to use. Default: all that the job may use.
        features: Features to keep that look like an id, label or outcome.
        decimal_mark: Decides what 1,234 and 1.234 mean.
        diagnosis_columns: The labels' columns of diagnoses.
        flag_column: The column of the yes or no beside each diagnosis, or none.
        label_separator: What separates the diagnoses in a cell, or none.
        empty_labels: What an empty label means. Default: unknown if other cells say no, else no.
        codes_as_written: The ICD-9 codes have lost no zeros.
        unlisted: What it means that the labels have no row for a stay. Default: unknown.

    Returns:
        The benchmark.

    Example:
        >>> theirs = supmimic.export("bench", "authors", "theirs")
        >>> supmimic.import_benchmark(theirs, "imported").manifest.protocol
        'authors'
    """
    source, described = Path(source), Path(columns) if columns else None
    if data_class not in get_args(DataClass):
        raise SupmimicError(f"--data-class must be one of {', '.join(get_args(DataClass))}.")
    if decimal_mark not in DECIMAL_MARKS:
        raise SupmimicError("--decimal-mark must be point or comma.")
    for flag, meaning in {"--empty-labels": empty_labels, "--unlisted": unlisted}.items():
        if meaning not in (None, "no", "unknown"):
            raise SupmimicError(f"{flag} must be no or unknown.")
    if not source.exists():
        raise SupmimicError(f"There is no file or folder {source}.")
    features, diagnosis_columns = as_list(features), as_list(diagnosis_columns)
    label_options = LabelOptions(
        diagnosis_columns, flag_column, label_separator, empty_labels, codes_as_written, unlisted
    )
    # A recipe holds no path, so its command shows a word in place of the file.
    of_features = _given(
        {"columns": columns and "COLUMNS", "feature": features, "decimal-mark": decimal_mark}
    )
    of_labels = _given(
        {"id-column": id_column, "diagnosis-column": diagnosis_columns, "flag-column": flag_column}
        | {"label-separator": label_separator, "empty-labels": empty_labels}
        | {"codes-as-written": codes_as_written, "unlisted": unlisted}
    )
    if source.is_dir():
        if extra := _given({"labels": labels, "protocol": protocol, "set": overrides} | of_labels):
            raise SupmimicError(
                f"{source} is a folder, so its cases and pairs are taken as they are. "
                f"Leave out --{', --'.join(extra)}."
            )
        described = described or table_named(COLUMNS, source.iterdir())
    elif labels is None:
        raise SupmimicError(f"{source} needs --labels: a table of each stay's diagnoses.")

    notes = ImportNotes()
    with without_quotes(source):
        descriptions = read_descriptions(described, notes)
        options = FeatureOptions(descriptions, features, DECIMAL_MARKS[decimal_mark])
        if labels is None:
            tables = read_layout(source, options, notes)
        else:
            tables = own_tables(source, Path(labels), id_column, options, label_options, notes)
    try:
        if labels is None:
            return _as_it_is(tables, Path(out), data_class, of_features)
        files = _given({"features": source, "labels": Path(labels), "columns": described})
        flags = of_labels | of_features
        table = WideTable(source.parent, files, data_class, read=tables, options=flags)
        protocol = protocol or DEFAULT_PROTOCOL
        return build(table, out, protocol=protocol, overrides=overrides, threads=threads)
    finally:  # also when no benchmark came of it, since the reading may be why
        notes.show()


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {flag: value for flag, value in options.items() if value}


def _as_it_is(
    tables: Tables, out: Path, data_class: DataClass, options: dict[str, Any]
) -> Benchmark:
    """Nothing is mined, so the settings only describe the items."""
    sizes = tables["items"].group_by("diagnosis_id", "task").len()
    rules = [getattr(task, "rule", None) for task in tasks_in(sizes)]
    shape = {
        "pairs.per_task": (max(sizes["len"]) + 1) // 2,
        "pairs.balanced": any(rule and not any(rule.labels) for rule in rules),  # healthy pairs
    }
    manifest = Manifest(
        data_class=data_class,
        protocol="authors",
        settings=load_settings("paper", shape),
        input_hashes={},
        import_options=options,
    )
    with writing(out) as layout:
        return publish(layout, manifest, tables)
