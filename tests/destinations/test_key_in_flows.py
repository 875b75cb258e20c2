"""`key=` as a flow's author meets it."""

import os
from datetime import date
from unittest import mock

import pytest

from data_engine.store.store import Store
from tests.support.direct import Direct

ROWS = "SELECT id, n, source_file FROM t ORDER BY id, n"


def keyed(options="key='id'", watch=""):
    return f"inbox({watch}).read().write_table('db.duckdb', 't', {options})"


def deliver(site, name, age, **columns):
    path = site.drop(name, **columns)
    os.utime(path, (1_700_000_000 - age,) * 2)
    return path


def change_flow(site, chain):
    site.flow(chain)
    site.reload()
    site.sync()


def test_deleting_the_winner_brings_back_the_row_before_and_reads_no_file(site):
    site.flow("inbox().step(read).write_table('db.duckdb', 't', key='id')")
    new = deliver(site, "new.csv", 0, id=[2, 3], n=[20, 30])
    site.sync()
    deliver(site, "old.csv", 9, id=[1, 2], n=[1, 2])
    site.sync()
    assert site.sql(ROWS) == [(1, 1, "old.csv"), (2, 20, "new.csv"), (3, 30, "new.csv")]
    site.flow("Flow(group='D').load('docs')", name="reader")
    assert sorted(site.load("reader").preview().lazy().collect()["n"]) == [1, 20, 30]
    site.calls()
    new.unlink()
    site.sync()
    assert site.sql(ROWS) == [(1, 1, "old.csv"), (2, 2, "old.csv")]
    assert site.calls() == []


@pytest.mark.slow
@pytest.mark.parametrize("key", [int, "K{:02}".format, lambda n: date(2026, 1, n)])
def test_an_update_reads_only_the_results_whose_range_of_keys_it_meets(files, key):
    files.flow(keyed())
    for n in (1, 11, 21):
        deliver(files, f"{n}.csv", 9, id=[key(n), key(n + 5)], n=[n, n + 5])
    (direct := Direct(files)).sync()
    for first in (16, 11, 8):
        deliver(files, f"update {first}.csv", 0, id=[key(first), key(20)], n=[0, 0])
        with mock.patch.object(Store, "batches", autospec=True, side_effect=Store.batches) as frame:
            direct.sync()
        met = {call.args[1] for call in frame.call_args_list}
        own = {name: next(one.stored_names()) for name, one in direct.open().files().items()}
        assert own["11.csv"] in met and met.isdisjoint([own["1.csv"], own["21.csv"]])
    assert files.sql("SELECT n FROM t ORDER BY id") == [(n,) for n in (1, 6, 0, 0, 0, 0, 21, 26)]


def test_a_deleted_files_losing_rows_are_restored(site):
    site.flow(keyed())
    old, new = deliver(site, "old.csv", 9, id=[1], n=[1]), deliver(site, "new.csv", 0, id=[1], n=[2])
    deliver(site, "other.csv", 0, id=[5], n=[5])
    site.sync()
    for path in (old, new):
        path.unlink()
        site.sync()
    site.command("restore", "docs", "old.csv")
    assert site.sql(ROWS) == [(1, 1, "old.csv"), (5, 5, "other.csv")]


def test_a_key_is_added_changed_and_dropped_with_kept_rows(site):
    keep = "on_delete='keep'"
    site.flow(keyed("", keep))
    deliver(site, "a.csv", 9, id=[1, 2], n=[9, 2])
    kept = deliver(site, "kept.csv", 0, id=[1], n=[1])
    site.sync()
    kept.unlink()
    site.sync()
    change_flow(site, keyed("key='id'", keep))
    assert site.sql(ROWS) == [(1, 1, "kept.csv"), (2, 2, "a.csv")]
    change_flow(site, keyed("key='id', order_by='n'", keep))
    assert site.sql(ROWS) == [(1, 9, "a.csv"), (2, 2, "a.csv")]
    change_flow(site, keyed("", keep))
    assert site.sql(ROWS) == [(1, 1, "kept.csv"), (1, 9, "a.csv"), (2, 2, "a.csv")]


@pytest.mark.slow
def test_kept_rows_that_repeat_a_new_key_refuse_it_until_they_are_forgotten(site):
    keep = "on_delete='keep'"
    site.flow(keyed("", keep))
    deliver(site, "a.csv", 9, id=[1], n=[1])
    kept = deliver(site, "kept.csv", 0, id=[2, 2], n=[2, 3])
    site.sync()
    kept.unlink()
    site.sync()
    change_flow(site, keyed("key='id'", keep))
    assert (
        "repeated in the rows that" in (reason := site.status()["a.csv"]["reason"]) and "kept.csv" in reason
    )
    assert len(site.sql(ROWS)) == 3
    site.command("forget", "docs", "kept.csv")
    site.sync()
    assert site.states() == {"a.csv": "done"}


@pytest.mark.slow
def test_a_second_flow_is_refused_a_keyed_table_and_a_renamed_flow_is_not(site):
    module = site.flow(
        "Flow(group='D').watch(mode='poll', source='../../inbox', interval='1s', settle=0).read().write_table('db.duckdb', 't', key='id')"
    )
    other = site.flow(keyed(watch="source='../../second'"), name="other")
    deliver(site, "a.csv", 9, id=[1], n=[1])
    deliver(site, "../second/b.csv", 0, id=[1], n=[2])
    site.sync("docs", "other")
    assert "belongs to one flow" in site.status("other")["b.csv"]["reason"]
    other.unlink()
    module.rename(module.with_stem("renamed"))
    site.reload()
    site.sync("renamed")
    assert site.sql("SELECT n, source_flow FROM t") == [(1, "ws/renamed")]
