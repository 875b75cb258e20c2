"""`map`, and its cache of one frame for each unchanged file."""

import contextvars
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl

from data_engine.authoring.batch import Batch
from data_engine.authoring.steps import Map
from data_engine.errors import FlowValidationError
from data_engine.execution.unit import Unit
from data_engine.storage.files import signature_of
from data_engine.storage.state import short_hash


def cache_version(unit: Unit, number: int) -> str | None:
    """What a step's cached results depend on. `None`, where the code is not known, means no cache."""
    if not (version := unit.flow.origin.version):
        return None
    used = [unit.session.uses.value(name) for name in ("config_dir:", *sorted(unit.templates))]
    return short_hash(version, pl.__version__, str(number), repr(unit.session.inputs), *used)


def run_map(step: Map, number: int, unit: Unit) -> Batch[object]:
    context = unit.context
    given = context.current
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping | pl.DataFrame):
        raise FlowValidationError(
            f"map() needs a batch or a list, such as collect() gives, and was given {type(given).__name__}."
        )
    items = list(given)
    if not items:
        raise FlowValidationError("map() has no items to work on. Is the source folder empty?")
    version = cache_version(unit, number) if step.cache else None
    reused: list[object] = []

    def apply(item: object) -> object:
        unit.session.stop_if_asked()
        try:
            if version:
                return _cached(step, item, version, unit, reused)
            return step.fn(context, item) if step.takes_context else step.fn(item)
        except Exception as error:
            if isinstance(item, os.PathLike):
                unit.blame.setdefault(id(error), Path(item))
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
        unit.report.counts[f"{step.label}: files read"] = len(items) - len(reused)
        unit.report.counts[f"{step.label}: files cached"] = len(reused)
    return Batch(tuple(results))


def _cached(step: Map, item: object, version: str, unit: Unit, reused: list[object]) -> object:
    if not isinstance(item, os.PathLike):
        raise FlowValidationError(f"cache=True needs files, and was given {type(item).__name__}.")
    path = Path(item)
    before = signature_of(path)
    entry = unit.memory.folder / f"map-{short_hash(version, str(path), unit.session.digest(path, before))}"
    for lazy, file in ((False, entry.with_suffix(".arrow")), (True, entry.with_suffix(".lazy"))):
        if file.exists():
            reused.append(item)
            frame = pl.read_ipc(unit.memory.keep(file).read_bytes())
            return frame.lazy() if lazy else frame
    result = step.fn(item)
    if not isinstance(result, pl.DataFrame | pl.LazyFrame):
        raise FlowValidationError(f"cache=True keeps Polars frames, and was given {type(result).__name__}.")
    lazy = isinstance(result, pl.LazyFrame)
    frame = result.lazy().collect()
    if signature_of(path) == before:
        frame.write_ipc(
            unit.memory.draft(entry.with_suffix(".lazy" if lazy else ".arrow")), compression="lz4"
        )
    return frame.lazy() if lazy else frame
