"""The arguments of `watch`: when a flow runs, and on which files."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from data_engine.errors import FlowValidationError
from data_engine.model import arguments
from data_engine.model.arguments import require
from data_engine.model.mail import MAIL_FIELDS
from data_engine.model.pattern import FilePattern

Mode = Literal["manual", "poll", "schedule", "upstream"]
RunAs = Literal["individual", "batch"]
OnDelete = Literal["set_aside", "remove", "keep"]
OnCodeChange = Literal["rerun", "keep"]

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@dataclass(frozen=True, kw_only=True)
class Trigger:
    mode: Mode = "manual"
    run_as: RunAs = "individual"
    max_parallel: int = 1
    source: str | None = field(default=None, repr=False)
    interval: str | None = None
    times: tuple[tuple[int, int], ...] = ()
    extensions: tuple[str, ...] | None = None
    settle: float = 0
    on_delete: OnDelete | None = None
    """`None` means "set_aside", except in a flow that has already kept a deleted file's outputs."""
    on_code_change: OnCodeChange | None = None
    skip_unchanged: bool = False
    timezone: str | None = None
    pattern: FilePattern | None = None
    latest_by: tuple[str, ...] | None = None
    senders: tuple[str, ...] = ()
    archive: str | None = field(default=None, repr=False)
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        mode = arguments.choice(self.mode, "mode", get_args(Mode))
        arguments.choice(self.run_as, "run_as", get_args(RunAs))
        arguments.choice(self.on_delete, "on_delete", (None, *get_args(OnDelete)))
        arguments.choice(self.on_code_change, "on_code_change", (None, *get_args(OnCodeChange)))
        arguments.count(self.max_parallel, "max_parallel")
        arguments.flag(self.skip_unchanged, "skip_unchanged")
        require(
            type(self.settle) in (int, float) and 0 <= self.settle < math.inf,
            f"settle must be a number of seconds from 0 up, not {self.settle!r}.",
        )
        timed = self.interval is not None
        if timed:
            seconds(self.interval)
        if mode == "schedule":
            require(timed != bool(self.times), 'mode="schedule" needs exactly one of interval and time.')
        else:
            require(
                not (self.times or self.skip_unchanged or self.timezone),
                'time, timezone and skip_unchanged are for mode="schedule".',
            )
        require(mode != "poll" or (self.source and timed), 'mode="poll" needs source and interval.')
        require(mode != "manual" or not (timed or self.settle), 'mode="manual" takes no interval or settle.')
        require(
            self.source or (self.pattern, self.latest_by, self.archive) == (None, None, None),
            "pattern, latest_by and archive need a source.",
        )
        for name in self.latest_by or ():
            if not (self.senders and name in MAIL_FIELDS):
                self.require_field(name, "latest_by")
        if self.senders:
            self._check_for_mail()
        if self.timezone is not None:
            try:
                ZoneInfo(arguments.text(self.timezone, "timezone"))
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise FlowValidationError(
                    f'timezone must be an IANA name such as "Europe/Berlin", not {self.timezone!r}.'
                ) from None

    def _check_for_mail(self) -> None:
        require(
            self.latest_by is not None,
            "A mailbox needs latest_by, since a second export.csv may be a correction or the next day's. "
            '("sender", "name") replaces the first, and ("sender", "name", "received") keeps each.',
        )
        require(
            not self.archive and self.on_delete in (None, "keep"),
            "A mailbox takes no archive or on_delete. It is only read, and deleting a mail deletes no rows.",
        )
        for name in set(MAIL_FIELDS) & set(self.pattern.fields if self.pattern else ()):
            raise FlowValidationError(f"Every mail has the field {name!r}. Give the pattern's another name.")

    def require_field(self, name: str, argument: str) -> None:
        fields = self.pattern.fields if self.pattern else ()
        require(
            name in fields,
            f"{argument} names {name!r}, which is not a field of the pattern. "
            f'Write it into the pattern, as in pattern="Sales_{{{name}}}.xlsx"'
            + (f", or use one of: {', '.join(fields)}." if fields else "."),
        )

    @property
    def starts_itself(self) -> bool:
        """Whether a change is enough to start work, with no clock or person."""
        return self.mode in ("poll", "upstream")

    @property
    def only_when_due(self) -> bool:
        """Whether the flow's automatic runs pass over the files that are up to date."""
        return self.starts_itself or self.skip_unchanged

    @property
    def zone(self) -> ZoneInfo | None:
        """The flow's time zone. `None` stands for this machine's, as it does in `datetime`."""
        return ZoneInfo(self.timezone) if self.timezone else None

    def wall_clock(self, at: float) -> datetime:
        """What a clock in the flow's time zone shows at a time."""
        return datetime.fromtimestamp(max(at, 0), self.zone).replace(tzinfo=None)

    def describe(self) -> str:
        clock = ", ".join(f"{hour:02}:{minute:02}" for hour, minute in self.times)
        return {
            "manual": "when launched",
            "poll": f"when its source changes, checked every {self.interval}",
            "schedule": f"daily at {clock}" if clock else f"every {self.interval}",
            "upstream": "when something it loads changes",
        }[self.mode] + (", unless nothing has changed" if self.skip_unchanged else "")


def seconds(interval: object, name: str = "interval") -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms|[smhdw])", arguments.text(interval, name).lower())
    if not match or not float(match[1]):
        raise FlowValidationError(
            f'{name} must be a positive number with ms, s, m, h, d or w, such as "5s", not {interval!r}.'
        )
    return float(match[1]) * _SECONDS[match[2]]


def clock_times(time: str | Collection[str]) -> tuple[tuple[int, int], ...]:
    times = set()
    for written in arguments.texts(time, "time"):
        match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", written)
        if not match:
            raise FlowValidationError(f'time must be "HH:MM" on the 24-hour clock, not {written!r}.')
        times.add((int(match[1]), int(match[2])))
    require(times, "time must name at least one time of day.")
    return tuple(sorted(times))
