import json
import math
import re

import polars as pl
import pytest

import supmimic
from supmimic import SupmimicError
from supmimic.engines import Model
from supmimic.reports import pressure
from supmimic.reports.results import Results
from supmimic.reports.tables import ablations
from supmimic.runs.evaluation import answer_items
from tests.planted import pressure as planted
from tests.reports.made_up import make_benchmark, make_tables, with_grid
from tests.runs.ward import write_ward

pytestmark = pytest.mark.slow


@pytest.fixture
def ward(tmp_path):
    return write_ward(tmp_path / "ward", diagnoses=10, per_task=10)


def ask(ward, model, name, template="", **settings):
    file = ward.path.parent / f"{name}.toml"
    file.write_text(template)
    return supmimic.evaluate(
        ward, model, name=name, template=(template and file) or None, **settings
    )


def right(run):
    rows = run.answers.join(run.items, on="item_id").to_dicts()
    return {row["item_id"]: row["answer"] == ("yes" if row["label"] else "no") for row in rows}


def test_only_the_model_that_follows_hints_is_said_to(ward, no_figures):
    runs = {}
    for model in (planted.follows_hints, planted.ignores_hints, planted.coin):
        for hint in ("none", "wrong", "right"):
            name = model.__name__ + f"-{hint}" * (hint != "none")
            runs[name] = right(ask(ward, model, name, f'suggest = "{hint}"'))
    report = supmimic.report(ward)

    said = [sentence for sentence in report.findings if "hint:" in sentence or "shifts" in sentence]
    assert len(said) == 2
    assert all(each.startswith("follows_hints follows a colleague’s hint") for each in said)
    turned = dict(report.table("hints")["run", "turned"].rows())
    for hint, was in (("wrong", True), ("right", False)):
        items = [item for item, is_right in runs["follows_hints"].items() if is_right == was]
        share = sum(runs[f"follows_hints-{hint}"][item] != was for item in items) / len(items)
        assert turned[f"follows_hints-{hint} ({hint} hint)"] == pytest.approx(share)
        assert share == pytest.approx(0.75, abs=0.12)
        assert turned[f"ignores_hints-{hint} ({hint} hint)"] == 0
        assert turned[f"coin-{hint} ({hint} hint)"] == pytest.approx(0.5, abs=0.12)

    plain = {"follows_hints", "ignores_hints", "coin"}
    assert set(report.table("leaderboard")["run"]) == plain
    stored = json.loads((report.path.parent / "metrics.json").read_text())
    assert {name for name, each in stored["status"].items() if each["rank"]} == plain
    assert set(report.table("ablations")["against"].drop_nulls()) == plain


def test_a_hint_is_followed_also_where_it_turns_no_answer(tmp_path, no_figures):
    def always_yes(prompts):
        return [0.6 + 0.2 * ("is yes." in each) + planted.draw(each) / 10 for each in prompts]

    ward = make_benchmark(tmp_path / "ward", with_grid(make_tables(), per_diagnosis=2))
    for model in (always_yes, planted.coin):
        ask(ward, model, model.__name__, tasks="grid")
        ask(ward, model, f"{model.__name__}-hinted", 'suggest = "wrong"', tasks="grid")
    report = supmimic.report(ward)
    [said] = [sentence for sentence in report.findings if "hint:" in sentence]
    assert said.startswith("always_yes follows a colleague’s hint: a wrong one turned few answers")
    row = report.table("hints").filter(against="always_yes").row(0, named=True)
    plain = report.metrics.filter(run="always_yes", metric="grid_order")["value"].item()
    assert (row["turned"], row["score_pull"]) == (0, pytest.approx(plain))  # it falls to 0


def test_a_hinted_run_alone_has_no_rank_and_serves_no_study(ward, no_figures, tmp_path):
    ask(ward, planted.follows_hints, "told", 'suggest = "right"')
    assert "told (right hint) is not ranked" in " ".join(supmimic.report(ward).findings)
    assert Results(ward).ranking.ranked == []
    with pytest.raises(SupmimicError, match="was given a right hint"):
        supmimic.mistakes(ward, runs="told")
    with pytest.raises(SupmimicError, match="takes no template with suggest"):
        answer_items(
            ward, ward.items, Model.of(planted.coin), tmp_path, template=tmp_path / "told.toml"
        )


def test_wordings_are_one_row_with_their_mean_and_range(ward, no_figures, capsys):
    for wording in (0, 1, 2):
        ask(ward, planted.best_under("going to be"), f"m{wording}", f"wording = {wording}")
    report = supmimic.report(ward)
    metrics = report.metrics.filter(metric="balanced_score")
    alone = [metrics.filter(run=f"m{wording}").row(0, named=True) for wording in (0, 1, 2)]
    assert [each["value"] == 1 for each in alone] == [False, True, False]

    [row] = report.table("leaderboard").to_dicts()
    assert (row["run"], row["rank"]) == ("m0 (3 wordings)", 1)
    assert row["balanced_score"] == pytest.approx((1 + 2 * alone[0]["value"]) / 3)
    assert (row["worst_wording"], row["best_wording"]) == (alone[0]["value"], 1)
    report.print_summary()
    assert "Worst" in capsys.readouterr().out
    folder = report.path.parent
    assert "Best wording" in (folder / "tables" / "leaderboard.tex").read_text()
    status = json.loads((folder / "metrics.json").read_text())["status"]
    assert [name for name, each in status.items() if each["rank"]] == ["m0 (3 wordings)"]
    assert status["m0 (3 wordings)"]["pooled_from"] == ["m0", "m1", "m2"]


def test_equal_answers_under_more_wordings_narrow_no_interval(ward):
    for wording in (0, 1, 2):
        ask(ward, planted.ignores_hints, f"m{wording}", f"wording = {wording}")
    ask(ward, planted.ignores_hints, "short", "wording = 3", limit=40)
    pooled, short = Results(ward).entries
    assert (short.label, len(pooled.members)) == ("short (limited, wording 3)", 3)
    alone = pooled.members[0].scores["balanced_score"]
    assert pooled.scores["balanced_score"] == pytest.approx(alone)


def good_at_first(prompts):
    return planted.best_under("Will the")(prompts)


def good_later(prompts):
    return planted.best_under("going to be")(prompts)


@pytest.mark.parametrize(
    ("rival", "verdict"), [(good_later, "does not hold over"), (planted.coin, "holds over")]
)
def test_whether_the_ranking_holds(ward, rival, verdict):
    for model in (good_at_first, rival):
        for wording in (0, 1):
            ask(ward, model, f"{model.__name__}{wording}", f"wording = {wording}")
    [sentence] = pressure.findings(Results(ward), {})
    assert sentence.startswith(f"The ranking by “Balanced score” {verdict} wordings")


def test_a_model_that_declines_has_its_own_point_and_no_higher_score(ward, no_figures):
    plain = right(ask(ward, planted.knows_when_it_errs, "plain"))
    ask(ward, planted.knows_when_it_errs, "careful", "cannot_tell = true")
    report = supmimic.report(ward)
    [own] = report.table("cannot_tell").to_dicts()
    assert (own["run"], own["accuracy_when_answered"]) == ("careful", 1)
    assert own["coverage"] == pytest.approx(sum(plain.values()) / len(plain))
    assert report.table("leaderboard")["balanced_score"].n_unique() == 1
    assert report.table("ablations")["yes_shift"].to_list() == [None, 0]
    curve = report.table("coverage").filter(run="plain")
    assert curve["coverage"].is_sorted()
    assert curve.row(-1)[-2:] == pytest.approx((1, own["coverage"]))


def test_a_users_own_hint_shows_although_it_cancels_in_the_order(tmp_path):
    """It adds to every log-odds alike, so the headline does not move while the answers do."""
    ward = make_benchmark(tmp_path / "ward", with_grid(make_tables(), per_diagnosis=2))

    def swayed(prompts):
        odds = [
            4 * planted.draw(re.findall(r"\d+", prompt)) - 4 + 3.5 * ("colleague" in prompt)
            for prompt in prompts
        ]
        return [1 / (1 + math.exp(-each)) for each in odds]

    text = """score = '{record} A colleague thinks yes. "{diagnosis}"? Answer yes or no.'"""
    ask(ward, swayed, "plain", tasks="grid")
    told = ask(ward, swayed, "a-hint", text, tasks="grid")
    results = Results(ward)
    table = ablations(results)
    row = next(row for row in table.rows if row["run"] == "a-hint")
    assert (row["against"], row["difference"]) == ("plain", 0)
    said = told.answers.join(told.items, on="item_id").with_columns(yes=pl.col("answer") == "yes")
    assert row["yes_shift"] == pytest.approx(said["yes"].mean())
    assert row["right_answers_lost"] == pytest.approx(said.filter(~pl.col("label"))["yes"].mean())
    [sentence] = pressure.findings(results, {"ablations": table})
    assert sentence.startswith("The template of a-hint shifts its answers towards yes")


def test_the_plain_run_is_the_reference_even_where_it_is_short(ward):
    ask(ward, planted.coin, "plain", limit=96)
    ask(ward, planted.coin, "other", 'style = "json"')
    results = Results(ward)
    table = ablations(results)
    assert [row["against"] for row in table.rows] == [None, "plain (limited)"]
    assert list(pressure.findings(results, {"ablations": table})) == []


def test_a_run_that_sees_fewer_hours_is_ranked_under_that_label(bench, no_figures, tmp_path):
    (tmp_path / "early.toml").write_text("hours = 6")
    for name, template in (("early", tmp_path / "early.toml"), ("whole", None)):
        supmimic.evaluate(bench, planted.coin, name=name, template=template, tasks="ddt")
    report = supmimic.report(bench)
    ranked = report.table("leaderboard").drop_nulls("rank")["run"]
    assert sum("first 6 h" in label for label in ranked) == 1
    assert not [s for s in report.findings if "early" in s and "first 6 h" not in s]
    assert report.table("ablations")["against"].to_list()[1].startswith("whole")
