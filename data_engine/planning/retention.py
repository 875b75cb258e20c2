"""What is kept of a file once the outputs hold what counts, and what is deleted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from data_engine.model.facts import File, HandFile
from data_engine.model.places import WHOLE
from data_engine.model.trigger import OnDelete
from data_engine.planning.candidates import is_kept


class Members(NamedTuple):
    """The files of a batch's results."""

    known: frozenset[str]
    """Those that have not been deleted for good."""
    removed: frozenset[str]
    """Those of them that are gone and do not count."""


def members_in_results(files: Mapping[str, File], on_delete: OnDelete) -> Members:
    names = {
        name for success in (files[WHOLE].successes if WHOLE in files else ()) for name in success.members
    }
    found = [files[name] for name in names if name in files]
    removed = frozenset(one.key for one in found if is_restorable(one, on_delete))
    return Members(removed | {one.key for one in found if not is_to_be_dropped(one, on_delete)}, removed)


def edited_members(files: Mapping[str, File]) -> dict[str, str]:
    """The listed files of a batch that has not succeeded since they were edited, with their digests then."""
    latest = files[WHOLE].latest if WHOLE in files else None
    return {
        key: digest
        for key, digest in (latest.members.items() if latest else ())
        if (file := files.get(key)) and not file.gone_at and file.version.digest != digest
    }


def is_to_be_dropped(file: File, on_delete: OnDelete) -> bool:
    """Whether nothing at all is to be left of a file."""
    if not file.gone_at or is_kept(file, on_delete):
        return False
    return _is_unwanted(file, on_delete) or not (file.successes or file.version.original)


def is_restorable(file: File, on_delete: OnDelete) -> bool:
    """Whether a file is gone and does not count, and what was made of it is to be kept all the same."""
    return bool(file.gone_at) and not (is_kept(file, on_delete) or _is_unwanted(file, on_delete))


def _is_unwanted(file: File, on_delete: OnDelete) -> bool:
    meant = on_delete if file.on_delete == "keep" else file.on_delete
    return meant == "remove" or file.was_decided("forget")


def after_sync(file: File, counting: str, on_delete: OnDelete, members: Members) -> File:
    """The file once the success `counting` is in the outputs, with only the successes that are kept.

    Those are the one that counts, the latest, and the last of the version before it. A batch keeps that only
    if all its files are still known. It also keeps the last that each removed file was in.
    """
    latest, kept = file.latest, {counting}
    if latest and file.gone_at:
        kept |= {latest.id} if file.counted == latest.id else {one.id for one in file.successes}
    elif latest:
        earlier = [one for one in file.successes if one.digest != latest.digest] or file.successes[:-1]
        kept |= {latest.id, *(one.id for one in earlier[-1:] if members.known.issuperset(one.members))}
    for member in members.removed if not file.key else ():
        kept |= {next((one.id for one in reversed(file.successes) if member in one.members), "")}
    meant = on_delete if file.on_delete == "keep" else file.on_delete
    successes = tuple(one for one in file.successes if one.id in kept)
    if (counting, meant, len(successes)) == (file.counted, file.on_delete, len(file.successes)):
        return file
    return replace(file, counted=counting, on_delete=meant, successes=successes)


def hand_files_to_delete(file: File, on_delete: OnDelete, *, is_replaced: bool) -> list[HandFile]:
    """The file's own hand-written outputs that are to go. `is_replaced` says that a resend counts instead."""
    own = [one for one in file.written if one.kind == "own"]
    if is_replaced or (file.gone_at and not is_kept(file, on_delete) and _is_unwanted(file, on_delete)):
        return own
    return [one for one in own if not one.is_current and on_delete == "remove"]
