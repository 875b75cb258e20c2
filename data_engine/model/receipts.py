"""Outputs, and receipts: the note stored with each file's rows that says where they came from."""

import json
import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from data_engine.model.address import canonical, is_url
from data_engine.model.facts import RESPELT, Column
from data_engine.model.facts_json import columns_from_json, field_names
from data_engine.model.steps import Rule

SOURCE_FILE, SOURCE_FLOW = "source_file", "source_flow"
"""The columns that say whose rows these are, in a table that is written file by file."""

PARQUET = "parquet"
_DEFAULT_SCHEMAS = {"duckdb": "main.", "postgres": "public."}


class Location(NamedTuple):
    """How the ledger names one destination: a folder of Parquet files, a database, or a Delta table."""

    kind: str
    address: str
    """The form that `Address.stored` gives, which holds no secret."""

    # The address is kept as it was written, because `forget` signs in with its user. Only comparisons
    # overlook how a URL is spelled.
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


@dataclass(frozen=True)
class Output:
    """What one sync changes: a table, or a folder of Parquet files. Two spellings of it are equal."""

    location: Location
    table: str = field(default="", compare=False)
    """As the flow spells it."""
    id: str = field(init=False)
    """The table in lower case, without the default schema. A folder or a Delta table has none."""

    def __post_init__(self) -> None:
        name = "" if self.location.kind == "delta" else self.table.lower()
        object.__setattr__(self, "id", name.removeprefix(_DEFAULT_SCHEMAS.get(self.location.kind, "")))

    @classmethod
    def from_stored(cls, stored: Any) -> Self:
        kind, address, table = stored
        return cls(Location(kind, address), table)

    @property
    def stored(self) -> tuple[str, str, str]:
        return *self.location, self.table

    @property
    def is_folder(self) -> bool:
        return self.location.kind == PARQUET

    def __str__(self) -> str:
        return f"table {self.table} in {self.location.address}" if self.id else self.location.address


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    """The ledger, flow, file and attempt that some rows came from. A lost ledger is rebuilt from these."""

    ledger: str = ""
    sequence: int = 0
    """The flow's sequence number when the rows were written."""
    flow: str = ""
    source: str = ""
    key: str = ""
    digest: str = ""
    size: int = 0
    modified: float = 0
    """The version's time."""
    version: str = ""
    """The code version."""
    attempt: str = ""
    result: str = ""
    """The result's name in the store."""
    unrepeatable: bool = False
    """The attempt ran SQL of its own."""
    sinks: bool = False
    """The version's sinks have run, or may have by now."""
    closed: str = ""
    """The last day of the periods that were closed."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    of: Provenance
    name: str
    """The table, or the file's path in its folder."""
    output: str = ""
    """What the flow calls this output."""
    ending: str = ""
    """A workbook's `Result.ending`."""
    content: str = ""
    rows: int = 0
    """How many of the result's rows the output holds."""
    columns: tuple[Column, ...] = ()
    casts: tuple[Column, ...] = ()
    """The columns that were given the type of later code, or the spelling of other files."""

    # In a table, these say which rows the receipt is for. With neither, it is for all rows that have no file.
    file: str = ""
    """The rows with this `source_file`, and the flow as their `source_flow`."""
    match: tuple[str, ...] = ()
    """For `replace_rows_by_file`, a column and the value that the rows hold in it."""

    # These record how the rows were picked in a table with `key=` or `replace_by=`. A destination only
    # stores them.
    key_columns: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    replace_by: tuple[str, ...] = ()
    rank: str = ""
    key_range: tuple[int | str, ...] = ()
    """The lowest and highest value of the key's first column, if that is a whole number, a date or text."""

    # A destination adds these when it gives a receipt back. They are not stored with the rows.
    is_intact: bool = True
    """False if the rows are no longer all there."""
    signature: str = ""
    checksum: str = ""

    @property
    def table_slot(self) -> str:
        """What identifies these rows in a table. In a folder, `name` does that."""
        if self.match:
            return json.dumps([self.match[0].lower(), self.match[1]])
        return f"{self.of.flow}\0{self.file}"

    def slot_in(self, output: Output) -> str:
        return self.name if output.is_folder else self.table_slot

    @property
    def rule(self) -> Rule:
        return Rule(self.key_columns, self.order_by, self.replace_by)

    @property
    def is_batch(self) -> bool:
        """In a table, whether the receipt stands for all its rows."""
        return not (self.file or self.match)

    @property
    def column_names(self) -> list[str]:
        """As the output has them."""
        respelt = {one.name: one.trait for one in self.casts if one.type == RESPELT}
        return [respelt.get(one.name, one.name) for one in self.columns]

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name in _STORED if (value := getattr(self, name))}
        return own | {name: value for name in field_names(Provenance) if (value := getattr(self.of, name))}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        own = {name: _frozen(name, data[name]) for name in _STORED if name in data}
        return cls(
            of=Provenance(**{name: data[name] for name in field_names(Provenance) if name in data}), **own
        )


class Tally(NamedTuple):
    """Sums over some of a SQL table's receipts. They change if any of these is written again, or goes."""

    receipts: int
    rows: int
    written: int
    """The sum of the times at which they were written, each modulo `TIME_MODULUS`."""

    @classmethod
    def of(cls, receipts: Collection[Receipt]) -> Self:
        written = sum(int(one.signature) % TIME_MODULUS for one in receipts)
        return cls(len(receipts), sum(one.rows for one in receipts), written)


TIME_MODULUS = 1_000_000_007
_STORED = [name for name in field_names(Receipt) if name not in ("of", "is_intact")]


def _frozen(name: str, value: Any) -> Any:
    if name in ("columns", "casts"):
        return columns_from_json(value)
    return tuple(value) if type(value) is list else value


def stored_path(folder: str, name: str) -> str:
    """One spelling for a file, whichever folder above it a flow calls its mirror."""
    return f"{folder}/{name}" if is_url(folder) else posixpath.normpath(f"{folder}/{name}")


def as_valid_text(name: str) -> str:
    """A file name as valid text. Bytes that are not UTF-8, which Linux allows in names, are spelled out."""
    return name.encode(errors="backslashreplace").decode()
