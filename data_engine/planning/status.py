"""What a plan says of each unit."""

from typing import Literal, NamedTuple

from data_engine.model.records import Record

UnitState = Literal[
    "done",
    "pending",
    "settling",
    "running",
    "failed",
    "outdated",
    "orphaned",
    "removed",
    "superseded",
    "archived",
]

Action = Literal["run", "resume", "retry", "remove", "carry", "archive", "note"]
"""The first three run the steps: for a change, after an interruption, and after a failure. `remove` takes
outputs away. `carry` gives a file outputs that exist already, with no step. `archive` moves the file. `note`
changes only the record, and needs no run."""

RUNS_STEPS = ("run", "resume", "retry")

RemovalKind = Literal["move", "set_aside", "remove", "supersede", "withdraw"]
"""`withdraw` takes the last good outputs of a failed file, because an earlier file now counts in its
place."""


class Removal(NamedTuple):
    """A unit whose outputs are to go, and how."""

    key: str
    kind: RemovalKind
    successor: str = ""


class Status(NamedTuple):
    key: str
    state: UnitState
    reason: str
    action: Action | None = None
    removals: tuple[Removal, ...] = ()
    """The units whose outputs go in the same commit."""
    noted: Record | None = None
    """For `note`, the record to store."""
    needs_sweep: bool = False
    """Its run must look at the whole folder, for what becomes of this file depends on others."""
    may_be_renamed: bool = False
    """The run must read the file first, and plan again."""

    @property
    def needs_run(self) -> bool:
        return self.action not in (None, "note")
