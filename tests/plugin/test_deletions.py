"""What becomes of a deleted file's outputs, and `restore` and `forget`."""

import os
import shutil

import pytest

from tests.plugin.test_composition import UPSTREAM
from tests.plugin.test_follow_the_folder import OWN_SQL, ROWS, TABLE
from tests.support.direct import Direct

BOTH = [("a.csv", 1), ("b.csv", 2)]


@pytest.fixture
def start(site):
    """Load a.csv and b.csv. Gives a quick way to bring the flow up to date."""

    def load(options="", chain=None, code=""):
        site.flow(chain or TABLE.format(options), code)
        site.flow(f"{UPSTREAM}.load('docs')", name="rollup")
        site.drop("a.csv", 1)
        os.utime(site.drop("b.csv", 2), (1e9, 1e9))
        (sync := Direct(site).sync)()
        site.calls()
        return sync

    return load


def loaded(site):
    return sorted(site.load("rollup").preview().collect()["n"])


def resend(site, sync):
    (site.inbox / "a.csv").unlink()
    site.drop("a_v2.csv", 7)
    return "a_v2.csv", 7


def rename_and_edit(site, sync):
    (site.inbox / "a.csv").rename(site.inbox / "c.csv")
    site.drop("c.csv", 7)
    return "c.csv", 7


def move_by_copying(site, sync):
    (site.inbox / "old").mkdir()
    shutil.copy(site.inbox / "a.csv", site.inbox / "old")
    sync()
    (site.inbox / "a.csv").unlink()
    return "old/a.csv", 1


@pytest.mark.slow
@pytest.mark.parametrize("change", [resend, rename_and_edit, move_by_copying])
def test_by_default_a_file_that_is_replaced_under_another_name_counts_once(site, start, change):
    new = change(site, start())
    site.sync()
    assert site.sql(ROWS) == sorted([new, ("b.csv", 2)])
    assert loaded(site) == sorted([new[1], 2])
    assert site.partitions() == sorted([new[0], "b.csv"])


@pytest.mark.parametrize(
    ("on_delete", "state", "declared", "by_hand"),
    [(None, "removed", False, True), ("remove", None, False, False), ("keep", "orphaned", True, True)],
)
def test_on_delete_says_what_becomes_of_each_kind_of_output(site, start, on_delete, state, declared, by_hand):
    sync = start(
        chain=TABLE.format(f"on_delete={on_delete!r}")
        + ".sink(lambda c: c.mirror.with_suffix('.txt').touch())"
    )
    (site.inbox / "a.csv").unlink()
    sync()
    assert site.states().get("a.csv") == state
    assert ("a.parquet" in site.outputs(), "a.txt" in site.outputs()) == (declared, by_hand)
    assert (site.sql(ROWS), loaded(site)) == ((BOTH, [1, 2]) if declared else (BOTH[1:], [2]))
    assert site.stored("n") == ([[1], [2]] if state else [[2]])


def test_restore_puts_outputs_back_as_an_orphans_and_forget_deletes_them_for_good(site, start):
    sync = start(
        chain=TABLE.format("on_delete='set_aside'") + ".sink(lambda c: c.mirror.with_suffix('.txt').touch())"
    )
    (site.inbox / "a.csv").unlink()
    sync()
    assert site.command("restore", "docs", "b.csv").exit_code == 1
    assert site.command("restore", "docs").stdout == "restored a.csv\n"
    sync()
    assert site.states() == {"a.csv": "orphaned", "b.csv": "done"}
    assert (site.sql(ROWS), loaded(site), site.calls()) == (BOTH, [1, 2], [])

    assert site.command("forget", "docs", "b.csv").exit_code == 1
    assert site.command("forget", "docs", "a.csv").stdout == (
        "forgot a.csv: 1 row in ../out/docs, 1 row in table docs in ws/databases/db.duckdb, 1 row in the store, "
        "the hand-written ../out/docs/a.txt\n"
    )
    assert (site.sql(ROWS), sorted(site.outputs())) == (BOTH[1:], ["b.parquet", "b.txt"])
    assert site.states() == {"b.csv": "done"}
    assert site.stored("n") == [[2]]


def test_what_was_set_aside_outlives_a_new_file_of_the_same_name(site, start):
    sync = start()
    (site.inbox / "a.csv").unlink()
    sync()
    site.drop("a.csv", 9)
    sync()
    assert site.states() == {"a.csv": "done", "a~2.csv": "removed", "b.csv": "done"}
    site.command("restore", "docs")
    assert site.sql(ROWS) == [("a.csv", 9), ("a~2.csv", 1), ("b.csv", 2)]


def test_a_file_that_comes_back_does_not_repeat_its_own_sql(site, start):
    sync = start(chain="inbox().step(read).step(append).write_table('db.duckdb', 'docs')", code=OWN_SQL)
    (site.inbox / "a.csv").rename(site.root / "a.csv")
    sync()
    assert site.sql(ROWS) == BOTH[1:]
    (site.root / "a.csv").rename(site.inbox / "a.csv")
    sync()
    assert (site.sql(ROWS), site.sql("SELECT count(*) FROM log")) == (BOTH, [(2,)])
    assert site.states()["a.csv"] == "done"


def test_own_sql_is_not_repeated_when_a_new_file_takes_the_name_that_another_has_left(site, start):
    sync = start(chain="inbox().step(read).step(append).write_table('db.duckdb', 'docs')", code=OWN_SQL)
    (site.inbox / "a.csv").rename(site.inbox / "january.csv")
    site.drop("a.csv", 5)
    sync()
    assert site.sql("FROM log ORDER BY n") == [(1,), (2,), (5,)]
    assert site.sql(ROWS) == [("a.csv", 5), ("b.csv", 2), ("january.csv", 1)]


@pytest.mark.parametrize("names", [("export.20260101", "export.20260102"), ("x.csv", "x.tsv")])
def test_kept_rows_stay_when_a_file_with_the_same_stem_arrives(site, start, names):
    chain = (
        "inbox(on_delete='keep').step(lambda c: pl.read_csv(c.source.path)).write_table('db.duckdb', 'docs')"
    )
    sync = start(chain=chain)
    for value, name in enumerate(names, 3):
        (site.inbox / name).write_text(f"n\n{value}\n")
        sync()
        (site.inbox / name).unlink()
        sync()
    assert site.sql(ROWS) == [*BOTH, (names[0], 3), (names[1], 4)]


def test_another_file_under_an_orphans_name_waits_until_it_is_forced(site, start):
    sync = start("on_delete='keep'")
    for file in site.inbox.iterdir():
        file.unlink()
    sync()
    site.drop("a.csv", 9)
    site.sync()
    waiting = site.status()["a.csv"]
    assert waiting["state"] == "pending"
    assert "archive=" in waiting["reason"] and "force" in waiting["reason"]
    with pytest.raises(Exception, match="archive="):
        site.load().run_once()
    assert (site.sql(ROWS), site.calls()) == (BOTH, [])
    assert site.launch(partition_key="a.csv").success
    assert (site.sql(ROWS), site.states()["a.csv"]) == ([("a.csv", 9), ("b.csv", 2)], "done")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "copy", "rows"),
    [("old/b.csv", shutil.copy, 2), ("c.csv", shutil.copy2, 2), ("c.csv", shutil.copy, 3)],
)
def test_with_keep_equal_bytes_are_one_file_only_if_a_name_or_a_date_is_shared(site, start, name, copy, rows):
    sync = start("on_delete='keep'")
    (site.inbox / "old").mkdir()
    copy(site.inbox / "b.csv", site.inbox / name)
    sync()
    assert "same bytes" in site.command("status").stdout
    (site.inbox / "b.csv").unlink()
    sync()
    assert len(site.sql(ROWS)) == rows


def test_a_flow_with_orphans_goes_on_keeping_until_it_says_what_it_means(site, start):
    sync = start("on_delete='keep'")
    site.drop("c.csv", 3)
    (site.inbox / "a.csv").unlink()
    sync()
    site.flow(TABLE.format(""))
    (site.inbox / "b.csv").unlink()
    sync()
    assert len(site.sql(ROWS)) == 3
    assert "Say which you mean" in site.command("status").stdout
    site.flow(TABLE.format("on_delete='set_aside'"))
    sync()
    assert site.sql(ROWS) == [("c.csv", 3)]
    assert "Say which you mean" not in site.command("status").stdout


def dropped_subfolder(site):
    (site.inbox / "sub").rename(site.root / "away")
    (site.inbox / "sub").mkdir()
    return lambda: (site.root / "away").replace(site.inbox / "sub")


def dropped_root_with_a_marker(site):
    site.inbox.rename(site.root / "away")
    site.inbox.mkdir()
    (site.inbox / "NOT_MOUNTED").touch()
    return lambda: (shutil.rmtree(site.inbox), (site.root / "away").rename(site.inbox))


def dangling_link(site):
    (site.inbox / "sub").rename(site.root / "away")
    (site.inbox / "sub").symlink_to(site.root / "share")
    return lambda: (site.root / "away").rename(site.root / "share")


@pytest.mark.parametrize("run_as", ["individual", "batch"])
@pytest.mark.parametrize("fault", [dropped_subfolder, dropped_root_with_a_marker, dangling_link])
def test_nothing_is_removed_while_the_listing_is_in_doubt(site, start, fault, run_as):
    site.drop("sub/c.csv", 3)
    reads = (
        ".read()"
        if run_as == "individual"
        else ".collect('csv', recursive=True).map(helpers.read_file).step(lambda c: pl.concat(c.current))"
    )
    sync = start(
        chain=f"inbox(extensions='csv', on_delete='remove', run_as={run_as!r}){reads}.write_table('db.duckdb', 'docs')"
    )
    mend = fault(site)
    sync()
    assert site.sql("SELECT n FROM docs ORDER BY n") == [(1,), (2,), (3,)]
    assert "so nothing in it is removed" in site.command("status").stdout
    mend()
    sync()
    assert site.sql("SELECT n FROM docs ORDER BY n") == [(1,), (2,), (3,)]
    assert "removed" not in site.command("status").stdout


@pytest.mark.slow
@pytest.mark.parametrize("run_as", ["individual", "batch"])
def test_most_files_vanishing_at_once_is_doubted_until_forget_confirms_it(site, start, run_as):
    for number in range(20):
        site.drop(f"many/{number}.csv", 100 + number)
    reads = (
        ".read()"
        if run_as == "individual"
        else ".collect('csv', recursive=True).map(helpers.read_file).step(lambda c: pl.concat(c.current))"
    )
    sync = start(chain=f"inbox(run_as={run_as!r}){reads}.write_table('db.duckdb', 'docs')")
    (site.inbox / "many").rename(site.inbox / "renamed")
    sync()
    assert site.sql("SELECT count(*) FROM docs") == [(22,)]
    assert "Fewer than half" not in site.command("status").stdout
    shutil.rmtree(site.inbox / "renamed")
    sync()
    for number in range(8):
        site.drop(f"new/{number}.csv", 1000 + number)
    sync()
    assert site.sql("SELECT count(*) FROM docs WHERE n BETWEEN 100 AND 200") == [(20,)]
    assert "Fewer than half" in site.command("status").stdout
    assert site.command("forget", "docs").exit_code == 0
    sync()
    assert site.sql("SELECT count(*) FROM docs") == [(10,)]


def test_what_a_flow_no_longer_declares_stays_until_it_is_forgotten(site, start):
    sync = start()
    site.flow("inbox().step(read).write_table('db.duckdb', 'other')")
    sync()
    assert (site.sql(ROWS), sorted(site.outputs())) == (BOTH, ["a.parquet", "b.parquet"])
    assert "No longer declared" in site.command("status").stdout
    site.command("forget", "docs")
    assert (site.sql(ROWS), site.outputs(), len(site.sql("FROM other"))) == ([], {}, 2)
    assert site.states() == {"a.csv": "done", "b.csv": "done"}


def test_what_a_vanished_flow_wrote_stays_until_it_is_forgotten(site, start):
    start()
    for name in ("docs", "rollup"):
        (site.workspace / f"flow_modules/{name}.py").unlink()
    assert "ws/docs: 2 orphaned\n  The flow no longer exists" in site.command("status").stdout
    assert site.sql(ROWS) == BOTH
    assert site.command("forget", "docs").exit_code == 0
    assert (site.sql(ROWS), site.outputs()) == ([], {})
    assert "ws/docs" not in site.command("status").stdout
