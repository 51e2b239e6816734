"""The Workup task: what each turn shows, planted models scored by hand, and its baselines."""

import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import RandomForestClassifier

import supmimic
from supmimic.dictionary import shipped_columns
from supmimic.mining.partial_forest import PartialForest
from supmimic.prompts import Prompter, questions_of
from supmimic.prompts.templates import load_template
from supmimic.runs.scores import score
from supmimic.store import open_benchmark
from supmimic.studies.mistakes.evidence import Evidence
from supmimic.tasks import items_of
from supmimic.tasks.workup import SUPPORT, WORKUP, menu
from tests.engines.checkpoints import save_checkpoint
from tests.planted import workup as planted
from tests.planted.workup import BLOOD, CHEMISTRY, GROUPS, MENU, TOXICOLOGY, write_clinic
from tests.runs.ward import write_benchmark
from tests.servers import prompt_of, serve

METRICS = ("acc_workup", "panels_workup", "workup_invalid")
BY_HAND = {
    "follows_the_rule": (1, (1 + 1 + 2 + 2) / 4, 0),
    "reads_only_creatinine": (2 / 4, 1, 0),  # kidneys, and migraine for the rest
    "stops_after_chemistry": (3 / 4, 1, 0),
    "decides_at_once": (1 / 4, 0, 0),
    "orders_everything": (1, 3, 0),
    "never_decides": (1 / 4, 1, 1),
    "guesses": (1 / 4, 0, 0),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return write_clinic(tmp_path_factory.mktemp("clinic"))


@pytest.fixture
def clinic(built, tmp_path):
    return open_benchmark(shutil.copytree(built.path, tmp_path / "bench"))


def ask(bench, name, **how):
    with serve(getattr(planted, name)) as server:
        return supmimic.evaluate(bench, f"openai/{name}", name=name, base_url=server.url, **how)


def metrics(run):
    found = score(run.items, run.answers)
    return tuple(found[name].value for name in METRICS)


def question_of(bench, stay=lambda stay: stay // 4 % 10):
    return next(q for q in questions_of(bench.items.filter(task="workup")) if stay(q.stay_id))


def turns(bench, orders, **template):
    prompter = Prompter(bench, load_template().model_copy(update=template))
    messages = prompter.conversation(question_of(bench), orders, orders)
    return [message["content"] for message in messages if message["role"] != "assistant"]


def test_its_cases_are_those_of_choice_and_it_needs_no_choice(built, tmp_path):
    def cases(items):
        return (
            items.group_by("pair_id", maintain_order=True).agg("stay_id", "target").drop("pair_id")
        )

    own = built.items.filter(task="workup")
    assert cases(own).equals(cases(built.items.filter(task="choice")))
    assert write_clinic(tmp_path, tasks="workup").items.equals(own)
    assert {tuple(each[4:]) for each in own["choices"]} == {(*MENU, "Cannot tell")}


def test_the_shipped_headings_fit_twenty_choices():
    names = menu(shipped_columns())
    assert len(names) == 15
    assert SUPPORT in names
    assert not {"Patient", "Vital signs", "Scores", "Ventilation", "Treatments"} & {*names}


def test_too_few_or_too_many_groups_are_refused(tmp_path):
    with pytest.raises(supmimic.SupmimicError, match=r"needs 2 to 15 panels .* have 1"):
        write_clinic(tmp_path, dict.fromkeys(GROUPS, "Labs"))
    names = [f"own_{at}" for at in range(16)]
    with pytest.raises(supmimic.SupmimicError, match="have 16"):
        menu(pl.DataFrame({"feature": names, "concept": names, "group": names}))


@pytest.mark.parametrize("style", ["table", "sentences", "json"])
def test_each_turn_shows_only_what_is_new_and_a_score_waits_for_its_inputs(built, style):
    names = ["Admission age", "Heart rate", "Creatinine", "Sodium", "Platelets", "Sofa"]
    _, *texts = turns(built, [CHEMISTRY, TOXICOLOGY, BLOOD], style=style)
    shown = [[name for name in names if name in text] for text in texts]
    assert shown == [names[:2], names[2:4], [], names[4:]]
    assert texts[2].startswith("Toxicology: not measured or not recorded.\n\n")
    assert [sum(order in text for order in MENU) for text in texts] == [3, 2, 1, 0]
    assert turns(built, [CHEMISTRY], style=style)[1:] == texts[:2]


@pytest.mark.parametrize("style", ["table", "json", "findings"])
def test_no_text_says_that_what_was_not_ordered_was_not_measured(built, style):
    text = " ".join(turns(built, [], style=style, hide=("sodium",) * (style == "json")))
    claims = [each for each in text.split(". ") if "is not listed" in each]
    assert [each.partition(",")[0] for each in claims] == ["Within the panels shown so far"]
    assert "The record lists" not in text


def test_a_hidden_panel_stays_hidden_with_what_rests_on_it(built):
    *_, chemistry, blood = turns(built, [CHEMISTRY, BLOOD], hide=("Chemistry",))
    assert chemistry.startswith("Chemistry: withheld from every record.\n\n")
    assert "Platelets" in blood
    assert "Sofa" not in blood


def test_paths_grow_with_the_panels_and_not_with_their_orders(built):
    [item] = items_of(built.items.filter(task="workup").head(1))
    orders = [f"Order: {at}" for at in range(15)]
    paths = WORKUP.paths(item._replace(choices=[*item.choices[:4], *orders, "Cannot tell"]))
    assert len(paths) == 15 + 16 * 5  # each order, and five ways to end each turn
    assert paths[tuple(orders)].text.endswith("No panel is left.")


def test_the_hash_covers_a_value_that_only_a_later_turn_shows(built, tmp_path):
    features = built.features.with_columns(pl.col("platelets") + 1)
    other = write_benchmark(tmp_path / "other", built.tables | {"features": features})
    question, prompters = question_of(built), [Prompter(built), Prompter(other)]
    first, second = (each.messages(question) for each in prompters)
    assert first == second
    assert len({each.question_hash(question, first) for each in prompters}) == 2


@pytest.mark.slow
def test_planted_models_are_scored_and_their_faults_named(clinic, no_figures):
    for name, expected in BY_HAND.items():
        tasks = "workup" if name == "never_decides" else None
        assert metrics(ask(clinic, name, tasks=tasks)) == pytest.approx(expected), name
    report = supmimic.report(clinic)
    faults = [each for each in report.findings if "than with the whole record" in each]
    assert {each.split(",")[0]: [n for n in BY_HAND if n in each] for each in faults} == {
        "Most workups end before any panel is ordered": ["decides_at_once"],
        "Where panels have to be ordered": ["stops_after_chemistry"],
    }
    assert any("never_decides" in each and "invalid" in each for each in report.findings)
    rows = report.table("workup_panels").filter(pl.col("run").str.contains("follows_the_rule"))
    assert rows["panel", "ordered", "ordered_first"].rows() == [
        ("Chemistry", 1, 1),
        ("Blood count", 0.5, 0),
        ("Toxicology", 0, 0),
    ]


@pytest.mark.slow
def test_mode_reason_in_shards_and_the_studies_of_it(clinic, tmp_path, capsys):
    for shard in ("0/2", "1/2"):
        run = ask(clinic, "reads_only_creatinine", mode="reason", tasks="workup", shard=shard)
    assert metrics(run) == pytest.approx(BY_HAND["reads_only_creatinine"])
    supmimic.mistakes(clinic)
    examined = pl.read_parquet(clinic.layout.study("mistakes") / "mistakes.parquet")
    assert examined.height == run.answers.height / 2
    rows = pl.read_ndjson(supmimic.export(clinic, "jsonl", tmp_path / "out") / "items.jsonl")
    assert {*rows["task"]} == {"choice"}
    assert "Left out: the task workup" in capsys.readouterr().err


def test_a_rationale_is_held_only_to_what_was_ordered(built, tmp_path):
    question = question_of(built, lambda stay: stay % 4 == 2)
    platelets = built.features.filter(stay_id=question.stay_id)["platelets"].item()
    ranged = built.columns.with_columns(normal_low=pl.when(feature="platelets").then(150.0))
    evidence = Evidence(write_benchmark(tmp_path / "ranged", built.tables | {"columns": ranged}))
    cited = f"Platelets are {platelets}."
    assert evidence.abnormal(question, [CHEMISTRY]) == []
    assert evidence.abnormal(question, [CHEMISTRY, BLOOD]) == ["platelets"]
    assert evidence.unsupported(question, cited, [CHEMISTRY]) == [str(platelets)]
    assert evidence.unsupported(question, cited, [CHEMISTRY, BLOOD]) == []


@pytest.mark.slow
def test_a_killed_run_asks_only_the_rest(clinic, monkeypatch):
    def script(body):
        if len(body["messages"]) > 4 and process.poll() is None:
            process.kill()
            process.wait()
        return planted.orders_everything(body)

    # Weights that are known by their hash are not asked again to tell which model they are.
    hashed = "supmimic.engines.server.ServerEngine.weights_hashed"
    monkeypatch.setattr(hashed, True)
    with serve(script) as server:
        call = (
            f"evaluate({str(clinic.path)!r}, 'openai/a', tasks='workup', base_url={server.url!r})"
        )
        code = f"import supmimic.engines.server; {hashed} = True; supmimic.{call}"
        process = subprocess.Popen([sys.executable, "-c", code])
        assert process.wait() < 0
        before = len(server.bodies)
        run = supmimic.evaluate(clinic, "openai/a", tasks="workup", base_url=server.url)
    assert {len(body["messages"]) for body in server.bodies[before:]} == {6, 8}  # turns 3 and 4
    assert metrics(run) == pytest.approx(BY_HAND["orders_everything"])


def test_a_dry_run_measures_the_last_turn(clinic, capsys):
    tokens = ask(clinic, "guesses", tasks="workup", dry_run=True).info.tokens
    assert "first turns only" in capsys.readouterr().err
    with serve(planted.orders_everything) as server:
        supmimic.evaluate(clinic, "openai/a", tasks="workup", base_url=server.url)
    longest = max(len(prompt_of(body)) for body in server.bodies)
    assert tokens["estimated_longest_prompt"] == pytest.approx(longest / 2, rel=0.05)


@pytest.mark.slow
def test_a_local_model_goes_through_every_turn(clinic, tmp_path):
    pytest.importorskip("transformers")
    # E is the first panel that is left, and then "Cannot tell".
    model = save_checkpoint(tmp_path / "model", {"<|assistant|>": {"E": 1}}, context=4096)
    run = supmimic.evaluate(clinic, model, tasks="workup", limit=4)
    assert run.answers["earlier_answers", "answer"].unique().rows() == [(MENU, "Cannot tell")]


@pytest.mark.slow
def test_baselines_order_nothing_everything_or_what_tells(clinic):
    def run(name):
        return supmimic.evaluate(clinic, f"baseline/{name}", tasks="workup")

    assert metrics(run("always-yes"))[:2] == (0.25, 0)
    assert metrics(run("always-no"))[:2] == pytest.approx((0.25, 3))
    accuracy, panels, *_ = metrics(run("order-nothing"))
    assert (accuracy < 0.45, panels) == (True, 0)  # the opening is noise
    everything, forest, wanted = run("order-all"), run("forest"), run("order-next")
    assert metrics(everything)[:2] == metrics(forest)[:2] == pytest.approx((1, 3))
    ours, theirs = (
        np.array(each.answers["probabilities"].to_list()) for each in (everything, forest)
    )
    assert ours == pytest.approx(theirs)
    accuracy, panels, *_ = metrics(wanted)
    assert accuracy > 0.75  # one panel cannot give more
    assert panels < 2
    assert TOXICOLOGY not in wanted.answers["earlier_answers"].list.first()


def test_a_forest_goes_both_ways_at_an_unknown_column_and_never_reads_it():
    # Yes needs both columns. One in four patients has the second.
    values = np.array([[a, b] for a in (0, 1) for b in (0, 0, 0, 1)], np.float32)
    fitted = RandomForestClassifier(3, bootstrap=False, max_features=None)
    forest = PartialForest(fitted.fit(values, values.all(axis=1)))
    known = np.array([[1, 1], [1, 0], [0, 1], [0, 0]], bool)
    for unknown in (0, 1, np.nan):
        p_yes, gains = forest.predict(np.where(known, 1.0, unknown), known)
        assert p_yes == pytest.approx([1, 1 / 4, 1 / 2, 1 / 8])
        # Gini impurity: 7/32 at the root, 1/8 after the second column, and there 1/2 or 0.
        assert gains == pytest.approx(np.array([[0, 0], [0, 3 / 32], [1 / 2, 0], [1 / 8, 3 / 32]]))
