"""Finds the columns of a table of answers. It may hold the truth too, which must not score."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from supmimic.engines import Reply
from supmimic.errors import SupmimicError
from supmimic.runs.replies import read_reason
from supmimic.tables import (
    VALUES_AMONG_WORDS,
    Receipt,
    Table,
    as_fractions,
    as_truth,
    name_key,
    name_words,
    read_table,
    without_missing,
)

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


@dataclass(frozen=True)
class AnswerColumns:
    """What the user said. None leaves a column to be found."""

    item_id: str | None = None
    answer: str | None = None
    p_yes: str | None = None
    confidence: str | None = None
    prompt: str | None = None


def read_answers(
    path: Path, given: AnswerColumns, receipt: Receipt
) -> tuple[pl.DataFrame, list[str]]:
    """`ROW`, item_id, and those of `OPTIONAL` that the file has, as text; and its other columns."""
    ids = [given.item_id] if given.item_id else ITEM_IDS
    table = read_table(path, ids)
    table.take(item_id=table.first(*ids), repeat=table.first("repeat", "epoch"))
    if given.p_yes and given.confidence:
        raise SupmimicError("Give --p-yes-column or --confidence-column, not both.")
    for role, name in asdict(given).items():
        if name and role != "item_id":
            table.take(**{role: table.chosen(name, f"--{role.replace('_', '-')}-column")})
    if not given.prompt:
        table.take(prompt=table.first(*PROMPTS), prompt_hash=table.first("prompt_hash"))
    if not given.p_yes and "confidence" not in table.taken:
        table.take(p_yes=_p_yes(table))
    if not given.answer:
        table.take(answer=_answer(table))
    if "confidence" in table.taken and "answer" not in table.taken:
        raise SupmimicError(f"{path}: a confidence needs its answer. Give --answer-column.")
    if table.taken.keys().isdisjoint(["answer", "p_yes"]):
        raise SupmimicError(
            f"{path} has no column answer or p_yes. Name yours with --answer-column or "
            "--p-yes-column."
        )
    if (model := table.first("model", "model_name")) and table.text(
        model
    ).drop_nulls().n_unique() > 1:
        raise SupmimicError(f"{path} holds several models' answers. Save a file for each model.")
    if not given.p_yes and table.taken.keys() >= {"answer", "p_yes"}:
        _question_the_probability(table)
    receipt.took(table)
    receipt.columns("Left out", [*table.rest, *table.unread])
    others, rows = table.rest, table.take(**table.taken)
    return rows.with_columns(
        without_missing(column, but=VALUES_AMONG_WORDS if column.name == "answer" else ())
        for column in rows
    ), others


def stated_answers(cells: pl.Series) -> pl.Series:
    """True for yes, and null where a cell says neither. A cell may hold a model's whole reply."""
    texts = cells.drop_nulls().unique()
    plain = as_truth(texts)
    words = {"yes": True, "no": False}
    prose = [words.get(read_reason(Reply(text)).answer) for text in texts.filter(plain.is_null())]
    said = plain.scatter(plain.is_null().arg_true(), pl.Series(prose, dtype=pl.Boolean))
    return cells.replace_strict(texts, said, default=None, return_dtype=pl.Boolean)


def _p_yes(table: Table) -> str | None:
    for spellings in P_YES:
        found = [name for each in spellings if (name := table.first(each)) and name in table.rest]
        if found:
            return table.only(
                found,
                "the probability of yes",
                "--p-yes-column",
                lambda name: as_fractions(table.text(name)),
            )
    return None


def _question_the_probability(table: Table) -> None:
    """A confidence is high beside a no too. Taken for p_yes, it makes a good model's AUC 0.5."""
    name = table.taken["p_yes"]
    said, p_yes = stated_answers(table.text(table.taken["answer"])), as_fractions(table.text(name))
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


def _answer(table: Table) -> str | None:
    named = [name for each in ANSWERS if (name := table.first(each)) and name in table.rest]
    others = []
    for name in table.rest:
        words = name_words(name)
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
        filled = [name for name in filled if stated_answers(table.text(name)).count()] or filled
    return table.only(
        filled or named,
        "the model's answers",
        "--answer-column",
        lambda name: stated_answers(table.text(name)),
    )


def _is_yes_or_no(cells: pl.Series) -> bool:
    """Mostly so, since a model may give other replies. A constant 0 or 1 is a setting."""
    cells = without_missing(cells).drop_nulls()
    truth = as_truth(cells)
    if cells.cast(pl.Float64, strict=False).count() == len(cells):
        return truth.count() == len(cells) and truth.n_unique() == 2
    in_words = cells.str.contains(r"(?i)^(yes|no)\W*$").sum()
    return 2 * in_words > len(cells) or (truth.count() == len(cells) and truth.n_unique() == 2)
