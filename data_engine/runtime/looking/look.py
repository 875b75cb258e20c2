"""Gathering the facts for a flow's plan. A look changes no output, and opens no source file."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from data_engine.errors import UnavailableError
from data_engine.model.files import FileVersion, base_name
from data_engine.model.places import WHOLE
from data_engine.model.records import Record
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Load, WriteTable
from data_engine.planning import doubts
from data_engine.planning.facts import Facts
from data_engine.planning.lateness import LateFile, Lateness
from data_engine.planning.plan import plan
from data_engine.planning.resends import judge_batch_files
from data_engine.planning.status import Status
from data_engine.runtime.looking import settling
from data_engine.runtime.looking.arrivals import lateness_of
from data_engine.runtime.looking.dependencies import BusyError, Dependencies
from data_engine.runtime.looking.listing import (
    Listing,
    fallback_dependencies,
    fields_of,
    hint_about_base,
    list_flow,
    units_of,
)
from data_engine.runtime.looking.loaded import LoadedOutput
from data_engine.runtime.looking.outputs import compare_outputs
from data_engine.runtime.open_flow import OpenFlow

INBOX_QUESTION = (
    "Some deleted files' outputs were kept, so this flow goes on keeping them. Say which you mean: "
    'on_delete="keep" for an inbox, or on_delete="set_aside" for outputs that follow the folder.'
)


@dataclass(frozen=True)
class Look:
    """The result of looking at a flow: the facts, the plan made from them, and what to tell people."""

    flow: FlowSpec
    listing: Listing
    facts: Facts
    statuses: dict[str, Status]
    found: Mapping[str, Record]
    """The records that differ from the ledger's because of what the destinations hold."""
    identities: dict[str, str]
    """Which directory each folder is, to be remembered for the next look."""
    paused: str | None
    feeds_others: bool
    """The flow writes to a table, or another flow loads it."""
    undelivered: tuple[str, ...] = ()
    """Why alerts have not gone out."""
    stale_upstream: str | None = None
    """Why what the flow loads may be out of date, although the flow itself can run."""

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(map(attrgetter("state"), (*self.statuses.values(), *self.batch_files.values())))

    @cached_property
    def batch_files(self) -> dict[str, Status]:
        """In a batch with `latest_by`, the files that do not count. `statuses` has only the batch itself."""
        batch = self.facts.records.get(WHOLE)
        return judge_batch_files(self.listing.earlier, batch.failed_members if batch else {})

    @cached_property
    def lateness(self) -> Lateness | None:
        return lateness_of(self.flow, self.listing, self.facts, self.statuses)

    @cached_property
    def late(self) -> list[LateFile]:
        """The files that `expect_files` is waiting for past their time."""
        return self.lateness.listed() if self.lateness else []

    @cached_property
    def doubts(self) -> list[str]:
        """Why the listing cannot be trusted."""
        listing = self.listing
        found = [listing.unreachable, *self.facts.doubts.values()]
        found += [doubts.unreadable_message(*entry) for entry in listing.unreadable.items()]
        if any(status.reason == doubts.MASS_DOUBT for status in self.statuses.values()):
            found.append(doubts.MASS_DOUBT)
        return [doubt for doubt in dict.fromkeys(found) if doubt]

    @property
    def problems(self) -> list[str]:
        """What keeps the flow as a whole from working, the gravest first."""
        found = [self.facts.blocked, *(doubt for doubt in self.doubts if doubt != self.paused)]
        if self.flow.places.one_file and not (self.listing.files or self.listing.unreachable):
            found.append(f"The source {self.flow.places.source} is missing.{hint_about_base(self.flow)}")
        return [problem for problem in found if problem]

    @cached_property
    def duplicates(self) -> list[list[str]]:
        """Sets of files with the same bytes that feed one table or `load`, and so count twice."""
        by_digest = defaultdict(list)
        for key, record in self.facts.records.items() if self.feeds_others else ():
            for name, member in record.members.items():
                by_digest[member.digest].append(name)
            if record.has_outputs and record.outcome in ("done", "held") and key:
                by_digest[record.digest].append(key)
        return sorted(sorted(keys) for digest, keys in by_digest.items() if digest and len(keys) > 1)

    @property
    def leftovers(self) -> list[str]:
        """The outputs that the flow no longer declares. They stay until they are forgotten."""
        receipts = (
            one for record in self.facts.records.values() for one in record.leftovers if not one.match
        )
        counts = Counter(f"{one.output or 'Parquet files'} in {one.location.address}" for one in receipts)
        return [f"{what} ({count})" for what, count in sorted(counts.items())]

    @property
    def notices(self) -> list[str]:
        """What a person should know, although nothing is failing."""
        found = [*self.undelivered, *([INBOX_QUESTION] if self.facts.may_be_an_inbox else [])]
        found += [self.stale_upstream] if self.stale_upstream else []
        found += [
            f"These files have the same bytes, and each counts: {', '.join(keys)}."
            for keys in self.duplicates[:10]
        ]
        if self.leftovers:
            listed = "; ".join(self.leftovers[:10])
            also = " That also deletes the orphans' outputs for good." if self.counts["orphaned"] else ""
            found.append(f"No longer declared, and kept until data-engine forget: {listed}.{also}")
        return found

    def summary(self) -> str:
        """One line with the flow's problems and the number of files in each state."""
        states = self.counts
        counts = [
            f"{len(self.listing.files)} seen",
            f"{states['pending']} due",
            f"{states['settling']} settling",
            f"{states['failed']} failed",
            f"{len(self.listing.ignored)} ignored",
            *([f"{self.lateness.count} late"] if self.lateness and self.lateness.count else []),
            *(f"{count} {state}" for state, count in sorted(states.items()) if state not in _ALWAYS_COUNTED),
        ]
        return " ".join([*self.problems[:3], ", ".join(counts) + "."])

    def unblocked(self) -> "Look":
        """The same look without a pause or a wait, because a run that has been launched tries anyway."""
        if not self.facts.blocked:
            return self
        facts = replace(self.facts, blocked=None)
        return replace(self, facts=facts, statuses=plan(facts))

    def knowing(self, digests: Mapping[str, str]) -> "Look":
        """The same look, planned again now that these files have been read."""
        facts = replace(self.facts, digests=digests)
        return replace(self, facts=facts, statuses=plan(facts))


_ALWAYS_COUNTED = ("done", "pending", "settling", "failed")


def look_at(
    opened: OpenFlow,
    dependencies: Dependencies,
    notes: Mapping[str, Any],
    first_seen: settling.FirstSeen,
    *,
    running: Set[str] = frozenset(),
    only: Collection[str] | None = None,
) -> Look:
    """List the source, compare it with the ledger and the destinations, and plan.

    `first_seen` is updated in place. `running` are the keys that other runs have. With `only`, just those
    files are looked at, and a missing one is skipped and not taken for deleted.
    """
    flow, places, now = opened.flow, opened.flow.places, time.time()
    records = opened.ledger.records(flow.id, only)
    listing = list_flow(opened, records, only)
    units = units_of(flow, listing)
    if only is not None:
        units = {key: units[key] for key in only if key in units}
        records = {key: records[key] for key in units if key in records}
    outputs = compare_outputs(opened, records, others=only is None)
    records = {**records, **outputs.found} if outputs.found else records
    if not flow.version:  # A script may have pointed the flow at other files, which says nothing of these.
        records = {key: one for key, one in records.items() if key in units or one.source == flow.source_id}

    changed = {
        key: file
        for key, file in units.items()
        if (one := records.get(key)) is None or one.revision != file.revision
    }
    missing = [key for key in records.keys() - units.keys() if records[key].outcome != "removed"]
    unsettled = settling.unsettled(
        changed,
        (key for key in missing if not records[key].kept),
        listing,
        first_seen,
        flow.trigger.settle,
        now,
    )
    paused = _pause(notes, listing) or outputs.unavailable
    uses: dict[str, str] = {}
    stale_units: set[str] = set()
    try:
        obstacle, stale_units = _upstream_obstacle(flow, dependencies, records)
        uses = _values_now(dependencies, records)
    except UnavailableError as error:
        obstacle, paused = None, paused or str(error)
    if batch := records.get(WHOLE):
        uses |= fallback_dependencies(listing, batch.failed_members)
    loaded = opened.catalog.loaded_outputs(flow) if only is None else set()
    facts = Facts(
        trigger=flow.trigger,
        version=flow.version,
        source=flow.source_id,
        per_file=places.per_file,
        is_batch=places.is_batch,
        now=now,
        units=units,
        records=records,
        fields=_fields(flow, listing, missing),
        uses=uses,
        lost=outputs.lost,
        misfits={
            key: why for name in loaded for key, why in LoadedOutput(opened, name, records).misfits.items()
        }
        if only is None
        else {key: record.misfit for key, record in records.items()},
        ignored=listing.ignored.keys(),
        inbox_names=listing.inbox_names,
        unsettled=unsettled | _being_written(opened, changed),
        running=running,
        stale=stale_units,
        blocked=f"Paused: {paused}" if paused else obstacle,
    )
    remembered = notes.get("folders") or {}
    in_doubt, identities = _doubts(flow, listing, facts, missing, remembered.get(flow.source_id, {}))
    facts = replace(facts, doubts=in_doubt)
    feeds_others = bool(loaded) or any(isinstance(step, WriteTable) for step in flow.steps)
    undelivered = tuple(one["problem"] for one in notes.get("alerts", {}).values() if "problem" in one)
    stale = dependencies.stale_upstream() if only is None and not facts.blocked else None
    return Look(
        flow, listing, facts, plan(facts), outputs.found, identities, paused, feeds_others, undelivered, stale
    )


def _pause(notes: Mapping[str, Any], listing: Listing) -> str | None:
    """Why the flow is paused, if it is."""
    if listing.is_paused:
        return listing.unreachable
    return pause["reason"] if (pause := notes.get("pause")) and not pause.get("resuming") else None


def _upstream_obstacle(
    flow: FlowSpec, dependencies: Dependencies, records: Mapping[str, Record]
) -> tuple[str | None, set[str]]:
    """Why the flow must wait for one that it loads, and the units that still show that flow's former rows."""
    loads = {step.target: dependencies.loaded(step.target) for step in flow.steps if isinstance(step, Load)}
    for target, loaded in loads.items():
        used = (key for key, one in records.items() if one.written_at and f"load:{target}" in one.uses)
        if loaded.is_empty and (stale := set(used)):
            return (
                f"This flow's outputs are stale: they were made from rows of {loaded.flow.id}, which has "
                "no output now. They are made again when it has one."
            ), stale
    return next(filter(None, (loaded.obstacle() for loaded in loads.values())), None), set()


def _values_now(dependencies: Dependencies, records: Mapping[str, Record]) -> dict[str, str]:
    """The present value of every dependency that these records name."""
    values = {}
    for name in {name for record in records.values() if record.uses for name in record.uses}:
        try:
            values[name] = dependencies.value(name)
        except BusyError:
            continue
    return values


def _fields(flow: FlowSpec, listing: Listing, missing: list[str]) -> dict[str, Any]:
    """The pattern's fields by key. With `latest_by`, deleted files are included, as they may be resends."""
    if flow.places.one_file:
        return {WHOLE: next(iter(listing.fields.values()), {})}
    gone = missing if flow.trigger.latest_by is not None else ()
    return listing.fields | {key: fields for key in gone if (fields := fields_of(flow, key)) is not None}


def _doubts(
    flow: FlowSpec, listing: Listing, facts: Facts, missing: list[str], identities: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """By key, why the listing cannot be trusted; and the folders' identities to remember."""
    places, batch = flow.places, facts.records.get(WHOLE) if facts.is_batch else None
    gone = {places.file_name(key) or "": key for key in missing if facts.records[key].kept in ("", "unseen")}
    present: Collection[str] = [key for key in facts.records if key in listing.files] if gone else ()
    if batch and batch.outcome != "removed":
        absent = (
            batch.members.keys() - listing.files.keys() - listing.ignored.keys() - listing.superseded.keys()
        )
        gone, present = gone | dict.fromkeys(absent, WHOLE), batch.members.keys() - absent
    swapped = doubts.swapped_folders(gone, present, listing.folders, identities)
    everywhere = listing.unreachable
    # A flow that keeps deleted files' outputs can trust an empty folder, since that removes nothing.
    if listing.is_empty and (facts.on_delete != "keep" or facts.is_batch):
        everywhere = (
            f"The folder {places.source_root} is empty, as a dropped share would be, so nothing is removed. "
            "If that is meant, confirm it with: data-engine forget"
        )
    found = {
        key: doubt
        for name, key in gone.items()
        if name not in listing.ignored
        and (doubt := everywhere or doubts.doubt_about(name, listing.unreadable, swapped))
    }
    if batch and not found and _batch_lost_most(batch, gone, listing.files):
        found[WHOLE] = doubts.MASS_DOUBT
    present_ids = {name: folder.identity for name, folder in listing.folders.items() if name not in swapped}
    return found, {**identities, **present_ids} if found or not present_ids else present_ids


def _batch_lost_most(batch: Record, gone: Collection[str], files: Mapping[str, FileVersion]) -> bool:
    """Whether most of a batch's files have vanished at once.

    A look reads no file, so one that has only moved is recognized by its size, with its name or its date.
    """
    moved = {(file.size, base_name(key)) for key, file in files.items()}
    moved_or_renamed = {(file.size, file.modified) for file in files.values()}
    vanished = [
        name
        for name, member in batch.members.items()
        if name in gone and (member.size, base_name(name)) not in moved and member[2:] not in moved_or_renamed
    ]
    return doubts.is_mass_vanishing(len(vanished), len(batch.members))


def _being_written(opened: OpenFlow, changed: Collection[str]) -> set[str]:
    """The changed units whose file is another flow's output, which that flow may yet take back."""
    source, mirror = opened.flow.places.local_source, opened.flow.places.local_mirror
    keys = set()
    for path in opened.journal.open_paths() if changed and source else ():
        is_own = mirror and mirror != source and path.is_relative_to(mirror)
        if source and path.is_relative_to(source) and not is_own:
            name = path.relative_to(source).as_posix()
            keys |= {key for key in changed if key in (name, WHOLE) or key.startswith(f"{name}/")}
    return keys
