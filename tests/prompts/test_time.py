"""The timeline, and a record as it stood at an hour."""

import pytest

import supmimic
from supmimic.benchmark import variant
from supmimic.errors import SupmimicError
from supmimic.prompts import Prompter, load_template
from supmimic.studies.mistakes.evidence import Evidence
from supmimic.tasks import edits_text
from tests.planted import kidneys
from tests.runs.ward import write_ward
from tests.sources.mimic.records import Records, chart, code, infusion, lab, output, procedure

pytestmark = pytest.mark.slow
NOREPINEPHRINE, PHENYLEPHRINE, VENTILATION = 221906, 221749, 225792


def viewing(benchmark, **keys):
    return Prompter(benchmark, load_template().model_copy(update=keys))


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    folder, records = tmp_path_factory.mktemp("time"), Records()
    rates = [(0.1, 80), (0.2, 90), (0.3, 70), (0.4, 130), (0.5, 85), (0.6, 95), (1, 88), (2, 88)]
    records.patient(
        *(chart(kidneys.HEART_RATE, hour, rate) for hour, rate in [*rates, (9, 140)]),
        *(lab(kidneys.CREATININE, hour, value) for hour, value in [(-1, 1), (5, 2), (6.5, 4)]),
        *(output(kidneys.FOLEY, hour, volume) for hour, volume in [(5, 30), (5.5, 20), (9, 70)]),
        lab(kidneys.SODIUM, 7, 120),
        infusion(NOREPINEPHRINE, 8, 10, 0.2, "mcg/kg/min"),
        infusion(PHENYLEPHRINE, 3, 4, 5, "no unit"),
        infusion(PHENYLEPHRINE, 11, 12, 1, "mcg/kg/min"),
        procedure(VENTILATION, 7, 12),
        code("N179", 10),
    )
    for number in range(7):
        rows = [lab(kidneys.CREATININE, 3, 0.5), lab(kidneys.CREATININE, 15, 0.7)]
        records.patient(*rows, *[code("N179", 10)] * (number % 2))
    settings = {"diagnoses.min_positives": 2, "ranking.trees": 2, "tasks": "ba"}
    source = records.write(folder / "source")
    return supmimic.build(source, folder / "bench", protocol="demo", overrides=settings)


def test_the_timeline_has_readings_and_treatments_by_the_hour(ward):
    lines = viewing(ward, style="timeline").record(1).splitlines()
    assert [
        line
        for line in (
            "Heart rate (/min): [0] 80, 70, 130, 95 [1 to 2] 88 [9] 140",
            "Creatinine (mg/dL): [-1] 1 [5] 2 [6] 4",
            "Urine output (mL): [5] 50 [9] 70 (total 120)",
            "Norepinephrine (mcg/kg/min): [8 to 9] 0.2",
            "Phenylephrine (mcg/kg/min): [3] given, dose unknown [11] 1",
            "Invasive ventilation: [7 to 11] yes",
        )
        if line not in lines
    ] == []


@pytest.mark.parametrize("style", ["table", "timeline", "findings", "json", "sentences"])
def test_an_early_record_is_that_of_a_shorter_window(ward, style):
    short = variant(ward, {"window.end_hours": 6}, source=ward.path.with_name("source"))
    early, expected = (viewing(each, style=style, hours=6) for each in (ward, short))
    assert early.record(1) == expected.record(1) != viewing(ward, style=style, hours=24).record(1)
    assert "SOFA" not in early.record(1)
    assert "Withheld from every record, measured or not: BMI;" in early.template.system
    [question] = supmimic.prompts.questions_of(ward.items.head(1))
    assert "the first 6 hours" in early.messages(question)[0]["content"]


def test_an_edit_shows_its_donors_readings_up_to_the_hour(ward):
    theirs = ward.features.filter(stay_id=2).select("^creatinine_.*$").row(0, named=True)
    timeline = viewing(ward, style="timeline")
    assert "Creatinine (mg/dL): [3] 0.5 [15] 0.7\n" in timeline.record(1, edits_text(theirs, 2))
    assert "Creatinine: 0.5 0.7 0.5 0.7 0.6 mg/dL\n" in timeline.record(1, edits_text(theirs))
    assert "Creatinine: 0.5 mg/dL\n" in viewing(ward, hours=6).record(1, edits_text(theirs, 2))


def test_extremes_that_no_reading_holds_go_at_every_hour(ward):
    """As those of eICU's monitors, which would favour the whole window."""
    monitored = ward.features.with_columns(heart_rate_max=ward.features["heart_rate_max"] + 10)
    changed = supmimic.Benchmark(ward.path, ward.manifest, ward.tables | {"features": monitored})
    assert "[9] 140 (highest 150)\n" in viewing(changed, style="timeline").record(1)
    assert "Heart rate: 80 140 70 140 96.2 /min\n" in viewing(changed, hours=24).record(1)


def test_hours_need_the_window_and_its_readings(ward, tmp_path):
    with pytest.raises(SupmimicError, match=r"within the window.*to 24"):
        viewing(ward, hours=25)
    with pytest.raises(SupmimicError, match="needs readings in time"):
        viewing(write_ward(tmp_path / "ward"), hours=6)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return kidneys.build(tmp_path_factory.mktemp("kidneys"))


def test_a_rationale_is_not_held_to_a_value_of_a_later_hour(bench):
    [question] = supmimic.prompts.questions_of(bench.items.filter("label").head(1))
    early, late = (Evidence(bench, viewing(bench, hours=hours).template) for hours in (6, 24))
    assert "creatinine" in set(late.abnormal(question)) - set(early.abnormal(question))


def test_six_hours_against_a_day_is_a_paired_comparison(bench, tmp_path, no_figures):
    for hours in (6, 24):
        (template := tmp_path / f"{hours}.toml").write_text(f'style = "timeline"\nhours = {hours}')
        for model in (kidneys.only_creatinine, kidneys.only_the_first_reading):
            supmimic.evaluate(bench, model, template=template, name=f"{model.__name__}-{hours}")
    supmimic.evaluate(bench, kidneys.only_creatinine, name="plain")
    compared = supmimic.report(bench).table("ablations").drop_nulls("difference")
    # Before hour 12 every answer is no. Later, only the first reading still says so.
    assert dict(compared["against", "difference"].rows()) == {
        "plain": 0,
        "only_creatinine-24 (first 24 h)": -0.5,
        "only_the_first_reading-24 (first 24 h)": 0,
    }
