"""What reviewers are asked, about which rows, and the workbook that holds it.

A row's id hashes what it asks. So no key is stored that could reach a reviewer, the sheets of any
sample read back, and those of another build do not.
"""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl
from numpy.random import Generator as Random
from openpyxl import Workbook
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from supmimic._util.definitions import filled, shipped_words
from supmimic._util.hashes import digest
from supmimic.diagnoses.family_table import FamilyTable, own_families
from supmimic.diagnoses.rivals import load_rivals
from supmimic.prompts import Prompter, questions_of
from supmimic.store import Benchmark, read_parquet
from supmimic.store.schemas import with_optional_columns
from supmimic.tables import safe_cell
from supmimic.tasks import single_yes_or_no

ID_DIGITS = 12
# Excel shows no row taller than 409 points, so a long text runs on in further columns.
LINES_PER_CELL = 31
LINE_POINTS = 13
CHARACTERS_PER_LINE = 50
WIDTHS = {"id": 16, "answer": 9, "comment": 18, "group": 18}
WIDTHS |= dict.fromkeys(("diagnosis", "question", "measurement", "problem"), 36)

FONT = Font(name="Calibri", size=9)
BOLD = Font(name="Calibri", size=10, bold=True)
WRAPPED = Alignment(wrap_text=True, vertical="top")
RULED = Border(bottom=Side(style="thin", color="999999"))
TO_FILL = PatternFill("solid", fgColor="FFF6D5")


class Sheet(NamedTuple):
    instructions: list[str]
    rows: pl.DataFrame  # all that a reviewer sees. A column is long unless it is in `WIDTHS`


class Questionnaire(NamedTuple):
    name: str
    reference: str  # what the answers are compared with
    topic: str  # the shown column that says what a row is about
    rows: pl.DataFrame  # all that could be asked: id, label, stratum, cluster, `topic` and its own
    sheet: Callable[[Random], Sheet]  # draws a sample of them


def of_features(benchmark: Benchmark, diagnoses: int | None) -> Questionnaire:
    """Each diagnosis's top concepts among as many decoys, so that a yes to all shows as such."""
    top = benchmark.top_features.join(benchmark.columns, on="feature")
    top = top.select("diagnosis_id", "concept").unique()
    concepts = benchmark.columns.unique("concept", keep="first", maintain_order=True)
    rows = (
        top.select(pl.col("diagnosis_id").unique())
        .join(concepts.select("concept", "group", measurement="display"), how="cross")
        .join(top.with_columns(label=True), on=top.columns, how="left")
        .with_columns(pl.col("label").fill_null(False))
        .with_columns(stratum=_either("top features", "decoys"))
    )
    rows = _with_titles(rows, benchmark).sort(top.columns)
    rows = _with_ids(rows, "fe", benchmark.fingerprint, *top.columns)

    def sheet(rng: Random) -> Sheet:
        drawn = _with_decoys(rows, diagnoses, rng).select("id", "diagnosis", "group", "measurement")
        return Sheet(_words("features", hours=benchmark.settings.window.end_hours), drawn)

    return Questionnaire("features", "the ranking", "measurement", rows, sheet)


def of_rivals(benchmark: Benchmark) -> Questionnaire:
    """Each presenting problem's families, among as many of other problems."""
    table = FamilyTable(own_families(benchmark.settings, set(benchmark.columns["feature"])))
    rivals = load_rivals(benchmark.settings, table)
    listed = sorted({name for names in rivals.values() for name in names})
    rows = pl.DataFrame(
        {"problem": problem, "diagnosis": table.family_title(name), "label": name in names}
        for problem, names in rivals.items()
        for name in listed
    ).with_columns(cluster="problem", stratum=_either("rivals", "decoys"))
    rows = _with_ids(rows, "ri", "", "problem", "diagnosis")

    def sheet(rng: Random) -> Sheet:
        drawn = _with_decoys(rows, None, rng).select("id", "problem", "diagnosis")
        return Sheet(_words("rivals"), drawn)

    return Questionnaire("rivals", "the model-labelled rivals", "problem", rows, sheet)


def of_cases(benchmark: Benchmark, size: int) -> Questionnaire:
    """Yes-or-no items of every task and label, with the records as a model sees them."""
    items = with_optional_columns(benchmark.items.filter(single_yes_or_no(benchmark.items)))
    items = items.with_columns(stratum=pl.format("{}, {}", "task", _either("positive", "negative")))
    rows = _with_titles(items, benchmark).sort("item_id")
    rows = _with_ids(rows, "ca", benchmark.fingerprint, "item_id")

    def sheet(rng: Random) -> Sheet:
        drawn = _stratified(rows, size, ["stay_id", "other_stay_id"], rng)
        prompter, asked, manifest = Prompter(benchmark), questions_of(drawn), benchmark.manifest
        opening = f"Will the {manifest.label_words} include this diagnosis?"
        shown = drawn.select("id", "diagnosis")
        if any(each.asker for each in asked):
            opening = "Answer each row's question from its record."
            shown = shown.with_columns(question=pl.Series(list(map(prompter.question, asked))))
        if drawn["edits"].count():
            opening += " Some records were edited. Judge each as it stands."
        # In ASCII, a sheet reads back even from Excel's plain "CSV", which is not UTF-8.
        records = pl.Series([prompter.records(each).replace("°", "deg ") for each in asked])
        system, _ = prompter.messages(asked[0])
        notice = _words(manifest.data_class, source=manifest.open_data or "an open data set")
        return Sheet([opening, system["content"], *notice], shown.with_columns(record=records))

    return Questionnaire("cases", "the labels", "diagnosis", rows, sheet)


def of_verdicts(path: Path, size: int) -> Questionnaire:
    """Criteria of graded open-ended cases, as many met as not met."""
    texts = ("criterion", "conversation", "response")
    rows = read_parquet(path).select("prompt_id", "criterion_id", *texts, label="met")
    rows = rows.drop_nulls("label").with_columns(
        cluster="prompt_id", stratum=_either("met", "not met")
    )
    rows = _with_ids(rows, "ve", "", "prompt_id", "criterion_id", "criterion", "response")

    def sheet(rng: Random) -> Sheet:
        return Sheet(_words("verdicts"), _stratified(rows, size, ["id"], rng).select("id", *texts))

    return Questionnaire("verdicts", "the model-labelled verdicts", "criterion", rows, sheet)


def write_workbook(sheet: Sheet, path: Path) -> None:
    book = Workbook()
    page = book.active
    page.title, page.column_dimensions["A"].width = "Instructions", 100
    for row, paragraph in enumerate([*sheet.instructions, *_words("how_to_answer")], 1):
        page.cell(row, 1, safe_cell(paragraph)).alignment = WRAPPED
        page.row_dimensions[row].height = 15 * (1 + len(textwrap.wrap(paragraph, 100)))
    page["A1"].font = Font(name="Calibri", size=11, bold=True)
    _write_answers(book.create_sheet("Answers"), _columns(sheet.rows))
    book.save(path)


def _words(name: str, **values: object) -> list[str]:
    return filled(shipped_words("review")[name], **values)


def _with_ids(rows: pl.DataFrame, letters: str, build: str, *keys: str) -> pl.DataFrame:
    # The letters keep a spreadsheet from reading 12e345 as a number.
    ids = [f"{letters}-{digest(build, key)[:ID_DIGITS]}" for key in rows.select(keys).rows()]
    return rows.with_columns(id=pl.Series(ids, dtype=pl.String))


def _with_titles(rows: pl.DataFrame, benchmark: Benchmark) -> pl.DataFrame:
    titles = benchmark.topics.select("diagnosis_id", cluster="diagnosis_id", diagnosis="title")
    return rows.join(titles, on="diagnosis_id")


def _either(if_label: str, otherwise: str) -> pl.Expr:
    return pl.when("label").then(pl.lit(if_label)).otherwise(pl.lit(otherwise))


def _shuffled(rows: pl.DataFrame, rng: Random) -> pl.DataFrame:
    return rows[rng.permutation(rows.height)]


def _with_decoys(rows: pl.DataFrame, clusters: int | None, rng: Random) -> pl.DataFrame:
    """Of so many clusters, the rows with the label and as many without."""
    place, is_true = pl.int_range(pl.len()).over("cluster", "label"), pl.col("label")
    kept = _shuffled(rows, rng).filter(is_true | (place < is_true.sum().over("cluster")))
    # Clusters come in random order too, so a sheet that is half done is still a fair sample.
    groups = kept.partition_by("cluster")
    chosen = rng.permutation(len(groups))[:clusters]
    return pl.concat(_shuffled(groups[index], rng) for index in chosen)


def _stratified(rows: pl.DataFrame, size: int, once: Sequence[str], rng: Random) -> pl.DataFrame:
    """Equally many of each `stratum` while they last, spread over `cluster`.

    No value in the columns `once` is drawn twice.
    """
    turn = pl.int_range(pl.len()).over("stratum", "cluster")
    rows = _shuffled(rows, rng).sort(turn, maintain_order=True)
    # The smallest first, or others could take its few patients.
    strata = sorted(rows.with_row_index().partition_by("stratum"), key=len)
    queues = [stratum.select("index", *once).iter_rows() for stratum in strata]
    drawn: list[int] = []
    seen: set[object] = set()
    while queues and len(drawn) < size:
        queue = queues.pop(0)
        for index, *units in queue:
            if seen.isdisjoint(units):
                drawn.append(index)
                seen |= set(units) - {None}
                queues.append(queue)
                break
    return _shuffled(rows[drawn], rng)


def _columns(rows: pl.DataFrame) -> dict[str, list[str]]:
    """What is asked, then the cells to fill in, then what there is to read."""
    texts = {column.name: column.fill_null("").to_list() for column in rows}
    columns = {name: cells for name, cells in texts.items() if name in WIDTHS}
    columns["answer"] = columns["comment"] = [""] * rows.height
    for name in rows.drop(*WIDTHS, strict=False).columns:
        parts = [_parts(text) for text in texts[name]]
        for index in range(max(map(len, parts))):
            heading = f"{name}, part {index + 1}" if index else name
            columns[heading] = [row[index] if index < len(row) else "" for row in parts]
    return columns


def _parts(text: str) -> list[str]:
    lines = [
        line
        for paragraph in text.splitlines()
        for line in textwrap.wrap(paragraph, CHARACTERS_PER_LINE, subsequent_indent="  ") or [""]
    ] or [""]
    starts = range(0, len(lines), LINES_PER_CELL)
    return ["\n".join(lines[start : start + LINES_PER_CELL]) for start in starts]


def _write_answers(page: Worksheet, columns: dict[str, list[str]]) -> None:
    for position, (name, texts) in enumerate(columns.items(), 1):
        width = WIDTHS.get(name, CHARACTERS_PER_LINE - 6)  # in digits of a larger font
        page.column_dimensions[get_column_letter(position)].width = width
        page.cell(1, position, name).font = BOLD
        for row, text in enumerate(texts, 2):
            cell = page.cell(row, position, safe_cell(text) or None)
            cell.font, cell.alignment, cell.border = FONT, WRAPPED, RULED
            if name == "answer":
                cell.fill = TO_FILL
    for row, cells in enumerate(zip(*columns.values(), strict=True), 2):
        lines = max(_lines(text, name) for name, text in zip(columns, cells, strict=True))
        page.row_dimensions[row].height = LINE_POINTS * min(lines, LINES_PER_CELL) + 4
    answer = list(columns).index("answer") + 1
    choices = DataValidation(type="list", formula1='"yes,no,unsure"', allow_blank=True)
    choices.add(f"{get_column_letter(answer)}2:{get_column_letter(answer)}{page.max_row}")
    page.add_data_validation(choices)
    page.freeze_panes = page.cell(2, answer + 1)
    page.auto_filter.ref = page.dimensions


def _lines(text: str, column: str) -> int:
    return len(textwrap.wrap(text, WIDTHS[column])) if column in WIDTHS else text.count("\n") + 1
