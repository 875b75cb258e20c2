"""Take the rows below the header, leave out those that are not data, and name the columns."""

from collections import defaultdict
from typing import Any

import polars as pl

from data_engine.errors import DataError
from data_engine.reading.layout.extras import drop_extras
from data_engine.reading.layout.header import Header
from data_engine.reading.layout.ragged import ragged_rows
from data_engine.reading.layout.totals import drop_totals
from data_engine.reading.messages import counted
from data_engine.reading.names import unique_names, with_declared_names
from data_engine.reading.options import ReadOptions
from data_engine.reading.rejects import Rejects
from data_engine.reading.table import Grid, RawTable, Row
from data_engine.reading.values.cells import Cells
from data_engine.reading.values.convert import ColumnConverter
from data_engine.reading.values.plain import parse_plain, scan_text_columns
from data_engine.reading.values.text_kinds import is_value


def data_rows(grid: Grid, header: Header, options: ReadOptions, rejects: Rejects) -> RawTable:
    table = grid.below(header.last_row)
    # A text file with uneven rows has one further column, for the values beyond the header.
    height, width = len(table), len(table.columns) - 1
    scan_text_columns(table.columns.values())
    _drop_blanks(table)
    _drop_repeated_headers(table, header)
    positions = set(table.columns)
    drop_extras(table, header, options)
    names = {at: name for at, name in header.names.items() if at in table.columns or at not in positions}
    _keep_and_name_columns(table, names, options, beyond=None if table.lengths is None else width)
    try:
        drop_totals(table, ColumnConverter(table, options).figures, options)
    except DataError:
        # A ragged row upsets the total too, and is the better thing to report.
        _drop_ragged(table, header, width, rejects)
        rejects.check()
        raise
    _drop_ragged(table, header, width, rejects)
    # Fill in merged cells last. A total counts each range once, and a merged note would look like a full row.
    _restore_what_excel_shows(table, grid, options)
    if len(table) < height:
        _drop_emptied_columns(table, header)
        # A column may have become plain now that its labels and notes are gone.
        for cells in table.columns.values():
            cells.plain = parse_plain(cells) if cells.plain is None else cells.plain
    return table


def name_columns(table: RawTable, headers: Row, options: ReadOptions) -> None:
    names = unique_names([(at, headers.get(at)) for at in table.columns])
    table.names = dict(
        zip(table.columns, with_declared_names(names, options.expected, table.place), strict=True)
    )


def _drop_blanks(table: RawTable) -> None:
    """Make blank cells null, and leave out the rows that are then empty."""
    for at, cells in table.columns.items():
        if len(blank := cells.matching(r"^\s*$")):
            table.columns[at] = cells.without(blank)
    if all(cells.values.has_nulls() for cells in table.columns.values()) and table.columns:
        filled = (cells.values.is_not_null() for cells in table.columns.values())
        if not (wanted := pl.select(pl.any_horizontal(filled)).to_series()).all():
            table.keep(wanted)


def _drop_repeated_headers(table: RawTable, header: Header) -> None:
    """Leave out the rows that repeat the header, and the titles above them.

    A table of one column is left alone, since its name could also be a value.
    """
    repeats: set[int] = set()
    for written in header.rows if len(header.names) > 1 else ():
        words = [
            (table.columns[at], text)
            for at, text in written.items()
            if at in table.columns and not is_value(text)
        ]
        if not words or any(cells.plain is not None or cells.values.dtype != pl.String for cells, _ in words):
            continue
        cells, text = words[-1]
        for index in (cells.values.str.strip_chars() == text).arg_true():
            row = table.row(index)
            if row == written or (len(written) > 1 and written.items() <= row.items()):
                repeats.add(index)

    def may_be_title(row: Row) -> bool:
        """A lone number or date counts as a title only if the first header has a title too."""
        return len(row) == 1 and (header.last_row > len(header.rows) or not is_value(*row.values()))

    for index in list(repeats):
        start = index
        while start > max(index - 3, 1) and may_be_title(table.row(start - 1)):
            start -= 1
        gap = next((title for title in range(start, index) if table.follows_gap(title)), index)
        if titles := set(range(gap, index)) - repeats:
            table.place_of(min(titles)).warn("left out this title above the repeated header")
            repeats |= titles
    table.drop(list(repeats))


def _keep_and_name_columns(table: RawTable, headers: Row, options: ReadOptions, beyond: int | None) -> None:
    """Keep the columns that have a name or a value, and name them.

    `beyond` is the position of the column that holds the surplus values of ragged rows. It stays, unnamed.
    """
    overflow = None if beyond is None else table.columns.pop(beyond, None)
    used = {at for at, cells in table.columns.items() if cells.values.null_count() < len(table)}
    named = headers.keys()
    table.columns = {
        at: table.columns.get(at) or Cells.of([None] * len(table)) for at in sorted(used | named)
    }
    if options.names and (unnamed := used - named):
        raise table.place.error(
            f"there are values in column {max(unnamed) + 1}, but names has {counted(len(named), 'name')}",
            "Name every column",
        )
    if options.names and table.lengths is not None and not (table.lengths >= len(named)).any() and len(table):
        raise table.place.error(f"no row has as many values as the {len(named)} names", "Correct names")
    name_columns(table, headers, options)
    if beyond is not None and overflow is not None:
        table.columns[beyond] = overflow


def _drop_emptied_columns(table: RawTable, header: Header) -> None:
    """Drop an unnamed column that held only the label of a total beside the table."""
    for at in table.names.keys() - header.names.keys():
        if not table.columns[at].values.count():
            del table.columns[at], table.names[at]


def _drop_ragged(table: RawTable, header: Header, width: int, rejects: Rejects) -> None:
    if table.lengths is None:
        return
    if bad_rows := list(ragged_rows(table, width, named=max(header.names) + 1)):
        table.drop(rejects.add(table, bad_rows))
    table.columns.pop(width, None)
    table.lengths = None


def _restore_what_excel_shows(table: RawTable, grid: Grid, options: ReadOptions) -> None:
    """Give every cell of a merged range its value, and give codes the zeros that their format adds."""
    by_row: dict[int, dict[int, Any]] = defaultdict(dict)
    texts = {at for at, name in table.names.items() if options.declared.get(name) == pl.String}
    for at in texts:
        if table.columns[at].values.dtype.is_numeric() or table.columns[at].mixed is not None:
            by_row[at] |= grid.padded_numbers(at)
    for rows, positions in grid.merges if len(table) else ():
        if rows.start >= table.rows[0]:
            value = grid.value(rows.start, positions.start)
            for at in table.columns.keys() & positions if str(value).strip() else ():
                by_row[at] |= dict.fromkeys(rows, by_row[at].get(rows.start, value))
    if any(by_row.values()):
        indexes = {row: index for index, row in enumerate(table.rows)}
        for at, values in by_row.items():
            if changes := {indexes[row]: value for row, value in values.items() if row in indexes}:
                table.columns[at] = table.columns[at].with_values(changes)
                scan_text_columns([table.columns[at]])
