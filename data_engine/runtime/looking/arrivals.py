"""Turning what a look knows of a flow's files into the arrivals that `expect_files` counts."""

from collections.abc import Iterator, Mapping

from data_engine.model.places import WHOLE
from data_engine.planning.facts import Facts
from data_engine.planning.lateness import Arrival, Lateness
from data_engine.planning.order import time_of
from data_engine.planning.status import Status
from data_engine.runtime.looking.listing import Listing


def lateness_of(listing: Listing, facts: Facts, statuses: Mapping[str, Status]) -> Lateness | None:
    """Which expected files are late, or `None` if the flow expects none."""
    flow = facts.flow
    if flow.expected_files is None:
        return None
    deliveries = [
        Arrival(listing.inbox_names.get(key) or flow.places.file_name(key) or "", fields, day, state)
        for key, at, state in _arrivals(facts, statuses)
        if (fields := flow.fields_of(key)) is not None
        for day in [flow.trigger.wall_clock(at).date()]
    ]
    now = flow.trigger.wall_clock(facts.now)
    return Lateness(flow.expected_files, flow.trigger.pattern, deliveries, listing.near_misses, now)


def _arrivals(facts: Facts, statuses: Mapping[str, Status]) -> Iterator[tuple[str, float, str]]:
    """The key, date and state of each arrival. A failed edit has a new date, but only what loaded counts.

    A held file counts as loaded, since its sender has nothing left to do.
    """
    loaded = {key: time_of(one.file, one.success) for key, one in facts.choice.counting.items()}
    if facts.flow.places.is_batch:
        members = facts.choice.counting[WHOLE].success.members if loaded else {}
        loaded = {key: facts.files[key].version.time for key in members if key in facts.files}
    loaded |= {
        key: facts.files[key].version.time
        for key, one in statuses.items()
        if one.state in ("superseded", "held") and key in facts.files
    }
    yield from ((key, time, "loaded") for key, time in loaded.items())
    for key, listed in facts.listed.items():
        status = statuses.get(key) or statuses.get(WHOLE)
        if status and status.state not in ("done", "archived", "superseded", "held"):
            yield key, listed.modified, status.state
