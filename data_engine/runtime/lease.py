"""A run's lease: the files and threads that it has taken, for as long as it holds its lock."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from data_engine.errors import LockTimeoutError
from data_engine.ledger.ledger import StoredLease
from data_engine.model.records import Record
from data_engine.runtime.open_flow import FlowStores
from data_engine.storage.locks import BaseLock, lock_timeout


@dataclass(frozen=True)
class LeaseTerms:
    keys: Sequence[str] | None
    """`None` until a run of every file has listed them."""
    sweep: bool
    workers: int
    resume: bool = False
    """Nothing else would start these files again, were the run to die."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    force: bool = False
    since: float = 0

    def conflicts_with(self, other: "LeaseTerms") -> bool:
        return self.sweep or other.sweep or not set(self.keys or ()).isdisjoint(other.keys or ())


def run_lock(stores: FlowStores, run_id: str) -> BaseLock:
    return stores.ledger.lock(f"run {stores.id} {run_id}", f"Run {run_id}")


def live_leases(stores: FlowStores) -> list[StoredLease]:
    return [lease for lease in stores.ledger.leases(stores.id) if run_lock(stores, lease.run_id).is_held()]


class RunLease:
    def __init__(self, stores: FlowStores, run_id: str) -> None:
        self._stores, self._run_id = stores, run_id
        self._in_flight: dict[str, dict[str, Any]] = {}
        self._started = 0
        self._marking = threading.Lock()
        self._alive = run_lock(stores, run_id)
        self._alive.acquire()

    def take(self, wanted: LeaseTerms, most_workers: int, recover: Callable[[], object]) -> LeaseTerms:
        """Wait until no other run has these files and a thread is free."""
        stores, progress, deadline = self._stores, None, 0.0
        while True:
            with stores.gate():
                others = [lease for lease in live_leases(stores) if lease.run_id != self._run_id]
                # After the look at the leases, so that a run which died before it is made good.
                recover()
                all_terms = [LeaseTerms(**lease.lease) for lease in others]
                free = most_workers - sum(terms.workers for terms in all_terms)
                if free > 0 and not any(wanted.conflicts_with(terms) for terms in all_terms):
                    terms = replace(wanted, workers=min(wanted.workers, free), since=time.time())
                    self.update(terms)
                    return terms
            if (now := [(lease.run_id, lease.started_units) for lease in others]) != progress:
                progress, deadline = now, time.monotonic() + 5 * lock_timeout()
            if time.monotonic() > deadline:
                raise LockTimeoutError(
                    f"{stores.id} is waiting for run {others[0].run_id}, which is making no progress. "
                    "Let it finish, or cancel it."
                )
            time.sleep(0.1)

    def update(self, terms: LeaseTerms) -> None:
        self._stores.ledger.set_lease(self._stores.id, self._run_id, asdict(terms))

    def in_flight(self, key: str, record: Record | None) -> None:
        """Note whose steps are starting.

        That they have ended is written with the next start, to save a write.
        """
        with self._marking:
            if record is None:
                self._in_flight.pop(key, None)
                return
            names = (
                "key",
                "source",
                "revision",
                "digest",
                "size",
                "modified",
                "version",
                "inputs",
                "inbox_name",
            )
            self._in_flight[key] = {name: getattr(record, name) for name in names} | {"at": time.time()}
            self._started += 1
            self._stores.ledger.set_in_flight(
                self._stores.id, self._run_id, [*self._in_flight.values()], self._started
            )

    def end(self, *, finished: bool) -> None:
        """A run that did not finish leaves its lease, from which the next look makes it good."""
        try:
            if finished:
                self._stores.ledger.set_lease(self._stores.id, self._run_id, None)
        finally:
            self._alive.release()
