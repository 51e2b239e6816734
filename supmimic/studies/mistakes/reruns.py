"""`probe` on the pair benchmark: a run's items again, without and with a prompt patch."""

from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl

from supmimic._util.hashes import digest
from supmimic.engines import Model
from supmimic.errors import SupmimicError
from supmimic.judges.probe_tables import RERUN_TEMPERATURE, probe_tables
from supmimic.prompts import template_of
from supmimic.reports import publishing_study
from supmimic.runs.evaluation import answer_items, made_by, open_respondent
from supmimic.runs.subsets import limited
from supmimic.stats.marks import TRUTH
from supmimic.store import Benchmark, Run, Study, read_parquet, write_parquet
from supmimic.studies.mistakes.answers import ANSWER, graded, reason_runs
from supmimic.studies.mistakes.study import DETAILS

OUTCOMES = "outcomes.parquet"
RERUNS = "reruns"


def probe_run(
    benchmark: Benchmark,
    first: Run,
    model: Model,
    patch: str,
    folder: Path,
    *,
    study: str,
    limit: int | None,
) -> Study:
    """`model` is the one that made the run `first`, as it can be reached now."""
    outcomes = _first_outcomes(benchmark, first, study)
    items = limited(first.items.join(outcomes, on="item_id", how="semi"), limit)
    outcomes = outcomes.join(items, on="item_id", how="semi")

    settings = _settings(benchmark, first, model)
    settings |= {
        "temperature": settings["temperature"] or RERUN_TEMPERATURE,
        "seed": max(first.info.seeds) + 1,
        "journal": benchmark.layout.run(first.name) / RERUNS,
    }
    plain = settings.pop("template")
    patched = plain.model_copy(update={"system": f"{plain.system}\n\n{patch}".strip()})
    for arm, template in (("unpatched", plain), ("patched", patched)):
        answers = answer_items(benchmark, items, model, template=template, **settings)
        outcomes = outcomes.join(
            answers.select("item_id", pl.col("answer", "response").name.prefix(f"{arm}_")),
            on="item_id",
        ).with_columns((pl.col(f"{arm}_answer") != TRUTH).alias(f"{arm}_wrong"))

    notes = [
        f"The run {first.name} of {first.info.model}, asked twice more at temperature "
        f"{settings['temperature']:g} with seed {settings['seed']}: without the patch and with it. "
        "An invalid answer counts as wrong. The groups are diagnoses.",
        *(["Records were allowed to go to another host."] if model.allow_remote else []),
    ]
    result = Study(
        title=f"Probe: {folder.name}",
        fingerprint=benchmark.fingerprint,
        notes=notes,
        tables=probe_tables(outcomes.rename({"diagnosis_id": "cluster"})),
    )
    with publishing_study(result, folder, benchmark) as draft:
        write_parquet(draft / OUTCOMES, outcomes.sort("item_id").with_columns(patch=pl.lit(patch)))
    return result


def one_run(benchmark: Benchmark, name: str | None) -> Run:
    runs = reason_runs(benchmark, name or ())
    if len(runs) > 1:
        names = ", ".join(run.name for run in runs)
        raise SupmimicError(f"{benchmark.path} has several runs. Choose one with --run: {names}.")
    return runs[0]


def _first_outcomes(benchmark: Benchmark, run: Run, study: str) -> pl.DataFrame:
    """How the run's first repeat failed each item, as `mode`. Null where it was right."""
    details = benchmark.layout.study(study) / DETAILS
    labels = read_parquet(details) if details.exists() else pl.DataFrame()
    answers = graded(run).filter(repeat=0)
    needs_labels = "wrong" in answers["outcome"]
    if "mode" not in labels.columns or (needs_labels and run.name not in labels["run"]):
        raise SupmimicError(
            f"The study '{study}' has no failure modes of the run '{run.name}'. Run "
            f"`supmimic mistakes {benchmark.path} --run {run.name} --judge MODEL` first."
        )
    # By the response too, since the run may have been answered anew after it was judged.
    key = ["run", *ANSWER, "response"]
    answers = answers.join(labels.select(*key, "mode"), on=key, how="left")
    unjudged = pl.col("outcome").replace({"right": None, "wrong": "unsorted"})
    return answers.select("item_id", "diagnosis_id", "label", mode=pl.coalesce("mode", unjudged))


def _settings(benchmark: Benchmark, run: Run, model: Model) -> dict[str, Any]:
    """Those with which the run was made."""
    settings: dict[str, Any] = {
        "mode": "reason",
        "temperature": run.info.decoding["temperature"],
        "max_tokens": run.info.decoding["max_tokens"],
        "seed": run.info.seeds[0],
        "template": template_of(run.info),
    }
    with closing(open_respondent(benchmark, model, **settings)) as respondent:
        same = digest(respondent.settings()) == run.info.settings_hash and made_by(run, respondent)
    if not same:
        raise SupmimicError(
            f"{run.info.model} would not be asked as it was in the run '{run.name}': its weights "
            "have changed since, or an --option changes its answers. Evaluate it again first."
        )
    return settings
