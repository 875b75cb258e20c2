import threading
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from data_engine.errors import DataError, LockTimeoutError
from data_engine.storage.duckdb.rows import read_rows, write_rows
from tests.support.databases import held_by_another_program, sql


@pytest.fixture
def db(tmp_path):
    return tmp_path / "data" / "claims.duckdb"


def load(db, file, table="t", **columns):
    frame = pl.DataFrame(columns).with_columns(file=pl.lit(file))
    write_rows(db, table, frame, replacing={"file": [file]})


def test_replacing_deletes_only_rows_that_match_every_column(db):
    write_rows(db, "t", pl.DataFrame({"flow": ["a", "a", "b"], "file": ["1", "2", "1"], "x": [1, 2, 3]}))
    new = pl.DataFrame({"flow": ["a"], "file": ["1"], "x": [4]})
    write_rows(db, "t", new, replacing={"flow": ["a"], "file": ["1", "old"]})
    assert read_rows(db, "t")["x"].to_list() == [2, 3, 4]
    assert read_rows(db, "t", {"FLOW": ["a"]})["x"].to_list() == [2, 4]


def test_replacing_by_a_column_the_table_lacks_keeps_its_rows(db):
    write_rows(db, "t", pl.DataFrame({"x": [1]}))
    load(db, "jan", x=[2])
    assert read_rows(db, "t").rows() == [(1, None), (2, "jan")]


def test_a_missing_database_is_not_created_by_reading(db):
    with pytest.raises(DataError, match="no database at"):
        read_rows(db, "t")
    assert not db.parent.exists()


def test_reading_a_missing_table_names_those_that_exist(db):
    load(db, "jan", x=[1])
    with pytest.raises(DataError, match=r'no table "other".*Its tables are: t\.'):
        read_rows(db, "other")


@pytest.mark.parametrize(
    ("january", "february", "expected"),
    [
        ([10], [10.49], [10, 10.49]),
        ([date(2026, 1, 1)], [datetime(2026, 2, 1, 9)], [datetime(2026, 1, 1), datetime(2026, 2, 1, 9)]),
        ([Decimal("1.5")], [Decimal("1.255")], [Decimal("1.5"), Decimal("1.255")]),
        ([None], ["007"], [None, "007"]),
        (pl.Series([None], dtype=pl.Int64), [date(2026, 2, 1)], [None, date(2026, 2, 1)]),
        ([7], pl.Series([None], dtype=pl.String), [7, None]),
        ([[]], [["a"]], [[], ["a"]]),
        ([{"a": 1, "b": "x"}], [{"b": "y", "a": 0.5}], [{"a": 1, "b": "x"}, {"a": 0.5, "b": "y"}]),
    ],
)
def test_a_column_widens_rather_than_change_a_value(db, january, february, expected):
    load(db, "jan", amount=january)
    load(db, "feb", amount=february)
    assert read_rows(db, "t")["amount"].to_list() == expected


def test_text_into_a_number_column_is_refused_and_nothing_changes(db):
    load(db, "jan", rate=[1], code=[7])
    load(db, "feb", rate=[2], code=[8])
    before = read_rows(db, "t")
    with pytest.raises(DataError, match=r'"code" is BIGINT in table "t" of .*claims.duckdb.* VARCHAR'):
        load(db, "feb", new=[1], rate=[0.5], code=["007"])
    after = read_rows(db, "t")
    assert (after.schema, after.rows()) == (before.schema, before.rows())


def test_columns_are_matched_by_name_whatever_the_case_and_order(db):
    load(db, "jan", Amount=[1], note=["a"])
    load(db, "feb", table="T", NOTE=["b"], amount=[2])
    assert read_rows(db, "t").select("Amount", "note").rows() == [(1, "a"), (2, "b")]


def test_two_names_for_one_column_are_refused(db):
    with pytest.raises(DataError, match='"a" and "A" would be one column'):
        load(db, "jan", a=[1], A=[2])


def test_replacing_every_row_may_change_a_columns_type(db):
    write_rows(db, "t", pl.DataFrame({"code": [7]}))
    sql(db, "CREATE INDEX by_code ON t (code)")
    write_rows(db, "t", pl.DataFrame({"code": ["007"]}))
    assert read_rows(db, "t").rows() == [("007",)]


def test_widening_keeps_indexes_constraints_defaults_and_comments(db):
    sql(
        db,
        """CREATE SCHEMA claims; USE claims.claims;
        CREATE TABLE "my t" (id INT PRIMARY KEY, amount INT, file TEXT, origin TEXT NOT NULL DEFAULT 'desk');
        CREATE UNIQUE INDEX "by ON amount" ON "my t" (amount);
        COMMENT ON COLUMN "my t".amount IS 'it''s net'""",
    )
    load(db, "jan", "claims.my t", id=[1], amount=[10])
    load(db, "feb", "claims.my t", id=[2], amount=[10.49])
    assert read_rows(db, "claims.my t").rows() == [(1, 10, "jan", "desk"), (2, 10.49, "feb", "desk")]
    assert sql(db, "SELECT comment FROM duckdb_columns() WHERE column_name = 'amount'") == [("it's net",)]
    for row in ({"id": [3], "amount": [10]}, {"id": [1], "amount": [11]}):
        with pytest.raises(DataError, match=r"(?i)duplicate key"):
            load(db, "mar", "claims.my t", **row)


@pytest.mark.parametrize("rule", ["PRIMARY KEY", "UNIQUE", "CHECK (id > 0)"])
def test_a_constrained_column_that_cannot_widen_is_a_refusal(db, rule):
    sql(db, f"CREATE TABLE t (id INT {rule}, file TEXT); INSERT INTO t VALUES (1, 'jan')")
    with pytest.raises(DataError, match=r'"id".*from INTEGER to DOUBLE'):
        load(db, "feb", id=[2.5])
    assert read_rows(db, "t").rows() == [(1, "jan")]


def test_declared_types_stay_while_the_values_fit(db):
    sql(db, "CREATE TABLE t (amount DECIMAL(9, 2), id UUID, kind ENUM('a', 'b'), file TEXT)")
    uuid = "00000000-0000-0000-0000-000000000001"
    load(db, "jan", amount=[10.49], id=[uuid], kind=["a"])
    assert sql(db, "SELECT typeof(amount), typeof(id) FROM t") == [("DECIMAL(9,2)", "UUID")]
    assert read_rows(db, "t").rows() == [(Decimal("10.49"), uuid, "a", "jan")]


def test_less_common_types_come_back_equal(db):
    frame = pl.DataFrame(
        {
            "span": [timedelta(days=-400, microseconds=1)],
            "huge": pl.Series([10**30], dtype=pl.Int128),
            "clock": [time(1, 2, 3, 4)],
            "instant": [datetime(2026, 1, 1, tzinfo=UTC)],
            "^odd.*$": [b"\0"],
        }
    )
    write_rows(db, "t", frame)
    assert read_rows(db, "t").to_dicts() == frame.to_dicts()


@pytest.mark.parametrize("column", [pl.Series([1], dtype=pl.Duration("ns")), pl.Series([[timedelta(1)]])])
def test_values_that_duckdb_cannot_give_back_are_refused(db, column):
    with pytest.raises(DataError, match=r'"x" is .*cannot hold'):
        load(db, "jan", x=column)


def series(dtype, values):
    return st.lists(st.none() | values, min_size=1, max_size=3).map(
        lambda items: pl.Series(items, dtype=dtype)
    )


def decimals(scale):
    return st.integers(-(10**25), 10**25).map(lambda digits: Decimal(digits).scaleb(-scale))


NUMBERS = st.one_of(
    series(pl.Int8, st.integers(-128, 127)),
    series(pl.Int64, st.integers(-9, 9) | st.sampled_from([2**53 + 1, 2**60, 2**63 - 1, -(2**63)])),
    series(pl.UInt64, st.integers(0, 2**64 - 1)),
    series(pl.Float32, st.floats(width=32)),
    series(pl.Float64, st.floats() | st.sampled_from([10.49, 3.0, 2.0**60])),
    series(pl.Decimal(38, 2), decimals(2) | st.just(Decimal("0.10"))),
    series(pl.Decimal(38, 12), decimals(12)),
)
MOMENTS = st.one_of(
    series(pl.Date, st.dates()),
    *(series(pl.Datetime(unit, zone), st.datetimes()) for unit in ("ms", "us") for zone in (None, "UTC")),
    *(series(pl.Datetime("ns", zone), st.integers(-(2**62), 2**62)) for zone in (None, "Asia/Tokyo")),
)
OTHERS = series(pl.String, st.sampled_from(["007", "1.5", "2026-01-01"])) | series(pl.Boolean, st.booleans())


def meanings(column):
    """Each value apart from its type: a number by its digits, a moment by its nanosecond."""
    dtype = column.dtype
    if dtype.is_numeric():
        return [
            None if value is None else "NaN" if value != value else Decimal(str(value)) for value in column
        ]
    if dtype.is_temporal():
        tick = {"ms": 10**6, "us": 10**3, "ns": 1, None: 86_400 * 10**9}[getattr(dtype, "time_unit", None)]
        aware = bool(getattr(dtype, "time_zone", None))
        return [None if value is None else (value * tick, aware) for value in column.to_physical()]
    return [None if value is None else repr(value) for value in column]


@seed(4)
@settings(max_examples=50, deadline=None, database=None)
@given(
    loads=st.one_of(
        st.lists(kind, min_size=2, max_size=4) for kind in (NUMBERS, MOMENTS, NUMBERS | MOMENTS | OTHERS)
    ),
    indexed=st.booleans(),
)
@example([pl.Series([2**53 + 1]), pl.Series([0.5]), pl.Series([Decimal("0.5")])], True)
@example([pl.Series([0.5]), pl.Series([2**53 + 1]), pl.Series([2**53])], False)
@example([pl.Series([0.05], dtype=pl.Float32), pl.Series([Decimal("0.10")])], False)
@example([pl.Series([2**60]), pl.Series([2.0**60])], False)
@example(
    [pl.Series([1], dtype=pl.Datetime("ms", "UTC")), pl.Series([1], dtype=pl.Datetime("ns", "Asia/Tokyo"))],
    True,
)
@example(
    [
        pl.Series([date.max]),
        pl.Series([1], dtype=pl.Datetime("ns")),
        pl.Series([1], dtype=pl.Datetime("us", "UTC")),
    ],
    False,
)
def test_drifting_types_are_stored_exactly_or_refused_with_the_table_unchanged(
    tmp_path_factory, loads, indexed
):
    db = tmp_path_factory.mktemp("drift") / "drift.duckdb"
    expected, stored = [], None
    # Held open, so that each write skips DuckDB's start-up.
    with duckdb.connect(db) as connection:
        for place, column in enumerate(loads):
            try:
                load(db, str(place), x=column)
            except DataError:
                if stored is None:
                    continue
                assert read_rows(db, "t").schema == stored.schema
            else:
                expected += meanings(column)
            if indexed:
                connection.execute("CREATE INDEX IF NOT EXISTS by_file ON t (file)").fetchall()
            stored = read_rows(db, "t")
            assert meanings(stored["x"]) == expected
        try:
            write_rows(db, "t", pl.DataFrame({"x": loads[-1]}))
        except DataError:  # DuckDB 1 has no type for nanoseconds with a zone.
            assert loads[-1].dtype.time_zone and loads[-1].dtype.time_unit == "ns"
        else:
            assert meanings(read_rows(db, "t")["x"]) == meanings(loads[-1])


def test_a_given_connection_is_closed_even_when_the_write_fails(db):
    opened = []

    @contextmanager
    def connect(path):
        opened.append(duckdb.connect(path))
        yield opened[-1]

    write_rows(db, "t", pl.DataFrame({"x": [1]}), connect=connect)
    with pytest.raises(DataError):
        write_rows(db, "t", pl.DataFrame({"x": ["a"]}), replacing={"x": []}, connect=connect)
    assert len(opened) == 2
    for connection in opened:
        with pytest.raises(duckdb.ConnectionException):
            connection.execute("SELECT 1")


def test_a_steps_own_open_connection_is_no_obstacle(db):
    def connect(path):
        return duckdb.connect(path, config={"custom_user_agent": "dagster"})

    load(db, "jan", x=[1])
    with duckdb.connect(db) as own:
        write_rows(db, "t", pl.DataFrame({"x": [2]}), connect=connect)
        assert own.execute("SELECT x FROM t").fetchall() == [(2,)]
    with duckdb.connect(db, read_only=True):
        assert read_rows(db, "t")["x"].to_list() == [2]


def test_another_process_with_the_file_open_is_waited_for_then_named(db, monkeypatch):
    load(db, "jan", x=[1])
    with held_by_another_program(db) as other:
        monkeypatch.setenv("DATA_ENGINE_LOCK_TIMEOUT", "0.1")
        with pytest.raises(LockTimeoutError, match=r"Another process still had .*claims.duckdb open"):
            load(db, "feb", x=[2])

        turned_away = threading.Event()

        def connect(path):
            try:
                return duckdb.connect(path)
            except duckdb.IOException:
                turned_away.set()
                other.stdin.close()
                raise

        monkeypatch.setenv("DATA_ENGINE_LOCK_TIMEOUT", "60")
        write_rows(db, "t", pl.DataFrame({"x": [3]}), connect=connect)
    assert turned_away.is_set()
    assert read_rows(db, "t")["x"].to_list() == [3]
