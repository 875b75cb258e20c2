"""CSV files into one DuckDB table, beside dlt. Each side is timed as a whole process."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import duckdb
import polars as pl

from benchmarks.kit import Row
from tests.support.site import DATA_ENGINE, Site, instance_config

FILES, ROWS = int(os.environ.get("FILES", "2000")), 500
COLUMNS = "columns=dict(id=pl.Int64, code=pl.String, region=pl.String, amount=pl.Float64, day=pl.Date, paid=pl.Boolean)"
DLT = [sys.executable, str(Path(__file__).with_name("dlt_load.py"))]


def against_dlt(root: Path, *, is_declared: bool = False) -> Iterator[Row]:
    site = Site(root)
    site.flow(
        f"inbox(max_parallel=2).read({COLUMNS if is_declared else ''}).write_table('db.duckdb', 'rows')"
    )
    ours, theirs = site.workspace / "databases/db.duckdb", root / "dlt/theirs.duckdb"
    commands = [[*DATA_ENGINE, "run", "--once"], DLT]
    times: dict[str, list[list[float]]] = defaultdict(list)
    for _ in range(5):
        for folder in (ours.parent, theirs.parent, site.home, *root.rglob(".state")):
            shutil.rmtree(folder, ignore_errors=True)
        theirs.parent.mkdir()
        for number in range(FILES):
            _write(site, number, paid=False)
        # Each side makes its own state in its first load, which for ours includes Dagster's history.
        site.home.mkdir()
        (site.home / "dagster.yaml").write_text(instance_config(site.home))
        times["first"].append([_run(site, command) for command in commands])
        assert site.sql("SELECT count(*) FROM rows") == [(FILES * ROWS,)]
        times["idle"].append([_run(site, command) for command in commands])
        _write(site, 0, paid=True)
        times["edit"].append([_run(site, command) for command in commands])
        assert site.sql("SELECT count(*), count_if(paid) FROM rows") == [(FILES * ROWS, ROWS)]
        with duckdb.connect(theirs) as connection:  # dlt appends the edited file's rows to its old ones.
            assert connection.sql("SELECT count(*) FROM data.rows").fetchall() == [((FILES + 1) * ROWS,)]
    for case, name, target in (
        ("first", f"First load of {FILES:,} files of {ROWS} rows, against dlt", 1.1 if is_declared else 1.5),
        ("idle", "Nothing changed", 1.0),
        ("edit", "One file edited", 1.2),
    ):
        yield Row(name, *map(statistics.median, zip(*times[case], strict=True)), at_most=target)


def _write(site: Site, number: int, *, paid: bool) -> None:
    ids = pl.int_range(number * ROWS, (number + 1) * ROWS)
    pl.select(
        id=ids,
        code=pl.format("C{}", ids),
        region=pl.format("Region {}", ids % 7),
        amount=ids * 137 / 100,
        day=pl.lit(date(2026, 1, 1)) + pl.duration(days=ids % 365),
        paid=paid,
    ).write_csv(site.inbox / f"{number:05}.csv")


def _run(site: Site, command: list[str]) -> float:
    environment = site.environment | {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": "dlt/data"}
    os.sync()  # Otherwise the first side to flush would also pay for the files that were just written.
    start = time.time()
    subprocess.run(command, cwd=site.root, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.time() - start
