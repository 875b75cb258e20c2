"""Compare `read_file` with `pl.read_excel` on generated workbooks: `python benchmarks/read_file.py`."""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import xlsxwriter  # type: ignore[import-untyped]

from data_engine.helpers.reading import read_file

Reader = Callable[[Path], pl.DataFrame]


def read_excel(path: Path) -> pl.DataFrame:
    return pl.read_excel(path, infer_schema_length=None)


def write_workbook(path: Path, rows: int, *, titled: bool = False) -> Path:
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        top = 2 if titled else 0
        if titled:
            sheet.write(0, 0, "Claims")
        sheet.write_row(top, 0, ["id", "code", "region", "amount", "day", "paid"])
        for i in range(rows):
            day = date(2026, 1, 1) + timedelta(days=i % 365)
            sheet.write_row(top + i + 1, 0, [i, f"C{i}", f"Region {i % 7}", i * 137 / 100, day, i % 2 == 0])
    return path


def medians(repeats: int, *jobs: Callable[[], object]) -> list[float]:
    """The jobs take turns, so that a busy machine slows them alike."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(repeats):
        for job, times in zip(jobs, seconds, strict=True):
            start = time.perf_counter()
            job()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in seconds]


def compare(label: str, path: Path, repeats: int, *, threads: int = 1, clean: Path | None = None) -> None:
    def read(reader: Reader, path: Path) -> object:
        if threads == 1:
            return reader(path)
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(reader, [path] * 20))

    assert read_file(path).rows() == read_excel(clean or path).rows()
    ours, theirs = medians(repeats, lambda: read(read_file, path), lambda: read(read_excel, clean or path))
    print(f"{label:<36}{ours * 1000:>10.1f} ms{ours / theirs:>7.2f}x pl.read_excel")


def peak_growth(path: Path, warm_up: Path) -> int:
    read_file(warm_up)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    read_file(path)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="skip the 1,000,000-row workbook")
    quick = parser.parse_args().quick
    # A fork server started now is small, so its children do not inherit this process's peak memory.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as name:
        fresh.submit(int).result()
        folder = Path(name)
        small, medium, large = (write_workbook(folder / f"{n}.xlsx", n) for n in (100, 5_000, 100_000))
        compare("100 rows", small, 200)
        compare("5,000 rows", medium, 40)
        compare("5,000 rows, 20 files, 2 threads", medium, 7, threads=2)
        titled = write_workbook(folder / "titled.xlsx", 5_000, titled=True)
        compare("5,000 rows under a title", titled, 20, clean=medium)
        compare("100,000 rows", large, 9)
        if not quick:
            huge = fresh.submit(write_workbook, folder / "huge.xlsx", 1_000_000).result()
            short, long = medians(3, lambda: read_file(large), lambda: read_file(huge))
            less, more = (fresh.submit(peak_growth, path, small).result() for path in (large, huge))
            print(f"Ten times the rows: {long / short:.1f}x the time, {more / less:.1f}x the memory")


if __name__ == "__main__":
    main()
