"""What is particular to tables that dlt loads."""

import os
import re
import subprocess
import sys
import time
from contextlib import nullcontext
from datetime import datetime
from unittest.mock import Mock

import polars as pl
import pytest

from data_engine.destinations import open_destination
from data_engine.destinations.shared.table_rows import fitted
from data_engine.destinations.warehouse.connection import Connection
from data_engine.destinations.warehouse.types import dlt_column, polars_type
from data_engine.destinations.warehouse.writing import Writing
from data_engine.errors import DataError, FlowValidationError, RefusedLoginError
from data_engine.model.address import Address
from data_engine.model.warehouses import url_of
from tests.support.direct import Crash, Direct
from tests.support.mariadb import PASSWORD
from tests.support.places import WAREHOUSES, on
from tests.support.site import snapshot

server = pytest.mark.server
MYSQL, POSTGRES = WAREHOUSES[1:]


def column(*values):
    return pl.DataFrame({"n": values})


@server
def test_a_table_follows_the_folder_in_one_load_and_an_idle_look_sends_nothing(files, mariadb, monkeypatch):
    def values():
        return [n for (n,) in mariadb.sql(f"SELECT n FROM {table} ORDER BY n")]

    table, direct = f"{mariadb.name}.sales", Direct(files)
    files.flow(f"inbox().step(read).write_table({mariadb.url!r}, {table!r}, replace_by='n')")
    monkeypatch.setattr("data_engine.runtime.running.group.SHORTEST_WAIT", 0)
    for n in range(12):
        files.drop(f"{n:02}.csv", n)
    direct.sync()
    assert values() == list(range(12))
    assert mariadb.sql(f"SELECT count(*) FROM {mariadb.name}._dlt_loads") == [(1,)]

    files.drop("00.csv", 0.5)
    files.drop("later.csv", 3, 11)
    (files.inbox / "01.csv").unlink()
    direct.sync()
    assert values() == [0.5, 2, 3, 11]

    mariadb.sql(f"DROP TABLE {table}")
    mariadb.cable.sent.clear()
    direct.sync()
    assert not mariadb.cable.sent
    files.calls()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 86400)
    direct.sync()
    assert values() == [0.5, 2, 3, 11] and not files.calls()

    mariadb.cable.cut()
    files.drop("02.csv", 1)
    direct.tick()
    assert "cannot be used" in direct.open().notes()["pause"]["reason"]
    kept = [path for path in files.root.rglob("*") if ".state" in path.parts and path.is_file()]
    assert kept and not [path for path in kept if PASSWORD.encode() in path.read_bytes()]


@on([MYSQL])
def test_receipts_tell_the_truth_at_every_statement_even_with_no_transaction(place, monkeypatch):
    """With no transaction, what another connection sees before a statement is what a kill there leaves."""

    def require_honest_receipts():
        receipts = place.receipts()
        for one in receipts:
            assert not one.is_intact or place.read([one])["n"].to_list() == right[one.file], seen
        in_table = {file for (file,) in place.sql(f"SELECT source_file FROM {place.output.table}")}
        assert in_table <= {one.file for one in receipts}, seen
        assert place.sql(f"SELECT n FROM {place.output.table} WHERE source_file = 'a'") == [(1,)], seen

    def watched(name, real):
        def call(db, what, *more):
            if not str(what).startswith("SELECT"):
                seen.append(f"{name} {what}")
                require_honest_receipts()
                if deaths and re.match(deaths[0], seen[-1]):
                    raise Crash(deaths.pop(0))
            return real(db, what, *more)

        return call

    def with_no_transactions(db, *arguments, real=Connection.__init__):
        real(db, *arguments)
        db.sql = Mock(wraps=db.sql, begin_transaction=nullcontext)

    stays, goes = place.put("a", column(1), flow="ws/other"), place.put("b", column(2))
    new, right = place.make("c", column(0.5)), {"a": [1], "b": [2], "c": [0.5]}
    seen, deaths = [], ["declare t", r"run INSERT INTO \S*`t`", "run DELETE .*_receipts"]
    monkeypatch.setattr(Connection, "__init__", with_no_transactions)
    for name in ("run", "load", "declare"):
        monkeypatch.setattr(Connection, name, watched(name, getattr(Connection, name)))
    for _ in range(3):
        with pytest.raises(Crash):
            place.sync(new, remove=[goes])
    monkeypatch.undo()
    place.sync(new, remove=[goes])
    assert place.receipts() == [stays, new] and place.values("n") == [0.5, 1]
    assert not [name for (name,) in place.sql(f"SHOW TABLES IN {place.server.name}") if "_rows_" in name]


@on([MYSQL])
def test_an_interrupt_leaves_the_old_rows_and_stays_an_interrupt(place, monkeypatch):
    def interrupted(db, sql, real=Connection.run):
        if re.match(r"INSERT INTO \S*`t`", sql):
            raise KeyboardInterrupt
        return real(db, sql)

    old = place.put("a", column(1))
    monkeypatch.setattr(Connection, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        place.put("a", column(2))
    assert place.receipts() == [old] and place.values("n") == [1]


@server
def test_values_come_back_under_a_key_after_a_refused_widening_and_a_kill(files, mariadb, monkeypatch):
    def then_die(writing, real=Writing.run):
        real(writing)
        raise Crash

    table, direct = f"{mariadb.name}.sales", Direct(files)
    files.flow(f"inbox().read().write_table({mariadb.url!r}, {table!r}, key='id')")
    (files.inbox / "a.csv").write_text("id,n\n1,10\n2,20\n")
    direct.sync()
    mariadb.sql(f"ALTER TABLE {table} ADD CHECK (id > 0)")
    (files.inbox / "b.csv").write_text("id,n\n-1,0.5\n")
    (files.inbox / "c.csv").write_text("id,n\n2,21\n")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Writing, "run", then_die)
        direct.sync()
    direct.sync()
    assert mariadb.sql(f"SELECT id, n FROM {table} ORDER BY id") == [(1, 10), (2, 21)]


@server
def test_a_flow_keeps_its_values_when_another_flow_widens_them_and_is_refused(files, mariadb):
    table = f"{mariadb.name}.sales"
    write = f".write_table({mariadb.url!r}, {table!r})"
    files.flow(f"inbox().read(){write}")
    files.flow(f"inbox().read().step(lambda c: c.current.select(id=-1, n=0.5)){write}", name="other")
    (files.inbox / "a.csv").write_text("id,n\n1,10\n")
    direct = Direct(files)
    direct.sync()
    mariadb.sql(f"ALTER TABLE {table} ADD CHECK (id > 0)")
    direct.sync("other")
    assert mariadb.sql(f"SELECT id, n FROM {table}") == [(1, 10)]


@on([MYSQL, POSTGRES])
def test_a_table_that_a_person_made_rounds_nothing_and_keeps_its_defaults_and_rows(place):
    table = place.output.table
    place.sql(f"CREATE SCHEMA IF NOT EXISTS {table.partition('.')[0]}")
    place.sql(
        f"CREATE TABLE {table} (n bigint, CHECK (n > 0), at timestamp(0) NULL, code varchar(3), "
        "state varchar(9) DEFAULT 'new')"
    )
    place.sql(f"INSERT INTO {table} (n) VALUES (7)")
    good = place.put("a", column(1))
    for bad, why in (
        ({"at": [datetime(2026, 1, 1, microsecond=5)]}, '"at" .* would change'),
        ({"code": ["abc "]}, '"code" .* would change'),
        ({"code": ["abcd"]}, "too long"),
        ({"n": [-1]}, "(?i)constraint"),
    ):
        with pytest.raises(DataError, match=why):
            place.put("a", pl.DataFrame(bad))
    assert place.receipts() == [good]
    assert place.sql(f"SELECT n, state FROM {table} ORDER BY n") == [(1, "new"), (7, "new")]

    place.put("b", column(0.5))
    assert place.sql(f"SELECT n FROM {table} ORDER BY n") == [(0.5,), (1,), (7,)]
    with pytest.raises(DataError, match=r"(?i)constraint"):
        place.put("c", column(-0.5))


@on([POSTGRES])
def test_a_view_keeps_a_dropped_column_and_the_values_of_one_that_must_widen(place):
    place.put("a", pl.DataFrame({"n": [1], "old": [1]}))
    place.sql("CREATE VIEW everything AS SELECT * FROM s.t")
    place.put("a", column(2), version="2")
    with pytest.raises(DataError, match=r'"n" .* must become Float64.* any view'):
        place.put("b", column(0.5), version="2")
    assert place.sql("SELECT n, old FROM everything") == [(2, None)]


@server
def test_a_warehouse_that_cannot_widen_fails_the_file_until_the_type_is_declared(files, mariadb, monkeypatch):
    table, direct = f"{mariadb.name}.sales", Direct(files)
    monkeypatch.setattr(Connection, "retype", lambda db, *_: db.run("ALTER TABLE"))
    files.flow(f"inbox().read().write_table({mariadb.url!r}, {table!r})")
    for name, n in (("a.csv", 1), ("b.csv", 0.5)):
        files.drop(name, n)
        direct.sync()
    assert direct.states() == {"a.csv": "done", "b.csv": "failed"}
    assert mariadb.sql(f"SELECT n FROM {table}") == [(1,)]

    files.flow(f"inbox().read(columns={{'n': pl.Float64}}).write_table({mariadb.url!r}, {table!r})")
    direct.sync()
    assert mariadb.sql(f"SELECT n FROM {table} ORDER BY n") == [(0.5,), (1,)]


@server
def test_a_wrong_password_is_a_refused_login_and_is_not_shown(mariadb):
    with pytest.raises(RefusedLoginError, match="Access denied") as raised:
        open_destination("mysql", Address(url=mariadb.url.replace(PASSWORD, "hunter2"))).probe()
    assert "hunter2" not in str(raised.value)


@pytest.mark.slow
def test_a_flow_takes_dlt_destinations_and_dlt_leaves_no_folder_and_sends_no_telemetry(
    files, tmp_path_factory
):
    databases = files.workspace / "databases"
    databases.mkdir()
    one, two = (f"dlt.destinations.duckdb({str(databases / name)!r})" for name in ("db.duckdb", "two.duckdb"))
    files.flow(f"inbox().read().write_table({one}, 's.t').write_table({two}, 's.u')", "import dlt")
    files.drop("a.csv", 1)
    home = tmp_path_factory.mktemp("home")
    script = (
        "import sys, data_engine; data_engine.load_flow('docs', data_root=sys.argv[1]).run_once()\n"
        "from dlt.common.runtime import anon_tracker; print(anon_tracker._ANON_TRACKER_ENDPOINT)"
    )
    environment = {name: value for name, value in os.environ.items() if "DLT" not in name}
    environment |= dict.fromkeys(("HOME", "TMPDIR", "DLT_DATA_DIR"), str(home))
    environment["RUNTIME__DLTHUB_TELEMETRY_ENDPOINT"] = "http://127.0.0.1:1"
    said = subprocess.check_output(
        [sys.executable, "-c", script, files.workspace], env=environment, text=True
    )
    assert said.strip() == "None" and not snapshot(home)
    assert files.sql("SELECT n FROM s.t") == files.sql("SELECT n FROM s.u", "two.duckdb") == [(1,)]


def test_a_table_needs_its_schema(files):
    files.flow("inbox().read().write_table('mysql://127.0.0.1:1/db', 'sales')")
    with pytest.raises(FlowValidationError, match=r'Write "schema\.sales"'):
        files.load()


@pytest.mark.slow
def test_two_bigquery_projects_are_two_destinations():
    import dlt

    assert len({url_of(dlt.destinations.bigquery(project_id=name)) for name in ("test", "live")}) == 2


@pytest.mark.slow
def test_bigquery_is_asked_for_numeric_only_where_that_has_the_digits(monkeypatch):
    """BigQuery's NUMERIC has at most 29 digits before the point, and 9 after it."""
    import dlt

    monkeypatch.setattr(dlt.destinations.bigquery, "configuration", Mock(return_value=Mock(credentials=None)))
    monkeypatch.setattr(dlt.destinations.bigquery, "client", lambda destination, *_: Mock(of=destination))
    mapper = Connection(dlt.destinations.bigquery(), "s").client.of.capabilities().get_type_mapper()
    for digits, wanted in {
        (38, 2): "BIGNUMERIC(38,2)",
        (31, 2): "NUMERIC(31,2)",
        (20, 10): "BIGNUMERIC(20,10)",
    }.items():
        assert mapper.to_destination_type(dlt_column("n", pl.Decimal(*digits)), {}) == wanted
        assert polars_type(mapper.from_destination_type(wanted, None, None), {}) == pl.Decimal(*digits)


@pytest.mark.slow
def test_limits_come_from_dlt():
    limits = open_destination("snowflake", Address(url="snowflake://me:dummy@127.0.0.1/db")).limits
    assert limits.longest_name == 255
    with pytest.raises(DataError, match="keeps that name"):
        fitted(pl.DataFrame({"_SOURCE_ID": [1]}), limits, "s.t", by_file=True)
    with pytest.raises(DataError, match="at most 16777216 bytes"):
        limits.exactly(pl.Series("text", ["x" * (2**24 + 1)]))
