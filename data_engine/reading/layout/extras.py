"""Leave out extras: rows of units, second tables, section titles and notes.

An extra shares the sheet with the table, and shows itself by being unlike the table's rows. What is plainly
an extra is left out, with a line in the log. What could also be data is an error, which `drop_extras`
settles.
"""

import polars as pl

from data_engine.errors import DataError
from data_engine.reading.layout.column_kinds import ColumnKinds
from data_engine.reading.layout.header import Header
from data_engine.reading.messages import PlaceInFile, counted, listed
from data_engine.reading.names import holds_names, name_key
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import RawTable, Row
from data_engine.reading.values.text_kinds import (
    form_of,
    is_error,
    is_label,
    is_placeholder,
    is_value,
    mentions_total,
    says_total,
)

_MANY_GAPS = 20
_SAMPLE = 10
_LONGEST_NOTE = 50
_LONGEST_SUMMARY = 8
_KEEP = "drop_extras=False to read it as data"


def drop_extras(table: RawTable, header: Header, options: ReadOptions) -> None:
    if options.drop_extras is False or len(table) < 2:
        return
    _drop_table_below(table, header, options)
    _drop_table_beside(table, header, options)
    _drop_notes(table, header, options)
    _drop_units(table, header, options)
    _check_first_row_of_text(table, header, options)
    _drop_section_titles(table, header, options)


def summary_below(table: RawTable, totals: list[int], options: ReadOptions) -> range:
    """The indexes of the few rows below the last total, such as an average, that are to be left out."""
    rows = range(max(totals) + 1, len(table))
    words = [text for text in table.row(rows.start - 1).values() if "sub" not in text.lower()]
    is_final = min(totals) > 0 and any(map(says_total, words))
    if options.drop_extras is False or not (is_final and 0 < len(rows) <= _LONGEST_SUMMARY):
        return range(0)
    _leave_out(table, rows.start, "a summary below the total", options, is_plain=False)
    return rows


def _leave_out(table: RawTable, index: int, what: str, options: ReadOptions, *, is_plain: bool) -> None:
    """Log that the extra at `index` is left out. If it could be data, raise unless `drop_extras` is set."""
    cells = listed(table.row(index).values())
    if not (is_plain or options.drop_extras):
        advice = f"Pass drop_extras=True to leave it out, or {_KEEP}"
        raise table.place_of(index).error(f"{cells} could be data, or {what}", advice)
    _report(table.place_of(index), f"left out {cells} as {what}, with any that follow it", options)


def _report(place: PlaceInFile, message: str, options: ReadOptions) -> None:
    """Log a dropped extra. It needs no warning if the caller asked to drop extras."""
    (place.inform if options.drop_extras else place.warn)(message)


def _drop_section_titles(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Leave out rows of one cell, if each opens the table or follows an empty row or a total."""
    columns = [cells.values for cells in table.columns.values()]
    if len(header.names) < 3 or sum(not values.has_nulls() for values in columns) > 1:
        return
    counts = pl.select(pl.sum_horizontal(values.is_not_null() for values in columns)).to_series()
    lone = (counts == 1).arg_true()
    if lone.is_empty() or lone[-1] == len(table) - 1 or (table.lengths is not None and options.max_rejects):
        return
    for index in lone:
        opens = index == 0 or table.follows_gap(index) or _is_total(table.row(index - 1))
        if not opens or counts[index + 1] < 3 or any(map(is_value, table.row(index).values())):
            return
    is_unlike = _is_unlike_data(table.row(lone[0]), ColumnKinds.of(table, lone[0] + 1, len(table)))
    if len(lone) == 1 and not (options.drop_extras or is_unlike):
        return  # A table has several sections or none, so a single such row is data with empty cells.
    _leave_out(table, lone[0], "a section title", options, is_plain=False)
    table.drop(lone)


def _is_total(row: Row) -> bool:
    return any(map(mentions_total, row.values())) and any(map(is_value, row.values()))


def _drop_units(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Leave out the first row if it has only words where the other rows have values."""
    if len(table) < 2 or options.names:
        return
    row = table.row(0)
    if not all(map(is_label, row.values())):
        return
    if all(len(text) > 1 and not text.strip("-=") for text in row.values()):
        _leave_out(table, 0, "a line under the header", options, is_plain=True)
        table.drop([0])
        return
    kinds = ColumnKinds.of(table, 1, len(table))
    misfits = kinds.misfits(row)
    skipped = [table.columns[at].values for at in kinds.words - row.keys()]
    skips_words = any(values.null_count() == 1 or row.keys() == misfits for values in skipped)
    lacks_names = not options.header_rows and (header.is_partial or not row.keys() <= header.names.keys())
    tells_names_apart = len(set(row.values())) > len(set(header.names.values())) + 1
    # One word among numbers is more often a value, so it takes a second sign.
    signs = len(misfits) + skips_words + lacks_names + (lacks_names and tells_names_apart)
    if signs < 2 or not (misfits or header.is_partial):
        return
    declared = {name_key(name) for name, dtype in options.declared.items() if dtype != pl.String}
    will_be_rejected = any(name_key(header.names.get(at, "")) in declared for at in misfits)
    rows = (*(options.header_rows or [header.last_row]), table.rows[0])
    if lacks_names:
        raise _lower_half_error(table, header)
    if options.drop_extras:
        table.place_of(0).inform(f"left out {listed(row.values())} as a row of units")
        table.drop([0])
    elif not (will_be_rejected and (options.max_rejects or not skips_words)):
        raise table.place_of(0).error(
            f"{listed(row.values())} could be data, a row of units, or the lower half of the header",
            f"Pass header_row={rows} to join it to the header, drop_extras=True to leave it out, or {_KEEP}",
        )


def _check_first_row_of_text(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Refuse a first row of words that seems to be the lower half of the header, even above only text."""
    if len(table) < 2 or options.names or options.header_rows or table.rows[0] > header.last_row + 1:
        return
    row = table.row(0)
    if any(is_value(text) or is_placeholder(text) for text in row.values()):
        return
    below = [table.row(index) for index in range(1, min(len(table), _SAMPLE))]
    always_filled = set(below[0]).intersection(*below)
    # The two halves of a header fill each other's gaps.
    fills_gaps = row.keys() - header.names.keys() and always_filled & header.names.keys() - row.keys()
    above_codes = [
        at
        for at in always_filled & row.keys()
        if not form_of(row[at]) and all(form_of(one[at]) for one in below)
    ]
    if fills_gaps or (len(above_codes) > 1 and len(below) > 1):
        raise _lower_half_error(table, header)


def _lower_half_error(table: RawTable, header: Header) -> DataError:
    rows = (header.last_row, table.rows[0])
    return table.place_of(0).error(
        f"{listed(table.row(0).values())} seems to be the lower half of the header",
        f"Pass header_row={rows} to join the two, or header_row={rows[0]} if it is not",
    )


def _drop_table_below(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Leave out a row of names that follows an empty row, and every row below it."""
    if table.rows[-1] - table.rows[0] < len(table):
        return
    gaps = (table.rows.diff() > 1).arg_true()
    kinds = ColumnKinds.of(table, 0, gaps[0] if gaps[0] > 1 else len(table))
    if len(gaps) > _MANY_GAPS and kinds.values:
        # Some files have an empty line after every row, so pass over those that start with a value.
        texts = table.columns[max(kinds.values)].text.gather(gaps)
        gaps = gaps.filter(~texts.str.contains(r"^[^\p{L}]*$").fill_null(False))
    for gap in gaps:
        titles = range(gap, min(gap + 4, len(table) - 1))
        index = next((index for index in titles if len(table.row(index)) > 1), None)
        if index is None or not all(map(is_label, (names := table.row(index)).values())):
            continue
        is_like_data = not kinds.misfits(names) and names.keys() <= header.names.keys()
        if is_like_data and not any(is_value(table.row(index + 1).get(at, "")) for at in kinds.words):
            continue
        above, below = ColumnKinds.of(table, 0, gap), ColumnKinds.of(table, index + 1, len(table))
        changes = (above.words & below.values) | (above.values & below.words)
        changes |= (names.keys() & below.most_words.keys()) - above.most_words.keys() - header.names.keys()
        if not (changes & names.keys() or above.misfits(names)):
            continue
        is_plain = bool(changes) or not above.values <= below.most_words.keys()
        is_chosen = options.header_rows or holds_names(header.names.values(), options.expected)
        if not (options.drop_extras or (is_plain and is_chosen)):
            first = f"header_row={header.last_row} or " if is_plain and not options.names else ""
            raise table.place_of(index).error(
                f"{listed(names.values())} looks like the header of a second table",
                f"Pass {first}drop_extras=True to read the first table, header_row={table.rows[index]} "
                f"to read the second, or {_KEEP}",
            )
        _report(
            table.place_of(gap), f"left out a second table of {counted(len(table) - gap, 'row')}", options
        )
        table.drop(range(gap, len(table)))
        return


def _drop_table_beside(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Leave out the named columns beyond an empty column, if their rows end elsewhere."""
    used = sorted({at for at, cells in table.columns.items() if cells.values.count()} | header.names.keys())
    edge = next((at for at in used[2:-1] if at - 1 not in used and at in header.names), None)
    if edge is None:
        return
    sides = [[at for at in used if at < edge], [at for at in used if at >= edge]]
    filled = [pl.select(pl.any_horizontal(table.columns[at].values.is_not_null() for at in s)) for s in sides]
    heights = [int(side.to_series().sum()) for side in filled]
    shorter = filled[heights.index(min(heights))].to_series()
    if heights[0] == heights[1] or not min(heights) or not shorter.head(min(heights)).all():
        return
    declared = [holds_names([header.names.get(at, "") for at in side], options.expected) for side in sides]
    if not options.drop_extras:
        raise table.place.at(header.last_row, header.names[edge]).error(
            "a second table seems to start at this column, beside the first",
            f"Pass drop_extras=True to read the first table or the one you declared, or {_KEEP}",
        )
    wanted = 1 if declared == [False, True] else 0
    table.place.at(header.last_row).inform("left out a second table beside the one that was read")
    for at in sides[1 - wanted]:
        del table.columns[at]
    table.keep(filled[wanted].to_series())


def _drop_notes(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Leave out last rows of one or two cells. They are plainly notes if set apart and unlike the data."""
    end = start = len(table)
    while start > max(1, end - _LONGEST_NOTE) and _may_be_note(table.row(start - 1), header):
        start -= 1
    if start == end or _is_caption(table.row(0)):
        return
    kinds = ColumnKinds.of(table, 0, start)
    rows = {index: table.row(index) for index in range(start, end)}

    def is_first_with_gap(index: int) -> bool:
        """Whether the row is the first to leave some column empty."""
        others = (cells.values for at, cells in table.columns.items() if at not in rows[index])
        return any(not values.head(index).has_nulls() for values in others)

    # A row of two cells is data unless it is a caption, has words where values belong, or follows an empty
    # row and is the first to leave some column empty.
    fitting = [
        index
        for index, row in rows.items()
        if len(row) == 2
        and not (
            _is_caption(row) or kinds.misfits(row) or (table.follows_gap(index) and is_first_with_gap(index))
        )
    ]
    for index in range(max(fitting, default=start - 1) + 1, end):
        row, above = rows[index], table.row(index - 1)
        after_total = _is_total(above) and any(map(says_total, above.values()))
        is_apart = table.follows_gap(index) or after_total
        # The first of several notes may be their title.
        is_unlike = all(_is_unlike_data(rows[later], kinds) for later in range(min(index + 1, end - 1), end))
        is_plain = is_apart and (is_unlike or after_total)
        stands_out = (len(row) > 1 or is_first_with_gap(index)) and _is_unlike_data(row, kinds)
        if is_plain or (len(header.names) > 1 and (is_apart or stands_out)):
            break
    else:
        return
    _leave_out(table, index, "a note below the table", options, is_plain=is_plain)
    table.drop(range(index, end))


def _may_be_note(row: Row, header: Header) -> bool:
    if not 0 < len(row) <= 2 or min(row) > max(header.names) or is_value(row[min(row)]):
        return False
    return not _is_total(row) and (len(row) == 1 or _is_caption(row) or not is_value(row[max(row)]))


def _is_caption(row: Row) -> bool:
    return len(row) == 2 and row[min(row)].endswith(":")


def _is_unlike_data(row: Row, kinds: ColumnKinds) -> bool:
    if len(row) > 1:
        return _is_caption(row)
    [(at, text)] = row.items()
    if len(kinds.most_words) < 2:
        return at in kinds.values and len(text.split()) > 2
    # A name may well be a word or two longer than the others.
    words, usual = len(text.split()), kinds.most_words.get(at, 0)
    is_sentence = words > (max(3, usual) if text.endswith(".") else max(2, 2 * usual))
    return is_sentence or text.startswith("*") or (at in kinds.values and not is_error(text))
