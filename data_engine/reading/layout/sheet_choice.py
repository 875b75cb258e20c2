"""Choose the sheets of a workbook that hold the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from data_engine.model.column_names import name_key
from data_engine.reading.formats.sheet import Sheet
from data_engine.reading.formats.workbook import Workbook
from data_engine.reading.layout.header import Header, find_header
from data_engine.reading.messages import ReadError, listed
from data_engine.reading.options import ReadOptions, selects_several
from data_engine.reading.table import SEARCHED_ROWS, Row
from data_engine.reading.values.text_kinds import is_label, is_value

_LONGEST_COVER = 20


@dataclass(frozen=True)
class _Candidate:
    """A sheet that may hold the table, with its header or the error that says why it has none."""

    sheet: Sheet
    top: list[Row]
    header: Header | ReadError

    @classmethod
    def of(cls, sheet: Sheet, options: ReadOptions) -> Self:
        top = sheet.top(max(options.header_row, default=0) + SEARCHED_ROWS)
        try:
            return cls(sheet, top, find_header(sheet, options))
        except ReadError as error:
            return cls(sheet, top, error)

    @property
    def name(self) -> str:
        return self.sheet.place.sheet or ""

    @property
    def is_cover(self) -> bool:
        """Whether the sheet has nothing but a few titles and captions, such as `Branch: | North`."""
        rows = [list(row.values()) for row in self.top if row]
        if len(rows) > _LONGEST_COVER or any(len(row) > 1 and not row[0].endswith(":") for row in rows):
            return False
        # One column with no empty row is a list of data if its header is one word or its entries are short.
        numbers = [number for number, row in enumerate(self.top) if row]
        is_unbroken = len(rows) > 1 and numbers[-1] - numbers[0] < len(rows) and max(map(len, rows)) == 1
        has_values = sum(len(row) == 1 and is_value(row[0]) for row in rows) > 1
        words = [len(row[0].split()) for row in rows]
        return not (has_values or (is_unbroken and (words[0] == 1 or sum(count < 3 for count in words) > 2)))

    @property
    def is_table(self) -> bool:
        """Whether the sheet is surely a table, and not a cover with pairs of labels and values."""
        if isinstance(self.header, ReadError):
            return sum(len(row) > 2 or any(map(is_value, row.values())) for row in self.top) > 2
        rows = [row for row in self.top[self.header.last_row :] if row]
        has_values = 2 * sum(any(map(is_value, row.values())) for row in rows) > len(rows)
        is_at_top = not any(self.top[: max(self.header.last_row - len(self.header.rows), 0)])
        is_wide = len(self.header.names) > 2
        return is_wide or len(rows) > _LONGEST_COVER or (has_values and len(rows) > (0 if is_at_top else 2))

    def holds(self, options: ReadOptions) -> bool:
        """Whether the sheet has the required columns."""
        rows = [self.header.names] if isinstance(self.header, Header) else self.top
        return any(options.are_all_in(row.values()) for row in rows)

    def lists(self, sheets: Sequence[str]) -> bool:
        """Whether this is a table of contents, which names the other sheets."""
        others = {name_key(name) for name in sheets if name != self.name}
        return 2 * len(others & {name_key(text) for row in self.top for text in row.values()}) > len(others)

    def resembles(self, header: Header) -> bool:
        """Whether any of the sheet's first rows is that header, give or take a few columns."""
        wanted = {name_key(text) for text in header.rows[-1].values()}
        for row in self.top:
            found = {name_key(text) for text in row.values() if is_label(text)}
            shared = len(wanted & found)
            is_renamed = len(found) == len(wanted) and 2 * shared >= len(wanted) and shared > 1
            is_extended = shared == min(len(wanted), len(found)) > 1 and 2 * shared > len(wanted | found)
            if found == wanted or is_renamed or is_extended:
                return True
        return False

    def with_header(self) -> tuple[Sheet, Header]:
        if isinstance(self.header, ReadError):
            raise self.header
        return self.sheet, self.header


def named_sheets(book: Workbook, options: ReadOptions) -> set[str]:
    """The sheets that the `sheet` option gives by name, and not by a pattern."""
    given = [options.sheet] if isinstance(options.sheet, str) else options.sheet or ()
    return {book.matching(name)[0] for name in given if not selects_several(name)}


def chosen_sheets(book: Workbook, options: ReadOptions) -> Iterator[tuple[Sheet, Header, ReadOptions]]:
    """Each sheet to read, with its header and with the options that place a named range on it."""
    wanted = [options.sheet] if isinstance(options.sheet, str) else options.sheet or ()
    names = list(dict.fromkeys(name for pattern in wanted for name in book.matching(pattern)))
    if options.range and not options.area:
        areas = {name: area for name, area in book.areas(options.range).items() if name in (names or [name])}
        if not areas or (len(areas) > 1 and not names):
            raise book.sheet_error(f'{len(areas)} of the sheets to read have the range "{options.range}"')
        for name, area in areas.items():
            yield (sheet := book.sheet(name)), find_header(sheet, own := options.within(area)), own
    elif not names:
        yield *_the_one_table(book, options), options
    elif not selects_several(options.sheet):
        yield *_required(book, _Candidate.of(book.sheet(names[0]), options)), options
    else:
        yield from ((sheet, header, options) for sheet, header in _all_with_the_table(book, options, names))


def _the_one_table(book: Workbook, options: ReadOptions) -> tuple[Sheet, Header]:
    """Choose the sheet when the caller named none."""
    names = [name for name, is_visible in book.visible.items() if is_visible]
    if not names:
        raise book.sheet_error("there is no visible sheet")
    first = _Candidate.of(book.sheet(names[0]), options)
    if len(names) == 1:
        return _required(book, first)
    tops = book.first_rows_only(names[1:])
    sheets = [first]
    for name in names[1:]:
        try:
            sheets.append(_Candidate.of(tops.sheet(name), options))
        except ReadError:
            if not first.is_table:
                raise
            book.place.note(f'could not look for more of the table on sheet "{name}"', is_warning=True)
    likely = [one for one in sheets if one.holds(options)]
    chosen, *others = likely or [one for one in sheets if not one.is_cover] or sheets
    is_table = chosen.is_table and not chosen.lists(names)
    if not (likely or is_table) and (tables := [one for one in others if one.is_table]):
        problem = f'this sheet could be the table, or a cover for sheet "{tables[0].name}"'
        tries = ({"sheet": one.name} for one in (tables if chosen.lists(names) else [*tables, chosen]))
        raise chosen.sheet.place.error(problem, "", *tries, search=True)
    if chosen is not first and tops is not book:
        chosen = _Candidate.of(book.sheet(chosen.name), options)
    sheet, header = _required(book, chosen)
    if twins := [one.name for one in others if _has_more_of(one, header, options)]:
        problem = f"the sheets {listed([chosen.name, *twins])} have the same header"
        raise book.place.error(problem, "", {"sheet": "*"}, {"sheet": chosen.name})
    return sheet, header


def _all_with_the_table(
    book: Workbook, options: ReadOptions, names: list[str]
) -> Iterator[tuple[Sheet, Header]]:
    """Choose the sheets that hold the table, among those that a pattern or a list selects."""
    asked_for = named_sheets(book, options)
    sheets = [_Candidate.of(book.sheet(name), options) for name in names]
    likely = [one for one in sheets if one.holds(options)]
    likely = likely or [one for one in sheets if not one.is_cover] or sheets
    header = _required(book, _most_typical(book, likely, options))[1]
    for candidate in sheets:
        has_all = candidate.holds(
            options
            if options.required
            else ReadOptions(columns=dict.fromkeys(header.names.values(), pl.Null()))
        )
        if options.names:
            has_all = _has_more_of(candidate, header, options)
        if has_all:
            yield candidate.with_header()
        elif candidate.resembles(header) or (candidate.name in asked_for and not candidate.is_cover):
            has = listed(candidate.with_header()[1].names.values())
            raise candidate.sheet.place.error(
                f"the columns are {has}, but those of the other sheets are {listed(header.names.values())}",
                "Correct the header",
                {"sheet": [name for name in names if name != candidate.name]},
            )
        elif not candidate.is_cover:
            candidate.sheet.place.note(
                "passed over this sheet, as it does not hold the table", is_warning=True
            )


def _most_typical(book: Workbook, sheets: list[_Candidate], options: ReadOptions) -> _Candidate:
    """In the largest group of sheets with similar headers, the sheet with the fewest columns."""
    headed = [(one, one.header) for one in sheets if isinstance(one.header, Header)]
    headed = [pair for pair in headed if pair[0].is_table] or headed
    if not headed:
        return next((one for one in sheets if one.is_table), sheets[0])
    kinds = {header.keys: (one, header) for one, header in reversed(headed)}
    votes = {keys: sum(one.resembles(header) for one in sheets) for keys, (_, header) in kinds.items()}
    winners = [kinds[keys] for keys, count in votes.items() if count == max(votes.values())]
    candidate, header = min(reversed(winners), key=lambda pair: len(pair[1].names))
    if not (options.required or options.names) and not all(other.resembles(header) for other, _ in winners):
        raise book.place.error(
            f"the sheets {listed(other.name for other, _ in reversed(winners))} hold different tables",
            "Declare the columns of the one you want",
            *({"sheet": other.name} for other, _ in reversed(winners)),
        )
    return candidate


def _has_more_of(candidate: _Candidate, header: Header, options: ReadOptions) -> bool:
    """Whether the sheet holds more rows of the table with that header."""
    if options.names:
        return not candidate.is_cover and max(map(len, candidate.top), default=0) == len(options.names)
    return candidate.resembles(header)


def _required(book: Workbook, candidate: _Candidate) -> tuple[Sheet, Header]:
    if not candidate.sheet.height:
        raise book.sheet_error("the sheet is empty", candidate.name)
    return candidate.with_header()
