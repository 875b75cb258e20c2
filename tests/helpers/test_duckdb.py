import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import duckdb
import polars as pl
import pytest

from data_engine import helpers
from data_engine.errors import DataError
from data_engine.storage.duckdb.rows import write_rows
from tests.support.databases import sql


@pytest.fixture
def db(tmp_path):
    return tmp_path / "new" / "warehouse.duckdb"


def rows(db, table="t", **options):
    return helpers.read_table(db, table, **options).rows()


def test_replace_table_makes_folders_and_schemas_and_adds_columns(db):
    assert helpers.replace_table(db, "warehouse.t", df=pl.LazyFrame({"a": [1]})).rows() == [(1,)]
    assert (
        helpers.replace_table(str(db), "warehouse.t", df=pl.DataFrame({"b": ["x"]}), return_df=False) is None
    )
    assert rows(db, "warehouse.t") == [(None, "x")]
    assert [path.name for path in db.parent.iterdir()] == [db.name]


def test_names_and_values_are_never_read_as_sql(db):
    table, column, value = 'x"; DROP TABLE t; --', 'it\'s "a" ?', "'); DROP TABLE t; --"
    helpers.replace_rows_by_file(db, table, df=pl.DataFrame({column: [value]}), file_hash=value)
    helpers.ensure_index(db, table, columns=column)
    helpers.replace_rows_by_values(db, table, df=pl.DataFrame({column: [value], "n": [1]}), column=column)
    found = helpers.read_rows_by_values(db, table, column=column, is_in=[value], select=[column, "n"])
    assert found.to_dicts() == [{column: value, "n": 1}]


def test_replace_rows_by_file_replaces_only_that_files_rows(db):
    helpers.replace_rows_by_file(db, "t", df=pl.DataFrame({"x": [10, 11]}), file_hash="jan")
    helpers.replace_rows_by_file(db, "t", df=pl.DataFrame({"x": [10.49]}), file_hash="feb")
    returned = helpers.replace_rows_by_file(db, "t", df=pl.LazyFrame({"X": [12]}), file_hash="jan")
    assert returned.to_dicts() == [{"X": 12, "file_key": "jan"}]
    assert rows(db) == [(10.49, "feb"), (12, "jan")]


@pytest.mark.parametrize("empty", [pl.DataFrame(), pl.DataFrame(schema={"x": pl.String})])
def test_an_empty_frame_clears_a_files_rows(db, empty):
    for file in ("jan", "feb"):
        helpers.replace_rows_by_file(
            db, "t", df=pl.DataFrame({"x": [1]}), file_hash=file, file_hash_column="f"
        )
    helpers.replace_rows_by_file(db, "t", df=empty, file_hash="jan", file_hash_column="f")
    assert rows(db) == [(1, "feb")]


def test_the_hash_never_overwrites_a_users_column(db):
    with pytest.raises(ValueError, match='other values in "file_key"'):
        helpers.replace_rows_by_file(db, "t", df=pl.DataFrame({"file_key": ["mine"]}), file_hash="jan")


def test_two_flows_that_name_themselves_both_keep_their_rows(db):
    for flow in ("north", "south"):
        source = {"source_file": ["jan.csv"], "source_flow": [flow]}
        write_rows(db, "t", pl.DataFrame(source), replacing=source)
    assert rows(db) == [("jan.csv", "north"), ("jan.csv", "south")]


def test_replace_rows_by_values_treats_null_as_a_value(db):
    helpers.replace_rows_by_values(db, "t", df=pl.DataFrame({"k": [1, 2, None], "x": [1, 2, 3]}), column="k")
    helpers.replace_rows_by_values(
        db, "t", df=pl.DataFrame({"K": [1.0, 2.4, None], "x": [4, 5, 6]}), column="K"
    )
    assert rows(db) == [(2, 2), (1, 4), (2.4, 5), (None, 6)]


def test_replace_rows_by_values_does_not_take_text_for_a_number(db):
    helpers.replace_table(db, "t", df=pl.DataFrame({"k": [7]}))
    with pytest.raises(DataError, match=r'"k" is BIGINT .* VARCHAR'):
        helpers.replace_rows_by_values(db, "t", df=pl.DataFrame({"k": ["007"]}), column="k")
    assert rows(db) == [(7,)]


def test_a_dimension_numbers_new_keys_in_sorted_order_and_keeps_old_ones(db):
    first = helpers.build_dimension(db, "d", df=pl.DataFrame({"a": ["y", None, "x", "y"], "b": [1, 1, 1, 1]}))
    assert first.rows() == [(1, "x", 1), (2, "y", 1), (3, None, 1)]
    second = helpers.build_dimension(db, "d", df=pl.LazyFrame({"B": [1.5, 1.0, 1.0], "a": ["x", None, "a"]}))
    assert second.to_dict(as_series=False) == {
        "dimension_key": [3, 4, 5],
        "B": [1, 1, 1.5],
        "a": [None, "a", "x"],
    }
    assert helpers.build_dimension(db, "d", df=first.drop("dimension_key"), return_df=False) is None
    assert len(rows(db, "d")) == 5


def test_a_dimension_keeps_one_natural_key(db):
    helpers.build_dimension(db, "d", df=pl.DataFrame({"a": [7, 7], "b": [1, 2]}))
    with pytest.raises(DataError, match="one natural key"):
        helpers.build_dimension(db, "d", df=pl.DataFrame({"a": [7]}))
    with pytest.raises(DataError, match="would repeat rows"):
        helpers.attach_dimension(db, "d", df=pl.DataFrame({"a": [7]}), on="a")
    with pytest.raises(DataError, match=r'"a" is Int64 in table "d" but String in df'):
        helpers.attach_dimension(db, "d", df=pl.DataFrame({"a": ["007"], "b": [1]}), on=["a", "b"])


def test_a_dimension_outlives_compacting(db):
    helpers.build_dimension(db, "d", df=pl.DataFrame({"a": ["p"], "b": [None]}))
    assert helpers.compact_database(db)["dropped_columns"].to_list() == [["b"]]
    mapping = helpers.build_dimension(db, "d", df=pl.DataFrame({"a": ["p", "p"], "b": ["x", None]}))
    assert mapping.rows() == helpers.read_table(db, "d").rows() == [(1, "p", None), (2, "p", "x")]


def test_attach_dimension_is_a_left_join_in_the_frames_order(db):
    helpers.build_dimension(db, "d", df=pl.DataFrame({"a": [5, None]}), key_column="id")
    frame = pl.DataFrame({"a": pl.Series([None, 9, 5], dtype=pl.Int8), "x": [1, 2, 3]})
    attached = helpers.attach_dimension(db, "d", df=frame, on="a", key_column="id")
    assert attached.rows() == [(None, 1, 2), (9, 2, None), (5, 3, 1)]
    assert helpers.attach_dimension(db, "d", df=frame, on="a", key_column="id", drop_key=True).columns == [
        "x",
        "id",
    ]


def test_normalizing_then_denormalizing_gives_the_frame_back(db):
    frame = pl.DataFrame({"x": [1, 2, 3], "a": ["q", None, "q"], "b": [date(2026, 1, 1)] * 3})
    facts = helpers.normalize_columns(db, "d", df=frame, on=["a", "b"])
    assert facts.to_dict(as_series=False) == {"x": [1, 2, 3], "dimension_key": [1, 2, 1]}
    assert helpers.denormalize_columns(db, "d", df=facts, drop_key=True).equals(frame)
    assert helpers.denormalize_columns(db, "d", df=facts, select="a").columns == ["x", "dimension_key", "a"]
    assert helpers.normalize_columns(db, "d", df=frame, on=["a", "b"], returns="map").shape == (2, 3)
    assert helpers.normalize_columns(db, "d", df=frame, on=["a", "b"], returns=None) is None
    assert helpers.normalize_columns(db, "d", df=frame.clear(), on=["a", "b"], drop_key=False).shape == (0, 4)


BUILDER = """
import sys, polars as pl
from data_engine.helpers import build_dimension
print(flush=True)
sys.stdin.read()
for turn in range(4):
    build_dimension(sys.argv[1], "d", df=pl.DataFrame({"a": [f"{sys.argv[2]}{turn}", "shared"]}))
"""


def test_four_writers_in_threads_and_processes_never_share_a_key(db):
    def build(name):
        frames = (pl.DataFrame({"a": [f"{name}{turn}", "shared"]}) for turn in range(4))
        return pl.concat(helpers.build_dimension(db, "d", df=frame) for frame in frames)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", BUILDER, db, "p"], **pipes) as one,
        subprocess.Popen([sys.executable, "-c", BUILDER, db, "q"], **pipes) as two,
        ThreadPoolExecutor(2) as pool,
    ):
        for process in (one, two):
            process.stdout.readline()
        for process in (one, two):
            process.stdin.close()
        returned = pl.concat(pool.map(build, "st"))
    assert (one.returncode, two.returncode) == (0, 0)
    stored = rows(db, "d")
    assert sorted(key for key, _ in stored) == list(range(1, 18))
    assert len({value for _, value in stored}) == 17
    assert set(returned.rows()) <= set(stored)


def test_read_table_selects_filters_and_limits(db):
    helpers.replace_table(db, "t", df=pl.DataFrame({"a": [1, 2, 3], "b": ["x", "y", "z"]}))
    assert rows(db, select="b", where="a > 1 -- not the first", limit=1) == [("y",)]
    assert rows(db, select=["b", "a"], limit=0) == []
    with pytest.raises(DataError, match=r'no column "c" .* It has: a, b'):
        rows(db, select="c")


def test_read_sql_reads_and_cannot_write(db):
    helpers.replace_table(db, "t", df=pl.DataFrame({"a": [1, 2]}))
    with pytest.raises(duckdb.Error, match="read-only"):
        helpers.read_sql(db, sql="DELETE FROM t")
    result = helpers.read_sql(db, sql="SELECT sum(a) AS n, INTERVAL 2 DAY AS span FROM t;")
    assert result.to_dicts() == [{"n": 3, "span": timedelta(2)}]


@pytest.mark.parametrize(
    "call",
    [
        lambda db: helpers.read_table(db, "t"),
        lambda db: helpers.read_sql(db, sql="SELECT 1"),
        lambda db: helpers.read_rows_by_values(db, "t", column="a", is_in=[], select="a"),
        lambda db: helpers.attach_dimension(db, "t", df=pl.DataFrame({"a": [1]}), on="a"),
        lambda db: helpers.ensure_index(db, "t", columns="a"),
        helpers.compact_database,
    ],
)
def test_reading_creates_no_file(db, call):
    with pytest.raises(DataError, match="no database at"):
        call(db)
    assert not db.parent.exists()


def test_read_rows_by_values_follows_the_order_given(db):
    helpers.replace_table(db, "t", df=pl.DataFrame({"k": [1, 2, None, 2, 3], "x": list("abcde")}))

    def find(values):
        return helpers.read_rows_by_values(db, "t", column="k", is_in=values, select="x")

    assert find([2, None, 9, 1, 2, 2.6])["x"].to_list() == ["b", "d", "c", "a"]
    assert find([None])["x"].to_list() == ["c"]
    assert (find([]).height, find([]).schema) == (0, {"x": pl.String})
    with pytest.raises(DataError, match=r"BIGINT .* VARCHAR"):
        find(["001"])


def test_ensure_index_is_idempotent(db):
    helpers.replace_table(db, "s.t", df=pl.DataFrame({"a": [1], "order": [2]}))
    name = helpers.ensure_index(db, "s.t", columns=["a", "order"])
    assert name.startswith("idx_de_")
    assert helpers.ensure_index(db, "S.T", columns=["A", "order"]) == name
    assert helpers.ensure_index(db, "s.t", columns="a", name="mine") == "mine"
    with pytest.raises(ValueError, match='"mine" on other columns'):
        helpers.ensure_index(db, "s.t", columns="order", name="mine")
    assert sql(db, "SELECT index_name FROM duckdb_indexes() ORDER BY 1") == [(name,), ("mine",)]


def test_compacting_drops_null_columns_and_keeps_the_indexes_that_apply(db):
    sql(
        db,
        """CREATE TABLE t (gone INT, kept TEXT); INSERT INTO t VALUES (NULL, 'a');
        CREATE INDEX on_gone ON t (kept, (gone + 1)); CREATE INDEX on_kept ON t ((kept || 'gone'))""",
    )
    size = db.stat().st_size
    (report,) = helpers.compact_database(db).to_dicts()
    assert list(report.items()) == [
        ("db_path", str(db)),
        ("table", "t"),
        ("dropped_column_count", 1),
        ("dropped_columns", ["gone"]),
        ("indexes_dropped", ["on_gone", "on_kept"]),
        ("indexes_recreated", ["on_kept"]),
        ("indexes_skipped", ["on_gone"]),
        ("vacuum_requested", True),
        ("vacuumed", True),
        ("size_before_bytes", size),
        ("size_after_bytes", db.stat().st_size),
    ]
    assert rows(db) == [("a",)]
    assert sql(db, "SELECT index_name FROM duckdb_indexes()") == [("on_kept",)]


def test_compacting_spares_the_last_column_empty_tables_constraints_and_the_bookkeeping(db):
    helpers.replace_rows_by_file(db, "t", df=pl.DataFrame({"x": [1]}), file_hash="jan")
    sql(db, "CREATE SCHEMA _data_engine; CREATE TABLE _data_engine.receipts AS SELECT 1 a, NULL::INT b")
    sql(
        db,
        """CREATE TABLE nulls AS SELECT NULL::INT a, NULL::INT b; CREATE TABLE empty (a INT, b INT);
        CREATE TABLE ruled (a INT, b INT UNIQUE); INSERT INTO ruled VALUES (1, NULL)""",
    )
    untouched = helpers.compact_database(db, tables="nulls", drop_all_null_columns=False, vacuum=False)
    assert untouched.select("table", "dropped_column_count", "vacuumed").rows() == [("nulls", 0, False)]
    report = helpers.compact_database(db)
    assert dict(report.select("table", "dropped_columns").rows()) == {
        "empty": [],
        "nulls": ["b"],
        "ruled": [],
        "t": [],
    }


FRAME = pl.DataFrame({"a": [1]})


@pytest.mark.parametrize(
    ("helper", "table", "options", "error", "message"),
    [
        (helpers.replace_table, "a.b.c", {"df": FRAME}, ValueError, "not a table name"),
        (helpers.replace_table, " ", {"df": FRAME}, ValueError, "not a table name"),
        (helpers.replace_table, "t", {"df": {"a": [1]}}, TypeError, "not dict"),
        (helpers.replace_table, "t", {"df": pl.DataFrame()}, ValueError, "no columns"),
        (helpers.replace_rows_by_file, "t", {"df": FRAME, "file_hash": ""}, ValueError, "file_hash"),
        (helpers.replace_rows_by_values, "t", {"df": FRAME.clear(), "column": "a"}, ValueError, "one row"),
        (helpers.replace_rows_by_values, "t", {"df": FRAME, "column": "b"}, ValueError, 'no column "b"'),
        (helpers.build_dimension, "t", {"df": FRAME, "key_column": "A"}, ValueError, "already has"),
        (helpers.normalize_columns, "t", {"df": FRAME, "on": "a", "returns": "x"}, ValueError, "returns"),
        (helpers.normalize_columns, "t", {"df": FRAME, "on": []}, ValueError, "at least one"),
        (helpers.read_table, "t", {"limit": -1}, ValueError, "negative"),
        (helpers.read_rows_by_values, "t", {"column": "a", "is_in": "ab", "select": "a"}, TypeError, "list"),
    ],
)
def test_bad_arguments_are_refused_before_the_database_is_touched(db, helper, table, options, error, message):
    with pytest.raises(error, match=message):
        helper(db, table, **options)
    assert not db.exists()
