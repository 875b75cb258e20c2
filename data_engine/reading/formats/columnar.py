"""The quick way to load a large sheet whose first row is a header and whose columns each have one type.

fastexcel builds such columns with no Python object for each cell. In any other sheet it would change or lose
cells. So this module gives up at the least doubt, and `Sheet` then parses the sheet cell by cell.
"""

import logging

import fastexcel
import polars as pl

from data_engine.reading.values.text_kinds import is_value

_REPEAT = "\x1f"

# fastexcel logs a warning for each empty column.
logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)


def load_columnar(reader: fastexcel.ExcelReader, name: str) -> list[pl.Series] | None:
    """The columns from A on, named by their cells in row 1, or `None` if the sheet is not that simple."""
    try:
        sheet = reader.load_sheet(
            name,
            header_row=0,
            skip_rows=0,
            schema_sample_rows=None,
            dtype_coercion="strict",
            duplicate_column_separator=_REPEAT,
        )
        batch, errors = sheet.to_arrow_with_errors()
    except fastexcel.FastExcelError:
        return None
    if errors:
        return None
    columns = []
    for position, (info, array) in enumerate(zip(sheet.selected_columns, batch.columns, strict=True)):
        values = pl.Series(info.name.partition(_REPEAT)[0], array)
        is_named = info.column_name_from == "looked_up" and not is_value(values.name)
        # fastexcel gives a time of day as a datetime near 1900.
        has_times = values.dtype == pl.Datetime and str(values.min()) < "1907"
        if info.absolute_index != position or not is_named or has_times or values.dtype == pl.Duration:
            return None
        columns.append(values)
    return columns or None
