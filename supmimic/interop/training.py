"""What a model may learn from: chats, prompts with a reward, and preferences, in TRL's formats."""

import json
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from supmimic._util.definitions import read_toml, shipped
from supmimic._util.hashes import random_stream
from supmimic._util.progress import say
from supmimic._util.resources import resources
from supmimic.benchmark import mined_anyway
from supmimic.diagnoses import Eligibility
from supmimic.diagnoses.splits import balanced_cases, in_split
from supmimic.engines import YES_NO, Message, Reply
from supmimic.errors import SupmimicError
from supmimic.interop.harnesses import Rules
from supmimic.prompts import Prompter, Question, questions_of
from supmimic.prompts.prompter import solved_examples
from supmimic.prompts.questions import answer_words
from supmimic.runs.subsets import limited, of_tasks
from supmimic.store import Benchmark
from supmimic.tasks import mine, task_named, tasks_without_items

Row = dict[str, Any]


def reward(
    completions: Sequence[str | Sequence[Mapping[str, str]]],
    target: Sequence[str],
    choices: Sequence[Sequence[str]],
    mode: Sequence[str],
    **others: Any,
) -> list[float]:
    """Give 1 for the right answer, and 0 for a wrong, declined or invalid one.

    Pass it to TRL's GRPOTrainer as `reward_funcs`. It reads a reply as `evaluate` does.

    Args:
        completions: Each reply, as a text or as chat messages.
        target: For each reply, this column of an export in the format rl.
        choices: The same.
        mode: The same.
        others: The other columns, and the trainer's state. They are not read.

    Returns:
        The reward of each reply.

    Example:
        >>> replies = ["Yes.", "no", "Cannot tell"]
        >>> supmimic.reward(replies, ["yes"] * 3, [["yes", "no"]] * 3, ["score"] * 3)
        [1.0, 0.0, 0.0]
    """
    rewards = []
    for reply, right, offered, asked_in in zip(completions, target, choices, mode, strict=True):
        last = {"content": reply} if isinstance(reply, str) else reply[-1]
        thought = "<think></think>" if last.get("reasoning_content") else ""  # TRL took it out
        lettered = None if tuple(offered) == YES_NO else offered
        answer = Rules(asked_in).read(Reply(thought + (last.get("content") or "")), lettered)
        rewards.append(float(answer.answer == right))
    return rewards


def training_rows(
    benchmark: Benchmark,
    format: str,
    prompter: Prompter,
    tasks: str | list[str] | None,
    limit: int | None,
) -> dict[str, list[Row]]:
    """The rows of each split that has any, since `datasets` refuses an empty one."""
    if not in_split(benchmark, "train").any():
        raise SupmimicError(
            f"{benchmark.path} has no training split, so a model would be tuned on the patients "
            "that it is then tested on. Build it with --set split.train=0.5."
        )
    # A solved example's answer stands in every prompt.
    template = prompter.template
    solved = solved_examples(benchmark, template.examples, template.seed, "The template")
    shown = [case.stay_id for case in solved]
    if format == "sft":
        rows = {name: _chats(benchmark, name, prompter, limit, shown) for name in ("train", "dev")}
    elif template.suggest != "none":
        raise SupmimicError("A hint earns the reward without the record. Leave out suggest.")
    else:
        mined = _mined_to_learn_from(benchmark, shown)
        prompter = Prompter(mined, template, prompter.mode)
        items = limited(prompter.answerable(of_tasks(mined.items, tasks, prompter.mode)), limit)
        rows = {"train": _rewarded(items, prompter, as_preferences=format == "dpo")}
    if not rows["train"]:
        raise SupmimicError(
            f"No diagnosis has both a yes and a no in the training split of {benchmark.path}. "
            "Raise split.train."
        )
    for split, own in rows.items():
        topics = len({row["diagnosis_id"] for row in own})
        say(f"{split}.jsonl has {len(own):,} examples of {topics:,} diagnoses or findings.")
    if prompter.mode == "reason" and format != "rl":
        say("The records hold no reasons, so every reply's rationale is empty.")
    return {split: own for split, own in rows.items() if own}


def _chats(
    benchmark: Benchmark, split: str, prompter: Prompter, limit: int | None, shown: list[int]
) -> list[Row]:
    """Shuffled: equally many yes and no for each diagnosis, and `limit` at most."""
    if limit is not None and limit < 2:
        raise SupmimicError("--limit must be at least 2 here: a yes and a no.")
    seed, rows = benchmark.settings.seed, []
    pairs = islice(balanced_cases(benchmark, split, seed, without=shown), limit and limit // 2)
    for stay_id, diagnosis_id, label in (case for pair in pairs for case in pair):
        question = Question(stay_id, diagnosis_id, truth=YES_NO[not label])
        messages = prompter.messages(question) + _reply(prompter, question, YES_NO[not label])
        rows.append({"stay_id": stay_id, "diagnosis_id": diagnosis_id, "messages": messages})
    return [rows[place] for place in random_stream(seed, "sft", split).permutation(len(rows))]


def _mined_to_learn_from(benchmark: Benchmark, shown: list[int]) -> Benchmark:
    """The benchmark with other items, whose patients and donors are all of the training split."""
    from supmimic.mining.anchors import Pool  # no other export waits for numba
    from supmimic.mining.ranking import encode

    tables, settings = benchmark.tables | {"rivals": benchmark.rivals}, benchmark.settings
    eligibility = Eligibility(tables, settings)
    encoded = encode(benchmark.features, benchmark.columns, eligibility.in_train)
    eligibility.in_test = eligibility.in_train & ~np.isin(encoded.stay_ids, shown)
    mined, settings = mined_anyway(
        lambda each: mine(Pool(tables, encoded, eligibility, each, resources(None).threads)),
        settings.changed(read_toml(shipped("pairs", "training.toml"))),
    )
    for task in tasks_without_items(settings, mined["items"]):
        say(task.why_empty)
    return Benchmark(benchmark.path, benchmark.manifest, tables | mined)


def _rewarded(items: pl.DataFrame, prompter: Prompter, as_preferences: bool) -> list[Row]:
    """Every column has one type in all rows, since `datasets` infers it from the first."""
    items, rows = items.sort("pair_id", "item_id"), []  # ids are hashes
    for item, question in zip(items.iter_rows(named=True), questions_of(items), strict=True):
        row = {name: item[name] for name in ("stay_id", "diagnosis_id", "task", "pair_id")}
        row |= {"edits": question.edits or "{}", "prompt": prompter.messages(question)}
        right, declining = str(question.truth), task_named(item["task"]).abstention
        if as_preferences:
            # The choice before it, so that a case rejects each as often as it prefers it.
            offered = [each for each in question.choices or YES_NO if each != declining]
            row["chosen"] = _reply(prompter, question, right)
            row["rejected"] = _reply(prompter, question, offered[offered.index(right) - 1])
        else:
            choices = prompter.lettered(question.choices) or YES_NO
            row |= {"target": right, "choices": choices, "mode": prompter.mode}
        rows.append(row)
    return rows


def _reply(prompter: Prompter, question: Question, answer: str) -> list[Message]:
    choices = prompter.lettered(question.choices)
    text = answer_words(choices)[(choices or YES_NO).index(answer)]
    if prompter.mode == "reason":
        text = json.dumps({"rationale": "", "answer": text, "probability": float(text != "no")})
    return [{"role": "assistant", "content": text}]
