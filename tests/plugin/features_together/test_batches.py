"""Batches, and flows that change between a batch and single files."""

import pytest

from tests.plugin.features_together.parts import BATCH
from tests.plugin.test_follow_the_folder import FAIL_ON_NEGATIVE, ROWS, TABLE

pytestmark = pytest.mark.slow


def test_a_table_holds_each_row_once_as_a_flow_changes_between_batch_and_per_file(two):
    for chain in [BATCH.format(""), "inbox().read()"] * 2:
        two.flow(f"{chain}.write_table('db.duckdb', 'docs')")
        two.reload()
        two.sync()
        assert two.sql("SELECT n FROM docs ORDER BY n") == [(1,), (2,)]
        assert len(two.sql("DESCRIBE docs")) == (1 if "batch" in chain else 3)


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
