"""Which records clearly show a finding, on rows that are written by hand."""

import re

import numpy as np
import polars as pl
import pytest

from supmimic.dictionary import shipped_columns
from supmimic.prompts.views import listing_rules
from supmimic.settings import load_settings
from supmimic.store.edits import read_edits
from supmimic.tasks.counterfactual import COUNTERFACTUAL
from supmimic.tasks.edits import Editor
from supmimic.tasks.findings import Cohort, Finding, clearly, load_catalogue

COLUMNS = shipped_columns()
CATALOGUE = load_catalogue(load_settings("strict"), COLUMNS)
PRESSORS = ["norepinephrine", "epinephrine", "phenylephrine", "vasopressin", "dopamine"]
CALM = dict.fromkeys(PRESSORS, 0) | {"lactate": 1, "mbp": 70, "heart_rate": 80}


def cohort(*patients):
    """Each gives a concept's readings, or one value. A column can be named too."""

    def cell(patient, feature, concept, statistic):
        if statistic == "given" or (readings := patient.get(concept)) is None:
            return patient.get(feature)
        readings = np.atleast_1d(readings).tolist()
        ends = {"first": readings[0], "last": readings[-1], "min": min(readings)}
        return (ends | {"avg": np.mean(readings)}).get(statistic, max(readings))

    described = COLUMNS["feature", "concept", "statistic"].rows()
    cells = {each[0]: [cell(patient, *each) for patient in patients] for each in described}
    features = pl.DataFrame(cells, dict.fromkeys(cells, pl.Float64), strict=False)
    return Cohort(features.with_row_index("stay_id"), COLUMNS)


def answer(finding, patient):
    records = cohort(patient).statistics
    clear = [
        label for label in (True, False) if clearly(label, CATALOGUE.findings[finding], records)
    ]
    return clear[0] if clear else None


@pytest.mark.parametrize("drug", PRESSORS)
@pytest.mark.parametrize(("dose", "given"), [(None, True), (0, True), (None, None)])
def test_an_unknown_pressor_is_not_no_pressor(drug, dose, given):
    patient = CALM | {"lactate": 4}
    assert answer("shock_with_lactate", patient) is False
    assert answer("shock_with_lactate", patient | {drug: dose, f"{drug}_given": given}) is None


HIGH_GAP = {"sodium": 140, "chloride": 100, "bicarbonate": 14, "ph": 7.25, "albumin": 4}
NORMAL_GAP = HIGH_GAP | {"chloride": 117}  # a gap of 9
KETOTIC = HIGH_GAP | {"glucose": 500, "urine_ketones": 4}
CHOLESTATIC = {"alp": 600, "alt": 50, "bilirubin": 4}


@pytest.mark.parametrize(
    ("finding", "patient", "expected"),
    [
        ("high_gap_acidosis", HIGH_GAP, True),
        ("high_gap_acidosis", HIGH_GAP | {"ph": 7.44}, False),
        ("high_gap_acidosis", NORMAL_GAP, False),
        ("high_gap_acidosis", NORMAL_GAP | {"albumin": None}, None),
        ("high_gap_acidosis", NORMAL_GAP | {"albumin": 3}, False),  # corrected, 11.5
        ("high_gap_acidosis", NORMAL_GAP | {"albumin": [3, 2.5]}, None),  # 12.75
        ("normal_gap_acidosis", NORMAL_GAP | {"paco2": 30}, True),
        ("normal_gap_acidosis", NORMAL_GAP | {"paco2": 30, "albumin": None}, None),
        ("normal_gap_acidosis", NORMAL_GAP | {"paco2": 30, "albumin": 2.5}, None),
        ("ketoacidosis", KETOTIC, True),
        ("ketoacidosis", KETOTIC | {"ph": 7.36}, None),
        ("ketoacidosis", KETOTIC | {"chloride": 117}, None),
        ("creatinine_rise", {"creatinine": [1, 1.6], "dialysis": 0}, True),
        ("creatinine_rise", {"creatinine": [1, 1.1], "dialysis": 0}, False),
        ("creatinine_rise", {"creatinine": [1, 1.1]}, None),
        ("creatinine_rise", {"creatinine": 1, "dialysis": 0}, None),
        ("hypoxemia", {"pf_ratio": 300, "pao2": 120, "fio2": 40}, False),
        ("hypoxemia", {"pf_ratio": 300, "pao2": 120, "fio2": [100, 40]}, None),
        ("hypoxemia", {"pf_ratio": 100, "pao2": 100, "fio2": 100}, True),
        ("hypoxemia", {"pf_ratio": 100, "pao2": [100, 300], "fio2": 100}, None),
        ("cholestasis", CHOLESTATIC, True),
        ("cholestasis", CHOLESTATIC | {"bilirubin": 0.6}, False),
        ("hyponatremia", {"sodium": 125, "glucose": 100}, True),
        ("hyponatremia", {"sodium": 125}, None),
        ("corrected_gap", NORMAL_GAP | {"albumin": 1.8}, True),  # 9 + 5.5
        ("corrected_gap", NORMAL_GAP, False),
        ("corrected_hyponatremia", {"sodium": 128, "glucose": 700}, False),  # 137.6 or 142.4
        ("corrected_hyponatremia", {"sodium": 126, "glucose": 600}, None),  # 134 or 138
        ("corrected_hypocalcemia", {"calcium": 7.5, "albumin": 2}, False),  # 9.1
        ("corrected_hypocalcemia", {"calcium": 7.5, "albumin": [2, 3.5]}, None),  # or 7.9
        ("winters_formula", {"bicarbonate": 12, "paco2": 34, "ph": 7.17}, True),  # 26 is expected
        ("winters_formula", {"bicarbonate": 12, "paco2": 26, "ph": 7.29}, False),
        ("winters_formula", {"bicarbonate": 26, "paco2": 60, "ph": 7.26}, None),
        ("delta_ratio", HIGH_GAP, True),  # 14 / 10
        ("delta_ratio", HIGH_GAP | {"chloride": 108}, False),  # 6 / 10
        ("kdigo_stage_3", {"creatinine": [3.9, 4.5]}, True),
        ("kdigo_stage_3", {"creatinine": [6, 5]}, False),
        ("kdigo_stage_3", {"creatinine": [1, 3.2]}, None),
    ],
)
def test_a_record_is_used_only_if_what_it_shows_decides(finding, patient, expected):
    assert answer(finding, patient) is expected


def test_alkalemia_at_a_normal_paco2_is_never_said_to_be_no_metabolic_alkalosis():
    patient = {"ph": 7.48, "paco2": 39, "bicarbonate": 25}  # the gas implies a bicarbonate of 28
    titles = [f.title for name, f in CATALOGUE.findings.items() if answer(name, patient) is False]
    assert "alkalemia with a high bicarbonate" in titles
    assert not any("metabolic alkalosis" in title for title in titles)


def test_the_findings_view_always_lists_only_evidence_of_the_shipped_findings():
    evidence = set().union(*(each.evidence for each in CATALOGUE.findings.values()))
    assert listing_rules().always <= evidence


def test_each_source_says_what_it_was_checked_against_or_that_it_is_ours():
    said = re.compile(r"^Ours\b|, checked against its|, as quoted by")
    assert [name for name, each in CATALOGUE.findings.items() if not said.search(each.source)] == []


@pytest.mark.parametrize(
    ("quantity", "yes", "no"),
    [
        (
            {"concept": "sodium", "minus": ["chloride", "albumin"], "times": {"albumin": 2}},
            {"sodium": 140, "chloride": 100, "albumin": 4},  # 32
            {"sodium": 140, "chloride": 125, "albumin": 4},  # 7
        ),
        (
            {"concept": "bun", "over": "creatinine"},
            {"bun": 60, "creatinine": 2},
            {"bun": 60, "creatinine": 6},
        ),
        ({"concept": "bun", "change": "rise"}, {"bun": [40, 10, 45]}, {"bun": [40, 45]}),
    ],
)
def test_the_short_ways_to_write_a_quantity(quantity, yes, no):
    limit = {"concept": "sodium", "above": 1}
    part = quantity | {"above": 20, "yes": 28, "no": 14}
    finding = Finding(title="t", source="s", criterion=part, suggests_yes=limit, suggests_no=limit)
    records = cohort(yes, no).statistics
    assert clearly(True, finding, records).tolist() == [True, False]
    assert clearly(False, finding, records).tolist() == [False, True]


def changes_of(name, patients):
    """Of the first two patients' cases, by stay."""
    catalogue = CATALOGUE.model_copy(update={"findings": {name: CATALOGUE.findings[name]}})
    editor = Editor(catalogue, patients, [0, 1], np.random.default_rng(0))
    return {
        editor.cohort.stay_ids[case[0].row]: [read_edits(editor.edits(each))[0] for each in case]
        for case in COUNTERFACTUAL.search(editor)(name, {})
    }


def test_an_edit_moves_a_whole_drug_and_a_whole_panel():
    plain = {"creatinine": 1.5, "ck": 100, "troponin_i": 0.01, "glucose": 100}
    plain |= {"insulin_rate": 0, "insulin_rate_given": False}
    sick = plain | {"ck": 9000, "troponin_i": 3, "glucose": 45}
    patients = cohort(
        plain,
        sick,
        plain | {"creatinine": 4, "insulin_rate": 4, "insulin_rate_given": True},
        plain | {"creatinine": 0.7, "glucose": [45, 300]},
    )

    assert changes_of("rhabdomyolysis", patients)[0][1]["troponin_i"] == 3
    assert changes_of("hypoglycemia", patients)[0][2] == {
        "insulin_rate": 4,
        "insulin_rate_given": True,
    }


def test_a_flip_keeps_one_reading_one_and_several_several():
    def patient(potassium, creatinine=1.5):
        return {"potassium": potassium, "creatinine": creatinine}

    patients = cohort(
        patient(6),
        patient([4.9, 4.8]),  # the nearer in value
        patient(3.6),
        patient([7.5, 8]),
        patient(None, 4),
        patient(None, 0.7),
    )
    cases = changes_of("hyperkalemia", patients)
    assert {stay: edits[1]["potassium_max"] for stay, edits in cases.items()} == {0: 3.6, 1: 8}
