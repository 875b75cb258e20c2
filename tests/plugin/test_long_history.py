"""What an idle tick costs after a long history, counted in the steps of SQLite's virtual machine."""

import sqlite3
from collections import Counter, deque

import dagster as dg
import pytest

from data_engine.runtime.looking import idle
from data_engine_dagster import storage
from tests.support.long_history import add_old_events, add_old_runs

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(dg.__version__ not in storage.TESTED_WITH, reason="Dagster's own storage is used"),
]


@pytest.fixture
def steps(monkeypatch):
    """The steps that each statement has taken, on every connection that is opened from now on."""
    counts, connect = Counter(), sqlite3.connect

    def counting(*arguments, **options):
        connection, current = connect(*arguments, **options), deque([""], maxlen=1)
        connection.set_trace_callback(current.append)
        connection.set_progress_handler(lambda: counts.update(current), 1)
        return connection

    for module in (sqlite3, sqlite3.dbapi2):
        monkeypatch.setattr(module, "connect", counting)
    return counts


def steps_of_idle_ticks(site, steps):
    """A new process's ticks. Unless the flow is large, the first compares everything, as one a minute does."""
    for _ in range(2):  # The second stores a large flow's digest.
        site.tick()
    site.reload()
    steps.clear()
    for _ in range(3):
        assert not site.tick().run_requests
    return steps.copy()


@pytest.mark.parametrize("watch", ["", "mode='manual'"], ids=["large", "with a terminated retry"])
def test_an_idle_tick_does_no_more_work_after_1000_runs_and_100000_events(
    steps, site, monkeypatch, no_backoff, watch
):
    monkeypatch.setattr(idle, "FEWEST_FILES", 1)
    site.flow(
        f"inbox({watch}).read(columns={{'n': pl.Int64}}).expect(not_null='n')"
        ".step(lambda c: c.current * (1 // c.current['n'][0])).write_table('db.duckdb', 't')"
    )
    site.drop("good.csv", 1)
    site.drop("bad.csv", 0 if watch else "tbc")
    site.launch()
    if watch:
        [retry] = site.tick().run_requests
        job = site.definitions.resolve_job_def("ws__docs")
        run = site.instance.create_run_for_job(job, run_config=retry.run_config, tags=retry.tags)
        site.instance.report_run_canceled(run)
    before = steps_of_idle_ticks(site, steps)

    add_old_runs(site, 1000)
    add_old_events(site, 100_000)

    after = steps_of_idle_ticks(site, steps)
    assert 0 < after.total() < 1.1 * before.total(), after.most_common(3)
