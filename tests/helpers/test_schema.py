from datetime import date, datetime

import polars as pl
import pytest

from data_engine.helpers import (
    TableSchema,
    normalize_column_name,
    normalize_column_names,
    normalized_column_renames,
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (" Workflow / To ", "workflow/to"),
        ("Claim \t\n Id", "claim_id"),
        ("Claim\u00a0Id", "claim_id"),
        ("A # B _ C - D \\ E", "a#b_c-d\\e"),
        (2026, "2026"),
    ],
)
def test_a_name_is_trimmed_joined_and_lowered(name, expected):
    assert normalize_column_name(name) == expected


def test_only_names_that_change_are_renamed():
    assert normalized_column_renames(["Claim Id", "amount"]) == {"Claim Id": "claim_id"}


def test_chosen_names_are_normalized_and_absent_ones_ignored():
    frame = pl.LazyFrame({"Claim Id": [1], "Paid On": [2]})
    assert normalize_column_names(frame).collect().columns == ["claim_id", "paid_on"]
    assert normalize_column_names(frame, ["Paid On", "Absent"]).collect().columns == ["Claim Id", "paid_on"]


def test_names_that_would_collide_are_both_named():
    with pytest.raises(ValueError, match='"claim_id" and "Claim Id"'):
        normalize_column_names(pl.DataFrame({"claim_id": [1], "Claim Id": [2]}))


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame])
def test_each_part_of_a_schema_applies_itself(make):
    schema = TableSchema(
        columns=[" Id ", "Code", "Note"],
        dtypes={"Id ": pl.Int64, "Absent": pl.Date},
        rename={" Id": " id "},
        drop=["Note", "Absent"],
    )
    assert (schema.columns, schema.rename, schema.drop) == (
        ("Id", "Code", "Note"),
        {"Id": "id"},
        ("Note", "Absent"),
    )
    frame = make({"Extra": [0], "Code": [7], "Id": ["1"], "Note": ["x"]})
    assert schema.normalize_column_names(frame).collect_schema().names() == ["extra", "code", "id", "note"]
    assert schema.columns.normalize_column_names(frame).collect_schema().names() == [
        "Extra",
        "code",
        "id",
        "note",
    ]
    for part in (schema.columns, schema.dtypes, schema.rename, schema.drop):
        frame = part.apply(frame)
    assert isinstance(frame, make)
    assert frame.lazy().collect().to_dicts() == [{"id": 1, "Code": "7"}]


def test_iso_text_is_cast_to_dates_and_other_text_is_not_guessed_at():
    casts = TableSchema(dtypes={"day": pl.Date, "at": pl.Datetime}).dtypes
    frame = pl.DataFrame({"day": ["2026-03-04", None], "at": ["2026-03-04", "2026-03-04 05:06:07.5"]})
    assert casts.apply(frame).rows() == [
        (date(2026, 3, 4), datetime(2026, 3, 4)),
        (None, datetime(2026, 3, 4, 5, 6, 7, 500_000)),
    ]
    with pytest.raises(pl.exceptions.InvalidOperationError):
        casts.apply(pl.DataFrame({"day": ["03/04/2026"]}))


@pytest.mark.parametrize(
    "parts",
    [
        {"columns": ["a", " a"]},
        {"columns": [" "]},
        {"dtypes": {"a": pl.Int8, "a ": pl.Int8}},
        {"rename": {"a": ""}},
        {"rename": {"a": "c", "b": "c"}},
        {"drop": ["a", "a"]},
    ],
)
def test_empty_or_repeated_names_are_refused(parts):
    with pytest.raises(ValueError, match=r"twice|empty"):
        TableSchema(**parts)
