"""Peak memory while one large CSV file, with bad rows, loads and is then edited."""

import gzip
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.kit import Row
from tests.support.direct import Direct
from tests.support.postgres import running_postgres
from tests.support.site import Site

MEGABYTES = int(os.environ.get("LARGE_MB", "5000"))
KINDS = os.environ.get("LARGE_KINDS", "parquet gzip duckdb postgres").split()
ROWS_AT_ONCE = 100_000
"""One row in each such block is bad."""

READ = """read(lazy=True, max_rejects="1%", columns={"id": pl.Int64, "account": pl.String, "day": pl.Date,
    "amount": pl.Float64, "reference": pl.String, "note": pl.String})
    .step(lambda context: context.current.with_columns(cents=pl.col("amount") * 100))"""


def large_file(folder: Path) -> Iterator[Row]:
    """Each figure is of a new process that looks, runs and looks again, with no Dagster run."""
    blocks = _write(source := folder / "large.csv")
    for kind in KINDS:
        with ExitStack() as servers:
            write = "write_table('db.duckdb', 't')" if kind == "duckdb" else "write_parquet()"
            if kind == "postgres":
                server = servers.enter_context(running_postgres())
                write = f"write_table({server.url(server.new_database())!r}, 't')"
            site = Site(folder / kind)
            servers.callback(shutil.rmtree, site.root)
            site.flow(f"inbox().{READ}.{write}")
            file = site.inbox / ("large.csv.gz" if kind == "gzip" else "large.csv")
            opener = partial(gzip.open, compresslevel=1) if kind == "gzip" else open
            with source.open("rb") as plain, opener(file, "wb") as copy:
                shutil.copyfileobj(plain, copy)
            for added, what in enumerate(("loads", "is edited")):
                started = time.perf_counter()
                rows, rejects, peak = _run(site)
                assert (rows, rejects) == (blocks * (ROWS_AT_ONCE - 1) + added, blocks)
                case = (
                    f"{kind}: {MEGABYTES:,} MB {what} in {time.perf_counter() - started:.0f} s, peak memory"
                )
                yield Row(case, peak / 1e6, 1000, at_most=1, unit="MB")
                with opener(file, "ab") as copy:
                    copy.write(b"-1,A1,2026-01-01,1.5,R1,Added later\n")


def _write(path: Path) -> int:
    """Gives the number of blocks."""
    blocks = 0
    with path.open("wb") as file:
        while path.stat().st_size < MEGABYTES * 1e6:
            number = pl.int_range(blocks * ROWS_AT_ONCE, (blocks + 1) * ROWS_AT_ONCE)
            amount = (number.hash(1) % 100_000 / 100).cast(pl.String)
            pl.select(
                id=number,
                account=pl.format("A{}", number % 5000),
                day=(number // 30_000 + 18_000).cast(pl.Date),
                amount=pl.when(number % ROWS_AT_ONCE == 77).then(pl.lit("n/a")).otherwise(amount),
                reference=pl.format("R{}", number.hash(2)),
                note=pl.format(
                    "Payment {} for the order of customer {}", number % 977, number.hash(3) % 99_991
                ),
            ).write_csv(file, include_header=not blocks)
            blocks += 1
    return blocks


def _run(site: Site) -> list[int]:
    command = [sys.executable, "-m", "benchmarks.large_file", str(site.root)]
    return [int(word) for word in subprocess.check_output(command, text=True).split()]


def _sync_and_report(site: Site) -> None:
    """Print the rows in the output, the rejects, and this process's peak memory in bytes."""
    import resource

    (direct := Direct(site)).sync()
    opened = direct.open()
    [output] = opened.flow.targets.values()
    rows = sum(one.rows for one in opened.destination(output).receipts(output).values() if one.is_intact)
    assert rows == site.load().output().select(pl.len()).collect().item(), direct.reasons()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(rows, site.load().output("rejects").collect().height, peak)


if __name__ == "__main__":
    _sync_and_report(Site(Path(sys.argv[1])))
