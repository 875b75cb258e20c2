"""The child processes in which the command executes Dagster runs.

A file can crash the process that reads it, and that must not end the command.
"""

import atexit
import gc
import io
import multiprocessing
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self

import dagster as dg

from data_engine.errors import describe_error
from data_engine_dagster import internals, naming
from data_engine_dagster.cli.home import job_of, open_instance, open_repositories
from data_engine_dagster.runs.active import close_dead_run, mark_interrupted


class RunProcess:
    """One child process. It is kept from run to run, and replaced if it dies."""

    may_fork = False
    """Forking saves importing Dagster again. It is safe only before the command has started a thread."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None
        self._has_run = False
        self._run_id: str | None = None

    def start_early(self, *, load: bool) -> None:
        """Fork the process now, where that is safe. With `load`, it loads the definitions at once."""
        if self.may_fork:
            self._start("fork", load=load)

    def execute(
        self, flow_id: str, request: dg.RunRequest, run_id: str, meanwhile: Callable[[], None]
    ) -> str | None:
        """Execute one run, calling `meanwhile` four times a second. Give the reason if the run fails."""
        process = (
            self._process if self._process and self._process.is_alive() else self._start("spawn", load=True)
        )
        self._has_run, self._run_id = True, run_id
        # A process that has not answered is killed, or the next run would be given this run's answer.
        with ExitStack() as unanswered, suppress(EOFError, OSError):
            unanswered.callback(self.kill)
            self._pipe.send((flow_id, dict(request.run_config), dict(request.tags), run_id))
            while not self._pipe.poll(0.25) and process.is_alive():
                meanwhile()
            if self._pipe.poll():
                reason: str | None = self._pipe.recv()
                unanswered.pop_all()
                return reason
        return "The run's process died."

    def interrupt(self, instance: dg.DagsterInstance) -> None:
        """Stop the run that is going, if there is one, because the command is ending."""
        if (run_id := self._run_id) and (run := instance.get_run_by_id(run_id)) and not run.is_finished:
            mark_interrupted(instance, run_id)
            if sys.platform != "win32" and self._process and self._process.pid:
                with suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGKILL)  # The programs that steps started end too.
            self.kill()
            close_dead_run(instance, run_id)

    def close(self) -> None:
        """End an idle process. One that has run users' steps gets time to run their exit handlers."""
        if (process := self._process) and self._has_run:
            with suppress(OSError):
                self._pipe.send(None)
            process.join(10)
        self.kill()

    def kill(self) -> None:
        if process := self._process:
            process.kill()
            process.join()
        self._process, self._has_run = None, False

    def _start(self, method: str, *, load: bool) -> BaseProcess:
        context: Any = multiprocessing.get_context(method)
        self._pipe, theirs = context.Pipe()
        process: BaseProcess = context.Process(target=_serve, args=(theirs, load))
        process.start()
        theirs.close()
        self._process = process
        return process


class RunProcesses:
    """The command's processes, which its flows borrow. Enter it before the command has loaded any flow."""

    def __init__(self, count: int) -> None:
        self.all = [RunProcess() for _ in range(count)]
        # The process that was used last comes first, because it has loaded the definitions already.
        self._idle: queue.LifoQueue[RunProcess] = queue.LifoQueue()

    def __enter__(self) -> Self:
        for number, process in enumerate(self.all):
            process.start_early(load=number == 0)
        for process in reversed(self.all):
            self._idle.put(process)
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.all:
            process.kill()

    @contextmanager
    def borrow(self, most: int) -> Iterator[list[RunProcess]]:
        """Wait for one process, and also take those that are idle, up to `most` in all."""
        borrowed = [self._idle.get()]
        try:
            with suppress(queue.Empty):
                while len(borrowed) < most:
                    borrowed.append(self._idle.get_nowait())
            yield borrowed
        finally:
            for process in reversed(borrowed):
                self._idle.put(process)


def _serve(pipe: Connection, load: bool) -> None:
    """The child process: execute each run that comes through the pipe."""
    _exit_with_parent()
    if load:
        with suppress(Exception):  # The first run meets the same error, and reports it.
            _repositories()
    with suppress(EOFError):
        while job := pipe.recv():
            pipe.send(_execute(*job))
    _finish_as_python_would()


def _finish_as_python_would() -> None:
    """Run the steps' exit handlers and flush the files that they left open. A forked process does neither."""
    atexit._run_exitfuncs()
    for one in gc.get_objects():
        if type(one) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                one.flush()


def _exit_with_parent() -> None:
    """Exit when the command does, even if it is killed. The next command or tick recovers the run."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.setpgrp()  # Dagster's helper processes would each answer the terminal's Ctrl+C with a traceback.
    threading.Thread(target=wait, daemon=True).start()


_repositories, _instance = cache(open_repositories), cache(open_instance)


def _execute(flow_id: str, run_config: dict[str, Any], tags: dict[str, str], run_id: str) -> str | None:
    reason = None
    try:
        job = job_of(flow_id, _repositories())
        for event in internals.execute_here(
            _instance(),
            job,
            sensor=naming.sensor_name(flow_id),
            run_id=run_id,
            run_config={**run_config, "loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
            tags=tags,
        ):
            if event.is_failure:
                reason = reason or _reason(event) or f"Run {run_id} failed. See it in the Dagster UI."
    except Exception as error:
        return describe_error(error)
    return reason


def _reason(event: dg.DagsterEvent) -> str | None:
    if not event.is_step_failure:
        return None
    failure = event.step_failure_data
    if failure.user_failure_data:
        return failure.user_failure_data.description
    return (failure.error.cause or failure.error).message.strip() if failure.error else None
