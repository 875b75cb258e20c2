"""Take the rows below the header, leave out those that are not data, and name the columns."""

from collections import defaultdict
from typing import Any

import polars as pl

from data_engine.reading.formats.limits import check_text
from data_engine.reading.layout import extras
from data_engine.reading.layout.header import Header
from data_engine.reading.layout.ragged import ragged_rows
from data_engine.reading.layout.side_tables import check_beside
from data_engine.reading.layout.statistics import check_statistics
from data_engine.reading.layout.totals import find_totals
from data_engine.reading.messages import counted
from data_engine.reading.names import declared_names, name_columns, unique_names
from data_engine.reading.options import ReadOptions
from data_engine.reading.rejects import Rejects
from data_engine.reading.table import Grid, RawTable
from data_engine.reading.values.cells import Cells
from data_engine.reading.values.plain import parse_plain, scan_text_columns


def data_rows(
    grid: Grid, header: Header, options: ReadOptions, rejects: Rejects, part: RawTable | None = None
) -> RawTable:
    """With `part`, take those rows in place of all that the grid has below its header."""
    declared = declared_names(unique_names(header.names), options, grid.place, rejects)
    table = grid.below(header.last_row, options.area) if part is None else part
    height, table.headers = len(table), header.names
    if (titles := sum(map(bool, header.titles))) and not (options.header_row or options.area):
        table.place.note(f"left out {counted(titles, 'row')} above the table")
    scan_text_columns(table.columns.values(), options)
    _drop_blanks(table)
    end = _end_at_label(table, options) or (options.area and options.area.bottom)
    grid.check_calculated(header.last_row, end, options.area)
    with_skipped = table.copy()
    _drop_declared(table, grid, options)
    extras.drop_repeated_headers(table, header, options)
    extras.check_first_row(table, header, options)
    wordy = extras.rows_of_words(table, header) if options.has_extras else {}
    body = table.without(wordy)
    if options.has_extras:
        if not options.area:
            check_beside(table, header, declared, options)
        extras.check_after_gaps(body, header)
    totals, error = find_totals(body, options)
    if error and len(with_skipped) > len(table):
        # A total may or may not count the rows that are left out.
        other_totals, other_error = find_totals(with_skipped.without(wordy), options)
        if other_totals and not other_error:
            totals, error = other_totals, None
    if totals and table.part and not table.part.is_last:
        problem = "this row looks like a subtotal, which lazy=True cannot check"
        error = table.place.at(totals[0]).error(problem, "Name its label in skip", {"drop_total": False})
    if error:
        rejects.fail(error)
    table.leave_out(totals, "a total")
    if options.has_extras:
        extras.drop_notes_and_titles(table, wordy, totals, options)
        check_statistics(table, options)
    rejects.rows += len(table)
    _keep_used_columns(table, options)
    if bad_rows := list(ragged_rows(table)):
        table.drop(rejects.add(table, bad_rows))
    table.lengths = table.surplus = None
    name_columns(table, declared, options, rejects)
    # Fill in merged cells last. A total counts each range once, and a merged note would look like a full row.
    _restore_what_excel_shows(table, grid, options)
    if len(table) < height:
        # A column may have become plain now that its labels and notes are gone.
        for cells in table.columns.values():
            cells.plain = parse_plain(cells, options) if cells.plain is None else cells.plain
    return table


def _drop_blanks(table: RawTable) -> None:
    """Make blank cells null, and leave out the rows that are then empty."""
    for at, cells in table.columns.items():
        if len(blank := cells.matching(r"^\s*$")):
            table.columns[at] = cells.without(blank)
    if all(cells.values.has_nulls() for cells in table.columns.values()):
        filled = table.filled() > 0
        table.keep(filled if table.surplus is None else filled | table.surplus.is_not_null())


def _end_at_label(table: RawTable, options: ReadOptions) -> int | None:
    """Apply `until`, and return the number of the last row that is left."""
    labelled = table.labelled([label for label in options.until if label != "empty_row"], first_only=True)
    gaps = (table.rows.diff() > 1).arg_true().head(1).to_list() if "empty_row" in options.until else []
    if (index := min([*labelled.head(1), *gaps], default=None)) is None:
        return None
    end: int = table.rows[index] - 1
    table.leave_out(table.rows[index:].to_list(), "what follows the table")
    return end


def _drop_declared(table: RawTable, grid: Grid, options: ReadOptions) -> None:
    if options.skip:
        table.leave_out(table.rows.gather(table.labelled(options.skip)).to_list(), "a row to skip")
    if options.hidden == "skip":
        table.leave_out(grid.hidden_rows() & set(table.rows), "a hidden row")
    if options.struck != "read" and (struck := grid.struck_cells()):
        suspects = table.rows.filter(table.rows.is_in([row for row, _ in struck]))
        rows = [row for row in suspects if all((row, at) in struck for at in table.row(table.index_of(row)))]
        if rows and not options.struck:
            problem = "this row is struck through, so it may no longer count"
            raise table.place.at(rows[0]).error(problem, "", {"struck": "skip"}, {"struck": "read"})
        table.leave_out(rows, "a struck-through row")


def _keep_used_columns(table: RawTable, options: ReadOptions) -> None:
    """Keep the columns that have a name or a value."""
    used, named = {at for at, cells in table.columns.items() if cells.values.count()}, table.headers.keys()
    table.columns = {
        at: table.columns.get(at) or Cells.of([None] * len(table)) for at in sorted(used | named)
    }
    if options.names and (unnamed := used - named):
        given = counted(len(named), "name")
        problem = f"there are values in column {max(unnamed) + 1}, but names has {given}"
        raise table.place.error(problem, "Name every column")
    if options.names and table.lengths is not None and not (table.lengths >= len(named)).any() and len(table):
        raise table.place.error(f"no row has as many values as the {len(named)} names", "Correct names")


def _restore_what_excel_shows(table: RawTable, grid: Grid, options: ReadOptions) -> None:
    """Give every cell of a merged range its value, and give codes the zeros that their format adds."""
    by_row: dict[int, dict[int, Any]] = defaultdict(dict)
    for at in (at for at, name in table.names.items() if options.columns.get(name) == pl.String):
        if table.columns[at].values.dtype.is_numeric() or table.columns[at].mixed is not None:
            by_row[at] |= grid.padded_numbers(at)
    length = 0
    for rows, positions in grid.merges if len(table) else ():
        if table.rows[0] <= rows.start <= table.rows[-1]:
            value = grid.value(rows.start, positions.start)
            check_text(length := length + len(str(value)) * len(rows) * len(positions), 0, table.place)
            for at in table.headers.keys() & positions if str(value).strip() else ():
                by_row[at] |= dict.fromkeys(rows, by_row[at].get(rows.start, value))
    if any(by_row.values()):
        indexes = {row: index for index, row in enumerate(table.rows)}
        for at, values in by_row.items():
            if changes := {indexes[row]: value for row, value in values.items() if row in indexes}:
                table.columns[at] = table.columns[at].with_values(changes)
                scan_text_columns([table.columns[at]], options)
