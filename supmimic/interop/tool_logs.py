"""Finds the answers in the logs that our tasks leave in Inspect AI and lm-evaluation-harness."""

import zipfile
from pathlib import Path
from typing import Any

import polars as pl

from supmimic.errors import SupmimicError
from supmimic.tables import ROW, Receipt, json_records, unpacked, unpacked_name

COLUMNS = {
    "item_id": pl.String,
    "answer": pl.String,
    "p_yes": pl.Float64,
    "repeat": pl.Int64,
    "prompt": pl.String,
}


def logged_answers(path: Path, receipt: Receipt) -> pl.DataFrame | None:
    """A log's answers as `read_answers` would give them, or None if the file's name is no log's."""
    if path.suffix == ".eval":
        read = _inspect_outcomes
    elif unpacked_name(path).match("samples_supmimic_*.jsonl"):
        read = _lm_eval_outcomes
    else:
        return None
    if not path.is_file():
        raise SupmimicError(f"There is no file {path}.")
    try:
        table = pl.DataFrame(read(path), schema=COLUMNS)
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile):
        raise SupmimicError(f"{path} is damaged, or is the log of another task.") from None
    receipt.note(f"From {path.name}, took the answers that the task's own scorer read.")
    return table.cast(pl.String).with_row_index(ROW, 1)


def _inspect_outcomes(path: Path) -> list[dict[str, Any]]:
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise SupmimicError(f'{path} needs Inspect AI: pip install ".[inspect]"') from None
    samples = read_eval_log(str(path)).samples or []
    return [
        sample.scores["yes_or_no"].metadata | {"prompt": sample.input[-1].text}
        for sample in samples
        if sample.scores
    ]


def _lm_eval_outcomes(path: Path) -> list[dict[str, Any]]:
    with unpacked(path) as content:
        return [
            sample["balanced_score"] | {"prompt": sample["doc"]["prompt"]}  # any metric's would do
            for _, sample in json_records(content, path)
        ]
