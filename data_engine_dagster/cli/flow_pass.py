"""One flow's part in `run --once`: runs are launched until each file has had its attempt."""

import math
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dagster as dg
from rich.progress import Progress

from data_engine.errors import DataEngineError
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import REJECTS
from data_engine.planning.launches import Launch, Occasion, what_starts
from data_engine.runtime.alerting.sending import alert_about_files
from data_engine.runtime.feedback.giving import give_feedback
from data_engine.runtime.looking.look import Look
from data_engine.runtime.quiet.keeping import keep_roster
from data_engine.runtime.running.run import LONGEST_SETTLING
from data_engine.storage.locks import lock_timeout
from data_engine_dagster.cli.run_process import RunProcess, RunProcesses
from data_engine_dagster.history import was_cancelled
from data_engine_dagster.looker import Looker
from data_engine_dagster.project import Project
from data_engine_dagster.reporting import partitions
from data_engine_dagster.reporting.status_text import count_states
from data_engine_dagster.runs.active import close_dead_run
from data_engine_dagster.runs.config import run_request

MOST_ROUNDS = 100
MOST_ROUNDS_WITHOUT_PROGRESS = 3
"""A round is a look and the runs that follow it. These limits end a pass whose files never stop changing."""


@dataclass
class PassResult:
    """What the command prints about one flow."""

    ran: int = 0
    """How many files were tried, whether or not they succeeded."""
    counts: Counter[str] = field(default_factory=Counter)
    """How many files are in each state."""
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_started: bool = False
    """The flow did not run, because it waits for a flow upstream."""
    stopped: bool = False
    """An error ended the pass, so its files were not counted."""
    rejects: list[int] = field(default_factory=list)
    """The number of rejected rows of each file that has any."""

    @property
    def summary(self) -> str:
        if self.not_started or self.stopped:
            return "not run" if self.not_started else "did not finish"
        counts = f"ran {self.ran}; {count_states(self.counts)}"
        rejects = f"; rejected rows: {sum(self.rejects)}, in {len(self.rejects)} of the files"
        return counts + (rejects if self.rejects else "")


class FlowPass:
    def __init__(
        self,
        project: Project,
        instance: dg.DagsterInstance,
        flow: FlowSpec,
        processes: RunProcesses,
        progress: Progress,
        *,
        force: bool,
        inputs: Mapping[str, Any],
    ) -> None:
        self._project, self._instance, self._flow = project, instance, flow
        self._processes, self._progress, self._inputs = processes, progress, inputs
        self._looker = Looker(project, flow, count_queued=False, whole=force)
        self._ledger, self._force = project.open(flow, instance).ledger, force
        self._task = progress.add_task(flow.id, visible=False)
        self._started, self._files_finished = 0.0, 0
        self._started_by_run: dict[str, int] = {}
        self._last_error: str | None = None

    def run(self) -> PassResult:
        look = self._look_when_free()
        if look.facts.blocked:
            self._alert()
            return PassResult(counts=look.counts, notes=look.problems, not_started=True)
        self._started = time.time()
        work, idle_rounds = self._work_left(look), 0
        self._progress.update(self._task, total=_files_in(work), visible=bool(work))
        for _ in range(MOST_ROUNDS):
            if not work or idle_rounds == MOST_ROUNDS_WITHOUT_PROGRESS:
                break
            self._execute(look, len(work))
            before, look = look, self._look_when_free()
            if self._ledger.notes(self._flow.id).get("pause"):
                break
            work = self._work_left(look)
            idle_rounds = idle_rounds + 1 if look.facts.files == before.facts.files else 0
        self._alert()
        keep_roster(self._last_seen.opened, self._last_seen.look)
        return self._result(look, is_unfinished=bool(work))

    def _alert(self) -> None:
        """Send one alert for the whole pass. There may be no daemon, so the alert promises no retry."""
        alert_about_files(self._last_seen.opened, self._last_seen.look, will_retry=False)
        give_feedback(self._last_seen.opened, self._last_seen.look, seconds=math.inf)

    def _look_when_free(self) -> Look:
        """Look at the flow once its files have settled and its other runs have ended.

        A paused flow is planned as if it were not paused, since a person has asked for another try.
        """
        started = time.monotonic()
        while True:
            self._last_seen = seen = self._looker.look_and_report(self._instance)
            look, waited = seen.look, time.monotonic() - started
            if seen.active and waited > 30 * lock_timeout():
                raise DataEngineError(
                    f"Run {seen.active[0].run_id} is still going. Let it finish, or cancel it."
                )
            is_settling = look.counts["settling"] and waited <= self._flow.trigger.settle + LONGEST_SETTLING
            if not (seen.active or is_settling):
                return look.unblocked() if look.paused else look
            time.sleep(0.2)

    def _work_left(self, look: Look, most_runs: int | None = None) -> list[Launch]:
        occasion = Occasion("person", since=self._started, force=self._force, most_runs=most_runs)
        return what_starts(look.statuses, look.facts, occasion)

    def _execute(self, look: Look, runs: int) -> None:
        """Share a large backlog between processes, because threads take turns at running Python."""
        with self._processes.borrow(runs) as processes:
            launches = {str(uuid.uuid4()): launch for launch in self._work_left(look, len(processes))}
            with ThreadPoolExecutor(len(processes)) as pool:
                errors = list(pool.map(partial(self._execute_one, launches), launches, processes))
        self._last_error = next(filter(None, errors), None)
        for run_id in launches:  # No look would find a run that died before it took its lease.
            close_dead_run(self._instance, run_id)
        if cancelled := [run_id for run_id in launches if was_cancelled(self._instance, run_id)]:
            # The look undoes what a terminated run left half done.
            self._looker.look_and_report(self._instance)
            raise DataEngineError(f"Run {cancelled[0]} was terminated. What it finished is kept.")
        self._files_finished += _files_in(launches.values())
        self._progress.update(self._task, completed=self._files_finished)

    def _execute_one(self, launches: Mapping[str, Launch], run_id: str, process: RunProcess) -> str | None:
        def follow_run() -> None:
            leases = (one for one in self._ledger.leases(self._flow.id) if one.run_id in launches)
            self._started_by_run |= {lease.run_id: lease.started_units for lease in leases}
            started = sum(self._started_by_run.get(one, 0) for one in launches)
            self._progress.update(self._task, completed=self._files_finished + started)
            if was_cancelled(self._instance, run_id):
                process.kill()

        launch = replace(launches[run_id], inputs=self._inputs)
        request = run_request(self._project, self._flow, launch)
        partitions.register_key_of(self._instance, self._last_seen.opened, request)
        return process.execute(self._flow.id, request, run_id, follow_run)

    def _result(self, last: Look, *, is_unfinished: bool) -> PassResult:
        files = [file for key, file in last.facts.files.items() if key in last.statuses]
        ran = sum(file.was_tried_since(self._started, apart_from="launch") for file in files)
        statuses = [*last.statuses.values(), *last.batch_files.values()]
        errors = [
            one.reason for one in statuses if one.state == "failed" and one.key not in last.facts.doubts
        ]
        if last.paused:
            errors.append(f"Paused: {last.paused}")
        elif is_unfinished:
            errors.append(self._last_error or "Some files kept changing while they were read. Run it again.")
        elif last.listing.unreachable or (self._flow.places.one_file and not last.statuses):
            errors += last.problems[:1]
        notes = [problem for problem in last.problems if problem not in errors]
        shown = (one for file in files if file.shown for one in file.shown.results)
        rejects = [one.rows for one in shown if one.output == REJECTS and one.rows]
        is_ours = REJECTS not in self._flow.outputs  # A flow may have an output of its own by that name.
        return PassResult(ran, last.counts, errors, notes, rejects=rejects if is_ours else [])


def _files_in(launches: Iterable[Launch]) -> int:
    return sum(len(launch.keys or ()) + len(launch.removing) for launch in launches)
