"""What it means that a listed file has a certain digest: an edit, a touch, a return, or a rename.

A tick reads no file, so it can only suspect a rename from a matching size. It then launches a run, which
reads the suspects. Each function here gives edits for the ledger.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from data_engine.model.facts import File, Setback, Version, new_id
from data_engine.model.files import FileVersion, base_name
from data_engine.model.places import WHOLE
from data_engine.planning.archiving import free_name
from data_engine.planning.candidates import is_kept
from data_engine.planning.facts import Facts
from data_engine.planning.holds import is_marked

Sighting = tuple[File | None, File]
"""A file as the ledger has it, if at all, and as it has now been seen."""

RIVAL = (
    "waits: an earlier file of this name was deleted and its outputs are kept, and loading this one would "
    "replace them. Give watch() an archive= to keep both, or force this file to replace them"
)


def sighted(listed: FileVersion, digest: str, facts: Facts, *, insist: bool = False) -> list[Sighting]:
    """The edits for a file that has just been read. The last is that of the file with this key.

    With `insist`, a person wants this very file, so it may take the place of a kept one.
    """
    old = facts.files.get(listed.key)
    if old and old.version.digest != digest and facts.flow.places.per_file and old.latest:
        # What was only pieced together from receipts may be a kept file's rows, and not an earlier version's.
        may_be_kept = facts.on_delete == "keep" and not (old.revision or old.gone_at or old.latest.is_whole)
        kept = replace(old, gone_at=facts.now, on_delete="keep") if may_be_kept else old
        if kept.gone_at and is_kept(kept, facts.on_delete) and not insist:
            rival = Setback(stage="read", kind="rival", reason=RIVAL, at=facts.now, subject=listed.revision)
            return [(old, kept.with_setback(rival))]
        if kept.gone_at and listed.key not in facts.choice.proposals:
            return [
                (old, _making_way(old, facts)),
                (None, _seen(File(key=listed.key), listed, digest, facts)),
            ]
    return [(old, _seen(old or File(key=listed.key), listed, digest, facts))]


def rename_suspects(facts: Facts) -> dict[str, list[str]]:
    """For each unread file that may be another under a new name, the keys that it may have had."""
    unread = [key for key in facts.listed if key and facts.is_unread(key) and not _is_waiting(key, facts)]
    if not unread:
        return {}
    absent: dict[int, list[File]] = defaultdict(list)
    for key in (*(facts.files.keys() - facts.listed.keys()), *unread):
        if (file := facts.files.get(key)) and key and file.version.digest and key not in facts.doubts:
            absent[file.version.size].append(file)
    suspects = {}
    for key in unread:
        listed = facts.listed[key]
        if olds := [old.key for old in absent.get(listed.size, ()) if _may_be_renamed(old, listed, facts)]:
            suspects[key] = olds
    return suspects


def renames(facts: Facts, digests: Mapping[str, str]) -> list[Sighting]:
    """The edits for the files that were renamed: a new name has the bytes that an old one no longer has."""
    pairs = [
        (not _shares_name_or_date(old, facts.listed[key]), bool(old.gone_at), not old.latest, key, old.key)
        for key, old_keys in rename_suspects(facts).items()
        for old in (facts.files[one] for one in old_keys)
        if digests.get(key) == old.version.digest and facts.is_certain(key) and facts.is_certain(old.key)
        if old.key not in facts.listed or digests.get(old.key, old.version.digest) != old.version.digest
        if key not in facts.files or facts.files[key].version.digest != digests[key]
    ]
    moves: dict[str, str] = {}
    for *_, key, old_key in sorted(pairs):
        if key not in moves and old_key not in moves.values():
            moves[key] = old_key
    edits: list[Sighting] = []
    for key, old_key in moves.items():
        old, listed = facts.files[old_key], facts.listed[key]
        if (overwritten := facts.files.get(key)) and key not in moves.values():
            edits.append((overwritten, _making_way(overwritten, facts)))
        # Bytes that come again under another name and date are a new delivery, and take that one's place.
        time = old.version.time if _shares_name_or_date(old, listed) else min(listed.modified, facts.now)
        moved = replace(old, key=key, version=replace(old.version, time=time)).without("steps", "sync")
        edits.append((old, _seen(moved, listed, old.version.digest, facts)))
    return edits


def gone(file: File, facts: Facts) -> File:
    """The file, recorded as gone, with what that is to mean for its outputs."""
    is_a_scripts_test = file.source != facts.flow.source_id and not (file.latest and file.latest.code)
    on_delete = "set_aside" if facts.flow.places.per_file and not file.key else facts.on_delete
    if (file.latest and is_a_scripts_test) or was_moved_by_copying(file, facts):
        on_delete = "remove"
    elif on_delete == "keep" and not _counts(file, facts):
        on_delete = "set_aside"
    elif on_delete == "keep" and (counting := facts.choice.counting.get(file.key)):
        file = replace(file, successes=file.successes[: file.successes.index(counting.success) + 1])
    if (refusal := file.setback("sync")) and refusal.subject:
        file = file.without("sync")
    return replace(file.without("launch", "read"), gone_at=facts.now, on_delete=on_delete)


def gone_with_last_good_bytes(file: File, good: Version, facts: Facts) -> list[Sighting]:
    """The edits for a kept file of a batch whose edit never loaded. That edit is set aside."""
    kept = File(key=file.key, source=file.source, version=replace(good, id=new_id()))
    return [(file, _making_way(file, facts)), (None, replace(kept, gone_at=facts.now, on_delete="keep"))]


def _counts(file: File, facts: Facts) -> bool:
    """Only what counts is kept. A bad file that was deleted must not come to count, or hold others up."""
    if file.key and facts.flow.places.is_mailbox and not facts.flow.takes_mail(file.key):
        return False
    if file.key and facts.flow.places.is_batch and not file.latest:
        latest = facts.files[WHOLE].latest if WHOLE in facts.files else None
        return bool(file.version.original and latest and latest.members.get(file.key) == file.version.digest)
    return bool(file.counted) or file.key in facts.choice.counting


def was_moved_by_copying(file: File, facts: Facts) -> bool:
    """A copy keeps the date, or the name and its fields. It may well load before its original is deleted."""
    flow, copies = facts.flow, facts.listed_by_digest.get(file.version.digest, [])
    return any(
        facts.listed[copy.key].modified == file.modified
        or (base_name(copy.key), flow.fields_of(copy.key)) == (base_name(file.key), flow.fields_of(file.key))
        for copy in copies
        if copy.latest or flow.places.is_batch or copy.key in facts.choice.unmade
    )


def _seen(file: File, listed: FileVersion, digest: str, facts: Facts) -> File:
    if file.version.digest != digest:
        time = min(listed.modified, facts.now)
        file = _with_version(file, Version(digest=digest, size=listed.size, time=time, seen_at=facts.now))
    inbox_name = facts.inbox_names.get(listed.key, "")
    return replace(
        file.without("read"),
        source=facts.flow.source_id,
        revision=listed.revision,
        modified=listed.modified,
        gone_at=0,
        on_delete="",
        inbox_name=inbox_name,
        archived=bool(facts.flow.places.archive) and not inbox_name,
    )


def _with_version(file: File, new: Version) -> File:
    old, setback = file.version, file.setback("steps")
    done = -1 if old.sinks == "done" else old.sinks_done
    successes = tuple(
        replace(one, sinks_done=done) if one.version == old.id else one for one in file.successes
    )
    file = replace(file, successes=successes).without("sinks")
    # If an edit that never counted is taken back, the earlier bytes keep their time and their sinks.
    if earlier := next((one for one in (file.shown, file.latest) if one and one.digest == new.digest), None):
        done = earlier.sinks_done
        new = replace(new, time=earlier.time, sinks="done" if done == -1 else "owed", sinks_done=max(done, 0))
    return replace(file if setback and setback.kind == "changing" else file.without("steps"), version=new)


def _making_way(file: File, facts: Facts) -> File:
    """A file whose name another has taken. It is listed as `name~2.csv`, so that it can still be restored."""
    key = free_name(file.key, lambda key: key in facts.files or key in facts.listed)
    on_delete = "remove" if "remove" in (file.on_delete, facts.on_delete) else "set_aside"
    return replace(
        file.without("launch", "read"), key=key, gone_at=facts.now, on_delete=on_delete, revision=""
    )


def _is_waiting(key: str, facts: Facts) -> bool:
    setback = facts.files[key].setback("read") if key in facts.files else None
    return setback is not None and setback.subject == facts.listed[key].revision


def _may_be_renamed(old: File, listed: FileVersion, facts: Facts) -> bool:
    taken, closing = facts.files.get(listed.key), facts.choice.closing
    if closing and closing.forbids_renaming(old.key, listed.key):
        return False
    if old is taken or (taken and taken.gone_at and is_kept(taken, facts.on_delete)):
        return False
    if old.key in facts.listed and is_marked(listed.key, old.key):  # It was copied, and then edited.
        return False
    if old.key in facts.listed:
        return taken is None and (facts.on_delete != "keep" or _shares_name_or_date(old, listed))
    # Kept outputs need more proof, since two deliveries can be alike.
    stays = is_kept(old, facts.on_delete) if old.gone_at else facts.on_delete == "keep"
    return not stays or _shares_name_or_date(old, listed)


def _shares_name_or_date(old: File, listed: FileVersion) -> bool:
    return base_name(old.key) == base_name(listed.key) or old.modified == listed.modified
