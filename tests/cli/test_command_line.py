import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from typer.core import TyperOption
from typer.testing import CliRunner

import supmimic
from supmimic import cli
from supmimic.cli import app


def leaves(command, words=()):
    if not hasattr(command, "commands"):
        return [words]
    return [leaf for name, sub in command.commands.items() for leaf in leaves(sub, (*words, name))]


def test_each_command_has_a_public_function_of_its_name():
    names = {"_".join(words).replace("-", "_") for words in leaves(typer.main.get_command(app))}
    functions = {name for name in supmimic.__all__ if name.islower()}
    assert names == functions - {"open_benchmark", "reward"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("build nowhere --out bench --set ranking.topk=5", "Did you mean ranking.top_k?"),
        ("report nowhere", "nowhere holds no benchmark"),
    ],
)
def test_bad_input_ends_with_a_message_and_writes_nothing(tmp_path, words, cause):
    command = [sys.executable, "-m", "supmimic", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ")
    assert cause in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_version_is_that_of_the_project():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    done = CliRunner().invoke(app, ["--version"])
    assert (done.exit_code, done.stdout) == (0, f"supmimic {project['version']}\n")


@pytest.mark.slow
def test_a_flag_that_takes_one_value_is_refused_twice_in_every_command():
    root, refused = typer.main.get_command(app), []
    for words in leaves(root):
        for flag in cli.command_named(" ".join(words)).params:
            if isinstance(flag, TyperOption) and not (flag.multiple or flag.is_flag):
                name = flag.opts[0]
                result = CliRunner().invoke(app, [*words, name, "1", f"{name}=2"])
                assert f"{name} takes one value" in result.stderr
                assert result.exit_code == 2
                refused.append(" ".join([*words, name]))
    assert {"evaluate --model", "cases grade --model", "import answers --name"} <= set(refused)


def test_what_may_be_repeated_still_may(tmp_path):
    def run(words):
        result = CliRunner().invoke(app, [*words.split(), str(tmp_path / "nowhere")])
        return f"{result.exception} {result.stderr}"

    assert "holds no benchmark" in run("mistakes --run a --run b --allow-remote --allow-remote")
    assert "holds no benchmark" in run("mistakes --name --name")
    assert "holds no benchmark" in run("evaluate --model hf/m --option a=1 --option a=1")
    assert "a is given two values" in run("evaluate --model hf/m --option a=1 --option a=2")


def test_every_flag_that_the_docs_give_a_command_exists():
    root = Path(__file__).parents[2]
    text = "".join(page.read_text() for page in [root / "README.md", *root.glob("docs/*.md")])
    text, checked = text.replace("\\\n", " "), 0
    for name in cli.COMMANDS:
        known = {flag for each in cli.command_named(name).params for flag in each.opts} | {"--help"}
        lines = " ".join(re.findall(rf"supmimic {name} ([^`\n&|#]*)", text))
        shown = set(re.findall(r"(?<= )--[a-z-]+", lines))
        assert shown <= known, name
        checked += len(shown)
    assert checked > 40


def test_a_flags_help_is_that_of_its_argument():
    shown = " ".join(CliRunner().invoke(app, ["cases", "generate", "--help"]).stdout.split())
    assert re.search(r"--count \S+ .*?How many distinct cases\..*?required", shown)


def test_an_unexpected_error_is_told_without_its_text(monkeypatch):
    record = "lactate 6.5"
    monkeypatch.setattr(cli, "app", lambda **_: float(record))
    with pytest.raises(SystemExit, match="unexpected ValueError") as ended:
        cli.main()
    assert record not in str(ended.value)
