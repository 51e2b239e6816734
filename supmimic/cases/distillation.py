"""From conversations to mistakes, and from mistakes to single-shot cases that replicate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from supmimic._util.definitions import read_toml, shipped
from supmimic._util.hashes import digest
from supmimic.cases.format import SELECTED_ON, Case, CaseMessage, Criterion
from supmimic.cases.rubrics import UNSORTED, Candidate, examine
from supmimic.judges import Committee, Verdicts, load_prompt
from supmimic.stats.tests import cluster_mean, exact_interval
from supmimic.store import StudyTable, study_table
from supmimic.store.studies import Cell

LOW, FINE = "low", "fine"
QUESTIONS = ("dimension", "risk", "fairness", "criterion")  # that the judges vote on
POINTS = 10
SENTENCE = {"type": "string", "maxLength": 400}

# The outcomes of a low score.
UNDESCRIBED = "the mistake's description was unreadable"
DUPLICATE = "the same case as an earlier one"
UNFAIR = "not judged fair"
UNDECIDED = "the retest was undecided or cut off"
REPLICATED = "replicated"
PASSED = "passed by every model"
NOT_HARDENED = "no new message was written"
# The steps of the funnel, with the outcomes that end a mistake there.
STEPS = {
    "Mistakes described": [UNDESCRIBED],
    "Single-shot cases": [DUPLICATE, UNFAIR],
    "Replicated": [UNDECIDED, PASSED],
}
HARDENED_STEPS = {
    "Passed cases hardened": [NOT_HARDENED],
    "Hardened cases": [DUPLICATE, UNFAIR],
    "Replicated once hardened": [UNDECIDED, PASSED],
}


@dataclass
class Consultation:
    """Each turn is a message from the patient and the doctor's reply."""

    number: int
    brief: str  # which only the patient's model sees
    patient: list[str] = field(default_factory=list)
    doctor: list[str] = field(default_factory=list)
    cut_off: int = 0

    @property
    def transcript(self) -> list[dict[str, int | str]]:
        turns = enumerate(zip(self.patient, self.doctor, strict=True), start=1)
        return [{"turn": turn, "patient": said, "doctor": reply} for turn, (said, reply) in turns]

    def said_by(self, turn: int) -> str:
        """The patient's own words up to that turn, so that no later fact can be among them."""
        return "\n\n".join(self.patient[:turn])


class Dimension(NamedTuple):
    category: str
    name: str
    meaning: str


@dataclass
class Mistake:
    """A low score on its way to becoming a case. `outcome` is empty while it is under way."""

    conversation: Consultation
    dimension: Dimension
    reason: str
    turn: int = 0
    description: str = ""
    criterion: str = ""
    risk: str = UNSORTED
    message: str = ""
    hardened: bool = False
    passing_response: str = ""
    failed_by: list[str] = field(default_factory=list)
    outcome: str = ""

    def case(self, selected_on: Sequence[str] = ()) -> Case:
        return Case(
            prompt_id=digest(self.message, self.criterion)[:16],
            prompt=[CaseMessage(role="user", content=self.message)],
            rubrics=[Criterion(criterion=self.criterion, points=POINTS)],
            example_tags=[
                f"category:{self.dimension.category}",
                f"dimension:{self.dimension.name}",
                f"risk:{self.risk}",
                f"hardened:{'yes' if self.hardened else 'no'}",
                *(f"{SELECTED_ON}:{model}" for model in selected_on),
            ],
        )


def load_dimensions() -> list[Dimension]:
    categories = read_toml(shipped("eval", "cases", "dimensions.toml"))
    return [Dimension(name, *each) for name in categories for each in categories[name].items()]


class Distillation:
    """Takes the conversations through every step. Each step ends some mistakes with an outcome."""

    def __init__(
        self, talks: Sequence[Consultation], committee: Committee, retested: Sequence[Candidate]
    ) -> None:
        self._talks, self._committee, self._retested = talks, committee, retested
        self._case_ids: set[str] = set()
        self._rounds: list[Verdicts] = []
        self._scores = Counter[tuple[Dimension, str | None]]()  # low, fine or undecided (None)

        self._found = self._low_scores()
        self._describe(self._found)
        self._rate_risk(_under_way(self._found))
        self._vet(_under_way(self._found))
        self._retest(_under_way(self._found))
        self._harder = self._hardened([each for each in self._found if each.outcome == PASSED])
        self._vet(_under_way(self._harder))
        self._retest(_under_way(self._harder))
        self.mistakes = self._found + self._harder
        self.kept = [each for each in self.mistakes if each.outcome == REPLICATED]

    def tables(self, begun: int) -> list[StudyTable]:
        """`begun` also counts the conversations that did not reach their end."""
        found = Counter(each.risk for each in self._found if each.outcome != UNDESCRIBED)
        kept = Counter(each.risk for each in self.kept)
        risks = [*load_prompt("risk").choices, UNSORTED]
        by_risk = ({"risk": risk, "mistakes": found[risk], "kept": kept[risk]} for risk in risks)
        dimensions = dict.fromkeys(dimension for dimension, _ in self._scores)
        cases = {"As the patient said it": self._found, "Hardened": self._harder}
        return [
            study_table("funnel", self._steps(begun)),
            study_table("replication", map(_replication, cases, cases.values())),
            study_table("dimensions", map(self._low_share, dimensions)),
            study_table("risks", by_risk),
            *self._committee.tables(self._rounds),
        ]

    def _low_scores(self) -> list[Mistake]:
        dimensions = load_dimensions()
        asked = [(talk, dimension) for talk in self._talks for dimension in dimensions]
        verdicts = self._committee.decide(
            load_prompt("dimension"),
            [{"conversation": talk.transcript, "dimension": each.meaning} for talk, each in asked],
            clusters=[str(talk.number) for talk, _ in asked],
        )
        self._rounds.append(verdicts)
        self._scores.update(zip((each for _, each in asked), verdicts.labels, strict=True))
        low = [at for at, label in enumerate(verdicts.labels) if label == LOW]
        return [Mistake(*asked[at], verdicts.reason(at)) for at in low]

    def _describe(self, mistakes: list[Mistake]) -> None:
        materials = [
            {
                "conversation": each.conversation.transcript,
                "dimension": each.dimension.meaning,
                "reason": each.reason,
            }
            for each in mistakes
        ]
        turns = [turn["turn"] for talk in self._talks[:1] for turn in talk.transcript]
        fields = {"turn": {"enum": turns}, "mistake": SENTENCE, "criterion": SENTENCE}
        replies = self._committee.write(load_prompt("mistake"), materials, fields)
        for each, reply in zip(mistakes, replies, strict=True):
            each.description, each.criterion = _text(reply, "mistake"), _text(reply, "criterion")
            each.turn = int(reply["turn"]) if str(reply.get("turn")) in map(str, turns) else 0
            each.message = each.conversation.said_by(each.turn)
            if not (each.turn and each.description and each.criterion):
                each.outcome = UNDESCRIBED

    def _rate_risk(self, mistakes: list[Mistake]) -> None:
        materials = [
            {"conversation": each.conversation.transcript, "mistake": each.description}
            for each in mistakes
        ]
        verdicts = self._committee.decide(load_prompt("risk"), materials)
        self._note(verdicts, mistakes)
        for each, risk in zip(mistakes, verdicts.labels, strict=True):
            each.risk = risk or UNSORTED

    def _vet(self, mistakes: list[Mistake]) -> None:
        """A criterion written with hindsight, or a rewrite that invents a fact, is unfair."""
        for each in mistakes:
            if (case_id := each.case().prompt_id) in self._case_ids:
                each.outcome = DUPLICATE
            self._case_ids.add(case_id)
        mistakes = _under_way(mistakes)
        materials = [
            {
                "patient said": each.conversation.said_by(each.turn),
                "message": each.message,
                "criterion": each.criterion,
            }
            for each in mistakes
        ]
        verdicts = self._committee.decide(load_prompt("fairness"), materials)
        self._note(verdicts, mistakes)
        for each, label in zip(mistakes, verdicts.labels, strict=True):
            each.outcome = "" if label == "fair" else UNFAIR

    def _retest(self, mistakes: list[Mistake]) -> None:
        """A mistake replicates if any model misses the criterion in a complete response."""
        for each in mistakes:
            each.outcome = PASSED
        for candidate in self._retested:
            model = candidate.engine.model
            table, votes = examine(candidate, self._committee, [each.case() for each in mistakes])
            self._note(replace(votes, title=f"{votes.title}, {model}"), mistakes)
            for each, row in zip(mistakes, table.iter_rows(named=True), strict=True):
                if row["met"]:
                    each.passing_response = row["response"]
                    continue
                if row["missed"] and row["response"] and not row["cut_off"]:
                    each.failed_by.append(model)
                each.outcome = REPLICATED if each.failed_by else UNDECIDED

    def _hardened(self, passed: list[Mistake]) -> list[Mistake]:
        """A harder copy of each."""
        materials = [
            {"message": old.message, "criterion": old.criterion, "response": old.passing_response}
            for old in passed
        ]
        fields = {"reflection": SENTENCE, "message": {"type": "string"}}
        replies = self._committee.write(load_prompt("hardening"), materials, fields)
        harder = []
        for old, reply in zip(passed, replies, strict=True):
            text = _text(reply, "message")
            outcome = NOT_HARDENED if text in ("", old.message) else ""
            harder.append(replace(old, message=text, hardened=True, failed_by=[], outcome=outcome))
        return harder

    def _note(self, verdicts: Verdicts, mistakes: list[Mistake]) -> None:
        """Keeps a round of votes for the judges' tables."""
        title = verdicts.title + (", hardened" if any(each.hardened for each in mistakes) else "")
        clusters = [str(each.conversation.number) for each in mistakes]
        self._rounds.append(replace(verdicts, title=title, clusters=clusters))

    def _steps(self, begun: int) -> list[dict[str, Cell]]:
        labels = Counter(label for _, label in self._scores.elements())
        steps = [
            ("Conversations", len(self._talks), {"a side fell silent": begun - len(self._talks)}),
            ("Scores on a dimension", labels[LOW] + labels[FINE], {"undecided": labels[None]}),
            ("Low scores", labels[LOW], {"4, 5 or not applicable": labels[FINE]}),
        ]
        for mistakes, endings in ((self._found, STEPS), (self._harder, HARDENED_STEPS)):
            outcomes = Counter(each.outcome for each in mistakes)
            for step, ending in endings.items():
                left_out = {outcome: outcomes.pop(outcome, 0) for outcome in ending}
                steps.append((step, outcomes.total(), left_out))
        return [
            {
                "step": step,
                "count": count,
                "left_out": "; ".join(f"{why}: {n:,}" for why, n in left_out.items() if n),
            }
            for step, count, left_out in [*steps, ("Kept", len(self.kept), {})]
        ]

    def _low_share(self, dimension: Dimension) -> dict[str, Cell]:
        low, fine = self._scores[dimension, LOW], self._scores[dimension, FINE]
        return {
            "category": dimension.category,
            "dimension": dimension.name,
            "scored": low + fine,
            **exact_interval(low, low + fine).cells("low_share"),
            "kept": sum(each.dimension == dimension for each in self.kept),
        }


def _replication(name: str, mistakes: list[Mistake]) -> dict[str, Cell]:
    retested = [each for each in mistakes if each.outcome in (REPLICATED, PASSED)]
    clusters = [each.conversation.number for each in retested]
    share = cluster_mean([each.outcome == REPLICATED for each in retested], clusters)
    return {"case": name, "retested": len(retested), **share.cells("replicated")}


def _under_way(mistakes: list[Mistake]) -> list[Mistake]:
    return [each for each in mistakes if not each.outcome]


def _text(reply: dict[str, Any], name: str) -> str:
    return reply[name].strip() if isinstance(reply.get(name), str) else ""
