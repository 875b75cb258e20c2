"""Dates and times as people write them."""

import re
from datetime import datetime

import polars as pl

from data_engine.reading.values.locales import Conventions

_CLOCK = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:\s?[AaPp][Mm])?"
_SHAPE = re.compile(r"\d{1,4}[-./ ]+(\d\d?|[A-Za-z]{3,9})[-./, ]+\d\d|[A-Za-z]{3,9}\.? \d\d?,? \d{4}")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_IN_WORDS = re.compile(
    rf"(?:\d\d?[- ]{_MONTH}[- ]|{_MONTH}\.? \d\d?,? )\d{{2,4}}(?:,? {_CLOCK})?", re.IGNORECASE
)
_ZONED = r"^[0-9]{4}-.*:[0-9.]+\s?(?:Z|[-+][0-9]{2}:?[0-9]{2})$"
_CLEAR_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d %Y")
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")
_MONTH_FIRST = re.compile(r"%-?m.?%-?[de]|%D")
_IN_FIGURES = re.compile(r"(?=.*%Y)(?:%[dmYHMS]|[^%])+")
_EARLIEST = datetime(1000, 1, 1)
_DATETIME = pl.Datetime("us")


def may_be_date(text: str) -> bool:
    return bool(_SHAPE.match(text))


def is_date_in_words(text: str) -> bool:
    return bool(_IN_WORDS.fullmatch(text))


def may_be_serial(text: str) -> bool:
    """Whether it could be the count of days that Excel stores for a date from 1927 on."""
    return bool(re.fullmatch(r"[0-9]{5}([.,][0-9]+)?", text))


def may_be_time(text: str) -> bool:
    return bool(re.fullmatch(_CLOCK, text))


def to_time(text: pl.Series) -> pl.Series:
    clock = pl.lit(text).str.replace(r"\s", "")
    return pl.select(pl.coalesce(clock.str.to_time(f, strict=False) for f in _CLOCK_FORMATS)).to_series()


def day_first_and_month_first(
    text: pl.Series, date_format: str | None, locale: Conventions | None, *, is_declared: bool
) -> tuple[pl.Series, pl.Series]:
    """The datetimes that `text` holds if days come first, and if months do. Null where it holds none."""
    if date_format is None and text.str.contains(_ZONED).all():
        zoned = text.str.replace("T", " ").str.to_datetime("%F %T%.f%#z", time_unit="us", strict=False)
        return zoned, zoned
    if date_format is None and text.str.contains("^[0-9]{4}-[0-9]{2}-[0-9]{2}$").all():
        iso = text.str.to_date("%F", strict=False).cast(_DATETIME)
        return iso, iso
    date_format = date_format or (locale.date_format if locale else None)
    if date_format and _IN_FIGURES.fullmatch(date_format):
        stated = text.str.to_datetime(date_format, time_unit="us", strict=False)
        if (stated >= _EARLIEST).sum() == text.count():
            return stated, stated
    distinct = text.unique()
    english = _in_english(distinct, locale) if locale else distinct
    parts = english.str.extract_groups(rf"^(?<day>.*?)(?:(?:T|,?\s+)(?<clock>{_CLOCK}))?$").struct.unnest()
    clock = to_time(parts["clock"].fill_null("00:00"))
    day = _with_full_years(parts["day"], date_format or "", is_declared=is_declared)

    def read(days: pl.Series, formats: tuple[str, ...]) -> pl.Expr:
        dates = pl.coalesce(pl.lit(days).str.to_date(f, strict=False) for f in formats)
        # `%Y` also takes the 26 of 31/12/26.
        return pl.when(dates.dt.year() >= 1000).then(dates).dt.combine(pl.lit(clock), "us")

    clear = read(day, _CLEAR_FORMATS)
    if date_format is None:
        both = [pl.coalesce(clear, read(day, (f, f.replace("/", "-")))) for f in ("%d/%m/%Y", "%m/%d/%Y")]
    else:
        whole = english.str.to_datetime(date_format, time_unit="us", strict=False)
        if whole.dtype != _DATETIME and whole.count():
            return (zoned := text.replace_strict(distinct, whole, default=None)), zoned
        exact = pl.when(whole.dt.year() >= 1000).then(whole.cast(_DATETIME))
        given = pl.coalesce(exact, read(parts["day"], (date_format,)))
        if "%y" in date_format or "%D" in date_format:
            given = pl.when(given.dt.year() >= 2050).then(given.dt.offset_by("-100y")).otherwise(given)
        long = date_format.replace("%y", "%Y")
        given = pl.coalesce(
            given, read(day, (long, *(re.sub("[-./]", mark, long) for mark in "/-" if locale)))
        )
        if _MONTH_FIRST.match(date_format):
            # A month-first format also applies to dates with dots, unless fewer of them can then be read.
            others = tuple(f for f in _CLEAR_FORMATS if f != "%d.%m.%Y")
            ordered = read(day, (*others, "%m.%d.%Y"))
            fits = pl.coalesce(given, ordered).count() >= pl.coalesce(given, clear).count()
            clear = pl.when(fits).then(ordered).otherwise(clear)
        both = [pl.coalesce(given, clear)] * 2
    found = pl.select(day_first=both[0], month_first=both[1])
    day_first, month_first = (text.replace_strict(distinct, one, default=None) for one in found)
    return day_first, month_first


def _with_full_years(days: pl.Series, date_format: str, *, is_declared: bool) -> pl.Series:
    """Give two-digit years their century, 1950 to 2049. Null where no year then comes first or last."""
    # Unless dates are expected, 1.2.10 may be a version and 12-10-26 a bank's code.
    marks = "-./" if is_declared else "".join(mark for mark in "-./" if mark in f"{date_format}/")
    before, after = rf"^(\d\d?/\d\d?/|\d\d[{marks}]\d\d[{marks}]|\d\d?[- ][A-Za-z]+[- ])", "()$"
    if date_format.startswith(("%Y", "%y")):
        before, after = "^()", rf"([{marks}]\d\d?[{marks}]\d\d?)$"
    days = (
        days.str.replace(rf"{before}([0-4][0-9]){after}", "${1}20${2}${3}")
        .str.replace(rf"{before}([5-9][0-9]){after}", "${1}19${2}${3}")
        .str.replace(",", "", literal=True)
        .str.replace(r"\bSept\b", "Sep")
    )
    return days.set(~days.str.contains("^[0-9]{4}[^0-9]|[^0-9][0-9]{4}$").fill_null(False), None)


def _in_english(text: pl.Series, locale: Conventions) -> pl.Series:
    """Respell `3. März 2026` and `3 de marzo de 2026` as `3 Mar 2026`."""
    words = text.str.extract(r"(\p{L}{3,})").str.to_lowercase().replace_strict(locale.months, default=None)
    cut = text.str.replace(r"^(\d+)(?:\.|er|º)?[- ]*(?:de )?(\p{L})", "${1} ${2}")
    month = pl.lit(cut).str.replace(r"\p{L}{3,}\.?(?: de)?[- ]*", pl.lit(words).fill_null("") + " ")
    return pl.select(pl.when(words.is_not_null()).then(month).otherwise(text)).to_series()


def narrowed(values: pl.Series) -> pl.Series:
    """Make datetimes dates if none has a time, and durations times of day if all are under a day."""
    if values.dtype == pl.Duration:
        micros = values.dt.total_microseconds()
        in_a_day = micros.is_between(0, 86_400_000_000, closed="left").all()
        return (micros * 1000).cast(pl.Time) if in_a_day else values.cast(pl.Duration("us"))
    if values.dtype != pl.Datetime or getattr(values.dtype, "time_zone", None):
        return values
    days = values.cast(pl.Date)
    return values.cast(_DATETIME) if (days.cast(values.dtype) != values).sum() else days
