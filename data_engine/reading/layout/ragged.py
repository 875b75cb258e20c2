"""Find the rows of a text file that have more or fewer values than the rest, which may be shifted."""

from collections.abc import Iterator

import polars as pl

from data_engine.reading.layout.column_kinds import ColumnKinds
from data_engine.reading.messages import counted
from data_engine.reading.table import BadRows, RawTable

_STARTS_WITH_A_WORD = r"^\s*\p{L}"
_TOO_LONG = "Put quotes round values that hold the separator, or name every column"
_TOO_SHORT = "Add the missing separators, or export the file again"


def ragged_rows(table: RawTable) -> Iterator[BadRows]:
    if (lengths := table.lengths) is None or table.surplus is None or not len(table):
        return
    width, named = table.width, max(table.headers) + 1
    counts = dict(lengths.rename("length").value_counts().iter_rows())
    # A writer may end every row, or only the header, with a separator.
    usual = max((n for n in {*counts, width} if n >= named), key=lambda n: (counts.get(n, 0), n == width))
    bad = lengths != usual
    if not (table.columns[named - 1].values.is_null() & (lengths == named)).any():
        # No row ends in an empty value, so a further separator cannot come from a shift.
        bad &= lengths < named
    if usual <= width and _drops_empty_ends(table, lengths, named):
        bad = (lengths > width) | ((lengths < named) & _seems_shifted(table, lengths))
    bad |= table.surplus.is_not_null()
    for length in sorted(counts):
        if len(indexes := (bad & (lengths == length)).arg_true()):
            others = f"the header has {width}" if usual in (width, length) else f"the others have {usual}"
            reason = f"the row has {counted(length, 'value')}, but {others}"
            if length < usual and indexes[0] == len(table) - 1:
                reason += ", so the file may be truncated"
            yield BadRows(indexes, None, reason, _TOO_LONG if length >= usual else _TOO_SHORT)


def _drops_empty_ends(table: RawTable, lengths: pl.Series, named: int) -> bool:
    """Whether the file's writer leaves out empty values at the end of a row.

    That shows when short rows are common, and no row ends in an empty value.
    """
    short = int((lengths < named).sum())
    if 5 * short < len(table):
        return False
    for at, cells in table.columns.items():
        if (cells.values.is_null() & (lengths == at + 1)).any():
            return False
    if short > 1 or short == len(table):
        return True
    # Trust a single short row only if its last column holds values and the missing one holds words.
    # A shift would then show, as words among the values.
    length, kinds = lengths.filter(lengths < named)[0], _kinds(table, lengths)
    return length - 1 in kinds.values and length in kinds.words


def _kinds(table: RawTable, lengths: pl.Series) -> ColumnKinds:
    """The kinds of the columns, judged by the longest rows that fit the header."""
    fitting = lengths.filter(lengths <= max(table.headers) + 1)
    longest = (lengths == fitting.max()).arg_true()
    return ColumnKinds.of_rows(table, longest)


def _seems_shifted(table: RawTable, lengths: pl.Series) -> pl.Series:
    """The rows with a value that suits the next column, and not its own."""
    kinds, shifted = _kinds(table, lengths), pl.repeat(False, len(table), eager=True)
    for at, cells in table.columns.items():
        if at in kinds.values and at + 1 in kinds.words:
            shifted |= cells.text.str.contains(_STARTS_WITH_A_WORD).fill_null(False)
        elif at in kinds.words and at + 1 in kinds.values:
            shifted |= ~cells.text.str.contains(r"\p{L}").fill_null(True)
    return shifted
