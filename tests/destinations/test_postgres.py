"""What is particular to tables in Postgres."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

import polars as pl
import psycopg
import pytest

from data_engine.destinations import open_destination
from data_engine.destinations.shared import table_rows
from data_engine.errors import BusyError, DataError, RefusedLoginError, UnavailableError
from data_engine.ledger.database import LedgerDatabase
from data_engine.model.address import Address
from data_engine.model.receipts import Output
from data_engine.storage.postgres import connection
from tests.support.places import on
from tests.support.servers import new_name

pytestmark = [pytest.mark.server, on(["postgres"])]


def test_flows_that_make_one_table_at_once_agree(place):
    place.output = Output(place.output.location, "s.t")
    changes = [
        place.change(place.make(f"{n}", pl.DataFrame({"n": [n], f"own{n % 4}": [1]}), flow=f"ws/{n}"))
        for n in range(16)
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(place.apply, changes))
    assert place.sql("SELECT n FROM s.t ORDER BY n") == [(n,) for n in range(16)]
    assert [(one.rows, one.is_intact) for one in place.receipts()] == [(1, True)] * 16


def test_a_silent_server_a_held_table_and_a_wrong_password_are_unavailable(place, monkeypatch):
    place.put("a", pl.DataFrame({"n": [1]}))
    monkeypatch.setenv("DATA_ENGINE_LOCK_TIMEOUT", "0.2")
    change = place.change(place.make("a", pl.DataFrame({"n": [2]})))
    place.sql("DELETE FROM t WHERE false")  # After an edit, a look has to read the table.
    with psycopg.connect(place.server.direct_url) as other:
        other.execute("LOCK TABLE t")
        with pytest.raises(BusyError):
            place.receipts()
        with pytest.raises(UnavailableError, match="lock timeout"):
            place.apply(change)

    def rows_with_the_server_silent():
        place.server.cable.is_silent = True
        return change.rows()

    with pytest.raises(UnavailableError, match="did not answer for 1 s"):
        place.apply(replace(change, rows=rows_with_the_server_silent))
    monkeypatch.setattr(connection, "TIMEOUT", 4)
    with pytest.raises(UnavailableError, match="timeout"):
        place.destination.probe()
    place.server.cable.mend()
    assert place.values("n") == [1]

    wrong = Address(url=place.server.url.replace("dummy%2Fpg%40secret", "not%2Fhunter2"))
    with pytest.raises(RefusedLoginError, match="password authentication failed") as raised:
        open_destination("postgres", wrong).probe()
    assert "hunter2" not in str(raised.value)


def test_a_table_that_a_person_made_keeps_its_types_constraints_and_views(place):
    place.sql(
        'CREATE TABLE "T" (id uuid PRIMARY KEY, amount numeric, code varchar(3), at timestamp(0), '
        "n int CHECK (n > 0), twice int GENERATED ALWAYS AS (2 * n) STORED); "
        'CREATE VIEW v AS SELECT n, twice FROM "T"'
    )
    row = {"id": "0" * 8 + "-0000" * 3 + "-" + "0" * 12, "amount": 0.125, "code": "abc", "n": 1}
    place.put("a", pl.DataFrame([row]), key=["id"])
    late = {"n": 2, "code": "abc ", "at": datetime(2026, 1, 1, microsecond=5)}
    place.put("b", pl.DataFrame([row | late]), key=["id"])
    assert place.sql("SELECT * FROM v") == [(2, 4)]
    assert place.values("id", "amount", "code", "at") == [(row["id"], Decimal("0.125"), "abc ", late["at"])]
    for bad, why in (({"n": -7}, "check constraint"), ({"n": 0.5}, "view v|column twice")):
        with pytest.raises(DataError, match=why) as raised:
            place.put("c", pl.DataFrame([row | bad]), key=["id"])
        assert "abc" not in str(raised.value)


def test_a_batch_that_drops_a_column_keeps_the_views_over_the_others(place):
    place.put("", pl.DataFrame({"n": [1], "old": [1]}))
    place.sql("CREATE VIEW v AS SELECT n FROM t")
    place.put("", pl.DataFrame({"n": [2]}))
    assert place.sql("SELECT * FROM v") == place.sql("SELECT * FROM t") == [(2,)]


def test_a_view_of_every_column_keeps_a_dropped_one_and_is_named_when_one_must_widen(place):
    place.put("a", pl.DataFrame({"n": [1], "small": [1], "old": [1]}))
    place.sql("CREATE VIEW everything AS SELECT * FROM t")
    place.put("a", pl.DataFrame({"n": [2], "small": pl.Series([2], dtype=pl.Int16)}), version="2")
    assert place.sql("SELECT n, small, old FROM everything") == [(2, 2, None)]
    with pytest.raises(DataError, match=r'Column "n" .* double precision.* view everything'):
        place.put("b", pl.DataFrame({"n": [0.5]}), version="2")
    place.sync(place.make("", pl.DataFrame({"n": [3]})), remove=place.receipts())
    assert place.sql("SELECT n, source_file FROM everything") == [(3, None)]
    assert [one.is_intact for one in place.receipts()] == [True]


def test_tables_in_a_publication_can_be_changed(place):
    place.put("a", pl.DataFrame({"n": [1]}))
    place.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    place.put("a", pl.DataFrame({"n": [2]}))
    place.sql("DELETE FROM t")
    place.put("a", pl.DataFrame({"n": [3]}))
    assert place.values("n") == [3]


@pytest.mark.parametrize("edit", ["TRUNCATE t", "TRUNCATE low", "ALTER TABLE t DETACH PARTITION low"])
def test_rows_that_leave_with_a_partition_are_missed(place, edit):
    place.sql(
        "CREATE TABLE t (n bigint) PARTITION BY RANGE (n); CREATE TABLE high PARTITION OF t DEFAULT; "
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)"
    )
    place.put("a", pl.DataFrame({"n": [1, 11]}))
    assert [one.is_intact for one in place.receipts()] == [True]
    place.sql(edit)
    assert [one.is_intact for one in place.receipts()] == [False]
    place.put("a", pl.DataFrame({"n": [1, 11]}))
    assert [one.is_intact for one in place.receipts()] == [True] and place.values("n") == [1, 11]


def test_a_role_that_lacks_a_right_is_told_what_to_grant(place, tmp_path):
    place.sql(f"CREATE ROLE {(role := new_name())} LOGIN PASSWORD 'dummy-two'")
    url = f"postgresql://{role}:dummy-two@{place.server.url.rpartition('@')[2]}"
    place.destination = open_destination("postgres", Address(url=url))
    for write in (lambda: place.put("a", pl.DataFrame({"n": [1]})), lambda: LedgerDatabase(url, tmp_path)):
        with pytest.raises(UnavailableError, match=r"permission denied.* GRANT CREATE ON DATABASE"):
            write()
    place.sql(f"GRANT CREATE ON DATABASE {url.rpartition('/')[2]} TO {role}")
    place.sql(f"GRANT USAGE, CREATE ON SCHEMA public TO {role}")
    place.put("a", pl.DataFrame({"n": [1]}))
    LedgerDatabase(url, tmp_path).close()


def test_a_look_counts_rows_only_after_a_person_has_changed_the_table(place):
    def counts():
        place.server.cable.sent.clear()
        intact = [one.is_intact for one in place.receipts()]
        return intact, b'count(*) FROM "public"."t"' in place.server.cable.sent

    place.put("a", pl.DataFrame({"n": [1, 2]}))
    assert counts() == ([True], False)
    place.sql("DELETE FROM t WHERE n = 1")
    assert [counts(), counts()] == [([False], True), ([False], False)]
    place.put("a", pl.DataFrame({"n": [1, 2]}))
    assert counts() == ([True], False)
    place.sql("ALTER TABLE t RENAME TO old; CREATE TABLE t AS SELECT * FROM old LIMIT 1")
    assert counts() == ([False], True)
    place.sql("DROP TABLE t")
    assert counts() == ([], False)


def test_rows_are_loaded_with_copy_and_read_in_parts(place, monkeypatch):
    receipt = place.put("a", pl.DataFrame({"n": range(25)}))
    assert b'COPY "public"."t"' in place.server.cable.sent
    monkeypatch.setattr(table_rows, "ROWS_IN_MEMORY", 10)
    assert sorted(place.read([receipt])["n"]) == list(range(25))
    assert b"FETCH FORWARD 10 " in place.server.cable.sent
