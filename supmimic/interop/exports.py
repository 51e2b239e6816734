"""Writes a benchmark in the formats of other tools."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from supmimic import store
from supmimic._util.definitions import read_toml
from supmimic._util.progress import say
from supmimic.engines.base import YES_NO
from supmimic.errors import SupmimicError
from supmimic.interop import authors, recipes, releases
from supmimic.interop.harnesses import EXPORT_INFO, ExportInfo
from supmimic.interop.training import Row, training_rows
from supmimic.prompts import Prompter, questions_of
from supmimic.prompts.questions import answer_words
from supmimic.prompts.templates import MODES
from supmimic.runs.subsets import limited, of_tasks
from supmimic.stats.grading import TRUTH
from supmimic.store import Benchmark
from supmimic.tasks import tasks_in

HINTED = "-hinted"  # ends such an export's item ids, so that its answers cannot pass for plain ones
NOTICES = {
    "restricted": (
        "This export holds restricted patient records. Their data use agreement covers it: do not "
        "publish, upload or commit it, and send it to no third party, hosted model APIs included."
    ),
    "open": "This export holds records of real patients, under the licence of their open source.",
    "simulated": "This export holds records of simulated patients. None is a real person.",
}
TRAINING = ("sft", "rl", "dpo")
FORMATS = read_toml(Path(__file__).with_name("formats.toml"))
LM_EVAL_TASK = "task: supmimic\nclass: !function supmimic.interop.lm_eval_task.SupmimicTask\n"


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

    Every format but recipe holds patient records. A release, of open or simulated data, is a folder
    to publish. sft, rl and dpo hold the training split alone, for TRL's trainers.

    Args:
        bench: The benchmark folder.
        format: jsonl, parquet, inspect, lm-eval, release, sft, rl, dpo, authors or recipe.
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
    if out.resolve() == benchmark.path.resolve():  # a release is an export, and would be replaced
        raise SupmimicError(f"{out} is the benchmark itself. Give another --out.")
    prompter = None if format in ("authors", "recipe") else Prompter(benchmark, template, mode)
    if prompter and prompter.mode not in MODES:
        raise SupmimicError(f"An export puts questions. Give --mode {' or '.join(MODES)}.")
    if format == "release":
        releases.refuse_restricted(benchmark)
        if tasks or template or limit is not None:
            raise SupmimicError("A release is whole: leave out --tasks, --template and --limit.")
    elif tasks and format in ("sft", "recipe"):
        raise SupmimicError(f"The format {format} holds no items: leave out --tasks.")
    splits: Mapping[str, pl.DataFrame | list[Row]] = {}
    if prompter and format in TRAINING:
        splits = training_rows(benchmark, format, prompter, tasks, limit)
    elif format != "recipe":
        items = of_tasks(benchmark.items, tasks, prompter.mode if prompter else "score")
        items = limited(single_turn(items, "an export holds one question for each item"), limit)
        if prompter:
            items = _with_prompts(benchmark, prompter.answerable(items), prompter)
            canary = {"canary": pl.lit(releases.canary(benchmark))} if format == "release" else {}
            splits = {"test": items.with_columns(**canary)}
    plugins = [
        Path(file).name if format == "release" else file for file in benchmark.settings.plugins
    ]
    info = ExportInfo(
        format=format,
        fingerprint=benchmark.fingerprint,
        data_class=benchmark.manifest.data_class,
        holds_records=format != "recipe",
        mode=prompter.mode if prompter else None,
        plugins=plugins if format in ("inspect", "lm-eval", "release") else [],
    )
    notice = NOTICES[info.data_class] if info.holds_records else "A recipe holds no patient data."
    # Copies go beside the folder: a recipe that replaces records must hold none.
    output = store.Output(out, "export", copies_in=out.resolve().parent)
    output.refuse_other_files()
    with output.replaced() as folder:
        if info.holds_records and format != "release":
            out.chmod(0o700)
            store.private_folder(folder)
        configs = splits and _write_splits(splits, format, folder)
        if format == "authors":
            authors.write_layout(benchmark, items, folder)
        notes = recipes.write_recipe(benchmark, folder) if format == "recipe" else []
        steps = next_step(format, folder, Path()).replace("\n", "\n  ")
        if format == "release":
            facts = {"configs": configs, "steps": steps, "mode": info.mode}
            readme = releases.write_release(benchmark, items, folder, **facts)
        else:
            readme = f"---\n{configs}---\n" if configs else ""
            readme += f"# SUP-MIMIC benchmark ({format})\n\n{notice}\n\n    {steps}\n"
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
    """The commands that use the export in `folder`, from where its path is `called`."""
    out = called or folder
    if (format := format.strip().lower()) == "recipe":
        return recipes.rebuild_command(folder, out)
    quoted = shlex.quote(str(out))
    logs = f"{quoted}/logs/NAME" if format == "release" else f"{quoted}/logs"
    steps = FORMATS[format]["steps"].replace("\n", "\n  ")
    return steps.format(out=str(out), cache=str(out / "cache"), quoted=quoted, logs=logs)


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


def _write_splits(splits: Mapping[str, pl.DataFrame | list[Row]], format: str, folder: Path) -> str:
    """Returns the lines of a README's head that tell `datasets` which file holds each."""
    configs = "configs:\n- config_name: default\n  data_files:\n"
    for split, rows in splits.items():
        name = FORMATS[format].get("file", f"{split}.jsonl")
        configs += f"  - split: {split}\n    path: {name}\n"
        if isinstance(rows, list):
            with (folder / name).open("w", encoding="ascii", newline="\n") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        elif format == "jsonl":
            (folder / name).write_bytes(rows.write_ndjson().encode())
        else:
            store.write_parquet(folder / name, rows)
    if format in ("lm-eval", "release"):
        (folder / "supmimic.yaml").write_text(LM_EVAL_TASK)
    return configs
