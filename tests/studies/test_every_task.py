"""A small benchmark with every task, through every command that takes one."""

import json
import statistics
from collections import Counter
from types import SimpleNamespace

import polars as pl
import pytest
from typer.testing import CliRunner

import supmimic
from supmimic.benchmark import variant
from supmimic.cli import app
from supmimic.engines import Reply
from supmimic.interop import harnesses
from supmimic.prompts import Prompter, questions_of
from supmimic.runs.evaluation import answer_items
from supmimic.runs.replies import read_score
from supmimic.runs.scores import point_metrics
from supmimic.tasks import TASKS, task_named
from tests.judges.scripts import by, verdict
from tests.servers import Completion, prompt_of, scored, serve
from tests.sources.ready_tables import build_from_tables
from tests.studies.review.reviewers import fill_workbook, long_text, sheet_rows, squeezed

pytestmark = pytest.mark.slow

NAMES = [task.name for task in TASKS]
SETTINGS = {
    "tasks": NAMES,
    "diagnoses.count": 14,
    "diagnoses.min_positives": 30,
    "ranking.trees": 4,
    "pairs.per_task": 2,
    "grid.per_diagnosis": 1,
}
PERFECT = ["balanced_score", "grid_order", "differential_order", "counterfactual_order"]
PERFECT += [task.case_accuracy for task in TASKS if not task.has_follow_ups]
FOLLOWED_UP = [task.case_accuracy for task in TASKS if task.has_follow_ups]  # in no export
CASE = pl.coalesce("pair_id", "item_id")
PATCH = "Read the record twice."


def right_reply(item):
    if item["choices"]:
        return "ABCD"[item["choices"].index(item["target"])]
    return "yes" if item["label"] else "no"


def with_prompts(bench, mode):
    prompter = Prompter(bench, mode=mode)
    prompts = [prompter.messages(shown)[-1]["content"] for shown in questions_of(bench.items)]
    items = bench.items.with_columns(prompt=pl.Series(prompts))
    return [{"choices": None} | item for item in items.to_dicts()]


@pytest.fixture(scope="module")
def bench(simulated_benchmark, tmp_path_factory):
    return build_from_tables(
        simulated_benchmark.tables,
        tmp_path_factory.mktemp("tasks") / "bench",
        protocol="reasoning",
        overrides=SETTINGS,
        data_class="simulated",
    )


@pytest.fixture(scope="module")
def served(bench):
    """`perfect` knows each prompt's label. The others get one item of each case wrong."""
    items = [item for mode in ("score", "reason") for item in with_prompts(bench, mode)]
    by_prompt = {item["prompt"]: item for item in items}
    materials = []

    def script(body):
        prompt = body["messages"][-1]["content"]
        if body["model"] == "judge":
            materials.append(json.loads(prompt))
            return verdict("other")
        item = by_prompt[prompt]
        if item["choices"]:
            letter = right_reply(item)
            reasoned = {"rationale": item["item_id"], "answer": letter, "probability": 0.9}
            return Completion(letter, {letter: 0.9}) if body.get("logprobs") else reasoned
        careless = body["model"] != "perfect" and PATCH not in prompt_of(body)
        fails = item.get("role") == "flipped" or (item["task"] == "comparison" and item["label"])
        says_yes = item["label"] != (careless and fails)
        if body.get("logprobs"):
            return scored(0.9 if says_yes else 0.1)
        numbers = "".join(prompt.split("\n\n")[:-1])  # all of the records, quoted
        answer = {"answer": "yes" if says_yes else "no", "probability": 0.9 if says_yes else 0.1}
        return {"rationale": f"{item['item_id']} {numbers}"} | answer

    with serve(script, keep_bodies=False) as server:
        yield SimpleNamespace(url=server.url, materials=materials, items=items, known=by_prompt)


def assert_perfect(items, answers, names=PERFECT):
    metrics = point_metrics(items, answers)
    assert {name: metrics[name] for name in names} == dict.fromkeys(names, 1)


@pytest.mark.parametrize("mode", ["score", "reason"])
def test_a_limit_and_then_shards_add_up_to_a_perfect_run(bench, served, mode):
    asking = {"name": f"perfect-{mode}", "mode": mode, "base_url": served.url, "tasks": NAMES}
    few = supmimic.evaluate(bench, "openai/perfect", limit=200, **asking)
    metrics = point_metrics(few.items, few.answers)
    assert (metrics["differential_order"], metrics["pdra_counterfactual"]) == (1, 1)
    assert few.items.equals(
        bench.items.filter(CASE.is_in(few.items.select(CASE).to_series().implode()))
    )
    for shard in ("0/2", "1/2"):
        run = supmimic.evaluate(bench, "openai/perfect", shard=shard, **asking)
    assert run.answers.height == bench.items.height
    assert_perfect(run.items, run.answers, PERFECT + FOLLOWED_UP)


@pytest.mark.parametrize("format", ["jsonl", "inspect"])
def test_answers_to_an_export_come_back_perfect(bench, served, tmp_path, format):
    out = supmimic.export(bench, format, tmp_path / "out")
    read = pl.read_ndjson if format == "jsonl" else pl.read_parquet
    options = {"infer_schema_length": None} if format == "jsonl" else {}
    rows = read(next(out.glob("items.*")), **options).to_dicts()
    truth = {item["prompt"]: right_reply(item) for item in served.items}
    words = [truth[row["prompt"]] for row in rows]
    if format == "inspect":
        readings = (
            read_score(Reply(word), choices=row["choices"])
            for word, row in zip(words, rows, strict=True)
        )
        metrics = harnesses.pair_metrics(list(map(harnesses.outcome, rows, readings)))
        assert {name: metrics[name] for name in PERFECT} == dict.fromkeys(PERFECT, 1)
    else:
        answers = pl.DataFrame({"item_id": [row["item_id"] for row in rows], "answer": words})
        answers.write_csv(tmp_path / f"{format}.csv")
        run = supmimic.import_answers(bench, tmp_path / f"{format}.csv", model="baseline/sheet")
        assert_perfect(run.items, run.answers)


def test_the_recipe_verifies_and_the_authors_layout_names_what_it_lacks(bench, tmp_path, capsys):
    assert supmimic.verify(bench, supmimic.export(bench, "recipe", tmp_path / "recipe")).same
    out = supmimic.export(bench, "authors", tmp_path / "authors")
    assert "Left out: the task counterfactual" in capsys.readouterr().err
    files = [file for task in TASKS[:4] for file in out.glob(f"*/{task.authors_file}")]
    written = sum(pl.read_csv(file).height for file in files)
    assert written == bench.items.filter(pl.col("task").is_in(NAMES[:4])).height


@pytest.fixture(scope="module")
def mistakes(bench, served):
    runs = ["careless", "hasty"]
    for name in runs:
        supmimic.evaluate(bench, f"openai/{name}", name=name, mode="reason", base_url=served.url)
    return supmimic.mistakes(
        bench, runs=runs, replicate_on=runs, judges="openai/judge", base_url=served.url
    )


def test_judges_and_evidence_see_what_the_model_saw(bench, served, mistakes):
    items = {item["item_id"]: item for item in served.items}  # the later, of mode reason
    judged = [items[material["rationale"].split()[0]] for material in served.materials]
    assert {item["task"] for item in judged} == {"comparison", "counterfactual"}
    for item, material in zip(judged, served.materials, strict=True):
        assert f"{material['record']}\n\n{material['question']}" == item["prompt"]
    for row in mistakes.table("evidence"):
        assert row["cites_unsupported_number"] == 0
    details = pl.read_parquet(bench.path / "studies/mistakes/mistakes.parquet")
    flipped_to_yes = details.filter(diagnosis_id="finding:hyperkalemia", label=True)
    assert flipped_to_yes["abnormal"].to_list() == [["potassium"]] * 2


def test_a_hard_set_keeps_whole_cases(bench, served, mistakes):
    run = supmimic.evaluate(
        bench, "openai/hasty", items="mistakes", base_url=served.url, dry_run=True
    )
    for task in ("comparison", "counterfactual"):
        kept, mined = (items.filter(task=task)["item_id"] for items in (run.items, bench.items))
        assert sorted(kept) == sorted(mined)
    assert run.items.filter(task="differential").is_empty()


def test_a_patch_mends_the_edited_records(bench, served, mistakes):
    supmimic.probe(bench, PATCH, run="careless", name="patched", base_url=served.url)
    outcomes = pl.read_parquet(bench.path / "studies/patched/outcomes.parquet")
    outcomes = outcomes.join(bench.items, on="item_id")
    assert set(outcomes.filter("unpatched_wrong")["task"]) == {"comparison", "counterfactual"}
    assert (outcomes["unpatched_wrong"] == outcomes["mode"].eq_missing("other")).all()
    assert not outcomes["patched_wrong"].any()


def test_a_reviewer_sees_the_prompt_and_each_patient_once(bench, served, tmp_path):
    worded = ["differential", "comparison", "counterfactual"]
    bench = bench.with_items(bench.items.filter(pl.col("task").is_in(worded)))
    _, sheet, _ = supmimic.review(bench, cases=24).files
    asked = (item for item in served.items if item["task"] in worded)  # others share prompts
    by_text = {squeezed(item["prompt"].replace("°", "deg")): item for item in asked}
    rows = sheet_rows(sheet)
    shown = [by_text[long_text(row, "record") + squeezed(row["question"])] for row in rows]
    assert {"comparison", "counterfactual"} <= {item["task"] for item in shown}
    patients = Counter(item[key] for item in shown for key in ("stay_id", "other_stay_id"))
    assert {count for stay, count in patients.items() if stay} == {1}
    assert not any(word in str(rows) for word in ("flipped", "misleading", "finding:"))
    words = ["yes" if item["label"] else "no" for item in shown]
    study = supmimic.review(bench, fill_workbook(sheet, tmp_path / "ann.xlsx", words)).study
    assert study.table("cases_agreement")[0]["agreement"] == 1
    assert {row["stratum"].split(",")[0] for row in study.table("cases_strata")} == set(worded)


@pytest.mark.usefixtures("no_figures")
def test_the_tasks_are_varied_as_lists(bench, served):
    for tasks in ("ba,differential", "counterfactual"):
        items = with_prompts(variant(bench, {"tasks": tasks}), "score")
        served.known.update({item["prompt"]: item for item in items})
    vary = "tasks=[ba,differential],counterfactual"
    model = ["--model", "openai/perfect", "--base-url", served.url]
    result = CliRunner().invoke(app, ["sweep", str(bench.path), "--vary", vary, *model])
    assert result.exit_code == 0, result.exception
    stored = json.loads((bench.path / "studies/sweep/study.json").read_text(encoding="utf-8"))
    crossed, edited = stored["tables"][0]["rows"]
    assert (crossed["tasks"], edited["tasks"]) == ("ba, differential", "counterfactual")
    assert (crossed["differential_order"], crossed["counterfactual_order"]) == (1, None)
    assert (edited["differential_order"], edited["counterfactual_order"]) == (None, 1)


@pytest.mark.usefixtures("no_figures")
def test_a_sweep_scores_the_forest_on_the_tasks_that_it_can_answer(bench):
    vary = {"tasks": [["ba", "counterfactual"]], "diagnoses.count": [15]}
    forest = supmimic.Model("baseline/forest")
    study = supmimic.sweep(bench, vary, model=forest, name="forest")
    [without], [wider] = map(study.table, vary)
    assert "acc_ba" in without
    assert "pdra_counterfactual" not in without
    built = variant(bench, {"diagnoses.count": 15})
    answers = answer_items(built, built.items.filter(task="ba"), forest, built.layout.journal)
    assert wider["acc_ba"] == pytest.approx(point_metrics(built.items, answers)["acc_ba"])


@pytest.fixture(scope="module")
def audit(bench):
    supmimic.evaluate(bench, "baseline/forest", name="forest")
    return supmimic.audit(bench, seeds=0)


def test_the_audit_finds_no_fault_and_no_score_without_the_question(audit):
    assert {row["found"] for row in audit.table("label_faults") if row["checked"]} == {0}
    *blind, forest = audit.table("blind_answers")
    assert len(blind) == 5
    for row in blind:
        for metric in ("balanced_score", "auc", "differential_order", "grid_order"):
            assert row[metric] == pytest.approx(0.5)
    order = by(audit, "models", "run")["forest"]["on_all_diagnoses"]
    assert forest["grid_order"] == pytest.approx(order)
    assert forest["counterfactual_order"] is None
    assert {row["task"] for row in audit.table("one_column")} == {"counterfactual", "contrast"}
    assert "counterfactual" not in {row["task"] for row in audit.table("severity")}


def test_blind_answers_read_both_patients_and_the_edits(bench, audit):
    rows = by(audit, "blind_answers", "answerer")
    age = dict(bench.attributes.select("stay_id", "age").rows())
    pairs = bench.items.filter(task="comparison", label=True)["stay_id", "other_stay_id"].rows()
    older = [(age[sick] > age[well]) + (age[sick] == age[well]) / 2 for sick, well in pairs]
    assert rows["Age"]["acc_comparison"] == pytest.approx(statistics.mean(older))
    assert rows["Age"]["counterfactual_order"] == 0.5  # no edit changes it
    assert rows["A forest that sees no question"]["counterfactual_order"] != 0.5


@pytest.mark.parametrize("task", ["counterfactual", "comparison", "differential"])
def test_one_task_alone_is_audited(simulated_benchmark, tmp_path, task):
    overrides = SETTINGS | {"tasks": task, "diagnoses.count": 3, "ranking.trees": 2}
    overrides |= {"diagnoses.needs_evidence": True}
    alone = build_from_tables(
        simulated_benchmark.tables, tmp_path / "b", overrides=overrides, data_class="simulated"
    )
    study = supmimic.audit(alone, seeds=0)
    assert "balanced_score" not in study.model_dump_json()
    headings = [measure.heading for measure in task_named(task).measures().values()]
    assert any(
        any(each in note for each in headings) and "ithout the question" in note
        for note in study.notes
    )
    faults = [note for note in study.notes if "label fault" in note]
    assert len(faults) == (task != "counterfactual")
    assert not any(note.startswith("Warning") for note in faults)


@pytest.mark.usefixtures("no_figures")
def test_the_report_shows_it_all(bench, audit, mistakes):
    supmimic.report(bench)
    page = (bench.layout.report / "index.html").read_text(encoding="utf-8")
    assert "Answers that ignore the question" in page
