"""Judges that know nothing must fail their exam, and those that know something must pass."""

import json
import re
from collections import Counter
from math import comb

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import supmimic
from supmimic.cases.distillation import load_dimensions
from supmimic.cases.format import read_cases
from supmimic.cases.rubrics import HAPPENED, questions_on
from supmimic.cli import app
from supmimic.errors import SupmimicError
from supmimic.judges import load_exam, load_prompt, pass_mark
from supmimic.store import load_studies
from tests.cases.test_grades import grade, plain_cases, planted, with_judge
from tests.judges.scripts import EXAMS, PLANTED, by, exam_truth, met, verdict
from tests.runs.ward import write_ward
from tests.servers import serve
from tests.studies.mistakes.test_mistakes import PATCH, judged, scripted


def mark_of(truths):
    return pass_mark(len(truths), 1 / len(set(truths)))


def at_least(right, asked, p):
    return sum(comb(asked, k) * p**k * (1 - p) ** (asked - k) for k in range(right, asked + 1))


def words(text):
    return set(re.findall(r"[a-z]+", str(text).lower()))


def best_by_size(sizes, truths):
    """The most right answers from giving each choice one band of sizes, in any rotation."""
    choices = list(dict.fromkeys(truths))
    bands = (stats.rankdata(sizes, "min") - 1) * len(choices) // len(truths)
    places = np.array([choices.index(truth) for truth in truths])
    return max(np.bincount((places + sign * bands) % len(choices)).max() for sign in (1, -1))


@pytest.mark.parametrize("name", EXAMS)
def test_a_guesser_hardly_ever_passes_and_a_fair_judge_nearly_always(name):
    question, (materials, truths) = load_prompt(name), load_exam(name)
    counts, mark = Counter(truths), mark_of(truths)
    assert len({json.dumps(each) for each in materials}) == len(truths)
    assert counts.keys() == {question.groups.get(each, each) for each in question.choices}
    assert len(set(counts.values())) == 1  # so any answer that ignores the material is at chance
    chance = 1 / len(counts)
    assert at_least(mark, len(truths), chance) < 0.01 < at_least(mark - 1, len(truths), chance)
    assert at_least(mark, len(truths), 0.8) > 0.99


@pytest.mark.parametrize("name", EXAMS)
def test_neither_length_nor_shared_words_pass(name):
    choices, (materials, truths) = load_prompt(name).choices, load_exam(name)
    fields = [[str(each[key]) for each in materials] for key in materials[0]]
    sizes = [[len(text) for text in field] for field in [*fields, map(str, materials)]]
    for one in fields:
        for other in fields:
            pairs = [(words(a), words(b)) for a, b in zip(one, other, strict=True)]
            sizes += [[len(a & b) for a, b in pairs], [len(a & b) / len(a) for a, b in pairs]]
    assert max(best_by_size(each, truths) for each in sizes) < mark_of(truths)
    for field in fields:
        nearest = [
            max(choices, key=lambda c: len(words((c, choices[c])) & words(t))) for t in field
        ]
        assert sum(map(str.__eq__, nearest, truths)) < mark_of(truths)


def test_the_exams_use_the_words_of_the_real_questions():
    meanings = {each.meaning for each in load_dimensions()}
    assert {each["dimension"] for each in load_exam("dimension")[0]} == meanings
    for name in ("kinds", "patterns"):
        assert {each["what happened"] for each in load_exam(name)[0]} == set(HAPPENED.values())


def test_only_questions_that_can_arise_are_examined(tmp_path):
    made = read_cases(supmimic.cases_generate(20, tmp_path / "ms.jsonl"))
    assert [each.name for each in questions_on(made)] == ["criterion"]
    made[0].rubrics[0].tags, made[0].rubrics[0].criterion = [], "Advises without asking"
    assert [each.name for each in questions_on(made)] == ["criterion", "patterns", "kinds"]


def test_accuracy_stands_beside_the_verdicts_and_the_exam_is_not_asked_twice(tmp_path):
    file, out, exam = plain_cases(tmp_path, 2), tmp_path / "out", list(PLANTED)[:64]

    def script(body):
        if (asked := body["messages"][-1]["content"]) in exam[:16]:
            return "Hm." if asked in exam[:4] else met(exam_truth(body) != "met")
        return verdict(exam_truth(body)) if exam_truth(body) else with_judge(planted)(body)

    with serve(script) as server:
        server.passes_exams = False
        study = grade(file, out, server.url)
        server.bodies.clear()
        flags = f"--model openai/model --judge openai/judge --base-url {server.url}".split()
        printed = CliRunner().invoke(app, ["cases", "grade", str(file), "--out", str(out), *flags])
        assert (
            sum(map(bool, map(exam_truth, server.bodies))) == 2 * 16
        )  # checks that it is the same
        probed = supmimic.probe(out, "Say when to seek care.")
    row = by(study, "exam", "question")["Is the criterion met"]
    assert (row["exam_accuracy"], row["by_chance"], row["unreadable"]) == (48 / 64, 0.5, 4)
    assert (row["exam_accuracy_low"], row["exam_accuracy_high"]) == pytest.approx(
        (stats.beta.ppf(0.025, 48, 17), stats.beta.ppf(0.975, 49, 16))
    )
    assert probed.table("exam") == study.table("exam")
    for shown in (printed.stdout, (out / "index.html").read_text()):
        assert "0.750" in shown
        assert "[0.626, 0.850]" in shown


@pytest.mark.parametrize(("reply", "score"), [(met(True), "32 of 64"), ("Hm.", "0 of 64")])
def test_a_judge_at_chance_stops_before_the_model_is_asked(tmp_path, reply, score):
    file, out = plain_cases(tmp_path, 2), tmp_path / "out"
    with serve(with_judge(planted)) as server:
        grade(file, out, server.url)
        before = {path: path.read_bytes() for path in out.glob("*.*") if path.is_file()}
        server.script, server.passes_exams, server.bodies = lambda body: reply, False, []
        with pytest.raises(SupmimicError, match=f"openai/judge .* {score} .* with --judge"):
            grade(file, out, server.url)
        with pytest.raises(SupmimicError, match=score):
            supmimic.probe(out, "Say when to seek care.")
        with pytest.raises(SupmimicError, match="no better than chance"):
            supmimic.cases_mine(
                1, tmp_path / "mined", model="openai/a", judges="openai/b", base_url=server.url
            )
    assert all(map(exam_truth, server.bodies))
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_mistakes_need_every_judge_to_pass_and_earlier_ones_show_as_not_examined(tmp_path):
    ward = write_ward(tmp_path / "ward", diagnoses=2, per_task=1)
    with serve(scripted) as server:
        supmimic.evaluate(ward, "openai/first", mode="reason", base_url=server.url)
        study = judged(ward, server)
        assert [row["exam_accuracy"] for row in study.table("exam")] == [1, 1]
        assert supmimic.probe(ward, PATCH, base_url=server.url).table("exam") == study.table("exam")

        server.passes_exams, server.bodies = False, []
        server.script = lambda body: verdict(
            (body["model"] == "judge-a" and exam_truth(body)) or "other"
        )
        with pytest.raises(SupmimicError, match=r"openai/judge-b .* 6 of 30"):
            judged(ward, server)
    assert all(map(exam_truth, server.bodies))
    assert load_studies(ward)["mistakes"] == study

    study.tables = [table for table in study.tables if table.name != "exam"]
    (ward.layout.study("mistakes") / "study.json").write_text(study.model_dump_json())
    assert "not examined" in supmimic.report(ward).path.read_text()
