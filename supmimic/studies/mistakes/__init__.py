"""`mistakes`: how the wrong answers of `reason` runs went wrong, and which of them recur."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from supmimic import store
from supmimic._util.hashes import digest
from supmimic.errors import SupmimicError
from supmimic.judges import JUDGE_TOKENS, Committee, OneOrMore, load_prompt, study_models
from supmimic.prompts import Prompter, Question, questions_of, template_of
from supmimic.prompts.prompter import saw_other_prompts
from supmimic.reports import publishing_study
from supmimic.runs.asking import Asker
from supmimic.runs.replies import rationale
from supmimic.stats.grading import TRUTH, are_chosen
from supmimic.stats.tests import cluster_mean, cluster_ratio
from supmimic.store import Benchmark, Run, Study, StudyTable, study_table
from supmimic.store.layout import ITEMS
from supmimic.store.runs import unhinted
from supmimic.studies.mistakes.evidence import Evidence
from supmimic.studies.mistakes.hard_set import ANSWER, outcomes, select_hard_set
from supmimic.tasks import tasks_in

DETAILS = "mistakes.parquet"
MOST_CONCEPTS = 10
EVIDENCE = ("abnormal", "unmentioned", "unsupported_numbers")


def mistakes(
    bench: str | Path | Benchmark,
    *,
    runs: str | Sequence[str] = (),
    judges: OneOrMore = (),
    replicate_on: str | Sequence[str] = (),
    name: str = "mistakes",
    limit: int | None = None,
    judge_tokens: int = JUDGE_TOKENS,
    base_url: str | None = None,
    allow_remote: bool = False,
    judge_options: Mapping[str, Any] | None = None,
) -> Study:
    """Sort wrong answers into failure modes, and write a hard set of those that recur.

    Args:
        bench: The benchmark folder.
        runs: The runs to study. Default: every run in mode reason.
        judges: The models that judge; several form a committee. For a server of its own, write
            openai/NAME@URL.
        replicate_on: Further runs that choose the hard set. Default: every other model's.
        name: The name of the study and its hard set.
        limit: Judge at most this many mistakes of each run.
        judge_tokens: The most tokens of a judge's reply.
        base_url: The server of an openai/ model.
        allow_remote: Let restricted records go to another host.
        judge_options: Options for the judges' engines.

    Returns:
        The study.

    Example:
        >>> run = supmimic.evaluate("bench", "openai/example", mode="reason", base_url=url)
        >>> supmimic.mistakes("bench", runs=run.name).title
        'Mistakes'
    """
    benchmark = store.open_benchmark(bench)
    folder, layout, manifest = benchmark.layout.study(name), benchmark.layout, benchmark.manifest
    studied, others = reason_runs(benchmark, runs), _runs(benchmark, replicate_on)
    if mute := [run.name for run in others if not run.info.states_answers]:
        raise SupmimicError(
            f"The run '{mute[0]}' is in mode likelihood, which states no answer, and so repeats no "
            "mistake. Leave it out of --replicate-on."
        )
    study = Study(title="Mistakes", fingerprint=benchmark.fingerprint)
    answers = pl.concat([_examined(benchmark, run) for run in studied], how="diagonal")
    if judges:
        modes = load_prompt("modes")
        modes.instructions = modes.instructions.format(labels=manifest.label_words)
        panel = study_models(
            judges, options=judge_options, base_url=base_url, allow_remote=allow_remote
        )
        wrong = _to_judge(benchmark, answers, limit)
        prompters = {
            run.name: Prompter(benchmark, template_of(run.info), "reason") for run in studied
        }
        materials = list(map(partial(_material, prompters), questions_of(wrong), wrong.to_dicts()))
        with Asker(layout.journal / name, manifest.data_class, layout.journals()) as models:
            committee = Committee(models, panel, max_tokens=judge_tokens)
            verdicts = committee.decide(modes, materials, wrong["diagnosis_id"].to_list())
        labels = wrong.select("run", *ANSWER).with_columns(
            mode=pl.Series(verdicts.labels, dtype=pl.String),
            judge_reason=pl.Series(map(verdicts.reason, range(wrong.height)), dtype=pl.String),
        )
        answers = answers.join(labels, on=["run", *ANSWER], how="left", maintain_order="left")
        study.notes.append(committee.note)
        if any(judge.allow_remote for judge in panel):
            study.notes.append("Records were allowed to go to a judge on another host.")
        study.tables = [_mode_table(answers, modes.choices), *committee.tables([verdicts])]
    else:
        study.notes.append("No judge was named, so the mistakes are not sorted into modes.")

    hard_set, choosers, funnel = select_hard_set(benchmark, studied, others)
    study.selected_on = sorted({run.info.model for run in choosers})
    study.notes += _notes(studied, choosers)
    study.tables += [_evidence_table(answers), _unmentioned_table(answers), funnel]
    with publishing_study(study, folder, benchmark) as draft:
        store.write_parquet(draft / DETAILS, answers.filter(pl.col("outcome") != "right"))
        store.write_parquet(draft / ITEMS, hard_set)
    return study


def reason_runs(benchmark: Benchmark, names: str | Sequence[str]) -> list[Run]:
    """The named runs, or else all that have rationales."""
    runs = [run for run in _runs(benchmark, names) if names or run.info.mode == "reason"]
    lacking = [f"The run '{run.name}'" for run in runs if run.info.mode != "reason"]
    if lacking or not runs:
        raise SupmimicError(
            f"{lacking[0] if lacking else benchmark.path} has no rationales to study. "
            "Run `supmimic evaluate` with --mode reason first."
        )
    # A rationale is held against its record, which must be the one that the model saw.
    if outdated := [run.name for run in runs if saw_other_prompts(benchmark, run)]:
        raise SupmimicError(
            f"The run '{outdated[0]}' saw other prompts than its template gives now. Evaluate the "
            "model again, and name the runs to study with --run."
        )
    return runs


def _runs(benchmark: Benchmark, names: str | Sequence[str]) -> list[Run]:
    """The named ones, or else every run of a model on the benchmark's own items."""
    if names:
        listed = [names] if isinstance(names, str) else dict.fromkeys(names)
        return [unhinted(store.load_run(benchmark, name)) for name in listed]
    runs = (run for run in store.load_runs(benchmark) if not run.info.item_set)
    models = (run for run in runs if not run.info.model.startswith("baseline/"))
    return [run for run in models if run.info.states_answers and not run.info.hint]


def _examined(benchmark: Benchmark, run: Run) -> pl.DataFrame:
    """The answers with their rationales, and with what needs no judge."""
    answers, evidence = outcomes(run), Evidence(benchmark, template_of(run.info))
    rows = []
    for question, row in zip(questions_of(answers), answers.iter_rows(named=True), strict=True):
        text, earlier = rationale(row["response"]), row.get("earlier_answers") or ()
        abnormal = evidence.abnormal(question, earlier)
        unsupported = evidence.unsupported(question, text, earlier)
        rows.append((text, abnormal, evidence.unmentioned(abnormal, text), unsupported))
    schema = pl.Schema({"rationale": pl.String} | dict.fromkeys(EVIDENCE, pl.List(pl.String)))
    return answers.hstack(pl.DataFrame(rows, schema=schema, orient="row"))


def _to_judge(benchmark: Benchmark, answers: pl.DataFrame, limit: int | None) -> pl.DataFrame:
    titles = benchmark.topics.select("diagnosis_id", "title")
    wrong = answers.filter(outcome="wrong").join(titles, on="diagnosis_id")
    if limit is not None:
        draws = pl.Series([digest(*key) for key in wrong.select(ANSWER).rows()], dtype=pl.String)
        wrong = wrong.sort(draws).group_by("run").head(limit)
    return wrong.sort("stay_id", "run", *ANSWER).with_columns(truth=TRUTH)


def _material(prompters: dict[str, Prompter], question: Question, row: dict) -> dict[str, str]:
    """The judge is not told the model, the task, or that a record was edited."""
    prompter = prompters[row["run"]]
    material = {"record": prompter.records(question), "diagnosis": row["title"]}
    if earlier := row.get("earlier_answers"):
        turns = prompter.conversation(question, earlier, row["earlier_responses"])[
            -2 * len(earlier) :
        ]
        later = (f"[{message['role']}]\n{message['content']}" for message in turns)
        material["question"] = "\n\n".join([prompter.question(question), *later])
    elif question.asker:
        material["question"] = prompter.question(question)
    material |= {"right_answer": row["truth"], "model_answer": row["answer"]}
    return material | {"rationale": row["rationale"]}


def _notes(studied: list[Run], choosers: list[Run]) -> list[str]:
    notes = [
        f"The {'partial ' if run.partial else 'limited ' if run.info.limit else ''}run {run.name} "
        f"has {run.answers.height:,} answers by {run.info.model}."
        for run in studied
    ]
    if len(choosers) < 2:
        notes.append(
            "No mistake can replicate yet: evaluate another model, or this one with another seed "
            "and a temperature. A run with the very same replies does not count."
        )
    return [*notes, f"The hard set was chosen by: {', '.join(run.name for run in choosers)}."]


def _clusters(answers: pl.DataFrame) -> pl.Series:
    """What the intervals resample."""
    return answers["stay_id" if are_chosen(answers) else "diagnosis_id"]


def _mode_table(answers: pl.DataFrame, modes: Iterable[str]) -> StudyTable:
    rows = []
    for (run,), own in answers.group_by("run", maintain_order=True):
        parts = {task.name: own.filter(task.asked) for task in tasks_in(own)}
        for task, part in {"all": own, **parts}.items():
            labelled = part.drop_nulls("mode")
            kinds = "invalid", "declined", "wrong"
            counts = {kind: part.filter(outcome=kind).height for kind in kinds}
            rows.append(row := {"run": run, "task": task, **counts, "labelled": labelled.height})
            for mode in modes:
                share = cluster_mean(labelled["mode"] == mode, _clusters(labelled))
                row |= share.cells(mode.replace("-", "_"))
    return study_table("modes", rows)


def _evidence_table(answers: pl.DataFrame) -> StudyTable:
    rows = []
    readable = answers.filter(pl.col("outcome") != "invalid").sort("run", "outcome")
    for (run, outcome), part in readable.partition_by("run", "outcome", as_dict=True).items():
        clusters = _clusters(part)
        abnormal, unmentioned = part["abnormal"].list.len(), part["unmentioned"].list.len()
        inventing = part["unsupported_numbers"].list.len() > 0
        rows.append(
            {"run": run, "outcome": outcome, "answers": part.height}
            | cluster_ratio(unmentioned, abnormal, clusters).cells("abnormal_unmentioned")
            | cluster_mean(inventing, clusters).cells("cites_unsupported_number")
        )
    return study_table("evidence", rows)


def _unmentioned_table(answers: pl.DataFrame) -> StudyTable:
    wrong = answers.filter(outcome="wrong").explode("abnormal").drop_nulls("abnormal")
    missed = pl.col("unmentioned").list.contains(pl.col("abnormal"))
    counts = wrong.group_by("run", finding="abnormal").agg(
        times_unmentioned=missed.sum(), share_when_abnormal=missed.mean()
    )
    ranked = counts.filter(pl.col("times_unmentioned") > 0).sort(
        "run", "times_unmentioned", "finding", descending=[False, True, False]
    )
    rows = ranked.group_by("run", maintain_order=True).head(MOST_CONCEPTS)
    shares = {"times_unmentioned": "share_when_abnormal"}
    return study_table("unmentioned", rows, patient_counts=list(shares), shares=shares)
