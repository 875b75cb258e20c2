"""Working days, and the spans of days that people write, such as `2026-03`."""

import calendar
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from itertools import count, islice
from typing import Self

from data_engine.errors import FlowValidationError


@dataclass(frozen=True)
class WorkingDays:
    """Those of a country or region, or else Monday to Friday without the `days_off`."""

    region: str | None = None
    days_off: frozenset[date] = frozenset()

    @classmethod
    def of(cls, holidays: str | Collection[str | date] | None) -> Self:
        # A calendar of the package `holidays` is a mapping that lists only the years it has been asked about.
        if isinstance(holidays, Collection) and not isinstance(holidays, str | Mapping):
            return cls(
                days_off=frozenset(day for one in holidays for day in _days(*span_of(one, "A holiday")))
            )
        try:
            if isinstance(holidays, str):
                _working_days_in(holidays, date.today().year)
            elif holidays is not None:
                raise TypeError(holidays)
        except (NotImplementedError, TypeError, AttributeError):
            raise FlowValidationError(
                'holidays must be the code of a country or region, such as "DE" or "GB-ENG", '
                f"or a list of dates, not {holidays!r}."
            ) from None
        return cls(holidays)

    def __contains__(self, day: date) -> bool:
        if self.region:
            return day in _working_days_in(self.region, day.year)
        return day.weekday() < calendar.SATURDAY and day not in self.days_off

    def shift(self, day: date, by: int) -> date:
        """The working day that is so many after this day, or before it if `by` is negative."""
        step = 1 if by > 0 else -1
        days = (day + timedelta(days=distance) for distance in count(step, step))
        return next(islice((one for one in days if one in self), abs(by) - 1, None))


def span_of(written: object, name: str) -> tuple[date, date]:
    """The first and last day of a year, quarter, month or day."""
    text = str(written.date() if isinstance(written, datetime) else written)
    if found := re.fullmatch(r"((?:19|20)\d\d)(?:-Q([1-4])|-(\d\d)(-\d\d)?)?", text):
        year, quarter, month, day = found.groups()
        first, last = int(month or 1), int(month or 12)
        if quarter:
            first, last = 3 * int(quarter) - 2, 3 * int(quarter)
        with suppress(ValueError):
            if day:
                return date.fromisoformat(text), date.fromisoformat(text)
            return date(int(year), first, 1), date(int(year), last, calendar.monthrange(int(year), last)[1])
    raise FlowValidationError(
        f'{name} must be a date, or text like "2026-03-31", "2026-03", "2026-Q1" or "2026", not {written!r}.'
    )


@cache
def _working_days_in(region: str, year: int) -> frozenset[date]:
    import holidays  # The import is slow, and few flows need it.

    country, _, subdivision = region.partition("-")
    known = holidays.country_holidays(country, subdiv=subdivision or None, years=year)
    return frozenset(filter(known.is_working_day, _days(date(year, 1, 1), date(year, 12, 31))))


def _days(first: date, last: date) -> Iterator[date]:
    return map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))
