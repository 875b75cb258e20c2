"""What people do to files, and what follows. Crashes are in test_crashes.py."""

import errno
import os
import shutil
import sqlite3
import time
from contextlib import closing

import dagster as dg
import polars as pl
import pytest

from tests.support.direct import Direct
from tests.support.site import instance_config

TABLE = 'inbox({}).step(read).write_parquet().write_table("db.duckdb", "docs")'
ROWS = "SELECT source_file, n FROM docs ORDER BY ALL"
OWN_SQL = """
def append(context):
    with duckdb.connect(context.database("db.duckdb")) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS log (n BIGINT)")
        connection.execute("INSERT INTO log VALUES (?)", [context.current["n"][0]])
    return context.current
"""
FAIL_ON_NEGATIVE = """
def validate(context):
    if context.current["n"].min() < 0:
        raise ValueError("a negative amount")
    return context.current
"""


@pytest.fixture
def loaded(site):
    """Load a.csv and sub/b.csv with the flow that is asked for."""

    def load(chain="inbox().step(read)", code=""):
        site.flow(chain, code)
        site.drop("a.csv", 1)
        site.drop("sub/b.csv", 2)
        assert all(run.success for run in site.sync())
        site.calls()

    return load


def test_new_files_share_a_run_and_are_not_done_twice(site):
    site.flow("inbox().step(read)")
    site.drop("a.xlsx", 1)
    site.drop("sub/b.csv", 2)
    assert len(site.sync()) == 1
    assert site.outputs() == {"a.parquet": [1], "sub/b.parquet": [2]}
    assert site.colours() == {"a.xlsx": "MATERIALIZED", "sub/b.csv": "MATERIALIZED"}
    site.reload()
    assert site.sync() == []
    assert site.calls() == ["a.xlsx", "sub/b.csv"]


@pytest.mark.parametrize("date", ["old", "same"])
def test_an_edit_runs_that_file_alone_whatever_its_date(site, loaded, date):
    loaded()
    before = (site.inbox / "a.csv").stat()
    path = site.drop("a.csv", 7)
    os.utime(path, ns=(0, before.st_mtime_ns if date == "same" else 10**9))
    assert path.stat().st_size == before.st_size
    site.sync()
    assert site.calls() == ["a.csv"]
    assert site.outputs()["a.parquet"] == [7]


def test_touching_or_copying_over_a_file_runs_no_step(site, loaded):
    loaded()
    (site.inbox / "a.csv").touch()
    assert len(site.sync()) == 1
    site.drop("sub/b.csv", 2)
    site.drop("a.csv", 1)
    site.sync()
    assert site.calls() == []
    assert site.colours() == {"a.csv": "MATERIALIZED", "sub/b.csv": "MATERIALIZED"}
    assert set(site.states().values()) == {"done"}


def test_a_batch_runs_when_its_files_or_their_content_change(site, loaded):
    loaded(
        'inbox(run_as="batch").collect(".csv", recursive=True).map(helpers.read_file).step(stack)',
        "def stack(context):\n    note('batch')\n    return pl.concat(context.current)",
    )
    (site.inbox / "a.csv").touch()
    site.sync()
    assert site.calls() == []
    for change, expected in [
        (lambda: site.drop("a.csv", 5), [5, 2]),
        (lambda: site.drop("c.csv", 3), [5, 3, 2]),
        (lambda: (site.inbox / "a.csv").unlink(), [3, 2]),
    ]:
        change()
        site.sync()
        assert (site.calls(), site.outputs()) == (["batch"], {"docs.parquet": expected})


def test_a_file_being_copied_waits_at_start_up_too(site):
    site.flow("inbox(settle=600).step(read)")
    os.utime(site.drop("a.csv"), (0, 0))  # as a copy that keeps the date
    tick = site.tick()
    assert not tick.run_requests
    assert "1 settling" in tick.skip_message
    assert site.states() == {"a.csv": "settling"}


def test_a_file_runs_once_it_has_settled(site, monkeypatch):
    site.flow("inbox(settle=600).step(read)")
    site.drop("a.csv")
    dropped = time.time()
    monkeypatch.setattr(time, "time", lambda: dropped + 590)
    assert site.sync() == []
    monkeypatch.setattr(time, "time", lambda: dropped + 610)
    site.sync()
    assert site.outputs() == {"a.parquet": [1]}


def test_a_result_from_a_moving_file_is_discarded_and_made_again(site):
    site.flow(
        "inbox().step(read).write_parquet().step(meddle)",
        """
        def meddle(context):
            if context.current["n"].to_list() == [1]:
                context.source.path.write_text("n\\n1\\n2\\n")
        """,
    )
    site.drop("a.csv", 1)
    site.launch(request=site.tick().run_requests[0])
    assert site.outputs() == {}
    site.sync()
    assert site.outputs() == {"a.parquet": [1, 2]}
    assert site.colours() == {"a.csv": "MATERIALIZED"}


def test_a_step_may_archive_its_own_source(site):
    site.flow("inbox().step(read).write_parquet().sink(lambda c: c.source.path.rename(PROJECT / 'done.csv'))")
    site.drop("a.csv", 1)
    site.sync()
    assert site.outputs() == {"a.parquet": [1]}


@pytest.mark.parametrize("on_delete", ["keep", "set_aside", "remove"])
def test_a_renamed_file_ends_up_under_its_new_name_only(site, loaded, on_delete):
    loaded(TABLE.format(f"on_delete={on_delete!r}"))
    (site.inbox / "sub/b.csv").rename(site.inbox / "c.csv")
    site.sync()
    assert site.outputs() == {"a.parquet": [1], "c.parquet": [2]}
    assert site.sql(ROWS) == [("a.csv", 1), ("c.csv", 2)]
    assert site.partitions() == ["a.csv", "c.csv"]
    assert not (site.out / "docs/sub").exists()


def test_another_file_of_the_same_size_and_date_is_no_rename(site, loaded):
    loaded("inbox(on_delete='keep').step(read)")
    date = (site.inbox / "a.csv").stat().st_mtime_ns
    (site.inbox / "a.csv").unlink()
    os.utime(site.drop("c.csv", 9), ns=(date, date))
    site.sync()
    assert site.outputs() == {"a.parquet": [1], "c.parquet": [9], "sub/b.parquet": [2]}
    assert site.states()["a.csv"] == "orphaned"


def test_rows_of_replace_rows_by_file_follow_renames_and_deletions(site, loaded):
    loaded(
        'inbox(on_delete="remove").step(read).step(store)',
        """
        def store(context):
            database = context.database("db.duckdb")
            helpers.replace_rows_by_file(database, "t", df=context.current, file_hash=context.metadata["file_hash"])
        """,
    )
    (site.inbox / "a.csv").rename(site.inbox / "c.csv")
    site.sync()
    assert site.sql("SELECT n, file_key = sha1('c.csv') FROM t ORDER BY n") == [(1, True), (2, False)]
    (site.inbox / "sub/b.csv").unlink()
    site.sync()
    assert site.sql("SELECT n FROM t") == [(1,)]


def test_a_rename_does_not_repeat_a_file_whose_own_sql_appends(site, loaded):
    loaded("inbox(on_delete='remove').step(read).step(append).write_parquet()", OWN_SQL)
    for old, new in [("a.csv", "c.csv"), ("c.csv", "d.csv")]:
        (site.inbox / old).rename(site.inbox / new)
        site.sync()
        assert site.states()[new] == "outdated"
    assert (site.calls(), site.sql("SELECT count(*) FROM log")) == ([], [(2,)])
    assert site.outputs() == {"d.parquet": [1], "sub/b.parquet": [2]}
    assert site.launch(partition_key="d.csv").success
    assert site.states()["d.csv"] == "done"
    assert site.outputs() == {"d.parquet": [1], "sub/b.parquet": [2]}
    assert site.partitions() == ["d.csv", "sub/b.csv"]


def test_with_keep_a_deleted_file_is_orphaned_and_keeps_its_outputs(site, loaded):
    loaded(TABLE.format("on_delete='keep'"))
    (site.inbox / "a.csv").unlink()
    assert site.sync() == []
    assert site.states() == {"a.csv": "orphaned", "sub/b.csv": "done"}
    assert "a.parquet" in site.outputs()
    assert len(site.sql(ROWS)) == 2


def test_on_delete_remove_takes_its_outputs_and_rows_and_nothing_else(site, loaded):
    loaded(
        TABLE.format('on_delete="remove"') + ".step(more)",
        """
        def more(context):
            context.mirror.root_file("shared.txt").write_text("all")
            context.mirror.namespaced_file("part.txt").write_text("mine")
            (context.mirror.dir / "by_hand.txt").write_text("mine")
        """,
    )
    (site.out / "docs/a/notes.txt").write_text("a person's")
    (site.inbox / "a.csv").unlink()
    site.sync()
    kept = ["a/notes.txt", "shared.txt", "sub/b.parquet", "sub/b/by_hand.txt", "sub/b/part.txt"]
    assert sorted(site.outputs()) == kept
    assert site.sql(ROWS) == [("sub/b.csv", 2)]
    assert site.partitions() == ["sub/b.csv"]
    site.drop("a.csv", 1)
    site.sync()
    assert site.calls() == ["a.csv"]


def test_a_file_that_is_away_for_less_than_settle_is_not_deleted(site, loaded):
    loaded("inbox(on_delete='remove', settle=float(os.environ.get('SETTLE', 0))).step(read)")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SETTLE", "600")
        site.reload()
        (site.inbox / "a.csv").rename(site.inbox / "~$a.tmp")
        assert site.sync() == []
        assert site.states()["a.csv"] == "settling"
    assert "a.parquet" in site.outputs()


@pytest.mark.slow
@pytest.mark.parametrize("run_as", ["individual", "batch"])
@pytest.mark.parametrize(("fault", "words"), [("gone", "cannot be reached"), ("empty", "is empty")])
def test_a_dropped_share_removes_nothing(site, loaded, fault, words, run_as):
    loaded(f"inbox(on_delete='remove', run_as={run_as!r}).step(lambda c: pl.DataFrame({{'n': [1]}}))")
    before = site.outputs(), site.partitions()
    site.inbox.rename(site.root / "away")
    if fault == "empty":
        site.inbox.mkdir()
    assert site.sync() == []
    assert words in site.tick().skip_message
    assert words in site.command("status").stdout
    assert all(words in row["reason"] for row in site.status().values())
    assert not site.launch(**({"partition_key": "a.csv"} if run_as == "individual" else {})).success
    assert (site.outputs(), site.partitions()) == before


@pytest.mark.parametrize("run_as", ["individual", "batch"])
def test_an_unreadable_subfolder_removes_nothing(site, loaded, monkeypatch, run_as):
    loaded(f"inbox(on_delete='remove', run_as={run_as!r}).step(lambda c: pl.DataFrame({{'n': [1]}}))")
    scandir = os.scandir

    def denied(path):  # permissions mean nothing to root, which CI runs as
        if path == site.inbox / "sub":
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", denied)
    assert site.sync() == []
    assert "sub cannot be read" in site.tick().skip_message
    assert "sub cannot be read" in site.command("status").stdout


def test_a_config_edit_runs_the_files_that_used_it_once(site, loaded):
    site.write("config/rates.toml", "factor = 1")
    loaded(
        "inbox().step(read).step(scale)",
        "def scale(context):\n    return context.current * context.config.require('rates')['factor']",
    )
    site.write("config/rates.toml", "# a comment\nfactor   = 1")
    site.write("config/other.toml", "unused = true")
    assert site.sync() == []
    site.write("config/rates.toml", "factor = 10")
    assert "rates" in site.status()["a.csv"]["reason"]
    site.sync()
    assert site.calls() == ["a.csv", "sub/b.csv"]
    assert site.outputs() == {"a.parquet": [10], "sub/b.parquet": [20]}


def test_a_template_edit_runs_the_files_that_used_it(site, loaded):
    site.write("templates/letter.txt", "one")
    loaded(
        "inbox().step(read).step(lambda c: c.template('letter.txt') if c.source.path.stem == 'a' else None)"
    )
    site.write("templates/letter.txt", "two")
    site.sync()
    assert site.calls() == ["a.csv"]


def test_code_and_helper_edits_run_files_once_with_no_reload(site, loaded):
    site.write("flow_modules/flow_helpers/rates.py", "FACTOR = 1")
    chain = "inbox().step(read).step(scale)"
    code = (
        "def scale(context):\n    from flow_helpers.rates import FACTOR\n    return context.current * FACTOR"
    )
    loaded(chain, code)
    site.write("flow_modules/flow_helpers/rates.py", '"""Rates."""\nFACTOR   =  (1)  # yearly')
    site.write("flow_modules/flow_helpers/unused.py", "X = 1")
    site.flow(chain, f"DESCRIPTION = 'Scales.'\n# a comment\n{code}")
    assert site.sync() == []
    site.write("flow_modules/flow_helpers/rates.py", "FACTOR = 2")
    site.sync()
    assert (site.calls(), site.outputs()["a.parquet"]) == (["a.csv", "sub/b.csv"], [2])
    site.flow(chain, f"{code} + 1")
    site.sync()
    assert (site.calls(), site.outputs()["a.parquet"]) == (["a.csv", "sub/b.csv"], [3])


def test_an_edit_that_breaks_the_module_fails_the_tick_until_it_is_mended(site, loaded):
    loaded()
    site.flow("inbox().step(read")
    with pytest.raises(ValueError, match=r"docs\.py, line \d+: SyntaxError"):
        site.tick()
    site.flow("inbox().step(read)")
    assert site.sync() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "step", "state"),
    [("'keep'", "", "outdated"), ("None", ".step(append)", "outdated"), ("'rerun'", ".step(append)", "done")],
)
def test_on_code_change_says_whether_unchanged_files_repeat(site, loaded, option, step, state):
    chain = f"inbox(on_code_change={option}).step(read){step}"
    loaded(chain, OWN_SQL)
    site.flow(chain, f"{OWN_SQL}\nEDITED = True")
    site.sync()
    assert set(site.states().values()) == {state}
    assert site.calls() == ([] if state == "outdated" else ["a.csv", "sub/b.csv"])
    site.drop("a.csv", 9)
    site.sync()
    assert (site.calls(), site.states()["a.csv"]) == (["a.csv"], "done")


def test_own_sql_is_not_repeated_merely_because_a_helper_also_used_the_database(site, loaded):
    chain = "inbox().step(read).step(append).write_table('db.duckdb', 'docs')"
    loaded(chain, OWN_SQL)
    site.flow(chain, f"{OWN_SQL}\nEDITED = True")
    site.sync()
    assert site.sql("SELECT count(*) FROM log") == [(2,)]


def test_a_deleted_output_is_written_again_with_no_step_run(site, loaded):
    loaded()
    (site.out / "docs/a.parquet").unlink()
    site.sync()
    assert site.outputs() == {"a.parquet": [1], "sub/b.parquet": [2]}
    shutil.rmtree(site.out)
    site.sync()
    assert (site.outputs(), site.calls()) == ({"a.parquet": [1], "sub/b.parquet": [2]}, [])


@pytest.mark.parametrize("loss", ["database", "table"])
def test_lost_rows_come_back_even_after_another_file_has_remade_the_table(site, loaded, loss):
    loaded(TABLE.format(""))
    site.sql("DROP TABLE docs") if loss == "table" else (site.workspace / "databases/db.duckdb").unlink()
    assert set(site.states().values()) == {"pending"}
    site.launch(partition_key="a.csv")
    site.sync()
    assert site.sql(ROWS) == [("a.csv", 1), ("sub/b.csv", 2)]
    assert site.calls() == ["a.csv"]


@pytest.mark.parametrize(
    ("options", "values", "left"),
    [
        ("", [1], ["a/1.txt", "a/2026.txt"]),
        ("on_delete='remove'", [5], ["a/5.txt"]),
    ],
)
def test_a_hand_written_output_no_longer_given_stays_unless_removal_is_asked_for(site, options, values, left):
    site.flow(
        f"inbox({options}).step(read).step(split)",
        """
        def split(context):
            for value in context.current["n"]:
                context.mirror.namespaced_file(f"{value}.txt").touch()
        """,
    )
    for content in ([1, 2026], values):
        site.drop("a.csv", *content)
        site.launch()
    assert sorted(site.outputs()) == left


def test_a_failure_after_writing_leaves_the_outputs_as_before(site, loaded, no_backoff):
    loaded(
        "inbox().step(read).step(scribble).step(validate)",
        FAIL_ON_NEGATIVE
        + """
def scribble(context):
    context.current.write_parquet(context.mirror.with_suffix(".parquet"))
    context.current.write_parquet(context.mirror.root_file("latest.parquet"))
    context.current.write_parquet(context.mirror.dir / f"{context.current.item()}.parquet")
    return context.current
""",
    )
    before = site.outputs()
    site.drop("a.csv", -1)
    site.drop("new.csv", -2)
    site.sync()
    assert site.outputs() == before


def test_a_file_whose_step_raises_is_retried_turns_red_and_rests(site, no_backoff):
    site.flow("inbox().step(read).step(validate)", FAIL_ON_NEGATIVE)
    site.drop("bad.csv", -1)
    site.drop("good.csv", 1)
    site.sync()
    assert site.calls() == [*["bad.csv"] * 4, "good.csv"]
    assert site.colours() == {"bad.csv": "FAILED", "good.csv": "MATERIALIZED"}
    assert (
        site.status()["bad.csv"]["reason"] == 'docs: bad.csv, step "Validate": ValueError: a negative amount'
    )

    (site.inbox / "bad.csv").touch()
    site.sync()
    assert (site.calls(), site.colours()["bad.csv"]) == ([], "FAILED")
    site.flow("inbox().step(read).step(validate)", FAIL_ON_NEGATIVE.replace("< 0", "< -5"))
    site.sync()
    assert site.colours() == {"bad.csv": "MATERIALIZED", "good.csv": "MATERIALIZED"}


def test_a_retry_waits_for_its_backoff(site, monkeypatch):
    site.flow("inbox().step(read).step(validate)", FAIL_ON_NEGATIVE)
    site.drop("bad.csv", -1)
    site.launch()
    [[setback]] = (file.setbacks for file in Direct(site).open().files().values())
    failed_at = setback.at
    monkeypatch.setattr(time, "time", lambda: failed_at + 1)
    assert not site.tick().run_requests
    monkeypatch.setattr(time, "time", lambda: failed_at + 3)
    assert site.tick().run_requests


def test_a_failed_file_runs_again_when_the_config_it_lacked_appears(site, no_backoff):
    site.flow("inbox().step(read).check(lambda c: c.config.require('rates'))")
    site.drop("a.csv")
    site.sync()
    assert site.states() == {"a.csv": "failed"}
    site.write("config/rates.toml", "factor = 1")
    site.sync()
    assert site.states() == {"a.csv": "done"}


def test_a_file_that_only_ever_failed_leaves_nothing_when_deleted(site, loaded, no_backoff):
    loaded(TABLE.format("") + ".step(validate)", FAIL_ON_NEGATIVE)
    site.drop("bad.csv", -1)
    site.sync()
    (site.inbox / "bad.csv").unlink()
    site.sync()
    assert site.partitions() == ["a.csv", "sub/b.csv"]
    assert site.sql(ROWS) == [("a.csv", 1), ("sub/b.csv", 2)]


def test_of_two_sources_for_one_output_the_first_keeps_it_and_the_other_inherits(site, no_backoff):
    site.flow(TABLE.format("max_parallel=2"))
    site.drop("a.csv", 1)
    site.drop("a.xlsx", 2)
    site.sync()
    assert site.outputs() == {"a.parquet": [1]}
    assert "a.xlsx and a.csv (flow ws/docs) both write a.parquet" in site.status()["a.xlsx"]["reason"]
    (site.inbox / "a.csv").unlink()
    site.sync()
    assert (site.outputs(), site.sql(ROWS)) == ({"a.parquet": [2]}, [("a.xlsx", 2)])
    assert site.partitions() == ["a.xlsx"]


@pytest.mark.slow
@pytest.mark.parametrize("workspace", ["ws", "other"])
def test_the_recorded_owner_keeps_an_output_across_flows(site, loaded, workspace):
    loaded()
    site.flow(
        "inbox().mirror(root='../../out/docs').step(read).step(lambda c: c.current * 2)",
        "",
        "rival",
        workspace,
    )
    result = site.command("run", "--once", "rival")
    assert result.exit_code == 1
    assert "a.csv and a.csv (flow ws/docs) both write a.parquet" in result.stdout
    assert site.outputs()["a.parquet"] == [1]


def test_a_renamed_flow_takes_over_its_outputs_and_rows(site, loaded):
    loaded(TABLE.format("").replace(".step", ".mirror(root='../../out/docs').step", 1))
    (site.workspace / "flow_modules/docs.py").rename(site.workspace / "flow_modules/papers.py")
    site.reload()
    assert all(run.success for run in site.sync("papers"))
    assert site.sql("SELECT source_flow, n FROM docs ORDER BY n") == [("ws/papers", 1), ("ws/papers", 2)]


def test_two_flows_keep_their_own_rows_of_a_file_with_one_name(site, loaded):
    loaded(TABLE.format(""))
    (site.root / "other").mkdir()
    pl.DataFrame({"n": [9]}).write_csv(site.root / "other/a.csv")
    site.flow(TABLE.format("source='../../other'"), name="more")
    site.load("more").run_once()
    assert site.sql(ROWS) == [("a.csv", 1), ("a.csv", 9), ("sub/b.csv", 2)]


@pytest.mark.parametrize("root", ["inbox", "inbox/clean"])
def test_a_mirror_in_the_source_does_not_feed_on_itself(site, root):
    site.flow(f"inbox().mirror(root='../../{root}').step(read)")
    site.drop("a.csv")
    site.sync()
    assert (site.root / root / "a.parquet").exists()
    assert (site.calls(), site.partitions()) == (["a.csv"], ["a.csv"])


def test_deleting_a_run_repeats_nothing_and_wiping_the_asset_repeats_all(site, loaded):
    loaded()
    site.drop("c.csv")
    site.sync()
    site.calls()
    site.instance.delete_run(site.instance.get_runs()[-1].run_id)
    site.sync()
    assert site.calls() == []
    site.instance.wipe_assets([dg.AssetKey(["ws", "docs"])])
    site.sync()
    assert site.calls() == ["a.csv", "c.csv", "sub/b.csv"]


def test_a_project_that_has_moved_does_nothing_again(site, loaded, tmp_path_factory):
    loaded(TABLE.format(""))
    moved = type(site)(shutil.copytree(site.root, tmp_path_factory.mktemp("moved") / "project"))
    (moved.home / "dagster.yaml").write_text(instance_config(moved.home))
    with dg.DagsterInstance.from_config(str(moved.home)) as moved.instance:
        moved.sync()
    assert moved.calls() == []


def test_ticks_and_status_say_why_a_file_has_not_loaded(site, no_backoff):
    site.flow("inbox(extensions='.csv').step(read).step(validate)", FAIL_ON_NEGATIVE)
    site.drop("bad.csv", -1)
    site.sync()
    for name in ("new.csv", "~$open.csv", "wrong.xlsx", ".hidden/x.csv"):
        site.drop(name)
    assert site.tick().cursor == "bad.csv failed. 2 seen, 1 due, 0 settling, 1 failed, 2 ignored."
    shown = site.command("status", "docs").stdout
    assert "wrong.xlsx: not .csv" in shown
    assert "~$open.csv: temporary or hidden" in shown


@pytest.mark.slow
def test_state_does_not_grow_with_the_number_of_runs(site, monkeypatch):
    monkeypatch.setattr("data_engine.runtime.syncing.tidying._FEWEST_LOG_ENTRIES", 0)
    site.flow("inbox(on_delete='remove').step(read).check(lambda c: c.debug.save_frame(c.current))")
    site.drop("stays.csv")
    sizes = []
    for number in range(4):
        site.drop("stays.csv", number)
        passing = site.drop(f"passing{number}.csv", 50 + number)
        site.sync()
        passing.unlink()
        site.sync()
        with closing(sqlite3.connect(site.root / "workspaces/.state/ledger.sqlite")) as ledger:
            tables = [
                name for (name,) in ledger.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            ]
            rows = sum(ledger.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables)
        files = [path for state in site.root.rglob(".state") for path in state.rglob("*")]
        assert any(path.match("debug/*/*.parquet") for path in files)
        sizes.append((rows, len([path for path in files if "sqlite" not in path.name])))
    assert sizes[1] == sizes[2] == sizes[3]
