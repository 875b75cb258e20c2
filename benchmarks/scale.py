"""Many flows, and many earlier runs."""

import sys
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from benchmarks.kit import Row, history, medians, timed
from benchmarks.many_files import tick_in_a_new_process
from data_engine_dagster import build_definitions
from tests.support.long_history import add_old_events
from tests.support.site import Site


def long_history(root: Path) -> Iterator[Row]:
    measures = []
    for runs in (1_000, 1):
        site = Site(root / str(runs))
        site.flow("inbox().read().write_table('db.duckdb', 'rows')")
        with history(site):
            for number in range(runs):
                site.drop("edited.csv", number)
                site.sync()
        if runs > 1:
            add_old_events(site, 100_000)
        measures.append(lambda site=site: tick_in_a_new_process(site, 1, due=0)[0])
    yield Row("A new process's tick after 1,000 runs and 100,000 events", *medians(5, *measures), at_most=1.3)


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
