"""Ctrl+C during a run."""

import os
import signal
import subprocess
import sys

import dagster as dg
import pytest

from tests.support.dev import Api, free_port, kill_tree
from tests.support.site import DATA_ENGINE, eventually

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It sends POSIX signals.")

HANG = """
def hang(context):
    if not (PROJECT / "hanging").exists():
        (PROJECT / "hanging").touch()
        time.sleep(600)
"""


def press_ctrl_c_during_a_step(site, *arguments, once_started=lambda: None):
    """A terminal sends the signal to the whole process group. Gives what the command printed."""
    with (site.root / "printed").open("w") as log:
        process = subprocess.Popen(
            [*DATA_ENGINE, *arguments],
            cwd=site.root,
            env=site.environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
        )
    try:
        once_started()
        eventually((site.root / "hanging").exists, 240)
        os.killpg(process.pid, signal.SIGINT)
        process.wait(120)
    finally:
        kill_tree(process.pid)
    return (site.root / "printed").read_text()


def assert_interrupted_and_resumed(site):
    [run] = site.instance.get_runs()
    eventually(lambda: site.instance.get_run_by_id(run.run_id).is_finished)
    assert site.instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED
    [request] = site.tick().run_requests
    assert site.states() == {"a.csv": "pending"}
    assert site.launch(request=request).success
    assert site.states() == {"a.csv": "done"}
    return run


@pytest.mark.slow
def test_one_pass_is_interrupted_and_blames_no_file(site):
    site.flow("inbox(mode='manual').step(hang)", HANG)
    site.drop("a.csv")
    assert "Traceback" not in press_ctrl_c_during_a_step(site, "run", "--once")
    assert_interrupted_and_resumed(site)


@pytest.mark.server
def test_a_dropped_files_run_is_the_sensors_and_is_interrupted_quietly(site):
    site.flow("inbox(interval='1h').step(hang)", HANG)
    api = Api(port := free_port())

    def drop():
        eventually(api.is_up, 240)
        eventually(lambda: any(tick["status"] == "SKIPPED" for tick in api.ticks("ws__docs_sensor")), 240)
        site.deliver("a.csv")

    assert "Traceback" not in press_ctrl_c_during_a_step(site, "run", "--port", str(port), once_started=drop)
    assert assert_interrupted_and_resumed(site).tags["dagster/sensor_name"] == "ws__docs_sensor"


@pytest.mark.slow
def test_a_run_whose_own_process_gets_the_signal_is_interrupted_too(site):
    """That is what Ctrl+C does to a run that the daemon launched."""
    site.flow("inbox().step(hang)", HANG.replace("time.sleep", "os.kill(os.getpid(), 2)\n        time.sleep"))
    site.drop("a.csv")
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        site.launch(request=site.tick().run_requests[0])
    finally:
        signal.signal(signal.SIGINT, usual)
    assert_interrupted_and_resumed(site)
