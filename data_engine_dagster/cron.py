"""A flow's schedule as cron lines, and the time zone that they are read in."""

import os
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import tzlocal

from data_engine.errors import FlowValidationError
from data_engine.model.trigger import Trigger, seconds


def cron_lines(trigger: Trigger) -> list[str]:
    """Empty for an interval that does not divide the hour or the day, since cron would leave a short gap."""
    if trigger.times:
        return [f"{minute} {hour} * * *" for hour, minute in trigger.times]
    minutes = seconds(trigger.interval) / 60
    if minutes < 60 and minutes.is_integer() and 60 % minutes == 0:
        return [f"*/{minutes:.0f} * * * *"]
    if minutes < 1440 and minutes % 60 == 0 and 1440 % minutes == 0:
        return [f"0 */{minutes / 60:.0f} * * *"]
    return {1440.0: ["0 0 * * *"], 10080.0: ["0 0 * * 1"]}.get(minutes, [])


def time_zone(trigger: Trigger) -> str:
    """The flow's own time zone, or else the machine's. A schedule that names no hour needs neither."""
    lines = cron_lines(trigger) if trigger.mode == "schedule" else []
    if trigger.timezone or all(line.split()[1] == "*" for line in lines):
        return trigger.timezone or "UTC"
    # TZ is read here, because tzlocal ignores a value that it cannot name. It would then give the machine's
    # zone, which is the one that TZ was set to override.
    variable = os.environ.get("TZ", "").removeprefix(":")
    try:
        name = variable if variable and not variable.startswith("/") else tzlocal.get_localzone_name()
        return ZoneInfo(name or "").key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        what = f"TZ is {variable!r}, which is not an IANA name" if variable else "this machine names none"
        raise FlowValidationError(
            f'The schedule needs a time zone, and {what}. Give watch() one, as in timezone="Asia/Tokyo", '
            "or set TZ to such a name."
        ) from None
