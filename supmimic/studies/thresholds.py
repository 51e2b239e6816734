"""`sweep --run`: scores against the distance's settings, from answers that runs already have."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import combinations
from typing import Any

import polars as pl

from supmimic._util.progress import say
from supmimic._util.resources import resources
from supmimic.diagnoses import Eligibility
from supmimic.errors import SupmimicError
from supmimic.mining.anchors import Pool
from supmimic.mining.ranking import encode
from supmimic.reports.display import cell_text
from supmimic.reports.results import mostly_invalid
from supmimic.settings import Distance, Settings
from supmimic.stats.bootstrap import Estimate, cells
from supmimic.store import Benchmark, Run, StudyTable, load_run, study_table
from supmimic.store.runs import unhinted
from supmimic.tasks import EveryPair, PairScores, Row, measures

FREE_SETTINGS = (
    "ranking.top_k",
    *(f"distance.{name}" for name in Distance.model_fields),
    "pairs.min_measured",
)
FREE_VARIATION = {
    "ranking.top_k": (5, 10, 15, 20, 30, 40, 50),
    "distance.theta_percentile": (5, 10, 25, 50, 75, 100),
    "distance.phi_percentile": (0, 25, 50, 75, 90),
}


def threshold_tables(
    benchmark: Benchmark,
    names: Sequence[str],
    changes: Sequence[tuple[str, Any]],
    threads: int | None,
) -> tuple[list[str], list[StudyTable]]:
    """The study's notes, and its tables."""
    if costly := [setting for setting, _ in changes if setting not in FREE_SETTINGS]:
        raise SupmimicError(
            f"--run can vary only {', '.join(FREE_SETTINGS)}. For {costly[0]}, give --model."
        )
    runs = [_usable(unhinted(load_run(benchmark, name))) for name in dict.fromkeys(names)]
    pairs = EveryPair(benchmark.items, [run.answers for run in runs])
    if pairs.cells.is_empty():
        raise SupmimicError("These runs have answered no question in common. Finish them first.")
    eligibility = Eligibility(benchmark.tables, benchmark.settings)
    encoded = encode(benchmark.features, benchmark.columns, eligibility.in_train)

    @cache
    def measured(settings: Settings) -> tuple[Row, PairScores]:
        pool = Pool(benchmark.tables, encoded, eligibility, settings, resources(threads).threads)
        scores = pairs.under(pool)
        used = len({name for top in pool.top.values() for name in top})
        limits = pl.DataFrame([*pool.thresholds.values()], ["theta", "phi"], orient="row")
        medians = limits.fill_nan(None).median().row(0, named=True)
        return {**scores.counts, "utilisation": used / benchmark.columns.height, **medians}, scores

    tables = []
    for setting in dict(changes):
        values = (value for each, value in changes if each == setting)
        rows = [benchmark.settings, *(benchmark.settings.changed({setting: v}) for v in values)]
        found = {}
        for value, settings in sorted({each.flat()[setting]: each for each in rows}.items()):
            say(f"{setting} = {_plain(value)}")
            found[_plain(value)] = measured(settings)
        tables += _tables(setting, _plain(benchmark.settings.flat()[setting]), found, runs)
    notes = [
        f"Nothing was asked. The scores are over every pair among "
        f"{pairs.cells['stay_id'].n_unique():,} patients, from the {pairs.cells.height:,} "
        f"questions of the task {pairs.task.name} that every run here has answered. So they differ "
        "from those of the report’s mined pairs.",
        "A score is a mean over the diagnoses that have a pair at that value. Its 95% interval is "
        "over patients, and holds for these diagnoses.",
    ]
    return notes, sorted(tables, key=lambda table: not table.panels)  # the figures first


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _usable(run: Run) -> Run:
    task = EveryPair.task
    items = run.items.filter(task.asked).join(run.answers, on="item_id", how="semi")
    if items.is_empty():
        raise SupmimicError(
            f"The run '{run.name}' has no answers to the task {task.name}. Evaluate its model with "
            f"--tasks {task.name}, on a benchmark that has that task, or give --model."
        )
    if mostly_invalid(items, run.answers):
        raise SupmimicError(f"Most answers of the run '{run.name}' are invalid. Leave it out.")
    return run


def _tables(
    setting: str, own: Any, found: Mapping[Any, tuple[Row, PairScores]], runs: Sequence[Run]
) -> list[StudyTable]:
    scores = {
        (value, run.name): estimates
        for value, (_, scored) in found.items()
        for run, estimates in zip(runs, scored.runs, strict=True)
    }
    defined, moved = [], []
    for name in scores[own, runs[0].name]:
        curves = [{scores[value, run.name][name].value for value in found} for run in runs]
        defined += [name] * any(curve - {None} for curve in curves)
        moved += [name] * any(len(curve) > 1 for curve in curves)
    metrics = moved or defined

    def gaps(first: Mapping[str, Estimate], second: Mapping[str, Estimate]) -> Row:
        paired = {name: (first[name] - second[name]).symmetric() for name in metrics}
        return dict(cells(paired, metrics))

    rows = [{setting: at, "run": run, **cells(each, metrics)} for (at, run), each in scores.items()]
    changes = (
        {setting: value, "run": run} | gaps(each, scores[own, run])
        for (value, run), each in scores.items()
        if value != own
    )
    between = (
        {setting: value, "run": one.name, "against": other.name}
        | gaps(scores[value, one.name], scores[value, other.name])
        for one, other in combinations(runs, 2)
        for value in found
    )
    pairs = ({setting: value} | row for value, (row, _) in found.items())
    table = partial(study_table, setting=setting, own=cell_text(own))
    tables = [
        table("threshold", rows, panels={measures()[name].heading: [name] for name in metrics}),
        table("threshold_changes", changes),
        table("threshold_gaps", between),
        table("threshold_pairs", pairs, patient_counts=list(found[own][1].counts)),
    ]
    return [table for table in tables if table.rows]
