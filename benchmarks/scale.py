"""Many finished files, many flows, and many earlier runs."""

import multiprocessing
import os
import sys
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dagster as dg

from benchmarks.kit import Row, history, medians, timed
from data_engine.ledger.ledger import open_ledger
from data_engine.model.facts import Told, new_id
from data_engine.sources.local import LocalSource
from data_engine.storage.folders import LocalFolder
from data_engine_dagster import build_definitions
from data_engine_dagster.reporting import partitions
from tests.support.site import Site

MOST_FILES = int(os.environ.get("FILES", "1000000"))


def idle_tick(root: Path) -> Iterator[Row]:
    ticks = []
    for count in (MOST_FILES // 10, MOST_FILES):
        ticks.append((yield from _ticks(Site(root / str(count)), count)))
    yield Row("The larger idle tick, against ten times the smaller", ticks[1], 10 * ticks[0], at_most=1.3)


def long_history(root: Path) -> Iterator[Row]:
    measures = []
    for runs in (1_000, 1):
        site = Site(root / str(runs))
        site.flow("inbox().read().write_table('db.duckdb', 'rows')")
        with history(site):
            for number in range(runs):
                site.drop("edited.csv", number)
                site.sync()
        measures.append(partial(_tick_in_a_new_process, site, 1, due=0))
    yield Row("A new process's tick after 1,000 runs, against after one", *medians(5, *measures), at_most=1.3)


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


def _ticks(site: Site, count: int) -> Generator[Row, None, float]:
    """Gives the seconds of an idle tick."""
    site.flow("inbox().read()")

    def walk() -> None:
        with os.scandir(site.inbox) as entries:
            for entry in entries:
                entry.stat()

    with history(site):
        _finish_files(site, count)
        _tick(site, count, due=0)
        _tick(site, count, due=0)  # The second whole look stores the digest.
        idle, bare = medians(5, partial(_tick, site, count, due=0), timed(walk))
        yield Row(f"Idle tick over {count:,} done files", idle, bare, at_most=3)
        yield Row("  in a new process", _tick_in_a_new_process(site, count, due=0), bare, at_most=6)
        site.drop("new.csv")
        yield Row("  a tick that finds a new file", _tick(site, count + 1, due=1), bare, at_most=4)
    yield Row("  the same in a new process", _tick_in_a_new_process(site, count + 1, due=1), bare, at_most=6)
    return idle


def _tick(site: Site, count: int, *, due: int) -> float:
    # The copied facts have no events, and ticks would spend their time adding those of 25,000 partitions.
    with patch.object(partitions, "MOST_PARTITIONS", 1):
        start = time.perf_counter()
        result = site.tick()
    assert result.cursor.startswith(f"{count} seen, {due} due")
    return time.perf_counter() - start


def _tick_in_a_new_process(site: Site, count: int, *, due: int) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_first_tick, site.root, count, due).result()


def _first_tick(root: Path, count: int, due: int) -> float:
    site = Site(root)
    with dg.DagsterInstance.from_config(str(site.home)) as site.instance:
        site.definitions.get_repository_def()
        return _tick(site, count, due=due)


def _finish_files(site: Site, count: int) -> None:
    """One file is really run. The others get copies of its facts, and empty files as their outputs."""
    text = site.drop("first.csv").read_bytes()
    site.sync()
    ledger, source = open_ledger(site.workspace.parent / ".state"), LocalSource(site.inbox)
    outputs = LocalFolder(site.out / "docs")
    [first] = ledger.files(flow := "ws/docs").values()
    [(path, receipt)] = ledger.paths.receipts(flow).items()
    for start in range(1, count, 10_000):
        edits, receipts = [], {}
        for number in range(start, min(start + 10_000, count)):
            key, name = f"{number}.csv", f"{number}.parquet"
            (site.inbox / key).write_bytes(text)
            (site.out / "docs" / name).touch()
            version = replace(first.version, id=new_id())
            success = replace(first.successes[0], id=new_id(), key=key, version=version.id)
            listed = source.stat(key)
            file = replace(first, id=new_id(), key=key, revision=listed.revision, version=version)
            edits.append((None, replace(file, successes=(success,), counted=success.id)))
            of, signature = replace(receipt.of, key=key, attempt=success.id), outputs.signatures([name])[name]
            receipts[path.replace(receipt.name, name)] = (
                replace(receipt, of=of, name=name, signature=signature),
                (),
            )
        ledger.save(flow, edits)
        ledger.paths.set_receipts(flow, receipts, ())
        ledger.set_told(flow, {new.key: Told(new.id, "done", new.counted) for _, new in edits})
