"""Many Parquet files as one lazy frame, combined by column name."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from data_engine.storage.widening import cast_exactly, combine


def scan_stacked(copies: Mapping[Path, str]) -> pl.LazyFrame:
    """Scan the files, which are mapped to their names in errors.

    They must be private copies, because those whose columns differ are rewritten to agree.
    """
    if not copies:
        return pl.LazyFrame()
    schemas = {path: _scan(path).collect_schema() for path in copies}
    first = next(iter(schemas.values()))
    if any(schema != first for schema in schemas.values()):
        _make_alike(copies, schemas)
    return _scan(*copies)


def _make_alike(copies: Mapping[Path, str], schemas: Mapping[Path, pl.Schema]) -> None:
    """Rewrite the files with one schema. It is chosen from a sample of each, so that memory stays low."""
    samples = {label: _first_values(_scan(path).collect()) for path, label in copies.items()}
    while True:
        target = combine(samples).schema
        misfit = next((path for path in copies if conform(_scan(path).collect(), target) is None), None)
        if misfit is None:
            break
        assert samples[copies[misfit]].height == 1, "A type that was chosen for these rows holds them."
        # Given all of this file's rows, `combine` finds a type that holds them or names the conflict.
        samples[copies[misfit]] = _scan(misfit).collect()
    for path in copies:
        if schemas[path] != target:
            conformed = conform(_scan(path).collect(), target)
            assert conformed is not None
            conformed.write_parquet(draft := path.with_suffix(".tmp"))
            draft.replace(path)


def _first_values(frame: pl.DataFrame) -> pl.DataFrame:
    """One row that holds each column's first value, copied so that the frame can be freed."""
    return pl.DataFrame([column.drop_nulls().extend_constant(None, 1).gather([0]) for column in frame])


def conform(frame: pl.DataFrame, target: pl.Schema) -> pl.DataFrame | None:
    """The frame with the target's columns, or `None` if a value would change."""
    spellings = {name.lower(): name for name in frame.columns if name not in target}
    columns = []
    for name, dtype in target.items():
        own = name if name in frame.schema else spellings.get(name.lower())
        values = frame[own] if own else pl.repeat(None, frame.height, eager=True)
        if (cast := cast_exactly(values, dtype)) is None:
            return None
        columns.append(cast.alias(name))
    return pl.DataFrame(columns)


def _scan(*paths: Path) -> pl.LazyFrame:
    return pl.scan_parquet(list(paths), glob=False, hive_partitioning=False)
