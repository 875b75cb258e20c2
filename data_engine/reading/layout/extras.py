"""Notice extras: notes, section titles, units and other tables, which share the sheet with the table.

An extra could also be data, so it is an error. `drop_extras=True` leaves out only rows of words that are set
apart from the table. It never leaves out a figure or a column.
"""

import polars as pl

from data_engine.model.column_names import name_key
from data_engine.reading.layout.column_kinds import ColumnKinds
from data_engine.reading.layout.header import Header
from data_engine.reading.messages import Options, ReadError, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import RawTable, Row, is_caption, label_pattern
from data_engine.reading.values.text_kinds import (
    form_of,
    is_error,
    is_label,
    is_placeholder,
    is_value,
    mentions_total,
)

_LONGEST_NOTE = 100
_LONGEST_SUMMARY = 8
_MOST_SECTIONS = 200
_DROP, _KEEP = {"drop_extras": True}, {"drop_extras": False}


def _is_all_data(options: ReadOptions) -> bool:
    return options.drop_extras is False or bool(options.area and options.area.bottom)


def _doubt(table: RawTable, index: int, what: str, *tries: Options) -> ReadError:
    problem = f"{listed(table.row(index).values())} could be data, or {what}"
    return table.place_of(index).error(problem, "", *tries, search=True)


def drop_repeated_headers(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Leave out the rows that repeat the header. One that nearly does, or has a new title, is another table."""
    words = {at: text for at, text in header.rows[-1].items() if at in table.columns and not is_value(text)}
    texts = [at for at in words if table.columns[at].is_text]
    if len(header.names) < 2 or len(words) - len(texts) > 1:
        return
    written = [{at: name_key(text) for at, text in row.items()} for row in header.rows]
    suspects = {
        index
        for row in header.rows
        for at in [at for at in row if at in table.columns and table.columns[at].is_text][:3]
        for index in table.columns[at].values.str.contains(label_pattern(row[at])).arg_true()
    }
    repeats = []
    for index in sorted(suspects):
        row = {at: name_key(text) for at, text in table.row(index).items()}
        if row in written:
            repeats.append(table.rows[index])
            if index and row == written[0] and len(title := table.row(index - 1)) == 1:
                if title in header.titles:  # Each printed page may have the same title.
                    repeats.append(table.rows[index - 1])
                elif is_label(*title.values()) and not _is_all_data(options):
                    raise _doubt(table, index - 1, "the title of a second table")
        elif all(map(is_label, table.row(index).values())) and not _is_all_data(options):
            same = len(row.items() & written[-1].items())
            if same > 1 or (same and ColumnKinds.of(table, 0, index).values & row.keys() and len(row) > 1):
                raise _doubt(table, index, "the header of a second table")
    table.leave_out(repeats, "a repeat of the header")


def check_for_other_tables(table: RawTable, header: Header, options: ReadOptions) -> None:
    """`table` is without its rows of words."""
    if not _is_all_data(options) and len(table) > 1:
        _check_beside(table, header, options)
        _check_after_gaps(table, header)


def check_first_row(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Refuse a first row of words that could be units, or the lower half of the header."""
    row = table.row(0) if len(table) > 1 and options.drop_extras is not False and not options.names else {}
    if not row or not all(map(is_label, row.values())):
        return None
    if all(len(text) > 1 and not text.strip("-=") for text in row.values()):
        return table.leave_out([table.rows[0]], "a line under the header")
    kinds = ColumnKinds.of(table, 1, len(table))
    misfits, rows = kinds.misfits(row), (*(options.header_row or [header.last_row]), table.rows[0])
    skipped = [table.columns[at].values for at in kinds.words - row.keys()]
    skips_words = any(values.null_count() == 1 or row.keys() == misfits for values in skipped)
    lacks_names = not options.header_row and (header.is_partial or not row.keys() <= header.names.keys())
    tells_names_apart = len(set(row.values())) > len(set(header.names.values())) + 1
    # One word among numbers is more often a value, so it takes a second sign.
    signs = len(misfits) + skips_words + lacks_names + (lacks_names and tells_names_apart)
    is_units = signs > 1 and (misfits or header.is_partial)
    if (is_units and lacks_names) or (not options.header_row and _heads_text(table, header)):
        problem = f"{listed(row.values())} seems to be the lower half of the header"
        as_data = [] if misfits else [{"header_row": rows[0]}]
        raise table.place_of(0).error(problem, "", {"header_row": rows}, *as_data, search=True)
    typed = {
        key for name, keys in options.spellings.items() if options.columns[name] != pl.String for key in keys
    }
    will_be_rejected = any(name_key(header.names.get(at, "")) in typed for at in misfits)
    if is_units and options.drop_extras:
        table.leave_out([table.rows[0]], "a row of units")
        check_first_row(table, header, options)
    elif is_units and not (will_be_rejected and (options.max_rejects or not skips_words)):
        raise _doubt(table, 0, "a row of units, or the lower half of the header", _DROP, {"header_row": rows})
    return None


def _heads_text(table: RawTable, header: Header) -> bool:
    """Whether the first row fills the header's gaps, or has words above several columns of codes."""
    row = table.row(0)
    if table.rows[0] > header.last_row + 1 or any(
        is_value(one) or is_placeholder(one) for one in row.values()
    ):
        return False
    below = [table.row(index) for index in range(1, min(len(table), 10))]
    filled = set(below[0]).intersection(*below)
    fills_gaps = row.keys() - header.names.keys() and filled & header.names.keys() - row.keys()
    codes = [
        at for at in filled & row.keys() if not form_of(row[at]) and all(form_of(one[at]) for one in below)
    ]
    return bool(fills_gaps) or (len(codes) > 1 and len(below) > 1)


def _check_beside(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Refuse columns beyond an empty one, unless they have the same rows and add only figures to them."""
    used = sorted({at for at, cells in table.columns.items() if cells.values.count()} | header.names.keys())
    for edge in (at for at in used[1:] if at - 1 not in used and not options.area):
        left, right = [at for at in used if at < edge], [at for at in used if at >= edge]
        kinds, on_left, on_right = (
            ColumnKinds.of(table, 0, len(table)),
            table.filled(left),
            table.filled(right),
        )
        rows_differ = ((on_left > 1) & (on_right == 0) | (on_right > 1) & (on_left == 0)).any()
        has_own_labels = edge in kinds.words and kinds.values & {*left} and kinds.values & {*right}
        is_unnamed = not (header.names.keys() & left and header.names.keys() & right)
        if (
            min(len(left), len(right)) > 1
            and on_right.sum()
            and (rows_differ or has_own_labels or is_unnamed)
        ):
            place = table.place.at(header.last_row, header.names.get(edge))
            problem = "there seems to be a second table beside the first, beyond an empty column"
            raise place.error(problem, "", *[_KEEP] * (header.names.keys() >= {*used}), search=True)


def _check_after_gaps(table: RawTable, header: Header) -> None:
    """Refuse a row that follows an empty one, and is unlike the rows above it."""
    if table.rows[-1] - table.rows[0] < len(table):
        return
    gaps = (table.rows.diff() > 1).arg_true()
    kinds = ColumnKinds.of(table, 0, gaps[0] if gaps[0] > 1 else len(table))
    if len(gaps) > _MOST_SECTIONS and kinds.values:
        # Some files have an empty line after every row, so pass over those that have a value.
        gaps = gaps.filter(
            table.columns[max(kinds.values)].text.gather(gaps).str.contains(r"\p{L}").fill_null(True)
        )
    for gap in gaps:
        row, below = table.row(gap), table.row(min(gap + 1, len(table) - 1))
        misfits, figures = kinds.misfits(row), {at for at in row if is_value(row[at])}
        if all(map(is_label, row.values())) and (heads := {at for at in row if is_value(below.get(at, ""))}):
            has_periods = len(figures) > 1 and all(is_value(header.names.get(at, "")) for at in figures)
            if len(row) > 1 and (
                misfits or has_periods or heads & kinds.words or heads - header.names.keys()
            ):
                raise _doubt(table, gap, "the header of a second table")
        lacks_figures = (
            gap == len(table) - 1
            and len(row) == 2
            and figures
            and kinds.values - row.keys()
            and not any(map(mentions_total, row.values()))
        )
        if (misfits and not figures & kinds.values) or lacks_figures:
            raise _doubt(table, gap, "a footer", *[_KEEP] * (not misfits))


def rows_of_words(table: RawTable, header: Header, options: ReadOptions) -> dict[int, Row]:
    """By number, the rows that could be titles or notes: those of one text, and the last rows with no figure."""
    if _is_all_data(options) or len(table) < 2:
        return {}
    start = len(table)
    while start > max(1, len(table) - _LONGEST_NOTE) and 0 < len(table.row(start - 1)) <= 2:
        start -= 1
    rows = {}
    kinds = (
        ColumnKinds.of(table, 0, max(start, min(len(table) // 2, 3))) if start < len(table) else ColumnKinds()
    )
    for index in range(len(table) - 1, start - 1, -1):
        row = table.row(index)
        # The first of two cells may be a footnote's number.
        has_figure = is_value(row[max(row)]) or (
            min(row) in kinds.values and is_value(row[min(row)]) and not kinds.misfits(row)
        )
        is_apart = table.rows[index] - table.rows[start - 1] > index - start + 1
        is_narrow = len(row) == 1 or len(header.names) > 2 or (is_apart and kinds.values)
        if (has_figure or not is_narrow) and not (is_caption(row) and not is_caption(table.row(0))):
            break
        rows[table.rows[index]] = row
    if len(header.names) > 1 and sum(not cells.values.has_nulls() for cells in table.columns.values()) < 2:
        lone = (table.filled() == 1).arg_true()
        found = {table.rows[index]: table.row(index) for index in lone.head(_MOST_SECTIONS * 10)}
        rows |= {number: row for number, row in found.items() if not is_value(*row.values())}
    return dict(sorted(rows.items()))


def drop_rows_of_words(
    table: RawTable, wordy: dict[int, Row], totals: list[int], options: ReadOptions
) -> None:
    """Judge the rows of `rows_of_words`, and any below the last total. The totals have been left out."""
    if _is_all_data(options) or not (wordy or totals) or not len(table):
        return
    data = table.without(wordy)
    if (
        totals
        and len(data)
        and data.rows[0] < min(totals)
        and 0 < (data.rows > max(totals)).sum() <= _LONGEST_SUMMARY
    ):
        if len(totals) == 1 or totals[-1] - totals[-2] <= 2:  # The last total is no subtotal.
            raise _doubt(data, (data.rows > max(totals)).arg_true()[0], "a summary below the total", _KEEP)
    if not (wordy and len(data)):
        return
    kinds, last, numbers = ColumnKinds.of(data, 0, len(data)), data.rows[-1], set(table.rows)
    unlike = {number for number, row in wordy.items() if _is_unlike_data(row, kinds)}
    apart = {number for number in wordy if number - 1 not in numbers}
    first = min((number for number in apart | unlike if number > last), default=None)
    if first and (len(kinds.most_words) > 1 or unlike):
        notes = [number for number in wordy if number >= first]
        is_below_total = last < max(totals, default=0) < first
        if not (options.drop_extras or is_below_total):
            as_data = [] if first in unlike or 2 * len(unlike) >= len(notes) else [_KEEP]
            raise _doubt(table, table.index_of(first), "a note below the table", _DROP, *as_data)
        table.leave_out(notes, "a note below the table", is_warning=not options.drop_extras)
    titles = [number for number in wordy if number < last]
    if titles and _may_be_titles({number: wordy[number] for number in titles}, table, apart, unlike, options):
        if not (options.drop_extras and apart.issuperset(titles)):
            labels = list(
                dict.fromkeys([*options.skip, *(text for n in titles for text in wordy[n].values())])
            )
            tries = [_DROP if apart.issuperset(titles) else {"skip": labels[:_MOST_SECTIONS]}, _KEEP]
            raise _doubt(table, table.index_of(titles[0]), "a section title", *tries)
        table.leave_out(titles, "a section title")


def _may_be_titles(
    rows: dict[int, Row], table: RawTable, apart: set[int], unlike: set[int], options: ReadOptions
) -> bool:
    """Whether rows of one text look like the titles of sections, and not like data with empty cells."""
    if table.lengths is not None and options.max_rejects and unlike.isdisjoint(rows):
        return False  # They are short rows, which will be rejected.
    opens, width = min(rows) == table.rows[0], len(table.headers)
    if len(rows) == 1:
        return bool(unlike & rows.keys()) or (width > 2 and not opens and min(rows) in apart)
    if apart.issuperset(rows):
        return True
    # Sections follow each other, their titles are no codes, and the rows between them are well filled.
    texts = [text for row in rows.values() for text in row.values()]
    are_names = len({*texts}) == len(texts) and not all(form_of(text) and " " not in text for text in texts)
    is_sparse = (table.filled() * 2 <= width).sum() > len(rows) or 2 * len(rows) > len(table)
    return are_names and not is_sparse and (opens or width > 2)


def _is_unlike_data(row: Row, kinds: ColumnKinds) -> bool:
    if len(row) != 1:
        return is_caption(row) or bool(kinds.misfits(row))
    [(at, text)] = row.items()
    if len(kinds.most_words) < 2:
        return at in kinds.values and len(text.split()) > 2
    # A name may well be a word or two longer than the others.
    words, usual = len(text.split()), kinds.most_words.get(at, 0)
    is_sentence = words > (max(3, usual) if text.endswith(".") else max(2, 2 * usual))
    return is_sentence or text.startswith("*") or (at in kinds.values and not is_error(text))
