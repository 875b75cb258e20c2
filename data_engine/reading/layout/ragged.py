"""Find the rows of a text file that have more or fewer values than the rest, which may be shifted."""

from collections.abc import Iterator

import polars as pl

from data_engine.reading.layout.column_kinds import ColumnKinds
from data_engine.reading.messages import counted
from data_engine.reading.table import BadRows, RawTable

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
    fullest = max((n for n in counts if n <= width), default=width)
    kinds = ColumnKinds(table, (lengths == fullest).arg_true().head(20))
    if usual <= width and not table.part and _drops_empty_ends(table, lengths, named, kinds):
        bad = (lengths > width) | ((lengths < named) & _seems_shifted(table, kinds))
    bad |= table.surplus.is_not_null()
    for length in sorted(counts):
        if len(indexes := (bad & (lengths == length)).arg_true()):
            others = f"the header has {width}" if usual in (width, length) else f"the others have {usual}"
            reason = f"the row has {counted(length, 'value')}, but {others}"
            if length < usual and indexes[0] == len(table) - 1:
                reason += ", so the file may be truncated"
            yield BadRows(indexes, None, reason, _TOO_LONG if length >= usual else _TOO_SHORT)


def _drops_empty_ends(table: RawTable, lengths: pl.Series, named: int, kinds: ColumnKinds) -> bool:
    """Whether the writer leaves out empty last values: short rows are common, and no row ends in one."""
    short = (lengths < named).sum()
    empty_ends = (cells.values.is_null() & (lengths == at + 1) for at, cells in table.columns.items())
    if 5 * short < len(table) or any(rows.any() for rows in empty_ends):
        return False
    # Trust a single short row only if it ends in a value and lacks a word. A shift would then show.
    length = lengths.filter(lengths < named)[0]
    return short > 1 or short == len(table) or (length - 1 in kinds.values and length in kinds.words)


def _seems_shifted(table: RawTable, kinds: ColumnKinds) -> pl.Series:
    """The rows with a value that suits the next column, and not its own."""
    shifted = pl.repeat(False, len(table), eager=True)
    for at, cells in table.columns.items():
        if at in kinds.values and at + 1 in kinds.words:
            shifted |= cells.text.str.contains(r"^\s*\p{L}").fill_null(False)
        elif at in kinds.words and at + 1 in kinds.values:
            shifted |= ~cells.text.str.contains(r"\p{L}").fill_null(True)
    return shifted
