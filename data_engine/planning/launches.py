"""Dividing the due units into runs, and choosing which of them a run works on once it has started."""

import math
import posixpath
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from data_engine.model.places import WHOLE
from data_engine.planning.facts import Facts
from data_engine.planning.status import RUNS_STEPS, Status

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
    """A person asked for these very files, so one may even replace the kept outputs of an orphan."""
    retries: bool = False
    """Try the failed files again now, whatever their backoff, unless it was their data that failed."""
    workers: int | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)


def divide_into_runs(
    work: Sequence[Status],
    *,
    slots: int,
    force: bool,
    most: int | None = MOST_PER_RUN,
    most_runs: int | None = None,
) -> list[Launch]:
    """Runs that have `slots` threads between them. Each takes up to `most` files, and the rest must wait."""
    if slots < 1 or not work:
        return []
    groups = group_by_stem(status.key for status in work if status.action != "remove")
    sweep = any(status.needs_sweep or status.key == WHOLE for status in work)
    runs = (
        1 if sweep else max(1, min(slots, most_runs or slots, math.ceil(len(groups) / FILES_PER_EXTRA_RUN)))
    )
    size = min(most or len(groups), math.ceil(len(groups) / runs))
    removing, launches = [status.key for status in work if status.action == "remove"], []
    for number in range(runs):
        keys = [key for group in groups[number * size : (number + 1) * size] for key in group]
        workers = max(1, min(slots // runs + (number < slots % runs), len(keys)))
        launches.append(Launch(keys=keys, removing=removing, sweep=sweep, force=force, workers=workers))
    return launches


def work_for_all_files(statuses: Mapping[str, Status], facts: Facts, *, is_reachable: bool) -> list[Status]:
    """The work of a run that takes every file, changed or not."""
    if is_reachable and _is_unstarted_batch(facts):
        return [Status(WHOLE, "pending", "new", "run")]
    work = []
    for key, status in statuses.items():
        if key in facts.units and key not in facts.doubts and status.action != "remove":
            if status.state != "superseded":
                needs_sweep = (
                    status.needs_sweep or facts.trigger.latest_by is not None or bool(facts.trigger.archive)
                )
                work.append(status._replace(action="run", needs_sweep=needs_sweep))
        elif status.action == "remove" or status.state == "settling":
            work.append(status._replace(action="remove", needs_sweep=True))
    return work


def choose_work(
    statuses: Mapping[str, Status], facts: Facts, launch: Launch, asked: Set[str], *, steps_alone: bool
) -> dict[str, Status]:
    """The units whose steps are to run, chosen from the run's own plan, which is newer than its launch.

    `steps_alone` says that a person has asked for some stored steps only.
    """
    # A batch that has never run may run on an empty folder. Later, that would empty its outputs.
    if launch.force and _is_unstarted_batch(facts):
        return {WHOLE: Status(WHOLE, "pending", "new", "run")}
    # When the latest file of a group fails or goes, an earlier one that nobody asked for takes its place.
    takes_earlier_files = facts.trigger.latest_by is not None and not launch.insist
    work = {}
    for key, status in statuses.items():
        if key not in facts.units or key in facts.doubts or key in facts.unsettled:
            continue
        if key not in asked and not (takes_earlier_files and status.action == "run"):
            continue
        record = facts.records.get(key)
        must_wait = status.state in ("superseded", "settling") or (
            takes_earlier_files and status.state == "pending"
        )
        if status.action in RUNS_STEPS:
            work[key] = status
        elif (launch.force or steps_alone) and not must_wait:
            is_rival = record and record.kept and record.rival == facts.units[key].revision
            if launch.insist or not is_rival:
                work[key] = status
        elif launch.retries and record and record.outcome == "failed" and record.failure != "data":
            work[key] = status._replace(action="retry")
    return work


def _is_unstarted_batch(facts: Facts) -> bool:
    return facts.is_batch and not facts.units and not any(one.written_at for one in facts.records.values())


def group_by_stem(keys: Iterable[str]) -> list[list[str]]:
    """Group the keys that differ only in extension or letter case, and sort them.

    Such files may want the same output path, so one thread takes them in a fixed order.
    """

    def stem(key: str) -> str:
        return posixpath.splitext(key)[0].casefold()

    groups = [list(group) for _, group in groupby(sorted(keys, key=lambda key: (stem(key), key)), key=stem)]
    return sorted(groups, key=lambda group: group[0].split("/"))
