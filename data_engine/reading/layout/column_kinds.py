"""Which columns hold values and which hold words, judged by a sample. A row that differs stands out."""

from dataclasses import dataclass, field
from typing import Self

import polars as pl

from data_engine.reading.table import RawTable, Row
from data_engine.reading.values.cells import cell_text
from data_engine.reading.values.text_kinds import is_placeholder, is_value

_SAMPLE = 20


@dataclass(frozen=True)
class ColumnKinds:
    values: set[int] = field(default_factory=set)
    """The columns that mostly hold values, such as numbers and dates."""
    words: set[int] = field(default_factory=set)
    """The columns that hold no values."""
    most_words: dict[int, int] = field(default_factory=dict)
    """How many words the longest cell has, for each column that is not empty."""

    @classmethod
    def of(cls, table: RawTable, start: int, stop: int) -> Self:
        return cls.of_rows(table, pl.Series(range(start, min(stop, start + _SAMPLE)), dtype=pl.UInt32))

    @classmethod
    def of_rows(cls, table: RawTable, indexes: pl.Series) -> Self:
        kinds, sample = cls(), indexes.head(_SAMPLE).to_list()
        for at, cells in table.columns.items():
            if texts := [text.strip() for index in sample if (text := cell_text(cells.values[index]))]:
                count = sum(map(is_value, texts))
                kinds.most_words[at] = max(len(text.split()) for text in texts)
                if 2 * count > len(texts):
                    kinds.values.add(at)
                elif not count:
                    kinds.words.add(at)
        return kinds

    def misfits(self, row: Row) -> set[int]:
        """The positions at which the row has words in a column of values."""
        return {at for at in self.values & row.keys() if not (is_value(row[at]) or is_placeholder(row[at]))}
