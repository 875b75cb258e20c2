"""Many Parquet files as one lazy frame, combined by column name."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

from data_engine.storage.batches import batches_in, write_batches
from data_engine.storage.widening import combine, conform


def scan_stacked(copies: Mapping[Path, str], names_as: str | None = None) -> pl.LazyFrame:
    """Scan the files, which are mapped to their names. Those are added as the column `names_as`.

    They must be private copies, because those whose columns differ are rewritten to agree.
    """
    if not copies:
        return pl.LazyFrame()
    schemas = {path: _scan(path).collect_schema() for path in copies}
    first = next(iter(schemas.values()))
    if any(schema != first for schema in schemas.values()):
        _make_alike(copies, schemas)
    if names_as is None:
        return _scan(*copies)
    names = {path.name: name for path, name in copies.items()}
    own_name = pl.col(names_as).str.extract(r"([^/\\]+)$").replace_strict(names, return_dtype=pl.String)
    return _scan(*copies, paths_as=names_as).with_columns(own_name)


def _make_alike(copies: Mapping[Path, str], schemas: Mapping[Path, pl.Schema]) -> None:
    """Rewrite the files with one schema. It is chosen from a sample of each, so that memory stays low."""
    samples = {
        label: _first_values(pl.concat(map(_first_values, batches_in(path))))
        for path, label in copies.items()
    }
    while misfit := _first_misfit(copies, target := combine(samples).schema):
        # Given the rows that do not fit, `combine` finds a type that holds them or names the conflict.
        label, batch = misfit
        samples[label] = pl.concat([samples[label], batch])
    for path in copies:
        if schemas[path] != target:
            conformed = (conform(batch, target) for batch in batches_in(path))
            draft = write_batches(path.with_suffix(".tmp"), (one for one in conformed if one is not None))
            draft.replace(path)


def _first_misfit(copies: Mapping[Path, str], target: pl.Schema) -> tuple[str, pl.DataFrame] | None:
    batches = ((label, batch) for path, label in copies.items() for batch in batches_in(path))
    return next(((label, batch) for label, batch in batches if conform(batch, target) is None), None)


def _first_values(frame: pl.DataFrame) -> pl.DataFrame:
    """One row that holds each column's first value, copied so that the frame can be freed."""
    return pl.DataFrame([column.drop_nulls().extend_constant(None, 1).gather([0]) for column in frame])


def _scan(*paths: Path, paths_as: str | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(list(paths), glob=False, hive_partitioning=False, include_file_paths=paths_as)
