"""The public function `read_file`, and what it reports to its caller and to a running flow."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path

import polars as pl

from data_engine.reading.listener import Reading, read_listener
from data_engine.reading.messages import PlaceInFile, counted
from data_engine.reading.options import checked_options
from data_engine.reading.pipeline import read_tables
from data_engine.reading.rejects import Rejects
from data_engine.reading.stacking import stacked


def read_file(
    path: str | PathLike[str],
    *,
    sheet: str | Sequence[str] | None = None,
    columns: Mapping[str, pl.DataType | type] | None = None,
    header_row: int | Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    cells: Mapping[str, str] | None = None,
    separator: str | None = None,
    date_format: str | None = None,
    decimal_comma: bool | None = None,
    encoding: str = "utf-8-sig",
    drop_total: bool | None = None,
    drop_extras: bool | None = None,
    origin: bool = False,
    max_rejects: int = 0,
    on_reject: Callable[[pl.DataFrame], object] | None = None,
) -> pl.DataFrame:
    """Read the table in a workbook, text file, Parquet file or archive, or raise `DataError` to say why not.

    `columns` names the columns that must be there, with their types. Rows count from 1, as Excel's do. Up to
    `max_rejects` bad rows are set aside. Most other options are needed only where the file could mean two
    things, and the error then names the one that settles it.
    """
    options = checked_options(
        sheet=sheet,
        columns=columns,
        header_row=header_row,
        names=names,
        cells=cells,
        separator=separator,
        date_format=date_format,
        decimal_comma=decimal_comma,
        encoding=encoding,
        drop_total=drop_total,
        drop_extras=drop_extras,
        origin=origin,
        max_rejects=max_rejects,
        on_reject=on_reject,
    )
    path = Path(path).expanduser().absolute()
    if listener := read_listener.get():
        listener.before_read(path)
    rejects = Rejects(path.name, max_rejects)
    tables = read_tables(path, options, rejects)
    rejects.check()
    frame = stacked(tables)
    if on_reject and rejects.count:
        on_reject(rejects.frame())
    elif rejects.count and not listener:
        advice = "Pass on_reject to get them as a frame"
        PlaceInFile(path.name).warn(
            f"set aside {counted(rejects.count, 'bad row')}.\n{rejects.listing()}\n{advice}"
        )
    if listener:
        sources = [(table.place.sheet, table.rows) for table in tables]
        kept = rejects.frame().clear() if on_reject else rejects.frame()
        error_cells = sum(table.error_cells for table in tables)
        listener.after_read(Reading(path, frame, lambda: _origin(sources), kept, error_cells))
    return frame


def _origin(sources: list[tuple[str | None, pl.Series]]) -> pl.DataFrame:
    return pl.concat(
        rows.to_frame("row").select(
            source_sheet=pl.lit(sheet, pl.String), source_row=pl.col("row").cast(pl.Int64)
        )
        for sheet, rows in sources
    )
