"""Excel's NETWORKDAYS and WORKDAY, as native expressions."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import TypeAlias

import polars as pl

Day: TypeAlias = str | pl.Expr | date
Holidays: TypeAlias = Iterable[date | str]


def networkdays(
    start: Day,
    end: Day,
    *,
    holidays: Holidays | None = None,
    count_first_day: bool = False,
    mask: Iterable[bool] | None = None,
) -> pl.Expr:
    """The business days from `start` to `end`, both counted; negative when `end` comes first."""
    week, closed = _week(mask), _holidays(holidays)
    first, last = _day(start, "start"), _day(end, "end")
    span = (last - first).dt.total_days()
    if any(week):
        after = pl.max_horizontal(first, last) + pl.duration(days=1)
        count = pl.business_day_count(pl.min_horizontal(first, last), after, week_mask=week, holidays=closed)
        off = ~first.dt.is_business_day(week_mask=week, holidays=closed)
    else:  # Polars refuses a week with no business day.
        count, off = pl.lit(0), pl.lit(True)
    if count_first_day:
        count += off.cast(pl.Int64)
    sign = 1 - 2 * (span < 0).cast(pl.Int64)  # This is null if either date is null.
    return (sign * count).alias(_name(first))


def workday(
    start: Day,
    days: int | str | pl.Expr,
    *,
    holidays: Holidays | None = None,
    count_first_day: bool = False,
    mask: Iterable[bool] | None = None,
) -> pl.Expr:
    """The date `days` business days after `start`, or before it when negative."""
    week, closed = _week(mask), _holidays(holidays)
    if not any(week):
        raise ValueError("mask has no business day to land on. Set at least one day to True.")
    if isinstance(days, bool) or not isinstance(days, int | str | pl.Expr):
        raise TypeError(f"days must be an integer, a column name or an expression, not {days!r}.")
    first = _day(start, "start")
    steps = (pl.lit(days) if isinstance(days, int) else pl.coalesce(days)).cast(pl.Int32)
    if count_first_day:
        steps -= steps.sign()
    # From a day off, the first step forward is the same as from the business day before it.
    onward = first.dt.add_business_days(steps, week_mask=week, holidays=closed, roll="backward")
    back = first.dt.add_business_days(steps, week_mask=week, holidays=closed, roll="forward")
    result = pl.when(steps > 0).then(onward).otherwise(back)
    if count_first_day:
        result = pl.when(steps == 0).then(first).otherwise(result)
    return result.alias(_name(first))


def _name(day: pl.Expr) -> str:
    return day.meta.output_name(raise_if_undetermined=False) or "literal"


def _day(value: Day | None, argument: str) -> pl.Expr:
    if isinstance(value, datetime):
        value = value.date()
    if value is None or isinstance(value, date):
        return pl.lit(value, pl.Date)
    if not isinstance(value, str | pl.Expr):
        raise TypeError(f"{argument} must be a column name, an expression or a date, not {value!r}.")
    # `coalesce` gives an all-null column a type. `dt.date` takes the local day, and a cast would take UTC's.
    return pl.coalesce(value, pl.lit(None, pl.Date)).dt.date()


def _week(mask: Iterable[bool] | None) -> tuple[bool, ...]:
    week = (True,) * 5 + (False,) * 2 if mask is None else tuple(mask)
    if len(week) != 7:
        raise ValueError(f"mask needs exactly seven values, Monday first, not {len(week)}.")
    if not all(isinstance(day, bool) for day in week):
        raise TypeError(f"mask must hold only True and False, not {week!r}.")
    return week


def _holidays(holidays: Holidays | None) -> list[date]:
    if isinstance(holidays, str | date):
        holidays = [holidays]
    days = set()
    for day in () if holidays is None else holidays:
        if isinstance(day, str):
            try:
                day = datetime.fromisoformat(day.strip())
            except ValueError:
                raise ValueError(f"The holiday {day!r} is not an ISO date such as 2026-12-25.") from None
        if not isinstance(day, date):
            raise TypeError(f"A holiday must be a date, a datetime or an ISO string, not {day!r}.")
        days.add(day.date() if isinstance(day, datetime) else day)
    return sorted(days)
