"""Fetching a unit's files as local paths, and checking that they did not change while its steps ran."""

import secrets
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from data_engine.filesystems import protocol_of
from data_engine.model.facts import File
from data_engine.model.files import FileVersion
from data_engine.model.places import WHOLE
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Collect, Map
from data_engine.planning.batch import members_of
from data_engine.runtime.looking.listing import fetch, version_now
from data_engine.runtime.running.state import RunState
from data_engine.storage.contents import copy_of, stream_of
from data_engine.storage.fingerprints import digest_of, digest_of_stream
from data_engine.store.store import object_name

_REWRITTEN = "rewritten"
"""The note of each file that is being archived: its copy's revision, and the digest of its own bytes."""


class FileChangedError(Exception):
    """A file is no longer as it was listed."""


class DeferredDownload(NamedTuple):
    """A collected remote file, which `map` downloads only if its cache lacks the file's frame."""

    name: str
    content: str
    download: Callable[[], object]


@dataclass
class Fetched:
    """One unit's files, as far as they have been fetched."""

    unit: FileVersion
    folder: Path
    """Where its downloads go."""
    root: Path | None = None
    """The source's root, or the download folder that stands for it."""
    digest: str = "none"
    members: dict[str, str] = field(default_factory=dict)
    """By name, the digest of each file."""
    paths: dict[str, Path] = field(default_factory=dict)
    collected: set[Path] = field(default_factory=set)
    """The other files that `collect` has given a batch."""
    deferred: dict[Path, DeferredDownload] = field(default_factory=dict)
    being_read: Path | None = None
    """The file that `read_file` has begun and not finished."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def local_paths(self) -> list[Path]:
        """The files that are read in place, and were not downloaded."""
        return [path for path in self.paths.values() if not path.is_relative_to(self.folder)]

    def discard(self, run: RunState) -> None:
        if not run.keeps_contexts and not run.flow.places.is_batch and self.folder.exists():
            shutil.rmtree(self.folder, ignore_errors=True)


def feeds_only_a_cache(flow: FlowSpec, step: object) -> bool:
    """Whether a step is a `collect` whose files no step sees but `map(cache=True)`."""
    after = next((later for one, later in pairwise(flow.steps) if one is step), None)
    is_cached = isinstance(after, Map) and after.cache and not after.use and bool(flow.version)
    return isinstance(step, Collect) and not step.save_as and is_cached


def defers_downloads(flow: FlowSpec) -> bool:
    """Whether a batch starts its steps with only its changed files downloaded."""
    is_remote_batch = flow.places.is_batch and not flow.places.local_source
    return is_remote_batch and any(feeds_only_a_cache(flow, step) for step in flow.steps)


def fetch_file(run: RunState, key: str) -> Fetched:
    """Fetch and hash one listed file."""
    places = run.flow.places
    if fetched := run.read_ahead.pop((key, run.facts.listed[key].revision), None):
        return fetched
    folder = run.scratch / ("batch" if places.is_batch else secrets.token_hex(6))
    root = (places.source_root.path or folder) if places.source_root else None
    fetched = Fetched(run.facts.listed[key], folder, root)
    if name := places.file_name(key):
        try:
            path = fetched.paths[name] = _fetch(run, run.listing.files[name], folder)
            fetched.digest = fetched.members[name] = _digest_before_archiving(run, key) or digest_of(path)
        except BaseException as error:
            fetched.discard(run)
            raise FileChangedError if isinstance(error, FileNotFoundError) else error from None
    return fetched


def note_rewritten(run: RunState, file: File, copy: FileVersion) -> None:
    """Call this before deleting the original. After a kill, only this shows what the copy stands for."""
    files, noted = run.opened.files(), run.opened.notes().get(_REWRITTEN, {})
    unmoved = {key: one for key, one in noted.items() if key in files and files[key].inbox_name}
    unmoved[file.key] = [copy.revision, file.version.digest]
    run.opened.ledger.set_notes(run.opened.id, {_REWRITTEN: unmoved})


def _digest_before_archiving(run: RunState, key: str) -> str:
    """A file that only the archive's server has changed is still the version that was loaded."""
    file, archive = run.facts.files.get(key), run.flow.places.archive
    if not (file and archive and archive.url and protocol_of(archive).rewrites):
        return ""
    known = [file.revision, file.version.digest] if file.archived else None
    revision, digest = known or run.opened.notes().get(_REWRITTEN, {}).get(key, [None, ""])
    return str(digest) if revision == run.facts.listed[key].revision else ""


def fetch_batch(run: RunState) -> Fetched:
    """A batch whose files have all been read. None of them is fetched yet."""
    members, root, folder = members_of(run.facts), run.flow.places.source_root, run.scratch / "batch"
    digests = {key: members.given[key].version.digest for key in sorted(members.given)}
    unit = FileVersion(WHOLE, members.digest, 0, 0)
    return Fetched(unit, folder, (root.path or folder) if root else None, members.digest, digests)


def fetch_the_rest(run: RunState, fetched: Fetched, only: str | None = None) -> None:
    """Fetch the files of a batch, or `only` one of them. One that is gone and kept comes from the store."""
    with fetched.lock:
        for name in (name for name in ([only] if only else fetched.members) if name not in fetched.paths):
            if listed := run.listing.files.get(name):
                fetched.paths[name] = _fetch(run, listed, fetched.folder)
            else:
                (path := fetched.folder / name).parent.mkdir(parents=True, exist_ok=True)
                fetched.paths[name] = run.opened.store.copy(run.facts.files[name].version.original, path)


def with_original(run: RunState, base: File | None, file: File, path: Path) -> File | None:
    """Copy a version's bytes to the store, and save the file. Gives `None` if it was not copied now."""
    if file.version.original:
        return None
    with suppress(FileNotFoundError):
        with path.open("rb") as source:
            content = copy_of(source)
        if digest_of_stream(stream_of(content)) == file.version.digest:
            version = replace(file.version, original=object_name(run.opened.id, file.version.digest, ""))
            edits = [(base, replace(file, version=version))]
            return next(iter(run.opened.save(edits, objects={version.original: content})), None)
    return None


def has_changed(run: RunState, fetched: Fetched) -> bool:
    """Whether a local file's content has changed since it was fetched.

    A file that is gone does not count, because a step may have moved it away.
    """
    for name, path in fetched.paths.items():
        if (listed := run.listing.files.get(name)) is None or path.is_relative_to(run.scratch):
            continue
        try:
            now = version_now(run.opened, run.listing, listed)
            if now is None or now.revision == listed.revision:
                continue
            is_edited = (now.size, now.modified) != (listed.size, listed.modified)
            if is_edited or digest_of(path) != fetched.members[name]:
                return True
        except OSError:
            return True
    return False


def _fetch(run: RunState, file: FileVersion, folder: Path) -> Path:
    try:
        path = run.downloaded.get((file.key, file.revision)) or fetch(run.opened, run.listing, file, folder)
    except FileNotFoundError:
        raise FileChangedError from None
    if not path.is_relative_to(folder):
        now = version_now(run.opened, run.listing, file)
        if now is None or now.revision != file.revision:
            raise FileChangedError
    elif run.flow.places.is_batch:
        run.downloaded[file.key, file.revision] = path
    return path
