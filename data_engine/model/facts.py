"""The facts that the ledger holds about each file. No state is stored: `planning/` derives it from these.

The names of the fields are the ledger's columns and the keys of stored JSON, so renaming one is a new format.
"""

import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

FORMAT = 3
WARNING = "warning: "
"""What a success's note starts with if a person should look at it."""


def new_id() -> str:
    return secrets.token_hex(8)


def now_as_sequence() -> int:
    """Sequence numbers follow the clock, in microseconds."""
    return time.time_ns() // 1000


class Column(NamedTuple):
    name: str
    type: str
    """The Polars type. A column that holds no value has the type `Null`."""
    trait: str = ""
    """`large` if a float would round its numbers. For text, the type that all of it can be read as."""


RESPELT = "respelt"
"""The `type` of a cast that only renames its column. The `trait` is then the new name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """The rows that one attempt made for one output."""

    output: str = ""
    origin: str = ""
    """The step that made these rows, as in `FlowSpec.origins`. A renamed or added output finds them by it."""
    content: str
    """A digest of the rows."""
    stored: str = ""
    """Its name in the store. It is empty until rows that only a destination has have been fetched."""
    rows: int = 0
    columns: tuple[Column, ...] = ()
    path: str = ""
    """If a step wrote these rows as a Parquet file by hand, that file."""
    table: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    """For `replace_rows_by_file`, `table` is the stored `Output`, and `match` the column and value that mark
    the rows. For a finished workbook, `table` has only the `ending` of its name, and `match` is empty."""
    by_sink: bool = False
    is_carried: bool = False
    """An earlier attempt gave these rows, and they stay although the latest did not."""

    @property
    def is_declared(self) -> bool:
        """Whether these are a declared output's rows. Those of `write_excel` list its workbooks."""
        return not (self.path or self.match or self.table)

    @property
    def ending(self) -> str:
        """If this is a finished workbook, how its name ends, as in `_North.xlsx`."""
        return self.table[0] if self.table and not self.match else ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Version:
    """One content of a file."""

    id: str = field(default_factory=new_id)
    digest: str = ""
    """It is empty if the file has never been read."""
    size: int = 0
    time: float = 0
    """Its place among other files: the modified time at which its bytes were first seen."""
    seen_at: float = 0
    original: str = ""
    """The name of its bytes in the store, if they are kept."""
    sinks: Literal["", "owed", "started", "done"] = ""
    sinks_done: int = 0
    """A bit for each of the flow's sinks that has run for this version. The first sink has the lowest."""
    sinks_wrote: bool = False
    """A sink has changed a database with SQL of its own, so running the steps again leaves that stale."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Success:
    """An attempt whose steps succeeded, with what it saw and what it made."""

    id: str = field(default_factory=new_id)
    at: float
    key: str
    version: str = ""
    digest: str = ""
    size: int = 0
    time: float = 0
    """These five are the file's key when the steps ran, and its `Version`'s id, digest, size and time."""
    sinks_done: int = 0
    """`Version.sinks_done` when an edit replaced this version, or -1 for all. Undoing the edit needs it."""
    code: str = ""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """The manual inputs, which a run for the sinks that are owed must have too."""
    uses: Mapping[str, str] = field(default_factory=dict)
    """The configs, lookups and loaded outputs that the steps used, each with a digest."""
    members: Mapping[str, str] = field(default_factory=dict)
    """In a batch, the digest of each of its files."""
    results: tuple[Result, ...] = ()
    made_by: tuple[str, ...] = ()
    """If the file is itself an output, the flows that it came through."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The files, however far upstream, whose rows were missing from what the steps loaded."""
    notes: tuple[str, ...] = ()
    """What `status` says of the reading, such as that rows were left out."""
    own_sql: bool = False
    """A step changed a database with SQL of its own, which running it again could double."""
    stale: str = ""
    """Why something that the file's sinks wrote is older than these results."""
    is_whole: bool = True
    """False if some of this was lost, and was pieced together from the destinations."""

    @property
    def has_warnings(self) -> bool:
        return any(note.startswith(WARNING) for note in self.notes)


Stage = Literal[
    "launch",  # A run was to work on the file, and ended before it had.
    "read",  # The file could not be opened, or waits under the name of a kept one.
    "steps",
    "sinks",
    "sync",  # A destination refused the file's result, or the removal of its rows.
    "tidy",  # Its hand-written outputs could not be deleted.
    "archive",
]

SetbackKind = Literal[
    "data",  # The file is not tried again until something that it depends on changes.
    "error",  # The file is tried again a few times.
    "crash",  # The process died. The file is tried again a few times, and then hourly.
    "busy",  # Another program has a file open. The file is tried again until that ends.
    "changing",  # The file changed while it was being read, and is read again at once.
    "rival",  # Loading the file would replace the kept rows of another with its name.
    "forced",  # At the stage `launch`: the file is to run even if it is up to date.
    "begun",  # At the stage `launch`: its steps were cut short, and are to run again.
    "due",  # At the stage `launch`: the file is to run only if it is due.
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Setback:
    """The latest thing that went wrong at one stage of a file's way."""

    stage: Stage
    kind: SetbackKind
    reason: str
    at: float
    tries: int = 1
    subject: str = ""
    """The revision that could not be read, or the id of the success that was refused."""
    code: str = ""
    uses: Mapping[str, str] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """The manual inputs, so that a retry gets the same."""
    rejects: str = ""
    """The name in the store of all that is wrong with the file's data."""


class HandFile(NamedTuple):
    """A file that a step wrote in the mirror."""

    path: str
    """As `stored_path` spells it."""
    kind: Literal["own", "shared", "unannounced"]
    """An unannounced file is a shared one whose path the step built by hand."""
    key: str
    """The name that the source file had then."""
    is_current: bool = True
    """False once an attempt has succeeded without writing it."""
    by_sink: bool = False


FINDINGS = (
    "hold",  # Its change would alter closed rows.
    "copy",  # It has had the bytes of another file, and that one's name with a mark such as " - Copy".
    "cells",  # A digest of what its bytes hold, by which an edit is told from saving it again.
)
"""The kinds of decision that a run notes itself. A file has at most one of each."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    """Something that a person said about a file or a flow."""

    id: str = field(default_factory=new_id)
    kind: str
    """The command that was run, such as `restore` for a file or `close` for a flow.

    No person decides the `shape` of a flow's code, or the `FINDINGS` about a file.
    """
    subject: Mapping[str, Any] = field(default_factory=dict)
    by: str = ""
    at: float
    note: str = ""

    def as_text(self) -> str:
        """Such as `rejected by ops on 2026-04-05 09:30 UTC (wrong month)`."""
        when = datetime.fromtimestamp(self.at, UTC).strftime("%Y-%m-%d %H:%M UTC")
        done = "forgotten" if self.kind == "forget" else f"{self.kind.removesuffix('e')}ed"
        by = f" by {self.by}" if self.by else ""
        note = f" ({self.note})" if self.note else ""
        return f"{done}{by} on {when}{note}"


@dataclass(frozen=True, slots=True, kw_only=True)
class File:
    """One file through all its edits and renames. A batch has one too, whose key is `WHOLE`."""

    id: str = field(default_factory=new_id)
    key: str
    source: str = ""
    revision: str = ""
    modified: float = 0
    """These two are as the listing gave them when the file was last read."""
    version: Version = field(default_factory=Version)
    successes: tuple[Success, ...] = ()
    """Those that are kept, the latest last."""
    counted: str = ""
    """The id of the success whose rows the outputs were last given."""
    setbacks: tuple[Setback, ...] = ()
    written: tuple[HandFile, ...] = ()
    decisions: tuple[Decision, ...] = ()
    gone_at: float = 0
    on_delete: str = ""
    """When the file was found to be gone, and what the flow then said that this means."""
    inbox_name: str = ""
    """In a flow with an archive, the file's name in the inbox until it has been moved."""
    archived: bool = False
    journal: str = ""
    """The journal's entry for its latest hand-written outputs. Recovery keeps that entry's changes."""
    sequence: int = 0
    """When these facts last changed, in the flow's sequence."""

    @property
    def latest(self) -> Success | None:
        return self.successes[-1] if self.successes else None

    @property
    def shown(self) -> Success | None:
        return self.success(self.counted)

    @property
    def changed_at(self) -> float:
        """When something last happened to the file."""
        events: tuple[Success | Setback | Decision, ...] = (*self.successes, *self.setbacks, *self.decisions)
        return max((self.gone_at, self.version.seen_at, *(one.at for one in events)))

    def was_tried_since(self, time: float, *, apart_from: Stage | None = None) -> bool:
        setbacks = (one for one in self.setbacks if one.stage != apart_from and one.kind != "changing")
        return any(one.at >= time for one in self.successes) or any(one.at >= time for one in setbacks)

    def success(self, success_id: str) -> Success | None:
        return next((one for one in self.successes if one.id == success_id), None)

    def setback(self, stage: Stage) -> Setback | None:
        return next((one for one in self.setbacks if one.stage == stage), None) if self.setbacks else None

    def was_decided(self, kind: str) -> bool:
        """Whether a person has decided this since the file went."""
        return bool(self.gone_at) and any(
            one.kind == kind and one.at >= self.gone_at for one in self.decisions
        )

    def finding(self, kind: str) -> Mapping[str, Any]:
        """The subject of the file's finding of this kind, or nothing."""
        return next((one.subject for one in self.decisions if one.kind == kind), {})

    def with_finding(self, kind: str, subject: Mapping[str, Any], note: str = "") -> Self:
        found = Decision(kind=kind, subject=subject, at=time.time(), note=note)
        return replace(self, decisions=(*(one for one in self.decisions if one.kind != kind), found))

    def with_setback(self, setback: Setback) -> Self:
        return replace(self, setbacks=(*self.without(setback.stage).setbacks, setback))

    def without(self, *stages: Stage) -> Self:
        """The file with no setback at these stages."""
        left = tuple(one for one in self.setbacks if one.stage not in stages)
        return self if len(left) == len(self.setbacks) else replace(self, setbacks=left)

    def with_success(self, success: Success) -> Self:
        """The file with a success added, or put in the place of the one with its id."""
        if self.success(success.id) is None:
            return replace(self, successes=(*self.successes, success))
        return replace(
            self, successes=tuple(success if one.id == success.id else one for one in self.successes)
        )

    def stored_names(self) -> Iterator[str]:
        """What the store must keep for this file."""
        results = (result.stored for success in self.successes for result in success.results)
        return filter(None, (self.version.original, *results, *(one.rejects for one in self.setbacks)))


class Told(NamedTuple):
    """What Dagster has last been told of a file."""

    file: str
    state: str
    counted: str
    reason: str = ""
