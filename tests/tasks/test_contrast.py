"""The contrast task, and what it shares with the counterfactual one: traps and fair cases."""

import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest

import supmimic
from supmimic.prompts import Prompter, questions_of
from supmimic.runs.scores import point_metrics
from supmimic.stats.grading import answer_at, grade
from supmimic.stats.thresholds import best_threshold, held_out_accuracy
from supmimic.store.edits import edited_rows, read_edits
from supmimic.studies.audit import one_column
from supmimic.tasks import Scored, item_table, ranking_metric
from supmimic.tasks.contrast import CONTRAST
from supmimic.tasks.counterfactual import COUNTERFACTUAL
from tests.planted import contrast as planted
from tests.tasks.rules import FIRST, Record, rule_for
from tests.tasks.test_counterfactual import assert_the_rule_is_right

BOTH = pytest.mark.parametrize("task", [CONTRAST, COUNTERFACTUAL], ids=lambda task: task.name)


@pytest.fixture(params=["simulated", pytest.param("eicu", marks=pytest.mark.slow)])
def built(request):
    return request.getfixturevalue(f"{request.param}_findings")


def prompts_of(bench, items):
    prompter = Prompter(bench)
    return [prompter.messages(each)[-1]["content"] for each in questions_of(items)]


def answers_of(items, beliefs):
    answers = items.select("item_id", repeat=0, p_yes=pl.Series(beliefs, dtype=pl.Float64))
    return answers.with_columns(answer=answer_at(pl.col("p_yes")))


def best_by_brute_force(columns, labels):
    best = 0
    for column in columns:
        known = ~np.isnan(column)
        for cut in {*column[known], -np.inf}:
            for missing in (False, True):
                share = (np.where(known, column > cut, missing) == labels).mean()
                best = max(best, share, 1 - share)
    return best


def test_its_order_ranks_the_runs_of_a_benchmark_of_findings():
    assert (
        ranking_metric(pl.DataFrame({"task": ["counterfactual", "contrast"]})) == "contrast_order"
    )


def test_a_rule_that_reads_the_prompt_is_always_right(built):
    items = built.items.filter(CONTRAST.asked)
    assert items["diagnosis_id"].n_unique() >= 16
    assert_the_rule_is_right(built, items)


def test_an_answer_that_ignores_the_question_or_the_record_scores_exactly_half(built):
    items = built.items.filter(CONTRAST.asked)
    halves = [prompt.rpartition("\n\n") for prompt in prompts_of(built, items)]
    for part in (0, 2):
        answers = answers_of(items, [planted.coin(each[part]) for each in halves])
        assert point_metrics(items, answers)["contrast_order"] == 0.5
        assert point_metrics(items, answers.with_columns(p_yes=None))["contrast_order"] == 0.5


def test_an_edit_trades_two_findings_and_each_is_real_as_often_as_edited(built):
    items = built.items.filter(CONTRAST.asked)
    for keys in ("pair_id", "role"), ("pair_id", "diagnosis_id"):
        assert set(items.group_by(keys).agg(pl.len(), pl.sum("label"))["len", "label"].rows()) == {
            (2, 1)
        }
    assert set(items.group_by("diagnosis_id", "role").agg(pl.mean("label"))["label"]) == {0.5}


@BOTH
def test_an_edit_names_its_donor_who_serves_at_most_three_times(built, task):
    records = built.items.filter(task.asked).unique(["pair_id", "role"])
    real = built.features.rows_by_key("stay_id", named=True, unique=True)
    uses = Counter()
    for stay_id, role, edits in records["stay_id", "role", "edits"].rows():
        values, donor = read_edits(edits)
        assert (donor is None) == (role == "original")
        assert donor != stay_id
        assert all(value is None or value == real[donor][name] for name, value in values.items())
        uses[donor] += donor is not None
    assert max(uses.values()) <= 3


@BOTH
def test_no_threshold_on_one_column_solves_a_finding_of_several_values(built, task):
    [table] = one_column.tables(built)
    rows = [row for row in table.rows if row["task"] == task.name]
    items = built.items.filter(task.asked)
    several = built.topics.filter(pl.col("values") > 1).join(items, "diagnosis_id", "semi")
    assert sorted(row["finding"] for row in rows) == sorted(several["diagnosis_id"])
    assert len(rows) >= 8
    assert all(row["on_other_cases"] <= row["with_hindsight"] <= 0.8 for row in rows)
    own = items.filter(diagnosis_id=rows[0]["finding"])
    values = (
        edited_rows(built.features, own).drop("stay_id", pl.selectors.string()).cast(pl.Float64)
    )
    best = best_by_brute_force(values.to_numpy().T, own["label"].to_numpy())
    assert rows[0]["with_hindsight"] == pytest.approx(best)


OWN = """
[own_anemia]
title = "a low hemoglobin and hematocrit"
source = "our laboratory"
criterion = [
    { concept = "hemoglobin", below = 12, yes = 10, no = 14 },
    { concept = "hematocrit", below = 36, yes = 33 },
]
suggests_yes = [{ concept = "heart_rate", above = 105 }]
suggests_no = [{ concept = "heart_rate", below = 72 }]
"""


def test_a_users_finding_that_one_column_solves_is_asked_and_the_audit_warns(
    simulated_findings, tmp_path
):
    (tmp_path / "own.toml").write_text(OWN)
    bench = simulated_findings
    settings = bench.settings.changed({"pairs.findings": tmp_path / "own.toml"})
    mined = COUNTERFACTUAL.mine_among(bench.features, bench.columns, settings)
    tables = bench.tables | {"subjects": mined.topics, "items": item_table(mined.items)}
    [table] = one_column.tables(supmimic.Benchmark(bench.path, bench.manifest, tables))
    assert [row["finding"] for row in table.rows if row["with_hindsight"] > 0.8] == [
        "finding:own_anemia"
    ]
    # So it is where too few other cases hide the column.
    [note] = one_column.notes([row | {"on_other_cases": 0.5} for row in table.rows])
    assert note.startswith("Warning")
    assert "own_anemia" in note


def test_the_best_threshold_is_that_of_brute_force_and_does_no_better_on_other_rows():
    random = np.random.default_rng(0)
    for _ in range(100):
        values, labels = random.choice([np.nan, 0, 1, 2, 5], (12, 3)), random.random(12) < 0.5
        best = best_threshold(values, labels)
        assert best.accuracy == pytest.approx(best_by_brute_force(values.T, labels))
        assert (best.says_yes(values) == labels).mean() == pytest.approx(best.accuracy)
        assert held_out_accuracy(values, labels, np.arange(12) // 2) <= best.accuracy


@BOTH
def test_each_trap_is_what_its_name_says(built, task):
    items, failing = built.items.filter(task.asked), {}
    for prompt, (topic, label, trap) in zip(
        prompts_of(built, items), items["diagnosis_id", "label", "trap"].rows(), strict=True
    ):
        if trap == "near miss":
            parts = rule_for(prompt)(Record(prompt, FIRST))
            assert (label, parts.count(False)) == (False, 1), prompt
            failing.setdefault(topic, set()).add(parts.index(False))
        elif trap == "later reading":
            assert (label, planted.reads_the_first_reading(prompt)) == (True, 0.1), prompt
    assert sum(len(parts) > 1 for parts in failing.values()) >= 2
    assert {"near miss", "uncorrected value", "later reading"} <= set(items["trap"])


@pytest.mark.slow
def test_the_eicu_demo_has_every_computed_finding(eicu_findings):
    computed = ["winters_formula", "delta_ratio", "kdigo_stage_3", "sofa_respiration"]
    computed += ["corrected_gap", "corrected_hyponatremia", "corrected_hypocalcemia"]
    for task in CONTRAST, COUNTERFACTUAL:
        items = eicu_findings.items.filter(task.asked)
        assert {f"finding:{name}" for name in computed} <= set(items["diagnosis_id"])
        for prompt in prompts_of(
            eicu_findings, items.filter(diagnosis_id="finding:sofa_respiration")
        ):
            assert not any(each in prompt for each in ("SOFA respiration", "PaO2/FiO2", "SOFA:"))


def test_the_search_runs_on_any_patients_and_shows_no_others(simulated_findings):
    bench = simulated_findings
    some = bench.features[::3]
    items = item_table(CONTRAST.mine_among(some, bench.columns, bench.settings).items)
    donors = {read_edits(edits)[1] for edits in items["edits"]} - {None}
    assert set() < donors | set(items["stay_id"]) <= set(some["stay_id"])


def test_a_template_that_hides_one_finding_of_a_case_drops_the_case(simulated_findings, tmp_path):
    (tmp_path / "hidden.toml").write_text('hide = ["potassium"]')
    items = simulated_findings.items.filter(CONTRAST.asked)
    kept = Prompter(simulated_findings, tmp_path / "hidden.toml").answerable(items)
    assert 0 < kept.height < items.height
    assert set(kept["pair_id"].unique_counts()) == {4}


@BOTH
def test_a_coin_or_a_bias_is_seldom_given_a_fault(simulated_findings, task):
    items, random = simulated_findings.items.filter(task.asked), np.random.default_rng(0)
    said = 0
    for lean in np.linspace(-0.5, 0.5, 40):
        [graded] = grade(items, answers_of(items, (random.random(items.height) + lean).clip(0, 1)))
        said += any(task.claims(Scored("coin", graded, {}, {})).values())
    assert said <= 1


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_the_report_names_each_planted_fault_and_no_other(eicu_findings, tmp_path):
    bench = supmimic.open_benchmark(shutil.copytree(eicu_findings.path, tmp_path / "bench"))
    items = bench.items.filter(pl.col("task") != "ba")
    prompts = prompts_of(bench, items)
    models = {
        "ruler": planted.follows_the_rule,
        "narrow": planted.ignores_the_second_value,
        "hasty": planted.reads_the_first_reading,
        "guesser": planted.coin,
    }
    for name, model in models.items():
        answers_of(items, list(map(model, prompts))).drop("repeat").write_csv(
            tmp_path / f"{name}.csv"
        )
        supmimic.import_answers(bench, tmp_path / f"{name}.csv")
    report = supmimic.report(bench)
    for task in "Contrast", "Counterfactual":
        said = [each for each in report.findings if each.startswith(f"In {task}, ")]
        named = [[name for name in models if name in each] for each in said]
        assert named == [["narrow"], ["hasty"]]
        assert "neglect" in said[0]
        assert "first reading" in said[1]

    def of(table, run):
        return report.table(table).filter(pl.col("run").str.starts_with(run))

    assert of("contrast", "ruler")["contrast_order"].item() == 1
    one, two, *_ = of("contrast_values", "narrow")["acc_contrast"]
    assert one == 1 > two
    later = of("contrast_traps", "hasty").filter(trap="later reading")
    assert later["acc_contrast"].item() == 0
