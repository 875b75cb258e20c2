"""The status of a unit whose file is not listed and was not renamed. This is where `on_delete` applies."""

from collections.abc import Collection
from dataclasses import replace

from data_engine.model.records import Record
from data_engine.planning.doubts import MASS_DOUBT, is_mass_vanishing
from data_engine.planning.facts import Facts
from data_engine.planning.status import Removal, RemovalKind, Status


def judge_gone(keys: Collection[str], facts: Facts) -> dict[str, Status]:
    def was_present(record: Record) -> bool:
        is_current = record.outcome != "removed" and record.kept in ("", "unseen")
        return bool(record.written_at) and is_current and not is_obsolete(record, facts)

    vanished = [
        key
        for key in keys
        if was_present(facts.records[key]) and facts.is_gone(key) and key not in facts.ignored
    ]
    at_once = bool(vanished) and is_mass_vanishing(
        len(vanished), sum(map(was_present, facts.records.values()))
    )
    return {key: _judge(facts.records[key], facts, at_once and key not in facts.ignored) for key in keys}


def is_obsolete(record: Record, facts: Facts) -> bool:
    """Whether the flow can no longer have this unit, so that its outputs go whatever `on_delete` says.

    Either the flow has changed between batch and file by file, or a script ran it on another source.
    """
    return bool(record.key) != facts.per_file or _is_from_another_source(record, facts)


def removal_kind(record: Record, facts: Facts) -> RemovalKind:
    """How a deleted file's outputs are taken away, if they are not kept."""
    return "remove" if facts.on_delete == "remove" or _is_from_another_source(record, facts) else "set_aside"


def _is_from_another_source(record: Record, facts: Facts) -> bool:
    """Whether a script made this record from other files. A module's records survive a change of source."""
    return not record.version and record.source != facts.source


def _judge(record: Record, facts: Facts, vanished_with_most: bool) -> Status:
    key = record.key
    if key in facts.running:
        return Status(key, "running", "a run has it")
    if record.outcome == "removed":
        return Status(key, "removed", record.reason)
    removal = Removal(key, removal_kind(record, facts))
    words = "removed" if removal.kind == "remove" else "set aside"
    to_remove = Status(
        key, "pending", f"gone; its outputs are to be {words}", "remove", (removal,), needs_sweep=True
    )
    if is_obsolete(record, facts):
        return to_remove
    if record.is_orphan and facts.keeps(record):
        how = "were restored" if record.kept == "restored" else "are kept"
        lost = f", but {facts.lost[key]} is missing or was changed" if key in facts.lost else ""
        return Status(key, "orphaned", f"gone; its outputs {how}{lost}")
    if key in facts.doubts:
        return _as_it_was(record, facts.doubts[key], is_listed=key in facts.units)
    if key in facts.unsettled:
        return Status(key, "settling", "missing; waiting to see whether it comes back")
    if facts.keeps(record):
        reason = "gone; its outputs are kept"
        # A record that a script made is given a version, or a later change of source would make it obsolete.
        version = record.version or (facts.version and "a script's")
        orphan = replace(record, kept="by_policy", doubted=False, at=facts.now, version=version)
        return Status(key, "orphaned", reason, "note", noted=orphan)
    if record.doubted or (vanished_with_most and record.written_at and record.kept in ("", "unseen")):
        status = _as_it_was(record, MASS_DOUBT, is_listed=False)
        return (
            status if record.doubted else status._replace(action="note", noted=replace(record, doubted=True))
        )
    return to_remove


def _as_it_was(record: Record, doubt: str, *, is_listed: bool) -> Status:
    """A file in doubt keeps its last state, with the doubt as its reason."""
    if record.outcome == "failed":
        return Status(record.key, "failed", doubt)
    if record.outcome == "superseded":
        return Status(record.key, "superseded", doubt)
    return Status(record.key, "done" if record.outcome == "done" and not is_listed else "pending", doubt)
