"""Choose the sheets of a workbook that hold the table."""

from collections import Counter
from collections.abc import Iterator

from data_engine.model.column_names import name_key
from data_engine.reading.formats.workbook import Workbook
from data_engine.reading.layout.header import Header, find_header
from data_engine.reading.messages import ReadError, listed
from data_engine.reading.options import ReadOptions, selects_several
from data_engine.reading.table import SEARCHED_ROWS
from data_engine.reading.values.text_kinds import is_label, is_value

_LONGEST_COVER = 20


class Candidate:
    """A sheet that may hold the table."""

    def __init__(self, book: Workbook, name: str, options: ReadOptions) -> None:
        self.name, self.options, self.sheet = name, options, book.sheet(name)
        self.rows = [row for row in self.sheet.top(max(options.header_row, default=0) + SEARCHED_ROWS) if row]
        self._header: Header | ReadError = book.sheet_error("the sheet is empty", name)
        try:
            self._header = find_header(self.sheet, options) if self.sheet.height else self._header
        except ReadError as error:
            self._header = error
        headers = [self._header.names] if isinstance(self._header, Header) else self.rows
        self.has_columns = any(options.are_all_in(row.values()) for row in headers)
        self.keys = frozenset(map(name_key, headers[0].values() if isinstance(self._header, Header) else ()))

    @property
    def header(self) -> Header:
        if isinstance(self._header, ReadError):
            raise self._header
        return self._header

    @property
    def is_cover(self) -> bool:
        """Whether the sheet has only a few titles and captions, such as `Branch: | North`, and is no list."""
        rows = [list(row.values()) for row in self.rows]
        if len(rows) > _LONGEST_COVER or any(len(row) > 1 and not row[0].endswith(":") for row in rows):
            return False
        words = [len(row[0].split()) for row in rows if len(row) == 1]
        is_list = 1 < len(words) == self.sheet.height and (words[0] == 1 or sum(n < 3 for n in words) > 2)
        return not is_list and sum(len(row) == 1 and is_value(row[0]) for row in rows) < 2

    @property
    def is_table(self) -> bool:
        """Whether the sheet is surely a table, and not a cover with pairs of labels and values."""
        figures = sum(any(map(is_value, row.values())) for row in self.rows)
        is_header_over_figures = 0 < figures == len(self.rows) - 1 == self.sheet.height - 1
        is_large = len(self.rows) > _LONGEST_COVER or any(len(row) > 2 for row in self.rows)
        return figures > 2 or is_header_over_figures or is_large

    def resembles(self, other: "Candidate") -> bool:
        """Whether any of the sheet's first rows is the other's header, give or take a few columns."""
        if self.options.names:
            return not self.is_cover and max(map(len, self.rows)) == len(self.options.names)
        wanted = {name_key(text) for text in other.header.rows[-1].values()}
        for found in ({name_key(text) for text in row.values() if is_label(text)} for row in self.rows):
            if found == wanted or 1 < len(wanted & found) >= max(len(wanted), len(found)) / 2:
                return True
        return False


def named_sheets(book: Workbook, options: ReadOptions) -> set[str]:
    """The sheets that the `sheet` option gives by name, and not by a pattern."""
    return {book.matching(name)[0] for name in options.sheets if not selects_several(name)}


def chosen_sheets(book: Workbook, options: ReadOptions) -> Iterator[Candidate]:
    names = list(dict.fromkeys(name for pattern in options.sheets for name in book.matching(pattern)))
    if options.range and not options.area:
        areas = {name: area for name, area in book.areas(options.range).items() if name in (names or [name])}
        if not areas or (len(areas) > 1 and not names):
            raise book.sheet_error(f'{len(areas)} of the sheets to read have the range "{options.range}"')
        yield from (Candidate(book, name, options.within(area)) for name, area in areas.items())
    elif selects_several(options.sheet):
        yield from _all_with_the_table(book, options, names)
    else:
        yield Candidate(book, names[0], options) if names else _the_one_table(book, options)


def _likely(sheets: list[Candidate]) -> list[Candidate]:
    return [one for one in sheets if one.has_columns] or [one for one in sheets if not one.is_cover] or sheets


def _the_one_table(book: Workbook, options: ReadOptions) -> Candidate:
    if not (names := [name for name, is_visible in book.visible.items() if is_visible]):
        raise book.sheet_error("there is no visible sheet")
    sheets, tops = [first := Candidate(book, names[0], options)], book.first_rows_only(names[1:])
    for name in names[1:]:
        try:
            sheets.append(Candidate(tops, name, options))
        except ReadError:
            if not first.is_table:
                raise
            book.place.note(f'could not look for more of the table on sheet "{name}"', is_warning=True)
    chosen, *others = _likely(sheets)
    if not chosen.has_columns and (tables := [one for one in others if one.is_table]):
        texts = {name_key(text) for row in chosen.rows for text in row.values()}
        is_contents = 2 * sum(name_key(one.name) in texts for one in tables) > len(tables)
        if is_contents or not chosen.is_table:
            problem = f'this sheet could be the table, or a cover for sheet "{tables[0].name}"'
            tries = ({"sheet": one.name} for one in (tables if is_contents else [*tables, chosen]))
            raise chosen.sheet.place.error(problem, "", *tries, search=True)
    if twins := [one.name for one in others if one.resembles(chosen)]:
        problem = f"the sheets {listed([chosen.name, *twins])} have the same header"
        raise book.place.error(problem, "", {"sheet": "*"}, {"sheet": chosen.name})
    return chosen if chosen is first or tops is book else Candidate(book, chosen.name, options)


def _all_with_the_table(book: Workbook, options: ReadOptions, names: list[str]) -> Iterator[Candidate]:
    """The table is the one with the declared columns, or else the one whose columns most sheets have."""
    likely = _likely(sheets := [Candidate(book, name, options) for name in names])
    likely = [one for one in likely if one.keys and (one.is_table or one.has_columns)] or likely
    votes = Counter({one.keys: sum(one.keys <= other.keys for other in likely) for one in likely})
    typical, *rivals = (one for one in likely if votes[one.keys] == max(votes.values()))
    if not (typical.has_columns or options.names or all(one.resembles(typical) for one in rivals)):
        problem = f"the sheets {listed(one.name for one in (typical, *rivals))} hold different tables"
        raise book.place.error(problem, "", *({"sheet": one.name} for one in (typical, *rivals)))
    wanted = listed(typical.header.names.values())
    for one in sheets:
        has_all = one.has_columns if typical.has_columns else typical.keys <= one.keys
        if one is typical or (one.resembles(typical) if options.names else has_all):
            yield one
        elif one.resembles(typical) or (one.name in named_sheets(book, options) and not one.is_cover):
            problem = f"the columns are {listed(one.header.names.values())}, but other sheets have {wanted}"
            raise one.sheet.place.error(problem, "", {"sheet": [name for name in names if name != one.name]})
        elif not one.is_cover:
            one.sheet.place.note("passed over this sheet, as it does not hold the table", is_warning=True)
