"""Running the sinks that have waited until the outputs were visible, and recording that they have run.

A flush to disk costs far more than a quick sink. So before each sink starts, the run's lease is told which
have finished, which outlasts a crash. The files' own facts follow many at a time, a moment later.
"""

import time
from dataclasses import replace

from data_engine.errors import FlowExecutionError
from data_engine.ledger.rows import Edit
from data_engine.runtime import failures
from data_engine.runtime.running import recording
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.saving import commit
from data_engine.runtime.running.sinks import LateSink
from data_engine.runtime.running.state import RunState
from data_engine.runtime.steps.run_steps import run_sink

LONGEST_UNSAVED = 0.05
"""Seconds. A power cut repeats the sinks that finished within this time before it."""
_IN_LEASE = "\0sinks"


class LateSinks:
    """Only one thread uses it at a time, and calls `save` when it stops."""

    def __init__(self, run: RunState) -> None:
        self._run, self._since = run, 0.0
        self.unsaved: dict[str, Edit] = {}

    def run(self, attempt: Attempt) -> FlowExecutionError | None:
        """If a sink fails, the rows stay, and it is still owed."""
        context = attempt.context
        last_values = context.current, context.objects
        try:
            for sink in attempt.sinks.late:
                self._run_one(sink, attempt)
        except failures.STEP_ERRORS as cause:
            if failures.pause_reason(cause):
                raise
            failed, error = recording.with_failure(attempt, "sinks", cause)
            self.save()
            attempt.save(failed)
            return error
        finally:
            context.current, context.objects = last_values
        return None

    def save(self) -> None:
        self._run.opened.save(list(self.unsaved.values()))
        self._run.in_flight(_IN_LEASE, None)
        self.unsaved = {}

    def _run_one(self, sink: LateSink, attempt: Attempt) -> None:
        before = attempt.file
        versions = (new.version for _, new in self.unsaved.values() if new)
        finished = {one.id: [one.sinks, one.sinks_done] for one in versions}
        self._since = self._since if finished else time.monotonic()
        note = {"sink_of": before.version.id, "finished": finished, "code": attempt.flow.version}
        self._run.in_flight(_IN_LEASE, note)
        with attempt.running():
            attempt.context.current, attempt.context.objects = sink.current, sink.objects
            attempt.step_label = sink.step.label
            run_sink(sink.step, attempt)
            done = recording.with_sinks_work(attempt)
            done = done.without("sinks") if done.version.sinks == "done" else done
            progress = replace(before.version, sinks=done.version.sinks, sinks_done=done.version.sinks_done)
            if done == replace(before, version=progress) and time.monotonic() < self._since + LONGEST_UNSAVED:
                self.unsaved[before.id], attempt.file = (attempt.base, done), done
                return
            self.save()
            commit(self._run.opened, [attempt], [(attempt.base, done)])
