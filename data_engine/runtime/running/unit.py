"""Making one unit: fetch it, run its steps, and record what they made or why they failed."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from data_engine.errors import DataError, FlowExecutionError, FlowValidationError, UnavailableError
from data_engine.ledger.rows import Edit
from data_engine.model.facts import File, Setback, SetbackKind
from data_engine.model.files import FileVersion
from data_engine.model.inputs import as_given
from data_engine.planning.batch import members_of
from data_engine.planning.holds import can_be_held, why_not_theirs
from data_engine.planning.present import has_retries_left, judge_present
from data_engine.planning.sightings import gone, sighted
from data_engine.planning.status import Status
from data_engine.runtime import failures
from data_engine.runtime.looking.listing import version_now
from data_engine.runtime.running import recording
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.fetching import (
    FileChangedError,
    defers_downloads,
    fetch_batch,
    fetch_file,
    fetch_the_rest,
    has_changed,
    with_original,
)
from data_engine.runtime.running.saving import commit
from data_engine.runtime.running.state import RunState
from data_engine.runtime.steps.run_steps import run_steps

MOST_UNSTABLE_ATTEMPTS = 3
CHANGED_WHILE_READ = "it changed while it was being read"


class Finished(NamedTuple):
    """What became of a unit, before the sync."""

    key: str
    edits: list[Edit]
    """What is still to be saved."""
    attempt: Attempt | None = None
    error: FlowExecutionError | None = None
    goes_again: bool = False
    """The unit needs another attempt: its file changed, or a batch is to try an earlier file."""


def make(run: RunState, status: Status, *, force: bool, insist: bool) -> Finished:
    """Raises `FileChangedError` if the unit's file is no longer as it was listed."""
    key, facts, is_batch = status.key, run.facts, run.flow.places.is_batch
    try:
        fetched = fetch_batch(run) if is_batch else fetch_file(run, key)
        *others, (base, file) = sighted(fetched.unit, fetched.digest, facts, insist=insist)
        if others:  # A deleted file has made way, and this one cannot be recorded until that is.
            run.opened.save(others)
        for path in fetched.paths.values() if facts.keeps_originals else ():
            if saved := with_original(run, base, file, path):
                base = file = saved
        unfinished = file.setback("launch")
        force = force or (unfinished is not None and unfinished.kind == "forced")
        now = judge_present(fetched.unit, file.without("launch"), facts)
        is_begun = unfinished is not None and unfinished.kind == "begun"
        has_failed = now.state == "failed" and (file.setback("steps") or file.setback("sinks"))
        is_retry = status.cause == "retry" and has_failed
        if file.gone_at or not (force or run.steps or is_begun or is_retry or now.action == "make"):
            fetched.discard(run)
            return Finished(key, [(base, file.without("launch"))])
        if not defers_downloads(run.flow):
            fetch_the_rest(run, fetched)
    except OSError as cause:
        return unreadable(run, key, facts.listed.get(key) or fetched.unit, cause)
    repeats_sinks = run.flow.trigger.on_code_change == "rerun" or not run.flow.places.per_file
    is_changed = now.cause == "change" and not unfinished
    if file.version.sinks and not run.steps and (force or (repeats_sinks and is_changed)):
        owing = replace(file.version, sinks="owed", sinks_done=0, sinks_wrote=False)
        base = file = run.opened.save([(base, replace(file.without("sinks"), version=owing))])[0]
    return _attempt(Attempt(run, fetched, base, file, status.replaces))


def unreadable(run: RunState, key: str, listed: FileVersion, cause: OSError) -> Finished:
    """A file that cannot be opened may only have been touched, so all else that is known of it stands."""
    if failures.pause_reason(cause):
        raise cause
    what = f"it cannot be read ({cause.strerror}). Close it, or check its permissions."
    error = failures.error_for(run.flow, run.flow.places.file_name(key), what, cause)
    base = run.facts.files.get(key)
    file = base or File(key=key, source=run.flow.source_id, inbox_name=run.facts.inbox_names.get(key, ""))
    setback = failures.setback_for(
        file, "read", "busy", error, subject=listed.revision, inputs=as_given(run.inputs)
    )
    unread = replace(file, revision="unread") if file.revision == listed.revision else file
    return Finished(key, [(base, unread.with_setback(setback))], error=error)


def _attempt(attempt: Attempt) -> Finished:
    run, file, fetched = attempt.run, attempt.file, attempt.fetched
    unit = {"listed": fetched.unit, "digest": fetched.digest, "inbox_name": file.inbox_name}
    run.in_flight(file.key, unit | {"code": run.flow.version})
    attempt.cache.forget_debug()
    try:
        with attempt.running():
            _clear_the_way(attempt)
            try:
                run_steps(attempt)
            finally:
                attempt.made.own_sql |= attempt.databases.were_changed()
                attempt.uses.finish()
            if has_changed(run, fetched):
                raise FileChangedError
            if attempt.uses.times_unsettled() >= MOST_UNSTABLE_ATTEMPTS:
                what = f"{attempt.uses.changed_setting()} changed while it was being used"
                return _keeps_changing(attempt, what)
            edits = [(attempt.base, _succeeded(attempt)), *_edits_of_replaced(attempt)]
            if not _can_wait(attempt):
                commit(run.opened, [attempt], edits)
                edits = []
            return Finished(file.key, edits, attempt)
    except failures.STEP_ERRORS as cause:
        attempt.cache.undo()
        return _failed(attempt, cause)
    except BaseException:  # The run is being stopped, and must leave no path of an earlier unit locked.
        with suppress(UnavailableError, OSError):
            run.saver.unlock()
        raise
    finally:
        run.in_flight(file.key, None)


def _can_wait(attempt: Attempt) -> bool:
    """Whether it can be saved with others: it keeps nobody waiting, and a crash may undo what it wrote."""
    if attempt.mirror and (attempt.sinks.steps or attempt.run.steps or not attempt.mirror.is_private):
        return False
    return not attempt.databases


def _succeeded(attempt: Attempt) -> File:
    """The file's facts after its steps have succeeded."""
    run = attempt.run
    new = recording.with_stored_steps(attempt) if run.steps else recording.with_success(attempt)
    if (why := why_not_theirs(run.flow, new)) and not can_be_held(new):
        raise DataError(f"{why}. It cannot be held, since the steps write by hand.")
    if attempt.mirror and new.latest and _is_an_edit_that_does_not_fit(new, run):
        attempt.mirror.undo()  # If its columns come to fit, its steps run again.
        return replace(new.with_success(replace(new.latest, is_whole=False)), written=attempt.file.written)
    return new


def _is_an_edit_that_does_not_fit(file: File, run: RunState) -> bool:
    """Its last good hand-written outputs must stay, as its last good rows do."""
    before, now = (
        [one.columns for one in success.results] if success else [] for success in (file.shown, file.latest)
    )
    if not before or before == now or run.steps:
        return False
    run.saver.unlock()  # Those that have finished have a vote.
    run.opened.see_all()  # So have the quiet ones.
    return file.key in run.opened.choose({**run.opened.files(), file.key: file}).unfit


def _failed(attempt: Attempt, cause: BaseException) -> Finished:
    run, key = attempt.run, attempt.file.key
    if failures.pause_reason(cause):
        if not run.steps:
            _note_pause(attempt, cause)
        raise cause
    if isinstance(cause, FileChangedError) or has_changed(run, attempt.fetched):
        earlier = attempt.file.setback("steps")
        tries = earlier.tries + 1 if earlier and earlier.kind == "changing" else 1
        if tries >= MOST_UNSTABLE_ATTEMPTS:
            return _keeps_changing(attempt, CHANGED_WHILE_READ)
        error = failures.error_for(run.flow, attempt.file_name, CHANGED_WHILE_READ)
        setback = run.setback("steps", "changing", error, tries=tries)
        return Finished(key, [(attempt.base, attempt.file.with_setback(setback))], goes_again=True)
    file, error = recording.with_failure(attempt, "steps", cause)
    failure = file.setback("steps")
    if failure and (member := _member_to_pass_over(attempt, cause, failure)):
        edits: list[Edit] = [
            (member, member.with_setback(replace(failure, kind="data"))),
            (attempt.base, attempt.file.without("steps")),
        ]
        return Finished(key, edits, attempt, goes_again=True)
    return Finished(key, [] if run.steps else [(attempt.base, file)], attempt, error)


def _note_pause(attempt: Attempt, cause: BaseException) -> None:
    """A pause is no failure, unless each try would repeat the steps' own SQL. Sinks are never repeated."""
    with suppress(UnavailableError, OSError):  # The ledger may be on the very disk that is full.
        if attempt.made.own_sql:
            attempt.save(recording.with_failure(attempt, "steps", cause)[0])
        elif attempt.file.version.sinks:
            begun = attempt.run.setback("launch", "begun", "its run was paused")
            attempt.save(attempt.file.with_setback(begun))


def _member_to_pass_over(attempt: Attempt, cause: BaseException, setback: Setback) -> File | None:
    """In a batch with `latest_by`, the file at fault, if an earlier one can safely take its place."""
    fetched, has_acted = attempt.fetched, attempt.sinks.done or attempt.made.own_sql
    if not attempt.flow.places.is_batch or failures.is_about_system(cause) or has_acted:
        return None
    being_read = fetched.being_read if isinstance(cause, DataError) else None
    path = attempt.failed_items.get(id(cause), being_read)
    key = next((key for key, one in fetched.paths.items() if one == path), "")
    if key not in members_of(attempt.run.facts).replaceable:
        return None
    # A batch that succeeds is not retried, so an error that may pass must use up its retries first.
    member = attempt.run.facts.files[key]
    return member if member.setback("steps") or not has_retries_left(setback) else None


def _clear_the_way(attempt: Attempt) -> None:
    """Check and back up what the steps need. Hand-written outputs that this attempt replaces go at once.

    Those are the outputs of a resend's original, and of a renamed file's old name. No step then sees both.
    """
    file, files = attempt.file, attempt.run.facts.files
    if attempt.flow.id in (made_by := attempt.run.made_by.get(file.key, ())):
        raise FlowValidationError(
            f"It was made from this flow's own output ({' -> '.join(made_by)}), so running it would "
            "never end. Move the mirrors out of the watched folder, or narrow extensions."
        )
    attempt.mirror.protect_earlier()
    if attempt.run.steps:
        return
    staying = {one for one in file.written if one.by_sink and attempt.sinks.were_skipped}
    older = [one for one in file.written if one.key != file.key and one not in staying]
    older += [
        one for key in attempt.replaces if key in attempt.run.facts.listed for one in files[key].written
    ]
    going = {one.path: one for one in older if one.kind == "own"}
    ours = {file.id, *(files[key].id for key in attempt.replaces)}
    owners = attempt.run.opened.ledger.paths.owners(going)
    attempt.mirror.delete(going[one.path] for one in owners if one.file in ours)


def _edits_of_replaced(attempt: Attempt) -> list[Edit]:
    facts, edits = attempt.run.facts, list[Edit]()
    for old in (facts.files[key] for key in attempt.replaces):
        # A deleted file's rows have stayed only until this one's could take their place.
        new = gone(old, facts) if old.key in facts.missing and facts.is_certain(old.key) else old
        left = tuple(one for one in new.written if one.path not in attempt.mirror.deleted)
        if new.latest and left != new.written:  # To count again, it must run.
            new = replace(new.with_success(replace(new.latest, is_whole=False)), written=left)
        edits += [(old, new)] if new is not old else []
    return edits


def _keeps_changing(attempt: Attempt, what: str) -> Finished:
    """Fail a unit whose input changes during every attempt, as when a step writes to it.

    Its files get their present revisions, so that the step's own write does not make the unit due again.
    """
    run, file = attempt.run, attempt.file
    attempt.undo()
    attempt.cache.undo()
    reason = f"{what}, time after time. Does a step write to it?"
    error = failures.error_for(run.flow, attempt.file_name, reason)
    uses = {name: value for name, value in attempt.uses.values.items() if name.startswith("unsettled:")}
    earlier = file.setback("steps")
    tries = max(MOST_UNSTABLE_ATTEMPTS, earlier.tries + 1 if earlier else 0)
    kind: SetbackKind = "data" if what == CHANGED_WHILE_READ else "error"
    setback = run.setback("steps", kind, error, tries=tries, code=run.flow.version, uses=uses)
    edits: dict[str, Edit] = {file.key: (attempt.base, file.without("launch").with_setback(setback))}
    for name in (name for name in attempt.fetched.members if name in run.listing.files):
        key = name if run.flow.places.is_batch else file.key
        base, new = edits.get(key) or (run.facts.files[key],) * 2
        if new and (now := version_now(run.opened, run.listing, run.listing.files[name])):
            edits[key] = base, replace(new, revision=now.revision)
    return Finished(file.key, list(edits.values()), error=error)
