"""Data Engine workspaces as Dagster definitions.

Each flow becomes one multi-asset, one job and one sensor, and each of its source files becomes a partition.
Each of its outputs becomes one asset with no partitions.
The ledger in `data_engine` decides what runs. This package launches that work as Dagster runs, and reports
the ledger's facts as Dagster events.

Building the definitions:
    factory.py      `build_definitions`, which assembles everything below. Start here.
    component.py    The same as a Dagster Component. `scaffolder.py` writes its first files.
    definitions.py  The same as a module, for `dagster dev -m`.
    project.py      The flows that were found, their asset keys, and which depends on which.
    translator.py   The hook that decides each asset's key, group and description.
    outputs.py      Which of a flow's assets its op makes, and which are whole outputs.
    assets.py       A flow's assets and checks. `jobs.py` has its job.
    deciding.py     The job that approves or rejects held changes.
    naming.py       Turns the names of flows and files into names that Dagster accepts.

Launching runs:
    sensors.py      Each tick looks at a flow, and requests runs for the files that are due.
    schedules.py    Launches scheduled flows. `cron.py` writes their cron lines.
    looker.py       The look that sensors, schedules and the command line share.
    alerts.py       The sensor that sends alerts about modules that do not load.
    cli/            The `data-engine` command.

Executing and reporting:
    runs/           A run's config, the body of its op, and finding out which runs are alive.
    io_managers/    Parquet files and DuckDB tables, for flows and for ordinary assets.
    reporting/      Partitions, events, metadata and checks.
    history.py      What `data_engine` reads back from Dagster, such as wipes and cancellations.

Only `internals.py`, and the faster SQLite event log in `storage.py`, call Dagster's private API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from data_engine_dagster.component import DataEngineComponent
    from data_engine_dagster.factory import build_definitions
    from data_engine_dagster.io_managers.database import DatabaseIOManager
    from data_engine_dagster.io_managers.mirror import MirrorIOManager
    from data_engine_dagster.translator import DataEngineAssetData, DataEngineTranslator

__all__ = [
    "DataEngineAssetData",
    "DataEngineComponent",
    "DataEngineTranslator",
    "DatabaseIOManager",
    "MirrorIOManager",
    "build_definitions",
]

# These are imported when first used. The daemon and the web server import this package only for its storage,
# and would otherwise load Polars, DuckDB and PyArrow for nothing.
_MODULES = {
    "DataEngineAssetData": "translator",
    "DataEngineComponent": "component",
    "DataEngineTranslator": "translator",
    "DatabaseIOManager": "io_managers.database",
    "MirrorIOManager": "io_managers.mirror",
    "build_definitions": "factory",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
