"""Many finished files, and many flows."""

import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import dagster as dg

from benchmarks.kit import Row, history, medians, timed
from data_engine_dagster import build_definitions
from tests.support.site import Site


def idle_tick(root: Path) -> Iterator[Row]:
    small, _, walk = _ticks(Site(root / "small"), 10_000)
    yield Row("Idle tick over 10,000 done files", small, walk, at_most=5)
    large, cold, walk = _ticks(Site(root / "large"), 100_000)
    yield Row("Idle tick over 100,000 done files", large, walk, at_most=5)
    yield Row("  against ten times the tick over 10,000", large, 10 * small, at_most=1.3)
    yield Row("  cold first tick, against the 60 s limit", cold, 60, at_most=1)


def definitions(root: Path) -> Iterator[Row]:
    scanned: list[str] = []
    sys.addaudithook(
        lambda event, args: scanned.append(str(args[0])) if event in ("os.scandir", "os.listdir") else None
    )
    edits = iter(range(1_000))

    def load(count: int) -> float:
        site, edit = Site(root / str(count)), next(edits)
        for number in range(count):  # new text each time, so that nothing is remembered
            site.flow(
                "inbox().read().expect(unique='n').write_parquet()", f"EDIT = {edit, number}", f"flow{number}"
            )
        scanned.clear()
        seconds = timed(lambda: dg.Definitions.validate_loadable(build_definitions(site.workspace)))()
        assert str(site.inbox) not in scanned
        return seconds

    many, few = medians(3, lambda: load(200), lambda: load(20))
    yield Row("Definitions of 200 flows, against ten times 20", many, 10 * few, at_most=1.3)


def _ticks(site: Site, count: int) -> tuple[float, float, float]:
    site.flow("inbox().read()")

    def walk() -> None:
        with os.scandir(site.inbox) as entries:
            for entry in entries:
                entry.stat()

    def tick() -> None:
        assert site.tick().skip_message.startswith(f"{count} seen, 0 due")

    with history(site):
        _finish_files(site, count)
        site.reload()
        cold = timed(tick)()
        warm, bare = medians(9, timed(tick), timed(walk))
    return warm, cold, bare


def _finish_files(site: Site, count: int) -> None:
    """One file is really run. The others get copies of its event, which saves twenty minutes."""

    def signature(file: Path) -> str:
        about = file.stat()
        return json.dumps([about.st_size, about.st_mtime_ns, about.st_ctime_ns])

    first = site.drop("first.csv")
    site.sync()
    with closing(sqlite3.connect(site.home / "history/runs/index.db")) as log, log:
        [(id_, event)] = log.execute(
            "SELECT id, event FROM event_logs WHERE dagster_event_type = 'ASSET_MATERIALIZATION'"
        )
        for number in range(1, count):
            file = site.inbox / f"{number}.csv"
            file.write_text("n\n1\n")
            (site.out / f"docs/{number}.parquet").touch()
            log.execute(
                "INSERT INTO event_logs (run_id, event, dagster_event_type, timestamp, step_key, asset_key, partition) "
                "SELECT run_id, ?, dagster_event_type, timestamp, step_key, asset_key, ? FROM event_logs WHERE id = ?",
                (
                    event.replace(signature(first), signature(file)).replace("first.", f"{number}."),
                    file.name,
                    id_,
                ),
            )
