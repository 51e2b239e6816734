"""What a run's scores alone would hide. `evaluate` prints it, and the report repeats it."""

import polars as pl

from supmimic.engines import FILTERED
from supmimic.runs.replies import stated_probability
from supmimic.stats.grading import CANNOT_TELL, DECLINED, INVALID, UNSTATED, YES_OR_NO
from supmimic.store import Run, RunInfo

LOW_MASS = 0.5
_answer, _p_yes, _response = pl.col("answer"), pl.col("p_yes"), pl.col("response")
_own_word = _response.str.strip_chars().str.to_lowercase()
# Only a JSON object states one, and looking for it in every bare word takes seconds.
_objects = pl.when(_answer == "no", _response.str.contains("{", literal=True)).then(_response)
_stated = _objects.map_elements(stated_probability, pl.Float64)
OF_ANSWERS = {
    "are invalid: cut off, or none of the choices. They count as wrong, or as a guess where "
    "their task says so": _answer == INVALID,
    "are “Cannot tell” to a yes-or-no question. They count as not right, and lie midway in an "
    "order": DECLINED & YES_OR_NO,
    "were stopped by the server's content filter, and are among the invalid": (
        _response == FILTERED
    ),
    "have no probability": ~_answer.is_in([INVALID, UNSTATED, CANNOT_TELL])
    & pl.all_horizontal(
        pl.selectors.by_name("p_yes", "probabilities", require_all=False).is_null()
    ),
    "differ from the word that the model wrote, which was the less likely of the two": (
        _own_word.is_in(["yes", "no"]) & (_own_word != _answer) & _p_yes.is_not_null()
    ),
    "are a no with a probability above 0.5, which is read as the confidence in that no": (
        (_stated > 0.5) & (_p_yes < 0.5)
    ),
    "have a p_yes on the other side of 0.5": (
        ((_answer == "yes") & (_p_yes < 0.5)) | ((_answer == "no") & (_p_yes > 0.5))
    ),
    "lacked a choice among the likeliest tokens, so their probability is an estimate": (
        pl.col("one_sided")
    ),
    f"have a low mass: the choices together had under {LOW_MASS:.0%} of the probability": (
        pl.col("mass") < LOW_MASS
    ),
}


def run_warnings(run: Run) -> list[str]:
    """Sentences that may be published: they name no item, place or reply."""
    answers = run.answers.join(run.items.select("item_id", "label"), on="item_id", how="left")
    return [
        f"{count:,} of {answers.height:,} answers {warning}."
        for warning, applies in OF_ANSWERS.items()
        # Imported answers lack some columns.
        if {*applies.meta.root_names()} <= {*answers.columns}
        and (count := answers.filter(applies).height)
    ] + _of_the_engine(run.info)


def _of_the_engine(info: RunInfo) -> list[str]:
    decoding = info.decoding
    template = decoding.get("chat_template_kwargs") or {}
    unseen = ", ".join(name.partition(":")[2].replace("_", " ") for name in info.skipped_subjects)
    holds = {
        f"It cannot answer {' or '.join(info.skipped_tasks)}, and is scored on the rest.": bool(
            info.skipped_tasks
        ),
        f"Its view leaves out the evidence of {unseen}, so it is asked and scored on the "
        "rest.": bool(unseen),
        "Replies were not held to the JSON schema.": (
            info.mode == "reason" and decoding.get("constrained") is False
        ),
        "The model's thinking was turned off.": (
            decoding.get("reasoning_effort") == "none" or template.get("enable_thinking") is False
        ),
        "The model has no chat template, so it was asked in plain text.": (
            decoding.get("has_chat_template") is False
        ),
        "The server took no temperature, so replies were sampled with its own.": (
            "no_temperature" in decoding
        ),
        "The server counted no tokens, so a cut prompt would have gone unseen.": (
            (info.tokens.get("prompt") == 0 and not info.model.startswith("python/"))
            or decoding.get("counts_tokens") is False
        ),
    }
    return [warning for warning, applies in holds.items() if applies]
