import pytest

from supmimic._util.definitions import shipped
from supmimic.tasks import TASKS
from tests.runs.ward import write_ward
from tests.sources.ready_tables import build_from_tables


@pytest.fixture
def ward(tmp_path):
    """48 items of 3 diagnoses, with records of two lines."""
    return write_ward(tmp_path / "bench")


@pytest.fixture
def restricted_ward(tmp_path):
    return write_ward(tmp_path / "restricted", diagnoses=1, per_task=1, data_class="restricted")


@pytest.fixture(scope="session")
def split_benchmark(simulated_benchmark, tmp_path_factory):
    """Every task, and half of the patients set aside. Read only."""
    folder = tmp_path_factory.mktemp("split")
    (folder / "rivals.toml").write_bytes(shipped("pairs", "rivals.toml").read_bytes())
    overrides = {
        "tasks": [task.name for task in TASKS],
        "split.train": 0.5,
        "diagnoses.count": 6,
        "diagnoses.min_positives": 30,
        "diagnoses.rivals": folder / "rivals.toml",
        "ranking.trees": 4,
        "pairs.per_task": 1,
        "pairs.order": "sample",
        "grid.per_diagnosis": 1,
    }
    source = simulated_benchmark.tables
    return build_from_tables(
        source, folder / "bench", protocol="reasoning", overrides=overrides, data_class="simulated"
    )
