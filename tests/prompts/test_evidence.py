"""A run is not asked about a finding whose evidence its view leaves out."""

import polars as pl
import pytest

import supmimic
from supmimic.prompts import Prompter
from supmimic.reports.results import Results
from supmimic.tasks import Item, edits_text, item_table
from tests.prompts.test_views import five
from tests.runs.ward import column, columns_table, write_benchmark, write_ward
from tests.servers import scored, serve

pytestmark = pytest.mark.slow

# Deciding concepts, misleading ones, and how many values a reader needs.
FINDINGS = {
    "finding:high": (["lactate"], ["bed"], 1),
    "finding:gap": (["lactate", "sodium"], ["bed"], 2),  # its sodium is normal
    "finding:rise": (["lactate"], ["bed"], 2),
    "finding:salty": (["lactate"], ["sodium"], 1),
}


@pytest.fixture
def bench(tmp_path):
    ward = write_ward(tmp_path / "ward")
    records = {"original": None, "flipped": {"lactate": 1.0}, "misleading": {"bed": 1.0}}
    items = [
        Item(name + role, "counterfactual", name, 1000, role != "flipped", name)._replace(
            edits=edits and edits_text(edits), role=role
        )
        for name in FINDINGS
        for role, edits in records.items()
    ]
    sodium = columns_table([column("sodium", normal_low=133.0, normal_high=145.0)])
    tables = {
        "columns": pl.concat([ward.columns, sodium]),
        "features": ward.features.with_columns(sodium=140.0),
        "items": pl.concat([ward.items, item_table(items)], how="diagonal"),
        "subjects": pl.DataFrame(
            [(name, name, *needs) for name, needs in FINDINGS.items()],
            ["diagnosis_id", "title", "concepts", "misleading_concepts", "values"],
            orient="row",
        ),
    }
    return write_benchmark(tmp_path / "bench", ward.tables | tables)


@pytest.mark.parametrize(
    ("view", "asked"),
    [
        ('style = "json"', {"high", "gap", "rise", "salty"}),
        ('hide = ["sodium"]', {"high", "rise"}),
        ('style = "findings"', {"high", "gap", "rise", "salty"}),
        ("top_only = true", set()),
    ],
)
def test_it_is_not_asked_says_so_and_keeps_its_rank(bench, tmp_path, view, asked):
    (template := tmp_path / "mine.toml").write_text(view)
    with serve(lambda body: scored(0.7)) as server:
        run = supmimic.evaluate(bench, "openai/m", template=template, base_url=server.url)
    asked = {f"finding:{name}" for name in asked}
    assert set(run.items.filter(task="counterfactual")["diagnosis_id"]) == asked
    assert run.answers.height == 48 + 3 * len(asked)
    results = Results(bench)
    [entry] = results.entries
    assert results.ranking.ranks[entry] == 1
    said = " ".join(entry.warnings)
    assert ("cannot answer counterfactual" in said) == (not asked)
    assert {name for name in FINDINGS if name.removeprefix("finding:") in said} == (
        FINDINGS.keys() - asked if asked else set()
    )
    supmimic.export(bench, "jsonl", tmp_path / "out", template=template)
    assert pl.read_ndjson(tmp_path / "out" / "items.jsonl").height == run.answers.height


def test_the_findings_view_gives_a_users_own_evidence_in_full(bench, tmp_path):
    columns = [*five("cvp", normal_low=2.0, normal_high=8.0), column("sofa")]
    values = dict(zip((each["feature"] for each in columns), [3, 7, 3, 7, 5, 0], strict=True))
    own = {"diagnosis_id": ["finding:rise"], "title": ["a rise"], "concepts": [["cvp"]]}
    tables = {
        "columns": columns_table(columns),
        "features": bench.features.select("stay_id", **{k: float(v) for k, v in values.items()}),
        "subjects": pl.DataFrame(own | {"confounding_concepts": [["sofa"]]}),
    }
    prompter = Prompter(write_benchmark(tmp_path / "own", bench.tables | tables), "findings")
    assert prompter.record(1000) == "Ward: cvp 3->7, sofa 0"
    assert "severity scores" not in prompter.template.system
