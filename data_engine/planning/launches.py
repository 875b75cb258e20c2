"""The one launch policy: which runs start, for a sensor, a file event, a schedule and `run --once` alike."""

import math
import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

from data_engine.model.facts import File, Setback
from data_engine.model.places import WHOLE
from data_engine.planning.batch import unread_members
from data_engine.planning.facts import Facts
from data_engine.planning.order import resend_group
from data_engine.planning.status import Status

FILES_PER_EXTRA_RUN = 200
"""A backlog gets one run for every so many files. With fewer, another run costs more than it saves."""
MOST_PER_RUN = 1000


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What one run is asked to do."""

    keys: Sequence[str] | None = None
    """The units to work on, or `None` for all of them."""
    removing: Sequence[str] = ()
    """The files whose outputs the plan would take away. A sweep does not rely on this, and plans again."""
    sweep: bool = True
    """Look at the whole folder and follow deletions and renames, with the flow to itself. Otherwise the run
    looks only at `keys`, and may work beside other runs."""
    force: bool = True
    """Also run the files that are up to date."""
    insist: bool = False
    """A person asked for these very files, so even those archived or waiting under a kept name are forced."""
    retries: bool = False
    """Try the failed files again now, whatever their backoff, unless it was their data that failed."""
    workers: int | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    is_retry: bool = False
    """All its work is what earlier runs failed at or left undone."""


@dataclass(frozen=True)
class ActiveRun:
    """A run that is queued or alive, with the files and threads that it has or will take."""

    run_id: str
    keys: Collection[str]
    workers: int
    sweep: bool
    is_retry: bool = False
    has_lease: bool = False


@dataclass(frozen=True)
class Occasion:
    """Who asks which runs should start."""

    kind: Literal["tick", "file event", "clock", "person"]
    active: Sequence[ActiveRun] = ()
    passed_over: Set[str] = frozenset()
    """Files that are not to be started now, whatever their state."""
    follows_retry: bool = False
    """The flow's last run was a retry."""
    since: float = 0
    """When the person asked. Each file is forced, or tried again, only once after that."""
    force: bool = False
    most_runs: int | None = None


def what_starts(statuses: Mapping[str, Status], facts: Facts, occasion: Occasion) -> list[Launch]:
    trigger, kind, active = facts.flow.trigger, occasion.kind, occasion.active
    forces = occasion.force or (kind in ("clock", "person") and not trigger.only_when_due)
    forced = _to_force(statuses, facts, occasion) if forces else {}
    due = {key: one for key, status in statuses.items() if (one := _if_due(status, facts, occasion))} | forced
    work = [status for key, status in due.items() if key not in occasion.passed_over]
    if kind == "clock":
        # A run that has to wait for a retry does so by itself, since its time will not recur.
        is_free = all(run.is_retry for run in active)
        return _divided(work, facts, trigger.max_parallel, bool(forced), occasion) if is_free else []
    slots = trigger.max_parallel - sum(run.workers for run in active)
    # A sweep follows deletions and renames in the whole folder, so no other run may overlap it.
    any_sweep = any(run.sweep for run in active) or any(status.needs_sweep for status in work)
    if slots < 1 or (active and (any_sweep or kind == "file event")):
        return []
    if kind == "file event" and len(work) > FILES_PER_EXTRA_RUN:
        return []
    # A file that may have crashed its process runs alone, so that it cannot take other files down again.
    suspects = sorted(
        (one for one in work if _crash_tries(one, facts)), key=lambda one: _crash_tries(one, facts) or ()
    )
    others = [one for one in work if not _crash_tries(one, facts)]
    # When there are other files too, the two kinds take turns, so that neither starves the other.
    alone = suspects[: slots if not others else int(not occasion.follows_retry)]
    launches = [launch for one in alone for launch in _divided([one], facts, 1, False, occasion)]
    if launches and (any_sweep or kind == "person" or not facts.flow.places.per_file):
        return launches[:1]
    return launches + _divided(others, facts, slots - len(launches), bool(forced), occasion)


def units_to_make(
    statuses: Mapping[str, Status], facts: Facts, launch: Launch, asked: Set[str], *, steps_alone: bool
) -> dict[str, Status]:
    """The units that a run is to make, chosen from its own plan, which is newer than its launch.

    `steps_alone` says that a person has asked for some stored steps only.
    """
    if launch.force and _is_unstarted_batch(statuses, facts):
        return {WHOLE: Status(WHOLE, "pending", "new", "make")}
    if facts.flow.places.is_batch and (unread_members(facts) or facts.missing):
        return {}
    # When the latest file of a group fails or goes, an earlier one that nobody asked for takes its place.
    groups = set() if steps_alone else {resend_group(facts.flow, key) for key in (*asked, *launch.removing)}
    work = {}
    for key, status in statuses.items():
        is_due, setbacks = status.action == "make", facts.files[key].setbacks if key in facts.files else ()
        may_stand_in = is_due and status.cause == "change" and resend_group(facts.flow, key) in groups
        if not facts.is_certain(key) or not (key in asked or may_stand_in):
            continue
        if is_due or ((launch.force or steps_alone) and may_be_forced(status, facts, insist=launch.insist)):
            work[key] = status
        elif (
            launch.retries
            and status.state == "failed"
            and any(one.stage in ("read", "steps", "sinks") and is_worth_a_try(one) for one in setbacks)
        ):
            work[key] = status._replace(cause="retry")
    return work


def next_round(work: Mapping[str, Status], facts: Facts, finished: Set[str]) -> dict[str, Status]:
    """The work that is left. Doubtful files wait until some file has shown if the steps write by hand."""
    left = {key: status for key, status in work.items() if key not in finished}
    doubtful = dict.fromkeys(key for key in facts.doubtful if key in left)
    if (
        not doubtful
        or not finished.isdisjoint(facts.doubtful)
        or any(one.latest for one in facts.files.values())
    ):
        return left
    first = [key for key in left if key not in doubtful] or list(doubtful)[:1]
    return {key: left[key] for key in first}


def _is_unstarted_batch(statuses: Mapping[str, Status], facts: Facts) -> bool:
    """A batch that has never run may run on an empty folder. Later, that would empty its outputs."""
    return facts.flow.places.is_batch and not (statuses or facts.doubts)


def _if_due(status: Status, facts: Facts, occasion: Occasion) -> Status | None:
    """The status if this occasion starts it without force."""
    file = facts.files.get(status.key)
    if occasion.kind == "person" and status.state == "failed" and file and status.key not in facts.doubts:
        # An earlier failure gets one more try. So does a file whose process has just died, to try it alone.
        if any(
            is_worth_a_try(one) and (one.at < occasion.since or (one.kind, one.tries) == ("crash", 1))
            for one in file.setbacks
        ):
            return status._replace(
                action=status.action
                or ("make" if status.key in facts.listed or not file.gone_at else "remove"),
                cause="retry",
            )
        return status if status.needs_run and status.cause != "retry" else None
    if occasion.kind == "clock" and status.state == "settling":  # The next time may be a day away.
        return status._replace(action="make" if status.key in facts.listed else "remove", needs_sweep=True)
    starts_itself = facts.flow.trigger.starts_itself
    is_wanted = {
        "tick": starts_itself or status.cause != "change",
        "file event": starts_itself and status.cause == "change",
    }.get(occasion.kind, True)
    return status if status.needs_run and is_wanted else None


def is_worth_a_try(setback: Setback) -> bool:
    """Whether trying again could end otherwise, although nothing that the flow can see has changed."""
    return setback.kind in ("error", "crash", "busy") or setback.stage == "sync"


def _to_force(statuses: Mapping[str, Status], facts: Facts, occasion: Occasion) -> dict[str, Status]:
    """The work of a run that takes the source's files, changed or not."""
    flow = facts.flow
    if _is_unstarted_batch(statuses, facts):
        return {WHOLE: Status(WHOLE, "pending", "new", "make")}
    needs_sweep = flow.trigger.latest_by is not None or bool(flow.places.archive)
    return {
        key: status._replace(action="make", cause="change", needs_sweep=status.needs_sweep or needs_sweep)
        for key, status in statuses.items()
        if may_be_forced(status, facts, insist=occasion.force)
        if not (occasion.since and _was_tried_since(facts.files.get(key), occasion.since))
    }


def may_be_forced(status: Status, facts: Facts, *, insist: bool) -> bool:
    key, file = status.key, facts.files.get(status.key)
    is_there = key in facts.listed or (
        facts.flow.places.is_batch and status.action != "remove" and status.state != "removed"
    )
    if not is_there or key in facts.doubts or status.state == "superseded" or facts.is_held_unmade(key):
        return False
    waits = status.state == "pending" and not status.action and not facts.blocked
    is_rival = file is not None and any(one.kind == "rival" for one in file.setbacks)
    return (insist or not facts.is_put_away(key)) and (not waits or (insist and is_rival))


def _was_tried_since(file: File | None, since: float) -> bool:
    return file is not None and not file.setback("launch") and file.was_tried_since(since)


def _crash_tries(status: Status, facts: Facts) -> tuple[int, float] | None:
    setbacks = (
        facts.files[status.key].setbacks if status.cause == "retry" and status.key in facts.files else ()
    )
    return next(((one.tries, one.at) for one in setbacks if one.kind == "crash"), None)


def _divided(
    work: Sequence[Status], facts: Facts, slots: int, force: bool, occasion: Occasion
) -> list[Launch]:
    """Runs that have `slots` threads between them. A tick's take `MOST_PER_RUN` files, and the rest wait."""
    if slots < 1 or not work:
        return []
    inputs = _inputs_of(work[0], facts) if occasion.kind == "tick" else {}
    if occasion.kind == "tick":  # A file is retried with the dates that it failed with. Other dates wait.
        work = [status for status in work if _inputs_of(status, facts) == inputs]
    groups = group_by_stem(status.key for status in work if status.action != "remove")
    sweep = any(status.needs_sweep or status.key == WHOLE for status in work)
    wanted = math.ceil(len(groups) / FILES_PER_EXTRA_RUN)
    runs = 1 if sweep else max(1, min(slots, occasion.most_runs or slots, wanted))
    size = min(MOST_PER_RUN if occasion.kind == "tick" else len(groups), math.ceil(len(groups) / runs))
    launch = Launch(
        removing=[status.key for status in work if status.action == "remove"],
        sweep=sweep,
        force=force,
        insist=occasion.force,
        retries=occasion.kind == "person",
        inputs=inputs,
        is_retry=occasion.kind == "tick" and all(status.cause != "change" for status in work),
    )
    shares = ([key for group in groups[n * size : (n + 1) * size] for key in group] for n in range(runs))
    return [
        replace(launch, keys=keys, workers=max(1, min(slots // runs + (n < slots % runs), len(keys))))
        for n, keys in enumerate(shares)
    ]


def _inputs_of(status: Status, facts: Facts) -> Mapping[str, Any]:
    if (file := facts.files.get(status.key)) is None:
        return {}
    if status.cause == "resume" and file.latest and not file.setback("launch") and not file.setback("steps"):
        return file.latest.inputs
    return next((one.inputs for one in file.setbacks if one.inputs), {})


def group_by_stem(keys: Iterable[str]) -> list[list[str]]:
    """Group the keys that differ only in extension or letter case, and sort them.

    Such files may want the same hand-written output, so one thread takes them in a fixed order.
    """

    def stem(key: str) -> str:
        return posixpath.splitext(key)[0].casefold()

    groups = [list(group) for _, group in groupby(sorted(keys, key=lambda key: (stem(key), key)), key=stem)]
    return sorted(groups, key=lambda group: group[0].split("/"))
