"""Engines that are not ours: found by entry point, and guarded unless they say where they run."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

import supmimic
from supmimic import Model, SupmimicError
from supmimic.engines import ENGINES, open_engine
from tests.runs.ward import write_ward

PLUGIN = (Path(__file__).parents[2] / "examples/own_engine.py").read_text()
EXAMPLE = PLUGIN.partition('ENGINES["lactate"]')[0]  # a package adds it by an entry point instead
OTHERS = """
from supmimic.engines import ServedEngine

class Hosted(Engine):
    prefix = "hosted"
    received = []
    start = Lactate.start

    def stream(self, requests):
        self.received.extend(requests)
        return Lactate.stream(self, requests)

class Served(ServedEngine, Hosted):
    prefix = "served"
"""
OFFERS = {
    "lactate": "my_engines:Lactate",
    "hosted": "my_engines:Hosted",
    "served": "my_engines:Served",
    "broken": "absent_module:Engine",
    "misnamed": "my_engines:Lactate",
    "stranger": "my_engines:Reply",
    "twice": "my_engines:Hosted",
    "openai": "my_engines:Lactate",
}


def install(site, name, offers):
    record = site / f"{name}-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    lines = [f"{prefix} = {place}\n" for prefix, place in offers.items()]
    (record / "entry_points.txt").write_text("".join(["[supmimic.engines]\n", *lines]))


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    install(site, "my_engines", OFFERS)
    install(site, "rival", {"twice": "rival:Engine"})
    (site / "my_engines.py").write_text(EXAMPLE + OTHERS)
    monkeypatch.syspath_prepend(site)
    yield import_module("my_engines")
    del sys.modules["my_engines"]


@pytest.fixture
def restricted(tmp_path):
    """48 items. The sick have a lactate of 6.5, and the others 1.1."""
    return write_ward(tmp_path / "restricted", data_class="restricted")


def test_the_example_of_the_manual_answers_restricted_records(restricted):
    run = supmimic.evaluate(restricted, "lactate/4")
    marked = run.answers.join(run.items, on="item_id")
    assert marked.height == 48
    assert ((marked["answer"] == "yes") == marked["label"]).all()


@pytest.mark.parametrize("prefix", ["hosted", "listed"])
def test_an_engine_that_declares_nothing_gets_restricted_records_only_by_permission(
    package, restricted, tmp_path, monkeypatch, prefix
):
    monkeypatch.setitem(ENGINES, "listed", type("Listed", (package.Hosted,), {"prefix": "listed"}))
    model = f"{prefix}/4"
    with pytest.raises(SupmimicError, match=r"in_process = True.*--allow-remote"):
        supmimic.evaluate(restricted, model)
    with pytest.raises(SupmimicError, match="takes no --base-url"):
        supmimic.evaluate(restricted, model, base_url="localhost:1")
    assert package.Hosted.received == []

    supmimic.evaluate(write_ward(tmp_path / "simulated"), model)
    assert len(package.Hosted.received) == 48
    assert supmimic.evaluate(restricted, model, allow_remote=True).info.allow_remote
    assert len(package.Hosted.received) == 96


def test_a_served_engine_is_judged_by_its_address():
    engine = open_engine(Model("served/4", base_url="localhost:1"), "restricted")
    assert engine.address.url == "http://localhost:1/v1"
    with pytest.raises(SupmimicError, match="not a loopback"):
        open_engine(Model("served/4", base_url="models.invalid"), "restricted")


def test_no_package_replaces_one_of_our_engines():
    assert type(open_engine(Model("openai/a", base_url="localhost:1"), "open")) is ENGINES["openai"]


@pytest.mark.parametrize(
    ("prefix", "message"),
    [
        ("broken", "Cannot import absent_module:Engine"),
        ("misnamed", 'prefix = "misnamed"'),
        ("stranger", "must be a subclass"),
        ("twice", "both my_engines:Hosted and rival:Engine"),
        ("unknown", "vllm, hf, openai, python, broken, hosted, lactate"),
    ],
)
def test_a_faulty_package_is_named(prefix, message):
    with pytest.raises(SupmimicError, match=message):
        open_engine(Model(f"{prefix}/a"), "open")
