"""`frame.de`: the helpers as methods of Polars frames."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.helpers import duckdb, excel, polars, schema
from data_engine.helpers._arguments import AnyFrame, StrPath


def _frame_first(helper: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(helper)
    def method(self: "FrameHelpers", /, *args: Any, **options: Any) -> Any:
        return helper(self._frame, *args, **options)

    return method


def _frame_as_df(helper: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(helper)
    def method(self: "FrameHelpers", /, *args: Any, **options: Any) -> Any:
        return helper(*args, df=self._frame, **options)

    return method


@pl.api.register_dataframe_namespace("de")
class FrameHelpers:
    """The helpers, with the frame filled in. Those that make an expression still give the expression."""

    def __init__(self, frame: AnyFrame) -> None:
        self._frame = frame

    networkdays = staticmethod(polars.networkdays)
    workday = staticmethod(polars.workday)
    propagate_value = staticmethod(polars.propagate_value)
    propagate_first_value = staticmethod(polars.propagate_first_value)
    propagate_last_value = staticmethod(polars.propagate_last_value)
    visit_counter = staticmethod(polars.visit_counter)

    normalize_column_names = _frame_first(schema.normalize_column_names)
    remove_null_columns = _frame_first(polars.remove_null_columns)
    sink_parquet_atomic = _frame_first(polars.sink_parquet_atomic)
    write_excel_atomic = _frame_first(polars.write_excel_atomic)
    write_parquet_atomic = _frame_first(polars.write_parquet_atomic)

    attach_dimension = _frame_as_df(duckdb.attach_dimension)
    build_dimension = _frame_as_df(duckdb.build_dimension)
    denormalize_columns = _frame_as_df(duckdb.denormalize_columns)
    normalize_columns = _frame_as_df(duckdb.normalize_columns)
    replace_rows_by_file = _frame_as_df(duckdb.replace_rows_by_file)
    replace_rows_by_values = _frame_as_df(duckdb.replace_rows_by_values)
    replace_table = _frame_as_df(duckdb.replace_table)

    def compose_excel(
        self, path: StrPath, *, sheet_name: str = "Sheet1", template: StrPath | None = None, **options: Any
    ) -> Path:
        """Write the frame as a workbook's one sheet. `options` are the fields of `ExcelSheet`."""
        sheet = excel.ExcelSheet(sheet_name, self._frame, **options)
        return excel.compose_excel(path, [sheet], template=template)


pl.api.register_lazyframe_namespace("de")(FrameHelpers)
