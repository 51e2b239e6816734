import pytest

from supmimic import SupmimicError
from supmimic.settings import load_settings


def test_paper_and_demo_differ_from_strict_as_documented():
    strict = load_settings("strict").flat().items()
    assert dict(load_settings("demo").flat().items() - strict) == {
        "diagnoses.min_positives": 5,
        "pairs.per_task": 2,
    }
    paper = load_settings("Paper")
    assert (paper.window.start_hours, paper.pairs.order) == (0, "extreme")
    assert paper.diagnoses.drop_top_share == 0.1


@pytest.mark.parametrize(
    ("patients", "positives", "pairs"),
    [(20, 5, 2), (100, 5, 2), (501, 11, 3), (1493, 30, 8), (5000, 100, 8), (65_000, 100, 8)],
)
def test_the_floors_of_the_default_follow_the_cohort(patients, positives, pairs):
    settings = load_settings(patients=patients)
    assert settings == load_settings("reasoning", patients=patients)
    assert (settings.diagnoses.min_positives, settings.pairs.per_task) == (positives, pairs)


def test_a_floor_that_is_set_holds_and_any_protocol_may_leave_one_to_the_cohort():
    own = load_settings(overrides={"diagnoses.min_positives": 100}, patients=100)
    assert (own.diagnoses.min_positives, own.pairs.per_task) == (100, 2)
    strict = load_settings("strict", {"pairs.per_task": "Auto"}, patients=100)
    assert (strict.diagnoses.min_positives, strict.pairs.per_task) == (100, 2)


def test_a_file_that_names_no_protocol_extends_the_default(tmp_path):
    (tmp_path / "p.toml").write_text("seed = 3")
    assert load_settings(tmp_path / "p.toml") == load_settings("reasoning", {"seed": 3})


def test_a_protocol_edited_on_windows_gives_the_same_settings(tmp_path):
    file = tmp_path / "my protocol.toml"
    file.write_bytes(b'\xef\xbb\xbfExtends = "Demo"\r\n\r\n[Pairs]\r\nOrder = "Extreme"\r\n')
    assert load_settings(file) == load_settings("demo", {"pairs.order": "extreme"})


def test_a_protocol_finds_its_dictionary_beside_itself(tmp_path):
    (tmp_path / "p.toml").write_text('features.dictionary = "Labs.toml"')
    assert load_settings(tmp_path / "p.toml").features.dictionary == str(tmp_path / "Labs.toml")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("seed = 1".encode("utf-16"), "not UTF-8"),
        (b"[diagnoses]\ndrop_top_share = 0,1", "decimal point"),
        (b"[ranking]\ntopk = 5", "Did you mean ranking.top_k"),
        (b"[window]\nstart_hours = 30", "start_hours must be below"),
        (b"seed = " + b"[" * 5000, "nested too deeply"),
    ],
    ids=["utf-16", "comma", "misspelt", "window", "nesting"],
)
def test_a_bad_protocol_is_refused_with_its_name_and_cause(tmp_path, content, cause):
    (tmp_path / "p.toml").write_bytes(content)
    with pytest.raises(SupmimicError, match=f"p.toml.*{cause}"):
        load_settings(tmp_path / "p.toml")


@pytest.mark.parametrize("override", [{"pairs.per_task": "0"}, {"sed": 1}, {"seed": "many"}])
def test_a_bad_override_is_an_error(override):
    with pytest.raises(SupmimicError, match=next(iter(override))):
        load_settings("strict", override)


def test_a_protocol_may_be_saved_as_windows_saves_it(tmp_path):
    (tmp_path / "own.toml").write_bytes("# µ\r\nseed = 7\r\n".encode("utf-8-sig"))
    assert load_settings(tmp_path / "own.toml").seed == 7
