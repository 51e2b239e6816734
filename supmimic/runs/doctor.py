"""`doctor`: whether a source, this machine and a model are ready for a long job."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from supmimic.engines import Engine, Model, Request, open_engine
from supmimic.engines.python import PythonEngine
from supmimic.engines.registry import engine_class
from supmimic.engines.server import ServerEngine
from supmimic.errors import SupmimicError
from supmimic.prompts.templates import Mode, fill, load_template
from supmimic.prompts.views import ALL_LISTED, FIVE_VALUES
from supmimic.runs.doubts import LOW_MASS
from supmimic.runs.gpu import gpu_checks
from supmimic.runs.replies import REASON_SCHEMA, read_reason, read_score
from supmimic.sources.doctor import machine_checks
from supmimic.sources.source import Check

# Made up. FILLING brings a record to the length of a real one, about 1,300 tokens.
SICK = "Age: 71\nCreatinine: 2.1 5.8 2.1 5.8 3.9 mg/dL\nUrine output: 90 mL\nPotassium: 6.1 mEq/L"
WELL = "Age: 34\nCreatinine: 0.8 mg/dL\nUrine output: 2100 mL\nPotassium: 4.1 mEq/L"
FILLING = "".join(
    f"\nHeart rate in quarter hour {n}: {80 + n % 7} {84 + n % 5} 76 93 83.{n % 10} bpm"
    for n in range(1, 41)
)
DIAGNOSES = ("Acute kidney failure", "Hyperkalemia", "Fracture of femur")
REASON_TOKENS = 256
IMPATIENT = {"retries": 1, "timeout": 120}


def doctor(
    source: str | Path | None = None,
    *,
    out: str | Path = ".",
    verify: bool = False,
    overrides: Mapping[str, Any] | None = None,
    model: str | Model | None = None,
    base_url: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> list[Check]:
    """Check a source, the memory, the disk of `out`, the engines and the GPUs.

    `verify` also compares each table with PhysioNet's checksum, which reads it whole.
    `overrides` are those of `build`, such as a MEDS dataset's `features.mapping`.
    `model` is asked about a few made-up records, in both modes. Without it, no host is contacted.
    """
    if model is None and (base_url or options):
        raise SupmimicError("--base-url and --option need a --model to try.")
    checks = machine_checks(source, out=out, verify=verify, overrides=overrides)
    checks += gpu_checks()
    if model is not None:
        checks += _model_checks(Model.of(model, base_url=base_url, options=options))
    return checks


def _model_checks(model: Model) -> Iterator[Check]:
    try:
        if engine_class(model := model.expanded()) is ServerEngine:
            model = replace(model, options=IMPATIENT | dict(model.options))
        engine = open_engine(model, "simulated")
        if isinstance(engine, PythonEngine) and engine.is_classifier:
            yield Check("model", "note", "not tried: a classifier needs a benchmark to learn from")
            return
    except SupmimicError as error:
        yield Check("model", "problem", str(error))
        return
    try:
        open_engine(model, "restricted").close()
    except SupmimicError:
        yield Check("guard", "note", "restricted records would need --allow-remote to reach it")
    modes = {"score": _scoring} | (
        {} if isinstance(engine, PythonEngine) else {"reason": _reasoning}
    )
    problem = ""
    with engine:
        for mode, checks in modes.items():
            try:
                yield from checks(engine)
            except SupmimicError as error:
                yield Check(mode, "problem", "the same" if str(error) == problem else str(error))
                problem = str(error)


def _scoring(engine: Engine) -> Iterator[Check]:
    asked = [(SICK + FILLING, name) for name in DIAGNOSES] + [(WELL, DIAGNOSES[0])]
    requests = [_request("score", *question) for question in asked]
    engine.start(requests)
    replies = engine.answer(requests)
    readings = [read_score(reply, engine.options.min_mass) for reply in replies]
    masses = [reading.mass for reading in readings if reading.mass and reading.p_yes is not None]
    if len(masses) < len(readings):
        lacking = f"{len(readings) - len(masses)} of {len(readings)} replies"
        remedy = "Check the chat template, or use --mode reason."
        yield Check("score", "problem", f"{lacking} have no probability of yes or no. {remedy}")
        return
    sick, well = readings[0].p_yes, readings[-1].p_yes
    found = (
        f"yes and no have at least {min(masses):.0%} of the probability; p_yes of kidney failure "
        f"is {sick:.2f} at creatinine 5.8, and {well:.2f} at 0.8"
    )
    if min(masses) < LOW_MASS:
        yield Check("score", "note", f"{found}. That mass is low: prefer --mode reason.")
    elif any(reading.one_sided for reading in readings):
        yield Check("score", "note", f"{found}. An answer was missing: raise top_logprobs.")
    else:
        yield Check("score", "ok", found)

    record = replies[: len(DIAGNOSES)]
    cached, length = max((reply.cached_tokens, reply.prompt_tokens) for reply in record)
    if 2 * cached > length:
        yield Check("cache", "ok", f"a further question reused {cached:,} of {length:,} tokens")
    elif length:
        yield Check(
            "cache",
            "note",
            "no reuse of a record was reported, so each question may cost a whole one. vLLM's "
            "server reports it with --enable-prompt-tokens-details.",
        )


def _reasoning(engine: Engine) -> Iterator[Check]:
    requests = [_request("reason", record, DIAGNOSES[0]) for record in (SICK, WELL)]
    engine.start(requests)
    replies = engine.answer(requests)
    valid = sum(read_reason(reply).answer != "invalid" for reply in replies)
    held = "held" if engine.facts().decoding.get("constrained") else "not held"
    found = f"{valid} of {len(replies)} replies give an answer; they are {held} to the schema"
    if valid == len(replies):
        yield Check("reason", "ok", found)
    elif any(reply.cut_off for reply in replies):
        remedy = "If a run's do too, raise --max-tokens or the option thinking_tokens."
        yield Check("reason", "note", f"{found}. A reply outran {REASON_TOKENS} tokens. {remedy}")
    else:
        remedy = "Check the chat template, or use --mode score."
        yield Check("reason", "note" if valid else "problem", f"{found}. {remedy}")


def _request(mode: Mode, record: str, diagnosis: str) -> Request:
    template = load_template().described(f"{FIVE_VALUES} {ALL_LISTED}", "discharge diagnoses")
    values = {"record": record, "diagnosis": diagnosis, "hours": "24"}
    texts = {"system": template.system, "user": template.user(mode)}
    messages = [{"role": role, "content": fill(text, values)} for role, text in texts.items()]
    return Request(messages) if mode == "score" else Request(messages, REASON_TOKENS, REASON_SCHEMA)
