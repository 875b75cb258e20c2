"""Bad rows: listed, left out, handed over and sent back."""

import random
from datetime import date

import openpyxl
import polars as pl
import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file, write_rejects
from data_engine.helpers.expectations import apply_expectations
from data_engine.reading.formats import delimited
from data_engine.reading.listener import REJECTS_SCHEMA, read_listener
from tests.reading.writers import grid, write_csv

TYPES = {"qty": pl.Int64, "day": pl.Date}
BAD = grid(
    "item,qty,day / a,1,2026-01-02 / b,n/a,soon / c,2.5,2026-01-03 / d,#REF!,2026-01-04 / e,5,2026-01-05"
)


class Recorder:
    def __init__(self):
        self.events = []
        self.before_read = self.after_read = self.events.append


@pytest.fixture
def events():
    token = read_listener.set(recorder := Recorder())
    yield recorder.events
    read_listener.reset(token)


def test_an_error_lists_every_bad_cell(saved):
    with pytest.raises(DataError) as raised:
        read_file(saved(BAD), columns=TYPES, max_rejects=2)
    summary, *lines = str(raised.value).splitlines()
    assert summary.endswith("has 3 bad rows, and max_rejects is 2.")
    assert [line.partition(", row ")[2] for line in lines[:4]] == [
        '3, column "qty": "n/a" is not a number.',
        '3, column "day": "soon" is not a date.',
        '4, column "qty": "2.5" is not a whole number that fits Int64.',
        '5, column "qty": "#REF!" is an error cell.',
    ]
    assert "max_rejects=3" in lines[-1]


def test_the_list_stops_at_twenty(saved):
    with pytest.raises(DataError, match=r"(?s)has 50 bad rows.*row 22,[^\n]*\nAnd 30 more\."):
        read_file(saved([["id", "qty"], [0, 1], *([i, "x"] for i in range(50))]), columns={"qty": int})


def test_good_rows_load_and_bad_ones_are_handed_over(saved, events):
    taken = []
    frame = read_file(path := saved(BAD), columns=TYPES, max_rejects=3, on_reject=taken.append)
    assert frame.rows() == [("a", 1, date(2026, 1, 2)), ("e", 5, date(2026, 1, 5))]
    [rejects] = taken
    assert (rejects.schema, rejects["source_row"].to_list()) == (REJECTS_SCHEMA, [3, 4, 5])
    reason = 'the value is not a number; "soon" in "day" is not a date'
    sheet = "Docs" if path.suffix == ".xlsx" else None
    assert rejects.row(0) == (path.name, sheet, 3, "qty", "n/a", reason, "b,n/a,soon")
    assert events[1].rejects.is_empty()


def test_rejects_that_nobody_takes_are_logged(saved, caplog):
    read_file(saved(BAD), columns=TYPES, max_rejects=3)
    assert "left out 3 bad rows" in caplog.text
    assert '"#REF!" is an error cell' in caplog.text


def test_a_listener_hears_of_the_file_its_rows_and_its_rejects(book, events, monkeypatch):
    path = book(A=BAD, B=[["Title"], BAD[0], ["#N/A", 7, date(2026, 1, 6)]])
    monkeypatch.chdir(path.parent)
    frame = read_file(path.name, sheet="*", columns=TYPES, max_rejects=3)
    announced, reading = events
    assert announced == reading.path == path
    assert reading.frame is frame
    assert reading.origin().to_dict(as_series=False) == {"source_sheet": list("AAB"), "source_row": [2, 6, 3]}
    assert (reading.rejects.height, reading.error_cells) == (3, 1)


def test_a_listener_hears_of_a_file_that_is_missing(tmp_path, events):
    with pytest.raises(DataError):
        read_file(tmp_path / "gone.csv")
    assert events == [tmp_path / "gone.csv"]


def test_ragged_rows_and_misfits_share_one_list_in_the_files_order(raw):
    with pytest.raises(DataError, match=r"(?s)2 bad rows.*row 3, column.*row 4: the row has"):
        read_file(raw("i,q\na,1\nb,x\nc,1,2\nd,3\n"), columns={"q": int})


def test_max_rejects_counts_over_all_sheets(book):
    with pytest.raises(DataError, match="6 bad rows"):
        read_file(book(A=BAD, B=BAD), sheet="*", columns=TYPES, max_rejects=5)


@pytest.mark.parametrize(
    ("values", "dtype", "option"),
    [
        (["03/04/2026", "n/a"], pl.Date, "date_format"),
        (["03/04/2026", "13/01/2026", "01/13/2026", "01/14/2026"], pl.Date, "date_format"),
        (["1.234", "1,5", "2.5", "3.5"], pl.Float64, "decimal_comma"),
    ],
)
def test_a_bad_cell_does_not_settle_how_the_others_are_read(raw, values, dtype, option):
    path = raw("id;x\n" + "".join(f"{i};{value}\n" for i, value in enumerate(values)))
    with pytest.raises(DataError, match=option):
        read_file(path, columns={"x": dtype}, max_rejects=9)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("i,d,q,p\na,East,4,1.5\nb,5,2.5\nc,West,6,3.5\n", "b,5,2.5"),
        ("i,q,p\na,4,1.5\nb,2.5\nc,6,3.5\n", "b,2.5"),
        ("i,q,f,n\na,9,5,\nb,1,200,,\nc,7,5,\n", "b,1,200,,"),
        ("i,q\na,9\nb,1,200\nc,7\n", "b,1,200"),
        ("i,q,f\na,9,5,\nb,1,\nc,7,5,\n", "b,1,"),
        ('i,q,f\n"a",9,5\n"b, c",1\n"d",7,5\n', '"b, c",1'),
        ("i,q,n\na,9,x\nb,late\nc,7\nd,8\n", "b,late"),
    ],
)
def test_a_ragged_row_is_a_bad_row(raw, content, line):
    with pytest.raises(DataError, match="row 3: the row has"):
        read_file(path := raw(content))
    taken = []
    frame = read_file(path, max_rejects=1, on_reject=taken.append)
    assert (frame["q"].dtype, frame.height) == (pl.Int64, content.count("\n") - 2)
    assert taken[0].select("source_row", "column", "row").rows() == [(3, None, line)]


@pytest.mark.parametrize(
    "content",
    ["i,q,n\na,1\nb,2,x\nc,4\n", "i,q,n\na,1,,\nb,2,x,\nc,4,,\n", "i,q,n,\na,1,\nb,2,x\nc,4,\n"],
    ids=["drops empty ends", "ends rows with a separator", "ends the header with one"],
)
def test_a_writers_habit_makes_no_row_ragged(raw, content):
    assert read_file(raw(content)).rows() == [("a", 1, None), ("b", 2, "x"), ("c", 4, None)]


@pytest.mark.parametrize("ending", ["\r\n", *(pytest.param(end, marks=pytest.mark.slow) for end in "\n\r")])
def test_blocks_give_what_the_standard_library_reads(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(delimited, "BLOCK", 1000)
    rng, texts = random.Random(1), ["x", "x", "", '5" pipe', "a,b", "two\nlines", "x\n" * 99, "\ufeffy"]
    rows = [
        [f"r{i}", *rng.choices(texts[: 3 + i // 60], k=rng.choice([2] * 30 + [1, 3]))] for i in range(400)
    ]
    lines = [",".join(f'"{cell}"' if "," in cell or "\n" in cell else cell for cell in row) for row in rows]
    (path := tmp_path / "a.csv").write_bytes(ending.join(["a,b,c", *lines]).encode())
    frame = read_file(path, max_rejects=99, origin=True, on_reject=len).drop("source_sheet")
    expected = [(*(cell or None for cell in row), i) for i, row in enumerate(rows, 2) if len(row) == 3]
    assert frame.rows() == expected


def test_the_workbook_to_send_back_keeps_the_senders_text(tmp_path):
    texts, taken = ["=1+1", "+A1", "https://example.com", "007x", "x" * 40_000], []
    path = write_csv(tmp_path / "a.csv", [["qty", "id"], [1, 0], *([text, 1] for text in texts)])
    read_file(path, columns={"qty": int}, max_rejects=5, on_reject=taken.append)
    sheet = openpyxl.load_workbook(write_rejects(tmp_path / "back.xlsx", taken[0]))["Rejects"]
    assert [(cell.value, cell.data_type) for cell in sheet["E"][1:5]] == [(text, "s") for text in texts[:4]]
    assert (sheet["C2"].value, sheet["E6"].value[-4:]) == (3, "x...")


FRAME = pl.DataFrame({"id": [1, 2, 2, 3, None], "who": ["a", "b", "c", None, "e"]})
ORIGIN = pl.DataFrame({"source_sheet": list("AAABB"), "source_row": [4, 5, 7, 2, 3]})


def expect(frame=FRAME, **given):
    rules = {"columns": {}, "not_null": ["who"], "unique": [("id",)]}
    return apply_expectations(
        frame, **rules | {"max_rejects": 0, "source_file": "a.xlsx", "origin": None} | given
    )


@pytest.mark.parametrize("given", [{"origin": ORIGIN}, {"frame": FRAME.hstack(ORIGIN)}], ids=list)
def test_expect_numbers_rows_as_excel_does(given):
    with pytest.raises(DataError) as raised:
        expect(**given)
    assert str(raised.value).splitlines() == [
        'Column "who" is empty in 1 row (sheet "B", row 2).',
        'Column "id" has repeated values in 2 rows (sheet "A", rows 5, 7).',
    ]


def test_expect_says_when_a_number_is_only_the_frames():
    with pytest.raises(DataError, match=r"\(row 4 of the frame, not of the file\)"):
        expect()
    assert expect(max_rejects=3)[1]["source_row"].to_list() == [None] * 3


def test_expect_sets_aside_up_to_max_rejects():
    good, rejects, kept = expect(max_rejects=3, origin=ORIGIN)
    assert (good["who"].to_list(), kept.to_list()) == (["a", "e"], [True, False, False, False, True])
    assert rejects.row(0) == ("a.xlsx", "A", 5, "id", "2", 'another row has the same "id"', "2,b")
    with pytest.raises(DataError, match="3 bad rows, and max_rejects is 2"):
        expect(max_rejects=2)


@pytest.mark.parametrize(
    ("columns", "message"), [({"id": pl.String}, "is Int64, not"), ({"x": None}, "no column")]
)
def test_expect_cannot_set_a_wrong_column_aside(columns, message):
    with pytest.raises(DataError, match=message):
        expect(columns=columns, max_rejects=9)
