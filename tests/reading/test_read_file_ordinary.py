"""Ordinary tables that resemble reports by chance. They keep every row, and seldom need an option."""

import random
from datetime import date, timedelta

import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file
from data_engine.reading.formats.delimited import LONGEST_VALUE
from tests.reading.writers import grid, write_csv


@pytest.mark.parametrize(
    "layout",
    [
        "day,payee,ref,n / 2026-01-02,Tesco,A1,20.5 / 2026-01-03,Lidl,A2,10 / 2026-01-04,Total Energies,,61.2",
        "day,payee,ref,n / 2026-01-02,Tesco,A1,20.5 / 2026-01-03,TOTAL,,10 / 2026-01-04,Lidl,A3,61.2",
        "claim,kind,paid,garage / C1,Repair,1200,Ace / C2,Repair,800,Bob / C3,Total loss,15000,",
        "id,kind,n,months / 1,Monthly,100,12 / 2,Monthly,250,24 / 3,Lump sum,5000,",
        "id,n,remark,owner / 1,5,ok,Al / 2,7,fine,Bo / 3,4,check the total,",
        "invoice,n,paid / I1,125,2026-01-01 / I2,200,2026-01-02 / I3,325, / I4,80,2026-01-05",
        "name,mail,age / Ann,, / Bob,b@example.org,41 / Cy,c@example.org,20",
        "name,q1,q2 / Ann,NA,NA / Bob,1,41 / Cy,5,20",
        "name,team,start / Ann,,TBD / Bob,IT,2026-01-01 / Cy,HR,2026-02-01",
        "region,rep,n / North,Ann,10 / North,Bob,25 / / South,Cy,n/a / South,Di,7",
        "name,mail,age / Ann Lee,a@example.org,30 / Bob Ray,b@example.org,41 / Mary Jane Watson,,",
        "field,type / id,int / type,str / name,str",
        "id,name,n / 1,Ann,10 / 2,Bob,20 / 3,Cy,30 / ,Di,40",
        "id,n / 1,12.5 / 2,30 / 3,18 / 4,25 / 5,9 / 6,28 / 7,14 / ,31",
        "ref,qty,n / R1,9,142 / R2,9,540 / R3,11,352 / R4,4,427 / R5,10,30 / ,19,810",
    ],
)
def test_an_ordinary_table_needs_no_option(saved, layout):
    rows = grid(layout)
    assert read_file(saved(rows)).height == sum(map(any, rows)) - 1


@pytest.mark.parametrize(
    ("layout", "option"),
    [
        ("v,po,n / Shell,A,120 / BP,B,130 / Esso,C,55 / Total Energies,,305 / Aral,D,75", "drop_total"),
        ("v,at,po,n / Shell,Hull,A,120 / BP,York,B,135 / Total Energies,Ripon,,255", "drop_total"),
        ("id,n,remark / 1,5, / 2,7, / 3,12,paid in total / 4,3,", "drop_total"),
        ("name,town / Ann,Hull / Bob,York / Total,2", "drop_total"),
        ("name,team,n / Ann,A,5 / Bob,B,9 / / Prepared by,Cy", "drop_extras"),
        ("firm,town,n / Acme,Hull,30 / Bolt,York,41 / / Crane / Delta / Smith and Sons Ltd", "drop_extras"),
        ("task,who,n / Buy milk,Ann,1 / Call bank,Bob,4 / / Send the yearly report", "drop_extras"),
    ],
)
def test_a_row_that_could_be_data_is_never_left_out_unasked(saved, layout, option):
    path = saved(rows := grid(layout))
    with pytest.raises(DataError, match=f"{option}=False"):
        read_file(path)
    assert read_file(path, **{option: False}).height == sum(map(any, rows)) - 1


def test_a_total_with_a_date_of_its_own_must_add_up(saved):
    rows = "2026-01-01,a,x,10 / 2026-01-02,b,y,25 / 2026-01-05,c,z,4"
    with pytest.raises(DataError, match="do not add up"):
        read_file(saved(grid(f"day,who,ref,n / {rows} / 2026-01-31,May total,,99")))


def test_the_total_of_no_rows_is_left_out(saved):
    assert read_file(saved(grid("name,unit,n / Total,,0"))).height == 0
    with pytest.raises(DataError, match="do not add up"):
        read_file(saved(grid("name,unit,n / Total,,7")))


def test_a_list_on_the_first_sheet_is_no_cover(book):
    with pytest.raises(DataError, match=r'(?s)sheet="Other" gives.*sheet="Names" gives'):
        read_file(book(Names=grid("Customer name / Ann Lee / Bob Ray"), Other=grid("x,y / 1,2")))


def test_declared_columns_cut_no_table_at_an_empty_column(saved):
    path = saved(grid("id,name,,checked,by / 1,Ann,,yes,Al / 2,Bob,,yes,Al / 3,Cy"))
    with pytest.raises(DataError, match="drop_extras=False"):
        read_file(path, columns={"checked": str})
    assert read_file(path, columns={"checked": str}, drop_extras=False).shape == (3, 4)


def test_a_sparse_row_above_a_repeated_header_is_no_title(saved):
    assert read_file(saved(grid("id,n / 1,10 / 2,25 / / 3 / id,n / 4,7")))["id"].to_list() == [1, 2, 3, 4]


def test_a_line_under_the_header_is_left_out(saved):
    assert read_file(saved(grid("id,name / --,---- / 1,Ann / 2,Bob"))).rows() == [(1, "Ann"), (2, "Bob")]


@pytest.mark.parametrize(
    "layout",
    [
        "Ann,active / Bob,left / Cy,active",
        "Ann,ann@example.org / Bob,bob@example.org / Cy,cy@example.org",
        "C001,Acme / C002,Bolt / C014,Crane",
    ],
)
def test_text_with_no_header_needs_names(saved, layout):
    with pytest.raises(DataError, match="names="):
        read_file(path := saved(grid(layout)))
    assert read_file(path, names=["a", "b"]).height == 3
    assert read_file(path, header_row=1).height == 2


def test_text_under_a_header_of_two_rows_needs_header_row(saved):
    path = saved(
        grid("Name,Name,Home,Home / First,Last,Street,Town / Ann,Lee,High St,Hull / Bo,Ray,Low St,York")
    )
    with pytest.raises(DataError, match=r"header_row=\(1, 2\)"):
        read_file(path)
    assert read_file(path, header_row=(1, 2))["Home Town"].to_list() == ["Hull", "York"]


def test_a_long_value_is_read_up_to_the_limit(raw):
    assert read_file(raw(f'id,text\n1,"{"x" * 200_000}"\n2,b\n'))["text"].to_list() == ["x" * 200_000, "b"]
    with pytest.raises(DataError, match="row 2: a value is longer than 16,777,216 characters"):
        read_file(raw(f'id,text\n1,"{"x" * (LONGEST_VALUE + 1)}"\n'), separator=",")


PAYEES = ["Tesco", "Shell", "Total Energies", "Smith and Sons Ltd", "Lump sum", "City of York", "Aldi"]


def make_ledger(rng):
    """Round amounts often add up by chance, and many cells are empty."""
    day, sparse = date(2026, 1, 1), rng.choice([0.1, 0.3, 0.7])
    extra = rng.sample(["ref", "fee", "remark", "paid"], rng.randint(1, 3))
    names, rows = ["day", "payee", *extra], []
    names.insert(rng.randint(2, len(names)), "amount")
    for number in range(rng.randint(4, 40)):
        day += timedelta(rng.randint(0, 3))
        optional = {"ref": f"R{number}", "fee": rng.randint(1, 4), "remark": "by post", "paid": day}
        cells = {name: value for name, value in optional.items() if rng.random() > sparse}
        cells |= {"day": day, "payee": rng.choice(PAYEES), "amount": 25 * rng.randint(1, 20)}
        rows.append(tuple(map(cells.get, names)))
    return names, rows


def test_a_random_ledger_loses_no_row_and_seldom_needs_an_option(tmp_path):
    refused = []
    for seed in range(100):
        names, rows = make_ledger(random.Random(seed))
        try:
            assert read_file(write_csv(tmp_path / "a.csv", [names, *rows])).rows() == rows, f"seed {seed}"
        except DataError as error:
            refused.append(f"seed {seed}: {error}")
    assert len(refused) <= 2, refused
