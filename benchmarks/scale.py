"""Many finished files, and many flows."""

import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import dagster as dg

from benchmarks.kit import Row, history, medians, timed
from data_engine.destinations.parquet.local_folder import LocalFolder
from data_engine.ledger.ledger import open_ledger
from data_engine.sources.local import LocalSource
from data_engine_dagster import build_definitions
from data_engine_dagster.reporting import partitions
from tests.support.site import Site

MOST_FILES = int(os.environ.get("FILES", "1000000"))


def idle_tick(root: Path) -> Iterator[Row]:
    ticks = []
    for count in (MOST_FILES // 10, MOST_FILES):
        whole, warm, cold, walk = _ticks(Site(root / str(count)), count)
        ticks.append(warm)
        yield Row(f"Idle tick over {count:,} done files", warm, walk, at_most=3)
        yield Row("  the first tick of a new process", cold, walk, at_most=6)
        yield Row("  a whole look, as after a change", whole, walk)
    yield Row("The larger tick, against ten times the smaller", ticks[1], 10 * ticks[0], at_most=1.3)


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


def _ticks(site: Site, count: int) -> tuple[float, float, float, float]:
    site.flow("inbox().read()")

    def walk() -> None:
        with os.scandir(site.inbox) as entries:
            for entry in entries:
                entry.stat()

    def tick() -> None:
        assert site.tick().skip_message.startswith(f"{count} seen, 0 due")

    with history(site):
        _finish_files(site, count)
        partitions.MOST_PARTITIONS = 1  # The copies have no events, which ticks would otherwise add.
        tick()
        whole = timed(tick)()
        warm, bare = medians(5, timed(tick), timed(walk))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return whole, warm, fresh.submit(_first_tick, site.root).result(), bare


def _first_tick(root: Path) -> float:
    site = Site(root)
    with dg.DagsterInstance.from_config(str(site.home)) as site.instance:
        site.definitions.get_repository_def()
        return timed(site.tick)()


def _finish_files(site: Site, count: int) -> None:
    """One file is really run. The others get copies of its record, and empty files as their outputs."""
    text = site.drop("first.csv").read_bytes()
    site.sync()
    ledger, source = open_ledger(site.workspace.parent), LocalSource(site.inbox)
    outputs = LocalFolder(site.out / "docs")
    [flow] = ledger.flows()
    [first] = ledger.records(flow).values()
    for start in range(1, count, 10_000):
        records = []
        for number in range(start, min(start + 10_000, count)):
            key, name = f"{number}.csv", f"{number}.parquet"
            (site.inbox / key).write_bytes(text)
            (site.out / "docs" / name).touch()
            receipt = replace(
                first.outputs[0], key=key, name=name, signature=outputs.signatures([name])[name]
            )
            record = first.seeing(source.stat(key), first.digest)
            records.append(replace(record, key=key, at=first.at - 1, outputs=(receipt,)))
        ledger.save(flow, records, report=False)
