"""What is remembered of each unit of work. The newest record of a key says all there is to know."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Protocol, Self

from data_engine.authoring.flow import Flow
from data_engine.errors import DataEngineError
from data_engine.storage.files import Signature
from data_engine.storage.stored_table import table_id

FORMAT = 1
_NOTHING: Mapping[str, str] = {}


class StoredRows(NamedTuple):
    """Rows that a unit wrote. An empty `column` stands for the whole table."""

    database: str
    table: str
    column: str
    value: str

    def is_among(self, others: "tuple[StoredRows, ...]") -> bool:
        """DuckDB's names ignore case, and a write of the whole table covers any rows of it."""
        return any(
            (other.database, table_id(other.table)) == (self.database, table_id(self.table))
            and (not other.column or (other.column.lower(), other.value) == (self.column.lower(), self.value))
            for other in others
        )


class StoredFrame(NamedTuple):
    """A loadable result. Only Parquet in the mirror has a `path`; the flow knows where the others are."""

    path: str
    digest: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    key: str
    outcome: Literal["done", "failed", "interrupted", "held", "removed"]
    """`interrupted` is to be run again; `held` was renamed, and is not repeated on its own."""
    at: float

    # What the latest attempt saw.
    signature: Signature = (0, 0, 0)
    digest: str = ""
    version: str = ""
    uses: Mapping[str, str] = field(default_factory=dict)
    made_by: tuple[str, ...] = ()
    origin: str = ""
    """If the source is an output: the flows that it came through, and the digest of the first source."""
    inputs: Mapping[str, Any] = field(default_factory=dict)

    # What exists because of this unit. A failure keeps what the last success left.
    written_at: float = 0
    outputs: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    by_hand: tuple[str, ...] = ()
    """Those of `shared` whose paths a step made up for itself."""
    rows: tuple[StoredRows, ...] = ()
    frames: Mapping[str, StoredFrame] = field(default_factory=dict)
    own_sql: bool = False
    folders: tuple[str, ...] = ()
    """For a batch: where its files were."""

    reason: str = ""
    attempts: int = 0
    transient: bool = False
    """The failure is worth retrying for as long as it takes."""
    laps: int = 0
    """How many attempts in a row found that an input had changed under them."""
    leaving: bool = False
    """The source has gone, and what failed was removing its outputs."""
    renamed_from: str | None = None

    def to_json(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _FIELDS}
        values["rows"] = [list(rows) for rows in self.rows]
        values["frames"] = {name: list(frame) for name, frame in self.frames.items()}
        plain = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if value
        }
        return {"format": FORMAT, "key": self.key, "at": self.at, **plain}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in data.items()
        }
        if (found := values.pop("format")) != FORMAT:
            raise DataEngineError(
                f"The history has records of format {found} and this release reads format {FORMAT}. "
                "Upgrade data-engine-dagster."
            )
        values["rows"] = tuple(StoredRows(*rows) for rows in data.get("rows", ()))
        values["frames"] = {name: StoredFrame(*frame) for name, frame in data.get("frames", {}).items()}
        # A tick goes through every record, so what they have in common is held once.
        values |= {name: sys.intern(values[name]) for name in ("outcome", "version") if name in values}
        values.setdefault("uses", _NOTHING)
        return cls(**values)


_FIELDS = [item.name for item in fields(Record)]


@dataclass(frozen=True)
class DeadRun:
    """What the log of a run that never ended says."""

    run_id: str
    finished: list[Record]
    in_flight: list[Record]
    unstarted: list[str]
    inputs: Mapping[str, Any]


class Ledger(Protocol):
    """Where records are kept."""

    def records(self, flow: Flow, keys: Collection[str] | None = None) -> Mapping[str, Record]:
        """The newest record of each key: all of them, or at least those of `keys`."""

    def adopt(self, flow: Flow, run: DeadRun) -> bool:
        """Record what a dead run left unrecorded. False leaves its log to another ledger."""
