"""pdflatex sets the tables, and measures them against the text of an `article`."""

import re
import shutil
import subprocess

import pytest

from supmimic.reports.latex import write_latex
from supmimic.store import StudyTable
from tests.reports.made_up import HOSTILE

pytestmark = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")


def assert_fit(paths, folder):
    """As the docs say: in a float with booktabs alone, unless a file asks for longtable."""
    texts = [path.read_text(encoding="utf-8") for path in paths]
    floats = [text for text in texts if "outside a float" not in text]
    documents = {
        "booktabs": [rf"\begin{{table}}\centering{t}\caption{{A}}\end{{table}}" for t in floats],
        "booktabs,longtable": [text for text in texts if text not in floats],
    }
    for packages, tables in documents.items():
        opening = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
        source = "\n\\clearpage\n".join([opening, *tables, r"\end{document}"])
        (folder / "all.tex").write_text(source, "utf-8")
        command = [
            "pdflatex",
            "-interaction=nonstopmode",
            "-halt-on-error",
            "-no-shell-escape",
            "all",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-1500:]
        assert re.findall(r"(?:Overfull|Float too large).*\n.*", done.stdout) == []


@pytest.mark.slow
def test_every_table_of_a_report_fits(written, tmp_path):
    paths = sorted(written.path.parent.rglob("*.tex"))
    assert len(paths) > 20
    assert_fit(paths, tmp_path)
    board = (written.path.parent / "tables/leaderboard.tex").read_text("utf-8")
    assert board.count(r"\begin{tabular}") == 1


def test_the_papers_main_table_is_one_table_with_a_line_for_each_run(written):
    text = (written.path.parent / "tables/paper_scores.tex").read_text("utf-8")
    assert text.count(r"\begin{tabular}") == 1
    groups = re.findall(r"multicolumn\{(\d)\}\{c\}\{(\w+)", text)
    assert groups == [("1", "BA"), ("2", "DDT"), ("2", "DCT"), ("2", "Recall"), ("2", "Overall")]
    # Half of BA and DDT are sick, and all of DCT.
    by_hand = [0.5, 0.5, 0, 1, 1, 1, 0, 0.5, 0]
    [line] = [line for line in text.splitlines() if "always-yes" in line]
    assert list(map(float, re.findall(r"\d\.\d{3}", line))) == by_hand


@pytest.mark.slow
def test_a_long_wide_table_with_odd_names_fits_and_loses_no_number(tmp_path):
    names = [HOSTILE, "W" * 200, "Sjögren’s ≥ 3 µg, ðą «x» 50% & #1", "mmm " * 30, "[a]", "*"]
    rows = [
        {"run": names[place // 20], "code": f"c{place}", "title": names[place % 6]}
        | {
            f"counterfactual_{column}{end}": -100 - place - column / 10
            for column in range(9)
            for end in ("", "_low", "_high")
        }
        for place in range(120)
    ]
    write_latex(StudyTable(name="big", title=HOSTILE, rows=rows), tmp_path, [])
    assert_fit([tmp_path / "big.tex"], tmp_path)
    values = re.findall(r"\\under\{\$-\$([\d.]+)\}", (tmp_path / "big.tex").read_text("utf-8"))
    assert sorted(map(float, values)) == pytest.approx(
        [100 + place + column / 10 for place in range(120) for column in range(9)]
    )
