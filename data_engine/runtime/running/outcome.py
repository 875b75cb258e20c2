"""What a run reports of each unit. Dagster's events are made from this."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from data_engine.context.debug import DebugArtifact
from data_engine.context.flow_context import FlowContext
from data_engine.errors import FlowExecutionError
from data_engine.model.records import Record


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
    """What became of one unit in a run."""

    record: Record
    report: StepsReport | None = None
    """`None` when no step ran."""
    error: FlowExecutionError | None = None
    context: FlowContext | None = None
    is_news: bool = True
    """False when Dagster has nothing to learn from `record`."""
