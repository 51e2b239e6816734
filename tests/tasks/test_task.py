"""A task that is defined here alone goes through build, evaluate, report and export."""

import json
import re
import shutil

import polars as pl
import pytest

import supmimic
from supmimic.benchmark import variant
from supmimic.reports.results import Results
from supmimic.reports.tables import make_tables
from supmimic.tasks import TASKS, Item, Plot, Table, Task, Turn, edits_text, new_id, panels_of
from tests.servers import prompt_of, scored, serve

OVERRIDES = {"tasks": "ba, Older", "diagnoses.count": 3, "ranking.trees": 2}


class Older(Task):
    """Shows two patients, of whom the first is made 1 year old, and then 120."""

    name, label = "older", "Older"
    description = "Is the first patient the older one?"
    headline = "pdra_older"
    wording = dict.fromkeys(
        ("score", "reason"), "{record}\n\n{other_record}\n\nIs the first older?"
    )

    ages = (1, 120)

    def tables(self, benchmark, runs):
        table = self.score_table(runs, "Who is older", "")
        table.plots = [Plot("dots", panels_of("acc_older", "pdra_older", chance=0.5))]
        return [table]

    def claims(self, run):
        return {"Ages are read": run.scores["acc_older"].value == 1}

    def mine(self, anchor):
        first, second = anchor.draw(True, 2, self.name)
        case = new_id(self.name, anchor.id)
        return [
            Item(new_id(case, age), self.name, anchor.id, first, age > 1, case)._replace(
                other_stay_id=second, edits=edits_text({"admission_age": float(age)})
            )
            for age in self.ages
        ]


def reads_the_ages(body):
    ages = [float(age) for age in re.findall(r"^Age: ([\d.]+)", prompt_of(body), re.MULTILINE)]
    return scored(0.5 if len(ages) == 1 else 0.9 if ages[0] > ages[1] else 0.2)


@pytest.fixture(scope="module")
def built(simulated_source, tmp_path_factory):
    TASKS.append(Older())
    bench = supmimic.build(
        simulated_source, tmp_path_factory.mktemp("toy"), protocol="strict", overrides=OVERRIDES
    )
    with serve(reads_the_ages) as server:
        supmimic.evaluate(bench, "openai/reader", name="reader", base_url=server.url)
    yield bench
    TASKS.pop()


def test_named_like_a_shared_table_it_keeps_its_own_words(monkeypatch):
    monkeypatch.setattr(Older, "name", "course")
    table = Older().score_table([])
    assert (table.title, table.caption) == (Older.label, Older.description)


@pytest.mark.slow
def test_its_table_does_not_replace_a_shared_one_of_that_name(built, monkeypatch):
    own = Table(name="leaderboard", title="Own", rows=[{"run": "reader"}])
    monkeypatch.setattr(Older, "tables", lambda *_: [own])
    tables = make_tables(Results(built))
    assert (tables["leaderboard"].title, tables["older_leaderboard"].title) == (
        "Leaderboard",
        "Own",
    )


@pytest.mark.slow
def test_its_scores_are_right_at_every_threshold(built):
    assert built.items["task"].value_counts(sort=True).rows() == [("ba", 60), ("older", 6)]
    supmimic.evaluate(built, "baseline/always-yes", name="yes")
    forest = supmimic.evaluate(built, "baseline/forest", name="forest")
    assert (forest.info.skipped_tasks, forest.partial, forest.items.height) == (
        ["older"],
        False,
        60,
    )

    report = supmimic.report(built)
    own = report.table("older").select("run", "acc_older", "pdra_older").rows()
    assert own == [("reader", 1, 1), ("yes", 0.5, 0)]  # the forest cannot answer it
    curve = report.table("threshold_steps").filter(run="reader")
    perfect = curve.filter(pdra_older=1)["threshold"]
    assert (perfect.min(), perfect.max()) == pytest.approx((0.21, 0.9), abs=0.011)
    assert (
        json.loads((built.layout.report / "metrics.json").read_text())["ranked_by"] == "pdra_older"
    )
    assert Older.description in report.path.read_text()
    assert 'href="figures/older.pdf"' in report.path.read_text()
    assert "Ages are read for reader." in report.findings
    # Of the core it has only BA, so there is no pair to tabulate or draw.
    files = {path.stem for path in report.path.parent.glob("*/*")}
    assert "recall" in files
    assert not files & {"ddt_pairs", "degradation"}
    # The core tasks' metrics do not count it: the reader says yes to every single patient.
    assert report.metrics.filter(run="reader", metric="healthy_recall")["value"].item() == 0


@pytest.mark.slow
def test_an_export_shows_what_a_model_is_shown(built, tmp_path):
    out = supmimic.export(built, "parquet", tmp_path / "out", limit=4)
    rows = pl.read_parquet(out / "items.parquet").filter(task="older")
    assert sorted(rows["target"]) == ["no", "yes"]
    for item_id, prompt, target in rows["item_id", "prompt", "target"].rows():
        assert (
            re.findall(r"^Age: (\d+)", prompt, re.MULTILINE)[0] == {"no": "1", "yes": "120"}[target]
        )
        assert supmimic.show(built, item_id).endswith(prompt)


@pytest.mark.slow
def test_it_is_mined_again_when_it_has_changed(built, simulated_source, tmp_path, monkeypatch):
    monkeypatch.setattr(Older, "ages", (1, 99))
    copy = shutil.copytree(built.path, tmp_path / "bench")
    again = supmimic.build(simulated_source, copy, protocol="strict", overrides=OVERRIDES)
    shown = {json.loads(edits)["admission_age"] for edits in again.items["edits"].drop_nulls()}
    assert shown == {1, 99}
    assert "ranking" in again.manifest.reused


def test_an_unknown_task_is_refused_with_the_nearest_name(simulated_source, tmp_path):
    with pytest.raises(supmimic.SupmimicError, match=r"no task 'dtt'.*Did you mean d[cd]t"):
        supmimic.build(
            simulated_source,
            tmp_path / "bench",
            protocol="strict",
            overrides={"tasks": ["ba", "dtt"]},
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"label": "old"}, "none of its last"),
        ({"label": None}, "none of its last"),
        ({"choices": ["a", "b"]}, "none of its last"),
        ({"choices": [*"abcd"], "label": "a"}, "`chance`, such as 0.25"),
        ({"item_id": "same"}, "have one id"),
        ({"pair_id": None}, "the right `size`"),
        ({"pair_id": "same"}, "the right `size`"),
    ],
)
def test_items_that_would_give_a_wrong_score_are_refused(built, monkeypatch, changes, cause):
    mine = Older.mine
    monkeypatch.setattr(Older, "mine", lambda *of: [item._replace(**changes) for item in mine(*of)])
    with pytest.raises(supmimic.SupmimicError, match=cause):
        variant(built, {})


@pytest.mark.slow
@pytest.mark.parametrize(("label", "cause"), [("A", "none of its last"), ("a", "such as 0.25")])
def test_the_last_turn_decides_which_label_and_chance_fit(built, monkeypatch, label, cause):
    mine, turn = Older.mine, Turn("Which?", [*"abcd"])
    monkeypatch.setattr(Older, "mine", lambda *of: [e._replace(label=label) for e in mine(*of)])
    monkeypatch.setattr(Older, "follow_up", lambda _, item, said: None if said[1:] else turn)
    with pytest.raises(supmimic.SupmimicError, match=cause):
        variant(built, {})


@pytest.mark.slow
def test_an_id_of_another_task_is_refused(built, monkeypatch):
    mine, taken = Older.mine, iter(built.items.filter(task="ba")["item_id"].to_list())
    monkeypatch.setattr(
        Older, "mine", lambda *of: [item._replace(item_id=next(taken)) for item in mine(*of)]
    )
    with pytest.raises(supmimic.SupmimicError, match="have one id"):
        variant(built, {})


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_sweep_asks_each_row_its_own_items_though_their_ids_recur(built, monkeypatch):
    """The ids stay, and under another seed the old patient is the young one."""
    mine = Older.mine

    def swapped(self, anchor):
        items = mine(self, anchor)
        ids = [item.item_id for item in items][:: -1 if anchor.settings.seed else 1]
        return [item._replace(item_id=id) for item, id in zip(items, ids, strict=True)]

    monkeypatch.setattr(Older, "mine", swapped)
    with serve(reads_the_ages) as server:
        model = supmimic.Model("openai/reader", base_url=server.url)
        study = supmimic.sweep(built, {"seed": [0, 1]}, model=model)
    assert [row["pdra_older"] for row in study.table("seed")] == [1, 1]
