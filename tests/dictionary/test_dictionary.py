"""The shipped dictionary, a researcher's own entries, and item ids against their labels."""

import runpy

import polars as pl
import pytest

from supmimic import doctor
from supmimic._util.definitions import shipped
from supmimic.dictionary import columns_table, load_dictionary
from supmimic.dictionary.concept import STATISTICS
from supmimic.errors import SupmimicError
from supmimic.settings import load_settings
from supmimic.sources import open_source
from supmimic.sources.extraction import FIRST_STEPS, READING_STEPS
from supmimic.sources.mimic import COHORT_STEPS, EVENT_STEPS
from supmimic.sources.mimic.items import item_table
from tests.sources.mimic.files import write_source
from tests.sources.mimic.records import Records, chart, lab, row_of

FIXED_NAMES = {
    "heart_rate": 220045,
    "spo2": 220277,
    "temperature": 223762,
    "creatinine": 50912,
    "bun": 51006,
    "sodium": 50983,
    "potassium": 50971,
    "hemoglobin": 51222,
    "platelets": 51265,
    "wbc": 51301,
    "inr": 51237,
}
GGT = """\
[ggt]
display = "GGT"
group = "Liver and pancreas"
unit = "IU/L"
bounds = [0, 10000]
labevents.50927 = "Gamma Glutamyltransferase"
"""


def own_file(folder, text, encoding="utf-8"):
    path = folder / "mine.toml"
    path.write_bytes(text.encode(encoding))
    return path


def test_there_are_448_columns_with_the_fixed_names():
    concepts = load_dictionary()
    features = columns_table(concepts)["feature"]
    assert features.n_unique() == features.len() == 448
    assert {"admission_age", "gender", "sofa"} <= set(features)
    for name, itemid in FIXED_NAMES.items():
        assert {f"{name}_{statistic}" for statistic in STATISTICS} <= set(features)
        assert itemid in concepts[name].chartevents | concepts[name].labevents


def test_every_measured_number_has_bounds_around_its_normal_range():
    for name, concept in load_dictionary().items():
        if concept.items and concept.statistics:
            low, high = concept.limits
            assert all(low <= limit <= high for limit in concept.normal or ()), name


@pytest.mark.slow
def test_every_item_has_its_label_and_table_in_the_demo(demo_source):
    labs = pl.read_csv(demo_source / "hosp/d_labitems.csv.gz").with_columns(
        linksto=pl.lit("labevents")
    )
    others = pl.read_csv(demo_source / "icu/d_items.csv.gz", infer_schema_length=None)
    listed = {row for each in (labs, others) for row in each["linksto", "itemid", "label"].rows()}
    for concept in load_dictionary().values():
        assert {(table, itemid, item.label) for table, itemid, item in concept.items} <= listed


@pytest.mark.slow
def test_every_history_prefix_starts_a_real_code(demo_source):
    codes = pl.read_csv(demo_source / "hosp/d_icd_diagnoses.csv.gz", infer_schema=False)
    ids = codes.select(pl.format("icd{}:{}", "icd_version", "icd_code")).to_series()
    prefixes = [prefix for concept in load_dictionary().values() for prefix in concept.codes]
    assert prefixes
    assert [prefix for prefix in prefixes if not ids.str.starts_with(prefix).any()] == []


def test_the_page_is_current():
    written = shipped("docs", "features.md").read_text(encoding="utf-8")
    page = runpy.run_path(str(shipped("docs", "write_features.py")))["page"]
    assert written == page(load_dictionary())


def test_the_example_adds_five_columns_and_hides_one():
    example = shipped("examples", "own_dictionary.toml")
    assert columns_table(load_dictionary(example)).height == 448 + 5 - 1


def test_every_definition_file_is_used_and_watched(tmp_path):
    own = own_file(tmp_path, GGT)
    settings = load_settings(overrides={"features.dictionary": own})
    files = open_source(write_source(tmp_path)).definition_files(settings)
    steps = [
        *FIRST_STEPS,
        *READING_STEPS,
        *(f"mimic/{step}" for step in COHORT_STEPS | EVENT_STEPS),
    ]
    others = "funnel summaries timeline formula scores unknowns features"
    used = {shipped("sql", f"{step}.sql") for step in (*steps, *others.split())}
    tables = shipped("sql", "mimic", "tables.toml")
    assert {file for file in files if file.parent.name in ("sql", "mimic")} == used | {tables}
    assert {own, *shipped("features").iterdir()} <= set(files)


@pytest.mark.slow
def test_own_entries_add_change_and_hide_columns(tmp_path):
    text = GGT + "[heart_rate]\nbounds = [50, 200]\n[mbp]\nsummary = 'none'\n"
    text += "[odd]\nsummary = 'last'\ntype = 'categorical'\nchartevents.220048 = 'Heart Rhythm'\n"
    text += """levels."'); DROP TABLE readings; --" = ["it's"]\n"""
    records = Records()
    records.add("d_labitems", itemid=50927, label="Gamma Glutamyltransferase")
    beats = chart(220045, 1, 40), chart(220045, 2, 60), chart(220048, 1, value="it's")
    stay = records.patient(lab(50927, 1, 30), lab(50927, 2, 50), chart(220052, 1, 60), *beats)
    tables = records.extract(tmp_path, {"features.dictionary": own_file(tmp_path, text)})
    row = row_of(tables, stay)
    assert tables["features"].width == 1 + 448 + 5 - 5 + 1
    assert (row["ggt_avg"], row["heart_rate_min"], row["sofa_cardiovascular"]) == (40, 60, 1)
    assert row["odd"] == "'); DROP TABLE readings; --"
    groups = tables["columns"]["group"]
    assert groups.rle().len() == groups.n_unique()


@pytest.mark.slow
def test_a_lab_without_a_column_is_read_once_an_entry_asks_for_it(tmp_path):
    text = """
        amylase.summary = "max"
        sofa.derived = "in other words"
        urea_ratio.formula = "bun / creatinine"
        iron_share.formula = "100 * iron / tibc"
    """
    records = Records()
    results = {50867: 300, 51006: 30, 50912: 1.5, 50952: 60, 50953: 240}
    stay = records.patient(*(lab(itemid, 1, number) for itemid, number in results.items()))
    row = row_of(records.extract(tmp_path, {"features.dictionary": own_file(tmp_path, text)}), stay)
    assert (row["amylase"], row["urea_ratio_max"], row["iron_share_max"]) == (300, 20, 25)
    read = set(item_table(load_dictionary(), {})["concept"])
    assert read & {"amylase", "iron", "specimen_type"} == {"specimen_type"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (GGT.replace("\n", "\r\n"), "utf-8-sig"),
        (GGT.replace("[ggt]", "[GGT]").replace("unit", "Unit").replace("labe", "LabE"), "utf-8"),
        (GGT.replace('"GGT"', '" GGT "') + '\n\ntype = "Continuous"\nsummary = "ALL"', "utf-8"),
        (GGT.replace("labevents.50927", '[ggt.labevents]\n"50927"'), "utf-8"),
        (GGT.replace("[0, 10000]", '["0", 1e4]'), "utf-8"),
        (GGT.replace("Liver and pancreas", "liver\u00a0and Pancreas"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text, encoding):
    clean = load_dictionary(own_file(tmp_path, GGT))
    assert load_dictionary(own_file(tmp_path, text, encoding)) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must hold"),
        (GGT.replace('"GGT"', "“GGT”"), "straight quotes"),
        (GGT.replace("bounds", "bonds"), r"\[ggt\]: bonds: unknown name"),
        (GGT.replace("[0, 10000]", "[10000, 0]"), "low, high"),
        (GGT.replace("[0, 10000]", "[0,5, 10]"), "bounds"),
        (GGT.replace("[0, 10000]", "[0, nan]"), "finite"),
        (GGT.replace("labevents.50927", "labevents.ggt"), "valid integer"),
        (GGT.replace("labevents", "outputevents"), "total"),
        (GGT.replace("labevents", "inputevents"), "unit of rate"),
        (GGT.replace("[ggt]", '["my lab"]'), "cannot name a concept"),
        (GGT + "[GGT]", "letter case"),
        (GGT + "type = 'binary'", "needs summary"),
        (GGT + "type = 'categorical'", "needs levels"),
        (GGT + "present = 'POS'", "binary"),
        (GGT + "type = 'ordinal'\nlevels.a = ['x']\nlevels.b = ['X']", "two levels"),
        (GGT + "labevents.1 = { label = 'x', fallback = true }", "only to chartevents"),
        (GGT + "cutoffs = [1]", "each level"),
        (GGT.replace("[ggt]", "[sodium_max]") + "summary = 'max'", "'sodium_max' exists"),
        ("[x]\nformula = 'sodum - 1'", "no concept 'sodum'. Did you mean sodium"),
        ("[x]\nformula = 'sodium +'", r"\[x\]: formula: it cannot be read"),
        ("[x]\nformula = 'sodium / admission_age'", r"Write first\(admission_age\)"),
        ("[x]\nformula = 'first(gender)'", "no number"),
        ("[x]\nformula = 'sodium'\npanel = 'kidney'", "leave out panel"),
        ("[fio2]\nformula = 'pao2 / pf_ratio'", "circle: .*fio2 from pf_ratio"),
        ("[sofa_liver]\nformula = 'highest(bilirubin)'", "cannot replace it"),
        (GGT + "formula = 'alt'", "both ids and a formula"),
        (GGT + "reveals = ['alcohol']", "no concept 'alcohol'"),
        ("[ggt]\nunit = 'IU/L'", "needs a source"),
        ("[ratio]\nderived = 'bun / creatinine'", "nothing can fill it.*formula"),
        ("[bmi]\nformula = ''\nderived = 'by the scales'", "nothing can fill it"),
        (GGT + "given = true", "given is for a dose"),
        ("[antibiotics]\ngiven = true", "given is for a dose"),
        ("[history_gout]\ntype = 'binary'\nsummary = 'max'\nicd9 = [274]", "valid string"),
    ],
)
def test_a_faulty_file_is_refused_with_its_name_and_the_cause(tmp_path, text, cause):
    with pytest.raises(SupmimicError, match=f"mine.toml.*{cause}"):
        load_dictionary(own_file(tmp_path, text))


def test_ids_take_the_place_of_a_shipped_formula(tmp_path):
    bmi = load_dictionary(own_file(tmp_path, '[bmi]\nchartevents.1 = "BMI"'))["bmi"]
    assert (load_dictionary()["bmi"].formula != "", bmi.formula) == (True, "")


def test_a_file_in_another_encoding_or_missing_is_refused(tmp_path):
    with pytest.raises(SupmimicError, match=r"mine.toml.*UTF-8"):
        load_dictionary(own_file(tmp_path, GGT, "utf-16"))
    with pytest.raises(SupmimicError, match=r"Cannot read.*lost.toml"):
        load_dictionary(tmp_path / "lost.toml")


@pytest.mark.parametrize("shift", [1, 5000])
def test_shifted_lab_ids_are_refused(tmp_path, shift):
    records = Records()
    records.patient()
    for row in records.tables["d_labitems"]:
        row["itemid"] += shift
    with pytest.raises(SupmimicError, match=r"d_labitems.csv.*\[\w+\] expects.*use v3\.1"):
        records.extract(tmp_path)


def test_a_chart_item_with_another_meaning_is_refused(tmp_path):
    records = Records()
    records.patient()
    next(row for row in records.tables["d_items"] if row["itemid"] == 220045)["label"] = "Height"
    with pytest.raises(SupmimicError, match=r"d_items.csv.*220045 is 'Height'.*'Heart Rate'"):
        records.extract(tmp_path)


def relabelled(changes):
    records = Records()
    records.patient(chart(220045, 1, 80))
    for row in records.tables["d_items"] + records.tables["d_labitems"]:
        row["label"] = changes(row["itemid"], row["label"])
    return records


@pytest.mark.slow
def test_a_reworded_chart_label_is_a_warning_and_its_item_is_read(tmp_path, capsys):
    records = relabelled(lambda itemid, label: "Pulse (monitor)" if itemid == 220045 else label)
    assert row_of(records.extract(tmp_path), 1)["heart_rate_max"] == 80
    assert "220045 is 'Pulse (monitor)'" in capsys.readouterr().err
    [found] = [each for each in doctor(tmp_path / "source") if each.subject == "item ids"]
    assert (found.status, "220045" in found.detail) == ("note", True)


@pytest.mark.parametrize(("low", "high"), [(50971, 50971), (220000, 224000)])
def test_one_reworded_lab_or_many_chart_labels_are_refused(tmp_path, low, high):
    records = relabelled(lambda itemid, label: f"New {label}" if low <= itemid <= high else label)
    with pytest.raises(SupmimicError, match="disagrees with the feature dictionary"):
        records.extract(tmp_path)


@pytest.mark.slow
def test_items_that_the_source_lacks_are_unknown_and_letter_case_is_no_difference(tmp_path, capsys):
    records = Records()
    stay = records.patient(chart(220045, 1, 80))
    records.tables["d_labitems"].clear()
    records.tables["d_items"] = [
        {"itemid": 220045, "label": "HEART  RATE"},
        {"itemid": 221662, "label": "dopamine"},
    ]
    row = row_of(records.extract(tmp_path), stay)
    assert (row["heart_rate_max"], row["dopamine"], row["norepinephrine"]) == (80, 0, None)
    assert "No patient has a reading of" in capsys.readouterr().err
