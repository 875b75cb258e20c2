"""Kept and set-aside rows, when other files or code come along."""

import pytest

from data_engine.runtime.tick import recover_and_look
from tests.runtime.features_together.parts import CODE, TABLE, delete, rows

pytestmark = pytest.mark.slow

LATEST = "pattern='{who}_{version:d}.csv', latest_by='who'"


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


def test_kept_rows_that_a_script_loaded_survive_a_change_of_source(files, direct):
    files.flow(f"inbox(on_delete='keep'){TABLE}")
    files.drop("a.csv", 1)
    files.load().step(lambda context: context.current).run_once()
    delete(direct, "a.csv")
    files.inbox.rename(files.root / "moved")
    files.flow(f"inbox(on_delete='keep', source='../../moved'){TABLE}")
    direct.sync()
    assert rows(files) == [1]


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
