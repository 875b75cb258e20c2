"""The status of a unit whose file is listed, before renames and resends are considered."""

from dataclasses import replace

from data_engine.model.files import FileVersion
from data_engine.model.records import Record
from data_engine.model.steps import REJECTS
from data_engine.planning.facts import Facts
from data_engine.planning.order import rank
from data_engine.planning.status import Action, Status

BACKOFF = (2, 10, 30)
"""Seconds before each retry of a failed file."""
CRASH_BACKOFF = 3600
"""Seconds between later tries of a file whose process keeps dying, as the cause may not be the file."""

_CHANGE_REASONS = {
    "config": "the config {} changed",
    "template": "the template {} changed",
    "load": "{}, which it loads, changed",
    "lookup": "{}, which it reads, changed",
    "folder": "{}, which it collects from, changed",
    "earlier": "the files that {} replaces changed",
    "owner": "{} is free",
    "foreign_file": "{} is free",
    "table": "the table that it did not fit changed",
    "table_rows": "the table that it did not fit changed",
}
"""By the kind of dependency, which is the part of its name before the colon."""
_KINDS_OF_DATA = ("load", "lookup", "folder", "earlier")
_WHY_UNREPEATABLE = {"sql": "its own SQL may append", "sink": "its sink may send it twice"}


def judge_present(file: FileVersion, facts: Facts, digest: str | None = None) -> Status:
    """`digest` is given if a run has just read the file."""
    key, record = file.key, facts.records.get(file.key)
    if key in facts.running:
        return Status(key, "running", "a run has it")
    if key in facts.unsettled:
        return Status(key, "settling", f"waiting until it has been still for {facts.trigger.settle:g} s")
    if record is None:
        return _due(key, "new", facts)

    digest = digest or facts.digests.get(key)
    if record.unread and digest is None and file.revision not in (record.revision, record.rival):
        return _judge_unread(record, facts)
    is_same = record.revision == file.revision or digest == record.digest
    # In a flow with one unit, new content is an edit, whether or not a look fell between the two files.
    if record.is_orphan and facts.per_file and not is_same:
        return _judge_rival(file, record, digest, facts)
    if record.outcome == "interrupted":
        return _due(key, record.reason, facts, "resume")
    if record.outcome == "removed":
        if is_same and record.written_at and not facts.repeats(record):
            return Status(key, "pending", "it is back, and its outputs are to be restored", "reuse")
        return _due(key, "it is back" if is_same else "new", facts)
    if not is_same:
        return _due(key, "changed", facts)

    status = _judge_unchanged(file, record, facts)
    record_is_old = record.kept or record.doubted or record.unread or record.revision != file.revision
    if status.action is None and record_is_old:
        seen = replace(record.seeing(file, record.digest), kept="", rival="", doubted=False)
        return status._replace(action="note", noted=seen)
    return status


def _due(key: str, reason: str, facts: Facts, action: Action = "run") -> Status:
    """A unit whose steps are to run. If the flow waits for a clock or a person, the reason says so."""
    if action == "run" and not facts.trigger.starts_itself:
        reason = f"{reason}; runs {facts.trigger.describe()}"
    return Status(key, "pending", reason, action)


def has_retries_left(record: Record) -> bool:
    return record.failure != "data" and record.attempts <= len(BACKOFF)


def _judge_unread(record: Record, facts: Facts) -> Status:
    """A new revision that the last run did not reach, or could not open."""
    if not record.unread_at:
        return _due(record.key, record.unread, facts, "resume")
    is_time = facts.now >= record.unread_at + BACKOFF[1]
    return Status(record.key, "failed", record.unread, "retry" if is_time else None)


def _judge_rival(file: FileVersion, orphan: Record, digest: str | None, facts: Facts) -> Status:
    """A different file under an orphan's name waits, because loading it would destroy the kept rows."""
    if digest is None and orphan.rival != file.revision:
        return _due(file.key, "changed", facts)
    reason = (
        "waits: an earlier file of this name was deleted and its outputs are kept, and loading this one "
        "would replace them. Give watch() an archive= to keep both, or force this file to replace them"
    )
    if orphan.rival == file.revision:
        return Status(file.key, "pending", reason)
    return Status(file.key, "pending", reason, "note", noted=replace(orphan, rival=file.revision, unread=""))


def _judge_unchanged(file: FileVersion, record: Record, facts: Facts) -> Status:
    """The file is the same as at its last attempt, but its code, dependencies or outputs may not be."""
    key = file.key
    if record.outcome == "superseded":
        return _due(key, "no later file replaces it now", facts)
    change, is_data = _what_changed(record, facts)
    if record.outcome == "failed":
        return _due(key, change, facts) if change else _judge_failed(record, facts)
    if record.outcome == "held":
        change = f"renamed from {record.renamed_from}"
    if lost := facts.lost.get(key):
        change, is_data = f"its output {lost} is missing or was changed", True
    elif any(one.key_columns and one.rank != rank(file, facts.fields.get(key, {})) for one in record.outputs):
        change, is_data = "its date changed, which decides between rows with one key", True
    if not change:
        return _judge_done(record, facts)

    # on_code_change="keep" does not hold back new data or a lost output. The default does, where running a
    # file again could double its own SQL or its sink. A batch is made to run whenever its data changes.
    setting = facts.trigger.on_code_change
    has_file = key or (facts.source and not facts.is_batch)
    may_double = record.unrepeatable and setting is None and (has_file or record.wiped)
    if facts.repeats(record) or (is_data and not may_double):
        return _due(key, change, facts)
    why = _WHY_UNREPEATABLE[record.unrepeatable] if setting is None else 'on_code_change is "keep"'
    return Status(key, "outdated", f"{change}; not repeated because {why}. Force a run to repeat it")


def _judge_done(record: Record, facts: Facts) -> Status:
    """A file that is up to date still counts as failed while its columns do not fit the other files'."""
    misfit = facts.misfits.get(record.key, "")
    reason = "up to date"
    if any(receipt.output == REJECTS and receipt.rows for receipt in record.outputs):
        reason = "up to date, but some of its rows were rejected"
    status = Status(record.key, "failed", misfit) if misfit else Status(record.key, "done", reason)
    if misfit == record.misfit or record.revision != facts.units.get(record.key, record).revision:
        return status
    return status._replace(action="note", noted=replace(record, misfit=misfit, at=facts.now, kept=""))


def _judge_failed(record: Record, facts: Facts) -> Status:
    if record.failure == "busy" or has_retries_left(record):
        is_time = facts.now >= record.at + BACKOFF[min(record.attempts, len(BACKOFF)) - 1]
    else:
        is_time = record.failure == "crash" and facts.now >= record.at + CRASH_BACKOFF
    return Status(record.key, "failed", record.reason, "retry" if is_time else None)


def _what_changed(record: Record, facts: Facts) -> tuple[str | None, bool]:
    """What has changed besides the file, and whether any of that is data rather than code or config."""
    if not record.at:
        return "its record was lost", True
    if record.wiped:
        return "its asset was wiped", True
    reason, is_data = None, False
    if record.version != facts.version:
        reason = "the flow's code changed" if record.version else "it was last run by a script"
        is_data = not record.version
    for name, value in record.uses.items():
        if facts.uses.get(name, value) != value:
            kind, _, subject = name.partition(":")
            reason = reason or _CHANGE_REASONS.get(kind, "the config folder changed").format(subject)
            is_data = is_data or kind in _KINDS_OF_DATA
    return reason, is_data
