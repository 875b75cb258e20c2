"""`archive`: which files are to leave the inbox, and the name that each has in the archive."""

import posixpath
from collections.abc import Callable, Collection, Mapping

from data_engine.model.facts import File
from data_engine.model.files import FileVersion
from data_engine.planning.facts import Facts
from data_engine.planning.present import failed
from data_engine.planning.status import Status


def plan_archiving(statuses: Mapping[str, Status], facts: Facts) -> dict[str, Status]:
    """A file leaves the inbox once it has loaded, or is superseded or rejected. Others stay there."""
    changed = {}
    for key, status in statuses.items():
        is_finished = status.state in ("done", "outdated", "superseded", "rejected") and not status.action
        setback = facts.files[key].setback("archive") if key in facts.files else None
        if is_finished and key in facts.inbox_names and setback:
            changed[key] = failed(key, setback, facts, "archive")._replace(needs_sweep=True)
        elif is_finished and key in facts.inbox_names:
            changed[key] = Status(
                key, "pending", "is to be moved to the archive", "archive", "resume", (), True
            )
        elif is_finished and key in facts.listed and status.state == "done":
            reason = status.reason.replace("up to date", "loaded, and moved to the archive", 1)
            changed[key] = status._replace(state="archived", reason=reason)
        elif status.action:
            changed[key] = status._replace(needs_sweep=True)
    return changed


def archive_names(
    inbox: Mapping[str, FileVersion],
    archived: Collection[str],
    files: Mapping[str, File],
    theirs: Collection[str],
) -> dict[str, str]:
    """For each file in the inbox, its name in the archive. `theirs` are other flows' names there.

    That name is the file's key even before the move. So moving the file changes no output, and a crash during
    the move can neither lose nor double anything.
    """
    unmoved = (
        file for file in files.values() if file.inbox_name and not file.gone_at and file.key not in theirs
    )
    by_inbox_name = {file.inbox_name: file for file in sorted(unmoved, key=lambda one: one.version.seen_at)}
    keys = {}
    for name, listed in inbox.items():
        file = by_inbox_name.get(name)
        # A copy in the archive with the original still here is a move that was cut short.
        if file and (file.key not in archived or file.revision == listed.revision):
            keys[name] = file.key
    taken = {key.casefold() for key in (*archived, *theirs, *keys.values())}
    for key, file in files.items():
        # A file from before the flow had an archive is the one of that name in the inbox.
        if key not in inbox or file.gone_at or file.archived:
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
