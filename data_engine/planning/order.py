"""Which of two files is the later, for `latest_by` and for tables with a `key`."""

import re
from collections.abc import Mapping
from datetime import date

from data_engine.model.files import FileVersion
from data_engine.model.pattern import FieldValue, comparable

COPY_NUMBER = re.compile(r"~(\d+)(?=(\.[^./]*)?$)")
"""The number that an archived file is given if its name is taken, as in `export~2.csv`."""


def rank(file: FileVersion, fields: Mapping[str, FieldValue]) -> str:
    """A text that sorts by the number and date fields, then by the modified time, then by the name."""
    parts = [
        value.isoformat() if isinstance(value, date) else f"{value:020}"
        for value in fields.values()
        if not isinstance(value, str)
    ]
    name = COPY_NUMBER.sub(lambda copy: f"~{copy[1]:0>9}", file.key)  # So that ~10 sorts after ~9.
    return " ".join([*parts, f"{max(file.modified, 0):018.6f}", name])


def group_of(fields: Mapping[str, FieldValue], names: tuple[str, ...]) -> tuple[str, ...]:
    """What files must agree on, ignoring case, for one to replace the other."""
    return tuple(comparable(fields[name]) for name in names)
