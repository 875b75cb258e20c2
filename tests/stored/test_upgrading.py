"""An upgrade that is killed, has to wait, or finds that the last release was itself cut short."""

import itertools
import json
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from data_engine.destinations import duckdb as duckdb_destination
from data_engine.runtime.tick import recover_and_look
from data_engine.storage.locks import database_lock
from tests.stored.projects import driven, keep_only, lose, sync, tables, unpack, values
from tests.support.databases import held_by_another_program, sql
from tests.support.direct import crash_at
from tests.support.site import Site


def run_sql_in_the_ledger(site, statement, *parameters):
    with closing(sqlite3.connect(site.root / "workspaces/.state/ledger.sqlite")) as ledger, ledger:
        ledger.execute(statement, parameters)


def with_one_flow(site, stored, flow):
    direct = driven(site, unpack(site, stored))
    keep_only(site, [flow])
    if stored != "format_1_tables":  # Each other flow would add the same points to be killed at.
        run_sql_in_the_ledger(site, "DELETE FROM data_engine_records WHERE flow != ?", f"ws/{flow}")
    return direct


def assert_keyed_is_whole(direct):
    """Its hidden and its set-aside rows come back from the store alone."""
    site = direct.site
    assert values(site, "keyed") == [1, 20, 30, 4000, None]
    assert not site.sql(
        "SELECT 1 FROM information_schema.tables WHERE table_name LIKE 'hidden_keyed_________'"
    )
    assert not list(site.root.glob("workspaces/.state/set_aside/ws/keyed/*"))
    lose(direct, "outputs")
    (site.root / "orders/b.csv").unlink()
    sync(direct)
    direct.restore("c.csv", flow="keyed")
    assert (values(site, "keyed"), site.calls()) == ([1, 2, 300, 4000, None], [])


def assert_stored_is_whole(direct):
    direct.restore("c.csv", flow="stored")
    lose(direct, "outputs")
    sync(direct)
    assert direct.site.outputs("stored") == {
        "a.parquet": [2, 4],
        "b.parquet": [40, 60],
        "c.parquet": [600, 800],
        "d.parquet": [8000],
    }
    assert direct.site.calls() == []


def assert_kept_is_whole(direct):
    site = direct.site
    assert not any(file.successes[1:] for file in direct.open("kept").files().values())
    lose(direct, "outputs")
    sync(direct)
    assert (values(site, "kept"), site.outputs("kept")["c.parquet"]) == ([1, 2, 3], [3])


def assert_by_hand_is_whole(direct):
    assert (values(direct.site, "by_file"), values(direct.site, "log")) == ([1, 2], [1, 2, 3])
    assert direct.states("by_hand") == {"a.csv": "done", "b.csv": "done"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "flow", "lost", "assert_whole"),
    [
        ("format_2_more", "keyed", "", assert_keyed_is_whole),
        ("format_2_more", "keyed", "ledger", assert_keyed_is_whole),
        ("format_2_more", "stored", "", assert_stored_is_whole),
        ("format_1_tables", "kept", "", assert_kept_is_whole),
        ("format_1_tables", "by_hand", "", assert_by_hand_is_whole),
    ],
)
def test_an_upgrade_survives_a_kill_at_any_point(tmp_path, stored, flow, lost, assert_whole):
    for step in itertools.count():
        direct = with_one_flow(Site(tmp_path / str(step)), stored, flow)
        lose(direct, lost)
        with crash_at(step) as crashed:
            sync(direct)
        sync(direct)
        assert_whole(direct)
        shutil.rmtree(direct.site.root)
        if not crashed:
            break
    assert step > 15


@pytest.mark.slow
def test_a_kill_between_two_flows_records_loses_neither(tmp_path):
    for step in range(8, 40, 8):
        site = Site(tmp_path / str(step))
        direct = driven(site, unpack(site, "format_2"))
        with crash_at(step):
            sync(direct, "batch")
        sync(direct, "usual", "kept")
        assert (direct.restore(flow="usual"), values(site, "kept")) == (["restored c.csv"], [1, 2, 3])


def test_an_upgrade_waits_for_a_destination_that_cannot_be_reached(files, monkeypatch):
    monkeypatch.setattr(duckdb_destination, "PATIENCE", 0.1)
    direct = with_one_flow(files, "format_2_more", "keyed")
    with held_by_another_program(files.workspace / "databases/db.duckdb"):
        assert not direct.tick("keyed")
        assert "db.duckdb" in recover_and_look(direct.open("keyed")).paused
        assert list(files.root.glob("workspaces/.state/set_aside/ws/keyed/*"))
    sync(direct)
    assert_keyed_is_whole(direct)


@pytest.mark.slow
def test_a_database_that_was_not_mounted_during_the_upgrade_keeps_its_orphans(files):
    direct = with_one_flow(files, "format_2_more", "keyed_kept")
    away = (databases := files.workspace / "databases").rename(files.root / "unmounted")
    sync(direct)
    shutil.rmtree(databases)
    away.rename(databases)
    sync(direct)
    (files.root / "orders/d.csv").unlink()
    sync(direct)
    direct.forget("d.csv", flow="keyed_kept")
    assert values(files, "keyed_kept") == [1, 20, 300, 400, None]


def test_a_file_that_the_last_release_died_on_is_loaded(files):
    direct = with_one_flow(files, "format_2", "usual")
    files.drop("d.csv", 4)
    lease = {"keys": ["d.csv"], "sweep": False, "workers": 1}
    in_flight = [{"key": "d.csv", "revision": "4:1:1", "digest": "0", "size": 4, "modified": 1, "at": 1}]
    statement = "INSERT INTO data_engine_leases VALUES ('ws/usual', 'dead', ?, ?, 1)"
    run_sql_in_the_ledger(files, statement, json.dumps(lease), json.dumps(in_flight))
    sync(direct)
    assert values(files, "usual") == [1, 2, 4]


@pytest.mark.slow
@pytest.mark.parametrize("older", [["ledger"], ["ledger", "store"]], ids="+".join)
def test_a_ledger_from_before_the_upgrade_catches_up(files, older):
    direct = driven(files, unpack(files, "format_2_more"))
    keep_only(files, ["kept", "mailed"])
    backup = shutil.copytree(state := files.root / "workspaces/.state", files.root / "backup")
    sync(direct)
    files.drop("d.csv", 4)
    files.drop("b.csv", 20)
    sync(direct)
    (files.inbox / "d.csv").unlink()
    sync(direct)
    rows, _ = tables(files), files.calls()
    lose(direct, *older)
    shutil.copytree(backup, state, dirs_exist_ok=True)
    sync(direct)
    assert (tables(files), files.calls()) == (rows, [])
    assert files.outputs("mailed") == {"a.parquet": [1], "b.parquet": [20]}


def test_a_new_flows_search_for_old_rows_waits_for_another_flow_that_is_writing(files):
    files.flow("inbox().step(read).write_table('db.duckdb', 'docs')")
    sql(database := files.workspace / "databases/db.duckdb", "CREATE TABLE other (n INT)")
    lock = database_lock(database)
    assert lock.try_acquire()
    opened = driven(files).open()
    threading.Timer(0.5, lock.release).start()
    assert not recover_and_look(opened).paused


@pytest.mark.slow
def test_taking_back_an_edit_that_failed_before_the_upgrade_does_not_repeat_a_sink(files):
    direct = with_one_flow(files, "format_2_more", "resent")
    module = files.workspace / "flow_modules/resent.py"
    module.write_text(module.read_text().replace(".step(note)", ".sink(note)"))
    sync(direct)
    (files.root / "reports/west_v1.csv").write_text("n\n5\n")
    sync(direct)
    assert (direct.states("resent")["west_v1.csv"], files.calls()) == ("done", [])
