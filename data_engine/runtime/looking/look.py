"""Gathering the facts for a flow's plan. A look changes no output, and opens no source file."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from data_engine.errors import UnavailableError
from data_engine.model.column_names import RenamedColumn, renamed_columns
from data_engine.model.facts import Column, File
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Load
from data_engine.planning import doubts
from data_engine.planning.batch import members_of
from data_engine.planning.copies import differing_slots, wanted_receipts
from data_engine.planning.facts import Facts
from data_engine.planning.lateness import LateFile, Lateness
from data_engine.planning.plan import plan
from data_engine.planning.status import Status
from data_engine.runtime.handwritten.losses import lost_hand_files
from data_engine.runtime.looking import settling
from data_engine.runtime.looking.arrivals import lateness_of
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.doubting import doubts_about
from data_engine.runtime.looking.listing import Listing, hint_about_base, list_flow, listed_of
from data_engine.runtime.looking.survey import Survey
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.left_out import LeftOut, RollCall, left_out_of

INBOX_QUESTION = (
    "Some deleted files' outputs were kept, so this flow goes on keeping them. Say which you mean: "
    'on_delete="keep" for an inbox, or on_delete="set_aside" for outputs that follow the folder.'
)


@dataclass(frozen=True)
class Look:
    """The result of looking at a flow: the facts, the plan made from them, and what to tell people."""

    listing: Listing
    facts: Facts
    found: Survey | None
    """The receipts in the outputs, if they were read."""
    gather: Callable[[Mapping[str, File]], Facts]
    """Gives the facts again for other files of the ledger, with the same listing."""
    to_remember: Mapping[str, Any]
    """The notes by which a later look can tell a dropped mount or a mass loss."""
    paused: str | None
    feeds_others: bool
    """The flow writes to a table, or another flow loads it."""
    left_out: LeftOut
    """The quiet files, which are in none of the other fields."""
    notes: Mapping[str, Any]
    sequence: int
    """The flow's notes and sequence number before its facts were read."""
    leftovers: tuple[str, ...] = ()
    """The outputs that the flow no longer declares. They stay until they are forgotten."""
    undelivered: tuple[str, ...] = ()
    """Why alerts or feedback have not gone out."""
    stale_upstream: str | None = None
    """Why what the flow loads may be out of date, although the flow itself can run."""

    @property
    def flow(self) -> FlowSpec:
        return self.facts.flow

    @cached_property
    def statuses(self) -> dict[str, Status]:
        return plan(self.facts)

    @cached_property
    def counts(self) -> Counter[str]:
        states = map(attrgetter("state"), (*self.statuses.values(), *self.batch_files.values()))
        return Counter(states) + Counter(done=len(self.left_out))

    @cached_property
    def batch_files(self) -> dict[str, Status]:
        """In a batch, the files that are gone or are not given to it. `statuses` has only the batch."""
        return members_of(self.facts).others if self.flow.places.is_batch else {}

    @cached_property
    def lateness(self) -> Lateness | None:
        return lateness_of(self.listing, self.facts, self.statuses | self.batch_files)

    @cached_property
    def late(self) -> list[LateFile]:
        """The files that `expect_files` is waiting for past their time."""
        return self.lateness.listed() if self.lateness else []

    @cached_property
    def doubts(self) -> list[str]:
        """Why the listing cannot be trusted."""
        listing = self.listing
        found = [listing.unreachable, *self.facts.doubts.values(), *listing.ambiguous.values()]
        found += [doubts.unreadable_message(*entry) for entry in listing.unreadable.items()]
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
        for key, counting in self.facts.choice.counting.items() if self.feeds_others else ():
            for name, digest in ({key: counting.success.digest} if key else counting.success.members).items():
                by_digest[digest].append(name)
        return sorted(sorted(keys) for digest, keys in by_digest.items() if digest and len(keys) > 1)

    @cached_property
    def renamed_columns(self) -> list[RenamedColumn]:
        """The new columns that have appeared in a table or `load` just as a similar one went empty."""
        counting = self.facts.choice.counting.values() if self.feeds_others else ()
        first_with: dict[str, dict[tuple[Column, ...], str]] = defaultdict(dict)
        for file, success, _ in sorted(counting, key=lambda one: (one.file.version.time, one.file.key)):
            for result in success.results if success.code == self.flow.version else ():
                first_with[result.output].setdefault(result.columns, file.key)
        found = (
            renamed_columns(
                (key, [one.name for one in columns if one.type != "Null"]) for columns, key in some.items()
            )
            for some in first_with.values()
        )
        return list(dict.fromkeys(one for some in found for one in some))

    @property
    def notices(self) -> list[str]:
        """What a person should know, although nothing is failing."""
        found = [*self.undelivered, *([INBOX_QUESTION] if self.facts.may_be_an_inbox else [])]
        found += [self.stale_upstream] if self.stale_upstream else []
        found += [
            f"These files have the same bytes, and each counts: {', '.join(keys)}."
            for keys in self.duplicates[:10]
        ]
        found += map(str, self.renamed_columns[:10])
        if self.leftovers:
            found.append(
                f"No longer declared, and kept until data-engine forget: {'; '.join(self.leftovers[:10])}."
            )
        return found

    def summary(self) -> str:
        """One line with the flow's problems and the number of files in each state."""
        states = self.counts
        counts = [
            f"{len(self.listing.files) + len(self.left_out)} seen",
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
        return replace(self, facts=replace(self.facts, blocked=None)) if self.facts.blocked else self

    def with_files(self, files: Mapping[str, File], *, is_synced: bool = False) -> "Look":
        """The same look after the ledger has changed and, if `is_synced`, the outputs with it."""
        unsynced = {} if is_synced else self.facts.unsynced
        facts = replace(self.gather(files), blocked=self.facts.blocked, unsynced=unsynced)
        listing = replace(self.listing, files=dict(facts.listed)) if self.left_out else self.listing
        return replace(self, listing=listing, facts=facts, left_out=left_out_of(files))


_ALWAYS_COUNTED = ("done", "pending", "settling", "failed")


def look_at(
    opened: OpenFlow,
    dependencies: Dependencies,
    notes: Mapping[str, Any],
    first_seen: settling.FirstSeen,
    found: Survey | None,
    *,
    running: Set[str] = frozenset(),
    only: Collection[str] | None = None,
) -> Look:
    """List the source, compare it with the ledger and the receipts in `found`, and plan.

    `first_seen` is updated in place. `running` are the keys that other runs have. With `only`, just those
    files are looked at, and a missing one is skipped and not taken for deleted.
    """
    flow, sequence = opened.flow, opened.ledger.sequence(opened.id)
    files = opened.files()
    roll = RollCall(left_out.roster) if (left_out := left_out_of(files)) and only is None else None
    listing = list_flow(opened, files, only, roll)
    if roll and opened.view:
        left_out = (files := opened.view.with_keys([*roll.close(), *listing.files])).left_out
        listing.files |= roll.listed(left_out)
        listing.is_empty &= not listing.files
    listed = listed_of(flow, listing)
    if only is not None:
        listed = {key: listed[key] for key in only if key in listed}
    loaded, pauses = opened.mirror.loaded, [_pause(notes, listing)]
    first = Facts(flow=flow, now=time.time(), listed=listed, files=_own(flow, files, listed, only))
    unsettled = settling.unsettled_in(first, listing, first_seen, opened.journal.open_paths)
    in_doubt, to_remember = doubts_about(first, listing, notes, len(left_out))
    # These rules ask which other files a folder has.
    if roll and opened.view and (in_doubt or listing.unreachable or listing.delta_tables()):
        opened.view.see_all()
        return look_at(opened, dependencies, notes, first_seen, found, running=running)
    try:
        obstacle, stale = _upstream_obstacle(flow, dependencies, first.files)
    except UnavailableError as error:
        obstacle, stale, pauses = None, set(), [*pauses, str(error)]

    def gather(now_known: Mapping[str, File]) -> Facts:
        there = {**listed, **roll.listed(left_out_of(now_known))} if roll else listed
        own, uses = _own(flow, now_known, there, only), {}
        try:
            uses = {name: dependencies.value(name) for name in _names_used(own)}
        except UnavailableError as error:
            pauses.append(str(error))
        return replace(
            first,
            now=time.time(),
            listed=there,
            files=own,
            choice=opened.choose(now_known),
            uses=uses,
            lost=lost_hand_files(opened, own),
            doubts=in_doubt,
            inbox_names=listing.inbox_names,
            unsettled=unsettled,
            running=running,
            wiped_at=notes.get("wiped_at", 0),
            stale=stale,
        )

    facts = gather(files)
    paused = next(filter(None, pauses), None)
    blocked = f"Paused: {paused}" if paused else obstacle
    return Look(
        listing,
        replace(facts, blocked=blocked, unsynced=_unsynced(facts, found, left_out) if found else {}),
        found,
        gather,
        to_remember if flow.version else {},
        paused,
        feeds_others=bool(loaded) or any(not target.is_folder for target in flow.targets.values()),
        left_out=left_out,
        notes=notes,
        sequence=sequence,
        leftovers=_leftovers(opened, found) if found else (),
        undelivered=(
            *notes.get("board", ()),
            *(one["problem"] for one in notes.get("alerts", {}).values() if "problem" in one),
            *notes.get("feedback", {}).get("problems", ()),
        ),
        stale_upstream=dependencies.stale_upstream() if only is None and not blocked else None,
    )


def _own(
    flow: FlowSpec, files: Mapping[str, File], listed: Collection[str], only: Collection[str] | None
) -> Mapping[str, File]:
    """The ledger's files that this look can say anything about."""
    if only is not None:
        return {key: files[key] for key in listed if key in files}
    if not flow.version:  # A script may have pointed the flow at other files, which says nothing of these.
        return {
            key: one for key, one in files.items() if key in listed or not key or one.source == flow.source_id
        }
    return files


def _names_used(files: Mapping[str, File]) -> set[str]:
    there = [file for file in files.values() if not file.gone_at]
    names = {name for file in there if file.latest for name in file.latest.uses}
    return names | {name for file in there for setback in file.setbacks for name in setback.uses}


def _unsynced(facts: Facts, found: Survey, left_out: LeftOut) -> dict[str, str]:
    wanted, keys = wanted_receipts(facts.flow, facts.choice, "", 0), {}
    for output, existing in found.ours.items():
        for slot in differing_slots(existing, wanted[output]):
            receipt = wanted[output].get(slot) or existing[slot]
            keys[receipt.of.key] = receipt.name if output.is_folder else f"table {receipt.name}"
    # The survey has found these in place, and they came into view only after it.
    later = {*left_out.in_view["key"]} - {*found.left_out.in_view["key"]}
    return {key: output for key, output in keys.items() if key not in later}


def _leftovers(opened: OpenFlow, found: Survey) -> tuple[str, ...]:
    whole = [str(one) for one in opened.noted_outputs("outputs") if one not in opened.flow.targets.values()]
    folders = ((output, receipts) for output, receipts in found.undeclared.items() if output.is_folder)
    files = {
        f"{one.output or ('workbooks' if one.ending else 'Parquet files')} in {output}"
        for output, receipts in folders
        for one in receipts
    }
    return tuple(sorted({*whole, *files}))


def _pause(notes: Mapping[str, Any], listing: Listing) -> str | None:
    """Why the flow is paused, if it is."""
    if listing.is_paused:
        return listing.unreachable
    return pause["reason"] if (pause := notes.get("pause")) and not pause.get("resuming") else None


def _upstream_obstacle(
    flow: FlowSpec, dependencies: Dependencies, files: Mapping[str, File]
) -> tuple[str | None, set[str]]:
    """Why the flow must wait for one that it loads, and the units that still show that flow's former rows."""
    loads = {step.target: dependencies.loaded(step.target) for step in flow.steps if isinstance(step, Load)}
    for target, loaded in loads.items():
        used = (
            key
            for key, one in files.items()
            if one.shown and not one.gone_at and f"load:{target}" in one.shown.uses
        )
        if loaded.is_empty and (stale := set(used)):
            return (
                f"This flow's outputs are stale: they were made from rows of {loaded.flow.id}, which has "
                "no output now. They are made again when it has one."
            ), stale
    return next(filter(None, (loaded.obstacle() for loaded in loads.values())), None), set()
