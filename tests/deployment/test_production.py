"""Postgres, Redis, a code server, the webserver, the daemon and Celery workers, each a process of its own."""

import json
import time

import polars as pl
import pytest

from tests.deployment.cluster import Cluster
from tests.support.site import Site, eventually

pytestmark = pytest.mark.server

FILES, MAX_PARALLEL = 300, 3

STEPS = """
def enter(context):
    worker = os.environ["WORKER"]
    note(f"{time.time()} {worker} +1")
    (PROJECT / f"{worker}_began").touch()
    while not all((PROJECT / f"{name}_began").exists() for name in ("first", "second")):
        time.sleep(0.05)
    return context.current


def leave(context):
    worker = os.environ["WORKER"]
    if worker == "first" and context.current["n"][0] % 20 == 19:
        # With its rows written, the database locked and nothing recorded: the worst moment at which to die.
        (PROJECT / "first_is_stuck").touch()
        time.sleep(600)
    note(f"{time.time()} {worker} -1")
    return context.current
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("production"))
    site.flow(
        f"""Flow(group="Docs")
        .watch(mode="poll", source="${{DOCS_INBOX}}", interval="1s", settle=0, max_parallel={MAX_PARALLEL})
        .mirror(root="${{DOCS_OUT}}")
        .read().step(enter).write_parquet().write_table("db.duckdb", "docs").step(leave)""",
        STEPS,
    )
    site.flow(
        'Flow(group="Docs").step(where)',
        'def where(context):\n    (PROJECT / "ran_on").write_text(os.environ["WORKER"])',
        name="by_hand",
    )
    site.flow(
        'Flow(group="Docs").step(linger)',
        'def linger(context):\n    (PROJECT / "lingering").touch()\n    time.sleep(600)',
        name="endless",
    )
    return site


@pytest.fixture(scope="module")
def cluster(site):
    with Cluster(site.root, DOCS_INBOX=str(site.inbox), DOCS_OUT=str(site.out / "docs")) as cluster:
        cluster.start_worker("first")
        cluster.start_worker("second")
        yield cluster


def most_at_once(notes, killed, killed_at):
    """The most files that were in progress at one moment. Those of the killed worker ended with it."""
    going, most = {"first": 0, "second": 0}, 0
    for at, worker, change in sorted((float(at), worker, int(change)) for at, worker, change in notes):
        going[worker] += change
        most = max(most, sum(n for name, n in going.items() if name != killed or at < killed_at))
    return most


def test_the_materialize_button_runs_on_a_worker(site, cluster):
    assert cluster.outcome(cluster.materialize([["ws", "by_hand"]])) == "SUCCESS"
    assert (site.root / "ran_on").read_text() in ("first", "second")


def test_a_backlog_spreads_over_workers_and_survives_the_death_of_one(site, cluster):
    names = [f"backlog/{number:03}.csv" for number in range(FILES)]
    (staged := site.root / "backlog").mkdir()
    for number, name in enumerate(names):
        pl.DataFrame({"n": [number, number + FILES]}).write_csv(site.root / name)
    staged.rename(site.inbox / "backlog")

    eventually((site.root / "first_is_stuck").exists, 180)
    cluster.kill("first")
    killed_at = time.time()

    eventually(lambda: cluster.partitions("ws", "docs")["green"] == names and cluster.is_idle(), 600)
    status = json.loads(cluster.run("data-engine", "status", "docs", "--json"))
    assert {row["file"]: row["state"] for row in status} == dict.fromkeys(names, "done")
    assert site.sql("SELECT n FROM docs ORDER BY n") == [(n,) for n in range(2 * FILES)]
    assert site.outputs() == {f"backlog/{n:03}.parquet": [n, n + FILES] for n in range(FILES)}

    notes = [line.split() for line in site.calls()]
    assert {worker for _, worker, change in notes if change == "-1"} == {"first", "second"}
    assert 2 <= most_at_once(notes, "first", killed_at) <= MAX_PARALLEL
    assert sum(change == "+1" for *_, change in notes) <= FILES + MAX_PARALLEL, "finished files ran again"
    assert [run["status"] for run in cluster.runs() if run["jobName"] == "ws__docs"].count("FAILURE") == 1


def test_a_busy_worker_holds_no_run_in_reserve(site, cluster):
    """One that it held would be stranded by its death."""
    cluster.kill("first")
    endless = cluster.materialize([["ws", "endless"]], job="ws__endless")
    eventually((site.root / "lingering").exists)
    waiting = cluster.materialize([["ws", "by_hand"]], job="ws__by_hand")
    eventually(lambda: any(run["id"] == waiting and run["status"] == "STARTING" for run in cluster.runs()))

    cluster.start_worker("third")

    assert cluster.outcome(waiting) == "SUCCESS"
    assert (site.root / "ran_on").read_text() == "third"
    cluster.query("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=endless)
    assert cluster.outcome(endless) == "CANCELED"
