import re
import shutil

import numpy as np
import polars as pl
import pytest

import supmimic
from supmimic.benchmark import summary, variant
from supmimic.prompts import Prompter, questions_of
from supmimic.runs.scores import point_metrics
from supmimic.runs.subsets import limited
from supmimic.store.edits import read_edits
from tests.servers import prompt_of, scored, serve
from tests.tasks.conftest import QUICK
from tests.tasks.rules import HIGHEST, LOWEST, Findings, Record, shows

OWN = """
[Hypomagnesemia]
Title = "hypomagnesemia"
source = "our laboratory"
criterion = { concept = "Magnesium", below = 1.6, yes = 1.5, no = 1.9 }
suggests_yes = { concept = "potassium", below = 3.6 }
suggests_no = { concept = "potassium", above = 4.5 }
"""


@pytest.fixture
def simulated(simulated_findings):
    return simulated_findings


@pytest.fixture
def eicu(eicu_findings):
    return eicu_findings


@pytest.fixture(params=["simulated", pytest.param("eicu", marks=pytest.mark.slow)])
def built(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def copied(simulated, tmp_path):
    return shutil.copytree(simulated.path, tmp_path / "bench")


def asked(bench):
    return bench.items.filter(task="counterfactual")


def assert_the_rule_is_right(bench, items):
    for template, reader, statistics in ("compact", Record, 5), ("findings", Findings, 4):
        prompter = Prompter(bench, template)
        assert prompter.answerable(items).equals(items)
        for shown, label in zip(questions_of(items), items["label"], strict=True):
            prompt = prompter.messages(shown)[-1]["content"]
            assert {shows(prompt, each, reader) for each in range(statistics)} == {label}, prompt


def test_a_rule_that_reads_the_prompt_is_always_right_by_any_statistic(built):
    assert asked(built)["diagnosis_id"].n_unique() >= 18
    assert_the_rule_is_right(built, asked(built))


def test_any_pairing_of_the_pao2_and_fio2_on_show_gives_the_answer_of_their_ratio(built):
    items, prompter = asked(built).filter(diagnosis_id="finding:hypoxemia"), Prompter(built)
    assert items.height
    for shown, label in zip(questions_of(items), items["label"], strict=True):
        record = Record(prompter.records(shown), None)
        for pao2, fio2 in (LOWEST, HIGHEST), (HIGHEST, LOWEST):
            assert (100 * record("PaO2", pao2) / record("FiO2", fio2) <= 200) == label


def test_the_findings_view_lists_what_decides_in_one_way_whatever_the_answer(built):
    prompter, names = Prompter(built, "findings"), dict(built.columns["concept", "display"].rows())
    deciding = dict(built.table("subjects")["diagnosis_id", "concepts"].rows())
    for shown in questions_of(asked(built)):
        record = prompter.records(shown).replace("all zero", "norepinephrine 0")
        for concept in deciding[shown.diagnosis_id]:  # with no "high" or "low" before it
            assert re.search(rf"(^|, |: ){names[concept]} \d", record, re.I | re.M), record


def test_the_findings_view_is_under_half_of_the_table(built):
    table, findings = (
        sum(len(prompter.records(shown)) for shown in questions_of(asked(built)))
        for prompter in (Prompter(built), Prompter(built, "findings"))
    )
    assert findings < table / 2


@pytest.mark.slow
def test_the_rule_is_right_on_the_findings_that_are_too_rare_for_those_cohorts(simulated, copied):
    drawn = {
        "glucose": [100, 260, 500],
        "bicarbonate": [10, 17, 20, 25],
        "ph": [7.1, 7.32, 7.4],
        "urine_ketones": [0, 2, 4],
        "insulin_rate": [0, 5],
        "platelets": [30, 70, 110, 250],
        "inr": [1, 1.4, 2.2],
        "d_dimer": [300, 2000, 9000],
    }
    random, features = np.random.default_rng(0), simulated.features
    for concept, values in drawn.items():
        column = random.choice(values, features.height).astype(float)
        names = simulated.columns.filter(concept=concept)["feature"]
        features = features.with_columns(pl.Series(name, column) for name in names)
    tables = simulated.tables | {"features": features}
    planted = variant(supmimic.Benchmark(copied, simulated.manifest, tables), {})
    rare = asked(planted).filter(
        pl.col("diagnosis_id").is_in(["finding:ketoacidosis", "finding:dic"])
    )
    assert rare["diagnosis_id"].n_unique() == 2, planted.skipped.rows()
    assert_the_rule_is_right(planted, rare)


def test_a_case_flips_once_and_half_of_each_findings_originals_are_yes(built):
    cases = asked(built).pivot("role", index=["diagnosis_id", "pair_id", "stay_id"], values="label")
    assert (cases["original"] != cases["flipped"]).all()
    assert (cases["original"] == cases["misleading"]).all()
    assert set(cases.group_by("diagnosis_id").agg(pl.mean("original"))["original"]) == {0.5}
    assert asked(built)["item_id"].n_unique() == 3 * cases.height


def test_originals_come_from_patients_already_asked_about(simulated):
    reused = pl.col("stay_id").is_in(simulated.items.filter(task="ba")["stay_id"].implode())
    originals = asked(simulated).filter(reused, role="original")
    assert originals.height > 0.15 * asked(simulated).height / 3  # they are 3% of the cohort


def test_a_panel_is_one_real_patients_and_what_derives_from_it_follows_or_goes(simulated):
    panel = simulated.columns.filter(
        pl.col("concept").is_in(["wbc", "hemoglobin", "platelets", "mcv", "sofa_coagulation"])
    )["feature"]
    real = {row["stay_id"]: row for row in simulated.features.iter_rows(named=True)}
    panels = {tuple(row[name] for name in panel) for row in real.values()}
    items = asked(simulated).filter(diagnosis_id="finding:thrombocytopenia")
    assert items.height == 12
    for stay_id, role, edits in items["stay_id", "role", "edits"].rows():
        record = real[stay_id] | read_edits(edits)[0]
        assert tuple(record[name] for name in panel) in panels
        assert (record["sofa"], record["sirs"]) == (None, None)
        changed = {name for name, value in record.items() if value != real[stay_id][name]}
        assert ("platelets_min" in changed) == (role == "flipped")
        assert ("inr_avg" in changed) == (role == "misleading")
        assert not changed & {"sodium_min", "admission_age", "oasis"}


@pytest.mark.slow
def test_topics_name_the_evidence(eicu):
    rows = eicu.table("subjects").rows_by_key("diagnosis_id", named=True, unique=True)
    gap = rows["finding:high_gap_acidosis"]
    assert (gap["concepts"], gap["values"]) == (["sodium", "chloride", "bicarbonate", "ph"], 4)
    assert "albumin" in gap["confounding_concepts"]
    assert rows["finding:creatinine_rise"]["values"] == 2
    assert (eicu.table("subjects")["values"] > 1).mean() >= 0.5


@pytest.mark.slow
def test_threads_and_the_order_of_rows_change_no_item(simulated, copied):
    shutil.rmtree(supmimic.open_benchmark(copied).layout.stages / "mining")
    tables = simulated.tables | {"features": simulated.features.reverse()}
    again = variant(supmimic.Benchmark(copied, simulated.manifest, tables), {}, threads=3)
    assert again.items.equals(simulated.items)


@pytest.mark.slow
def test_a_skipped_finding_is_named_also_when_the_stage_is_reused(eicu, data_folder):
    again = supmimic.build(data_folder("eicu-demo"), eicu.path, protocol="strict", overrides=QUICK)
    assert "mining" in again.manifest.reused
    assert "Skipped finding:ketoacidosis: no patient has urine_ketones" in summary(again)
    assert (
        again.skipped.filter(task="counterfactual").height + asked(again)["diagnosis_id"].n_unique()
        == 37
    )


@pytest.mark.slow
def test_another_unit_skips_the_finding_and_another_spelling_does_not(simulated, copied):
    units = {"hemoglobin": "g/L", "potassium": "mmol/L", "temperature": None}
    unit = pl.col("concept").replace_strict(units, default=pl.col("unit"))
    tables = simulated.tables | {"columns": simulated.columns.with_columns(unit=unit)}
    other = variant(supmimic.Benchmark(copied, simulated.manifest, tables), {})
    reasons = dict(other.skipped["diagnosis_id", "reason"].rows())
    assert reasons["finding:anemia"] == "hemoglobin is in g/L, and the finding needs g/dL"
    assert reasons["finding:fever"] == "temperature has no unit, and the finding needs °C"
    assert "finding:hypokalemia" in other.items["diagnosis_id"]


@pytest.mark.slow
def test_a_users_finding_is_asked_mined_again_when_it_changes_and_is_in_the_recipe(
    simulated_source, copied, tmp_path
):
    own = tmp_path / "own.toml"
    settings = QUICK | {"pairs.findings": own}
    own.write_text(OWN)
    supmimic.build(simulated_source, copied, protocol="strict", overrides=settings)
    own.write_text(OWN.replace('"hypomagnesemia"', '"a low magnesium"'))
    bench = supmimic.build(simulated_source, copied, protocol="strict", overrides=settings)
    assert bench.manifest.reused == ["extraction", "selection", "ranking"]
    item_id = bench.items.filter(diagnosis_id="finding:hypomagnesemia")["item_id"][0]
    assert "show a low magnesium, at any time?" in supmimic.show(bench, item_id)

    recipe = supmimic.export(bench, "recipe", tmp_path / "recipe")
    own.unlink()
    rebuilt = supmimic.build(simulated_source, copied, protocol=recipe / "protocol.toml")
    assert "mining" in rebuilt.manifest.reused
    assert supmimic.verify(rebuilt, recipe).same


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("yes = 1.5", "yes = 1.7", r"\[hypomagnesemia\].*`yes` must be below 1.6"),
        ("no = 1.9", "no = 1.55", "`no` must be 1.6 or above"),
        (", no = 1.9", "", "give `no` in at least one part"),
        ("below = 1.6, ", "", "either `above` or `below`"),
        ('"Magnesium"', '"magnesum"', "no concept 'magnesum'. Did you mean magnesium"),
        ("below = 1.6, ", "below = 1.6, times.sodium = 2, ", "sodium, which is not in `minus`"),
        ('concept = "Magnesium"', 'formula = "magnesium +"', "cannot be read"),
        ('concept = "Magnesium"', 'formula = "2 * magnesum"', "no concept 'magnesum'"),
        ('concept = "Magnesium"', 'formula = "total(magnesium)"', "shows no total"),
        ('concept = "Magnesium", ', "", "either `concept` or `formula`"),
        ("source =", "sauce =", "source: Field required; sauce: unknown name"),
        ("[Hypomagnesemia]", "", "'title' is no finding"),
        ("source =", 'leave_out = "magnesium"\nsource =', "needs magnesium, which its records"),
    ],
)
def test_a_faulty_finding_is_refused_by_name(simulated, tmp_path, old, new, message):
    (tmp_path / "own.toml").write_text(OWN.replace(old, new))
    with pytest.raises(supmimic.SupmimicError, match=f"own.toml.*{message}"):
        variant(simulated, {"pairs.findings": tmp_path / "own.toml"})


def test_metrics_by_hand():
    # The original's label, then p_yes on the original, the flipped and the misleading record.
    cases = [
        (True, 0.9, 0.1, 0.8),  # all right
        (True, 0.9, 0.7, 0.2),  # in order, but neither flips nor holds: trapped
        (False, 0.2, 0.6, 0.9),  # flips, and is trapped
        (False, 0.8, 0.8, 0.1),  # wrong at first, and a tie
        (False, 0.4, 0.3, 0.1),  # holds, and moves the wrong way
        (True, 0.6, None, 0.7),  # holds; in order, since an invalid answer lies midway
        (True, 0.9, 0.6, 0.9),  # holds, and is in order
    ]
    rows = pl.DataFrame(
        {
            "item_id": f"{role}{number}",
            "task": "counterfactual",
            "diagnosis_id": f"finding:{number % 2}",
            "stay_id": number,
            "pair_id": str(number),
            "role": role,
            "label": label != (role == "flipped"),
            "repeat": 0,
            "p_yes": p_yes,
            "answer": "invalid" if p_yes is None else "yes" if p_yes > 0.5 else "no",
        }
        for number, (label, *beliefs) in enumerate(cases)
        for role, p_yes in zip(["original", "flipped", "misleading"], beliefs, strict=True)
    )
    names = ["counterfactual_order", "counterfactual_flip", "counterfactual_hold", "trap_rate"]
    found = point_metrics(rows, rows)
    assert [found[name] for name in names] == pytest.approx([5.5 / 7, 2 / 7, 4 / 7, 2 / 6])
    assert found["pdra_counterfactual"] == pytest.approx(1 / 7)
    in_words = point_metrics(rows, rows.with_columns(p_yes=None))
    assert in_words["counterfactual_order"] == pytest.approx((3 + 4 / 2) / 7)


def test_a_limit_keeps_whole_cases_and_as_many_yeses_as_noes(simulated):
    originals = limited(asked(simulated), 60).filter(role="original")
    assert (originals.height, originals["label"].sum()) == (20, 10)


def reader(body):
    prompt = prompt_of(body)
    yes = "Does this record show" in prompt and shows(prompt)
    if "JSON" in prompt:
        return {"rationale": "By the rule.", "answer": "yes" if yes else "no", "probability": +yes}
    return scored(0.9 if yes else 0.1)


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_it_goes_through_both_modes_shards_baselines_exports_and_the_report(copied, tmp_path):
    with serve(reader) as server:
        model = supmimic.Model("openai/rule", base_url=server.url)
        supmimic.evaluate(copied, model, name="reason", mode="reason", limit=60)
        for shard in ("0/2", "1/2"):
            supmimic.evaluate(copied, model, name="score", shard=shard)
    supmimic.evaluate(copied, "baseline/always-yes", name="yes")
    assert supmimic.evaluate(copied, "baseline/forest").info.skipped_tasks == [
        "counterfactual",
        "contrast",
    ]
    out = supmimic.export(copied, "jsonl", tmp_path / "jsonl")
    exported = pl.read_ndjson(out / "items.jsonl").filter(task="counterfactual")
    answers = [("no", "yes")[shows(prompt)] for prompt in exported["prompt"]]
    exported.select("item_id", answer=pl.Series(answers)).write_csv(tmp_path / "imported.csv")
    supmimic.import_answers(copied, tmp_path / "imported.csv")

    report = supmimic.report(copied)
    names = ["counterfactual_order", "counterfactual_flip", "counterfactual_hold", "trap_rate"]
    rows = report.table("counterfactual").select("run", *names).rows()
    scores = {run.split()[0]: tuple(values) for run, *values in rows}  # less "(partial)"
    assert [scores[run] for run in ("score", "reason", "imported")] == [(1, 1, 1, 0)] * 3
    assert scores["yes"] == (0.5, 0, 0.5, 0)
    by_values = report.table("counterfactual_values").filter(run="yes")
    assert by_values["values"].to_list() == ["one", "two", "three or more"]
    by_finding = report.table("counterfactual_findings").filter(run="yes")
    assert by_finding.height == by_values["findings"].sum()
    assert set(by_finding["counterfactual_hold"]) == {0.5}
