import csv
import io
import logging
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st
from msoffcrypto.format.ooxml import OOXMLFile
from odf import opendocument, table, text
from polars.testing import assert_frame_equal

from data_engine import Flow
from data_engine.errors import DataError
from data_engine.reading import read_file
from tests.reading.writers import FORMATS, grid, write_csv, write_xlsx

CLEAN = [["code", "amount", "day"], ["a", 1234.5, date(2026, 12, 31)], ["b", 7, date(2026, 1, 2)]]
EXPECTED = pl.DataFrame(
    {"code": ["a", "b"], "amount": [1234.5, 7.0], "day": [date(2026, 12, 31), date(2026, 1, 2)]}
)


def one_column(values):
    return [["id", "x"], *enumerate(values)]


def test_a_clean_file_gets_its_types(saved):
    assert_frame_equal(read_file(str(saved(CLEAN))), EXPECTED)


def test_late_text_keeps_every_value(saved):
    frame = read_file(saved(one_column([*range(1200), "A1200"])))
    assert frame["x"].to_list() == [*map(str, range(1200)), "A1200"]


def test_late_numbers_make_a_number_column(saved):
    frame = read_file(saved(one_column([None] * 1200 + [1.5, 2])))
    assert frame["x"].to_list() == [None] * 1200 + [1.5, 2.0]


def test_numbers_among_text_keep_all_their_digits(xlsx):
    frame = read_file(xlsx(one_column([1 / 3, 1e-12, True, date(2026, 1, 2), "1.50", "x"])))
    assert frame["x"].to_list() == ["0.3333333333333333", "1e-12", "true", "2026-01-02", "1.50", "x"]


@pytest.mark.parametrize(
    "values",
    [
        ["00042", "17"],
        ["12345678901234567890", "1"],
        ["+4915112345678"],
        ["2310009E13"],
        ["NA", "None", "null"],
        ["NA", "7"],
        [" padded ", "x"],
        ["nan", "inf"],
        ["$5", "€5"],
        ["1.2.10", "1.3.11"],
        ["192.168.100.200"],
        ["192.168.100.200", None, "10.100.200.250"],
        ["100.200.300", "100.200.301"],
        ["555 123 456", None],
        ["31/12/2026", "12/31/2026"],
        ["2026-02-30"],
        ['5" pipe', "two\nlines", "a,b"],
    ],
    ids=str,
)
def test_text_that_only_resembles_something_else_is_kept_exactly(saved, values):
    assert read_file(saved(one_column(values)))["x"].to_list() == values


def test_two_spellings_of_a_number_are_codes_in_text_cells(xlsx):
    assert read_file(xlsx(one_column(["4000.10", "4000.1"])))["x"].to_list() == ["4000.10", "4000.1"]


@pytest.mark.parametrize("between", [0, 100])
def test_two_spellings_of_a_number_in_a_csv_need_a_declared_type(raw, between):
    path = raw("x\n1.1\n" + "2.25\n" * between + "1.10\n")
    with pytest.raises(DataError, match=r'(?s)"1.10" could be the number 1.1,.*pl.Float64.*pl.String'):
        read_file(path)
    assert read_file(path, columns={"x": pl.Float64})["x"][-1] == 1.1
    assert read_file(path, columns={"x": pl.String})["x"][-1] == "1.10"


@pytest.mark.parametrize("other", ["NA", "null", True], ids=str)
def test_a_cell_that_is_no_number_is_not_lost_among_real_numbers(xlsx, other):
    assert read_file(xlsx(one_column([7, other])))["x"].to_list() == ["7", str(other).replace("True", "true")]


@pytest.mark.parametrize(
    "above",
    [
        [[], []],
        [["Claims"]],
        [["Claims, March; final"], [], []],
        [["Claims"], ["Printed:", date(2026, 4, 1)], []],
        [["Claims", None, date(2026, 4, 1)], []],
        [["Claims"], ["Region", "North"], ["Owner", "Ann"], []],
        [["Claims"], [date(2026, 4, 1)], []],
        [["Claims"], [], ["North"], ["Region:", "North"]],
        [["From", date(2026, 3, 1)], ["To", date(2026, 3, 31)], []],
        [[None, "Claims"]],
    ],
    ids=str,
)
def test_rows_above_the_header_are_skipped(saved, above):
    assert_frame_equal(read_file(saved(above + CLEAN)), EXPECTED)


def test_empty_rows_margins_and_padded_names_change_nothing(saved):
    rows = [[" code ", "amount\xa0", "day\n"], [], CLEAN[1], [" ", None, ""], CLEAN[2], []]
    assert_frame_equal(read_file(saved([[None, *row] for row in rows])), EXPECTED)


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ([[None, "x"], [0, 1.5], [1, 2.5]], ["column_1", "x"]),
        ([["a", "b", None], ["p", "q", "r"], ["s", "t", None]], ["a", "b", "column_3"]),
        ([[None, "a", "b"], ["p", "q", "r"], ["s", "t", "u"]], ["column_1", "a", "b"]),
        ([["Staff"], [], ["a", "b"], ["p", None], ["s", None]], ["a", "b"]),
        ([["Staff"], ["a", "b"], ["p", "q"], ["s", "t"]], ["a", "b"]),
        ([["Region:", "North"], ["a", "b"], ["p", 1], ["s", 2]], ["a", "b"]),
        ([["a", "b", "c"], [], ["p", "q", None], ["s", "t", 5]], ["a", "b", "c"]),
        (
            [["a", "b", None, None], ["p", 1, None, None], ["s", "t", "u", "v"]],
            ["a", "b", "column_3", "column_4"],
        ),
        ([["Sales"], [], ["region", 2025, 2026], ["n", 1, 2], ["s", 3, 4]], ["region", "2025", "2026"]),
        ([["Sales for March"], [], ["amount"], [1], [2]], ["amount"]),
        ([["name"], ["Ann"], ["Lee, Bob"]], ["name"]),
    ],
    ids=str,
)
def test_no_row_of_data_is_taken_for_a_title_or_header(saved, rows, names):
    frame = read_file(saved(rows))
    assert (frame.columns, frame.height) == (names, 2)


def test_a_total_row_is_left_out_and_reported(saved, caplog):
    caplog.set_level(logging.INFO, "data_engine")
    assert_frame_equal(read_file(saved([*CLEAN, [], ["Total", 1241.5]])), EXPECTED)
    assert "row 5: left out" in caplog.text
    assert [record.levelname for record in caplog.records] == ["INFO"]


def test_a_flow_logs_a_checked_total_as_information(raw, caplog):
    caplog.set_level(logging.INFO, "data_engine")
    path = raw("item,qty\nbolt,4\nnut,15\nTotal,19\n")
    assert Flow(group="Stock").watch(mode="manual", source=path).read().preview().height == 2
    assert [one.levelname for one in caplog.records if "as a total" in one.message] == ["INFO"]


@pytest.mark.parametrize(
    ("layout", "header_row", "first", "height"),
    [
        ("id,amount / 1,5 / 2,6 / 3,7 / / Summary,count,sum / all,3,18", 6, "Summary", 1),
        ("a,760 / b,754 / c,666 / / depot,boss,staff / East,Ann,4", 5, "depot", 1),
        ("ref / / pending / 101 / 102", 1, "ref", 3),
        (",owner,status / North,Ann,open / South,Bob,3", 1, "column_1", 2),
        (",name,amount / a,Ann,2000 / b,Bob,15", 1, "column_1", 2),
        ("name,team / Ann,A,x / Bob,B,5", 1, "name", 2),
        ("name,team / Ann,A,x / Bob,B,y", 1, "name", 2),
        ("amount / 1,late / 2,late", 1, "amount", 2),
        ("Name:,State / Ann,open / Bob,shut", 1, "Name:", 2),
        ("Report,March / / id,amount / 1,5", 3, "id", 1),
        ("Report,March,North / / id,name,amount / 1,a,5", 3, "id", 1),
        ("Claims report,,Printed by Ann / / id,name,state / a,x,open / b,y,shut", 3, "id", 2),
    ],
)
def test_a_header_in_doubt_needs_header_row(saved, layout, header_row, first, height):
    path = saved(grid(layout))
    with pytest.raises(
        DataError, match=rf"(?s)the header could be.*(header_row={header_row}\b|range=.A{header_row}:)"
    ):
        read_file(path)
    frame = read_file(path, header_row=header_row)
    assert (frame.columns[0], frame.height) == (first, height)


@pytest.mark.parametrize(
    "layout",
    [
        "name,team / Ann,A / Bob,B / Cy,C,moved,check / Di,D",
        "name,team / Ann,A / Bob,B / Cy,C,moved,check",
        "claim / A1,dup / A2 / A3",
        "claim / A1 / A2 / A3,dup",
    ],
)
def test_a_stray_wider_row_is_data(saved, layout):
    (name, *_), *rows = cells = grid(layout)
    assert read_file(saved(cells))[name].to_list() == [row[0] for row in rows]


@pytest.mark.parametrize("columns", [None, {"amount": pl.Int64}])
def test_a_repeated_header_loses_no_row(saved, columns):
    frame = read_file(
        saved(grid("Costs / id,amount / a,5 / b,6 / / Costs / ID,Amount / c,7")), columns=columns
    )
    assert frame.rows() == [("a", 5), ("b", 6), ("c", 7)]


def test_a_list_of_phrases_is_not_split_at_its_commas(raw):
    path = raw("name\nSmith, John\nDoe, Jane\n")
    with pytest.raises(DataError, match="header_row=1"):
        read_file(path)
    for options in ({"header_row": 1}, {"columns": {"name": str}}):
        assert read_file(path, **options)["name"].to_list() == ["Smith, John", "Doe, Jane"]
    assert read_file(path, header_row=2).to_dicts() == [{"Smith": "Doe", "John": "Jane"}]


@pytest.mark.parametrize("last", ["Total claims,,30.75", "Gesamtsumme,,30.75", "Claims total:,,30.75"])
def test_a_plain_total_is_left_out_unless_it_is_wanted(saved, last):
    path = saved(grid(f"id,unit,amount / a,EUR,10.5 / b,EUR,20.25 / {last}"))
    assert read_file(path)["amount"].to_list() == [10.5, 20.25]
    assert read_file(path, drop_total=False)["amount"].to_list() == [10.5, 20.25, 30.75]


def test_a_total_may_count_its_rows(saved):
    path = saved(grid("id,unit,state,amount / a,EUR,open,1 / b,EUR,shut,4 / Total,,2 claims,5"))
    assert read_file(path)["amount"].to_list() == [1, 4]


@pytest.mark.parametrize(
    ("layout", "kept", "dropped"),
    [
        ("id,amount / a,10.5 / b,20.25 / Total,31", 3, 2),
        ("id,amount / a,10.5 / b,20.25 / Total claims,31", 3, 2),
        ("id,unit,amount / a,EUR,1 / b,EUR,2 / Total,EUR,3", 3, 2),
        ("id,unit,amount / a,x,4 / b,x,5 / c,x,6 / Kokku,,15", 4, 3),
    ],
)
def test_a_total_in_doubt_needs_drop_total(saved, layout, kept, dropped):
    path = saved(grid(layout))
    with pytest.raises(
        DataError, match=rf"(?s)drop_total=True gives {dropped} rows.*drop_total=False gives {kept} rows"
    ):
        read_file(path)
    assert [read_file(path, drop_total=drop).height for drop in (False, True)] == [kept, dropped]


@pytest.mark.parametrize("drop_total", [None, True])
@pytest.mark.parametrize(
    "layout",
    [
        "n / 1 / 2 / 3",
        "id,n / a,1 / b,2 / c,3",
        "n,note / 1,a / 2,b / 3,",
        "name,n / Shell,1 / Total,9 / BP,3",
        "name,n / Shell,1 / Total Energies,9 / BP,3",
        "name,land / Shell,UK / BP,UK / Total,FR",
    ],
)
def test_ordinary_rows_are_no_total(saved, layout, drop_total):
    assert read_file(saved(grid(layout)), drop_total=drop_total).height == 3


def test_a_quoted_pair_in_a_comma_file_needs_decimal_comma(raw):
    path = raw('id,x\na,"1,2"\nb,5\n')
    with pytest.raises(DataError, match=r'(?s)"1,2" could be a number or a list.*decimal_comma'):
        read_file(path)
    assert read_file(path, decimal_comma=True)["x"].to_list() == [1.2, 5]
    assert read_file(path, decimal_comma=False)["x"].to_list() == ["1,2", "5"]


def test_section_numbers_do_not_settle_the_decimal_mark(raw):
    with pytest.raises(DataError, match=r'(?s)column "betrag".*decimal_comma'):
        read_file(raw("betrag;pos\n1.234;1.1\n2.500;1.2\n"))


def test_millions_in_a_semicolon_file_are_not_codes(raw):
    assert read_file(raw("sum;part\n1.234.567;100.200.300\n")).row(0) == (1234567, "100.200.300")


@pytest.mark.parametrize("values", [["$5", "€7"], ["5%", "7"], ["7", "5%"]], ids=str)
def test_declared_numbers_share_a_unit(saved, values):
    with pytest.raises(DataError, match=r"row 3, .* is not in the same unit"):
        read_file(saved(one_column(values)), columns={"x": pl.Float64})


def test_a_month_first_format_applies_to_dotted_dates(saved):
    path = saved([["a", "b"], ["03.04.2026", "03.04.2026"], ["2026-05-06", "31.12.2026"]])
    assert read_file(path, date_format="%m/%d/%Y").rows() == [
        (date(2026, 3, 4), date(2026, 4, 3)),
        (date(2026, 5, 6), date(2026, 12, 31)),
    ]


def test_a_serial_number_gets_advice_that_helps(saved):
    with pytest.raises(DataError, match="format the column as dates") as raised:
        read_file(saved(one_column([46024])), columns={"x": pl.Date})
    assert "date_format" not in str(raised.value)


def test_whole_numbers_saved_with_a_point_are_integers(raw):
    assert read_file(raw("id,price\n1001.0,10.00\n")).dtypes == [pl.Int64, pl.Float64]


def test_a_file_with_no_header_is_refused(saved):
    with pytest.raises(DataError, match=r"(?s)row 1: .*looks like data.*names="):
        read_file(saved(CLEAN[1:]))


def test_header_row_counts_as_excel_does(saved):
    path = saved([["a", "b", "c"], [], *CLEAN])
    assert_frame_equal(read_file(path, header_row=3), EXPECTED)
    for row in (2, 99):
        with pytest.raises(DataError, match=f"row {row}: the row is empty"):
            read_file(path, header_row=row)


def test_declared_names_find_the_header(saved):
    frame = read_file(saved([["Claims", "North", "March"], *CLEAN]), columns={"amount": pl.Float64})
    assert_frame_equal(frame, EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        "code;amount;day\na;1234,5;31.12.2026\nb;7;02.01.2026\n",
        "sep=;\ncode;amount;day\na;1.234,50;31.12.2026\nb;7,00;2.1.2026\n",
        "code;amount;day\na;1\xa0234,50 €;31.12.2026\nb;7 €;02.01.2026",
        "code\tamount\tday\na\t1234.5\t2026-12-31\nb\t7\t2026-01-02\n",
        "\ufeffcode,amount,day\r\na,1234.5,12/31/2026\r\nb,7,01/02/2026\r\n",
        "code,amount,day\ra,1234.5,31/12/26\rb,7,2/1/26\r",
        'code,amount,day\na,"1,234.50",31 Dec 2026\nb,7,2 January 2026\n',
        'code, amount, day\na, "$1,234.50", "Dec 31, 2026"\nb, $7, 02-Jan-26\n',
        "code|amount|day|\na|1'234.5|2026/12/31|\nb|7|2026/01/02|\n",
    ],
    ids=repr,
)
def test_dialects_read_as_the_clean_file(raw, content):
    assert_frame_equal(read_file(raw(content)), EXPECTED)


@pytest.mark.parametrize("last", [['"q"', "x\r\ny", 1], ["a\rb", "", 2]], ids=["quotes", "return"])
def test_long_files_read_like_short_ones(tmp_path, last):
    rows = [["a, b", "", 5]] * 5000
    frame = read_file(write_csv(tmp_path / "long.csv", [["Title"], ["p", "q", "r"], *rows, last]))
    assert frame.rows() == [("a, b", None, 5)] * 5000 + [tuple(cell or None for cell in last)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["(1,234.50)", "\u22123", "4.5-"], [-1234.5, -3, -4.5]),
        (["12.5%", "7 %"], [0.125, 0.07]),
        (["1.5E+3", "1e-7"], [1500, 1e-7]),
        (["TRUE", "false"], [True, False]),
        (["09:30", "1:05:09 PM"], [time(9, 30), time(13, 5, 9)]),
        (["31/12/2026 23:59", "01/02/2026"], [datetime(2026, 12, 31, 23, 59), datetime(2026, 2, 1)]),
        (["2026-01-02T03:00:00+01:00"], [datetime(2026, 1, 2, 2, tzinfo=UTC)]),
        (["31/12/65"], [date(1965, 12, 31)]),
        ([date(2026, 3, 4), "31.12.2026"], [date(2026, 3, 4), date(2026, 12, 31)]),
        ([2, "1,234.50"], [2, 1234.5]),
        (["0", "0.00", "1.50"], [0, 0, 1.5]),
    ],
    ids=str,
)
def test_values_typed_as_text_are_understood(saved, values, expected):
    assert read_file(saved(one_column(values)))["x"].to_list() == expected


@pytest.mark.parametrize("above", [[], [["Title"]]], ids=["tidy", "titled"])
def test_real_cells_keep_their_values_under_a_title(xlsx, above):
    rows = [
        (1.234, 1e22, time(9, 30), timedelta(hours=36), datetime(2026, 1, 2, 3, 4, 5), True),
        (1 / 3, 1e-12, time(0, 0), timedelta(minutes=5), datetime(2026, 1, 2), False),
    ]
    assert read_file(xlsx([*above, list("abcdef"), *rows]), decimal_comma=True).rows() == rows


def test_decimal_commas_apply_only_to_cells_typed_as_text(xlsx):
    assert read_file(xlsx(one_column([1.234, "1.234", "2,5"])))["x"].to_list() == [1.234, 1234, 2.5]


def test_ambiguous_dates_need_date_format(saved):
    path = saved(one_column(["01/01/2026", "03/04/2026", date(2026, 5, 6)]))
    with pytest.raises(DataError, match=r'(?s)row 3, column "x": "03/04/2026".*date_format="%d/%m/%Y"'):
        read_file(path)
    assert read_file(path, date_format="%d/%m/%Y")["x"][1:].to_list() == [date(2026, 4, 3), date(2026, 5, 6)]
    assert read_file(path, date_format="%m/%d/%Y")["x"][1] == date(2026, 3, 4)


def test_ambiguous_numbers_need_decimal_comma(raw):
    path = raw("id;x\n1;5\n2;1.234\n")
    with pytest.raises(DataError, match=r'(?s)row 3, column "x": "1.234".*decimal_comma'):
        read_file(path)
    assert read_file(path, decimal_comma=True)["x"].to_list() == [5, 1234]
    assert read_file(path, decimal_comma=False)["x"].to_list() == [5, 1.234]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y;x\n2,5;1.234\n", 1234),
        ("y,x\n2,1.234\n", 1.234),
        ('y,x\n2,"1,234"\n', 1234),
        ("x\n1,5\n2,5\n", 1.5),
    ],
)
def test_the_rest_of_the_file_settles_the_decimal_mark(raw, content, expected):
    assert read_file(raw(content))["x"][0] == expected


def test_declared_columns_are_found_whatever_their_case_and_spacing(saved):
    path = saved([["Claim  ID", "UNIT PRICE", "Paid", "Due", "other"], [7, 0.1 + 0.2, "yes", 20261231, "x"]])
    columns = {"claim_id": str, "UnitPrice": pl.Decimal(10, 2), "paid": pl.Boolean, "due": pl.Date}
    frame = read_file(path, columns=columns, date_format="%Y%m%d")
    assert frame.to_dicts() == [
        {"claim_id": "7", "UnitPrice": Decimal("0.30"), "paid": True, "due": date(2026, 12, 31), "other": "x"}
    ]


def test_a_bad_cell_is_named_as_the_person_sees_it(xlsx):
    path = xlsx([["Title"], [], ["id", "Amount"], [1, 5], [], [2, "n/a"]])
    with pytest.raises(DataError) as raised:
        read_file(path, columns={"amount": pl.Float64})
    assert str(raised.value) == (
        'March.xlsx, sheet "Docs", row 6, column "Amount": "n/a" is not a number.\n'
        "Correct the cell, or declare the column as pl.String."
    )


@pytest.mark.parametrize(
    ("good", "bad", "dtype"),
    [
        (1, 10.49, pl.Int64),
        (1, 300, pl.Int8),
        (1, 1.005, pl.Decimal(10, 2)),
        (1, "n/a", pl.Float64),
        (None, date(2026, 1, 2), pl.Float64),
        (date(2026, 1, 2), datetime(2026, 1, 2, 3, 4), pl.Date),
        (datetime(2026, 1, 2), "soon", pl.Datetime),
        (None, 46024, pl.Date),
        (True, 2, pl.Boolean),
        (time(9, 30), "late", pl.Time),
        ("a", "z", pl.Enum(["a"])),
    ],
    ids=str,
)
def test_a_value_is_never_bent_to_fit_its_declared_type(saved, good, bad, dtype):
    assert read_file(saved(one_column([good])), columns={"x": dtype})["x"].to_list() == [good]
    with pytest.raises(DataError, match=r'row 3, column "x": ".+" is not'):
        read_file(saved(one_column([good, bad])), columns={"x": dtype})


def test_error_cells_are_null_and_reported(saved, caplog):
    with caplog.at_level(logging.WARNING):
        frame = read_file(saved(one_column([1.5, "#DIV/0!", "#N/A"])))
    assert frame["x"].to_list() == [1.5, None, None]
    (message,) = caplog.messages
    assert 'row 3, column "x": #DIV/0! was read as null' in message
    assert "1 more" in message


def test_a_formula_that_was_never_calculated_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, "=A2*2"]):
        book.active.append(row)
    book.save(tmp_path / "made.xlsx")
    with pytest.raises(DataError, match="formula in B2 has no saved result"):
        read_file(tmp_path / "made.xlsx")


def test_duplicate_headers_follow_one_rule_in_every_format(saved, tmp_path):
    names, values = ["a", "a", "a_2", "A"], [1, 2, 3, 4]
    pq.write_table(pa.table([[value] for value in values], names=names), tmp_path / "a.parquet")
    for path in (saved([names, values]), tmp_path / "a.parquet"):
        assert read_file(path).to_dicts() == [{"a": 1, "a_3": 2, "a_2": 3, "A_4": 4}]


@pytest.mark.parametrize("above", [[], [["Title"], []]], ids=["tidy", "titled"])
def test_a_header_alone_gives_no_rows(saved, above):
    frame = read_file(saved([*above, ["a", "b"]]), columns={"b": pl.Date})
    assert (frame.schema, frame.height) == ({"a": pl.Null, "b": pl.Date}, 0)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "CSV"])
def test_brackets_in_a_name_are_not_a_pattern(tmp_path, suffix):
    buffer = io.BytesIO()
    getattr(EXPECTED, f"write_{suffix.lower().replace('xlsx', 'excel')}")(buffer)
    (path := tmp_path / f"Q1 [final].{suffix}").write_bytes(buffer.getvalue())
    assert_frame_equal(read_file(path), EXPECTED)


def test_parquet_keeps_its_types_and_empty_rows(tmp_path):
    frame = pl.DataFrame({"a": ["1", None], "b": [2.0, None]})
    frame.write_parquet(tmp_path / "a.parquet")
    assert_frame_equal(read_file(tmp_path / "a.parquet"), frame)
    assert read_file(tmp_path / "a.parquet", columns={"A": int})["A"].to_list() == [1, None]


def test_xls_is_read_from_its_first_visible_sheet(tmp_path):
    book = xlwt.Workbook()
    book.add_sheet("Lists").visibility = 1
    sheet = book.add_sheet("Docs")
    for r, row in enumerate([["Title"], *CLEAN]):
        for c, value in enumerate(row):
            sheet.write(r, c, value, xlwt.easyxf(num_format_str=FORMATS.get(type(value), "General")))
    book.save(tmp_path / "old.xls")
    assert_frame_equal(read_file(tmp_path / "old.xls"), EXPECTED)
    with pytest.raises(DataError, match='The sheets are "Lists", "Docs"'):
        read_file(tmp_path / "old.xls", sheet="Data")


@pytest.mark.parametrize("above", [[], [["Title"]]], ids=["tidy", "titled"])
def test_ods_is_read(tmp_path, above):
    sheet = table.Table(name="Docs")
    for values in [*above, [*CLEAN[0], "at"], *([*row, time(9, 30)] for row in CLEAN[1:])]:
        sheet.addElement(row := table.TableRow())
        for value in values:
            kind = {
                str: {"valuetype": "string"},
                date: {"valuetype": "date", "datevalue": value},
                time: {"valuetype": "time", "timevalue": "PT09H30M00S"},
            }.get(type(value), {"valuetype": "float", "value": value})
            row.addElement(cell := table.TableCell(**kind))
            cell.addElement(text.P(text=str(value)))
    book = opendocument.OpenDocumentSpreadsheet()
    book.spreadsheet.addElement(sheet)
    book.save(tmp_path / "open.ods")
    assert_frame_equal(read_file(tmp_path / "open.ods"), EXPECTED.with_columns(at=time(9, 30)))


def test_the_default_sheet_is_the_first_visible_one(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsm") as book:
        hidden, shown, _ = (book.add_worksheet(name) for name in ("Lists", "Docs", "Blank"))
        hidden.write_column(0, 0, ["hidden", 1])
        shown.write_column(0, 0, ["shown", 2])
        shown.activate()
        hidden.hide()
    assert read_file(path).to_dicts() == [{"shown": 2}]
    assert read_file(path, sheet="lists").to_dicts() == [{"hidden": 1}]
    with pytest.raises(DataError, match=r'no sheet "Data"\. The sheets are "Lists", "Docs", "Blank"'):
        read_file(path, sheet="Data")
    with pytest.raises(DataError, match=r'"Blank": the sheet is empty\. The sheets are "Lists"'):
        read_file(path, sheet="Blank")


def test_a_missing_column_is_reported_with_those_there_are(saved):
    with pytest.raises(DataError, match=r'no column "total"\. The columns are "code", "amount", "day"'):
        read_file(saved(CLEAN), columns={"total": pl.Float64})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", b"", "is empty"),
        ("a.csv", b"", "is empty"),
        ("a.csv", b"\xef\xbb\xbf\r\n", "are empty"),
        ("a.csv", "name\nZoë\n".encode("cp1252"), "not UTF-8"),
        ("a.csv", "name\nZoe\n".encode("utf-16-le"), "not UTF-8"),
        ("a.csv", b'a,b\n1,2\n3,"cut', "row 3: .*truncated"),
        ("a.csv", b"a,b,c\n1,2,3\n4,5", "row 3: .*truncated"),
        ("a.csv", b"a,b\nx,1\ny,1,234\nz,2\n", "row 3: the row has 3 values"),
        ("a.xls", b"<html><table></table></html>", "not a workbook"),
        ("a.parquet", b"PAR1 and no more", "truncated"),
        ("a.pdf", b"%PDF", r"one of \.xlsx"),
    ],
)
def test_an_unreadable_file_says_why(raw, name, content, message):
    with pytest.raises(DataError, match=f"^{name}.*(?s:.*){message}"):
        read_file(raw(content, name))


def test_a_truncated_workbook_says_so(xlsx, raw):
    with pytest.raises(DataError, match="truncated"):
        read_file(raw(xlsx(CLEAN).read_bytes()[:-200], "cut.xlsx"))


def test_a_zip_that_is_no_workbook_says_so(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("word/document.xml", "<a/>")
    with pytest.raises(DataError, match="not a workbook"):
        read_file(path)


def test_a_password_protected_workbook_says_so(xlsx, tmp_path):
    with xlsx(CLEAN).open("rb") as plain, (path := tmp_path / "secret.xlsx").open("wb") as secret:
        OOXMLFile(plain).encrypt("hunter2", secret)
    with pytest.raises(DataError, match="password-protected"):
        read_file(path)


def test_a_missing_file_says_so(tmp_path):
    with pytest.raises(DataError, match="no such file"):
        read_file(tmp_path / "gone.csv")


def test_another_encoding_can_be_named(raw):
    assert read_file(raw("name\nZoë\n".encode("cp1252")), encoding="cp1252").item() == "Zoë"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"header_row": 0}, ValueError),
        ({"range": "B9:A2"}, ValueError),
        ({"until": 3}, TypeError),
        ({"struck": "drop"}, ValueError),
        ({"locale": "xx_YY"}, ValueError),
        ({"max_rejects": "200%"}, ValueError),
        ({"aliases": {"undeclared": ["a"]}}, ValueError),
        ({"other_columns": "drop"}, ValueError),
        ({"layouts": [{"name": "a", "shet": "b"}]}, ValueError),
        ({"date_format": "dd/mm/yyyy"}, ValueError),
        ({"encoding": "klingon"}, ValueError),
        ({"header_row": (3, 2)}, ValueError),
        ({"header_row": True}, TypeError),
        ({"names": "a"}, TypeError),
        ({"names": ["a", "A"]}, ValueError),
        ({"cells": {"a": "2B"}}, ValueError),
        ({"cells": ["B2"]}, TypeError),
        ({"separator": ";;"}, ValueError),
        ({"separator": '"'}, ValueError),
        ({"max_rejects": -1}, ValueError),
        ({"max_rejects": None}, TypeError),
        ({"on_reject": []}, TypeError),
        ({"sheet": []}, TypeError),
        ({"sheet": 0}, TypeError),
        ({"decimal_comma": "yes"}, TypeError),
        ({"drop_total": "yes"}, TypeError),
        ({"columns": ["a"]}, TypeError),
        ({"columns": {"a": "number"}}, TypeError),
    ],
    ids=str,
)
def test_bad_arguments_are_not_blamed_on_the_file(raw, options, error):
    with pytest.raises(error) as raised:
        read_file(raw("a\n1\n"), **options)
    assert not isinstance(raised.value, DataError)


VALUES = [
    st.integers(-(10**14), 10**14),
    st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    st.booleans(),
    st.dates(date(1950, 1, 1), date(2100, 1, 1)),
    st.datetimes(datetime(1950, 1, 1), datetime(2100, 1, 1)).map(
        lambda at: at.replace(microsecond=0, second=1)
    ),
    st.text("ab é漢,;|\t\"'\n0.", max_size=8).map(lambda tail: f"x{tail}"),
    st.integers(0, 999).map("{:05}".format),
]


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(VALUES), min_size=1, max_size=5))
    rows = draw(st.lists(st.tuples(*(st.none() | kind for kind in kinds)), min_size=1, max_size=8))
    return ["id", *(f"c{i}" for i in range(len(kinds)))], [(i, *row) for i, row in enumerate(rows)]


def in_german(value):
    if isinstance(value, float):
        return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))
    return value.strftime("%d.%m.%Y") if type(value) is date else value


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(table=tables(), above=st.sampled_from([[], [["Report"], []]]))
def test_random_tables_read_back_equal(tmp_path_factory, table, above):
    folder, (names, rows) = tmp_path_factory.mktemp("random"), table
    lines = [*above, names, *rows]
    for path in (
        write_xlsx(folder / "a.xlsx", lines),
        write_csv(folder / "comma.csv", lines, lineterminator="\n"),
        write_csv(folder / "quoted.csv", lines, "utf-8-sig", quoting=csv.QUOTE_ALL),
        write_csv(folder / "tabs.tsv", lines, delimiter="\t"),
        write_csv(folder / "german.csv", [map(in_german, line) for line in lines], delimiter=";"),
    ):
        frame = read_file(path)
        assert (frame.columns, frame.rows()) == (names, rows), path.name
