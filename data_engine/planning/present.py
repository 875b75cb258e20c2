"""The status of a file that is listed, before renames and resends are considered."""

from data_engine.model.facts import File, Setback, Success
from data_engine.model.files import FileVersion
from data_engine.model.steps import REJECTS, Sink
from data_engine.planning.candidates import is_kept
from data_engine.planning.choose import lacking_output
from data_engine.planning.facts import Facts
from data_engine.planning.held import status_of
from data_engine.planning.status import Action, Status

BACKOFF = (2, 10, 30)
"""Seconds before each retry of a failed file."""

LONG_BACKOFF = 3600
"""Seconds between later tries where the cause may not be the file: a process died, or a table refused it."""

_CHANGE_REASONS = {
    "config": "the config {} changed",
    "template": "the template {} changed",
    "load": "{}, which it loads, changed",
    "lookup": "{}, which it reads, changed",
    "folder": "{}, which it collects from, changed",
    "owner": "{} is free",
    "writes": "the flow's writes changed",
    "layouts": "its layout changed",
}
"""By the kind of dependency, which is the part of its name before the colon."""
_KINDS_OF_DATA = ("load", "lookup", "folder")


def judge_present(listed: FileVersion, file: File | None, facts: Facts) -> Status:
    key = listed.key
    if key in facts.running:
        return Status(key, "running", "a run has it")
    if key in facts.unsettled:
        return Status(key, "settling", f"waiting until it has been still for {facts.flow.trigger.settle:g} s")
    if file is None:
        return due(key, "new", facts)
    if facts.is_held_unmade(key):
        return status_of(key, facts.choice.set_apart[key])
    status = (
        _judge_unread(listed, file, facts)
        if file.gone_at or file.revision != listed.revision
        else _judge_read(file, facts)
    )
    if (unfinished := file.setback("launch")) and (status.action or unfinished.kind != "due"):
        return Status(
            key, "pending", unfinished.reason, status.action if unfinished.kind == "due" else "make", "resume"
        )
    return status


def due(key: str, reason: str, facts: Facts, action: Action = "make") -> Status:
    """Something is to be done. If the flow waits for a clock or a person, the reason says so."""
    trigger = facts.flow.trigger
    return Status(
        key, "pending", reason if trigger.starts_itself else f"{reason}; runs {trigger.describe()}", action
    )


def has_retries_left(setback: Setback) -> bool:
    return setback.kind != "data" and setback.tries <= len(BACKOFF)


def failed(key: str, setback: Setback, facts: Facts, action: Action = "make") -> Status:
    """The status after a setback, with its retry if the time for that has come."""
    if setback.kind == "busy" or has_retries_left(setback):
        is_time = facts.now >= setback.at + BACKOFF[min(setback.tries, len(BACKOFF)) - 1]
    else:
        is_time = (
            setback.kind == "crash" or setback.stage == "sync"
        ) and facts.now >= setback.at + LONG_BACKOFF
    return Status(key, "failed", setback.reason, action if is_time else None, "retry")


def what_changed(attempt: Success | Setback, facts: Facts) -> tuple[str | None, bool]:
    """What has changed since an attempt besides its file, and whether any of that is data, and not code."""
    if attempt.at < facts.wiped_at:
        return "its asset was wiped", True
    reason, is_data = None, False
    if attempt.code != facts.flow.version:
        reason = "the flow's code changed" if attempt.code else "it was last run by a script"
        is_data = not attempt.code
    for name, value in attempt.uses.items():
        if facts.uses.get(name, value) != value:
            kind, _, subject = name.partition(":")
            reason = reason or _CHANGE_REASONS.get(kind, "the config folder changed").format(subject)
            is_data = is_data or kind in _KINDS_OF_DATA
    return reason, is_data


def why_out_of_date(file: File, latest: Success, facts: Facts) -> tuple[str | None, bool]:
    """Why the latest success of a file's present version would be different now. See `what_changed`."""
    flow = facts.flow
    if not (latest.is_whole or file.key in facts.choice.unfit or file.setback("sync")):
        return "its result was lost", True
    if lost := facts.lost.get(file.key):
        return f"its output {lost} is missing", True
    change = what_changed(latest, facts)
    if not change[0] and (name := lacking_output(flow, latest)) is not None:
        return f"the output {name or flow.short_name} is new", False
    return change if change[0] or latest.key == file.key else (f"renamed from {latest.key}", False)


def _judge_unread(listed: FileVersion, file: File, facts: Facts) -> Status:
    setback = file.setback("read")
    if setback and setback.subject == listed.revision and setback.kind != "rival":
        return failed(file.key, setback, facts)
    if setback and setback.subject == listed.revision and is_kept(file, facts.on_delete):
        return Status(file.key, "pending", setback.reason)
    status = due(file.key, "changed" if file.latest and not file.gone_at else "new", facts)
    return status._replace(needs_sweep=bool(file.gone_at))


def _judge_read(file: File, facts: Facts) -> Status:
    """The file is as it was when a run last read it, but its code, dependencies or outputs may not be."""
    key, latest = file.key, file.latest
    if setback := file.setback("steps"):
        if setback.kind == "changing":
            return Status(key, "pending", setback.reason, "make", "resume")
        if change := what_changed(setback, facts)[0]:
            return due(key, change, facts)
        status = failed(key, setback, facts)
        copies = _judge_copies(file, facts)
        return (
            status
            if status.action or not copies.action
            else copies._replace(state="failed", reason=status.reason)
        )
    if latest is None or latest.version != file.version.id:
        return due(key, "changed" if latest else "new", facts)
    change, is_data = why_out_of_date(file, latest, facts)
    # on_code_change="keep" does not hold back new data. The default does, where running a file again could
    # double its own SQL. A batch is made to run whenever its data changes.
    setting, places = facts.flow.trigger.on_code_change, facts.flow.places
    may_double = (
        latest.own_sql and setting != "rerun" and (places.unit_has_file or latest.at < facts.wiped_at)
    )
    if change and (facts.repeats(latest) or (is_data and not may_double)):
        return due(key, change, facts)
    if (status := _judge_copies(file, facts)).state != "done" or (
        status := _judge_sinks(file, latest, facts)
    ).state != "done":
        return status
    if change:
        why = "its own SQL may append" if latest.own_sql else 'on_code_change is "keep"'
        return Status(key, "outdated", f"{change}; not repeated because {why}. Force a run to repeat it")
    if latest.stale:
        return Status(key, "outdated", f"{latest.stale}; its sink is not repeated. Force a run to repeat it")
    has_rejects = (
        any(one.output == REJECTS and one.rows for one in latest.results)
        and REJECTS not in facts.flow.outputs
    )
    reason = "up to date, but some of its rows were rejected" if has_rejects else "up to date"
    return Status(key, "done", "; ".join([reason, *latest.notes]))


def _judge_copies(file: File, facts: Facts) -> Status:
    """Whether the outputs hold what counts of this file."""
    key = file.key
    if setback := file.setback("sync"):
        return failed(key, setback, facts, "sync")
    status = Status(key, "done", "")
    if facts.choice.success_id(key) != file.counted:
        status = Status(key, "pending", "its rows are still to be written", "sync", "resume")
    elif key in facts.unsynced:
        status = due(key, f"its rows in {facts.unsynced[key]} are missing or were changed", facts, "sync")
    if why := facts.choice.unfit.get(key):
        return status._replace(state="failed", reason=why)
    return (
        failed(key, setback, facts, "sync")
        if (setback := file.setback("tidy")) and not status.action
        else status
    )


def _judge_sinks(file: File, latest: Success, facts: Facts) -> Status:
    """Sinks that are owed need a context, so the steps run again to give them one."""
    key, setback = file.key, file.setback("sinks")
    is_owed = file.version.sinks in ("owed", "started") and file.counted == latest.id
    if not is_owed or not any(isinstance(step, Sink) for step in facts.flow.steps):
        return Status(key, "done", "")
    if latest.own_sql and facts.flow.trigger.on_code_change != "rerun" and facts.flow.places.unit_has_file:
        why = setback.reason if setback else "Its sink has not run"
        return Status(
            key, "failed", f"{why}. Running the steps again would repeat its own SQL, so force a run"
        )
    if setback and not what_changed(setback, facts)[0]:
        return failed(key, setback, facts)
    return Status(key, "pending", "its sink is still to run", "make", "resume")
