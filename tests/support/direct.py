"""Driving the runtime as a sensor and its runs would, but with no Dagster run, which is ten times quicker."""

import gc
import json
import os
import threading
import time
import uuid
from contextlib import contextmanager, suppress

import pytest

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.errors import UnavailableError
from data_engine.ledger.database import LedgerDatabase
from data_engine.planning.launches import Occasion, what_starts
from data_engine.runtime.commands import closing, deciding, forgetting
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.keeping import keep_roster, told_of
from data_engine.runtime.running.outcome import news_in
from data_engine.runtime.running.run import Run
from data_engine.runtime.tick import recover_and_look
from data_engine.workspace.catalog import Catalog
from data_engine.workspace.folders import open_workspace
from data_engine_dagster.reporting.metadata import record_of


class ListedHistory:
    """Dagster's event log, as a list."""

    def __init__(self):
        self.events, self.wiped_at = [], 0

    def records(self, flow):
        return list({data["key"]: data for _, flow_id, data in self.events if flow_id == flow.id}.values())

    def last_sequence(self, flow):
        return max(
            (data.get("sequence", 0) for _, flow_id, data in self.events if flow_id == flow.id), default=0
        )

    def names_beside(self, flow):
        return {flow_id.partition("/")[2] for _, flow_id, _ in self.events}

    def last_wipe(self, flow):
        return self.wiped_at

    def was_interrupted(self, run_id):
        return False

    def was_cancelled(self, run_id):
        return False


class Direct:
    def __init__(self, site):
        self.site, self.history, self.catalog = site, ListedHistory(), Catalog()

    def open(self, name="docs"):
        flow = self.catalog.flow(open_workspace(self.site.workspace), name)
        return OpenFlow(flow, self.catalog, history=self.history)

    def states(self, name="docs"):
        return {key: status.state for key, status in recover_and_look(self.open(name)).statuses.items()}

    def reasons(self, name="docs"):
        return {key: status.reason for key, status in recover_and_look(self.open(name)).statuses.items()}

    def tick(self, name="docs", kind="tick"):
        """One look, and the runs that the launch policy starts for it. Says whether there were any."""
        look = self.last_look = recover_and_look(opened := self.open(name), whole=False)
        told = told_of(opened, look)
        if look.found:
            self._report(opened, news_in(sorted({*look.statuses, *told}), look.statuses, look.facts, told))
        keep_roster(opened, look)
        launches = what_starts(look.statuses, look.facts, Occasion(kind))
        for launch in launches:
            run_id = uuid.uuid4().hex
            with suppress(UnavailableError), Run(opened := self.open(name), launch, run_id=run_id) as run:
                for outcomes in run.outcomes():
                    self._report(opened, outcomes, run_id)
        return bool(launches)

    def _report(self, opened, outcomes, run_id=None):
        news = [one for one in outcomes if one.is_news]
        records = (json.loads(json.dumps(record_of(opened, one))) for one in news)
        self.history.events += [(run_id, opened.id, record) for record in records]
        opened.ledger.set_told(opened.id, {one.key: one.telling for one in news})

    def forget(self, *names, flow="docs", **options):
        return list(forgetting.forget(self.open(flow), names, **options))

    def restore(self, *names, flow="docs"):
        return deciding.restore(self.open(flow), names)

    def decide(self, command, *arguments, flow="docs", **options):
        """`close` and `reopen` take a period, and `approve` and `reject` file names."""
        given = arguments[0] if command in ("close", "reopen") else arguments
        return getattr(closing, command)(self.open(flow), given, **options)

    def sync(self, name="docs", kind="tick"):
        assert not all(self.tick(name, kind) for _ in range(12)), "the flow never came to rest"

    def wipe(self, name):
        self.history.events, self.history.wiped_at = [], time.time()

    def delete_oldest_run(self):
        events = self.history.events
        self.history.events = [event for event in events if event[0] != events[0][0]]


class Crash(BaseException):
    pass


@contextmanager
def crash_at(step):
    """Behave as if the process were killed just before its `step`-th lasting change, counted from 0.

    From then on nothing that it does, its clean-up included, changes a file, a table or the ledger. Gives a
    list that is not empty if the crash came.
    """
    count, crashed, counting = [0], [], threading.Lock()

    def is_dead():
        with counting:
            if not crashed and count[0] == step:
                crashed.append(step)
                raise Crash
            count[0] += 1
            return bool(crashed)

    def on_files(real):
        def call(path, *more, **options):
            is_scratch = str(path).endswith(".lock") or "scratch" in str(path) or options.get("dir_fd")
            if is_scratch or not is_dead():
                return real(path, *more, **options)
            return None

        return call

    def on_commits(real):
        @contextmanager
        def call(*arguments, **options):
            with real(*arguments, **options) as value:
                yield value
                if options.get("write", True) and is_dead():
                    raise Crash

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, on_files(getattr(os, name)))
        patch.setattr(LedgerDatabase, "writing", on_commits(LedgerDatabase.writing))
        patch.setattr(DuckDBDestination, "session", on_commits(DuckDBDestination.session))
        yield crashed
    if crashed:
        gc.collect()  # Closing the lock files frees their locks, as the end of a process would.
