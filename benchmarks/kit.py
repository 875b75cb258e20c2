"""Generated files, scratch projects and timing."""

import resource
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import dagster as dg
import xlsxwriter

from tests.support.site import Site, instance_config

READ_EXCEL = "step(lambda context: pl.read_excel(context.source.path))"


@dataclass(frozen=True)
class Row:
    case: str
    ours: float
    baseline: float
    at_most: float | None = None
    faster: float | None = None
    unit: str = "s"

    def __str__(self) -> str:
        ratio, note = self.ours / self.baseline, ""
        if self.faster:
            ratio = 1 / ratio
            note = f" faster, target {self.faster:g}x: {'met' if ratio >= self.faster else 'MISSED'}"
        elif self.at_most:
            note = f", target {self.at_most:g}x: {'met' if ratio <= self.at_most else 'MISSED'}"
        return (
            f"{self.case:<58}{self.ours:9.3f} against {self.baseline:8.3f} {self.unit:<3}{ratio:7.2f}x{note}"
        )


def write_workbook(path: Path, rows: int, *, titled: bool = False, first_id: int = 0) -> Path:
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        top = 2 if titled else 0
        if titled:
            sheet.write(0, 0, "Claims")
        sheet.write_row(top, 0, ["id", "code", "region", "amount", "day", "paid"])
        for i in range(rows):
            day = date(2026, 1, 1) + timedelta(days=i % 365)
            sheet.write_row(
                top + i + 1, 0, [first_id + i, f"C{i}", f"Region {i % 7}", i * 137 / 100, day, i % 2 == 0]
            )
    return path


def fill(folder: Path, count: int, rows: int) -> list[Path]:
    """`count` copies of one workbook."""
    folder.mkdir(parents=True, exist_ok=True)
    first = write_workbook(folder / "00000.xlsx", rows)
    return [first, *(Path(shutil.copy(first, folder / f"{number:05}.xlsx")) for number in range(1, count))]


@contextmanager
def history(site: Site) -> Iterator[dg.DagsterInstance]:
    """A new, empty instance for the site, with the storage that the starter names."""
    shutil.rmtree(site.home, ignore_errors=True)
    site.home.mkdir()
    (site.home / "dagster.yaml").write_text(instance_config(site.home))
    with dg.DagsterInstance.from_config(str(site.home)) as site.instance:
        yield site.instance


def timed(job: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return measure


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # On Linux getrusage starts from the peak of the parent.
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024


def medians(repeats: int, *measures: Callable[[], float]) -> list[float]:
    """The measures take turns, so that a busy machine slows them alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]
