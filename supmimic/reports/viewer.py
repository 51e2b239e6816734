"""The page that shows patients, with every run's answers and prompts. It is not for publishing."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, repeat
from typing import Any

import numpy as np
import polars as pl
from isal import igzip
from polars import selectors

from supmimic._util.hashes import digest
from supmimic.errors import SupmimicError
from supmimic.prompts import Prompter, Question, questions_of, template_of, view_in_words
from supmimic.prompts.measurements import Groups, Measurement, measurement_groups
from supmimic.prompts.questions import Choices
from supmimic.prompts.scope import Scope
from supmimic.reports.pages import write_page
from supmimic.reports.results import Entry
from supmimic.runs.solvers import OPTIONAL_ANSWER_COLUMNS
from supmimic.stats.grading import (
    DECLINED,
    LOG_ODDS,
    RIGHT,
    SICK,
    TRUTH,
    UNSTATED,
    VALID,
    YES_OR_NO,
    with_grades,
)
from supmimic.store import SCHEMAS, Benchmark, Output, Run
from supmimic.store.edits import edited_rows
from supmimic.store.layout import ITEMS
from supmimic.store.schemas import OPTIONAL_ITEM_COLUMNS, with_optional_columns
from supmimic.store.studies import load_hard_set
from supmimic.tasks import Task, task_named, tasks_in

ROWS = 128  # in a pack
RECORD = ["stay_id", "edits"]
# Replies are cut only where the page would otherwise grow past what a browser opens.
TEXT_BUDGET = 200_000_000  # bytes
# What a run did on a case, as bits. viewer.cases.js has the same.
ASKED, ANSWERED, UNFINISHED, MISSED, FALSE_ALARM, INVALID, WRONG_CHOICE = 1, 2, 4, 8, 16, 32, 64


def write_viewer(benchmark: Benchmark, entries: Sequence[Entry]) -> None:
    runs = [entry.run for entry in entries]
    sets = _hard_sets(benchmark, runs)
    items = _listed_items(benchmark, sets)
    records = items.select(RECORD).unique(maintain_order=True).with_row_index("record")
    items = items.join(records, RECORD, "left", nulls_equal=True, maintain_order="left")
    topics = benchmark.topics.join(items, on="diagnosis_id", how="semi", maintain_order="left")
    topic = pl.col("diagnosis_id").cast(pl.Enum(topics["diagnosis_id"])).to_physical()
    items = items.with_columns(topic=topic)
    prompts = _Prompts(benchmark, runs)
    given, replies = _with_replies(items, runs)
    given = prompts.added(given, items)
    listed = items.select("item_id", "stay_id", "other_stay_id", "record", "label", "side", "topic")
    cases = items.group_by("case", maintain_order=True).agg(
        pl.first("id", "task"),
        pl.first("distance").fill_nan(None).round(4),
        first=pl.first("item"),
        size=pl.len(),
    )
    groups = measurement_groups(benchmark.columns, ranges=True)
    # In the order of a record's values.
    features = [name for each in chain(*groups.values()) for name in each.features.values()]
    graded = given.select("run", "case", "answer", "label", "right")
    index = {
        "rows": ROWS,
        "runs": [
            {
                "name": entry.name,
                "caveats": entry.caveats,
                "baseline": entry.baseline,
                "states": entry.info.states_answers,
                "wording": prompts.wordings[at],
                "outcomes": _outcomes(items, graded.filter(run=at), entry.run),
            }
            for at, entry in enumerate(entries)
        ],
        "tasks": {
            task.name: {
                "label": task.label,
                "description": task.description,
                "byPatient": task.by_patient,
            }
            for task in tasks_in(items)
        },
        "topics": _topics(benchmark, topics),
        "features": features,
        "spreads": _spreads(benchmark.features.select(features)),
        "groups": _layout(groups, features),
        "hardSets": {
            name: items.join(chosen, on="item_id", how="semi")["case"].unique().sort().to_list()
            for name, chosen in sets.items()
        },
        "cases": cases.drop("case").to_dict(as_series=False),
        "items": listed.to_dict(as_series=False),
    }
    tables = {
        "records": _values(edited_rows(benchmark.features, records), groups),
        "answers": _by_item(items, given),
        "replies": replies,
        "texts": pl.DataFrame({"text": list(prompts.texts)}),
    }
    packs = {
        name: [_pack(rows.write_json()) for rows in table.iter_slices(ROWS)]
        for name, table in tables.items()
    }
    packed = _pack(json.dumps(index, separators=(",", ":"), allow_nan=False))
    with Output(benchmark.path, "viewer").replaced() as folder:
        path = folder / benchmark.layout.viewer.name
        write_page("viewer.html", path, manifest=benchmark.manifest, index=packed, packs=packs)
        path.chmod(0o600)


class _Prompts:
    """The messages behind each answer, in pieces, so that the page holds a record's text once."""

    def __init__(self, benchmark: Benchmark, runs: Sequence[Run]) -> None:
        self.texts: dict[str, int] = {}  # each piece's number
        self.wordings: list[dict[str, str] | None] = []  # how each run was asked
        self._prompters: list[Prompter | None] = []
        self._default = cache(lambda: Prompter(benchmark))
        made: dict[str, Prompter] = {}
        scopes: dict[str, Scope] = {}  # so that a view writes a record once, for every wording
        for info in (run.info for run in runs):
            key, wording = digest(info.template, info.mode), None
            try:
                if info.template and info.mode != "imported":
                    view = view_in_words(template := template_of(info))
                    if key not in made:
                        made[key] = Prompter(benchmark, template, info.mode)
                        made[key].scope = scopes.setdefault(view, made[key].scope)
                    wording = {"words": f"mode {info.mode}; {view}"}
            except SupmimicError as error:
                wording = {"error": str(error)}
            self._prompters.append(made.get(key))
            self.wordings.append(wording)

    def added(self, given: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
        """With each answer's `prompt`, whether that was `sent`, its `choices` and its `panels`.

        Of a patient's many questions, which differ in one name, the true ones stand for the rest.
        """
        key = ["prompter", "item", "earlier_answers", "earlier_responses"]
        same = {run: self._prompters.index(each) for run, each in enumerate(self._prompters)}
        given = given.with_columns(prompter=pl.col("run").replace(same))
        items = items.filter(SICK | ~pl.col("by_patient"))
        questions = dict(zip(items["item"], questions_of(items), strict=True))
        asked = given.select(key).join(items, on="item", how="semi", maintain_order="left")
        asked = asked.unique(maintain_order=True)
        rows = [
            self._written(self._prompters[run], questions[item], answers or (), responses or ())
            for run, item, answers, responses in asked.iter_rows()
        ]
        schema = {"prompt": pl.Int64(), "hash": pl.String(), "choices": pl.List(pl.String)}
        panels = [
            self._panels(self._prompters[run], questions[item], answers)
            for run, item, answers, _ in asked.iter_rows()
        ]
        written = asked.hstack(pl.DataFrame(rows, schema, orient="row"))
        written = written.with_columns(panels=pl.Series(panels, dtype=pl.List(pl.Int64)))
        given = given.join(written, key, "left", nulls_equal=True, maintain_order="left")
        return given.with_columns(sent=pl.col("hash") == pl.col("prompt_hash"))

    def _written(
        self,
        prompter: Prompter | None,
        question: Question,
        answers: Sequence[str],
        responses: Sequence[str],
    ) -> tuple[int | None, str | None, Choices]:
        """The number of a list of each message's role and pieces, a hash, and the choices."""
        choices = question.choices_after(answers)
        if prompter is None:
            return None, None, choices
        try:
            messages = prompter.conversation(question, answers, responses)
        except (SupmimicError, ValueError):  # its task has changed since
            return None, None, choices
        cut, start = [], len(messages) - 2 * len(answers)
        for place, message in enumerate(messages):
            pieces, turn = [message["content"]], max(0, place + 1 - start) // 2
            for record in filter(None, prompter.shown(question, answers[:turn]).values()):
                pieces = [part for piece in pieces for part in piece.partition(record) if part]
            cut.append((message["role"], list(map(self._number, pieces))))
        hashed = prompter.question_hash(question, messages[:start])
        return self._number(json.dumps(cut)), hashed, choices

    def _panels(
        self, prompter: Prompter | None, question: Question, answers: Sequence[str] | None
    ) -> list[int] | None:
        """The number of the text that each order showed. A baseline's are in the default view."""
        if not (answers and question.panels):
            return None
        shown = (prompter or self._default()).orders.newly_shown
        return [self._number(shown(question, answers[: at + 1])) for at in range(len(answers))]

    def _number(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))


def _hard_sets(benchmark: Benchmark, runs: Sequence[Run]) -> dict[str, pl.DataFrame]:
    """By name, with what runs were asked under that name before its study was written again."""
    found = [(run.info.item_set, run.items) for run in runs if run.info.item_set is not None]
    for file in sorted(benchmark.layout.studies.glob(f"*/{ITEMS}")):
        with suppress(SupmimicError):  # of another build
            chosen = load_hard_set(benchmark, file)
            found.append((chosen.name, chosen.items))
    return {name: _merged([items for of, items in found if of == name]) for name in dict(found)}


def _listed_items(benchmark: Benchmark, hard: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """In the page's order, each with its own number, `item`, and that of its `case`."""
    items = _merged([benchmark.items, *hard.values()])
    sides = [task_named(task).side(*rest) for task, *rest in items["task", "label", "role"].rows()]
    tasks = [task.name for task in sorted(tasks_in(items), key=_place)]
    topic = pl.col("diagnosis_id").cast(pl.Enum(benchmark.topics["diagnosis_id"])).to_physical()
    edited = pl.col("edits").str.len_bytes().fill_null(0)
    by_patient = pl.col("task").is_in([task.name for task in tasks_in(items) if task.by_patient])
    patient = pl.when(by_patient).then(pl.format("{}-{}", "task", "stay_id"))
    case = pl.coalesce(patient, "pair_id", "item_id")
    return (
        items.with_columns(id=case, side=pl.Series(sides), by_patient=by_patient)
        .sort(
            topic.filter(SICK | ~by_patient).min().over("id"),
            pl.col("task").cast(pl.Enum(tasks)),
            pl.col("distance").min().over("id"),
            "id",
            edited > edited.min().over("id"),  # first the record that the others are edits of
            "role",
            topic,
            ~pl.col("label"),
            "stay_id",
        )
        .with_columns(case=pl.col("id").rle_id())
        .with_row_index("item")
    )


def _place(task: Task) -> tuple[bool, bool]:
    return not task.by_patient, task.size == 1


def _merged(tables: list[pl.DataFrame]) -> pl.DataFrame:
    columns = SCHEMAS["items"] | OPTIONAL_ITEM_COLUMNS
    items = pl.concat(with_optional_columns(table).select(*columns) for table in tables)
    return items.unique("item_id", keep="first", maintain_order=True)


def _layout(groups: Groups, features: list[str]) -> list[tuple[str, list[dict[str, Any]]]]:
    """Each heading's measurements, with the place in a record of each of their statistics."""
    places = {feature: place for place, feature in enumerate(features)}

    def laid_out(each: Measurement) -> dict[str, Any]:
        own = [(word, places[name]) for word, name in each.features.items()]
        words = {"display": each.display, "unit": each.unit, "reference": each.reference}
        return words | {"places": own, "given": each.given, "low": each.low, "high": each.high}

    return [(heading, list(map(laid_out, group))) for heading, group in groups.items()]


def _spreads(features: pl.DataFrame) -> list[float | None]:
    """Each column's interquartile range, or its standard deviation where most values are equal."""
    values = pl.all().cast(pl.Float64, strict=False)
    finite = values.filter(values.is_finite())
    between = finite.quantile(0.75, "linear") - finite.quantile(0.25, "linear")
    spreads = features.select(pl.when(between > 0).then(between).otherwise(finite.std()))
    return list(spreads.row(0)) if features.width else []


def _values(records: pl.DataFrame, groups: Groups) -> pl.DataFrame:
    """Each record's values as prompts spell them, between tabs."""
    records = records.with_columns(pl.when(selectors.float().is_finite()).then(selectors.float()))
    measurements, texts = list(chain(*groups.values())), []
    for row in records.iter_rows(named=True):
        cells: list[str] = []
        for each in measurements:
            cells += map(each.values(row).get, each.features, repeat(""))
        texts.append("\t".join(cells))
    return pl.DataFrame({"values": texts})


def _topics(benchmark: Benchmark, topics: pl.DataFrame) -> list[dict[str, Any]]:
    top = {}
    if "rankings" in benchmark.manifest.tables:
        ranked = benchmark.top_features.sort("rank").group_by("diagnosis_id").agg("feature")
        top = dict(ranked.iter_rows())
    return [
        {"id": name, "title": title or name, "top": top.get(name, [])}
        for name, title in topics.select("diagnosis_id", "title").iter_rows()
    ]


def _with_replies(items: pl.DataFrame, runs: Sequence[Run]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Every answer with the number of its `reply`, and each distinct reply once."""
    schema = SCHEMAS["answers"] | OPTIONAL_ANSWER_COLUMNS | {"run": pl.Int32}
    tables = [
        run.answers.select(selectors.by_name(list(schema), require_all=False)).with_columns(run=at)
        for at, run in enumerate(runs)
    ]
    given = (
        pl.concat([pl.DataFrame(schema=schema), *tables], how="diagonal")
        .join(items.select("item_id", "item", "case", "label", "target", "topic"), on="item_id")
        .drop("item_id", "mass")
        .sort("item", "run", "repeat")
    )
    replies = given.select(pl.col("response").drop_nulls().unique(maintain_order=True))
    given = given.join(
        replies.with_row_index("reply"), on="response", how="left", maintain_order="left"
    )
    return with_grades(given.drop("response")), replies.select(
        text=_within_budget(replies["response"])
    )


def _by_item(items: pl.DataFrame, given: pl.DataFrame) -> pl.DataFrame:
    """A row for each item: its edits and right answer, and lists with an entry for each answer."""
    # Most benchmarks have neither choices nor turns.
    rare = [name for name in ("choices", "panels", *OPTIONAL_ANSWER_COLUMNS) if given[name].count()]
    # A name's likelihood says most about its length, until its mean over the patients is taken off.
    mean = pl.col("log_likelihood").mean().over("run", "topic").fill_null(0)
    odds = (LOG_ODDS - mean).fill_nan(None).round(3)
    given = given.with_columns(pl.col("log_likelihood").round(2), odds=odds)
    lists = given.group_by("item").agg("run", "answer", "reply", "prompt", "sent", "odds", *rare)
    own = items.select("item", "edits", truth=TRUTH)
    return own.join(lists, on="item", how="left", maintain_order="left").drop("item")


def _outcomes(items: pl.DataFrame, given: pl.DataFrame, run: Run) -> str:
    """A character for each case: "0" plus its bits."""
    cases = items["case"].to_numpy()
    answers = np.bincount(given["case"].to_numpy(), minlength=items["case"].n_unique())
    bits = ANSWERED * (answers > 0) | UNFINISHED * (answers < np.bincount(cases) * run.info.repeats)
    wrong = given.filter(VALID, ~RIGHT)
    for bit, rows in (
        (ASKED, items.join(run.items, on="item_id", how="semi")),
        (UNFINISHED, given.filter(answer=UNSTATED)),  # neither right nor wrong
        (MISSED, wrong.filter(SICK, ~DECLINED)),
        (FALSE_ALARM, wrong.filter(~SICK, ~DECLINED)),
        (WRONG_CHOICE, wrong.filter(~YES_OR_NO | DECLINED)),
        (INVALID, given.filter(~VALID)),
    ):
        bits[rows["case"].to_numpy()] |= bit
    return bytes((bits + ord("0")).astype(np.uint8)).decode("latin-1")


def _within_budget(texts: pl.Series) -> pl.Expr:
    text = pl.col(texts.name)
    if texts.str.len_bytes().cast(pl.Int64).sum() <= TEXT_BUDGET:
        return text
    most = TEXT_BUDGET // len(texts)
    cut = pl.format("{} [cut: the whole is in answers.parquet]", text.str.head(most))
    return pl.when(text.str.len_chars() > most).then(cut).otherwise(text)


def _pack(text: str) -> str:
    return base64.b64encode(igzip.compress(text.encode(), mtime=0)).decode()
