"""Steps that write by hand, fail late, or disturb their own inputs."""

import os

import dagster as dg
import pytest

from tests.plugin.features_together.parts import BATCH
from tests.plugin.test_follow_the_folder import FAIL_ON_NEGATIVE, OWN_SQL

pytestmark = pytest.mark.slow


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
