import copy
import pickle
from dataclasses import FrozenInstanceError

import pytest

import supmimic
from supmimic import Model, SupmimicError
from tests.runs.ward import oracle, write_ward
from tests.servers import serve


def test_a_model_cannot_change_and_can_be_copied():
    options = {"top-p": 0.5, "stop": ["a"]}
    model = Model(" OpenAI/org/name ", options=options, base_url="localhost:1")
    options["stop"].append("b")
    assert (model.engine, model.name) == ("openai", "org/name")
    assert model.options == {"top_p": 0.5, "stop": ["a"]}
    with pytest.raises(FrozenInstanceError):
        model.allow_remote = True
    with pytest.raises(TypeError):
        model.options["top_p"] = 1
    assert {model, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)} == {model}


def test_a_preset_has_its_engine_and_name():
    assert (Model("qwen3-8b").engine, Model("qwen3-8b").name) == ("vllm", "Qwen/Qwen3-8B")


def test_keyword_arguments_add_to_a_model():
    model = Model("openai/a", options={"top_p": 0.5, "retries": 1}, allow_remote=True)
    keywords = {"options": {"retries": 2}, "base_url": "localhost:1", "allow_remote": False}
    assert Model.of(model, **keywords) == Model(
        "openai/a", options={"top_p": 0.5, "retries": 2}, base_url="localhost:1", allow_remote=True
    )


def test_two_addresses_are_refused():
    with pytest.raises(SupmimicError, match="address of its own"):
        Model.of(Model("openai/a", base_url="localhost:1"), base_url="localhost:2")


def test_a_model_and_its_keywords_make_the_same_run(tmp_path):
    ward = write_ward(tmp_path / "ward")
    with serve(oracle) as server:
        settings = {"base_url": server.url, "options": {"top_p": 0.5}, "allow_remote": True}
        first = supmimic.evaluate(ward, Model("openai/a", **settings))
        calls = server.calls
        again = supmimic.evaluate(ward, "openai/a", **settings)
        assert server.calls == calls + 16  # to check the model
    assert (again.name, again.info.settings_hash) == (first.name, first.info.settings_hash)
    assert (first.info.allow_remote, first.info.options) == (True, {"top_p": 0.5})
    assert supmimic.evaluate(ward, Model("baseline/coin")).info.model == "baseline/coin"
