"""Writes a benchmark in the formats of other tools."""

import json
import shlex
from itertools import islice
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from supmimic import store
from supmimic._util.hashes import random_stream
from supmimic._util.progress import say
from supmimic.diagnoses.splits import Case, balanced_cases, in_split
from supmimic.engines.base import YES_NO
from supmimic.errors import SupmimicError
from supmimic.interop import authors, recipes
from supmimic.prompts import Prompter, Question, questions_of
from supmimic.prompts.prompter import solved_examples
from supmimic.prompts.questions import answer_words
from supmimic.prompts.templates import MODES
from supmimic.runs.subsets import limited, of_tasks
from supmimic.stats.grading import TRUTH
from supmimic.store import Benchmark, DataClass
from supmimic.store.manifest import FORMAT_VERSION
from supmimic.tasks import tasks_in

EXPORT_INFO = "export.json"
HINTED = "-hinted"  # ends such an export's item ids, so that its answers cannot pass for plain ones
NOTICES = {
    "restricted": (
        "This export holds restricted patient records. Their data use agreement covers it: do not "
        "publish, upload or commit it, and send it to no third party, hosted model APIs included."
    ),
    "open": "This export holds records of real patients, under the licence of their open source.",
    "simulated": "This export holds records of simulated patients. None is a real person.",
}
FORMATS = ("jsonl", "parquet", "inspect", "lm-eval", "sft", "authors", "recipe")
ITEMS_JSONL, ITEMS_PARQUET = "items.jsonl", "items.parquet"
LM_EVAL_TASK = "task: supmimic\nclass: !function supmimic.interop.lm_eval_task.SupmimicTask\n"
# The header of a README tells `datasets` which file holds the data.
DATASET_HEADER = "---\nconfigs:\n- config_name: default\n  data_files:\n{splits}---\n"

_LOAD = 'datasets.load_dataset({out!r}, split="test", cache_dir={cache!r})'
NEXT_STEPS = {
    "jsonl": _LOAD,
    "parquet": _LOAD,
    "inspect": "inspect eval supmimic/supmimic -T export={quoted} --log-dir {quoted}/logs "
    "--model hf/MODEL",
    "lm-eval": "lm_eval --tasks supmimic --include_path {quoted} --output_path {quoted}/logs "
    "--apply_chat_template --model hf --model_args pretrained=MODEL",
    "sft": 'datasets.load_dataset({out!r}, split="train", cache_dir={cache!r})',
    "authors": "supmimic import benchmark {quoted} --out BENCH",
}
SPLITS = ("train", "dev")


class ExportInfo(BaseModel):
    """export.json."""

    format_version: int = FORMAT_VERSION
    format: str
    fingerprint: str
    data_class: DataClass
    holds_records: bool
    mode: str | None = None  # of the prompts, where there are any
    plugins: list[str] = []  # those that another tool needs, to score their tasks
    files: list[str] = []


def export(
    bench: str | Path | Benchmark,
    format: str,
    out: str | Path,
    *,
    mode: str = "score",
    tasks: str | list[str] | None = None,
    template: str | Path | None = None,
    limit: int | None = None,
) -> Path:
    """Write the benchmark for another tool, or a recipe for another lab.

    Every format but recipe holds patient records. sft holds chats about the training split.

    Args:
        bench: The benchmark folder.
        format: jsonl, parquet, inspect, lm-eval, sft, authors or recipe.
        out: The folder to write.
        mode: score: one token's probabilities. reason: a rationale in JSON.
        tasks: Write only these, with commas between them. Default: all that suit the mode.
        template: The prompt: compact (the default), findings, paper, or a file.
        limit: Write at most this many items, or for sft this many chats in each file.

    Returns:
        The folder.

    Example:
        >>> folder = supmimic.export("bench", "jsonl", "prompts", limit=8)
        >>> (folder / "items.jsonl").exists()
        True
    """
    benchmark, out, format = store.open_benchmark(bench), Path(out), format.strip().lower()
    if format not in FORMATS:
        raise SupmimicError(f"There is no format '{format}'. Formats: {', '.join(FORMATS)}.")
    if out.resolve().is_relative_to(benchmark.layout.report.resolve()):
        raise SupmimicError(f"{out} is part of the publishable report. Give another --out.")
    prompter = None if format in ("authors", "recipe") else Prompter(benchmark, template, mode)
    if prompter and prompter.mode not in MODES:
        raise SupmimicError(f"An export puts questions. Give --mode {' or '.join(MODES)}.")
    items = benchmark.items
    if format not in ("sft", "recipe"):
        items = of_tasks(items, tasks, prompter.mode if prompter else "score")
        items = limited(single_turn(items, "an export holds one question for each item"), limit)
    elif tasks:
        raise SupmimicError(f"The format {format} holds no items: leave out --tasks.")
    items = prompter.answerable(items) if prompter else items
    cases = _sft_cases(benchmark, prompter, limit) if prompter and format == "sft" else None
    info = ExportInfo(
        format=format,
        fingerprint=benchmark.fingerprint,
        data_class=benchmark.manifest.data_class,
        holds_records=format != "recipe",
        mode=prompter.mode if prompter else None,
        plugins=list(benchmark.settings.plugins) if format in ("inspect", "lm-eval") else [],
    )
    notice = NOTICES[info.data_class] if info.holds_records else "A recipe holds no patient data."
    # Copies go beside the folder: a recipe that replaces records must hold none.
    output = store.Output(out, "export", copies_in=out.resolve().parent)
    output.refuse_other_files()
    with output.replaced() as folder:
        if info.holds_records:
            out.chmod(0o700)
            store.private_folder(folder)
        splits, notes = {}, []
        if prompter and cases:
            splits = _write_chats(cases, prompter, folder)
        elif prompter:
            splits = {
                "test": _write_prompts(_with_prompts(benchmark, items, prompter), format, folder)
            }
        elif format == "authors":
            authors.write_layout(benchmark, items, folder)
        else:
            notes = recipes.write_recipe(benchmark, folder)
        listed = "".join(
            f"  - split: {split}\n    path: {file}\n" for split, file in splits.items()
        )
        header = DATASET_HEADER.format(splits=listed) if splits else ""
        step = next_step(format, folder, Path())
        readme = f"{header}# SUP-MIMIC benchmark ({format})\n\n{notice}\n\n    {step}\n"
        readme += "".join(f"\n    # {note}\n" for note in notes)
        (folder / "README.md").write_text(readme, encoding="utf-8")
        written = (f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file())
        info.files = sorted({EXPORT_INFO, output.inventory.name, *written})
        store.write_json(folder / EXPORT_INFO, info.model_dump())
    say("\n".join([notice, *notes]))
    if info.holds_records and info.data_class == "restricted":
        say("Other tools copy records to their own logs and caches. Keep those as private.")
    return out


def single_turn(items: pl.DataFrame, why: str) -> pl.DataFrame:
    """Without the tasks that ask follow-ups, whose first answer must not be graded as the last."""
    for task in tasks_in(items):
        if task.has_follow_ups:
            say(f"Left out: the task {task.name} asks follow-ups, and {why}.")
            items = items.filter(~task.asked)
            if items.is_empty():
                raise SupmimicError("No task is left. Ask these with `supmimic evaluate`.")
    return items


def next_step(format: str, folder: Path, called: Path | None = None) -> str:
    """The command that uses the export in `folder`, from where its path is `called`."""
    out = called or folder
    if (format := format.strip().lower()) == "recipe":
        return recipes.rebuild_command(folder, out)
    step = NEXT_STEPS[format]
    return step.format(out=str(out), cache=str(out / "cache"), quoted=shlex.quote(str(out)))


def _with_prompts(benchmark: Benchmark, items: pl.DataFrame, prompter: Prompter) -> pl.DataFrame:
    """In an order that says nothing of labels, and in which a tool's own limit takes a sample."""
    items = items.sort(pl.coalesce("pair_id", "item_id"), "item_id")  # ids are hashes
    prompts = [
        {message["role"]: message["content"] for message in prompter.messages(question)}
        for question in questions_of(items)
    ]
    titles = dict(benchmark.topics.select("diagnosis_id", "title").iter_rows())
    rows = items.with_columns(
        diagnosis=pl.col("diagnosis_id").replace_strict(titles),
        system=pl.Series([prompt.get("system", "") for prompt in prompts]),
        prompt=pl.Series([prompt["user"] for prompt in prompts]),
        target=TRUTH,
    )
    if prompter.template.suggest != "none":
        rows = rows.with_columns(pl.col("item_id") + HINTED)
    if instead := prompter.lettered(None):
        own = pl.selectors.by_name("choices", require_all=False)
        rows = rows.with_columns(choices=pl.coalesce(own, pl.lit(list(instead))))
    if "choices" not in rows:
        return rows
    replies = [
        answer_words(choices)[(choices or YES_NO).index(target)]
        for choices, target in rows["choices", "target"].rows()
    ]
    return rows.with_columns(target_reply=pl.Series(replies, dtype=pl.String))


def _write_prompts(rows: pl.DataFrame, format: str, folder: Path) -> str:
    """Returns the file's name."""
    if format == "jsonl":
        (folder / ITEMS_JSONL).write_bytes(rows.write_ndjson().encode())
        return ITEMS_JSONL
    store.write_parquet(folder / ITEMS_PARQUET, rows)
    if format == "lm-eval":
        (folder / "supmimic.yaml").write_text(LM_EVAL_TASK)
    return ITEMS_PARQUET


def _sft_cases(
    benchmark: Benchmark, prompter: Prompter, limit: int | None
) -> dict[str, list[Case]]:
    """For each split, shuffled: equally many yes and no for each diagnosis, and `limit` at most."""
    if not in_split(benchmark, "train").any():
        raise SupmimicError(
            f"{benchmark.path} has no training split, so a model would be tuned on the patients "
            "that it is then tested on. Build it with --set split.train=0.5."
        )
    if limit is not None and limit < 2:
        raise SupmimicError("--limit must be at least 2 here: a yes and a no.")
    # A solved example's answer stands in every prompt.
    template = prompter.template
    solved = solved_examples(benchmark, template.examples, template.seed, "The template")
    shown = [case.stay_id for case in solved]
    seed, found = benchmark.settings.seed, {}
    for split in SPLITS:
        pairs = islice(balanced_cases(benchmark, split, seed, without=shown), limit and limit // 2)
        cases = [case for pair in pairs for case in pair]
        order = random_stream(seed, "sft", split).permutation(len(cases))
        found[split] = [cases[place] for place in order]
    if not found["train"]:
        raise SupmimicError(
            f"No diagnosis has both a yes and a no in the training split of {benchmark.path}. "
            "Raise split.train."
        )
    return found


def _write_chats(cases: dict[str, list[Case]], prompter: Prompter, folder: Path) -> dict[str, str]:
    """Returns the file of each split that is not empty, since `datasets` refuses one that is."""
    for split, own in cases.items():
        with (folder / f"{split}.jsonl").open("w", encoding="ascii", newline="\n") as file:
            file.writelines(json.dumps(_chat(case, prompter)) + "\n" for case in own)
        diagnoses = len({case.diagnosis_id for case in own})
        say(f"{split}.jsonl has {len(own):,} examples of {diagnoses:,} diagnoses.")
    if prompter.mode == "reason":
        say("The records hold no reasons, so every reply's rationale is empty.")
    return {split: f"{split}.jsonl" for split, own in cases.items() if own}


def _chat(case: Case, prompter: Prompter) -> dict[str, object]:
    truth = YES_NO[not case.label]
    reply = answer_words(prompter.lettered(None))[not case.label]
    if prompter.mode == "reason":
        reply = json.dumps({"rationale": "", "answer": reply, "probability": float(case.label)})
    prompt = prompter.messages(Question(case.stay_id, case.diagnosis_id, truth=truth))
    messages = [*prompt, {"role": "assistant", "content": reply}]
    return {"stay_id": case.stay_id, "diagnosis_id": case.diagnosis_id, "messages": messages}
