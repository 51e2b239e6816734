from types import SimpleNamespace

import pytest

from supmimic.reports import print_study, publish_study
from supmimic.store import Study, StudyTable
from supmimic.store.layout import Layout
from supmimic.store.manifest import MIMIC_DEMO

ROWS = [
    {"order": "<b>near</b>", "share": 0.25, "share_low": 0.1, "share_high": 0.4, "found": 1234},
    {"order": "[red]far", "share": None, "share_low": None, "share_high": None, "found": 3},
]


def study_of(rows, **options):
    table = StudyTable(name="pairs.order", title="Orders", rows=rows, **options)
    return Study(title="A study", notes=["A note."], tables=[table])


def page_of(study, folder, data_class=None):
    manifest = SimpleNamespace(data_class=data_class, open_data=MIMIC_DEMO)
    benchmark = SimpleNamespace(manifest=manifest, patients=100, layout=Layout(folder))
    publish_study(study, folder, benchmark if data_class else None)
    return (folder / "index.html").read_text(encoding="utf-8")


def test_a_study_prints_intervals_beside_their_values(capsys):
    print_study(study_of(ROWS))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"A note.", "<b>near</b> 0.250 [0.100, 0.400] 1,234", "[red]far – 3"} <= set(lines)


def test_a_wide_table_is_printed_in_blocks_with_no_number_cut(capsys):
    print_study(study_of([{"run": "name"} | {f"m{n}": 10_000_000 + n for n in range(30)}]))
    printed = capsys.readouterr().out
    assert all(f"{10_000_000 + n:,}" in printed for n in range(30))
    assert printed.count("name") > 1


def test_a_page_escapes_text_and_masks_only_when_asked(tmp_path):
    study = study_of(ROWS, patient_counts=["found"])
    plain, masked = page_of(study, tmp_path), page_of(study, tmp_path, "restricted")
    assert "&lt;b&gt;near" in plain
    assert ("&lt;11" in plain, "&lt;11" in masked) == (False, True)


def test_panels_are_drawn_on_the_page_and_saved_beside_it(tmp_path):
    study = study_of(ROWS, panels={"$Shares$": ["share"], "Both": ["share", "found"]})
    assert "<svg" in page_of(study, tmp_path)
    names = {path.name for path in tmp_path.glob("[!.]*")}
    assert names == {"index.html", "study.json"} | {
        f"pairs.order.{kind}" for kind in ("png", "pdf", "svg", "csv", "tex")
    }


@pytest.mark.slow
def test_simulated_and_demo_data_are_named_on_the_page_and_in_its_figures(tmp_path):
    labels = {"simulated": "Simulated patients", "open": "MIMIC-IV demo", "restricted": None}
    figures = set()
    for data_class, label in labels.items():
        page = page_of(study_of(ROWS, panels={"Shares": ["share"]}), tmp_path, data_class)
        assert (label in page) if label else ("Data: " not in page)
        figures.add((tmp_path / "pairs.order.png").read_bytes())
    assert len(figures) == len(labels)
