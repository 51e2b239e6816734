"""Reads the sheets that reviewers return. An answer is understood or refused, never guessed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.store.layout import STUDY
from supmimic.studies.review.questionnaires import Questionnaire
from supmimic.tables import DASHES, ROW, as_truth, is_missing, name_key, read_columns, unpacked_name

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".csv", ".tsv")
UNSURE = [
    *["unsure", "u", "not sure", "uncertain", "unclear", "maybe"],
    *["don't know", "do not know", "can't tell", "cannot tell"],
]
MAY_MEAN_NO = (*DASHES, "none", "nil")  # other words for no value are unsure
ROWS_NAMED = 10


def read_returns(
    returned: Sequence[str | Path], questionnaires: Sequence[Questionnaire]
) -> pl.DataFrame:
    """`reviewer`, `id` and `answer` (yes, no or unsure) of every row that was filled in."""
    files = dict.fromkeys(file.resolve() for path in returned for file in _files(Path(path)))
    answers = pl.concat(_read(file, questionnaires) for file in files)
    if answers.is_empty():
        raise SupmimicError("No returned sheet has an answer. Fill in the column answer, and save.")
    answers = answers.unique(["reviewer", "id", "answer"], keep="first", maintain_order=True)
    contradicted = answers.filter(~pl.struct("reviewer", "id").is_first_distinct())
    if not contradicted.is_empty():
        file = contradicted["file"][0]
        problem = "the same reviewer gave this id another answer before. Keep one"
        _refuse(contradicted.filter(file=file), Path(file), problem)
    return answers.select("reviewer", "id", "answer")


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    # Excel and LibreOffice keep a lock file beside an open workbook.
    visible = (file for file in sorted(path.rglob("*")) if not file.name.startswith(("~$", ".")))
    sheets = (file for file in visible if unpacked_name(file).suffix.lower() in SUFFIXES)
    found = [file for file in sheets if not _is_result(file)]
    if not found:
        raise SupmimicError(f"{path} holds no .xlsx or .csv file. Put the returned sheets there.")
    yield from found


def _is_result(file: Path) -> bool:
    """A table of an earlier review, whose folder also holds the sheets."""
    return file.with_name(STUDY).exists() and file.with_suffix(".tex").exists()


def _read(file: Path, questionnaires: Sequence[Questionnaire]) -> pl.DataFrame:
    optional = ["reviewer", *(questionnaire.subject for questionnaire in questionnaires)]
    rows = read_columns(file, ["id", "answer"], optional)
    rows = rows.with_columns(reviewer=_reviewer(rows, file)).drop_nulls("answer")
    rows = rows.with_columns(
        id=pl.col("id").str.to_lowercase().fill_null(""),
        answer=_answers(rows["answer"]),
        file=pl.lit(str(file)),
    )
    if rows.is_empty():
        say(f"{file} has no answers.")
    known = pl.concat(questionnaire.rows["id"] for questionnaire in questionnaires)
    problem = "the id is none of these sheets'. It was changed, or is of another build or response"
    _refuse(rows.filter(~pl.col("id").is_in(known.implode())), file, problem)
    problem = "the answer is not yes, no or unsure. Move remarks to the column comment"
    _refuse(rows.filter(pl.col("answer").is_null()), file, problem)
    for questionnaire in questionnaires:
        problem = "the id is beside another row's text, as when only some columns are sorted"
        _refuse(_displaced(rows, questionnaire), file, problem)
    return rows.select("reviewer", "id", "answer", "file", ROW)


def _answers(cells: pl.Series) -> pl.Expr:
    words = cells.str.normalize("NFKC").str.to_lowercase()
    words = words.str.replace("’", "'").str.strip_chars_end(".!")
    is_unsure = words.is_in(UNSURE) | is_missing(words, but=MAY_MEAN_NO)
    said = as_truth(words).replace_strict({True: "yes", False: "no"}, default=None)
    return pl.when(is_unsure).then(pl.lit("unsure")).otherwise(said)


def _reviewer(rows: pl.DataFrame, file: Path) -> pl.Expr:
    """ann.xlsx and ann.csv are one reviewer; ann/cases.xlsx and bob/cases.xlsx are two."""
    if "reviewer" not in rows.columns or rows["reviewer"].is_null().all():
        return pl.lit(str(unpacked_name(file).with_suffix("")))
    names = rows["reviewer"].str.to_lowercase().drop_nulls().unique()
    if names.len() == 1:
        return pl.lit(names[0])
    nameless = rows.filter(pl.col("reviewer").is_null(), pl.col("answer").is_not_null())
    _refuse(nameless, file, "the file has several reviewers, and none is named here")
    return pl.col("reviewer").str.to_lowercase()


def _displaced(rows: pl.DataFrame, questionnaire: Questionnaire) -> pl.DataFrame:
    if questionnaire.subject not in rows.columns:
        return rows.clear()
    subject = pl.col(questionnaire.subject).map_elements(name_key, pl.String)
    asked = questionnaire.rows.select("id", asked=subject)
    misplaced = subject.is_in(asked["asked"].implode()) & (subject != pl.col("asked"))
    return rows.select("id", questionnaire.subject, ROW).join(asked, on="id").filter(misplaced)


def _refuse(rows: pl.DataFrame, file: Path, problem: str) -> None:
    if not rows.is_empty():
        numbers = ", ".join(map(str, rows[ROW].sort().head(ROWS_NAMED)))
        more = f" and {rows.height - ROWS_NAMED} more" if rows.height > ROWS_NAMED else ""
        raise SupmimicError(f"{file}, row {numbers}{more}: {problem}.")
