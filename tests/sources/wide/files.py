"""Imports small tables of one's own, and stops before anything is mined."""

from unittest import mock

import openpyxl
import polars as pl

import supmimic

FEATURES = "stay_id,lactate\n1,2.5\n2,1.5\n3,4\n"
LABELS = "stay_id,diagnosis\n1,Sepsis\n"


def read_own(folder, features=FEATURES, labels=LABELS, columns=None, declared=(), **options):
    options |= {"features": declared} if declared else {}
    options = {"unlisted": "no"} | options  # most of these labels list only the sick
    with mock.patch("supmimic.interop.imports.build") as build:
        supmimic.import_benchmark(
            saved(folder / "features", features),
            folder / "bench",
            labels=saved(folder / "labels", labels),
            columns=None if columns is None else saved(folder / "columns", columns),
            **options,
        )
    return build.call_args.args[0].read


def saved(stem, content):
    """Text as CSV, a list of rows as a workbook, and a data frame as Parquet."""
    if isinstance(content, str):
        (path := stem.with_suffix(".csv")).write_text(content)
    elif isinstance(content, pl.DataFrame):
        content.write_parquet(path := stem.with_suffix(".parquet"))
    else:
        book = openpyxl.Workbook()
        for row in content:
            book.active.append(row)
        book.save(path := stem.with_suffix(".xlsx"))
    return path
