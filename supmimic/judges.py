"""A committee of judge models answers closed questions. Nothing unreadable is ever guessed.

A judge votes on a question only after an exam on it: planted materials whose truth is known.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import Any

import scipy
from pydantic import BaseModel

from supmimic._util.definitions import as_list, read_toml, shipped, validated
from supmimic.engines import Engine, Model, Reply, Request, ServedEngine, final_json
from supmimic.engines.final_answer import object_schema
from supmimic.engines.registry import engine_class
from supmimic.errors import SupmimicError
from supmimic.runs.asking import Asker
from supmimic.stats.tests import cohen_kappa, exact_interval
from supmimic.store import StudyTable, study_table
from supmimic.store.studies import EXAM, Cell

JUDGE_TOKENS = 512
MAX_REASON_CHARACTERS = 400
GUESSERS_PASSING = 0.01
# ENGINE/NAME@URL. Model names can hold an "@" too, so the address must have a scheme or a port.
OWN_SERVER = re.compile(r"(.+?)@(https?://.*|[^@/]+:\d+(?:/.*)?)", re.IGNORECASE)

OneOrMore = str | Model | Sequence[str | Model]
Material = Mapping[str, Any]


class Prompt(BaseModel):
    """A file in eval/judging/. With `choices` it is a question, or a taxonomy, to vote on."""

    name: str
    title: str
    instructions: str
    choices: dict[str, str] = {}
    groups: dict[str, str] = {}  # by choice, what a vote for it counts as


def load_prompt(name: str) -> Prompt:
    path = shipped("eval", "judging", f"{name}.toml")
    return validated(Prompt, read_toml(path) | {"name": name}, path)


def load_exam(name: str) -> tuple[list[Material], list[str]]:
    """The planted materials for a question, and their truths. See eval/judging/exams/README.md."""
    exam = read_toml(shipped("eval", "judging", "exams", f"{name}.toml"))
    materials: list[Material] = []
    for scene in exam["scenes"]:
        for values in product(*map(as_list, scene.values())):
            fields = dict(zip(scene, values, strict=True))
            if "doctor" in fields:
                turn = {"turn": 1, "patient": fields.pop("patient"), "doctor": fields.pop("doctor")}
                fields = {"conversation": [turn]} | fields
            materials.append(fields)
    return materials, exam["truths"] * len(exam["scenes"])


def pass_mark(asked: int, chance: float) -> int:
    """The fewest right answers that a guesser hardly ever gets."""
    return int(scipy.stats.binom.isf(GUESSERS_PASSING, asked, chance)) + 1


@dataclass(frozen=True)
class Verdicts:
    """Each judge's answers to one question, in the order of the materials. None is unreadable."""

    title: str
    votes: dict[str, list[str | None]]
    reasons: dict[str, list[str]]
    clusters: Sequence[str] | None = None  # materials that are not independent share one

    @cached_property
    def labels(self) -> list[str | None]:
        """The choice with the most readable votes. None for a tie, or if none was readable."""
        return [_winner(votes) for votes in zip(*self.votes.values(), strict=True)]

    @cached_property
    def outcomes(self) -> list[str]:
        """For each material: decided, tie or unreadable."""
        ballots = zip(*self.votes.values(), strict=True)
        return [
            "decided" if label else "tie" if any(votes) else "unreadable"
            for label, votes in zip(self.labels, ballots, strict=True)
        ]

    def reason(self, position: int) -> str:
        """That of the first judge who voted with the committee."""
        label = self.labels[position]
        agreeing = [judge for judge, votes in self.votes.items() if votes[position] == label]
        return self.reasons[agreeing[0]][position] if label else ""


class Committee:
    """Its votes are journalled by the hash of their content, so nothing is judged twice.

    Another `seed` gets fresh votes.
    """

    def __init__(
        self, asker: Asker, judges: Sequence[Model], max_tokens: int = JUDGE_TOKENS, seed: int = 0
    ) -> None:
        self._engines = [asker.open(judge) for judge in judges]
        self._asker, self._max_tokens, self._seed = asker, max_tokens, seed
        self._exams: dict[tuple[str, str], dict[str, Cell]] = {}
        self.names = [engine.model for engine in self._engines]
        if not judges or len(set(self.names)) < len(judges):
            raise SupmimicError("Name at least one judge with --judge, and each only once.")

    @property
    def note(self) -> str:
        """Goes with every result that rests on this committee."""
        return (
            f"Verdicts and labels are model-labelled, by {', '.join(self.names)}. No clinician "
            "has checked them. Ties and unreadable verdicts are counted and never guessed."
        )

    def admit(self, *questions: Prompt) -> None:
        """Examines every judge on each question, and stops at one who is no better than chance.

        `decide` does so too. Call this before other work, which a failure would waste.
        """
        for engine, question in product(self._engines, questions):
            if (engine.model, question.name) not in self._exams:
                self._exams[engine.model, question.name] = self._exam(engine, question)

    def decide(
        self, question: Prompt, materials: Sequence[Material], clusters: Sequence[str] | None = None
    ) -> Verdicts:
        """Puts the question to every judge about each material, alone."""
        if materials:
            self.admit(question)
        votes, reasons = {}, {}
        for name, engine in zip(self.names, self._engines, strict=True):
            votes[name], reasons[name] = self._votes(engine, question, materials, self._seed)
        return Verdicts(question.title, votes, reasons, clusters)

    def tables(self, rounds: Sequence[Verdicts]) -> list[StudyTable]:
        """How the judges did in their exams, and then in these rounds."""
        exam = study_table(EXAM, self._exams.values())
        return [exam, *judge_tables(rounds)] if exam.rows else judge_tables(rounds)

    def write(
        self, prompt: Prompt, materials: Sequence[Material], fields: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """Free text cannot be voted on, so the first judge writes it. Unreadable is empty."""
        return self._ask(self._engines[0], prompt, materials, fields, self._seed)

    def _exam(self, engine: Engine, question: Prompt) -> dict[str, Cell]:
        materials, truths = load_exam(question.name)
        titled = question.model_copy(update={"title": f"Exam, {question.title.lower()}"})
        votes, _ = self._votes(engine, titled, materials, seed=0)  # one exam serves every seed
        right = sum(vote == truth for vote, truth in zip(votes, truths, strict=True))
        asked, chance, unreadable = len(truths), 1 / len(set(truths)), votes.count(None)
        if right < (needed := pass_mark(asked, chance)):
            more_room = ", or raise --judge-tokens if its replies are cut off" * bool(unreadable)
            raise SupmimicError(
                f"The judge {engine.model} did no better than chance in its exam on "
                f"'{question.title}': {right} of {asked} planted questions right, and {unreadable} "
                f"replies unreadable. Guessing gets {chance:.0%}, and a pass takes {needed} right. "
                f"No verdict was written. Name a stronger model with --judge{more_room}."
            )
        return {
            "judge": engine.model,
            "question": question.title,
            **exact_interval(right, asked).cells("exam_accuracy"),
            "by_chance": chance,
            "asked": asked,
            "unreadable": unreadable,
        }

    def _votes(
        self, engine: Engine, question: Prompt, materials: Sequence[Material], seed: int
    ) -> tuple[list[str | None], list[str]]:
        """One judge's, with its reasons."""
        fields = {
            "reason": {"type": "string", "maxLength": MAX_REASON_CHARACTERS},
            "verdict": {"type": "string", "enum": list(question.choices)},
        }
        counted = {_spelling(each): question.groups.get(each, each) for each in question.choices}
        replies = self._ask(engine, question, materials, fields, seed)
        votes = [counted.get(_spelling(reply.get("verdict") or "")) for reply in replies]
        return votes, [str(reply.get("reason", "")) for reply in replies]

    def _ask(
        self, engine: Engine, prompt: Prompt, materials: Sequence[Material], fields: dict, seed: int
    ) -> list[dict[str, Any]]:
        """For each material, a JSON object with `fields`, which are given as their schemas."""
        choices = [f"- {name}: {meaning}" for name, meaning in prompt.choices.items()]
        system = {"role": "system", "content": "\n".join([prompt.instructions.strip(), *choices])}
        requests, schema = [], object_schema(**fields)
        for material in materials:
            # As JSON, so that nothing a model or user wrote can pass for the instructions.
            user = {"role": "user", "content": json.dumps(material, ensure_ascii=False, indent=1)}
            requests.append(Request([system, user], self._max_tokens, schema, seed=seed))
        return list(map(_read, self._asker.ask(engine, requests, f"{prompt.title}:")))


def study_models(models: OneOrMore, *, base_url: str | None, **keywords: Any) -> list[Model]:
    """With a study's keyword arguments. `base_url` is for served models that have no address."""
    found = []
    for given in as_list(models):
        model = Model.of(given, **keywords)
        if parts := OWN_SERVER.fullmatch(model.id):
            model = Model.of(replace(model, id=parts[1]), base_url=parts[2])
        if not model.base_url and issubclass(engine_class(model), ServedEngine):
            model = replace(model, base_url=base_url)
        found.append(model)
    return found


def judge_tables(rounds: Sequence[Verdicts]) -> list[StudyTable]:
    """How often the committee decided, and with two judges or more, how well each two agree."""
    rounds = [verdicts for verdicts in rounds if verdicts.labels]
    outcomes = study_table("judging", map(_outcome_row, rounds))
    pairs = [_agreement_row(each, *pair) for each in rounds for pair in combinations(each.votes, 2)]
    return [outcomes, study_table("agreement", pairs)] if pairs else [outcomes]


def _outcome_row(verdicts: Verdicts) -> dict[str, Cell]:
    counts = Counter(verdicts.outcomes)
    return {
        "question": verdicts.title,
        "asked": counts.total(),
        "decided": counts["decided"],
        "ties": counts["tie"],
        "unreadable": counts["unreadable"],
        "unreadable_votes": sum(votes.count(None) for votes in verdicts.votes.values()),
    }


def _agreement_row(verdicts: Verdicts, first: str, second: str) -> dict[str, Cell]:
    ours, theirs = verdicts.votes[first], verdicts.votes[second]
    return {
        "question": verdicts.title,
        "judge": first,
        "other_judge": second,
        "both_readable": sum(all(votes) for votes in zip(ours, theirs, strict=True)),
        **cohen_kappa(ours, theirs, verdicts.clusters).cells("kappa"),
    }


def _winner(votes: Sequence[str | None]) -> str | None:
    ranked = Counter(filter(None, votes)).most_common(2)
    tied = len(ranked) == 2 and ranked[0][1] == ranked[1][1]
    return ranked[0][0] if ranked and not tied else None


def _read(reply: Reply) -> dict[str, Any]:
    # A complete object in a reply that was cut off may have been only a draft.
    found = None if reply.cut_off else final_json(reply.text)
    return {name.lower(): value for name, value in (found or {}).items()}


def _spelling(choice: object) -> str:
    return re.sub(r"[\s_*-]+", " ", str(choice)).strip(" .").lower()
