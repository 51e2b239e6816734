"""What a run is to ask, and what its folder holds of that. A run that was there is never lost."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path

import polars as pl

from supmimic._util.hashes import digest
from supmimic._util.progress import say
from supmimic.errors import SupmimicError
from supmimic.prompts.questions import Attempt
from supmimic.runs.solvers import KEY, ModelSolver, Solver, answer_table
from supmimic.runs.subsets import limited, of_tasks
from supmimic.store import Benchmark, Run, RunInfo, save_run
from supmimic.store.migration import resumable_answers
from supmimic.store.runs import replaceable_run, run_names, set_aside
from supmimic.store.studies import load_hard_set
from supmimic.tasks import tasks_in

MAX_SLUG = 100


class Plan:
    """A run that is yet to be asked. Only `info` needs anything of the model.

    Without a `name`, it is called `stem`, or after its model and mode.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        solver: Solver,
        *,
        name: str | None = None,
        stem: str | None = None,
        tasks: str | Sequence[str] | None = None,
        limit: int | None = None,
        items: str | Path | None = None,
        allow_remote: bool = False,
    ) -> None:
        self.benchmark, self.solver, self.name, self._stem = benchmark, solver, name, stem
        hard_set = None if items is None else load_hard_set(benchmark, items)
        offered = hard_set.items if hard_set else benchmark.items
        if offered.is_empty():
            raise SupmimicError(f"{items or benchmark.path} has no items to ask.")
        self.every_item, offered = offered, of_tasks(offered, tasks, solver.mode)
        self.tasks = [task.name for task in tasks_in(offered)]
        wanted = limited(offered, limit)
        self.items = solver.answerable(wanted)
        skipped = [task.name for task in tasks_in(wanted) if task not in tasks_in(self.items)]
        if self.items.is_empty():
            why = " Its view leaves out the evidence, or it knows only yes and no."
            raise SupmimicError(
                f"{solver.model} cannot answer the task {' or '.join(skipped)}."
                + (why if isinstance(solver, ModelSolver) else "")
            )
        topics = wanted.remove(pl.col("task").is_in(skipped))["diagnosis_id"]
        self._extent = {
            "items": self.items.height,
            "tasks": self.tasks if tasks else [],
            "limit": limit if wanted.height < offered.height else None,
            "skipped_tasks": skipped,
            "skipped_subjects": sorted({*topics} - {*self.items["diagnosis_id"]}),
            "item_set": hard_set.name if hard_set else None,
            "selected_on": hard_set.selected_on if hard_set else [],
            "allow_remote": allow_remote,
        }

    @cached_property
    def attempts(self) -> list[Attempt]:
        return self.solver.attempts(self.items)

    @cached_property
    def keys(self) -> pl.DataFrame:
        """Those of the answers that it needs."""
        rows = [(each.item_id, each.repeat, each.prompt_hash) for each in self.attempts]
        return pl.DataFrame(rows, answer_table([]).select(KEY).schema, orient="row")

    @cached_property
    def info(self) -> RunInfo:
        solver = self.solver
        fields = {
            "fingerprint": self.benchmark.fingerprint,
            "model": solver.model,
            "mode": solver.mode,
            "repeats": solver.repeats,
            "settings_hash": digest(solver.settings()),
            "prompt_hash": _prompts_hash(self.keys),
        }
        return RunInfo.model_validate(solver.description() | fields | self._extent)

    def whole_size(self, items: pl.DataFrame) -> int:
        """How many items their tasks have for this solver, without a limit."""
        return self.solver.answerable(self.every_item.join(items, on="task", how="semi")).height

    def folders(self) -> Iterator["RunFolder"]:
        """Those that it may take: the one that the user named, or stored runs and then free ones.

        Default names are the stem, then that with a mark of the settings, then with a number.
        """
        if self.name is not None:
            yield RunFolder(self, self.name)
            return
        info = self.info
        stem = self._stem or usual_name(info.model, info.mode, info.item_set or "")
        marked = f"{stem}-{str(info.settings_hash)[:6]}"
        own = re.compile(rf"{re.escape(stem)}|{re.escape(marked)}(-\d+)?")
        taken = list(filter(own.fullmatch, run_names(self.benchmark)))
        alike = [folder for name in taken if not (folder := RunFolder(self, name)).conflict]
        # The newest is the likeliest to go on. After a rebuild, models come in their first order.
        yield from (folder for folder in reversed(alike) if folder.is_current)
        yield from (folder for folder in alike if not folder.is_current)
        for number in count():
            if (name := (stem, marked, f"{marked}-{number}")[min(number, 2)]) not in taken:
                yield RunFolder(self, name)


class RunFolder:
    """What the folder of a run holds at one moment, and how much of that serves a plan."""

    def __init__(self, plan: Plan, name: str) -> None:
        self.plan, self.name = plan, name
        run = self.run = replaceable_run(plan.benchmark, name)
        self.conflict = _conflict(run.info, plan.info) if run else None
        self.is_current = bool(run and _is_of_same_build(run.info, plan.info))
        # What the run holds of other tasks stays as it is, and is no concern of the plan.
        self._own, self._others = run, None
        if run and self.is_current and {*run.items["task"]} - {*plan.tasks}:
            is_planned = pl.col("task").is_in(plan.tasks)
            run, self._others = (_part(run, each) for each in (is_planned, ~is_planned))
            self._own = run
        # Answers to another build are left to the journal, which knows them by their prompts.
        self.answers = run.answers if run and self.is_current else answer_table([])
        planned = self.answers.join(plan.keys, on=KEY, how="semi", nulls_equal=True)
        self._reusable = resumable_answers(plan.info.mode, planned)

    @property
    def whole_run(self) -> Run | None:
        """Its run, if that is whole and has answered all that is planned."""
        run, planned = self._own, self.plan.info
        if not run or run.partial or self._reusable.height < self.plan.keys.height:
            return None
        # A hard set that was chosen anew may be a part of the old one.
        same_size = planned.limit or run.info.items == planned.items
        return self.run if same_size and run.info.selected_on == planned.selected_on else None

    def missing(self) -> list[Attempt]:
        answered = set(self._reusable.select("item_id", "repeat").iter_rows())
        return [each for each in self.plan.attempts if (each.item_id, each.repeat) not in answered]

    def refusal(self, conflict: str) -> SupmimicError:
        return SupmimicError(
            f"The run '{self.name}' has {conflict}. It is left as it is. Give another --name, or "
            "put it aside with `supmimic runs delete`."
        )

    def add(self, new: pl.DataFrame, seconds: float) -> Run:
        """Stores further answers, which took `seconds`. Hold `changing_runs` from the look on."""
        if self.conflict:
            raise self.refusal(self.conflict)
        run, plan, benchmark = self._own, self.plan, self.plan.benchmark
        kept, items = self._reusable, plan.items
        carried = {"revision", "parameters", "decoding", "tokens"}
        earlier, larger = run.info if run else plan.info, set()
        if run and self._goes_beyond_plan(run):
            kept = run.answers
            items = pl.concat([run.items, items], how="diagonal")
            items = items.unique("item_id", keep="first", maintain_order=True)
            if items.height == run.items.height > plan.items.height:
                larger = {"items", "limit", "prompt_hash"}
            if earlier.repeats > plan.info.repeats:
                larger |= {"repeats", "seeds"}
        elif self.run and self.run.items.is_empty():
            say(f"The damaged run is kept in {set_aside(benchmark, self.name)}.")
        elif run and kept.height < run.answers.height:
            copy = set_aside(benchmark, self.name)
            say(f"The run '{self.name}' had other items or inputs. It is kept in {copy}.")

        answers = pl.concat([kept, new], how="diagonal").unique(KEY, keep="first").sort(KEY)
        info = plan.info.model_copy(
            update=earlier.model_dump(include=carried)
            | plan.solver.description()
            | earlier.model_dump(include=larger)
        )
        if others := self._others:
            items = pl.concat([others.items, items], how="diagonal")
            answers = pl.concat([others.answers, answers], how="diagonal").sort(KEY)
        if items.height > info.items:
            info = _beside(info, earlier, items, answers)
            is_whole = items.height >= plan.whole_size(items)
            info.limit = None if is_whole else info.limit or earlier.limit
        info.allow_remote |= earlier.allow_remote
        info.seconds = round(earlier.seconds + seconds, 3)
        if info.tokens.get("prompt") and (answered := answers["item_id"].n_unique()):
            computed = info.tokens["prompt"] - info.tokens.get("cached", 0)
            info.tokens |= {"computed": computed, "computed_per_item": round(computed / answered)}
        return save_run(benchmark, self.name, info, answers, items)

    def _goes_beyond_plan(self, run: Run) -> bool:
        """Whether the run has more than the plan: items beyond its limit, or further repeats."""
        plan = self.plan
        stored, planned = set(run.items["item_id"]), set(plan.items["item_id"])
        are_offered = stored <= set(plan.every_item["item_id"])  # a hard set can be chosen anew
        has_more_items = plan.info.limit is not None and are_offered and not stored <= planned
        has_more_repeats = stored <= planned and run.info.repeats > plan.info.repeats
        asked_again = run.answers.join(plan.keys, on=["item_id", "repeat"], how="semi")
        return (
            (has_more_items or has_more_repeats)
            and self.is_current
            and run.info.selected_on == plan.info.selected_on
            and asked_again.height == self._reusable.height  # no prompt has changed
        )


def _part(run: Run, which: pl.Expr) -> Run:
    items = run.items.filter(which)
    answers = run.answers.join(items, on="item_id", how="semi", maintain_order="left")
    info = run.info.model_copy(update={"items": items.height})
    return replace(run, info=info, answers=answers, items=items)


def _beside(info: RunInfo, other: RunInfo, items: pl.DataFrame, answers: pl.DataFrame) -> RunInfo:
    """Of a run that was asked task by task, and has all these `items` and `answers`."""
    joined: dict[str, object] = {
        "items": items.height,
        "tasks": [task.name for task in tasks_in(items)],
        "skipped_subjects": sorted({*info.skipped_subjects, *other.skipped_subjects}),
        "prompt_hash": _prompts_hash(answers),
    }
    return info.model_copy(update=joined)


def _prompts_hash(keys: pl.DataFrame) -> str | None:
    prompts = sorted(keys["prompt_hash"].drop_nulls().unique())
    return digest(prompts) if prompts else None


def usual_name(model: str, *words: str) -> str:
    # Run names are published, so the folders above a local model stay out of them.
    engine, *_, name = re.split(r"[/\\]+", model.rstrip("/\\"))
    return slug_of(engine, name[-MAX_SLUG:], *words)


def slug_of(*words: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", " ".join(words).lower()).strip("-.")[: 2 * MAX_SLUG - 7]


def _conflict(stored: RunInfo, plan: RunInfo) -> str | None:
    """What keeps the planned answers from joining the stored run, if anything."""
    if stored.model != plan.model:
        return f"the answers of another model, {stored.model}"
    if stored.mode != plan.mode:
        return f"answers in another mode, {stored.mode}"
    if stored.item_set != plan.item_set:
        return "answers to another set of items"
    if stored.template != plan.template:
        return "answers to another template"
    if stored.settings_hash == plan.settings_hash or (
        "settings" in stored.unknown and stored.seeds == plan.seeds
    ):
        return None
    return "other settings: the model's revision, an --option, or the sampling"


def _is_of_same_build(stored: RunInfo, plan: RunInfo) -> bool:
    same_fit = stored.training_hash == plan.training_hash or "training" in stored.unknown
    same_readings = stored.readings_hash in (None, plan.readings_hash)
    return same_fit and same_readings and stored.fingerprint == plan.fingerprint
