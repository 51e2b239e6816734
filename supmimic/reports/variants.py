"""Runs of one model that differ only in a hint or a wording."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from supmimic._util.hashes import digest
from supmimic.engines import ENGINES, Options
from supmimic.prompts import template_of, view_in_words
from supmimic.store import Run, RunInfo

SAMPLING = ("temperature", "max_tokens")


def setup(info: RunInfo, apart_from: str) -> str:
    """Equal for runs that were asked alike, but for this key of the template."""
    template = {key: value for key, value in info.template.items() if key != apart_from}
    if not template.keys() & {"order", "examples", "suggest"}:  # it chose only the hint
        template.pop("seed", None)
    asked: object = template
    if info.mode == "imported":  # which may have named no template
        asked = view_in_words(template_of(info.model_copy(update={"template": template})))
    engine = ENGINES.get(info.model.partition("/")[0])
    operational = (engine.options_type if engine else Options).operational | {"revision"}
    options = {key: value for key, value in info.options.items() if key not in operational}
    sampling = [info.seeds, *map(info.decoding.get, SAMPLING)] if info.mode == "reason" else []
    return digest(info.model, info.revision, info.mode, options, sampling, info.repeats, asked)


def wording_of(info: RunInfo) -> int:
    return int(info.template.get("wording", 0))


def wording_series(runs: Sequence[Run], every_item: pl.DataFrame) -> Iterator[list[Run]]:
    """Each model's runs under several wordings, in order, cut to the tasks that they finished.

    No score decides which are in it, and neither does how many answers are invalid.
    """
    alike: dict[str, dict[int, Run]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: (-run.answers.height, run.name)):
        answers = run.answers.group_by("item_id").len().filter(pl.col("len") >= run.info.repeats)
        unfinished = every_item.join(answers, on="item_id", how="anti")["task"].unique()
        items = run.items.remove(pl.col("task").is_in(unfinished.implode()))
        if items.height:
            kept = run.answers.join(items, on="item_id", how="semi")
            finished = replace(run, items=items, answers=kept)
            alike[setup(run.info, "wording")].setdefault(wording_of(run.info), finished)
    for series in alike.values():
        if len(series) > 1:
            yield [series[wording] for wording in sorted(series)]


def pooled(series: Sequence[Run]) -> Run:
    """One run, in which each wording is further repeats. So it adds no trials to an interval."""
    first, repeats = series[0], series[0].info.repeats
    answers = pl.concat(
        [
            run.answers.with_columns(pl.col("repeat") + at * repeats)
            for at, run in enumerate(series)
        ],
        how="diagonal_relaxed",
    )
    items = pl.concat([run.items for run in series], how="diagonal").unique("item_id")
    template = {key: value for key, value in first.info.template.items() if key != "wording"}
    info = first.info.model_copy(
        update={"items": items.height, "limit": None, "template": template}
    )
    return Run(f"{first.name} ({len(series)} wordings)", info, answers, items.sort("item_id"))
