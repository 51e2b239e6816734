"""`compare`: paired differences between runs, in one benchmark or pooled over several."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import special

from supmimic import tasks
from supmimic.errors import SupmimicError, did_you_mean
from supmimic.prompts import template_of, view_in_words
from supmimic.reports.results import Comparison, Entry, Ranking, Results, corrected
from supmimic.stats.bootstrap import TAIL
from supmimic.store import Benchmark, RunInfo, Study, StudyTable, open_benchmark
from supmimic.tasks import Row

POOLED = "pooled"
UNUSABLE = "in some benchmark it is missing, of an earlier build, hinted or on a hard set"
POOLING = (
    "The pooled row is the mean over the benchmarks, and holds for these. Two that share patients, "
    "or diagnoses that are resampled, count as dependent in that proportion, as seeds are."
)


def compare(
    benches: str | Path | Benchmark | Sequence[str | Path | Benchmark],
    *,
    runs: str | Sequence[str] | None = None,
    metric: str | None = None,
) -> Study:
    """Give the paired difference of every two runs. Nothing is written.

    Args:
        benches: A benchmark folder, or several, such as seeds or databases. A run has one name
            in all of them.
        runs: Only these runs, the first minus the second. A * stands for any text.
        metric: Any metric of the report. Default: the one that ranks these runs.

    Returns:
        A study that is not stored. Its table `comparisons` has the differences.

    Example:
        >>> rows = supmimic.compare("bench", runs=["forest", "coin"]).table("comparisons")
        >>> rows[0]["run"], rows[0]["against"]
        ('forest', 'coin')
    """
    given = [benches] if isinstance(benches, str | Path | Benchmark) else benches
    benchmarks = list(map(open_benchmark, given))
    if len({each.fingerprint for each in benchmarks}) < max(1, len(benchmarks)):
        raise SupmimicError(
            "Give each benchmark once. `supmimic runs copy` joins two of its folders."
        )
    every = [Results(benchmark, runs=runs) for benchmark in benchmarks]
    entries = _common_runs(every)
    metric = _metric(every, entries, metric)
    rankings = [_ranking(results, metric) for results in every]
    names = [
        name for name in entries if all(e.scores[metric].value is not None for e in entries[name])
    ]
    if not runs:
        names.sort(key=lambda name: -sum(e.scores[metric].value or 0 for e in entries[name]))
    pairs = list(combinations(names, 2))
    by_pair = [list(map(Ranking.compare, rankings, entries[a], entries[b])) for a, b in pairs]
    tests = [
        own[0] if len(own) == 1 else pooled(own, _overlaps(entries[a], entries[b], rankings))
        for own, (a, b) in zip(by_pair, pairs, strict=True)
    ]
    rows: list[Row] = []
    for (first, second), own, test in zip(pairs, by_pair, corrected(tests), strict=True):
        if len(every) == 1:
            labels = (entries[name][0].label for name in (first, second))
            rows.append({"run": next(labels)} | test.cells(next(labels)))
            continue
        for benchmark, ours, theirs, each in zip(
            benchmarks, entries[first], entries[second], own, strict=True
        ):
            rows.append(
                {"benchmark": str(benchmark.path), "run": ours.label} | each.cells(theirs.label)
            )
        rows.append({"benchmark": POOLED, "run": first} | test.cells(second))
    caption = (
        f"{tasks.measures()[metric].heading} (`{metric}`) of the run minus that of the other, on "
        "the items that both answered, with a 95% interval. Holm’s correction covers all pairs of "
        "runs." + f" {POOLING}" * (len(every) > 1)
    )
    notes = [f"{name} has no {metric}, and is left out." for name in entries if name not in names]
    notes += [
        f"{name} is left out: {UNUSABLE}."
        for name in dict.fromkeys(name for results in every for name in results.names)
        if name not in entries
    ]
    table = StudyTable(name="comparisons", title="Paired differences", caption=caption, rows=rows)
    return Study(title="Comparison", notes=notes, tables=[table])


def pooled(comparisons: Sequence[Comparison], overlaps: np.ndarray) -> Comparison:
    """Their mean. Two are as correlated as they overlap, which is the most that they can be."""
    items = sum(each.items or 0 for each in comparisons)
    values, lows, highs = np.array([each[1:4] for each in comparisons], float).T
    if np.isnan(values + lows).any():
        return Comparison(items)
    margins = np.maximum(highs - values, values - lows)  # an interval is cut at −1 and 1
    mean, margin = float(values.mean()), float(margins @ overlaps @ margins) ** 0.5 / len(values)
    p = 2 * special.ndtr(special.ndtri(TAIL) * abs(mean) / margin) if margin else None
    return Comparison(items, mean, mean - margin, mean + margin, p and float(p))


def _common_runs(every: list[Results]) -> dict[str, list[Entry]]:
    """Each name's run in every benchmark. A hint or a hard set is no measure of a model."""
    stored = [
        {e.name: e for e in results.stored if not (e.info.hint or e.info.item_set)}
        for results in every
    ]
    names = [name for name in every[0].names if all(name in own for own in stored)]
    if len(names) < 2:
        raise SupmimicError(
            "compare needs two runs of the current build, without a hint or a hard set, which have "
            "the same names in every benchmark. See `supmimic runs list`, and `runs rename`."
        )
    for name in names:
        if len({_kind(own[name].info) for own in stored}) > 1:
            raise SupmimicError(
                f"The runs called '{name}' are of different models, modes or views, and cannot be "
                "pooled. Rename one, or choose others with --run."
            )
    return {name: [own[name] for own in stored] for name in names}


def _kind(info: RunInfo) -> tuple[str, str, str]:
    """Not its template's texts, which name each database's labels."""
    return Path(info.model).name, info.mode, view_in_words(template_of(info))


def _metric(every: list[Results], entries: dict[str, list[Entry]], written: str | None) -> str:
    """By default the first ranking metric that the most runs have everywhere."""

    def runs_with(metric: str) -> int:
        return sum(all(e.scores[metric].value is not None for e in own) for own in entries.values())

    leading = tasks.lead_metrics(every[0].benchmark.items)
    metric = written.strip().lower() if written else max(leading, key=runs_with)
    if runs_with(metric) < 2:
        known = [name for name in tasks.measures() if runs_with(name) > 1]
        raise SupmimicError(
            f"No two of these runs have '{metric}' in every benchmark.{did_you_mean(metric, known)}"
            f" They share: {', '.join(known) or 'no metric'}."
        )
    return metric


def _ranking(results: Results, metric: str) -> Ranking:
    scorer = next(each for each in (*results.scorers, tasks.CORE) if metric in each.measures())
    return Ranking(metric, scorer, results.benchmark.items, {})


def _overlaps(firsts: list[Entry], seconds: list[Entry], rankings: list[Ranking]) -> np.ndarray:
    """For every two benchmarks, the share of their resampled units that they have in common."""
    units = []
    for first, second, ranking in zip(firsts, seconds, rankings, strict=True):
        ours, theirs = (entry.parts[ranking.scorer].answers for entry in (first, second))
        both = ours.join(theirs, on="item_id", how="semi")
        is_resampled = first.intervals_over(ranking.metric) == "diagnoses"
        units.append([set(both["stay_id"]), set(both["diagnosis_id"] if is_resampled else ())])
    return np.array([[max(map(_share, one, other)) for other in units] for one in units])


def _share(one: set[object], other: set[object]) -> float:
    return float(len(one & other) / max(len(one) * len(other), 1) ** 0.5)
