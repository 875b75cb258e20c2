"""`expect_files`: which of the expected files are late, and what to say of each."""

import difflib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from itertools import groupby, islice, product
from typing import NamedTuple

from data_engine.model.expected_files import ExpectedFiles
from data_engine.model.pattern import FieldValue, FilePattern, comparable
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
    """The expected files that are overdue."""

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
        self._expected, self._every, self._pattern = expected, expected.every, pattern
        self._date_field = pattern.date_field if pattern else None
        self._near_misses = sorted(near_misses)[-_MOST_NEAR_MISSES:]
        self.groups = {
            tuple(map(comparable, values)): dict(zip(expected.each, values, strict=True))
            for values in product(*expected.each.values())
        }
        self._files: dict[int, dict[Group, list[Arrival]]] = defaultdict(lambda: defaultdict(list))
        self._loaded: set[AwaitedFile] = set()
        for arrival in arrivals:
            day = arrival.fields[self._date_field] if self._date_field else arrival.arrived
            assert isinstance(day, date)
            awaited = AwaitedFile(self._period_of(day), group_of(arrival.fields, (*expected.each,)))
            if self._expects(awaited.period) or not self._date_field:
                self._files[awaited.period][awaited.group].append(arrival)
                if arrival.state == "loaded" and awaited.group in self.groups:
                    self._loaded.add(awaited)

        first_open = self._period_of(expected.cutoff(now))
        first_with_files = min(self._files, default=first_open)
        self._spans: dict[Group, range] = {}
        """For each group, the periods whose deadline has passed."""
        for group, values in self.groups.items():
            since, until = expected.term_of(values)
            stop = min(first_open, self._period_of(until) + 1) if until else first_open
            self._spans[group] = range(self._period_of(since) if since else first_with_files, stop)
        # Where names hold no date, no file can ever fill a past period, so the next to load ends the wait.
        for period, group in self._loaded if not self._date_field else ():
            self._spans[group] = range(max(period + 1, self._spans[group].start), self._spans[group].stop)
        spans = [span for span in self._spans.values() if span] or [range(0)]
        covered = range(min(span.start for span in spans), max(span.stop for span in spans))
        self.due = list(filter(self._expects, covered))
        """The periods in which a file can be late, the oldest first."""

    @property
    def count(self) -> int:
        return self._count_due(self.due) - sum(map(self._is_due, self._loaded))

    def is_late(self, awaited: AwaitedFile) -> bool:
        return self._is_due(awaited) and awaited not in self._loaded

    def has_loaded(self, awaited: AwaitedFile) -> bool:
        return awaited in self._loaded

    def is_on_its_way(self, awaited: AwaitedFile) -> bool:
        """Whether the file is there, and has yet to be tried."""
        return any(file.state not in ("failed", "rejected") for file in self._candidates(awaited))

    def overdue(self) -> Iterator[AwaitedFile]:
        """Every late file, the newest first."""
        for period in reversed(self.due):
            yield from self._late_in(period)

    def listed(self) -> list[LateFile]:
        """The newest lines, up to `MOST_LATE_FILES_LISTED`, and then one that counts the rest."""
        shown = list(islice(self._entries(), MOST_LATE_FILES_LISTED))
        rest = self.count - sum(count for _, count in shown)
        more = [LateFile(f"{rest} more", "are late too, and are not listed")] if rest else []
        return [*(late for late, _ in shown), *more]

    def name_of(self, awaited: AwaitedFile) -> str:
        values: dict[str, FieldValue] = dict(self.groups[awaited.group])
        if self._pattern and self._date_field and self._expected.is_spelled_by(self._pattern):
            day = periods.first_day(awaited.period, self._every)
            return self._pattern.fill(values | {self._date_field: day})
        name = self._pattern.fill(values) if self._pattern else "the file"
        return f"{name} for {periods.name_of(awaited.period, self._every)}"

    def reason_for(self, awaited: AwaitedFile) -> str:
        return f"was due by {self.deadline_of(awaited.period)}{self._hint(awaited, self.name_of(awaited))}"

    def _period_of(self, day: date) -> int:
        return periods.period_of(day, self._every)

    def _expects(self, period: int) -> bool:
        return self._every != "weekday" or periods.first_day(period, "day") in self._expected.working_days

    def _is_due(self, awaited: AwaitedFile) -> bool:
        return awaited.period in self._spans.get(awaited.group, ()) and self._expects(awaited.period)

    def _count_due(self, among: Sequence[int]) -> int:
        """How many files were due in these periods, which are in order."""
        spans = filter(None, self._spans.values())
        return sum(bisect_left(among, span.stop) - bisect_left(among, span.start) for span in spans)

    def _late_in(self, period: int) -> Iterator[AwaitedFile]:
        return filter(self.is_late, (AwaitedFile(period, group) for group in self.groups))

    def _entries(self) -> Iterator[tuple[LateFile, int]]:
        """The lines to list, the newest first, each with the number of late files that it stands for."""
        for has_files, newest_first in groupby(reversed(self.due), self._files.__contains__):
            run = sorted(newest_first)
            count = self._count_due(run)
            # With no date in the names, a later file may have ended the wait for some of them.
            is_silent = not has_files and (self._date_field or count == len(run) * len(self.groups))
            if count and is_silent and len(run) >= SHORTEST_SILENCE:
                yield self._silence(run), count
                continue
            for one in reversed(run) if count else ():
                yield from (
                    (LateFile(self.name_of(awaited), self.reason_for(awaited)), 1)
                    for awaited in self._late_in(one)
                )

    def _silence(self, run: Sequence[int]) -> LateFile:
        span = " to ".join(periods.name_of(period, self._every) for period in (run[0], run[-1]))
        reason = f"no file has come for these {len(run)} {self._every}s"
        return LateFile(f"every file for {span}", reason + _about_near_misses(self._near_misses[-3:]))

    def deadline_of(self, period: int) -> str:
        moment = self._expected.deadline(periods.day_after(period, self._every))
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
            how = {"failed": "failed", "rejected": "was rejected"}.get(there[-1].state, "has not loaded yet")
            return f"; {there[-1].name} is there, but {how}"
        in_period = self._files.get(awaited.period, {})
        if unlisted := [in_period[group][0].name for group in in_period if group not in self.groups]:
            closest = difflib.get_close_matches(name, unlisted[:_MOST_NEAR_MISSES], n=1, cutoff=0)
            unexpected = f"; {closest[0]} came, which each= does not list"
        else:
            unexpected = ""
        near = [miss for miss in self._near_misses if not self._is_of_another_group(miss, awaited.group)]
        return _about_near_misses(difflib.get_close_matches(name, near, n=3, cutoff=0)) + unexpected

    def _is_of_another_group(self, name: str, group: Group) -> bool:
        """Whether a file's name holds the values of another group, and not those of this one."""
        text = comparable(name)
        named = [one for one in self.groups if all(value in text for value in one)]
        return bool(named) and group not in named and not any(value.isdigit() for value in group)


def _about_near_misses(near_misses: Sequence[str]) -> str:
    if not near_misses:
        return ""
    return f"; these names almost match the pattern, and are ignored: {', '.join(near_misses)}"
