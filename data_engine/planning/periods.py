"""The periods of `expect_files`, as consecutive whole numbers."""

from datetime import date

from data_engine.model.expected_files import Every


def period_of(day: date, every: Every) -> int:
    """With "weekday", a weekend has the number of the Friday before it."""
    week, weekday = divmod(day.toordinal() - 1, 7)
    return {
        "day": day.toordinal(),
        "weekday": week * 5 + min(weekday, 4),
        "week": week,
        "month": day.year * 12 + day.month - 1,
    }[every]


def is_between_periods(day: date, every: Every) -> bool:
    return every == "weekday" and day.weekday() > 4


def first_day(period: int, every: Every) -> date:
    if every == "month":
        return date(period // 12, period % 12 + 1, 1)
    ordinals = {"day": period, "weekday": period // 5 * 7 + period % 5 + 1, "week": period * 7 + 1}
    return date.fromordinal(ordinals[every])


def day_after(period: int, every: Every) -> date:
    if every == "weekday":
        return date.fromordinal(first_day(period, every).toordinal() + 1)
    return first_day(period + 1, every)


def name_of(period: int, every: Every) -> str:
    day = first_day(period, every).isoformat()
    return {"month": day[:7], "week": f"the week of {day}"}.get(every, day)
