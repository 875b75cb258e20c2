"""Which columns hold values and which hold words, judged by a sample. A row that differs stands out."""

from collections.abc import Iterable
from typing import Self

from data_engine.reading.table import RawTable, Row, is_caption
from data_engine.reading.values.text_kinds import form_of, is_placeholder, is_value, says_total

_SAMPLE = 20


class ColumnKinds:
    def __init__(self, table: RawTable, indexes: Iterable[int]) -> None:
        rows = list(map(table.row, indexes))
        columns = {at: texts for at in table.columns if (texts := [row[at] for row in rows if at in row])}
        self.values = {at for at, texts in columns.items() if 2 * sum(map(is_value, texts)) > len(texts)}
        self.words = {at for at, texts in columns.items() if not any(map(is_value, texts))}
        self.codes = {
            at for at in self.words if len(columns[at]) == len(rows) and all(map(form_of, columns[at]))
        }
        self.most_words = {at: max(len(text.split()) for text in texts) for at, texts in columns.items()}

    @classmethod
    def of(cls, table: RawTable, start: int, stop: int) -> Self:
        return cls(table, range(start, min(stop, start + _SAMPLE)))

    def misfits(self, row: Row) -> set[int]:
        """The positions at which the row has words in a column of values."""
        return {at for at in self.values & row.keys() if not (is_value(row[at]) or is_placeholder(row[at]))}

    def is_unlike(self, row: Row) -> bool:
        """Whether a row of one or two cells is a caption or a sentence, or has words where values belong."""
        text = row[min(row)]
        words, usual = len(text.split()), self.most_words.get(min(row), 0)
        if len(self.most_words) < 2:
            return bool(self.misfits(row)) and words > 2
        # A name may well be a word or two longer than the others.
        is_sentence = words > (max(3, usual) if text.endswith(".") else max(2, 2 * usual))
        return (
            is_caption(row)
            or bool(self.misfits(row))
            or (len(row) == 1 and (is_sentence or text[0] == "*" or says_total(text)))
        )
