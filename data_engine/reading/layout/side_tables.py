"""Notice a second table beside the first. An empty column between them could also be a mere spacer."""

from collections.abc import Collection
from itertools import pairwise

from data_engine.model.column_names import name_key
from data_engine.reading.addresses import Area
from data_engine.reading.layout.column_kinds import ColumnKinds
from data_engine.reading.layout.header import Header
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import RawTable
from data_engine.reading.values.dates import may_be_date
from data_engine.reading.values.text_kinds import mentions_total

_SAMPLE = 8


def check_beside(table: RawTable, header: Header, declared: Collection[int], options: ReadOptions) -> None:
    """Refuse columns beyond an empty one, unless something shows that they belong to the table."""
    used = sorted({at for at, cells in table.columns.items() if cells.values.count()} | header.names.keys())
    as_one = [{"drop_extras": False}] if header.names.keys() >= {*used} else []
    problem = "there seems to be a second table beside the first, beyond an empty column"
    for edge in (at for at in used[1:] if at - 1 not in used):
        left, right = [at for at in used if at < edge], [at for at in used if at >= edge]
        place = table.place.at(header.last_row, header.names.get(edge))
        are_wide = len(left) > 1 and len(right) > 1
        if are_wide and _are_two_tables(table, header, left, right):
            raise place.error(problem, "", *as_one, search=True)
        # The errors below name their ranges, since a search for tables would take both sides for one.
        whole, *sides = (
            {"range": str(Area(header.first_row, side[0], None, side[-1]))}
            for side in (used, left, right)
            if side is used or side[0] in header.names
        )
        if _has_slight_table(table, header, left, right):
            raise place.error(problem, "", *sides, *as_one)
        is_declared = any(at < edge for at in declared) and any(at >= edge for at in declared)
        is_settled = is_declared or options.other_columns == "drop"
        if are_wide and not (is_settled or _are_one_table(table, header, left, right)):
            problem = "the columns beyond the empty one could be more of the table, or a second table"
            raise place.error(problem, "", whole, *sides)


def _are_one_table(table: RawTable, header: Header, left: list[int], right: list[int]) -> bool:
    """Whether the left side only labels the figures on the right, or those have the names of its own."""
    figures = {at for at, cells in table.columns.items() if cells.holds_figures}
    if figures.isdisjoint(left) and right[0] in figures:
        return True
    names = header.rows[-1]
    return {names.get(at) for at in right} <= {names.get(at) for at in left[1:]}


def _are_two_tables(table: RawTable, header: Header, left: list[int], right: list[int]) -> bool:
    kinds, on_left, on_right = ColumnKinds.of(table, 0, len(table)), table.filled(left), table.filled(right)
    rows_differ = on_right.sum() and ((on_left > 1) & (on_right == 0) | (on_right > 1) & (on_left == 0)).any()
    has_own_labels = right[0] in kinds.words and all(kinds.values & {*side} for side in (left, right))
    return bool(rows_differ) or has_own_labels or any(map(header.names.keys().isdisjoint, (left, right)))


def _has_slight_table(table: RawTable, header: Header, left: list[int], right: list[int]) -> bool:
    """Whether one side is a list with rows of its own, or figures with a key of their own."""
    if len(left) == 1:
        return _is_short_list(table, header, left[0], right)
    if len(right) > 1:
        return _is_key(table, header, right[0], left[0])
    beside = table.filled(left).filter(table.filled(right) > 0)
    goes_on = len(beside) > 1 and beside[0] and not beside[-1]
    return bool(goes_on) or _is_short_list(table, header, right[0], left)


def _is_short_list(table: RawTable, header: Header, at: int, others: list[int]) -> bool:
    """Whether the column fills one unbroken run of rows, below which the other columns go on as before."""
    own = (table.filled([at]) > 0).arg_true()
    if not len(own) or own[-1] - own[0] >= len(own):
        return False
    if at not in header.names:
        return 1 < len(own) < len(table)  # The list's first cell may be its name.
    if own[0] or len(own) == len(table):
        return False
    below = table.row(len(own))
    goes_on = table.rows[len(own)] == table.rows[own[-1]] + 1 and len(below) >= min(len(others), 3)
    return goes_on and not any(map(mentions_total, below.values()))


def _is_key(table: RawTable, header: Header, at: int, first: int) -> bool:
    """Whether a column of figures labels its rows: it counts up, or is named as the first column is."""
    if at in header.names and name_key(header.names[at]) == name_key(header.names.get(first, "")):
        return True
    texts = [table.row(index).get(at, "") for index in range(min(len(table), _SAMPLE))]
    numbers = [int(text) for text in texts if len(text) < 9 and text.isdecimal()]
    counts_up = len(numbers) == len(texts) > 2 and {b - a for a, b in pairwise(numbers)} == {1}
    has_rising_dates = len(texts) > 2 and may_be_date(texts[0]) and texts == sorted(set(texts))
    return counts_up or has_rising_dates
