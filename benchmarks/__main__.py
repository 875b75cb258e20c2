import argparse
import os
import platform
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import (
    failures,
    inside_a_run,
    into_a_table,
    keyed_update,
    large_file,
    many_files,
    only_what_changed,
    scale,
    under_the_daemon,
    versions,
)

CASES = {
    "table": into_a_table.against_dlt,
    "declared-table": partial(into_a_table.against_dlt, is_declared=True),
    "burst": under_the_daemon.burst,
    "latency": under_the_daemon.latency,
    "bad-files": failures.bad_files,
    "workbooks": inside_a_run.workbooks,
    "small-files": inside_a_run.small_files,
    "by-hand": inside_a_run.by_hand,
    "sink": inside_a_run.sink,
    "memory": inside_a_run.memory,
    "large-file": large_file.large_file,
    "tick": many_files.ticks,
    "edit": many_files.one_edit,
    "history": scale.long_history,
    "versions": versions.one_files_history,
    "definitions": scale.definitions,
    "cache": only_what_changed.cache,
    "key": keyed_update.keyed_update,
    "incremental": only_what_changed.incremental,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; the default is all")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            for row in CASES[name](Path(folder).resolve()):
                print(row, flush=True)


if __name__ == "__main__":
    main()
