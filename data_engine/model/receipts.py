"""Receipts: the note stored with each output that says which file and which code made it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, NamedTuple, Self

import polars as pl

from data_engine.model.address import canonical

SOURCE_FILE, SOURCE_FLOW = "source_file", "source_flow"
"""The columns that say whose rows these are, in a table that is written file by file."""

PARQUET = "parquet"
_DEFAULT_SCHEMAS = {"duckdb": "main.", "postgres": "public."}


class Location(NamedTuple):
    """How the ledger names one destination: a folder of Parquet files, a database, or a Delta table."""

    kind: str
    address: str
    """The form that `Address.stored` gives, which holds no secret."""

    # The address is kept as it was written, because `forget` signs in with its user, and the names of
    # set-aside copies are made from its `repr`. Only comparisons overlook how a URL is spelled.
    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Location)
            and self.kind == other.kind
            and (self.address == other.address or canonical(self.address) == canonical(other.address))
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(canonical(self.address))


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    location: Location
    name: str
    """The table, or the Parquet file's path under the location."""
    output: str = ""
    """What the flow calls this output."""

    # These say which flow, file and code made the output.
    flow: str
    key: str
    source: str = ""
    digest: str = ""
    size: int = 0
    modified: float = 0
    version: str = ""
    unrepeatable: bool = False
    """The attempt also did something that must not be done twice, such as its own INSERT."""

    content: str = ""
    """A digest of the rows."""
    rows: int = 0
    columns: tuple[tuple[str, str], ...] = ()
    """Names and Polars types. A column that holds no value has the type `Null`."""

    # In a table, these say which rows the receipt is for. With neither, it is for all rows that have no file.
    file: str = ""
    """The rows with this `source_file`, and `flow` as their `source_flow`."""
    match: tuple[str, ...] = ()
    """For `replace_rows_by_file`, a column and the value that the rows hold in it."""

    # In a table with `key=`, these say which of several files' rows shows for a key.
    key_columns: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    rank: str = ""
    """A text that sorts after the rank of every earlier file. A table with no key stores it too, in case
    the table is given one."""

    origin: tuple[str, ...] = ()
    """In a set-aside copy, the kind and address of the output's location, and its name there."""

    # A file cannot hold these facts about itself, so only the ledger has them.
    checksum: str = ""
    signature: str = ""

    @property
    def is_file(self) -> bool:
        return self.location.kind == PARQUET

    @property
    def slot(self) -> tuple[object, ...]:
        """What identifies the output in its destination. Publishing replaces whatever has the same slot."""
        if self.is_file:
            return self.location, self.name
        return self.location, table_in(self.location, self.name), self.flow, self.key, self.file, self.match

    @property
    def rank_in_use(self) -> str:
        """The rank if it decides which rows show, so that a changed date matters only under a key."""
        return self.rank if self.key_columns else ""

    def made_alike(self, other: "Receipt") -> bool:
        """Whether two receipts for one slot stand for the same rows."""
        mine, theirs = (
            (one.key, one.digest, one.version, one.content, one.rank_in_use) for one in (self, other)
        )
        return mine == theirs

    def to_json(self) -> dict[str, Any]:
        """What a destination stores. It leaves out the location, so that the output can be moved."""
        return {name: value for name in _STORED if (value := getattr(self, name))}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], location: Location) -> Self:
        values: dict[str, Any] = {"key": ""}
        for name in _STORED_NAMES & data.keys():
            value = data[name]
            values[name] = _frozen(value) if type(value) is list else value
        return cls(location=location, **values)


_STORED = [item.name for item in fields(Receipt) if item.name != "location"]
_STORED_NAMES = frozenset(_STORED)


def table_in(location: Location, name: str) -> str:
    """One spelling for all the ways to name a table."""
    return name.lower().removeprefix(_DEFAULT_SCHEMAS.get(location.kind, ""))


def _frozen(items: list[Any]) -> tuple[Any, ...]:
    """A list of texts, or of lists of texts, as tuples."""
    return _shared(tuple(map(tuple, items) if items and type(items[0]) is list else items))


@lru_cache(maxsize=1024)
def _shared(value: tuple[Any, ...]) -> tuple[Any, ...]:
    """Most of a flow's receipts list the same columns, and one copy of those saves much of their memory."""
    return value


def columns_of(frame: pl.DataFrame) -> tuple[tuple[str, str], ...]:
    """A frame's columns in the form of `Receipt.columns`."""
    return tuple(
        (column.name, "Null" if column.null_count() == len(column) else str(column.dtype)) for column in frame
    )
