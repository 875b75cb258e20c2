"""What is particular to tables in Postgres."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal

import polars as pl
import psycopg
import pytest

from data_engine.destinations import open_destination
from data_engine.destinations.shared import table_rows
from data_engine.errors import DataError, UnavailableError
from data_engine.model.address import Address
from data_engine.storage.postgres import connection
from tests.support.places import on

pytestmark = [pytest.mark.server, on(["postgres"])]


def test_connections_that_make_one_keyed_table_at_once_agree(place):
    def write(writer):
        for turn in range(4):
            frame = pl.DataFrame({"id": [0, writer + 1], "n": [10 * turn + writer] * 2})
            place.put(f"{turn}{writer}", frame, key=["id"], name="s.t")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert place.sql("SELECT id, n FROM s.t ORDER BY id") == [(0, 33), (1, 30), (2, 31), (3, 32), (4, 33)]
    assert [one.rows for one in place.receipts()] == [2] * 16


def test_a_silent_server_a_held_table_and_a_wrong_password_are_unavailable(place, monkeypatch):
    place.put("a", pl.DataFrame({"n": [1]}))
    monkeypatch.setenv("DATA_ENGINE_LOCK_TIMEOUT", "0.2")
    with psycopg.connect(place.server.direct_url) as other:
        other.execute("LOCK TABLE t")
        assert place.destination.receipts([], others=True) is None
        with pytest.raises(UnavailableError, match="lock timeout"):
            place.put("a", pl.DataFrame({"n": [2]}))

    change = place.stage("a", pl.DataFrame({"n": [2]}))
    with (
        pytest.raises(UnavailableError, match="did not answer for 1 s"),
        place.destination.publish([change], []),
    ):
        place.server.cable.is_silent = True
    monkeypatch.setattr(connection, "TIMEOUT", 4)
    with pytest.raises(UnavailableError, match="timeout"):
        place.destination.probe()
    place.server.cable.mend()
    assert place.values("n") == [1]

    wrong = Address(url=place.server.url.replace("dummy%2Fpg%40secret", "not%2Fhunter2"))
    with pytest.raises(UnavailableError, match="password authentication failed") as raised:
        open_destination(place.location, wrong).probe()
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
    for bad, why in (({"n": -7}, "check constraint"), ({"n": 0.5}, "used by")):
        with pytest.raises(DataError, match=why) as raised:
            place.put("c", pl.DataFrame([row | bad]), key=["id"])
        assert "abc" not in str(raised.value)


def test_a_batch_that_drops_a_column_keeps_the_views_over_the_others(place):
    place.put("", pl.DataFrame({"n": [1], "old": [1]}))
    place.sql("CREATE VIEW v AS SELECT n FROM t")
    place.put("", pl.DataFrame({"n": [2]}))
    assert place.sql("SELECT * FROM v") == place.sql("SELECT * FROM t") == [(2,)]


def test_a_look_counts_rows_only_after_a_person_has_changed_the_table(place):
    def counts():
        place.server.cable.sent.clear()
        return [
            one.rows for one in place.receipts()
        ], b'count(*) FROM "public"."t"' in place.server.cable.sent

    place.put("a", pl.DataFrame({"n": [1, 2]}))
    assert counts() == ([2], False)
    place.sql("DELETE FROM t WHERE n = 1")
    assert [counts(), counts()] == [([1], True), ([1], False)]
    place.put("a", pl.DataFrame({"n": [1, 2]}))
    assert counts() == ([2], False)
    place.sql("ALTER TABLE t RENAME TO old; CREATE TABLE t AS SELECT * FROM old LIMIT 1")
    assert counts() == ([1], True)
    place.sql("DROP TABLE t")
    assert counts() == ([], False)


def test_rows_are_loaded_with_copy_and_read_in_parts(place, monkeypatch):
    receipt = place.put("a", pl.DataFrame({"n": range(25)}))
    assert b'COPY "public"."t"' in place.server.cable.sent
    monkeypatch.setattr(table_rows, "ROWS_IN_MEMORY", 10)
    assert sorted(place.read([receipt])["n"]) == list(range(25))
    assert max(pl.read_parquet(part).height for part in (place.folder / "copies").rglob("*.parquet")) == 10
