"""Gathering the facts that the plan needs. Sensors, schedules, runs and the command line all look this way."""

import os
import time
from collections import Counter
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass

from data_engine.authoring.flow import Flow
from data_engine.authoring.places import WHOLE
from data_engine.authoring.steps import Load
from data_engine.discovery.catalog import Catalog
from data_engine.tracking.outputs import lost_outputs, workspace_of
from data_engine.tracking.owners import Owners
from data_engine.tracking.plan import Facts, Status, plan
from data_engine.tracking.records import Ledger, Record
from data_engine.tracking.scan import Listing, Signature, scan, units_of
from data_engine.tracking.uses import Uses


@dataclass(frozen=True)
class Survey:
    flow: Flow
    listing: Listing
    facts: Facts
    statuses: list[Status]

    @property
    def problems(self) -> list[str]:
        found = [self.listing.problem, *self.listing.unreadable.values(), self.facts.blocked]
        return [problem for problem in found if problem]

    def summary(self) -> str:
        states = Counter(status.state for status in self.statuses)
        counts = [
            f"{len(self.listing.files)} seen",
            f"{states['pending']} due",
            f"{states['settling']} settling",
            f"{states['failed']} failed",
            f"{len(self.listing.ignored)} ignored",
            *(f"{states[state]} {state}" for state in ("running", "outdated", "orphaned") if states[state]),
        ]
        return " ".join([", ".join(counts) + ".", *self.problems[:3]])


class Stillness:
    """How long each change has stood. A file's change time says so at once; watching it works anywhere."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Signature | None, float]] = {}

    def unsettled(self, changes: Mapping[str, tuple[Signature | None, int]], settle: float) -> set[str]:
        now = time.monotonic()
        self._seen = {
            key: seen if (seen := self._seen.get(key)) and seen[0] == signature else (signature, now)
            for key, (signature, _) in changes.items()
        }
        return {
            key
            for key, (_, changed_at) in changes.items()
            if now - self._seen[key][1] < settle and age(changed_at) < settle
        }


def age(changed_at: int) -> float:
    """Seconds since a change time. Windows has none, so there nothing is known to be old."""
    return 0 if os.name == "nt" else time.time() - changed_at / 1e9


def survey(
    flow: Flow,
    catalog: Catalog,
    ledger: Ledger,
    *,
    running: Set[str] = frozenset(),
    stillness: Stillness | None = None,
    only: Collection[str] | None = None,
) -> Survey:
    """Look at a workspace flow. Nothing is changed, and no source file is opened."""
    owners, uses = Owners(workspace_of(flow).state), Uses(flow, catalog, ledger)
    records = {key: old for key, old in ledger.records(flow, only).items() if old.outcome != "removed"}
    listing = scan(flow, owners)
    units = units_of(flow, listing)
    if only is not None:
        units = {key: units[key] for key in only if key in units}
        records = {key: records[key] for key in only if key in records}

    changes: dict[str, tuple[Signature | None, int]] = {}
    for key, signature in units.items():
        if (record := records.get(key)) is None or record.signature != signature:
            changes[key] = signature, signature[2]
    doubts = {}
    for key in records.keys() - units.keys():
        name = flow.places.file_name(key) or ""
        changes[key] = None, listing.last_change_near(name)
        if doubt := listing.doubt(name):
            doubts[key] = doubt
    if flow.places.source and flow.places.source_file(WHOLE) is None:
        _weigh_batch(listing, records.get(WHOLE), changes, doubts)

    loads = (uses.loadable(step.target) for step in flow.steps if isinstance(step, Load))
    facts = Facts(
        watch=flow.trigger,
        version=flow.origin.version or "",
        now=time.time(),
        units=units,
        records=records,
        uses={name: uses.value(name) for name in {name for old in records.values() for name in old.uses}},
        lost=lost_outputs(flow, records),
        doubts=doubts,
        unsettled=(stillness or Stillness()).unsettled(changes, flow.trigger.settle)
        if flow.trigger.settle
        else set(),
        running=running,
        blocked=next(filter(None, (loadable.obstacle() for loadable in loads)), None),
    )
    return Survey(flow, listing, facts, plan(facts))


def _weigh_batch(
    listing: Listing,
    record: Record | None,
    changes: dict[str, tuple[Signature | None, int]],
    doubts: dict[str, str],
) -> None:
    """A batch stands for all its files: any of them may have just gone, or be out of sight."""
    if WHOLE in changes:
        signature, changed_at = changes[WHOLE]
        changes[WHOLE] = signature, max([changed_at, *listing.folders.values()])
    if record and record.written_at and (hidden := listing.unreadable.keys() - set(record.unreadable)):
        doubts[WHOLE] = listing.unreadable[min(hidden)]
