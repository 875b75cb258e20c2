"""Notice extras: notes, section titles, units and other tables, which share the sheet with the table.

An extra could also be data, so it is an error. `drop_extras=True` leaves out only rows of words that are set
apart from the table. It never leaves out a row of figures or a column.
"""

from data_engine.model.column_names import name_key
from data_engine.reading.layout.column_kinds import ColumnKinds
from data_engine.reading.layout.header import Header
from data_engine.reading.messages import Options, ReadError, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import RawTable, Row, is_caption, label_pattern
from data_engine.reading.values.text_kinds import form_of, is_label, is_placeholder, is_value, mentions_total

_LONGEST_SUMMARY = 8
_MOST_TITLES = 1_000
_DROP, _KEEP = {"drop_extras": True}, {"drop_extras": False}


def _doubt(table: RawTable, index: int, what: str, *tries: Options) -> ReadError:
    problem = f"{listed(table.row(index).values())} could be data, or {what}"
    return table.place_of(index).error(problem, "", *tries, search=True)


def drop_repeated_headers(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Leave out repeats of the header. A near repeat, or one with a new title, starts another table."""
    words = [at for at, text in header.rows[-1].items() if at in table.columns and not is_value(text)]
    if len(header.names) < 2 or sum(not table.columns[at].is_text for at in words) > 1:
        return
    written, repeats = [_keys(row) for row in header.rows], []
    suspects: set[int] = set()
    for row in header.rows:
        for at in [at for at in row if at in table.columns and table.columns[at].is_text][:3]:
            suspects.update(table.columns[at].values.str.contains(label_pattern(row[at])).arg_true())
    for index in sorted(suspects):
        row, above = table.row(index), table.row(index - 1) if index else {}
        if _keys(row) in written:
            repeats.append(table.rows[index])
            if len(above) == 1 and above in header.titles:  # Each printed page may have the same title.
                repeats.append(table.rows[index - 1])
            elif len(above) == 1 and _keys(row) == written[0] and options.has_extras:
                is_among_words = min(above) in ColumnKinds.of(table, 0, index - 1).words
                if is_among_words or is_label(*above.values()):
                    raise _doubt(table, index - 1, "the title of a second table")
        elif len(row) > 1 and all(map(is_label, row.values())) and options.has_extras:
            same = len(_keys(row).items() & written[-1].items())
            if same > 1 or (same and ColumnKinds.of(table, 0, index).values & row.keys()):
                raise _doubt(table, index, "the header of a second table")
    table.leave_out(repeats, "a repeat of the header")


def _keys(row: Row) -> Row:
    return {at: name_key(text) for at, text in row.items()}


def check_first_row(table: RawTable, header: Header, options: ReadOptions) -> None:
    """Refuse a first row of words that could be units, or the lower half of the header."""
    row = table.row(0) if len(table) > 1 and options.drop_extras is not False and not options.names else {}
    if not row or not all(map(is_label, row.values())):
        return
    kinds = ColumnKinds.of(table, 1, len(table))
    rows = (*(options.header_row or [header.last_row]), table.rows[0])
    misfits = kinds.misfits(row)
    gaps = {at for at in kinds.words - row.keys() if table.columns[at].values.null_count() == 1}
    if not options.header_row and not any(map(is_placeholder, row.values())):
        adds_names = (row.keys() - header.names.keys()) and (misfits or gaps or header.is_partial)
        has_more_names = len({*row.values()}) > len({*header.names.values()}) + 1
        tells_repeats_apart = header.is_partial and (misfits or has_more_names)
        heads_codes = len(table) > 2 and sum(not form_of(row[at]) for at in kinds.codes & row.keys()) > 1
        if adds_names or tells_repeats_apart or heads_codes:
            problem = f"{listed(row.values())} seems to be the lower half of the header"
            tries = [{"header_row": one} for one in ([rows] if misfits else [rows, rows[0]])]
            raise table.place_of(0).error(problem, "", *tries, search=True)
    # One word among numbers is more often a bad value, so it takes a second sign.
    is_sparse = gaps or (row.keys() == misfits and kinds.words)
    is_units = misfits and (is_sparse or (len(misfits) > 1 and not options.required))
    if all(len(text) > 1 and not text.strip("-=") for text in row.values()):
        table.leave_out([table.rows[0]], "a line under the header")
    elif is_units and options.drop_extras:
        table.leave_out([table.rows[0]], "a row of units")
        check_first_row(table, header, options)
    elif is_units and not (options.required and options.max_rejects):
        raise _doubt(table, 0, "a row of units, or the lower half of the header", _DROP, {"header_row": rows})


def check_after_gaps(table: RawTable, header: Header) -> None:
    """Refuse a row that follows an empty one, and is unlike the rows above it."""
    if len(table) < 2 or table.rows[-1] - table.rows[0] < len(table):
        return
    gaps = (table.rows.diff() > 1).arg_true()
    kinds = ColumnKinds.of(table, 0, gaps[0] if gaps[0] > 1 else len(table))
    for gap in {*gaps.head(_MOST_TITLES), *gaps.tail(_MOST_TITLES)}:
        row, below = table.row(gap), table.row(min(gap + 1, len(table) - 1))
        figures, heads = ({at for at in row if is_value(one.get(at, ""))} for one in (row, below))
        has_periods = len(figures) > 1 and all(is_value(header.names.get(at, "")) for at in figures)
        is_new = kinds.misfits(row) or has_periods or heads & kinds.words or heads - header.names.keys()
        if heads and is_new and len(row) > 1 and all(map(is_label, row.values())):
            raise _doubt(table, gap, "the header of a second table")
        is_count = gap == len(table) - 1 and len(row) == 2 and kinds.values - row.keys() and figures
        has_only_words = kinds.misfits(row) and not figures & kinds.values
        if has_only_words or (is_count and not mentions_total(row[min(row)])):
            raise _doubt(table, gap, "a footer", _KEEP)


def rows_of_words(table: RawTable, header: Header) -> dict[int, Row]:
    """By number, the possible titles and notes: rows of one text, and short last rows with no figure."""
    rows = {}
    for index in range(len(table) - 1, max(len(table) - _MOST_TITLES, 0), -1):
        row = table.row(index)
        # The first of two cells may be a footnote's number.
        is_short = 0 < len(row) <= (2 if len(header.names) > 2 else 1) and not is_value(row[max(row)])
        if not (is_short or (is_caption(row) and not is_caption(table.row(0)))):
            break
        rows[table.rows[index]] = row
    if len(header.names) > 1 and sum(not cells.values.has_nulls() for cells in table.columns.values()) < 2:
        filled = table.filled()
        lone = {table.rows[at]: table.row(at) for at in (filled == 1).arg_true().head(_MOST_TITLES)}
        # A year or a date is a title too, where it stands in a column of words.
        words = ColumnKinds(table, (filled > 1).arg_true().head(20)).words if lone else set()
        rows |= {n: row for n, row in lone.items() if min(row) in words or not is_value(*row.values())}
    return dict(sorted(rows.items()))


def drop_notes_and_titles(
    table: RawTable, wordy: dict[int, Row], totals: list[int], options: ReadOptions
) -> None:
    """Judge the rows of `rows_of_words`, and any below the last total. The totals have been left out."""
    if not (wordy or totals) or not len(data := table.without(wordy)):
        return
    below = (data.rows > max(totals, default=data.rows[-1])).arg_true()
    is_final = len(totals) == 1 or (len(totals) > 1 and totals[-1] - totals[-2] <= 2)
    if is_final and 0 < len(below) <= _LONGEST_SUMMARY and data.rows[0] < totals[0]:
        raise _doubt(data, below[0], "a summary below the total", _KEEP)
    kinds, last = ColumnKinds.of(data, 0, len(data)), data.rows[-1]
    unlike = {number for number, row in wordy.items() if kinds.is_unlike(row)}
    apart = {number for number in wordy if number - 1 not in table.rows and len(kinds.most_words) > 1}
    if first := min((number for number in apart | unlike if number > last), default=None):
        notes = [number for number in wordy if number >= first]
        # Two cells right below the data may be a row of it that has a bad value.
        is_note = first in apart or len(wordy[first]) == 1 or is_caption(wordy[first])
        if not ((options.drop_extras and is_note) or last < max(totals, default=0) < first):
            as_data = [] if first in unlike or 2 * len(unlike) >= len(notes) else [_KEEP]
            raise _doubt(table, table.index_of(first), "a note below the table", _DROP, *as_data)
        table.leave_out(notes, "a note below the table", is_warning=not options.drop_extras)
    titles = {number: str(*row.values()) for number, row in wordy.items() if number < last}
    if titles and (unlike & titles.keys() or _are_sections(titles, table, apart, options, kinds)):
        if not (options.drop_extras and apart.issuperset(titles)):
            skip = {"skip": [*options.skip, *dict.fromkeys(titles.values())]}
            tries = [_DROP if apart.issuperset(titles) else skip, _KEEP]
            raise _doubt(table, table.index_of(min(titles)), "a section title", *tries)
        table.leave_out(titles, "a section title")


def _is_lone_title(table: RawTable, index: int, kinds: ColumnKinds) -> bool:
    """Whether the only row of one text is written unlike its column, or is alone in having no figures."""
    ((at, text),) = table.row(index).items()
    if at in kinds.codes:
        return not form_of(text) or " " in text
    beside = [table.row(one).get(at, "") for one in (index - 1, index + 1) if one >= 0]
    if text.endswith(":") or (text.isupper() and len(text) > 4 and not all(map(str.isupper, beside))):
        return True
    others_are_full = all(table.columns[one].values.null_count() == 1 for one in kinds.values)
    return bool(kinds.values) and others_are_full and len(table.headers) > 2 and len(table) > 3


def _are_sections(
    titles: dict[int, str], table: RawTable, apart: set[int], options: ReadOptions, kinds: ColumnKinds
) -> bool:
    """Whether rows of one text look like the titles of sections, and not like data with empty cells."""
    opens, width, texts = min(titles) == table.rows[0], len(table.headers), list(titles.values())
    if table.lengths is not None and options.max_rejects:
        return False  # They are short rows, which will be rejected.
    if apart.issuperset(titles) and (len(titles) > 1 or (width > 2 and not opens)):
        return True
    if len(titles) == 1:
        return _is_lone_title(table, table.index_of(min(titles)), kinds)
    has_codes = all(min(table.row(table.index_of(number))) in kinds.codes | kinds.values for number in titles)
    # Titles differ and are not more of a column's codes, and the rows between them are well filled.
    are_codes = has_codes and all(form_of(text) and " " not in text for text in texts)
    are_names = len({*texts}) > (1 if opens else len(texts) - 1) and not are_codes
    is_sparse = (table.filled() * 2 <= width).sum() > len(titles) or 2 * len(titles) > len(table)
    return are_names and not is_sparse and (opens or width > 2)
