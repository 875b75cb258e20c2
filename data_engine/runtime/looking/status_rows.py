"""A look as the rows that `status` gives."""

from collections.abc import Iterator
from typing import NamedTuple

from data_engine.planning.doubts import unreadable_message
from data_engine.runtime.looking.look import Look


class StatusRow(NamedTuple):
    file: str | None
    """`None` stands for all of the flow's files."""
    state: str
    reason: str


def file_rows(look: Look) -> Iterator[StatusRow]:
    """One row for each unit, each late file, and each folder that could not be listed."""
    for key, status in sorted(look.statuses.items()):
        yield StatusRow(look.flow.places.file_name(key), status.state, status.reason)
    yield from (StatusRow(key, one.state, one.reason) for key, one in sorted(look.batch_files.items()))
    yield from (StatusRow(late.key, late.state, late.reason) for late in look.late)
    reasons = {status.reason for status in look.statuses.values()}
    unreadable = (unreadable_message(*entry) for entry in look.listing.unreadable.items())
    for problem in (look.listing.unreachable, *unreadable):
        if problem and problem not in reasons:
            yield StatusRow(None, "pending", problem)
