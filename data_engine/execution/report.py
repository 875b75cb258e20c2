"""What a unit has to tell."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.authoring.context import FlowContext
from data_engine.authoring.debug import Artifact
from data_engine.errors import FlowExecutionError
from data_engine.tracking.records import Record


@dataclass(frozen=True)
class Written:
    """One output's frame, without its rows."""

    rows: int
    schema: pl.Schema
    path: Path | None = None


@dataclass
class Report:
    seconds: list[tuple[str, float]] = field(default_factory=list)
    written: dict[str, Written] = field(default_factory=dict)
    checks: dict[int, str | None] = field(default_factory=dict)
    """By step number: what was wrong, or `None` for a pass."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Upstream files that had failed when their flow was loaded."""
    counts: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    artifacts: list[Artifact] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    record: Record
    report: Report | None = None
    """`None` when no step ran."""
    error: FlowExecutionError | None = None
    context: FlowContext | None = None
    displaced: tuple[Record, ...] = ()
    """The last records of orphans whose outputs this unit took over."""
    is_news: bool = True
    """False when the ledger has nothing to learn from `record`."""
