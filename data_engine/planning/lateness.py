"""Which of the files that a flow expects are late. It reads no clock and no disk."""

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

MOST_LISTED = 50
SILENCE = 3
"""This many periods in a row with no file at all, or more, are listed as one line."""
_MOST_NEAR_MISSES = 200

Group = tuple[str, ...]


class Arrival(NamedTuple):
    name: str
    fields: Mapping[str, FieldValue]
    arrived: date
    state: str
    """"loaded", or else the file's state."""


class AwaitedFile(NamedTuple):
    """One expected file: a period, and one of the combinations in `each`."""

    period: int
    group: Group


class LateFile(NamedTuple):
    """Shaped like a file's status, so that it is listed among them."""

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
        deliveries: Sequence[Arrival],
        near_misses: Collection[str],
        now: datetime,
    ) -> None:
        """`now` and the days of arrival are by the flow's own clock."""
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
        for delivery in deliveries:
            day = delivery.fields[self._date_field] if self._date_field else delivery.arrived
            assert isinstance(day, date)
            if not (self._date_field and periods.is_between_periods(day, self._every)):
                slot = AwaitedFile(
                    periods.period_of(day, self._every), group_of(delivery.fields, (*expected.each,))
                )
                self._files[slot.period][slot.group].append(delivery)
                self._loaded |= {slot} if delivery.state == "loaded" and slot.group in self._groups else set()

        today = (now - min(self._within, now - datetime.min)).date()
        # The last period that is due is the one before `today`'s, unless that has ended, as on a weekend.
        is_open = not periods.is_between_periods(today, self._every)
        self._last = periods.period_of(today, self._every) - is_open
        self._first = min(self._files, default=self._last + 1)
        self._since = dict.fromkeys(self._groups, self._first)
        # Where names hold no date, no file can ever fill a past period, so the next to load ends the wait.
        for slot in sorted(self._loaded) if not self._date_field else ():
            self._since[slot.group] = slot.period + 1

    @property
    def count(self) -> int:
        due = sum(max(0, self._last + 1 - since) for since in self._since.values())
        return due - sum(self._since[group] <= period <= self._last for period, group in self._loaded)

    def is_late(self, slot: AwaitedFile) -> bool:
        is_due = slot.group in self._since and self._since[slot.group] <= slot.period <= self._last
        return is_due and slot not in self._loaded

    def has_loaded(self, slot: AwaitedFile) -> bool:
        return slot in self._loaded

    def is_on_its_way(self, slot: AwaitedFile) -> bool:
        """Whether the file is there, and has yet to be tried."""
        return any(file.state != "failed" for file in self._candidates(slot))

    def slots(self) -> Iterator[AwaitedFile]:
        """Every late file, the newest first."""
        for period in range(self._last, min(self._since.values()) - 1, -1):
            yield from self._late_in(period)

    def listed(self) -> list[LateFile]:
        """The newest first, and no more than a person would read. The last counts the rest."""
        shown = list(islice(self._entries(), MOST_LISTED))
        rest = self.count - sum(count for _, count in shown)
        more = [LateFile(f"{rest} more", "are late too, and are not listed")] if rest else []
        return [*(late for late, _ in shown), *more]

    def name_of(self, slot: AwaitedFile) -> str:
        values = self._groups[slot.group]
        if self._pattern and self._date_field and self._spells_period:
            day = periods.first_day(slot.period, self._every)
            return self._pattern.fill(values | {self._date_field: day})
        name = self._pattern.fill(values) if self._pattern else "the file"
        return f"{name} for {periods.name_of(slot.period, self._every)}"

    def reason_for(self, slot: AwaitedFile) -> str:
        return f"was due by {self._deadline(slot.period)}{self._hint(slot, self.name_of(slot))}"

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
        """Each with the number of files that it stands for."""
        marks = sorted({period for period in self._files if period <= self._last}, reverse=True)
        for above, period in pairwise([self._last + 1, *marks]):
            silent = range(above - 1, period, -1)
            count = len(silent) * len(list(self._late_in(period + 1)))
            if len(silent) >= SILENCE and count == len(silent) * len(self._groups):
                yield self._silence(silent[-1], silent[0]), count
                silent = range(0)
            for one in (*(silent if count else ()), period):
                yield from (
                    (LateFile(self.name_of(slot), self.reason_for(slot)), 1) for slot in self._late_in(one)
                )

    def _silence(self, first: int, last: int) -> LateFile:
        span = " to ".join(periods.name_of(period, self._every) for period in (first, last))
        reason = f"no file has come for these {last + 1 - first} {self._every}s"
        return LateFile(f"every file for {span}", reason + _naming(self._near_misses[-3:]))

    def _deadline(self, period: int) -> str:
        moment = datetime.combine(periods.day_after(period, self._every), time()) + self._within
        if moment.time() == time():
            return f"the end of {moment.date() - timedelta(days=1)}"
        return moment.isoformat(" ", "minutes")

    def _candidates(self, slot: AwaitedFile) -> list[Arrival]:
        among = [slot.period] if self._date_field else [one for one in self._files if one >= slot.period]
        return [file for period in among for file in self._files.get(period, {}).get(slot.group, ())]

    def _hint(self, slot: AwaitedFile, name: str) -> str:
        if there := self._candidates(slot):
            how = "failed" if there[-1].state == "failed" else "has not loaded yet"
            return f"; {there[-1].name} is there, but {how}"
        in_period = self._files.get(slot.period, {})
        if strangers := [in_period[group][0].name for group in in_period if group not in self._groups]:
            closest = difflib.get_close_matches(name, strangers[:_MOST_NEAR_MISSES], n=1, cutoff=0)
            unexpected = f"; {closest[0]} came, which each= does not list"
        else:
            unexpected = ""
        near = [miss for miss in self._near_misses if not self._is_anothers(miss, slot.group)]
        return _naming(difflib.get_close_matches(name, near, n=3, cutoff=0)) + unexpected

    def _is_anothers(self, name: str, group: Group) -> bool:
        """Whether a name spells out some other combination, and not this one."""
        text = comparable(name)
        named = [one for one in self._groups if all(value in text for value in one)]
        return bool(named) and group not in named and not any(value.isdigit() for value in group)


def _naming(near_misses: Sequence[str]) -> str:
    if not near_misses:
        return ""
    return f"; ignored, for only almost matching the pattern: {', '.join(near_misses)}"
