"""A real `dagster dev` on loopback, and the GraphQL calls that its UI makes."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil

from tests.support.site import DATA_ENGINE, eventually

MODULE = "data_engine_dagster.definitions"


# Each of pytest's workers has a thousand ports of its own, below those that the system hands out. One of
# those could be given to any outgoing connection in the seconds before a server binds it.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 10_000 + 1000 * ((os.getppid() + _WORKER) % 20)
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))


def free_port():
    for port in itertools.islice(_PORTS, 1000):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def kill_tree(pid):
    """Kill a process that this test started, and all that it started."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Api:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def query(self, query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=60
        ) as response:
            answer = json.load(response)
        assert not answer.get("errors"), answer["errors"]
        return answer["data"]

    def is_up(self):
        try:
            return bool(self.query("{ assetNodes { id } }")["assetNodes"])
        except OSError:
            return False

    def partitions(self, *key):
        """The asset's partitions by colour."""
        query = """query($key: [String!]!) { assetNodeOrError(assetKey: {path: $key}) { ... on AssetNode {
            assetPartitionStatuses { ... on DefaultPartitionStatuses {
                green: materializedPartitions red: failedPartitions running: materializingPartitions } } } } }"""
        found = self.query(query, key=key)["assetNodeOrError"]["assetPartitionStatuses"]
        return {colour: sorted(keys) for colour, keys in found.items()}

    def materializations(self, *key):
        query = """query($key: [String!]!) { assetNodeOrError(assetKey: {path: $key}) { ... on AssetNode {
            assetMaterializations(limit: 100) { timestamp } } } }"""
        return len(self.query(query, key=key)["assetNodeOrError"]["assetMaterializations"])

    def runs(self):
        query = "{ runsOrError { ... on Runs { results { id jobName status tags { key value } } } } }"
        return self.query(query)["runsOrError"]["results"]

    def is_idle(self):
        return all(run["status"] in ("SUCCESS", "FAILURE", "CANCELED") for run in self.runs())

    def ticks(self, name):
        query = """query($selector: InstigationSelector!) { instigationStateOrError(instigationSelector: $selector) {
            ... on InstigationState { ticks(limit: 200) { status timestamp skipReason error { message } } } } }"""
        found = self.query(query, selector={**self.repository(), "name": name})
        return found["instigationStateOrError"].get("ticks", [])

    def next_tick(self, name):
        """Wait for a tick that starts after now and launches nothing, and give its message."""
        since = time.time()

        def found():
            ticks = self.ticks(name)
            return [one for one in ticks if one["timestamp"] > since and one["status"] == "SKIPPED"]

        return eventually(found)[0]["skipReason"] or ""

    def come_to_rest(self, sensor):
        """Wait until no run is going, and a tick has reported the last one and found nothing more to do."""

        def is_at_rest():
            eventually(self.is_idle, 300)
            runs = self.runs()
            return " 0 due, 0 settling" in self.next_tick(sensor) and self.runs() == runs and self.is_idle()

        eventually(is_at_rest, 600)

    def repository(self):
        query = "{ repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } } } } }"
        [node] = self.query(query)["repositoriesOrError"]["nodes"]
        return {"repositoryName": node["name"], "repositoryLocationName": node["location"]["name"]}

    def materialize(self, keys, tags=None, job="__ASSET_JOB"):
        """Launch as the Materialize button does. Gives the run's id."""
        query = """mutation($params: ExecutionParams!) { launchRun(executionParams: $params) {
            __typename ... on LaunchRunSuccess { run { id } } ... on PythonError { message } } }"""
        params = {
            "selector": {
                **self.repository(),
                "jobName": job,
                "assetSelection": [{"path": key} for key in keys],
            },
            "runConfigData": {},
            "executionMetadata": {
                "tags": [{"key": key, "value": value} for key, value in (tags or {}).items()]
            },
        }
        launched = self.query(query, params=params)["launchRun"]
        assert "run" in launched, launched
        return launched["run"]["id"]

    def reexecute(self, run_id, strategy):
        query = """mutation($params: ReexecutionParams!) { launchRunReexecution(reexecutionParams: $params) {
            __typename ... on LaunchRunSuccess { run { id } } ... on PythonError { message } } }"""
        launched = self.query(query, params={"parentRunId": run_id, "strategy": strategy})[
            "launchRunReexecution"
        ]
        assert "run" in launched, launched
        return launched["run"]["id"]

    def backfill(self, keys, **partitions):
        """Launch a backfill, and give the status that it ends with."""
        launch = """mutation($params: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $params) {
            ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }"""
        params = {"assetSelection": [{"path": key} for key in keys], **partitions}
        launched = self.query(launch, params=params)["launchPartitionBackfill"]
        assert "backfillId" in launched, launched
        query = "query($id: String!) { found: partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"

        def ended():
            time.sleep(1)
            status = self.query(query, id=launched["backfillId"])["found"]["status"]
            return status != "REQUESTED" and status

        return eventually(ended, 600)

    def outcome(self, run_id):
        def ended():
            [status] = [run["status"] for run in self.runs() if run["id"] == run_id]
            return status in ("SUCCESS", "FAILURE", "CANCELED") and status

        return eventually(ended, 240)


class Dev(Api):
    """With no DAGSTER_HOME: history goes where the project's dagster.yaml says."""

    def __init__(self, root, arguments=("-m", MODULE)):
        self.root, self.arguments, self.process = root, arguments, None

    def command(self, port):
        return [sys.executable, "-m", "dagster", "dev", "-h", "127.0.0.1", "-p", str(port), *self.arguments]

    def start(self):
        port = free_port()
        super().__init__(port)
        environment = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
        with (self.root / "dev.log").open("a") as log:
            self.process = subprocess.Popen(
                self.command(port),
                cwd=self.root,
                env=environment,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: self.process.poll() is not None or self.is_up(), 300)
        assert self.process.poll() is None, (self.root / "dev.log").read_text()
        return self

    def stop(self):
        if self.process.poll() is None:
            children = psutil.Process(self.process.pid).children(recursive=True)
            self.process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(20)
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        self.kill()

    def kill(self):
        if self.process.poll() is None:
            kill_tree(self.process.pid)
            self.process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.stop()


class DataEngineRun(Dev):
    """`data-engine run`, which is `dagster dev` with a warm process beside it."""

    def command(self, port):
        return [*DATA_ENGINE, "run", "--port", str(port)]
