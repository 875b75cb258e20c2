"""One new extract into a keyed table, against loading that table's history."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from benchmarks.kit import Row, medians, timed
from tests.support.direct import Direct
from tests.support.postgres import running_postgres
from tests.support.site import Site

SIZES = [int(rows) for rows in os.environ.get("KEY_ROWS", "500000 5000000").split()]
KINDS = os.environ.get("KEY_KINDS", "duckdb postgres delta").split()
ROWS_IN_A_FILE, UPDATED = 50_000, 5_000


def keyed_update(folder: Path) -> Iterator[Row]:
    """Each time is of a look, the run, and the look after it, with no Dagster."""
    with ExitStack() as servers:
        server = servers.enter_context(running_postgres()) if "postgres" in KINDS else None
        for kind in KINDS:
            updates = []
            for rows in SIZES:
                database = server.url(server.new_database()) if kind == "postgres" else "db.duckdb"
                write = (
                    "write_delta('t', key='id')"
                    if kind == "delta"
                    else f"write_table({database!r}, 't', key='id')"
                )
                history, update = _measure(Site(folder / f"{kind}{rows}"), write, rows)
                updates.append(update)
                yield Row(
                    f"{kind}: {UPDATED:,} keys into {rows:,} rows, against loading all", update, history
                )
            yield Row(
                f"{kind}: that update at {SIZES[-1]:,} rows, against {SIZES[0]:,}", updates[-1], updates[0]
            )


def _measure(site: Site, write: str, rows: int) -> tuple[float, float]:
    site.flow(f"inbox().step(lambda context: pl.read_parquet(context.source.path)).{write}")
    for start in range(0, rows, ROWS_IN_A_FILE):
        _extract(start, ROWS_IN_A_FILE).write_parquet(site.inbox / f"history {start}.parquet")
    direct, rounds = Direct(site), iter(range(1, 100))
    history = timed(direct.sync)()

    def update() -> float:
        # As a bank's extract does, it repeats the latest rows and adds as many again.
        start = rows + (next(rounds) - 2) * UPDATED // 2
        _extract(start, UPDATED).write_parquet(site.inbox / f"update {time.time_ns()}.parquet")
        return timed(direct.sync)()

    [seconds] = medians(5, update)
    opened = direct.open()
    [table] = opened.flow.targets.values()
    receipts = opened.destination(table).receipts(table).values()
    assert sum(one.rows for one in receipts if one.is_intact) == rows + 5 * UPDATED // 2
    return history, seconds


def _extract(start: int, rows: int) -> pl.DataFrame:
    number = pl.int_range(start, start + rows)
    return pl.select(
        id=number,
        account=pl.format("A{}", number % 5000),
        amount=number % 977 / 10,
        day=(number // 3000).cast(pl.Date),
    )
