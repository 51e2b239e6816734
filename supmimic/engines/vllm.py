"""vllm/: a model run by vLLM in this process's own workers."""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, groupby, islice
from types import ModuleType
from typing import Any, Literal

from pydantic import PositiveInt

from supmimic.engines.base import Reply
from supmimic.engines.local import Job, LocalEngine, LocalOptions
from supmimic.engines.options import Options
from supmimic.errors import SupmimicError

QUEUED = 2048  # above the most sequences that vLLM runs at once, so that it never waits for us
ADDED_PER_STEP = 256  # so that the first replies are saved while later prompts are tokenized
MOST_NEXT_TOKENS = 128  # whose log-probabilities vLLM gives for one request
SHUTDOWN_SECONDS = 30
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM makes room for

# Its input ends when this process does, even by `kill -9`.
_WATCHER = """
import contextlib, os, signal, sys
sys.stdin.read()
for worker in sys.argv[1:]:
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(worker), signal.SIGTERM)
"""
_request_numbers = count()


class VllmOptions(LocalOptions):
    """Any other option goes to `vllm.LLM`."""

    operational = frozenset(
        {
            "cpu_offload_gb",
            "distributed_executor_backend",
            "download_dir",
            "enable_prefix_caching",
            "enforce_eager",
            "gpu_memory_utilization",
            "kv_cache_memory_bytes",
            "max_num_batched_tokens",
            "max_num_seqs",
            "pipeline_parallel_size",
            "tensor_parallel_size",
        }
    )

    tensor_parallel_size: PositiveInt = 1
    pipeline_parallel_size: PositiveInt = 1
    logprobs_mode: Literal["raw_logprobs"] = "raw_logprobs"  # before any mask or temperature
    generation_config: Literal["vllm"] = "vllm"  # not the model's own sampling defaults


@dataclass
class Progress:
    """A job that thinks is asked in stages: freely until the thinking ends, then with its schema.

    vLLM's own reasoning parsers are missing for some models, and gpt-oss's does not wait.
    """

    job: Job
    thinking: bool
    tokens: list[int] = field(default_factory=list)
    cached_tokens: int = 0


@dataclass
class Tally:
    """What is known so far of a job's continuation."""

    job: Job
    logprobs: list[float] = field(default_factory=list)
    computed: int = 0


@dataclass
class Step:
    """Asks for the next token of each continuation that begins with `prompt`.

    `prompt_logprobs` would take fewer requests, but each would skip the prefix cache.
    """

    prompt: list[int]
    following: list[tuple[Tally, int]] = field(default_factory=list)


def requests_for(jobs: Iterator[Job]) -> Iterator[Progress | Step]:
    """Continuations of one prompt share their steps for as long as they begin alike."""
    for (_, opening), group in groupby(jobs, _opening):
        steps: dict[tuple[int, ...], Step] = {}
        for job in group:
            if not job.continued:
                yield Progress(job, thinking=job.closing_token is not None)
                continue
            tally, tokens = Tally(job), job.continuation
            for at, token in enumerate(tokens):
                if (begun := tuple(tokens[:at])) not in steps:
                    steps[begun] = Step(opening + tokens[:at])
                steps[begun].following.append((tally, token))
        yield from steps.values()


def _opening(job: Job) -> tuple[int, list[int]]:
    return job.position // MOST_NEXT_TOKENS, job.prompt[: -job.continued]


class VllmEngine(LocalEngine):
    prefix = "vllm"
    libraries = ("vllm", "transformers")
    options_type = VllmOptions
    options: VllmOptions
    batch_size = 1024
    scores_continuations = True

    _llm: Any = None

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        self.gpus = self.options.tensor_parallel_size * self.options.pipeline_parallel_size
        self._lifetime = ExitStack()

    def close(self) -> None:
        if self._llm is not None:
            # Internal, but `LLM` has no way to close: it holds the GPU until it is collected.
            self._llm.llm_engine.engine_core.shutdown(timeout=SHUTDOWN_SECONDS)
            self._lifetime.close()
            self._llm = None

    def _load(self, wanted: int, most: int) -> int:
        if self._llm is not None:
            if self._context >= wanted:
                return self._context
            # Conversations grow with each turn, which must not load the weights each time.
            wanted = min(most, max(wanted, 2 * self._context))
        self.close()
        os.environ["VLLM_NO_USAGE_STATS"] = "1"
        # On CUDA it would fork, and a fork can hang on a lock that the progress bar's thread holds.
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
        # That kernel serves top-k and top-p, which we never ask for, and compiling it needs nvcc.
        os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        from vllm import LLM

        arguments = self._arguments() | {"max_model_len": wanted}
        with starting_workers(self._lifetime):
            self._llm = LLM(self._checkpoint.location, **arguments)
        return wanted

    def _arguments(self) -> dict[str, Any]:
        ours = {*Options.model_fields, "chat_template", "tokenizer"}
        arguments = self.options.model_dump(exclude=ours) | self._checkpoint.pinned
        # In bfloat16, `p_yes` would move in steps of 0.03.
        overrides = {"head_dtype": "float32"} | arguments.get("hf_overrides", {})
        if inner := self._checkpoint.text_config_name():
            # The text model of a multimodal one reads only its own configuration.
            overrides[inner] = {"head_dtype": overrides["head_dtype"]} | overrides.get(inner, {})
            arguments.setdefault("language_model_only", True)
        elif hasattr(self._chat.tokenizer, "backend_tokenizer"):
            # vLLM would take Mistral's own tokenizer, whose older kind llguidance cannot read.
            arguments.setdefault("tokenizer_mode", "hf")
        grammar = {"backend": "guidance"} | arguments.get("structured_outputs_config", {})
        arguments |= {
            "tokenizer": self._tokenizer.location,
            "tokenizer_revision": self._tokenizer.pinned["revision"],
            "hf_overrides": overrides,
            "structured_outputs_config": grammar,  # llguidance, as under hf/
        }
        if self._adapter:
            needed = self._adapter.rank
            rank = next((rank for rank in LORA_RANKS if rank >= needed), needed)
            arguments = {"max_lora_rank": rank} | arguments | {"enable_lora": True}
        return arguments

    def _loaded_as(self) -> dict[str, Any]:
        # Only the engine's own configuration says what vLLM chose where no option was given.
        config = self._llm.llm_engine.vllm_config
        model = config.model_config
        outer, text = (
            getattr(each, "head_dtype", None) for each in (model.hf_config, model.hf_text_config)
        )
        head = (
            model.head_dtype if text == outer else model.dtype if text in (None, "model") else text
        )
        return {
            "dtype": str(model.dtype).removeprefix("torch."),
            "head_dtype": str(head).removeprefix("torch."),
            "quantization": model.quantization,
            "enable_prefix_caching": config.cache_config.enable_prefix_caching,
            "device": config.device_config.device_type,
        }

    def _can_constrain(self) -> bool:
        # With a parser, vLLM applies the schema from where the thinking ends.
        config = self._llm.llm_engine.vllm_config.structured_outputs_config
        return super()._can_constrain() or bool(config.reasoning_parser)

    def _run(self, jobs: Iterator[Job]) -> Iterator[dict[int, Reply]]:
        """Keeps the queue of `vllm.LLMEngine` full. `LLM.chat` would idle at each batch's end."""
        engine, waiting = self._llm.llm_engine, requests_for(jobs)
        queued: dict[str, Progress | Step] = {}
        try:
            while True:
                for asked in islice(waiting, min(ADDED_PER_STEP, QUEUED - len(queued))):
                    self._add(asked, queued)
                if not queued:
                    return
                replies: dict[int, Reply] = {}
                for output in (output for output in engine.step() if output.finished):
                    asked = queued.pop(output.request_id)
                    if isinstance(asked, Step):
                        replies.update(self._tally(asked, output))
                    elif reply := self._read(asked, output):
                        replies[asked.job.position] = reply
                    else:
                        self._add(asked, queued)
                if replies:
                    yield replies
        except SupmimicError:
            self.close()
            raise
        except Exception as error:
            self.close()
            # Only the kind of error is named: its text could quote a prompt.
            raise SupmimicError(
                f"vLLM failed while running {self.name} ({type(error).__name__}). Its log is "
                "above. If memory ran out, lower the option `gpu_memory_utilization` or "
                "`max_num_seqs`, and run the command again."
            ) from None
        finally:
            if queued and self._llm is not None:
                engine.abort_request(list(queued))

    def _add(self, asked: Progress | Step, queued: dict[str, Progress | Step]) -> None:
        """vLLM caches a prompt's blocks as it schedules it, so a record's other questions find
        them even within the same step. They need only follow it."""
        from vllm import SamplingParams
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind

        if isinstance(asked, Step):
            prompt, wanted = asked.prompt, sorted({token for _, token in asked.following})
            sampling = {"max_tokens": 1, "temperature": 0.0, "logprob_token_ids": wanted}
        else:
            prompt, sampling = asked.job.prompt + asked.tokens, self._sampling(asked)
        key = str(next(_request_numbers))
        self._llm.llm_engine.add_request(
            key,
            tokens_input(prompt),
            SamplingParams(**sampling, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY),
            lora_request=self._lora,
        )
        queued[key] = asked

    @cached_property
    def _lora(self) -> Any:
        from vllm.lora.request import LoRARequest

        return self._adapter and LoRARequest("adapter", 1, self._adapter.files.location)

    def _sampling(self, progress: Progress) -> dict[str, Any]:
        job, written = progress.job, len(progress.tokens)
        sampling: dict[str, Any] = {
            "max_tokens": job.limit - written,
            "temperature": job.request.temperature,
            "seed": job.request.seed ^ (written << 32),  # a later stage draws anew
        }
        if job.scored:
            sampling["logprob_token_ids"] = list(self._chat.answer_tokens(job.request.words))
        elif progress.thinking:
            sampling["stop_token_ids"] = [job.closing_token]
        elif job.schema:
            from vllm.sampling_params import StructuredOutputsParams

            sampling["structured_outputs"] = StructuredOutputsParams(json=job.schema)
        return sampling

    def _completion(self, output: Any) -> Any:
        (completion,) = output.outputs
        if completion.finish_reason not in ("stop", "length"):
            raise SupmimicError(
                f"vLLM gave up a request to {self.name} ({completion.finish_reason}). Its log is "
                "above. Run the command again."
            )
        return completion

    def _tally(self, step: Step, output: Any) -> Iterator[tuple[int, Reply]]:
        """The replies to the jobs that lacked only this step."""
        found = self._completion(output).logprobs[0]
        step.following[0][0].computed += len(step.prompt) - (output.num_cached_tokens or 0)
        for tally, token in step.following:
            tally.logprobs.append(found[token].logprob)
            if len(tally.logprobs) == (job := tally.job).continued:
                yield job.position, self._likelihood(job, tally.logprobs, tally.computed)

    def _read(self, progress: Progress, output: Any) -> Reply | None:
        """None if the job has another stage to go."""
        job, completion = progress.job, self._completion(output)
        if not progress.tokens:
            progress.cached_tokens = output.num_cached_tokens or 0
        progress.tokens += completion.token_ids
        paused = progress.thinking and progress.tokens[-1] == job.closing_token
        if paused and len(progress.tokens) < job.limit:
            progress.thinking = not self._chat.closed_thinking(progress.tokens)
            return None
        computed = len(job.prompt) - progress.cached_tokens
        if job.scored:
            logprobs = {token: entry.logprob for token, entry in completion.logprobs[0].items()}
            return self._score(job, progress.tokens[0], logprobs, computed)
        ended = completion.finish_reason == "stop" and not paused
        return self._written(job, progress.tokens, computed, ended=ended)


@contextmanager
def starting_workers(lifetime: ExitStack) -> Iterator[None]:
    """Until `lifetime` closes, the workers started in this block cannot outlive this process.

    vLLM's would otherwise keep the GPU's memory, and the resumed run could not start.
    """
    before = set(multiprocessing.active_children())
    # A spawned worker imports the main module, and so would run a script again that has no
    # `if __name__` guard. vLLM chooses to spawn, and multiprocessing has no switch for the import.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
    workers = [str(child.pid) for child in set(multiprocessing.active_children()) - before]
    command = [sys.executable, "-I", "-c", _WATCHER, *workers]
    # In a session of its own, a notebook's interrupt does not reach it.
    watcher = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    lifetime.enter_context(watcher)
    lifetime.callback(watcher.kill)
