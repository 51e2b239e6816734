"""Refuses answers to other prompts than this build's. An item keeps its id through a rebuild."""

from itertools import product
from pathlib import Path

import polars as pl

from supmimic.errors import SupmimicError
from supmimic.prompts import Prompter, Shown, shown_by
from supmimic.prompts.prompter import prompt_hash
from supmimic.prompts.templates import MODES, SHIPPED
from supmimic.store import Benchmark
from supmimic.tables import ROW

OUR_HASH = r"^[0-9a-f]{32}$"  # as in a run's answers.parquet. Another tool's cannot be checked


def refuse_other_prompts(
    answers: pl.DataFrame, benchmark: Benchmark, template: str | Path | None, path: Path
) -> None:
    """Every row with a `prompt` or `prompt_hash` must fit one template and mode."""
    seen = answers.select(ROW, "item_id", "prompt", pl.col("prompt_hash").str.extract(OUR_HASH, 0))
    seen = seen.filter(pl.coalesce("prompt", "prompt_hash").is_not_null())
    if seen.is_empty():
        return
    items = seen.select("item_id").join(benchmark.items, on="item_id", maintain_order="left")
    rows = list(zip(shown_by(items), seen["prompt"], seen["prompt_hash"], strict=True))
    furthest = 0
    for name, mode in product([template] if template else SHIPPED, MODES):
        prompter = Prompter(benchmark, name, mode)
        misfit = next((n for n, row in enumerate(rows) if not _fits(prompter, *row)), None)
        if misfit is None:
            return
        furthest = max(furthest, misfit)
    raise SupmimicError(
        f"{path}, row {seen[ROW][furthest]}: its prompt is not the one that {benchmark.path} gives "
        "now. If the benchmark was built again since, export it and ask again. If the export had "
        "a template of your own, give it with --template. If you wrote the prompts yourself from "
        "this build, pass --prompt-column none."
    )


def _fits(prompter: Prompter, shown: Shown, prompt: str | None, hashed: str | None) -> bool:
    """A tool may wrap the prompt in a chat template, or change its line ends."""
    messages = prompter.messages(shown)
    if prompt is None:
        return hashed == prompt_hash(messages)
    return " ".join(messages[-1]["content"].split()) in " ".join(prompt.split())
