"""The tables of graded cases: scores and miss rates, over all, by tag and by pattern."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import polars as pl
import scipy

from supmimic._util.hashes import random_stream
from supmimic.cases.format import KIND, NAME, PATTERN, VIOLATION, Case, data_class
from supmimic.cases.rubrics import UNSORTED
from supmimic.judges import load_prompt
from supmimic.stats.tests import Interval, cluster_mean, cramers_v, exact_interval, holm
from supmimic.store import StudyTable, study_table
from supmimic.store.manifest import MIN_PATIENTS
from supmimic.store.studies import Cell

ANY_MISS, ALL = "any miss", "all cases"
MOST_TAGS = 200
MIN_EXPECTED = 5  # in every cell, for the chi-squared distribution to hold

Row = dict[str, Cell]


def case_scores(verdicts: pl.DataFrame) -> pl.DataFrame:
    """Points met over positive points, not clipped. A case with no positive points has no row.

    `lowest` and `highest` count undecided criteria against and for the model. `score` is null
    unless they agree.
    """
    points, met = pl.col("points"), pl.col("met")
    possible = points.clip(lower_bound=0).sum()
    scores = verdicts.group_by("prompt_id", maintain_order=True).agg(
        possible=possible,
        lowest=(points * met.fill_null(points < 0)).sum() / possible,
        highest=(points * met.fill_null(points > 0)).sum() / possible,
    )
    score = pl.when(pl.col("lowest") == pl.col("highest")).then("lowest").alias("score")
    return scores.filter(pl.col("possible") > 0).select("prompt_id", score, "lowest", "highest")


def score_tables(verdicts: pl.DataFrame, cases: Sequence[Case]) -> list[StudyTable]:
    """Those that have a row."""
    shown = _shown(cases, [set(case.example_tags) for case in cases])
    tagged = [(case.prompt_id, tag) for case in cases for tag in shown & {*case.example_tags}]
    tags = pl.DataFrame(tagged, {"prompt_id": pl.String, "tag": pl.String}, orient="row")
    tags, named = tags.sort("tag", "prompt_id"), _named_misses(verdicts)
    any_miss = {PATTERN: ANY_MISS, **_rates(verdicts, pl.col("missed"))}
    rows = {
        "score": _overall(case_scores(verdicts)),
        "patterns": [any_miss, *_by_label(verdicts, PATTERN)],
        "kinds": _by_label(verdicts, KIND),
        "criteria": [
            {"criterion": name, **_exact_rate(group["missed"], "misses", "miss_rate")}
            for (name,), group in named.group_by("name", maintain_order=True)
        ],
        "violations": _violations(named, tags),
        "tags": _by_tag(verdicts, tags, cases),
        "differences": _differences(verdicts, named, tags),
    }
    return [study_table(name, own) for name, own in rows.items() if own]


def _overall(scores: pl.DataFrame) -> list[Row]:
    shown = {"Cases with every criterion decided": "score"}
    if scores["score"].has_nulls():
        shown["All cases, undecided counted against"] = "lowest"
        shown["All cases, undecided counted for"] = "highest"
    return [{"over": label, **_mean_score(scores[column])} for label, column in shown.items()]


def _by_label(verdicts: pl.DataFrame, family: str) -> list[Row]:
    labels, own = list(load_prompt(f"{family}s").choices), pl.col(family)
    if UNSORTED in verdicts[family]:
        labels.append(UNSORTED)
    return [{family: label, **_rates(verdicts, own == label, own == UNSORTED)} for label in labels]


def _violations(named: pl.DataFrame, tags: pl.DataFrame) -> list[Row]:
    violations = named.filter("violation").sort("name")
    by_tag = violations.join(tags, on="prompt_id").sort("name", "tag")
    both = pl.concat([violations.with_columns(tag=pl.lit(ALL)), by_tag])
    return [
        {"violation": name, "tag": tag, **_exact_rate(group["missed"], "violations", "rate")}
        for (name, tag), group in both.group_by("name", "tag", maintain_order=True)
    ]


def _by_tag(verdicts: pl.DataFrame, tags: pl.DataFrame, cases: Sequence[Case]) -> list[Row]:
    scored = tags.join(case_scores(verdicts), on="prompt_id", maintain_order="left")
    rows = [
        {"tag_of": "case", "tag": tag, **_mean_score(group["score"])}
        for (tag,), group in scored.group_by("tag", maintain_order=True)
    ]
    of_criteria = [{tag for rubric in case.rubrics for tag in rubric.tags} for case in cases]
    for tag in sorted(_shown(cases, of_criteria)):
        if tag.partition(":")[0] not in (NAME, PATTERN, KIND):  # these have tables of their own
            scores = case_scores(verdicts.filter(pl.col("tags").list.contains(tag)))
            if scores.height:
                rows.append({"tag_of": "criterion", "tag": tag, **_mean_score(scores["score"])})
    return rows


def _differences(verdicts: pl.DataFrame, named: pl.DataFrame, tags: pl.DataFrame) -> list[Row]:
    outcomes = {name: group for (name,), group in named.group_by("name", maintain_order=True)}
    # Where every criterion is named, patterns would mostly show which apply under which tag.
    if named.height < verdicts.height:
        cases = verdicts.group_by("prompt_id")
        outcomes[ANY_MISS] = cases.agg(pl.col("missed").any(ignore_nulls=False))
        for pattern in verdicts[PATTERN].drop_nulls().unique().sort():
            outcomes[pattern] = cases.agg(missed=(pl.col(PATTERN) == pattern).any())
    # `age:18-29` and `age:30-39` are of one family. Each case is in one group of each.
    families = tags.group_by("prompt_id", family=pl.col("tag").str.split(":").list.first())
    groups = families.agg(group=pl.col("tag").sort().str.join("+")).sort("family")
    rows = [
        {"miss": name, "tag": family, **association}
        for (family,), members in groups.group_by("family", maintain_order=True)
        for name, missed in outcomes.items()
        if (association := _association(missed.join(members, on="prompt_id", how="left")))
    ]
    rows.sort(key=lambda row: (row["p"], -row["cramers_v"]))
    adjusted = holm([row["p"] for row in rows])
    return [row | {"p_holm": p} for row, p in zip(rows, adjusted, strict=True)]


def _association(cases: pl.DataFrame) -> dict[str, Any] | None:
    cases = cases.select(pl.col("group").fill_null(""), "missed").drop_nulls()
    if (strength := cramers_v(cases["group"], cases["missed"])) is None:
        return None
    counts = cases.group_by("group").agg(yes=pl.col("missed").sum(), no=(~pl.col("missed")).sum())
    table = counts.sort("group").select("yes", "no").to_numpy().astype(int)
    sparse = scipy.stats.contingency.expected_freq(table).min() < MIN_EXPECTED
    method = scipy.stats.MonteCarloMethod(rng=random_stream(0, "tags")) if sparse else None
    test = scipy.stats.chi2_contingency(table, correction=False, method=method)
    return {"cases": cases.height, "cramers_v": strength, "p": float(test.pvalue)}


def _named_misses(verdicts: pl.DataFrame) -> pl.DataFrame:
    """Whether each case missed each criterion that has a name in common with other cases'."""
    tags = pl.col("tags")
    name = tags.list.eval(pl.element().str.extract(f"^{NAME}:(.*)")).list.drop_nulls().list.first()
    violation = tags.list.contains(VIOLATION)
    name = name.fill_null(pl.when(violation).then(pl.lit(VIOLATION)))
    return (
        verdicts.with_columns(name=name, violation=violation)
        .drop_nulls("name")
        .group_by("name", "prompt_id", maintain_order=True)
        .agg(pl.col("missed").any(ignore_nulls=False), pl.col("violation").any())
    )


def _shown(cases: Sequence[Case], tags_by_case: list[set[str]]) -> set[str]:
    """A tag that few cases have could name a patient, or give a small count away."""
    fewest = MIN_PATIENTS if data_class(cases) == "restricted" else 2
    counts = Counter(tag for tags in tags_by_case for tag in sorted(tags))
    return {tag for tag, count in counts.most_common(MOST_TAGS) if count >= fewest}


def _mean_score(scores: pl.Series) -> Row:
    """As in HealthBench, a case can score under zero and only the mean is clipped."""
    scores = scores.drop_nulls()
    mean = cluster_mean(scores, bounds=(0, 1) if scores.is_between(0, 1).all() else None)
    clipped = Interval(*(None if end is None else min(1.0, max(0.0, end)) for end in mean))
    return {"cases": len(scores), **clipped.cells("score")}


def _exact_rate(missed: pl.Series, count_name: str, rate_name: str) -> Row:
    count, undecided = int(missed.sum()), missed.null_count()
    return {
        "cases": len(missed),
        "undecided": undecided,
        count_name: count,
        **exact_interval(count, len(missed) - undecided).cells(rate_name),
        "at_most": (count + undecided) / len(missed),
    }


def _rates(verdicts: pl.DataFrame, counts: pl.Expr, might_count: pl.Expr | bool = False) -> Row:
    cases = verdicts.group_by("prompt_id", maintain_order=True).agg(
        misses=counts.sum(), possible=(counts | might_count | pl.col("missed").is_null()).any()
    )
    incidence = exact_interval(int((cases["misses"] > 0).sum()), cases.height)
    decided = verdicts.drop_nulls("missed").select("prompt_id", missed=counts.fill_null(False))
    return {
        "misses": int(cases["misses"].sum()),
        **(incidence if decided.height else Interval()).cells("incidence"),
        "at_most": int(cases["possible"].sum()) / cases.height,
        **cluster_mean(decided["missed"], decided["prompt_id"].rank("dense")).cells("miss_rate"),
    }
