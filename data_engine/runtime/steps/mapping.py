"""`map`, and its cache of one frame for each unchanged file."""

import contextvars
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl

from data_engine.context.batch import Batch
from data_engine.errors import FlowValidationError
from data_engine.model.steps import Map
from data_engine.runtime.running.attempt import Attempt
from data_engine.runtime.running.made import item_rejects
from data_engine.storage.fingerprints import digest_of, signature_of
from data_engine.storage.names import short_hash


def run_map(step: Map, version: str | None, attempt: Attempt) -> Batch[object]:
    """Call the function on each item. With a `version`, each file's frame is cached."""
    context = attempt.context
    given = context.current
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping | pl.DataFrame):
        raise FlowValidationError(
            f"map() needs a batch or a list, such as collect() gives, and was given {type(given).__name__}."
        )
    items = list(given)
    if not items:
        raise FlowValidationError("map() has no items to work on. Is the source folder empty?")
    reused: list[object] = []

    def apply(item: object) -> object:
        attempt.run.stop_if_asked()
        try:
            if version:
                return _cached(step, item, version, attempt, reused)
            return step.fn(context, item) if step.takes_context else step.fn(item)
        except Exception as error:
            if isinstance(item, os.PathLike):
                attempt.failed_items.setdefault(id(error), Path(item))
            raise

    if step.max_parallel == 1:
        results = [apply(item) for item in items]
    else:
        pool = ThreadPoolExecutor(step.max_parallel)
        try:
            futures = [pool.submit(contextvars.copy_context().run, apply, item) for item in items]
            results = [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)
    if step.cache:
        attempt.report.counts[f"{step.label}: files read"] = len(items) - len(reused)
        attempt.report.counts[f"{step.label}: files cached"] = len(reused)
    return Batch(tuple(results))


def _cached(step: Map, item: object, version: str, attempt: Attempt, reused: list[object]) -> object:
    """One file's frame, from the cache or else from the function. A cache hit is added to `reused`."""
    if not isinstance(item, os.PathLike):
        raise FlowValidationError(f"cache=True needs files, and was given {type(item).__name__}.")
    path = Path(item)
    before, deferred = signature_of(path), attempt.fetched.deferred.get(path)
    known_as = (deferred.name, deferred.content) if deferred else _name_and_digest(path, attempt)
    entry = attempt.cache.folder / f"map-{short_hash(version, *known_as)}"
    for lazy, file in ((False, entry.with_suffix(".arrow")), (True, entry.with_suffix(".lazy"))):
        if file.exists():
            reused.append(item)
            if (rejects := entry.with_suffix(".rejects")).exists():
                attempt.made.rejects.append(pl.read_ipc(attempt.cache.keep(rejects).read_bytes()))
            frame = pl.read_ipc(attempt.cache.keep(file).read_bytes())
            return frame.lazy() if lazy else frame
    if deferred:
        deferred.download()
        before = signature_of(path)
    own_rejects: list[pl.DataFrame] = []
    token = item_rejects.set(own_rejects)
    try:
        result = step.fn(item)
    finally:
        item_rejects.reset(token)
    if not isinstance(result, pl.DataFrame | pl.LazyFrame):
        raise FlowValidationError(f"cache=True keeps Polars frames, and was given {type(result).__name__}.")
    lazy = isinstance(result, pl.LazyFrame)
    frame = result.lazy().collect()
    if signature_of(path) == before:
        if own_rejects:
            pl.concat(own_rejects).write_ipc(attempt.cache.draft(entry.with_suffix(".rejects")))
        draft = attempt.cache.draft(entry.with_suffix(".lazy" if lazy else ".arrow"))
        frame.write_ipc(draft, compression="lz4")
    return frame.lazy() if lazy else frame


def _name_and_digest(path: Path, attempt: Attempt) -> tuple[str, str]:
    """What identifies a file in the cache."""
    root = attempt.fetched.root
    name = path.relative_to(root).as_posix() if root and path.is_relative_to(root) else ""
    member = attempt.fetched.members.get(name)
    # A download has a new path in every run, so it is known by its name under the source.
    known_as = name if member and path.is_relative_to(attempt.fetched.folder) else str(path)
    return known_as, member or digest_of(path)
