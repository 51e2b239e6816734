"""A record that is shown panel by panel, as a model orders them."""

import re
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache

import polars as pl

from supmimic.prompts.questions import Question
from supmimic.prompts.scope import Scope
from supmimic.prompts.templates import ONE_DIAGNOSIS
from supmimic.tasks import Panels

# What a legend says of a whole record, and what is true of a part.
OF_A_PART = {
    r"(What|Anything else that) is not listed was": "A value that rests on several panels comes "
    "with the last of them. Within the panels shown so far, anything else that is not listed was",
    r"The record lists": "A panel that is shown lists",
    ONE_DIAGNOSIS: "",
}


@cache
def of_a_part(text: str) -> str:
    """A template's text that no longer says that what has not been ordered was not measured."""
    for claim, instead in OF_A_PART.items():
        text = re.sub(claim.replace(" ", r"\s+"), instead, text)
    return text


class Orders:
    """What orders show of the records of a scope, whose benchmark has these `columns`."""

    def __init__(self, scope: Scope, columns: pl.DataFrame) -> None:
        self._scope, self._columns = scope, columns
        self._behind = cache(self._concepts_behind)
        self._text = lru_cache(maxsize=1 << 16)(self._written)  # each turn repeats the earlier ones

    def hidden(self, question: Question, answers: Sequence[str]) -> frozenset[str]:
        """The concepts that still wait for an order after these answers."""
        return frozenset().union(*map(self._behind, question.unordered(answers)))

    def newly_shown(self, question: Question, answers: Sequence[str]) -> str:
        """What the last of these answers adds to the record. Without any, what it opens with."""
        whose, hidden = (question.stay_id, question.edits), self.hidden(question, answers)
        if not answers:
            every = frozenset(self._columns["concept"])
            return self._text(*whose, every - hidden, ()) or "Nothing is shown yet."
        new = self.hidden(question, answers[:-1]) - hidden
        return self._text(*whose, new, tuple(question.panels.get(answers[-1], ())))

    def _written(
        self, stay_id: int, edits: str | None, new: frozenset[str], ordered: tuple[str, ...]
    ) -> str:
        notes = []
        for heading in ordered:
            own = {each.concept for each in self._scope.groups.get(heading, ())}
            if not own:
                notes.append(f"{heading}: withheld from every record.")
            elif not own & new:
                notes.append(f"{heading}: it rests on panels that have not been ordered.")
            elif not self._scope.has_values(stay_id, edits, own & new):
                notes.append(f"{heading}: not measured or not recorded.")
        return "\n".join(filter(None, [*notes, self._scope.part(stay_id, edits, new)]))

    def _concepts_behind(self, heading: str) -> set[str]:
        return self._panels.with_derived(self._panels.concepts[heading])

    @cached_property
    def _panels(self) -> Panels:
        return Panels(self._columns)
