"""Give a column its type: the declared one, or else one that every cell fits."""

from dataclasses import dataclass

import polars as pl

from data_engine.reading.formats.separator import ONE_COLUMN
from data_engine.reading.messages import Options, ReadError, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.table import BadRows, RawTable
from data_engine.reading.values import dates, numbers
from data_engine.reading.values.cells import Cells
from data_engine.reading.values.plain import parse_plain

_EITHER_MARK = ({"decimal_comma": True}, {"decimal_comma": False})


def figures_of(table: RawTable, options: ReadOptions) -> dict[int, pl.Series]:
    """By position, the numbers of each column that could be summed, with nulls for its labels."""
    positions = (at for at, cells in table.columns.items() if cells.holds_figures)
    return {at: ColumnConverter(table, at, options).figures() for at in positions}


@dataclass(frozen=True)
class ColumnConverter:
    """Converts one column. The table's other columns may show which mark is the decimal one."""

    table: RawTable
    at: int
    options: ReadOptions

    def declared(self, dtype: pl.DataType) -> tuple[pl.Series, list[BadRows]]:
        """The column in `dtype`, with a null for each cell that does not fit, and the rows of those cells."""
        at, cells = self.at, self.table.columns[self.at]
        bad_rows: list[BadRows] = []
        if dtype.is_numeric() and cells.is_text:
            if len(others := numbers.other_units(cells.text_cells).arg_true()):
                bad_rows.append(_misfits(others, at, "in the same unit as the values above it"))
                cells = cells.without(others)
            cells, words = _without_words(cells, self.options)
            if len(words):
                bad_rows.append(_misfits(words, at, "a number"))
        while True:
            result, kind = self._declared(cells, dtype)
            if cells.all_converted(result):
                return result, bad_rows
            misfits = (result.is_null() & cells.values.is_not_null()).arg_true()
            bad_rows.append(_misfits(misfits, at, kind, cells.text[misfits[0]].strip()))
            # The other cells may yet fail a later test, and the misfits must not sway how they are read.
            cells = cells.without(misfits)
            cells.plain = parse_plain(cells, self.options)

    def figures(self) -> pl.Series:
        """The column's numbers, read in the likeliest way."""
        cells = self.table.columns[self.at]
        if cells.values.dtype in (pl.Duration, pl.Time):
            return cells.values.cast(pl.Duration("us")).dt.total_seconds()
        if cells.is_text:
            cells = _without_words(cells, self.options)[0]
        if cells.values.dtype != pl.String:
            return cells.values
        if cells.plain is not None and cells.plain.dtype.is_numeric():
            return cells.plain
        try:
            texts = self._standard_numbers(cells)
        except ReadError:  # The error comes again when the column gets its type.
            texts = cells.with_comma if self.table.separator == ";" else cells.with_point
        return texts.cast(pl.Float64, strict=False)

    def _doubt(self, where: pl.Series, problem: str, *tries: Options, advice: str = "") -> ReadError:
        """An error about the first of these cells, which could mean two things."""
        index = where.arg_true()[0]
        text = self.table.columns[self.at].text[index]
        return self.table.place_of(index, self.at).error(f"{listed([text])} {problem}", advice, *tries)

    def inferred(self) -> pl.Series:
        """The column in the type that all its cells fit, which is text if there is no other."""
        cells = self.table.columns[self.at]
        values, known = cells.values, cells.plain
        if values.null_count() == len(values):
            return pl.Series(dtype=pl.Null).extend_constant(None, len(values))
        if known is not None and not self.options.date_format:
            return known
        if values.dtype == pl.Float64:
            return numbers.narrowed(values)
        if values.dtype.is_temporal():
            return dates.narrowed(values)
        if values.dtype != pl.String:
            return values
        may_be_date = self.options.date_format or self.options.locale or dates.may_be_date(cells.first)
        if may_be_date and cells.all_converted(found := self._datetimes(cells)):
            return dates.narrowed(found)
        if known is not None:
            return known
        if cells.conventions and (number := self._inferred_numbers(cells)) is not None:
            return number
        if dates.may_be_time(cells.first) and cells.all_converted(found := dates.to_time(cells.stripped)):
            return found
        may_be_flag = cells.first.lower() in ("true", "false")
        if may_be_flag and cells.all_converted(found := _booleans(cells, "true", "false")):
            return found
        return cells.text

    def _declared(self, cells: Cells, dtype: pl.DataType) -> tuple[pl.Series, str]:
        """Convert as far as the first test that some cell fails.

        Return the column with nulls for those cells, and what they should have been, such as "a date".
        """
        values, known = cells.values, cells.plain
        if values.dtype == pl.Float64 and dtype == pl.Int64:
            known = numbers.narrowed(values)
        if values.null_count() == len(values):
            return pl.Series(dtype=dtype).extend_constant(None, len(values)), ""
        if values.dtype == dtype:
            return values, ""
        if known is not None and known.dtype == dtype and not (dtype == pl.Date and self.options.date_format):
            return known, ""
        if dtype.is_numeric():
            return self._declared_numbers(cells, dtype)
        if dtype in (pl.Date, pl.Datetime):
            return self._declared_dates(cells, dtype)
        if dtype == pl.Boolean:
            return _booleans(cells, "true yes y 1", "false no n 0"), "true or false"
        if dtype in (pl.Time, pl.Duration):
            return self._declared_times(cells, dtype), "a time"
        return cells.text.cast(dtype, strict=False), f"a value of {dtype}"

    def _inferred_numbers(self, cells: Cells) -> pl.Series | None:
        """The column as numbers, or `None` if its cells are codes or have mixed units."""
        if cells.mixed is None and cells.stripped.str.contains(numbers.WHOLE_NUMBER).all():
            return cells.stripped.cast(pl.Int64)
        if cells.text_cells.str.contains(numbers.CODE).any() or numbers.other_units(cells.text_cells).any():
            return None
        continental = self.table.separator == ";" or bool(self.options.decimal_comma)
        if numbers.are_grouped_codes(cells.stripped, continental=continental):
            return None
        texts = self._standard_numbers(cells)
        typed_as_text = texts.filter(cells.text_cells.is_not_null())
        if not cells.all_converted(texts) or typed_as_text.str.contains("^-?[0-9]{16}").any():
            return None
        if self.table.separator == "," and self.options.decimal_comma is None and cells.conventions == {True}:
            pairs = cells.text_cells.str.contains("^[0-9]+,[0-9]+$")
            if pairs.any() and not cells.text_cells.str.contains("[^-0-9,]").any():
                raise self._doubt(pairs, "could be a number or a list", *_EITHER_MARK)
        floats = texts.cast(pl.Float64)
        if not floats.is_finite().all():
            return None
        if spellings := numbers.two_spellings(typed_as_text):
            if self.table.separator is None:  # In a workbook, someone chose to make these cells text.
                return None
            raise self._doubt(
                texts == spellings[1],
                f"could be the number {spellings[0]}, which the column also has, or a different code",
                advice="Declare the column as pl.Float64 for the first, or as pl.String for the second",
            )
        whole = texts.str.strip_suffix(".0").cast(pl.Int64, strict=False)
        return whole if cells.all_converted(whole) else floats

    def _standard_numbers(self, cells: Cells) -> pl.Series:
        """Each cell spelled as `-1234.5`, under the decimal convention that the column or the file shows."""
        if self.options.decimal_comma is not None:
            return cells.with_comma if self.options.decimal_comma else cells.with_point
        point, comma = cells.with_point, cells.with_comma
        differ = point != comma
        if point.null_count() != comma.null_count() and not (differ.any() and _contradict(point, comma)):
            return min(point, comma, key=pl.Series.null_count)
        if not differ.any():
            return point
        if not _contradict(point, comma) and (settled := self._convention_of_the_file(cells)) is not None:
            return comma if settled else point
        index = differ.arg_true()[0]
        raise self._doubt(differ, f"could be {comma[index]} or {point[index]}", *_EITHER_MARK)

    def _convention_of_the_file(self, cells: Cells) -> bool | None:
        """Whether the file has decimal commas, or `None` if its other columns do not show that."""
        separator = self.table.separator
        signs = {min(one.conventions) for one in self.table.columns.values() if len(one.conventions) == 1}
        # Where semicolons suggest decimal commas, another column's 1.2 may be a section number.
        if len(signs) == 1 and separator != "," and (separator != ";" or True in signs):
            return signs.pop()
        has_points = separator == "," or (
            separator in (None, ONE_COLUMN) and not cells.text_cells.str.contains(",").any()
        )
        return False if has_points and True not in signs else None

    def _declared_numbers(self, cells: Cells, dtype: pl.DataType) -> tuple[pl.Series, str]:
        source = cells.values
        if cells.plain is not None and cells.plain.dtype.is_numeric():
            source = source.str.replace(",", ".", literal=True) if dtype.is_decimal() else cells.plain
        elif not source.dtype.is_numeric():
            source = self._standard_numbers(cells)
        floats = source.cast(pl.Float64, strict=False)
        if not cells.all_converted(floats):
            return floats, "a number"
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

    def _datetimes(self, cells: Cells, *, is_declared: bool = False) -> pl.Series:
        day_first, month_first = dates.day_first_and_month_first(
            cells.stripped, self.options.date_format, self.options.locale, is_declared=is_declared
        )
        is_open = day_first.null_count() == month_first.null_count() or _contradict(day_first, month_first)
        if is_open and (is_declared or cells.all_converted(day_first)) and (day_first != month_first).any():
            example = cells.stripped.filter(day_first != month_first)[0].split()[0]
            mark = "/" if "/" in example else "-"
            year = "%Y" if example[-4:].isdigit() else "%y"
            tries = ({"date_format": mark.join([*order, year])} for order in (("%d", "%m"), ("%m", "%d")))
            raise self._doubt(day_first != month_first, "could have the day or the month first", *tries)
        return min(day_first, month_first, key=pl.Series.null_count)

    def _declared_dates(self, cells: Cells, dtype: pl.DataType) -> tuple[pl.Series, str]:
        has_dates = cells.values.dtype in (pl.Date, pl.Datetime)
        found = cells.values if has_dates else self._datetimes(cells, is_declared=True)
        if not cells.all_converted(found):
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


def _without_words(cells: Cells, options: ReadOptions) -> tuple[Cells, pl.Series]:
    """Empty the cells that start with a letter, and return their indexes too. The rest is often plain."""
    if len(changed := ((respelled := numbers.from_accounts(cells.values)) != cells.values).arg_true()):
        cells = cells.with_values(dict(zip(changed, respelled.gather(changed), strict=True)))
    if len(words := cells.text.str.contains(r"^\s*[\p{L}#]").arg_true()):
        cells = cells.without(words)
    cells.plain = parse_plain(cells, options)
    return cells, words


def _contradict(first: pl.Series, second: pl.Series) -> bool:
    """Whether each of two conversions takes a cell that the other cannot, so that neither is right."""
    return (first.is_null() & second.is_not_null()).any() and (second.is_null() & first.is_not_null()).any()


def _misfits(indexes: pl.Series, at: int, kind: str, example: str = "") -> BadRows:
    if kind != "a date":
        advice = "Correct the cell, or declare the column as pl.String"
    elif dates.may_be_serial(example):
        advice = "If it is Excel's number for a date, format the column as dates and save the file again"
    else:
        advice = "Correct the cell, or declare how the file writes its dates"
    return BadRows(indexes, at, f"is not {kind}", advice)


def _booleans(cells: Cells, true: str, false: str) -> pl.Series:
    meanings = dict.fromkeys(true.split(), True) | dict.fromkeys(false.split(), False)
    return cells.stripped.str.to_lowercase().replace_strict(meanings, default=None, return_dtype=pl.Boolean)


def _without(values: pl.Series, unwanted: pl.Series) -> pl.Series:
    return pl.select(pl.when(~unwanted).then(values)).to_series() if unwanted.sum() else values
