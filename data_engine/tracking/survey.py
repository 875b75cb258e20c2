"""Gathering the facts for the plan. Sensors, schedules, runs and the command line all look this way."""

import time
from collections import Counter
from collections.abc import Collection, Set
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from data_engine.authoring.flow import Flow
from data_engine.authoring.places import WHOLE
from data_engine.authoring.steps import Load
from data_engine.discovery.catalog import Catalog
from data_engine.storage.files import Signature
from data_engine.storage.journal import open_paths
from data_engine.tracking.outputs import lost_outputs, workspace_of
from data_engine.tracking.owners import Owners
from data_engine.tracking.plan import Facts, Status, plan
from data_engine.tracking.records import Ledger, Record
from data_engine.tracking.scan import Listing, age, scan, units_of
from data_engine.tracking.uses import Uses

_Changes = dict[str, tuple[Signature | None, int]]
"""For each unit that differs from its record: its signature, if it is there, and when it changed."""


@dataclass(frozen=True)
class Survey:
    flow: Flow
    listing: Listing
    facts: Facts
    statuses: list[Status]

    @property
    def problems(self) -> list[str]:
        found = [self.listing.problem, *self.listing.unreadable.values(), self.facts.blocked]
        if self.flow.places.one_file and not (self.listing.files or self.listing.problem):
            found.append(f"The source {self.flow.places.source} is missing.")
        return [problem for problem in found if problem]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(map(attrgetter("state"), self.statuses))

    def summary(self) -> str:
        states = self.counts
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

    def unsettled(self, changes: _Changes, settle: float) -> set[str]:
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
    state, places = workspace_of(flow).state, flow.places
    owners, uses = Owners(state), Uses(flow, catalog, ledger)
    records = {key: old for key, old in ledger.records(flow, only).items() if old.outcome != "removed"}
    listing = scan(flow, owners)
    units = units_of(flow, listing)
    if only is not None:
        units = {key: units[key] for key in only if key in units}
        records = {key: records[key] for key in only if key in records}

    changes: _Changes = {
        key: (signature, signature[2])
        for key, signature in units.items()
        if (old := records.get(key)) is None or old.signature != signature
    }
    doubts, origins = {}, {}
    for key in records.keys() - units.keys():
        name = places.file_name(key) or ""
        changes[key] = None, listing.last_change_near(name)
        if doubt := listing.doubt(name):
            doubts[key] = doubt
        elif records[key].made_by and (source := places.source_file(key)) and not owners.get(source):
            origins[key] = records[key].origin  # the flow that made it has removed it
    for key in changes.keys() & units.keys() if origins else ():
        if (source := places.source_file(key)) and (origin := owners.ancestry(source)[1]):
            origins[key] = origin
    if places.source and not places.unit_has_file:
        _weigh_batch(listing, records.get(WHOLE), changes, doubts)
    unsettled = (stillness or Stillness()).unsettled(changes, flow.trigger.settle)
    if changes and places.source:
        unsettled |= _being_written(flow, open_paths(state), changes.keys())

    lost = lost_outputs(flow, records)
    for key, old in records.items():
        if old.outcome == "held" and old.renamed_from in listing.files:  # its outputs are another file's now
            lost[key] = f"made as {old.renamed_from}"
    loads = (uses.loadable(step.target) for step in flow.steps if isinstance(step, Load))
    facts = Facts(
        watch=flow.trigger,
        version=flow.origin.version or "",
        now=time.time(),
        units=units,
        records=records,
        uses={
            name: uses.value(name)
            for name in {name for old in records.values() if old.uses for name in old.uses}
        },
        lost=lost,
        doubts=doubts,
        origins=origins,
        unsettled=unsettled,
        running=running,
        blocked=next(filter(None, (loadable.obstacle() for loadable in loads)), None),
    )
    return Survey(flow, listing, facts, plan(facts))


def _weigh_batch(listing: Listing, record: Record | None, changes: _Changes, doubts: dict[str, str]) -> None:
    """A batch stands for all its files: any of them may have just gone, or be out of sight."""
    if WHOLE in changes:
        signature, changed_at = changes[WHOLE]
        changes[WHOLE] = signature, max([changed_at, *listing.folders.values()])
    for place, why in listing.unreadable.items():
        parent, _, name = place.rpartition("/")
        had_files = record.folders if record else ()
        if any(
            f"{folder}/".startswith(f"{place}/") or (folder == parent and "." in name) for folder in had_files
        ):
            doubts[WHOLE] = f"{why} The batch waits for it."


def _being_written(flow: Flow, paths: list[Path], changed: Set[str]) -> set[str]:
    """The changed units whose source is another flow's output, which that flow may yet take back."""
    source, mirror, keys = flow.places.source, flow.places.mirror, set()
    for path in paths:
        if (
            source
            and path.is_relative_to(source)
            and not (mirror and mirror != source and path.is_relative_to(mirror))
        ):
            name = path.relative_to(source).as_posix()
            keys |= {key for key in changed if key in (name, WHOLE) or key.startswith(f"{name}/")}
    return keys
