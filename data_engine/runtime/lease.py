"""Leases, which keep two runs of a flow off the same file and the flow within `max_parallel`.

A lease is a row in the ledger. Its run also holds a lock, which dies with the process, so a lease whose lock
is free belongs to a dead run.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from data_engine.errors import LockTimeoutError
from data_engine.ledger.ledger import StoredLease
from data_engine.runtime.open_flow import FlowStores
from data_engine.storage.locks import BaseLock, lock_timeout


@dataclass(frozen=True)
class LeaseTerms:
    """What a run has taken, and how to resume it. The fields' names are stored in the ledger."""

    keys: Sequence[str] | None
    """A run of every file has `None` here until it has listed them."""
    sweep: bool
    """The run has the whole flow to itself."""
    workers: int
    resume: bool = False
    """If the run dies, its files are marked as interrupted, as nothing else would start them again."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    force: bool = False
    since: float = 0

    def conflicts_with(self, other: "LeaseTerms") -> bool:
        return self.sweep or other.sweep or not set(self.keys or ()).isdisjoint(other.keys or ())


def run_lock(stores: FlowStores, run_id: str) -> BaseLock:
    """The lock that a run holds for as long as it lives."""
    return stores.ledger.lock(f"run {stores.id} {run_id}", f"Run {run_id}")


def live_leases(stores: FlowStores) -> list[StoredLease]:
    return [lease for lease in stores.ledger.leases(stores.id) if run_lock(stores, lease.run_id).is_taken()]


class RunLease:
    """One run's own lease. Making it takes the run's lock, and `end` releases that."""

    def __init__(self, stores: FlowStores, run_id: str) -> None:
        self._stores, self._run_id = stores, run_id
        self._in_flight: dict[str, dict[str, Any]] = {}
        self._started = 0
        self._progress: object = None
        self._deadline = 0.0
        """How far the other runs had come when that last changed, and when to stop waiting for them."""
        self._marking = threading.Lock()
        self._alive = run_lock(stores, run_id)
        self._alive.acquire()

    def take(self, wanted: LeaseTerms, most_workers: int, recover: Callable[[], object]) -> LeaseTerms:
        """Wait until no other run has these files and a thread is free, and give the terms granted.

        The wait ends in an error only if the other runs stop starting new units.
        """
        # Whoever waits for the whole flow holds this, or runs that overlap could keep it waiting for ever.
        first_in_line = self._stores.ledger.lock(f"line {self._stores.id}", self._stores.id)
        with ExitStack() as line:
            is_first = False
            while True:
                if wanted.sweep and not is_first and (is_first := first_in_line.try_acquire()):
                    line.callback(first_in_line.release)
                if terms := self._try_to_take(wanted, most_workers, recover, first_in_line):
                    return terms
                time.sleep(0.1)

    def _try_to_take(
        self, wanted: LeaseTerms, most_workers: int, recover: Callable[[], object], line: BaseLock
    ) -> LeaseTerms | None:
        stores = self._stores
        with stores.gate():
            others = [lease for lease in live_leases(stores) if lease.run_id != self._run_id]
            # Recovery comes second, so that it covers every run that was not found alive above.
            recover()
            all_terms = [LeaseTerms(**lease.lease) for lease in others]
            free = most_workers - sum(terms.workers for terms in all_terms)
            has_conflict = any(wanted.conflicts_with(terms) for terms in all_terms)
            if free > 0 and not has_conflict and (wanted.sweep or not line.is_taken()):
                terms = replace(wanted, workers=min(wanted.workers, free), since=time.time())
                self.update(terms)
                return terms
        if (now := [(lease.run_id, lease.started_units) for lease in others]) != self._progress:
            self._progress, self._deadline = now, time.monotonic() + 5 * lock_timeout()
        if others and time.monotonic() > self._deadline:
            raise LockTimeoutError(
                f"{stores.id} is waiting for run {others[0].run_id}, which is making no progress. "
                "Let it finish, or cancel it."
            )
        return None

    def update(self, terms: LeaseTerms) -> None:
        self._stores.ledger.set_lease(self._stores.id, self._run_id, asdict(terms))

    def in_flight(self, key: str, unit: dict[str, Any] | None) -> None:
        """Note that a unit's steps or sinks are starting or, with `None`, that they have ended.

        If the process dies, recovery suspects these units. To save a write, an end is stored only together
        with the next start.
        """
        with self._marking:
            if unit is None:
                self._in_flight.pop(key, None)
                return
            self._in_flight[key] = unit | {"at": time.time()}
            self._started += "listed" in unit
            self._stores.ledger.set_in_flight(
                self._stores.id, self._run_id, [*self._in_flight.values()], self._started
            )

    def end(self, *, finished: bool) -> None:
        """Release the lock. An unfinished run leaves its lease, so that the next look recovers it."""
        try:
            if finished:
                self._stores.ledger.set_lease(self._stores.id, self._run_id, None)
        finally:
            self._alive.release()
