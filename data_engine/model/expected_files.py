"""`expect_files`: which files should arrive, and by when."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, get_args

from data_engine.model import arguments
from data_engine.model.arguments import require
from data_engine.model.calendars import WorkingDays, span_of
from data_engine.model.pattern import FieldValue, FilePattern, comparable
from data_engine.model.trigger import Trigger, seconds

Every = Literal["day", "weekday", "week", "month", "quarter"]
Day = str | date
Each = Mapping[str, Collection[str | int] | Mapping[Any, Mapping[str, Day]]]
MOST_COMBINATIONS = 10_000
_LONGEST = {"month": 31, "quarter": 92}
"""The most days in each period that a file's name may give instead of a day."""
_DAY = timedelta(days=1)
_EXAMPLE = 'as in each={"branch": ["North", "South"]}'


class Term(NamedTuple):
    """The first and the last day for which files are expected, where those are given."""

    since: date | None = None
    until: date | None = None

    @classmethod
    def of(cls, since: Day | None = None, until: Day | None = None) -> Self:
        first = None if since is None else span_of(since, "since")[0]
        last = None if until is None else span_of(until, "until")[1]
        require(not (first and last and last < first), f"until ({until}) is before since ({since}).")
        return cls(first, last)


@dataclass(frozen=True)
class ExpectedFiles:
    every: Every
    within: str
    each: Mapping[str, Mapping[str | int, Term]]
    """For each field, its values, with their own `since` and `until`."""
    working_days: WorkingDays
    term: Term

    @classmethod
    def of(
        cls,
        every: Every,
        within: str,
        each: Each | None,
        holidays: str | Collection[Day] | None = None,
        since: Day | None = None,
        until: Day | None = None,
    ) -> Self:
        arguments.choice(every, "every", get_args(Every))
        if in_working_days := str(within).endswith("wd"):
            require(
                re.fullmatch(r"[1-9]\d{0,2}wd", within),
                f'within must be 1 to 999 working days, as in "3wd", not {within!r}.',
            )
        else:
            require(
                seconds(within, "within") < seconds("1000d") or every != "weekday",
                f"within must be under 1,000 working days, not {within!r}.",
            )
        require(
            holidays is None or in_working_days or every == "weekday",
            'holidays change nothing here. Say every="weekday", or count working days, as in within="3wd".',
        )
        require(isinstance(each, Mapping | None), f"each must map fields to their values, {_EXAMPLE}.")
        listed = {name: _values_of(name, values) for name, values in (each or {}).items()}
        count = math.prod(map(len, listed.values()))
        require(count <= MOST_COMBINATIONS, f"each makes {count:,} combinations. The most is 10,000.")
        return cls(every, within, listed, WorkingDays.of(holidays), Term.of(since, until))

    def term_of(self, values: Mapping[str, str | int]) -> Term:
        """For one combination: the days that all its values' own terms cover, or else the flow's."""
        own = [self.each[name][value] for name, value in values.items()]
        return Term(
            max((one.since for one in own if one.since), default=self.term.since),
            min((one.until for one in own if one.until), default=self.term.until),
        )

    def deadline(self, day_after: date) -> datetime:
        """When a period's files become late. `day_after` is the first day of the next period."""
        if not self._working_time:
            return datetime.combine(day_after, time()) + timedelta(seconds=seconds(self.within))
        days, on_the_last = self._working_time
        last = self.working_days.shift(day_after - _DAY, days)
        return datetime.combine(last, time()) + on_the_last

    @cached_property
    def _working_time(self) -> tuple[int, timedelta] | None:
        """If only working days count: the one on which time is up, counted from 1, and its time of day."""
        if self.within.endswith("wd"):
            return int(self.within[:-2]), _DAY
        if self.every != "weekday":
            return None
        whole_days, rest = divmod(timedelta(seconds=seconds(self.within)), _DAY)
        return (whole_days + 1, rest) if rest or not whole_days else (whole_days, _DAY)

    def cutoff(self, now: datetime) -> date:
        """The periods that ended before this day are past their deadline."""
        if self._working_time:
            days, on_the_last = self._working_time
            return self.working_days.shift((now - on_the_last).date() + _DAY, -days)
        return (now - min(timedelta(seconds=seconds(self.within)), now - datetime.min)).date()

    def check_against(self, trigger: Trigger) -> None:
        """Raise unless the pattern has the fields in `each`, and a date that is exact enough for `every`."""
        require(trigger.source, "expect_files() needs a source in watch().")
        formats = trigger.pattern.formats if trigger.pattern else {}
        for name, values in self.each.items():
            trigger.require_field(name, "each")
            require("%" not in formats[name], f"each names {name!r}, a date. Leave it out: every= covers it.")
            is_number = formats[name] == "d"
            require(
                all(isinstance(value, int) == is_number for value in values),
                f"each must give {name!r} {'numbers' if is_number else 'texts'}, as the pattern has it.",
            )
        if trigger.pattern and (dated := trigger.pattern.date_field):
            unit = self.every if self.every in _LONGEST else "day"
            require(
                trigger.pattern.days_in(dated) <= _LONGEST.get(unit, 1),
                f"every={self.every!r} needs names that give the {unit}, "
                f"and {{{dated}:{formats[dated]}}} does not. Change every, or the field's format.",
            )

    def is_spelled_by(self, pattern: FilePattern) -> bool:
        """Whether all the files of a period have one date in their names."""
        if not (dated := pattern.date_field) or "%H" in pattern.formats[dated] or self.every == "week":
            return False
        return pattern.days_in(dated) == _LONGEST.get(self.every, 1)

    def as_listed(self, fields: Mapping[str, FieldValue]) -> dict[str, FieldValue]:
        """A file's fields as `each` spells them, so that NORTH and North do not get a total each."""
        return {
            name: self._spellings[name].get(comparable(value), value) if name in self.each else value
            for name, value in fields.items()
        }

    @cached_property
    def _spellings(self) -> dict[str, dict[str, str | int]]:
        return {name: {comparable(value): value for value in values} for name, values in self.each.items()}

    def describe(self) -> str:
        each = f" for each {' and '.join(self.each)}" if self.each else ""
        term = "".join(f", {name} {day}" for name, day in self.term._asdict().items() if day)
        return f"a file{each} every {self.every}, within {self.within} of its end{term}"


def _values_of(name: str, values: Any) -> dict[str | int, Term]:
    is_list = isinstance(values, Collection) and not isinstance(values, str)
    require(
        is_list and len(values) and all(type(value) in (str, int) for value in values),
        f"each must give {name!r} a list of texts or whole numbers, {_EXAMPLE}.",
    )
    terms = values if isinstance(values, Mapping) else {value: {} for value in values}
    for value, term in terms.items():
        require(
            isinstance(term, Mapping) and set(term) <= set(Term._fields),
            f'each must give {value!r} its since and until, as in {{"since": "2026-03"}}, or {{}} for none.',
        )
    return {value: Term.of(**terms[value]) for value in {comparable(one): one for one in terms}.values()}
