import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
from hypothesis import settings

import supmimic
from supmimic import plugins
from tests.sources.mimic.files import write_checksums, write_source
from tests.sources.mimic.records import extract

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    """The plugins that tests name are not remembered in the real home folder."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


def pytest_collection_modifyitems(items):
    """The few long tests beside this file go first, so that no worker ends long after the other."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


@pytest.fixture(scope="session", autouse=True)
def _quick_figures():
    """Embedding fonts takes half of a figure's time. The installed demo still does it."""
    from supmimic.reports.figures import STYLE

    STYLE.update({"pdf.fonttype": 3, "savefig.dpi": 50})


@pytest.fixture(scope="module", autouse=True)
def forget_plugins():
    """What plugins added ends with the test module, or with a call of this fixture's value."""
    registries = [(each, each.copy()) for each in map(resolve_name, plugins.REGISTRIES.values())]

    def forget():
        plugins._loaded.clear()
        plugins._named.clear()
        for registry, before in registries:
            registry.clear()
            (registry.extend if isinstance(registry, list) else registry.update)(before)

    yield forget
    forget()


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
def demo_spill(tmp_path_factory):
    """Where `demo` leaves its readings."""
    return tmp_path_factory.mktemp("spill")


@pytest.fixture(scope="session")
def demo(demo_source, demo_spill):
    """The open demo's tables, from 6 hours before ICU admission to 24 after."""
    return extract(demo_source, demo_spill)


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
    monkeypatch.setattr("supmimic.reports.figures.draw_report", lambda *_: {})
    monkeypatch.setattr("supmimic.reports.figures.draw_study", lambda *_: {})


@pytest.fixture
def bench(simulated_benchmark, tmp_path):
    """The path of a copy of `simulated_benchmark`."""
    return Path(shutil.copytree(simulated_benchmark.path, tmp_path / "bench"))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on this machine with a tiny demo."""
    folder = write_source(tmp_path / "served")
    for name in ("LICENSE.txt", "README.txt"):
        (folder / name).write_text(name)
    write_checksums(folder)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("supmimic.sources.download.DEMO_URL", url)
        yield SimpleNamespace(folder=folder, url=url, asked=asked)
        server.shutdown()
