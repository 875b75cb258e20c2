"""The `data-engine` command.

`commands.py` lists the commands, and `arguments.py` has what they share. `run --once` is `one_pass.py`, with
one `flow_pass.py` for each flow. `run` is `dagster dev` together with `waker.py`. Both execute their Dagster
runs in the child processes of `run_process.py`.
"""

import gc
import io
import sys


def main() -> None:
    # Redirected output has the system's code page on Windows, which lacks most of the world's letters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Importing Dagster makes many objects that are never freed, so the garbage collector should skip them.
    gc.disable()
    from data_engine_dagster.cli.commands import app
    from data_engine_dagster.cli.run_process import RunProcess

    gc.freeze()
    # Python spaces its full collections by how many objects it has, and no longer counts the frozen ones.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    gc.enable()
    RunProcess.may_fork = sys.platform == "linux"
    app()
