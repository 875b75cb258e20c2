"""Compare `read_file` with `pl.read_excel` on generated workbooks: `python -m benchmarks.read_file`."""

import argparse
import multiprocessing
import resource
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import polars as pl

from benchmarks.kit import medians, timed, write_workbook
from data_engine.helpers.reading import read_file

Reader = Callable[[Path], pl.DataFrame]


def read_excel(path: Path) -> pl.DataFrame:
    return pl.read_excel(path, infer_schema_length=None)


def compare(label: str, path: Path, repeats: int, *, threads: int = 1, clean: Path | None = None) -> None:
    def read(reader: Reader, path: Path) -> object:
        if threads == 1:
            return reader(path)
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(reader, [path] * 20))

    assert read_file(path).rows() == read_excel(clean or path).rows()
    ours, theirs = medians(
        repeats, timed(lambda: read(read_file, path)), timed(lambda: read(read_excel, clean or path))
    )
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
            short, long = medians(3, timed(lambda: read_file(large)), timed(lambda: read_file(huge)))
            less, more = (fresh.submit(peak_growth, path, small).result() for path in (large, huge))
            print(f"Ten times the rows: {long / short:.1f}x the time, {more / less:.1f}x the memory")


if __name__ == "__main__":
    main()
