"""Flows that watch or load what other flows write."""

import shutil

import pytest

from data_engine.runtime.handwritten.journal import Journal, TakenPath
from tests.plugin.test_composition import UPSTREAM
from tests.plugin.test_follow_the_folder import FAIL_ON_NEGATIVE, ROWS, TABLE
from tests.support import shown

pytestmark = pytest.mark.slow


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


def test_two_flows_with_mirrors_in_one_source_do_not_feed_each_other_for_ever(site, monkeypatch):
    monkeypatch.setattr("data_engine.planning.present.BACKOFF", (600,) * 3)
    monkeypatch.setattr("data_engine_dagster.sensors.UPSTREAM_WAIT_SECONDS", 0)
    for name in ("one", "two"):
        site.flow(f"inbox().mirror(root='../../inbox/{name}').read()", name=name)
    site.drop("a.csv")
    site.sync("one", "two")
    assert "own output" in site.status("one")["two/one/a.parquet"]["reason"]
