"""How a country writes dates and numbers, from Babel's copy of the Unicode locale data."""

import re
from functools import cache
from typing import NamedTuple

_ENGLISH = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class Conventions(NamedTuple):
    decimal_comma: bool
    date_format: str
    """The short form of a date, such as `%d/%m/%Y`."""
    months: dict[str, str]
    """The English for each spelling of a month, which is in lower case and has no full stop."""


@cache
def conventions_of(name: str) -> Conventions:
    from babel import Locale, UnknownLocaleError, numbers  # Only a flow that names a locale pays for this.

    try:
        locale = Locale.parse(name.replace("-", "_"))
    except UnknownLocaleError as error:
        raise ValueError(name) from error
    short = locale.date_formats["short"].pattern
    months = {
        spelling.lower().rstrip(".").removeprefix("de "): _ENGLISH[number - 1]
        for context in ("format", "stand-alone")
        for width in ("abbreviated", "wide")
        for number, spelling in locale.months[context][width].items()
    }
    # Excel cuts a month to three letters. That counts where it leaves no doubt.
    cut = {(spelling[:3], month) for spelling, month in months.items()}
    months = {start: month for start, month in cut if sum(start == other for other, _ in cut) == 1} | months
    order = ({"d": "%d", "M": "%m", "y": "%Y"}[part] for part in dict.fromkeys(re.findall("[dMy]", short)))
    date_format = next((mark for mark in ".-" if mark in short), "/").join(order)
    return Conventions(numbers.get_decimal_symbol(locale) == ",", date_format, months)
