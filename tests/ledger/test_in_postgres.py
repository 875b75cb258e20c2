"""The ledger in Postgres, which is all that workers on several machines share."""

import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from data_engine.errors import UnavailableError
from data_engine.filesystems import backoff
from data_engine.ledger import folder
from data_engine.ledger.ledger import open_ledger
from data_engine.ledger.schema import chunks
from data_engine.store.store import area_of
from tests.support.direct import Direct
from tests.support.site import Site, eventually

pytestmark = pytest.mark.server

HOLD = """
import sys, pathlib
from data_engine.ledger.ledger import open_ledger
with open_ledger(pathlib.Path()).lock("run", "A run"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def ledger(postgres, files, monkeypatch):
    monkeypatch.setenv("DATA_ENGINE_LEDGER", postgres.url)
    yield (ledger := open_ledger(files.root))
    ledger.database.close()


def test_a_lock_keeps_out_other_threads_and_processes_and_dies_with_its_holder(ledger):
    with ledger.lock("run", "A run"):
        assert not ledger.lock("run", "A run").try_acquire()
        assert not ledger.lock("other", "Another run").is_taken()
    with subprocess.Popen(
        [sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline().strip() == b"held"
        lock = ledger.lock("run", "A run")
        assert lock.is_taken() and not lock.try_acquire()
        holder.kill()
    eventually(lambda: not lock.is_taken(), 20)


def test_after_a_restart_of_the_server_only_one_who_holds_no_lost_lock_may_write(ledger, postgres):
    ledger.set_notes("ws/docs", {"n": 1})
    with ledger.lock("run", "A run"):
        postgres.cable.cut()
        postgres.server.stop()
        try:
            with pytest.raises(UnavailableError, match="cannot be used") as raised:
                ledger.notes("ws/docs")
        finally:
            postgres.server.start()
        postgres.cable.mend()
        assert "dummy" not in str(raised.value)
        with pytest.raises(UnavailableError, match="was lost"):
            ledger.set_notes("ws/docs", {"n": 2})
    assert ledger.notes("ws/docs") == {"n": 1}
    ledger.set_notes("ws/docs", {"n": 3})
    assert ledger.notes("ws/docs") == {"n": 3}


def test_a_run_that_loses_the_ledger_is_made_good_once_it_is_back(
    ledger, postgres, files, monkeypatch, no_backoff
):
    files.flow(
        "inbox().step(read).step(pull).write_table('db.duckdb', 't')",
        "def pull(context):\n    os.pull()\n    return context.current",
    )
    for n in range(3):
        files.drop(f"{n}.csv", n)
    monkeypatch.setattr("os.pull", postgres.cable.cut, raising=False)
    direct = Direct(files)
    direct.tick()
    with pytest.raises(UnavailableError):
        direct.states()
    monkeypatch.setattr("os.pull", lambda: None)
    postgres.cable.mend()
    direct.sync()
    assert files.sql("SELECT n FROM t ORDER BY n") == [(0,), (1,), (2,)]
    assert set(direct.states().values()) == {"done"}


def test_a_lock_outlasts_the_servers_limit_on_idle_sessions(postgres, files, monkeypatch):
    postgres.sql(f"ALTER DATABASE {postgres.url.rpartition('/')[2]} SET idle_session_timeout = 500")
    monkeypatch.setenv("DATA_ENGINE_LEDGER", postgres.url)
    with closing((ledger := open_ledger(files.root)).database), ledger.lock("run", "A run"):
        postgres.sql("SELECT pg_sleep(1)")
        ledger.set_notes("ws/docs", {"n": 1})
        assert ledger.lock("run", "A run").is_taken()


def test_no_file_is_blamed_for_a_restart_of_the_server(ledger, postgres, files, monkeypatch, no_backoff):
    def restart():
        postgres.sql("CHECKPOINT")  # In a long step, the note that it has begun is on the disk by now.
        postgres.server.stop()
        postgres.server.start()

    postgres.sql("CREATE PUBLICATION everything FOR ALL TABLES")  # Every table of the ledger must allow one.
    files.flow(
        "inbox().step(read).step(pull).write_table('db.duckdb', 't')",
        "def pull(context):\n    os.pull()\n    return context.current",
    )
    files.drop("a.csv", 1)
    monkeypatch.setattr("os.pull", restart, raising=False)
    (direct := Direct(files)).tick()
    assert direct.states() == {"a.csv": "pending"}
    assert not direct.open().files()
    monkeypatch.setattr("os.pull", lambda: None)
    direct.sync()
    assert files.sql("SELECT n FROM t") == [(1,)]


def test_what_one_worker_keeps_in_state_another_finds(ledger, postgres, s3, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "PART", 500)
    first, second = Site(tmp_path / "one"), Site(tmp_path / "some" / "where" / "else")
    for site in (first, second):
        site.flow(
            f"""Flow(group='D').watch(mode='poll', source='{s3.url}/in', storage_options={s3.options}, interval='1s', settle=0)
            .read(columns={{'n': pl.Int64}}, max_rejects=1).step(noted).write_table({postgres.direct_url!r}, 't')""",
            "def noted(context):\n    note('ran')\n    return context.current",
        )
        site.flow("Flow(group='D').load('docs/rejects')", name="bad_rows")
    s3.put("in/a.csv", b"n\n1\nx\n")
    s3.put("in/b.csv", b"n\n2\n")
    Direct(first).sync()
    assert second.load("bad_rows").preview().lazy().collect()["value"].to_list() == ["x"]
    s3.remove("in/a.csv")
    Direct(first).sync()
    assert postgres.sql("SELECT n FROM t") == [(2,)]
    assert not list(first.root.rglob("*.parquet"))
    shutil.rmtree(first.root)

    (direct := Direct(second)).restore()
    direct.sync()
    assert postgres.sql("SELECT n FROM t ORDER BY n") == [(1,), (2,)]
    assert second.calls() == []
    assert postgres.sql(f"SELECT max(part) > 0 FROM {chunks.name}") == [(True,)]
    direct.forget(orphans=True)
    assert postgres.sql("SELECT n FROM t") == [(2,)]
    store = direct.open().store
    assert store.names_in(area_of("ws/docs")) == set(direct.open().files()["b.csv"].stored_names())


def test_a_refused_login_is_not_tried_again_until_the_password_is_another(postgres, files, monkeypatch):
    monkeypatch.setattr(backoff, "LOGIN_DIGITS", 12)  # or one login in 4,096 would look like the last
    monkeypatch.setenv("DATA_ENGINE_LEDGER", postgres.url.replace("dummy%2Fpg%40secret", "not%2Fhunter2"))
    for _ in range(2):
        postgres.cable.sent.clear()
        with pytest.raises(UnavailableError, match="password authentication failed"):
            open_ledger(files.root)
    assert not postgres.cable.sent
    assert not [file for file in (files.root / "waits").iterdir() if "hunter2" in file.read_text()]

    monkeypatch.setenv("DATA_ENGINE_LEDGER", postgres.url)
    open_ledger(files.root).database.close()
