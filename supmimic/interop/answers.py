"""Stores answers that were made elsewhere as a run."""

import re
from itertools import product
from pathlib import Path

import polars as pl

from supmimic import tables
from supmimic.engines import Model, Reply
from supmimic.errors import SupmimicError, without_quotes
from supmimic.interop.exports import HINTED, single_turn
from supmimic.interop.harnesses import logged_answers
from supmimic.prompts import Prompter, Question, questions_of
from supmimic.prompts.prompter import prompt_hash
from supmimic.prompts.questions import OR_CANNOT_TELL
from supmimic.prompts.templates import MODES, SHIPPED
from supmimic.runs.replies import read_reason
from supmimic.stats.grading import CANNOT_TELL, INVALID, answer_at, with_grades
from supmimic.store import Benchmark, Run, RunInfo, open_benchmark, save_run
from supmimic.store.runs import changing_runs, replaceable_run, set_aside
from supmimic.store.studies import name_in_a_study
from supmimic.tables import ROW, ImportNotes, Table, as_fractions, as_truth, name_key, refuse_rows
from supmimic.tables.table import NO_COLUMN
from supmimic.tasks import tasks_in

OPTIONAL = ("answer", "p_yes", "confidence", "repeat", "prompt", "prompt_hash")
ITEM_IDS = ["item_id", "item", "id"]
ANSWERS = ["answer", "prediction", "model_answer", "model_prediction", "response"]  # by preference
ANSWER_WORD = re.compile(
    r"\b(answers?|pred|preds|predictions?|predicted|responses?|reply|output|completion|guess)\d*\b"
)
NOT_AN_ANSWER = re.compile(
    r"\b(labels?|target|gold|truth|true|expected|reference|correct|diseased|actual|sided|tokens?"
    r"|time|ms|seconds|length|id|prob|proba|probability|score|confidence|error|valid|cached)\b"
)
# The first say whose probability they are, so they beat the second.
P_YES = [
    ["p_yes", "prob_yes", "probability_yes", "yes_prob", "yes_probability", "p_true"],
    ["probability", "prob", "p", "proba", "pred_prob", "pred_proba", "predicted_probability"],
]
PROMPTS = ["prompt", "user_prompt", "prompt_text", "user_message"]
OUR_HASH = r"^[0-9a-f]{32}$"  # as in a run's answers.parquet. Another tool's cannot be checked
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
    """Store answers that were made elsewhere as a run.

    Name a column only where the file is ambiguous. "none" says that there is no such column.

    Args:
        bench: The benchmark folder.
        answers: A table of item_id, and answer or p_yes, and perhaps repeat. Or a log of our
            Inspect AI or lm-eval task.
        name: The run's name. Default: the file's.
        model: Who answered, as the report shows it. Default: the name.
        id_column: The column of item ids, if not item_id.
        answer_column: The column of the model's answers, or none.
        p_yes_column: The column of the probability of yes, or none.
        confidence_column: The column of the probability that the given answer is right.
        prompt_column: The column of the prompts that were answered, or none to check none.
        template: The export's template, if it was your own. The run is labelled by it.

    Returns:
        The run.

    Example:
        >>> items = supmimic.open_benchmark("bench").items
        >>> items.select("item_id", p_yes=0.9).write_csv("sure.csv")
        >>> supmimic.import_answers("bench", "sure.csv").name
        'sure'
    """
    benchmark, path = open_benchmark(bench), Path(answers)
    name = name or tables.unpacked_name(path).stem
    notes = ImportNotes()
    named = {"answer": answer_column, "p_yes": p_yes_column, "confidence": confidence_column}
    named["prompt"] = prompt_column
    items = single_turn(benchmark.items, "a table holds one answer for each item")
    asked_with = Prompter(benchmark, template).template.stored("score") if template else {}
    with without_quotes(path):
        rows, others = logged_answers(path, notes), list[str]()
        is_log = rows is not None
        if rows is None:
            rows, others = _read_answers(path, id_column, named, notes, "choices" in items)
        rows = _without_marks(rows, "suggest" in asked_with, path)
        given = _stated(_known(rows, items, path, notes), path, notes, "cannot_tell" in asked_with)
        if "choices" in items:
            given = _with_choices(given, items, path, is_log)
        if name_key(prompt_column or "") != NO_COLUMN:
            _refuse_other_prompts(given, benchmark, template, path)
        given = _once_each(
            given.drop(ROW, "prompt", "prompt_hash", "confidence", "cell"), path, notes
        )
    if not (is_log or answer_column) and "answer" in rows:
        _refuse_the_truth(given, others, items, path)
    skipped = sorted(set(benchmark.items["task"]) - set(items["task"]))
    answered = items.join(given, on="item_id", how="semi")
    if unasked := [task.name for task in tasks_in(items.join(answered, on="task", how="anti"))]:
        notes.note(f"  Tasks without any answer, left out of the run: {', '.join(unasked)}.")
        items = items.remove(pl.col("task").is_in(unasked))
    missing = items.join(given, on="item_id", how="anti", maintain_order="left")
    _report(missing, "Missing items, which leave the run partial", notes)
    expected = "none of their item's choices" if "choices" in items else "neither yes nor no"
    invalid = given.filter(answer=INVALID)
    _report(invalid, f"Answers that are {expected}, and so are invalid", notes)
    info = RunInfo(
        fingerprint=benchmark.fingerprint,
        model=model.id if isinstance(model, Model) else model or name,
        mode="imported",
        template=asked_with,
        repeats=given["repeat"].n_unique(),
        items=items.height,
        tasks=[task.name for task in tasks_in(items)] if unasked else [],
        skipped_tasks=skipped,
    )
    if not given["probabilities"].count():
        given = given.drop("probabilities")
    with changing_runs(benchmark):
        if earlier := replaceable_run(benchmark, name):
            if earlier.info.mode != "imported":
                raise SupmimicError(f"`evaluate` made the run '{name}'. Give another --name.")
            kept = set_aside(benchmark, name)
            notes.note(f"Run '{name}' is replaced. The earlier one is in {kept}.")
        elif why := name_in_a_study(benchmark, name):
            raise SupmimicError(f"{why} Or give another --name.")
        given = given.sort(KEY).with_columns(mass=None, prompt_hash=None)
        run = save_run(benchmark, name, info, given, items)
    notes.show()
    return run


def _read_answers(
    path: Path,
    id_column: str | None,
    named: dict[str, str | None],
    notes: ImportNotes,
    has_choices: bool,
) -> tuple[pl.DataFrame, list[str]]:
    """`ROW`, item_id, and those of `OPTIONAL` that the file has, as text; and its other columns.

    `named` has the user's column for each role, or None where it is to be found.
    """
    ids = [id_column] if id_column else ITEM_IDS
    table = tables.read_table(path, ids)
    table.take(item_id=table.first(*ids), repeat=table.first("repeat", "epoch"))
    if named["p_yes"] and named["confidence"]:
        raise SupmimicError("Give --p-yes-column or --confidence-column, not both.")
    for role, name in named.items():
        if name:
            table.take(**{role: table.chosen(name, f"--{role.replace('_', '-')}-column")})
    if not named["prompt"]:
        table.take(prompt=table.first(*PROMPTS), prompt_hash=table.first("prompt_hash"))
    if not named["p_yes"] and "confidence" not in table.taken:
        table.take(p_yes=_p_yes_column(table))
    if not named["answer"]:
        table.take(answer=_answer_column(table, has_choices))
    if "confidence" in table.taken and "answer" not in table.taken:
        raise SupmimicError(f"{path}: a confidence needs its answer. Give --answer-column.")
    if table.taken.keys().isdisjoint(["answer", "p_yes"]):
        raise SupmimicError(
            f"{path} has no column answer or p_yes. Name yours with --answer-column or "
            "--p-yes-column."
        )
    model = table.first("model", "model_name")
    if model and table.text(model).drop_nulls().n_unique() > 1:
        raise SupmimicError(f"{path} holds several models' answers. Save a file for each model.")
    if not named["p_yes"] and table.taken.keys() >= {"answer", "p_yes"}:
        _refuse_a_confidence(table)
    notes.took(table)
    notes.columns("Left out", [*table.rest, *table.unread])
    others, rows = table.rest, table.take(**table.taken)
    as_written = pl.selectors.by_name("answer", require_all=False).name.suffix("_as_written")
    return rows.with_columns(as_written).with_columns(
        tables.without_missing(
            column, but=tables.VALUES_AMONG_WORDS if column.name == "answer" else ()
        )
        for column in rows
    ), others


def _answers_in(cells: pl.Series, lettered: bool = False) -> pl.Series:
    """Yes, no, “Cannot tell” or invalid. A cell may hold a model's whole reply."""

    def read(text: str, truth: bool | None) -> str:
        answer = read_reason(Reply(text)).answer if truth is None else OR_CANNOT_TELL[not truth]
        if lettered and answer == INVALID:
            return read_reason(
                Reply(text.upper() if len(text) == 1 else text), OR_CANNOT_TELL
            ).answer
        return answer

    texts = cells.drop_nulls().unique()
    said = pl.Series(map(read, texts, as_truth(texts)), dtype=pl.String)
    return cells.replace_strict(texts, said, default=None, return_dtype=pl.String)


def _stated_answers(cells: pl.Series) -> pl.Series:
    """True for yes, and null where a cell says neither yes nor no."""
    words = {"yes": True, "no": False}
    return _answers_in(cells).replace_strict(words, default=None, return_dtype=pl.Boolean)


def _without_marks(rows: pl.DataFrame, is_hinted: bool, path: Path) -> pl.DataFrame:
    ids = rows["item_id"].str.to_lowercase()
    if not is_hinted and ids.str.ends_with(HINTED).any():
        raise SupmimicError(f"{path} answers an export with hints. Give that export's --template.")
    return rows.with_columns(ids.str.strip_suffix(HINTED))


def _p_yes_column(table: Table) -> str | None:
    found = _unused(table, P_YES[0]) or _unused(table, P_YES[1])
    what = "the probability of yes"
    return table.only(found, what, "--p-yes-column", lambda name: as_fractions(table.text(name)))


def _unused(table: Table, spellings: list[str]) -> list[str]:
    return [name for each in spellings if (name := table.first(each)) and name in table.rest]


def _refuse_a_confidence(table: Table) -> None:
    """A confidence is high beside a no too. Taken for p_yes, it makes a good model's AUC 0.5."""
    name = table.taken["p_yes"]
    said, p_yes = _stated_answers(table.text(table.taken["answer"])), as_fractions(table.text(name))
    shares = [(p_yes.filter(said) < 0.5).mean(), (p_yes.filter(~said) > 0.5).mean()]
    # Where the name says "of yes", a sampled answer may now and then go against it.
    allowed = 0.5 if name_key(name) in map(name_key, P_YES[0]) else 0
    if (pl.Series(shares, dtype=pl.Float64) > allowed).any():
        raise SupmimicError(
            f"{table.path}: column {name}, as the probability of yes, contradicts the answers. "
            f"If it is the confidence in the answer, pass --confidence-column {name}. If it is the "
            f"probability of yes, pass --p-yes-column {name}. If the column of answers holds the "
            "truth, pass --answer-column none."
        )


def _answer_column(table: Table, has_choices: bool) -> str | None:
    def said(name: str) -> pl.Series:
        stated = _stated_answers(table.text(name)).cast(pl.String)
        return stated.fill_null(table.text(name)) if has_choices else stated

    named, others = _unused(table, ANSWERS), []
    for name in table.rest:
        words = tables.name_words(name)
        is_predicted = re.search(r"\b(pred|predicted|model) labels?\b", words)
        if NOT_AN_ANSWER.search(words) and not is_predicted:
            continue
        if ANSWER_WORD.search(words) or is_predicted:
            named.append(name)
        elif _is_yes_or_no(table.text(name)):
            others.append(name)
    if others and not named:
        raise SupmimicError(
            f"{table.path}: the answers could be in column {' or '.join(others)}. Say so with "
            "--answer-column, or pass --answer-column none to score the probabilities."
        )
    filled = [name for name in dict.fromkeys(named + others) if table.cells[name].count()]
    if len(filled) > 1:  # a column that never says yes or no is no rival, and no choice either
        filled = [name for name in filled if said(name).count()] or filled
    return table.only(filled or named, "the model's answers", "--answer-column", said)


def _is_yes_or_no(cells: pl.Series) -> bool:
    """Mostly so, since a model may give other replies. A constant 0 or 1 is a setting."""
    cells = tables.without_missing(cells).drop_nulls()
    truth = as_truth(cells)
    in_words = cells.str.contains(r"(?i)^(yes|no)\W*$").sum()
    return 2 * in_words > len(cells) or (truth.count() == len(cells) and truth.n_unique() == 2)


def _refuse_other_prompts(
    answers: pl.DataFrame, benchmark: Benchmark, template: str | Path | None, path: Path
) -> None:
    """Every row with a `prompt` or `prompt_hash` must fit one template and mode."""
    seen = answers.select(ROW, "item_id", "prompt", pl.col("prompt_hash").str.extract(OUR_HASH, 0))
    seen = seen.filter(pl.coalesce("prompt", "prompt_hash").is_not_null())
    if seen.is_empty():
        return
    items = seen.select("item_id").join(benchmark.items, on="item_id", maintain_order="left")
    rows = list(zip(questions_of(items), seen["prompt"], seen["prompt_hash"], strict=True))
    furthest = 0
    for name, mode in product([template] if template else SHIPPED, MODES):
        prompter = Prompter(benchmark, name, mode)
        misfit = next((n for n, row in enumerate(rows) if not _fits(prompter, *row)), None)
        if misfit is None:
            return
        furthest = max(furthest, misfit)
    raise SupmimicError(
        f"{path}, row {seen[ROW][furthest]}: its prompt is not the one that {benchmark.path} gives "
        "now. If the benchmark was built again since, export it and ask again. If the export had "
        "a template of your own, give it with --template. If you wrote the prompts yourself from "
        "this build, pass --prompt-column none."
    )


def _fits(prompter: Prompter, question: Question, prompt: str | None, hashed: str | None) -> bool:
    """A tool may wrap the prompt in a chat template, or change its line ends."""
    messages = prompter.messages(question)
    if prompt is None:
        return hashed == prompt_hash(messages)
    return " ".join(messages[-1]["content"].split()) in " ".join(prompt.split())


def _stated(rows: pl.DataFrame, path: Path, notes: ImportNotes, lettered: bool) -> pl.DataFrame:
    """A row with a probability and no answer says yes from 0.5. One with neither is invalid."""
    absent = [name for name in OPTIONAL if name not in rows]
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    if "probabilities" not in rows:
        rows = rows.with_columns(probabilities=pl.lit(None, pl.List(pl.Float64)))
    written = rows["p_yes"].fill_null(rows["confidence"])
    p_yes = as_fractions(written)
    wrong = written.is_not_null() & ~p_yes.is_between(0, 1).fill_null(False)
    refuse_rows(rows, wrong, path, "the probability is not from 0 to 1. Write it as 0.8 or 80%.")
    repeat = as_fractions(rows["repeat"].fill_null("0"))
    refuse_rows(rows, repeat.is_null(), path, "the repeat is not a number. Number them 1, 2, 3.")
    said = _answers_in(rows["answer"], lettered)
    if rows["confidence"].count():
        p_yes = pl.select(
            pl.when(said == "yes").then(p_yes).when(said == "no").then(1 - p_yes)
        ).to_series()
    if by_probability := (rows["answer"].is_null() & p_yes.is_not_null()).sum():
        notes.note(f"  Answers taken from p_yes, as yes from 0.5: {by_probability:,}.")
    stated = pl.when(pl.col("answer").is_null()).then(answer_at(pl.lit(p_yes))).otherwise(said)
    return rows.select(
        pl.col(ROW, "prompt", "prompt_hash", "item_id", "probabilities"),
        confidence=as_fractions(rows["confidence"]),
        repeat=repeat.unique().sort().search_sorted(repeat),
        answer=stated,
        p_yes=pl.when(stated != CANNOT_TELL).then(p_yes),
        response="answer",
        cell=pl.coalesce(pl.selectors.by_name("answer_as_written", "answer", require_all=False)),
    )


def _with_choices(
    given: pl.DataFrame, items: pl.DataFrame, path: Path, is_log: bool
) -> pl.DataFrame:
    """Reads the cells of items with choices again: each is a choice's text, its letter or a reply.

    A log holds the text already.
    """
    offered = dict(items.drop_nulls("choices")["item_id", "choices"].rows())
    has_choices = pl.col("item_id").is_in(list(offered))
    rows = given.filter(has_choices).to_dicts()
    for row in rows:
        choices, cell = offered[row["item_id"]], row["cell"] or ""  # "N/A" may be a choice
        near = [choice for choice in choices if choice.strip().casefold() == cell.casefold()]
        named = cell if cell in choices else near[0] if len(near) == 1 else INVALID
        reply = Reply(cell.upper() if len(cell) == 1 else cell)
        is_read = is_log and cell != CANNOT_TELL
        lettered = INVALID if is_read else read_reason(reply, choices).answer
        if len(cell) == 1 and len({named, lettered} - {INVALID}) > 1:
            raise SupmimicError(
                f"{path}, row {row[ROW]}: the answer is the letter of one choice and the text of "
                'another. Write a letter as "Answer: A".'
            )
        answer = lettered if named == INVALID else named
        row |= {"answer": answer, "p_yes": None}
        if row["confidence"] is not None and answer != INVALID:
            row["probabilities"] = [row["confidence"] if c == answer else None for c in choices]
    return pl.concat([given.filter(~has_choices), pl.DataFrame(rows, schema=given.schema)])


def _known(
    given: pl.DataFrame, items: pl.DataFrame, path: Path, notes: ImportNotes
) -> pl.DataFrame:
    given = given.with_columns(pl.col("item_id").str.to_lowercase())
    is_known = given["item_id"].is_in(items["item_id"].implode()).fill_null(False)
    if not is_known.any():
        raise SupmimicError(
            f"{path} answers no item of the benchmark. Check that its item_id column comes "
            "from an export of this very build, or name another with --id-column."
        )
    if len(unknown := given[ROW].filter(~is_known)):
        # By number: the id's cell of a broken row may hold a piece of a record.
        numbers = ", ".join(map(str, unknown[:EXAMPLES]))
        notes.note(f"  Rows of unknown items, left out: {len(unknown):,}, such as row {numbers}.")
    return given.filter(is_known)


def _once_each(given: pl.DataFrame, path: Path, notes: ImportNotes) -> pl.DataFrame:
    """No rule picks among answers that disagree: any would bias the score."""
    # One integer for each item and repeat takes a fraction of the memory of the two columns.
    item = pl.col("item_id").cast(pl.Enum(given["item_id"].unique())).to_physical()
    key = item.cast(pl.Int64) * (pl.col("repeat").max() + 1) + pl.col("repeat")
    is_repeated = given.select(key.is_duplicated()).to_series()
    if not is_repeated.any():
        return given
    repeated = given.filter(is_repeated)
    _report(repeated, "Repeated items, counted once where they agree", notes)
    distinct = repeated.unique([*KEY, "answer", "p_yes"], keep="first", maintain_order=True)
    disagrees = pl.len().over(KEY) > 1
    _report(distinct.filter(disagrees), "Repeated items that disagree, left out", notes)
    kept = pl.concat([given.filter(~is_repeated), distinct.filter(~disagrees)])
    if kept.is_empty():
        raise SupmimicError(f"{path} answers every item twice. Tell them apart in a column repeat.")
    return kept


def _refuse_the_truth(
    given: pl.DataFrame, others: list[str], items: pl.DataFrame, path: Path
) -> None:
    """In many data sets `answer` is the truth, under whatever name the model's own is saved."""
    graded = with_grades(given.join(items, on="item_id"))
    disagrees = (graded["p_yes"] >= 0.5) != graded["label"]
    has_rival = disagrees.any() if disagrees.count() else bool(others)
    if given.height >= MIN_ROWS_OF_THE_TRUTH and graded["right"].all() and has_rival:
        raise SupmimicError(
            f"{path}: every answer equals its item's label, so that column may be the truth. Name "
            "the model's column with --answer-column, or pass --answer-column none to score p_yes."
        )


def _report(rows: pl.DataFrame, what: str, notes: ImportNotes) -> None:
    if len(ids := rows["item_id"].unique(maintain_order=True)):
        notes.note(f"  {what}: {len(ids):,}, such as {', '.join(ids[:EXAMPLES])}.")
