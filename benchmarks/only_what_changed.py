"""`map(cache=True)` and `incremental`, through `run_once()`."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.kit import Row, fill, medians, timed, write_workbook
from tests.support.site import Site

SUMMARY = """
def summary(context):
    return pl.concat(context.current).group_by("region").agg(pl.col("id", "amount").sum()).sort("region")
"""
ROWS = """
def rows(context):
    return pl.read_parquet(context.source.path)

def enrich(frame):
    return frame.with_columns(pl.col("amount") * 2)
"""


def cache(root: Path) -> Iterator[Row]:
    site = Site(root)
    files = fill(site.inbox, 200, 5_000)
    for name, option in (("cached", True), ("plain", False)):
        chain = f"inbox(run_as='batch').collect('xlsx').map(lambda file: pl.read_excel(file.path), cache={option})"
        site.flow(f"{chain}.step(summary)", SUMMARY, name)
    cached, plain, edits = site.load("cached"), site.load("plain"), itertools.count(1)
    cached.run_once()

    def after_an_edit() -> float:
        write_workbook(files[7], 5_000, first_id=next(edits))
        return timed(cached.run_once)()

    ours, baseline = medians(5, after_an_edit, timed(plain.run_once))
    assert cached.preview()["id"].equals(pl.read_parquet(site.out / "cached/cached.parquet")["id"])
    yield Row("Summary of 200 workbooks, one edited, cache=True", ours, baseline, faster=8)


def incremental(root: Path) -> Iterator[Row]:
    site, edits = Site(root), itertools.count(1)
    source, index = site.inbox / "rows.parquet", pl.col("id")
    frame = pl.select(id=pl.int_range(1_000_000)).with_columns(
        code=pl.format("C{}", index), region=pl.format("Region {}", index % 7), amount=index * 1.37
    )
    frame.write_parquet(source)
    site.flow("inbox().step(rows).incremental(enrich, key='id').write_parquet()", ROWS)
    flow = site.load()
    flow.run_once()

    def after_edits(*, reorder: bool = False) -> float:
        edit = next(edits)
        edited = frame.with_columns(amount=pl.col("amount") + (index % 10_000 == 0) * edit)
        edited = edited.sample(fraction=1, shuffle=True, seed=edit) if reorder else edited
        edited.write_parquet(source)
        seconds = timed(flow.run_once)()
        assert pl.read_parquet(site.out / "docs/rows.parquet")["amount"].equals(edited["amount"] * 2)
        return seconds

    once = timed(lambda: pl.read_parquet(source).write_parquet(root / "copy.parquet"))
    yield Row("incremental, 100 of 1,000,000 rows changed", *medians(7, after_edits, once), at_most=4)
    yield Row(
        "  the same with every row in a new place", *medians(5, lambda: after_edits(reorder=True), once)
    )
