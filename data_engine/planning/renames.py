"""Recognising a renamed file: a new name has the content that a recorded name no longer has.

A tick reads no file, so it can only suspect a rename from a matching size. It then launches a run, which
reads the suspects and plans again with their digests.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

from data_engine.model.files import FileVersion, base_name
from data_engine.model.records import Record
from data_engine.planning.facts import Facts
from data_engine.planning.gone import is_obsolete
from data_engine.planning.status import RUNS_STEPS, Removal, Status


def follow_renames(
    statuses: Mapping[str, Status], absent: Collection[str], facts: Facts
) -> dict[str, Status]:
    """New statuses for the old and the new name of each file that was, or may have been, renamed."""
    old_records = _possible_old_names(statuses, absent, facts) if facts.per_file else []
    if not old_records:
        return {}
    sizes = {record.size for record in old_records}
    by_digest: dict[str, list[FileVersion]] = defaultdict(list)
    unread: dict[int, list[FileVersion]] = defaultdict(list)
    for key in sorted(key for key in statuses if facts.units[key].size in sizes):
        file, record = facts.units[key], facts.records.get(key)
        if (digest := facts.digest_of(key)) is not None:
            by_digest[digest].append(file)
        elif not (record and record.rival == file.revision):  # No run reads a rival of an orphan.
            unread[file.size].append(file)
    # A file that failed after its rename still replaces its old name, even once its content is corrected.
    unloaded = (record for key in statuses if (record := facts.records.get(key)) and not record.written_at)
    known_new_names = {record.renamed_from: record.key for record in unloaded}

    changed: dict[str, Status] = {}
    unread_sizes = set()
    for old in old_records:
        known = known_new_names.get(old.key) if facts.keeps(old) else None
        if new := known or _new_name(old, by_digest.get(old.digest, []), statuses, changed, facts):
            changed |= _renamed(old, statuses[new], facts)
        elif suspect := next(
            (file for file in unread.get(old.size, ()) if _may_be_same_file(old, file, facts)), None
        ):
            # Until a run has read the suspect, nothing is removed from the old name.
            unread_sizes.add((old.size, old.key in facts.unsettled or old.key in facts.running))
            if old.key in facts.units and facts.digest_of(old.key) is None:
                changed[old.key] = statuses[old.key]._replace(needs_sweep=True, may_be_renamed=True)
            if old.key in absent and not (old.kept or old.outcome == "removed" or old.key in facts.unsettled):
                changed[old.key] = Status(
                    old.key, "pending", f"gone; it may have been renamed to {suspect.key}"
                )
    for size, must_wait in sorted(unread_sizes):
        for file in unread[size]:
            if (status := statuses[file.key]).action in RUNS_STEPS:
                waiting = Status(file.key, "settling", "may be a missing file under a new name")
                changed[file.key] = (
                    waiting if must_wait else status._replace(needs_sweep=True, may_be_renamed=True)
                )
    return changed


def _possible_old_names(
    statuses: Mapping[str, Status], absent: Collection[str], facts: Facts
) -> list[Record]:
    """The records whose content may now be under another name."""
    gone = (facts.records[key] for key in absent if facts.is_gone(key))
    found = [
        record
        for record in gone
        if not is_obsolete(record, facts) and (record.outcome != "removed" or not facts.repeats(record))
    ]
    # A file may also have been renamed and another put under its old name. That matters only if running the
    # renamed file again would do harm.
    for key, status in statuses.items():
        record = facts.records.get(key) if status.action == "run" else None
        if record and not facts.repeats(record) and facts.digest_of(key) != record.digest:
            found.append(record)
    return sorted(
        (record for record in found if record.digest), key=lambda one: (not one.written_at, one.key)
    )


def _may_be_same_file(old: Record, file: FileVersion, facts: Facts) -> bool:
    """Whether `file` may be `old` renamed. Kept outputs need more proof, as two deliveries can be alike."""
    if old.key in facts.units:
        return file.key not in facts.records
    return not facts.keeps(old) or _shares_name_or_date(old, file)


def _shares_name_or_date(old: Record, file: FileVersion) -> bool:
    return base_name(old.key) == base_name(file.key) or old.modified == file.modified


def _new_name(
    old: Record,
    same_bytes: list[FileVersion],
    statuses: Mapping[str, Status],
    taken: Collection[str],
    facts: Facts,
) -> str | None:
    """Which of the files with the same bytes is `old` renamed. One with its name or date is preferred."""
    if old.key in facts.units and facts.digest_of(old.key) is None:
        return None
    best = None
    for file in same_bytes:
        status = statuses[file.key]
        if file.key in taken or file.key == old.key or not _may_be_same_file(old, file, facts):
            continue
        is_arrival = status.action == "run" and (
            (record := facts.records.get(file.key)) is None
            or record.digest != old.digest
            or not record.written_at
        )
        # A move by copying keeps the name or the date, and the copy may load before the original is deleted.
        if _shares_name_or_date(old, file) and (status.state != "failed" or facts.keeps(old)):
            return file.key
        best = best or (file.key if is_arrival else None)
    return best


def _renamed(old: Record, new: Status, facts: Facts) -> dict[str, Status]:
    """The new name runs and takes the old name's outputs away, or is given them if it must not run again."""
    moving = (Removal(old.key, "move", new.key),)
    if old.key in facts.unsettled or old.key in facts.running:
        waiting = Status(new.key, "settling", f"may be {old.key} under a new name")
        return {new.key: waiting if new.action in RUNS_STEPS else new}
    old_status = Status(old.key, "orphaned" if facts.keeps(old) else "pending", f"renamed to {new.key}")
    record = facts.records.get(new.key)
    has_loaded = old.written_at and old.outcome in ("done", "held", "removed")
    is_unseen = record is None or not (record.revision or record.written_at)
    if is_unseen and new.action in RUNS_STEPS and has_loaded and not facts.repeats(old):
        reuse = Status(new.key, "pending", f"renamed from {old.key}", "reuse", moving, needs_sweep=True)
        return {new.key: reuse, old.key: old_status}
    if old.key in facts.units or old.outcome == "removed":
        return {}
    if new.action in RUNS_STEPS:
        return {new.key: new._replace(removals=moving, needs_sweep=True), old.key: old_status}
    if new.state in ("done", "outdated"):
        return {
            new.key: new,
            old.key: old_status._replace(action="remove", removals=moving, needs_sweep=True),
        }
    return {new.key: new, old.key: old_status}
