"""One column's cells before they get a type, with none changed or lost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import compress
from typing import Any, Self

import polars as pl

from data_engine.reading.values import numbers
from data_engine.reading.values.text_kinds import is_error

EPOCH = date(1970, 1, 1).toordinal()
_NO_INDEXES = pl.Series(dtype=pl.UInt32)


@dataclass
class Cells:
    values: pl.Series
    """The cells in their own type if they all have the same one, and otherwise as text."""
    mixed: Sequence[Any] | None = None
    """The original cells if they have several types. Dropping a row may leave them with one type."""
    plain: pl.Series | None = None
    """The text as numbers, dates or booleans, if the column is plain. See `plain.py`."""
    special: pl.Series | None = None
    """A mask of the cells that may be blank, an error, a formula or a total's label, if any may."""

    @classmethod
    def of(cls, cells: Sequence[Any]) -> Self:
        """A column of Python values, in which `None` is an empty cell."""
        kinds = set(map(type, cells))
        has_gaps = type(None) in kinds
        kinds.discard(type(None))
        if kinds <= {str}:
            return cls(pl.Series(cells, dtype=pl.String))
        if kinds == {date}:
            # Polars takes day numbers five times faster than it takes dates.
            days = (
                [day and day.toordinal() for day in cells] if has_gaps else list(map(date.toordinal, cells))
            )
            return cls((pl.Series(days, dtype=pl.Int32) - EPOCH).cast(pl.Date))
        if kinds <= {date, datetime}:
            moments = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
            return cls(pl.Series(moments, dtype=pl.Datetime("us")))
        if timedelta in kinds and kinds <= {time, timedelta}:
            spans = [_since_midnight(cell) if type(cell) is time else cell for cell in cells]
            return cls(pl.Series(spans, dtype=pl.Duration("us")))
        if kinds in ({float}, {bool}, {time}):
            return cls(pl.Series(cells))
        if kinds <= {int, float}:
            limit, dtype = (2**53, pl.Float64) if float in kinds else (2**63, pl.Int64)
            if all(abs(cell) < limit for cell in cells if type(cell) is int):
                return cls(pl.Series(cells, dtype=dtype))
        return cls(pl.Series(list(map(cell_text, cells)), dtype=pl.String), cells)

    @classmethod
    def of_texts(cls, texts: list[str]) -> Self:
        """A column of text that has no empty cell."""
        cells = cls(pl.Series(values=texts, dtype=pl.String))
        cells.texts = texts
        return cells

    @cached_property
    def texts(self) -> list[str]:
        """The filled cells of a short column of text."""
        return [text for text in self.values.to_list() if text is not None]

    @property
    def is_text(self) -> bool:
        return self.values.dtype == pl.String and self.plain is None

    @property
    def holds_figures(self) -> bool:
        """Whether the column could be summed, to judge by its first cells."""
        if not self.is_text:
            dtype = (self.values if self.plain is None else self.plain).dtype
            return dtype.is_numeric() or dtype in (pl.Duration, pl.Time)
        sample = [text.strip() for text in self.values.head(10).to_list() if text] or [self.first]
        return 2 * sum(numbers.may_be_amount(text) or is_error(text) for text in sample) >= len(sample)

    @cached_property
    def real_numbers(self) -> pl.Series | None:
        """In a mixed column, the cells that Excel stores as numbers. No decimal convention applies."""
        if self.mixed is None:
            return None
        real = [c if type(c) is float or (type(c) is int and abs(c) < 2**53) else None for c in self.mixed]
        return pl.Series(real, dtype=pl.Float64)

    @cached_property
    def text(self) -> pl.Series:
        """Every cell as text, and numbers with all their digits."""
        values = self.values
        if values.dtype.is_float():
            return numbers.to_text(values)
        if isinstance(values.dtype, pl.Datetime) and not values.dtype.time_zone:
            return values.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
        if values.dtype == pl.Duration or values.dtype.is_nested() or values.dtype == pl.Binary:
            return pl.Series(list(map(cell_text, values)), dtype=pl.String)
        return values.cast(pl.String)

    @cached_property
    def stripped(self) -> pl.Series:
        return self.text.str.strip_chars()

    @cached_property
    def first(self) -> str:
        """The first filled cell, as text."""
        return str(cell_text(self.values.first(ignore_nulls=True))).strip()

    @cached_property
    def text_cells(self) -> pl.Series:
        """The cells that the file stores as text, trimmed, with nulls for the others."""
        real = self.real_numbers
        return self.stripped if real is None else self.stripped.set(real.is_not_null(), None)

    @cached_property
    def with_point(self) -> pl.Series:
        """Each cell as a number spelled `-1234.5`, if the decimal mark is a point. Null where it is none."""
        return self._as_numbers(decimal_comma=False)

    @cached_property
    def with_comma(self) -> pl.Series:
        """Like `with_point`, if the decimal mark is a comma."""
        return self._as_numbers(decimal_comma=True)

    @cached_property
    def conventions(self) -> set[bool]:
        """The values of `decimal_comma` under which every cell is a number."""
        if self.values.dtype != pl.String or not numbers.may_be_number(self.first):
            return set()
        if self.plain is not None and self.plain.dtype.is_numeric():
            return {False, True} if self.plain.dtype.is_integer() else {False}
        by_convention = {False: self.with_point, True: self.with_comma}
        return {comma for comma, plain in by_convention.items() if self.all_converted(plain)}

    def _as_numbers(self, *, decimal_comma: bool) -> pl.Series:
        plain = numbers.standardized(self.text_cells, decimal_comma=decimal_comma)
        return plain if self.real_numbers is None else numbers.to_text(self.real_numbers).fill_null(plain)

    def all_converted(self, result: pl.Series) -> bool:
        """Whether `result`, a conversion of this column, has a value for every filled cell."""
        return result.null_count() == self.values.null_count()

    def free_caches(self) -> None:
        """Free the cached copies of the column, which add up in a large file."""
        for name in ("text", "texts", "stripped", "with_point", "with_comma"):
            vars(self).pop(name, None)

    def matching(self, pattern: str) -> pl.Series:
        """The indexes of the special cells that match."""
        if self.special is None or self.values.dtype != pl.String:
            return _NO_INDEXES
        indexes = self.special.arg_true()
        return indexes.filter(self.values.gather(indexes).str.contains(pattern).fill_null(False))

    def filter(self, keep: pl.Series) -> Self:
        special = None if self.special is None else self.special.filter(keep)
        if self.mixed is not None:
            return replace(self.of(list(compress(self.mixed, keep.to_list()))), special=special)
        plain = None if self.plain is None else self.plain.filter(keep)
        if plain is not None and plain.dtype.is_float() and numbers.narrowed(plain).dtype.is_integer():
            plain = None  # The rows that made it a column of fractions may be the ones that go.
        return type(self)(self.values.filter(keep), None, plain, special)

    def reversed(self) -> Self:
        plain, special = (None if one is None else one.reverse() for one in (self.plain, self.special))
        return type(self)(self.values.reverse(), self.mixed and self.mixed[::-1], plain, special)

    def without(self, indexes: pl.Series) -> Self:
        """The column with those cells empty."""
        if self.mixed is not None:
            return replace(self.with_values(dict.fromkeys(indexes)), special=self.special)
        return type(self)(self.values.clone().scatter(indexes, None), special=self.special)

    def with_values(self, changes: Mapping[int, Any]) -> Self:
        cells = self.values.to_list() if self.mixed is None else list(self.mixed)
        for index, value in changes.items():
            cells[index] = value
        return self.of(cells)


def cell_text(cell: Any) -> str | None:
    """A cell as text, with nothing rounded away."""
    if cell is None or type(cell) is str:
        return cell
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if type(cell) in (date, int):
        return str(cell)
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' if cell < timedelta() else ''}{hours:02}{str(rest)[1:]}"
    if isinstance(cell, pl.Series):
        return str(cell.to_list())
    return str(getattr(cell, "value", cell))  # An error cell has its text, such as #N/A, as its value.


def _since_midnight(clock: time) -> timedelta:
    return datetime.combine(date.min, clock) - datetime.min
