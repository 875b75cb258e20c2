"""`keep_history`, `history`, `diff`, `as_of`, `export` and `prune`."""

import hashlib
import json
import time
from datetime import datetime

import polars as pl
import pytest

from data_engine import DataEngineError
from data_engine.runtime.commands.pruning import prune
from data_engine.runtime.history.export import export
from data_engine.store.comparing import changed_rows, difference
from tests.runtime.short_flows import RESENDS, STACK, WRITE, dated
from tests.stored.projects import lose

KEPT = "inbox({}).keep_history('7y').read()"


@pytest.fixture
def after(files, direct):
    """Bring the flows to rest, and give the time."""

    def rest(*_, flows=("docs",)):
        for flow in flows:
            direct.sync(flow)
        return datetime.now()

    return rest


def shown(files, as_of=None, flow="docs"):
    rows = files.load(flow).output(as_of=as_of).collect()
    return sorted(rows["n"]) if rows.width else []


@pytest.mark.parametrize("lost", [(), ("ledger",), ("outputs", "history")], ids=str)
def test_as_of_gives_what_was_visible(files, direct, after, lost):
    files.flow(KEPT.format("on_delete='remove'") + WRITE)
    start = datetime.now()
    times = [after(files.drop("a.csv", n), files.drop("b.csv", 10)) for n in (1, 2, 3)]
    times += [after((files.inbox / "b.csv").unlink())]
    lose(direct, *lost)
    times += [after(files.drop("a.csv", 4))]
    direct.forget()
    assert [shown(files, one) for one in times] == [[1, 10], [2, 10], [3, 10], [3], [4]]
    assert files.load().history("a.csv")["counted_until"].is_null().to_list() == [False, False, False, True]
    with pytest.raises(DataEngineError, match="Not all is kept"):
        shown(files, start)


def test_as_of_follows_the_key_and_the_name_that_the_table_had_then(files, after):
    files.flow(KEPT.format("") + WRITE)
    then = after(dated(files.drop("a.csv", id=[1], n=[1]), 1), files.drop("b.csv", id=[1], n=[2]))
    after(files.flow(KEPT.format("") + ".write_table('db.duckdb', 'sales', key='id')"))
    assert (shown(files, then), shown(files)) == ([1, 2], [2])
    assert files.load().output("docs", as_of=then).collect().height == 2


def test_without_keep_history_a_time_that_is_not_whole_is_an_error(files, after):
    files.flow(f"inbox().read(){WRITE}")
    times = [after(files.drop("a.csv", n)) for n in (1, 2, 3)]
    assert [shown(files, one) for one in times[1:]] == [[2], [3]]
    with pytest.raises(DataEngineError, match="keep_history"):
        shown(files, times[0])


def test_an_export_leads_from_a_report_to_the_originals(files, direct, after):
    files.flow(f"inbox().read(){WRITE}")
    files.flow(
        "Flow(group='Docs').watch(mode='upstream').mirror(root='../../out/total').load('docs').step(lambda c: c.current.select(pl.sum('n'))).write_parquet()",
        name="total",
    )
    first = files.drop("a.csv", 1, 2).read_bytes()
    after(flows=["docs", "total"])
    files.calls()
    then = after(files.flow(KEPT.format("") + WRITE), flows=["docs", "total"])
    for n in (5, 6, 7):
        after(files.drop("a.csv", n), flows=["docs", "total"])
    manifest = export(direct.open("total"), to := files.root / "audit", then)
    assert manifest == json.loads((to / "manifest.json").read_text())
    [report], [load] = manifest["outputs"], manifest["loads"]
    assert pl.read_parquet(to / report["path"])["n"].to_list() == [3]
    assert report["digest"] == hashlib.sha256((to / report["path"]).read_bytes()).hexdigest()[:32]
    assert report["results"][0]["loads"] == [load["id"]]
    [source] = load["outputs"][0]["results"][0]["sources"]
    assert (source["file"], (to / source["original"]).read_bytes()) == ("a.csv", first)
    with pytest.raises(DataEngineError, match="not an empty folder"):
        export(direct.open("total"), to)


@pytest.mark.parametrize("suffix", [".parquet", ""])
def test_a_damaged_result_or_original_is_an_error(files, direct, after, suffix):
    files.flow(KEPT.format("") + WRITE)
    then = after(files.drop("a.csv", 1))
    [kept] = [one for one in files.root.glob("workspaces/.state/store/objects/*/*") if one.suffix == suffix]
    kept.write_bytes(kept.read_bytes()[:-1] + b"?")
    with pytest.raises(DataEngineError, match="is damaged"):
        export(direct.open(), files.root / "audit", then)
    assert not list(files.root.glob("*audit*"))
    after()
    assert export(direct.open(), files.root / "audit", then)["outputs"][0]["results"][0]["sources"][0][
        "original"
    ]


def test_history_goes_only_with_prune_or_forget_history(files, direct, after):
    files.flow(KEPT.format("") + WRITE)
    for n in (1, 2, 3):
        after(files.drop("a.csv", n), files.drop("b.csv", n * 10))
    after((files.inbox / "b.csv").unlink())
    assert "Its history stays" in direct.forget("b.csv")[0]
    list(prune(direct.open(), time.time()))
    assert len(files.stored("n")) == 6
    assert direct.forget("b.csv", history=True) == ["forgot the history of b.csv"]
    after(files.flow(f"inbox().read(){WRITE}"), files.drop("a.csv", 4))
    assert list(prune(direct.open(), 0, dry_run=True)) == ["would prune the history that was kept"]
    assert files.stored("n") == [[1], [2], [3], [4]]
    list(prune(direct.open(), 0))
    assert files.stored("n") == [[3], [4]]


def test_history_ends_after_its_time(files, direct, after, monkeypatch):
    files.flow(f"inbox().keep_history('1d').read(){WRITE}")
    for n in (1, 2, 3):
        after(files.drop("a.csv", n))
    later = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    after(files.drop("b.csv", 9))
    originals = files.root.glob("workspaces/.state/store/objects/*/*")
    assert files.stored("n") == [[2], [3], [9]]
    assert sorted(one.read_text() for one in originals if not one.suffix) == ["n\n2\n", "n\n3\n", "n\n9\n"]


def test_prune_takes_only_files_that_went_before_then(files, direct, after):
    files.flow(f"inbox().read(){WRITE}")
    after(*(files.drop(f"{n}.csv", n) for n in (1, 2, 3, 4)))
    after((files.inbox / "1.csv").unlink(), (files.inbox / "2.csv").unlink())
    direct.restore("2.csv")
    then = time.time()
    after((files.inbox / "3.csv").unlink())
    assert list(prune(direct.open(), then)) == ["pruned what was kept of 1.csv, which is gone"]
    assert files.stored("n") == [[2], [3], [4]]


def test_prune_leaves_a_deleted_file_whose_rows_a_failed_batch_still_shows(files, direct, after):
    files.flow(f"inbox(run_as='batch'){STACK}.check(lambda c: c.current.height > 1){WRITE}")
    after(files.drop("a.csv", 1), files.drop("b.csv", 2))
    after((files.inbox / "b.csv").unlink())
    assert list(prune(direct.open(), time.time())) == []
    after(files.drop("c.csv", 3))
    assert list(prune(direct.open(), time.time())) == ["pruned what was kept of b.csv, which is gone"]


def test_the_commands_show_a_resend(site):
    site.flow(f"inbox({RESENDS}).read(){WRITE}")
    dated(site.drop("north_sales.csv", id=[1, 2, 3], n=[1.5, 2, 3]), 1)
    site.sync()
    site.drop("north_sales_v2.csv", id=[1, 2, 4], n=[1.5, 2.25, 4])
    site.sync()
    assert sorted(site.load().diff("north_sales_v2.csv")["change"]) == [
        "added",
        "added",
        "removed",
        "removed",
    ]
    lines = [
        " ".join(one.split())
        for one in site.command("diff", "docs", "north_sales_v2.csv", "--key", "ID").stdout.splitlines()
    ]
    assert lines == [
        "north_sales_v2.csv against north_sales.csv: 2 rows added, 2 removed.",
        "change id n_old n_new who_old who_new",
        "changed 2 2 2.25 north north",
        "removed 3 3 null north",
        "added 4 null 4 north",
        "Sum of id: 6 before, 7 after",
        "Sum of n: 6.5 before, 7.75 after",
    ]
    assert site.command("history", "docs").stdout.count("north_sales") == 2
    assert site.command("history", "docs", "nothing.csv").exit_code == 1
    assert site.command("export", "docs", "--to", "audit", "--as-of", "2999-01-01").exit_code == 0
    assert pl.read_parquet(site.root / "audit/outputs/docs.parquet")["id"].to_list() == [1, 2, 4]


def test_the_number_in_a_resends_name_is_no_change_to_its_rows(files, after):
    files.flow(f"inbox(pattern='{{who}}_v{{version:d}}.csv', latest_by='who').read(){WRITE}")
    after(files.drop("north_v1.csv", 1, 2))
    after(files.drop("north_v2.csv", 1, 3))
    assert files.load().diff("north_v2.csv").rows() == [("removed", 2, "north"), ("added", 3, "north")]


def test_rows_are_compared_whatever_their_order_type_or_spelling():
    before = pl.DataFrame({"Net amount": [1, 1, 1, None], "code": [7, 7, 7, 8], "tags": [["a"]] * 4})
    after = pl.DataFrame({"net_amount": [None, 1.0, 1.0], "code": ["8", "7", "7"], "tags": [["a"]] * 3})
    assert changed_rows(before, after).rows() == [("removed", 1.0, "7", ["a"])]
    assert str(difference(before, after)) == "0 rows added, 1 removed; the sum of net_amount from 3 to 2"


@pytest.mark.slow
def test_a_table_and_a_file_of_one_name_are_both_exported(files, direct, after):
    files.flow(f"inbox().read(){WRITE}.step(lambda c: c.current * 10).write_parquet()")
    after(files.drop("docs.csv", 1))
    outputs = export(direct.open(), to := files.root / "audit")["outputs"]
    assert [pl.read_parquet(to / one["path"])["n"].item() for one in outputs] == [10, 1]


@pytest.mark.slow
def test_forgetting_a_files_history_takes_the_batchs_results_that_it_was_in(files, direct, after):
    files.flow(f"inbox(run_as='batch').keep_history('7y'){STACK}{WRITE}")
    after(files.drop("a.csv", 1), files.drop("b.csv", 77))
    after(files.drop("a.csv", 2))
    then = after((files.inbox / "b.csv").unlink())
    for n in (3, 4):
        after(files.drop("a.csv", n))
    direct.forget("b.csv", history=True)
    assert (files.stored("n"), shown(files, then)) == ([[2], [3], [4]], [2])
    with pytest.raises(DataEngineError, match="part of a batch"):
        files.load().diff("a.csv")


@pytest.mark.slow
def test_forgetting_history_says_that_other_flows_keep_theirs(files, direct, after):
    files.flow(f"inbox().keep_history('7y').read(){WRITE}")
    files.flow(
        "Flow(group='D').watch(mode='upstream').load('docs').write_table('db.duckdb', 'down')", name="down"
    )
    after(files.drop("a.csv", 1), files.drop("b.csv", 2))
    direct.sync("down")
    after((files.inbox / "b.csv").unlink())
    assert "flows that load this one keep" in direct.forget("b.csv", history=True)[-1]


@pytest.mark.slow
def test_diff_does_not_take_a_removed_file_for_one_that_counts(files, after):
    files.flow(KEPT.format(f"{RESENDS}, on_delete='remove'") + WRITE)
    after(dated(files.drop("a_sales.csv", 1), 1), files.drop("b_sales.csv"))
    after((files.inbox / "a_sales.csv").unlink())
    assert files.load().diff("a_sales.csv")[:, :2].rows() == [("removed", 1)]
    for n in (2, 3):
        after(dated(files.drop(f"a_sales{n}.csv", n), n))
    assert files.load().diff("a_sales3.csv")[:, :2].rows() == [("removed", 2), ("added", 3)]
