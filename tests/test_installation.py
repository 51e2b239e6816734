"""The wheel, in an environment of its own, used away from the checkout."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from uv import find_uv_bin

import supmimic

pytestmark = pytest.mark.slow

REPOSITORY = Path(__file__).parents[1]


def run(*words, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs the command of a read-only install that has no extras."""
    folder = tmp_path_factory.mktemp("wheel")
    # Through the source distribution, so that a file missing from either shows.
    run(sys.executable, "-m", "build", "--no-isolation", "-o", folder, cwd=REPOSITORY)
    venv.create(folder / "venv", symlinks=True)
    install = [find_uv_bin(), "pip", "install", "--system-certs"]
    pinned = ["--python", folder / "venv", "--constraint", REPOSITORY / "constraints.txt"]
    run(*install, "--link-mode", "copy", *pinned, *folder.glob("*.whl"), cwd=folder)
    [package] = folder.glob("venv/lib/*/site-packages/supmimic")
    for path in [package, *package.rglob("*")]:
        path.chmod(0o555)
    yield lambda *words: run(folder / "venv/bin/supmimic", *words, cwd=folder)
    for path in [package, *package.rglob("*")]:
        path.chmod(0o755)


def test_the_demo_runs_without_a_model_and_says_so(installed, tmp_path):
    done = installed("demo", "--out", tmp_path)
    assert "The model did not run" in done.stderr
    assert str(tmp_path / "bench/report/index.html") in done.stdout
    assert b"/FontFile2" in (tmp_path / "bench/report/figures/leaderboard.pdf").read_bytes()
    runs = json.loads((tmp_path / "bench/report/metrics.json").read_text())["runs"]
    scores = {
        name[len("baseline-") : -len("-score")]: runs[name]["balanced_score"] for name in runs
    }
    assert scores["always-yes"]["value"] == scores["always-no"]["value"] == 0.5
    assert scores["coin"]["low"] < 0.5 < scores["coin"]["high"] < scores["forest"]["value"]
    assert scores["forest"]["low"] > 0.55


def test_the_open_demo_builds(installed, demo_source, tmp_path):
    settings = ["--protocol", "demo", "--set", "diagnoses.count=3"]
    installed("build", demo_source, "--out", tmp_path / "bench", *settings)
    benchmark = supmimic.open_benchmark(tmp_path / "bench")
    assert (benchmark.manifest.data_class, benchmark.features.shape) == ("open", (100, 449))
