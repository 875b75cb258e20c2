"""`collect`: list a folder, and give its files to the next step."""

import secrets
from functools import partial
from itertools import takewhile
from pathlib import Path

from data_engine.context.batch import Batch, FileRef
from data_engine.errors import UnavailableError
from data_engine.model import steps as kinds
from data_engine.model.address import Address
from data_engine.model.files import FileVersion, base_name, in_order, is_watched
from data_engine.model.seams import Source
from data_engine.model.spec import FlowSpec
from data_engine.planning.doubts import unreadable_message
from data_engine.runtime.looking.dependencies import collect_root, collected, folder_name
from data_engine.runtime.looking.listing import Listing, own_outputs_among
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.fetching import (
    DeferredDownload,
    FileChangedError,
    feeds_only_a_cache,
    fetch_the_rest,
)

_MOST_NAMED = 50


def note_folders(attempt: Attempt) -> None:
    """Call this before the first step, so that `collect` can tell whether the steps filled its folder."""
    flow = attempt.flow
    for step in (step for step in flow.steps if isinstance(step, kinds.Collect) and flow.places.per_file):
        if _runs_after_authors_code(step, flow) and _is_followed(step, collect_root(flow, step), flow):
            attempt.uses.note("folder", folder_name(step))


def collect(step: kinds.Collect, attempt: Attempt) -> Batch[FileRef]:
    """List a folder, and give its files as local paths."""
    run, places = attempt.run, attempt.flow.places
    root = collect_root(attempt.flow, step)
    name, runs_late = folder_name(step), _runs_after_authors_code(step, attempt.flow)
    is_followed = _is_followed(step, root, attempt.flow)
    if is_followed and runs_late and places.per_file:
        attempt.uses.forget_if_changed("folder", name)
    elif is_followed:
        attempt.uses.note("folder", name)
    source, listing = collected(run.opened, step)
    if step.root:
        doubts_empty = is_followed and not runs_late
        _pause_if_in_doubt(step, listing, attempt, doubts_empty=doubts_empty)
    files = dict(listing.files)
    if root == places.source_root == places.mirror:
        for key in own_outputs_among(run.opened, listing.files):
            del files[key]
    paths: dict[str, Path] = {}
    defer = not (root.path or attempt.is_preview) and feeds_only_a_cache(attempt.flow, step)
    if places.is_batch and root == places.source:
        # The batch takes the files that its look listed. One that has arrived since may be half copied.
        files = {
            key: file
            for key, file in files.items()
            if not is_watched(base_name(key), attempt.flow.trigger.extensions)
        }
        paths = _members(step, attempt, defer=defer)
        if below := in_order(key for key in paths if "/" in key and not step.recursive):
            paths = {key: path for key, path in paths.items() if "/" not in key}
            listed = ", ".join([*below[:_MOST_NAMED], *(["..."] if len(below) > _MOST_NAMED else [])])
            attempt.warn(
                f"{step.label} left out these files in subfolders, which recursive=True takes: {listed}"
            )
    folder = attempt.fetched.folder / secrets.token_hex(4)
    for key, file in files.items():
        download = partial(_download, source, file, folder)
        paths[key] = folder / key if defer else download()
        if defer:
            attempt.fetched.deferred[paths[key]] = DeferredDownload(root.joined(key), file.revision, download)
    attempt.fetched.collected.update(paths.values() if not places.unit_has_file else ())
    for key, cause in listing.unreadable.items():
        attempt.warn(unreadable_message(key, cause))
    return Batch(tuple(FileRef(paths[key]) for key in in_order(paths)))


def _is_followed(step: kinds.Collect, root: Address, flow: FlowSpec) -> bool:
    """Whether the flow is to run again when the folder of a `collect` step changes.

    It must not if its own runs may change the folder. That is so for the mirror and, in a flow that runs file
    by file, for a listing that could take the flow's own files.
    """
    places, mirror = flow.places, flow.places.local_mirror
    if not step.root or (places.is_batch and root == places.source):
        return False
    if root == places.mirror or (root.path and mirror and root.path.is_relative_to(mirror)):
        return False
    if not places.unit_has_file:
        return True
    if not places.per_file:
        return False
    if (own := flow.trigger.extensions) and not _overlap(own, step.extensions):
        return True
    watched = (Path(str(address)) for address in (places.source, places.archive) if address)
    folder = Path(str(root))
    return not any(
        folder.is_relative_to(one) or (step.recursive and one.is_relative_to(folder)) for one in watched
    )


def _overlap(some: tuple[str, ...], others: tuple[str, ...]) -> bool:
    return any(one.endswith(others) for one in some) or any(one.endswith(some) for one in others)


def _runs_after_authors_code(step: kinds.Collect, flow: FlowSpec) -> bool:
    earlier = takewhile(lambda other: other is not step, flow.steps)
    return any(isinstance(other, kinds.RUNS_AUTHORS_CODE) for other in earlier)


def _pause_if_in_doubt(
    step: kinds.Collect, listing: Listing, attempt: Attempt, *, doubts_empty: bool
) -> None:
    """Pause the flow if a folder that has had files may be a dropped share, and not really be empty.

    An empty batch would replace good outputs with empty ones. A missing folder is in doubt. With
    `doubts_empty`, so is an empty one, unless it is the very directory that an earlier attempt listed.
    """
    opened, name, folder = attempt.run.opened, folder_name(step), listing.folders.get("")
    if listing.files:
        attempt.uses.note("had_files", name)
    elif listing.unreachable or (listing.is_empty and doubts_empty):
        noted = {used for file in opened.files().values() if file.latest for used in file.latest.uses}
        if f"had_files:{name}" in noted and not (folder and f"directory:{folder.identity}" in noted):
            what = listing.unreachable or f"The folder {name} is empty, as a dropped share would be."
            raise UnavailableError(
                f"{what} It had files before. If they are gone for good, leave a file in that folder that "
                "collect does not take, such as one named EMPTY."
            )
    if folder and doubts_empty:
        attempt.uses.note("directory", folder.identity)


def _members(step: kinds.Collect, attempt: Attempt, *, defer: bool) -> dict[str, Path]:
    """The paths of the batch's own files that the step takes."""
    fetched, paths = attempt.fetched, {}
    for key, digest in fetched.members.items():
        if not is_watched(base_name(key), step.extensions):
            continue
        download = partial(fetch_the_rest, attempt.run, fetched, key)
        if defer:
            attempt.fetched.deferred[attempt.fetched.folder / key] = DeferredDownload(key, digest, download)
        else:
            download()
        paths[key] = fetched.paths.get(key, attempt.fetched.folder / key)
    return paths


def _download(source: Source, file: FileVersion, folder: Path) -> Path:
    try:
        return source.fetch(file, folder)
    except FileNotFoundError:
        raise FileChangedError from None
