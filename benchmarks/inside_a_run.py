"""What a run costs beyond the work itself."""

import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dagster as dg
import polars as pl

from benchmarks.kit import READ_EXCEL, Row, fill, history, medians, peak_megabytes, timed
from tests.support.site import QUIET, Site

WRITE_BY_HAND = """
def write(context):
    context.current.write_parquet(path := context.mirror.with_suffix(".parquet"))
    return path
"""


def workbooks(root: Path) -> Iterator[Row]:
    site = Site(root)
    files = fill(site.inbox, 200, 5_000)
    site.flow(f"inbox(max_parallel=2).{READ_EXCEL}.write_parquet()")
    site.flow("inbox(max_parallel=2).read().write_parquet()", name="careful")

    bare_loop = partial(_bare_loop, site, files)
    loop, once, run, careful = medians(
        5,
        partial(_afresh, site, lambda: list(bare_loop())),
        partial(_afresh, site, site.load().run_once),
        partial(_run, site),
        partial(_run, site, "careful"),
    )
    yield Row("200 x 5,000 rows inside a run", run, loop, at_most=1.3)
    yield Row("  ours with .read() for pl.read_excel", careful, loop, at_most=1.6)
    yield Row("200 x 5,000 rows through run_once()", once, loop)


def small_files(root: Path) -> Iterator[Row]:
    site = Site(root)
    files = fill(site.inbox, 1_000, 100)
    site.flow(f"inbox(max_parallel=2).{READ_EXCEL}.write_parquet()")
    bare_loop = partial(_bare_loop, site, files)
    loop, run = medians(
        5,
        partial(_afresh, site, lambda: list(bare_loop())),
        partial(_run, site),
    )
    yield Row("1,000 x 100 rows inside a run", run, loop, at_most=2.2)


def by_hand(root: Path) -> Iterator[Row]:
    site = Site(root)
    files = fill(site.inbox, 200, 5_000)
    site.flow(f"inbox(max_parallel=2).{READ_EXCEL}.step(write)", WRITE_BY_HAND)
    loop, once = medians(
        5,
        partial(_afresh, site, lambda: list(_bare_loop(site, files))),
        partial(_afresh, site, site.load().run_once),
    )
    yield Row("200 x 5,000 rows written by a step, through run_once()", once, loop, at_most=1.25)


def sink(root: Path) -> Iterator[Row]:
    site = Site(root)
    for number in range(1_000):
        site.drop(f"{number}.csv", n=range(number, number + 500))
    for name, last in (("with", ".sink(lambda context: None)"), ("without", "")):
        site.flow(f"inbox().read().write_table('db.duckdb', 'rows'){last}", name=name)
    runs = (partial(_afresh, site, site.load(name).run_once) for name in ("with", "without"))
    yield Row("1,000 files with a sink that does nothing, against none", *medians(5, *runs), at_most=1.2)


def memory(root: Path) -> Iterator[Row]:
    loading, summing, taking = [], [], []
    for count in (2_000, 200):
        site = Site(root / str(count))
        fill(site.inbox, count, 5_000)
        site.flow("inbox(max_parallel=2).read().write_parquet()")
        total = "step(lambda context: context.current.group_by('region').agg(pl.sum('amount')))"
        start = "Flow(group='Docs').mirror(root='../../out/totals')"
        site.flow(f"{start}.load('docs').{total}.write_parquet()", name="totals")
        jobs = [
            (_peak_of_a_run, site.root, "docs"),
            (_peak_of_a_run, site.root, "totals"),
            (_peak_of_an_asset, site.root),
        ]
        for peaks, job in zip((loading, summing, taking), jobs, strict=True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peaks.append(fresh.submit(*job).result())
        assert len(pl.read_parquet(site.out / "totals/totals.parquet")) == 7
    yield Row("Peak memory, 2,000 files against 200", *loading, at_most=1.3, unit="MB")
    yield Row("  of a group_by in a flow that loads them", *summing, at_most=1.3, unit="MB")
    yield Row("  of the same in an asset, through the IO manager", *taking, at_most=1.3, unit="MB")


def _peak_of_an_asset(root: Path) -> float:
    @dg.asset(ins={"docs": dg.AssetIn(["ws", "docs", "all"])})
    def regions(docs: pl.LazyFrame) -> int:
        return docs.group_by("region").agg(pl.sum("amount")).collect(engine="streaming").height

    with history(site := Site(root)) as instance:
        definitions = dg.Definitions.merge(site.definitions, dg.Definitions(assets=[regions]))
        job = definitions.resolve_implicit_global_asset_job_def()
        result = job.execute_in_process(QUIET, instance=instance, asset_selection=[regions.key])
    assert result.output_for_node("regions") == 7
    return peak_megabytes()


def _peak_of_a_run(root: Path, flow: str) -> float:
    with history(site := Site(root)):
        assert site.launch(flow).success
    return peak_megabytes()


def _run(site: Site, flow: str = "docs") -> float:
    _start_afresh(site)
    with history(site) as instance:
        seconds = _seconds(instance, site.launch(flow))
    assert len(list((site.out / flow).iterdir())) == len(list(site.inbox.iterdir()))
    return seconds


def _bare_loop(site: Site, files: list[Path]) -> Iterator[Path]:
    def convert(file: Path) -> Path:
        pl.read_excel(file).write_parquet(site.out / f"{file.stem}.parquet")
        return file

    site.out.mkdir()
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(convert, files)


def _afresh(site: Site, job: Callable[[], object]) -> float:
    _start_afresh(site)
    return timed(job)()


def _seconds(instance: dg.DagsterInstance, result: dg.ExecuteInProcessResult) -> float:
    """From the run's start to its end, as the UI gives it."""
    assert result.success
    stats = instance.get_run_stats(result.run_id)
    return stats.end_time - stats.start_time


def _start_afresh(site: Site) -> None:
    for folder in (site.out, site.workspace / "databases", *site.root.rglob(".state")):
        shutil.rmtree(folder, ignore_errors=True)
    os.sync()  # Otherwise a run would pay for flushing what the one before it wrote.
