"""Real processes, really killed."""

import os
import signal

import dagster as dg
import psutil
import pytest

from tests.support.dev import kill_tree
from tests.support.site import eventually

HANG = """
def scribble(context):
    path = context.mirror.with_suffix(".parquet")
    if context.source.path.stem == "b" and (PROJECT / "hang").exists():
        path.write_text("half")
        (PROJECT / "pid.tmp").write_text(str(os.getpid()))
        (PROJECT / "pid.tmp").rename(PROJECT / "pid")
        time.sleep(300)
    context.current.write_parquet(path)
    return path
"""
AFTER = {"a.parquet": [11], "b.parquet": [12], "c.parquet": [13]}


@pytest.fixture
def hanging(site):
    """`run --once` with a.csv finished, b.csv half written over a good output, and c.csv still to do."""
    processes = []

    def start(options=""):
        site.flow(f"inbox({options}).step(read).step(scribble)", HANG)
        site.drop("b.csv", 2)
        site.launch()
        for name, value in (("a.csv", 11), ("b.csv", 12), ("c.csv", 13)):
            site.drop(name, value)
        (site.root / "hang").touch()
        processes.append(site.start("run", "--once"))
        eventually((site.root / "pid").exists)
        (site.root / "hang").unlink()
        site.calls()
        return processes[0], psutil.Process(int((site.root / "pid").read_text()))

    yield start
    for process in processes:
        if process.poll() is None:
            kill_tree(process.pid)
        process.communicate()


def wait_until_dead(worker):
    def is_dead():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE and worker.num_threads() == 1
        except psutil.NoSuchProcess:
            return True

    eventually(is_dead)


@pytest.mark.parametrize("options", ["", "mode='schedule', interval='1h'"])
def test_a_tick_restores_what_a_killed_run_half_wrote_and_resumes_it(site, hanging, no_backoff, options):
    command, worker = hanging(options)
    assert site.states()["b.csv"] == "running"
    assert not site.tick().run_requests
    kill_tree(command.pid)
    wait_until_dead(worker)

    site.tick()
    assert site.outputs() == {"a.parquet": [11], "b.parquet": [2]}
    assert site.instance.get_runs()[0].status == dg.DagsterRunStatus.FAILURE
    site.sync()
    assert (site.calls(), site.outputs()) == (["b.csv", "c.csv"], AFTER)


@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
@pytest.mark.slow
def test_run_once_resumes_after_the_command_was_ended(site, hanging, how):
    if os.name == "nt" and how == "SIGINT":
        pytest.skip("Windows cannot send Ctrl+C to one process.")
    command, worker = hanging()
    command.kill() if how == "SIGKILL" else command.send_signal(signal.SIGINT)
    wait_until_dead(worker)
    journal = site.root / "workspaces/.state/journal"
    assert list(journal.glob("*.copy"))
    assert site.command("run", "--once").exit_code == 0
    assert (site.calls(), site.outputs()) == (["b.csv", "c.csv"], AFTER)
    assert all(run.is_finished for run in site.instance.get_runs())
    assert not list(journal.iterdir())


@pytest.mark.slow
def test_run_once_carries_on_when_its_worker_is_killed(site, hanging):
    command, worker = hanging()
    worker.kill()
    assert command.wait(120) == 0
    assert (site.calls(), site.outputs()) == (["b.csv", "c.csv"], AFTER)


@pytest.mark.slow
def test_load_gives_the_last_good_output_while_a_step_rewrites_it(site, hanging):
    hanging()
    site.flow("Flow(group='Docs').load('docs')", name="rollup")
    eventually(lambda: site.load("rollup").preview().collect()["n"].to_list() == [11, 2])


@pytest.mark.slow
def test_a_file_that_aborts_its_process_ends_up_alone_and_failed(site):
    site.flow(
        "inbox(max_parallel=2).step(read).write_parquet().step(explode)",
        """
        def explode(context):
            if context.source.path.stem == "bomb":
                import resource
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                os.abort()
        """,
    )
    for name in ("a.csv", "bomb.csv", "c.csv", "d.csv"):
        site.drop(name)
    result = site.cli("run", "--once")
    assert result.returncode == 1
    assert "bomb.csv" in result.stdout
    assert sorted(site.outputs()) == ["a.parquet", "c.parquet", "d.parquet"]
    assert site.states() == {"a.csv": "done", "bomb.csv": "failed", "c.csv": "done", "d.csv": "done"}
    assert site.colours()["bomb.csv"] == "FAILED"


def test_a_started_run_with_no_lock_is_failed_once_it_has_gone_quiet(site, monkeypatch):
    import time

    site.flow("inbox().step(read)")
    site.drop("a.csv")
    [request] = site.tick().run_requests
    job = site.definitions.resolve_job_def("ws__docs")
    run = site.instance.create_run_for_job(
        job, run_config=request.run_config, status=dg.DagsterRunStatus.STARTED
    )
    assert not site.tick().run_requests
    later = time.time() + site.instance.run_monitoring_start_timeout_seconds + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert site.tick().run_requests
    assert site.instance.get_run_by_id(run.run_id).is_failure


@pytest.mark.slow
def test_flows_threads_and_processes_take_turns_on_a_file_and_a_database(site):
    count = """
        def count(context):
            with duckdb.connect(context.database("db.duckdb")) as connection:
                connection.execute("CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS n")
                [(seen,)] = connection.execute("FROM total").fetchall()
                time.sleep(0.02)
                connection.execute("UPDATE total SET n = ?", [seen + 1])
            tally = context.mirror.root_file("tally.txt")
            before = tally.read_text() if tally.exists() else ""
            time.sleep(0.02)
            tally.write_text(before + "x")
    """
    for name in ("one", "two", "three"):
        site.flow("inbox(max_parallel=2).mirror(root='../../out/all').step(read).step(count)", count, name)
    for number in range(12):
        site.drop(f"{number}.csv")
    commands = [site.start("run", "--once", "one", "two") for _ in range(2)]
    eventually((site.root / "calls.log").exists)
    assert site.launch("three").success
    for command in commands:
        assert command.wait(120) == 0, command.stdout.read()
        command.stdout.close()
    assert len(site.calls()) == 36
    assert site.sql("FROM total") == [(36,)]
    assert (site.out / "all/tally.txt").read_text() == "x" * 36


def test_a_wait_that_times_out_pauses_the_flow_until_the_database_is_free(site, monkeypatch, no_backoff):
    from data_engine.storage.locks import database_lock

    monkeypatch.setenv("DATA_ENGINE_LOCK_TIMEOUT", "0.05")
    site.flow("inbox().step(read).write_table('db.duckdb', 'docs')")
    site.drop("a.csv")
    with database_lock(site.workspace / "databases/db.duckdb"):
        assert [run.success for run in site.sync()] == [False]
        assert "still in use" in site.status()["a.csv"]["reason"]
    site.sync()
    assert site.states() == {"a.csv": "done"}
