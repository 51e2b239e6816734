"""No view shows as absent what is unknown or withheld."""

import polars as pl
import pytest

from supmimic.dictionary import shipped_columns
from supmimic.prompts import Prompter, Question, load_template, template_of
from supmimic.store import SCHEMAS, RunInfo
from tests.runs.ward import write_benchmark, write_ward

ASKED = Question(1000, "icd10:D000")
TREATMENTS = "A treatment may have been given unless the record says that it was not."
RECORD = {
    "hours_covered": 7.5,
    "troponin_i": 2.5,
    "bnp": 900.0,
    "norepinephrine": None,
    "norepinephrine_given": True,
    "epinephrine": 0.0,  # one rate of 0, and one that could not be read
    "epinephrine_given": True,
    "vasopressin": 2.4,
    "vasopressin_given": True,
    "dopamine": 0.0,
    "dopamine_given": False,
    "milrinone": None,
    "milrinone_given": None,
    "steroids": True,
    "bronchodilators": True,
    "cultures_taken": True,
    "history_copd": None,
    "history_diabetes": None,
    "history_smoking": True,
}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    ward = write_ward(tmp_path_factory.mktemp("unknowns") / "ward")
    ranks = [("icd10:D000", 1, "norepinephrine", 1.0), ("icd10:D001", 1, "norepinephrine_given", 1)]
    stays = ward.features.select("stay_id")
    tables = {
        "columns": shipped_columns().filter(pl.col("feature").is_in(RECORD)),
        "features": stays.with_columns(**RECORD).cast({pl.Null: pl.Float64}),
        "rankings": pl.DataFrame(ranks, SCHEMAS["rankings"], orient="row"),
        "withheld": stays.with_columns(history_copd=True, history_diabetes=False),
    }
    return write_benchmark(tmp_path_factory.mktemp("bench"), ward.tables | tables)


def viewing(bench, **keys):
    return Prompter(bench, load_template().model_copy(update=keys))


@pytest.mark.parametrize(
    ("style", "parts"),
    [
        ("table", ["Norepinephrine: given, dose unknown\n", "2.4 units/hour\nZero: Dopamine\n"]),
        ("sentences", ["Norepinephrine was given, dose unknown. ", "Milrinone was not recorded."]),
        ("json", ['"Norepinephrine": "given, dose unknown", ']),
        ("findings", ["norepinephrine (given, dose unknown), "]),
    ],
)
def test_an_unknown_dose_and_a_short_stay_are_said(bench, style, parts):
    prompter = viewing(bench, style=style)
    record = prompter.record(1000)
    assert [part for part in parts if part not in record] == []
    assert record.count("given") == 2
    new = ["record covers", "7.5", "troponin i", "bnp", "steroids", "bronchodilators", "cultures"]
    assert [word for word in new if word not in record.lower()] == []
    assert "COPD" not in record
    assert TREATMENTS in prompter.template.system
    assert "was not measured." not in prompter.template.system


@pytest.mark.parametrize("about", ["icd10:D000", "icd10:D001"])
def test_either_column_of_a_drug_brings_both_into_the_top(bench, about):
    assert viewing(bench, top_only=True).record(1000, about=about).splitlines()[1::2] == [
        "Record covers: 7.5 h",
        "Norepinephrine: given, dose unknown",
    ]


@pytest.mark.parametrize(
    ("hide", "said"),
    [
        ((), "the lines under History for COPD, Diabetes."),
        (("bnp", "history_copd"), "BNP; the lines under History for COPD, Diabetes."),
        (("history_smoking",), "History."),
    ],
)
def test_blanked_history_is_named_and_is_not_the_templates_doing(bench, hide, said):
    prompter = viewing(bench, hide=hide)
    assert f"Withheld from every record, measured or not: {said}" in prompter.template.system
    assert (prompter.template.hide, prompter.scope.derived) == (hide, [])


@pytest.mark.parametrize("system", ["", "Be brief.", "What is not listed was not measured."])
def test_a_users_own_wording_says_it_too_and_once(bench, tmp_path, system):
    (tmp_path / "mine.toml").write_text(f'system = "{system}"')
    first = Prompter(bench, tmp_path / "mine.toml")
    text = " ".join(message["content"] for message in first.messages(ASKED))
    assert (text.count(TREATMENTS), text.count("Withheld")) == (1, 1)
    assert "was not measured." not in text
    stored = first.template.stored("score")
    run = RunInfo(fingerprint="", model="m", mode="score", items=1, template=stored)
    assert Prompter(bench, template_of(run)).messages(ASKED) == first.messages(ASKED)
