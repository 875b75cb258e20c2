"""Saving and syncing finished units in groups, because a sync costs more than a small file does."""

import threading
import time
from collections import deque
from collections.abc import Callable

import polars as pl

from data_engine.errors import FlowExecutionError
from data_engine.planning.choose import Choice
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.late_sinks import LateSinks
from data_engine.runtime.running.saving import taken_from
from data_engine.runtime.running.state import RunState
from data_engine.runtime.running.unit import Finished
from data_engine.storage.batches import Rows

MOST_UNITS = 500
MOST_BYTES = 64 << 20
SHORTEST_WAIT, LONGEST_WAIT = 1.0, 10.0
"""Seconds for which a finished unit may wait for others to share its sync. Between these, the wait is ten
times as long as the last sync took, so that a slow destination takes only a tenth of the run."""
BILLED_WAIT = 60.0
"""The wait if a destination bills for each load."""


class Group:
    """Gathers a run's finished units from all its threads. The thread that fills it syncs it."""

    def __init__(self, run: RunState, sync: Callable[[dict[str, Rows]], Choice]) -> None:
        self._run, self._sync = run, sync
        limits = (run.opened.destination(output).limits for output in run.opened.flow.targets.values())
        self._shortest = BILLED_WAIT if any(one.bills_for_queries for one in limits) else SHORTEST_WAIT
        self._units, self._bytes, self._oldest, self._wait = 0, 0, 0.0, self._shortest
        self._adding, self._flushing = threading.Lock(), threading.Lock()
        self._synced: deque[Finished] = deque()

    def add(self, finished: Finished) -> None:
        frames = _frames_still_needed(finished.attempt) if finished.attempt else []
        self._run.saver.add(finished)
        with self._adding:
            self._oldest = self._oldest or time.monotonic()
            self._units += 1
            self._bytes += int(sum(frame.estimated_size() for frame in frames))
        self.flush_if_due()

    def flush_if_due(self) -> None:
        self._run.saver.unlock_if_due()
        is_full = self._units >= MOST_UNITS or self._bytes >= MOST_BYTES
        is_old = self._oldest and time.monotonic() - self._oldest > self._wait and not self._flushing.locked()
        if is_full or is_old:
            self.flush()

    def flush(self) -> None:
        """Save the group, make the outputs hold what then counts, and run the sinks that waited for that."""
        with self._flushing:
            started = time.monotonic()
            with self._adding:
                self._units, self._bytes, self._oldest = 0, 0, 0.0
            self._run.saver.save()
            if not (group := self._run.saver.take_saved()):
                return
            attempts = [one.attempt for one in group if one.attempt]
            choice = self._sync({name: frame for one in attempts for name, frame in one.made.frames.items()})
            self._wait = max(min(10 * (time.monotonic() - started), LONGEST_WAIT), self._shortest)
            self._finish(group, choice)

    def take_synced(self) -> list[Finished]:
        """The units that have been synced since the last call."""
        return taken_from(self._synced)

    def _finish(self, group: list[Finished], choice: Choice) -> None:
        """Run the late sinks. A unit is given to the run only once all of it has been saved."""
        sinks, files, unsaved = LateSinks(self._run), self._run.opened.files(), list[Finished]()
        try:
            for finished in group:
                attempt, error = finished.attempt, None
                if attempt:
                    counts = choice.success_id(finished.key) == attempt.made.id
                    attempt.base = attempt.file = files[finished.key] if counts else attempt.file
                    error = self._after_sync(attempt, sinks, counts=counts)
                unsaved.append(finished._replace(error=finished.error or error))
                if not sinks.unsaved:
                    self._synced.extend(unsaved)
                    unsaved.clear()
        finally:
            sinks.save()
            self._synced.extend(unsaved)

    def _after_sync(self, attempt: Attempt, sinks: LateSinks, *, counts: bool) -> FlowExecutionError | None:
        context, report, error = attempt.context, attempt.report, None
        attempt.made.frames, attempt.mirror.awaiting, attempt.databases.awaiting = {}, set(), set()
        if counts:
            context.metadata.setdefault("step_outputs", {}).update(report.paths)
        if counts and attempt.sinks.late and not attempt.file.setback("sync"):
            self._run.stop_if_asked()
            error = sinks.run(attempt)
        report.metadata, report.artifacts = context.metadata, context.debug.artifacts if context.debug else []
        attempt.sinks.late, attempt.made.frames = [], {}
        attempt.fetched.discard(self._run)
        return error


def _frames_still_needed(attempt: Attempt) -> list[pl.DataFrame]:
    """Free what the attempt no longer needs, and give the frames that it does."""
    attempt.last_reading = None
    if not attempt.run.keeps_contexts:
        attempt.context.current, attempt.context.objects = None, {}
    if not attempt.sinks.late:
        attempt.fetched.discard(attempt.run)
    values = [*attempt.made.frames.values()]
    for sink in attempt.sinks.late:
        values += [sink.current, *sink.objects.values()]
    return list({id(one): one for one in values if isinstance(one, pl.DataFrame)}.values())
