"""Joining two changes to one file, as when a run saves a success while another run's sync counts the last."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from operator import attrgetter
from typing import Any

from data_engine.model.facts import File
from data_engine.model.facts_json import field_names

_IDENTITIES = {"successes": "id", "decisions": "id", "setbacks": "stage", "written": "path"}


def merged(base: File, mine: File, theirs: File) -> File:
    """`theirs`, with each difference between `base` and `mine`."""
    if theirs is base:
        return mine
    changes = {}
    for name in field_names(File):
        was, now = getattr(base, name), getattr(mine, name)
        if now != was and name in _IDENTITIES:
            changes[name] = _merged_items(was, now, getattr(theirs, name), attrgetter(_IDENTITIES[name]))
        elif now != was:
            changes[name] = now
    return replace(theirs, **changes)


def _merged_items(was: Any, now: Any, theirs: Any, identity: Callable[[Any], Hashable]) -> Any:
    dropped = set(map(identity, was)) - set(map(identity, now))
    items = {identity(one): one for one in theirs if identity(one) not in dropped}
    return tuple((items | {identity(one): one for one in now if one not in was}).values())
