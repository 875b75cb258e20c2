"""Changes and faults in combination, and flows that do unusual things."""

import os
import shutil

import dagster as dg
import polars as pl
import pytest

from data_engine.runtime.handwritten.journal import Journal, TakenPath
from tests.plugin.test_composition import UPSTREAM
from tests.plugin.test_follow_the_folder import FAIL_ON_NEGATIVE, OWN_SQL, ROWS, TABLE
from tests.support import shown

pytestmark = pytest.mark.slow

BATCH = "inbox(run_as='batch', {}).collect('csv').map(helpers.read_file).step(lambda c: pl.concat(c.current))"


@pytest.fixture
def two(site):
    site.drop("a.csv", 1)
    site.drop("b.csv", 2)
    return site


def test_a_flow_that_watches_anothers_mirror_follows_its_renames(two):
    two.flow(
        "inbox(on_delete='remove').read().step(lambda c: c.current.with_columns(file=pl.lit(c.source.path.name)))"
    )
    two.flow(TABLE.format("source='../../out/docs'"), name="after")
    assert all(run.success for run in two.sync("docs", "after"))
    (two.inbox / "a.csv").rename(two.inbox / "c.csv")
    assert all(run.success for run in two.sync("after", "docs"))
    assert two.sql(ROWS) == [("b.parquet", 2), ("c.parquet", 1)]
    assert two.colours("after") == {"b.parquet": "MATERIALIZED", "c.parquet": "MATERIALIZED"}
    (two.inbox / "b.csv").unlink()
    two.sync("docs", "after")
    assert two.states("after")["b.parquet"] == "removed"


def test_a_run_that_borrows_a_key_does_not_colour_it_for_another_file(two, no_backoff):
    (two.root / "rates").mkdir()
    shutil.copy(two.inbox / "a.csv", two.root / "rates")
    two.flow("inbox(source='../../rates').read()", name="lookup")
    two.flow("inbox(on_delete='remove').load('lookup').step(read).step(validate)", FAIL_ON_NEGATIVE)
    two.sync("lookup", "docs")
    (two.inbox / "a.csv").touch()
    two.drop("b.csv", -1)
    two.sync()
    assert two.colours() == {"a.csv": "MATERIALIZED", "b.csv": "FAILED"}
    (two.inbox / "b.csv").unlink()
    two.sync("lookup", "docs")
    assert two.colours() == {"a.csv": "MATERIALIZED"}


def test_another_flows_uncommitted_output_is_not_taken(two):
    two.flow("inbox().read()")
    claim = TakenPath(Journal(two.root / "workspaces/.state", lambda commit: False), two.inbox / "a.csv")
    claim.take("other")
    assert two.states() == {"a.csv": "settling", "b.csv": "pending"}
    claim.keep()


def test_load_follows_an_upstream_that_now_writes_a_table(two):
    two.flow("inbox().read()")
    two.flow(f"{UPSTREAM}.load('docs').step(lambda c: c.current.select('n'))", name="rollup")
    two.sync("docs", "rollup")
    (two.inbox / "a.csv").unlink()
    two.flow("inbox().read().write_table('db.duckdb', 'docs')")
    two.sync("docs", "rollup")
    assert two.outputs("rollup") == {"rollup.parquet": [2]}


def test_a_table_holds_each_row_once_as_a_flow_changes_between_batch_and_per_file(two):
    for chain in [BATCH.format(""), "inbox().read()"] * 2:
        two.flow(f"{chain}.write_table('db.duckdb', 'docs')")
        two.reload()
        two.sync()
        assert two.sql("SELECT n FROM docs ORDER BY n") == [(1,), (2,)]
        assert len(two.sql("DESCRIBE docs")) == (1 if "batch" in chain else 3)


@pytest.mark.parametrize("delete_first", [True, False])
def test_a_file_saved_again_in_another_format_gives_its_rows_once(two, delete_first):
    two.flow("inbox().read().write_table('db.duckdb', 'docs')")
    two.sync()
    changes = [(two.inbox / "a.csv").unlink, lambda: two.drop("a.xlsx", 1)]
    for change in changes if delete_first else reversed(changes):
        change()
        two.sync()
    assert two.sql(ROWS) == [("a.xlsx", 1), ("b.csv", 2)]


def test_a_batch_does_not_lose_a_file_that_was_away_for_a_moment(two, no_backoff):
    two.flow(
        BATCH.format("").replace(".collect", ".step(hide).collect"),
        """
        def hide(context):
            if not (PROJECT / "calls.log").exists():
                note("hidden")
                (PROJECT / "inbox/a.csv").rename(PROJECT / "a.csv")
        """,
    )
    assert not two.launch().success
    assert two.outputs() == {}
    (two.root / "a.csv").rename(two.inbox / "a.csv")
    two.sync()
    assert two.outputs() == {"docs.parquet": [1, 2]}


@pytest.mark.parametrize(("on_delete", "rows"), [(None, 2), ("remove", 0)])
def test_rows_in_an_earlier_months_table_are_kept_unless_removal_is_asked_for(two, on_delete, rows):
    two.flow(
        f"inbox(mode='manual', on_delete={on_delete!r}).date_range_input('month', 'Month').read().sink(store)",
        """
        def store(context):
            table, file_hash = context.inputs["month"].start, context.metadata["file_hash"]
            helpers.replace_rows_by_file(context.database("db.duckdb"), table, df=context.current, file_hash=file_hash)
        """,
    )
    for day in ("2026-01-01", "2026-02-01"):
        two.launch(config={"inputs": {"month": {"start": day, "end": day}}})
    assert two.sql('SELECT count(*) FROM "2026-01-01"') == [(rows,)]
    assert two.sql('SELECT count(*) FROM "2026-02-01"') == [(2,)]


def test_own_sql_is_not_repeated_for_a_lost_output_or_an_event_reported_by_hand(two):
    two.flow("inbox().step(read).step(append)", OWN_SQL)
    two.sync()
    two.instance.report_runless_asset_event(dg.AssetMaterialization(["ws", "docs"], partition="b.csv"))
    (two.out / "docs/a.parquet").unlink()
    two.calls()
    two.sync()
    assert (two.calls(), two.states()) == ([], {"a.csv": "done", "b.csv": "done"})
    assert two.outputs() == {"a.parquet": [1], "b.parquet": [2]}


@pytest.mark.parametrize("chain", ["inbox().read()", BATCH.format("")])
def test_rows_that_a_later_step_rejects_are_put_back(two, chain, no_backoff):
    two.flow(f"{chain}.write_table('db.duckdb', 'docs').step(validate)", FAIL_ON_NEGATIVE)
    two.sync()
    two.drop("a.csv", -1)
    two.drop("new.csv", -2)
    two.launch()
    assert two.sql("SELECT n FROM docs ORDER BY n") == [(1,), (2,)]


def test_a_failure_never_deletes_a_source_beside_the_outputs(two):
    two.flow(
        "inbox(extensions='csv').mirror(root='../../inbox').step(interrupted)",
        """
        def interrupted(context):
            (context.mirror.dir / "dropped_by_a_person.csv").write_text("n\\n1\\n")
            raise ValueError
        """,
    )
    two.launch()
    assert (two.inbox / "a/dropped_by_a_person.csv").exists()


def test_a_failing_file_keeps_its_last_good_output_through_a_rename(two, no_backoff):
    two.flow("inbox(on_delete='keep').step(read).step(validate)", FAIL_ON_NEGATIVE)
    two.sync()
    two.drop("a.csv", -1)
    two.sync()
    (two.inbox / "a.csv").rename(two.inbox / "c.csv")
    two.sync()
    assert two.outputs() == {"c.parquet": [1], "b.parquet": [2]}
    two.drop("c.csv", 3)
    two.sync()
    assert (two.outputs(), two.partitions()) == ({"b.parquet": [2], "c.parquet": [3]}, ["b.csv", "c.csv"])


def test_a_held_file_runs_once_its_old_name_is_used_again(two):
    two.flow(TABLE.format("on_code_change='keep'"))
    two.sync()
    (two.inbox / "a.csv").rename(two.inbox / "january.csv")
    two.sync()
    two.drop("a.csv", 5)
    two.sync()
    assert two.sql(ROWS) == [("a.csv", 5), ("b.csv", 2), ("january.csv", 1)]


def test_a_roll_up_loses_no_kept_or_last_good_rows_with_the_mirror(two, no_backoff):
    two.flow("inbox(on_delete='keep').step(read).step(validate)", FAIL_ON_NEGATIVE)
    two.flow(f"{UPSTREAM}.load('docs')", name="rollup")
    two.drop("c.csv", 3)
    two.sync("docs", "rollup")
    (two.inbox / "a.csv").unlink()
    two.drop("b.csv", -1)
    two.sync("docs", "rollup")
    assert two.outputs("rollup") == {"rollup.parquet": [1, 2, 3]}
    shutil.rmtree(two.out / "docs")
    two.sync("docs", "rollup")
    assert two.outputs() == {"a.parquet": [1], "b.parquet": [2], "c.parquet": [3]}
    two.launch("rollup")
    check = shown.check(two, "no_failed_files_upstream", "rollup")
    assert two.outputs("rollup") == {"rollup.parquet": [1, 2, 3]}
    assert "b.csv failed; its earlier output is used" in check.description


def test_a_partitioned_dataset_is_undone_and_follows_a_rename(two):
    two.flow(
        "inbox().read().sink(lambda c: c.current.write_parquet(c.mirror.with_suffix('.parquet'), partition_by='n')).step(validate).step(lambda c: None)",
        FAIL_ON_NEGATIVE,
    )
    two.drop("bad.csv", -1)
    two.launch()
    (two.inbox / "a.csv").rename(two.inbox / "c.csv")
    two.launch()
    assert sorted(name.rpartition("/")[0] for name in two.outputs()) == ["b.parquet/n=2", "c.parquet/n=1"]


def test_a_path_made_up_by_hand_is_protected_once_it_is_known(two):
    two.flow(
        "inbox().read(save_as='rows').step(save).step(validate, use='rows')",
        FAIL_ON_NEGATIVE
        + """
def save(context):
    context.current.write_parquet(path := context.mirror.folder / f"{context.source.path.stem}.parquet")
    return path
""",
    )
    two.sync()
    two.drop("a.csv", -1)
    two.launch()
    assert two.outputs() == {"a.parquet": [1], "b.parquet": [2]}


@pytest.mark.parametrize(
    ("step", "state"),
    [
        (
            """database = context.database("db.duckdb")
            helpers.replace_rows_by_file(database, "staging", df=context.current, file_hash=context.metadata["file_hash"])
            with duckdb.connect(database) as connection:
                connection.execute("DROP TABLE staging")""",
            "done",
        ),
        ("context.source.path.write_text(f'n\\n{time.time_ns()}\\n')", "failed"),
        ("(context.config.config_dir / 'mark.toml').write_text(f'at = {time.time_ns()}')", "failed"),
    ],
    ids=["drops its staging table", "saves its own source", "writes its own config"],
)
def test_a_step_that_disturbs_its_own_inputs_comes_to_rest(two, no_backoff, step, state):
    two.write("config/mark.toml", "")
    two.flow("inbox().read().step(disturb)", f"        def disturb(context):\n            {step}")
    two.sync()
    assert two.states() == {"a.csv": state, "b.csv": state}


def test_two_flows_with_mirrors_in_one_source_do_not_feed_each_other_for_ever(site, monkeypatch):
    monkeypatch.setattr("data_engine.planning.present.BACKOFF", (600,) * 3)
    monkeypatch.setattr("data_engine_dagster.sensors.UPSTREAM_WAIT_SECONDS", 0)
    for name in ("one", "two"):
        site.flow(f"inbox().mirror(root='../../inbox/{name}').read()", name=name)
    site.drop("a.csv")
    site.sync("one", "two")
    assert "own output" in site.status("one")["two/one/a.parquet"]["reason"]


def test_an_output_that_is_open_elsewhere_is_retried_until_it_is_closed(two, monkeypatch, no_backoff):
    two.flow("inbox().read()")
    two.sync()
    two.drop("a.csv", 5)
    two.drop("b.csv", 6)
    replace = os.replace

    def as_on_windows(source, target):
        if str(target).endswith("a.parquet"):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", as_on_windows)
        for _ in range(5):
            two.launch(request=two.tick().run_requests[0])
        assert two.outputs() == {"a.parquet": [1], "b.parquet": [6]}
    two.sync()
    assert two.outputs()["a.parquet"] == [5]


def test_a_removal_that_fails_stops_no_other_file_and_is_tried_again(two, monkeypatch):
    two.flow("inbox(on_delete='remove').read()")
    two.sync()
    (two.inbox / "a.csv").unlink()
    two.drop("c.csv", 33)
    unlink = os.unlink

    def as_on_windows(path, **options):
        if str(path).endswith("a.parquet"):
            raise PermissionError(13, "Access is denied")
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", as_on_windows)
        two.sync()
    assert two.states() == {"a.csv": "failed", "b.csv": "done", "c.csv": "done"}
    monkeypatch.setattr("data_engine.planning.present.BACKOFF", (0,))
    two.sync()
    assert two.partitions() == ["b.csv", "c.csv"]


def test_a_dangling_link_that_never_held_files_does_not_hold_up_a_batch(two):
    two.flow(BATCH.format(""))
    two.sync()
    (two.inbox / "archive").symlink_to(two.root / "nowhere")
    two.drop("c.csv", 3)
    two.sync()
    assert two.outputs() == {"docs.parquet": [1, 2, 3]}


def test_a_batch_with_no_files_left_is_removed_if_asked(two):
    two.flow(
        BATCH.format("extensions='csv', on_delete='remove'")
        + ".write_parquet().write_table('db.duckdb', 'docs')"
    )
    two.sync()
    (two.inbox / "a.csv").unlink()
    (two.inbox / "b.csv").rename(two.inbox / "readme.txt")
    two.sync()
    assert (two.outputs(), two.sql("FROM docs")) == ({}, [])


def test_a_file_that_is_no_longer_watched_gives_up_its_output(two, no_backoff):
    two.flow("inbox().read()")
    two.drop("a.xlsx", 7)
    two.sync()
    two.flow("inbox(extensions='xlsx').read()")
    two.sync()
    assert pl.read_parquet(two.out / "docs/a.parquet").item() == 7


def test_a_missing_one_file_source_is_named(two):
    two.flow("inbox(source='../../inbox/typo.csv').read()")
    assert "typo.csv is missing" in two.tick().skip_message


def test_a_file_with_other_rows_is_not_taken_for_one_saved_again(two):
    two.flow("inbox(on_delete='keep').read().write_table('db.duckdb', 'docs')")
    two.drop("a.xlsx", 7)
    two.sync()
    (two.inbox / "a.csv").unlink()
    two.sync()
    assert two.sql(ROWS) == [("a.csv", 1), ("a.xlsx", 7), ("b.csv", 2)]


def test_rows_follow_a_rename_even_if_the_steps_then_fail(two, no_backoff):
    code = "def not_final(context):\n    assert 'final' not in context.source.path.name"
    two.flow(TABLE.format("on_delete='keep'") + ".check(not_final)", code)
    two.sync()
    two.calls()
    (two.inbox / "a.csv").rename(two.inbox / "final.csv")
    two.sync()
    assert (two.outputs(), two.sql(ROWS)) == (
        {"final.parquet": [1], "b.parquet": [2]},
        [("b.csv", 2), ("final.csv", 1)],
    )
    assert two.states()["final.csv"] == "failed"
    (two.inbox / "final.csv").rename(two.inbox / "c.csv")
    two.sync()
    assert (two.outputs(), two.sql(ROWS)) == (
        {"b.parquet": [2], "c.parquet": [1]},
        [("b.csv", 2), ("c.csv", 1)],
    )
    assert two.partitions() == ["b.csv", "c.csv"]
    assert set(two.calls()) == {"c.csv", "final.csv"}


def test_a_config_saved_during_several_attempts_is_still_followed(site, no_backoff):
    site.write("config/rates.toml", "n = 1")
    site.flow(
        "inbox().step(rate)",
        """
        def rate(context):
            n = context.config.require("rates")["n"]
            if n < 4:  # as a person might, while this step runs
                (PROJECT / "workspaces/ws/config/rates.toml").write_text(f"n = {n + 1}")
            return pl.DataFrame({"n": [n]})
        """,
    )
    site.drop("a.csv")
    site.sync()
    assert site.outputs() == {"a.parquet": [4]}
    site.write("config/rates.toml", "n = 77")
    site.sync()
    assert site.outputs() == {"a.parquet": [77]}


def test_a_part_of_a_dataset_that_the_file_no_longer_has_is_removed(site):
    site.flow(
        "inbox(on_delete='remove').read().sink(lambda c: c.current.write_parquet(c.mirror.dir, partition_by='n'))"
    )
    for values in ([1, 2], [1, 3]):
        site.drop("a.csv", *values)
        site.sync()
    assert sorted(name.rpartition("/")[0] for name in site.outputs()) == ["a/n=1", "a/n=3"]


def test_a_rejected_first_file_does_not_leave_a_former_batchs_rows(two, no_backoff):
    two.drop("a.csv", -1)
    for chain in (
        f"{BATCH.format('')}.write_table('db.duckdb', 'docs')",
        TABLE.format("") + ".step(validate)",
    ):
        two.flow(chain, FAIL_ON_NEGATIVE)
        two.reload()
        two.sync()
    assert two.sql(ROWS) == [("b.csv", 2)]
