"""One frame to one Parquet file, and back."""

from pathlib import Path

import polars as pl

from data_engine.storage.atomic import replacing


def write_parquet(frame: pl.DataFrame, path: Path) -> None:
    with replacing(path) as draft:
        frame.write_parquet(draft)


def read_parquet(path: Path) -> pl.DataFrame:
    # Bytes, so that the name is never taken for a pattern and no handle stays open on the file.
    return pl.read_parquet(path.read_bytes())
