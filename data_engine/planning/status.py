"""What a plan says of each unit: a state, a reason, and perhaps something for a run to do."""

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
"""docs/concepts.md defines these. To add one, list it here and there, and return it from a rule that
`plan.py` applies. A state is never stored: each look works it out again."""

Action = Literal[
    "run",  # Run the steps, because something has changed.
    "resume",  # Run the steps, because the last attempt was interrupted.
    "retry",  # Run the steps, because the last attempt failed.
    "remove",  # Take away the outputs that the status lists in `removals`.
    "reuse",  # Give the file outputs that exist already, under its old name or set aside. No step runs.
    "archive",  # Move the file from the inbox to the archive.
    "note",  # Store the record in `noted`. This is the only action that needs no run.
]

RUNS_STEPS = ("run", "resume", "retry")

RemovalKind = Literal[
    "move",  # The file was renamed.
    "set_aside",  # The file was deleted, and a copy of its outputs is kept for `restore`.
    "remove",  # The file was deleted, and no copy is kept.
    "supersede",  # A later file replaces it.
    "withdraw",  # The file has failed, and an earlier one counts in place of its last good outputs.
]


class Removal(NamedTuple):
    """A unit whose outputs are to be taken away, and why."""

    key: str
    kind: RemovalKind
    successor: str = ""
    """The file's new name, or the file that counts in its place."""


class Status(NamedTuple):
    key: str
    state: UnitState
    reason: str
    action: Action | None = None
    removals: tuple[Removal, ...] = ()
    """The units whose outputs are taken away in the same commit as this action."""
    noted: Record | None = None
    """The record to store, if the action is `note`."""
    needs_sweep: bool = False
    """The run must look at the whole folder, because what becomes of this file depends on other files."""
    may_be_renamed: bool = False
    """Only the file's digest can tell whether it was renamed, so the run must read it and plan again."""

    @property
    def needs_run(self) -> bool:
        return self.action not in (None, "note")
