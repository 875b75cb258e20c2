"""Records: all that the ledger knows of one unit.

The names of the fields are the keys of the stored JSON, so renaming one is a new format.
"""

import json
import posixpath
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Self

from data_engine.model.address import is_url
from data_engine.model.files import FileVersion
from data_engine.model.receipts import Location, Receipt

FORMAT = 2

RecordOutcome = Literal[
    "done",
    "failed",
    "interrupted",  # The attempt did not finish, and is to be made again.
    "held",  # The file was renamed and took its outputs along, but its steps may not be repeated.
    "superseded",
    "removed",  # The file is gone, and has outputs that are set aside or left over.
    "gone",  # The file is gone, and has no outputs. Saving this outcome deletes the unit's record.
]

FailureKind = Literal[
    "",
    "data",  # The file is not tried again until something that it depends on changes.
    "error",  # A step raised. The file is tried again a few times.
    "crash",  # The process died. The file is tried again a few times, and then hourly.
    "busy",  # Another program has a file open. The file is tried again until that ends.
]


class BatchMember(NamedTuple):
    """One file of a batch."""

    revision: str
    digest: str
    size: int
    modified: float


class Claim(NamedTuple):
    """Something that a unit wrote and another could want: a file's path, or rows with one `file_hash`."""

    item: str
    is_file: bool
    is_exclusive: bool
    """False for an output that the unit no longer gives, which another unit may take over."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    key: str
    outcome: RecordOutcome
    at: float
    """When the outcome came about. It is 0 in a record that was rebuilt from receipts alone."""
    reason: str = ""

    # What the latest attempt saw.
    source: str = ""
    revision: str = ""
    digest: str = ""
    size: int = 0
    modified: float = 0
    members: Mapping[str, BatchMember] = field(default_factory=dict)
    failed_members: Mapping[str, str] = field(default_factory=dict)
    """In a batch with `latest_by`, the error of each file that was passed over for an earlier one."""
    version: str = ""
    uses: Mapping[str, str] = field(default_factory=dict)
    """The configs, lookups and loaded outputs that the steps used, each with a digest."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """The manual inputs of an attempt that did not succeed, so that its retry gets the same."""
    made_by: tuple[str, ...] = ()
    """If the file is itself an output, the flows that it came through."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The files, however far upstream, whose rows were missing from what the steps loaded."""

    # What exists because of this unit. A failure keeps what the last success left.
    written_at: float = 0
    """When the unit last succeeded, or 0 if it never has."""
    outputs: tuple[Receipt, ...] = ()
    leftovers: tuple[Receipt, ...] = ()
    """Outputs that the flow no longer declares, and rows that `replace_rows_by_file` no longer gives."""
    set_aside: tuple[Receipt, ...] = ()
    mirror: str = ""
    """The folder that the names of the hand-written outputs are relative to."""
    own_files: tuple[str, ...] = ()
    """The hand-written files that belong to this unit alone."""
    shared_files: tuple[str, ...] = ()
    """The hand-written files that other units may write too."""
    unannounced_files: tuple[str, ...] = ()
    """The shared files whose paths a step built by hand, without asking `context.mirror`."""
    stale_files: tuple[str, ...] = ()
    """The own files that the unit no longer gives, as `stored_path` spells them."""
    own_frame: Receipt | None = None
    """The hand-written Parquet file that `load` reads."""
    unrepeatable: Literal["", "sql", "sink"] = ""
    """What the steps did that running them again could double."""
    touches_tables: bool = False
    """A step opened a database after a declared write, and may have changed the rows on purpose."""
    cleared: tuple[str, ...] = ()
    """The declared outputs that a later step deleted, as one drops a staging table."""

    # Why the unit is not simply done.
    failure: FailureKind = ""
    attempts: int = 0
    unstable_attempts: int = 0
    """How many attempts in a row found that an input had changed under them."""
    renamed_from: str = ""
    kept: Literal["", "by_policy", "restored", "unseen"] = ""
    """Why a deleted file's outputs stay. Release 0.1 kept them all, so a record imported from it is `unseen`
    until a look finds out whether its file is still there."""
    rival: str = ""
    """The revision of a different file that waits under this orphan's name."""
    doubted: bool = False
    """The file vanished together with most others, and nobody has confirmed that yet."""
    wiped: bool = False
    """The flow's asset was wiped in Dagster after this attempt."""
    stuck: str = ""
    stuck_at: float = 0
    """Why, and when, removing or moving the unit's outputs or file last failed."""
    unread: str = ""
    unread_at: float = 0
    """Why a new revision has not been read, and when reading it failed, if it did. The rest of the record
    is left as it was, because the file may only have been touched, and running it again could do harm."""
    misfit: str = ""
    """Why `load` leaves this file's output out, although its steps succeeded."""
    inbox_name: str = ""
    """In a flow with an archive, the file's name in the inbox until it has been moved."""
    archived: bool = False

    @property
    def has_outputs(self) -> bool:
        return bool(self.outputs or self.own_files or self.own_frame)

    @property
    def is_orphan(self) -> bool:
        return self.kept in ("by_policy", "restored")

    def seeing(self, file: FileVersion, digest: str) -> Self:
        """This record, brought up to a version of its file that has now been read."""
        return replace(
            self, revision=file.revision, digest=digest, size=file.size, modified=file.modified, unread=""
        )

    def claims(self) -> Iterator[Claim]:
        is_current = self.outcome not in ("removed", "held")
        for name in self.own_files:
            yield Claim(stored_path(self.mirror, name), True, is_current)
        for path in self.stale_files:
            yield Claim(path, True, False)
        for receipts, is_exclusive in ((self.outputs, True), (self.leftovers, False)):
            for receipt in receipts:
                if receipt.is_file or receipt.match:
                    yield Claim(item_of(receipt), receipt.is_file, is_exclusive)

    def to_json(self) -> dict[str, Any]:
        values = {name: value for name in _FIELDS if (value := getattr(self, name))}
        for name in _RECEIPT_LISTS & values.keys():
            values[name] = [receipt_to_json(receipt) for receipt in values[name]]
        if self.own_frame:
            values["own_frame"] = receipt_to_json(self.own_frame)
        return {"format": FORMAT, "key": self.key, "at": self.at, **values}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {
            name: tuple(value) if type(value) is list else value for name, value in data.items()
        }
        del values["format"]
        for name in _RECEIPT_LISTS & values.keys():
            values[name] = tuple(map(receipt_from_json, values[name]))
        if "own_frame" in values:
            values["own_frame"] = receipt_from_json(values["own_frame"])
        if "members" in values:
            values["members"] = {name: BatchMember(*member) for name, member in values["members"].items()}
        values["outcome"] = sys.intern(values["outcome"])
        return cls(**values)


_FIELDS = [item.name for item in fields(Record)]
_RECEIPT_LISTS = {"outputs", "leftovers", "set_aside"}
_shared_location = lru_cache(maxsize=256)(Location)


def receipt_to_json(receipt: Receipt) -> dict[str, Any]:
    return {"location": list(receipt.location), **receipt.to_json()}


def receipt_from_json(data: Mapping[str, Any]) -> Receipt:
    return Receipt.from_json(data, _shared_location(*data["location"]))


def stored_path(folder: str, name: str) -> str:
    """One spelling for a file, whichever folder above it a flow calls its mirror."""
    return f"{folder}/{name}" if is_url(folder) else posixpath.normpath(f"{folder}/{name}")


def item_of(receipt: Receipt) -> str:
    """The name under which an output is claimed."""
    if receipt.is_file:
        return stored_path(receipt.location.address, receipt.name)
    return json.dumps([*receipt.slot[:2], receipt.match[0].lower(), receipt.match[1]])
