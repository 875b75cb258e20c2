"""Compare `read_file` with Polars' own readers on generated files: `python -m benchmarks.read_file`."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.kit import write_workbook
from data_engine.reading import read_file

Reader = Callable[[Path], object]

# The kernel's own figure, since `getrusage` would include the peak of the process that started this one.
PEAK = """
import re, sys, polars as pl
from data_engine.helpers import read_file
{"ours": read_file, "polars": pl.read_csv}[sys.argv[1]](sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def read_excel(path: Path) -> pl.DataFrame:
    return pl.read_excel(path, infer_schema_length=None)


def write_csv(path: Path, rows: int, *, quoted: bool = False, below: str = "") -> Path:
    """The columns of `write_workbook`."""
    i = pl.int_range(rows)
    pl.select(
        id=i,
        code=pl.format("C{}", i),
        region=pl.format("Region {}", i % 7),
        amount=i * 137 / 100,
        day=(i % 365 + 20_454).cast(pl.Date),
        paid=i % 2 == 0,
    ).write_csv(path, quote_style="non_numeric" if quoted else "necessary")
    with path.open("a") as file:
        file.write(below)
    return path


def seconds(repeats: int, *jobs: Callable[[], object]) -> list[tuple[float, float]]:
    """The median wall time and processor time of each job. They take turns, so a busy machine slows them alike."""

    def once(job: Callable[[], object]) -> tuple[float, float]:
        wall, processor = time.perf_counter(), time.process_time()
        job()
        return time.perf_counter() - wall, time.process_time() - processor

    rounds = [[once(job) for job in jobs] for _ in range(repeats)]
    return [
        (statistics.median(wall for wall, _ in times), statistics.median(busy for _, busy in times))
        for times in zip(*rounds, strict=True)
    ]


def peak(reader: str, path: Path) -> float:
    """In megabytes, of a new process that only reads the file."""
    return json.loads(subprocess.check_output([sys.executable, "-c", PEAK, reader, path])) / 1000


def ratios(label: str, ours: tuple[float, float], theirs: tuple[float, float]) -> str:
    return f"{label:<52}{ours[0] * 1000:>9.1f} ms{ours[0] / theirs[0]:>6.2f}x, processor {ours[1] / theirs[1]:.2f}x"


def compare(label: str, path: Path, repeats: int, *, clean: Path | None = None, threads: int = 1) -> None:
    baseline: Callable[[Path], pl.DataFrame] = read_excel if path.suffix == ".xlsx" else pl.read_csv

    def read(reader: Reader, path: Path) -> object:
        if threads == 1:
            return reader(path)
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(reader, [path] * 20))

    as_text = pl.col("day").cast(pl.String)
    assert read_file(path).with_columns(as_text).equals(baseline(clean or path).with_columns(as_text))
    ours, theirs = seconds(repeats, lambda: read(read_file, path), lambda: read(baseline, clean or path))
    line = ratios(label, ours, theirs)
    if path.stat().st_size > 100e6:
        memory = peak("ours", path)
        line += f", peak {memory:,.0f} MB {memory / peak('polars', clean or path):.2f}x"
    print(line, flush=True)


def growth(tiny: Path, smaller: Path, larger: Path) -> None:
    short, long = seconds(3, lambda: read_file(smaller), lambda: read_file(larger))
    base, less, more = (peak("ours", path) for path in (tiny, smaller, larger))
    print(
        f"Ten times the rows: {long[0] / short[0]:.1f}x the time, {long[1] / short[1]:.1f}x the processor time, "
        f"{(more - base) / (less - base):.1f}x the memory above that for {tiny.name}"
    )


def workbooks(folder: Path, *, quick: bool) -> None:
    print("Against pl.read_excel(infer_schema_length=None)")
    small, medium, large = (write_workbook(folder / f"{n}.xlsx", n) for n in (100, 5_000, 100_000))
    compare("100 rows", small, 200)
    compare("5,000 rows", medium, 40)
    compare(
        "5,000 rows under a title", write_workbook(folder / "t.xlsx", 5_000, titled=True), 40, clean=medium
    )
    compare("5,000 rows, 20 files, 2 threads", medium, 5, threads=2)
    compare("100,000 rows", large, 9)
    if not quick:
        growth(small, large, write_workbook(folder / "huge.xlsx", 1_000_000))


def text_files(folder: Path, *, quick: bool) -> None:
    print("Against pl.read_csv, which leaves the dates as text")
    rows = 3_750_000
    small, medium, large = (write_csv(folder / f"{n}.csv", n) for n in (500, rows // 10, rows))
    compare("500 rows", small, 200)
    schema = read_file(small).schema
    for label, layout in (("columns", {}), ("columns and range", {"range": "A1:F"})):
        declared = partial(read_file, small, columns=schema, **layout)
        assert declared().equals(pl.read_csv(small, schema=schema))
        times = seconds(400, declared, partial(pl.read_csv, small, schema=schema))
        print(ratios(f"500 rows with {label}, against a schema", *times))
    compare("20 MB", medium, 9)
    compare("200 MB", large, 5)
    growth(small, medium, large)
    if not quick:
        other = folder / "other.csv"
        compare("200 MB, all text quoted", write_csv(other, rows, quoted=True), 3)
        total = f"Total,,,{sum(range(rows)) * 137 / 100},,\n"
        compare("200 MB with a total", write_csv(other, rows, below=total), 3, clean=large)
        compare("500 MB", write_csv(other, 9_200_000), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="skip the largest files")
    parser.add_argument("--only", choices=["workbooks", "text_files"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for case in (workbooks, text_files):
            if arguments.only in (None, case.__name__):
                case(Path(name), quick=arguments.quick)


if __name__ == "__main__":
    main()
