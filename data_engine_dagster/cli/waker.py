"""`data-engine run` starts a flow as soon as a file changes, in a process that has already loaded the flows.

Dagster's daemon looks only every five seconds, and takes seconds more to start a process. Its sensors go on
as usual. They serve shares and remote sources, which give no file events, and retries and large backlogs.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from watchdog import events
from watchdog.observers import Observer

from data_engine.errors import DataEngineError
from data_engine.model.spec import FlowSpec
from data_engine.planning.launches import Occasion, what_starts
from data_engine_dagster import internals, naming
from data_engine_dagster.cli.run_process import RunProcess
from data_engine_dagster.history import was_cancelled
from data_engine_dagster.looker import Looker, busy_upstream
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import partitions
from data_engine_dagster.runs.active import close_dead_run
from data_engine_dagster.runs.config import run_request

QUIET_SECONDS = 0.05
"""How long a folder must have had no event, so that files which are dropped together share a run."""

_CHANGES = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent),
]
_log = logging.getLogger("data_engine")


@contextmanager
def waking(project: Project, instance: dg.DagsterInstance, process: RunProcess) -> Iterator[None]:
    """Start runs on file events until the block ends.

    If the instance launches its runs on other machines, none may run here, so no folder is watched.
    """
    waker, observer = Waker(project, instance, process), Observer()
    observer.start()
    for flow in project.flows.values() if internals.launches_here(instance) else ():
        root = flow.places.source_root
        if flow.trigger.starts_itself and root and root.path:
            try:
                handler = _WakeOnEvent(waker, flow.id)
                observer.schedule(
                    handler, str(root.path), recursive=not flow.places.one_file, event_filter=_CHANGES
                )
            except OSError as error:
                _log.info("%s is left to its sensor, as its folder gives no events: %s", flow.id, error)
    threading.Thread(target=waker.serve, daemon=True).start()
    try:
        yield
    finally:
        process.interrupt(instance)
        waker.stopping.set()
        observer.stop()
        process.close()


class Waker:
    """Looks at each flow that a file event has woken, and runs what is due."""

    def __init__(self, project: Project, instance: dg.DagsterInstance, process: RunProcess) -> None:
        self._project, self._instance, self._process = project, instance, process
        self._versions = {flow.id: flow.version for flow in project.flows.values()}
        self._due_at: dict[str, float] = {}
        self._changed = threading.Condition()
        self.stopping = threading.Event()

    def wake(self, flow_id: str, after: float) -> None:
        with self._changed:
            self._due_at[flow_id] = time.monotonic() + after
            self._changed.notify()

    def serve(self) -> None:
        while not self.stopping.is_set():
            with self._changed:
                flow_id = min(self._due_at, key=self._due_at.__getitem__, default=None)
                wait = self._due_at[flow_id] - time.monotonic() if flow_id else 1
                if flow_id is None or wait > 0:
                    self._changed.wait(wait)
                    continue
                del self._due_at[flow_id]
            try:
                self._look_and_run(self._project.flows[flow_id])
            except DataEngineError:
                continue  # The flow's sensor meets the same error, and shows it in the UI.
            except Exception:
                _log.exception("%s is left to its sensor this time.", flow_id)

    def _look_and_run(self, loaded: FlowSpec) -> None:
        project, instance = self._project, self._instance
        if internals.is_switched_off(instance, naming.sensor_name(loaded.id)):
            return
        seen = Looker(project, loaded, whole=False).look(instance)
        flow = seen.look.flow
        if seen.look.counts["settling"]:
            self.wake(flow.id, max(flow.trigger.settle / 4, QUIET_SECONDS))
        launches = what_starts(seen.look.statuses, seen.look.facts, Occasion("file event", seen.active))
        if not launches or busy_upstream(project, flow, instance):
            return
        if self._versions[flow.id] != flow.version:  # The flow's assets may have changed too.
            self._versions[flow.id] = flow.version
            self._process.close()
        [launch] = launches
        partitions.register(instance, seen.opened, launch.keys or ())
        # The run is the one that the sensor would have asked for, so the UI lists it as the sensor's.
        request = run_request(project, flow, launch, sensor=naming.sensor_name(flow.id))
        run_id = str(uuid.uuid4())
        partitions.register_key_of(instance, seen.opened, request)

        def stop_if_cancelled() -> None:
            if self.stopping.is_set():
                self._process.interrupt(instance)
            elif was_cancelled(instance, run_id):
                self._process.kill()

        self._process.execute(flow.id, request, run_id, stop_if_cancelled)
        # A run that was killed before it took its lease would otherwise claim its files for minutes.
        close_dead_run(instance, run_id)
        for other in project.flows.values():
            if other.trigger.starts_itself and flow.id in project.upstream_ids(other):
                self.wake(other.id, QUIET_SECONDS)


class _WakeOnEvent(events.FileSystemEventHandler):
    def __init__(self, waker: Waker, flow_id: str) -> None:
        self._waker, self._flow_id = waker, flow_id

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._waker.wake(self._flow_id, QUIET_SECONDS)
