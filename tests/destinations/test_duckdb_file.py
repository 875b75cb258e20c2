"""A DuckDB file in other hands: BI tools' older drivers must open it, and people edit its tables."""

import subprocess
import sys
import time
from unittest.mock import Mock

import duckdb
import polars as pl
import pytest

from data_engine.destinations import duckdb as destination
from tests.support.direct import Direct
from tests.support.places import on


@pytest.fixture
def database(place):
    for file in "ab":
        place.put(file, pl.DataFrame({"id": [1], "of": [file]}), key=["id"])
    return place.address.path


@on(["duckdb"])
def test_a_new_file_has_the_storage_version_of_duckdb_1_0(database):
    header = database.read_bytes()[8:20]
    assert (header[:4], int.from_bytes(header[4:], "little")) == (b"DUCK", 64)


@pytest.mark.slow
def test_the_edits_by_hand_that_the_manual_lists_are_noticed_or_undone_by_forcing(files):
    files.flow("inbox().read().write_table('db.duckdb', 't')")
    files.drop("a.csv", 1, 2)
    files.drop("b.csv", 3)
    (direct := Direct(files)).sync()
    for edit, due in (
        ("DROP TABLE t", ["a.csv", "b.csv"]),
        ("DELETE FROM t WHERE n = 1", ["a.csv"]),
        ("INSERT INTO t FROM t WHERE n = 3", ["b.csv"]),
        ("UPDATE t SET n = 0", []),
    ):
        files.sql(edit)
        assert sorted(key for key, state in direct.states().items() if state == "pending") == due, edit
        direct.sync()
    assert files.command("run", "--once", "--force", "docs").exit_code == 0
    assert files.sql("SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,)]


def test_an_idle_look_opens_a_database_only_once_it_has_changed_and_settled(files, monkeypatch):
    def opens():
        destination._receipt_cache.clear()  # As in a new process.
        with monkeypatch.context() as patch:
            patch.setattr(duckdb, "connect", connect := Mock(wraps=duckdb.connect))
            return direct.states(), connect.call_count

    chain = (
        "Flow(group='D').watch(mode='poll', source='../../inbox', interval='1s', settle=0)"
        ".read().write_table('db.duckdb', 't')"
    )
    files.flow(chain)
    files.drop("a.csv", 1, 2)
    Direct(files).sync()
    files.flow(chain.replace("settle=0", "settle=600"))
    (direct := Direct(files)).sync()
    assert opens() == ({"a.csv": "done"}, 0)
    files.sql("CREATE TABLE mart AS FROM t; DELETE FROM t")
    assert opens() == ({"a.csv": "done"}, 0)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
    assert opens() == opens() == ({"a.csv": "pending"}, 1)
    direct.sync()
    assert opens() == ({"a.csv": "done"}, 0) and files.sql("SELECT count(*) FROM t") == [(2,)]


@pytest.mark.slow
@on(["duckdb"])
def test_duckdb_1_reads_a_new_file(database):
    script = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(duckdb.__version__, db.sql('SELECT \"of\" FROM t').fetchall())"
    old = [
        "uv",
        "run",
        "--quiet",
        "--isolated",
        "--no-project",
        "--with",
        "duckdb==1.4.2",
        "--python",
        sys.executable,
    ]
    said = subprocess.check_output([*old, "python", "-c", script, database], text=True, timeout=300)
    assert said.strip() == "1.4.2 [('b',)]"
