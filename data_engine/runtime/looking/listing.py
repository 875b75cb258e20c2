"""A flow's files as they are now: what its source lists, less what the flow ignores."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from data_engine.errors import UnavailableError
from data_engine.filesystems.backoff import backing_off
from data_engine.model.address import Address
from data_engine.model.facts import File
from data_engine.model.files import FileVersion, FolderStat, Page, base_name, is_watched
from data_engine.model.places import WHOLE
from data_engine.model.receipts import stored_path
from data_engine.model.seams import Source
from data_engine.model.spec import FlowSpec
from data_engine.model.workspace import MODULES
from data_engine.planning.archiving import archive_names
from data_engine.runtime.looking.archives import shared_archive
from data_engine.runtime.looking.survey import survey
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.left_out import RollCall
from data_engine.sources.local import LocalSource
from data_engine.storage.folders import ignores_case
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
    near_misses: list[str] = field(default_factory=list)
    """The ignored names that almost match the pattern."""
    ambiguous: dict[str, str] = field(default_factory=dict)
    """The files in the archive that may be another flow's, each with a message."""
    inbox_names: dict[str, str] = field(default_factory=dict)
    """In a flow with an archive, the files that are still in the inbox, and their names there."""
    originals: dict[str, str] = field(default_factory=dict)
    """The files whose mails have been deleted, and their names in the store."""
    unreachable: str | None = None
    """Why the source could not be listed."""
    is_paused: bool = False
    """The source is unreachable because its server is, not because the folder is missing."""
    has_empty_archive: bool = False
    is_empty: bool = False
    """The root holds nothing, as the mount point of a dropped share would."""

    def delta_tables(self) -> tuple[str, ...]:
        keys = (key for key in (*self.files, *self.ignored) if "/_delta_log/" in key)
        return tuple({key.partition("_delta_log/")[0] for key in keys})


def list_flow(
    opened: OpenFlow,
    files: Mapping[str, File],
    only: Collection[str] | None = None,
    roll: RollCall | None = None,
) -> Listing:
    """List a flow's source and archive. With `only`, the listing may lack all other files and folders.

    It lacks the files that answer the `roll` call.
    """
    flow, places = opened.flow, opened.flow.places
    root, extensions = places.source_root, flow.trigger.extensions
    if root is None or places.source is None:
        return Listing()
    if places.one_file:
        only = [places.source.name]
    if only is not None and not places.archive and (root.path or len(only) <= _MOST_ASKED_FOR_SINGLY):
        if places.one_file:
            pages, extensions = _pages_of_one(opened.source, places.source, files.get(WHOLE)), None
        else:
            pages = _pages_of(opened.source, only)
        listing = gather(in_time(opened, places.source, pages), root, extensions)
    else:
        tables = (at for kind, at in flow.destinations.values() if kind == "delta")
        inside = [one for one in (places.mirror, places.archive, flow.feedback_folder, *tables) if one]
        listing = gather(in_time(opened, root, _pages(opened.source, roll)), root, extensions, skip=inside)
    if places.one_file:
        listing.files = {name: file for name, file in listing.files.items() if name == places.source.name}
        listing.ignored = {}
    if listing.files and root == places.mirror:
        for key in own_outputs_among(opened, listing.files):
            del listing.files[key]
    _apply_pattern(flow, listing)
    if places.is_batch and root.url:
        refuse_case_clashes(listing, opened.state)
    if places.archive:
        _add_archive(opened, places.archive, listing, files)
    if places.is_mailbox and not listing.unreachable:
        _add_deleted_mail(flow, listing, files)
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
            listing.ignored |= page.ignored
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
    _ignore_delta_tables(listing)
    listing.is_empty = not listing.files and all(why == TEMPORARY for why in listing.ignored.values())
    return listing


def refuse_case_clashes(listing: Listing, downloads: Path) -> None:
    """Call files unreadable if downloading them to one folder would make them one file, as on Windows."""
    counts = Counter(map(str.lower, listing.files))
    if len(counts) < len(listing.files) and ignores_case(downloads):
        for key in [key for key in listing.files if counts[key.lower()] > 1]:
            del listing.files[key]
            listing.unreadable[key] = "its name and another's differ only in case, which this machine ignores"


def listed_of(flow: FlowSpec, listing: Listing) -> Mapping[str, FileVersion]:
    """The listed files by their keys in the ledger. A flow with no source has one unchanging unit."""
    places = flow.places
    if places.source is None:
        return {WHOLE: FileVersion(WHOLE, "none", 0, 0, 0)}
    if places.one_file:
        file = listing.files.get(places.source.name)
        return {WHOLE: file._replace(key=WHOLE)} if file else {}
    return listing.files


def own_outputs_among(opened: OpenFlow, keys: Iterable[str]) -> list[str]:
    """Which of these files the flow wrote, or a step is writing, where the mirror is the source."""
    # The journal is read first, because a path that leaves it is in the ledger by then.
    written = {portable(path, opened.home) for path in opened.journal.open_paths()}
    written.update(one.path for file in opened.files().values() for one in file.written)
    found = survey(opened, wait=False)
    declared = {name for existing in found.ours.values() for name in existing}
    declared.update(one.name for receipts in found.undeclared.values() for one in receipts)
    return [key for key in keys if key in declared or stored_path(opened.flow.mirror_id, key) in written]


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


def in_time(opened: OpenFlow, address: Address, pages: Iterable[Page]) -> Iterable[Page]:
    """The pages, unless their server is being left alone after a failure."""
    with backing_off(opened.state, address.url, address.options, after_any_failure=True):
        yield from pages


def _pages(source: Source, roll: RollCall | None) -> Iterable[Page]:
    if roll and isinstance(source, LocalSource):
        yield from source.list(is_known=roll.answers)
        return
    for page in source.list():
        files = [one for one in page.files if not (roll and roll.answers(one.key, one.revision))]
        yield replace(page, files=files)


def _pages_of(source: Source, keys: Collection[str]) -> Iterable[Page]:
    yield Page([file for key in keys if (file := source.stat(key))])


def _pages_of_one(source: Source, address: Address, known: File | None) -> Iterable[Page]:
    """List a source that is one file.

    Only its folder can tell a deleted file from a dropped share. So the folder is listed too when the file is
    missing or has changed.
    """
    if (file := source.stat(address.name)) is None:
        yield from source.list(recursive=False)
        return
    yield Page([file])
    if address.path and not (known and known.revision == file.revision):
        with suppress(OSError):
            yield from (Page(folders=page.folders) for page in source.list(recursive=False))


def _prefix_under(root: Address, folder: Address) -> str:
    """The start of the keys in `folder`, or `""` if that is not under `root`."""
    above, below = (one.path.as_posix() if one.path else str(one) for one in (root, folder))
    return f"{below[len(above) + 1 :]}/" if below.startswith(f"{above}/") else ""


def _ignore_delta_tables(listing: Listing) -> None:
    """A Delta table is a folder of parts that mean nothing alone."""
    tables = listing.delta_tables()
    for key in [key for key in listing.files if key.startswith(tables)] if tables else ():
        del listing.files[key]
        listing.ignored[key] = "part of a Delta table"


def _apply_pattern(flow: FlowSpec, listing: Listing) -> None:
    """Ignore the files that do not match the pattern."""
    if (pattern := flow.trigger.pattern) is None:
        return
    # A file with the wrong extension may be the one that is awaited, too.
    others = (key for key, why in listing.ignored.items() if why != TEMPORARY)
    listing.near_misses = list(filter(pattern.almost_matches, others))
    fields_of = flow.fields_of if flow.places.archive or flow.trigger.senders else pattern.match
    for key in list(listing.files):
        if fields_of(key) is None:
            del listing.files[key]
            if pattern.almost_matches(key):
                listing.near_misses.append(key)
            listing.ignored[key] = pattern.why_not(key)


def _add_archive(opened: OpenFlow, archive: Address, listing: Listing, files: Mapping[str, File]) -> None:
    """Add the archive's files to the listing, and give each inbox file the key that it will have there."""
    flow = opened.flow
    assert flow.places.source
    inside = [folder for folder in (flow.places.source, flow.places.mirror) if folder]
    pages = in_time(opened, archive, opened.archive.list())
    stored = gather(pages, archive, flow.trigger.extensions, skip=inside)
    has_files = any(one.archived and not one.gone_at for one in files.values())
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
    there = stored.files.keys() | stored.ignored.keys()
    _apply_pattern(flow, stored)
    theirs, listing.ambiguous = shared_archive(opened, stored.files, files)
    names = archive_names(listing.files, there, files, theirs)
    stored.files = {
        key: one for key, one in stored.files.items() if key not in theirs and key not in listing.ambiguous
    }
    listing.files = stored.files | {key: listing.files[name]._replace(key=key) for name, key in names.items()}
    listing.inbox_names = {key: name for name, key in names.items()}
    listing.ignored |= {key: why for key, why in stored.ignored.items() if key in files}
    listing.unreadable |= stored.unreadable
    listing.folders, listing.is_empty = stored.folders, False


def _add_deleted_mail(flow: FlowSpec, listing: Listing, files: Mapping[str, File]) -> None:
    """Deleting a mail changes nothing: its files are listed from their kept originals, until forgotten."""
    for file in (files[key] for key in files.keys() - listing.files.keys()):
        is_kept = file.version.original and file.revision and not file.was_decided("forget")
        if is_kept and flow.takes_mail(file.key):
            listing.files[file.key] = FileVersion(
                file.key, file.revision, file.version.size, file.modified, 0
            )
            listing.originals[file.key] = file.version.original


def fetch(opened: OpenFlow, listing: Listing, file: FileVersion, folder: Path) -> Path:
    """A local path to a listed file, from the inbox, the archive or the store."""
    if original := listing.originals.get(file.key):
        (path := folder / file.key).parent.mkdir(parents=True, exist_ok=True)
        return opened.store.copy(original, path)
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
