"""Many Parquet files as one lazy frame, combined by column name."""

from collections.abc import Mapping
from pathlib import Path

import polars as pl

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


def _scan(*paths: Path, paths_as: str | None = None) -> pl.LazyFrame:
    return pl.scan_parquet(list(paths), glob=False, hive_partitioning=False, include_file_paths=paths_as)
