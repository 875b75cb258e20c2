"""Which of a flow's sinks an attempt runs, and when. A sink runs once for each version of a file."""

from dataclasses import replace
from typing import Any, NamedTuple

from data_engine.model.facts import Version
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Sink


class LateSink(NamedTuple):
    """A sink that waits until the outputs are visible, with the values that it had in its place."""

    step: Sink
    current: Any
    objects: dict[str, Any]


class Sinks:
    def __init__(self, flow: FlowSpec, version: Version) -> None:
        self.steps = [step for step in flow.steps if isinstance(step, Sink)]
        self._flow, self._all = flow, (1 << len(self.steps)) - 1
        self.done = self._all if version.sinks == "done" else version.sinks_done
        """The sinks that have run for this version, as bits."""
        self._undoable = 0
        """Those of them that have written something which a later step's failure would undo."""
        self.were_skipped = bool(self.steps and self.done)
        self.ran_own_sql = version.sinks_wrote
        self.late: list[LateSink] = []
        self.is_running = False

    def has_run(self, step: Sink) -> bool:
        return bool(self.done & self._bit(step))

    def mark_done(self, step: Sink, *, has_written: bool) -> None:
        self.done |= self._bit(step)
        self._undoable |= self._bit(step) if has_written else 0

    def is_late(self, place: int) -> bool:
        """Whether a step in this place comes after the flow's last write."""
        steps = self._flow.steps
        return place > max(map(steps.index, self._flow.writes.values()), default=len(steps))

    def noted_in(self, version: Version, *, may_be_undone: bool = False) -> Version:
        """The version, with how far its sinks have come."""
        if not self.steps:
            return version
        done = self.done & ~self._undoable if may_be_undone else self.done
        state: Any = "done" if done & self._all == self._all else "owed"
        return replace(version, sinks=state, sinks_done=done, sinks_wrote=self.ran_own_sql)

    def _bit(self, step: Sink) -> int:
        return next(1 << number for number, one in enumerate(self.steps) if one is step)
