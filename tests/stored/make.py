"""Store a project as the installed release leaves it: `python tests/stored/make.py tests/stored/format_N`.

It uses only the command line and Dagster, so that it runs under any release.
"""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import dagster as dg

OPENING = """from pathlib import Path

import duckdb
import polars as pl

from data_engine import Flow, helpers

WATCH = {"mode": "poll", "source": "../../inbox", "interval": "1s", "settle": 0}


def note(context):
    with open(Path(__file__).parents[3] / "calls.log", "a") as log:
        log.write(f"{Path(__file__).stem} {context.source.path.name}\\n")
    return context.current


def watch(source, **options):
    return Flow(group="Docs").watch(**WATCH | {"source": f"../../{source}"}, **options)

"""
FLOWS = {
    "kept": """
def build():
    flow = Flow(group="Docs").watch(**WATCH, on_delete="keep").mirror(root="../../out/kept")
    return flow.read().write_parquet().write_table("db.duckdb", "kept")
""",
    "usual": """
def build():
    return Flow(group="Docs").watch(**WATCH).read().write_table("db.duckdb", "usual")
""",
    "by_hand": """
def store(context):
    database = context.database("db.duckdb")
    helpers.replace_rows_by_file(database, "by_file", df=context.current, file_hash=context.metadata["file_hash"])
    with duckdb.connect(database) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS log (n BIGINT)")
        connection.execute("INSERT INTO log VALUES (?)", [context.current["n"][0]])
    context.mirror.with_suffix(".txt").write_text("by hand")


def build():
    return Flow(group="Docs").watch(**WATCH, on_delete="remove").mirror(root="../../out/by_hand").read().step(store)
""",
    "batch": """
def build():
    flow = Flow(group="Docs").watch(**WATCH, run_as="batch").collect("csv").map(helpers.read_file)
    return flow.step(lambda context: pl.concat(context.current)).write_table("db.duckdb", "batch")
""",
    "total": """
def build():
    flow = Flow(group="Docs").watch(mode="upstream", settle=0).mirror(root="../../out/total").load("kept")
    return flow.step(lambda context: context.current.select(pl.col("n").sum()))
""",
    "keyed": """
def build():
    return watch("orders").read().step(note).write_table("db.duckdb", "keyed", key="id")
""",
    "keyed_kept": """
def build():
    flow = watch("orders", on_delete="keep").read().step(note)
    return flow.write_table("db.duckdb", "keyed_kept", key="id")
""",
    "keyed_total": """
def build():
    flow = Flow(group="Docs").watch(mode="upstream", settle=0).load("keyed")
    return flow.step(lambda context: context.current.select(pl.col("n").sum())).write_table("db.duckdb", "total")
""",
    "mailed": """
def build():
    return watch("inbox").mirror(root="../../out/mailed").read().write_parquet().sink(note)
""",
    "stored": """
def scale(context):
    return note(context).with_columns(pl.col("n") * context.config.require("rates")["factor"])


def build():
    flow = watch("orders").mirror(root="../../out/stored").read().expect(not_null="n", max_rejects=1)
    return flow.step(scale, asset=True).write_parquet()
""",
    "archived": """
def build():
    return watch("tray", archive="../../archive").read().step(note).write_table("db.duckdb", "archived")
""",
    "resent": """
def build():
    flow = watch("reports", pattern="{branch}_v{version:d}.csv", latest_by="branch")
    return flow.read(columns={"n": pl.Int64}).step(note).write_table("db.duckdb", "resent")
""",
    "own_file": """
def write(context):
    note(context).write_parquet(path := context.mirror.with_suffix(".parquet"))
    return path


def build():
    return watch("inbox").mirror(root="../../out/own_file").read().step(write)
""",
    "own_total": """
def build():
    flow = Flow(group="Docs").watch(mode="upstream", settle=0).mirror(root="../../out/own_total").load("own_file")
    return flow.step(lambda context: context.current.select(pl.col("n").sum()))
""",
}
DAYS = [
    {
        "workspaces/ws/config/rates.toml": "factor = 2",
        "inbox/a.csv": "n 1",
        "inbox/b.csv": "n 2",
        "inbox/c.csv": "n 3",
        "orders/a.csv": "id,n 1,1 2,2 9,",
        "orders/b.csv": "id,n 2,20 3,30",
        "orders/c.csv": "id,n 3,300 4,400",
        "orders/d.csv": "id,n 4,4000",
        "tray/a.csv": "n 1",
        "reports/east_v1.csv": "n 1",
        "reports/west_v1.csv": "n 5",
    },
    {
        "inbox/c.csv": None,
        "orders/c.csv": None,
        "tray/a.csv": "n 2",
        "reports/east_v2.csv": "n 2",
        "reports/west_v1.csv": "n broken",
    },
]
"""The files that arrive before each run, each later than the last. `None` deletes one."""


def run_once(root):
    command = [sys.executable, "-c", "from data_engine_dagster.cli import main; main()", "run", "--once"]
    environment = os.environ | {"DAGSTER_DISABLE_TELEMETRY": "1"}
    said = subprocess.run(command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True).stdout
    print(said)  # The exit code says nothing, since one file is meant to fail.
    assert all(f"ws/{name}: ran" in said for name in FLOWS) and "pending" not in said


def stored_events(root):
    """The records in the history, oldest first. The rest of an event names paths of this machine."""
    with dg.DagsterInstance.from_config(str(root / ".dagster")) as instance:
        events = [
            event
            for name in FLOWS
            for fetch in (instance.fetch_materializations, instance.fetch_observations)
            for event in fetch(dg.AssetKey(["ws", name]), limit=100).records
        ]
    return [
        {
            "flow": event.asset_key.path[1],
            "partition": event.partition_key,
            "materialized": bool(event.asset_materialization),
            "record": event.asset_event.metadata["data_engine/record"].data,
        }
        for event in sorted(events, key=lambda event: event.storage_id)
        if "data_engine/record" in event.asset_event.metadata
    ]


def deliver(root, files):
    for name, text in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            path.unlink()
        else:
            path.write_text((text.replace(" ", "\n") if path.suffix == ".csv" else text) + "\n")
            time.sleep(0.02)


def make(root, target):
    (modules := root / "workspaces/ws/flow_modules").mkdir(parents=True)
    for name, code in FLOWS.items():
        (modules / f"{name}.py").write_text(f"{OPENING}\n{code}")
    os.chdir(root)
    for files in DAYS:
        deliver(root, files)
        run_once(root)
    (root / "calls.log").unlink()
    (root / "events.json").write_text(json.dumps(stored_events(root)) + "\n")
    shutil.rmtree(root / ".dagster")
    for ledger in root.rglob("ledger.sqlite"):
        with closing(sqlite3.connect(ledger)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for database in (*root.rglob("*.duckdb"), *root.rglob("*.sqlite"), root / "events.json"):
        database.with_name(f"{database.name}.gz").write_bytes(gzip.compress(database.read_bytes(), mtime=0))
        database.unlink()
    for state in list(root.rglob(".state")):
        state.rename(state.with_name("state"))
    shutil.copytree(root, target, ignore=shutil.ignore_patterns("__pycache__", "locks", "scratch"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder).resolve(), Path(sys.argv[1]).resolve())
