"""Choose the sheets of a workbook that hold the table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self

from data_engine.errors import DataError
from data_engine.reading.formats.sheet import Sheet
from data_engine.reading.formats.workbook import Workbook
from data_engine.reading.layout.header import Header, find_header
from data_engine.reading.messages import listed
from data_engine.reading.names import holds_names, name_key
from data_engine.reading.options import ReadOptions, selects_several
from data_engine.reading.table import SEARCHED_ROWS, Row
from data_engine.reading.values.text_kinds import is_label, is_value

_LONGEST_COVER = 20


@dataclass(frozen=True)
class _Candidate:
    """A sheet that may hold the table, with its header or the error that says why it has none."""

    sheet: Sheet
    top: list[Row]
    header: Header | DataError

    @classmethod
    def of(cls, sheet: Sheet, options: ReadOptions) -> Self:
        top = sheet.top(max(options.header_rows, default=0) + SEARCHED_ROWS)
        try:
            return cls(sheet, top, find_header(sheet, options))
        except DataError as error:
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
        if isinstance(self.header, DataError):
            return sum(len(row) > 2 or any(map(is_value, row.values())) for row in self.top) > 2
        rows = [row for row in self.top[self.header.last_row :] if row]
        has_values = 2 * sum(any(map(is_value, row.values())) for row in rows) > len(rows)
        is_at_top = not any(self.top[: max(self.header.last_row - len(self.header.rows), 0)])
        is_wide = len(self.header.names) > 2
        return is_wide or len(rows) > _LONGEST_COVER or (has_values and len(rows) > (0 if is_at_top else 2))

    def holds(self, names: Sequence[str]) -> bool:
        if isinstance(self.header, Header):
            return holds_names(self.header.names.values(), names)
        return any(holds_names(row.values(), names) for row in self.top)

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
        if isinstance(self.header, DataError):
            raise self.header
        return self.sheet, self.header


def matching_sheets(book: Workbook, wanted: str) -> list[str]:
    """The sheet of that name, or the visible sheets that match the pattern, in any case."""
    if wanted in book.visible:
        return [wanted]
    pattern, is_pattern = wanted.strip().casefold(), selects_several(wanted)
    found = [
        name
        for name, is_visible in book.visible.items()
        if fnmatchcase(name.strip().casefold(), pattern) and (is_visible or not is_pattern)
    ]
    if not found:
        raise _sheet_error(book, f'there is no sheet "{wanted}"')
    return found if is_pattern else found[:1]


def named_sheets(book: Workbook, options: ReadOptions) -> set[str]:
    """The sheets that the `sheet` option gives by name, and not by a pattern."""
    given = [options.sheet] if isinstance(options.sheet, str) else options.sheet or ()
    return {matching_sheets(book, name)[0] for name in given if not selects_several(name)}


def chosen_sheets(book: Workbook, options: ReadOptions) -> Iterator[tuple[Sheet, Header]]:
    if options.sheet is None:
        yield _the_one_table(book, options)
    elif isinstance(options.sheet, str) and not selects_several(options.sheet):
        yield _required(book, _Candidate.of(book.sheet(matching_sheets(book, options.sheet)[0]), options))
    else:
        yield from _all_with_the_table(book, options, options.sheet)


def _the_one_table(book: Workbook, options: ReadOptions) -> tuple[Sheet, Header]:
    """Choose the sheet when the caller named none."""
    names = [name for name, is_visible in book.visible.items() if is_visible]
    if not names:
        raise _sheet_error(book, "there is no visible sheet")
    first = _Candidate.of(book.sheet(names[0]), options)
    if len(names) == 1:
        return _required(book, first)
    tops = book.first_rows_only(names[1:])
    sheets = [first]
    for name in names[1:]:
        try:
            sheets.append(_Candidate.of(tops.sheet(name), options))
        except DataError:
            if not first.is_table:
                raise
            book.place.warn(f'could not look for more of the table on sheet "{name}"')
    likely = [one for one in sheets if one.holds(options.expected)]
    chosen, *others = likely or [one for one in sheets if not one.is_cover] or sheets
    if not (likely or chosen.is_table) and (tables := [one for one in others if one.is_table]):
        raise chosen.sheet.place.error(
            f'this sheet could be the table, or a cover for sheet "{tables[0].name}"',
            f'Pass sheet="{chosen.name}" or sheet="{tables[0].name}"',
        )
    if chosen is not first and tops is not book:
        chosen = _Candidate.of(book.sheet(chosen.name), options)
    sheet, header = _required(book, chosen)
    if twins := [one.name for one in others if _has_more_of(one, header, options)]:
        raise book.place.error(
            f"the sheets {listed([chosen.name, *twins])} have the same header",
            f'Pass sheet="*" to stack them, or sheet="{chosen.name}" to read one',
        )
    return sheet, header


def _all_with_the_table(
    book: Workbook, options: ReadOptions, wanted: str | Sequence[str]
) -> Iterator[tuple[Sheet, Header]]:
    """Choose the sheets that hold the table, among those that a pattern or a list selects."""
    patterns = [wanted] if isinstance(wanted, str) else wanted
    names = dict.fromkeys(name for pattern in patterns for name in matching_sheets(book, pattern))
    asked_for = named_sheets(book, options)
    sheets = [_Candidate.of(book.sheet(name), options) for name in names]
    likely = [one for one in sheets if one.holds(options.expected)]
    likely = likely or [one for one in sheets if not one.is_cover] or sheets
    header = _required(book, _most_typical(book, likely, options))[1]
    for candidate in sheets:
        has_all = candidate.holds(options.expected or list(header.names.values()))
        if options.names:
            has_all = _has_more_of(candidate, header, options)
        if has_all:
            yield candidate.with_header()
        elif candidate.resembles(header) or (candidate.name in asked_for and not candidate.is_cover):
            has = listed(candidate.with_header()[1].names.values())
            raise candidate.sheet.place.error(
                f"the columns are {has}, but those of the other sheets are {listed(header.names.values())}",
                "Correct the header, or pass a list or a pattern as sheet that leaves this sheet out",
            )
        elif not candidate.is_cover:
            candidate.sheet.place.warn("passed over this sheet, as it does not hold the table")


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
    if not (options.expected or options.names) and not all(other.resembles(header) for other, _ in winners):
        raise book.place.error(
            f"the sheets {listed(other.name for other, _ in reversed(winners))} hold different tables",
            "Declare the columns of the one you want, or pass its sheets as sheet",
        )
    return candidate


def _has_more_of(candidate: _Candidate, header: Header, options: ReadOptions) -> bool:
    """Whether the sheet holds more rows of the table with that header."""
    if options.names:
        return not candidate.is_cover and max(map(len, candidate.top), default=0) == len(options.names)
    return candidate.resembles(header)


def _required(book: Workbook, candidate: _Candidate) -> tuple[Sheet, Header]:
    if not candidate.sheet.height:
        raise _sheet_error(book, "the sheet is empty", candidate.name)
    return candidate.with_header()


def _sheet_error(book: Workbook, problem: str, sheet: str | None = None) -> DataError:
    place = replace(book.place, sheet=sheet)
    return place.error(f"{problem}. The sheets are {listed(book.visible)}", "Pass one of them as sheet")
