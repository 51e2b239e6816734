"""One model's runs, which share its engine."""

import gc
import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from supmimic._util.progress import say
from supmimic.engines import Engine, open_engine
from supmimic.engines.local import CONTEXT_MARGIN, MEASURED_PROMPTS, LocalEngine
from supmimic.errors import SupmimicError
from supmimic.experiments.cells import Cell, named
from supmimic.runs.evaluation import Evaluation, open_respondent
from supmimic.runs.language_model import ModelRespondent
from supmimic.runs.subsets import Shard
from supmimic.store import Benchmark, Run
from supmimic.store.runs import replaceable_run


@dataclass(frozen=True)
class Batch:
    benchmark: Benchmark
    cells: list[Cell]
    engine: Engine | None  # a baseline has none

    def evaluation(self, cell: Cell) -> Evaluation:
        settings = {"mode", "repeats", "temperature", "max_tokens", "seed", "ray"}
        respondent = open_respondent(
            self.benchmark,
            cell.model,
            template=cell.template,
            kept_open=self.engine,
            **cell.keys.model_dump(include=settings),
        )
        return Evaluation(
            self.benchmark,
            cell.model,
            respondent,
            name=cell.name if cell.keys.name else None,
            stem=cell.name,
            limit=cell.keys.limit,
            items=cell.items,
        )

    def check(self) -> None:
        """Refuses all that can be refused without weights. This imports a python/ model's file."""
        for cell in self.cells:
            with named(cell.origin):
                self.evaluation(cell)

    def answered(self, failures: dict[str, str]) -> dict[str, Run]:
        """By their cells' names. A run that fails is noted in `failures`, and the rest go on."""
        waiting: list[tuple[int, Cell, Evaluation]] = []
        runs = {}
        for cell in self.cells:
            with _going_on(cell, failures):
                evaluation = self.evaluation(cell)
                waiting.append((self._context(evaluation), cell, evaluation))
        # vLLM is loaded for a context, and would load again for a longer one.
        waiting.sort(key=lambda each: -each[0])
        try:
            while waiting:
                _, cell, evaluation = waiting.pop(0)
                with _going_on(cell, failures):
                    say(f"Run {cell.name}")
                    runs[cell.name] = evaluation.answered(Shard.parse(cell.keys.shard))
        finally:
            if self.engine:
                self.engine.close()
                gc.collect()  # a model's modules refer to each other, and so outlive `close`
        return runs

    def _context(self, evaluation: Evaluation) -> int:
        """About how many tokens the engine must hold for what the run still lacks."""
        engine, respondent = self.engine, evaluation.respondent
        if not (isinstance(engine, LocalEngine) and isinstance(respondent, ModelRespondent)):
            return 0
        if not (requests := respondent.distinct_requests(evaluation.recorder.missing())):
            return 0
        longest = heapq.nlargest(MEASURED_PROMPTS, requests, key=lambda each: each.characters)
        reply = requests[0].max_tokens
        room = reply + engine.options.thinking_tokens if reply else 0
        return int(max(engine.count_tokens(longest)) * CONTEXT_MARGIN) + room


def batches_of(benchmark: Benchmark, cells: list[Cell]) -> list[Batch]:
    """Passes each model through the data guard, and runs no code of the file's."""
    grouped: dict[tuple[str, bool], list[Cell]] = {}
    for cell in (_as_stored(benchmark, cell) for cell in cells):
        grouped.setdefault((cell.engine_key, cell.model.allow_remote), []).append(cell)
    batches = []
    for alike in grouped.values():
        first, data_class = alike[0], benchmark.manifest.data_class
        with named(first.origin):
            engine = None if first.is_baseline else open_engine(first.model, data_class)
        batches.append(Batch(benchmark, alike, engine))
    return batches


def _as_stored(benchmark: Benchmark, cell: Cell) -> Cell:
    """Naming the revision that a run already has makes it no other run, as a recipe's own does."""
    options = dict(cell.model.options)
    stored = replaceable_run(benchmark, cell.name) if "revision" in options else None
    if not stored or stored.info.revision != options.pop("revision"):
        return cell
    if "revision" in stored.info.options:
        options["revision"] = stored.info.options["revision"]
    return replace(cell, model=replace(cell.model, options=options))


@contextmanager
def _going_on(cell: Cell, failures: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # A library's message could quote a prompt.
        unforeseen = f"{type(error).__name__}. `supmimic evaluate` with this model shows more."
        failures[cell.name] = str(error) if isinstance(error, SupmimicError) else unforeseen
        say(f"The run {cell.name} failed, and the others go on: {failures[cell.name]}")
