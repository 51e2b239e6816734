"""`cases mine`: single-shot cases from the mistakes that a model makes in conversation."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from supmimic._util.definitions import Section, read_toml, shipped, validated
from supmimic._util.hashes import random_stream
from supmimic.cases.distillation import QUESTIONS, Consultation, Distillation, Mistake
from supmimic.cases.format import CASES, claimed, write_cases
from supmimic.cases.rubrics import RESPONSE_TOKENS, Candidate
from supmimic.engines import Model, final_text
from supmimic.errors import SupmimicError
from supmimic.judges import JUDGE_TOKENS, Committee, OneOrMore, load_prompt, study_models
from supmimic.reports import publishing_study
from supmimic.runs.asking import Asker, Conversation
from supmimic.runs.solvers import Sampling
from supmimic.store import Study, write_json
from supmimic.store.layout import JOURNAL
from supmimic.store.manifest import FORMAT_VERSION

RECORD = "mining.json"
PATIENT_TEMPERATURE = 0.8  # so that one brief gives many conversations
MAX_CONVERSATIONS = 100_000
MAX_TURNS = 50


class Patient(Section):
    concern: str
    private: str  # told only when asked


class Cast(Section):
    """eval/cases/patients.toml, with whatever a user's file replaces."""

    instructions: str
    doctor: str
    greeting: str
    manners: list[str] = Field(min_length=1)
    patients: list[Patient] = Field(min_length=1)


def cases_mine(
    count: int,
    out: str | Path,
    *,
    model: str | Model,
    judges: OneOrMore,
    patient: str | Model | None = None,
    retest: OneOrMore = (),
    turns: int = 3,
    seed: int = 0,
    patients: str | Path | None = None,
    max_tokens: int = RESPONSE_TOKENS,
    judge_tokens: int = JUDGE_TOKENS,
    base_url: str | None = None,
    allow_remote: bool = False,
    options: Mapping[str, Any] | None = None,
    judge_options: Mapping[str, Any] | None = None,
) -> Study:
    """Turn a model's mistakes in simulated conversations into cases.

    The model plays the doctor, and the cases go to cases.jsonl. The same command resumes.

    Args:
        count: How many conversations.
        out: The folder to write.
        model: The model under test: vllm/, hf/ or openai/, then a name.
        judges: The models that judge; several form a committee. For a server of its own, write
            openai/NAME@URL.
        patient: Plays the patient. Default: the first judge.
        retest: Keep the cases that one of these models fails. Default: the model under test.
        turns: Replies by the doctor in each conversation.
        seed: The same seed gives the same result.
        patients: A TOML file of your own patients.
        max_tokens: The most tokens of a response.
        judge_tokens: The most tokens of a judge's reply.
        base_url: The server of an openai/ model.
        allow_remote: Let restricted records go to another host.
        options: Options for the engine.
        judge_options: Options for the judges' engines.

    Returns:
        How many conversations passed each step, as a study.

    Example:
        >>> model = f"openai/example@{url}"
        >>> study = supmimic.cases_mine(1, "mined", model=model, judges=model, turns=1)
    """
    if not (1 <= count <= MAX_CONVERSATIONS and 1 <= turns <= MAX_TURNS):
        raise SupmimicError(
            f"Ask for 1 to {MAX_CONVERSATIONS:,} conversations, of 1 to {MAX_TURNS} turns."
        )
    out, ours = Path(out), shipped("eval", "cases", "patients.toml")
    cast = validated(Cast, read_toml(ours) | read_toml(Path(patients or ours)), patients or ours)
    reached = partial(study_models, base_url=base_url, allow_remote=allow_remote)
    panel = reached(judges, options=judge_options)
    [tested] = reached(model, options=options)
    retested = reached(retest, options=options) or [tested]
    # A user's own patients may be real ones.
    asker = Asker(out / JOURNAL, "restricted" if patients else "simulated")
    committee = Committee(asker, panel, max_tokens=judge_tokens)
    [player] = reached(patient or panel[0], options=judge_options)
    doctor = Candidate(asker, asker.open(tested), Sampling(max_tokens=max_tokens))
    actor = Candidate(asker, asker.open(player), Sampling(PATIENT_TEMPERATURE, max_tokens))
    engines = dict.fromkeys(map(asker.open, retested))
    selected_on = [engine.model for engine in engines]

    with claimed(out, "mine"), asker:
        committee.admit(*map(load_prompt, QUESTIONS))
        begun = [_talk(number, cast, actor, doctor, turns, seed) for number in range(1, count + 1)]
        talks = list(filter(None, asker.finish(begun, "Conversations:")))
        found = Distillation(talks, committee, [replace(doctor, engine=each) for each in engines])
        notes = [
            committee.note,
            f"The patients are simulated by {actor.engine.model}. Cases were selected for the "
            f"mistakes of {', '.join(selected_on)}, so they flatter every other model by "
            "comparison.",
        ]
        if cut_off := sum(talk.cut_off for talk in talks):
            notes.append(f"Messages that were cut off: {cut_off:,}. Raise --max-tokens.")
        title = f"Harvested cases: {doctor.engine.model}"
        study = Study(title=title, notes=notes, tables=found.tables(count), selected_on=selected_on)
        cases = [mistake.case(selected_on) for mistake in found.kept]
        record = {
            "format_version": FORMAT_VERSION,
            "allow_remote": any(each.allow_remote for each in [tested, player, *panel, *retested]),
            "conversations": [
                {"number": talk.number, "brief": talk.brief, "turns": talk.transcript}
                for talk in talks
            ],
            "mistakes": list(map(_stored, found.mistakes)),
        }
        with publishing_study(study, out) as draft:
            write_cases(draft / CASES, [c if patients else c.marked_synthetic() for c in cases])
            write_json(draft / RECORD, record)
    return study


def _talk(
    number: int, cast: Cast, actor: Candidate, doctor: Candidate, turns: int, seed: int
) -> Conversation[Consultation | None]:
    """None if a side falls silent."""
    random = random_stream(seed, "conversation", number)
    person = cast.patients[(number - 1) % len(cast.patients)]
    manner = cast.manners[random.integers(len(cast.manners))]
    brief = f"{cast.instructions}\n\n{person.concern} {manner}\n\nPrivate: {person.private}"
    talk, seed = Consultation(number, brief), int(random.integers(2**31))
    # The conversation as each side sees it, and that side's own messages.
    greeting = {"role": "user", "content": cast.greeting}
    sides = [
        (actor, [{"role": "system", "content": brief}, greeting], talk.patient),
        (doctor, [{"role": "system", "content": cast.doctor}], talk.doctor),
    ]
    for speaker, seen, said in sides * turns:
        reply = yield speaker.engine, replace(speaker.request(seen), seed=seed)
        if not (text := final_text(reply.text)):
            return None
        said.append(text)
        talk.cut_off += reply.cut_off
        for _, messages, _ in sides:
            messages.append({"role": "assistant" if messages is seen else "user", "content": text})
    return talk


def _stored(mistake: Mistake) -> dict[str, Any]:
    fields = {"fate" if name == "outcome" else name: each for name, each in vars(mistake).items()}
    category, name, _ = mistake.dimension
    number = mistake.conversation.number
    return fields | {"conversation": number, "category": category, "dimension": name}
