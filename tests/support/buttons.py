"""The UI's buttons, pressed through its API. The same steps run under `dagster dev` and on a cluster."""

import time

from tests.support.site import eventually

STEPS = """
def maybe_hang(context):
    if context.source.path.stem == "b":
        (PROJECT / "hanging").touch()
        time.sleep(600)
"""


def add_flows(site):
    check = "lambda c: c.source.path.stem != 'b' or (PROJECT / 'ok').exists()"
    site.flow(f"inbox().step(read).check({check}).write_table('db.duckdb', 't')")
    site.flow("inbox(mode='manual').step(maybe_hang)", STEPS, name="by_hand")
    site.drop("a.csv", 1)
    site.drop("b.csv", 2)


def runs_of(api, job):
    return [run for run in api.runs() if run["jobName"] == job]


def reexecute_runs_the_files(site, api):
    eventually(lambda: api.partitions("ws", "docs")["red"] == ["b.csv"], 240)
    [first] = runs_of(api, "ws__docs")
    assert site.calls() == ["a.csv", "b.csv"]
    (site.root / "ok").touch()

    assert api.outcome(mended := api.reexecute(first["id"], "FROM_FAILURE")) == "SUCCESS"
    assert (site.calls(), api.partitions("ws", "docs")["green"]) == (["b.csv"], ["a.csv", "b.csv"])
    assert api.outcome(api.reexecute(mended, "ALL_STEPS")) == "SUCCESS"
    assert site.calls() == ["a.csv", "b.csv"]


def terminate_stops_a_run_for_good(site, api):
    eventually(lambda: api.ticks("ws__by_hand_sensor"))
    both = {"dagster/asset_partition_range_start": "a.csv", "dagster/asset_partition_range_end": "b.csv"}
    run = api.materialize([["ws", "by_hand"]], both)
    eventually((site.root / "hanging").exists, 240)
    (site.root / "hanging").unlink()
    api.query("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=run)
    assert api.outcome(run) == "CANCELED"

    since = time.time()

    def found_it_stopped(tick):
        return (
            tick["timestamp"] > since and tick["status"] == "SKIPPED" and "running" not in tick["skipReason"]
        )

    eventually(lambda: any(map(found_it_stopped, api.ticks("ws__by_hand_sensor"))))
    assert (runs_of(api, "ws__by_hand"), (site.root / "hanging").exists()) == ([], False)


def wiping_a_table_runs_the_files_again(site, api):
    eventually(lambda: api.materializations("ws", "docs", "t") and api.is_idle(), 240)
    site.calls()
    wipe = """mutation($key: [String!]!) { wipeAssets(assetPartitionRanges: [{assetKey: {path: $key}}]) { __typename } }"""
    assert api.query(wipe, key=["ws", "docs", "t"])["wipeAssets"]["__typename"] == "AssetWipeSuccess"
    calls = []
    eventually(lambda: calls.extend(site.calls()) or len(calls) == 2, 240)
    eventually(lambda: api.materializations("ws", "docs", "t") and api.is_idle(), 240)
    assert sorted(calls + site.calls()) == ["a.csv", "b.csv"]
    assert site.sql("SELECT count(*) FROM t WHERE n = 1") == [(1,)]
