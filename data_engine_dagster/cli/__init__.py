"""The `data-engine` command."""

import gc
import sys


def main() -> None:
    # Importing Dagster makes a million objects that all live for good, so collecting among them is wasted.
    gc.disable()
    from data_engine_dagster.cli.commands import app
    from data_engine_dagster.cli.run_process import RunProcess

    gc.freeze()
    gc.enable()
    RunProcess.may_fork = sys.platform == "linux"
    app()
