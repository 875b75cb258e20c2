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
        self._places = [place for place, step in enumerate(flow.steps) if isinstance(step, Sink)]
        self._last_write = max(map(flow.steps.index, flow.writes.values()), default=len(flow.steps))
        self.done = len(self._places) if version.sinks == "done" else version.sinks_done
        """How many of the sinks have run for this version."""
        self.were_skipped = bool(self._places and self.done)
        self.ran_own_sql = version.sinks_wrote
        self.late: list[LateSink] = []
        self.is_running = False

    def has_run(self, place: int) -> bool:
        return self._places.index(place) < self.done

    def is_late(self, place: int) -> bool:
        return place > self._last_write

    def noted_in(self, version: Version, *, started: bool = False) -> Version:
        """The version, with how far its sinks have come."""
        if not self._places:
            return version
        state: Any = "done" if self.done >= len(self._places) else "started" if started else "owed"
        return replace(version, sinks=state, sinks_done=self.done, sinks_wrote=self.ran_own_sql)
