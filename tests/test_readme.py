"""Runs the commands of the tutorial and the README with a scripted model, and checks the links."""

import json
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

import supmimic
from supmimic.cli import app
from supmimic.tasks import measures, ranking_metric
from tests.servers import scored, serve

REPOSITORY = Path(__file__).parents[1]
PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CHANGELOG.md",
    *sorted(REPOSITORY.glob("docs/*.md")),
]
SMALL = ["diagnoses.count=5", "diagnoses.min_positives=30", "pairs.per_task=2", "ranking.trees=10"]
SMALL += ["grid.per_diagnosis=3"]


def commands(program, page="README.md"):
    """Those in its blocks of shell code, and in its tables."""
    text = (REPOSITORY / page).read_text()
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    lines += re.findall(r"`(supmimic [^`]*)`", "".join(re.findall(r"^\|.*", text, re.MULTILINE)))
    split = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] for words in split if words[0] == program]


def model(body):
    """It ignores the record."""
    if body.get("logprobs"):
        return scored(0.2)
    answer = body["response_format"]["json_schema"]["schema"]["properties"].get("answer", {})
    return {"rationale": "So.", "answer": answer.get("enum", ["no"])[0], "probability": 0.6}


def follow(page, *, build=()):
    """What its commands print, where a server stands in for each model that needs weights."""
    printed = []
    with serve(model) as server:
        for words in commands("supmimic", page):
            asks = any(word.startswith(("hf/", "vllm/")) for word in words)
            if words[0] == "fetch-demo" or (asks and "likelihood" in words):
                continue  # these need a download, and have tests of their own
            if words[0] == "build":
                words += [f"--set={setting}" for setting in build]
            if asks:
                words = [re.sub("^(hf|vllm)/", "openai/", word) for word in words]
                words += ["--base-url", server.url]
            done = CliRunner().invoke(app, words, catch_exceptions=False)
            assert done.exit_code == 0, done.output
            printed.append(done.output)
    return printed


@pytest.mark.slow
def test_the_tutorial_ends_with_a_ranked_model(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    printed = follow("docs/tutorial.md", build=["ranking.trees=10", "pairs.per_task=2"])
    metrics = json.loads(Path("bench/report/metrics.json").read_text())
    assert metrics["ranked_by"] == "grid_order"
    assert metrics["status"]["forest"]["rank"] == 1 < metrics["status"]["tiny"]["rank"]
    assert metrics["runs"]["tiny"]["grid_order"]["value"] == 0.5  # it ignores the record
    assert any(re.search(r"forest +tiny", output) for output in printed)


@pytest.mark.slow
def test_each_goal_in_the_readme_has_its_headline(
    simulated_source, tmp_path, monkeypatch, no_figures
):
    monkeypatch.chdir(tmp_path)
    for source in ("mimic-iv-demo", "SOURCE"):
        Path(source).symlink_to(simulated_source)
    printed = follow("README.md", build=SMALL)
    goals = re.findall(r"`supmimic (.*)` \| `(\w+)` \| ([\d.]+) \|", PAGES[0].read_text())
    assert len(goals) > 5
    for command, metric, chance in goals:
        assert measures()[metric].chance == float(chance)
        if folder := re.search(r"--out (\w+)", command):
            assert ranking_metric(supmimic.open_benchmark(folder[1]).items) == metric
        else:
            assert any(f"\n{metric} " in output for output in printed)


def test_each_make_target_sets_itself_up(tmp_path):
    assert commands("make") == [["demo"], ["test"]]
    for [target] in commands("make"):
        dry_run = ["make", "--dry-run", target, f"VENV={tmp_path}"]
        plan = subprocess.check_output(dry_run, cwd=REPOSITORY, text=True)
        assert re.search(r"-m venv.*pip install.*(supmimic demo|pytest)", plan, re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def exists(file, anchor):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        anchors = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
        return target.exists() and anchor in {"", *anchors}

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not exists(*link)] == []


def test_the_code_names_only_pages_that_exist():
    folders = "supmimic", "features", "pairs", "eval", "sql", "examples", "benchmarks", "tests"
    files = [f for folder in folders for f in REPOSITORY.glob(f"{folder}/**/*.*")]
    texts = [f.read_text() for f in files if f.suffix in (".py", ".toml", ".sql")]
    named = {name for text in texts for name in re.findall(r"docs/[\w-]+\.md", text)}
    assert [name for name in named if not (REPOSITORY / name).exists()] == []


def test_the_page_of_commands_is_current():
    page = runpy.run_path(str(REPOSITORY / "docs/write_commands.py"))["page"]
    assert (REPOSITORY / "docs/commands.md").read_text(encoding="utf-8") == page()
