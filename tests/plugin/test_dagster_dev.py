"""The real daemon, code server and webserver."""

import shutil
import signal
import subprocess
import time

import psutil
import pytest

from data_engine.planning.launches import FILES_PER_EXTRA_RUN
from tests.support import buttons
from tests.support.dev import Api, Dev, free_port, kill_tree
from tests.support.site import DATA_ENGINE, REPO, copy_starter, eventually

pytestmark = pytest.mark.server

MINE = """
import dagster as dg
import polars as pl

from data_engine_dagster import build_definitions


@dg.asset(
    ins={"docs": dg.AssetIn(["ws", "docs"])},
    partitions_def=dg.DynamicPartitionsDefinition(name="ws__docs"),
    io_manager_key="data_engine_database",
)
def doubled(docs: pl.DataFrame) -> pl.DataFrame:
    return docs * 2


defs = dg.Definitions.merge(build_definitions("workspaces"), dg.Definitions(assets=[doubled]))
"""
WITH_A_FAILURE_SENSOR = """
from pathlib import Path

import dagster as dg

from data_engine_dagster import build_definitions


@dg.run_failure_sensor(default_status=dg.DefaultSensorStatus.RUNNING, minimum_interval_seconds=5)
def notice(context):
    Path(__file__).with_name(f"noticed {context.dagster_run.run_id}").touch()


defs = dg.Definitions.merge(build_definitions("workspaces"), dg.Definitions(sensors=[notice]))
"""
HANG = """
def maybe_hang(context):
    if context.source.path.stem == "b" and (PROJECT / "hang").exists():
        (PROJECT / "hanging").touch()
        time.sleep(600)
"""


@pytest.fixture
def project(files):
    shutil.copy(REPO / "dagster.yaml", files.root)
    return files


def test_files_are_followed_through_edits_and_a_restart_repeats_nothing(project):
    project.flow("inbox(settle=1).step(read)")
    names = ["O'Brien, Q1 [final].xlsx", "März/ü.XLSX", "wait...xlsx"]
    green = ["März/ü.XLSX", "O'Brien%2C Q1 [final].xlsx", "wait..%2Exlsx"]
    with Dev(project.root) as dev:
        for name in names:
            project.deliver(name, 1)
        eventually(lambda: dev.partitions("ws", "docs")["green"] == green)
        project.deliver("wait...xlsx", 2)
        (project.inbox / "bad.xlsx").write_bytes(b"corrupt")
        eventually(lambda: dev.partitions("ws", "docs")["red"] == ["bad.xlsx"])
        (project.inbox / "bad.xlsx").unlink()
        eventually(lambda: not dev.partitions("ws", "docs")["red"])
        dev.come_to_rest("ws__docs_sensor")
        assert project.outputs()["wait...parquet"] == [2]
        assert [name for name in project.calls() if name != "bad.xlsx"] == sorted([*names, "wait...xlsx"])

        # An edit that even adds an asset, with no reload.
        project.flow(
            "inbox(settle=1).step(read).step(lambda c: c.current * 10).write_parquet().write_table('db.duckdb', 't')"
        )
        eventually(project.calls_so_far)
        dev.come_to_rest("ws__docs_sensor")
        assert project.outputs()["wait...parquet"] == [20]
        assert project.calls() == sorted(names)
        runs = dev.runs()
        assert runs[0]["status"] == "SUCCESS"
    with Dev(project.root) as dev:
        dev.come_to_rest("ws__docs_sensor")
        assert len(dev.runs()) == len(runs)
        assert dev.partitions("ws", "docs")["green"] == green
    assert project.calls() == []


def test_the_ui_launches_a_partition_a_range_a_backfill_and_schedules_tick(project):
    project.flow("inbox(mode='manual').step(read).expect(not_null='n').write_parquet().write_parquet('copy')")
    many = "source='../../many', max_parallel=2, skip_unchanged=True"
    project.flow(f"inbox(mode='schedule', interval='1m', {many}).step(lambda c: None)", name="each")
    for number in range(FILES_PER_EXTRA_RUN + 1):  # So many that the schedule asks for two runs.
        project.drop(f"../many/{number}.csv")
    batch = "inbox(mode='schedule', interval='1m', run_as='batch').collect('csv').map(helpers.read_file)"
    project.flow(f"{batch}.step(lambda c: pl.concat(c.current))", name="whole")
    (project.root / "mine.py").write_text(MINE)
    names = ["a.csv", "b.csv", "c.csv"]
    for value, name in enumerate(names, 1):
        project.drop(name, value)
    docs = ["ws", "docs"]
    with Dev(project.root, ["-f", "mine.py"]) as dev:
        dev.next_tick("ws__docs_sensor")  # It adds the partitions.
        assert dev.outcome(dev.materialize([docs], {"dagster/partition": "a.csv"})) == "SUCCESS"
        assert project.calls() == ["a.csv"]
        span = {"dagster/asset_partition_range_start": "b.csv", "dagster/asset_partition_range_end": "c.csv"}
        assert dev.outcome(dev.materialize([docs], span)) == "SUCCESS"
        assert (project.calls(), dev.partitions(*docs)["green"]) == (["b.csv", "c.csv"], names)

        assert dev.backfill([docs, ["doubled"]], partitionNames=names) == "COMPLETED_SUCCESS"
        assert (project.calls(), dev.partitions("doubled")["green"]) == (names, names)

        eventually(lambda: len(dev.partitions("ws", "each")["green"]) == FILES_PER_EXTRA_RUN + 1)
        eventually(lambda: dev.materializations("ws", "whole"))
    assert project.outputs("whole")["whole.parquet"] == [1, 2, 3]


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_the_rest_resume_after_a_run_is_cancelled_or_dagster_is_killed(project, how):
    project.flow("inbox().step(read).write_parquet().step(maybe_hang)", HANG)
    for name in ("a.csv", "b.csv", "c.csv"):
        project.drop(name)
    (project.root / "hang").touch()
    with Dev(project.root) as dev:
        eventually(lambda: (project.root / "hanging").exists() and (project.out / "docs/a.parquet").exists())
        (project.root / "hang").unlink()
        [run] = dev.runs()
        if how == "cancel":
            dev.query("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=run["id"])
        else:
            dev.kill()
            dev.start()
        eventually(lambda: dev.partitions("ws", "docs")["green"] == ["a.csv", "b.csv", "c.csv"])
        assert dev.outcome(run["id"]) == ("CANCELED" if how == "cancel" else "FAILURE")
    assert project.calls() == ["a.csv", "b.csv", "b.csv", "c.csv"]
    assert len(project.outputs()) == 3


def test_the_buttons_do_what_they_say(project):
    buttons.add_flows(project)
    with Dev(project.root) as dev:
        buttons.reexecute_runs_the_files(project, dev)
        buttons.terminate_stops_a_run_for_good(project, dev)
        buttons.wiping_a_table_runs_the_files_again(project, dev)


def test_the_starter_under_the_run_command(files):
    """It follows an edit, "Materialize all" ends green, a failed pass is noticed, and SIGTERM stops it all."""
    workspace = copy_starter(files.root) / "workspaces/example_workspace"
    shutil.copy(REPO / "docs/recipes/flow_modules/example_date_range.py", workspace / "flow_modules")
    files.flow("Flow(group='Docs').step(lambda c: 1 / (not (PROJECT / 'fail').exists()))", name="fragile")
    (files.root / "mine.py").write_text(WITH_A_FAILURE_SENSOR)
    (files.root / "pyproject.toml").write_text(
        '[tool.dagster]\nmodule_name = "mine"\ncode_location_name = "ours"\n'
    )
    files.home, api = None, Api(port := free_port())
    with (files.root / "dev.log").open("w") as log:
        process = subprocess.Popen(
            [*DATA_ENGINE, "run", "--port", str(port)],
            cwd=files.root,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),  # As a shell's `&` does.
        )
    try:
        eventually(api.is_up, 180)

        def wait_for_a_report_after(count):
            def has_come():
                time.sleep(1)
                return api.materializations("example_workspace", "month_end_report") > count and api.is_idle()

            eventually(has_come, 300)
            return api.materializations("example_workspace", "month_end_report")

        def loaded():
            return api.partitions("example_workspace", "month_end")["green"]

        resend = "Sales_North_2025-02_resend.xlsx"
        eventually(lambda: resend in loaded(), 300)
        reports = wait_for_a_report_after(0)
        (files.root / "example_data/Input/sales" / resend).unlink()
        eventually(lambda: resend not in loaded(), 300)  # Or the backfill would lose a partition on its way.
        wait_for_a_report_after(reports)

        nodes = api.query("{ assetNodes { assetKey { path } isMaterializable } }")["assetNodes"]
        everything = [node["assetKey"]["path"] for node in nodes if node["isMaterializable"]]
        assert ["example_workspace", "month_end_report"] in everything
        assert api.backfill(everything, allPartitions=True) == "COMPLETED_SUCCESS"
        assert "FAILURE" not in [run["status"] for run in api.runs()]

        (files.root / "fail").touch()
        assert files.cli("run", "--once", "fragile").returncode == 1
        [failed, *_] = [run["id"] for run in reversed(api.runs()) if run["jobName"] == "ws__fragile"]
        eventually((files.root / f"noticed {failed}").exists)

        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        process.wait(120)
        eventually(
            lambda: not [one for one in family if one.is_running() and one.status() != psutil.STATUS_ZOMBIE],
            60,
        )
    finally:
        if process.poll() is None:
            kill_tree(process.pid)
            process.wait()
