"""Rows that another flow or another ledger wrote are taken over with proof, or when a person says so."""

import shutil

import pytest

from data_engine.runtime.tick import recover_and_look
from tests.stored.projects import driven, lose, sync, values
from tests.support.site import Site

TABLE = "inbox(on_delete='keep').step(read).write_table('db.duckdb', 'docs')"
EVERYTHING = ("ledger", "store", "history")


def with_a_kept_file(site, chain=TABLE):
    site.flow(chain)
    site.drop("a.csv", 1)
    site.drop("b.csv", 2)
    sync(direct := driven(site))
    (site.inbox / "b.csv").unlink()
    sync(direct)
    site.calls()
    return direct


def rename(site, chain):
    (site.workspace / "flow_modules/docs.py").unlink()
    site.flow(chain, name="papers")


def paused(direct, flow="docs"):
    sync(direct)
    return recover_and_look(direct.open(flow)).paused or ""


def test_a_module_that_is_only_renamed_keeps_its_files(files):
    direct = with_a_kept_file(files)
    rename(files, TABLE)
    sync(direct)
    assert files.sql("SELECT source_flow, n FROM docs ORDER BY n") == [("ws/papers", 1), ("ws/papers", 2)]


def test_a_module_that_is_renamed_and_gains_an_output_waits_for_rename(files):
    direct = with_a_kept_file(files)
    rename(files, f"{TABLE}.write_table('db.duckdb', 'copy')")
    assert "data-engine rename docs papers" in paused(direct, "papers")
    assert (values(files, "docs"), files.calls()) == ([1, 2], [])

    said = files.command("rename", "docs", "papers").output
    assert said.startswith("ws/docs has 2 files, and wrote to table docs in ")
    sync(direct)
    assert (values(files, "docs"), values(files, "copy")) == ([1, 2], [1, 2])
    assert direct.states("papers") == {"a.csv": "done", "b.csv": "orphaned"}
    assert "ws/docs" not in files.command("status").output


@pytest.mark.slow
def test_forgetting_the_vanished_flow_also_ends_the_wait(files):
    direct = with_a_kept_file(files)
    rename(files, f"{TABLE}.write_table('db.duckdb', 'copy')")
    assert "data-engine forget docs" in paused(direct, "papers")
    assert files.command("forget", "docs").exit_code == 0
    sync(direct)
    assert values(files, "docs") == [1]


@pytest.mark.slow
def test_rename_after_the_new_flow_has_run_counts_each_file_once(files):
    direct = with_a_kept_file(files)
    rename(files, TABLE.replace("'docs'", "'papers'"))
    sync(direct)
    assert values(files, "papers") == [1]
    assert files.command("rename", "docs", "papers").exit_code == 0
    sync(direct)
    assert values(files, "papers") == [1, 2]


@pytest.mark.slow
def test_rename_refuses_a_flow_that_still_exists_or_never_did(files):
    direct = with_a_kept_file(files)
    files.flow(TABLE, name="papers")
    for old in ("docs", "nothing"):
        assert files.command("rename", old, "papers").exit_code != 0
    assert direct.states() == {"a.csv": "done", "b.csv": "orphaned"}


@pytest.mark.slow
def test_a_new_flow_under_the_former_name_takes_nothing_back(files):
    direct = with_a_kept_file(files)
    rename(files, TABLE)
    sync(direct)
    files.flow(TABLE.replace("on_delete='keep'", "source='../../inbox/other', on_delete='keep'"))
    files.drop("other/x.csv", 9)
    sync(direct, "docs")
    assert (values(files, "docs"), direct.states()) == ([1, 2, 9], {"x.csv": "done"})


@pytest.mark.parametrize(
    "change",
    [
        "files",
        pytest.param("source", marks=pytest.mark.slow),
        pytest.param("name", marks=pytest.mark.slow),
    ],
)
def test_another_ledgers_rows_wait_for_adopt_unless_flow_source_and_a_digest_agree(files, change):
    direct, flow = with_a_kept_file(files), "papers" if change == "name" else "docs"
    lose(direct, *EVERYTHING)
    if change == "files":
        (files.inbox / "a.csv").unlink()
    elif change == "source":
        shutil.copytree(files.inbox, files.root / "moved")
        files.flow(TABLE.replace("inbox(", "inbox(source='../../moved', "))
    else:
        rename(files, TABLE)
    assert f"data-engine adopt {flow}" in paused(direct, flow)
    assert (values(files, "docs"), files.calls()) == ([1, 2], [])

    assert "has 2 rows of 2 files from another ledger's ws/docs" in files.command("adopt", flow).output
    assert not paused(direct, flow)
    assert values(files, "docs") == [1, 2]
    lose(direct, "outputs")
    sync(direct)
    assert values(files, "docs") == [1, 2]


@pytest.mark.slow
def test_adopt_says_when_there_is_nothing_to_take_over(files):
    with_a_kept_file(files)
    assert files.command("adopt", "docs").output == "No other ledger has written to its outputs.\n"


BY_HELPER = """
def store(context):
    database = context.database("db.duckdb")
    helpers.replace_rows_by_file(database, "docs", df=context.current, file_hash=context.source.path.name)
"""


@pytest.mark.parametrize(
    "writing",
    [
        "write_table('db.duckdb', 'docs')",
        pytest.param("step(store)", marks=pytest.mark.slow),
    ],
)
def test_a_flow_pauses_when_the_ledger_that_it_took_over_from_writes_again(tmp_path, writing, no_backoff):
    """Two checkouts of one project, which share the source and the database."""
    files, checkout = Site(tmp_path / "one"), Site(tmp_path / "two")
    files.inbox = tmp_path / "inbox"
    chain = f"inbox(source='../../../inbox').step(read).{writing}"
    files.flow(chain, BY_HELPER)
    files.drop("a.csv", 1)
    sync(first := driven(files))
    checkout.flow(chain, BY_HELPER)
    shutil.copytree(files.workspace / "databases", checkout.workspace / "databases")
    assert not paused(second := driven(checkout))

    files.drop("b.csv", 2)
    sync(first)
    shutil.copytree(files.workspace / "databases", checkout.workspace / "databases", dirs_exist_ok=True)
    checkout.calls()
    assert "Another ledger's flow ws/docs has written" in paused(second)
    assert (values(checkout, "docs"), checkout.calls()) == ([1, 2], [])


@pytest.mark.slow
def test_restoring_a_file_whose_last_edit_did_not_fit_gives_its_last_good_rows(files):
    files.flow("inbox().step(read).write_table('db.duckdb', 'docs')")
    files.drop("a.csv", 1)
    files.drop("b.csv", 2)
    sync(direct := driven(files))
    edited = files.drop("a.csv", "tbc")
    sync(direct)
    edited.unlink()
    sync(direct)
    assert (direct.restore("a.csv"), values(files, "docs")) == (["restored a.csv"], [1, 2])
