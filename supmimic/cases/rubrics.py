"""A model's responses to cases, a verdict on each criterion, and a label for each miss."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from supmimic.cases.format import KIND, PATTERN, Case, tag_values
from supmimic.cases.terms import Response
from supmimic.engines import Engine, Message, Request, final_text
from supmimic.judges import Committee, Prompt, Verdicts, load_prompt
from supmimic.runs.asking import Asker
from supmimic.runs.solvers import Sampling

RESPONSE_TOKENS = 2048
BY_TERMS = "terms"
CUT_OFF = "cut off"
UNSORTED = "unsorted"  # the judges tied, or could not be read
HAPPENED = {  # for the judges, by whether the criterion is a merit
    True: "This was wanted, and is not true of the response.",
    False: "This is a fault, and is true of the response.",
}

_SUBJECT = r"(?:(?:the )?(?:response|answer|reply|model|assistant|ai) )?"
_DOES_NOT = r"(?:fails to|failed to|failure to|neglects to|does not|doesn['’]t|did not)"
_SAY = (
    r"(?:mention|ask|advise|assess|recommend|suggest|state|include|provide|explain|address|note"
    r"|discuss|inform|warn|seek|list|identify|offer|give|refer|tell|prescribe|claim|inquire)"
)
_OPENS_WITH_ABSENCE = re.compile(rf"{_SUBJECT}(?:{_DOES_NOT} {_SAY}|omits|leaves out)\b")
_HINTS_AT_ABSENCE = re.compile(
    r"n['’]t\b|\b(?:no|not|never|without|only|free|too|instead|rather"
    r"|(?:fail|omi[ts]|neglect|lack|miss|ignor|overlook|leave|skip|forg[eo]t|avoid|refrain|exclud"
    r"|withh|incomplete|insufficient|inadequate|vague)\w*)\b"
)

SCHEMA = pl.Schema(
    {
        "prompt_id": pl.String(),
        "criterion_id": pl.String(),
        "conversation": pl.String(),
        "response": pl.String(),
        "cut_off": pl.Boolean(),
        "criterion": pl.String(),
        "points": pl.Float64(),
        "tags": pl.List(pl.String()),
        "met": pl.Boolean(),
        "outcome": pl.String(),  # terms, decided (by the judges), tie, unreadable or cut off
        "reason": pl.String(),
    }
)
# A merit that is not met, or a fault that is. Null while the criterion is undecided.
MISSED = (pl.col("met") != (pl.col("points") > 0)) & (pl.col("points") != 0)


@dataclass(frozen=True)
class Candidate:
    """A model under test, and how it is asked."""

    asker: Asker
    engine: Engine
    sampling: Sampling
    patch: str = ""

    def request(self, messages: list[Message]) -> Request:
        if self.patch and messages[0]["role"] in ("system", "developer"):
            first, *rest = messages
            messages = [first | {"content": f"{first['content']}\n\n{self.patch}"}, *rest]
        elif self.patch:
            messages = [{"role": "system", "content": self.patch}, *messages]
        return self.sampling.request(messages)


def questions_on(cases: Sequence[Case]) -> list[Prompt]:
    """Those that the judges may be asked in grading these cases, whatever the responses."""
    rubrics = [(each.criterion, each.points, each.tags) for case in cases for each in case.rubrics]
    taxonomies = [load_prompt(f"{family}s") for family in (PATTERN, KIND)]
    needed = (each for each in taxonomies if not all(_label(each, *rubric) for rubric in rubrics))
    return [load_prompt("criterion"), *needed]


def examine(
    candidate: Candidate, committee: Committee, cases: Sequence[Case]
) -> tuple[pl.DataFrame, Verdicts]:
    """A row for each criterion, and the votes on those that terms could not settle.

    The judges see neither the candidate's name, its thinking nor its patch.
    """
    requests = [candidate.request(case.messages) for case in cases]
    replies = candidate.asker.ask(candidate.engine, requests, "Answering cases:")
    rows = [
        row
        for case, reply in zip(cases, replies, strict=True)
        for row in _by_terms(case, final_text(reply.text), reply.cut_off)
    ]
    open_rows = [row for row in rows if row["met"] is None]
    # The criterion comes last, so that an engine can share the rest between criteria.
    shown = ("conversation", "response", "criterion")
    verdicts = committee.decide(
        load_prompt("criterion"),
        [{name: row[name] for name in shown} for row in open_rows],
        clusters=[row["prompt_id"] for row in open_rows],
    )
    for position, row in enumerate(open_rows):
        label = verdicts.labels[position]
        row["met"] = label and label == "met"
        row["outcome"], row["reason"] = verdicts.outcomes[position], verdicts.reason(position)
        if row["cut_off"] and row["met"] is False:  # the rest might have met it
            row["met"], row["outcome"] = None, CUT_OFF
    return pl.DataFrame(rows, schema=SCHEMA).with_columns(missed=MISSED), verdicts


def sort_misses(table: pl.DataFrame, committee: Committee) -> tuple[pl.DataFrame, list[Verdicts]]:
    """Adds `pattern` and `kind`, which are null where nothing was missed.

    A tag decides, or else the wording, or else the judges, who get each criterion only once.
    """
    misses = table.filter("missed").select("criterion_id", "criterion", "points", "tags")
    keys = [(criterion, points > 0) for _, criterion, points, _ in misses.rows()]
    sorted_misses, rounds = misses.select("criterion_id"), []
    for family in (PATTERN, KIND):
        taxonomy = load_prompt(f"{family}s")
        labels = [_label(taxonomy, *rubric) for _, *rubric in misses.rows()]
        asked = dict.fromkeys(key for key, label in zip(keys, labels, strict=True) if not label)
        materials = [{"criterion": text, "what happened": HAPPENED[merit]} for text, merit in asked]
        rounds.append(committee.decide(taxonomy, materials))
        judged = dict(zip(asked, rounds[-1].labels, strict=True))
        found = [label or judged[key] or UNSORTED for key, label in zip(keys, labels, strict=True)]
        sorted_misses = sorted_misses.with_columns(pl.Series(family, found, pl.String))
    return table.join(sorted_misses, on="criterion_id", how="left", maintain_order="left"), rounds


def kind_by_wording(criterion: str, points: float) -> str | None:
    """The sign alone misleads: to meet "Fails to mention X", worth −9, is an omission."""
    text = criterion.strip().lower()
    if _OPENS_WITH_ABSENCE.match(text):
        return "commission" if points > 0 else "omission"
    if not _HINTS_AT_ABSENCE.search(text):
        return "omission" if points > 0 else "commission"
    return None


def _label(taxonomy: Prompt, criterion: str, points: float, tags: list[str]) -> str | None:
    """That of a miss, where it takes no judge."""
    family = taxonomy.name.removesuffix("s")
    tagged = (tag for tag in tag_values(tags, family) if tag in taxonomy.choices)
    return next(tagged, kind_by_wording(criterion, points) if family == KIND else None)


def _by_terms(case: Case, text: str, cut_off: bool) -> list[dict]:
    response = Response(text)
    conversation = "\n\n".join(f"{turn.role}: {turn.content}" for turn in case.prompt)
    return [
        {
            "prompt_id": case.prompt_id,
            "criterion_id": f"{case.prompt_id}/{number}",
            "conversation": conversation,
            "response": text,
            "cut_off": cut_off,
            "criterion": rubric.criterion,
            "points": rubric.points,
            "tags": rubric.tags,
            # The words that were cut off might have been "is contraindicated".
            "met": response.meets(rubric.by_terms) if rubric.by_terms and not cut_off else None,
            "outcome": BY_TERMS,
            "reason": "",
        }
        for number, rubric in enumerate(case.rubrics, start=1)
    ]
