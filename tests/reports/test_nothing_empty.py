"""No figure has an empty panel and no table an empty column, in any kind of report."""

import re

import numpy as np
import polars as pl
import pytest
from markupsafe import Markup

import supmimic
from supmimic.reports import print_study, publish_study
from supmimic.store import Study, StudyTable
from tests.reports.made_up import (
    add_run,
    make_benchmark,
    make_tables,
    with_grid,
    with_reasoning_tasks,
)
from tests.reports.test_rankings import by_likelihood, skilled
from tests.stats.synthetic import answers

TASK, BLANK = pl.col("task"), {"", "–", "--"}
PAPER = TASK.eq("ddt") | (TASK.is_in(["ba", "dct"]) & pl.col("label"))
CROSSED = TASK.is_in(["grid", "differential"])
# The benchmark's items, those that its one run was asked, and that run's kind.
KINDS = {
    "paper": (PAPER, True, "model"),
    "reasoning": (True, True, "model"),
    "only baselines": (True, True, "baseline"),
    "no probabilities": (PAPER, True, "words"),
    "likelihood": (True, CROSSED, "likelihood"),
    "one task": (True, TASK == "dct", "model"),
    "restricted": (PAPER, True, "model"),
}


@pytest.fixture
def figures(monkeypatch):
    """By name, as they would be saved."""
    drawn = {}

    def keep(draw, png, *_):
        drawn[png.stem] = draw()
        return Markup()

    monkeypatch.setattr("supmimic.reports.figures._saved", keep)
    return drawn


def assert_nothing_empty(folder, figures):
    for name, figure in figures.items():
        for axes in (axes for axes in figure.axes if axes.get_label() != "<colorbar>"):
            points = [
                line.get_xydata() for line in axes.lines if line.get_transform() is axes.transData
            ]
            has_point = any(np.isfinite(each).all(axis=1).any() for each in points)
            has_cell = any(np.isfinite(image.get_array()).any() for image in axes.images)
            assert has_point or has_cell or axes.containers, (name, axes.get_title("left"))
    page = (folder / "index.html").read_text("utf-8")
    tables = [
        [re.findall(r"<td[^>]*>([^<]*)", row) for row in body.split("</tr>")[:-1]]
        for body in re.findall(r"<tbody>(.*?)</tbody>", page, re.DOTALL)
        if "data-metric" not in body
    ]
    for path in folder.rglob("*.tex"):
        for body in re.findall(r"midrule\n(.*?)\\bottomrule", path.read_text("utf-8"), re.DOTALL):
            lines = re.sub(r"\\(ragged\w+|tabularnewline)", "", body).splitlines()
            tables.append([line.split(" & ") for line in lines if " & " in line])
    assert tables
    for rows in tables:
        assert not any(
            {cell.strip() for cell in cells} <= BLANK for cells in zip(*rows, strict=True)
        ), rows
    assert not re.search(r'"\w+":\[(null,)+null\]', page)  # of the slider


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_report_has_no_empty_panel_or_column(tmp_path, figures, capsys, kind):
    built, asked, run = KINDS[kind]
    tables = with_grid(with_reasoning_tasks(make_tables(diagnoses=4, per_task=2), 2))
    tables["items"] = tables["items"].filter(built)
    data_class = "restricted" if kind == "restricted" else "simulated"
    bench = make_benchmark(tmp_path / "bench", tables, data_class=data_class)
    items = bench.items.filter(asked)
    given, info = skilled(items, 1, 0), {"parameters": 10**9}
    if run == "baseline":
        given, info = answers(items, 1), {"model": "baseline/always-yes"}
    elif run == "words":
        given = given.with_columns(p_yes=pl.lit(None, pl.Float64))
    elif run == "likelihood":
        given, info = by_likelihood(items, given), {"mode": "likelihood"}
    add_run(bench, "only", given, items, **info)
    report = supmimic.report(bench, threshold=0.37)
    assert_nothing_empty(bench.layout.report, figures)
    report.print_summary()
    assert not re.search(r"(?m)^.* only .* –( |$)", capsys.readouterr().out)
    assert "pdra_dct" in report.table("leaderboard")  # the CSV file keeps its columns
    assert ("threshold_steps" in figures) == (run in ("model", "baseline"))
    for axes in figures["threshold_steps"].axes if run == "model" else ():
        assert [0.37, 0.37] in [list(line.get_xdata()) for line in axes.lines]


@pytest.mark.parametrize("first", [1, "a"])
def test_nor_has_a_study(tmp_path, figures, capsys, first):
    rows = [{"k": first * k, "kept": 0.5, "unknown": None, "blank": ""} for k in (1, 2)]
    panels = {"Kept": ["kept", "unknown"], "Unknown": ["unknown"]}
    tables = [
        StudyTable(name="some", title="Some", rows=rows, panels=panels),
        StudyTable(name="void", title="Void", rows=[{"unknown": None}]),
        StudyTable(name="none", title="None", rows=rows, panels={"Unknown": ["unknown"]}),
    ]
    study = publish_study(Study(title="Own", tables=tables), tmp_path)
    assert list(figures) == ["some"]
    assert_nothing_empty(tmp_path, figures)
    print_study(study)
    assert not re.search("Unknown|Blank", capsys.readouterr().out)
    assert (tmp_path / "some.csv").read_text().startswith("k,kept,unknown,blank")
