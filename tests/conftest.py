import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import supmimic

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    """Gives a folder of SUPMIMIC_TEST_DATA by its name, or skips the test that lacks it."""

    def found(name):
        root = os.environ.get("SUPMIMIC_TEST_DATA")
        if not root or not Path(root, name).is_dir():
            pytest.skip(f"needs the folder {name}/ in SUPMIMIC_TEST_DATA")
        return Path(root, name).resolve()

    return found


@pytest.fixture(scope="session")
def demo_source(data_folder):
    return data_folder("mimic-iv-demo")


@pytest.fixture(scope="session")
def simulated_source(tmp_path_factory):
    """1,500 simulated patients. Read only."""
    folder = tmp_path_factory.mktemp("simulated") / "source"
    supmimic.simulate(patients=1500, out=folder, seed=0)
    return folder


@pytest.fixture(scope="session")
def simulated_benchmark(simulated_source, tmp_path_factory):
    """12 diagnoses under `strict`, 4 pairs of each kind. Read only: write to `bench`."""
    overrides = {"diagnoses.count": 12, "diagnoses.min_positives": 30, "pairs.per_task": 4}
    out = tmp_path_factory.mktemp("benchmark") / "bench"
    return supmimic.build(simulated_source, out, protocol="strict", overrides=overrides)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr("supmimic.reports.figures.FIGURES", {})


@pytest.fixture
def bench(simulated_benchmark, tmp_path):
    """The path of a copy of `simulated_benchmark`."""
    return Path(shutil.copytree(simulated_benchmark.path, tmp_path / "bench"))
