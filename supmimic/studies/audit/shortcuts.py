"""What a classifier earns from a part of the record, or without the question."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import polars as pl
from scipy.stats import mannwhitneyu

from supmimic import tasks
from supmimic._util.hashes import random_stream
from supmimic._util.progress import say
from supmimic.diagnoses import Eligibility, Eligible, definition_files
from supmimic.mining import ranking
from supmimic.runs.scores import Scores, score
from supmimic.stats.bootstrap import cells
from supmimic.stats.grading import CHOSEN, answer_at, are_chosen
from supmimic.store import Benchmark, Stage, StudyTable, study_table
from supmimic.store.edits import edited_rows
from supmimic.store.schemas import with_optional_columns
from supmimic.studies.audit.label_faults import EDITION

# The parts of a record that a forest is given.
RECORD, TESTS_ORDERED = "record", "tests_ordered"
PARTS = {
    RECORD: "The whole record",
    TESTS_ORDERED: "Only which tests were ordered",
    "history": "Only history",
    "age_and_sex": "Only age and sex",
    "sofa": "Only SOFA",
}
NUMBERS = {"age": "Age", "sofa": "SOFA", "tests": "Number of tests", "codes": "Number of codes"}
BLIND_FOREST = "A forest that sees no question"
SEEING_FOREST = "The forest that knows the question"
UNKNOWN = -1
RANDOM_PATIENTS = 250  # of each label per diagnosis, at most
EDITION_PATIENTS = 2000  # of each edition, at most
TELLING_TESTS = 5
# A part has few and coarse columns, which more and deeper trees would only overfit.
SMALL_FOREST = {"ranking.trees": 20, "ranking.max_depth": 5}


class Answers:
    """One classifier's, as further columns of the mined items and of the random ones."""

    def __init__(self, items: pl.DataFrame, mined: int) -> None:
        self.mined, self.random = items[:mined], items[mined:]

    @cached_property
    def scores(self) -> Scores:
        return score(self.mined, self.mined)

    @cached_property
    def aucs(self) -> pl.DataFrame:
        """Per diagnosis, the `auc` on random patients and its one-sided `p` against chance."""
        alone = self.random.filter(pl.col("pair_id").is_null())
        alone = alone.unique(["diagnosis_id", "stay_id"], keep="first", maintain_order=True)
        singles = alone.group_by("diagnosis_id", maintain_order=True)
        rows = [(code, *auc(own["p_yes"], own["label"])) for (code,), own in singles]
        schema = {"diagnosis_id": pl.String, "auc": pl.Float64, "p": pl.Float64}
        return pl.DataFrame(rows, schema, orient="row")


def record_parts(benchmark: Benchmark) -> dict[str, np.ndarray]:
    """Those of `PARTS` that the benchmark has columns for."""
    features = benchmark.features
    parts = {
        TESTS_ORDERED: _tests_ordered(benchmark, features),
        "history": features.select(*benchmark.columns.drop_nulls("codes")["feature"]),
        "age_and_sex": benchmark.attributes.select("age", pl.col("sex").rank("dense")),
        "sofa": features.select(pl.selectors.by_name("sofa", require_all=False)),
    }
    return {RECORD: ranking.encode(features, benchmark.columns).forest_values} | {
        name: part.cast(pl.Float32, strict=False).fill_null(UNKNOWN).to_numpy(order="c")
        for name, part in parts.items()
        if any(column.n_unique() > 1 for column in part)
    }


def classify(
    benchmark: Benchmark, parts: dict[str, np.ndarray], threads: int | None
) -> dict[str, Answers]:
    """Of fixed rules, by their words, and of a forest on each part, by its name."""
    items = pl.concat([benchmark.items, tasks.item_table(_random_items(benchmark))], how="diagonal")
    items = items.with_columns(pl.lit(are_chosen(benchmark.items)).alias(CHOSEN))
    shown = _patients_shown(items)
    rules = {"Always yes": pl.lit(True), "Always no": pl.lit(False)}
    if edition_matters(benchmark):
        rules["Yes if coded in the anchor's edition"] = pl.col("icd_version").eq_missing(EDITION)
    known = shown.join(benchmark.attributes, on="stay_id", maintain_order="left")
    p_yes = {name: known.with_columns(p_yes=rule)["p_yes"] for name, rule in rules.items()}

    usual = benchmark.settings.flat()
    small = benchmark.settings.changed({k: min(usual[k], v) for k, v in SMALL_FOREST.items()})
    manifest = benchmark.manifest.model_copy(update={"settings": small})
    for name, values in reversed(parts.items()):
        own = benchmark if name == RECORD else Benchmark(benchmark.path, manifest, benchmark.tables)
        fit = partial(ranking.held_out_items, own, shown, values, threads)
        p_yes[name] = _cached(own, PARTS[name], fit, hashlib.sha256(values.data).hexdigest())
    return {name: Answers(_answered(items, p), benchmark.items.height) for name, p in p_yes.items()}


def shortcut_table(benchmark: Benchmark, classifiers: dict[str, Answers]) -> StudyTable:
    headline = tasks.ranking_metric(benchmark.items)
    others = [each for each in tasks.metrics_for("shortcuts", benchmark.items) if each != headline]
    rows = (
        {"answerer": PARTS.get(name, name), **cells(own.scores, [headline])}
        | {key: value for key in others if (value := own.scores[key].value) is not None}
        | {"auc_on_random_patients": own.aucs["auc"].mean()}
        for name, own in classifiers.items()
    )
    return study_table("shortcuts", rows)


def edition_tables(benchmark: Benchmark, parts: dict[str, np.ndarray]) -> Iterator[StudyTable]:
    """How well the record gives away the ICD edition. No tables for a cohort of one edition."""
    if not edition_matters(benchmark):
        return
    edition, settings = benchmark.attributes["icd_version"], benchmark.settings
    newer, older = sides = Eligible(*(np.flatnonzero(edition.eq_missing(n)) for n in (10, 9)))
    rng = random_stream(settings.seed, "audit", "edition")
    rows = np.concatenate([rng.permutation(side)[:EDITION_PATIENTS] for side in sides])

    def auc_of(part: str) -> float | None:
        p_newer = ranking.held_out(parts[part], sides, rows, settings, "edition")
        return auc(pl.Series(p_newer, nan_to_null=True), edition[rows] == 10)[0]

    tried = [part for part in (RECORD, TESTS_ORDERED) if part in parts]
    yield study_table("edition", [{"classifier": PARTS[p], "auc": auc_of(p)} for p in tried])
    ordered = _tests_ordered(benchmark, benchmark.features)
    means = {"in_icd_9": ordered[older].mean().row(0), "in_icd_10": ordered[newer].mean().row(0)}
    shares = pl.DataFrame({"concept": ordered.columns, **means})
    gap = (pl.col("in_icd_9") - pl.col("in_icd_10")).abs()
    yield study_table("edition_tests", shares.sort(-gap, "concept").head(TELLING_TESTS))


def severity_table(benchmark: Benchmark) -> StudyTable:
    means, died = pl.col("sofa", "mortality").mean(), pl.col("mortality")
    deaths = pl.when(died.count() > 0).then(pl.col("stay_id").filter(died).n_unique())
    groups = (
        _with_severity(benchmark, benchmark.items)
        .group_by("task", has_diagnosis="label")
        .agg(pl.n_unique("stay_id").alias("patients"), means, deaths=deaths)
        .sort(tasks.task_order(benchmark.items), ~pl.col("has_diagnosis"))
    )
    cohort = _with_severity(benchmark, benchmark.features.select("stay_id")).select(
        means, deaths=deaths, task=pl.lit("whole cohort"), has_diagnosis=None, patients=pl.len()
    )
    masked = {"patient_counts": ["patients", "deaths"], "shares": {"deaths": "mortality"}}
    return study_table("severity", groups.to_dicts() + cohort.to_dicts(), **masked)


def by_diagnosis(benchmark: Benchmark, classifiers: dict[str, Answers]) -> pl.DataFrame:
    """Each forest's AUC, and how much sicker the positive items are than the negative ones."""
    sick, values = pl.col("label"), (pl.col("sofa"), pl.col("mortality"))
    gaps = ((v.filter(sick).mean() - v.filter(~sick).mean()).name.suffix("_gap") for v in values)
    table = _with_severity(benchmark, benchmark.items).group_by("diagnosis_id").agg(gaps)
    for part in filter(classifiers.get, PARTS):
        aucs = classifiers[part].aucs.select("diagnosis_id", pl.col("auc").alias(f"{part}_auc"))
        table = table.join(aucs, on="diagnosis_id", how="left")
    return table


def blind_table(benchmark: Benchmark, forest: Answers | None) -> StudyTable:
    """The last row is `forest`, if there are diagnoses for it to answer."""
    items, shown = benchmark.items, _patients_shown(benchmark.items)
    records = edited_rows(benchmark.features, shown)
    cohort, numbers = _numbers(benchmark, benchmark.features), _numbers(benchmark, records)
    p_yes = {
        description: _percentile(numbers[name], cohort[name])
        for name, description in NUMBERS.items()
        if cohort[name].drop_nulls().n_unique() > 1
    }
    fit = partial(_blind_forest, benchmark, shown, records)
    p_yes[BLIND_FOREST] = _cached(benchmark, BLIND_FOREST, fit)
    found = {name: Answers(_answered(items, p), items.height).scores for name, p in p_yes.items()}
    found |= {SEEING_FOREST: forest.scores} if forest else {}
    metrics = [
        metric
        for scorer in tasks.scorers_in(items)
        for metric in scorer.metrics_for("blind_answers", items)
        if any(own[metric].value is not None for own in found.values())
    ]
    rows = ({"answerer": name, **cells(own, metrics)} for name, own in found.items())
    return study_table("blind_answers", rows)


def about_diagnoses(benchmark: Benchmark) -> pl.Expr:
    """Whether an item asks about a diagnosis in a real record, so that the codes decide it."""
    asks = pl.col("diagnosis_id").is_in(benchmark.diagnoses["diagnosis_id"].implode())
    return asks & pl.col("edits").is_null() if "edits" in benchmark.items else asks


def edition_matters(benchmark: Benchmark) -> bool:
    has_icd_anchors = benchmark.diagnoses.select(EDITION.is_not_null().any()).item()
    return has_icd_anchors and {9, 10} <= set(benchmark.attributes["icd_version"])


def auc(p_yes: pl.Series, label: pl.Series) -> tuple[float | None, float | None]:
    """The AUC and its one-sided p-value, over the patients who have a `p_yes`."""
    sick, healthy = (p_yes.filter(side).drop_nulls().to_numpy() for side in (label, ~label))
    if not (len(sick) and len(healthy)):
        return None, None
    test = mannwhitneyu(sick, healthy, alternative="greater")
    return float(test.statistic) / (len(sick) * len(healthy)), float(test.pvalue)


def _random_items(benchmark: Benchmark) -> Iterator[tasks.Item]:
    """Every task again, from eligible patients paired without regard to distance."""
    eligibility = Eligibility(benchmark.tables, benchmark.settings)
    scored, stay_ids = tasks.scored_tasks(benchmark.items), benchmark.features["stay_id"].to_numpy()
    for code in benchmark.diagnoses["diagnosis_id"]:
        rng = random_stream(benchmark.settings.seed, "audit", code)
        sick, healthy = (
            stay_ids[rng.permutation(side)[:RANDOM_PATIENTS]].tolist()
            for side in eligibility.to_ask_about(code)
        )
        for task in scored:
            yield from task.random_items(code, sick, healthy)


def _patients_shown(items: pl.DataFrame) -> pl.DataFrame:
    """`items`, and then a row without a label for each second patient."""
    items = with_optional_columns(items)
    second = items.drop_nulls("other_stay_id").with_columns(
        stay_id="other_stay_id", label=pl.lit(None, pl.Boolean), edits=pl.lit(None, pl.String)
    )
    return pl.concat([items, second])


def _answered(items: pl.DataFrame, p_yes: pl.Series) -> pl.DataFrame:
    """With answers, from a `p_yes` for each of `_patients_shown`. Of two, the higher wins."""
    beliefs = p_yes.cast(pl.Float64).to_numpy()
    first, second = beliefs[: items.height].copy(), beliefs[items.height :]
    of_two = with_optional_columns(items)["other_stay_id"].is_not_null().to_numpy()
    first[of_two] = (1 + first[of_two] - second) / 2
    items = items.with_columns(p_yes=pl.Series(first, nan_to_null=True), repeat=0)
    return items.with_columns(answer=answer_at(pl.col("p_yes")))


def _cached(benchmark: Benchmark, name: str, fit: Callable[[], np.ndarray], *key: str) -> pl.Series:
    """A classifier's `p_yes`. It is kept, so that an audit after a new run takes seconds."""

    def fitted() -> dict[str, pl.DataFrame]:
        say(f"Classifier: {name}")
        return {"answers": pl.DataFrame({"p_yes": fit()}, nan_to_null=True)}

    code, settings = ["diagnoses", "mining", "tasks", "studies/audit"], benchmark.settings
    stage = Stage(benchmark.layout, "auditing", code, definition_files(settings))
    inputs = [benchmark.manifest.table_hashes, settings.model_dump(), name, *key]
    return stage.result(inputs, fitted)["answers"]["p_yes"]


def _sofa(records: pl.DataFrame) -> pl.Expr:
    return (pl.col("sofa") if "sofa" in records else pl.lit(None)).cast(pl.Float64, strict=False)


def _tests_ordered(benchmark: Benchmark, records: pl.DataFrame) -> pl.DataFrame:
    """For each concept but history, whether the stay has any value."""
    tests = benchmark.columns.filter(pl.col("codes").is_null())
    concepts = tests.group_by("concept", maintain_order=True).agg("feature")
    return records.select(
        pl.any_horizontal(pl.col(name).is_not_null() for name in names).alias(concept)
        for concept, names in concepts.iter_rows()
    )


def _with_severity(benchmark: Benchmark, stays: pl.DataFrame) -> pl.DataFrame:
    severity = benchmark.features.select("stay_id", sofa=_sofa(benchmark.features))
    outcome = benchmark.attributes.select("stay_id", mortality="died")
    return stays.join(severity, on="stay_id").join(outcome, on="stay_id")


def _numbers(benchmark: Benchmark, records: pl.DataFrame) -> pl.DataFrame:
    codes = benchmark.labels.group_by("stay_id").agg(codes=pl.len())
    tests = _tests_ordered(benchmark, records).select(pl.sum_horizontal(pl.all())).to_series()
    return (
        records.select("stay_id", sofa=_sofa(records), tests=tests)
        .join(benchmark.attributes["stay_id", "age"], "stay_id", "left", maintain_order="left")
        .join(codes, "stay_id", "left", maintain_order="left")
        .with_columns(pl.col("codes").fill_null(0))
    )


def _percentile(values: pl.Series, cohort: pl.Series) -> pl.Series:
    """A tie counts half, and a missing value lies in the middle."""
    known, asked = np.sort(cohort.drop_nulls().to_numpy()), values.cast(pl.Float64).to_numpy()
    places = np.searchsorted(known, asked, "left") + np.searchsorted(known, asked, "right")
    return pl.Series(np.where(np.isnan(asked), 0.5, places / (2 * len(known))))


def _blind_forest(benchmark: Benchmark, shown: pl.DataFrame, records: pl.DataFrame) -> np.ndarray:
    """Learns a yes from a no among the items of other patients.

    All that ask about diagnoses share their forests, so a real record gets one answer throughout.
    """
    values, settings = ranking.encode(records, benchmark.columns).forest_values, benchmark.settings
    _, patient = np.unique(shown["stay_id"].to_numpy(), return_inverse=True)
    draw = random_stream(settings.seed, "audit", "blind folds").permutation(patient.max() + 1)
    fold_of = draw[patient] % ranking.FOLDS
    kinds = shown.select(pl.when(about_diagnoses(benchmark)).then(pl.lit("")).otherwise("task"))
    kind_of = kinds.to_series().to_numpy()
    sides = [shown["label"].eq_missing(label).to_numpy() for label in (True, False)]

    p_yes = np.full(shown.height, 0.5)  # where there is only one label to learn from
    for kind, fold in sorted(set(zip(kind_of, fold_of.tolist(), strict=True))):
        own, held = kind_of == kind, fold_of == fold
        known = Eligible(*(np.flatnonzero(side & own & ~held) for side in sides))
        if all(map(len, known)):
            rng = random_stream(settings.seed, "audit", "blind", kind, fold)
            forest = ranking.fit_forest(values, known, settings.ranking, rng)
            p_yes[own & held] = forest.predict_proba(values[own & held])[:, 1]
    return p_yes
