"""The layout of docs/deployment.md: S3 to Postgres, on Celery workers that share no folder.

Postgres, Redis, S3, the code server, the webserver, the daemon and each worker is a process of its own.
"""

import json
import time

import pytest

from tests.deployment.cluster import Cluster
from tests.support.postgres import run_sql
from tests.support.servers import s3_options
from tests.support.site import REPO, Site, eventually
from tests.test_docs import examples

pytestmark = pytest.mark.server

FILES, MAX_PARALLEL = 240, 3

# The steps tell the test what they do through its own folder, of which the product knows nothing.
TEST = """
COPY, PROJECT = PROJECT, Path(os.environ["TEST_FOLDER"])
"""
STEPS = """
def enter(context):
    worker = os.environ["WORKER"]
    note(f"{time.time()} {worker} +1")
    (PROJECT / f"{worker}_began").write_text(str(COPY))
    while not all((PROJECT / f"{name}_began").exists() for name in ("first", "second")):
        time.sleep(0.05)
    return context.current


def leave(context):
    worker = os.environ["WORKER"]
    if worker == "first" and context.current["n"][0] % 10 == 9:
        (PROJECT / f"stuck on {context.source.relative_path}").touch()
        time.sleep(600)
    note(f"{time.time()} {worker} -1")
    return context.current
"""
WATCH = f"""Flow(group="Docs")
    .watch(mode="%s", source="s3://${{BUCKET}}/inbox", %s max_parallel={MAX_PARALLEL}).read()"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("production"))
    polling = WATCH % ("poll", 'interval="1s", settle=0,')
    site.flow(
        f'{polling}.step(enter).write_table("${{WAREHOUSE_URL}}", "docs", key="n").step(leave)', TEST + STEPS
    )
    site.flow(f'{WATCH % ("manual", "")}.write_table("${{WAREHOUSE_URL}}", "anew", key="n")', name="anew")
    site.flow(
        'Flow(group="Docs").step(where)',
        TEST + 'def where(context):\n    (PROJECT / "ran_on").write_text(os.environ["WORKER"])',
        name="by_hand",
    )
    site.flow(
        'Flow(group="Docs").step(linger)',
        TEST + 'def linger(context):\n    (PROJECT / "lingering").touch()\n    time.sleep(600)',
        name="endless",
    )
    [example] = examples("docs/deployment.md")
    site.write("flow_modules/orders.py", example)
    return site


@pytest.fixture(scope="module")
def bucket(moto_port):
    import s3fs

    fs = s3fs.S3FileSystem(**s3_options(moto_port), use_listings_cache=False, skip_instance_cache=True)
    fs.call_s3("create_bucket", Bucket="production")
    return fs


@pytest.fixture(scope="module")
def cluster(site, bucket, moto_port, postgres_server, tmp_path_factory):
    options = s3_options(moto_port)
    settings = {
        "AWS_ACCESS_KEY_ID": options["key"],
        "AWS_SECRET_ACCESS_KEY": options["secret"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "BUCKET": "production",
        "WAREHOUSE_URL": postgres_server.url(postgres_server.new_database()),
    }
    lines = (REPO / "deploy" / "env.example").read_text().splitlines()
    assert {line.partition("=")[0] for line in lines if line and line[0] != "#"} == settings.keys()
    with Cluster(
        site.root, TEST_FOLDER=str(site.root), AWS_ENDPOINT_URL=options["endpoint_url"], **settings
    ) as cluster:
        cluster.start_worker("first", tmp_path_factory.mktemp("first"))
        cluster.start_worker("second", tmp_path_factory.mktemp("second") / "elsewhere")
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


def test_a_backlog_spreads_over_workers_and_survives_the_death_of_one(site, cluster, bucket):
    names = [f"{number:03}.csv" for number in range(FILES)]
    # Each file repeats a key of the one before. A new daemon finds them all at once: one that was only
    # paused would start what a tick in progress had seen of them, as a single run.
    cluster.kill("daemon")
    for number, name in enumerate(names):
        bucket.pipe_file(f"production/inbox/{name}", f"n,of\n{number},{name}\n{number + 1},{name}\n".encode())
    cluster.start("daemon")

    [marker, *_] = eventually(lambda: list(site.root.glob("stuck on *")))
    # What a worker has finished is saved within seconds, although one of its steps hangs.

    def all_is_saved():
        notes = site.calls_so_far()
        green = cluster.partitions("ws", "docs")["green"]
        return len(green) == sum(note.endswith(" -1") for note in notes) and site.calls_so_far() == notes

    eventually(all_is_saved, 400)
    cluster.kill("first")
    killed_at = time.time()
    # The file that the worker died on is deleted, so nothing will ever finish its attempt.
    names.remove(stuck := marker.name.removeprefix("stuck on "))
    bucket.rm_file(f"production/inbox/{stuck}")

    eventually(lambda: cluster.partitions("ws", "docs")["green"] == names and cluster.is_idle(), 600)
    status = json.loads(cluster.run("data-engine", "status", "docs", "--json"))
    assert [row["file"] for row in status if row["state"] == "done"] == names
    cluster.run("data-engine", "run", "--once", "anew")
    warehouse = cluster.environment["WAREHOUSE_URL"]
    ours, anew = (
        run_sql(warehouse, f"SELECT n, of, source_file FROM {t} ORDER BY n") for t in ("docs", "anew")
    )
    assert ours == anew and len(ours) >= FILES

    folders = {(site.root / f"{name}_began").read_text() for name in ("first", "second")}
    assert len({*folders, str(site.root)}) == 3
    notes = [line.split() for line in site.calls()]
    assert {worker for _, worker, change in notes if change == "-1"} == {"first", "second"}
    assert 2 <= most_at_once(notes, "first", killed_at) <= MAX_PARALLEL
    assert sum(change == "+1" for *_, change in notes) <= FILES + MAX_PARALLEL, "finished files ran again"
    assert [run["status"] for run in cluster.runs() if run["jobName"] == "ws__docs"].count("FAILURE") == 1


def test_the_manuals_flow_loads_its_bucket(cluster, bucket):
    bucket.pipe_file("production/orders/a.csv", b"order_id,amount\n1,2.5\n")
    cluster.run("data-engine", "run", "--once", "orders")
    assert run_sql(cluster.environment["WAREHOUSE_URL"], "SELECT amount FROM sales.orders") == [(2.5,)]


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
