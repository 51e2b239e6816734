"""`evaluate`: one model's answers to a benchmark, stored as a run."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import polars as pl

from supmimic._util.progress import say
from supmimic.engines import Engine, Model, open_engine
from supmimic.engines.model import OwnCode
from supmimic.engines.python import PythonEngine
from supmimic.engines.registry import must_stay
from supmimic.errors import SupmimicError
from supmimic.prompts import Prompter, Template
from supmimic.prompts.questions import Attempt
from supmimic.prompts.templates import checked_mode
from supmimic.runs import baselines, recheck
from supmimic.runs.asking import LOCKS
from supmimic.runs.cluster import RayEngine
from supmimic.runs.recorder import Plan, RunFolder
from supmimic.runs.replies import Answer
from supmimic.runs.solvers import KEY, Answered, ModelSolver, Sampling, Solver, answer_table
from supmimic.runs.subsets import Shard, one_at_a_time
from supmimic.runs.warnings import run_warnings
from supmimic.store import Benchmark, Run, open_benchmark
from supmimic.store.layout import JOURNAL
from supmimic.store.runs import changing_runs
from supmimic.store.studies import name_in_a_study

# The journal has each reply at once. The tables follow at most this often, or at this cost.
SECONDS_BETWEEN_SAVES = 1
SAVING_SHARE = 0.01
OTHER_ANSWERS = (
    "answers that the model did not repeat when it was asked again: it has other weights or code "
    "now, or it answers at random"
)


def evaluate(
    bench: str | Path | Benchmark,
    model: str | Model | OwnCode,
    *,
    name: str | None = None,
    mode: str = "score",
    tasks: str | list[str] | None = None,
    limit: int | None = None,
    items: str | Path | None = None,
    template: str | Path | None = None,
    repeats: int = 1,
    temperature: float | None = None,
    max_tokens: int | None = None,
    seed: int = 0,
    base_url: str | None = None,
    allow_remote: bool = False,
    options: Mapping[str, Any] | None = None,
    shard: str | None = None,
    ray: bool = False,
    dry_run: bool = False,
) -> Run:
    """Ask a model or a baseline, and store its answers as a run.

    The same command resumes it, and asks only for the answers that the run still lacks.

    Args:
        bench: The benchmark folder.
        model: vllm/, hf/, openai/, python/ or baseline/, then a name. In Python also a function
            from a list of prompts to a list of P(yes), or a scikit-learn classifier, of which
            copies are fitted without the patients that they are asked about.
        name: The run's name. Default: from the model and mode.
        mode: score: one token's probabilities. reason: a rationale in JSON. likelihood: that
            of the diagnosis's name, under hf/ or vllm/.
        tasks: Ask only these, with commas between them. Default: all that suit the mode.
        limit: Ask at most this many.
        items: A hard set that `mistakes` wrote, by name.
        template: The prompt: compact (the default), findings, paper, or a file.
        repeats: Samples of each item, in mode reason.
        temperature: In mode reason. Default: 0, or 0.7 with repeats.
        max_tokens: The most tokens of a reply in mode reason. Default: 1024.
        seed: The same seed gives the same result.
        base_url: The server of an openai/ model.
        allow_remote: Let restricted records go to another host.
        options: Options for the engine.
        shard: Ask only share I of N, counted from 0.
        ray: Run a replica on each GPU or CPU worker, with Ray.
        dry_run: Count items and tokens. Load no weights, and write nothing.

    Returns:
        The run. After a dry run it has no answers, and `info.tokens` has the prompts' length.

    Example:
        >>> run = supmimic.evaluate("bench", "baseline/always-yes")
        >>> set(run.answers["answer"])
        {'yes'}
    """
    benchmark = open_benchmark(bench)
    model = Model.of(model, options=options, base_url=base_url, allow_remote=allow_remote)
    part = Shard.parse(shard)
    sampling: dict[str, Any] = {"temperature": temperature, "max_tokens": max_tokens, "seed": seed}
    solver = open_solver(
        benchmark, model, mode=mode, template=template, repeats=repeats, ray=ray, **sampling
    )
    extent: dict[str, Any] = {"tasks": tasks, "limit": limit, "items": items}
    plan = Plan(benchmark, solver, name=name, allow_remote=model.allow_remote, **extent)
    if dry_run:
        plan.info.tokens = solver.count_tokens(part.of(plan.attempts))
        return Run(name or next(plan.folders()).name, plan.info, answer_table([]), plan.items)
    with closing(solver):
        return carry_out(plan, part)


def open_solver(
    benchmark: Benchmark,
    model: Model,
    *,
    mode: str = "score",
    template: str | Path | Template | None = None,
    ray: bool = False,
    engine: Engine | None = None,
    **settings: Any,
) -> Solver:
    """Checks the settings, whose rest are those of `Sampling.checked`, and loads no weights.

    `engine` is the model's, where several runs share it.
    """
    mode = checked_mode(mode)
    sampling, data_class = Sampling.checked(mode, **settings), benchmark.manifest.data_class
    if baseline := baselines.baseline_named(model.id):
        if mode != "score" or template or model.base_url or model.options:
            raise SupmimicError(
                f"{model.id} reads no prompt: leave out --mode, --template, --base-url and "
                "--option."
            )
        return baselines.KINDS[baseline](benchmark, baseline, sampling.seed)
    engine = engine or open_engine(model, data_class)
    if mode == "likelihood" and not engine.scores_continuations:
        raise SupmimicError(
            f"Mode likelihood needs the probabilities of a text that is given to the model, and "
            f"the engine of {engine.model} has none. Use hf/ or vllm/, or --mode score."
        )
    if isinstance(engine, PythonEngine):
        if mode != "score" or ray:
            raise SupmimicError(
                f"{engine.model} gives probabilities, in this process: leave out --mode and --ray."
            )
        if engine.is_classifier:
            if template:
                raise SupmimicError(f"{engine.model} reads no prompt: leave out --template.")
            return baselines.OwnClassifier(benchmark, engine, sampling.seed)
        if must_stay(model, data_class):
            say(f"{engine.model} gets restricted records. See that it sends them to no other host.")
    if misplaced := engine.options.passed_through.keys() & {"temperature", "max_tokens", "seed"}:
        flag = min(misplaced).replace("_", "-")
        raise SupmimicError(f"{min(misplaced)} is no option of the engine. Give it as --{flag}.")
    if ray:
        engine = RayEngine(engine, benchmark.layout.cache / "ray", must_stay(model, data_class))
    prompter = Prompter(benchmark, template, mode)
    if isinstance(engine, PythonEngine):
        return baselines.OwnFunction(benchmark, engine, prompter, sampling)
    return ModelSolver(engine, prompter, sampling)


def carry_out(plan: Plan, shard: Shard) -> Run:
    """Asks what the run lacks, in the first folder that holds no other model's answers."""
    run = next(filter(None, (_continued(folder, shard) for folder in plan.folders())))
    for warning in run_warnings(run):
        say(warning)
    return run


def answer_items(
    benchmark: Benchmark,
    items: pl.DataFrame,
    model: Model,
    journal: Path,
    *,
    others: Sequence[Path] = (),
    **settings: Any,
) -> pl.DataFrame:
    """The answers table for any items, with the settings of `open_solver`. Stores no run.

    Replies are kept in `journal`. Weights that are known by their hash reuse those in `others` too.
    """
    with closing(open_solver(benchmark, model, **settings)) as solver:
        return answers_of(solver, items, journal, others)


def answers_of(
    solver: Solver, items: pl.DataFrame, journal: Path, others: Sequence[Path] = ()
) -> pl.DataFrame:
    """The same from a solver that stays open."""
    if solver.description().get("template", {}).get("suggest"):
        raise SupmimicError(
            "A hint depends on the label, so a study takes no template with suggest."
        )
    attempts = solver.attempts(solver.answerable(items))
    with one_at_a_time(journal / LOCKS, str(journal)):
        batches = solver.past_trial(attempts, solver.answer(attempts, journal, others))
        answers = answer_table([answer for batch in batches for answer in batch])
    return answers.sort("item_id", "repeat")


def made_by(run: Run, solver: Solver, attempts: list[Attempt] | None = None) -> bool:
    """Whether a solver with the run's settings has its model. `attempts` are of its items."""
    if not solver.rechecked:
        return True
    rows = run.answers.iter_rows(named=True)
    answers = {tuple(map(row.get, KEY)): Answer._make(map(row.get, Answer._fields)) for row in rows}
    stored = {
        attempt: answers[key]
        for attempt in attempts or solver.attempts(run.items)
        if (key := (attempt.item_id, attempt.repeat, attempt.prompt_hash)) in answers
    }
    if stored:
        say(f"Asking a few prompts again, to check that this is the model of the run '{run.name}'.")
    try:
        return solver.gave(stored, run.info)
    except SupmimicError as error:
        raise SupmimicError(
            f"{error}\nThe run '{run.name}' is left as it is, since its model could not be "
            "checked. `supmimic report` shows its scores, and needs no model."
        ) from None


def _continued(folder: RunFolder, shard: Shard) -> Run | None:
    """None if a default name is another model's, or a study's."""
    plan, name = folder.plan, folder.name
    needs_check = plan.solver.rechecked
    if not folder.run and (why := name_in_a_study(plan.benchmark, name)):
        if plan.name is not None:
            raise SupmimicError(f"{why} Or give another --name.")
        say(why)
        return None
    with ExitStack() as locks:
        # A finished run takes no lock, so that it opens from a read-only folder.
        if not (folder.conflict or folder.whole_run):
            lock = plan.benchmark.layout.locks / name
            locks.enter_context(one_at_a_time(lock, f"the run '{name}'", shard))
            if needs_check and shard.count > 1:
                with one_at_a_time(lock / "first-answers", f"the first answers of '{name}'"):
                    needs_check = not _began(RunFolder(plan, name), shard)
            folder = RunFolder(plan, name)  # other commands may have written to it meanwhile

        conflict = folder.conflict
        if needs_check and not conflict and not _is_same_model(folder, shard):
            conflict = OTHER_ANSWERS
        if conflict and plan.name is not None:
            raise folder.refusal(conflict)
        if conflict:
            say(f"The run '{name}' has {conflict}. That run is left as it is.")
            return None
        if whole := folder.whole_run:
            say(f"The run '{name}' has these answers already. Another --name asks afresh.")
            return whole
        missing = folder.missing()
        if kept := len(plan.attempts) - len(missing):
            say(f"The run '{name}' keeps the {kept:,} answers that it has.")
        return _asked(folder, shard.of(missing), shard)


def _began(folder: RunFolder, shard: Shard) -> bool:
    """Of shards that start together, the first stores a few answers to check the others against."""
    if folder.conflict or (folder.run and folder.is_current and folder.run.answers.height):
        return False
    own = shard.of(folder.plan.attempts)
    folder.plan.solver.load(own)
    _asked(folder, own[:: max(1, len(own) // recheck.PROMPTS)], shard)
    return True


def _is_same_model(folder: RunFolder, shard: Shard) -> bool:
    plan, run = folder.plan, folder.run
    # Answers to prompts can tell a model in any build, and a classifier's only in their own.
    if not run or not (folder.is_current or plan.info.prompt_hash):
        return True
    plan.solver.load(shard.of(folder.missing()))
    has_others = folder.is_current and {*run.items["item_id"]} - {*plan.items["item_id"]}
    return made_by(run, plan.solver, None if has_others else plan.attempts)


def _asked(folder: RunFolder, attempts: list[Attempt], shard: Shard) -> Run:
    """Adds the answers to the folder as they arrive, also if the work is interrupted."""
    plan = folder.plan
    batches = plan.solver.answer(attempts, plan.benchmark.layout.run(folder.name) / JOURNAL)
    if (folder.answers["answer"] == "invalid").all():
        batches = plan.solver.past_trial(attempts, batches, is_all=shard.count == 1)
    unsaved: list[Answered] = []
    saved_at, due = time.monotonic(), 0.0

    def save() -> Run:
        with changing_runs(plan.benchmark):
            current = RunFolder(plan, folder.name)  # with what other shards have added
            return current.add(answer_table(unsaved), time.monotonic() - saved_at)

    try:
        for batch in batches:
            unsaved += batch
            if unsaved and (started := time.monotonic()) >= due:
                save()
                unsaved, saved_at = [], time.monotonic()
                due = started + max((saved_at - started) / SAVING_SHARE, SECONDS_BETWEEN_SAVES)
    except BaseException:
        if unsaved:
            save()
        raise
    return save()
