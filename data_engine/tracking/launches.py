"""Dividing due work into runs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from data_engine.authoring.places import WHOLE
from data_engine.tracking.plan import Status, stem
from data_engine.tracking.survey import Survey

SPREAD = 200
"""A backlog above this is shared between runs, and so workers. Below it, a second start-up costs more."""
MOST_PER_RUN = 1000


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What one run is asked to do."""

    keys: Sequence[str] | None = None
    """`None` is every file."""
    gone: Sequence[str] | None = None
    """Vanished files to remove, or to recognise under a new name. With `None` the run looks for itself."""
    force: bool = True
    workers: int | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)


def divide(
    work: Sequence[Status], *, slots: int, force: bool, most: int | None = MOST_PER_RUN
) -> list[Launch]:
    """At most `slots` runs, with `slots` threads between them. Files beyond `most` a run must wait."""
    by_key = {status.key: status for status in work}
    removals = [status.key for status in work if status.action == "remove"][:most]
    groups = rivals(status.key for status in work if status.action != "remove")
    if slots < 1 or not work:
        return []
    runs = max(1, min(slots, math.ceil(len(groups) / SPREAD)))
    size = min(most or len(groups), math.ceil(len(groups) / runs))
    launches = []
    for number in range(runs):
        keys = [key for group in groups[number * size : (number + 1) * size] for key in group]
        gone = [
            *(removals if number == 0 else ()),
            *(old for key in keys for old in by_key[key].candidates),
        ]
        share = slots // runs + (number < slots % runs)
        launches.append(
            Launch(
                keys=keys, gone=list(dict.fromkeys(gone)), force=force, workers=max(1, min(share, len(keys)))
            )
        )
    return launches


def everything(look: Survey) -> list[Status]:
    """The work of a run that takes every file, changed or not."""
    facts, places = look.facts, look.flow.places
    present = facts.units.keys() - facts.doubts.keys()
    work = [
        status._replace(action="run") if status.key in present else status
        for status in look.statuses
        if status.key in present or status.action == "remove"
    ]
    never_ran = not any(record.written_at for record in facts.records.values())
    if not work and never_ran and look.listing.reachable and not places.unit_has_file:
        return [Status(WHOLE, "pending", "new", "run")]
    return work


def rivals(keys: Iterable[str]) -> list[list[str]]:
    """Sorted keys, grouped where they differ only in extension: those want the same outputs."""

    groups = [list(group) for _, group in groupby(sorted(keys, key=lambda key: (stem(key), key)), key=stem)]
    return sorted(groups, key=lambda group: group[0].split("/"))
