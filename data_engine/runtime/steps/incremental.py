"""`incremental`: only new and changed rows reach the function.

Two files are kept: each input row's key with a hash of the row, and the result.
"""

from pathlib import Path

import polars as pl

from data_engine.errors import FlowValidationError
from data_engine.model.steps import Incremental
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.steps.checks import quoted, require_keys
from data_engine.runtime.steps.frames import current_frame, row_hashes
from data_engine.storage.names import short_hash
from data_engine.storage.widening import combine

_HASH = "_data_engine_hash"


def run_incremental(step: Incremental, version: str | None, attempt: Attempt) -> pl.DataFrame | pl.LazyFrame:
    """Call the function on the new and changed rows, and merge its results with the cached ones."""
    lazy = isinstance(attempt.context.current, pl.LazyFrame)
    frame, key = current_frame(attempt.context, "incremental"), list(step.key)
    require_keys(frame.clear(), key)
    keys = frame.select(key)
    hashes = keys.with_columns(row_hashes(frame).alias(_HASH))
    stem = f"rows-{short_hash(version or '', repr(frame.schema))}"
    before, kept, files = _remembered(attempt.cache.folder, stem) if version else (None, None, [])

    if before is not None and before.select(key).equals(keys):  # Usually no join is needed.
        old = before[_HASH]
    else:
        require_keys(keys, key)
        known = hashes.clear() if before is None else before
        old = keys.join(known, on=key, how="left", maintain_order="left")[_HASH]
    due = hashes[_HASH].ne_missing(old)
    new, work = old.null_count(), int(due.sum())
    gone = 0 if before is None else before.height - (frame.height - new)
    counts = {"new": new, "changed": work - new, "unchanged": frame.height - work, "gone": gone}
    attempt.report.counts |= {f"{step.label}: rows {name}": count for name, count in counts.items()}

    if kept is not None and before is not None and before.equals(hashes):
        result = kept
        for file in files:
            attempt.cache.keep(file)
    else:
        changed = frame.filter(due)
        chunks = list(changed.iter_slices(step.chunk_size)) if work else [changed] if kept is None else []
        parts = {
            f"chunk {n} of {step.label}": _call(step, chunk, attempt) for n, chunk in enumerate(chunks, 1)
        }
        result = _merge(keys, due, kept, parts)
        if version:
            name = f"{stem}-{attempt.run.run_id}"
            hashes.write_ipc(attempt.cache.draft(attempt.cache.folder / f"{name}.seen"))
            result.write_ipc(attempt.cache.draft(attempt.cache.folder / f"{name}.result"))
    return result.lazy() if lazy else result


def _remembered(folder: Path, stem: str) -> tuple[pl.DataFrame | None, pl.DataFrame | None, list[Path]]:
    """The cached row hashes, the cached result and their two files.

    Both must come from one run, because a crash can leave half of a newer pair.
    """
    for hashes in folder.glob(f"{stem}-*.seen"):
        if (result := hashes.with_suffix(".result")).exists():
            return pl.read_ipc(hashes.read_bytes()), pl.read_ipc(result.read_bytes()), [hashes, result]
    return None, None, []


def _merge(
    keys: pl.DataFrame, due: pl.Series, kept: pl.DataFrame | None, parts: dict[str, pl.DataFrame]
) -> pl.DataFrame:
    """The kept results of unchanged rows and the new results, in the order of the input."""
    key = keys.columns
    if kept is not None and kept.select(key).equals(keys):  # Each row has one result, so no join is needed.
        fresh = combine({"the earlier result": kept.clear(), **parts})
        if fresh.schema == kept.schema and fresh.select(key).equals(keys.filter(due)):
            place = pl.int_range(kept.height, eager=True).scatter(
                due.arg_true(), pl.int_range(kept.height, kept.height + fresh.height, eager=True)
            )
            return pl.concat([kept, fresh])[place]
    if kept is not None:
        still_good = kept.join(keys.filter(~due), on=key, how="semi", maintain_order="left")
        if still_good.height or not parts:
            parts = {"the earlier result": still_good, **parts}
    result = combine(parts)
    return keys.join(result, on=key, how="inner", maintain_order="left_right").select(result.columns)


def _call(step: Incremental, chunk: pl.DataFrame, attempt: Attempt) -> pl.DataFrame:
    """Call the function on one chunk, and check that it returns only keys of that chunk."""
    attempt.run.stop_if_asked()
    result, key = step.fn(chunk), list(step.key)
    if isinstance(result, pl.LazyFrame):
        result = result.collect()
    if not isinstance(result, pl.DataFrame) or not set(key) <= set(result.columns):
        raise FlowValidationError(f"{step.label} must return a Polars frame that has the key {quoted(key)}.")
    result = result.cast(chunk.select(key).schema)
    if not result.select(key).equals(chunk.select(key)) and result.join(chunk, on=key, how="anti").height:
        raise FlowValidationError(f"{step.label} returned a key {quoted(key)} that it was not given.")
    return result
