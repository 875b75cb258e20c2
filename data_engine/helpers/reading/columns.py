"""Give each column its type: the declared one, or else one that every cell fits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from data_engine.errors import DataError
from data_engine.helpers.reading import dates, numbers
from data_engine.helpers.reading.table import Place


@dataclass(frozen=True)
class Cells:
    """A column's values, and where they are."""

    name: str
    values: pl.Series
    real_numbers: pl.Series | None
    rows: pl.Series
    place: Place

    @cached_property
    def text(self) -> pl.Series:
        """Every cell as text, and numbers with all their digits."""
        values = self.values
        if values.dtype.is_float():
            return numbers.to_text(values)
        if isinstance(values.dtype, pl.Datetime) and not values.dtype.time_zone:
            values = values.dt.to_string("%F %T%.f")
        elif values.dtype == pl.Duration:
            values = values.dt.to_string("iso")
        text = values.cast(pl.String)
        if self.values.dtype == pl.Datetime or self.real_numbers is not None:
            text = text.str.replace(r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00$", "${1}")
        return text if self.real_numbers is None else numbers.to_text(self.real_numbers).fill_null(text)

    @cached_property
    def stripped(self) -> pl.Series:
        return self.text.str.strip_chars()

    @cached_property
    def first(self) -> str:
        return str(self.text.first(ignore_nulls=True)).strip()

    @cached_property
    def typed(self) -> pl.Series:
        """The cells that were typed as text, which a decimal convention applies to."""
        real = self.real_numbers
        return self.stripped if real is None else self.stripped.set(real.is_not_null(), None)

    @cached_property
    def with_point(self) -> pl.Series:
        return self._plain(decimal_comma=False)

    @cached_property
    def with_comma(self) -> pl.Series:
        return self._plain(decimal_comma=True)

    @cached_property
    def conventions(self) -> set[bool]:
        """The values of `decimal_comma` under which every cell is a number."""
        if self.values.dtype != pl.String or not numbers.may_be_number(self.first):
            return set()
        if self.stripped.str.contains(numbers.PLAIN).all():
            return {False, True}
        readings = {False: self.with_point, True: self.with_comma}
        return {comma for comma, plain in readings.items() if self.all_read(plain)}

    def _plain(self, *, decimal_comma: bool) -> pl.Series:
        plain = numbers.to_plain(self.typed, decimal_comma=decimal_comma)
        return plain if self.real_numbers is None else numbers.to_text(self.real_numbers).fill_null(plain)

    def head(self, height: int) -> Self:
        real = None if self.real_numbers is None else self.real_numbers[:height]
        return replace(self, values=self.values[:height], real_numbers=real, rows=self.rows[:height])

    def all_read(self, result: pl.Series) -> bool:
        return result.null_count() == self.values.null_count()

    def error(self, where: pl.Series, problem: str, advice: str) -> DataError:
        index = where.arg_true()[0]
        return self.place.at(self.rows[index], self.name).error(f'"{self.text[index]}" {problem}', advice)


@dataclass(frozen=True)
class Typist:
    """Converts the columns of one file, which share a decimal convention."""

    columns: list[Cells]
    separator: str | None
    date_format: str | None
    decimal_comma: bool | None

    def inferred(self, cells: Cells) -> pl.Series:
        values = cells.values
        if not values.count():
            return pl.Series(dtype=pl.Null).extend_constant(None, len(values))
        if values.dtype == pl.Float64:
            return numbers.narrowed(values)
        if values.dtype.is_temporal():
            return dates.narrowed(values)
        if values.dtype != pl.String:
            return values
        may_be_date = self.date_format or dates.may_be_date(cells.first)
        if may_be_date and cells.all_read(found := self._datetimes(cells)):
            return dates.narrowed(found)
        if cells.conventions and (number := self._inferred_numbers(cells)) is not None:
            return number
        if dates.may_be_time(cells.first) and cells.all_read(found := dates.to_time(cells.stripped)):
            return found
        if cells.first.lower() in ("true", "false") and cells.all_read(
            found := _booleans(cells, "true", "false")
        ):
            return found
        return cells.text

    def declared(self, cells: Cells, dtype: pl.DataType) -> pl.Series:
        values = cells.values
        if not values.count():
            return pl.Series(dtype=dtype).extend_constant(None, len(values))
        if values.dtype == dtype and cells.real_numbers is None:
            return values
        if dtype.is_numeric():
            result, kind = self._declared_numbers(cells, dtype)
        elif dtype in (pl.Date, pl.Datetime):
            result, kind = self._declared_dates(cells, dtype)
        elif dtype == pl.Boolean:
            result, kind = _booleans(cells, "true yes y 1", "false no n 0"), "true or false"
        elif dtype in (pl.Time, pl.Duration):
            result, kind = self._declared_times(cells, dtype), "a time"
        else:
            result, kind = cells.text.cast(dtype, strict=False), f"a value of {dtype}"
        if not cells.all_read(result):
            unread = result.is_null() & values.is_not_null()
            advice = "Correct the cell, or declare the column as pl.String"
            if kind == "a date" and dates.may_be_serial(cells.stripped.filter(unread)[0]):
                advice = (
                    "If it is Excel's number for a date, format the column as dates and save the file again"
                )
            elif kind == "a date":
                advice = "Correct the cell, pass date_format, or declare the column as pl.String"
            raise cells.error(unread, f"is not {kind}", advice)
        return result

    def _inferred_numbers(self, cells: Cells) -> pl.Series | None:
        if cells.stripped.str.contains(numbers.PLAIN).all() and cells.real_numbers is None:
            return cells.stripped.cast(pl.Int64)
        if cells.typed.str.contains(numbers.CODE).any() or numbers.other_units(cells.typed).any():
            return None
        continental = self.separator == ";" or bool(self.decimal_comma)
        if numbers.are_grouped_codes(cells.stripped, continental=continental):
            return None
        plain = self._plain_numbers(cells)
        if (
            not cells.all_read(plain)
            or plain.set(cells.typed.is_null(), None).str.contains("^-?[0-9]{16}").any()
        ):
            return None
        if self.separator == "," and self.decimal_comma is None and cells.conventions == {True}:
            pairs = cells.typed.str.contains("^[0-9]+,[0-9]+$")
            if pairs.any() and not cells.typed.str.contains("[^-0-9,]").any():
                raise cells.error(
                    pairs,
                    "could be a number or a list",
                    "Pass decimal_comma=True for a number, or decimal_comma=False to keep the text",
                )
        floats = plain.cast(pl.Float64)
        # In a workbook someone chose to make these text. In a CSV, 10.5 and 10.50 are just one amount.
        merges = self.separator is None and numbers.would_merge(plain.filter(cells.typed.is_not_null()))
        if merges or not floats.is_finite().all():
            return None
        whole = plain.str.strip_suffix(".0").cast(pl.Int64, strict=False)
        return whole if cells.all_read(whole) else floats

    def _plain_numbers(self, cells: Cells) -> pl.Series:
        if self.decimal_comma is not None:
            return cells.with_comma if self.decimal_comma else cells.with_point
        point, comma = cells.with_point, cells.with_comma
        if point.null_count() != comma.null_count():
            return min(point, comma, key=pl.Series.null_count)
        if not (differ := point != comma).any():
            return point
        shown = {next(iter(other.conventions)) for other in self.columns if len(other.conventions) == 1}
        # Where semicolons suggest decimal commas, another column's 1.2 may be a section number.
        if len(shown) == 1 and self.separator != "," and (self.separator != ";" or True in shown):
            return comma if shown.pop() else point
        has_comma = cells.typed.str.contains(",", literal=True).any()
        if (self.separator == "," and True not in shown) or not (
            self.separator == ";" or has_comma or True in shown
        ):
            return point
        index = differ.arg_true()[0]
        raise cells.error(
            differ,
            f"could be {point[index]} or {comma[index]}",
            "Pass decimal_comma=False for the first, or decimal_comma=True for the second",
        )

    def _declared_numbers(self, cells: Cells, dtype: pl.DataType) -> tuple[pl.Series, str]:
        source = cells.values
        if not source.dtype.is_numeric():
            source = self._plain_numbers(cells)
        floats = source.cast(pl.Float64, strict=False)
        if not cells.all_read(floats):
            return floats, "a number"
        if cells.values.dtype == pl.String and (other := numbers.other_units(cells.typed)).any():
            return _without(floats, other), "in the same unit as the values above it"
        if dtype.is_integer() and source.dtype == pl.String:
            exact = source.str.replace(r"\.0+$", "").cast(dtype, strict=False)
            source = exact.fill_null(floats.set(floats.abs() > 2**53, None).cast(dtype, strict=False))
        result = source.cast(dtype, strict=False)
        if dtype.is_float():
            return result.set(result.is_infinite() & floats.is_finite(), None), f"a number that fits {dtype}"
        # A formula's 0.30000000000000004 is 0.3, but 10.49 is not 10.
        changed = (result.cast(pl.Float64) - floats).abs() > floats.abs() * 1e-15
        kind = "a whole number" if dtype.is_integer() else "a number"
        return _without(result, changed), f"{kind} that fits {dtype}"

    def _datetimes(self, cells: Cells) -> pl.Series:
        day_first, month_first = dates.readings(cells.stripped, self.date_format)
        if cells.all_read(day_first) and cells.all_read(month_first) and (day_first != month_first).any():
            example = cells.stripped.filter(day_first != month_first)[0].split()[0]
            mark = "/" if "/" in example else "-"
            year = "%Y" if example[-4:].isdigit() else "%y"
            raise cells.error(
                day_first != month_first,
                "could have the day or the month first",
                f'Pass date_format="%d{mark}%m{mark}{year}" or date_format="%m{mark}%d{mark}{year}"',
            )
        return min(day_first, month_first, key=pl.Series.null_count)

    def _declared_dates(self, cells: Cells, dtype: pl.DataType) -> tuple[pl.Series, str]:
        found = cells.values if cells.values.dtype in (pl.Date, pl.Datetime) else self._datetimes(cells)
        if not cells.all_read(found):
            return found, "a date"
        if isinstance(dtype, pl.Datetime) and dtype.time_zone and not getattr(found.dtype, "time_zone", None):
            local = found.cast(pl.Datetime(dtype.time_unit))
            zoned = local.dt.replace_time_zone(dtype.time_zone, ambiguous="null", non_existent="null")
            return zoned, f"one moment in {dtype.time_zone}"
        result = found.cast(dtype)
        kind = "a date with no time of day" if dtype == pl.Date else f"a time that fits {dtype}"
        return _without(result, result.cast(found.dtype) != found), kind

    def _declared_times(self, cells: Cells, dtype: pl.DataType) -> pl.Series:
        values = cells.values
        if values.dtype == dtype.base_type():
            return values.cast(dtype)
        if values.dtype in (pl.Datetime, pl.Duration):
            values = dates.narrowed(values)
        if values.dtype != pl.Time:
            values = dates.to_time(cells.stripped)
        return values.cast(dtype)


def _booleans(cells: Cells, true: str, false: str) -> pl.Series:
    meanings = dict.fromkeys(true.split(), True) | dict.fromkeys(false.split(), False)
    return cells.stripped.str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)


def _without(values: pl.Series, unwanted: pl.Series) -> pl.Series:
    return pl.select(pl.when(~unwanted).then(values)).to_series()
