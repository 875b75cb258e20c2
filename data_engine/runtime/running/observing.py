"""The work of a sweep that needs no step: recording what became of files, and moving them to the archive."""

import secrets
import shutil
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from data_engine.errors import DataEngineError, describe_error
from data_engine.ledger.rows import Edit
from data_engine.model.facts import File, Setback
from data_engine.model.files import FileVersion, revision_of_all
from data_engine.model.places import WHOLE
from data_engine.planning import sightings
from data_engine.planning.batch import unread_members
from data_engine.planning.facts import Facts
from data_engine.planning.order import resend_group
from data_engine.planning.retention import edited_members
from data_engine.planning.status import Status
from data_engine.runtime import failures
from data_engine.runtime.running.fetching import FileChangedError, fetch_file, note_rewritten, with_original
from data_engine.runtime.running.saved_again import keeping_its_time, note_cells
from data_engine.runtime.running.state import RunState
from data_engine.runtime.running.unit import unreadable
from data_engine.sources.remote import RemoteSource
from data_engine.storage.fingerprints import digest_of, digests_of_document


def read_what_decides(run: RunState, statuses: Mapping[str, Status]) -> bool:
    """Read and record the files whose bytes decide what becomes of others. Gives whether there were any.

    Those are the files that may be renamed or held, those of a batch, and those that may replace each other.
    A file whose original is yet to be kept is read here too.
    """
    facts, opened = run.facts, run.opened
    digests, paths, edits = dict[str, str](), dict[str, Path](), list[Edit]()
    for key in _to_read(facts, statuses):
        try:
            fetched = fetch_file(run, key)
        except FileChangedError:
            continue
        except OSError as cause:
            if facts.flow.places.is_batch:
                batch = FileVersion(WHOLE, revision_of_all(facts.listed), 0, 0)
                return bool(opened.save(unreadable(run, WHOLE, batch, cause).edits))
            edits += unreadable(run, key, facts.listed[key], cause).edits
            continue
        digests[key], paths[key] = fetched.digest, next(iter(fetched.paths.values()))
        if fetched.folder.exists() and not facts.flow.places.is_batch:
            run.read_ahead[key, fetched.unit.revision] = fetched
    if moves := sightings.renames(facts, digests):
        opened.save(moves)
        facts = replace(facts, files=opened.files())
    for key, digest in digests.items():
        if facts.is_unread(key) or facts.files[key].version.digest != digest:
            seen = sightings.sighted(facts.listed[key], digest, facts)
            edits += [keeping_its_time(facts.flow, one, paths[key]) for one in seen]
    opened.save(edits)
    for key in digests if facts.keeps_originals else ():
        with_original(run, file := opened.files()[key], file, paths[key])
    return note_cells(run) or bool(edits or digests)


def record_gone(run: RunState, statuses: Mapping[str, Status]) -> bool:
    """Record the files that the plan has found to be gone. Gives whether there were any."""
    facts = run.facts
    keys = [
        key for key, status in statuses.items() if status.action in ("remove", "note") and key in facts.files
    ]
    if facts.flow.places.is_batch and facts.is_certain(WHOLE) and not unread_members(facts):
        keys += facts.missing
    files = [facts.files[key] for key in keys if not facts.files[key].gone_at]
    edited, edits = edited_members(facts.files) if facts.on_delete == "keep" else {}, list[Edit]()
    for file in files:
        stories = run.opened.ledger.past.stories(run.opened.id, file.key) if file.key in edited else ()
        versions = (one for story in stories for one in story.versions if one.original)
        if good := next((one for one in versions if one.digest == edited[file.key]), None):
            edits += sightings.gone_with_last_good_bytes(file, good, facts)
        else:
            edits.append((file, sightings.gone(file, facts)))
    return bool(run.opened.save(edits))


def archive(run: RunState, keys: Sequence[str]) -> None:
    """Move files from the inbox to the archive.

    This changes no output, because a file's key has been its name in the archive from the start.
    """
    opened, edits = run.opened, list[Edit]()
    # The inbox names are stored first, so that a move which is cut short can be recognized.
    files = opened.files()
    named = [(files[key], replace(files[key], inbox_name=run.facts.inbox_names[key])) for key in keys]
    opened.save([(old, new) for old, new in named if old != new])
    is_rewritten = isinstance(to := opened.archive, RemoteSource) and to.rewrites_files_from(opened.source)
    try:
        for _, file in named:
            if new := _archived(run, file, is_rewritten=is_rewritten):
                edits.append((file, new))
    finally:
        opened.save(edits)


def _archived(run: RunState, file: File, *, is_rewritten: bool) -> File | None:
    """Move one file, and give its facts then, or `None` if it has changed since it loaded."""
    listed, archive = run.facts.listed[file.key]._replace(key=file.inbox_name), run.flow.places.archive
    try:
        stored = _move(run, file, listed, is_rewritten=is_rewritten)
    except (OSError, DataEngineError) as cause:
        if failures.pause_reason(cause):
            raise
        what = f"it has loaded, but cannot be moved to the archive yet. {describe_error(cause)}"
        reason = str(failures.error_for(run.flow, file.key, what))
        return file.with_setback(
            Setback(stage="archive", kind="busy", reason=reason, at=time.time(), tries=3)
        )
    if stored is None:
        return None
    # A file that was replaced just as it was moved keeps its old revision, and so is read again.
    # A server gives each file a new date.
    has_its_date = not (archive and archive.path) or stored.modified == listed.modified
    if has_its_date and (is_rewritten or stored.size == listed.size):
        file = replace(file, revision=stored.revision, modified=stored.modified)
    return replace(file.without("archive"), inbox_name="", archived=True)


def _to_read(facts: Facts, statuses: Mapping[str, Status]) -> list[str]:
    flow = facts.flow
    if flow.places.is_batch:
        return unread_members(facts) if facts.is_certain(WHOLE) and WHOLE in statuses else []
    suspects = sightings.rename_suspects(facts)
    keys = {*suspects, *(old for olds in suspects.values() for old in olds if old in facts.listed)}
    keys.update(key for key, status in statuses.items() if status.action == "copy")
    keys.update(filter(facts.is_unread, facts.doubtful))
    if flow.trigger.latest_by is not None:
        sizes = Counter(resend_group(flow, key) for key in statuses)
        keys.update(
            key for key in facts.listed if sizes[resend_group(flow, key)] > 1 and facts.is_unread(key)
        )
    return sorted(key for key in keys if facts.is_certain(key) and statuses[key].action)


def _move(run: RunState, file: File, listed: FileVersion, *, is_rewritten: bool) -> FileVersion | None:
    """Move one file, and give its version in the archive, or `None` if it has changed since it loaded."""
    source, to = run.opened.source, run.opened.archive
    if (now := source.stat(listed.key)) is None or now.revision != file.revision:
        return None
    folder = run.scratch / secrets.token_hex(6)
    try:
        if not is_rewritten:
            source.archive(listed, to, file.key, folder / "moving")
            return to.stat(file.key)
        to.store(source.fetch(listed, folder / "moving"), file.key)
    except FileExistsError:
        # An earlier move may have copied the file and then been cut short. Equal bytes prove that, or equal
        # content where the server writes its own properties into a document.
        if (there := to.stat(file.key)) is None:
            raise
        if digest_of(copy := to.fetch(there, folder / "there")) != file.version.digest:
            content = is_rewritten and digests_of_document(copy)
            if not content or content != digests_of_document(source.fetch(listed, folder / "here")):
                raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if (stored := to.stat(file.key)) is not None:
        if is_rewritten:
            note_rewritten(run, file, stored)
        source.delete(listed)
    return stored
