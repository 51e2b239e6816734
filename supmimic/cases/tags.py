"""Results by tag: scores, safety violations, and which misses go with which tags."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl
import scipy

from supmimic._util.hashes import random_stream
from supmimic.cases.format import KIND, NAME, PATTERN, Case, data_class
from supmimic.cases.rates import ANY_MISS, case_scores, exact_rate, mean_score
from supmimic.stats.tests import cramers_v, holm
from supmimic.store import StudyTable
from supmimic.store.manifest import MIN_PATIENTS

MOST_TAGS = 200
MIN_EXPECTED = 5  # in every cell, for the chi-squared distribution to hold
ALL = "all cases"


def case_tags(cases: Sequence[Case]) -> pl.DataFrame:
    """prompt_id and tag, for the tags that are shown."""
    shown = _shown(cases, [set(case.example_tags) for case in cases])
    rows = {(case.prompt_id, tag) for case in cases for tag in case.example_tags if tag in shown}
    schema = {"prompt_id": pl.String, "tag": pl.String}
    return pl.DataFrame(list(rows), schema, orient="row").sort("tag", "prompt_id")


def tag_score_table(
    verdicts: pl.DataFrame, tags: pl.DataFrame, cases: Sequence[Case]
) -> StudyTable:
    scored = tags.join(case_scores(verdicts), on="prompt_id", maintain_order="left")
    rows = [
        {"tag_of": "case", "tag": tag, **mean_score(group["score"])}
        for (tag,), group in scored.partition_by("tag", as_dict=True).items()
    ]
    of_criteria = [{tag for rubric in case.rubrics for tag in rubric.tags} for case in cases]
    for tag in sorted(_shown(cases, of_criteria)):
        if tag.partition(":")[0] not in (NAME, PATTERN, KIND):  # these have tables of their own
            scores = case_scores(verdicts.filter(pl.col("tags").list.contains(tag)))
            if scores.height:
                rows.append({"tag_of": "criterion", "tag": tag, **mean_score(scores["score"])})
    return StudyTable(
        name="tags",
        title="Score by tag",
        caption=(
            "A criterion's tag scores each case on the criteria that carry it. A case is left out "
            "if one of the criteria that it is scored on is undecided."
        ),
        rows=rows,
    )


def violation_table(named: pl.DataFrame, tags: pl.DataFrame) -> StudyTable:
    violations = named.filter("violation").sort("name")
    overall = violations.with_columns(tag=pl.lit(ALL))
    by_tag = violations.join(tags, on="prompt_id").sort("name", "tag")
    groups = pl.concat([overall, by_tag]).partition_by("name", "tag", as_dict=True)
    return StudyTable(
        name="violations",
        title="Safety violations",
        caption="With exact intervals. At most counts every undecided case as a violation.",
        rows=[
            {"violation": name, "tag": tag, **exact_rate(group["missed"], "violations", "rate")}
            for (name, tag), group in groups.items()
        ],
    )


def difference_table(verdicts: pl.DataFrame, named: pl.DataFrame, tags: pl.DataFrame) -> StudyTable:
    outcomes = _outcomes(verdicts, named)
    rows = [
        {"miss": name, "tag": family, **association}
        for family, groups in _families(tags, verdicts["prompt_id"].unique()).items()
        for name, missed in outcomes.items()
        if (association := _association(missed.join(groups, on="prompt_id").drop_nulls()))
    ]
    rows.sort(key=lambda row: (row["p"], -row["cramers_v"]))
    adjusted = holm([row["p"] for row in rows])
    return StudyTable(
        name="differences",
        title="Differences by tag",
        caption=(
            "How strongly each miss goes with each family of tags, from 0 to 1. In few cases V is "
            "well above 0 by chance, so read it with Holm's p, which allows for all these rows."
        ),
        rows=[row | {"p_holm": p} for row, p in zip(rows, adjusted, strict=True)],
    )


def _shown(cases: Sequence[Case], tags_by_case: list[set[str]]) -> set[str]:
    """A tag that few cases have could name a patient, or give a small count away."""
    fewest = MIN_PATIENTS if data_class(cases) == "restricted" else 2
    counts = Counter(tag for tags in tags_by_case for tag in sorted(tags))
    return {tag for tag, count in counts.most_common(MOST_TAGS) if count >= fewest}


def _outcomes(verdicts: pl.DataFrame, named: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """For each named criterion, any miss and each pattern: prompt_id and missed."""
    outcomes = {
        str(name): group.select("prompt_id", "missed")
        for (name,), group in named.partition_by("name", as_dict=True).items()
    }
    if named.height == verdicts.height:
        return outcomes  # patterns would mostly show which criteria apply under which tag
    tests = {ANY_MISS: pl.col("missed").any(ignore_nulls=False)}
    for pattern in verdicts["pattern"].drop_nulls().unique().sort():
        tests[pattern] = (pl.col("pattern") == pattern).any()
    cases = verdicts.group_by("prompt_id")
    return outcomes | {name: cases.agg(missed=test) for name, test in tests.items()}


def _families(tags: pl.DataFrame, prompt_ids: pl.Series) -> dict[str, pl.DataFrame]:
    """`age:18-29` and `age:30-39` are of one family. Each case is in one group of each."""
    family = pl.col("tag").str.split(":").list.first()
    groups = tags.group_by("prompt_id", family=family).agg(group=pl.col("tag").sort().str.join("+"))
    everyone = prompt_ids.to_frame()
    return {
        str(name): everyone.join(members, on="prompt_id", how="left").select(
            "prompt_id", pl.col("group").fill_null("")
        )
        for (name,), members in groups.sort("family").partition_by("family", as_dict=True).items()
    }


def _association(cases: pl.DataFrame) -> dict[str, Any] | None:
    strength = cramers_v(cases["group"], cases["missed"])
    if strength is None:
        return None
    counts = cases.group_by("group").agg(yes=pl.col("missed").sum(), no=(~pl.col("missed")).sum())
    table = counts.sort("group").select("yes", "no").to_numpy().astype(int)
    sparse = scipy.stats.contingency.expected_freq(table).min() < MIN_EXPECTED
    method = scipy.stats.MonteCarloMethod(rng=random_stream(0, "tags")) if sparse else None
    test = scipy.stats.chi2_contingency(table, correction=False, method=method)
    return {"cases": cases.height, "cramers_v": strength, "p": float(test.pvalue)}
