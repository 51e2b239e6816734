"""Two changes to how a torch model multiplies: one for precision, and one for a CPU's speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear

ONEDNN_ROWS = 64  # below this, arranging the weights for oneDNN is not worth it


def has_plain_head(model: Any) -> bool:
    head = model.get_output_embeddings()
    return type(head) is torch.nn.Linear and not head.weight.is_meta


@contextmanager
def float32_logits(model: Any, tokens: list[int]) -> Iterator[None]:
    """In bfloat16, logits near 20 are 0.125 apart, so `p_yes` would move in steps of 0.03."""
    if model.dtype == torch.float32 or not has_plain_head(model):
        yield
        return

    def recompute(head: Any, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
        bias = None if head.bias is None else head.bias[tokens].float()
        logits = logits.float()
        # A tied head stays on the first GPU, and a hook sees its input still on the last.
        states = inputs[0].to(head.weight.device, torch.float32)
        logits[..., tokens] = linear(states, head.weight[tokens].float(), bias).to(logits.device)
        return logits

    with model.get_output_embeddings().register_forward_hook(recompute):
        yield


def multiply_with_onednn(model: Any) -> None:
    """torch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors."""
    backends = torch.backends
    usable = backends.mkldnn.is_available() and backends.mkldnn.enabled
    if usable and backends.cpu.get_cpu_capability() == "AVX512":
        for layer in model.modules():
            if type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32:
                layer.forward = partial(_product, layer.weight, layer.bias)


def _product(weight: torch.Tensor, bias: torch.Tensor | None, rows: torch.Tensor) -> torch.Tensor:
    if rows.numel() < ONEDNN_ROWS * rows.size(-1):
        return linear(rows, weight, bias)
    # The operator that torch.compile uses. The public way would copy the rows in and out.
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
