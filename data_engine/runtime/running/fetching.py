"""Fetching a unit's files as local paths, and checking that they did not change while its steps ran."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from data_engine.model.files import FileVersion
from data_engine.model.records import BatchMember, Record
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Collect, Map
from data_engine.runtime.looking.listing import fetch, version_now
from data_engine.runtime.running.state import RunState
from data_engine.storage.fingerprints import digest_of
from data_engine.storage.names import short_hash


class FileChangedError(Exception):
    """A file is no longer as it was listed."""


@dataclass
class Fetched:
    """One unit's files, as far as they have been fetched and hashed."""

    unit: FileVersion
    root: Path | None = None
    """The source's root, or the download folder that stands for it."""
    paths: dict[str, Path] = field(default_factory=dict)
    members: dict[str, BatchMember] = field(default_factory=dict)
    digest: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)


class DeferredDownload(NamedTuple):
    """A collected remote file, which `map` downloads only if its cache lacks the file's frame."""

    name: str
    content: str
    download: Callable[[], object]


def feeds_only_a_cache(flow: FlowSpec, step: object) -> bool:
    """Whether a step is a `collect` whose files no step sees but `map(cache=True)`."""
    after = next((later for one, later in pairwise(flow.steps) if one is step), None)
    is_cached = isinstance(after, Map) and after.cache and not after.use and bool(flow.version)
    return isinstance(step, Collect) and not step.save_as and is_cached


def defers_downloads(flow: FlowSpec) -> bool:
    """Whether a batch starts its steps with only its changed files downloaded."""
    is_remote_batch = flow.places.is_batch and not flow.places.local_source
    return is_remote_batch and any(feeds_only_a_cache(flow, step) for step in flow.steps)


def fetch_unit(run: RunState, unit: FileVersion, previous: Record | None, folder: Path) -> Fetched:
    """Read enough to know the unit's digest. Of a batch, that is only the files that have changed."""
    places = run.flow.places
    if (root := places.source_root) is None:
        return Fetched(unit, digest="none")
    fetched = Fetched(unit, root.path or folder)
    names = [name] if (name := places.file_name(unit.key)) else sorted(run.listing.files)
    for name in names:
        file, known = run.listing.files[name], previous.members.get(name) if previous else None
        if not (known and known.revision == file.revision):
            path = fetched.paths[name] = _fetch(run, file, folder)
            try:
                known = BatchMember(file.revision, digest_of(path), file.size, file.modified)
            except FileNotFoundError:
                raise FileChangedError from None
        fetched.members[name] = known
    digests = [member.digest for member in fetched.members.values()]
    fetched.digest = digests[0] if places.unit_has_file else short_hash(*names, *digests)
    return fetched


def fetch_the_rest(run: RunState, fetched: Fetched, folder: Path, only: str | None = None) -> None:
    """Fetch the files of a batch that `fetch_unit` skipped as unchanged, or `only` one of them."""
    with fetched.lock:
        for name in [only] if only else fetched.members:
            if name not in fetched.paths:
                fetched.paths[name] = _fetch(run, run.listing.files[name], folder)


def has_changed(run: RunState, fetched: Fetched) -> bool:
    """Whether a local file's content has changed since it was fetched.

    A file that is gone does not count, because a step may have moved it away.
    """
    for name, member in fetched.members.items():
        if (path := fetched.paths.get(name)) is None or path.is_relative_to(run.scratch):
            continue
        try:
            now = version_now(run.opened, run.listing, run.listing.files[name])
            if now is None or now.revision == member.revision:
                continue
            if (now.size, now.modified) != (member.size, member.modified) or digest_of(path) != member.digest:
                return True
        except OSError:
            return True
    return False


def _fetch(run: RunState, file: FileVersion, folder: Path) -> Path:
    try:
        path = fetch(run.opened, run.listing, file, folder)
    except FileNotFoundError:
        raise FileChangedError from None
    if not path.is_relative_to(folder):
        now = version_now(run.opened, run.listing, file)
        if now is None or now.revision != file.revision:
            raise FileChangedError
    return path
