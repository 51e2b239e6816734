"""Real vLLM on tiny models that think, or have an adapter. hf/ is the reference."""

import pytest

from supmimic.engines import final_json
from tests.engines.checkpoints import (
    ANSWERING,
    SWITCHED,
    save_adapter,
    save_checkpoint,
    save_multimodal,
)
from tests.engines.questions import SCHEMA, ask, opened, request

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("vllm_can_start")]

OPTIONS = {"enforce_eager": True, "kv_cache_memory_bytes": 1 << 26}
HEAD_SIZE = 64  # one that vLLM has kernels for
SCORED = [
    request(f"Age {age}. {'Lactate 4.1. ' * 22}{question}")
    for age in (40, 71)
    for question in ("Sepsis?", "Shock?", "Stroke?")
]


def test_a_bfloat16_thinker_is_held_to_the_schema_afterwards_and_scored_in_float32(tmp_path):
    # As in gpt-oss, the token that closes the thinking also comes within it.
    steps = ["<|channel|>analysis", "<|message|>", "Hmm", "<|channel|>final", "<|message|>"]
    following = {a: {b: 1} for a, b in zip(["<|assistant|>", *steps], steps, strict=False)}
    marks = ["<|channel|>analysis", "<|channel|>final", "<|message|>"]
    reference = save_checkpoint(
        tmp_path, ANSWERING | following, template=SWITCHED, marks=marks, head_size=HEAD_SIZE
    )
    reasoned = [request(max_tokens=100, schema=SCHEMA)]
    options = OPTIONS | {"dtype": "bfloat16"}
    with opened(f"vllm/{tmp_path}", data_class="open", options=options) as engine:
        engine.start(reasoned)
        (reply,) = engine.answer(reasoned)
        engine.start(SCORED)
        scored = engine.answer(SCORED)[0]
    assert reply.text.startswith("".join(steps) + '{"rationale": "')
    assert (final_json(reply.text)["answer"] in ("yes", "no"), reply.cut_off) == (True, False)
    expected = ask(reference, SCORED[:1], dtype="bfloat16")[0]
    assert scored.p_yes == pytest.approx(expected.p_yes, abs=1e-5)


def test_an_adapter_is_applied_and_a_record_is_read_once_within_a_batch(tmp_path):
    pytest.importorskip("peft")
    base = save_checkpoint(tmp_path / "base", head_size=HEAD_SIZE)
    save_adapter(tmp_path / "base", tmp_path / "adapter", merged=tmp_path / "merged")
    tuned, untuned = (
        [reply.p_yes for reply in ask(model, SCORED, min_mass=0)]
        for model in (f"hf/{tmp_path / 'merged'}", base)
    )
    replies = ask(f"vllm/{tmp_path / 'adapter'}", SCORED, min_mass=0, dtype="float16", **OPTIONS)
    assert [reply.p_yes for reply in replies] == pytest.approx(tuned, abs=0.02)
    assert tuned != pytest.approx(untuned, abs=0.05)
    # The trial has brought the first record, but not the second.
    assert [reply.cached_tokens >= 256 for reply in replies[3:]] == [False, True, True]


def head_dtypes(model):
    """Runs in vLLM's worker."""
    parts = (part for part in model.modules() if type(part).__name__ == "LogitsProcessor")
    return [str(part.head_dtype) for part in parts]


def test_a_text_model_inside_a_multimodal_one_gets_a_float32_head(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_ALLOW_INSECURE_SERIALIZATION", "1")  # to send the function above
    save_multimodal(tmp_path, "Gemma3", head_size=HEAD_SIZE)
    options = OPTIONS | {"dtype": "bfloat16", "min_mass": 0}
    with opened(f"vllm/{tmp_path}", data_class="open", options=options) as engine:
        engine.start(SCORED)
        assert engine._llm.apply_model(head_dtypes) == [["torch.float32"]]
        assert engine.facts().decoding["head_dtype"] == "float32"
