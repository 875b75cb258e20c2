"""Flows that wait: for a flow that they load, for a file to come back, and for a database."""

import pytest

from data_engine.runtime.tick import recover_and_look
from tests.support.databases import held_by_another_program
from tests.support.direct import Direct

SUM = ".step(lambda context: context.current.select(pl.col('n').sum()))"
CODE = """
from data_engine import UnavailableError

def send(context):
    note("sent")

def own_sql(context):
    with duckdb.connect(context.database("db.duckdb")) as connection:
        connection.execute("CREATE TABLE log AS SELECT 1 AS n")

def by_helper(context):
    helpers.replace_rows_by_file(context.database("db.duckdb"), "log", df=context.current, file_hash="a")

def call_server(context):
    if (PROJECT / "down").exists():
        raise UnavailableError("The server is down.")
"""


@pytest.fixture
def direct(files, no_backoff):
    return Direct(files)


@pytest.mark.parametrize("emptied_by", ["forget", "deletion"])
def test_a_total_is_called_stale_while_the_flow_that_it_loads_has_no_output(files, direct, emptied_by):
    files.flow("inbox(extensions='csv').read().write_parquet()")
    files.flow(f"inbox(mode='upstream', source=None).load('docs'){SUM}", name="total")
    files.flow(f"inbox(mode='upstream', source=None).load('total'){SUM}", name="report")

    def sync():
        for name in ("docs", "total", "report"):
            direct.sync(name)

    files.drop("a.csv", 5)
    sync()
    (files.inbox / "a.csv").unlink()
    direct.forget() if emptied_by == "forget" else (files.inbox / "notes.txt").touch()
    sync()
    total = recover_and_look(direct.open("total"))
    [status] = total.statuses.values()
    assert status.state == "outdated"
    assert "stale" in status.reason
    assert "ws/docs" in status.reason
    assert "stale" in total.problems[0]
    assert "ws/total waits for ws/docs" in recover_and_look(direct.open("report")).stale_upstream

    files.drop("b.csv", 7)
    sync()
    assert files.outputs("report") == {"report.parquet": [7]}
    assert (direct.states("total"), recover_and_look(direct.open("report")).stale_upstream) == (
        {"": "done"},
        None,
    )


def test_a_flow_that_has_never_loaded_anything_only_waits(files, direct):
    files.flow("inbox().read().write_parquet()")
    files.flow(f"inbox(mode='upstream', source=None).load('docs'){SUM}", name="total")
    [status] = recover_and_look(direct.open("total")).statuses.values()
    assert (status.state, "stale" in status.reason) == ("pending", False)


def test_one_watched_file_that_is_deleted_and_then_written_again_loads(files, direct):
    files.flow("inbox(source='../../inbox/a.csv', on_delete='keep').read().write_table('db.duckdb', 'docs')")
    files.drop("a.csv", 1)
    direct.sync()
    (files.inbox / "a.csv").unlink()
    direct.sync()
    assert (direct.states(), files.sql("SELECT n FROM docs")) == ({"": "orphaned"}, [(1,)])

    files.drop("a.csv", 2)
    direct.sync()
    assert (direct.states(), files.sql("SELECT n FROM docs")) == ({"": "done"}, [(2,)])


@pytest.mark.parametrize("step", ["own_sql", pytest.param("by_helper", marks=pytest.mark.slow)])
def test_a_sink_is_not_repeated_while_a_later_steps_database_is_held(files, direct, monkeypatch, step):
    monkeypatch.setenv("DATA_ENGINE_LOCK_TIMEOUT", "0.05")
    files.flow(f"inbox().read().sink(send).step({step})", CODE)
    files.drop("a.csv", 1)
    with held_by_another_program(files.workspace / "databases/db.duckdb"):
        for _ in range(4):
            direct.tick()
        assert (files.calls(), direct.states()) == (["sent"], {"a.csv": "pending"})
    direct.sync()
    assert (files.calls(), files.sql("SELECT n FROM log")) == ([], [(1,)])


@pytest.mark.parametrize("options", ["", "run_as='batch'", "on_code_change='rerun'"])
def test_a_sink_is_not_repeated_for_a_pause_that_cannot_be_probed(files, direct, options):
    files.flow(f"inbox({options}).sink(send).step(call_server)", CODE)
    files.drop("a.csv", 1)
    (files.root / "down").touch()
    for _ in range(5):
        direct.tick()
    assert (files.calls(), set(direct.states().values())) == (["sent"], {"pending"})
    (files.root / "down").unlink()
    direct.sync()
    assert (files.calls(), set(direct.states().values())) == ([], {"done"})
