"""Look for the tables among a file's cells, wherever they are."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from data_engine.reading.addresses import Area
from data_engine.reading.formats.delimited import DelimitedText
from data_engine.reading.formats.opening import contents
from data_engine.reading.formats.records import Records
from data_engine.reading.messages import Options, PlaceInFile, ReadError
from data_engine.reading.options import ReadOptions, checked_options, selects_several
from data_engine.reading.table import Row
from data_engine.reading.values.numbers import may_be_amount
from data_engine.reading.values.text_kinds import is_label, is_placeholder, is_value, says_total

_SEARCHED_ROWS = 5_000
_MOST_TABLES = 12
_TALLEST_HEADER = 4


@dataclass
class _Table:
    header: list[int]
    """The numbers of the header's rows."""
    left: int
    right: int
    filled: list[int]
    """The numbers of the rows below the header that are not empty."""


def tables_in(path: Path, given: Options) -> list[list[Options]]:
    """For each table, largest first, options that say exactly where it is, and then more general ones."""
    options = checked_options(given)
    found: list[tuple[int, list[Options]]] = []
    with suppress(ReadError, UnicodeError):
        for sheet, rows in _sheets(path, options):
            tables = _tables(rows, needs_figures=True) or _tables(rows, needs_figures=False)
            for table in tables:
                ways = _ways(table, rows, options, is_alone=len(tables) == 1)
                size = len(table.filled) * (table.right - table.left)
                found.append((size, [{**sheet, **way} for way in ways]))
    return [ways for _, ways in sorted(found, key=lambda pair: -pair[0])[:_MOST_TABLES]]


def _sheets(path: Path, options: ReadOptions) -> Iterator[tuple[Options, list[Row]]]:
    """The first rows of each sheet, with the option that chooses it. Of a zip, only the first file counts."""
    with closing(contents(path, PlaceInFile(path.name), options)) as opened:
        for content in islice(opened, 1):
            if isinstance(content, DelimitedText):
                yield {}, content.top(_SEARCHED_ROWS)
            elif not isinstance(content, Records):
                names = [name for name, is_visible in content.visible.items() if is_visible]
                chosen = content.matching(options.sheet) if isinstance(options.sheet, str) else options.sheet
                for name in (name for name in content.visible if name in (chosen or names)):
                    is_needed = len(names) > 1 and not selects_several(options.sheet)
                    yield {"sheet": name} if is_needed else {}, content.sheet(name).top(_SEARCHED_ROWS)


def _ways(table: _Table, rows: list[Row], options: ReadOptions, *, is_alone: bool) -> Iterator[Options]:
    last = table.filled[-1]
    header = {"header_row": tuple(table.header) if table.header[1:] else table.header[0]}
    joined = header if table.header[1:] or options.header_row or options.names else {}
    area = Area(table.header[0], table.left, None, table.right)
    after = next((row for one in rows[last:] if (row := _between(one, table.left, table.right))), None)
    label = after and after[min(after)]
    # A closed range would take section titles for data.
    has_titles = any(len(_between(rows[n - 1], table.left, table.right)) < 2 for n in table.filled)
    if has_titles or last > _SEARCHED_ROWS - 10:
        yield {"range": str(area), **joined, **({"until": label} if label else {})}
    else:
        yield {"range": str(area._replace(bottom=last)), **joined}
    ends: list[Options] = [{"until": "empty_row"}] if after else [{}]
    if label and len(label) < 40 and not any(symbol.isdigit() or symbol == "*" for symbol in label):
        ends.insert(0, {"until": label})
    if is_alone and not options.range:
        # A row of names after a gap may start a section. Notes are safer to leave out than all that follows.
        for end in [{"drop_extras": True}, *ends] if after else ends:
            yield from (end, {**header, **end})
    yield from ({"range": str(area), **joined, **end} for end in ends)


def _tables(rows: list[Row], *, needs_figures: bool) -> list[_Table]:
    tables: list[_Table] = []
    for number, row in enumerate(rows, 1):
        for left, right in _runs(row):
            beside = (one for one in tables if one.header[0] <= number <= one.filled[-1])
            if any(left <= one.right and one.left <= right for one in beside):
                continue
            if table := _table_at(rows, number, left, right, needs_figures=needs_figures):
                tables.append(table)
    return tables


def _runs(row: Row) -> Iterator[tuple[int, int]]:
    """The first and last position of each run of filled cells."""
    for left in (at for at in sorted(row) if at - 1 not in row):
        yield left, next(at for at in range(left, max(row) + 1) if at + 1 not in row)


def _between(row: Row, left: int, right: int) -> Row:
    return {at: text for at, text in row.items() if left <= at <= right}


def _is_figure(text: str) -> bool:
    return is_value(text) or may_be_amount(text)


def _is_names(row: Row) -> bool:
    return bool(row) and all(map(is_label, row.values())) and not row[min(row)].endswith(":")


def _table_at(rows: list[Row], number: int, left: int, right: int, *, needs_figures: bool) -> _Table | None:
    """The table whose lowest row of names has this run of cells, if there is one."""
    names = rows[number - 1]
    below = [row for row in rows[number : number + 1 + 2 * needs_figures] if _between(row, left, right)]
    if not (below and _is_names(_between(names, left, right))):
        return None
    block = [*below, *takewhile(bool, rows[number : number + 20])]
    while any(left - 1 in row and left in row for row in [*block, *rows[number - 2 : number - 1]]):
        left -= 1
    columns = _columns(names, block, left, right)
    left, right = columns[0], columns[-1]
    first = next((own for row in below if len(own := _between(row, left, right)) > 1), {})
    figures = {at for at, text in first.items() if _is_figure(text) and at in names}
    if not first or not _is_names(_between(names, left, right)):
        return None
    if needs_figures and (not figures or (_is_names(first) and len(figures) > 1)):
        return None
    header, upper = [number], _between(rows[number - 2], left, right) if number > 1 else {}
    # If the row above names all but one column, that may be the header, and this row data.
    if _is_names(upper) and len(upper) == len(columns) - 1 > 1 and _names_each(header, rows, columns):
        return None
    while len(header) < _TALLEST_HEADER and header[0] > 1 and not _names_each(header, rows, columns):
        upper = _between(rows[header[0] - 2], left, right)
        if not _is_names(upper) or (upper.keys() == {left} and left not in _unnamed(header, rows, columns)):
            break
        header.insert(0, header[0] - 1)
    if 3 * len(_unnamed(header, rows, columns) - {left}) > (len(columns) - 1) * needs_figures:
        return None
    filled = _rows_below(rows, number, left, right, figures)
    return _Table(header, left, right, filled) if filled else None


def _columns(names: Row, below: list[Row], left: int, right: int) -> list[int]:
    """Widen a run to the cells that touch it, and over an empty column to figures with the same rows."""
    while True:
        own = [row for row in below if len(_between(row, left, right)) > 1 or right == left]
        beyond = [row[right + 2] for row in own if right + 2 in row and _is_figure(row[right + 2])]
        if any(right + 1 in row for row in (names, *own)):
            right += 1
        elif right + 2 in names and 4 * len(beyond) > 3 * len(own):
            right += 2
        else:
            return [at for at in range(left, right + 1) if any(at in row for row in (names, *below))]


def _unnamed(header: list[int], rows: list[Row], columns: list[int]) -> set[int]:
    return {at for at in columns if not any(at in rows[number - 1] for number in header)}


def _names_each(header: list[int], rows: list[Row], columns: list[int]) -> bool:
    """Whether these rows give every column a name of its own. A group's name carries to the right."""
    names, groups = set(), dict.fromkeys(header[:-1], "")
    for at in columns:
        groups = {number: rows[number - 1].get(at, group) for number, group in groups.items()}
        names.add((*groups.values(), rows[header[-1] - 1].get(at)))
    return len(names) == len(columns) and not _unnamed(header, rows, columns)


def _rows_below(rows: list[Row], header: int, left: int, right: int, figures: set[int]) -> list[int]:
    """The table's rows. It goes on over empty rows and titles, as long as rows like its own follow."""
    names, filled = _between(rows[header - 1], left, right), [header]
    waiting: list[int] = []
    is_closed = False
    for number in range(header + 1, len(rows) + 1):
        if not (row := _between(rows[number - 1], left, right)):
            continue
        follows = number == filled[-1] + 1
        words = {at for at in figures & row.keys() if not (_is_figure(row[at]) or is_placeholder(row[at]))}
        has_figure = any(_is_figure(row[at]) for at in figures & row.keys()) or (not figures and len(row) > 1)
        has_periods = sum(_is_figure(row[at]) and _is_figure(names.get(at, "")) for at in row) > 1
        is_like_header = row.items() & names.items() or (not follows and (words or has_periods))
        is_header = _is_names(row) and len(row) > 1 and is_like_header
        is_caption = row[min(row)].endswith(":") and not says_total(row[min(row)])
        is_unlike = bool(words) or len(row) <= 2 < len(names)
        is_data = (has_figure or len(row) > 2) if follows else (has_figure and not is_unlike)
        if row == names and not waiting:
            filled.append(number)
        elif is_header or is_closed or is_caption:
            break
        elif is_data:
            filled += [*waiting, number]
            waiting = []
            is_total = any(says_total(text) and "sub" not in text.lower() for text in row.values())
            goes_on = any(len(one) > 2 for one in rows[number + 8 : number + 9])
            is_closed = is_total and len(filled) > 2 and not goes_on
        else:
            waiting.append(number)
    return filled[1:]
