"""The steps that bring rows in and vet them: `read`, `collect` and `expect`."""

import secrets
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import polars as pl

from data_engine.context.batch import Batch, FileRef
from data_engine.errors import UnavailableError
from data_engine.helpers.expectations import apply_expectations
from data_engine.model import steps as kinds
from data_engine.model.address import Address
from data_engine.model.files import FileVersion, base_name, in_order, is_watched
from data_engine.model.pattern import FieldValue
from data_engine.model.seams import Source
from data_engine.model.spec import FlowSpec
from data_engine.planning.doubts import unreadable_message
from data_engine.reading import ReadError, load_layouts, read_source
from data_engine.reading.listener import Reject
from data_engine.reading.rejects import error_with
from data_engine.runtime.looking.dependencies import collect_root, collected, folder_name
from data_engine.runtime.looking.listing import Listing, own_outputs_among
from data_engine.runtime.running.attempt import Attempt, every_row_rejected
from data_engine.runtime.running.fetching import (
    DeferredDownload,
    FileChangedError,
    feeds_only_a_cache,
    fetch_the_rest,
)
from data_engine.runtime.steps.frames import current_rows
from data_engine.storage.batches import Spool, batches_of, computed, in_memory
from data_engine.storage.widening import cast_exactly

_MOST_NAMED = 50


def read(step: kinds.Read, attempt: Attempt) -> pl.DataFrame | pl.LazyFrame:
    """Read the unit's file, and add the fields of its name as columns."""
    assert attempt.source_path
    if step.layouts:
        attempt.uses.note("layouts", f"{step.layouts}\n{attempt.file_name}")
    layouts = load_layouts(attempt.flow.workspace.root / step.layouts) if step.layouts else None
    reading = read_source(attempt.source_path, attempt.file_name, step.options, layouts)
    frame = reading.frame
    frame = (
        with_fields(frame, attempt)
        if isinstance(frame, pl.DataFrame)
        else _lazily_with_fields(frame, attempt)
    )
    if attempt.last_reading:
        attempt.last_reading = replace(attempt.last_reading, frame=frame)
    return frame


def with_fields(frame: pl.DataFrame, attempt: Attempt) -> pl.DataFrame:
    """Add the pattern's fields as columns. A column that the file has under such a name must agree."""
    own = {name.casefold(): name for name in frame.columns}
    added, pattern = [], attempt.flow.trigger.pattern
    for name, value in attempt.context.fields.items():
        if not pattern or name not in pattern.fields:  # A mail's fields are not made columns.
            continue
        column = pl.Series(name, [value]).new_from_index(0, frame.height)
        if (theirs := own.get(name.casefold())) is None:
            added.append(column)
            continue
        differing = frame[theirs].filter(~_agrees(frame[theirs], value, pattern.formats[name]))
        if len(differing):
            problem = f'says that {name} is "{value}", but its column "{theirs}" holds "{differing[0]}"'
            advice = "Correct one of them, or call the field something else in the pattern."
            reject = Reject(attempt.file_name, reason=f"the name of the file {problem}")
            raise error_with(f"The name of the file {problem}. {advice}", [reject])
        filled = frame[theirs].null_count() < frame.height and cast_exactly(column, frame[theirs].dtype)
        added.append(
            frame[theirs].fill_null(filled) if isinstance(filled, pl.Series) else column.alias(theirs)
        )
    return pl.DataFrame([*frame]).with_columns(added) if added else frame


def _lazily_with_fields(frame: pl.LazyFrame, attempt: Attempt) -> pl.LazyFrame:
    pattern, schema = attempt.flow.trigger.pattern, frame.collect_schema()
    if not (pattern and pattern.fields):
        return frame
    own = [name for name in schema if name.casefold() in map(str.casefold, pattern.fields)]
    for batch in batches_of(computed(frame), own) if own else ():
        with_fields(batch, attempt)
    # A row with a value in each column that has one, and an empty row, show what the fields become.
    sample = frame.select(pl.col(own or schema.names()[:1]).max()).collect()
    fields = with_fields(pl.concat([sample, sample.clear(1)]), attempt).tail(1)
    return frame.with_columns(
        pl.col(one.name).fill_null(pl.lit(one).first())
        if schema.get(one.name) == one.dtype
        else pl.lit(one).first()
        for one in fields
        if one.count()
    )


def _agrees(column: pl.Series, value: FieldValue, form: str) -> pl.Series:
    """Which cells agree with a field's value. Empty cells do, and so does any day of a month field."""
    if isinstance(value, str | int):
        text = column.cast(pl.String).str.strip_chars().str.to_lowercase()
        agrees = (
            text.cast(pl.Float64, strict=False) == value if isinstance(value, int) else text == value.lower()
        )
    elif column.dtype.is_temporal():
        agrees = column.cast(pl.Datetime).dt.to_string(form) == value.strftime(form)
    else:
        agrees = column.cast(pl.String).str.strip_chars().str.to_lowercase() == value.strftime(form).lower()
    return agrees.fill_null(False) | column.is_null()


def expect(step: kinds.Expect, attempt: Attempt) -> object:
    """Check the current frame. Rows that fail, up to `max_rejects`, become rejects."""
    given, reading = attempt.context.current, attempt.last_reading
    rows = current_rows(attempt.context, "expect")
    # The rows' places in the file are known only while the frame is the one that was read.
    origin = reading.origin if reading and reading.frame is given else None
    if reading and origin:
        attempt.last_reading = replace(reading, frame=attempt.context.current)
    if isinstance(rows, Spool) and _all_pass(step, rows):
        return attempt.context.current
    good, rejects, kept = apply_expectations(
        in_memory(rows),
        columns=step.columns,
        not_null=step.not_null,
        unique=step.unique,
        max_rejects=step.max_rejects,
        source_file=attempt.file_name,
        origin=origin() if origin else None,
        headers=reading.headers if reading else None,
    )
    if not rejects.height:
        return attempt.context.current
    attempt.made.rejects.append(rejects)
    if not good.height:
        raise every_row_rejected(attempt.file_name or attempt.flow.short_name, rejects)
    passed = good.lazy() if isinstance(given, pl.LazyFrame) else good
    if reading and origin:
        attempt.last_reading = replace(reading, frame=passed, origin=partial(origin().filter, kept))
    return passed


def _all_pass(step: kinds.Expect, rows: Spool) -> bool:
    """Whether no row breaks a rule. Only the columns of `unique` are in memory whole."""
    check = partial(apply_expectations, max_rejects=0, source_file=None, origin=None)
    with suppress(ReadError, pl.exceptions.ColumnNotFoundError):
        for batch in rows.batches():
            check(batch, columns=step.columns, not_null=step.not_null, unique=())
        for key in step.unique:
            check(in_memory(rows, list(key)), columns={}, not_null=(), unique=[key])
        return True
    return False


def collect(step: kinds.Collect, attempt: Attempt) -> Batch[FileRef]:
    """List a folder, and give its files as local paths."""
    run, places = attempt.run, attempt.flow.places
    root = collect_root(attempt.flow, step)
    if is_followed := _is_followed(step, root, attempt.flow):
        attempt.uses.note("folder", folder_name(step))
    source, listing = collected(run.opened, step)
    if step.root:
        doubts_empty = is_followed and not _runs_after_authors_code(step, attempt.flow)
        _pause_if_in_doubt(step, listing, attempt, doubts_empty=doubts_empty)
    files = dict(listing.files)
    if root == places.source_root == places.mirror:
        for name in own_outputs_among(run.opened, listing.files):
            del files[name]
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
    for name, cause in listing.unreadable.items():
        attempt.warn(unreadable_message(name, cause))
    return Batch(tuple(FileRef(paths[key]) for key in in_order(paths)))


def _is_followed(step: kinds.Collect, root: Address, flow: FlowSpec) -> bool:
    """Whether the flow is to run again when the folder of a `collect` step changes.

    It must not if its own runs may change the folder. That is so for the mirror and, in a flow that runs file
    by file, for a folder that overlaps the source or the archive, or that an earlier step may have filled.
    """
    places, mirror = flow.places, flow.places.local_mirror
    if not step.root or (places.is_batch and root == places.source):
        return False
    if root == places.mirror or (root.path and mirror and root.path.is_relative_to(mirror)):
        return False
    if not places.unit_has_file:
        return True
    if not places.per_file or _runs_after_authors_code(step, flow):
        return False
    watched = (Path(str(address)) for address in (places.source, places.archive) if address)
    folder = Path(str(root))
    return not any(folder.is_relative_to(one) or one.is_relative_to(folder) for one in watched)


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
