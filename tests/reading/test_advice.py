"""An error suggests only options that read the file, and says what each gives."""

import re

import polars as pl
import pytest

from data_engine.errors import DataError
from data_engine.helpers import read_file
from tests.reading.writers import advice_in, grid

BODY = "East,4,40,44 / West,7,71,78 / North,2,9,11"
ROWS = [tuple(row) for row in grid(BODY)]


def refusal(path, **options):
    with pytest.raises(DataError) as raised:
        read_file(path, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    "layout",
    [
        f"Year,(All) / Kind,Retail / / Sum of n,Column Labels / Row Labels,a,b,Grand Total / {BODY} / Grand Total,13,120,133",
        f",2025,,2026 / ,Sales,,Sales / Depot,Units,Value,Units / {BODY}",
        f"Depot,Home,,Away / ,Sales,,Sales / ,Units,Value,Units / {BODY}",
        f"depot,a,b,c / {BODY} / / Footnotes: / 1,Counted in spring / Publisher,The statistics team",
        f"depot,a,b,c / {BODY} / Prepared by,Ann",
        f"depot,a,b,c / {BODY} / / Record count,3",
        f"{' / ' * 60}depot,a,b,c / {BODY}".replace("/  /", "/ /"),
    ],
    ids=["pivot", "three rows of years", "three rows", "footer", "footer of two cells", "count", "far down"],
)
def test_the_table_is_read_or_each_piece_of_advice_gives_it(saved, layout):
    path = saved(grid(layout))
    try:
        tables = [read_file(path)]
    except DataError as error:
        tables = [read_file(path, **one) for one, _ in advice_in(error) if False not in one.values()]
    assert tables
    assert all(table.rows() == ROWS for table in tables)


def test_a_table_of_contents_leads_to_the_tables(book):
    contents = grid("Sheet,Holds,Updated / Table 1,Sales,2026 / Table 2,Staff,2025")
    path = book(
        **{"Contents": contents, "Table 1": grid(f"d,a,b,c / {BODY}"), "Table 2": grid("who,n / Ann,1")}
    )
    assert [one for one in advice_in(refusal(path)) if one[0]["sheet"] != "Contents"] == [
        ({"sheet": "Table 1"}, 3),
        ({"sheet": "Table 2"}, 1),
    ]


def test_advice_settles_every_doubt_that_it_meets(raw):
    path = raw("id;day;café\na;03/04/2026;1\nb;05/04/2026;2\n\nSource: the tills\n".encode("cp1252"))
    options, height = advice_in(refusal(path))[0]
    assert (options, height) == ({"encoding": "cp1252", "drop_extras": True, "date_format": "%d/%m/%Y"}, 2)


def test_an_option_that_does_not_help_is_not_suggested(raw):
    message = refusal(raw(b"name\n\x81\x8d\n"))
    assert "encoding=" not in message
    assert "data-engine inspect" in message


def test_an_error_with_no_way_round_points_to_range_unless_that_was_given(saved):
    path = saved(grid("a,b / 1,2"))
    assert "with range=" in refusal(path, columns={"total": int})
    assert "range=" not in refusal(path, columns={"total": int}, range="A1:B")


def test_an_unusual_separator_is_suggested(raw):
    assert advice_in(refusal(raw("a~b\n1~2\n"), columns={"b": int})) == [({"separator": "~"}, 1)]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a\x1b[31m,b\x07\n1,2\n", {"columns": {"c": int}}),
        ('a,b\n1,"x\x1b\ny"\n', {"columns": {"b": int}}),
        ("a\n1\n2\x1f3\n", {}),
        ("a,b\nx,1\ny,5\n\nA note\x08 of many words, oddly\n", {}),
    ],
)
def test_no_message_shows_a_control_character(raw, content, options):
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", refusal(raw(content), **options))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"a\n\xe9\x81\n", {"encoding": "cp1252"}),
        ("a,d\n1,soon\n", {"date_format": "%d/%m/%Y", "columns": {"d": pl.Date}}),
        ("a,n\nx,4\ny,5\nTotal,99\n", {"drop_total": True}),
        ("a,n\nx,4\n\nb,c\ny,5\n", {"drop_extras": True, "header_row": 1}),
    ],
    ids=range(4),
)
def test_no_message_advises_the_option_that_was_passed(raw, content, options):
    message = refusal(raw(content), **options).replace('"', "'")
    assert not [name for name, value in options.items() if f"{name}={value!r}" in message]


def test_skip_is_not_advised_for_a_label_that_data_has_too(raw):
    assert "skip=" not in refusal(raw("id,n,town\nx,0,p\nx,0,p\na,1,p\nb,2,p\na,3,p\n,4,q\n"))
