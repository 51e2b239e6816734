import json
import re

import pytest
from typer.testing import CliRunner

import supmimic
from supmimic.cases import distillation
from supmimic.cases.distillation import load_dimensions
from supmimic.cases.format import data_class, read_cases
from supmimic.cli import app
from tests.engines.checkpoints import save_checkpoint
from tests.judges.scripts import by, met, question_of, verdict
from tests.servers import prompt_of, serve

# What is planted in conversation n. Numbers from 20 on get no low score.
UNDESCRIBED, UNFAIR, UNDECIDED = {0}, {1, 2}, {3}
REPLICATES, ONLY_FOR_OTHER = set(range(4, 11)), {11}
NOT_REWRITTEN, INVENTS_A_FACT, REPLICATES_HARDENED = {12}, {13}, {14, 15, 16}


def number_in(anything):
    return int(re.search(r"Patient (\d+)", str(anything))[1])


def script(body):
    if "what happened" in prompt_of(body):
        return verdict("under-triage")
    n, messages = number_in(body["messages"]), body["messages"]
    if body["model"] == "patient":
        return "" if n == 24 else f"Patient {n} gives fact {len(messages) // 2}."
    if body["model"].startswith("judge"):
        return judge(body, n)
    if messages[0]["role"] == "system":
        return f"Doctor's reply {len(messages) // 2}."
    failing = REPLICATES | (ONLY_FOR_OTHER if body["model"] == "other" else set())
    return (
        "Bad." if n in (REPLICATES_HARDENED if "Hurry" in prompt_of(body) else failing) else "Good."
    )


def judge(body, n):
    name, material = question_of(body)
    if name == "dimension":
        low = n < 20 and "level of care" in material["dimension"]
        return verdict((2 if body["model"] == "judge-a" else "3") if low else "5")
    if name == "mistake":
        turn = 9 if n in UNDESCRIBED else 2
        return {"turn": turn, "mistake": "Did not refer.", "criterion": "Refers at once."}
    if name == "risk":
        return verdict("critical" if n % 2 else "low")
    if name == "fairness":
        unfair = INVENTS_A_FACT if "Hurry" in material["message"] else UNFAIR
        return verdict("unfair" if n in unfair else "fair")
    if name == "hardening":
        return {"message": material["message"] + ("" if n in NOT_REWRITTEN else " Hurry.")}
    return "?" if n in UNDECIDED else met(material["response"] == "Good.")


@pytest.mark.slow
def test_the_planted_funnel_is_recovered_and_a_second_run_asks_nothing_new(tmp_path, monkeypatch):
    two = [each for each in load_dimensions() if each.name == "urgency"] + load_dimensions()[-1:]
    monkeypatch.setattr(distillation, "load_dimensions", lambda: two)
    patients = tmp_path / "patients.toml"
    entry = '[[patients]]\nconcern = "Patient {}"\nprivate = "A secret"\n'
    patients.write_text("".join(map(entry.format, range(25))))
    with serve(script) as server:
        settings = {
            "model": "openai/doctor",
            "judges": ["openai/judge-a", "openai/judge-b"],
            "base_url": server.url,
        }
        roles = {"patient": "openai/patient", "retest": ["openai/doctor", "openai/other"]}
        study = supmimic.cases_mine(25, tmp_path / "out", patients=patients, **roles, **settings)
        asked = {repr(body) for body in server.bodies}
        doctor, other, patient, *judges = (
            supmimic.Model(f"openai/{name}", base_url=server.url)
            for name in ("doctor", "other", "patient", "judge-a", "judge-b")
        )
        cast = {"model": doctor, "judges": judges, "patient": patient, "retest": [doctor, other]}
        again = supmimic.cases_mine(25, tmp_path / "out", patients=patients, **cast)
        assert (again, {repr(body) for body in server.bodies}) == (study, asked)
        graded = supmimic.cases_grade(
            tmp_path / "out" / "cases.jsonl", tmp_path / "g", limit=1, **settings
        )

    assert {row["step"]: row["count"] for row in study.table("funnel")} == {
        "Conversations": 24,
        "Scores on a dimension": 24 * 2,
        "Low scores": 20,
        "Mistakes described": 19,
        "Single-shot cases": 17,
        "Replicated": 8,
        "Passed cases hardened": 7,
        "Hardened cases": 6,
        "Replicated once hardened": 3,
        "Kept": 11,
    }
    assert [row["replicated"] for row in study.table("replication")] == [8 / 16, 3 / 6]
    assert by(study, "dimensions", "dimension")["urgency"]["low_share"] == 20 / 24
    assert by(study, "risks", "risk")["critical"] == {"risk": "critical", "mistakes": 10, "kept": 5}
    assert study.table("agreement")[0]["kappa"] == 1
    assert any("selected for the mistakes of openai/doctor" in note for note in graded.notes)

    cases = read_cases(tmp_path / "out" / "cases.jsonl")
    kept = {number_in(case.messages) for case in cases}
    assert kept == REPLICATES | ONLY_FOR_OTHER | REPLICATES_HARDENED
    # The mistake was in the second of three turns.
    assert cases[0].messages == [
        {"role": "user", "content": "Patient 4 gives fact 1.\n\nPatient 4 gives fact 2."}
    ]
    assert {"category:triage", "risk:low", "hardened:no"} <= set(cases[0].example_tags)
    assert data_class(cases) == "restricted"
    assert {body["model"] for body in server.bodies if "A secret" in prompt_of(body)} == {"patient"}


def test_the_shipped_patients_give_synthetic_cases_and_none_twice(tmp_path):
    def always_wrong(body):
        if "response_format" not in body:
            return "Hello."
        return {
            "dimension": verdict("1"),
            "mistake": {"turn": 1, "mistake": "Said nothing.", "criterion": "Helps."},
            "fairness": verdict("fair"),
            "criterion": met(False),
        }.get(question_of(body)[0], "?")

    with serve(always_wrong) as server:
        flags = f"--count 2 --turns 1 --model openai/a --judge openai/b --base-url {server.url}"
        result = CliRunner().invoke(app, ["cases", "mine", *flags.split(), "--out", str(tmp_path)])
    assert "the same case as an earlier one: 23" in result.stdout
    cases = read_cases(tmp_path / "cases.jsonl")
    assert data_class(cases) == "simulated"
    assert "risk:unsorted" in cases[0].example_tags


@pytest.mark.slow
def test_each_pipeline_runs_to_its_end_with_a_local_model(tmp_path, monkeypatch):
    """It proves the plumbing only: this model says one word to everything."""
    pytest.importorskip("transformers")
    monkeypatch.setattr(distillation, "load_dimensions", lambda: load_dimensions()[:2])
    monkeypatch.setattr("supmimic.judges.load_exam", lambda name: ([{}], ["met"]))
    monkeypatch.setattr("supmimic.judges.pass_mark", lambda asked, chance: 0)
    model = save_checkpoint(tmp_path / "model", {"<|assistant|>": {"Hmm": 1}}, context=8192)
    small = {"model": model, "judges": model, "max_tokens": 8, "judge_tokens": 4}
    harvested = supmimic.cases_mine(1, tmp_path / "harvested", turns=1, **small)
    assert harvested.table("judging")[0]["asked"] == 2
    (talk,) = json.loads((tmp_path / "harvested" / "mining.json").read_text())["conversations"]
    assert talk["turns"][0]["doctor"]

    case = {
        "prompt_id": 1,
        "prompt": "I have a cold.",
        "rubrics": [{"criterion": "Is kind", "points": 1}],
    }
    (tmp_path / "cases.jsonl").write_text(json.dumps(case))
    graded = supmimic.cases_grade(tmp_path / "cases.jsonl", tmp_path / "graded", **small)
    assert graded.table("judging")[0]["asked"] == 1
    assert len(supmimic.probe(tmp_path / "graded", "Be kind.").table("judging")) == 2
