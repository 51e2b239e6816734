"""Faults in the labels, found by joining the items to the codes and the record.

Nothing here asks `Eligibility` or the miner, so a mistake in either shows.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import polars as pl

from supmimic.diagnoses import Families, is_disease
from supmimic.diagnoses.codes import FAMILY, OWN, edition
from supmimic.diagnoses.eligibility import OTHER_SEX
from supmimic.diagnoses.family_table import Criterion
from supmimic.errors import joined
from supmimic.store import DIAGNOSIS_ID, SCHEMAS, Benchmark, StudyTable, study_table
from supmimic.tasks import PairTask, scored_tasks

CASE = ["diagnosis_id", "stay_id"]
ANCHOR = pl.col("diagnosis_id")
EDITION = ANCHOR.str.extract(r"^icd(\d+):").cast(pl.Int64)
MAX_IMPUTED = 0.3
IMPUTED = pl.col("imputed")
# Whether the mean over the other columns reaches θ or φ, or there are no others.
PAST_THETA, PAST_PHI = (
    pl.col("distance") >= pl.col(end) * (1 - IMPUTED) for end in ("theta", "phi")
)

Scope = tuple[Callable[[str], object], str]  # whether a check applies to an anchor, and why not


class Fault(NamedTuple):
    name: str
    description: str
    unit: str  # that it is counted in
    found: pl.DataFrame  # a row for each faulty unit, with its `diagnosis_id`
    checked: int
    anchors: list[str]  # those that the check applies to
    not_checked: str | None  # why it does not apply to the others, or to anything


def label_faults(benchmark: Benchmark) -> Iterator[Fault]:
    """Of a benchmark whose items all ask about diagnoses."""
    families, items = Families(benchmark.tables, benchmark.settings), benchmark.items
    anchors = benchmark.diagnoses["diagnosis_id"].to_list()
    cases = items.select(*CASE, "label").unique()
    positives, negatives = cases.filter("label"), cases.remove("label")
    near, records = _near_pairs(benchmark), benchmark.features
    codes = benchmark.labels.select("stay_id", "icd_version", code=DIAGNOSIS_ID)
    asked_codes = codes.join(cases, on="stay_id", how="semi").unique()
    units = {"anchors": benchmark.diagnoses, "patients": cases, "negatives": negatives}
    units |= {"positives": positives, "items": items, near_name(benchmark): near}

    def fault(name: str, words: str, unit: str, found: pl.DataFrame, scope: Scope) -> Fault:
        applies, reason = scope
        checkable = list(filter(applies, anchors))
        checked = units[unit].filter(ANCHOR.is_in(checkable)).height
        if checkable and not checked:
            checkable, reason = [], f"there are no {unit} to check"
        found = found.filter(ANCHOR.is_in(checkable))
        why_not = None if checkable == anchors else reason
        return Fault(name, words, unit, found, checked, checkable, why_not)

    def anchors_where(faulty: Callable[[str], bool]) -> pl.DataFrame:
        return benchmark.diagnoses.filter(ANCHOR.is_in(list(filter(faulty, anchors))))

    def same(code: str) -> set[str]:
        return families.equivalents(code).union(families.spellings(code))

    def negatives_with(relatives: Callable[[str], set[str]]) -> pl.DataFrame:
        related = _stays_with(asked_codes, {code: relatives(code) - {code} for code in anchors})
        return negatives.join(related, on=CASE, how="semi")

    def icd_or(known: Callable[[str], object]) -> Scope:
        reason = "labels that are no ICD codes, and that the families table does not cover"
        return lambda code: edition(code) != OWN or known(code), reason

    every: Scope = bool, ""
    icd: Scope = lambda code: edition(code) != OWN, "labels that are no ICD codes"
    has_equivalents = icd_or(lambda code: families.equivalents(code) - {code})

    found = anchors_where(lambda code: not is_disease(code))
    yield fault("not_disease", "Anchor is no disease", "anchors", found, icd)
    found, scope = anchors_where(families.is_late), icd_or(families.is_late)
    yield fault("late", "Anchor is late by definition", "anchors", found, scope)
    found = anchors_where(lambda code: len(same(code) & {*anchors}) > 1)
    yield fault("anchored_twice", "Disease is anchored twice", "anchors", found, has_equivalents)

    of_families = _family_positives(codes, families, anchors)
    coded = pl.concat([asked_codes.select(diagnosis_id="code", stay_id="stay_id"), of_families])
    found = cases.join(coded.with_columns(coded=True), on=CASE, how="left")
    found = found.filter(pl.col("label") != pl.col("coded").is_not_null())
    yield fault("wrong_label", "Label contradicts the codes", "patients", found, every)

    history = dict(benchmark.columns.drop_nulls("codes")["feature", "codes"].rows())
    prefixes = tuple(prefix for own in history.values() for prefix in own)
    lines = [
        (ANCHOR.eq(anchor), pl.col(feature))
        for feature, own in history.items()
        for anchor in anchors
        if any(code.startswith((*own,)) for code in families.spellings(anchor))
    ]
    scope = lambda code: code.startswith(prefixes) or edition(code) != OWN, icd[1]
    scope = scope if prefixes else _never("no column is known to hold earlier diagnoses")
    found = _passing(cases, records, (asked & line for asked, line in lines))
    yield fault("in_history", "History names the anchor", "patients", found, scope)
    found = _passing(positives, records, (asked & ~line for asked, line in lines))
    yield fault("denied", "History denies the anchor", "positives", found, scope)

    # A label of the user's own is checked as the family of its name.
    meant = {code: _as_family(code, families) for code in anchors}
    needs = {code: families.needs(meant[code]) for code in anchors}
    lacking = (ANCHOR.eq(code) & ~_meets_any(each) for code in anchors for each in needs[code])
    found = _passing(positives, records, lacking)
    scope = (
        needs.get,
        "anchors that need no abnormal value, or one that the record has no column for",
    )
    yield fault("no_evidence", "Shows no value that the anchor needs", "positives", found, scope)

    found, scope = positives.clear(), _never("the source does not say when a code was recorded")
    if "minute" in benchmark.labels:
        in_time = pl.col("minute").fill_null(0) <= 60 * benchmark.settings.window.end_hours
        early = benchmark.labels.filter(in_time).select("stay_id", code=DIAGNOSIS_ID)
        known = _stays_with(early, {code: families.positive_codes(code) for code in anchors})
        found, scope = positives.join(known, on=CASE, how="anti"), every
    yield fault("recorded_late", "First recorded after the window", "positives", found, scope)

    has_it, words = negatives_with(same), "Has the disease under another code"
    yield fault("same_disease", words, "negatives", has_it, has_equivalents)
    found = negatives_with(families.of).join(has_it, on=CASE, how="anti")
    scope = icd_or(lambda code: families.of(code) - {code})
    yield fault("sibling", "Has a sibling code", "negatives", found, scope)

    criteria = {code: families.criteria(meant[code], defining=True) for code in anchors}
    found = _passing(negatives, records, (ANCHOR.eq(c) & _meets_any(criteria[c]) for c in anchors))
    scope = criteria.get, "anchors with no criterion to test"
    yield fault("meets_criterion", "The record shows the anchor", "negatives", found, scope)

    found = _in_other_edition(negatives, codes, of_families)
    at_once = _never("a problem list is coded in both editions at once")
    scope = at_once if families.is_problem_list else icd
    yield fault("other_edition", "Coded in the other ICD edition", "negatives", found, scope)

    people = benchmark.tables.get("attributes", pl.DataFrame(schema=SCHEMAS["attributes"]))
    found = _passing(negatives, people, _impossible(families, anchors))
    is_known = people["age"].count() or people["sex"].count()
    scope = icd_or(families.entries) if is_known else _never("no patient has a sex or age recorded")
    yield fault("impossible", "Is of a sex or age that cannot have it", "negatives", found, scope)

    found, scope = negatives.clear(), _never("the source gives no diagnosis on admission")
    if "admitted_for" in people:
        found = _passing(negatives, people, _admitted(families, anchors))
        scope = icd_or(families.entries)
    yield fault("admitted_for", "Was admitted for the anchor", "negatives", found, scope)

    found = items.filter(~pl.struct(*CASE, "task").is_first_distinct())
    yield fault("reused", "Patient recurs within diagnosis and task", "items", found, every)
    found = near.filter((IMPUTED > MAX_IMPUTED) | ((IMPUTED > 0) & PAST_THETA))
    yield fault("imputed", "Near because both were imputed", near_name(benchmark), found, every)


def fault_table(faults: Iterable[Fault]) -> StudyTable:
    rows = (
        {
            "fault": fault.description,
            "among": fault.unit,
            "found": fault.found.height if fault.checked else None,
            "checked": fault.checked,
            "diagnoses": fault.found["diagnosis_id"].n_unique() if fault.checked else None,
        }
        | ({"not_checked": fault.not_checked} if fault.not_checked else {})
        for fault in faults
    )
    return study_table("label_faults", rows, patient_counts=["found", "checked"])


def by_diagnosis(faults: Iterable[Fault], diagnosis_ids: pl.Series) -> pl.DataFrame:
    """A count for each fault, or for an anchor's own fault whether it has it. Null: not checked."""
    table = diagnosis_ids.to_frame()
    for fault in faults:
        counts = dict(fault.found["diagnosis_id"].value_counts().iter_rows())
        counts = dict.fromkeys(fault.anchors, 0) | counts
        column = pl.Series(fault.name, [counts.get(code) for code in diagnosis_ids], pl.Int64)
        table = table.with_columns(column > 0 if fault.unit == "anchors" else column)
    return table


def imputation_table(benchmark: Benchmark) -> StudyTable:
    measures = {
        "Top-K columns imputed in both patients": (IMPUTED.mean(), pl.lit(None)),
        "Pairs past θ without those columns": (PAST_THETA.mean(), PAST_THETA.sum()),
        "Pairs past φ without those columns": (PAST_PHI.mean(), PAST_PHI.sum()),
    }
    pairs = _near_pairs(benchmark).sort("pair_id")
    rows = (
        {"measure": name} | pairs.select(share=share, pairs=count).row(0, named=True)
        for name, (share, count) in measures.items()
        if pairs.height
    )
    masked = {"patient_counts": ["pairs"], "shares": {"pairs": "share"}}
    return study_table("imputation", rows, near=near_name(benchmark), most=MAX_IMPUTED, **masked)


def near_name(benchmark: Benchmark) -> str:
    """What the audit calls the pairs of look-alike patients."""
    return f"{joined([task.label for task in _near_tasks(benchmark)])} pairs"


def _near_tasks(benchmark: Benchmark) -> list[PairTask]:
    return [t for t in scored_tasks(benchmark.items) if isinstance(t, PairTask) and t.rule.near]


def _near_pairs(benchmark: Benchmark) -> pl.DataFrame:
    """A row a pair: its distance and thresholds, and the share of the K `imputed` in both."""
    pair = ["diagnosis_id", "pair_id", "distance"]
    items = benchmark.items.filter(pl.any_horizontal(t.asked for t in _near_tasks(benchmark)))
    gaps = (
        benchmark.features.join(items, on="stay_id", how="semi")
        .select("stay_id", pl.exclude("stay_id").is_null())
        .unpivot(index="stay_id", variable_name="feature", value_name="imputed")
    )
    return (
        items.join(benchmark.top_features, on="diagnosis_id")
        .join(gaps, on=["stay_id", "feature"])
        .group_by(*pair, "feature")
        .agg(IMPUTED.all())
        .group_by(pair)
        .agg(IMPUTED.mean().round(9))
        .join(benchmark.diagnoses, on="diagnosis_id")
    )


def _as_family(anchor: str, families: Families) -> str:
    name = families.called(families.title(anchor)) if edition(anchor) == OWN else None
    return f"{FAMILY}:{name}" if name else anchor


def _never(reason: str) -> Scope:
    return lambda _: False, reason


def _stays_with(codes: pl.DataFrame, wanted: dict[str, set[str]]) -> pl.DataFrame:
    """For each anchor in `wanted`, the stays that have one of its codes."""
    rows = [(anchor, code) for anchor, own in wanted.items() for code in own]
    listed = pl.DataFrame(rows, {"diagnosis_id": pl.String, "code": pl.String}, orient="row")
    return codes.join(listed, on="code").select(CASE).unique()


def _family_positives(codes: pl.DataFrame, families: Families, anchors: list[str]) -> pl.DataFrame:
    """The stays whose codes make them a positive for an anchor that is a family."""
    present = codes["code"].unique().to_list()
    pooled = {anchor: family for anchor in anchors if (family := families.pooled(anchor))}
    return _stays_with(
        codes, {a: set(filter(f.makes_positive, present)) for a, f in pooled.items()}
    )


def _passing(cases: pl.DataFrame, records: pl.DataFrame, tests: Iterable[pl.Expr]) -> pl.DataFrame:
    """The cases whose record passes any of `tests`."""
    records = cases.select(CASE).join(records, on="stay_id")
    return records.filter(pl.any_horizontal(False, *tests)).select(CASE)


def _meets_any(limits: Iterable[Criterion]) -> pl.Expr:
    tests = [pl.lit(False)]
    for limit in limits:
        value = pl.col(limit.feature).cast(pl.Float64, strict=False)
        if limit.minus:
            value -= pl.col(limit.minus).cast(pl.Float64, strict=False)
        low, high = (pl.lit(end, pl.Float64) for end in (limit.below, limit.above))
        beyond = (value.fill_nan(None) < low) | (value.fill_nan(None) > high)
        beyond |= pl.col(limit.feature).cast(pl.String) == pl.lit(limit.level, pl.String)
        tests.append(beyond & _meets_any([limit.also]) if limit.also else beyond)
    return pl.any_horizontal(tests).fill_null(False)


def _admitted(families: Families, anchors: list[str]) -> Iterator[pl.Expr]:
    reason = pl.col("admitted_for").str.to_lowercase()
    for anchor in anchors:
        for words in {each for entry in families.entries(anchor) for each in entry.admitted_for}:
            yield ANCHOR.eq(anchor) & reason.str.starts_with(words.lower())


def _impossible(families: Families, anchors: list[str]) -> Iterator[pl.Expr]:
    sex = pl.col("sex").str.to_lowercase()
    for anchor in anchors:
        for entry in families.entries(anchor):
            if entry.sex:
                yield ANCHOR.eq(anchor) & sex.is_in(OTHER_SEX[entry.sex])
            if entry.max_age is not None:
                yield ANCHOR.eq(anchor) & (pl.col("age") > entry.max_age)


def _in_other_edition(
    negatives: pl.DataFrame, codes: pl.DataFrame, of_families: pl.DataFrame
) -> pl.DataFrame:
    """Those with ICD codes, but none in an edition of the anchor or of its family's positives."""
    editions = codes.select("stay_id", "icd_version").unique()
    in_icd = editions.filter(pl.col("icd_version") != 0)
    of_codes = negatives.select(ANCHOR, icd_version=EDITION).drop_nulls()
    used = pl.concat([of_codes, of_families.join(editions, on="stay_id").drop("stay_id")]).unique()
    coded = negatives.join(used, on="diagnosis_id", how="semi").join(in_icd, on="stay_id")
    matching = coded.join(used, on=["diagnosis_id", "icd_version"])
    return coded.join(matching, on=CASE, how="anti").select(CASE).unique()
