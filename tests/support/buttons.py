"""The UI's buttons, pressed through its API. The same steps run under `dagster dev` and on a cluster."""

import duckdb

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
    # Its first tick adds the partitions.
    eventually(lambda: any(tick["status"] == "SKIPPED" for tick in api.ticks("ws__by_hand_sensor")))
    both = {"dagster/asset_partition_range_start": "a.csv", "dagster/asset_partition_range_end": "b.csv"}
    run = api.materialize([["ws", "by_hand"]], both)
    eventually((site.root / "hanging").exists, 240)
    (site.root / "hanging").unlink()
    api.query("mutation($id: String!) { terminateRun(runId: $id) { __typename } }", id=run)
    assert api.outcome(run) == "CANCELED"

    eventually(lambda: "running" not in api.next_tick("ws__by_hand_sensor"))
    assert (runs_of(api, "ws__by_hand"), (site.root / "hanging").exists()) == ([], False)


def wiping_a_table_runs_the_files_again(site, api):
    eventually(lambda: api.materializations("ws", "docs", "t") and api.is_idle(), 240)
    site.calls()
    wipe = """mutation($key: [String!]!) { wipeAssets(assetPartitionRanges: [{assetKey: {path: $key}}]) { __typename } }"""
    assert api.query(wipe, key=["ws", "docs", "t"])["wipeAssets"]["__typename"] == "AssetWipeSuccess"
    eventually(lambda: len(site.calls_so_far()) >= 2)
    eventually(lambda: api.materializations("ws", "docs", "t") and api.is_idle(), 240)
    assert site.calls() == ["a.csv", "b.csv"]

    def count():
        try:
            return site.sql("SELECT count(*) FROM t WHERE n = 1")
        except duckdb.IOException:  # A tick has the database open.
            return None

    assert eventually(count) == [(1,)]
