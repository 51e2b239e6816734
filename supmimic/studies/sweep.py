"""`sweep`: how the pairs, and a model's scores, change with a setting."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from supmimic._util.progress import say
from supmimic.benchmark import needs_extraction, variant
from supmimic.diagnoses.splits import in_split
from supmimic.engines import Model
from supmimic.engines.model import OwnCode
from supmimic.errors import SupmimicError
from supmimic.prompts import load_template
from supmimic.reports import publish_study
from supmimic.reports.results import MOSTLY_INVALID, mostly_invalid
from supmimic.runs.evaluation import answer_items, open_solver
from supmimic.runs.scores import diagnosis_scores, score
from supmimic.runs.subsets import limited, of_tasks
from supmimic.settings import FILE_SETTINGS
from supmimic.stats.bootstrap import cells
from supmimic.stats.grading import YES_OR_NO
from supmimic.store import Benchmark, Study, StudyTable, open_benchmark, study_table
from supmimic.studies.thresholds import FREE_VARIATION, threshold_tables
from supmimic.tasks import Row, measures, metrics_for, ranking_metric, shown_tasks, tasks_in

DEFAULT_VARIATION = {"ranking.top_k": range(5, 51, 5)}
MAX_VALUES = 200


def sweep(
    bench: str | Path | Benchmark,
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    runs: str | Sequence[str] | None = None,
    model: str | Model | OwnCode | None = None,
    name: str = "sweep",
    source: str | Path | None = None,
    limit: int | None = None,
    mode: str = "score",
    tasks: str | list[str] | None = None,
    template: str | Path | None = None,
    base_url: str | None = None,
    allow_remote: bool = False,
    options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    dry_run: bool = False,
) -> Study:
    """Vary settings, one at a time, and see how the pairs and a model's scores change.

    Args:
        bench: The benchmark folder.
        vary: Settings, each with its values. A value that is a list goes in square brackets.
            Default: ranking.top_k=5,10,...,50, and with runs K, θ and φ.
        runs: Score this run on every pair among the grid's patients, and ask nothing.
        model: Mine the pairs again for each value, and ask this model.
        name: The name of the study, in BENCH/studies.
        source: The database, needed only to vary the window or the dictionary.
        limit: Ask at most this many.
        mode: score: one token's probabilities. reason: a rationale in JSON. likelihood: that
            of the diagnosis's name, under hf/ or vllm/.
        tasks: Ask only these, with commas between them. Default: all that suit the mode.
        template: The prompt: compact (the default), findings, paper, or a file.
        base_url: The server of an openai/ model.
        allow_remote: Let restricted records go to another host.
        options: Options for the engine.
        threads: Threads to use. Default: all that the job may use.
        dry_run: Count the questions and tokens. Ask nothing, and store no study.

    Returns:
        The study. Each setting has a table under its name.

    Example:
        >>> study = supmimic.sweep("bench", {"ranking.top_k": [5]})
        >>> study.fingerprint == supmimic.open_benchmark("bench").fingerprint
        True
    """
    benchmark = open_benchmark(bench)
    folder = benchmark.layout.study(name)
    asked = None
    if model is not None and model != "":  # an unfitted ensemble has no truth value
        asked = Model.of(model, options=options, base_url=base_url, allow_remote=allow_remote)
    changes = _checked_changes(benchmark, vary or (FREE_VARIATION if runs else DEFAULT_VARIATION))
    if runs:
        if asked or tasks or limit or template or mode != "score":
            raise SupmimicError(
                "--run asks nothing: leave out --model, --mode, --tasks, --limit and --template."
            )
        names = [runs] if isinstance(runs, str) else runs
        notes, tables = threshold_tables(benchmark, names, changes, threads)
    else:
        asker = asked and _Asker(benchmark, asked, tasks, limit, mode=mode, template=template)
        rows: dict[str, list[Row]] = {setting: [] for setting, _ in changes}
        for setting, value in changes:
            say(f"{setting} = {value}")
            make = partial(variant, benchmark, {setting: value}, threads, source)
            rows[setting].append(row := _description(changed := make(), benchmark, setting))
            if asker:
                asker.add(row, changed, make)
        notes = [f"Each row changes one setting of the protocol {benchmark.manifest.protocol}."]
        if asker:
            notes.append(asker.forecast() if dry_run else asker.fill_rows(name))
        tables = [_table(setting, own) for setting, own in rows.items()]
    study = Study(
        title="Sweep",
        fingerprint=benchmark.fingerprint,
        build_hash=benchmark.manifest.build_hash(),
        notes=notes,
        tables=tables,
    )
    return study if dry_run else publish_study(study, folder, benchmark)


class _Asker:
    """Gathers the rows' items, so that it can say how many there are before it asks any."""

    def __init__(
        self,
        benchmark: Benchmark,
        model: Model,
        tasks: str | list[str] | None,
        limit: int | None,
        **settings: Any,
    ) -> None:
        self._benchmark, self._model, self._settings = benchmark, model, settings
        self._tasks, self._limit = tasks, limit
        self._mode = open_solver(benchmark, model, **settings).mode  # refuses bad input early
        self._top_only = load_template(settings["template"]).top_only  # a row's own top K
        self._together: list[tuple[Row, Benchmark]] = []  # for which the model is loaded once
        # These are made again in their turn, since each may hold a cohort's features.
        self._apart: list[tuple[Row, pl.DataFrame, Callable[[], Benchmark]]] = []
        self._counts: Counter[str] = Counter()
        self._counted: set[object] = set()

    def add(self, row: Row, changed: Benchmark, make: Callable[[], Benchmark]) -> None:
        items = limited(of_tasks(changed.items, self._tasks, self._mode), self._limit)
        if self._top_only or not _asks_alike(self._benchmark, changed):
            self._apart.append((row, items, make))
            self._count(changed, items)
        else:
            # Without its own copy of the features, which are the benchmark's.
            tables = changed.tables | {"features": self._benchmark.features, "items": items}
            self._together.append((row, Benchmark(changed.path, changed.manifest, tables)))

    def forecast(self) -> str:
        if self._together:
            self._count(self._all, self._all.items)
        name, questions = Path(self._model.id).name, self._counts["questions"]
        said = f"This sweep asks {name} at most {questions:,} questions"
        if tokens := self._counts["prompt"] + self._counts["estimated_prompt"]:
            about = "" if self._counts["prompt"] else "about "
            said += f", of {about}{tokens:,} tokens. Stored replies and a prefix cache spare some"
        return f"{said}."

    def fill_rows(self, name: str) -> str:
        """Adds the scores to each row, and says whose they are."""
        say(self.forecast())
        layout = self._benchmark.layout
        asking: dict[str, Any] = {"journal": layout.journal / name, "others": layout.journals()}
        asking |= self._settings
        if self._together:
            answers = answer_items(self._all, self._all.items, self._model, **asking)
            for row, changed in self._together:
                row |= score_cells(changed.items, answers)
        for row, items, make in self._apart:
            row |= score_cells(items, answer_items(make(), items, self._model, **asking))
        extent = f"at most {self._limit:,} items a row" if self._limit else "all items"
        return f"Scores are those of {Path(self._model.id).name}, on {extent}."

    @cached_property
    def _all(self) -> Benchmark:
        return _joined(self._benchmark, [changed for _, changed in self._together])

    def _count(self, benchmark: Benchmark, items: pl.DataFrame) -> None:
        with closing(open_solver(benchmark, self._model, **self._settings)) as solver:
            attempts = solver.attempts(solver.answerable(items))
            new = {each.prompt_hash or each.question: each for each in attempts}
            fresh = [each for key, each in new.items() if key not in self._counted]
            self._counts.update(solver.count_tokens(fresh), questions=len(fresh))
        self._counted.update(each.prompt_hash for each in fresh)


def score_cells(items: pl.DataFrame, answers: pl.DataFrame) -> Row:
    items = items.join(answers, on="item_id", how="semi")  # a baseline or a view may leave some out
    if items.is_empty():
        return {}
    if mostly_invalid(items, answers):
        return {"no_scores": MOSTLY_INVALID}
    headline, scores = ranking_metric(items), score(items, answers)
    spread = diagnosis_scores(items, answers).select(pl.std(headline)).item()
    others = [name for name in metrics_for("sweep", items) if scores[name].value is not None]
    return {**cells(scores, [headline]), "spread_over_diagnoses": spread, **cells(scores, others)}


def _checked_changes(
    benchmark: Benchmark, vary: Mapping[str, Iterable[Any]]
) -> list[tuple[str, Any]]:
    changes = [
        (setting.strip().lower(), value)
        for setting, values in vary.items()
        for value in ([values] if isinstance(values, str) else values)
    ]
    if not 0 < len(changes) <= MAX_VALUES:
        raise SupmimicError(f"--vary takes from 1 to {MAX_VALUES} values in all.")
    for setting, value in changes:
        benchmark.settings.changed({setting: value}, "--vary")
    return changes


def _description(changed: Benchmark, default: Benchmark, setting: str) -> Row:
    value = changed.settings.flat()[setting]
    if isinstance(value, tuple):
        value = ", ".join(value)
    used = changed.top_features["feature"].n_unique()
    pairs = changed.items.drop_nulls("pair_id").unique("pair_id")
    # A case about a finding, or a choice, rests on no distance, and would always be chosen again.
    mined = default.items.join(default.diagnoses, on="diagnosis_id", how="semi").filter(YES_OR_NO)
    default_pairs = mined["pair_id"].drop_nulls().unique()
    medians = changed.diagnoses.select(pl.col("theta", "phi").median()).row(0, named=True)
    return {
        setting: Path(value).name if value and setting in FILE_SETTINGS else value,
        "diagnoses": changed.diagnoses.height,
        "features_used": used,
        "utilisation": used / changed.columns.height,
        **{
            f"{task.name}_{task.unit}": pairs.filter(task.asked).height
            for task in shown_tasks(changed.items)
            if task.size > 1
        },
        "overlap": default_pairs.is_in(pairs["pair_id"].implode()).mean(),
        **medians,
    }


def _asks_alike(benchmark: Benchmark, changed: Benchmark) -> bool:
    """Whether an item's id stands for the same question in both."""
    # Under another split, a classifier and a template's examples have other patients.
    same_split = np.array_equal(in_split(changed, "train"), in_split(benchmark, "train"))
    # The ids of a user's own task need not tell its patients, edits or choices.
    shipped = all(task.is_shipped for task in tasks_in(changed.items))
    both = benchmark, changed
    # Other diagnoses withhold other lines of history, and other rules give other titles.
    same_records = len({each.manifest.table_hashes["features"] for each in both}) == 1
    titles = pl.concat(each.topics["diagnosis_id", "title"] for each in both).unique()
    same_words = same_records and titles["diagnosis_id"].is_unique().all()
    same_window = not needs_extraction(benchmark.settings, changed.settings)
    return same_split and shipped and same_words and same_window


def _joined(benchmark: Benchmark, variants: list[Benchmark]) -> Benchmark:
    """With the items of all `variants`, and all that they ask about."""

    def union(tables: list[pl.DataFrame], key: str) -> pl.DataFrame:
        return pl.concat(tables, how="diagonal").unique(key, keep="first", maintain_order=True)

    # A classifier answers only what is in `diagnoses`, so those that a row adds must be there.
    diagnoses = union([each.diagnoses for each in (benchmark, *variants)], "diagnosis_id")
    topics = union([each.topics for each in variants], "diagnosis_id")
    others = topics.join(diagnoses, on="diagnosis_id", how="anti")
    items = union([each.items for each in variants], "item_id")
    tables = benchmark.tables | {"diagnoses": diagnoses, "subjects": others, "items": items}
    return Benchmark(benchmark.path, benchmark.manifest, tables)


def _table(setting: str, rows: list[Row]) -> StudyTable:
    # Varying the tasks or their balance changes which score is the headline, and so the columns.
    columns = dict.fromkeys(column for row in rows for column in row)
    panels = {
        "Utilisation and overlap": ["utilisation", "overlap"],
        "Pairs found": [name for name in columns if name.endswith(("_pairs", "_cases"))],
        "Scores": [name for name in columns if name in measures()],
        "Standard deviation over diagnoses": list(columns.keys() & {"spread_over_diagnoses"}),
    }
    panels = {title: names for title, names in panels.items() if names}
    return study_table("sweep", [columns | row for row in rows], setting=setting, panels=panels)
