"""`lazy=True`: take a file through the usual steps a part at a time, so that it is never in memory whole.

Most rules look only at nearby rows, so they work on a part as they do on a file. Two need more:

- A total must add up to all the rows, so each part is given the sums of the parts before it.
- One part could read `03/04/2026` as April and another as March. So a few cells of each part are kept, and at
  the end they are read again as one column, which must give the same values.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.reading.formats.delimited import DelimitedText
from data_engine.reading.formats.records import parquet_parts
from data_engine.reading.layout.data_rows import data_rows
from data_engine.reading.layout.header import find_header
from data_engine.reading.layout.outside_cells import outside_cells
from data_engine.reading.layout.totals import column_sums, opens_with_total
from data_engine.reading.messages import PlaceInFile, listed
from data_engine.reading.names import name_records
from data_engine.reading.options import ReadOptions
from data_engine.reading.rejects import Rejects
from data_engine.reading.table import Part, RawTable
from data_engine.reading.values.cells import Cells
from data_engine.reading.values.convert import ColumnConverter
from data_engine.reading.values.plain import scan_text_columns
from data_engine.reading.values.typed import TypedTable, add_cells, typed_table
from data_engine.storage.batches import batch_height

MOST_BAD_ROWS = 250_000
"""Bad rows are kept in memory."""

_ENOUGH_OF_A_PLAIN_COLUMN = 100


def text_parts(text: DelimitedText, options: ReadOptions, rejects: Rejects) -> Iterator[TypedTable]:
    header = find_header(text, options)
    cells = outside_cells(text, header, options, None)
    width, frames = text.frames_below(header.last_row, None)
    first_row, examples = header.last_row + 1, _Examples(options)
    first_part: RawTable | None = None
    sums: dict[int, float] = {}
    for number, (frame, is_last) in enumerate(_cut(frames, width)):
        table = text.table_of(frame, first_row, width, None)
        first_row += frame.height
        table.part = None if number == 0 and is_last else Part(sums, is_last)
        table = data_rows(text, header, options, rejects, part=table)
        others = [name for name in table.names.values() if name not in options.columns]
        if others and not rejects.failure:
            raise table.place.error(
                f"lazy=True cannot infer a type, and the file also has {listed(others)}",
                'Declare that in columns, or give other_columns="drop"',
            )
        if table.part:
            first_part = table.copy() if number == 0 else first_part
            sums = sums | {at: sums.get(at, 0) + own for at, own in column_sums(table, options).items()}
        typed = typed_table(table, options, rejects)
        if table.part:
            examples.take_from(typed)
        add_cells(typed, cells, options, text.separator)
        yield typed
        if not _may_go_on(rejects, text.place):
            return
    examples.check(text.place, text.separator)
    if first_part and opens_with_total(first_part, sums, options):
        problem = "this row looks like a total of those below it, which lazy=True cannot leave out"
        advice = "Name its label in skip, or delete it"
        raise first_part.place_of(0).error(problem, advice, {"drop_total": False})


def parquet_in_parts(
    path: Path, place: PlaceInFile, options: ReadOptions, rejects: Rejects
) -> Iterator[TypedTable]:
    examples = _Examples(options)
    for table in parquet_parts(path, place):
        name_records(table, options, rejects)
        examples.take_from(typed := typed_table(table, options, rejects, infer="none"))
        yield typed
        if not _may_go_on(rejects, place):
            return
    examples.check(place, None)


def _may_go_on(rejects: Rejects, place: PlaceInFile) -> bool:
    if rejects.count > MOST_BAD_ROWS:
        raise place.error(f"reading stopped, since lazy=True takes at most {MOST_BAD_ROWS:,} bad rows")
    rejects.free_tables()
    return not rejects.failure


def _cut(frames: Iterator[pl.DataFrame], width: int) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Each part, and whether it is the last.

    A short row at the start or end of a part could be taken for a title or a note. So each cut is made
    between the two neighbouring rows that fill the most cells.
    """
    height, names = max(batch_height(width), 8), [str(at) for at in range(width)]
    waiting = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    for frame in frames:
        waiting = pl.concat([waiting, frame], how="diagonal")
        while waiting.height > height * 3 // 2:
            filled = waiting[height // 2 : height].select(pl.sum_horizontal(pl.col(names).is_not_null()))
            pairs = filled.to_series().rolling_sum(2).reverse()
            cut = height - 1 - (pairs.arg_max() or 0)
            yield waiting.head(cut), False
            waiting = waiting.slice(cut)
    yield waiting, True


class _Examples:
    """A few rows of each part, which show how its numbers and dates are written and what they became."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._rows: list[int] = []
        self._texts: dict[str, list[str | None]] = defaultdict(list)
        self._values: dict[str, list[Any]] = defaultdict(list)
        self._headers: dict[str, str] = {}

    def take_from(self, table: TypedTable) -> None:
        written = {
            name: table.as_written[name]
            for name, dtype in self._options.columns.items()
            if (dtype.is_numeric() or dtype in (pl.Date, pl.Datetime))
            and name in table.as_written
            and table.as_written[name].values.dtype == pl.String
        }
        indexes = sorted({index for cells in written.values() for index in _one_of_each_shape(cells)})
        self._rows += table.rows.gather(indexes).to_list()
        self._headers = dict(table.headers)
        for name, cells in written.items():
            self._texts[name] += cells.values.gather(indexes).to_list()
            self._values[name] += table.columns[name].gather(indexes).to_list()

    def check(self, place: PlaceInFile, separator: str | None) -> None:
        """Refuse the file unless the examples, read together, mean what they meant in their parts."""
        names = dict(enumerate(self._texts))
        columns = {at: Cells.of(self._texts[name]) for at, name in names.items()}
        headers = {at: self._headers.get(name, name) for at, name in names.items()}
        scan_text_columns(columns.values(), self._options)
        table = RawTable(place, pl.Series(self._rows, dtype=pl.UInt32), columns, headers, names, separator)
        for at, name in names.items():
            together = ColumnConverter(table, at, self._options).declared(self._options.columns[name])[0]
            for index, (now, before) in enumerate(zip(together.to_list(), self._values[name], strict=True)):
                if now != before:
                    raise table.place_of(index, at).error(
                        f'"{self._texts[name][index]}" is not written as the rest of its column is',
                        "Correct such cells, or give decimal_comma or date_format",
                    )


def _one_of_each_shape(cells: Cells) -> pl.Series:
    """The index of the first cell of each shape, such as `D/Z9/9999` for `25/03/2026`.

    In a shape, `D` is a number that can be a day but no month, `Z` a leading zero, and `9` any other digit.
    """
    texts = cells.values if cells.plain is None else cells.values.head(_ENOUGH_OF_A_PLAIN_COLUMN)
    distinct = texts.arg_unique()
    shapes = texts.gather(distinct).str.replace_all(r"\b(?:1[3-9]|[23][0-9])\b", "D").str.replace(r"\b0", "Z")
    return distinct.gather(shapes.str.replace_many(list("012345678"), ["9"] * 9).arg_unique())
