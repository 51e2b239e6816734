import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import supmimic
from supmimic._util.definitions import shipped
from supmimic.errors import SupmimicError
from supmimic.prompts.views import VIEWS
from supmimic.store import load_run, load_runs
from tests.runs.ward import oracle, write_benchmark
from tests.servers import scored


@pytest.mark.slow
def test_after_a_kill_only_what_is_missing_is_asked(ward, server, evaluate, hashed):
    stuck, killed = threading.Event(), threading.Event()

    def hang_at_the_twentieth(body):
        if server.calls == 20:
            stuck.set()
            killed.wait(60)
        return oracle(body)

    server.script = hang_at_the_twentieth
    words = ["evaluate", ward.path, "--model", "openai/scripted", "--base-url", server.url]
    words += ["--name", "killed", "--option", "concurrency=1"]
    with subprocess.Popen([sys.executable, "-m", "supmimic", *words]) as process:
        assert stuck.wait(120)
        process.kill()
    killed.set()

    (run,) = load_runs(ward)
    assert run.partial
    assert 0 < run.answers.height < 20
    resumed = evaluate(name="killed")
    assert server.calls == 49
    assert resumed.answers.equals(evaluate(name="unbroken").answers)


def test_a_failing_server_costs_no_answer_and_gives_none(ward, server, evaluate):
    server.script = lambda body: oracle(body) if server.calls <= 10 else 500
    with pytest.raises(SupmimicError):
        evaluate(options={"concurrency": 1, "retries": 0})
    (run,) = load_runs(ward)
    assert (run.partial, run.answers.height) == (True, 10)
    assert "invalid" not in run.answers["answer"]

    server.script, server.calls = oracle, 0
    assert not evaluate().partial
    assert server.calls == 10 + 38  # the stored ones again, and the rest


def test_a_model_that_never_answers_leaves_no_run(ward, server, evaluate):
    server.script = lambda body: 401
    with pytest.raises(SupmimicError):
        evaluate()
    assert load_runs(ward) == []


def test_a_whole_run_of_hashed_weights_needs_no_model_cache_or_journal(
    ward, evaluate, monkeypatch, hashed
):
    first = evaluate()
    shutil.rmtree(ward.layout.cache, ignore_errors=True)
    shutil.rmtree(ward.layout.run(first.name) / "journal")
    monkeypatch.setattr("supmimic.engines.server.ServerEngine.start", None)
    again = evaluate()
    assert again.answers.equals(first.answers)
    assert again.info == first.info


def test_a_higher_limit_extends_a_run_and_a_lower_one_leaves_it(ward, server, evaluate, hashed):
    assert evaluate(limit=10).info.limit == 10
    assert evaluate(limit=30).answers.height == server.calls == 30
    assert evaluate(limit=10).answers.height == server.calls == 30
    whole = evaluate(limit=1000)
    assert (whole.info.limit, whole.answers.height, server.calls) == (None, 48, 48)
    assert not ward.layout.earlier_runs.exists()


def test_a_low_limit_keeps_the_answers_of_a_partial_run(ward, server, evaluate, hashed):
    partial = evaluate(shard="0/2")
    limited = evaluate(limit=10)
    assert (limited.partial, limited.info.limit, limited.items.height) == (True, None, 48)
    assert partial.answers.join(limited.answers, on="item_id", how="anti").is_empty()
    assert partial.answers.height < limited.answers.height == server.calls < 48
    assert not evaluate().partial
    assert server.calls == 48
    assert not ward.layout.earlier_runs.exists()


def test_fewer_repeats_keep_the_answers_of_the_others(ward, server, evaluate):
    server.script = lambda body: {"answer": "yes"}
    evaluate(mode="reason", temperature=1, repeats=3, limit=4)
    run = evaluate(mode="reason", temperature=1, limit=10)
    assert (run.answers.height, run.info.repeats, run.info.limit) == (4 * 3 + 6, 3, 10)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["answers.parquet", "items.parquet"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, 100)])
def test_damaged_tables_are_rebuilt_from_the_journal(ward, server, evaluate, file, harm):
    first = evaluate(limit=10)
    harm(ward.layout.run(first.name) / file)
    assert evaluate(limit=10).answers.equals(first.answers)
    assert load_run(ward, first.name).items.equals(first.items)
    assert server.calls == 10 + 10  # the journal's replies are checked
    assert len(list(ward.layout.earlier_runs.iterdir())) == 1


@pytest.mark.slow
def test_a_report_goes_on_past_what_is_damaged_and_names_it(ward, evaluate, no_figures):
    for name in ("cut", "gone", "unknown", "whole"):
        evaluate(name=name)
    os.truncate(ward.layout.run("cut") / "answers.parquet", 100)
    (ward.layout.run("gone") / "answers.parquet").unlink()
    os.truncate(ward.layout.run("unknown") / "run.json", 10)
    ward.layout.study("audit").mkdir(parents=True)
    (ward.layout.study("audit") / "study.json").write_text("{")
    report = supmimic.report(ward)
    assert set(report.metrics["run"]) == {"whole"}
    assert "cut, gone and unknown is left out: it cannot be read." in report.path.read_text()


def test_answers_without_their_run_json_are_kept(ward, evaluate):
    first = evaluate(name="mine", limit=10)
    (ward.layout.run("mine") / "run.json").unlink()
    evaluate(name="mine", limit=4)
    (kept,) = ward.layout.earlier_runs.glob("*/answers.parquet")
    assert pl.read_parquet(kept).equals(first.answers)


CHANGES = [
    ({"model": "openai/other"}, "another model"),
    ({"mode": "reason"}, "another mode"),
    ({"template": "paper"}, "another template"),
    ({"options": {"top_logprobs": 5}}, "other settings"),
]


@pytest.mark.parametrize(("change", "cause"), CHANGES)
def test_a_taken_name_is_refused_and_its_run_is_untouched(ward, server, evaluate, change, cause):
    first = evaluate(name="mine", limit=4)
    with pytest.raises(SupmimicError, match=cause):
        evaluate(name="mine", **change)
    assert server.calls == 4
    assert load_run(ward, "mine").answers.equals(first.answers)


def test_other_settings_get_a_default_name_of_their_own(server, evaluate):
    first = evaluate(limit=4)
    server.script = lambda body: scored(0.25)
    second = evaluate(limit=4, template="paper")

    assert second.name.startswith(f"{first.name}-")
    assert second.answers["p_yes"].to_list() == pytest.approx([0.25] * 4)
    assert evaluate(limit=6, template="paper").name == second.name
    server.script = oracle
    assert evaluate(limit=4).answers.equals(first.answers)


def test_another_name_asks_afresh_since_a_server_can_swap_its_model(server, evaluate):
    evaluate(name="before", limit=4)
    server.script = lambda body: scored(0.25)
    assert evaluate(name="after", limit=4).answers["p_yes"].to_list() == pytest.approx([0.25] * 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "change", "changed_prompts"),
    [
        ("features", pl.col("lactate") + (pl.col("stay_id") == 1003), 3),
        ("columns", pl.col("unit").replace("mmol/L", "mM"), 48),
    ],
)
def test_a_rebuild_keeps_the_old_run_and_asks_what_changed(
    ward, server, evaluate, table, change, changed_prompts, hashed
):
    old = evaluate()
    rebuilt = write_benchmark(
        ward.path, ward.tables | {table: ward.table(table).with_columns(change)}
    )
    assert rebuilt.fingerprint != ward.fingerprint
    assert load_runs(rebuilt) == []
    new = evaluate()

    assert server.calls == 48 + changed_prompts
    assert (new.name, new.partial) == (old.name, False)
    assert [run.info.fingerprint for run in load_runs(rebuilt)] == [rebuilt.fingerprint]
    (kept,) = ward.layout.earlier_runs.glob("*/answers.parquet")
    assert pl.read_parquet(kept).equals(old.answers)


def test_a_view_that_writes_another_record_is_asked_again(evaluate, server, monkeypatch):
    evaluate()
    table = VIEWS["table"]
    monkeypatch.setitem(VIEWS, "table", lambda *given: table(*given) + "\nEnd.")
    evaluate()
    assert server.calls == 96


def test_a_run_is_not_scored_against_a_later_build(ward, evaluate, capsys):
    evaluate(limit=4)
    rebuilt = write_benchmark(ward.path, ward.tables | {"items": ward.items.head(8)})
    assert load_runs(rebuilt) == []
    assert "earlier build" in capsys.readouterr().err


@pytest.mark.slow
def test_shards_at_once_give_the_answers_of_one_process(ward, server, evaluate, hashed):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: evaluate(name="array", shard=f"{index}/4"), range(4)))
    run = load_run(ward, "array")

    assert server.calls == run.info.tokens["reply"] == 48
    assert run.answers.equals(evaluate(name="single").answers)


def test_a_sharded_run_is_partial_until_its_last_shard(ward):
    runs = [supmimic.evaluate(ward, "baseline/coin", shard=f"{index}/3") for index in (2, 0, 0, 1)]
    assert [run.partial for run in runs] == [True, True, True, False]
    assert runs[-1].answers.equals(supmimic.evaluate(ward, "baseline/coin", name="one").answers)


@pytest.mark.slow
def test_the_slurm_script_runs_its_shard(ward):
    slurm = {"SLURM_ARRAY_TASK_ID": "1", "SLURM_ARRAY_TASK_COUNT": "2"}
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    script = shipped("eval", "slurm", "evaluate.sbatch")
    words = ["bash", script, ward.path, "baseline/coin", "--name", "array"]
    subprocess.run(words, env=os.environ | slurm | {"PATH": path}, check=True)
    expected = supmimic.evaluate(ward, "baseline/coin", shard="1/2")
    assert load_run(ward, "array").answers.equals(expected.answers)
