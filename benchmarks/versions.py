"""`history` and `diff` of one file, in a flow with a long history."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.kit import Row, medians, timed
from data_engine import Flow
from data_engine.model.facts import File, new_id
from tests.support.direct import Direct
from tests.support.site import Site

FLOW = "inbox(pattern='{who}_sales*.csv', latest_by='who').keep_history('7y').read().write_table('db.duckdb', 'rows')"
NAME = "north_sales.csv"


def one_files_history(root: Path) -> Iterator[Row]:
    large, small = (_flow_with(root / str(files), files) for files in (10_000, 1))
    for name in ("history", "diff"):
        measures = [timed(lambda one=one, name=name: getattr(one, name)(NAME)) for one in (large, small)]
        yield Row(f"{name} among 100,000 versions, against among ten", *medians(15, *measures), at_most=1.5)


def _flow_with(root: Path, files: int) -> Flow:
    """One file really runs through ten versions. The others get copies of its facts."""
    root.mkdir()
    (site := Site(root)).flow(FLOW)
    direct, copies = Direct(site), dict[int, File]()
    for version in range(10):
        site.drop(NAME, n=range(version, version + 500))
        direct.sync()
    opened = direct.open()
    real = opened.files()[NAME]
    for _ in range(10):
        edits = [(copies.get(number), _next_version(real, number, copies)) for number in range(1, files)]
        copies = dict(enumerate(opened.ledger.save(opened.id, edits).files, 1))
    return site.load()


def _next_version(real: File, number: int, copies: dict[int, File]) -> File:
    assert real.latest
    file = copies.get(number) or replace(real, id=new_id(), key=f"branch{number}_sales.csv")
    version = replace(real.version, id=new_id())
    success = replace(real.latest, id=new_id(), key=file.key, version=version.id)
    return replace(file, version=version, successes=(success,), counted=success.id)
