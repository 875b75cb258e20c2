"""`archive`: which files are to leave the inbox, and the name that each has in the archive."""

import posixpath
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from data_engine.model.files import FileVersion
from data_engine.model.records import Record
from data_engine.planning.facts import Facts
from data_engine.planning.order import COPY_NUMBER
from data_engine.planning.status import Status


def plan_archiving(statuses: Mapping[str, Status], facts: Facts) -> dict[str, Status]:
    """A file leaves the inbox once it is committed or superseded. A file that fails stays there."""
    changed = {}
    for key, status in statuses.items():
        is_finished = status.state in ("done", "outdated", "superseded") and status.action in (None, "note")
        if key in facts.inbox_names and is_finished and key not in facts.doubts:
            changed[key] = Status(
                key, "pending", "is to be moved to the archive", "archive", needs_sweep=True
            )
        elif is_finished and key in facts.units and key not in facts.doubts:
            record = status.noted or facts.records[key]
            if not record.archived:  # A crash came just after the move.
                status = status._replace(action="note", noted=replace(record, archived=True, inbox_name=""))
            moved = status._replace(state="archived", reason="loaded, and moved to the archive")
            changed[key] = moved if status.state == "done" else status
        elif status.action:
            changed[key] = status._replace(needs_sweep=True)
    return changed


def archive_names(
    inbox: Mapping[str, FileVersion], archived: Collection[str], records: Mapping[str, Record]
) -> dict[str, str]:
    """For each file in the inbox, its name in the archive.

    That name is the file's key even before the move. So moving the file changes no output, and a crash during
    the move can neither lose nor double anything.
    """
    unmoved = (record for record in records.values() if record.inbox_name and record.outcome != "removed")
    by_inbox_name = {record.inbox_name: record for record in sorted(unmoved, key=lambda one: one.at)}
    keys = {}
    for name, file in inbox.items():
        record = by_inbox_name.get(name)
        # A copy in the archive with the original still here is a move that was cut short.
        if (
            record
            and not record.is_orphan
            and (record.key not in archived or record.revision == file.revision)
        ):
            keys[name] = record.key
    taken = {key.casefold() for key in (*archived, *keys.values())}
    for key, record in records.items():
        # A record from before the flow had an archive belongs to the file of that name in the inbox.
        if key not in inbox or record.is_orphan or record.outcome == "removed" or record.archived:
            taken.add(key.casefold())
    for name in sorted(inbox.keys() - keys.keys(), key=lambda name: (name.casefold() in taken, name)):
        keys[name] = free_name(name, lambda key: key.casefold() in taken)
        taken.add(keys[name].casefold())
    return keys


def free_name(name: str, is_taken: Callable[[str], bool]) -> str:
    """`export.csv`, or else the first of `export~2.csv`, `export~3.csv` and so on that is free."""
    (stem, suffix), number, key = posixpath.splitext(name), 1, name
    while is_taken(key):
        key = f"{stem}~{(number := number + 1)}{suffix}"
    return key


def name_as_delivered(key: str) -> str:
    """The reverse of `free_name`."""
    return COPY_NUMBER.sub("", key, count=1)
