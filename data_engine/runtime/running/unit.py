"""Making one unit: fetch it, run its steps, and record what they made or why they failed."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

from data_engine.errors import DataError, FlowExecutionError, FlowValidationError, UnavailableError
from data_engine.ledger.rows import Edit
from data_engine.model.facts import File, Setback, SetbackKind
from data_engine.model.files import FileVersion
from data_engine.model.inputs import as_given
from data_engine.planning.batch import members_of
from data_engine.planning.holds import can_be_held, why_not_theirs
from data_engine.planning.present import has_retries_left, judge_present, why_out_of_date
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
        is_retry = (
            status.cause == "retry"
            and now.state == "failed"
            and bool(file.setback("steps") or file.setback("sinks"))
        )
        if file.gone_at or not (force or run.steps or is_begun or is_retry or now.action == "make"):
            fetched.discard(run)
            return Finished(key, [(base, file.without("launch"))])
        if not defers_downloads(run.flow):
            fetch_the_rest(run, fetched)
    except OSError as cause:
        return unreadable(run, key, facts.listed.get(key) or fetched.unit, cause)
    repeats_sinks = run.flow.trigger.on_code_change == "rerun" or not run.flow.places.per_file
    if (
        file.version.sinks
        and not run.steps
        and (force or (repeats_sinks and now.cause == "change" and not unfinished))
    ):
        file = replace(
            file.without("sinks"),
            version=replace(file.version, sinks="owed", sinks_done=0, sinks_wrote=False),
        )
        base = file = run.opened.save([(base, file)])[0]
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
    is_repeat = bool(
        file.latest
        and file.latest.version == file.version.id
        and not why_out_of_date(file, file.latest, run.facts)[0]
    )
    in_flight = {
        "listed": fetched.unit,
        "digest": fetched.digest,
        "inbox_name": file.inbox_name,
        "code": run.flow.version,
    }
    run.in_flight(file.key, in_flight)
    attempt.cache.forget_debug()
    try:
        with ExitStack() as scope:
            attempt.listen(scope)
            scope.callback(attempt.mirror.undo)
            _clear_the_way(attempt)
            try:
                run_steps(attempt)
            finally:
                attempt.made.own_sql |= attempt.databases.were_changed()
                attempt.uses.finish()
            if has_changed(run, fetched):
                raise FileChangedError
            if attempt.uses.times_unsettled() >= MOST_UNSTABLE_ATTEMPTS:
                return _keeps_changing(
                    attempt, f"{attempt.uses.changed_setting()} changed while it was being used"
                )
            new = (
                recording.with_stored_steps(attempt)
                if run.steps
                else recording.with_success(attempt, is_repeat=is_repeat)
            )
            if (why := why_not_theirs(run.flow, new)) and not can_be_held(new):
                raise DataError(f"{why}. It cannot be held, since the steps write by hand.")
            if attempt.mirror and new.latest and _is_an_edit_that_does_not_fit(new, run):
                attempt.mirror.undo()  # If its columns come to fit, its steps run again.
                new = replace(new.with_success(replace(new.latest, is_whole=False)), written=file.written)
            # An attempt that holds locks, or that a crash must not repeat, cannot wait for others.
            if not (attempt.mirror or attempt.databases):
                attempt.file = new
                return Finished(file.key, [(attempt.base, new), *_gone_with_it(attempt)], attempt)
            replaced = _without_deleted_files(attempt)
            attempt.save(new)
            run.opened.save([*replaced, *_gone_with_it(attempt)])
            attempt.mirror.keep()
            return Finished(file.key, [], attempt)
    except failures.STEP_ERRORS as cause:
        attempt.cache.undo()
        return _failed(attempt, cause)
    finally:
        run.in_flight(file.key, None)


def _is_an_edit_that_does_not_fit(file: File, run: RunState) -> bool:
    """Its last good hand-written outputs must stay, as its last good rows do."""
    before, now = (
        [one.columns for one in success.results] if success else [] for success in (file.shown, file.latest)
    )
    if not before or before == now or run.steps:
        return False
    return file.key in run.opened.choose({**run.opened.files(), file.key: file}).unfit


def _failed(attempt: Attempt, cause: BaseException) -> Finished:
    run, key = attempt.run, attempt.file.key
    if failures.pause_reason(cause) and not run.steps:
        # A pause is no failure, unless each try would repeat the steps' own SQL. Sinks are not repeated
        # anyway.
        paused = Setback(
            stage="launch",
            kind="begun",
            reason="its run was paused",
            at=time.time(),
            inputs=as_given(run.inputs),
        )
        file = (
            recording.with_failure(attempt, "steps", cause)[0]
            if attempt.made.own_sql
            else attempt.file.with_setback(paused)
        )
        with suppress(UnavailableError, OSError):  # The ledger may be on the very disk that is full.
            run.opened.save(
                [(attempt.base, file)] if attempt.made.own_sql or attempt.file.version.sinks else []
            )
    if failures.pause_reason(cause):
        raise cause
    if isinstance(cause, FileChangedError) or has_changed(run, attempt.fetched):
        earlier = attempt.file.setback("steps")
        tries = earlier.tries + 1 if earlier and earlier.kind == "changing" else 1
        if tries >= MOST_UNSTABLE_ATTEMPTS:
            return _keeps_changing(attempt, CHANGED_WHILE_READ)
        reason = str(failures.error_for(run.flow, attempt.file_name, CHANGED_WHILE_READ))
        setback = Setback(
            stage="steps",
            kind="changing",
            reason=reason,
            at=time.time(),
            tries=tries,
            inputs=as_given(run.inputs),
        )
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


def _member_to_pass_over(attempt: Attempt, cause: BaseException, setback: Setback) -> File | None:
    """In a batch with `latest_by`, the file at fault, if an earlier one can safely take its place."""
    fetched = attempt.fetched
    if (
        not attempt.flow.places.is_batch
        or failures.is_about_system(cause)
        or attempt.sinks.done
        or attempt.made.own_sql
    ):
        return None
    path = attempt.failed_items.get(id(cause)) or (
        fetched.being_read if isinstance(cause, DataError) else None
    )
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
    renamed = [
        one
        for one in file.written
        if one.key != file.key and not (one.by_sink and attempt.sinks.were_skipped)
    ]
    replaced = [
        one for key in attempt.replaces if key in attempt.run.facts.listed for one in files[key].written
    ]
    going = {one.path: one for one in (*renamed, *replaced) if one.kind == "own" and not attempt.run.steps}
    holders = {file.id, *(files[key].id for key in attempt.replaces)}
    attempt.mirror.delete(
        going[one.path] for one in attempt.run.opened.ledger.paths.owners(going) if one.file in holders
    )


def _gone_with_it(attempt: Attempt) -> list[Edit]:
    """The edits for deleted files whose rows have stayed only until this one's could take their place."""
    facts = attempt.run.facts
    waiting = (facts.files[key] for key in attempt.replaces if key in facts.missing and facts.is_certain(key))
    return [(file, gone(file, facts)) for file in waiting]


def _without_deleted_files(attempt: Attempt) -> list[Edit]:
    """The edits for replaced files whose hand-written outputs have gone. To count again, they must run."""
    edits: list[Edit] = []
    for old in (attempt.run.facts.files[key] for key in attempt.replaces):
        left = tuple(one for one in old.written if one.path not in attempt.mirror.deleted)
        if old.latest and left != old.written:
            edits.append((old, replace(old.with_success(replace(old.latest, is_whole=False)), written=left)))
    return edits


def _keeps_changing(attempt: Attempt, what: str) -> Finished:
    """Fail a unit whose input changes during every attempt, as when a step writes to it.

    Its files get their present revisions, so that the step's own write does not make the unit due again.
    """
    run, file = attempt.run, attempt.file
    attempt.cache.undo()
    error = failures.error_for(
        run.flow, attempt.file_name, f"{what}, time after time. Does a step write to it?"
    )
    uses = {name: value for name, value in attempt.uses.values.items() if name.startswith("unsettled:")}
    earlier = file.setback("steps")
    tries = max(MOST_UNSTABLE_ATTEMPTS, earlier.tries + 1 if earlier else 0)
    kind: SetbackKind = "data" if what == CHANGED_WHILE_READ else "error"
    setback = Setback(
        stage="steps",
        kind=kind,
        reason=str(error),
        at=time.time(),
        tries=tries,
        code=run.flow.version,
        uses=uses,
    )
    edits: dict[str, Edit] = {file.key: (attempt.base, file.without("launch").with_setback(setback))}
    for name in (name for name in attempt.fetched.members if name in run.listing.files):
        key = name if run.flow.places.is_batch else file.key
        base, new = edits.get(key) or (run.facts.files[key],) * 2
        if new and (now := version_now(run.opened, run.listing, run.listing.files[name])):
            edits[key] = base, replace(new, revision=now.revision)
    return Finished(file.key, list(edits.values()), error=error)
