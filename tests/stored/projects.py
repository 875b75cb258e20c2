"""Unpacking a stored project, and driving all its flows."""

import gzip
import json
import shutil
from pathlib import Path

import duckdb
import pytest

from tests.support.direct import Direct, ListedHistory

HERE = Path(__file__).parent


class StoredHistory(ListedHistory):
    """Events of earlier formats have no sequence number."""

    def last_sequence(self, flow):
        return max((data.get("sequence", 0) for data in self.records(flow)), default=0)


def unpack(site, name):
    """Gives the stored events."""
    if Path(name).name == "format_1_tables" and duckdb.__version__.startswith("1."):
        pytest.skip("Its database is in the file format of DuckDB 2.")
    shutil.copytree(HERE / name, site.root, dirs_exist_ok=True, copy_function=shutil.copy)
    for state in list(site.root.glob("workspaces/**/state")):
        state.rename(state.with_name(".state"))
    for packed in list(site.root.rglob("*.gz")):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    if (site.root / "archive").exists():
        (site.root / "tray").mkdir(exist_ok=True)  # Git keeps no empty folder.
    events = site.root / "events.json"
    return json.loads(events.read_text()) if events.exists() else []


def driven(site, events=()):
    direct = Direct(site)
    direct.history = StoredHistory()
    direct.history.events = [(None, f"ws/{event['flow']}", event["record"]) for event in events]
    return direct


def keep_only(site, flows):
    for module in site.workspace.glob("flow_modules/*.py"):
        if module.stem not in flows:
            module.unlink()


def sync(direct, *flows):
    """Tick until no flow has anything to launch."""
    flows = flows or sorted(module.stem for module in direct.site.workspace.glob("flow_modules/*.py"))
    for _ in range(12):
        if not [flow for flow in flows if direct.tick(flow)]:
            return
    raise AssertionError("the flows never came to rest")


def values(site, table):
    return [n for (n,) in site.sql(f"SELECT n FROM {table} ORDER BY n")]


def tables(site, columns="n"):
    """By name, the rows of every table that people see."""
    with duckdb.connect(site.workspace / "databases/db.duckdb") as database:
        names = [name for (name,) in database.execute("SHOW TABLES").fetchall()]
        return {
            name: database.execute(f"SELECT {columns} FROM {name} ORDER BY ALL").fetchall() for name in names
        }


def lose(direct, *what):
    site, state = direct.site, direct.site.root / "workspaces/.state"
    if "ledger" in what:
        for file in state.glob("ledger.sqlite*"):
            file.unlink()
    if "store" in what:
        shutil.rmtree(state / "store")
    if "history" in what:
        direct.history.events = []
    if "outputs" in what:
        shutil.rmtree(site.out, ignore_errors=True)
        shutil.rmtree(site.workspace / "databases", ignore_errors=True)
    if "state" in what:
        for folder in (state, site.workspace / ".state"):
            shutil.rmtree(folder)
