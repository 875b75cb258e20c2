"""`expect_files`: which of the expected files are late, and what to say of each."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from itertools import islice, pairwise, product
from typing import NamedTuple

from data_engine.model.expected_files import ExpectedFiles
from data_engine.model.pattern import FieldValue, FilePattern, comparable
from data_engine.model.trigger import seconds
from data_engine.planning import periods
from data_engine.planning.order import group_of

MOST_LATE_FILES_LISTED = 50
SHORTEST_SILENCE = 3
"""This many periods in a row with no file at all, or more, are listed as one line."""
_MOST_NEAR_MISSES = 200

Group = tuple[str, ...]
"""One combination of the values in `each`."""


class Arrival(NamedTuple):
    """A file that has come, whether or not it has loaded."""

    name: str
    fields: Mapping[str, FieldValue]
    arrived: date
    state: str
    """The file's state, or "loaded" if it counts as delivered."""


class AwaitedFile(NamedTuple):
    """One expected file: a period, and one of the combinations in `each`."""

    period: int
    group: Group


class LateFile(NamedTuple):
    """One line about late files. It has the fields of a `Status`, so that it can be listed among them."""

    key: str
    reason: str
    state: str = "late"


class Lateness:
    """The expected files that are overdue.

    Periods with no file are counted and not visited, so a very old first file costs no more than a new one.
    """

    def __init__(
        self,
        expected: ExpectedFiles,
        pattern: FilePattern | None,
        arrivals: Sequence[Arrival],
        near_misses: Collection[str],
        now: datetime,
    ) -> None:
        """`now` and the days of arrival are in the flow's time zone.

        `near_misses` are the names of ignored files that almost match the pattern.
        """
        self._every, self._pattern = expected.every, pattern
        self._date_field = pattern.date_field if pattern else None
        self._within = timedelta(seconds=seconds(expected.within))
        self._near_misses = sorted(near_misses)[-_MOST_NEAR_MISSES:]
        self._groups: dict[Group, dict[str, FieldValue]] = {
            tuple(map(comparable, values)): dict(zip(expected.each, values, strict=True))
            for values in product(*expected.each.values())
        }
        self._files: dict[int, dict[Group, list[Arrival]]] = defaultdict(lambda: defaultdict(list))
        self._loaded: set[AwaitedFile] = set()
        for arrival in arrivals:
            day = arrival.fields[self._date_field] if self._date_field else arrival.arrived
            assert isinstance(day, date)
            if not (self._date_field and periods.is_between_periods(day, self._every)):
                awaited = AwaitedFile(
                    periods.period_of(day, self._every), group_of(arrival.fields, (*expected.each,))
                )
                self._files[awaited.period][awaited.group].append(arrival)
                if arrival.state == "loaded" and awaited.group in self._groups:
                    self._loaded.add(awaited)

        cutoff = (now - min(self._within, now - datetime.min)).date()
        # A period is due once it has ended. A weekend has the number of its Friday, which has ended.
        is_open = not periods.is_between_periods(cutoff, self._every)
        self._last_due = periods.period_of(cutoff, self._every) - is_open
        self._first_due = dict.fromkeys(self._groups, min(self._files, default=self._last_due + 1))
        # Where names hold no date, no file can ever fill a past period, so the next to load ends the wait.
        for awaited in sorted(self._loaded) if not self._date_field else ():
            self._first_due[awaited.group] = awaited.period + 1

    @property
    def count(self) -> int:
        due = sum(max(0, self._last_due + 1 - first) for first in self._first_due.values())
        return due - sum(self._first_due[group] <= period <= self._last_due for period, group in self._loaded)

    def is_late(self, awaited: AwaitedFile) -> bool:
        first = self._first_due.get(awaited.group)
        return first is not None and first <= awaited.period <= self._last_due and awaited not in self._loaded

    def has_loaded(self, awaited: AwaitedFile) -> bool:
        return awaited in self._loaded

    def is_on_its_way(self, awaited: AwaitedFile) -> bool:
        """Whether the file is there, and has yet to be tried."""
        return any(file.state != "failed" for file in self._candidates(awaited))

    def overdue(self) -> Iterator[AwaitedFile]:
        """Every late file, the newest first."""
        for period in range(self._last_due, min(self._first_due.values()) - 1, -1):
            yield from self._late_in(period)

    def listed(self) -> list[LateFile]:
        """The newest lines, up to `MOST_LATE_FILES_LISTED`, and then one that counts the rest."""
        shown = list(islice(self._entries(), MOST_LATE_FILES_LISTED))
        rest = self.count - sum(count for _, count in shown)
        more = [LateFile(f"{rest} more", "are late too, and are not listed")] if rest else []
        return [*(late for late, _ in shown), *more]

    def name_of(self, awaited: AwaitedFile) -> str:
        values = self._groups[awaited.group]
        if self._pattern and self._date_field and self._spells_period:
            day = periods.first_day(awaited.period, self._every)
            return self._pattern.fill(values | {self._date_field: day})
        name = self._pattern.fill(values) if self._pattern else "the file"
        return f"{name} for {periods.name_of(awaited.period, self._every)}"

    def reason_for(self, awaited: AwaitedFile) -> str:
        return f"was due by {self._deadline(awaited.period)}{self._hint(awaited, self.name_of(awaited))}"

    @property
    def _spells_period(self) -> bool:
        """Whether all the files of a period have one date in their names."""
        assert self._pattern and self._date_field
        is_of_days = self._pattern.days_in(self._date_field) == 1
        has_time = "%H" in self._pattern.formats[self._date_field]
        return not has_time and self._every in (("day", "weekday") if is_of_days else ("month",))

    def _late_in(self, period: int) -> Iterator[AwaitedFile]:
        return filter(self.is_late, (AwaitedFile(period, group) for group in self._groups))

    def _entries(self) -> Iterator[tuple[LateFile, int]]:
        """The lines to list, the newest first, each with the number of late files that it stands for."""
        with_files = sorted({period for period in self._files if period <= self._last_due}, reverse=True)
        for above, period in pairwise([self._last_due + 1, *with_files]):
            silent = range(above - 1, period, -1)
            count = len(silent) * len(list(self._late_in(period + 1)))
            if len(silent) >= SHORTEST_SILENCE and count == len(silent) * len(self._groups):
                yield self._silence(silent[-1], silent[0]), count
                silent = range(0)
            for one in (*(silent if count else ()), period):
                yield from (
                    (LateFile(self.name_of(awaited), self.reason_for(awaited)), 1)
                    for awaited in self._late_in(one)
                )

    def _silence(self, first: int, last: int) -> LateFile:
        span = " to ".join(periods.name_of(period, self._every) for period in (first, last))
        reason = f"no file has come for these {last + 1 - first} {self._every}s"
        return LateFile(f"every file for {span}", reason + _about_near_misses(self._near_misses[-3:]))

    def _deadline(self, period: int) -> str:
        moment = datetime.combine(periods.day_after(period, self._every), time()) + self._within
        if moment.time() == time():
            return f"the end of {moment.date() - timedelta(days=1)}"
        return moment.isoformat(" ", "minutes")

    def _candidates(self, awaited: AwaitedFile) -> list[Arrival]:
        among = (
            [awaited.period] if self._date_field else [one for one in self._files if one >= awaited.period]
        )
        return [file for period in among for file in self._files.get(period, {}).get(awaited.group, ())]

    def _hint(self, awaited: AwaitedFile, name: str) -> str:
        """Names a file that may have been meant as the awaited one."""
        if there := self._candidates(awaited):
            how = "failed" if there[-1].state == "failed" else "has not loaded yet"
            return f"; {there[-1].name} is there, but {how}"
        in_period = self._files.get(awaited.period, {})
        if unlisted := [in_period[group][0].name for group in in_period if group not in self._groups]:
            closest = difflib.get_close_matches(name, unlisted[:_MOST_NEAR_MISSES], n=1, cutoff=0)
            unexpected = f"; {closest[0]} came, which each= does not list"
        else:
            unexpected = ""
        near = [miss for miss in self._near_misses if not self._is_of_another_group(miss, awaited.group)]
        return _about_near_misses(difflib.get_close_matches(name, near, n=3, cutoff=0)) + unexpected

    def _is_of_another_group(self, name: str, group: Group) -> bool:
        """Whether a file's name holds the values of another group, and not those of this one."""
        text = comparable(name)
        named = [one for one in self._groups if all(value in text for value in one)]
        return bool(named) and group not in named and not any(value.isdigit() for value in group)


def _about_near_misses(near_misses: Sequence[str]) -> str:
    if not near_misses:
        return ""
    return f"; these names almost match the pattern, and are ignored: {', '.join(near_misses)}"
