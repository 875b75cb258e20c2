"""A workbook of rejected rows, for the person who sent them."""

from pathlib import Path

import polars as pl

from data_engine.helpers._arguments import AnyFrame, StrPath, eager, select_columns
from data_engine.helpers.excel.sheets import MAX_TEXT, ExcelSheet
from data_engine.helpers.excel.workbook import compose_excel
from data_engine.reading.listener import REJECTS_SCHEMA

# Excel counts a character such as an emoji as two, and the cut text gets three dots.
_SURELY_FITS = MAX_TEXT // 2 - 3


def write_rejects(path: StrPath, rejects: AnyFrame) -> Path:
    """Replace `path` with a workbook of `rejects`. What the sender typed stays text, even `=1+1` or `007`."""
    frame = select_columns(eager(rejects), REJECTS_SCHEMA)
    texts = pl.col(pl.String)
    is_too_long = texts.str.len_chars() > _SURELY_FITS
    frame = frame.with_columns(
        pl.when(is_too_long).then(texts.str.head(_SURELY_FITS) + "...").otherwise(texts)
    )
    # The text format keeps a cell text after someone edits it, too.
    formats = {"dtype_formats": {pl.String: "@", pl.Int64: "0"}}
    return compose_excel(path, [ExcelSheet("Rejects", frame, freeze_panes="A2", write_options=formats)])
