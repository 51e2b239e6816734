"""What vllm/ asks of vLLM, seen from a stand-in. test_vllm.py runs the real one."""

import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from supmimic.errors import SupmimicError
from tests.engines.checkpoints import byte_tokenizer, save_checkpoint, save_multimodal
from tests.engines.questions import ask, named, opened, request
from tests.engines.vllm_stand_in import stand_in_modules


@pytest.fixture
def loaded_with(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    save_checkpoint(tmp_path, context=4096)
    seen = {}

    def load(model, **arguments):
        seen.update(arguments, model=model, environment=dict(os.environ))
        raise RuntimeError("no device")

    def load_for(requests, folder=tmp_path, **options):
        with pytest.raises(SupmimicError, match=r"Cannot load .*: no device"):
            ask(f"vllm/{folder}", requests, **options)
        return seen

    stand_in = SimpleNamespace(LLM=load, __spec__=ModuleSpec("vllm", None))
    monkeypatch.setitem(sys.modules, "vllm", stand_in)
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "0")
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "fork")
    return load_for


def test_telemetry_is_off_and_options_pass_through(loaded_with):
    given = loaded_with([request()], tensor_parallel_size="2", quantization="fp8", dtype="half")
    assert given["environment"]["VLLM_NO_USAGE_STATS"] == "1"
    assert given["environment"]["HF_HUB_DISABLE_TELEMETRY"] == "1"
    assert (given["logprobs_mode"], given["generation_config"]) == ("raw_logprobs", "vllm")
    assert given["hf_overrides"] == {"head_dtype": "float32"}
    assert not given.keys() & {"min_mass", "enable_lora"}
    assert [given["tensor_parallel_size"], given["quantization"], given["dtype"]] == [
        2,
        "fp8",
        "half",
    ]


def test_workers_are_spawned_and_need_no_cuda_toolkit(loaded_with):
    environment = loaded_with([request()])["environment"]
    assert environment["VLLM_WORKER_MULTIPROC_METHOD"] == "spawn"
    assert environment["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


def test_the_grammar_and_the_tokenizer_are_those_of_hf(loaded_with):
    given = loaded_with([request()])
    assert given["structured_outputs_config"] == {"backend": "guidance"}
    assert given["tokenizer_mode"] == "hf"


@pytest.mark.parametrize("family", ["Gemma3", "Mistral3"])
def test_the_precision_of_the_head_reaches_the_text_model(loaded_with, tmp_path, family):
    save_multimodal(tmp_path / family, family)
    given = loaded_with([request()], tmp_path / family)
    assert given["hf_overrides"]["text_config"] == {"head_dtype": "float32"}
    assert given["language_model_only"]
    own = {"head_dtype": "model", "text_config": {"sliding_window": 9}}
    given = loaded_with([request()], tmp_path / family, hf_overrides=own)
    assert given["hf_overrides"]["text_config"] == {"head_dtype": "model", "sliding_window": 9}


def test_an_adapter_loads_its_base_with_room_for_its_rank(loaded_with, tmp_path):
    (adapter := tmp_path / "adapter").mkdir()
    (adapter / "adapter_model.safetensors").touch()
    config = {"peft_type": "LORA", "base_model_name_or_path": str(tmp_path), "r": 4}
    (adapter / "adapter_config.json").write_text(json.dumps(config | {"rank_pattern": {"q": 48}}))
    given = loaded_with([request()], adapter)
    assert given["model"] == given["tokenizer"] == str(tmp_path)
    assert (given["enable_lora"], given["max_lora_rank"]) == (True, 64)


def test_the_context_follows_the_prompts_up_to_the_limit_of_the_model(loaded_with):
    def context(max_tokens=None, **options):
        requests = [request(text, max_tokens=max_tokens) for text in ("x", "x" * 387)]
        return loaded_with(requests, **options)["max_model_len"]

    # The longer prompt has 400 tokens, and gets a margin of a quarter.
    assert context() == 500 + 8
    assert context(100, thinking_tokens=1000) == 500 + 100 + 1000
    assert context(100) == 4096
    assert context(max_model_len=2000) == 2000


def test_a_growing_conversation_does_not_load_the_weights_at_each_turn(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    save_checkpoint(tmp_path, context=1500)
    modules = stand_in_modules(lambda _, sampling: dict.fromkeys(sampling.logprob_token_ids, -1))
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    contexts = set()
    with opened(f"vllm/{tmp_path}", data_class="restricted") as engine:
        for length in range(200, 1200, 100):
            engine.start([named("x" * length, "a")])
            contexts.add(engine.facts().decoding["context"])
    first = min(contexts)
    assert contexts == {first, 2 * first, 4 * first, 1500}


def test_names_are_scored_a_token_at_a_time_and_never_by_prompt_logprobs(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    save_checkpoint(tmp_path)
    asked = []

    def logprobs(prompt, sampling):
        assert "prompt_logprobs" not in vars(sampling)
        asked.append(len(sampling.logprob_token_ids))
        return {token: -len(prompt) - token / 1000 for token in sampling.logprob_token_ids}

    for name, module in stand_in_modules(logprobs).items():
        monkeypatch.setitem(sys.modules, name, module)
    names = ["ab", "c", "ad", "abe", "c"]
    replies = ask(f"vllm/{tmp_path}", [named(record, name) for record in "xy" for name in names])
    start = 4 + len("Be brief." + "x" + "Has")  # a BOS and three roles
    expected = [
        sum(-at - token / 1000 for at, token in enumerate(tokens, start))
        for tokens in byte_tokenizer()([f" {n}" for n in names], add_special_tokens=False).input_ids
    ]
    assert [reply.log_likelihood for reply in replies] == pytest.approx(2 * expected)
    # After the trial: what follows "Has", "Has ", "Has a" and "Has ab".
    assert asked[4:] == 2 * [1, 2, 2, 1]
