"""The periods of `expect_files`, as consecutive whole numbers. With "weekday", each day has one."""

from datetime import date

from data_engine.model.expected_files import Every

_MONTHS = {"month": 1, "quarter": 3}


def period_of(day: date, every: Every) -> int:
    if every in _MONTHS:
        return (day.year * 12 + day.month - 1) // _MONTHS[every]
    return (day.toordinal() - 1) // 7 if every == "week" else day.toordinal()


def first_day(period: int, every: Every) -> date:
    if every in _MONTHS:
        year, month = divmod(period * _MONTHS[every], 12)
        return date(year, month + 1, 1)
    return date.fromordinal(period * 7 + 1 if every == "week" else period)


def day_after(period: int, every: Every) -> date:
    return first_day(period + 1, every)


def name_of(period: int, every: Every) -> str:
    day = first_day(period, every).isoformat()
    names = {"quarter": f"{day[:4]}-Q{period % 4 + 1}", "month": day[:7], "week": f"the week of {day}"}
    return names.get(every, day)
