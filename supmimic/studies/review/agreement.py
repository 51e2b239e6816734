"""Reads the sheets that reviewers return, and how far they agree with the labels and each other."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import polars as pl

from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.stats.tests import cluster_mean, cohen_kappa, fleiss_kappa
from supmimic.store import Study, study_table
from supmimic.store.layout import STUDY
from supmimic.studies.review.sheets import Questionnaire
from supmimic.tables import DASHES, ROW, as_truth, is_missing, name_key, read_columns, unpacked_name
from supmimic.tasks import Row

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".csv", ".tsv")
UNSURE = [
    *["unsure", "u", "not sure", "uncertain", "unclear", "maybe"],
    *["don't know", "do not know", "can't tell", "cannot tell"],
]
MAY_MEAN_NO = (*DASHES, "none", "nil")  # other words for no value are unsure
ROWS_NAMED = 10
# Two people who work alone hardly ever give this many answers alike, "unsure" included.
SUSPICIOUSLY_ALIKE = 30

SAYS_YES = pl.when(pl.col("answer") != "unsure").then(pl.col("answer") == "yes").alias("yes")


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
    # The folder of an earlier review holds its tables as well as the sheets.
    found = [
        f for f in sheets if not (f.with_name(STUDY).exists() and f.with_suffix(".tex").exists())
    ]
    if not found:
        raise SupmimicError(f"{path} holds no .xlsx or .csv file. Put the returned sheets there.")
    yield from found


def _read(file: Path, questionnaires: Sequence[Questionnaire]) -> pl.DataFrame:
    optional = ["reviewer", *(questionnaire.topic for questionnaire in questionnaires)]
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
    if questionnaire.topic not in rows.columns:
        return rows.clear()
    topic = pl.col(questionnaire.topic).map_elements(name_key, pl.String)
    asked = questionnaire.rows.select("id", asked=topic)
    misplaced = topic.is_in(asked["asked"].implode()) & (topic != pl.col("asked"))
    return rows.select("id", questionnaire.topic, ROW).join(asked, on="id").filter(misplaced)


def _refuse(rows: pl.DataFrame, file: Path, problem: str) -> None:
    if not rows.is_empty():
        numbers = ", ".join(map(str, rows[ROW].sort().head(ROWS_NAMED)))
        more = f" and {rows.height - ROWS_NAMED} more" if rows.height > ROWS_NAMED else ""
        raise SupmimicError(f"{file}, row {numbers}{more}: {problem}.")


def add_agreement(study: Study, questionnaire: Questionnaire, answers: pl.DataFrame) -> None:
    """Adds one questionnaire's tables. Reviewers are numbered, since they may be published."""
    kind, title = questionnaire.name, questionnaire.name.capitalize()
    names = answers["reviewer"].unique().sort()
    reviewers = [f"reviewer {number}" for number in range(1, len(names) + 1)]
    for name, number in zip(names, reviewers, strict=True):
        say(f"{title}: {number} is {name}")
    answers = answers.with_columns(pl.col("reviewer").replace(names, reviewers), SAYS_YES)
    answers = answers.join(questionnaire.rows, on="id").sort("id", "reviewer")

    def add(name: str, rows: list[Row] | pl.DataFrame) -> None:
        words = {"kind": kind, "heading": title, "reference": questionnaire.reference}
        study.tables.append(study_table(f"review_{name}", rows, **words))

    yes, top = pl.col("yes"), pl.col("label")
    raters = {name: answers.filter(reviewer=name) for name in reviewers}
    if len(reviewers) > 1:
        by_row = answers.group_by("id", "label", "cluster", maintain_order=True)
        raters["majority"] = by_row.agg(yes=pl.when(yes.mean() != 0.5).then(yes.mean() > 0.5))
    add("agreement", [{"reviewer": name} | _against_labels(own) for name, own in raters.items()])
    strata = answers.sort("stratum").group_by("stratum", maintain_order=True)
    rows = [{"stratum": s} | _counts(own) | _share("says_yes", own, yes) for (s,), own in strata]
    add("strata", rows)
    if len(reviewers) > 1:
        add("between", _between(answers, reviewers))
    if kind == "features":
        shares = answers.group_by(diagnosis_id="cluster").agg(
            pl.first("diagnosis"),
            answered=pl.len(),
            yes_to_top=yes.filter(top).mean(),
            yes_to_decoys=yes.filter(~top).mean(),
        )
        add("by_diagnosis", shares.sort("yes_to_top", "diagnosis_id", nulls_last=True))

    wide = answers.pivot("reviewer", index="id", values="answer")
    for first, second in combinations(reviewers, 2):
        both = wide.drop_nulls([first, second])
        if both.height >= SUSPICIOUSLY_ALIKE and (both[first] == both[second]).all():
            study.notes.append(
                f"{title}: {first} and {second} gave the very same answers. If one file is a "
                "copy of the other, remove it: it inflates the agreement."
            )


def _between(answers: pl.DataFrame, reviewers: list[str]) -> list[Row]:
    wide = answers.pivot("reviewer", index=["id", "cluster"], values="yes")
    rows: list[dict] = []
    for first, second in combinations(reviewers, 2):
        both = wide.drop_nulls([first, second])
        rows.append(
            {"reviewers": f"{first} and {second}", "in_common": both.height}
            | _share("agreement", both, pl.col(first) == pl.col(second))
            | cohen_kappa(both[first], both[second], both["cluster"]).cells("kappa")
        )
    if len(reviewers) > 2:
        shared = wide.filter(pl.sum_horizontal(pl.col(reviewers).is_not_null()) > 1)
        kappa = fleiss_kappa(shared.select(reviewers).rows(), shared["cluster"])
        rows.append({"reviewers": "all", "in_common": shared.height} | kappa.cells("kappa"))
    return rows


def _against_labels(rows: pl.DataFrame) -> Row:
    return (
        _counts(rows)
        | _share("agreement", rows, pl.col("yes") == pl.col("label"))
        | cohen_kappa(rows["yes"], rows["label"], rows["cluster"]).cells("kappa")
        | _share("sensitivity", rows.filter("label"), "yes")
        | _share("specificity", rows.remove("label"), ~pl.col("yes"))
    )


def _counts(rows: pl.DataFrame) -> Row:
    return {"answered": rows.height, "unsure": rows["yes"].null_count()}


def _share(name: str, rows: pl.DataFrame, condition: str | pl.Expr) -> Row:
    known = rows.select("cluster", holds=condition).drop_nulls()
    return dict(cluster_mean(known["holds"], known["cluster"]).cells(name))
