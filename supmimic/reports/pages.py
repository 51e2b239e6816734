"""Writes self-contained HTML pages, and gives their templates what they ask of a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from html import escape
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from supmimic.reports import display, glossary, latex, privacy
from supmimic.reports.display import Column, key_count
from supmimic.reports.glossary import Term, mentions, terms_in
from supmimic.reports.provenance import data_stamp
from supmimic.store import Benchmark, Study, StudyTable
from supmimic.store.layout import PAGE
from supmimic.store.studies import Cell, saving_study, study_output
from supmimic.tasks import Table


class Kind(NamedTuple):
    title: str  # of such a study, up to any colon
    about: str = ""
    command: str = ""


KINDS = (
    Kind("Audit", "Whether the labels hold, and no shortcut passes.", "supmimic audit BENCH"),
    Kind("Sweep", "How pairs and scores change with a setting.", "supmimic sweep BENCH"),
    Kind("Mistakes", "How wrong answers went wrong.", "supmimic mistakes BENCH --judge MODEL"),
    Kind(
        "Probe",
        "Whether an added instruction mends a kind of mistake.",
        "supmimic probe BENCH --patch biomarker-omission",
    ),
    Kind(
        "Explanation",
        "Which evidence a model uses for one diagnosis.",
        "supmimic explain BENCH --model MODEL --diagnosis TITLE",
    ),
    Kind("Expert review", "What reviewers made of features and cases.", "supmimic review BENCH"),
)
HIDDEN_LINK = re.compile(rb'(<a id="back" href="[^"]*") hidden')
LONG_TABLE = 20  # rows; a longer one can be searched, and shows one run at a time
NAMES = {"title", "model", "first", "second", "finding", "diagnosis_id"}  # hold no term of ours


def study_kind(study: Study) -> Kind:
    title = study.title.partition(":")[0]
    return next((kind for kind in KINDS if kind.title == title), Kind(title))


def not_run(studies: Iterable[Study]) -> list[Kind]:
    done = set(map(study_kind, studies))
    return [kind for kind in KINDS if kind not in done]


def write_page(template: str, path: Path, **content: Any) -> None:
    path.write_text(_templates.get_template(template).render(content), encoding="utf-8")


def publish_study(study: Study, folder: Path, benchmark: Benchmark | None = None) -> Study:
    """Saves a study, with a page of its own and a file for each of its tables and figures.

    `benchmark` is the one studied, if any. Simulated and open data are labelled,
    and for restricted data the page masks small counts of patients.
    """
    with publishing_study(study, folder, benchmark):
        return study


@contextmanager
def publishing_study(
    study: Study, folder: Path, benchmark: Benchmark | None = None
) -> Iterator[Path]:
    """`publish_study`, which first yields a folder for the files that go with the study."""
    stamp = data_stamp(benchmark) if benchmark else ""
    restricted = benchmark is not None and benchmark.manifest.data_class == "restricted"
    if stamp:
        study.notes.append(f"Data: {stamp}.")
    with saving_study(folder, study) as draft:  # first, so that a failure to draw loses no result
        yield draft
    shown, pictures = privacy.publishable(study, restricted), {}
    with study_output(folder).replaced(adding=True) as draft:
        latex.write_tables(shown.tables, draft, [stamp])
        if any(table.panels for table in study.tables):
            from supmimic.reports.figures import draw_study  # matplotlib is slow to import

            pictures = draw_study(shown, draft, stamp)
        back, has_report = "", False
        if benchmark and folder.resolve().parent == benchmark.layout.studies.resolve():
            back = (
                f"../../{benchmark.layout.report.name}/{PAGE}#study-{latex.file_stem(folder.name)}"
            )
            has_report = (benchmark.layout.report / PAGE).is_file()
        content = {"study": shown, "pictures": pictures, "back": back, "has_report": has_report}
        write_page("study.html", draft / PAGE, **content)


def link_studies(benchmark: Benchmark) -> None:
    """Now that there is a report, shows the link to it on the pages that were written before."""
    for page in benchmark.layout.studies.glob(f"[!.]*/{PAGE}"):
        output, text = study_output(page.parent), page.read_bytes()
        if HIDDEN_LINK.search(text) and output.wrote([page]):
            with output.replaced(adding=True) as draft:
                (draft / PAGE).write_bytes(HIDDEN_LINK.sub(rb"\1", text))


def matrices(tables: Iterable[Table]) -> dict[str, dict[str, Any]]:
    """What matrix.js draws, by the table's name. A cell's diagnoses are places in its block."""
    found = {}
    for table in (table for table in tables if any(plot.kind == "matrix" for plot in table.plots)):
        [panel] = table.plots[0].panels
        blocks: dict[Cell, dict[Cell, int]] = defaultdict(dict)
        runs: dict[Cell, dict[Cell, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for end, row in product(("first", "second"), table.rows):
            blocks[row["block"]].setdefault(row[end], len(blocks[row["block"]]))
        for row in table.rows:
            ends = [blocks[row["block"]][row[end]] for end in ("first", "second")]
            facts = [row[name] for name in ("rivals", "patients", panel.series[0].column)]
            runs[row["run"]][row["block"]].append(ends + facts)
        names = {block: list(places) for block, places in blocks.items()}
        found[table.name] = {"chance": panel.chance, "blocks": names, "runs": runs}
    return found


def explained(text: str) -> Markup:
    """With each term linked to its meaning."""
    pieces, done = [], 0
    for found, term in mentions(text):
        link = f'<a class="term" href="#term-{escape(term.key)}">{escape(found[0])}</a>'
        pieces += [escape(text[done : found.start()]), link]
        done = found.end()
    return Markup("".join([*pieces, escape(text[done:])]))


def terms_of(table: StudyTable, shown: list[Column]) -> list[Term]:
    """Those of its title, headings and cells. Its caption links its own."""
    keys, texts = [column.name for column in shown], [table.title]
    for column in shown:
        if not column.is_term:
            texts.append(column.heading)
        if not (column.numeric or column.name in NAMES):
            texts += dict.fromkeys(cell.text for cell in column.cells)
    return terms_in(keys, texts)


def run_choices(shown: list[Column]) -> list[str]:
    """The runs of a long table with several rows for each, in its order: the best ranked first."""
    first = shown[0]
    if first.name != "run" or len(first.cells) <= LONG_TABLE or not first.repeats:
        return []
    return list(dict.fromkeys(cell.text for cell in first.cells))


def cell_classes(shown: list[Column]) -> list[str]:
    """`name` is the column that stays in view, and each `key` before it helps to name a row."""
    last = key_count(shown) - 1
    classes = []
    for place, column in enumerate(shown):
        role = " name" if place == last else " key" * (place < last and column.name != "rank")
        classes.append(("number" if column.numeric else "words") + role)
    return classes


def rows_html(shown: list[Column]) -> Markup:
    """Not in the template, which takes several times as long over 30,000 cells."""
    written = [
        [
            f'<td class="{classes}"'
            + (f' data-value="{cell.value:.6g}">' if display.is_number(cell.value) else ">")
            + escape(cell.text)
            + (f" <small>{escape(cell.detail)}</small></td>" if cell.detail else "</td>")
            for cell in column.cells
        ]
        for column, classes in zip(shown, cell_classes(shown), strict=True)
    ]
    return Markup("\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*written, strict=True)))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("supmimic.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["explained"] = explained
_templates.globals.update(
    LONG_TABLE=LONG_TABLE,
    cell_classes=cell_classes,
    columns=display.columns,
    file_stem=latex.file_stem,
    glossary_sections=glossary.sections,
    heading=display.heading,
    rows_html=rows_html,
    run_choices=run_choices,
    study_kind=study_kind,
    terms_in=glossary.terms_in,
    terms_of=terms_of,
)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
