"""What the tasks for Inspect AI and lm-evaluation-harness share, and the logs that they leave."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import polars as pl
from pydantic import BaseModel

from supmimic import plugins
from supmimic.engines import Options, Reply, final_answer
from supmimic.engines.options import MIN_MASS
from supmimic.engines.registry import is_forwarded, is_on_this_machine
from supmimic.errors import SupmimicError
from supmimic.prompts.questions import Choices
from supmimic.runs.replies import REASON_SCHEMA, Answer, read_reason, read_score
from supmimic.runs.scores import point_metrics
from supmimic.runs.solvers import OPTIONAL_ANSWER_COLUMNS
from supmimic.stats.grading import INVALID, ITEM_COLUMNS
from supmimic.store import SCHEMAS, DataClass, read_parquet
from supmimic.store.manifest import FORMAT_VERSION
from supmimic.store.migration import read_stored
from supmimic.store.schemas import GRID_COLUMNS, OPTIONAL_ITEM_COLUMNS
from supmimic.tables import ROW, ImportNotes, json_records, unpacked, unpacked_name
from supmimic.tasks import measures, metrics_for

EXPORT_INFO, ITEMS_PARQUET = "export.json", "items.parquet"
PROMPTS_PARQUET = "prompts.parquet"  # in a release, whose items.parquet is the benchmark's
THINKING_TOKENS = Options().thinking_tokens
_TYPES = SCHEMAS["items"] | OPTIONAL_ITEM_COLUMNS | SCHEMAS["answers"] | OPTIONAL_ANSWER_COLUMNS
_TYPES |= GRID_COLUMNS
_ANSWER = ("repeat", "answer", "p_yes", "probabilities")
OUTCOME = {name: _TYPES[name] for name in (*ITEM_COLUMNS, *_ANSWER)}
LOGGED = {name: _TYPES[name] for name in ("item_id", *_ANSWER)} | {"prompt": pl.String}

Outcome = dict[str, Any]  # an item's columns that scoring needs, and its answer


class ExportInfo(BaseModel):
    """export.json."""

    format_version: int = FORMAT_VERSION
    format: str
    fingerprint: str
    data_class: DataClass
    holds_records: bool
    mode: str | None = None  # of the prompts, where there are any
    plugins: list[str] = []  # those that another tool needs, to score their tasks
    files: list[str] = []


class Rules:
    """Those by which `evaluate` tries a model and reads its replies."""

    def __init__(
        self, mode: str | None, min_mass: float = MIN_MASS, thinking_off: str = ""
    ) -> None:
        """`thinking_off` is how the tool turns a model's thinking off."""
        self.scored = mode == "score"
        self._min_mass = Options(min_mass=min_mass).min_mass
        self._remedy = f"Turn its thinking off ({thinking_off}), or export with --mode reason."

    def check_trial(self, model: str, reply: Reply) -> None:
        if self.scored:
            final_answer.check_first_token(model, reply, self._min_mass, self._remedy)
        else:
            final_answer.check_order(model, reply, REASON_SCHEMA)

    def may_think(self, reply: Reply) -> bool:
        """A template can open the thinking and a server hide it, and then no mark shows."""
        return not self.scored and (
            final_answer.shows_thinking(reply.text) or "{" not in reply.text
        )

    def read(self, reply: Reply, choices: Choices = None) -> Answer:
        if self.scored:
            return read_score(reply, self._min_mass, choices)
        if final_answer.is_out_of_order(reply.text, REASON_SCHEMA):
            return Answer(INVALID, response=reply.text)
        return read_reason(reply, choices)


def read_info(folder: Path) -> ExportInfo:
    if not (folder / EXPORT_INFO).is_file():
        raise SupmimicError(f"{folder} is no export. Write one with `supmimic export`.")
    return read_stored(ExportInfo, folder / EXPORT_INFO)


def open_export(folder: Path) -> tuple[ExportInfo, pl.DataFrame]:
    info = read_info(folder)
    prompts = PROMPTS_PARQUET if info.format == "release" else ITEMS_PARQUET
    if prompts not in info.files:
        raise SupmimicError(f"{folder} has no prompts. Export with --format inspect or lm-eval.")
    plugins.load_listed(info.plugins, folder)
    return info, read_parquet(folder / prompts)


def guard(
    info: ExportInfo, name: str, in_process: bool, address: str | None, override: str
) -> None:
    """Refuses restricted records to any model that is not known to run on this machine."""
    if info.data_class != "restricted" or in_process:
        return
    if not address or not is_on_this_machine(address) or is_forwarded(name):
        raise SupmimicError(
            "Refused to send restricted patient records to a model that is not known to run on "
            "this machine. Their data use agreement forbids passing them to third parties, hosted "
            "model APIs included. Load the model here, serve it at a loopback address, or pass "
            f"{override} if your agreement covers that host."
        )
    # Unlike our own engine, the tools' clients obey these variables, for loopback too.
    url = urlsplit(address)
    if getproxies().keys() & {url.scheme, "all"} and not proxy_bypass(url.hostname or ""):
        raise SupmimicError(
            "Refused to send restricted patient records through the proxy that the environment "
            f"names. Add {url.hostname} to no_proxy and NO_PROXY."
        )


def outcome(item: Mapping[str, Any], answer: Answer, repeat: int = 0) -> Outcome:
    values = {**item, **answer._asdict(), "repeat": repeat}
    return {name: values.get(name) for name in OUTCOME}


def pair_metrics(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    table = pl.DataFrame(outcomes, schema=OUTCOME)
    metrics = point_metrics(table.unique("item_id"), table)
    return {name: metrics[name] for name in reported(table)}


def reported(items: pl.DataFrame) -> dict[str, bool]:
    """The metrics that a tool shows for these items, and whether higher is better."""
    known, shown = measures(), metrics_for("terminal", items)
    return {name: not known[name].lower_is_better for name in shown if name in known}


def logged_answers(path: Path, notes: ImportNotes) -> pl.DataFrame | None:
    """A log's answers as a table of answers gives them, or None if the file's name is no log's."""
    if path.suffix == ".eval":
        read = _inspect_outcomes
    elif unpacked_name(path).match("samples_supmimic_*.jsonl"):
        read = _lm_eval_outcomes
    else:
        return None
    if not path.is_file():
        raise SupmimicError(f"There is no file {path}.")
    try:
        table = pl.DataFrame(read(path), schema=LOGGED)
    except (KeyError, StopIteration, TypeError, ValueError, zipfile.BadZipFile):
        raise SupmimicError(f"{path} is damaged, or is the log of another task.") from None
    notes.note(f"From {path.name}, took the answers that the task's own scorer read.")
    return table.cast(dict.fromkeys(["p_yes", "repeat"], pl.String)).with_row_index(ROW, 1)


def _inspect_outcomes(path: Path) -> list[dict[str, Any]]:
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise SupmimicError(f'{path} needs Inspect AI: pip install ".[inspect]"') from None
    samples = read_eval_log(str(path)).samples or []
    return [
        sample.scores["yes_or_no"].metadata | {"prompt": sample.input[-1].text}
        for sample in samples
        if sample.scores
    ]


def _lm_eval_outcomes(path: Path) -> list[dict[str, Any]]:
    with unpacked(path) as content:
        return [
            # Every metric holds the same outcome.
            next(each for each in sample.values() if isinstance(each, dict) and "answer" in each)
            | {"prompt": sample["doc"]["prompt"]}
            for _, sample in json_records(content, path)
        ]
