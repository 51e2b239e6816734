"""How a table's columns are headed and its cells are written, in every medium."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from supmimic.reports.glossary import glossary
from supmimic.reports.privacy import COVER
from supmimic.store.studies import Cell, StudyTable
from supmimic.tasks import TASKS

UNDEFINED = "–"
ACRONYMS = {"auc", "eer", "icd", "k", "sofa"}
HEADINGS = {"diagnosis_id": "Code", "mean_distance": "Mean distance", "could_be_chance": "Tied"}
# These help to name a row even where the columns before them tell the rows apart.
NAMING = {"run", "against", "next_run", "title", "group", "second"}
MOST_KEYS = 3


class ShownCell(NamedTuple):
    value: Cell
    text: str
    detail: str = ""  # its interval, or the count behind it


@dataclass(frozen=True)
class Column:
    name: str
    heading: str
    cells: list[ShownCell]
    is_term: bool = False  # of the glossary

    @property
    def repeats(self) -> bool:
        return len({cell.text for cell in self.cells}) < len(self.cells)

    @cached_property
    def numeric(self) -> bool:
        return any(is_number(cell.value) for cell in self.cells)


def is_number(value: Cell) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def column_names(table: StudyTable) -> list[str]:
    return list(dict.fromkeys(name for row in table.rows for name in row))


def columns(table: StudyTable) -> list[Column]:
    """With `x_low` and `x_high`, or the count `x_n`, folded into `x`. None is empty."""
    names, terms = column_names(table), glossary()
    labels: dict[Cell, Cell] = {"all": "All tasks", **{task.name: task.label for task in TASKS}}
    found, folded = [], set(table.csv_only)
    for name in names:
        low, high, count = f"{name}_low", f"{name}_high", f"{name}_n"
        details = [""] * len(table.rows)
        if low in names and high in names:
            folded |= {low, high}
            details = [interval_text(row.get(low), row.get(high)) for row in table.rows]
        elif count in names:
            folded.add(count)
            details = [_count_text(row.get(count)) for row in table.rows]
        values = [row.get(name, "") for row in table.rows]
        if name in folded or set(values) <= {None, ""}:
            continue
        if name == "task":
            values = [labels.get(value, value) for value in values]
        cells = [
            ShownCell(None if value == "" else value, cell_text(value), detail)
            for value, detail in zip(values, details, strict=True)
        ]
        found.append(Column(name, heading(name), cells, name in terms))
    return [column for column in found if column.name not in folded]


def key_count(shown: list[Column]) -> int:
    """How many columns it takes to name a row."""
    count = 1
    while count < min(MOST_KEYS, len(shown) - 1):
        keys = set(zip(*([c.text for c in each.cells] for each in shown[:count]), strict=True))
        if len(keys) == len(shown[0].cells) and shown[count].name not in NAMING:
            break
        count += 1
    return count


def blocks(widths: Sequence[float], keys: int, room: float) -> Iterator[list[int]]:
    """The places of as many columns at a time as fit, each time after those that name the rows."""
    block = list(range(keys))
    for place in range(keys, len(widths)):
        if len(block) > keys and sum(widths[each] for each in [*block, place]) > room:
            yield block
            block = list(range(keys))
        block.append(place)
    yield block


def heading(name: str) -> str:
    if "." in name:  # a setting, spelt as users type it
        return name
    found = {f"{task.name}_{task.unit}": f"{task.label} {task.unit} found" for task in TASKS}
    term = glossary().get(name)
    if known := HEADINGS.get(name) or found.get(name) or (term.name if term else ""):
        return known
    acronyms = ACRONYMS | {task.name for task in TASKS if task.label.isupper()}
    text = " ".join(word.upper() if word in acronyms else word for word in name.split("_"))
    return text[:1].upper() + text[1:]


def cell_text(value: Cell) -> str:
    if value is None:
        return UNDEFINED
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return f"{value:,}"
    if 0 < value < 0.0005:
        return "<0.001"
    return f"{value:z,.{3 if abs(value) < 100 else 1}f}".replace("-", "−")


def interval_text(low: Cell, high: Cell) -> str:
    if low is None or high is None:
        return ""
    low, high = (round(end, 3) if isinstance(end, float) else end for end in (low, high))
    return f"[{cell_text(low)}, {cell_text(high)}]"


def _count_text(count: Cell) -> str:
    return f"{cell_text(count)} items" if count and count != COVER else ""
