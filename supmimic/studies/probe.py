"""`probe`: tries a prompt patch on a run of a benchmark, or on a graded set of cases.

Failures that were picked for failing partly pass on any second try. So the patch is compared with
a rerun without it, and never with the run that found them.
"""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from supmimic import store
from supmimic._util.definitions import read_text, read_toml, shipped
from supmimic._util.hashes import digest
from supmimic.cases.format import CASES, claimed, data_class, read_cases
from supmimic.cases.grades import GRADING, Grading, sample
from supmimic.cases.rubrics import Candidate, examine
from supmimic.engines import Model
from supmimic.errors import SupmimicError
from supmimic.judges import Committee, load_prompt
from supmimic.prompts import template_of
from supmimic.reports import publishing_study
from supmimic.runs.asking import Asker
from supmimic.runs.evaluation import answer_items, made_by, open_solver
from supmimic.runs.recheck import Sample, engine_gave
from supmimic.runs.solvers import Sampling
from supmimic.runs.subsets import limited
from supmimic.stats.grading import TRUTH
from supmimic.stats.tests import Interval, cluster_difference, cluster_ratio
from supmimic.store import Benchmark, Run, Study, StudyTable, study_table
from supmimic.store.layout import JOURNAL, VERDICTS, checked_name
from supmimic.store.migration import read_stored
from supmimic.store.studies import EXAM, load_study
from supmimic.studies.mistakes import DETAILS, hard_set, reason_runs
from supmimic.tasks import Row

OUTCOMES, RERUNS = "outcomes.parquet", "reruns"
MAX_PATCH_BYTES = 1 << 20
# Both reruns are sampled. A greedy rerun would repeat every first failure, while any change of
# the prompt shakes some loose: regression to the mean would then pass for a fix.
RERUN_TEMPERATURE, RERUN_SEED = 0.7, 1
SHARE_TO_MEND = 0.5
MIN_CLUSTERS = 10  # with a failure that recurred; fewer give no verdict
VERDICT = {1: "mended by the prompt", -1: "needs expert data", 0: "undecided"}  # by side


def probe(
    folder: str | Path | Benchmark,
    patch: str | Path,
    *,
    run: str | None = None,
    study: str = "mistakes",
    name: str | None = None,
    limit: int | None = None,
    base_url: str | None = None,
    allow_remote: bool = False,
    options: Mapping[str, Any] | None = None,
) -> Study:
    """Ask again without and with a prompt patch: what does it mend, and what does it break?

    Args:
        folder: A benchmark, or what `cases grade` wrote.
        patch: An instruction, a text file, or the name of a failure mode.
        run: The run to ask again. Default: the only one in mode reason.
        study: The `mistakes` study that judged it.
        name: The name of this study. Default: from a hash of the patch.
        limit: Ask at most this many.
        base_url: The server of an openai/ model.
        allow_remote: Let restricted records go to another host.
        options: Options for the engine.

    Returns:
        The paired change for each failure mode, as a study.

    Example:
        >>> model = supmimic.Model("openai/example", base_url=url)
        >>> run = supmimic.evaluate("bench", model, mode="reason")
        >>> judged = supmimic.mistakes("bench", judges=model)
        >>> study = supmimic.probe("bench", "Weigh all values.", base_url=url, name="weigh")
        >>> study.title
        'Probe: weigh'
    """
    text, reach = patch_text(patch), {"base_url": base_url, "allow_remote": allow_remote}
    benchmark = None
    if not isinstance(folder, Benchmark) and Path(folder, GRADING).exists():
        if run:
            raise SupmimicError(f"{folder} holds graded cases, and no runs. Leave out --run.")
        out = results_folder(Path(folder), text, run, name)
        result, outcomes = _rerun_cases(Path(folder), out, text, limit, options=options, **reach)
        clusters = outcomes["cluster"]
    else:
        benchmark = store.open_benchmark(folder)
        out = results_folder(benchmark.path, text, run, name)
        first, *others = runs = reason_runs(benchmark, run or ())
        if others:
            names = ", ".join(each.name for each in runs)
            raise SupmimicError(
                f"{benchmark.path} has several runs. Choose one with --run: {names}."
            )
        stored = Model(first.info.model, options=first.info.options)
        model = Model.of(stored, options=options, base_url=base_url, allow_remote=allow_remote)
        failures = _first_outcomes(benchmark, first, study, limit)
        notes, outcomes = _rerun_items(benchmark, first, model, text, failures)
        result = Study(title=f"Probe: {out.name}", fingerprint=benchmark.fingerprint, notes=notes)
        result.tables = _exams(benchmark.layout.study(study))
        clusters = outcomes["diagnosis_id"]
    result.tables[:0] = probe_tables(outcomes.with_columns(cluster=clusters))
    with publishing_study(result, out, benchmark) as draft:
        store.write_parquet(draft / OUTCOMES, outcomes)
    return result


def results_folder(folder: Path, text: str, run: str | None, name: str | None) -> Path:
    if (folder / GRADING).exists():
        return folder / checked_name(name or f"probe-{digest(text)[:8]}")
    return store.Layout(folder).study(name or f"probe-{digest(run, text)[:8]}")


def patch_text(patch: str | Path) -> str:
    named = read_toml(shipped("eval", "judging", "patches.toml"))
    given = str(patch).strip()
    # A mistyped file name must not be sent as an instruction.
    names_a_file = len(given.split()) < 2 or given.lower().endswith((".txt", ".md"))
    if isinstance(patch, str) and not names_a_file:
        return given
    if given.lower() in named:
        return named[given.lower()]
    if not Path(given).is_file():
        raise SupmimicError(
            f"No patch '{given}'. Give the instruction itself in quotes, a text file, "
            f"or one of: {', '.join(named)}."
        )
    if not (text := read_text(Path(given), MAX_PATCH_BYTES).strip()):
        raise SupmimicError(f"{given} is empty. Write the instruction that you want to try.")
    return text


def probe_tables(outcomes: pl.DataFrame) -> list[StudyTable]:
    """`outcomes` has a row for each item that was rerun, with these columns:

    cluster          items that are not independent share one
    mode             how it failed in the first run, or null if it was right
    unpatched_wrong  in the rerun without the patch, or null if that is unknown
    patched_wrong    in the rerun with it
    """
    failed = outcomes.drop_nulls("mode").sort("mode").group_by("mode", maintain_order=True)
    modes = ({"mode": mode, **_verdict(group), **_change(group)} for (mode,), group in failed)
    by_mode = study_table("probe", modes, share=SHARE_TO_MEND, groups=MIN_CLUSTERS)
    groups = {"Right in the first run": outcomes.filter(pl.col("mode").is_null()), "All": outcomes}
    rows = [{"group": name, **_change(group)} for name, group in groups.items()]
    _, before, after = _paired(outcomes)
    harm = " Over all items, this patch broke more than it fixed." * (after.sum() > before.sum())
    return [by_mode, study_table("side_effects", rows, harm=harm)]


def _exams(study: Path) -> list[StudyTable]:
    """Those of the judges who sorted its failures."""
    return [table for table in load_study(study).tables if table.name == EXAM]


def _paired(outcomes: pl.DataFrame) -> pl.DataFrame:
    wrong = pl.col("unpatched_wrong", "patched_wrong").cast(int)
    return outcomes.select("cluster", wrong).drop_nulls()


def _change(outcomes: pl.DataFrame) -> dict[str, Any]:
    clusters, before, after = _paired(outcomes)
    change, p = cluster_difference(after - before, clusters)
    return {
        "items": len(clusters),
        "unknown": outcomes.height - len(clusters),
        "wrong_unpatched": before.mean(),
        "wrong_patched": after.mean(),
        **change.cells("change"),
        "p": p,
        "fixed": (after < before).sum(),
        "broken": (after > before).sum(),
    }


def _verdict(outcomes: pl.DataFrame) -> Row:
    clusters, before, after = _paired(outcomes)
    enough = clusters.filter(before == 1).n_unique() >= MIN_CLUSTERS
    removed = cluster_ratio(before - after, before, clusters) if enough else Interval()
    return {"verdict": VERDICT[removed.side(SHARE_TO_MEND)], **removed.cells("removed")}


def _first_outcomes(benchmark: Benchmark, run: Run, study: str, limit: int | None) -> pl.DataFrame:
    """How the run's first repeat failed each item, as `mode`. Null where it was right."""
    details = benchmark.layout.study(study) / DETAILS
    labels = store.read_parquet(details) if details.exists() else pl.DataFrame()
    answers = hard_set.outcomes(run).filter(repeat=0)
    needs_labels = "wrong" in answers["outcome"]
    if "mode" not in labels.columns or (needs_labels and run.name not in labels["run"]):
        raise SupmimicError(
            f"The study '{study}' has no failure modes of the run '{run.name}'. Run "
            f"`supmimic mistakes {benchmark.path} --run {run.name} --judge MODEL` first."
        )
    items = limited(run.items.join(answers, on="item_id", how="semi"), limit)
    # By the response too, since the run may have been answered anew after it was judged.
    key = ["run", *hard_set.ANSWER, "response"]
    answers = answers.join(items, "item_id", "semi").join(labels.select(*key, "mode"), key, "left")
    unjudged = pl.col("outcome").replace({"right": None, "wrong": "unsorted"})
    item = pl.selectors.by_name("item_id", "diagnosis_id", "label", "target", require_all=False)
    return answers.select(item, mode=pl.coalesce("mode", unjudged))


def _rerun_items(
    benchmark: Benchmark, run: Run, model: Model, patch: str, outcomes: pl.DataFrame
) -> tuple[list[str], pl.DataFrame]:
    """The study's notes, and `outcomes` with both reruns. `model` is the one that made `run`."""
    info, plain = run.info, template_of(run.info)
    settings = {name: info.decoding[name] for name in ("temperature", "max_tokens")}
    settings |= {"mode": "reason", "seed": info.seeds[0]}
    with closing(open_solver(benchmark, model, template=plain, **settings)) as solver:
        if digest(solver.settings()) != info.settings_hash or not made_by(run, solver):
            raise SupmimicError(
                f"{info.model} would not be asked as it was in the run '{run.name}': its weights "
                "have changed since, or an --option changes its answers. Evaluate it again first."
            )
    settings["temperature"] = settings["temperature"] or RERUN_TEMPERATURE
    settings |= {"seed": max(info.seeds) + 1, "journal": benchmark.layout.run(run.name) / RERUNS}
    items = run.items.join(outcomes, on="item_id", how="semi", maintain_order="left")
    patched = plain.model_copy(update={"system": f"{plain.system}\n\n{patch}".strip()})
    for arm, template in (("unpatched", plain), ("patched", patched)):
        answers = answer_items(benchmark, items, model, template=template, **settings)
        said = answers.select("item_id", pl.col("answer", "response").name.prefix(f"{arm}_"))
        wrong = (pl.col(f"{arm}_answer") != TRUTH).alias(f"{arm}_wrong")
        outcomes = outcomes.join(said, on="item_id").with_columns(wrong)
    notes = [
        f"The run {run.name} of {info.model}, asked twice more at temperature "
        f"{settings['temperature']:g} with seed {settings['seed']}: without the patch and with it. "
        "An invalid answer or “Cannot tell” counts as wrong. The groups are diagnoses.",
        *["Records were allowed to go to another host."] * model.allow_remote,
    ]
    return notes, outcomes.sort("item_id").with_columns(patch=pl.lit(patch))


def _rerun_cases(
    graded: Path, out: Path, patch: str, limit: int | None, **reach: Any
) -> tuple[Study, pl.DataFrame]:
    """The study with its judges' tables, and the outcomes. `reach` is how to reach the models."""
    grading, first = read_stored(Grading, graded / GRADING), store.read_parquet(graded / VERDICTS)
    model, judges = grading.models(**reach)
    cases = sample(sample(read_cases(graded / CASES), grading.limit), limit)
    models = Asker(graded / JOURNAL, data_class(cases))
    greedy = Candidate(models, models.open(model), Sampling(max_tokens=grading.max_tokens))
    sampling = Sampling(RERUN_TEMPERATURE, grading.max_tokens, RERUN_SEED)
    # Fresh votes too, or a judge's first slip would stand in one arm and be redrawn in the other.
    committee = Committee(models, judges, max_tokens=grading.judge_tokens, seed=RERUN_SEED)
    outcomes = first.drop_nulls("missed").select(
        "criterion_id", cluster="prompt_id", mode="pattern"
    )
    rounds, cut_off = [], []
    with claimed(out, "probe"), models:
        committee.admit(load_prompt("criterion"))
        # The patterns of one model's misses must not be set against another's reruns.
        responses = dict(first["prompt_id", "response"].rows())
        requests = {case.prompt_id: greedy.request(case.messages) for case in cases}
        stored = {key: Sample(responses[key]) for key in requests if key in responses}
        if not engine_gave(greedy.engine, stored, requests.__getitem__, {}):
            raise SupmimicError(
                f"{greedy.engine.model} no longer gives the responses that were graded in "
                f"{graded}: its weights have changed since. Run `supmimic cases grade` again first."
            )
        for arm, text in (("unpatched", ""), ("patched", patch)):
            rerun, votes = examine(replace(greedy, sampling=sampling, patch=text), committee, cases)
            wrong = rerun.select("criterion_id", pl.col("missed").alias(f"{arm}_wrong"))
            outcomes = outcomes.join(wrong, on="criterion_id", maintain_order="left")
            rounds.append(replace(votes, title=f"{votes.title}, {arm}"))
            cut_off.append(f"{rerun.filter('cut_off')['prompt_id'].n_unique():,} {arm}")
    notes = [
        committee.note,
        f"The patch: {patch}",
        f"An item is one criterion. All {len(cases):,} cases were asked again at temperature "
        f"{RERUN_TEMPERATURE}. Responses cut off: {' and '.join(cut_off)}.",
    ]
    title = f"Probe on open-ended cases: {greedy.engine.model}"
    tables = committee.tables(rounds)
    # The patterns are the grading's, and so is the exam on them.
    sorting = [row for table in _exams(graded) for row in table.rows]
    tables[0].rows += [row for row in sorting if row["question"] == load_prompt("patterns").title]
    return Study(title=title, notes=notes, tables=tables), outcomes
