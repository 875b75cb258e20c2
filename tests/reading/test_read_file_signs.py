"""Files that give only a faint sign of their layout. Each is refused, and the option that is named reads it."""

import zipfile

import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file
from tests.reading.writers import grid

NORTH, SOUTH = grid("item,qty / bolt,4 / nut,5"), grid("item,qty / bolt,6 / nut,2")


@pytest.mark.parametrize(
    "layout",
    [
        "Ann,ann@example.org",
        "Ann,ann@example.org / Bob,none / Cy,cy@example.org",
        "Ann,HU1 2AB / Bob,YO10 5DD / Cy,LS2 9JT",
        "C9,Acme / C10,Bolt / C11,Crane",
        "Ann,12 High St / Bob,4 Low Road",
        "Ann,yes / Bob,no / Cy,no",
        "Ann,n/a / Bob,5 / Cy,7",
        "Acme,www.example.org / Bolt,www.example.com",
    ],
)
def test_a_first_row_that_is_like_data_needs_names(saved, layout):
    with pytest.raises(DataError, match="names="):
        read_file(path := saved(rows := grid(layout)))
    assert read_file(path, names=["a", "b"]).height == len(rows)


@pytest.mark.parametrize(
    "layout",
    [
        "name,town / Ann,Hull / Bob,York",
        "name,ICD10 / Ann,E11 / Bob,J45",
        "mail,Q1 / a@example.org,A1 / b@example.org,B2",
        "item,NA,EU / bolt,4,5 / nut,6,7",
        "day,ann@example.org / Monday,4 / Friday,7",
        "name,2025 / Ann,4 / Bob,7",
        "name,mail / Ann,withheld / Bob,b@example.org / Cy,c@example.org",
        "name,mail / / Ann,a@example.org / Bob,b@example.org",
        "name,town / / Ann,Hull / / Bob,York",
        "id,n,loss / 1,900,Total / 2,100,Partial / 3,200,Partial / 4,800,Total",
        "n,vendor / 40,Shell / 50,BP / 60,Aral / 55,Total Energies",
        "vendor,n / Shell,40 / BP,50 / Total,20 / Aral,70",
        "vendor,n / Total,20 / Shell,40 / BP,50",
        "name,n / Ann,40 / Bob,50 / Cy,60 / ,20",
    ],
)
def test_a_table_that_only_resembles_those_is_read_whole(saved, layout):
    rows = grid(layout)
    assert read_file(saved(rows)).rows() == [tuple(row) for row in rows[1:] if any(row)]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Name,,Home, / First,Last,Code,Mail", ["Name First", "Name Last", "Home Code", "Home Mail"]),
        ("Name,,Code,Mail / First,Last,,", ["Name First", "Name Last", "Code", "Mail"]),
        ("A,B,Client,Home / x,y,code,mail", ["A x", "B y", "Client code", "Home mail"]),
    ],
)
def test_text_under_an_unmerged_header_of_two_rows_needs_header_row(saved, header, names):
    path = saved(grid(f"{header} / Ann,Lee,C01,a@example.org / Bo,Ray,C02,b@example.org"))
    with pytest.raises(DataError, match=r"header_row=\(1, 2\)"):
        read_file(path)
    frame = read_file(path, header_row=(1, 2))
    assert (frame.columns, frame.height) == (names, 2)


def test_the_lower_half_of_a_header_is_noticed_above_a_single_row(saved):
    with pytest.raises(DataError, match=r"header_row=\(1, 2\)"):
        read_file(saved(grid("Role,Name,,Town / ,First,Last, / cook,Ann,Lee,Hull")))


@pytest.mark.parametrize("layout", ["Branch,North / / name,town / Ann,Hull", "Staff list / / name / Ann"])
def test_text_that_an_empty_row_sets_apart_from_the_first_row_needs_header_row(saved, layout):
    with pytest.raises(DataError, match="header_row=3 gives 1 row"):
        read_file(path := saved(grid(layout)))
    assert read_file(path, header_row=3)["name"].to_list() == ["Ann"]
    assert read_file(path, columns={"name": str})["name"].to_list() == ["Ann"]


@pytest.mark.parametrize(
    ("layout", "row"),
    [
        ("n,item / 4,bolt / 5,nut / 6,pin / 99,Total", 5),
        ("n,item / 4,bolt / 5,nut / 6,pin / 2,Total", 5),
        ("n,item / 4,bolt / 5,nut / 6,pin / 14,March total", 5),
        ("n,item / 4,bolt / 5,nut / 19,Subtotal / 6,pin / 7,peg / 23,Subtotal", 4),
        ("item,n / bolt,4 / nut,5 / pin,6 / March total,14", 5),
        ("item,n / bolt,4 / nut,5 / pin,6 / Total March,99", 5),
        ("item,n / bolt,4 / nut,5 / pin,6 / Total,99 / Average,5", 5),
        ("item,n / Total,99 / bolt,4 / nut,5 / pin,6", 2),
        ("item,n / bolt,4 / nut,5 / pin,6 / ,99", 5),
        ("item,n / bolt,4 / nut,5 / pin,6 / peg,4 / ,15", 6),
        ("item,m,n / bolt,4,20 / nut,5,10 / pin,6,30 / ,9,35", 5),
        ("item,by,n / bolt,Al,4 / nut,Bo,5 / pin,Cy,6 / peg,Di,7 / ,,9", 6),
    ],
)
def test_a_wrong_total_fails_the_file_wherever_its_label_is(saved, layout, row):
    with pytest.raises(DataError, match=f"row {row}: .* do not add up"):
        read_file(path := saved(rows := grid(layout)))
    assert read_file(path, drop_total=False).height == len(rows) - 1


def test_a_totals_label_beside_the_table_leaves_no_column(saved):
    assert read_file(saved(grid("item,n / bolt,4 / nut,5 / pin,6 / ,15,Total"))).columns == ["item", "n"]


@pytest.mark.parametrize(
    ("name", "layout", "is_sure"),
    [
        ("Summary", "item,qty / bolt,10 / nut,7", True),
        ("Sheet3", "item,qty / North,9 / South,8", True),
        ("Sheet3", "item,qty / nut,7 / bolt,10", False),
        ("Q1 total", "item,qty / bolt,11 / nut,7", False),
    ],
)
def test_a_summary_sheet_is_not_stacked_unasked(book, name, layout, is_sure):
    path = book(North=NORTH, **{name: grid(layout)}, South=SOUTH)
    with pytest.raises(DataError, match=f'sheet "{name}": .* summary of the other'):
        read_file(path, sheet="*")
    if is_sure:
        assert read_file(path, sheet="*", drop_total=True)["qty"].to_list() == [4, 5, 6, 2]
    else:
        with pytest.raises(DataError, match="summary of the other"):
            read_file(path, sheet="*", drop_total=True)
    assert read_file(path, sheet=["North", "South"]).height == 4
    assert (
        read_file(path, sheet=["*", name]).height == read_file(path, sheet="*", drop_total=False).height == 6
    )


def test_a_summary_of_one_sheet_or_of_a_zips_files_is_not_stacked_unasked(book, tmp_path):
    with pytest.raises(DataError, match=r'sheet "B": .* summary'):
        read_file(book(A=grid("item,n / bolt,410 / nut,525"), B=grid("item,n / parts,935")), sheet="*")
    with zipfile.ZipFile(tmp_path / "drop.zip", "w") as archive:
        for name, qty in (("north", 4), ("south", 6), ("sales_summary", 10)):
            archive.writestr(f"{name}.csv", f"item,qty\nbolt,{qty}\n")
    with pytest.raises(DataError, match=r"drop.zip/sales_summary.csv: .* summary"):
        read_file(tmp_path / "drop.zip")
    assert read_file(tmp_path / "drop.zip", drop_total=True)["qty"].to_list() == [4, 6]


@pytest.mark.parametrize(
    "sheets",
    [
        {"Jan": "item,n / rent,1234 / rates,567", "Feb": "item,n / rent,1234 / rates,567"},
        {"A": "item,n / x,1", "B": "item,n / y,2", "C": "item,n / z,3"},
        {"A": "item,year / x,2026", "B": "item,year / y,2026", "C": "item,year / z,2026 / w,2026"},
        {"North total": "item,n / x,4", "South total": "item,n / x,7"},
        {"Shell": "item,n / x,4", "Total Energies": "item,n / x,7"},
        {"Jan": "item,n / x,4 / y,5", "Feb": "item,n"},
    ],
    ids=str,
)
def test_sheets_that_only_resemble_a_summary_are_stacked(book, sheets):
    rows = {name: grid(layout) for name, layout in sheets.items()}
    assert read_file(book(**rows), sheet="*").height == sum(len(one) - 1 for one in rows.values())
