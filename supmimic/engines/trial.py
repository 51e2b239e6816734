"""When a first token counts as an answer: for every engine, and for our tasks in other tools."""

from supmimic.engines.base import Reply
from supmimic.engines.final_answer import opens_thinking
from supmimic.errors import SupmimicError

USE_REASON = "Use --mode reason."


def check_first_token(model: str, trial: Reply, min_mass: float, remedy: str = "") -> None:
    """The mass catches thinking whose marks we do not know, and any other opening."""
    if opens_thinking(trial.text):
        raise cannot_score(model, remedy or USE_REASON)
    if trial.mass is not None and trial.mass < min_mass:
        remedy = remedy or "Use --mode reason, or --option min_mass=0 to score it all the same."
        raise SupmimicError(
            f"{model} does not begin with an answer: in the trial, yes and no together had "
            f"{trial.mass:.1%} of the first token's probability. It may think first, or have the "
            f"wrong chat template. {remedy}"
        )


def cannot_score(model: str, remedy: str = USE_REASON) -> SupmimicError:
    return SupmimicError(
        f"{model} thinks before it answers, and that could not be turned off, so its first token "
        f"is no answer. {remedy}"
    )
