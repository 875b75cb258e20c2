"""The SQLite storage that keeps its connections open."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, nullcontext
from unittest.mock import Mock

import dagster as dg
import pytest

from data_engine_dagster import storage
from tests.support.site import QUIET, instance_config

pytestmark = pytest.mark.skipif(dg.__version__ not in storage.TESTED_WITH, reason="Dagster's own is used")

WRITER = """
import sys
import dagster as dg
from data_engine_dagster.internals import events_in_bulk

@dg.op
def many(context):
    for number in range(50):
        yield dg.AssetMaterialization("shared", partition=f"{sys.argv[2]} {number}")
    for start in range(50, 100, 5):
        with events_in_bulk(context.instance):
            for number in range(start, start + 5):
                key = f"{sys.argv[2]} {number}"
                yield dg.AssetMaterialization("shared", partition=key, tags={"dagster/data_version": key.replace(" ", "")})
    yield dg.Output(None)

@dg.job
def write():
    many()

quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
assert write.execute_in_process(quiet, instance=dg.DagsterInstance.from_config(sys.argv[1])).success
"""


@dg.asset
def one():
    return None


def test_dagster_still_calls_every_method_that_is_overridden(site, monkeypatch):
    called = set()

    def spy_on(ours, name):
        real = getattr(ours, name)
        monkeypatch.setattr(ours, name, lambda *given, **options: called.add(name) or real(*given, **options))
        return name

    overridden = {
        spy_on(ours, name)
        for ours in (storage._Runs, storage.EventLog)
        for name in list(vars(ours))
        if not name.startswith(("__", "_abc")) and callable(getattr(ours.__base__, name, None))
    }
    with dg.DagsterInstance.from_config(str(site.home)) as instance:
        assert dg.materialize([one], instance=instance).success
        instance.wipe_assets([one.key])
    assert called == overridden != set()


def test_on_another_version_of_dagster_it_is_the_stock_storage(tmp_path, monkeypatch):
    monkeypatch.setattr(dg, "__version__", "1.13.999")
    ours = storage.SqliteStorage.from_local(str(tmp_path))
    assert type(ours._event_log_storage) is storage.EventLog.__base__
    assert type(ours._run_storage) is storage._Runs.__base__


@pytest.mark.slow
def test_it_is_imported_only_when_named():
    code = "import sys, data_engine_dagster.factory; sys.exit('data_engine_dagster.storage' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_history_opens_under_either_storage(tmp_path):
    stock = f"storage:\n  sqlite:\n    base_dir: {tmp_path}\ntelemetry:\n  enabled: false\n"
    for runs, config in enumerate((stock, instance_config(tmp_path), stock), 1):
        (tmp_path / "dagster.yaml").write_text(config)
        with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
            dg.materialize([one], instance=instance, run_config=QUIET)
            assert len(instance.fetch_materializations(one.key, limit=9).records) == runs
            assert [len(instance.all_logs(run.run_id)) > 5 for run in instance.get_runs()] == [True] * runs


def test_events_in_bulk_leave_the_same_rows_as_dagsters_own_storage(tmp_path):
    events = [
        dg.AssetMaterialization("a", partition="1", tags={"dagster/data_version": "x"}),
        dg.AssetMaterialization("b", partition="1"),
        dg.AssetMaterialization("a", partition="2", tags={"dagster/data_version": "y"}),
        dg.AssetObservation("a", partition="3"),
    ]
    with dg.DagsterInstance.ephemeral() as elsewhere:

        @dg.op(out={})
        def report(context):
            yield from events[:3]
            context.log.info("Another kind of event keeps its place.")
            yield from events

        run = dg.job(name="job")(lambda: report()).execute_in_process(QUIET, instance=elsewhere)
        entries = elsewhere.all_logs(run.run_id)

    def rows_left_by(log, in_bulk):
        with in_bulk():
            for entry in entries:
                log.store_event(entry)
        tables = [("index", "asset_event_tags"), ("index", "asset_keys"), ("index", "event_logs")]
        found = []
        for shard, table in (*tables, (run.run_id, "event_logs")):
            with closing(sqlite3.connect(log.path_for_shard(shard))) as connection:
                connection.row_factory = sqlite3.Row
                rows = connection.execute(f"SELECT * FROM {table}").fetchall()
                # Nothing refers to the order in which assets were first seen.
                unused = dict.fromkeys(["create_timestamp", *(["id"] if table == "asset_keys" else [])])
                found.append(sorted(repr(dict(row) | unused) for row in rows))
        return found

    for name in ("ours", "stock"):
        (tmp_path / name).mkdir()
    ours, stock = storage.EventLog(str(tmp_path / "ours")), storage.EventLog.__base__(str(tmp_path / "stock"))
    expected = rows_left_by(stock, nullcontext)
    assert all(expected)
    assert rows_left_by(ours, ours.in_bulk) == expected


def test_an_empty_log_that_a_power_cut_left_without_content_is_made_again(site):
    [template] = site.home.rglob("*.template")
    template.write_bytes(b"")
    assert dg.materialize([one], instance=site.instance, run_config=QUIET).success


def test_no_event_waits_after_a_bulk_has_failed(site, monkeypatch):
    log = site.instance.event_log_storage
    with monkeypatch.context() as locked:
        locked.setattr(log, "_store_together", Mock(side_effect=sqlite3.OperationalError("locked")))
        with pytest.raises(sqlite3.OperationalError), log.in_bulk():
            site.instance.report_runless_asset_event(dg.AssetMaterialization("first"))
    site.instance.report_runless_asset_event(dg.AssetMaterialization("second"))
    with dg.DagsterInstance.from_config(str(site.home)) as reader:
        assert reader.get_asset_keys() == [dg.AssetKey("second")]


def test_whoever_follows_a_run_hears_of_each_event_while_the_writer_stays_connected(site):
    run_id, heard = dg.materialize([one], instance=site.instance, run_config=QUIET).run_id, threading.Event()
    with dg.DagsterInstance.from_config(str(site.home)) as watcher:
        watcher.all_logs(run_id)
        watcher.watch_event_logs(run_id, None, lambda event, cursor: "news" in event.message and heard.set())
        site.instance.report_engine_event("news", site.instance.get_run_by_id(run_id))
        assert heard.wait(20)


@pytest.mark.slow
def test_several_processes_write_at_once_and_lose_nothing(site):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, site.home, name]) for name in "abcd"]
    assert [writer.wait(200) for writer in writers] == [0] * 4
    assert len(site.instance.get_materialized_partitions(dg.AssetKey("shared"))) == 400
    for run in site.instance.get_runs():
        assert len(site.instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)) == 100
    log, shared = site.instance.event_log_storage, dg.AssetKey("shared")
    events = site.instance.fetch_materializations(shared, limit=400).records
    assert site.instance.get_latest_materialization_event(shared) == events[0].event_log_entry
    tagged = [event for event in events if event.asset_materialization.tags]
    assert len(tagged) == 200
    for event in tagged:
        assert log.get_event_tags_for_asset(shared, filter_event_id=event.storage_id) == [
            event.asset_materialization.tags
        ]
