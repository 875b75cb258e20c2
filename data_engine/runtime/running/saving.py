"""Putting what attempts have made in the store and the ledger, many attempts at a time."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from data_engine.ledger.rows import Edit
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.atomic import flush

if TYPE_CHECKING:
    from data_engine.runtime.running.attempt import Attempt
    from data_engine.runtime.running.unit import Finished

SHORTEST_GAP, MOST_LOCKED_PATHS = 0.25, 50
"""Hand-written outputs stay locked until they are saved, and a crash undoes them. So they wait only if the
last save was fewer seconds ago than this, and only so many of them, since each lock is an open file."""


class Saver:
    """Takes a run's finished units from all its threads, and gives them back once they are saved."""

    def __init__(self, opened: OpenFlow) -> None:
        self._opened, self._saving, self._saved_at = opened, threading.Lock(), 0.0
        self._unsaved: deque[Finished] = deque()
        self._saved: deque[Finished] = deque()
        self._locked_paths: list[int] = []
        """For each unsaved unit that has written by hand, the number of its paths."""

    def add(self, finished: Finished) -> None:
        self._unsaved.append(finished)
        if finished.attempt and finished.attempt.mirror:
            self._locked_paths.append(finished.attempt.mirror.locked_count)

    def unlock(self) -> None:
        """Save now if any unit that has written by hand is waiting, or is being saved just now."""
        if self._locked_paths or self._saving.locked():
            self.save()

    def unlock_if_due(self) -> None:
        is_late = self._locked_paths and time.monotonic() > self._saved_at + SHORTEST_GAP
        if is_late or sum(self._locked_paths) >= MOST_LOCKED_PATHS:
            self.save()

    def save(self) -> None:
        with self._saving:
            self._locked_paths, self._saved_at = [], time.monotonic()
            units = taken_from(self._unsaved)
            edits = [edit for one in units for edit in one.edits]
            commit(self._opened, [one.attempt for one in units if one.attempt], edits)
            for one in units:
                if one.attempt and not (one.error or one.goes_again):
                    is_whole = one.attempt.run.steps is None and bool(one.attempt.flow.version)
                    with suppress(OSError):  # A cache that cannot be written is made again next time.
                        one.attempt.cache.commit(drop_unused=is_whole)
            self._saved.extend(units)

    def take_saved(self) -> list[Finished]:
        return taken_from(self._saved)


def commit(opened: OpenFlow, attempts: Sequence[Attempt], edits: Sequence[Edit]) -> None:
    """Make the attempts' files and results last, then the edits, and only then drop what could undo them."""
    mirrors = [one.mirror for one in attempts if one.mirror]
    try:
        flush({path for one in mirrors for path in one.to_flush()})
        objects = {name: content for one in attempts for name, content in one.made.take_objects().items()}
        saved = {file.id: file for file in opened.save(edits, objects=objects)}
        for mirror in mirrors:
            mirror.keep()
    except BaseException:
        for mirror in mirrors:
            mirror.keep_if_recorded()
        raise
    if mirrors:
        flush([opened.journal.folder])  # An entry that came back after a power cut would be undone.
    for attempt in (one for one in attempts if one.file.id in saved):
        attempt.base = attempt.file = saved[attempt.file.id]


def taken_from(units: deque[Finished]) -> list[Finished]:
    """Empty a queue to which other threads may be adding."""
    return [units.popleft() for _ in range(len(units))]
