"""Layouts, passwords, and what a flow hears of a reading."""

import tempfile

import polars as pl
import pytest
import pyzipper

from data_engine import Flow
from data_engine.errors import DataError, FlowValidationError
from data_engine.helpers import read_file
from data_engine.helpers.expectations import apply_expectations
from data_engine.model.column_names import name_key, renamed_columns
from data_engine.reading import layouts_digest, read_source
from tests.reading.writers import grid, lock, write_xlsx

COLUMNS = {"policy": pl.String, "net": pl.Float64}
LAYOUTS = """
other_columns = "drop"

[[layout]]
name = "north"
files = "north/*"
aliases = { policy = ["Ref"] }

[[layout]]
name = "paris"
files = ["Paris_*", "Lyon_*"]
aliases = { policy = ["N° police"], net = ["Montant"] }
locale = "fr_FR"

[[layout]]
name = "usual"
columns = { net = "Decimal(10, 2)" }
"""


@pytest.fixture
def toml(tmp_path):
    (path := tmp_path / "branches.toml").write_text(LAYOUTS, "utf-8")
    return path


def test_the_first_layout_whose_files_match_and_whose_columns_are_found_is_used(raw, toml, caplog):
    caplog.set_level("INFO", "data_engine")
    frame = read_file(raw("Montant;N° police;x\n1.234;P1;y\n", "lyon_03.csv"), columns=COLUMNS, layouts=toml)
    assert frame.to_dicts() == [{"net": 1234.0, "policy": "P1"}]
    assert 'read with the layout "paris"' in caplog.text

    assert read_file(raw("policy,net\nP2,1.5\n"), columns=COLUMNS, layouts=toml)["net"].dtype == pl.Decimal(
        10, 2
    )


def test_a_layout_that_fits_is_not_given_up_for_a_bad_cell(raw):
    layouts = [{"name": "strict"}, {"name": "loose", "columns": {"net": pl.String}}]
    with pytest.raises(DataError, match=r'(?s)is not a number.*The layout is "strict"'):
        read_file(raw("policy,net\nP1,x\n"), columns=COLUMNS, layouts=layouts)


def test_a_layout_may_name_its_encoding(raw):
    layouts = [{"name": "new"}, {"name": "old", "encoding": "cp1252"}]
    for encoding in ("utf-8", "cp1252"):
        path = raw(("policy,net\n" + "P1,1\n" * 5000 + "Zoë,2\n").encode(encoding))
        assert read_file(path, columns=COLUMNS, layouts=layouts).row(-1) == ("Zoë", 2)


def test_if_no_layout_fits_the_error_is_the_nearest_ones(raw):
    layouts = [
        {"name": "far"},
        {"name": "near", "aliases": {"policy": ["Ref"]}},
        {"name": "other", "files": "x*"},
    ]
    with pytest.raises(DataError, match=r'(?s)no column "net"\..*the nearest, "near"'):
        read_file(raw("Ref,Gross\nP1,1\n"), columns=COLUMNS, layouts=layouts)
    with pytest.raises(DataError, match='none of the layouts "other"'):
        read_file(raw("policy,net\nP1,1\n"), columns=COLUMNS, layouts=layouts[2:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[layout]\n", "branches.toml: .*line 1"),
        ("sheet = 'a'", r"\[\[layout\]\]"),
        ("[[layout]]\nsheet = 'a'", "Layout 1 needs a name"),
        ("[[layout]]\nname = 'a'\nshet = 'a'", "Layout \"a\": There is no option 'shet'"),
        ("[[layout]]\nname = 'a'\ncolumns = {n = 'Flot'}", 'Layout "a": columns must be'),
    ],
)
def test_a_mistake_in_the_layouts_is_not_blamed_on_the_file(raw, toml, text, message):
    toml.write_text(text)
    with pytest.raises(FlowValidationError, match=message):
        read_file(raw("a\n1\n"), layouts=toml)


@pytest.mark.parametrize(
    ("old", "new", "affected"),
    [
        ("fr_FR", "de_DE", [False, True, False]),
        ('"Ref"', '"No"', [True, False, False]),
        ('"Lyon_*"', '"Lyon_*", "Nice_*"', [False, False, True]),
        ("(10, 2)", "(12, 2)", [True, True, True]),
        ('"drop"', '"drop"  # A comment.', [False, False, False]),
    ],
)
def test_an_edit_changes_the_digest_only_of_the_files_that_it_could_affect(toml, old, new, affected):
    keys = ["north/March.csv", "2026/Paris_03.csv", "Nice_03.csv"]
    before = [layouts_digest(toml, key) for key in keys]
    toml.write_text(LAYOUTS.replace(old, new), "utf-8")
    assert [layouts_digest(toml, key) != one for key, one in zip(keys, before, strict=True)] == affected


def test_a_flow_reads_with_the_layouts_in_its_config(site):
    site.write("config/branches.toml", LAYOUTS)
    site.flow('inbox().read(columns={"policy": pl.String, "net": pl.Float64}, layouts="branches")')
    site.drop("north/March.csv", Ref=["P1"], net=[2])
    assert site.load().preview().rows() == [("P1", 2.0)]


def test_a_flow_refuses_a_bad_option_when_it_is_built():
    with pytest.raises(FlowValidationError, match="range must be"):
        Flow(group="Finance").read(range="B9:A1")


def test_a_reading_notes_whatever_was_left_out_or_made_null(saved):
    path = saved(grid("Costs / i,n,x,y / a,4,#N/A,p / AVG,1,1,p / b,15,2,p / Total,19 / / Unaudited / End"))
    columns = {"columns": {"i": str, "n": int, "due": pl.Date}, "optional": ["due"]}
    reading = read_source(path, "key", {**columns, "skip": "AVG", "until": "End"}, None)
    assert [note.text.partition(": ")[2] for note in reading.notes] == [
        "left out 1 row above the table.",
        'left out "End" as what follows the table.',
        'left out "AVG" as a row to skip.',
        'left out "Total" as a total.',
        'left out "Unaudited" as a note below the table.',
        'there is no column "due", so it is null.',
        "#N/A was read as null.",
    ]


def test_a_failed_file_gives_all_its_problems_under_the_senders_headers(xlsx):
    path, taken = (
        lock(xlsx(grid("Ref,Betrag,Tag / P1,x,soon / P2,5,2026-01-02 / P3,y,2026-01-03")), "open sesame"),
        [],
    )
    columns = COLUMNS | {"day": pl.Date, "broker": pl.String}
    options = {
        "columns": columns,
        "aliases": {"policy": "Ref", "net": "Betrag", "day": "Tag"},
        "password": "open sesame",
    }
    with pytest.raises(DataError, match='no column "broker"') as raised:
        read_source(path, "north/2026/March.xlsx", options | {"on_reject": taken.append}, None)
    assert taken[0].equals(rejects := raised.value.rejects)
    assert rejects.select("source_file", "source_row", "column", "reason").rows() == [
        ("north/2026/March.xlsx", None, "broker", "the column is missing"),
        ("north/2026/March.xlsx", 2, "Betrag", 'the value is not a number; "soon" in "Tag" is not a date'),
        ("north/2026/March.xlsx", 4, "Betrag", "the value is not a number"),
    ]


def test_a_failed_files_rejects_stop_at_the_limit_and_a_loaded_files_do_not(raw):
    path, taken = raw("i,n\na,1\n" + "a,x\n" * 10_500), []
    with pytest.raises(DataError, match="10,500 bad rows") as raised:
        read_file(path, columns={"n": int})
    read_file(path, columns={"n": int}, max_rejects="100%", on_reject=taken.append)
    assert (raised.value.rejects.height, taken[0].height) == (10_000, 10_500)


def test_a_failed_expect_gives_its_rows_under_the_senders_headers():
    rules = {"columns": {}, "not_null": ["net"], "unique": [], "max_rejects": 0, "origin": None}
    with pytest.raises(DataError) as raised:
        apply_expectations(
            pl.DataFrame({"net": [1, None]}), **rules, source_file="a.csv", headers={"net": "Betrag"}
        )
    assert raised.value.rejects.select("source_file", "column").rows() == [("a.csv", "Betrag")]


@pytest.fixture(params=["xlsx", "zip", "xlsx in a zip"])
def locked(request, tmp_path):
    book = lock(write_xlsx(tmp_path / "a.xlsx", grid("i,n / a,1")), "s3cret word")
    if request.param == "xlsx":
        return book
    with pyzipper.AESZipFile(path := tmp_path / "a.zip", "w", encryption=pyzipper.WZ_AES) as archive:
        archive.setpassword(b"s3cret word")
        archive.writestr(
            *(("a.csv", "i,n\na,1\n") if request.param == "zip" else ("a.xlsx", book.read_bytes()))
        )
    return path


def test_a_password_opens_a_file_and_nothing_is_written_to_disk(locked, monkeypatch):
    monkeypatch.setenv("BOOK_PASSWORD", "s3cret word")
    monkeypatch.setattr(tempfile, "tempdir", str(locked.parent / "missing"))
    before = set(locked.parent.iterdir())
    assert read_file(locked, password="${BOOK_PASSWORD}").row(0)[:2] == ("a", 1)
    assert set(locked.parent.iterdir()) == before


@pytest.mark.parametrize(
    ("password", "message"),
    [(None, "password-protected"), ("guessed word", "password is wrong"), ("${UNSET_NAME}", "UNSET_NAME")],
)
def test_a_wrong_or_missing_password_fails_the_file(locked, password, message):
    with pytest.raises(DataError, match=message) as raised:
        read_file(locked, password=password)
    assert "guessed" not in str(raised.value)
    assert raised.value.rejects.height == 1


def test_names_that_differ_in_case_spaces_or_underscores_are_one_column():
    assert (
        name_key("Net amount") == name_key("NetAmount") == name_key("net_amount") != name_key("Net amounts")
    )


def test_a_new_column_is_noticed_when_a_similar_one_goes_empty():
    files = [
        ("Jan", ["Supplier", "Net amount", "Date 1"]),
        ("Feb", ["Supplier name", "NetAmount", "Ward", "Date 2"]),
    ]
    [found] = renamed_columns([*files, ("Mar", ["Supplier name", "Date 1", "Date 2"])])
    assert (found.file, found.old, found.new) == ("Feb", "Supplier", "Supplier name")
    assert 'aliases={"Supplier": ["Supplier name"]}' in str(found)
