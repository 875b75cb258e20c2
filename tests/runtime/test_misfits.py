"""Files that do not fit the others, or that a table refuses, together with the other features."""

import pytest

from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.tick import recover_and_look
from tests.runtime.short_flows import (
    BY_HAND,
    RESENDS,
    STACK,
    WRITE,
    constrained_table,
    dated,
    values,
)
from tests.support.direct import Direct


def test_a_resend_that_does_not_fit_leaves_its_originals_hand_written_file(files, direct):
    files.flow(f"inbox({RESENDS}).step(read).step(hand){WRITE}", BY_HAND)
    dated(files.drop("a_sales.csv", 1), 1)
    dated(files.drop("b_sales.csv", 2), 1)
    direct.sync()
    files.calls()
    dated(files.drop("a_sales again.csv", "tbc"), 2)
    direct.sync()
    assert (values(files), direct.states()["a_sales again.csv"]) == ([1, 2], "failed")
    assert sorted(files.outputs()) == ["a_sales.txt", "b_sales.txt"]


def test_deleted_files_that_never_counted_are_not_kept(files, direct):
    files.flow(f"inbox(on_delete='keep').read(){WRITE}")
    files.drop("good.csv", 1)
    direct.sync()
    bad = files.drop("bad1.csv", "tbc")
    direct.sync()
    bad.unlink()
    direct.sync()
    files.drop("bad2.csv", "oops")
    direct.sync()
    (files.inbox / "bad2.csv").unlink()
    direct.sync()
    for i in range(5):
        files.drop(f"good{i}.csv", 10 + i)
    direct.sync()
    assert values(files) == [1, 10, 11, 12, 13, 14]


def test_a_corrected_file_does_not_wait_for_a_deleted_one_that_never_counted(files, direct):
    files.flow(f"inbox(on_delete='keep').read(){WRITE}")
    files.drop("good.csv", 1)
    direct.sync()
    bad = files.drop("b.csv", "tbc")
    direct.sync()
    bad.unlink()
    direct.sync()
    files.drop("b.csv", 2)
    direct.sync()
    assert values(files) == [1, 2]


def test_a_batch_does_not_keep_a_bad_file_that_was_deleted(files, direct):
    files.flow(f"inbox(run_as='batch', on_delete='keep'){STACK}{WRITE}")
    files.drop("a.csv", 1)
    direct.sync()
    bad = files.drop("bad.csv", "tbc")
    direct.sync()
    bad.unlink()
    direct.sync()
    files.drop("c.csv", 3)
    direct.sync()
    assert values(files) == [1, 3]


def test_load_has_the_original_of_a_resend_that_does_not_fit(files, direct):
    files.flow(f"inbox({RESENDS}).read().write_parquet()")
    files.flow(
        "Flow(group='D').watch(mode='upstream').load('docs').write_table('db.duckdb','down')", name="down"
    )
    dated(files.drop("a_sales.csv", 1), 1)
    dated(files.drop("b_sales.csv", 2), 1)
    direct.sync()
    direct.sync("down")
    dated(files.drop("a_sales again.csv", "tbc"), 2)
    direct.sync()
    direct.sync("down")
    assert values(files, "down") == [1, 2]


def test_load_has_the_rows_that_the_table_has(files, direct):
    files.flow(f"inbox().read().step(lambda c: c.current.with_columns(pl.col('n').cast(pl.String))){WRITE}")
    files.flow(
        "Flow(group='D').watch(mode='upstream').load('docs').write_table('db.duckdb','down')", name="down"
    )
    for i, n in enumerate("abc"):
        files.drop(f"{n}.csv", i)
    direct.sync()
    direct.sync("down")
    files.flow(f"inbox().read().check(lambda c: c.current['n'][0] == 2){WRITE}")
    direct.sync()
    direct.sync("down")
    assert list(map(int, values(files, "down"))) == list(map(int, values(files)))


@pytest.mark.slow
def test_a_file_that_another_flows_rows_keep_out_of_a_table_fails_and_says_why(files, direct):
    files.flow(f"inbox(pattern='a*.csv').read(){WRITE}", name="other")
    files.flow(f"inbox(pattern='b*.csv').read(){WRITE}")
    files.drop("a.csv", 1)
    files.drop("b.csv", "tbc")
    direct.sync("other")
    direct.sync()
    assert (values(files), direct.states()) == ([1], {"b.csv": "failed"})
    assert '"n"' in direct.reasons()["b.csv"]


def test_a_refused_file_is_no_longer_failed_once_it_is_deleted(files, direct):
    constrained_table(files)
    files.flow(f"inbox().read(){WRITE}")
    files.drop("a.csv", 1)
    b = files.drop("b.csv", -1)
    direct.sync()
    b.unlink()
    direct.sync()
    assert direct.states().get("b.csv") != "failed"


def test_a_file_whose_last_edit_did_not_fit_is_restored_with_its_last_good_rows(files, direct):
    files.flow(f"inbox().read(){WRITE}")
    a = files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    direct.sync()
    files.drop("a.csv", "tbc")
    direct.sync()
    assert values(files) == [1, 2]
    a.unlink()
    direct.sync()
    direct.restore("a.csv")
    assert values(files) == [1, 2]


def test_a_bad_file_does_not_bring_back_a_deleted_files_rows(files, direct):
    a = files.drop("a.csv", 1)
    files.drop("other.txt.csv", 1)
    files.flow(f"inbox(source='../../inbox/a.csv').read(columns={{'n': pl.Int64}}){WRITE}")
    direct.sync()
    a.unlink()
    direct.sync()
    before = values(files)
    files.drop("a.csv", "tbc")
    direct.sync()
    assert values(files) == before


def test_lists_of_text_do_not_fit_among_lists_of_numbers(files, direct):
    files.flow(f"inbox().read().step(lambda c: c.current.select(pl.col('n').implode())){WRITE}")
    files.drop("odd.csv", "tbc")
    direct.sync()
    for i in range(3):
        files.drop(f"{i}.csv", i)
    direct.sync()
    assert values(files) == [[0], [1], [2]]


def test_an_edit_that_does_not_fit_leaves_the_last_good_hand_written_file(files, direct):
    files.flow(f"inbox().read().step(hand){WRITE}", BY_HAND)
    files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    direct.sync()
    files.drop("a.csv", "tbc")
    direct.sync()
    assert (values(files), (files.out / "docs/a.txt").read_text()) == ([1, 2], "1")


def test_a_column_that_is_left_empty_takes_another_kind(files, direct):
    files.flow(f"inbox().read(){WRITE}")
    a = files.drop("a.csv", n=[1], m=["x"])
    files.drop("b.csv", 2)
    direct.sync()
    a.unlink()
    direct.sync()
    files.drop("c.csv", n=[3], m=[4])
    direct.sync()
    assert values(files) == [2, 3]


def test_a_persons_own_row_outlasts_a_change_of_kind(files, direct):
    files.flow(f"inbox().read(){WRITE}")
    files.drop("odd.csv", n=["tbc"], m=[1])
    direct.sync()
    files.sql("INSERT INTO docs (m) VALUES (5)")
    for i in range(3):
        files.drop(f"{i}.csv", n=[i], m=[1])
    direct.sync()
    assert values(files) == [0, 1, 2, None]


def test_a_resend_that_a_batch_passed_over_is_not_reported_once_it_has_loaded(files, direct):
    f = """
    def rd(f):
        d = helpers.read_file(f)
        if d['n'][0] > %d:
            from data_engine import DataError
            raise DataError('big')
        return d
    """
    chain = f"inbox({RESENDS}, run_as='batch').collect('.csv').map(rd).step(lambda c: pl.concat(c.current)){WRITE}"
    files.flow(chain, f % 5)
    dated(files.drop("a_sales.csv", 1), 1)
    dated(files.drop("a_sales 2.csv", 9), 2)
    direct.sync()
    assert values(files) == [1]
    files.flow(chain, f % 50)
    direct.sync()
    assert values(files) == [9]
    assert LoadedOutput(direct.open(), "docs").left_out == {}


def test_a_batchs_deleted_file_is_not_called_removed_while_its_rows_are_there(files, direct):
    files.flow(f"inbox(run_as='batch'){STACK}{WRITE}")
    files.drop("a.csv", 1)
    b = files.drop("b.csv", 2)
    direct.sync()
    files.drop("bad.csv", "tbc")
    b.unlink()
    direct.sync()
    assert (recover_and_look(direct.open()).batch_files["b.csv"].state, values(files)) == ("pending", [1, 2])


@pytest.mark.parametrize("mode", ["keep", "remove"])
def test_a_batch_keeps_no_rows_of_a_file_that_is_deleted_for_good(files, direct, mode):
    files.flow(f"inbox(run_as='batch', on_delete='{mode}'){STACK}{WRITE}")
    files.drop("a.csv", 1)
    b = files.drop("b.csv", 777)
    direct.sync()
    b.unlink()
    direct.sync()
    if mode == "keep":
        direct.forget("b.csv")
        direct.sync()
    assert (values(files), files.stored("n")) == ([1], [[1]])


def test_a_kept_file_is_not_taken_for_a_copy_of_one_with_other_fields(files, direct):
    files.flow(f"inbox(on_delete='keep', pattern='{{m}}/x.csv').read(){WRITE}")
    a = dated(files.drop("jan/x.csv", 100), 1)
    dated(files.drop("feb/x.csv", 100), 10**6)
    direct.sync()
    a.unlink()
    direct.sync()
    assert values(files) == [100, 100]


def test_a_batch_keeps_the_last_good_bytes_of_a_file_that_is_edited_badly_and_deleted(files, direct):
    files.flow(f"inbox(run_as='batch', on_delete='keep'){STACK}{WRITE}")
    files.drop("a.csv", 1)
    for value in (2, "tbc", "still tbc"):
        edited = files.drop("b.csv", value)
        direct.sync()
    edited.unlink()
    direct.sync()
    files.drop("c.csv", 3)
    direct.sync()
    others = {key: one.state for key, one in recover_and_look(direct.open()).batch_files.items()}
    assert (values(files), others) == ([1, 2, 3], {"b.csv": "orphaned", "b~2.csv": "removed"})
    direct.forget(orphans=True)
    direct.sync()
    assert (values(files), files.stored("n")) == ([1, 3], [[1, 3]])


def test_a_mirror_that_is_loaded_votes_in_a_process_that_has_not_built_the_loader(files, direct):
    files.flow("inbox().read().write_parquet()")
    loader = files.flow(f"Flow(group='D').watch(mode='upstream').load('docs'){WRITE}", name="down")
    direct.sync("down")
    files.drop("a.csv", 1)
    files.drop("b.csv", "tbc")
    Direct(files).sync()
    assert files.outputs() == {"a.parquet": [1]}
    loader.unlink()
    Direct(files).sync()
    assert files.outputs() == {"a.parquet": [1], "b.parquet": ["tbc"]}
