"""What a plan says of each file: a state, a reason, and perhaps something for a run to do."""

from typing import Literal, NamedTuple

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
    "held",
    "rejected",
]
"""docs/concepts.md defines these. To add one, list it here and there, and return it from a rule that
`plan.py` applies. A state is never stored: each look works it out again."""

Action = Literal[
    "make",  # Read the file, and run the steps unless it then turns out to be up to date.
    "sync",  # Bring the outputs up to date with what counts. No step runs.
    "remove",  # Record that the file is gone, and sync.
    "copy",  # Keep the file's original in the store. No step runs.
    "archive",  # Move the file from the inbox to the archive.
    "note",  # Record that the file is gone. That changes no output, so it needs no run.
]

Cause = Literal[
    "change",  # In a manual or scheduled flow, this waits for the flow's next run.
    "resume",  # A run began this, and did not finish.
    "retry",  # This has failed, and its time has come again.
]


class Status(NamedTuple):
    key: str
    state: UnitState
    reason: str
    action: Action | None = None
    cause: Cause = "change"
    replaces: tuple[str, ...] = ()
    """The files that stop counting if this one's steps succeed."""
    needs_sweep: bool = False
    """The run must look at the whole folder, because what becomes of this file depends on other files."""

    @property
    def needs_run(self) -> bool:
        return self.action not in (None, "note")
