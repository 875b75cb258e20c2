"""Outputs stay right when the history, the state, the code or the outputs themselves are disturbed."""

import builtins
import errno
import io
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

from tests.plugin.test_composition import UPSTREAM
from tests.plugin.test_follow_the_folder import OWN_SQL, ROWS

pytestmark = pytest.mark.slow

TABLE = "inbox({}).mirror(root='../../out/docs').step(read).write_parquet().write_table('db.duckdb', 'docs')"
ONLY_TABLE = "inbox({}).step(read).write_table('db.duckdb', 'docs')"
ALL = [("a.csv", 1), ("b.csv", 2), ("c.csv", 3)]


@pytest.fixture
def three(site):
    for name, value in ALL:
        site.drop(name, value)
    return site


def load(site, chain, code=""):
    site.flow(chain, code)
    site.sync()
    site.calls()


def wipe(site):
    site.instance.wipe_assets([dg.AssetKey(["ws", "docs"])])


def delete_runs(site):
    for run in site.instance.get_runs():
        site.instance.delete_run(run.run_id)


def lose_state(site):
    for state in list(site.root.rglob(".state")):
        shutil.rmtree(state)


def rename_module(site, new="papers"):
    (site.workspace / "flow_modules/docs.py").rename(site.workspace / f"flow_modules/{new}.py")
    site.reload()


def test_a_rename_followed_by_a_wipe_gives_its_rows_once(three):
    load(three, TABLE.format("on_delete='keep'"))
    (three.inbox / "a.csv").rename(three.inbox / "z.csv")
    wipe(three)
    three.sync()
    assert three.sql(ROWS) == [*ALL[1:], ("z.csv", 1)]


@pytest.mark.parametrize(
    ("losses", "ran"),
    [([delete_runs], ["z.csv"]), ([lose_state], ["z.csv"]), ([delete_runs, lose_state], ["c.csv", "z.csv"])],
    ids=["history", "state", "both"],
)
def test_a_rename_and_a_deletion_are_followed_after_a_loss(three, losses, ran):
    load(three, TABLE.format(""))
    for lose in losses:
        lose(three)
    (three.inbox / "a.csv").rename(three.inbox / "z.csv")
    (three.inbox / "b.csv").unlink()
    three.sync()
    assert three.sql(ROWS) == [("c.csv", 3), ("z.csv", 1)]
    assert (three.outputs(), three.calls()) == ({"c.parquet": [3], "z.parquet": [1]}, ran)


def test_own_sql_is_not_repeated_by_a_deleted_run_a_renamed_module_or_a_wipe(three):
    load(three, "inbox().step(read).sink(append).step(lambda c: None)", OWN_SQL)
    delete_runs(three)
    three.sync()
    rename_module(three)
    three.sync("papers")
    assert three.sql("SELECT count(*) FROM log") == [(3,)]
    three.instance.wipe_assets([dg.AssetKey(["ws", "papers"])])
    three.sync("papers")
    assert set(three.states("papers").values()) == {"outdated"}
    assert three.sql("SELECT count(*) FROM log") == [(3,)]
    three.launch("papers", partition_key="a.csv")
    assert (three.states("papers")["a.csv"], three.sql("SELECT count(*) FROM log")) == ("done", [(4,)])


@pytest.mark.parametrize("output", ["", "/docs"])
def test_kept_rows_stay_in_load_when_runs_are_deleted_and_the_module_is_renamed(three, output):
    load(three, TABLE.format("on_delete='keep'"))
    (three.inbox / "a.csv").unlink()
    three.sync()
    delete_runs(three)
    rename_module(three)
    three.flow(f"{UPSTREAM}.load('papers{output}')", name="rollup")
    three.sync("papers", "rollup")
    assert sorted(three.outputs("rollup")["rollup.parquet"]) == [1, 2, 3]


def test_an_edit_that_run_once_loaded_can_be_taken_back(three):
    load(three, TABLE.format(""))
    three.drop("a.csv", 9)
    three.load().run_once()
    three.drop("a.csv", 1)
    three.sync()
    assert (three.sql(ROWS), three.outputs()["a.parquet"]) == (ALL, [1])


def test_the_next_pass_undoes_a_run_on_test_files(three):
    load(three, TABLE.format("on_delete='keep'"))
    (fixtures := three.root / "fixtures").mkdir()
    for name in ("a.csv", "only_a_test.csv"):
        (fixtures / name).write_text("n\n99\n")
    three.load().watch(mode="manual", source=fixtures).run_once()
    assert three.sql(ROWS) == [("a.csv", 99), *ALL[1:], ("only_a_test.csv", 99)]
    three.sync()
    assert (three.sql(ROWS), sorted(three.outputs())) == (ALL, ["a.parquet", "b.parquet", "c.parquet"])


def test_last_nights_database_and_mirror_are_brought_up_to_date(three):
    load(three, TABLE.format(""))
    database, backup = three.workspace / "databases", three.root / "backup"
    shutil.copytree(database, backup / "databases")
    shutil.copytree(three.out, backup / "out")
    three.drop("a.csv", 9)
    (three.inbox / "b.csv").unlink()
    three.drop("d.csv", 44)
    three.sync()
    now, _ = (three.sql(ROWS), three.outputs()), three.calls()
    for name, folder in (("databases", database), ("out", three.out)):
        shutil.rmtree(folder)
        shutil.copytree(backup / name, folder)
    three.sync()
    assert (three.sql(ROWS), three.outputs()) == now
    assert three.calls() == []


def test_a_truncated_parquet_file_and_rows_deleted_by_hand_are_written_again(three):
    load(three, TABLE.format(""))
    (three.out / "docs/a.parquet").write_bytes((three.out / "docs/a.parquet").read_bytes()[:20])
    three.sql("DELETE FROM docs WHERE n = 2")
    three.sync()
    assert (three.outputs()["a.parquet"], three.sql(ROWS), three.calls()) == ([1], ALL, [])


def test_an_output_share_that_drops_and_returns_is_brought_up_to_date(three):
    load(three, TABLE.format(""))
    three.out.rename(three.root / "share")
    three.drop("a.csv", 9)
    three.sync()
    shutil.rmtree(three.out)
    (three.root / "share").rename(three.out)
    three.sync()
    assert three.outputs() == {"a.parquet": [9], "b.parquet": [2], "c.parquet": [3]}


def test_a_database_deleted_between_two_files_of_a_run_ends_with_all_rows(three):
    code = """
        def sabotage(context):
            if context.source.path.stem == "c" and not (PROJECT / "once").exists():
                (PROJECT / "once").touch()
                (PROJECT / "workspaces/ws/databases/db.duckdb").unlink()
    """
    load(three, ONLY_TABLE.format(""))
    load(three, "inbox().step(sabotage).step(read).write_table('db.duckdb', 'docs')", code)
    assert (three.root / "once").exists()
    assert three.sql(ROWS) == ALL


KILLED_AFTER_THE_TABLE = """
import os, sys
from data_engine import load_flow
from data_engine.runtime.syncing import sync

sync.record_what_counts = lambda *_, **__: os._exit(9)
load_flow("docs", data_root=sys.argv[1]).run_once()
"""


@pytest.mark.parametrize("elsewhere", ["inbox/z.csv", "a.csv"], ids=["rename", "removal"])
@pytest.mark.parametrize("on_delete", ["set_aside", "remove"])
def test_a_change_that_was_killed_half_way_can_be_taken_back(three, elsewhere, on_delete):
    load(three, TABLE.format(f"on_delete={on_delete!r}"))
    (three.inbox / "a.csv").rename(three.root / elsewhere)
    assert subprocess.run([sys.executable, "-c", KILLED_AFTER_THE_TABLE, three.workspace]).returncode == 9
    assert ("a.csv", 1) not in three.sql(ROWS)
    (three.root / elsewhere).rename(three.inbox / "a.csv")
    three.sync()
    assert (three.sql(ROWS), sorted(three.outputs())) == (ALL, ["a.parquet", "b.parquet", "c.parquet"])


def test_a_flow_that_is_switched_off_keeps_its_rows_in_a_shared_table(three):
    (three.root / "other").mkdir()
    (three.root / "other/a.csv").write_text("n\n9\n")
    three.flow(ONLY_TABLE.format("source='../../other'"), name="more")
    load(three, ONLY_TABLE.format(""))
    three.sync("more")
    rename_module(three, "_docs")
    (three.root / "other/a.csv").write_text("n\n8\n")
    three.sync("more")
    assert three.sql(ROWS) == sorted([*ALL, ("a.csv", 8)])


@pytest.mark.parametrize("chain", [ONLY_TABLE, TABLE], ids=["table", "table and mirror"])
def test_a_module_that_is_copied_and_then_deleted_gives_its_rows_once(three, chain):
    load(three, chain.format(""))
    modules = three.workspace / "flow_modules"
    shutil.copy(modules / "docs.py", modules / "papers.py")
    three.reload()
    three.sync("papers")
    (modules / "docs.py").unlink()
    three.reload()
    three.sync("papers")
    assert three.sql("SELECT source_flow, n FROM docs ORDER BY n") == [("ws/papers", n) for n in (1, 2, 3)]


def test_a_different_flow_over_the_same_folder_and_table_is_not_taken_for_a_copy(three):
    three.flow(
        "inbox().read().step(lambda c: c.current * 10).write_table('db.duckdb', 'docs')",
        name="more",
    )
    load(three, ONLY_TABLE.format(""))
    three.sync("more")
    rename_module(three, "_docs")
    three.sync("more")
    assert len(three.sql(ROWS)) == 6


@pytest.mark.parametrize("later_step", ["", ".step(lambda c: None)"])
def test_a_change_of_type_rebuilds_the_table_with_its_kept_rows(three, later_step):
    chain = "inbox(on_delete='keep').read({}).write_table('db.duckdb', 'docs')" + later_step
    load(three, chain.format(""))
    (three.inbox / "a.csv").unlink()
    three.sync()
    three.flow(chain.format("columns={'n': pl.String}"))
    three.drop("0.csv", "A7")
    assert all(run.success for run in three.sync())
    assert three.sql(ROWS) == [("0.csv", "A7"), ("a.csv", "1"), ("b.csv", "2"), ("c.csv", "3")]
    (three.inbox / "0.csv").unlink()
    three.command("forget", "docs", "0.csv")
    three.flow(chain.format("columns={'n': pl.Int64}"))
    assert all(run.success for run in three.sync())
    assert three.sql(ROWS) == ALL


def test_columns_grow_with_the_files_and_shrink_only_with_the_code(three):
    def columns():
        return {name: kind for name, kind, *_ in three.sql("DESCRIBE docs") if not name.startswith("source_")}

    three.drop("a.csv", n=[1.5])
    load(three, ONLY_TABLE.format(""))
    three.sql("ALTER TABLE docs ADD COLUMN added_by_hand VARCHAR")
    three.drop("a.csv", n=[1], old=[True])
    three.sync()
    assert columns() == {"n": "DOUBLE", "added_by_hand": "VARCHAR", "old": "BOOLEAN"}
    load(three, ONLY_TABLE.format("").replace(".write", ".step(lambda c: c.current.select('n')).write"))
    assert columns() == {"n": "BIGINT", "added_by_hand": "VARCHAR"}


@pytest.mark.parametrize("file_hash", ["context.source.path.name", "str(context.current['n'][0])"])
def test_rows_under_a_file_hash_of_your_own_follow_a_rename_and_a_deletion(three, file_hash):
    code = f"""
        def store(context):
            helpers.replace_rows_by_file(context.database("db.duckdb"), "t", df=context.current, file_hash={file_hash})
    """
    load(three, "inbox().read().sink(store).step(lambda c: None)", code)
    (three.inbox / "a.csv").rename(three.inbox / "z.csv")
    three.sync()
    assert three.sql("SELECT n FROM t ORDER BY n") == [(1,), (2,), (3,)]
    (three.inbox / "z.csv").unlink()
    three.sync()
    assert three.sql("SELECT n FROM t ORDER BY n") == [(2,), (3,)]


@pytest.fixture
def mirror_ignores_case(site, monkeypatch):
    """Linux has no such folder to offer, so each call on the mirror is led to the name that is already there."""

    def existing(path):
        if not (
            isinstance(path, str | Path)
            and str(path).startswith(str(site.out))
            and (named := Path(path)).name
        ):
            return path
        with suppress(OSError):
            return next(
                (one for one in named.parent.iterdir() if one.name.lower() == named.name.lower()), path
            )
        return path

    for module, name in ((os, "stat"), (os, "unlink"), (io, "open"), (builtins, "open")):
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda path, *more, real=real, **options: real(existing(path), *more, **options)
        )
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda source, target: replace(source, existing(target)))


@pytest.mark.parametrize(
    "writes", ["", ".step(lambda c: c.current.write_parquet(c.mirror.with_suffix('.parquet')))"]
)
def test_names_that_differ_only_in_case_are_one_on_a_mirror_that_ignores_case(
    site, mirror_ignores_case, writes
):
    site.drop("Jan.csv", 1)
    site.drop("jan.xlsx", 2)
    site.drop("Report.csv", 3)
    load(site, f"inbox().read(){writes}")
    assert "jan.xlsx and Jan.csv" in site.status()["jan.xlsx"]["reason"]
    (site.inbox / "Report.csv").rename(site.inbox / "report.csv")
    site.sync()
    assert site.outputs() == {"Jan.parquet": [1], "report.parquet": [3]}


def test_they_are_two_on_a_mirror_that_does_not(site):
    site.drop("Jan.csv", 1)
    site.drop("jan.xlsx", 2)
    load(site, "inbox().read()")
    assert site.outputs() == {"Jan.parquet": [1], "jan.parquet": [2]}


def test_a_share_that_refuses_modes_and_dates_and_a_journal_file_held_open_fail_no_edit(three, monkeypatch):
    load(three, "inbox().read().step(lambda c: c.current.write_parquet(c.mirror.with_suffix('.parquet')))")
    three.drop("a.csv", 9)
    unlink, refusals = os.unlink, []

    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    def as_on_windows(path, **options):
        if "journal" in str(path) and str(path).endswith(".json") and len(refusals) < 3:
            refusals.append(path)
            refuse()
        unlink(path, **options)

    for name, stand_in in (("chmod", refuse), ("utime", refuse), ("unlink", as_on_windows)):
        monkeypatch.setattr(os, name, stand_in)
    assert all(run.success for run in three.sync())
    assert (three.outputs()["a.parquet"], len(refusals)) == ([9], 3)


@pytest.mark.parametrize(
    "writes", ["", ".step(lambda c: c.current.write_parquet(c.mirror.with_suffix('.parquet')))"]
)
def test_outputs_are_flushed_before_the_ledger_says_done(files, monkeypatch, writes):
    files.flow(f"inbox().read(){writes}")
    files.drop("a.csv")
    fsync, flushed_in_time = os.fsync, set()

    def noting(descriptor):
        with closing(sqlite3.connect(files.root / "workspaces/.state/ledger.sqlite")) as ledger:
            if not ledger.execute("SELECT 1 FROM data_engine_source_files WHERE counted != ''").fetchall():
                flushed_in_time.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    files.load().run_once()
    output = files.out / "docs/a.parquet"
    [result] = files.root.glob("workspaces/.state/store/objects/*/*")
    assert {path.stat().st_ino for path in (output, output.parent, result, result.parent)} <= flushed_in_time


def test_a_parquet_file_that_is_not_ours_is_never_removed(three):
    load(three, "inbox(on_delete='remove').read()")
    shutil.copy(three.out / "docs/b.parquet", three.out / "docs/b - Copy.parquet")
    pl.DataFrame({"n": [77]}).write_parquet(three.out / "docs/a.parquet")
    for name in ("a.csv", "b.csv"):
        (three.inbox / name).unlink()
    three.sync()
    assert three.outputs() == {"a.parquet": [77], "b - Copy.parquet": [2], "c.parquet": [3]}
