"""A tick and an edit in a flow with very many files that are done."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count as numbers
from pathlib import Path
from unittest.mock import patch

import dagster as dg

from benchmarks.kit import Row, history, medians, peak_megabytes, timed
from data_engine.model.facts import File, Told, new_id
from data_engine.runtime.looking import look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.syncing.sync import sync
from data_engine.storage.folders import LocalFolder
from data_engine_dagster.reporting import partitions
from tests.support.direct import Direct
from tests.support.site import Site

MOST_FILES = int(os.environ.get("FILES", "1000000"))


def ticks(root: Path) -> Iterator[Row]:
    idle = []
    for count in (MOST_FILES // 10, MOST_FILES):
        idle.append((yield from _ticks(Site(root / str(count)), count)))
    yield Row("The larger idle tick, against ten times the smaller", idle[1], 10 * idle[0], at_most=1.3)


def one_edit(root: Path) -> Iterator[Row]:
    sizes, edits = (MOST_FILES // 10, 100), numbers(2)
    flows = [table_of(Site(root / str(count)), count) for count in sizes]
    rounds = [[edit_in(direct, next(edits)) for direct in flows] for _ in range(9)]
    large, small = ([statistics.median(one) for one in zip(*times)] for times in zip(*rounds))  # noqa: B905
    yield Row(f"An edit in a table of {sizes[0]:,} files, against 100", large[0], small[0])
    yield Row("  the listings aside", large[1], small[1], at_most=1.5)


def table_of(site: Site, count: int) -> Direct:
    site.flow("inbox().read().write_table('db.duckdb', 'docs')")
    site.drop("first.csv")
    (direct := Direct(site)).sync()
    [first] = (opened := direct.open()).files().values()
    for _ in _copies(site, opened, first, count):
        pass
    name = first.successes[0].results[0].stored
    sync(opened, fresh={name: opened.store.frame(name)})
    direct.sync()
    return direct


def edit_in(direct: Direct, value: int) -> tuple[float, float]:
    """The seconds of the look, the run and the look after it: with their listings, and without."""
    listings, list_flow = [], look.list_flow

    def timed_listing(*arguments: object) -> object:
        start, listing = time.perf_counter(), list_flow(*arguments)
        listings.append(time.perf_counter() - start)
        return listing

    direct.site.drop(f"{value}.csv", -value)
    with patch.object(look, "list_flow", timed_listing):
        seconds = timed(direct.sync)()
    assert direct.site.sql(f"SELECT n FROM docs WHERE source_file = '{value}.csv'") == [(-value,)]
    direct.sync()  # That query may have ended the database's rest.
    return seconds, seconds - sum(listings)


def _ticks(site: Site, count: int) -> Generator[Row, None, float]:
    """Gives the seconds of an idle tick."""
    site.flow("inbox().read()")

    def walk() -> None:
        with os.scandir(site.inbox) as entries:
            for entry in entries:
                entry.stat()

    with history(site):
        _finish_files(site, count)
        first, _ = tick_in_a_new_process(site, count, due=0)
        _tick(site, count, due=0)
        idle, bare = medians(5, partial(_tick, site, count, due=0), timed(walk))
        yield Row(f"Idle tick over {count:,} done files", idle, bare, at_most=3)
        yield Row("  in a new process", tick_in_a_new_process(site, count, due=0)[0], bare, at_most=6)
        site.drop("new.csv", 2)
        found, bare = medians(3, partial(_tick, site, count + 1, due=1), timed(walk))
        yield Row("  a tick that finds a new file", found, bare, at_most=4)
    seconds, peak = tick_in_a_new_process(site, count + 1, due=1)
    yield Row("  the same in a new process", seconds, bare, at_most=6)
    yield Row("  its peak memory", peak, 1000, at_most=1, unit="MB")
    yield Row("  a look at every file, in a new process", first, bare)
    return idle


def _tick(site: Site, count: int, *, due: int) -> float:
    # The copied facts have no events, and ticks would spend their time adding those of 25,000 partitions.
    with patch.object(partitions, "MOST_PARTITIONS", 1):
        start = time.perf_counter()
        result = site.tick()
    assert result.cursor.startswith(f"{count} seen, {due} due")
    return time.perf_counter() - start


def tick_in_a_new_process(site: Site, count: int, *, due: int) -> tuple[float, float]:
    """The seconds from when the definitions are loaded, and the peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_first_tick, site.root, count, due).result()


def _first_tick(root: Path, count: int, due: int) -> tuple[float, float]:
    site = Site(root)
    with dg.DagsterInstance.from_config(str(site.home)) as site.instance:
        site.definitions.get_repository_def()
        return _tick(site, count, due=due), peak_megabytes()


def _finish_files(site: Site, count: int) -> None:
    """The copies get empty files as their outputs."""
    site.drop("first.csv")
    site.sync()
    opened, outputs = Direct(site).open(), LocalFolder(site.out / "docs")
    [first], [(path, receipt)] = opened.files().values(), opened.ledger.paths.receipts(opened.id).items()
    for files in _copies(site, opened, first, count):
        receipts = {}
        for file in files:
            (outputs.root / (name := file.key.replace(".csv", ".parquet"))).touch()
            of, signature = (
                replace(receipt.of, key=file.key, attempt=file.counted),
                outputs.signatures([name]),
            )
            copy = replace(receipt, of=of, name=name, signature=signature[name])
            receipts[path.replace(receipt.name, name)] = copy, ()
        opened.ledger.paths.set_receipts(opened.id, receipts, ())


def _copies(site: Site, opened: OpenFlow, first: File, count: int) -> Iterator[list[File]]:
    """One file has really run. The others get copies of its facts, each with a digest of its own."""
    text = (site.inbox / first.key).read_bytes()
    opened.ledger.let_go(opened.id)
    for start in range(1, count, 10_000):
        files = []
        for number in range(start, min(start + 10_000, count)):
            (site.inbox / (key := f"{number}.csv")).write_bytes(text)
            version = replace(first.version, id=new_id(), digest=new_id())
            success = replace(
                first.successes[0], id=new_id(), key=key, version=version.id, digest=version.digest
            )
            file = replace(first, id=new_id(), key=key, revision=opened.source.stat(key).revision)
            files.append(replace(file, version=version, successes=(success,), counted=success.id))
        opened.ledger.save(opened.id, [(None, file) for file in files])
        opened.ledger.set_told(opened.id, {one.key: Told(one.id, "done", one.counted) for one in files})
        yield files
