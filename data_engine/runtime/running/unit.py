"""One unit from start to finish: fetch it, run its steps, and commit or undo what they wrote."""

import secrets
import shutil
import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from data_engine.errors import DataEngineError, FlowValidationError, UnavailableError
from data_engine.model.files import FileVersion, revision_of_all
from data_engine.model.inputs import as_given
from data_engine.model.records import Record
from data_engine.planning.present import judge_present
from data_engine.planning.status import Removal, Status
from data_engine.reading.listener import read_listener
from data_engine.runtime import failures
from data_engine.runtime.committing.changes import change_to_remove
from data_engine.runtime.committing.commit import abandon
from data_engine.runtime.looking.listing import version_now
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.attempt_change import change_for_attempt
from data_engine.runtime.running.batch_resends import with_earlier_file
from data_engine.runtime.running.fetching import (
    Fetched,
    FileChangedError,
    defers_downloads,
    fetch_the_rest,
    fetch_unit,
    has_changed,
)
from data_engine.runtime.running.group_commit import GroupCommitter
from data_engine.runtime.running.outcome import Outcome
from data_engine.runtime.running.state import RunState
from data_engine.runtime.steps.run_steps import run_steps
from data_engine.storage.unit_hooks import active_unit

MOST_UNSTABLE_ATTEMPTS = 3
CHANGED_WHILE_READ = "it changed while it was being read"


def work_on(
    run: RunState, committer: GroupCommitter, unit: FileVersion, status: Status, *, force: bool
) -> None:
    """Work on one unit, and hand its attempt or its outcome to the committer.

    Raises `FileChangedError` if its file is no longer as it was listed.
    """
    previous, folder = run.facts.records.get(unit.key), run.scratch / secrets.token_hex(6)
    try:
        try:
            fetched = fetch_unit(run, unit, previous, folder)
            if not force and _needs_no_step(run, committer, fetched, status):
                return
            if not defers_downloads(run.flow):
                fetch_the_rest(run, fetched, folder)
        except OSError as cause:
            if failures.pause_reason(cause):
                raise
            committer.add_outcome(_unreadable(run, unit, status, cause, force=force))
            return
        base_record = _base_record(run, fetched, status.removals)
        attempt: Attempt | None = Attempt(run, fetched, base_record, status.removals, folder)
        while attempt:
            attempt = _run_attempt(attempt, committer)
    finally:
        if run.may_download and not run.keeps_contexts and folder.exists():
            shutil.rmtree(folder, ignore_errors=True)


def run_in_scope(attempt: Attempt, stack: ExitStack) -> None:
    """Let the helpers that the steps call find the attempt, until `stack` closes."""
    stack.callback(attempt.databases.release)
    stack.callback(active_unit.reset, active_unit.set(attempt))
    stack.callback(read_listener.reset, read_listener.set(attempt))


def _needs_no_step(run: RunState, committer: GroupCommitter, fetched: Fetched, planned: Status) -> bool:
    """Judge a file again now that its digest is known. One that was only touched, say, needs no step."""
    last = run.facts.records.get(planned.key)
    is_in_question = last and (last.is_orphan or last.unread)
    if not is_in_question and (planned.action != "run" or planned.removals):
        return False
    status = judge_present(fetched.unit, run.facts, fetched.digest)
    if status.action == "retry":
        return False
    if status.noted:
        members = fetched.members if run.flow.places.is_batch else {}
        if status.noted.failed_members:  # The batch was made from other files than the latest.
            members = dict(status.noted.members)
        committer.add_outcome(Outcome(replace(status.noted, members=members), is_news=False))
    elif status.action == "reuse":
        committer.digests_for_next_look[status.key] = fetched.digest
    return status.action in (None, "note", "reuse")


def _unreadable(run: RunState, unit: FileVersion, status: Status, cause: OSError, *, force: bool) -> Outcome:
    """The outcome of a file that cannot be opened.

    Failing a file makes it run again, although it may only have been touched. Where that could do harm, its
    record only notes that it is unread.
    """
    previous = run.facts.records.get(unit.key)
    what = f"it cannot be read ({cause.strerror}). Close it, or check its permissions."
    error = failures.error_for(run.flow, run.flow.places.file_name(unit.key), what, cause)
    may_do_harm = previous and (previous.is_orphan or not run.facts.repeats(previous))
    if previous and may_do_harm and previous.revision != unit.revision and not force:
        record = replace(previous, unread=str(error), unread_at=time.time())
        return Outcome(record, error=error, is_news=False)
    base_record = _base_record(run, Fetched(unit), status.removals)
    return Outcome(failures.as_failed(base_record, previous, str(error), "busy"), error=error)


def _base_record(run: RunState, fetched: Fetched, removals: tuple[Removal, ...]) -> Record:
    """The unit's last record, brought up to the file and the code that this attempt works with."""
    flow, key = run.flow, fetched.unit.key
    last = run.facts.records.get(key) or Record(key=key, outcome="failed", at=0)
    inbox_name = run.listing.inbox_names.get(key, "")
    return replace(
        last.seeing(fetched.unit, fetched.digest),
        source=flow.source_id,
        members=fetched.members if flow.places.is_batch else {},
        version=flow.version,
        failed_members={},
        uses={},
        inputs=as_given(run.inputs),
        made_by=run.made_by.get(key, ()),
        renamed_from=next((old.key for old in removals if old.kind == "move"), last.renamed_from),
        kept=last.kept if last.kept != "unseen" and last.digest != fetched.digest else "",
        doubted=False,
        wiped=False,
        stuck="",
        inbox_name=inbox_name,
        archived=bool(flow.places.archive) and not inbox_name,
    )


def _run_attempt(attempt: Attempt, committer: GroupCommitter) -> Attempt | None:
    """Run the steps, and then commit the attempt, queue it for a group, or undo it.

    Gives another attempt to make if this one is a batch that failed on a resend.
    """
    run = attempt.run
    run.in_flight(attempt.key, attempt.base_record)
    attempt.cache.forget_debug()
    try:
        with ExitStack() as scope:
            run_in_scope(attempt, scope)
            undo = scope.enter_context(ExitStack())
            undo.callback(_undo, attempt)
            _refuse_own_output(attempt)
            attempt.mirror.protect_earlier()
            _remove_replaced_units(attempt)
            try:
                run_steps(attempt)
            finally:
                attempt.forget_temporary_files()
            attempt.forget_folders_that_steps_fill()
            if has_changed(run, attempt.fetched):
                raise FileChangedError
            if attempt.base_record.unstable_attempts >= MOST_UNSTABLE_ATTEMPTS - 1 and (
                setting := attempt.changed_setting()
            ):
                committer.add_outcome(_keeps_changing(attempt, f"{setting} changed while it was being used"))
                return None
            attempt.change = change_for_attempt(attempt)
            # An attempt that holds locks, or that a crash must not repeat, cannot wait for a group.
            if (
                attempt.mirror
                or attempt.databases
                or attempt.immediate_writes
                or attempt.has_unrepeatable_sink
            ):
                committer.commit_alone(attempt)
                undo.pop_all()
                return None
            undo.pop_all()
    except failures.STEP_ERRORS as cause:
        if reason := failures.pause_reason(cause):
            _limit_repeats(attempt, reason)
            raise
        changed = isinstance(cause, FileChangedError) or has_changed(run, attempt.fetched)
        outcome = _interrupted_by_change(attempt) if changed else committer.failure(attempt, cause)
        if not changed and (another := with_earlier_file(attempt, cause, outcome.record)):
            return another
        committer.add_outcome(outcome)
    else:
        committer.add(attempt)
    finally:
        run.in_flight(attempt.key, None)
    return None


def _limit_repeats(attempt: Attempt, pause_reason: str) -> None:
    """Let an attempt that paused after a sink or its own SQL be resumed once, and not at every resume."""
    run, previous = attempt.run, attempt.previous
    is_resumed = not (run.steps or run.keeps_contexts)
    may_do_harm = attempt.has_external_effect or attempt.databases.changed_by_steps()
    if not (is_resumed and may_do_harm) or run.flow.trigger.on_code_change == "rerun":
        return
    what = (
        "it was paused twice after a sink or its own SQL had run, and each try repeats those. "
        f"Force a run when this is mended: {pause_reason}"
    )
    error = failures.error_for(run.flow, attempt.file_name, what)
    record = failures.as_failed(
        replace(attempt.base_record, uses=attempt.dependency_values), previous, str(error), "data"
    )
    if not (record.attempts > 1 and previous and previous.outcome == "interrupted"):
        record = replace(record, outcome="interrupted", failure="", reason="its run was paused")
    with suppress(UnavailableError):  # The ledger may be on the very disk that is full.
        run.opened.ledger.save(run.flow.id, [record], report=record.outcome == "failed")


def _remove_replaced_units(attempt: Attempt) -> None:
    """Add the removal of the units that this one replaces to its change.

    Those are a resend's original, or a renamed file's old name. Their declared outputs go when this attempt
    commits. Their hand-written files and their rows from `replace_rows_by_file` go at once, so that no step
    sees the same data twice.
    """
    if not attempt.removals:
        return
    run = attempt.run
    token = active_unit.set(None)
    try:
        attempt.change = change = change_to_remove(
            run.opened, attempt.removals, run.facts.records, run.facts.units
        )
    finally:
        active_unit.reset(token)
    attempt.mirror.delete(change.delete_files)
    change.delete_files = []
    if by_helpers := [receipt for receipt in change.remove if receipt.match]:
        attempt.publish_now([], by_helpers)


def _undo(attempt: Attempt) -> None:
    """Put back everything that a failed attempt has written."""
    attempt.cache.undo()
    attempt.mirror.undo()
    # An error here must not hide the original failure. Recovery later undoes whatever is left.
    with suppress(DataEngineError, OSError):
        attempt.immediate_writes.undo()
        if attempt.change.records:
            abandon(attempt.run.opened, attempt.commit_id, [record.key for record in attempt.change.records])


def _refuse_own_output(attempt: Attempt) -> None:
    """Fail a file that was made from this flow's output, since the flows would feed each other for ever."""
    if attempt.flow.id in (made_by := attempt.base_record.made_by):
        raise FlowValidationError(
            f"It was made from this flow's own output ({' -> '.join(made_by)}), so running it would "
            "never end. Move the mirrors out of the watched folder, or narrow extensions."
        )


def _interrupted_by_change(attempt: Attempt) -> Outcome:
    """The outcome of an attempt whose file changed under it. It runs again, up to a limit."""
    tries = attempt.base_record.unstable_attempts + 1
    if tries >= MOST_UNSTABLE_ATTEMPTS:
        return _keeps_changing(attempt, CHANGED_WHILE_READ)
    reason = str(failures.error_for(attempt.flow, attempt.file_name, CHANGED_WHILE_READ))
    record = replace(attempt.base_record, outcome="interrupted", at=time.time(), digest="", reason=reason)
    return Outcome(replace(record, attempts=0, unstable_attempts=tries))


def _keeps_changing(attempt: Attempt, what: str) -> Outcome:
    """Fail a unit whose input changes during every attempt, as when a step writes to it.

    The record gets the file's present revision, so that the step's own write does not make it due again.
    """
    run, base_record = attempt.run, attempt.base_record
    error = failures.error_for(
        run.flow, attempt.file_name, f"{what}, time after time. Does a step write to it?"
    )
    now = {
        name: version_now(run.opened, run.listing, run.listing.files[name])
        for name in attempt.fetched.members
    }
    files = {name: file for name, file in now.items() if file}
    revision = (
        revision_of_all(files) if run.flow.places.is_batch else next((f.revision for f in files.values()), "")
    )
    tries = base_record.unstable_attempts + 1
    record = failures.as_failed(
        replace(base_record, revision=revision or base_record.revision), None, str(error), "error"
    )
    return Outcome(replace(record, digest="", attempts=tries, unstable_attempts=tries), error=error)
