"""Stores answers that were made elsewhere as a run."""

from pathlib import Path

import polars as pl

from supmimic.engines import Model
from supmimic.errors import SupmimicError, without_quotes
from supmimic.interop.answer_columns import OPTIONAL, AnswerColumns, read_answers, stated_answers
from supmimic.interop.answered_prompts import refuse_other_prompts
from supmimic.interop.tool_logs import logged_answers
from supmimic.store import Benchmark, Run, RunInfo, open_benchmark, save_run
from supmimic.store.runs import changing_runs, replaceable_run, set_aside
from supmimic.tables import ROW, Receipt, as_fractions, name_key, refuse_rows, unpacked_name
from supmimic.tables.table import NO_COLUMN

KEY = ["item_id", "repeat"]
EXAMPLES = 3
MIN_ROWS_OF_THE_TRUTH = 20  # fewer answers can all be right by chance


def import_answers(
    bench: str | Path | Benchmark,
    answers: str | Path,
    *,
    name: str | None = None,
    model: str | Model | None = None,
    id_column: str | None = None,
    answer_column: str | None = None,
    p_yes_column: str | None = None,
    confidence_column: str | None = None,
    prompt_column: str | None = None,
    template: str | Path | None = None,
) -> Run:
    """Store a table of item_id, answer or p_yes or both, and perhaps repeat, as the run `name`.

    `answers` may also be a log of our Inspect AI or lm-eval task. `name` defaults to the
    file's, and `model`, which the report shows, to `name`. The `_column` arguments decide what
    the file leaves in doubt; "none" says that there is no such column. Prompts in the file must be
    this build's, under a shipped template or `template`.
    """
    benchmark, path = open_benchmark(bench), Path(answers)
    name = name or unpacked_name(path).stem
    receipt = Receipt()
    columns = AnswerColumns(
        id_column, answer_column, p_yes_column, confidence_column, prompt_column
    )
    with without_quotes(path):
        logged = logged_answers(path, receipt)
        rows, others = read_answers(path, columns, receipt) if logged is None else (logged, [])
        given = _known(_stated(rows, path, receipt), benchmark, path, receipt)
        if name_key(prompt_column or "") != NO_COLUMN:
            refuse_other_prompts(given, benchmark, template, path)
        given = _once_each(given.drop(ROW, "prompt", "prompt_hash"), path, receipt)
    if logged is None and not answer_column and "answer" in rows:
        _question_the_truth(given, others, benchmark, path)
    is_given = pl.col("item_id").is_in(given["item_id"].unique().implode())
    _report(
        benchmark.items.filter(~is_given), "Missing items, which leave the run partial", receipt
    )
    invalid = given.filter(answer="invalid")
    _report(invalid, "Answers that are neither yes nor no, and count as wrong", receipt)
    info = RunInfo(
        fingerprint=benchmark.fingerprint,
        model=model.id if isinstance(model, Model) else model or name,
        mode="imported",
        repeats=given["repeat"].n_unique(),
        items=benchmark.items.height,
    )
    with changing_runs(benchmark):
        if earlier := replaceable_run(benchmark, name):
            if earlier.info.mode != "imported":
                raise SupmimicError(f"`evaluate` made the run '{name}'. Give another --name.")
            kept = set_aside(benchmark, name)
            receipt.note(f"Run '{name}' is replaced. The earlier one is in {kept}.")
        run = save_run(
            benchmark, name, info, given.sort(KEY).with_columns(mass=None, prompt_hash=None)
        )
    receipt.show()
    return run


def _stated(rows: pl.DataFrame, path: Path, receipt: Receipt) -> pl.DataFrame:
    """A row with a probability and no answer says yes from 0.5. One with neither is invalid."""
    absent = [name for name in OPTIONAL if name not in rows]
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    written = rows["p_yes"].fill_null(rows["confidence"])
    p_yes = as_fractions(written)
    wrong = written.is_not_null() & ~p_yes.is_between(0, 1).fill_null(False)
    refuse_rows(rows, wrong, path, "the probability is not from 0 to 1. Write it as 0.8 or 80%.")
    repeat = as_fractions(rows["repeat"].fill_null("0"))
    refuse_rows(rows, repeat.is_null(), path, "the repeat is not a number. Number them 1, 2, 3.")
    said = stated_answers(rows["answer"])
    if rows["confidence"].count():
        p_yes = pl.select(pl.when(said).then(p_yes).when(~said).then(1 - p_yes)).to_series()
    if by_probability := (rows["answer"].is_null() & p_yes.is_not_null()).sum():
        receipt.note(f"  Answers taken from p_yes, as yes from 0.5: {by_probability:,}.")
    stated = pl.when(pl.col("answer").is_null()).then(p_yes >= 0.5).otherwise(said)
    return rows.select(
        ROW,
        "prompt",
        "prompt_hash",
        item_id=pl.col("item_id").str.to_lowercase(),
        repeat=repeat,
        answer=stated.replace_strict({True: "yes", False: "no"}, default="invalid"),
        p_yes=p_yes,
        response="answer",
    )


def _known(given: pl.DataFrame, benchmark: Benchmark, path: Path, receipt: Receipt) -> pl.DataFrame:
    is_known = given["item_id"].is_in(benchmark.items["item_id"].implode()).fill_null(False)
    if not is_known.any():
        raise SupmimicError(
            f"{path} answers no item of {benchmark.path}. Check that its item_id column comes "
            "from an export of this very build, or name another with --id-column."
        )
    if len(unknown := given[ROW].filter(~is_known)):
        # By number: the id's cell of a broken row may hold a piece of a record.
        numbers = ", ".join(map(str, unknown[:EXAMPLES]))
        receipt.note(f"  Rows of unknown items, left out: {len(unknown):,}, such as row {numbers}.")
    given = given.filter(is_known)
    from_zero = given["repeat"].unique().sort().search_sorted(given["repeat"])
    return given.with_columns(repeat=from_zero)


def _once_each(given: pl.DataFrame, path: Path, receipt: Receipt) -> pl.DataFrame:
    """No rule picks among answers that disagree: any would bias the score."""
    # One integer for each item and repeat takes a fraction of the memory of the two columns.
    item = pl.col("item_id").cast(pl.Enum(given["item_id"].unique())).to_physical()
    key = item.cast(pl.Int64) * (pl.col("repeat").max() + 1) + pl.col("repeat")
    is_repeated = given.select(key.is_duplicated()).to_series()
    if not is_repeated.any():
        return given
    repeated = given.filter(is_repeated)
    _report(repeated, "Repeated items, counted once where they agree", receipt)
    distinct = repeated.unique([*KEY, "answer", "p_yes"], keep="first", maintain_order=True)
    disagrees = pl.len().over(KEY) > 1
    _report(distinct.filter(disagrees), "Repeated items that disagree, left out", receipt)
    kept = pl.concat([given.filter(~is_repeated), distinct.filter(~disagrees)])
    if kept.is_empty():
        raise SupmimicError(f"{path} answers every item twice. Tell them apart in a column repeat.")
    return kept


def _question_the_truth(
    given: pl.DataFrame, others: list[str], benchmark: Benchmark, path: Path
) -> None:
    """In many data sets `answer` is the truth, under whatever name the model's own is saved."""
    positives = benchmark.items.filter("label")["item_id"].implode()
    label = given["item_id"].is_in(positives)
    is_right = ((given["answer"] == "yes") == label) & (given["answer"] != "invalid")
    p_yes = given["p_yes"]
    has_rival = ((p_yes >= 0.5) != label).any() if p_yes.count() else bool(others)
    if given.height >= MIN_ROWS_OF_THE_TRUTH and is_right.all() and has_rival:
        raise SupmimicError(
            f"{path}: every answer equals its item's label, so that column may be the truth. Name "
            "the model's column with --answer-column, or pass --answer-column none to score p_yes."
        )


def _report(rows: pl.DataFrame, what: str, receipt: Receipt) -> None:
    ids = rows["item_id"].unique(maintain_order=True)
    if len(ids):
        examples = ", ".join(ids[:EXAMPLES])
        receipt.note(f"  {what}: {len(ids):,}, such as {examples}.")
