import pytest

import supmimic
from tests.runs.ward import oracle, write_ward
from tests.servers import serve


@pytest.fixture
def ward(tmp_path):
    """48 items: 3 diagnoses, 16 patients."""
    return write_ward(tmp_path / "ward")


@pytest.fixture
def server():
    with serve(oracle) as server:
        yield server


@pytest.fixture
def hashed(monkeypatch):
    """The server's weights count as known by their hash, so that no prompt is asked again."""
    monkeypatch.setattr("supmimic.engines.server.ServerEngine.weights_hashed", True)


@pytest.fixture
def evaluate(ward, server):
    def evaluate(model="openai/scripted", bench=ward.path, **settings):
        return supmimic.evaluate(bench, model, base_url=server.url, **settings)

    return evaluate
