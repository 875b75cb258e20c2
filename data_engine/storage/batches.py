"""Rows that may not fit in memory. They wait in a temporary file, and are handled a batch at a time."""

import io
import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias, cast

import polars as pl
from polars.io.plugins import register_io_source

from data_engine.storage.contents import Content, OnDisk, stream_of, write_to

BATCH_CELLS = 500_000

_SPOOL = "_data_engine_spool"


def batch_height(width: int) -> int:
    return max(BATCH_CELLS // max(width, 1), 1)


class Spool:
    """More than one batch of rows. Batches have one height, so that the same rows give the same bytes."""

    def __init__(self, schema: pl.Schema) -> None:
        self.schema, self.columns, self.height = schema, schema.names(), 0
        self._disk, self._lock = OnDisk(), threading.Lock()
        self._places: list[tuple[int, int]] = []

    def add(self, batch: pl.DataFrame) -> None:
        batch.rechunk().write_parquet(buffer := io.BytesIO(), compression="lz4", statistics=False)
        self._places.append((self._disk.file.tell(), self._disk.file.write(buffer.getbuffer())))
        self.height += batch.height

    def batches(self, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        for start, size in self._places:
            with self._lock:
                self._disk.file.seek(start)
                content = self._disk.file.read(size)
            yield pl.read_parquet(content, columns=columns)

    def lazy(self) -> pl.LazyFrame:
        frame = register_io_source(self._scan, schema=self.schema)
        vars(frame)[_SPOOL] = self
        return frame

    def _scan(
        self, columns: list[str] | None, wanted: pl.Expr | None, most: int | None, _size: int | None
    ) -> Iterator[pl.DataFrame]:
        left = self.height if most is None else most
        for batch in self.batches(columns or None):
            yield batch.head(left) if wanted is None else batch.head(left).filter(wanted)
            if (left := left - batch.height) <= 0:
                return


Rows: TypeAlias = pl.DataFrame | Spool
AnyRows: TypeAlias = Rows | Iterator[pl.DataFrame]


def gathered(frames: Iterable[pl.DataFrame]) -> Rows:
    """One or more frames with one schema: as a frame if they make one batch, and otherwise on disk."""
    waiting = next(rest := iter(frames))
    spool, height = None, batch_height(waiting.width)
    for frame in rest:
        waiting = pl.concat([waiting, frame])
        while waiting.height > height:
            spool = spool or Spool(waiting.schema)
            spool.add(waiting.head(height))
            waiting = waiting.slice(height)
    if spool:
        spool.add(waiting)
    return spool or waiting


def computed(frame: pl.LazyFrame) -> Rows:
    """Run a query once. Whether that takes little memory depends on the query: a sort does not."""
    if spool := vars(frame).get(_SPOOL):
        return cast(Spool, spool)
    schema = frame.collect_schema()
    if not schema or any(dtype in (pl.Object, pl.Unknown) for dtype in schema.values()):
        return frame.collect()  # Parquet cannot hold these.
    batches = iter(frame.collect_batches(chunk_size=batch_height(len(schema))))
    return gathered(chain([next(batches, pl.DataFrame(schema=schema))], batches))


def batches_of(rows: AnyRows, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
    """With `columns`, the batches have at least those."""
    if isinstance(rows, Spool):
        return rows.batches(columns)
    return iter([rows]) if isinstance(rows, pl.DataFrame) else rows


def in_memory(rows: AnyRows, columns: list[str] | None = None) -> pl.DataFrame:
    return rows if isinstance(rows, pl.DataFrame) else pl.concat(batches_of(rows, columns))


def batches_in(source: Content | Path, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
    """The rows of a Parquet file. There is always a first batch, even if it is empty."""
    if isinstance(source, bytes):
        yield pl.read_parquet(source, columns=columns)
        return

    def scan() -> pl.LazyFrame:
        """Each batch has a scan of its own, since a scan keeps in memory the pages that it has read."""
        file = source if isinstance(source, Path) else stream_of(source)
        rows = pl.scan_parquet(file, glob=False, hive_partitioning=False)
        return rows.select(pl.selectors.by_name(columns)) if columns else rows

    count, height = scan().select(pl.len()).collect().item(), batch_height(len(scan().collect_schema()))
    for start in range(0, max(count, 1), height):
        yield scan().slice(start, height).collect()


def as_parquet(rows: Rows, **options: Any) -> Content:
    if isinstance(rows, pl.DataFrame):
        rows.rechunk().write_parquet(buffer := io.BytesIO(), **options)
        return buffer.getvalue()
    content = OnDisk()
    rows.lazy().sink_parquet(content.file, row_group_size=batch_height(len(rows.schema)), **options)
    return content


def write_batches(path: Path, batches: Iterable[pl.DataFrame]) -> Path:
    return write_to(path, as_parquet(gathered(batches)))
