"""The core suite: the scores and tables that are taken over the four core tasks together."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from supmimic.errors import joined
from supmimic.stats import grading
from supmimic.stats.bootstrap import Estimate, cells
from supmimic.stats.curves import curve_estimates, curve_points, macro_auc
from supmimic.stats.grading import RIGHT, SICK, VALID, GradedAnswers
from supmimic.store import Benchmark
from supmimic.store.manifest import MIN_PATIENTS
from supmimic.tasks.core import BA, CONTROL, DCT, DDT
from supmimic.tasks.tables import Panel, Plot, Row, Scored, Series, Table, described, per_run
from supmimic.tasks.task import Measure, Scorer, SharedTable

# What `balanced_score` averages, each with its label and its items. DCT has only sick patients, and
# its control only healthy ones.
PARTS = {
    BA.name: (BA.label, BA.asked),
    DDT.name: (DDT.label, DDT.asked),
    "dct_with_control": ("DCT with control", DCT.asked | CONTROL.asked),
}
PAIR_TASKS = (DDT, DCT, CONTROL)
PAPER_TASKS = (BA, DDT, DCT)
PAPER_METRICS = tuple(task.case_accuracy for task in PAPER_TASKS)
PAPER_SCORES = ("srs", "srs_pointwise", "adr")
RECALLS = ("sick_recall", "healthy_recall")
PAPER_TABLE = {
    BA.accuracy: (BA.label, "Acc."),
    DDT.accuracy: (DDT.label, "Acc."),
    DDT.case_accuracy: (DDT.label, "PDRA"),
    DCT.accuracy: (DCT.label, "Acc."),
    DCT.case_accuracy: (DCT.label, "PDRA"),
    "sick_recall": ("Recall", "Sick"),
    "healthy_recall": ("Recall", "Healthy"),
    "adr": ("Overall", "ADR"),
    "srs": ("Overall", "SRS"),
}
MAIN_METRICS = (
    "balanced_score",
    *(task.accuracy for task in (BA, *PAIR_TASKS)),
    *RECALLS,
    *(task.case_accuracy for task in PAIR_TASKS),
    *("adr", "srs", "srs_pointwise", "auc", "auc_macro", "eer", "eer_threshold"),
    *("unscored_rate", "invalid_rate"),
)
ORDERS = {
    "sample": "drawn at random from those that qualified",
    "extreme": "taken in order, the most extreme first",
    "shared": "drawn from those that qualified so that each patient is a negative as often as "
    "a positive",
}
RELIABILITY_BINS = 10


class Suite(Scorer):
    """It speaks for its tasks, which share their sections of the report."""

    name, label = "core", "Core tasks"
    description = "The SUP-MIMIC paper’s three tasks, and a control."
    tasks = (BA, *PAIR_TASKS)
    asked = pl.col("task").is_in([task.name for task in tasks])

    def headline(self, items: pl.DataFrame) -> str:
        """`balanced_score` where every part has sick and healthy patients, and otherwise `srs`."""
        balanced = all(items.filter(asked)["label"].n_unique() == 2 for _, asked in PARTS.values())
        return "balanced_score" if balanced else "srs"

    def is_whole(self, items: pl.DataFrame) -> bool:
        """Whether they ask all the tasks that a summary score needs."""
        return all(task.name in items["task"] for task in PAPER_TASKS)

    def answer_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        own = {
            key: each for task in self.tasks for key, each in task.answer_metrics(graded).items()
        }
        found: dict[str, Estimate] = {}
        for name, (_, asked) in PARTS.items():
            found |= _recalls(graded, asked, f"_{name}")
            recalls = (found[f"{recall}_{name}"] for recall in RECALLS)
            found[f"balanced_{name}"] = grading.balanced_accuracy(*recalls)
        first, second, third = (found[f"balanced_{name}"] for name in PARTS)
        ba, ddt, dct = (own[task.accuracy] for task in PAPER_TASKS)
        ddt_pairs, dct_pairs = own[DDT.case_accuracy], own[DCT.case_accuracy]
        return {
            "balanced_score": (first + second + third) / 3,
            "adr": (ba + ddt_pairs + dct_pairs) / 3,
            "srs": ba * (ddt_pairs * dct_pairs) ** 0.5,
            "srs_pointwise": ba * (ddt * dct) ** 0.5,
            **found,
            **_recalls(graded, self.asked, ""),
            "drop_ddt": ba - ddt,
            "drop_dct": ba - dct,
            "drop_dct_with_control": first - third,
            "invalid_rate": graded.share(~VALID, self.asked),
            **own,
        }

    def probability_metrics(self, graded: GradedAnswers) -> dict[str, Estimate]:
        own = graded.where(self.asked)
        found = _discrimination(own, "") | {
            "auc_macro": macro_auc(own),
            "unscored_rate": own.share(pl.col("p_yes").is_null()),
        }
        for name, (_, asked) in PARTS.items():
            found |= _discrimination(own.where(asked), f"_{name}")
        return found | DDT.probability_metrics(graded)

    def threshold_metrics(self, graded: GradedAnswers, steps: np.ndarray) -> dict[str, np.ndarray]:
        def recalls(asked: pl.Expr) -> list[np.ndarray]:
            sides = (graded.answers.filter(asked & side) for side in (SICK, ~SICK))
            return [grading.right_share_at(side, steps) for side in sides]

        of_parts = [recall for _, asked in PARTS.values() for recall in recalls(asked)]
        found = {"balanced_score": np.mean(of_parts, axis=0)}
        found |= zip(RECALLS, recalls(self.asked), strict=True)
        for task in PAIR_TASKS:
            found |= task.threshold_metrics(graded, steps)
        return found

    def measures(self) -> dict[str, Measure]:
        own = {key: each for task in self.tasks for key, each in task.measures().items()}
        return super().measures() | own

    def metrics_for(self, table: SharedTable, items: pl.DataFrame) -> Sequence[str]:
        if table == "terminal":
            return MAIN_METRICS
        summary, accuracies = self.headline(items), [task.accuracy for task in PAPER_TASKS]
        asked = [task.case_accuracy for task in (DDT, BA, DCT) if task.name in items["task"]]
        return {
            "leaderboard": [summary] * self.is_whole(items) + asked,
            "leaderboard.csv": [summary, *PAPER_SCORES, *PAPER_METRICS],
            "thresholds": [*RECALLS, "missed_diagnosis_rate", *PAPER_METRICS[1:], summary],
            "size": accuracies,
            "chapters": accuracies,
            "diagnoses": [*PAPER_METRICS, *RECALLS, "auc", summary],
            "sweep": ["balanced_score", *PAPER_METRICS],
            "shortcuts": ["balanced_score", "adr", "srs"],
            "blind_answers": ["balanced_score", "auc"],
            "models": [*PAPER_METRICS, "auc_macro"],
        }[table]

    def audited(self) -> dict[str, str]:
        return {
            "auc_macro": "AUC within a diagnosis",
            "balanced_score": "Balanced score",
            "balanced_ba": "BA, balanced accuracy",
            "balanced_ddt": "DDT, balanced accuracy",
            "balanced_dct_with_control": "DCT and control, balanced accuracy",
        } | {task.case_accuracy: f"{task.label} pairs, both right" for task in PAIR_TASKS}

    def item_counts(self, graded: GradedAnswers, metric: str) -> pl.DataFrame:
        if metric == "srs":
            parts = [task.item_counts(graded, task.case_accuracy) for task in PAPER_TASKS]
            return pl.concat(parts).group_by("diagnosis_id").sum()
        for task in self.tasks:
            if metric in task.measures():
                return task.item_counts(graded, metric)
        only = {"sick_recall": SICK, "healthy_recall": ~SICK, "auc": pl.col("p_yes").is_not_null()}
        return graded.where(self.asked & only.get(metric, True)).item_counts()

    def tables(self, benchmark: Benchmark, runs: Sequence[Scored]) -> list[Table]:
        scored = [run for run in runs if run.graded.where(self.asked).has_probabilities]
        tables = [*_summaries(runs), *DDT.tables(benchmark, runs), *_probabilities(scored)]
        # Some need a task that the benchmark does not ask.
        return [t for t in tables if any(float in map(type, row.values()) for row in t.rows)]

    def claims(self, run: Scored) -> dict[str, bool]:
        """Each is made only where its interval leaves out zero."""
        # Like with like: where BA has only sick patients, always saying yes would seem to fall.
        metric = "sick_recall" if run.scores["balanced_ba"].value is None else "balanced"
        fall = (run.estimates[f"{metric}_ba"] - run.estimates[f"{metric}_ddt"]).interval().side()
        lean = run.scores["recall_gap"].side()
        return {
            "Answers lean towards no (sick recall is below healthy recall)": lean > 0,
            "Answers lean towards yes (healthy recall is below sick recall)": lean < 0,
            "Accuracy falls from single patients (BA) to look-alike ones (DDT)": fall > 0,
        }

    def notices(self, benchmark: Benchmark) -> list[str]:
        return [
            "Patients are not shared between diagnoses here, so saying yes to whoever looks ill "
            "can beat chance on BA, DDT and DCT."
        ] * (benchmark.settings.pairs.order == "sample")

    def methods(self, benchmark: Benchmark) -> list[str]:
        distance = benchmark.settings.distance
        pairs = [task.label for task in PAIR_TASKS if task.name in benchmark.items["task"]]
        return [
            f"Patients looked alike below percentile {distance.theta_percentile:g} of the "
            f"distances among positives, and unlike above percentile {distance.phi_percentile:g} "
            f"of those among patients with their label. The pairs of {joined(pairs)} were "
            f"{ORDERS[benchmark.settings.pairs.order]}."
        ] * bool(pairs)


CORE = Suite()


def _recalls(graded: GradedAnswers, where: pl.Expr, suffix: str) -> dict[str, Estimate]:
    sick, healthy = graded.share(RIGHT, where & SICK), graded.share(RIGHT, where & ~SICK)
    return {
        f"sick_recall{suffix}": sick,
        f"healthy_recall{suffix}": healthy,
        f"recall_gap{suffix}": healthy - sick,
        f"missed_diagnosis_rate{suffix}": graded.share(~RIGHT, where & SICK),
    }


def _discrimination(graded: GradedAnswers, suffix: str) -> dict[str, Estimate]:
    error = pl.col("p_yes") - SICK.cast(pl.Float64)
    found = curve_estimates(graded) | {"brier": graded.share(error**2)}
    return {metric + suffix: estimate for metric, estimate in found.items()}


def _summaries(runs: Sequence[Scored]) -> Iterator[Table]:
    rows = per_run(runs, *PAPER_TABLE, "srs_pointwise")
    yield described("paper_scores", rows, section="tasks", spans=PAPER_TABLE)

    drops = {"drop_dct": "DCT alone", "drop_dct_with_control": "DCT with control"}
    panels = [Panel(title, [Series(metric)]) for metric, title in drops.items()]
    labels = "Accuracy lost from BA to DDT", "Accuracy lost from BA to DCT"
    plot = Plot("points", panels, "drop_ddt", *labels, shares=False)
    yield described("degradation", per_run(runs, "drop_ddt", *drops), plot, section="tasks")

    rows = _part_rows(runs, [*RECALLS, "recall_gap", "missed_diagnosis_rate"])
    plot = Plot("dots", _part_panels(*RECALLS), x_label="Recall")
    yield described("recall", rows, plot, section="bias")


def _probabilities(runs: Sequence[Scored]) -> Iterator[Table]:
    curves: list[Row] = []
    reliability: list[Row] = []
    for run in runs:
        for label, asked in PARTS.values():
            key, answers = {"run": run.label, "task": label}, run.graded.answers.filter(asked)
            curves += [key | point for point in curve_points(answers)]
            reliability += [key | point for point in _reliability(answers)]
    roc = Plot(
        "curve",
        _part_panels("sick_recall"),
        "false_alarm_rate",
        "False alarm rate",
        name="roc",
        title="ROC curves",
        diagonal=True,
    )
    precision = Plot(
        "steps",  # precision is not linear between two points
        _part_panels("precision"),
        "sick_recall",
        name="precision_recall",
        title="Precision and recall",
    )
    table = partial(described, section="probabilities")
    yield table("curves", curves, roc, precision, points=True)

    labels = "Stated probability", "Share who are sick"
    calibration = Plot("points", _part_panels("share_sick"), "p_yes", *labels, diagonal=True)
    yield table("reliability", reliability, calibration, subject=MIN_PATIENTS, points=True)

    shown = ["auc", "average_precision", "eer", "eer_threshold", "brier"]
    yield table("discrimination", _part_rows(runs, shown, "auc_macro", "unscored_rate"))


def _reliability(answers: pl.DataFrame) -> list[Row]:
    tenth = (pl.col("p_yes") * RELIABILITY_BINS).floor().clip(0, RELIABILITY_BINS - 1)
    bins = (
        answers.drop_nulls("p_yes")
        .group_by(tenth.alias("bin"))
        .agg(pl.mean("p_yes"), share_sick=SICK.mean(), patients=pl.n_unique("stay_id"))
        .filter(pl.col("patients") >= MIN_PATIENTS)
        .sort("bin")
    )
    return bins.select("p_yes", "share_sick").to_dicts() if answers["label"].n_unique() == 2 else []


def _part_rows(runs: Sequence[Scored], metrics: list[str], *only_overall: str) -> list[Row]:
    rows: list[Row] = []
    for run in runs:
        overall = cells(run.scores, [*metrics, *only_overall])
        rows.append({"run": run.label, "task": "All tasks", **overall})
        for name, (label, _) in PARTS.items():
            own = cells(run.scores, metrics, f"_{name}")
            rows.append({"run": run.label, "task": label, **own})
    return rows


def _part_panels(*columns: str) -> list[Panel]:
    return [
        Panel(label, [Series(column, where={"task": label}) for column in columns])
        for label, _ in PARTS.values()
    ]
