"""The open demo against mimic-code's first-day tables. docs/records.md lists each difference."""

import polars as pl
import pytest
from polars import col

from tests.sources.mimic.records import extract

pytestmark = pytest.mark.slow

FIXED_VITALS = ("heart_rate", "spo2")
FIXED_LABS = ("creatinine", "bun", "platelets", "wbc", "inr")
CHEMISTRY = ("albumin", "calcium", "alp", "ast")
OTHER_LABS = {name: name for name in (*CHEMISTRY, "fibrinogen", "ptt")} | {
    "anion_gap": "aniongap",
    "bilirubin": "bilirubin_total",
    "ck": "ck_cpk",
    "ldh": "ld_ldh",
}


def extremes(table, ours, theirs=None):
    return [(table, f"{ours}_{end}", f"{theirs or ours}_{end}") for end in ("min", "max")]


EQUAL = [
    *(pair for name in FIXED_VITALS for pair in extremes("first_day_vitalsign", name)),
    *(pair for name in FIXED_LABS for pair in extremes("first_day_lab", name)),
    *(("first_day_vitalsign", f"{name}_avg", f"{name}_mean") for name in FIXED_VITALS),
    *(pair for names in OTHER_LABS.items() for pair in extremes("first_day_lab", *names)),
    *(("first_day_lab", name, f"{name}_max") for name in ("bands", "amylase", "bilirubin_direct")),
    ("first_day_lab", "total_protein", "total_protein_max"),
    *extremes("first_day_bg", "base_excess", "baseexcess"),
    ("first_day_bg", "carboxyhemoglobin", "carboxyhemoglobin_max"),
    ("first_day_bg", "methemoglobin", "methemoglobin_max"),
    *extremes("first_day_bg_art", "pao2", "po2"),
    *extremes("first_day_bg_art", "paco2", "pco2"),
    ("first_day_urine_output", "urine_output", "urineoutput"),
    *(("first_day_sofa", f"sofa_{part}", part) for part in ("coagulation", "liver")),
    ("oasis", "admission_age", "age"),
]


@pytest.fixture(scope="module")
def beside(demo_source, data_folder, tmp_path_factory):
    """Our features, and a reference table's columns as `ref_NAME`."""
    references, folder = data_folder("reference-concepts"), tmp_path_factory.mktemp("reference")
    restored = ("amylase", "total_protein", "methemoglobin")  # which have no column by default
    (own := folder / "own.toml").write_text("".join(f'{n}.summary = "max"\n' for n in restored))
    demo = extract(demo_source, folder / "spill", {"features.dictionary": own})

    def joined(table):
        path = references / f"{table}.csv"
        theirs = pl.read_csv(path, infer_schema_length=None).select(pl.all().name.prefix("ref_"))
        both = demo["features"].join(theirs, left_on="stay_id", right_on="ref_stay_id")
        assert both.height == 100
        return both

    return joined


def differing(both, ours, theirs, tolerance=0.01):
    ours, theirs = col(ours).cast(float), col(f"ref_{theirs}").cast(float)
    close = ((ours - theirs).abs() <= tolerance + 1e-9).fill_null(False)
    return both.filter(~close & (ours.is_not_null() | theirs.is_not_null()))


def holds(table, condition):
    return table.select(condition.fill_null(False).all()).item()


@pytest.mark.parametrize(("table", "ours", "theirs"), EQUAL)
def test_equal_for_all_100_patients(beside, table, ours, theirs):
    assert differing(beside(table), ours, theirs).is_empty()


@pytest.mark.parametrize(
    ("table", "ours", "theirs", "patients"),
    [
        # They average readings of one chart time first.
        ("first_day_vitalsign", "sbp", "sbp", 6),
        ("first_day_vitalsign", "dbp", "dbp", 4),
        ("first_day_vitalsign", "mbp", "mbp", 5),
        ("first_day_vitalsign", "resp_rate", "resp_rate", 14),
        # They read no catheter or cooling device.
        ("first_day_vitalsign", "temperature", "temperature", 7),
        # They drop a gas without a pO2.
        ("first_day_bg", "lactate", "lactate", 29),
        ("first_day_bg", "ph", "ph", 7),
        ("first_day_bg", "ionized_calcium", "calcium", 11),
        # They drop censored results.
        ("first_day_lab", "alt", "alt", 1),
        ("first_day_lab", "ck_mb", "ck_mb", 2),
    ],
)
def test_our_range_encloses_theirs_where_we_keep_more(beside, table, ours, theirs, patients):
    both = beside(table)
    if ours == "mbp":
        both = both.remove(col("ref_mbp_min") < 15)  # one reading of 14, below our bounds
    measured = both.drop_nulls(f"ref_{theirs}_min")
    assert holds(measured, col(f"{ours}_min") <= col(f"ref_{theirs}_min"))
    assert holds(measured, col(f"{ours}_max") >= col(f"ref_{theirs}_max"))
    wider = pl.concat(differing(both, *pair[1:]) for pair in extremes(table, ours, theirs))
    assert wider["stay_id"].n_unique() == patients


@pytest.mark.parametrize(
    ("table", "ours", "theirs", "tolerance", "patients"),
    [
        ("first_day_height", "height", "height", 0.5, 0),
        ("first_day_weight", "weight", "weight_admit", 0.01, 5),
        ("first_day_lab", "d_dimer", "d_dimer_max", 0.01, 1),
        ("first_day_bg_art", "pf_ratio_min", "pao2fio2ratio_min", 0.01, 2),
        ("first_day_bg_art", "pf_ratio_max", "pao2fio2ratio_max", 0.01, 6),
        ("first_day_sofa", "sofa_cardiovascular", "cardiovascular", 0, 2),
        ("first_day_sofa", "sofa", "sofa", 0, 25),
        ("sirs", "sirs", "sirs", 0, 3),
    ],
)
def test_few_differ_where_the_rule_differs(beside, table, ours, theirs, tolerance, patients):
    assert differing(beside(table), ours, theirs, tolerance).height == patients


@pytest.mark.parametrize(
    ("name", "patients"),
    [
        ("sodium", 3),
        ("potassium", 5),
        ("chloride", 3),
        ("bicarbonate", 4),
        ("glucose", 4),
        ("hemoglobin", 1),
        ("hematocrit", 1),
    ],
)
def test_both_analysers_count(beside, name, patients):
    """Their two tables together. The few that differ have a sample without a pO2."""
    gases = beside("first_day_bg")
    both = (
        beside("first_day_lab")
        .sort("stay_id")
        .with_columns(
            widest(f"ref_{name}_{end}", gases.sort("stay_id")[f"ref_{name}_{end}"].cast(float))
            for end, widest in (("min", pl.min_horizontal), ("max", pl.max_horizontal))
        )
    )
    measured = both.drop_nulls(f"ref_{name}_min")
    assert holds(measured, col(f"{name}_min") <= col(f"ref_{name}_min"))
    assert holds(measured, col(f"{name}_max") >= col(f"ref_{name}_max"))
    wider = pl.concat(differing(both, *pair[1:]) for pair in extremes("", name))
    assert wider["stay_id"].n_unique() == patients


def test_the_coma_scale_agrees_where_it_can_be_tested(beside):
    both = beside("first_day_gcs")
    intubated = both.filter("gcs_verbal_untestable")
    assert intubated.height == intubated["gcs_min"].null_count() == 43
    assert differing(both.remove("gcs_verbal_untestable"), "gcs_min", "gcs_min").height == 1
    scored = beside("first_day_sofa").with_columns(col("sofa_cns").fill_null(0))
    assert differing(scored, "sofa_cns", "cns").height == 1


def test_sofa_respiration_is_higher_only_for_ventilated_patients(beside):
    other = differing(beside("first_day_sofa"), "sofa_respiration", "respiration")
    assert other.height == 22
    assert holds(other, col("invasive_ventilation"))
    assert holds(
        other.drop_nulls("sofa_respiration"), col("sofa_respiration") > col("ref_respiration")
    )


def test_we_find_all_their_ventilation_and_dialysis(beside):
    ventilated = differing(beside("oasis"), "invasive_ventilation", "mechvent")
    assert ventilated["invasive_ventilation"].to_list() == [True] * 5
    dialysed = beside("first_day_rrt").with_columns(col("ref_dialysis_active").fill_null(0))
    # Two stays of under four hours have no row in inputevents.
    assert differing(dialysed, "dialysis", "dialysis_active")["dialysis"].to_list() == [None] * 2


def test_sofa_renal_differs_only_where_they_score_the_urine_of_a_short_stay(beside):
    other = differing(beside("first_day_sofa"), "sofa_renal", "renal").sort("hours_covered")
    assert other["hours_covered", "creatinine_max", "sofa_renal", "ref_renal"].rows() == [
        (0.6, 2.0, 2, 4),
        (3.7, 0.9, 0, 4),
        (9.8, 0.5, 0, 4),
    ]


def test_oasis_agrees_apart_from_its_inputs(beside):
    elective = col("planned_admission") & col("surgical_service")
    theirs = col("ref_oasis") - col("ref_mechvent_score") - col("ref_electivesurgery_score")
    theirs -= (col("hours_covered") < 24) * col("ref_urineoutput_score").fill_null(0)
    both = beside("oasis").with_columns(
        ref_adjusted=theirs + 9 * col("invasive_ventilation") + 6 * ~elective
    )
    assert differing(both, "oasis", "oasis").height == 35
    assert differing(both, "oasis", "adjusted").height == 11
