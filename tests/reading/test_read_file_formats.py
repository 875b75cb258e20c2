"""Kinds of file, and what a workbook stores in one way and shows in another."""

import gzip
import zipfile
from datetime import date, datetime, time, timedelta
from itertools import combinations_with_replacement

import polars as pl
import pytest
from pyxlsbwriter import XlsbWriter

from data_engine.errors import DataError
from data_engine.helpers import read_file
from tests.reading.writers import grid, write_xlsx

CSV = "item,qty\nbolt,4\nnut,5\n"
ROWS = [("bolt", 4), ("nut", 5)]
TEXTS = {
    "csv": CSV,
    "txt": CSV.replace(",", "|"),
    "tsv": CSV.replace(",", "\t"),
    "json": '[{"item": "bolt", "qty": 4}, {"qty": 5, "item": "nut"}]',
    "jsonl": '{"item": "bolt", "qty": 4}\n\n{"item": "nut", "qty": 5}\n',
}


@pytest.fixture
def packed(tmp_path):
    def write(members):
        with zipfile.ZipFile(path := tmp_path / "drop.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path

    return write


@pytest.mark.parametrize("suffix", TEXTS)
def test_text_formats_are_read_plain_or_compressed(raw, suffix):
    data = TEXTS[suffix].encode("utf-16")
    for path in (raw(data, f"a.{suffix}"), raw(gzip.compress(data), f"a.{suffix}.GZ")):
        assert read_file(path).rows() == read_file(path, encoding="cp1252").rows() == ROWS


def test_json_keeps_its_values(raw):
    first = '{"id": 9007199254740993, "code": "12", "day": "2026-01-02", "x": 1, "tags": ["é"]}'
    frame = read_file(raw(f'[{first}, {{"id": 2, "x": "n/a", "late": true}}]', "a.json"))
    assert frame.rows() == [
        (9007199254740993, "12", date(2026, 1, 2), "1", '["é"]', None),
        (2, None, None, "n/a", None, True),
    ]
    assert read_file(raw("[]", "a.json"), columns={"id": int}).schema == {"id": pl.Int64}


def test_a_broken_line_of_json_is_a_bad_row(raw):
    path, taken = raw('{"a": 1}\n{"a": \n[2]\n{"a": 1, "a": 2}\n{"a": "x"}\n{"a": 3}\n', "a.jsonl"), []
    assert read_file(path, columns={"a": int}, max_rejects=4, on_reject=taken.append)["a"].to_list() == [1, 3]
    assert taken[0]["source_row"].to_list() == [2, 3, 4, 5]


def test_a_zips_data_files_are_stacked(packed, xlsx):
    members = {
        "b/south.xlsx": xlsx(grid("Qty,Item / 2.5,peg")).read_bytes(),
        "a.csv": CSV,
        "c.jsonl.gz": gzip.compress(b'{"item": "pin", "qty": 6}'),
        "README.txt": "Stock, by depot",
        "logo.png": "x",
        "__MACOSX/._a.csv": "\0",
    }
    assert read_file(packed(members)).to_dict(as_series=False) == {
        "item": ["bolt", "nut", "peg", "pin"],
        "qty": [4, 5, 2.5, 6],
        "source_member": ["a.csv", "a.csv", "b/south.xlsx", "c.jsonl.gz"],
    }


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"logo.png": "x"}, "no data file"),
        ({"a.csv": CSV, "b.csv": "name,age\nAnn,31\n"}, "drop.zip/b.csv: the columns are"),
        ({"a.csv": CSV, "b.csv": CSV + "x,1,2\ny,3\n"}, "drop.zip/b.csv, row 4"),
        ({"a.csv": b"a\n" * (17 << 20)}, "100 times the file's own size"),
        ({"a.csv.gz": gzip.compress(b"a\n" * (6 << 20)), "b.csv": b"a\n" * (11 << 20)}, "100 times"),
    ],
    ids=range(5),
)
def test_a_zip_that_cannot_be_one_table_says_why(packed, members, message):
    with pytest.raises(DataError, match=message):
        read_file(packed(members))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(b"a\n" * (17 << 20)), "100 times the file's own size"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-9], "truncated"),
        ("a.csv.gz", CSV, "not gzip"),
        ("a.xlsx.gz", "x", "cannot be read"),
        ("a.zip", CSV, "not a zip"),
        ("a.json", '{"a": 1}', "not a list of records"),
        ("a.json", '[{"a": 1}', "not valid JSON"),
        ("a.csv", "<!DOCTYPE html>\n<p>Sign in</p>", "web page"),
        ("a.xlsx", "<html></html>", "web page"),
        ("a.xls", "no table here", "not a workbook"),
    ],
    ids=range(10),
)
def test_a_file_that_is_not_what_it_is_called_says_so(raw, name, content, message):
    with pytest.raises(DataError, match=message):
        read_file(raw(content, name))


def test_delimited_text_called_xls_is_read(raw):
    assert read_file(raw(TEXTS["tsv"], "a.xls")).rows() == ROWS


def test_xlsb_is_read(tmp_path):
    rows = [["bolt", 4, 1.5, datetime(2026, 1, 2, 3, 4)], ["nut", 5, 2.25, datetime(2026, 1, 3)]]
    with XlsbWriter(str(path := tmp_path / "a.xlsb")) as writer:
        for name, hidden in (("Lists", True), ("North", False), ("South", False)):
            writer.add_sheet(name, hidden=hidden)
            writer.write_sheet([["item", "qty", "price", "at"], *rows, ["Total", 9, 3.75, None]])
    assert read_file(path, sheet="*").rows() == [(*row, name) for name in ("North", "South") for row in rows]


def test_a_file_that_splits_two_ways_needs_separator(raw):
    path = raw("a,b;c\nx,y;z\n")
    with pytest.raises(DataError, match=r'(?s)separator=";" gives.*separator="," gives'):
        read_file(path)
    assert read_file(path, separator=",").rows() == [("x", "y;z")]
    assert read_file(raw("item;price, net\nbolt;1,5\n")).rows() == [("bolt", 1.5)]
    assert read_file(raw("a~b\n1~2\n"), separator="~").rows() == [(1, 2)]


@pytest.mark.parametrize("separator", "\t|")
def test_a_point_that_could_group_thousands_needs_decimal_comma(raw, separator):
    content = "i,n\na,1.234\nb,900\n".replace(",", separator)
    with pytest.raises(DataError, match="decimal_comma"):
        read_file(raw(content))
    assert read_file(raw(f"{content}c{separator}0.125\n"))["n"][0] == 1.234


def test_a_formula_that_stores_a_placeholder_is_refused(xlsx):
    def formulas(*results):
        return lambda _, sheet: [
            sheet.write_formula(r, 1, "=A2*2", None, v) for r, v in enumerate(results, 1)
        ]

    rows = grid("a,b / 0 / 2")
    with pytest.raises(DataError, match=r"formula in B2 .* never calculated"):
        read_file(xlsx(rows, formulas(0, 0)))
    assert read_file(xlsx(rows, formulas(0, 4)))["b"].to_list() == [0, 4]
    titled = xlsx([["Stock"], [], *grid("a,b / 1,2")], lambda _, sheet: sheet.write("C1", "=TODAY()"))
    assert read_file(titled, header_row=3).height == 1
    with pytest.raises(DataError, match="formula in C1"):
        read_file(titled, header_row=3, cells={"day": "C1"})


@pytest.mark.parametrize("error", ["#NAME?", "#SPILL!", "#CALC!", "#NULL!", "#BLOCKED!"])
def test_every_error_cell_is_null_unless_its_column_is_declared(xlsx, tmp_path, error):
    with zipfile.ZipFile(xlsx([["id", "x"], [1, date(2026, 1, 2)], [2, "#REF!"]])) as old:
        parts = {name: old.read(name).replace(b"#REF!", error.encode()) for name in old.namelist()}
    with zipfile.ZipFile(path := tmp_path / "errors.xlsx", "w") as new:
        for name, content in parts.items():
            new.writestr(name, content)
    assert read_file(path)["x"].to_list() == [date(2026, 1, 2), None]
    with pytest.raises(DataError, match="is an error cell") as raised:
        read_file(path, columns={"x": pl.String})
    assert error in str(raised.value)


def formatted(values, code):
    return lambda book, sheet: sheet.write_column(1, 1, values, book.add_format({"num_format": code}))


@pytest.mark.parametrize(
    ("code", "shown"), [("000000", "000058"), (r"000\-000", "000-058"), ("0.00", "58"), ("#,##0", "58")]
)
def test_a_column_declared_text_has_the_zeros_of_its_format(xlsx, code, shown):
    path = xlsx(grid("id,code / 1 / 2"), formatted([58, 1.5], code))
    assert read_file(path, columns={"code": pl.String})["code"].to_list() == [shown, "1.5"]
    assert read_file(path)["code"].to_list() == [58, 1.5]


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize(
    ("days", "expected"),
    [
        ([0.25, 0], [time(6), time(0)]),
        ([0.25, -0.125], [timedelta(hours=6), timedelta(hours=-3)]),
        ([1, 1.5], [timedelta(hours=24), timedelta(hours=36)]),
    ],
)
def test_times_are_the_same_in_both_date_systems(xlsx, date_1904, days, expected):
    path = xlsx(grid("id,x / 1 / 2"), formatted(days, "hh:mm"), date_1904=date_1904)
    assert read_file(path)["x"].to_list() == expected


def test_a_date_before_the_workbooks_first_day_is_kept(xlsx):
    path = xlsx(grid("id,x / 1 / 2"), formatted([-1, 2], "yyyy-mm-dd"), date_1904=True)
    assert read_file(path)["x"].to_list() == [date(1903, 12, 31), date(1904, 1, 3)]


@pytest.mark.slow
def test_both_workbook_parsers_give_the_same_frame(tmp_path, monkeypatch):
    cells = [None, "", " ", "NA", "null", "x", "1.50", "007", "#N/A", True, 0, 2, 1.5, 1e300, 1 / 3]
    cells += [
        date(2026, 1, 2),
        datetime(2026, 1, 2, 3, 4, 5, 6000),
        time(9),
        timedelta(hours=30),
        "a_x000D_b",
    ]
    for pair in combinations_with_replacement(cells, 2):
        path, frames = write_xlsx(tmp_path / "a.xlsx", [["id", " x\n"], *enumerate(pair)]), []
        for threshold in (0, 1 << 30):
            monkeypatch.setattr("data_engine.reading.formats.xlsx.COLUMNAR_FROM", threshold)
            frames.append(read_file(path))
        assert (frames[0].schema, frames[0].rows()) == (frames[1].schema, frames[1].rows()), pair
