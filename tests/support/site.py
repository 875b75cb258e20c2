"""A scratch project, driven as a user or Dagster's daemon would drive it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from urllib.parse import unquote

import dagster as dg
import duckdb
import polars as pl

from data_engine import load_flow
from data_engine.store.store import area_of
from data_engine_dagster import build_definitions

REPO = Path(__file__).parents[2]
DATA_ENGINE = [sys.executable, "-c", "from data_engine_dagster.cli import main; main()"]
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}

PRELUDE = """\
import os, time
from pathlib import Path

import duckdb
import polars as pl

from data_engine import Flow, helpers

PROJECT = Path(__file__).parents[3]


def note(text):
    with open(PROJECT / "calls.log", "a", encoding="utf-8") as log:
        log.write(f"{text}\\n")


def read(context):
    note(context.source.relative_path.as_posix())
    return helpers.read_file(context.source.path)


def inbox(**options):
    watch = {"mode": "poll", "source": "../../inbox", "interval": "1s", "settle": 0} | options
    if watch["mode"] != "poll" and "interval" not in options:
        del watch["interval"]
    return Flow(group="Docs").watch(**watch).mirror(root=f"../../out/{Path(__file__).stem}")


"""


def instance_config(home):
    """A `dagster.yaml` with the storage that the starter names."""
    storage = {
        "module": "data_engine_dagster.storage",
        "class": "SqliteStorage",
        "config": {"base_dir": str(home)},
    }
    return json.dumps({"storage": {"custom": storage}, "telemetry": {"enabled": False}})


def eventually(condition, timeout=240):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.1)
    return result


class Site:
    def __init__(self, root):
        self.root = root
        self.workspace = root / "workspaces" / "ws"
        self.inbox = root / "inbox"
        self.out = root / "out"
        self.home = root / "home"
        self.instance = None
        self._definitions = None
        (self.workspace / "flow_modules").mkdir(parents=True, exist_ok=True)
        self.inbox.mkdir(exist_ok=True)

    # Files

    def write(self, name, text):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def flow(self, chain, code="", name="docs", workspace="ws"):
        """A flow module whose `build()` returns `chain`. It may use what `PRELUDE` defines."""
        module = f"{PRELUDE}{textwrap.dedent(code)}\n\ndef build():\n    return ({chain})\n"
        return self.write(f"../{workspace}/flow_modules/{name}.py", module).resolve()

    def drop(self, name, *values, **columns):
        """A workbook or CSV file in the inbox, by default with one column, `n`."""
        path = self.inbox / name
        path.parent.mkdir(parents=True, exist_ok=True)
        frame = pl.DataFrame(columns or {"n": list(values) or [1]})
        with path.open("wb") as file:
            frame.write_csv(file) if path.suffix == ".csv" else frame.write_excel(file)
        return path

    def deliver(self, name, *values, **columns):
        """Like `drop`, but the file appears whole. A live sensor could see one that is still empty."""
        path = self.inbox / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return self.drop(f"../draft{path.suffix}", *values, **columns).replace(path)

    def calls_so_far(self):
        """What steps have noted since `calls`. Unlike that, it is safe while they are running."""
        log = self.root / "calls.log"
        return sorted(log.read_text(encoding="utf-8").splitlines() if log.exists() else [])

    def calls(self):
        """What steps have noted since the last look."""
        lines = self.calls_so_far()
        (self.root / "calls.log").unlink(missing_ok=True)
        return lines

    def outputs(self, flow="docs"):
        """Every file in a flow's mirror, with the column `n` of those that are Parquet."""
        root = self.out / flow
        return {
            path.relative_to(root).as_posix(): (
                pl.read_parquet(path.read_bytes())["n"].to_list() if path.suffix == ".parquet" else None
            )
            for path in root.rglob("*")
            if path.is_file()
        }

    def stored(self, column, flow="docs"):
        """One column of each of a flow's results in the store, sorted."""
        results = self.root.glob(f"workspaces/.state/store/objects/{area_of(f'ws/{flow}')}/*.parquet")
        return sorted(pl.read_parquet(path.read_bytes())[column].to_list() for path in results)

    def sql(self, query, database="db.duckdb"):
        with duckdb.connect(self.workspace / "databases" / database) as connection:
            return connection.execute(query).fetchall()

    def load(self, name="docs"):
        return load_flow(name, data_root=self.workspace)

    # Dagster, in this process

    @property
    def definitions(self):
        """Loaded once, like a code server's, however the modules are edited afterwards."""
        self._definitions = self._definitions or build_definitions(self.root / "workspaces")
        return self._definitions

    def reload(self):
        self._definitions = None

    def tick(self, flow="docs"):
        sensor = self.definitions.resolve_sensor_def(f"ws__{flow}_sensor")
        with dg.build_sensor_context(instance=self.instance, definitions=self.definitions) as context:
            return sensor.evaluate_tick(context)

    def schedule_tick(self, flow="docs"):
        schedule = self.definitions.resolve_schedule_def(f"ws__{flow}_schedule")
        repository = self.definitions.get_repository_def()
        with dg.build_schedule_context(instance=self.instance, repository_def=repository) as context:
            return schedule.evaluate_tick(context)

    def launch(self, flow="docs", request=None, config=None, **options):
        run_config = dict(request.run_config) if request else {}
        if config:
            run_config = {"ops": {f"run_ws__{flow}": {"config": config}}}
        return self.definitions.resolve_job_def(f"ws__{flow}").execute_in_process(
            run_config=run_config | QUIET,
            instance=self.instance,
            raise_on_error=False,
            **({"tags": dict(request.tags)} if request else {}) | options,
        )

    def sync(self, *flows):
        """Tick and run until no sensor has anything to launch. Gives the runs."""
        results = []
        for _ in range(12):
            launched = len(results)
            for flow in flows or ["docs"]:
                results += [self.launch(flow, request) for request in self.tick(flow).run_requests]
            if len(results) == launched:
                return results
        raise AssertionError("the sensors never came to rest")

    def partitions(self, flow="docs"):
        return sorted(self.instance.get_dynamic_partitions(f"ws__{flow}"))

    def partitions_as_files(self, flow="docs"):
        return {unquote(key) for key in self.partitions(flow)}

    def colours(self, flow="docs"):
        """Each partition as the UI counts it."""
        asset = self.definitions.resolve_assets_def(["ws", flow])
        found = self.instance.get_status_by_partition(
            dg.AssetKey(["ws", flow]), self.partitions(flow), asset.partitions_def
        )
        return {key: status and status.value for key, status in found.items()}

    def metadata(self, *key, partition=None):
        wanted = dg.AssetRecordsFilter(dg.AssetKey(["ws", *key]), asset_partitions=partition and [partition])
        [record] = self.instance.fetch_materializations(wanted, limit=1).records
        return {name: entry.value for name, entry in record.asset_materialization.metadata.items()}

    # The command line

    @property
    def environment(self):
        return os.environ | ({"DAGSTER_HOME": str(self.home)} if self.home else {})

    def start(self, *arguments):
        return subprocess.Popen(
            [*DATA_ENGINE, *arguments],
            cwd=self.root,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def cli(self, *arguments):
        """Run a command in a process of its own."""
        process = self.start(*arguments)
        output = process.communicate(timeout=240)[0]
        return subprocess.CompletedProcess(arguments, process.returncode, output)

    def command(self, *arguments):
        """Run a command in this process, which is quicker."""
        from typer.testing import CliRunner

        from data_engine_dagster.cli.commands import app

        return CliRunner().invoke(app, list(arguments), catch_exceptions=False)

    def status(self, flow="docs"):
        return {row["file"]: row for row in json.loads(self.command("status", flow, "--json").stdout)}

    def states(self, flow="docs"):
        return {file: row["state"] for file, row in self.status(flow).items()}


def snapshot(root):
    """Every file and folder under `root`, byte for byte, less the two that SQLite makes even to read."""
    paths = (path for path in root.rglob("*") if not path.name.endswith(("sqlite-wal", "sqlite-shm")))
    return {path: path.is_file() and path.read_bytes() for path in paths}


def copy_starter(root):
    """The repository's own project, as a fresh clone has it."""
    made_by_runs = shutil.ignore_patterns(".state", "databases", "Output", "__pycache__")
    for folder in ("workspaces", "example_data"):
        shutil.copytree(REPO / folder, root / folder, ignore=made_by_runs, dirs_exist_ok=True)
    shutil.copy(REPO / "dagster.yaml", root)
    return root
