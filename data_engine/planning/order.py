"""Which of two files is the later, for `latest_by` and for tables with a `key`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date

from data_engine.model.facts import File, Success
from data_engine.model.pattern import FieldValue, comparable
from data_engine.model.receipts import as_valid_text
from data_engine.model.spec import FlowSpec


def rank(flow: FlowSpec, key: str, time: float) -> str:
    """A text that sorts by the number and date fields, then by the version's time, then by the name."""
    return " ".join([*_numbers_in(flow, key), f"{max(time, 0):018.6f}", as_people_count(key)])


def ordered_by_time(flow: FlowSpec, keys: Iterable[str]) -> list[str]:
    """Those that replace or are replaced by another whose name has the same numbers and dates."""
    alike = defaultdict(list)
    for key in keys:
        alike[resend_group(flow, key), *_numbers_in(flow, key)].append(key)
    return sorted(key for some in alike.values() if len(some) > 1 for key in some)


def as_people_count(key: str) -> str:
    """A text by which `X (2).csv` sorts after `X.csv`, and `v10` after `v9`."""
    stem, suffix = posixpath.splitext(key.casefold())
    padded = re.sub(r"[0-9]+", lambda number: number[0].zfill(20), stem)
    return as_valid_text(f"{padded}\t{suffix}\t{key}")


def time_of(file: File, success: Success) -> float:
    """The time of the version that a success was made from."""
    return file.version.time if success.version == file.version.id else success.time


def group_of(fields: Mapping[str, FieldValue], names: tuple[str, ...]) -> tuple[str, ...]:
    """What files must agree on, ignoring case, for one to replace the other."""
    return tuple(comparable(fields[name]) for name in names)


def resend_group(flow: FlowSpec, key: str) -> object:
    """Files that replace each other have the same value. Without `latest_by`, each has its own."""
    latest_by = flow.trigger.latest_by
    fields = None if latest_by is None or not key else flow.fields_of(key)
    return key if latest_by is None or fields is None else group_of(fields, latest_by)


def _numbers_in(flow: FlowSpec, key: str) -> list[str]:
    return [
        value.isoformat() if isinstance(value, date) else f"{value:020}"
        for value in (flow.fields_of(key) or {}).values()
        if not isinstance(value, str)
    ]
