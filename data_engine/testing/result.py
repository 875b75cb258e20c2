"""What `run_flow` gives."""

from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class FlowResult:
    """Everything is in memory, because the scratch folder is deleted when `run_flow` returns."""

    outputs: dict[str, pl.DataFrame]
    """Each output as `load` would give it, by its name. An unnamed one has the flow's name."""
    rejects: pl.DataFrame
    states: dict[str, str]
    """What became of each file: "done", "superseded" or "ignored"."""
    mirror: dict[str, bytes]
    """Every file that was written to the mirror, by its path there."""
