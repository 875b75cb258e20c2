"""Ordinary use in which two features meet. Each of these once gave a wrong total, a loss or a repeat."""

import json
import shutil
import sqlite3
import time
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest

from data_engine.destinations.parquet import ParquetDestination
from data_engine.planning.launches import Launch
from data_engine.runtime.running import fetching
from data_engine.runtime.running.run import Run
from data_engine.runtime.tick import recover_and_look
from tests.stored.test_formats import HERE, unpack
from tests.support.direct import Crash, Direct

pytestmark = pytest.mark.slow

TABLE = ".step(read).write_table('db.duckdb', 'docs')"
LATEST = "pattern='{who}_{version:d}.csv', latest_by='who'"
CODE = """
def send(context):
    note("sent")

def refuse_13(context):
    if 13 in context.current["n"]:
        raise ValueError("unlucky")
    return context.current

def insert(context):
    with duckdb.connect(context.database("db.duckdb")) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS log (n BIGINT)")
        connection.execute("INSERT INTO log VALUES (?)", [context.current["n"][0]])
    return context.current
"""


@pytest.fixture
def direct(files, no_backoff):
    files.drop("anchor_0.csv", 0)  # An empty folder would be doubted.
    return Direct(files)


def rows(files, table="docs"):
    return [n for (n,) in files.sql(f"SELECT n FROM {table} WHERE n > 0 ORDER BY n")]


def delete(direct, name):
    (direct.site.inbox / name).unlink()
    direct.sync()


@contextmanager
def open_in_excel():
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetching, "digest_of", refuse)
        yield


def test_a_touched_file_that_cannot_be_read_for_a_while_is_not_inserted_again(files, direct):
    files.flow("inbox().step(read).step(insert)", CODE)
    files.drop("a.csv", 1)
    direct.sync()
    files.drop("a.csv", 1)
    with open_in_excel():
        direct.tick()
        assert direct.states()["a.csv"] == "failed"
    direct.sync()
    assert (rows(files, "log"), direct.states()["a.csv"]) == ([1], "done")


def test_a_file_that_cannot_be_read_at_first_does_not_replace_kept_rows(files, direct):
    files.flow(f"inbox(on_delete='keep'){TABLE}")
    files.drop("export.csv", 1)
    direct.sync()
    delete(direct, "export.csv")
    files.drop("export.csv", 2)
    with open_in_excel():
        direct.tick()
    direct.sync()
    assert (rows(files), direct.states()["export.csv"]) == ([1], "pending")


def test_a_kept_file_is_not_taken_for_an_earlier_one_of_its_name_that_was_renamed(files, direct):
    files.flow(f"inbox(on_delete='keep'){TABLE}.sink(send)", CODE)
    files.drop("export.csv", 1)
    direct.sync()
    (files.inbox / "export.csv").rename(files.inbox / "january.csv")
    direct.sync()
    files.drop("export.csv", 2)
    direct.sync()
    delete(direct, "export.csv")
    assert (rows(files), direct.states()["export.csv"]) == ([1, 2], "orphaned")


def test_a_waiting_file_of_the_same_size_does_not_hold_up_a_deletion(files, direct):
    files.flow(f"inbox(){TABLE}")
    files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    direct.sync()
    delete(direct, "a.csv")
    direct.restore()
    files.drop("a.csv", 3)
    direct.sync()
    delete(direct, "b.csv")
    assert rows(files) == [1]


@pytest.mark.parametrize("change", ["deleted", "renamed", "superseded"])
def test_a_table_that_is_declared_again_loses_the_rows_of_files_that_went_meanwhile(files, direct, change):
    files.flow(f"inbox({LATEST}){TABLE}")
    first = files.drop("a_1.csv", 1)
    direct.sync()
    files.flow(f"inbox({LATEST}).step(read).write_table('db.duckdb', 'trial')")
    direct.sync()
    if change == "superseded":
        files.drop("a_2.csv", 2)
    else:
        first.unlink() if change == "deleted" else first.rename(files.inbox / "b_1.csv")
    direct.sync()
    files.flow(f"inbox({LATEST}){TABLE}")
    direct.sync()
    assert rows(files) == {"deleted": [], "renamed": [1], "superseded": [2]}[change]


def test_a_failed_file_that_is_deleted_and_put_back_is_not_done(files, direct):
    files.flow("inbox().step(read).step(refuse_13).write_table('db.duckdb', 'docs').sink(send)", CODE)
    files.drop("a.csv", 1)
    direct.sync()
    files.drop("a.csv", 13)
    direct.sync()
    delete(direct, "a.csv")
    files.drop("a.csv", 13)
    direct.sync()
    assert direct.states()["a.csv"] == "failed"


def test_set_aside_rows_outlive_a_namesake_that_fails_and_is_renamed(files, direct):
    code = (
        "def not_a(context):\n    assert context.source.path.name != 'a.csv' or 2 not in context.current['n']"
    )
    files.flow("inbox().step(read).check(not_a).write_table('db.duckdb', 'docs')", code)
    files.drop("a.csv", 1)
    direct.sync()
    delete(direct, "a.csv")
    second = files.drop("a.csv", 2)
    direct.sync()
    second.rename(files.inbox / "b.csv")
    direct.sync()
    direct.restore()
    assert rows(files) == [1, 2]


def test_set_aside_rows_outlive_a_namesake_that_is_superseded(files, direct):
    files.flow(f"inbox({LATEST}){TABLE}")
    files.drop("a_1.csv", 1)
    direct.sync()
    delete(direct, "a_1.csv")
    files.drop("a_1.csv", 5)
    files.drop("a_2.csv", 2)
    direct.sync()
    delete(direct, "a_1.csv")
    delete(direct, "a_2.csv")
    direct.restore("a_1~2.csv")
    assert rows(files) == [1]


def test_a_step_after_a_write_is_told_why_it_cannot_use_that_database(files, direct):
    files.flow(f"inbox(){TABLE}.step(insert)", CODE)
    direct.sync()
    [status] = recover_and_look(direct.open()).statuses.values()
    assert (status.state, "Make this step a sink" in status.reason) == ("failed", True)
    assert not (files.workspace / "databases/db.duckdb").exists()


def test_a_sink_after_the_writes_sees_its_files_rows(files, direct):
    code = """
    def count(context):
        [path] = context.metadata["step_outputs"].values()
        with duckdb.connect(context.database("db.duckdb")) as connection:
            note((connection.execute("SELECT n FROM docs").fetchall(), pl.read_parquet(path).rows()))
    """
    files.flow(f"inbox(){TABLE}.write_parquet().sink(count)", code)
    direct.sync()
    assert (files.calls(), direct.states()) == (
        ["([(0,)], [(0,)])", "anchor_0.csv"],
        {"anchor_0.csv": "done"},
    )


def test_a_one_file_source_is_not_inserted_again_when_its_output_is_lost(files, direct):
    files.flow("inbox(source='../../inbox/a.csv').step(read).step(insert).write_parquet()", CODE)
    files.drop("a.csv", 1)
    direct.sync()
    shutil.rmtree(files.out)
    direct.sync()
    assert (rows(files, "log"), direct.states()) == ([1], {"": "done"})
    assert files.outputs() == {"a.parquet": [1]}


def test_a_one_file_source_on_a_dropped_share_keeps_its_rows(files, direct):
    files.flow(f"inbox(source='../../inbox/a.csv', on_delete='remove'){TABLE}")
    files.drop("a.csv", 1)
    direct.sync()
    files.inbox.rename(files.root / "share")
    files.inbox.mkdir()
    (files.inbox / "NOT_MOUNTED").touch()
    direct.sync()
    assert rows(files) == [1]


@pytest.mark.parametrize("change", ["touched", "renamed"])
def test_a_scheduled_run_that_dies_does_not_insert_unchanged_files_again(files, direct, change):
    files.flow("inbox(mode='schedule', interval='1h', skip_unchanged=True).step(read).step(insert)", CODE)
    first = files.drop("a.csv", 1)
    direct.sync()
    path = files.drop("a.csv", 1) if change == "touched" else first.rename(files.inbox / "b.csv")
    with pytest.raises(Crash), Run(direct.open(), Launch(keys=[path.name], force=False), run_id="dies"):
        raise Crash
    direct.sync()
    assert rows(files, "log") == [1]


def test_a_module_that_is_renamed_during_a_run_waits_for_it(files, direct):
    module = files.flow("inbox().step(read).step(insert)", CODE)
    files.drop("a.csv", 1)
    direct.sync()
    with Run(direct.open(), Launch(force=False), run_id="slow"):
        module.rename(module.with_name("renamed.py"))
        direct.tick("renamed")
    direct.sync("renamed")
    assert rows(files, "log") == [1]


def test_kept_rows_that_a_script_loaded_survive_a_change_of_source(files, direct):
    files.flow(f"inbox(on_delete='keep'){TABLE}")
    files.drop("a.csv", 1)
    files.load().step(lambda context: context.current).run_once()
    delete(direct, "a.csv")
    files.inbox.rename(files.root / "moved")
    files.flow(f"inbox(on_delete='keep', source='../../moved'){TABLE}")
    direct.sync()
    assert rows(files) == [1]


def test_a_sink_is_not_repeated_for_as_long_as_an_output_is_open(files, direct, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    files.flow("inbox().step(read).sink(send).write_parquet()", CODE)
    with monkeypatch.context() as patch:
        patch.setattr(ParquetDestination, "apply", refuse)
        for _ in range(5):
            direct.tick()
        assert (files.calls(), direct.states()) == (["anchor_0.csv", "sent"], {"anchor_0.csv": "failed"})
    direct.sync()
    assert (files.calls(), files.outputs()) == ([], {"anchor_0.parquet": [0]})


UNPACK = """
import shutil, tempfile

def unpack(context):
    with tempfile.TemporaryDirectory() as temporary:
        frame = helpers.read_file(shutil.copy(context.source.path, Path({folder}) / "unpacked.csv"))
    if 13 in frame["n"]:
        raise ValueError("unlucky")
    return frame
"""


@pytest.mark.parametrize("folder", ["temporary", "PROJECT"])
def test_a_file_that_a_step_makes_and_then_reads_is_no_lookup(files, direct, folder):
    files.flow("inbox().step(unpack).write_table('db.duckdb', 'docs')", UNPACK.format(folder=folder))
    files.drop("a.csv", 1)
    files.drop("b.csv", 13)
    direct.sync()
    assert (rows(files), direct.states()) == (
        [1],
        {"anchor_0.csv": "done", "a.csv": "done", "b.csv": "failed"},
    )


def test_a_lookup_that_is_saved_just_as_a_step_starts_is_still_followed(files, direct):
    code = """
    def look_up(context):
        if not (path := PROJECT / "rates.csv").exists():
            path.write_text("n\\\\n1\\\\n")
        return helpers.read_file(path)
    """
    files.flow("inbox().step(look_up).write_table('db.duckdb', 'docs')", code)
    direct.sync()
    for rate in (2, 3):
        (files.root / "rates.csv").write_text(f"n\n{rate}\n")
        time.sleep(0.05)
        direct.sync()
        assert rows(files) == [rate]


def test_a_crash_and_then_an_output_that_is_open_only_delay_its_removal(files, direct):
    def unlinking_raises(error):
        def unlink(path, **options):
            if path.name == "a.txt":
                raise error
            real(path, **options)

        real = Path.unlink
        return mock.patch.object(Path, "unlink", unlink)

    code = "def by_hand(context):\n    context.mirror.with_suffix('.txt').touch()"
    files.flow("inbox(on_delete='remove').step(by_hand)", code)
    files.drop("a.csv")
    direct.sync()
    with unlinking_raises(Crash), pytest.raises(Crash):
        delete(direct, "a.csv")
    with unlinking_raises(PermissionError(13, "Permission denied")):
        direct.tick()
        assert "Permission denied" in recover_and_look(direct.open()).statuses["a.csv"].reason
    direct.sync()
    assert list(files.outputs()) == ["anchor_0.txt"]


def test_set_aside_rows_are_restored_in_the_type_that_their_column_has_now(files, direct):
    files.flow("inbox().read().write_table('db.duckdb', 'docs')")
    files.drop("a.csv", 1)
    direct.sync()
    delete(direct, "a.csv")
    files.flow("inbox().read(columns={'n': pl.String}).write_table('db.duckdb', 'docs')")
    direct.sync()
    direct.restore()
    assert files.sql("SELECT n FROM docs ORDER BY n") == [("0",), ("1",)]


def test_kept_parquet_files_are_loaded_in_the_type_that_their_column_has_now(files, direct):
    files.flow("inbox(on_delete='keep').read().write_parquet()")
    files.flow(
        "Flow(group='Docs').watch(mode='upstream').load('docs').write_table('db.duckdb', 'all')", name="all"
    )
    files.drop("a.csv", 1)
    direct.sync()
    delete(direct, "a.csv")
    files.flow("inbox(on_delete='keep').read(columns={'n': pl.String}).write_parquet()")
    direct.sync()
    direct.sync("all")
    assert direct.states("all") == {"": "done"}
    assert files.sql('SELECT n FROM "all" ORDER BY n') == [("0",), ("1",)]


def test_a_new_flow_under_a_renamed_flow_s_old_name_leaves_its_kept_rows(files, direct):
    module = files.flow(f"inbox(on_delete='keep'){TABLE}")
    files.drop("a.csv", 1)
    direct.sync()
    delete(direct, "a.csv")
    module.rename(module.with_name("renamed.py"))
    direct.sync("renamed")
    files.drop("../other/b.csv", 2)
    files.flow(f"inbox(source='../../other', on_delete='remove'){TABLE}")
    direct.sync()
    assert rows(files) == [1, 2]


def test_deleting_the_original_of_a_copied_module_loses_nothing_set_aside(files, direct):
    module = files.flow(f"inbox(){TABLE}")
    files.drop("a.csv", 1)
    direct.sync()
    delete(direct, "a.csv")
    shutil.copy(module, module.with_name("copied.py"))
    files.drop("a.csv", 2)
    direct.sync("copied")
    module.unlink()
    direct.sync("copied")
    direct.restore(flow="copied")
    assert rows(files) == [1, 2]


def test_a_flow_that_gets_an_archive_with_the_upgrade_loads_no_file_twice(files):
    unpack(files, stored := HERE / "format_1_tables")
    direct, events = Direct(files), json.loads((stored / "events.json").read_text())
    direct.history.events = [("run", f"ws/{event['flow']}", event["record"]) for event in events]
    module = files.workspace / "flow_modules" / "usual.py"
    module.write_text(module.read_text().replace("**WATCH", "**WATCH, archive='../../archive'"))
    direct.sync("usual")
    assert rows(files, "usual") == [1, 2, 3]
    assert direct.states("usual") == {"a.csv": "archived", "b.csv": "archived", "c.csv": "orphaned"}


def test_following_the_advice_to_forget_an_output_spares_kept_rows(files, direct):
    files.flow(f"inbox(on_delete='keep'){TABLE}.write_parquet()")
    files.drop("a.csv", 1)
    direct.sync()
    delete(direct, "a.csv")
    files.flow(f"inbox(on_delete='keep'){TABLE}")
    direct.sync()
    [notice] = recover_and_look(direct.open()).notices
    assert "data-engine forget" in notice
    direct.forget()
    assert (rows(files), files.outputs(), recover_and_look(direct.open()).notices) == ([1], {}, [])


def test_a_backup_of_the_ledger_is_brought_up_to_date_from_the_events(site):
    def copy(source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
            one.backup(other)

    ledger, backup = site.root / "workspaces/.state/ledger.sqlite", site.root / "backup.sqlite"
    site.flow("inbox().step(read).step(insert).step(lambda context: None)", CODE)  # So it has no receipt.
    site.drop("a.csv", 1)
    site.sync()
    copy(ledger, backup)
    site.drop("b.csv", 2)
    site.sync()
    copy(backup, ledger)
    site.drop("c.csv", 3)
    site.sync()
    assert rows(site, "log") == [1, 2, 3]
