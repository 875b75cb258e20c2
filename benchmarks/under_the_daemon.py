"""From a drop to its outputs under a real `dagster dev`, beside textbook Dagster."""

import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.kit import READ_EXCEL, Row, fill
from tests.support.dev import DataEngineRun, Dev
from tests.support.site import REPO, Site, eventually

TICK = 5
"""The daemon looks at sensors this often, whatever their interval."""


def burst(root: Path) -> Iterator[Row]:
    with _textbook(root / "textbook") as (site, dev):
        [baseline] = _drops(site, dev, 50, [TICK / 2])
    with _ours(root / "ours") as (site, dev):
        ours = statistics.median(_drops(site, dev, 50, [TICK / 2] * 3))
    yield Row("50 x 5,000 rows dropped at once, to their outputs", ours, baseline)


def latency(root: Path) -> Iterator[Row]:
    evenly = [(number + 0.5) * TICK / 7 for number in range(7)]
    results = []
    for project in (_ours(root / "run", DataEngineRun), _ours(root / "dev"), _textbook(root / "textbook")):
        with project as (site, dev):
            results.append(statistics.median(_drops(site, dev, 1, evenly)))
    warm, by_sensor, textbook = results
    yield Row("One dropped file to its output, under data-engine run", warm, textbook, at_most=0.1)
    yield Row("  under dagster dev", by_sensor, textbook)


def _drops(site: Site, dev: Dev, count: int, delays: Sequence[float]) -> list[float]:
    """Each drop comes a set time after a tick, so that luck plays no part."""
    seconds = []
    for number, delay in enumerate(delays):
        files = fill(site.root / "staging", count, 5_000)
        eventually(lambda: time.sleep(1) or dev.is_idle(), 600)
        ticks = eventually(lambda: dev.ticks("ws__docs_sensor"))
        time.sleep(TICK + (ticks[0]["timestamp"] + delay - time.time()) % TICK)
        start = time.perf_counter()
        for file in files:
            file.rename(site.inbox / f"{number}_{file.name}")
        while len(list(site.out.glob(f"docs/{number}_*.parquet"))) < count:
            assert time.perf_counter() < start + 900, "The outputs never came."
            time.sleep(0.02)
        seconds.append(time.perf_counter() - start)
    eventually(dev.is_idle)
    assert len(dev.runs()) >= len(delays), "Each drop must be a run that the UI shows."
    return seconds


@contextmanager
def _ours(root: Path, server: type[Dev] = Dev) -> Iterator[tuple[Site, Dev]]:
    site = Site(root)
    site.flow(f"inbox(max_parallel=2).{READ_EXCEL}.write_parquet()")
    shutil.copy(REPO / "dagster.yaml", root)
    with server(root) as dev:
        yield site, dev


@contextmanager
def _textbook(root: Path) -> Iterator[tuple[Site, Dev]]:
    site = Site(root)
    (root / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    with Dev(root, ["-f", str(Path(__file__).with_name("textbook.py"))]) as dev:
        yield site, dev
