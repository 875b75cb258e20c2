"""Rows and columns that look like data but may not be: lone titles, averages, counts and narrow side tables."""

import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file
from tests.reading.writers import advice_in, grid

TOP, END = "Travel,110,230 / Rent,470,510", "Legal,260,120 / IT,35,77"
ROWS = [tuple(row) for row in grid(f"{TOP} / {END}")]


def advised(path):
    with pytest.raises(DataError) as raised:
        read_file(path)
    return [read_file(path, **options).rows() for options, _ in advice_in(raised.value)]


@pytest.mark.parametrize(
    "body",
    [
        f"{TOP} / Overheads / {END}",
        f"Overheads / {TOP} / {END}",
        f"{TOP} / {END} / Average,218.75,234.25",
        f"{TOP} / {END} / Average,220,250",
        f"{TOP} / {END} / Schnitt,218.75,234.25",
        f"{TOP} / {END} / Minimum,35,77 / Maximum,470,510",
        f"{TOP} / North avg,290,370 / {END} / South avg,147.5,98.5",
        f"{TOP} / {END} / Record count,4",
        f"{TOP} / {END} / Record count,9",
        f"{TOP} / {END} / TRL,6",
        f"{TOP} / {END} / Rows: 4",
        f"{TOP} / {END} / Итого,1500,1600",
    ],
)
def test_a_row_about_the_others_is_refused_and_can_be_left_out_or_kept(saved, body):
    tables = advised(saved(grid(f"account,jan,feb / {body}")))
    assert tables[0] == ROWS
    assert len(tables[-1]) == len(grid(body))


@pytest.mark.parametrize(
    "body",
    [
        "Travel,110 / Rent,470 / OVERHEADS / IT,35",
        "A1,110 / A2,470 / Overheads / A3,35",
        "a,110 / b,470 / c,35 / Record count,3",
        "a,110 / b,470 / 東京合計,580 / c,35",
    ],
)
def test_so_is_one_in_a_table_of_two_columns(saved, body):
    assert [n for _, n in advised(saved(grid(f"item,n / {body}")))[0]] == [110, 470, 35]


@pytest.mark.parametrize(
    "layout",
    [
        "account,jan,feb,,codes / Travel,110,230,,x / Rent,470,510,,y / Legal,260,120 / IT,35,77",
        "account,jan,feb,,rate / Travel,110,230,,1 / Rent,470,510,,4 / Legal,260,120,,2 / IT,35,77,,8 / ,,,,5",
        "account,jan,feb / Travel,110,230 / Rent,470,510,,codes / Legal,260,120,,x / IT,35,77,,y",
        "codes,,account,jan,feb / x,,Travel,110,230 / y,,Rent,470,510 / ,,Legal,260,120 / ,,IT,35,77",
        "a,j,f,,year,n / Travel,110,230,,2023,7 / Rent,470,510,,2024,3 / Legal,260,120,,2025,9 / IT,35,77,,2026,1",
    ],
)
def test_a_side_table_of_one_column_or_of_figures_is_not_joined(saved, layout):
    assert ROWS in advised(saved(grid(layout)))[:2]


@pytest.mark.parametrize(
    "side", ["rate,days / 0.5,30 / 0.2,7 / 0.9,90 / 0.4,1", "who,town / Al,Hull / Bo,York / Cy,Ely / Di,Rye"]
)
def test_a_side_table_of_the_same_height_with_no_key_is_joined_only_on_request(saved, side):
    left, right = grid(f"account,jan,feb / {TOP} / {END}"), grid(side)
    path = saved([[*one, None, *other] for one, other in zip(left, right, strict=True)])
    joined = [(*one, *other) for one, other in zip(ROWS, right[1:], strict=True)]
    assert advised(path) == [joined, ROWS, [tuple(row) for row in right[1:]]]
    assert read_file(path, columns={"jan": int, right[0][0]: str}).shape == (4, 5)
    assert read_file(path, columns={"jan": int}, other_columns="drop").shape == (4, 1)


@pytest.mark.parametrize(
    "layout",
    [
        "grade,n / Good,50 / Poor,12 / Average,71",
        "grade,n / Good,50 / Fair,30 / Average,7 / Poor,12",
        "name,age / Ann,30 / Bob,41 / Max,25",
        "name,age / Ann,30 / Bob,40 / Cy,35",
        "product,n / Books,30 / Tapes,41 / Records,17",
        "item,n / Travel,110 / Rent / Legal,260 / IT,35",
        "item,jan,feb / Travel,110, / Rent,470,510 / Legal / IT,35,77 / Tax,4,9",
        "item,n,,remark / a,11,, / b,47,,late / c,26,, / d,3,,lost",
        "item,n,,share / a,11,,0.2 / b,47,,0.5 / c,26,,0.3",
        "group,item,,jan,feb / x,a,,11,4 / x,b,,47,9 / y,c,,26,2",
        "item,,jan,feb / a,,11,4 / b,,47,9 / c,,26,2",
    ],
)
def test_ordinary_tables_that_resemble_them_are_read(saved, layout):
    rows = grid(layout)
    assert read_file(saved(rows)).height == len(rows) - 1
