"""The work of a run that needs no step: removing outputs, reusing them, and archiving files."""

import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from data_engine.errors import DataEngineError, describe_error
from data_engine.model.files import FileVersion
from data_engine.model.records import Record
from data_engine.planning.status import Status
from data_engine.runtime import failures
from data_engine.runtime.committing.changes import change_to_remove, change_to_reuse
from data_engine.runtime.committing.commit import commit
from data_engine.runtime.running.fetching import FileChangedError, fetch_unit
from data_engine.runtime.running.outcome import Outcome
from data_engine.runtime.running.state import RunState
from data_engine.storage.fingerprints import digest_of

_REMOVED_AT_ONCE = 500


def read_digests(run: RunState, keys: Sequence[str]) -> dict[str, str]:
    """The digests of these files. One that cannot be read just now is left out."""
    digests = {}
    for key in keys:
        folder = run.scratch / secrets.token_hex(6)
        with suppress(FileChangedError, OSError):
            digests[key] = fetch_unit(run, run.facts.units[key], None, folder).digest
        shutil.rmtree(folder, ignore_errors=True)
    return digests


def remove_outputs(run: RunState, statuses: Sequence[Status]) -> Iterator[list[Outcome]]:
    """Commit removals in groups. A group that fails is tried one by one, so that the others still go."""
    for start in range(0, len(statuses), _REMOVED_AT_ONCE):
        group = statuses[start : start + _REMOVED_AT_ONCE]
        removals = [old for status in group for old in status.removals]
        try:
            change = change_to_remove(run.opened, removals, run.facts.records, run.facts.units)
            change.records = [_with_archive_state(run, record) for record in change.records]
            yield [Outcome(record) for record in commit(run.opened, run.run_id, change)]
        except (OSError, DataEngineError) as cause:
            if len(group) == 1 or failures.pause_reason(cause):
                yield [_record_as_stuck(run, removals[0].key, "its outputs cannot be removed yet", cause)]
                continue
            for status in group:
                yield from remove_outputs(run, [status])


def reuse_outputs(run: RunState, status: Status) -> list[Outcome]:
    """Give a file that must not run again the outputs that it had under its old name, or had set aside."""
    old = run.facts.records[status.removals[0].key if status.removals else status.key]
    new = replace(old.seeing(run.facts.units[status.key], old.digest), key=status.key, kept="", reason="")
    is_held = old.key != status.key or bool(old.renamed_from)
    renamed_from = old.renamed_from or old.key
    if renamed_from == status.key and not old.wiped:  # It has its first name again.
        is_held = False
    new = replace(new, outcome="held" if is_held else "done", renamed_from=renamed_from if is_held else "")
    try:
        change = change_to_reuse(run.opened, old, _with_archive_state(run, new))
        return [Outcome(record) for record in commit(run.opened, run.run_id, change)]
    except (OSError, DataEngineError) as cause:
        return [_record_as_stuck(run, old.key, f"its outputs cannot be given to {status.key}", cause)]


def archive(run: RunState, keys: Sequence[str]) -> list[Outcome]:
    """Move committed files from the inbox to the archive.

    This changes no output, because a file's key has been its name in the archive from the start.
    """
    opened = run.opened
    records = [_with_archive_state(run, record) for record in opened.ledger.records(opened.id, keys).values()]
    # The inbox names are stored first, so that a move which is cut short can be recognized.
    opened.ledger.save(opened.id, records, report=False)
    moved, stuck = [], []
    is_local = bool(run.flow.places.archive and run.flow.places.archive.path)  # A server gives a new date.
    try:
        for record in records:
            file = run.facts.units[record.key]._replace(key=record.inbox_name)
            try:
                if stored := _move(run, record, file):
                    # A file that was replaced just as it was moved keeps its old revision, and so runs again.
                    has_its_date = not is_local or stored.modified == file.modified
                    is_same = stored.size == file.size and has_its_date
                    revision = stored.revision if is_same else record.revision
                    moved.append(
                        replace(
                            record, revision=revision, inbox_name="", archived=True, stuck="", at=time.time()
                        )
                    )
            except (OSError, DataEngineError) as cause:
                what = "it has loaded, but cannot be moved to the archive yet"
                stuck.append(_record_as_stuck(run, record.key, what, cause))
    finally:
        opened.ledger.save(opened.id, moved)
    return [*stuck, *map(Outcome, moved)]


def _move(run: RunState, record: Record, file: FileVersion) -> FileVersion | None:
    """Move one file, and give its version in the archive, or `None` if it has changed since it loaded."""
    source, to = run.opened.source, run.opened.archive
    if (now := source.stat(file.key)) is None or now.revision != record.revision:
        return None
    folder = run.scratch / secrets.token_hex(6)
    try:
        source.archive(file, to, record.key, folder / "moving")
    except FileExistsError:
        # An earlier move may have copied the file and then been cut short. Equal bytes prove that.
        paths = [(to, to.stat(record.key)), (source, file)]
        digests = {
            digest_of(holder.fetch(one, folder / str(n))) for n, (holder, one) in enumerate(paths) if one
        }
        if len(digests) > 1 or paths[0][1] is None:
            raise
        source.delete(file)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return to.stat(record.key)


def _with_archive_state(run: RunState, record: Record) -> Record:
    """The record with whether its file is in the inbox or the archive, according to the listing."""
    if not run.flow.places.archive or record.key not in run.facts.units:
        return record
    inbox_name = run.listing.inbox_names.get(record.key, "")
    return replace(record, inbox_name=inbox_name, archived=not inbox_name)


def _record_as_stuck(run: RunState, key: str, what: str, cause: BaseException) -> Outcome:
    """Record why a unit's outputs or file could not be moved, so that it is tried again later."""
    if failures.pause_reason(cause):
        raise cause
    error = failures.error_for(
        run.flow, run.flow.places.file_name(key), f"{what}. {describe_error(cause)}", cause
    )
    last = run.opened.ledger.records(run.flow.id, [key]).get(key) or Record(
        key=key, outcome="superseded", at=0
    )
    record = replace(last, stuck=str(error), stuck_at=time.time())
    run.opened.ledger.save(run.flow.id, [record], report=False)
    return Outcome(record, error=error, is_news=False)
