"""Totals, notes, second tables, tall headers, merged cells and sheets."""

from datetime import date, timedelta

import polars as pl
import pytest
import xlwt
from odf import opendocument, table, text

from data_engine.errors import DataError
from data_engine.helpers import read_file
from tests.reading.writers import grid

STOCK = "item,qty / bolt,4 / nut,5 / pin,6"
ROWS = [("bolt", 4), ("nut", 5), ("pin", 6)]
COVER = [["Stock report"], [], ["Branch:", "North"]]


@pytest.mark.parametrize(
    ("layout", "amounts"),
    [
        ("g,i,n / A,x,10 / A,y,20 / A Total,,30 / B,x,5 / B,y,7 / B Total,,12", [10, 20, 5, 7]),
        ("g,i,n / A,x,10 / A,y,20 / A,Total,30 / B,x,5 / B,y,7 / B,Total,12 / Total,,42", None),
        ("i,n / x,11 / y,23 / Subtotal 1,34 / z,5 / Subtotal 2,5 / Grand Total,39", [11, 23, 5]),
        ("g,i,n / Total,,42 / A Total,,30 / A,x,10 / A,y,20 / B Total,,12 / B,x,5 / B,y,7", [10, 20, 5, 7]),
        ("g,i,n / A,x,10 / A,y,21 / ,,31 / B,x,5 / B,y,7 / ,,12 / Total,,43", [10, 21, 5, 7]),
        ("i,price,n / x,2.5,10 / y,3.5,-4 / z,3,9 / Total,3,15", [10, -4, 9]),
        ("id,day,n / 1,2026-01-02,10 / 2,2026-01-03,25 / Total,,35 / Printed by,Ann", [10, 25]),
        ("v,po,n / Shell,A,100 / Total Energies,B,100 / BP,C,5 / Total,,205", [100, 100, 5]),
        (
            "r,g,i,n / N,A,x,1 / N,A,y,2 / N,A Total,,3 / N,B,x,4 / N,B,y,7 / N,B Total,,11 / N Total,,,14 / "
            "S,C,x,8 / S,C,y,9 / S,C Total,,17 / S Total,,,17 / Grand Total,,,31",
            [1, 2, 4, 7, 8, 9],
        ),
    ],
)
def test_plain_totals_are_left_out_at_any_level(saved, layout, amounts):
    path = saved(grid(layout))
    if amounts is None:  # Rows as full as the others could be data.
        with pytest.raises(DataError, match="drop_total"):
            read_file(path)
    else:
        assert read_file(path)["n"].to_list() == amounts
    assert read_file(path, drop_total=True)["n"].to_list() == (amounts or [10, 20, 5, 7])
    assert read_file(path, drop_total=False, drop_extras=False).height > len(amounts or "1234")


@pytest.mark.parametrize(
    ("layout", "amounts"),
    [
        ("i,n / x,4 / y,5 / z,6 / 合計,15", [4, 5, 6]),
        ("i,n / x,11 / y,23 / Razem A,34 / z,5 / w,8 / Razem B,13 / Ogółem,47", [11, 23, 5, 8]),
        ("g,i,n / A,x,10 / A,y,21 / Yhteensä A,,31 / B,x,5 / B,y,7 / Yhteensä B,,12", [10, 21, 5, 7]),
        ("v,po,n / Shell,A,60 / BP,B,40 / Total Energies,,100", [60, 40]),
    ],
)
def test_a_total_in_any_language_is_neither_kept_nor_dropped_unasked(saved, layout, amounts):
    path = saved(grid(layout))
    with pytest.raises(DataError, match=r"(?s)drop_total=True gives.*drop_total=False gives"):
        read_file(path)
    assert read_file(path, drop_total=True)["n"].to_list() == amounts


@pytest.mark.parametrize(
    ("layout", "row"),
    [
        (f"{STOCK} / Total,99", 5),
        (f"{STOCK} / Total,14", 5),
        (f"{STOCK} / Ogółem,99", 5),
        ("i,count,n / x,1,50.5 / y,1,20 / Total,2,999.99", 4),
        ("g,i,n / A,x,10 / A,y,20 / A Total,,35 / B,x,5 / B,y,7 / B Total,,12", 4),
        ("g,i,n / A,x,10 / A,y,20 / A Total,,30 / B,x,5 / B,y,7 / B Total,,12 / Total,,50", 8),
        ("g,i,n / A,x,1 / A,y,4 / Razem,,5 / B,x,5 / B,y,7 / Razem,,19 / C,x,2 / C,y,9 / Razem,,11", 7),
    ],
)
def test_a_total_that_does_not_add_up_fails_the_file(saved, layout, row):
    with pytest.raises(DataError, match=f"row {row}: .* do not add up"):
        read_file(saved(grid(layout)), drop_total=True)


@pytest.mark.parametrize(
    "layout", ["i,u,n / x,a,4 / y,a,5O / z,a,6 / Total,,60", "i,u,n / x,a,p / y,a,q / z,a,r / Total,,3"]
)
@pytest.mark.parametrize("options", [{}, {"drop_total": True}, {"totals": "Total"}], ids=str)
def test_a_total_that_cannot_be_checked_is_left_out_only_by_skip(saved, layout, options):
    with pytest.raises(DataError, match=r"row 5: .* (cannot|can) be checked"):
        read_file(path := saved(grid(layout)), **options)
    assert read_file(path, skip="Total").height == 3


def test_a_total_of_hours_is_left_out(xlsx):
    rows = [
        ["who", "hours"],
        *([name, timedelta(hours=n)] for name, n in (("a", 5), ("b", 26), ("Total", 31))),
    ]
    assert read_file(xlsx(rows))["who"].to_list() == ["a", "b"]


@pytest.mark.parametrize(
    "layout",
    [
        "i,u,n / Bolts / a,x,5 / / Nuts / b,x,7",
        "i,u,n / Bolts / a,x,5 / Subtotal,,5 / Nuts / b,x,7 / Subtotal,,7",
    ],
)
def test_section_titles_need_drop_extras(saved, layout):
    with pytest.raises(DataError, match="drop_extras=True"):
        read_file(path := saved(grid(layout)))
    assert read_file(path, drop_extras=True)["n"].to_list() == [5, 7]


def test_the_word_total_in_rows_of_data_is_data(saved):
    rows = [[f"c{i}", ("Total", "Partial", "Total Energies")[i % 3], i % 7] for i in range(601)]
    assert read_file(saved([["claim", "loss", "n"], *rows])).height == 601


def test_chance_sums_in_a_long_table_are_data(saved):
    rows = [[f"item {i % 7}", None if i % 3 == 2 else "x", (1, 2, 3, 2, 2)[i % 5]] for i in range(400)]
    assert read_file(saved([["i", "note", "n"], *rows]), drop_total=True).height == 400


@pytest.mark.parametrize(
    "below",
    [
        "/ Counted on Monday",
        "/ Notes / Prices are before tax",
        "/ Printed:,2026-04-01",
        "/ ,* provisional",
    ],
)
def test_notes_are_left_out_below_a_total_or_on_request(saved, below, caplog):
    assert read_file(saved(grid(f"{STOCK} / Total,15 / {below}"))).rows() == ROWS
    assert "as a note" in caplog.text
    with pytest.raises(DataError, match="drop_extras=True gives 3 rows"):
        read_file(path := saved(grid(f"{STOCK} / {below}")))
    assert read_file(path, drop_extras=True).rows() == ROWS
    assert read_file(path, drop_extras=False).height > 3


@pytest.mark.parametrize("below", ["/ peg", "Counted on Monday"])
def test_a_last_row_that_could_be_a_note_needs_drop_extras(saved, below):
    path = saved(grid(f"{STOCK} / {below}"))
    with pytest.raises(DataError, match=r"(?s)could be data, or a note.*drop_extras=True"):
        read_file(path)
    assert read_file(path, drop_extras=True).rows() == ROWS
    assert read_file(path, drop_extras=False).height == 4


@pytest.mark.parametrize("below", ["peg", "peg,n/a", "/ peg,7", "Total Energies,3 / clip,9 / peg"])
def test_a_last_row_like_the_others_is_data(saved, below):
    assert read_file(saved(grid(f"{STOCK} / {below}")), drop_extras=True).row(-1)[0] == "peg"


@pytest.mark.parametrize("second", ["depot,staff / East,4 / West,7", "Staff / depot,staff / East,4 / West,7"])
@pytest.mark.parametrize("height", [3, 80])
def test_a_second_table_is_never_read_as_rows_of_the_first(saved, second, height):
    rows = grid(f"item,qty{' / bolt,4' * height} / / {second}")
    path = saved(rows)
    for options in ({}, {"drop_extras": True}, {"header_row": 1}):
        with pytest.raises(DataError, match=rf'(?s)second table.*range="A{len(rows) - 2}:B"'):
            read_file(path, **options)
    assert read_file(path, until="empty_row").rows() == [("bolt", 4)] * height
    assert read_file(path, header_row=len(rows) - 2).rows() == [("East", 4), ("West", 7)]


def test_a_bad_row_after_an_empty_one_does_not_end_a_chosen_table(saved):
    path = saved(grid(f"{STOCK} / / peg,lost / clip,8"))
    with pytest.raises(DataError, match="could be data"):
        read_file(path, header_row=1)
    assert read_file(path, header_row=1, drop_extras=False).height == 5


@pytest.mark.parametrize(
    ("layout", "side"),
    [
        ("item,qty,,depot,staff / bolt,4,,East,2 / nut,5 / pin,6", "D1:E"),
        ("item,qty,,depot,staff / bolt,4,,East,2 / nut,5 / pin,6,,West,3", "D1:E"),
        ("item,qty,,depot,staff / bolt,4,,East,2 / nut,5,,West,3 / pin,6,,Hull,9", "D1:E"),
        ("item,qty / bolt,4,,depot,staff / nut,5,,East,2 / pin,6", "D2:E"),
    ],
)
@pytest.mark.parametrize("drop_extras", [None, True])
def test_a_table_beside_the_first_is_neither_joined_nor_dropped(saved, layout, side, drop_extras):
    with pytest.raises(DataError, match=f'range="{side}"'):
        read_file(path := saved(grid(layout)), drop_extras=drop_extras)
    assert read_file(path, range="A1:B").rows() == ROWS
    assert read_file(path, range=side).row(0) == ("East", 2)


@pytest.mark.parametrize("drop_extras", [None, True])
@pytest.mark.parametrize("second", ["/ South / item,qty", "South / item,qty", "item,2026", "/ item,qyt"])
def test_a_header_that_has_a_new_title_or_a_changed_cell_starts_another_table(saved, second, drop_extras):
    path = saved(grid(f"North / item,qty / bolt,4 / nut,5 / {second} / pin,6"))
    with pytest.raises(DataError, match="of a second table"):
        read_file(path, drop_extras=drop_extras)


def test_tables_with_one_header_are_stacked_if_their_titles_are_skipped(saved):
    path = saved(grid("North / item,qty / bolt,4 / nut,5 / / South / item,qty / pin,6"))
    assert read_file(path, skip="South").rows() == ROWS


@pytest.mark.parametrize("drop_extras", [None, True])
@pytest.mark.parametrize("header", ["i,n", "i,n,m"])
def test_section_titles_with_no_empty_rows_are_left_out_only_by_name(saved, header, drop_extras):
    more = ",1" * (header.count(",") - 1)
    path = saved(grid(f"{header} / Bolts / a,5{more} / b,9{more} / Nuts / c,7{more}"))
    with pytest.raises(DataError, match=r'(?s)section title.*skip=\["Bolts", "Nuts"\] gives 3 rows'):
        read_file(path, drop_extras=drop_extras)


def test_a_figure_below_the_total_is_never_dropped_unasked(saved):
    path = saved(grid("i,u,n / a,x,5 / b,x,7 / Total,,12 / Average,,6"))
    with pytest.raises(DataError, match='until="Average" gives 2 rows'):
        read_file(path, drop_extras=True, drop_total=True)


@pytest.mark.parametrize("options", [{}, {"header_row": 1}, {"columns": {"qty": int}}], ids=str)
def test_a_row_of_units_is_joined_or_left_out_on_request(saved, options):
    path = saved(grid("item,qty / ,pcs / bolt,4 / nut,5 / pin,6"))
    with pytest.raises(DataError, match="drop_extras=True gives 3 rows"):
        read_file(path, **options)
    assert read_file(path, drop_extras=True, **options).rows() == ROWS
    assert read_file(path, header_row=(1, 2)).columns == ["item", "qty pcs"]


@pytest.mark.parametrize("upper", ["Depot,Sales,Sales,Cost,Cost", "Depot,Sales,,Cost,", ",Sales,,Cost,"])
def test_a_header_of_two_rows_is_joined_on_request(saved, upper):
    lower = "Depot" if upper[0] == "," else ""
    path = saved(grid(f"{upper} / {lower},Units,Value,Units,Value / East,4,40.5,3,9 / West,7,70.5,2,8"))
    with pytest.raises(DataError, match=r"header_row=\(1, 2\)"):
        read_file(path)
    frame = read_file(path, header_row=(1, 2))
    assert frame.columns == ["Depot", "Sales Units", "Sales Value", "Cost Units", "Cost Value"]
    assert frame.row(1) == ("West", 7, 70.5, 2, 8)


def test_a_title_as_wide_as_the_upper_half_of_a_header_is_no_header(saved):
    with pytest.raises(DataError, match=r"header_row=\(3, 4\) gives 2 rows"):
        read_file(saved(grid("Branch,North / / item,Sales / ,units,fee / pin,453 / nut,479,8")))


def test_a_merged_header_covers_only_its_own_columns(xlsx):
    def merge(_, sheet):
        sheet.merge_range("A1:A2", "Depot")
        sheet.merge_range("B1:C1", "Sales")

    path = xlsx(grid(" / ,Units,Value,Note / East,4,40.5,x"), merge)
    assert read_file(path, header_row=(1, 2)).columns == ["Depot", "Sales Units", "Sales Value", "Note"]


@pytest.mark.parametrize("above", ["", "Payments / / "])
@pytest.mark.parametrize("height", [1, 3])
def test_a_file_with_no_header_needs_names(saved, above, height):
    path = saved(grid(above + " / ".join(["14 Mar 26,Corner shop,12.4"] * height)))
    with pytest.raises(DataError, match="names="):
        read_file(path)
    frame = read_file(path, names=["day", "shop", "sum"])
    assert frame.to_dicts() == [{"day": date(2026, 3, 14), "shop": "Corner shop", "sum": 12.4}] * height
    with pytest.raises(DataError):
        read_file(path, names=["day", "shop"])


def test_more_names_than_a_text_file_has_values_are_refused(raw):
    with pytest.raises(DataError, match="as many values as the 3 names"):
        read_file(raw("1,2\n3,4\n"), names=["a", "b", "c"])


def test_names_replace_the_header_in_header_row(saved):
    assert read_file(saved(grid(STOCK)), header_row=1, names=["a", "b"]).row(0, named=True) == {
        "a": "bolt",
        "b": 4,
    }


def test_every_cell_of_a_merged_range_has_its_value_and_a_total_counts_it_once(xlsx):
    def merge(_, sheet):
        for area, value in {
            "A1:D1": "Stock",
            "A3:A4": "A",
            "D3:D4": 7,
            "B5:C5": "x",
            "A6:C6": "Total",
        }.items():
            sheet.merge_range(area, value)
        sheet.merge_range("A8:D8", "Counted on Monday")

    frame = read_file(xlsx(grid(" / g,i,j,n / ,a,b / ,c,d / B,,,5 / ,,,12"), merge))
    assert frame.rows() == [("A", "a", "b", 7), ("A", "c", "d", 7), ("B", "x", "x", 5)]


def test_merged_cells_are_filled_in_xls_and_ods(tmp_path):
    old, sheet = xlwt.Workbook(), table.Table(name="Docs")
    page = old.add_sheet("Docs")
    page.write_merge(1, 2, 0, 0, "A")
    for r, values in enumerate([["g", "i"], ["A", "x"], [None, "y"]]):
        sheet.addElement(row := table.TableRow())
        for c, value in enumerate(values):
            if value is None:
                row.addElement(table.CoveredTableCell())
                continue
            row.addElement(cell := table.TableCell(valuetype="string", numberrowsspanned=1 + (value == "A")))
            cell.addElement(text.P(text=value))
            if value != "A":
                page.write(r, c, value)
    old.save(tmp_path / "a.xls")
    (document := opendocument.OpenDocumentSpreadsheet()).spreadsheet.addElement(sheet)
    document.save(tmp_path / "a.ods")
    for name in ("a.xls", "a.ods"):
        assert read_file(tmp_path / name).rows() == [("A", "x"), ("A", "y")]


@pytest.mark.parametrize(
    "cover", [[], [["Exported on Monday"]], COVER, [["Stock report"], ["North branch"]]], ids=str
)
def test_a_cover_sheet_is_passed_over(book, cover):
    assert read_file(book(Cover=cover, Stock=grid(STOCK))).rows() == ROWS


def test_a_first_sheet_that_could_be_a_cover_needs_sheet_or_columns(book):
    path = book(About=grid("Branch,North / Owner,Ann"), Stock=grid(STOCK))
    with pytest.raises(DataError, match=r'(?s)sheet="Stock" gives.*sheet="About" gives'):
        read_file(path)
    assert read_file(path, columns={"qty": int}).rows() == ROWS


@pytest.mark.parametrize("height", [3, 6000])
def test_the_table_on_several_sheets_needs_sheet(book, height):
    other = [["Title"], [], ["ITEM", "Qty"], *[["peg", 1]] * height]
    with pytest.raises(DataError, match=r'(?s)"North", "South" have the same header.*sheet="\*"'):
        read_file(book(North=grid(STOCK), South=other))
    assert read_file(book(North=grid(STOCK), Staff=[["name", "age"], *other[3:]])).rows() == ROWS
    assert read_file(book(Cover=COVER, South=other)).height == height


def test_sheets_are_stacked_by_name_with_one_type_for_each_column(book):
    path = book(
        Cover=COVER,
        Q1=[["code", "qty"], ["1.50", 4]],
        Q2=[["Title"], [], ["QTY", "Code", "why"], [2.5, "007", "late"]],
        Staff=grid("name,age,town / Ann,31,Hull"),
    )
    expected = [("1.50", 4.0, "Q1", None), ("007", 2.5, "Q2", "late")]
    for sheet in ("*", "q?", ["Q1", "Q2"]):
        assert read_file(path, sheet=sheet).select("code", "qty", "source_sheet", "why").rows() == expected
    assert read_file(path, sheet=["Q1"]).columns == ["code", "qty", "source_sheet"]
    for sheet, message in ((["Q1", "Q9"], 'no sheet "Q9"'), (["Q1", "Q2", "Staff"], "the columns are")):
        with pytest.raises(DataError, match=message):
            read_file(path, sheet=sheet)


@pytest.mark.parametrize("odd", ["item,qyt,bin / x,1,a", "item,bin / x,a", " / item,qty,bin / x,1,a"])
def test_a_sheet_that_nearly_holds_the_table_is_not_passed_over(book, odd):
    good = grid("item,qty,bin / bolt,4,a")
    with pytest.raises(DataError, match='sheet "C"'):
        read_file(
            book(A=good, B=good, C=grid(odd)), sheet="*", header_row=1, columns={"item": str, "qty": int}
        )


def test_cells_outside_the_table_become_columns(book):
    def page(branch):
        return [["Branch:", branch], ["Day:", "31.03.2026"], [], *grid(STOCK)]

    path = book(Cover=COVER, A=page("East"), B=page("West"))
    cells = {"branch": "B1", "day": "B2", "region": "Cover!B3", "nothing": "Z99"}
    frame = read_file(path, sheet="*", cells=cells, columns={"day": pl.Date})
    assert frame.row(-1) == ("pin", 6, "West", date(2026, 3, 31), "North", None, "B")
    with pytest.raises(DataError, match='row 1, column "branch": "East" is not a number'):
        read_file(path, sheet="A", cells=cells, columns={"branch": int}, max_rejects=9)
    with pytest.raises(DataError, match='has a column "Item"'):
        read_file(path, sheet="A", cells={"Item": "B1"})


def test_origin_numbers_rows_as_excel_does(saved):
    path = saved(grid("Stock / / item,qty / bolt,4 / / nut,5 / Total,9"))
    frame = read_file(path, origin=True, cells={"title": "A1"})
    sheet = "Docs" if path.suffix == ".xlsx" else None
    assert frame.rows() == [("bolt", 4, "Stock", sheet, 4), ("nut", 5, "Stock", sheet, 6)]
