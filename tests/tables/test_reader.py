import gzip
import zipfile

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from supmimic import SupmimicError
from supmimic.tables import ROW, read_columns, read_table, reader, safe_cell

REQUIRED = ["item_id", "answer"]
ROWS = [{"item_id": "007", "answer": "yes, é"}, {"item_id": "b", "answer": None}]


def read(path):
    return read_columns(path, REQUIRED).drop(ROW)


def saved(folder, name, content):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'item_id,answer\n007,"yes, é"\nb,\n'),
        ("a.CSV", "\ufeffItem ID;ANSWER\r\n007;yes, é\r\n;\r\nb\r\n"),
        ("a.tsv", "answer\titem-id\nyes, é\t007\n\tb"),
        ("a.txt", "item_id|answer\r007| yes, é \rb|\r"),
        ("a.csv", 'sep=,\nMy answers, March\n\nitem_id, answer\n007, "yes, é",\nb,,\n'),
        ("a.csv", ',item_id,answer\n0,007,"yes, é"\n,item_id,answer\n1,b,\n'),
        ("a.jsonl", '{"Item_ID": "007", "answer": "yes, é"}\n\n{"Item_ID": "b"}\n'),
        ("a.json", '[{"item_id": "007", "answer": "yes, é"},\n{"item_id": "b", "answer": null}]'),
    ],
)
def test_every_way_to_save_a_table_reads_alike(tmp_path, name, content):
    assert read(saved(tmp_path, name, content)).to_dicts() == ROWS
    assert read(saved(tmp_path, f"{name}.gz", gzip.compress(content.encode()))).to_dicts() == ROWS


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "a[1].parquet"
    small = pl.Series([0.1], dtype=pl.Float32)
    stored = {"Item_Id": [7], "answer": [True], "x": small, "words": [["a", "b"]], "s": [{"a": 1}]}
    pl.DataFrame(stored).write_parquet(path)
    table = read_table(path, ["item_id"])
    assert table.cells.rows() == [(1, 7, True, 0.1, "a\nb")]
    assert table.unread == ["s"]
    assert read(path).to_dicts() == [{"item_id": "7", "answer": "true"}]


def test_a_table_inside_a_cell_is_no_header(tmp_path):
    reply = "Yes.\n|item id|answer|high|high|"
    path = saved(tmp_path, "a.csv", f'item_id,answer\n1,"{reply}"\n')
    assert read(path).rows() == [("1", reply)]


def test_quotes_as_people_type_them(tmp_path):
    path = saved(tmp_path, "a.csv", 'item_id,answer\n1,5" tall\n\n2,"a ""b""\nc" \n3,6" wide\n')
    assert read_columns(path, REQUIRED).rows() == [
        (2, "1", '5" tall'),
        (4, "2", 'a "b"\nc'),
        (5, "3", '6" wide'),
    ]


def test_a_workbook_s_numbers_keep_every_digit_and_its_errors_are_not_empty(tmp_path):
    book = openpyxl.Workbook()
    for row in (REQUIRED, ["007", 1.25e-12], ["8", "#DIV/0!"], ["9", True]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", ["item_id"])
    assert table.cells.rows() == [(2, "007", "1.25e-12"), (3, "8", "#N/A"), (4, "9", "true")]
    assert table.stored_as_numbers == {"answer"}


def test_json_as_python_writes_it(tmp_path):
    lines = '{"item_id": 1.0, "answer": NaN}\n{"item_id": "b", "answer": "cut \\ud83d"}'
    assert read(saved(tmp_path, "a.jsonl", lines)).rows() == [("1", "nan"), ("b", "cut ?")]


def test_the_limit_is_one_that_the_job_s_memory_can_meet(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "usable_memory", lambda: 16 << 20)
    with pytest.raises(SupmimicError, match="over the limit of 1 MB"):
        read(saved(tmp_path, "a.csv", "item_id,answer\n" + "1,yes\n" * 200_000))
    with pytest.raises(SupmimicError, match="over the limit of 1 MB, unpacked"):
        read(saved(tmp_path, "a.csv.gz", gzip.compress(b"item_id,answer\n" + b"1,yes\n" * 200_000)))


def test_every_visible_sheet_with_the_header_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Instructions"])
    for name, row in (("one", [7.0, "Y", "a note"]), ("two", [8, 0.5]), ("old", [9, "N"])):
        for cells in (["A title"], [], ["Item id", "Answer"], row):
            (book[name] if name in book else book.create_sheet(name)).append(cells)
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    table = read_columns(tmp_path / "a.xlsx", REQUIRED)
    assert table.select(ROW, *REQUIRED).rows() == [(4, "7", "Y"), (4, "8", "0.5")]


def test_an_optional_column_is_taken_in_any_spelling_if_it_is_there(tmp_path):
    path = saved(tmp_path, "a.csv", "id,Item ID,Answer,P(yes),Other Name\n1,2,3,4,5\n")
    table = read_columns(path, REQUIRED, ["p_yes", "absent"])
    assert table.drop(ROW).to_dicts() == [{"item_id": "2", "answer": "3", "p_yes": "4"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "no header row that names item_id, answer"),
        ("a.csv", "item_id,reply\n1,secret\n", "no header row"),
        ("a.csv", "item_id,answer,Answer\n", "two columns named answer"),
        ("a.csv", "1,|item_id|answer|secret|secret|\n", "columns 4 and 5 have the same name"),
        ("a.csv", "item_id,answer\n1,yes\n2,0,5\n", "row 3: it has more cells"),
        ("a.csv", 'item_id,answer\n1,"secret\n2,no\n', "never closed"),
        ("a.csv", "item_id,answer\n1,é\n".encode("latin-1"), "UTF-8"),
        ("a.jsonl", '{"item_id": 1}\n{"secret\n', "line 2 is not valid JSON"),
        ("a.jsonl", "[" * 100_000, "not valid JSON"),
        ("a.json", "[1, 2]", "one JSON object for each row"),
        ("a.csv.gz", "secret", "not packed with gzip"),
        ("a.csv.gz", gzip.compress(b"item_id,answer\n1,secret\n", mtime=0)[:-9], "cut short"),
        ("a.xlsx", "secret", "not a readable workbook"),
        ("a.parquet", "secret", "not a readable Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_file_and_the_cause_but_no_cell(tmp_path, name, content, cause):
    with pytest.raises(SupmimicError, match=cause) as refusal:
        read(saved(tmp_path, name, content))
    assert name in str(refusal.value)
    assert "secret" not in str(refusal.value).replace(str(tmp_path), "")


def test_a_workbook_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_TABLE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 20_000)
    with pytest.raises(SupmimicError, match="too large"):
        read(tmp_path / "a.xlsx")


@given(st.text())
def test_a_safe_cell_never_starts_a_formula(text):
    assert not safe_cell(text).lstrip().startswith(("=", "+", "-", "@"))


def test_a_safe_cell_reads_back_as_it_was(tmp_path):
    path = saved(tmp_path, "a.csv", f"item_id,answer\n{safe_cell('=1+1')},{safe_cell('plain')}\n")
    assert path.read_text().splitlines()[1] == "'=1+1,plain"
    assert read(path).row(0) == ("=1+1", "plain")
