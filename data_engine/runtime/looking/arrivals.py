"""Turning what a look knows of a flow's files into the arrivals that `expect_files` counts."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.planning.facts import Facts
from data_engine.planning.lateness import Arrival, Lateness
from data_engine.planning.status import Status
from data_engine.runtime.looking.listing import Listing, fields_of


def lateness_of(
    flow: FlowSpec, listing: Listing, facts: Facts, statuses: Mapping[str, Status]
) -> Lateness | None:
    """Which expected files are late, or `None` if the flow expects none."""
    if flow.expected_files is None:
        return None
    zone = ZoneInfo(flow.trigger.timezone) if flow.trigger.timezone else None
    files = _files(facts, statuses) if facts.per_file else _members(flow, listing, facts, statuses)
    deliveries = [
        Arrival(listing.inbox_names.get(key, key), fields, datetime.fromtimestamp(at, zone).date(), state)
        for key, at, state in files
        if (fields := listing.fields.get(key) or fields_of(flow, key)) is not None
    ]
    now = datetime.fromtimestamp(facts.now, zone).replace(tzinfo=None)
    return Lateness(flow.expected_files, flow.trigger.pattern, deliveries, listing.near_misses, now)


def _files(facts: Facts, statuses: Mapping[str, Status]) -> Iterator[tuple[str, float, str]]:
    """The key, date and state of each arrival, in a flow that runs file by file."""
    for key, status in statuses.items():
        record, file = facts.records.get(key), facts.units.get(key)
        has_loaded = record and (record.has_outputs or record.outcome in ("done", "held"))
        if record and status.state != "removed" and (has_loaded or record.outcome == "superseded"):
            # A failed edit has a new date, but only what loaded before it counts.
            loaded_at = record.outputs[0].modified if record.outcome == "failed" and record.outputs else None
            yield key, max(loaded_at or record.modified, 0), "loaded"
        if file and status.state not in ("done", "archived"):
            yield key, max(file.modified, 0), "loaded" if status.state == "superseded" else status.state


def _members(
    flow: FlowSpec, listing: Listing, facts: Facts, statuses: Mapping[str, Status]
) -> Iterator[tuple[str, float, str]]:
    """The key, date and state of each arrival, in a flow with one unit: a batch or one watched file."""
    record, status = facts.records.get(WHOLE), statuses.get(WHOLE)
    if record and record.outcome == "done":
        yield from ((key, max(member.modified, 0), "loaded") for key, member in record.members.items())
        if name := flow.places.file_name(WHOLE):
            yield name, max(record.modified, 0), "loaded"
    for key, file in (listing.files | listing.superseded).items() if status else ():
        # After a failure, the files that are older than the last success were in it.
        was_in = record and (file.changed or file.modified) < record.written_at
        assert status
        state = "loaded" if was_in or status.state == "done" else status.state
        yield key, max(file.modified, 0), "failed" if record and key in record.failed_members else state
