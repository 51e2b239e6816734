import pytest

from supmimic import SupmimicError
from supmimic.sources import open_source
from supmimic.sources.mimic import TABLES
from tests.sources.mimic.files import FILES, whole, write_source

DOWNLOAD = "physionet.org/files/mimiciv"


@pytest.mark.parametrize("given", [".", "physionet.org", DOWNLOAD, f"{DOWNLOAD}/3.1"])
def test_any_level_of_the_download_leads_to_the_version(tmp_path, given):
    version = write_source(tmp_path / DOWNLOAD / "3.1")
    (tmp_path / "physionet.org/files/mimic-iv-ed/2.2/ed").mkdir(parents=True)
    assert open_source(tmp_path / given).folder == version


def test_versions_side_by_side_are_listed_and_none_is_guessed(tmp_path):
    for version in ("2.2", "3.1"):
        write_source(tmp_path / DOWNLOAD / version)
    with pytest.raises(SupmimicError, match=r"several versions.*\n.*2\.2\n.*3\.1"):
        open_source(tmp_path)


def test_a_flat_export_in_capitals_is_found(tmp_path):
    for name, content in FILES.items():
        (tmp_path / f"{name.upper()}.CSV").write_text(content)
    assert whole(open_source(tmp_path), "patients")["anchor_age"].to_list() == [60, 71]


def test_the_official_file_is_preferred_to_one_beside_it(tmp_path):
    write_source(tmp_path)
    (tmp_path / "hosp/patients.csv").write_text("half unpacked")
    assert open_source(tmp_path).files["patients"].name == "patients.csv.gz"


def test_an_odd_path_is_read_and_nothing_is_written_there(tmp_path):
    folder = write_source(tmp_path / 'Ann\'s "data" [v*?] {é}')
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    source = open_source(folder)
    assert sum(whole(source, table).height for table in TABLES) == 24
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_folder_without_icu_is_told_what_it_lacks(tmp_path):
    absent = {name: None for name, table in TABLES.items() if table.module == "icu"}
    with pytest.raises(SupmimicError, match="has tables of hosp/, but lacks icu/icustays, icu/d_"):
        open_source(write_source(tmp_path, **absent))


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["PATIENTS.csv.gz", "CHARTEVENTS.csv.gz", "INPUTEVENTS_MV.csv.gz"], "MIMIC-III"),
        (["core/patients.csv.gz", "hosp/labevents.csv.gz"], "MIMIC-IV 1.0"),
        (["notes.txt"], "no MIMIC-IV.* tables"),
    ],
)
def test_another_database_is_named(tmp_path, names, found):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(SupmimicError, match=f"holds {found}.*needs MIMIC-IV 2.2 or 3.1"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("given", "cause"),
    [("nowhere", "does not exist"), ("hosp/patients.csv.gz", "is a file"), ("icu", "one module")],
)
def test_a_wrong_path_is_explained(tmp_path, given, cause):
    with pytest.raises(SupmimicError, match=cause):
        open_source(write_source(tmp_path) / given)
