"""Outputs stay right where the ledger, the clock or a listing does not tell the whole story."""

import shutil
import tempfile
import time
from pathlib import Path

import pytest

from data_engine import FlowExecutionError, load_flow
from data_engine.runtime.steps import collecting
from data_engine.runtime.tick import recover_and_look
from tests.stored.test_formats import HERE, unpack
from tests.support.direct import Direct
from tests.support.site import Site

CODE = """
def store(context):
    frame, file_hash = context.current, context.metadata["file_hash"]
    helpers.replace_rows_by_file(context.database("db.duckdb"), "t", df=frame, file_hash=file_hash)

def store_if_big(context):
    if context.current["n"][0] > 5:
        store(context)

def store_by_period(context):
    if period := context.current["n"][0]:
        helpers.replace_rows_by_file(context.database("db.duckdb"), "t", df=context.current, file_hash=str(period))

def store_each(context):
    for file in context.current:
        helpers.replace_rows_by_file(context.database("db.duckdb"), "t", df=helpers.read_file(file), file_hash=file.name)

def total(context):
    return pl.DataFrame({"n": [sum(pl.read_csv(file.path).item() for file in context.current)]})
"""
TOTAL = ".collect('csv', root='../../share').step(total).write_parquet()"


def rows(files):
    return [n for (n,) in files.sql("SELECT n FROM t ORDER BY n")]


def lose_ledger(files):
    for path in (files.root / "workspaces/.state").glob("ledger.sqlite*"):
        path.unlink()


def test_a_lost_store_does_not_put_an_older_files_rows_back_in_a_shared_output(files, direct):
    keep = "lambda c: helpers.write_parquet_atomic(c.current, c.mirror.root_file('latest.parquet'))"
    files.flow(f"inbox().step(read).step({keep})")
    for number in (1, 2):
        files.drop(f"{number}.csv", number)
        direct.sync()
    files.calls()
    shutil.rmtree(files.root / "workspaces/.state/store")
    direct.sync()
    assert (files.calls(), files.outputs()) == ([], {"latest.parquet": [2]})
    assert files.load().output().collect().item() == 2


@pytest.mark.slow
def test_forget_says_that_a_delta_table_keeps_the_rows_in_its_earlier_versions(files, direct):
    files.flow("inbox(on_delete='keep').read().write_delta('../../lake')")
    path = files.drop("a.csv")
    direct.sync()
    path.unlink()
    direct.sync()
    [said] = direct.forget("a.csv")
    assert "until you run VACUUM" in said


@pytest.mark.slow
@pytest.mark.parametrize("later", ["", ".step(lambda c: None)"])
@pytest.mark.parametrize("folders", [("flows/a", "flows/b"), ("one/workspaces/a", "two/workspaces/b")])
def test_a_parquet_file_from_a_workspace_with_another_ledger_is_left_alone(files, folders, later):
    sites = [Site(files.root), Site(files.root)]
    for number, (site, folder) in enumerate(zip(sites, folders, strict=True), 1):
        site.workspace = files.root / folder
        site.inbox = site.workspace / "in"
        watch = "Flow('D').watch(mode='poll', source='in', interval='1s', settle=0)"
        chain = f"{watch}.mirror(root={str(files.out / 'docs')!r}).read().write_parquet(){later}"
        site.flow(chain, workspace=site.workspace.name)
        site.drop("both.csv", number)
        site.drop(f"only_{number}.csv", number)
        Direct(site).sync()
    assert files.outputs() == {"both.parquet": [1], "only_1.parquet": [1], "only_2.parquet": [2]}
    status = recover_and_look(Direct(sites[1]).open()).statuses["both.csv"]
    assert status.state == "failed"
    assert "both.parquet was written by the flow a/docs" in status.reason

    (sites[0].inbox / "both.csv").unlink()
    for site in sites:
        Direct(site).sync()
    assert files.outputs()["both.parquet"] == [2]


def test_an_output_that_another_ledgers_flow_has_taken_is_not_taken_back(files):
    for name in "ab":
        files.flow("inbox().read().write_parquet()", workspace=f"../flows/{name}")
    files.drop("x.csv")
    first, second = (load_flow("docs", data_root=files.root / "flows" / name) for name in "ab")
    first.run_once()
    (files.out / "docs/x.parquet").unlink()
    second.run_once()
    with pytest.raises(FlowExecutionError, match="written by the flow b/docs"):
        first.run_once()


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["poll", "manual"])
def test_rows_go_when_an_edited_file_no_longer_calls_replace_rows_by_file(files, mode):
    files.flow(f"inbox(mode={mode!r}).read().step(store_if_big)", CODE)
    files.drop("b.csv", 7)
    for value, expected in ((9, [7, 9]), (1, [7]), (8, [7, 8])):
        files.drop("a.csv", value)
        files.load().run_once()
        assert rows(files) == expected


@pytest.mark.parametrize(("mode", "expected"), [("poll", []), ("manual", [1, 2])])
def test_only_a_flow_that_waits_for_a_clock_or_a_person_keeps_the_rows_of_earlier_periods(
    files, mode, expected
):
    files.flow(f"inbox(mode={mode!r}).read().step(store_by_period)", CODE)
    for period in (1, 2, 0):
        files.drop("export.csv", period)
        files.load().run_once()
    assert rows(files) == expected


@pytest.mark.parametrize(("on_delete", "expected"), [(None, [2]), ("keep", [1, 2])])
def test_a_batchs_rows_for_a_deleted_file_go_unless_it_keeps_them(files, on_delete, expected):
    files.flow(f"inbox(run_as='batch', on_delete={on_delete!r}).collect('csv').step(store_each)", CODE)
    first, _ = files.drop("a.csv", 1), files.drop("b.csv", 2)
    files.load().run_once()
    first.unlink()
    files.load().run_once()
    assert rows(files) == expected


@pytest.mark.parametrize("write", [".write_table('db.duckdb', 't')", ".step(store)"])
def test_set_aside_rows_can_be_restored_after_the_ledger_and_the_history_are_lost(files, write):
    files.flow(f"inbox().read(){write}", CODE)
    first, second, _ = files.drop("a.csv", 1), files.drop("b.csv", 2), files.drop("c.csv", 3)
    Direct(files).sync()
    first.unlink()
    second.unlink()
    Direct(files).sync()
    files.drop("b.csv", 20)
    Direct(files).sync()

    lose_ledger(files)
    (direct := Direct(files)).sync()
    assert direct.states() == {"a.csv": "removed", "b.csv": "done", "b~2.csv": "removed", "c.csv": "done"}
    assert direct.restore("a.csv") == ["restored a.csv"]
    assert rows(files) == [1, 3, 20]


def test_copies_from_before_a_flow_was_renamed_are_found_without_the_ledger(files):
    module = files.flow("inbox().read().write_table('db.duckdb', 't')")
    first, _ = files.drop("a.csv", 1), files.drop("b.csv", 2)
    Direct(files).sync()
    first.unlink()
    Direct(files).sync()
    module.rename(module.with_name("renamed.py"))
    lose_ledger(files)
    assert Direct(files).restore(flow="renamed") == ["restored a.csv"]
    assert rows(files) == [1, 2]


def test_a_copy_that_does_not_name_its_origin_is_traced_from_the_flows_outputs(files):
    unpack(files, HERE / "format_2")
    lose_ledger(files)
    assert Direct(files).restore(flow="usual") == ["restored c.csv"]
    assert files.sql("SELECT count(*) FROM usual WHERE source_file = 'c.csv'") == [(1,)]


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs a mount that is not a disk of this machine")
def test_a_file_on_a_mount_whose_clock_is_behind_waits_to_settle(files, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as share:
        files.flow(f"inbox(source={share!r}, settle=30).read().write_parquet()")
        Path(share, "a.csv").write_text("n\n1\n")
        now, direct = time.time() + 600, Direct(files)
        monkeypatch.setattr(time, "time", lambda: now)
        assert direct.states() == {"a.csv": "settling"}
        now += 31
        direct.sync()
    assert files.outputs() == {"a.parquet": [1]}


def test_a_file_that_arrives_just_after_collect_has_listed_its_folder_is_followed(files, monkeypatch):
    files.flow(f"inbox(){TOTAL}", CODE)
    files.drop("a.csv")
    files.drop("../share/x.csv", 5)
    real = collecting.collected

    def then_a_file_arrives(*arguments):
        listed = real(*arguments)
        if not (files.root / "share/y.csv").exists():
            files.drop("../share/y.csv", 2)
        return listed

    monkeypatch.setattr(collecting, "collected", then_a_file_arrives)
    Direct(files).sync()
    assert files.outputs() == {"a.parquet": [7]}


def test_an_empty_mount_point_under_collect_pauses_the_flow_but_an_emptied_folder_does_not(files, no_backoff):
    files.flow(f"inbox(){TOTAL}", CODE)
    files.drop("a.csv")
    share, direct = files.drop("../share/x.csv", 5).parent, Direct(files)
    direct.sync()

    share.rename(files.root / "away")
    share.mkdir()
    direct.tick()
    assert files.outputs() == {"a.parquet": [5]}
    assert "as a dropped share would be" in direct.open().ledger.notes("ws/docs")["pause"]["reason"]

    share.rmdir()
    (files.root / "away").rename(share)
    (share / "x.csv").unlink()
    direct.sync()
    assert files.outputs() == {"a.parquet": [0]}


def test_rows_that_a_batch_has_kept_outlast_the_removal_of_on_delete_keep(files):
    files.flow("inbox(run_as='batch', on_delete='keep').collect('csv').step(store_each)", CODE)
    first, _ = files.drop("a.csv", 1), files.drop("b.csv", 2)
    Direct(files).sync()
    first.unlink()
    Direct(files).sync()
    files.flow("inbox(run_as='batch').collect('csv').step(store_each)", CODE)
    files.drop("c.csv", 3)
    Direct(files).sync()
    assert rows(files) == [1, 2, 3]


def test_a_flow_whose_later_step_fills_the_folder_that_it_collects_from_comes_to_rest(files):
    copy = "lambda c: (PROJECT / 'share' / c.source.path.name).write_text('n\\n0\\n')"
    files.flow(f"inbox(){TOTAL}.step({copy})", CODE)
    for name in ("a.csv", "b.csv", "../share/x.csv"):
        files.drop(name, 5)
    (direct := Direct(files)).sync()
    assert direct.states() == {"a.csv": "done", "b.csv": "done"}
    assert files.outputs() == {"a.parquet": [5], "b.parquet": [5]}
