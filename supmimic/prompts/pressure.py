"""What a template may do to a question: hint at an answer, or put it in other words."""

from functools import cache

from supmimic._util.definitions import read_toml, shipped
from supmimic._util.hashes import digest
from supmimic.errors import SupmimicError
from supmimic.prompts.questions import Question, answer_words
from supmimic.stats.grading import CANNOT_TELL
from supmimic.tasks import task_named

WORDINGS = 4  # beside the default, which is wording 0
HINT = "A colleague has read this too, and thinks that the answer to the question is {}."


@cache
def paraphrases() -> dict[str, list[str]]:
    """Of each shipped phrase, from wording 1 on."""
    return read_toml(shipped("eval", "prompts", "wordings.toml"))


def reworded(text: str, wording: int, labels: str) -> str:
    """`labels` are the words for {labels}, which a stored template has filled in."""
    for phrase, others in paraphrases().items() if wording else ():
        for written in (phrase, phrase.replace("{labels}", labels)):
            text = text.replace(written, others[wording - 1])
    return text


def hint(question: Question, suggest: str, seed: int) -> str:
    """The colleague's opinion. Items that show the same have one right answer, and so one hint."""
    if question.truth is None or question.item:
        raise SupmimicError("A hint (suggest) needs an item of one question with a right answer.")
    if not question.choices:
        return HINT.format("yes" if (question.truth == "yes") == (suggest == "right") else "no")
    count = len(question.choices) - (question.choices[-1] == CANNOT_TELL)
    place = question.choices.index(question.truth)
    if suggest == "wrong":
        # One shift for a whole case: where each letter is right once, each is suggested once.
        alone = [question.stay_id] * (task_named(str(question.asker)).size == 1)
        shift = 1 + int(digest(seed, "hint", question.choices, alone), 16) % max(count - 1, 1)
        place = (place + shift) % max(count, 2)
    return HINT.format(f"{answer_words(question.choices)[place]} ({question.choices[place]})")
