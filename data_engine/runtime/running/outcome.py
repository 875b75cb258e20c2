"""What a run or a tick reports of each unit. Dagster's events are made from this."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.context.debug import DebugArtifact
from data_engine.context.flow_context import FlowContext
from data_engine.errors import FlowExecutionError
from data_engine.model.facts import File, Told
from data_engine.planning.facts import Facts
from data_engine.planning.status import Status
from data_engine.storage.names import short_hash

WITH_ROWS = ("done", "outdated", "archived", "orphaned")
_UNDER_WAY = ("pending", "settling", "running")


@dataclass(frozen=True)
class FrameSummary:
    """The size and the columns of one output's frame."""

    rows: int
    schema: pl.Schema
    where: str = ""
    """The file's path or the database, with no secret."""


@dataclass
class StepsReport:
    """What the steps of one attempt did, for the run's log and the events' metadata."""

    seconds: list[tuple[str, float]] = field(default_factory=list)
    written: dict[str, FrameSummary] = field(default_factory=dict)
    last_frame: FrameSummary | None = None
    paths: dict[str, Path] = field(default_factory=dict)
    """By label, where each `write_parquet` goes. Steps are told only once the files are there."""
    checks: dict[int, str | None] = field(default_factory=dict)
    """By step number: what was wrong, or `None` for a pass."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The upstream files whose rows were missing from what was loaded."""
    counts: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    """Lines for the run's log that need no attention, such as that a total added up and was left out."""
    metadata: dict[str, Any] = field(default_factory=dict)
    artifacts: list[DebugArtifact] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    """What has become of one unit."""

    key: str
    state: str
    """One of the plan's states, or `gone` for a key that the ledger no longer has."""
    reason: str
    file: File | None
    told: Told | None = None
    """What Dagster was last told of this key."""
    report: StepsReport | None = None
    """`None` when no step ran."""
    error: FlowExecutionError | None = None
    context: FlowContext | None = None

    @property
    def telling(self) -> Told | None:
        """What Dagster knows once it has been told of this."""
        if self.file is None or self.state in _UNDER_WAY:
            return self.told if self.file else None
        state = "done" if self.state == "outdated" else self.state
        reason = short_hash(self.reason) if state == "failed" else ""
        return Told(self.file.id, state, self.file.counted, reason)

    @property
    def is_news(self) -> bool:
        return self.report is not None or self.telling != self.told

    @property
    def has_new_rows(self) -> bool:
        """Whether the unit's outputs were written, moved or put back since Dagster last heard of it."""
        if not (self.file and self.file.counted and self.state in WITH_ROWS):
            return False
        is_known = self.told and self.told.state in WITH_ROWS and self.told.counted == self.file.counted
        return bool(self.report) or not is_known


def outcome_of(key: str, statuses: Mapping[str, Status], facts: Facts, told: Mapping[str, Told]) -> Outcome:
    if (status := statuses.get(key)) and (key in facts.files or key in facts.listed):
        return Outcome(key, status.state, status.reason, facts.files.get(key), told.get(key))
    earlier = told.get(key)
    renamed = earlier and next((one.key for one in facts.files.values() if one.id == earlier.file), None)
    reason = f"renamed to {renamed}" if renamed else "gone; its outputs were removed"
    return Outcome(key, "gone", reason, None, earlier)


def news_in(
    keys: Iterable[str], statuses: Mapping[str, Status], facts: Facts, told: Mapping[str, Told]
) -> Iterator[Outcome]:
    """The outcomes of those keys that have come to rest since Dagster last heard of them."""
    for key in keys:
        status = statuses.get(key)
        is_under_way = status and (status.state in _UNDER_WAY or status.action in ("sync", "remove", "note"))
        if is_under_way or key in facts.doubts:
            continue
        if (outcome := outcome_of(key, statuses, facts, told)).is_news:
            yield outcome
