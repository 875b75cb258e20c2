"""The periods of `expect_files`, as consecutive whole numbers. With "weekday", each day has one."""

from datetime import date
from typing import Literal

from data_engine.model.expected_files import Every

Unit = Every | Literal["year"]
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def period_of(day: date, every: Unit) -> int:
    if every in _MONTHS:
        return (day.year * 12 + day.month - 1) // _MONTHS[every]
    return (day.toordinal() - 1) // 7 if every == "week" else day.toordinal()


def first_day(period: int, every: Unit) -> date:
    if every in _MONTHS:
        year, month = divmod(period * _MONTHS[every], 12)
        return date(year, month + 1, 1)
    return date.fromordinal(period * 7 + 1 if every == "week" else period)


def day_after(period: int, every: Unit) -> date:
    return first_day(period + 1, every)


def name_of(period: int, every: Unit) -> str:
    day = first_day(period, every).isoformat()
    names = {
        "year": day[:4],
        "quarter": f"{day[:4]}-Q{period % 4 + 1}",
        "month": day[:7],
        "week": f"the week of {day}",
    }
    return names.get(every, day)
