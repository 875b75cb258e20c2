"""`run --once`: each flow does what it has to, after the flows it depends on."""

import graphlib
import os
import queue
import time
import uuid
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any

import dagster as dg
from rich.progress import Progress

from data_engine.authoring.flow import Flow
from data_engine.errors import DataEngineError
from data_engine.execution.run import LONGEST_SETTLING
from data_engine.storage.locks import lock_timeout
from data_engine.tracking import turns
from data_engine.tracking.launches import Launch, divide, everything
from data_engine.tracking.outputs import workspace_of
from data_engine.tracking.plan import Status
from data_engine.tracking.survey import Survey
from data_engine_dagster import naming
from data_engine_dagster.cli.worker import Worker
from data_engine_dagster.project import Project
from data_engine_dagster.run_config import run_request
from data_engine_dagster.watching import Watcher

SIDE_BY_SIDE = max(2, min(4, os.cpu_count() or 1))
ROUNDS_WITHOUT_PROGRESS = 3


@dataclass
class Result:
    ran: int = 0
    statuses: list[Status] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    held_back: bool = False
    """It did not run, because of something upstream."""


@dataclass
class Pass:
    project: Project
    instance: dg.DagsterInstance
    progress: Progress
    force: bool
    inputs: Mapping[str, Any]

    def run(self, flows: list[Flow]) -> dict[str, Result]:
        chosen = {flow.id for flow in flows}
        upstream = {flow.id: self.project.upstream_ids(flow) for flow in self.project.flows.values()}
        order = graphlib.TopologicalSorter(upstream)
        order.prepare()
        results: dict[str, Result] = {}
        going: dict[Future[Result], str] = {}
        idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        workers = [Worker() for _ in range(SIDE_BY_SIDE)]
        for worker in workers:
            idle.put(worker)
        pool = ThreadPoolExecutor(SIDE_BY_SIDE)
        while order.is_active():
            for flow_id in order.get_ready():
                stopped = sorted(
                    up
                    for up in upstream.get(flow_id, ())
                    if up in results and self._stops_others(up, results[up])
                )
                if flow_id in chosen and not stopped:
                    going[pool.submit(self._run_flow, self.project.flows[flow_id], idle)] = flow_id
                    continue
                if flow_id in chosen:
                    results[flow_id] = Result(
                        notes=[f"waits for {stopped[0]}, which did not finish"], held_back=True
                    )
                order.done(flow_id)
            for future in wait(going, timeout=0.5, return_when=FIRST_COMPLETED).done:
                results[going[future]] = future.result()
                order.done(going.pop(future))
        list(pool.map(Worker.close, workers))
        pool.shutdown()
        return results

    def _stops_others(self, flow_id: str, result: Result) -> bool:
        """One bad file among good ones does not."""
        some_good = self.project.flows[flow_id].places.per_file and any(
            s.state == "done" for s in result.statuses
        )
        return result.held_back or (bool(result.errors) and not some_good)

    def _run_flow(self, flow: Flow, idle: "queue.LifoQueue[Worker]") -> Result:
        worker = idle.get()
        try:
            return _FlowPass(self, flow, worker).run()
        except DataEngineError as error:
            return Result(errors=[str(error)])
        finally:
            idle.put(worker)


class _FlowPass:
    def __init__(self, whole: Pass, flow: Flow, worker: Worker) -> None:
        self._pass, self._flow, self._worker = whole, flow, worker
        self._watcher = Watcher(whole.project, flow)
        self._force = whole.force or not flow.trigger.only_when_due
        self._inputs = {
            item.name: whole.inputs[item.name] for item in flow.manual_inputs if item.name in whole.inputs
        }
        self._tried_alone: set[str] = set()
        self._last_error: str | None = None
        self._finished = 0

    def run(self) -> Result:
        first = look = self._calm_look()
        if look.facts.blocked:
            return Result(statuses=look.statuses, notes=look.problems, held_back=True)
        work = everything(look) if self._force else _due(look)
        self._task = self._pass.progress.add_task(self._flow.id, total=len(work), visible=bool(work))
        look, finished = self._see_through(work, look)
        # Alone and keyed, a file that fails turns its own partition red and can take no other down.
        failed = [
            status for status in look.statuses if status.state == "failed" and status.key in look.facts.units
        ]
        if again := [status for status in failed if status.key not in self._tried_alone]:
            for status in again:
                self._execute(Launch(keys=[status.key], gone=status.candidates))
            look = self._calm_look()
        # A file that was saved again in another format can go only once the new one has succeeded.
        look, cleared = self._see_through(
            [status for status in look.statuses if status.action == "remove"], look
        )
        return self._result(first, look, unfinished=not (finished and cleared))

    def _see_through(self, work: list[Status], look: Survey) -> tuple[Survey, bool]:
        """Launch runs until each file has had its attempt, however many of them die."""
        fruitless = 0
        while work and fruitless < ROUNDS_WITHOUT_PROGRESS:
            [launch] = divide(work, slots=1, force=self._force)
            self._execute(replace(launch, workers=None))
            before, look = look, self._calm_look()
            due = {status.key for status in look.statuses if status.action in ("run", "remove")}
            left = [status for status in work if _still_owed(status, before, look, due, force=self._force)]
            fruitless, work = fruitless + 1 if len(left) == len(work) else 0, left
        return look, not work

    def _result(self, first: Survey, last: Survey, *, unfinished: bool) -> Result:
        earlier = {key: record.written_at for key, record in first.facts.records.items()}
        ran = sum(record.written_at != earlier.get(key, 0) for key, record in last.facts.records.items())
        errors = [
            status.reason
            for status in last.statuses
            if status.state == "failed" and status.key not in last.facts.doubts
        ]
        if unfinished:
            errors.append(self._last_error or "Some files kept changing while they were read. Run it again.")
        missing = not last.listing.reachable or (self._flow.places.one_file and not last.statuses)
        if missing:
            errors.append(last.problems[0])
        return Result(ran, last.statuses, errors, [] if missing else last.problems)

    def _execute(self, launch: Launch) -> None:
        flow, run_id, keys = self._flow, str(uuid.uuid4()), launch.keys or ()
        if len(keys) == 1:
            self._tried_alone.add(keys[0])

        def show(finished: int) -> None:
            self._pass.progress.update(self._task, completed=self._finished + finished)

        request = run_request(self._pass.project, flow, replace(launch, inputs=self._inputs))
        state = workspace_of(flow).state
        self._last_error = self._worker.execute(
            naming.job_name(flow.id), request, run_id, lambda: show(turns.units_finished(state, flow, run_id))
        )
        self._finished += len(keys) + len(launch.gone or ())
        show(0)

    def _calm_look(self) -> Survey:
        """Wait out `settle`, and any other run that has this flow's files."""
        started = time.monotonic()
        while True:
            look = self._watcher.tend(self._pass.instance, count_queued=False)
            waited = time.monotonic() - started
            settling = any(status.state == "settling" for status in look.survey.statuses)
            if look.active and waited > 30 * lock_timeout():
                raise DataEngineError(
                    f"Run {look.active[0].run_id} is still going. Let it finish, or cancel it."
                )
            if not look.active and (not settling or waited > self._flow.trigger.settle + LONGEST_SETTLING):
                return look.survey
            time.sleep(0.2)


def _due(look: Survey) -> list[Status]:
    work = [status for status in look.statuses if status.action not in (None, "retry")]
    if os.name == "nt":  # with no change time to go by, let the run compare the content of all the rest
        done = (
            status for status in look.statuses if status.state == "done" and status.key in look.facts.units
        )
        work += [status._replace(action="run") for status in done]
    return work


def _still_owed(status: Status, before: Survey, after: Survey, due: set[str], *, force: bool) -> bool:
    key = status.key
    old, new = before.facts.records.get(key), after.facts.records.get(key)
    if new is not None and new.outcome == "interrupted":
        return key in after.facts.units
    if force and status.action == "run":
        return new == old and (key in after.facts.units or key not in before.facts.units)
    return new == old and key in due
