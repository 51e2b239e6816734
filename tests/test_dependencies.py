"""pyproject.toml names what the package imports, in versions that can be installed together."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from uv import find_uv_bin

REPOSITORY = Path(__file__).parents[1]
VLLM_THAT_HAS_RUN = "0.32.0"  # see docs/limits.md


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def distribution(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.mark.slow
def test_every_imported_library_is_declared():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "test"]
    declared = {distribution(line) for each in [project["dependencies"], *extras] for line in each}
    modules = {name for file in REPOSITORY.glob("supmimic/**/*.py") for name in imported(file)}
    owners = packages_distributions()
    undeclared = [
        module
        for module in modules - sys.stdlib_module_names - {"supmimic"}
        if declared.isdisjoint(map(distribution, owners.get(module, [module])))
    ]
    assert undeclared == []


@pytest.mark.slow
@pytest.mark.parametrize("versions", [f"=={VLLM_THAT_HAS_RUN}", f">{VLLM_THAT_HAS_RUN}"])
def test_the_vllm_extra_resolves_with_our_other_dependencies(versions):
    command = [find_uv_bin(), "pip", "compile", "pyproject.toml", "--system-certs"]
    command += ["--extra", "vllm", "--extra", "hf", "--extra", "ray", "--constraint", "-"]
    command += ["--python", sys.executable, "--python-platform", "x86_64-manylinux_2_35"]
    resolved = subprocess.run(
        command, input=f"vllm{versions}", cwd=REPOSITORY, capture_output=True, text=True
    )
    assert "\nvllm==" in resolved.stdout, resolved.stderr
