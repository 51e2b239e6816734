"""`cases grade`: a model's responses to cases, judged criterion by criterion."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, Field

from supmimic._util.definitions import as_list, validated
from supmimic._util.hashes import digest
from supmimic.cases import format as case_file
from supmimic.cases.format import CASES, SELECTED_ON, Case
from supmimic.cases.rubrics import (
    BY_TERMS,
    RESPONSE_TOKENS,
    Candidate,
    examine,
    questions_on,
    sort_misses,
)
from supmimic.cases.scores import case_scores, score_tables
from supmimic.engines import Model
from supmimic.judges import JUDGE_TOKENS, Committee, OneOrMore, study_models
from supmimic.reports import publishing_study
from supmimic.runs.asking import Asker
from supmimic.runs.solvers import Sampling
from supmimic.store import Study, write_json, write_parquet
from supmimic.store.layout import JOURNAL, VERDICTS
from supmimic.store.manifest import FORMAT_VERSION

GRADING = "grading.json"
SCORES = "scores.parquet"


class StoredModel(BaseModel):
    """A model that came with settings of its own. Its permission lasts for one call."""

    id: str
    options: dict[str, Any]
    base_url: str | None


class Grading(BaseModel):
    """grading.json: who answered and who judged. It is written last, so it marks a whole folder."""

    format_version: int = FORMAT_VERSION
    model: str | StoredModel
    judges: list[str | StoredModel]
    max_tokens: int = Field(ge=1)
    judge_tokens: int = Field(ge=1)
    limit: int | None = Field(ge=1)
    base_url: str | None
    allow_remote: bool
    options: dict[str, Any]
    judge_options: dict[str, Any]

    def models(self, *, base_url: str | None, **keywords: Any) -> tuple[Model, list[Model]]:
        """The model and its judges, to ask again. Only `keywords` can give them a permission."""
        url = base_url or self.base_url
        tested, *judges = (
            each if isinstance(each, str) else Model(**each.model_dump())
            for each in [self.model, *self.judges]
        )
        [model] = study_models(Model.of(tested, options=self.options), base_url=url, **keywords)
        keywords["options"] = self.judge_options
        return model, study_models(judges, base_url=url, **keywords)


def cases_grade(
    cases: str | Path,
    out: str | Path,
    *,
    model: str | Model,
    judges: OneOrMore,
    limit: int | None = None,
    max_tokens: int = RESPONSE_TOKENS,
    judge_tokens: int = JUDGE_TOKENS,
    base_url: str | None = None,
    allow_remote: bool = False,
    options: Mapping[str, Any] | None = None,
    judge_options: Mapping[str, Any] | None = None,
) -> Study:
    """Ask a model each case, and judge each criterion.

    The same command resumes, once it has checked that the models are the same.

    Args:
        cases: Cases in HealthBench's JSONL.
        out: The folder to write.
        model: The model under test: vllm/, hf/ or openai/, then a name.
        judges: The models that judge; several form a committee. For a server of its own, write
            openai/NAME@URL.
        limit: Ask at most this many.
        max_tokens: The most tokens of a response.
        judge_tokens: The most tokens of a judge's reply.
        base_url: The server of an openai/ model.
        allow_remote: Let restricted records go to another host.
        options: Options for the engine.
        judge_options: Options for the judges' engines.

    Returns:
        The scores, as a study.

    Example:
        >>> file = supmimic.cases_generate(1, "one.jsonl")
        >>> model = f"openai/example@{url}"
        >>> study = supmimic.cases_grade(file, "graded", model=model, judges=model)
    """
    reach: dict[str, Any] = {"base_url": base_url, "allow_remote": allow_remote}
    [tested] = study_models(model, options=options, **reach)
    panel = study_models(judges, options=judge_options, **reach)
    settings = {
        "model": _stored(model),
        "judges": [_stored(judge) for judge in as_list(judges)],
        "max_tokens": max_tokens,
        "judge_tokens": judge_tokens,
        "limit": limit,
        "base_url": base_url,
        "allow_remote": any(each.allow_remote for each in [tested, *panel]),
        "options": options or {},
        "judge_options": judge_options or {},
    }
    grading, out = validated(Grading, settings, "cases grade"), Path(out)
    in_file = case_file.read_cases(Path(cases))
    chosen = sample(in_file, limit)
    asker = Asker(out / JOURNAL, case_file.data_class(chosen))
    candidate = Candidate(asker, asker.open(tested), Sampling(max_tokens=max_tokens))
    committee = Committee(asker, panel, max_tokens=judge_tokens)
    with case_file.claimed(out, "grade"), asker:
        committee.admit(*questions_on(chosen))
        verdicts, on_criteria = examine(candidate, committee, chosen)
        verdicts, on_misses = sort_misses(verdicts, committee)
        name = candidate.engine.model
        study = Study(
            title=f"Open-ended cases: {name}",
            notes=[committee.note, *_notes(verdicts, chosen, len(in_file), name)],
            tables=[*score_tables(verdicts, chosen), *committee.tables([on_criteria, *on_misses])],
        )
        with publishing_study(study, out) as draft:
            if (out / CASES).exists() and (out / CASES).samefile(cases):
                shutil.copyfile(cases, draft / CASES)  # so that it stays as it is, edited or not
            else:
                case_file.write_cases(draft / CASES, in_file)
            write_parquet(draft / VERDICTS, verdicts)
            write_parquet(draft / SCORES, case_scores(verdicts))
            write_json(draft / GRADING, grading.model_dump())
    return study


def sample(cases: Sequence[Case], limit: int | None) -> list[Case]:
    """Spread over the file, since it may be sorted by theme. A higher limit only adds cases."""
    chosen = set(sorted((case.prompt_id for case in cases), key=digest)[:limit])
    return [case for case in cases if case.prompt_id in chosen]


def _stored(model: str | Model) -> str | StoredModel:
    if isinstance(model, str):
        return model
    return StoredModel(id=model.id, options=dict(model.options), base_url=model.base_url)


def _notes(verdicts: pl.DataFrame, cases: Sequence[Case], in_file: int, model: str) -> list[str]:
    responses = verdicts.unique("prompt_id")
    by_terms, undecided = (verdicts["outcome"] == BY_TERMS).sum(), verdicts["met"].null_count()
    notes = [
        f"Graded {responses.height:,} of {in_file:,} cases. Of their {verdicts.height:,} criteria, "
        f"terms settled {by_terms:,}, the judges {verdicts.height - by_terms - undecided:,}, and "
        f"{undecided:,} are undecided."
    ]
    if cut_off := responses["cut_off"].sum():
        notes.append(
            f"Responses that were cut off: {cut_off:,}. The criteria that they do not meet are "
            "undecided. To decide them, raise --max-tokens."
        )
    if empty := responses.filter(response="", cut_off=False).height:
        notes.append(f"Responses that were empty, and graded as such: {empty:,}.")
    if unscored := responses.height - case_scores(verdicts).height:
        notes.append(f"Cases with no positive points, and so no score: {unscored:,}.")
    if any(f"{SELECTED_ON}:{model}" in case.example_tags for case in cases):
        notes += [f"Cases were selected for the mistakes of {model}, which lowers its score here."]
    return notes
