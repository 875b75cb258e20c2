"""What follows when the ledger, the store, Dagster's history or the outputs are lost, or put back older."""

import itertools
import shutil

import pytest

from data_engine.runtime.tick import recover_and_look
from data_engine.store.log import Entry
from tests.stored.projects import driven, lose, sync, values
from tests.support.direct import crash_at
from tests.support.site import Site

SEND = """
def send(context):
    note(f"sent {context.source.path.name}")
"""
KEPT = "inbox(on_delete='keep').step(read).write_parquet().write_table('db.duckdb', 'docs').sink(send)"
USUAL = "inbox().step(read).write_table('db.duckdb', 'docs').sink(send)"
KEYED = "inbox(on_delete='keep').step(read).write_table('db.duckdb', 'docs', key='id')"


def subsets(*parts, quick=()):
    every = (some for size in range(len(parts)) for some in itertools.combinations(parts, size + 1))
    return [
        pytest.param(some, id="+".join(some), marks=() if "+".join(some) in quick else pytest.mark.slow)
        for some in every
    ]


def with_a_deleted_file(site, chain):
    """`a.csv` and `b.csv` hold 1 and 2. `c.csv` held 3."""
    site.flow(chain, SEND)
    for value, name in enumerate("abc", 1):
        site.drop(f"{name}.csv", value)
    sync(direct := driven(site))
    (site.inbox / "c.csv").unlink()
    sync(direct)
    site.calls()
    return direct


def sent(calls):
    return [call.removeprefix("sent ") for call in calls if call.startswith("sent ")]


@pytest.mark.parametrize(
    "lost",
    subsets("ledger", "store", "history", "outputs", quick=("ledger", "store", "ledger+store+history")),
)
def test_a_kept_files_rows_last_while_the_store_or_an_output_has_them(files, lost):
    direct = with_a_deleted_file(files, KEPT)
    lose(direct, *lost)
    sync(direct)

    rows_are_lost, facts_are_lost = {"store", "outputs"} <= {*lost}, {"ledger", "store", "history"} <= {*lost}
    orphan = {} if rows_are_lost else {"c.parquet": [3]}
    assert files.outputs() == {"a.parquet": [1], "b.parquet": [2], **orphan}
    assert values(files, "docs") == ([1, 2] if rows_are_lost else [1, 2, 3])
    calls = files.calls()
    assert sent(calls) == (["a.csv", "b.csv"] if rows_are_lost and facts_are_lost else [])
    assert ("a.csv" in calls) == (rows_are_lost or facts_are_lost)
    statuses = recover_and_look(direct.open()).statuses
    assert (statuses["a.csv"].state, statuses["b.csv"].state) == ("done", "done")
    if not (rows_are_lost and facts_are_lost):
        assert statuses["c.csv"].state == "orphaned"
        assert ("it has no rows" in statuses["c.csv"].reason) == rows_are_lost

    files.drop("b.csv", 20)
    sync(direct)
    assert files.calls() == ["b.csv", "sent b.csv"]
    lose(direct, "outputs")
    sync(direct)
    assert (values(files, "docs"), files.calls()) == ([1, 20] if rows_are_lost else [1, 3, 20], [])


@pytest.mark.parametrize("lost", subsets("ledger", "history", "outputs", quick=("ledger+history+outputs",)))
def test_a_deleted_file_can_be_restored_while_the_store_lasts(files, lost):
    direct = with_a_deleted_file(files, USUAL)
    lose(direct, *lost)
    sync(direct)
    assert values(files, "docs") == [1, 2]
    assert direct.restore() == ["restored c.csv"]
    assert (values(files, "docs"), files.calls()) == ([1, 2, 3], [])


def test_a_deleted_file_that_was_only_in_a_lost_store_is_not_offered_for_restoring(files):
    direct = with_a_deleted_file(files, USUAL)
    lose(direct, "store")
    sync(direct)
    assert (direct.states(), direct.restore()) == ({"a.csv": "done", "b.csv": "done"}, [])


@pytest.mark.parametrize("lost", subsets("ledger", "store", "history", quick=("ledger+history",)))
def test_a_restored_file_stays_in_the_outputs(files, lost):
    direct = with_a_deleted_file(files, USUAL)
    direct.restore()
    sync(direct)
    lose(direct, *lost)
    sync(direct)
    if len(lost) == 3:  # The decision is lost, so the file follows on_delete. Its rows are not.
        assert (values(files, "docs"), direct.restore()) == ([1, 2], ["restored c.csv"])
    assert values(files, "docs") == [1, 2, 3]


@pytest.mark.parametrize("lost", subsets("ledger", "store", "history", quick=("ledger+store+history",)))
def test_a_new_file_goes_on_waiting_under_the_name_of_a_kept_one(files, lost):
    direct = with_a_deleted_file(files, KEPT)
    files.drop("c.csv", 30)
    sync(direct)
    lose(direct, *lost)
    sync(direct)
    assert values(files, "docs") == [1, 2, 3]
    status = recover_and_look(direct.open()).statuses["c.csv"]
    assert (status.state, "an earlier file of this name" in status.reason) == ("pending", True)


BY_HAND = """
def store(context):
    database = context.database("db.duckdb")
    helpers.replace_rows_by_file(database, "docs", df=context.current, file_hash=context.metadata["file_hash"])
    context.mirror.with_suffix(".txt").write_text("by hand")
"""


@pytest.mark.parametrize("lost", subsets("ledger", "store", "history", quick=("ledger+store",)))
def test_what_steps_wrote_by_hand_goes_on_following_the_folder(files, lost, no_backoff):
    files.flow("inbox(on_delete='remove').step(read).step(store)", BY_HAND)
    files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    sync(direct := driven(files))
    files.calls()
    lose(direct, *lost)
    sync(direct)
    assert (values(files, "docs"), bool(files.calls())) == ([1, 2], len(lost) == 3)
    (files.inbox / "b.csv").unlink()
    sync(direct)
    assert (values(files, "docs"), files.outputs()) == ([1], {"a.txt": None})


def test_a_lost_store_gets_the_losing_keyed_rows_back_from_the_files_that_are_left(files):
    files.flow(KEYED)
    files.drop("a.csv", id=[1, 2], n=[1, 2])
    files.drop("b.csv", id=[2, 3], n=[20, 30])
    files.drop("c.csv", id=[2, 4], n=[200, 400])
    sync(direct := driven(files))
    (files.inbox / "b.csv").unlink()
    sync(direct)
    files.calls()
    lose(direct, "store")
    sync(direct)
    assert (values(files, "docs"), files.calls()) == ([1, 30, 200, 400], ["a.csv"])

    files.drop("c.csv", id=[4], n=[400])
    sync(direct)
    assert values(files, "docs") == [1, 2, 30, 400]


@pytest.mark.slow
def test_one_result_that_the_store_has_lost_is_read_back_when_it_is_needed(files, no_backoff):
    direct = with_a_deleted_file(files, KEPT)
    for result in files.root.glob("workspaces/.state/store/objects/*/*"):
        result.unlink()
    shutil.rmtree(files.workspace / "databases")
    sync(direct)
    assert (values(files, "docs"), files.calls()) == ([1, 2, 3], [])


def test_rows_in_a_mirror_that_was_not_mounted_while_the_store_was_filled_are_not_deleted(files):
    direct = with_a_deleted_file(files, "inbox(on_delete='keep').step(read).write_parquet()")
    away = files.out.rename(files.root / "unmounted")
    lose(direct, "store")
    sync(direct)
    lose(direct, "outputs")
    away.rename(files.out)
    sync(direct)
    assert files.outputs() == {"a.parquet": [1], "b.parquet": [2], "c.parquet": [3]}


def test_a_named_store_that_is_empty_pauses_the_flow_until_it_is_back_or_given_up(files, monkeypatch):
    monkeypatch.setenv("DATA_ENGINE_STORE", str(store := files.root / "share"))
    direct = with_a_deleted_file(files, KEPT)
    shutil.rmtree(store)
    files.drop("d.csv", 4)
    sync(direct)
    assert "data-engine adopt" in recover_and_look(direct.open()).paused
    assert values(files, "docs") == [1, 2, 3]

    assert "is filled from the outputs" in files.command("adopt", "docs").output
    lose(direct, "outputs")
    sync(direct)
    assert (values(files, "docs"), files.calls()) == ([1, 2, 3, 4], ["d.csv", "sent d.csv"])


def back_up(site):
    return shutil.copytree(site.root / "workspaces/.state", site.root / "backup")


def put_back(direct, backup, *what):
    lose(direct, *what)
    state = direct.site.root / "workspaces/.state"
    for file in backup.glob("ledger.sqlite*"):
        shutil.copy(file, state)
    if "store" in what:
        shutil.copytree(backup / "store", state / "store")


def after_a_backup(site):
    """Since the backup, `a.csv` was renamed, `b.csv` was edited, and `d.csv` came and went."""
    direct, backup = with_a_deleted_file(site, KEPT), back_up(site)
    (site.inbox / "a.csv").rename(site.inbox / "z.csv")
    site.drop("b.csv", 20)
    site.drop("d.csv", 4)
    sync(direct)
    (site.inbox / "d.csv").unlink()
    sync(direct)
    site.calls()
    return direct, backup


AFTER_A_BACKUP = {"z.parquet": [1], "b.parquet": [20], "c.parquet": [3], "d.parquet": [4]}
OLDER = [
    ("ledger",),
    pytest.param(("ledger", "history"), marks=pytest.mark.slow),
    pytest.param(("ledger", "store"), marks=pytest.mark.slow),
    ("ledger", "store", "history"),
]


@pytest.mark.parametrize("older", OLDER, ids="+".join)
def test_an_older_ledger_deletes_nothing_and_sends_nothing_twice(files, older):
    direct, backup = after_a_backup(files)
    put_back(direct, backup, *older)
    sync(direct)
    assert (files.outputs(), values(files, "docs")) == (AFTER_A_BACKUP, [1, 3, 4, 20])
    assert files.calls() == (["b.csv", "z.csv"] if len(older) == 3 else [])
    assert direct.states() == {"z.csv": "done", "b.csv": "done", "c.csv": "orphaned", "d.csv": "orphaned"}


@pytest.mark.slow
@pytest.mark.parametrize("older", [("ledger", "history"), ("ledger", "store")], ids="+".join)
def test_an_older_ledger_does_not_bring_back_what_was_forgotten_since(files, older):
    direct, backup = with_a_deleted_file(files, KEPT), back_up(files)
    direct.forget("c.csv")
    sync(direct)
    put_back(direct, backup, *older)
    sync(direct)
    assert (values(files, "docs"), files.calls()) == ([1, 2], [])


@pytest.mark.slow
def test_a_ledger_from_before_a_rename_catches_up_with_it(files):
    direct, backup = with_a_deleted_file(files, KEPT.replace(".write_parquet()", "")), back_up(files)
    module = files.workspace / "flow_modules/docs.py"
    module.rename(module.with_stem("papers"))
    sync(direct)
    files.drop("d.csv", 4)
    sync(direct)
    files.calls()
    put_back(direct, backup, "ledger", "history")
    direct.open("papers").ledger.files("ws/docs")
    sync(direct)
    assert (values(files, "docs"), files.calls()) == ([1, 2, 3, 4], [])
    assert "ws/docs" not in files.command("status").output


@pytest.mark.slow
def test_an_older_database_is_brought_up_to_date_from_the_store(files):
    direct = with_a_deleted_file(files, KEPT)
    older = (database := files.workspace / "databases/db.duckdb").read_bytes()
    files.drop("b.csv", 20)
    sync(direct)
    direct.forget("c.csv")
    files.calls()
    database.write_bytes(older)
    sync(direct)
    assert (values(files, "docs"), files.calls()) == ([1, 20], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("older", "is_lost"),
    [(("ledger",), False), (("ledger", "store"), False), (("ledger", "store", "history"), True)],
    ids=str,
)
def test_catching_up_survives_a_kill_at_any_point(tmp_path, older, is_lost):
    for step in itertools.count():
        direct, backup = after_a_backup(site := Site(tmp_path / str(step)))
        lose(direct, *older) if is_lost else put_back(direct, backup, *older)
        with crash_at(step) as crashed:
            recover_and_look(direct.open())
        sync(direct)
        assert (site.outputs(), sent(site.calls())) == (AFTER_A_BACKUP, []), step
        lose(direct, "outputs")
        sync(direct)
        assert values(site, "docs") == [1, 3, 4, 20], step
        if not crashed:
            break


@pytest.mark.slow
def test_a_lost_history_is_told_of_each_file_again(site):
    site.flow(USUAL, SEND)
    site.drop("a.csv")
    sync(driven(site))
    site.calls()
    site.sync()
    assert (site.colours(), site.calls()) == ({"a.csv": "MATERIALIZED"}, [])


@pytest.mark.slow
def test_a_lost_ledger_and_store_are_made_again_from_dagsters_own_events(site):
    site.flow(KEPT, SEND)
    site.drop("a.csv", 1)
    site.drop("b.csv", 2)
    site.sync()
    (site.inbox / "b.csv").unlink()
    site.sync()
    site.calls()
    shutil.rmtree(site.root / "workspaces/.state")
    site.sync()
    assert (site.states(), site.calls()) == ({"a.csv": "done", "b.csv": "orphaned"}, [])
    assert values(site, "docs") == [1, 2]


def test_a_change_that_is_logged_late_does_not_replace_the_whole_copy_of_the_facts(files):
    """One run has saved a change, and another run's clean-up copies all the facts before that is logged."""
    opened = with_a_deleted_file(files, KEPT).open()
    saved = opened.ledger.save(opened.id, [])
    opened.log_everything()
    opened.log.append(Entry(opened.id, saved, {}))
    lose(direct := driven(files), "ledger", "outputs")
    sync(direct)
    assert (values(files, "docs"), files.calls()) == ([1, 2, 3], [])


@pytest.mark.slow
def test_rows_that_are_read_back_keep_an_empty_column_that_the_table_spells_otherwise(files):
    files.flow("inbox().step(read).write_table('db.duckdb', 'docs')")
    files.drop("a.csv", n=[1], NetAmount=[5])
    files.drop("b.csv", n=[2], net_amount=[None])
    sync(direct := driven(files))
    lose(direct, "store")
    sync(direct)
    [result] = direct.open().files()["b.csv"].shown.results
    assert len(result.columns) == 2
