import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import supmimic
from supmimic import SupmimicError
from supmimic.cli import app
from supmimic.experiments.grid import ExperimentFile
from tests.runs.ward import asked, oracle, write_ward
from tests.servers import serve

MANUAL = (Path(__file__).parents[2] / "docs/evaluate.md").read_text()
GRID = """
[[runs]]
model = ["toy/a", "toy/b", "baseline/coin"]
template = ["compact", "mine.toml"]
[[runs]]
model = "toy/a"
mode = "reason"
"""


def names(file):
    return [cell.name for cell in ExperimentFile(file).cells()]


@pytest.mark.slow
def test_each_model_is_loaded_once_and_alone(ward, write, events, reports):
    file = write(GRID)
    file.with_name("mine.toml").write_text('style = "sentences"')
    first = supmimic.run(file)
    assert events == ["load a", "free a", "load b", "free b"]
    assert {run.name: run.info.template.get("style") for run in first.runs} == {
        "toy-a-score": "table",
        "toy-a-score-mine": "sentences",
        "toy-b-score": "table",
        "toy-b-score-mine": "sentences",
        "baseline-coin-score": None,
        "toy-a-reason": "table",
    }
    assert first.table["answers"].to_list() == [48] * 6
    assert supmimic.run(file).table.equals(first.table)
    assert (events[4:], len(reports)) == (events[:4], 2)  # once more, to be checked


@pytest.mark.slow
def test_what_evaluate_began_is_resumed(ward, write, reports):
    with serve(oracle) as server:
        supmimic.evaluate(ward, "openai/m", base_url=server.url, limit=20)
        done = supmimic.run(write(f'model = "openai/m"\nbase-url = "{server.url}"'))
    assert (server.calls, done.runs[0].answers.height) == (48 + 16, 48)


@pytest.mark.slow
def test_a_mostly_invalid_run_is_marked(ward, write, reports):
    with serve(lambda body: oracle(body) if asked(body)[1] == 0 else "Hmm.") as server:
        done = supmimic.run(write(f'model = "openai/m"\nbase-url = "{server.url}"'))
    assert done.table["status"].to_list() == ["done, mostly invalid"]


@pytest.mark.slow
def test_a_failure_is_passed_and_told_and_the_report_written(ward, write, events, no_figures):
    file = write(
        'model = ["toy/absent", "toy/crashing", "toy/a"]\n[report]\nruns = ["toy-a*"]\n'
        'labels = {toy-a-score = "Ours", toy-absent-score = "Theirs"}'
    )
    result = CliRunner().invoke(app, ["run", str(file)], catch_exceptions=False)
    assert result.exit_code == 1
    assert "2 of 3 runs failed" in result.stdout
    assert "toy-absent-score failed: Cannot load absent." in result.stdout
    assert "toy-crashing-score failed: RuntimeError" in result.stdout
    assert "Bed:" not in result.output
    assert events == ["load crashing", "free crashing", "load a", "free a"]
    assert list(json.loads((ward.layout.report / "metrics.json").read_text())["runs"]) == ["Ours"]


@pytest.mark.slow
def test_after_an_edit_to_a_template_the_label_goes_to_the_new_run(ward, write, events, reports):
    file = write('model = "toy/a2.5"\ntemplate = "t.txt"\n[report.labels]\ntoy-a2.5-score-t = "A"')
    for question in ("Is it", "Has it"):
        file.with_name("t.txt").write_text(f"{{record}} {question} {{diagnosis}}?")
        (run,) = supmimic.run(file).runs
        assert question in run.info.template["score"]
        assert reports[-1]["labels"] == {run.name: "A"}
    assert re.fullmatch(r"toy-a2.5-score-t-\w{6}", run.name)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ('model = "toy/b"\ntemplates = "paper"', "Did you mean template?"),
        ('model = "toy/b"\ntemplate = "findngs"', "Did you mean findings?"),
        ('model = "toy/b"\ntemplate = {hyde = "ward"}', "Did you mean hide?"),
        ('model = "toy/b"\ntemplate = {hide = "lactat"}', "Did you mean lactate?"),
        ('model = "qwen2.5-7"', "Did you mean qwen2.5-7b?"),
        ('model = "vlm/Qwen/Qwen3-8B"', "Did you mean vllm/Qwen/Qwen3-8B?"),
        ('model = "Qwen/Qwen3-8B"', "/Qwen/Qwen3-8B?"),
        ('model = "baseline/forrest"', "Did you mean baseline/forest?"),
        ('model = "coin"', "Did you mean baseline/coin?"),
        ('model = "toy/b"\nrepeats = 3', "need --mode reason"),
        ('model = "toy/b"\nitems = "hard"', "no hard set"),
        ('model = "toy/b"\nbench = "other"', "above the first heading"),
        ('model = "toy/b"\nname = "a/b"', "cannot be a name"),
        ("model = []", "empty list"),
        ('mode = "score"', "model: Field required"),
        (f'model = "toy/b"\nseed = {list(range(1000))}', "1,001 runs"),
        ('model = "toy/b"\n[reprot]', "Did you mean report?"),
        ('model = "toy/b"\n[report]\nruns = "toy-b-scor"', "Did you mean toy-b-score?"),
    ],
    ids=lambda text: text[-25:],
)
def test_a_mistake_is_refused_before_anything_runs(ward, write, events, text, hint):
    file = write(f'[[runs]]\nmodel = "toy/a"\n[[runs]]\n{text}')
    with pytest.raises(SupmimicError) as refusal:
        supmimic.run(file)
    assert hint in str(refusal.value)
    assert str(refusal.value).startswith(str(file))
    assert (events, ward.layout.runs.exists()) == ([], False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('model = ["hf/ann/m", "hf/bob/m"]', ["hf-m-score-ann", "hf-m-score-bob"]),
        (
            'model = ["hf/m", "hf/m"]\nlimit = [9, 20]',
            ["hf-m-score-limit-9", "hf-m-score-limit-20"],
        ),
        (
            'model = "hf/m"\noptions = [{}, {dtype = "half"}]',
            ["hf-m-score", "hf-m-score-dtype-half"],
        ),
        (
            'model = "hf/m"\nname = "Main"\nmode = ["score", "Reason"]',
            ["Main-score", "Main-reason"],
        ),
        (
            'model = "hf/m"\nmode = ["score", "reason"]\ntemperature = [0.2, 1]',
            ["hf-m-score", "hf-m-reason-temperature-0.2", "hf-m-reason-temperature-1.0"],
        ),
    ],
)
def test_names_tell_the_cells_apart(write, text, expected):
    assert names(write(text)) == expected


def test_paths_start_at_the_file_and_stay_out_of_names(write, tmp_path):
    file = write('model = ["hf/secret/m", "hf/./private/m", "hf/lab/on-hub"]')
    (file.parent / "secret/m").mkdir(parents=True)
    models = [cell.model.name for cell in ExperimentFile(file).cells()]
    assert models == [f"{tmp_path}/lab/secret/m", f"{tmp_path}/lab/private/m", "lab/on-hub"]
    assert len(set(names(file))) == 3
    assert not re.search("secret|private", " ".join(names(file)))


def test_the_manual_s_grid_has_the_manual_s_names(tmp_path):
    (file := tmp_path / "paper.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1])
    found = names(file)
    assert len(found) == 6
    assert all(f"`{name}`" in MANUAL for name in found[:2])


@pytest.mark.slow
def test_only_the_user_lifts_the_guard(tmp_path, write, events, reports, monkeypatch):
    write_ward(tmp_path / "lab/bench", data_class="restricted")
    monkeypatch.setattr(supmimic.engines.ENGINES["toy"], "in_process", False)
    for permission, flag in (("true", False), ("false", True)):
        file = write(f'model = ["baseline/coin", "toy/a"]\nallow_remote = {permission}')
        with pytest.raises(SupmimicError, match="Refused to send restricted"):
            supmimic.run(file, allow_remote=flag)
    assert events == []
    assert supmimic.run(write('model = "toy/a"'), allow_remote=True).runs[0].info.allow_remote


@pytest.mark.slow
def test_code_is_announced_and_on_restricted_data_needs_trust(
    ward, tmp_path, write, events, reports, capsys
):
    write_ward(tmp_path / "lab/restricted", data_class="restricted")
    for text in (
        'model = "hf/./m"\noptions = {trust-remote-code = "True"}',
        'model = "vllm/./m"\noptions = {worker_cls = "theirs.Worker"}',
    ):
        with pytest.raises(SupmimicError, match="--trust-code"):
            supmimic.run(write(text, "restricted"))
    text = 'model = "toy/a"\noptions = {plugin = "theirs", size = 3}'
    for bench, trust in (("bench", False), ("restricted", True)):
        supmimic.run(write(text, bench), trust_code=trust)
        said = capsys.readouterr().err
        assert said.index("the option plugin") < said.index("Asking toy/a")
        assert "option size" not in said


@pytest.mark.slow
def test_a_python_file_runs_only_once_it_is_trusted_and_announced(tmp_path, write, reports, capsys):
    write_ward(tmp_path / "lab/bench", data_class="restricted")
    file = write('model = "python/own.py:half"')
    file.with_name("own.py").write_text(
        "import sys\nprint('IMPORTED', file=sys.stderr)\nhalf = lambda asked: [0.5] * len(asked)"
    )
    for dry_run in (True, False):
        with pytest.raises(SupmimicError, match="--trust-code"):
            supmimic.run(file, dry_run=dry_run)
    assert "IMPORTED" not in capsys.readouterr().err
    (run,) = supmimic.run(file, trust_code=True).runs
    said = capsys.readouterr().err
    assert said.index("has code run") < said.index("IMPORTED")
    assert (run.name, run.answers.height) == ("python-own.py-half-score", 48)
    assert supmimic.run(file, trust_code=True, dry_run=True).table["to_ask"].to_list() == [0]
