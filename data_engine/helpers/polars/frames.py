"""Drop a frame's empty columns, and write frames so that a reader never sees half a file."""

from pathlib import Path
from typing import Any

import polars as pl

from data_engine.helpers._arguments import AnyFrame, FrameT, StrPath, eager, lazy
from data_engine.helpers.excel.sheets import check_sheet
from data_engine.helpers.excel.workbook import write_workbook
from data_engine.storage import atomic, unit_hooks


def remove_null_columns(frame: FrameT) -> FrameT:
    """Drop the columns that hold no value. A lazy frame is run once to find them, and stays lazy."""
    filled = lazy(frame).select(pl.all().is_not_null().any()).collect()
    return frame.select(pl.nth([place for place, column in enumerate(filled) if column.item()]))


def write_parquet_atomic(df: AnyFrame, path: StrPath, **options: Any) -> Path:
    """Replace `path` in one step. `options` are those of `DataFrame.write_parquet`."""
    if options.get("partition_by") or "partition_cols" in (options.get("pyarrow_options") or {}):
        raise ValueError("A partitioned folder cannot be replaced atomically. Write one file per part.")
    frame, target = eager(df), unit_hooks.output_path(path)
    with atomic.replacing(target) as draft:
        frame.write_parquet(draft, **options)
    return target


def sink_parquet_atomic(lf: AnyFrame, path: StrPath, **options: Any) -> Path:
    """Stream to a file that replaces `path` in one step. `options` are those of `LazyFrame.sink_parquet`."""
    if options.get("lazy"):
        raise ValueError("lazy=True would write nothing yet, so there is no file to put in place. Remove it.")
    query, target = lazy(lf), unit_hooks.output_path(path)
    # Given a path, Polars may create the file after the query has failed and the draft has been removed.
    with atomic.replacing(target) as draft, draft.open("wb") as file:
        query.sink_parquet(file, **options)
    return target


def write_excel_atomic(df: AnyFrame, path: StrPath, worksheet: str | None = None, **options: Any) -> Path:
    """Replace `path` with a one-sheet workbook. `options` are those of `DataFrame.write_excel`."""
    sheet = check_sheet("Sheet1" if worksheet is None else worksheet, df, options)
    target = unit_hooks.output_path(path)
    with atomic.replacing(target) as draft:
        write_workbook(draft, [sheet])
    return target
