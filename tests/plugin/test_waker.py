"""File events start real runs, with no daemon to do it."""

import uuid
from contextlib import nullcontext
from unittest.mock import Mock

import dagster as dg
import pytest
from rich.progress import Progress

from data_engine.errors import DataEngineError
from data_engine_dagster import internals
from data_engine_dagster.cli.flow_pass import FlowPass
from data_engine_dagster.cli.run_process import RunProcesses
from data_engine_dagster.cli.waker import Waker, waking
from data_engine_dagster.project import Project
from tests.plugin.test_composition import UPSTREAM
from tests.support.site import eventually

HANG = "def hang(context):\n    note('hang')\n    time.sleep(300 * (context.source.path.stem == 'slow'))\n    return context.current"


@pytest.mark.slow
def test_a_dropped_file_runs_reaches_downstream_and_its_run_can_be_cancelled(site):
    site.flow("inbox(settle=0.3).read().step(hang)", HANG)
    site.flow(f"{UPSTREAM}.load('docs')", name="rollup")
    with RunProcesses(1) as processes, waking(Project([site.workspace]), site.instance, processes.all[0]):
        site.deliver("a.csv", 7)
        eventually(lambda: [run.is_success for run in site.instance.get_runs()] == [True, True])
        assert site.outputs("rollup") == {"rollup.parquet": [7]}
        assert site.colours() == {"a.csv": "MATERIALIZED"}

        site.calls()
        site.deliver("slow.csv")
        eventually(site.calls_so_far)
        site.instance.report_run_canceling(run := site.instance.get_runs()[0])
        eventually(lambda: site.tick() and site.instance.get_run_by_id(run.run_id).is_finished)
        assert site.instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED


def test_an_instance_that_launches_runs_elsewhere_gets_none(site):
    assert internals.launches_here(site.instance)
    elsewhere = {"run_launcher": {"module": "not_installed", "class": "PodLauncher"}}
    assert not internals.launches_here(dg.DagsterInstance.local_temp(str(site.home), overrides=elsewhere))


class HangingProcess:
    """Its run is terminated before it has taken a lease, so no tick would soon find it dead."""

    def __init__(self, site, terminate):
        self.site, self.terminate, self.was_killed = site, terminate, False

    def execute(self, flow_id, request, run_id, meanwhile):
        job = self.site.definitions.resolve_job_def("ws__docs")
        self.terminate(self.site.instance.create_run_for_job(job, run_id=run_id))
        meanwhile()

    def borrow(self, most):
        return nullcontext([self])

    def kill(self):
        self.was_killed = True


@pytest.mark.parametrize("terminate", ["report_run_canceling", "report_run_canceled"])
@pytest.mark.parametrize("command", ["run", "run --once"])
def test_terminate_stops_a_run_that_the_command_started_even_when_forced(site, command, terminate):
    site.flow("inbox().read()")
    site.drop("a.csv")
    project, process = Project([site.workspace]), HangingProcess(site, getattr(site.instance, terminate))
    flow = project.flows["ws/docs"]
    if command == "run":
        Waker(project, site.instance, process)._look_and_run(flow)
    else:
        with pytest.raises(DataEngineError, match="was terminated"):
            FlowPass(project, site.instance, flow, process, Progress(), force=False, inputs={}).run()
    assert process.was_killed
    assert [run.status for run in site.instance.get_runs()] == [dg.DagsterRunStatus.CANCELED]


def test_run_once_fails_a_run_whose_process_died_before_it_took_a_lease(site):
    site.flow("inbox().read()")
    site.drop("a.csv")
    project, process = Project([site.workspace]), HangingProcess(site, lambda run: None)
    flow = project.flows["ws/docs"]
    assert FlowPass(project, site.instance, flow, process, Progress(), force=False, inputs={}).run().errors
    assert {run.status for run in site.instance.get_runs()} == {dg.DagsterRunStatus.FAILURE}


@pytest.mark.slow
def test_an_error_while_following_a_run_does_not_give_its_result_to_the_next(site):
    site.flow("inbox().read()")
    site.drop("a.csv")
    first, second = str(uuid.uuid4()), str(uuid.uuid4())
    with RunProcesses(1) as processes:
        [process] = processes.all
        with pytest.raises(DataEngineError):
            process.execute("ws/missing", dg.RunRequest(), first, Mock(side_effect=DataEngineError("locked")))
        assert process.execute("ws/docs", dg.RunRequest(), second, lambda: None) is None
        assert site.instance.get_run_by_id(second).is_success


EXITING = """
import atexit

def leave_open(context):
    log = open(PROJECT / "own.log", "a")
    log.write("buffered")
    atexit.register(note, "exit handler")
    atexit.kept_open = log
"""


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "run --once"])
def test_a_steps_exit_handlers_run_and_its_open_files_are_flushed(site, command):
    site.flow("inbox().step(leave_open)", EXITING)
    if command == "run":
        with RunProcesses(1) as processes, waking(Project([site.workspace]), site.instance, *processes.all):
            site.deliver("a.csv")
            eventually(lambda: [run.is_success for run in site.instance.get_runs()] == [True])
    else:
        site.drop("a.csv")
        assert site.cli("run", "--once").returncode == 0
    assert (site.calls(), (site.root / "own.log").read_text()) == (["exit handler"], "buffered")
