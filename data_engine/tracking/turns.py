"""Runs of one flow take turns on its files, and leave a log from which a dead one is made good.

A run holds a lock for as long as it lives. Its log starts with the files and threads it has taken;
each later line is a record, provisional until its unit has finished.
"""

import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from data_engine.authoring.flow import Flow
from data_engine.errors import LockTimeoutError
from data_engine.storage import journal
from data_engine.storage.locks import Lock, lock_timeout
from data_engine.storage.state import State, short_hash
from data_engine.tracking.records import DeadRun, Ledger, Record


@dataclass(frozen=True)
class Share:
    """What a run has taken."""

    flow: str
    run_id: str
    keys: Sequence[str]
    workers: int
    resume: Sequence[str]
    """The keys that nothing else would start again, were the run to die."""
    inputs: Mapping[str, Any]


class Turn:
    def __init__(self, state: State, flow: Flow, run_id: str) -> None:
        self._state, self._flow, self._run_id = state, flow, run_id
        self._log = _log_path(state, flow, run_id)
        self._alive = _lock_of(self._log)
        self._writing = threading.Lock()
        self._closing = ExitStack()
        self._alive.acquire()

    def wait(
        self,
        ledger: Ledger,
        keys: Sequence[str],
        workers: int,
        resume: Sequence[str],
        inputs: Mapping[str, Any],
    ) -> int:
        """Wait until no other run has these files and a thread is free. Gives the number of threads."""
        state, flow = self._state, self._flow
        if self._log.exists():  # Dagster is trying this very step again
            _adopt(self._log, state, flow, ledger)
        progress, deadline = None, 0.0
        while True:
            with Lock(state.runs / f"{short_hash(flow.short_name)}.gate", flow.id):
                others = live_shares(state, flow)
                # After the look, so that a run which died before it has its records in the ledger.
                recover(state, flow, ledger)
                free = flow.trigger.max_parallel - sum(share.workers for share in others)
                if free > 0 and all(set(keys).isdisjoint(share.keys) for share in others):
                    share = Share(flow.short_name, self._run_id, keys, min(workers, free), resume, inputs)
                    self._open_log = self._closing.enter_context(self._log.open("wb", buffering=0))
                    self._open_log.write(json.dumps(asdict(share)).encode() + b"\n")
                    return share.workers
            if (sizes := [_size(_log_path(state, flow, share.run_id)) for share in others]) != progress:
                progress, deadline = sizes, time.monotonic() + 5 * lock_timeout()
            if time.monotonic() > deadline:
                raise LockTimeoutError(
                    f"{flow.id} is waiting for run {others[0].run_id}, which is making no progress. "
                    "Let it finish, or cancel it."
                )
            time.sleep(0.1)

    def note(self, record: Record, *, final: bool) -> None:
        line = json.dumps({"final": final, "record": record.to_json()}) + "\n"
        with self._writing:
            self._open_log.write(line.encode())

    def show_progress(self) -> None:
        """For a run with no records to note: those waiting for it go by the growth of its log."""
        self._open_log.write(b"{}\n")

    def end(self, *, recorded: bool) -> None:
        """Unless all its records are safely in the ledger, the run leaves its log to be recovered."""
        self._closing.close()
        if recorded:
            self._log.unlink(missing_ok=True)
        self._alive.release()


def live_shares(state: State, flow: Flow) -> list[Share]:
    logs = (log for log in _logs(state, flow) if _is_held(log))
    return [share for log in logs if (share := _share_of(log))]


def is_alive(state: State, flow: Flow, run_id: str) -> bool:
    return _is_held(_log_path(state, flow, run_id))


def units_finished(state: State, flow: Flow, run_id: str) -> int:
    return sum(1 for line in _lines(_log_path(state, flow, run_id)) if line.get("final"))


def flows_with_logs(state: State) -> set[str]:
    return {share.flow for log in state.runs.glob("*.jsonl") if (share := _share_of(log))}


def recover(state: State, flow: Flow, ledger: Ledger) -> None:
    """For each dead run of the flow: restore what it half wrote, and record what it did not."""
    for log in _logs(state, flow):
        if (lock := _lock_of(log)).try_acquire():
            try:
                _adopt(log, state, flow, ledger)
            finally:
                lock.release()


def _adopt(log: Path, state: State, flow: Flow, ledger: Ledger) -> None:
    journal.recover_all(state)
    if share := _share_of(log):
        latest = {line["record"]["key"]: line for line in _lines(log) if "record" in line}
        run = DeadRun(
            run_id=share.run_id,
            finished=[Record.from_json(line["record"]) for line in latest.values() if line["final"]],
            in_flight=[Record.from_json(line["record"]) for line in latest.values() if not line["final"]],
            unstarted=[key for key in share.resume if key not in latest],
            inputs=share.inputs,
        )
        if not ledger.adopt(flow, run):
            return
    log.unlink(missing_ok=True)


def _lines(log: Path) -> Iterator[dict[str, Any]]:
    try:
        with log.open("rb") as lines:
            for line in lines:
                yield json.loads(line)
    except (FileNotFoundError, json.JSONDecodeError):  # ended meanwhile, or died in mid-line
        return


def _share_of(log: Path) -> Share | None:
    return next((Share(**line) for line in _lines(log)), None)


def _logs(state: State, flow: Flow) -> list[Path]:
    return list(state.runs.glob(f"{short_hash(flow.short_name)}.*.jsonl"))


def _log_path(state: State, flow: Flow, run_id: str) -> Path:
    return state.runs / f"{short_hash(flow.short_name)}.{run_id}.jsonl"


def _lock_of(log: Path) -> Lock:
    return Lock(log.with_suffix(".lock"), log)


def _is_held(log: Path) -> bool:
    if not log.with_suffix(".lock").exists():
        return False
    if (lock := _lock_of(log)).try_acquire():
        lock.release()
        return False
    return True


def _size(log: Path) -> int:
    try:
        return log.stat().st_size
    except FileNotFoundError:
        return 0
