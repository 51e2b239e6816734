"""Tables as CSV and LaTeX files. TeX breaks the lines, and longtable the pages."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from supmimic.errors import printable
from supmimic.reports.display import Column, blocks, column_names, columns, key_count
from supmimic.store.studies import Cell, StudyTable
from supmimic.tables import safe_cell
from supmimic.tasks import Table

Spans = Mapping[str, tuple[str, str]]

# In points. A letter is taken to be as wide as a digit, which is a little over the mean.
WIDTH, GAP, LETTER = 345, 6, 4.3
INTERVAL_LETTER = 3.6  # in a smaller font, and a third of it is narrow punctuation
TEXT_WIDTHS = (240, 180, 140, 110, 90, 75)  # tried in turn, until all columns fit
KEYS_WIDTH = 130  # where they do not, for the columns that every part repeats
RUN_WIDTH = 84  # beside columns under spans, which are as wide as their numbers
FLOAT_LINES = 44  # a longer table would leave a page no room for its caption
MOST_LINES = 12  # of one cell
SETUP = (
    r"\begingroup\fontsize{8}{9.5}\selectfont\frenchspacing\setlength{\tabcolsep}{3pt}%",
    r"\def\under#1#2{#1\\\fontsize{7}{9.5}\selectfont#2}%",
)
ROW_END = r" \tabularnewline"
SPELLINGS = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a line break, LaTeX would take these for its arguments.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "θ": r"$\theta$",
        "φ": r"$\varphi$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "–": "--",
        "’": "'",
        "…": r"\dots{}",
    }
)
ESCAPES = str.maketrans(SPELLINGS)
# What pdflatex sets without a package: these, and a Latin letter under one of these accents.
SYMBOLS = "“”‘—×±°µ·ßæÆøØłŁœŒ"  # noqa: RUF001
ACCENTED = re.compile("[A-Za-z][\u0300-\u0303\u0308\u030a\u030c\u0327]")
LAST_LATIN = "\u017f"
NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


def file_stem(name: str) -> str:
    return re.sub(r"^\.|[^\w.-]", "_", name)


def write_tables(tables: Iterable[StudyTable], folder: Path, notes: Sequence[str]) -> None:
    """Each that has rows, in both forms. LaTeX files carry the `notes`, as they travel alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for table in filter(lambda table: table.rows, tables):
        write_csv(table, folder)
        if not (isinstance(table, Table) and table.points):
            write_latex(table, folder, notes)


def write_csv(table: StudyTable, folder: Path) -> None:
    """Every column at full precision. What is undefined is empty."""
    names = column_names(table)
    rows: list[Sequence[Cell]] = [names, *([row.get(n) for n in names] for row in table.rows)]
    texts = {cell for row in rows for cell in row if isinstance(cell, str)}
    # A column of words may hold a number, as that of the settings does.
    safe: dict[Cell, Cell] = {t: safe_cell(t) for t in texts if not NEGATIVE_NUMBER.fullmatch(t)}
    with (folder / f"{file_stem(table.name)}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([safe.get(cell, cell) for cell in row] for row in rows)


def write_latex(table: StudyTable, folder: Path, notes: Sequence[str]) -> None:
    if not (shown := columns(table)):
        return
    keys, groups = key_count(shown), [""] * len(table.rows)
    # A run with several rows heads them, and leaves its column's width to the numbers.
    if keys > 1 and shown[0].name == "run" and shown[0].repeats:
        groups = [cell.text for cell in shown[0].cells]
        shown, keys = shown[1:], keys - 1
    widths = _widths(shown, keys)
    parts = [
        [(shown[place], widths[place]) for place in block]
        for block in blocks([width + GAP for width in widths], keys, WIDTH + GAP)
    ]
    if spans := table.spans if isinstance(table, Table) else {}:
        parts = [
            [(shown[0], RUN_WIDTH)] + [(_bare(c, spans), WIDTH) for c in shown if c.name in spans]
        ]
    is_long = sum(_lines(part, groups) for part in parts) > FLOAT_LINES
    advice = "It needs the package longtable. Input the file outside a float." * is_long
    comments = filter(None, [table.title, table.caption, *notes, advice])
    lines = [
        *(f"% {_plain(text).translate(ESCAPES)}" for text in comments),
        *SETUP,
        "\n\\par\\medskip\\noindent\n".join(_part(part, groups, is_long, spans) for part in parts)
        + "%",
        r"\endgroup",
    ]
    (folder / f"{file_stem(table.name)}.tex").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _bare(column: Column, spans: Spans) -> Column:
    """Under its short heading, and without its intervals, which the CSV file has."""
    cells = [cell._replace(detail="") for cell in column.cells]
    return Column(column.name, spans[column.name][1], cells)


def _span_lines(names: list[str], spans: Spans) -> list[str]:
    """Each group over its columns, which are those after the first."""
    cells, rules, last = [""], "", 1
    for group, members in groupby(spans[name][0] for name in names if name in spans):
        first, last = last + 1, last + len(list(members))
        cells.append(rf"\multicolumn{{{last - first + 1}}}{{c}}{{{_cell(group, WIDTH)}}}")
        rules += rf"\cmidrule(lr){{{first}-{last}}}"
    return [" & ".join(cells) + ROW_END, rules] if rules else []


def _widths(shown: list[Column], keys: int) -> list[int]:
    """A number is never broken, nor a word of a heading. Texts are, if the columns then fit."""
    needs = []
    for column in shown:
        letters = [min(len(word) + 2, 18) for word in column.heading.split()]
        letters += [len(cell.text) + 1 for cell in column.cells]
        intervals = (INTERVAL_LETTER * len(cell.detail) for cell in column.cells)
        needs.append(round(max(LETTER * max(letters), *intervals)))

    def capped(most: int) -> list[int]:
        pairs = zip(shown, needs, strict=True)
        return [need if column.numeric else min(need, most) for column, need in pairs]

    fitting = (
        each for each in map(capped, TEXT_WIDTHS) if sum(each) + GAP * len(each) <= WIDTH + GAP
    )
    return next(fitting, capped(KEYS_WIDTH // keys)[:keys] + capped(110)[keys:])


def _lines(part: list[tuple[Column, int]], groups: list[str]) -> float:
    """About how many it takes, with its headings."""
    by_column = (
        [1 + int(LETTER * len(cell.text) / width) + bool(cell.detail) for cell in column.cells]
        for column, width in part
    )
    return 5 + 1.5 * len(set(groups)) + sum(map(max, zip(*by_column, strict=True)))


def _part(part: list[tuple[Column, int]], groups: list[str], is_long: bool, spans: Spans) -> str:
    by_column = []
    for column, width in part:
        texts = [_cell(column.heading, width)] + [
            rf"\under{{{text}}}{{{cell.detail.translate(ESCAPES)}}}" if cell.detail else text
            for cell in column.cells
            for text in [_cell(cell.text, width)]
        ]
        ragged = r"\raggedleft" if column.numeric else r"\raggedright"
        by_column.append([f"{ragged} {text}" for text in texts])
    heading, *rows = (" & ".join(cells) + ROW_END for cells in zip(*by_column, strict=True))
    kind = "longtable" if is_long else "tabular"
    spec = "".join("c" if column.name in spans else f"p{{{width}pt}}" for column, width in part)
    lines = [rf"\begin{{{kind}}}{{@{{}}{spec}@{{}}}}", r"\toprule"]
    lines += [*_span_lines([column.name for column, _ in part], spans), heading, r"\midrule"]
    lines += [r"\endhead"] * is_long
    across = sum(width + GAP for _, width in part) - GAP
    for group, members in groupby(zip(groups, rows, strict=True), lambda row: row[0]):
        if group:
            title = rf"\raggedright\itshape {_cell(group, across)}"
            lines.append(
                rf"\addlinespace\multicolumn{{{len(part)}}}{{@{{}}p{{{across}pt}}@{{}}}}{{{title}}}{ROW_END}"
            )
        lines += [row for _, row in members]
    return "\n".join([*lines, r"\bottomrule", rf"\end{{{kind}}}"])


def _cell(text: str, width: int) -> str:
    """A word that is too long for the column is broken after a hyphen or slash, or anywhere."""
    text, letters = _plain(text), int(width / LETTER)
    if len(text) > MOST_LINES * letters:
        text = text[: MOST_LINES * letters] + "…"
    words = []
    for word in text.split():
        parts = re.findall(r"[^/_-]+[/_-]?|.", word) if len(word) > letters else [word]
        pieces = (piece for part in parts for piece in (part if len(part) > letters else [part]))
        words.append(r"\allowbreak{}".join(piece.translate(ESCAPES) for piece in pieces))
    return " ".join(words)


def _plain(text: str) -> str:
    """On one line, with the code of each character that would stop pdflatex."""
    text = printable(" ".join(text.split()))
    if text.isascii():
        return text
    return "".join(map(_settable, unicodedata.normalize("NFC", text)))


def _settable(letter: str) -> str:
    accented = letter <= LAST_LATIN and ACCENTED.fullmatch(unicodedata.normalize("NFD", letter))
    known = letter.isascii() or letter in SPELLINGS or letter in SYMBOLS or accented
    return letter if known else f"(U+{ord(letter):04X})"
