"""A flow's files as they are now: what its source lists, less what the flow ignores."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from data_engine.errors import UnavailableError
from data_engine.model.address import Address
from data_engine.model.files import FileVersion, FolderStat, Page, base_name, is_watched, revision_of_all
from data_engine.model.pattern import FieldValue
from data_engine.model.places import WHOLE
from data_engine.model.records import Record, stored_path
from data_engine.model.seams import Source
from data_engine.model.spec import FlowSpec
from data_engine.model.workspace import MODULES
from data_engine.planning.archiving import archive_names, name_as_delivered
from data_engine.planning.resends import earlier_files
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.names import portable

TEMPORARY = "temporary or hidden"
_MOST_ASKED_FOR_SINGLY = 20
"""For more files of a remote source than this, one listing costs less than a call for each."""


@dataclass
class Listing:
    """A source's files, sorted into those that the flow takes and those that it does not."""

    files: dict[str, FileVersion] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    """Each name, with the reason."""
    unreadable: dict[str, str] = field(default_factory=dict)
    folders: dict[str, FolderStat] = field(default_factory=dict)
    fields: dict[str, dict[str, FieldValue]] = field(default_factory=dict)
    near_misses: list[str] = field(default_factory=list)
    """The ignored names that almost match the pattern."""
    superseded: dict[str, FileVersion] = field(default_factory=dict)
    """In a batch, the files that a later one replaces. They are not in `files`."""
    earlier: dict[str, list[str]] = field(default_factory=dict)
    """For each of `files` that replaces others in a batch, those others, the latest first."""
    inbox_names: dict[str, str] = field(default_factory=dict)
    """In a flow with an archive, the files that are still in the inbox, and their names there."""
    unreachable: str | None = None
    """Why the source could not be listed."""
    is_paused: bool = False
    """The source is unreachable because its server is, not because the folder is missing."""
    has_empty_archive: bool = False
    is_empty: bool = False
    """The root holds nothing, as the mount point of a dropped share would."""


def list_flow(
    opened: OpenFlow, records: Mapping[str, Record], only: Collection[str] | None = None
) -> Listing:
    """List a flow's source and archive. With `only`, the listing may lack all other files and folders."""
    flow, places = opened.flow, opened.flow.places
    root = places.source_root
    if root is None or places.source is None:
        return Listing()
    if places.one_file:
        only = [places.source.name]
    if only is not None and not places.archive and (root.path or len(only) <= _MOST_ASKED_FOR_SINGLY):
        pages = (
            _pages_of_one(opened.source, places.source, records.get(WHOLE))
            if places.one_file
            else _pages_of(opened.source, only)
        )
        listing = gather(pages, root, None if places.one_file else flow.trigger.extensions)
    else:
        inside = [folder for folder in (places.mirror, places.archive) if folder]
        listing = gather(opened.source.list(), root, flow.trigger.extensions, skip=inside)
    if places.one_file:
        listing.files = {name: file for name, file in listing.files.items() if name == places.source.name}
        listing.ignored = {}
    if listing.files and root == places.mirror:
        for key in own_outputs_among(opened, listing.files):
            del listing.files[key]
    _apply_pattern(flow, listing)
    if places.archive:
        _add_archive(opened, places.archive, listing, records)
    if listing.unreachable:
        listing.unreachable += hint_about_base(flow)
    return listing


def gather(
    pages: Iterable[Page], root: Address, extensions: tuple[str, ...] | None, skip: Collection[Address] = ()
) -> Listing:
    """Sort a source's files into taken and ignored, leaving out the folders in `skip`.

    If the source cannot be listed, the result has no files and says why.
    """
    listing = Listing()
    skipped = tuple(prefix for folder in skip if (prefix := _prefix_under(root, folder)))
    wrong_kind = f"not {' or '.join(extensions or ())}"
    try:
        for page in pages:
            listing.unreadable |= {
                key: why for key, why in page.unreadable.items() if not f"{key}/".startswith(skipped)
            }
            listing.folders |= {key: one for key, one in page.folders.items() if not key.startswith(skipped)}
            for file in page.files:
                if skipped and file.key.startswith(skipped):
                    continue
                if is_watched(name := base_name(file.key), extensions):
                    listing.files[file.key] = file
                else:
                    listing.ignored[file.key] = wrong_kind if is_watched(name, None) else TEMPORARY
    except UnavailableError as error:
        return Listing(unreachable=str(error), is_paused=True)
    except OSError as error:
        return Listing(
            unreachable=f"The folder {root} cannot be reached ({error.strerror}), so nothing is removed."
        )
    listing.is_empty = not listing.files and all(why == TEMPORARY for why in listing.ignored.values())
    return listing


def units_of(flow: FlowSpec, listing: Listing) -> Mapping[str, FileVersion]:
    """By key, what one attempt works on. A batch is given one version that stands for all its files."""
    places, files = flow.places, listing.files
    if places.per_file:
        return files
    if places.source is None:
        return {WHOLE: FileVersion(WHOLE, "none", 0, 0, 0)}
    if not files:
        return {}
    if places.one_file:
        return {WHOLE: files[places.source.name]._replace(key=WHOLE)}
    changes = [one.changed for one in files.values()] + [one.changed for one in listing.folders.values()]
    changed = None if None in changes else max(filter(None, changes), default=0)
    return {WHOLE: FileVersion(WHOLE, revision_of_all(files), 0, 0, changed)}


def fallback_dependencies(listing: Listing, failed: Collection[str]) -> dict[str, str]:
    """What a batch depends on once a latest file has failed: the earlier files that may take its place."""
    return {
        f"earlier:{latest}": revision_of_all(
            {key: listing.superseded[key] for key in listing.earlier[latest]}
        )
        for latest in failed
        if latest in listing.earlier
    }


def fields_of(flow: FlowSpec, key: str) -> dict[str, FieldValue] | None:
    """The fields in a file's name, or `None` if the name does not match the flow's pattern."""
    if (pattern := flow.trigger.pattern) is None:
        return {}
    fields = pattern.match(name_as_delivered(key) if flow.places.archive else key)
    return flow.expected_files.respell(fields) if fields and flow.expected_files else fields


def own_outputs_among(opened: OpenFlow, keys: Iterable[str]) -> list[str]:
    """Which of these files the flow wrote, or a step is writing, where the mirror is the source."""
    assert opened.flow.places.mirror
    mirror = opened.flow.places.mirror.stored(opened.home)
    # The journal is read first, because a path that leaves it is in the ledger by then.
    written = {portable(path, opened.home) for path in opened.journal.open_paths()}
    written |= opened.ledger.items_of(opened.id)
    for record in opened.ledger.records(opened.id).values():
        written.update(stored_path(record.mirror, name) for name in record.shared_files)
    return [key for key in keys if stored_path(mirror, key) in written]


def hint_about_base(flow: FlowSpec) -> str:
    """Advice for a source that is missing because relative paths start elsewhere than its author thought."""
    workspace, written, source = flow.origin.workspace, flow.trigger.source, flow.places.local_source
    if not (workspace and written and source):
        return ""
    from_root = workspace.base == workspace.root
    setting, other = (MODULES, workspace.root / MODULES) if from_root else ("workspace", workspace.root)
    if (found := Address.resolve(written, other).path) and found != source and os.path.exists(found):  # noqa: PTH110
        return f' {found} does exist. To use it, put paths_relative_to = "{setting}" in workspace.toml.'
    is_file_now = not flow.places.one_file and os.path.isfile(source)  # noqa: PTH113
    return " It is a file: reload the definitions to watch it as one." if is_file_now else ""


def _pages_of(source: Source, keys: Collection[str]) -> Iterable[Page]:
    yield Page([file for key in keys if (file := source.stat(key))])


def _pages_of_one(source: Source, address: Address, record: Record | None) -> Iterable[Page]:
    """List a source that is one file.

    Only its folder can tell a deleted file from a dropped share. So the folder is listed too when the file is
    missing or has changed.
    """
    if (file := source.stat(address.name)) is None:
        yield from source.list(recursive=False)
        return
    yield Page([file])
    if address.path and not (record and record.revision == file.revision):
        with suppress(OSError):
            yield from (Page(folders=page.folders) for page in source.list(recursive=False))


def _prefix_under(root: Address, folder: Address) -> str:
    """The start of the keys in `folder`, or `""` if that is not under `root`."""
    above, below = (one.path.as_posix() if one.path else str(one) for one in (root, folder))
    return f"{below[len(above) + 1 :]}/" if below.startswith(f"{above}/") else ""


def _apply_pattern(flow: FlowSpec, listing: Listing) -> None:
    """Ignore the files that do not match the pattern and, in a batch, those that a resend replaces."""
    watch = flow.trigger
    if pattern := watch.pattern:  # A file with the wrong extension may be the one that is awaited, too.
        others = (key for key, why in listing.ignored.items() if why != TEMPORARY)
        listing.near_misses = list(filter(pattern.almost_matches, others))
    for key in list(listing.files) if watch.pattern or watch.latest_by is not None else ():
        if (fields := fields_of(flow, key)) is not None:
            listing.fields[key] = fields
        elif watch.pattern:
            del listing.files[key]
            if is_near := watch.pattern.almost_matches(key):
                listing.near_misses.append(key)
            how = "almost matches" if is_near else "does not match"
            listing.ignored[key] = f"{how} the pattern {watch.pattern.text}"
    if flow.places.is_batch and watch.latest_by is not None:
        listing.earlier = earlier_files(listing.files, listing.fields, watch.latest_by)
        listing.superseded = {
            key: listing.files.pop(key) for keys in listing.earlier.values() for key in keys
        }


def _add_archive(opened: OpenFlow, archive: Address, listing: Listing, records: Mapping[str, Record]) -> None:
    """Add the archive's files to the listing, and give each inbox file the key that it will have there."""
    flow = opened.flow
    assert flow.places.source
    inside = [folder for folder in (flow.places.source, flow.places.mirror) if folder]
    stored = gather(opened.archive.list(), archive, flow.trigger.extensions, skip=inside)
    has_files = any(one.archived and one.outcome != "removed" and not one.kept for one in records.values())
    if stored.is_paused or (has_files and (stored.unreachable or stored.is_empty)):
        empty = (
            f"The archive {archive} is empty, as a dropped share would be. If that is meant, run: "
            "data-engine forget"
        )
        listing.unreachable, listing.is_paused = stored.unreachable or empty, True
        listing.has_empty_archive = stored.is_empty
    if listing.unreachable:
        listing.files = {}
        return
    names = archive_names(listing.files, stored.files.keys() | stored.ignored.keys(), records)
    _apply_pattern(flow, stored)
    for key, file in stored.files.items():
        # A move between stores changes a file's date, and its place in the order of files must not change.
        if (record := records.get(key)) and record.revision == file.revision:
            stored.files[key] = file._replace(modified=record.modified)
    listing.fields = stored.fields | {names[name]: fields for name, fields in listing.fields.items()}
    listing.files = stored.files | {key: listing.files[name]._replace(key=key) for name, key in names.items()}
    listing.inbox_names = {key: name for name, key in names.items()}
    listing.ignored |= {key: why for key, why in stored.ignored.items() if key in records}
    listing.unreadable |= stored.unreadable
    listing.folders, listing.is_empty = stored.folders, False


def fetch(opened: OpenFlow, listing: Listing, file: FileVersion, folder: Path) -> Path:
    """A local path to a listed file, from the inbox or from the archive."""
    source, stored = _source_holding(opened, listing, file)
    return source.fetch(stored, folder)


def version_now(opened: OpenFlow, listing: Listing, file: FileVersion) -> FileVersion | None:
    """A listed file as it is now, or `None` if it is gone."""
    source, stored = _source_holding(opened, listing, file)
    return source.stat(stored.key)


def _source_holding(opened: OpenFlow, listing: Listing, file: FileVersion) -> tuple[Source, FileVersion]:
    """The inbox or the archive, whichever has a listed file, and the file under its name there."""
    if name := listing.inbox_names.get(file.key):
        return opened.source, file._replace(key=name)
    return opened.archive if opened.flow.places.archive else opened.source, file
