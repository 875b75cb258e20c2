"""One version of a Delta table, with its receipts and hidden rows.

A Delta commit cannot change a second table, so receipts are not in one. Before each commit a manifest is
written, which holds the receipts and names the files of hidden rows. The commit names that manifest in its
transaction marker. Markers outlive the log's old entries, and a manifest that no commit names is never read.
"""

import gzip
import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Self

import polars as pl
from deltalake import DeltaTable

from data_engine.destinations.delta.store import DeltaStore
from data_engine.destinations.shared import table_rows
from data_engine.destinations.shared.keys import TableKey
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Location, Receipt

MARKER = "data-engine"
OWNER = [SOURCE_FLOW, SOURCE_FILE]

RowOwner = tuple[str, str]
"""The flow and the file that a row is from."""


def owner_of(receipt: Receipt) -> RowOwner:
    return receipt.flow, table_rows.as_valid_text(receipt.file)


@dataclass(frozen=True)
class Manifest:
    version: int = -1
    """The table version that this manifest's commit made. In a later one, a person may have changed rows."""
    receipts: Sequence[Receipt] = ()
    key: TableKey = field(default_factory=TableKey)
    hidden: dict[str, dict[RowOwner, int]] = field(default_factory=dict)
    """For each file of hidden rows, the number of rows that each owner has in it."""

    @staticmethod
    def file_name(marker: int) -> str:
        return f"receipts-{marker}.json.gz"

    def to_bytes(self) -> bytes:
        data = {
            "version": self.version,
            "receipts": [receipt.to_json() for receipt in self.receipts],
            "key": self.key.to_text(),
            "hidden": {name: list(counts.items()) for name, counts in self.hidden.items()},
        }
        return gzip.compress(json.dumps(data).encode(), compresslevel=3)

    @classmethod
    def from_bytes(cls, content: bytes, location: Location) -> Self:
        data = json.loads(gzip.decompress(content))
        return cls(
            data["version"],
            [Receipt.from_json(receipt, location) for receipt in data["receipts"]],
            TableKey.from_text(data["key"]),
            {name: {tuple(owner): n for owner, n in counts} for name, counts in data["hidden"].items()},
        )


class Snapshot:
    def __init__(self, store: DeltaStore, location: Location) -> None:
        self.store, self._location = store, location
        self.table = store.open()
        self.version = self.table.version() if self.table else -1
        self.marker = self.table.transaction_version(MARKER) if self.table else None

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.table.schema().to_arrow()) if self.table else pl.Schema()

    @property
    def has_owners(self) -> bool:
        return all(name in self.schema for name in OWNER)

    @cached_property
    def manifest(self) -> Manifest:
        manifest = self._manifest_of(self.table)
        if manifest.version == self.version or not manifest.hidden:
            return manifest
        there = self.store.modified_times()
        return replace(manifest, hidden={name: one for name, one in manifest.hidden.items() if name in there})

    @cached_property
    def receipts(self) -> list[Receipt]:
        """The receipts, each with the number of rows that the table holds for it now."""
        manifest = self.manifest
        if manifest.version == self.version or not manifest.receipts:
            return list(manifest.receipts)
        counts: Counter[object] = Counter()
        for hidden in manifest.hidden.values():
            counts.update(hidden)
        for frame in self.shown(OWNER if self.has_owners else list(self.schema)[:1]):
            if self.has_owners:
                counts.update({(flow, file): n for flow, file, n in frame.group_by(OWNER).len().rows()})
            else:
                counts[None, None] += frame.height
        return [
            replace(one, rows=counts[owner_of(one)] if one.file else self._rows_of_batch(one, counts))
            for one in manifest.receipts
        ]

    def shown(self, columns: Sequence[str] | None = None, where: str | None = None) -> Iterator[pl.DataFrame]:
        if self.table:
            for batch in self.table.scan(list(columns) if columns else None, where):
                yield pl.DataFrame(batch)

    def hidden(self, names: Collection[str]) -> Iterator[pl.DataFrame]:
        """The rows in these files, in the types that the table had when each was written."""
        return (pl.read_parquet(self.store.read(name)) for name in names)

    def files_hiding(self, owners: Collection[RowOwner]) -> list[str]:
        return [name for name, counts in self.manifest.hidden.items() if not counts.keys().isdisjoint(owners)]

    def condition(self, owners: Collection[RowOwner], batches: Sequence[Receipt] = ()) -> str:
        """SQL for the rows of these owners and batches, or `false`."""
        tests = []
        for flow in sorted({flow for flow, _ in owners}) if self.has_owners else ():
            files = ", ".join(_literal(file) for one, file in sorted(owners) if one == flow)
            tests.append(f"({SOURCE_FLOW} = {_literal(flow)} AND {SOURCE_FILE} IN ({files}))")
        tests += ["true" if self._has_every_row(one) else f"{SOURCE_FLOW} IS NULL" for one in batches]
        return " OR ".join(tests) or "false"

    def _has_every_row(self, batch: Receipt) -> bool:
        return not self.has_owners or any(name == SOURCE_FLOW for name, _ in batch.columns)

    def _rows_of_batch(self, batch: Receipt, counts: Counter[object]) -> int:
        return counts.total() if self._has_every_row(batch) else counts[None, None]

    def _manifest_of(self, table: DeltaTable | None) -> Manifest:
        """RESTORE puts back a version's rows but not its marker, so after one that version is asked."""
        if not table or (marker := table.transaction_version(MARKER)) is None:
            return Manifest()
        try:
            manifest = Manifest.from_bytes(self.store.read(Manifest.file_name(marker)).read(), self._location)
        except FileNotFoundError:
            return Manifest()
        for commit in table.history(later) if (later := table.version() - manifest.version) > 0 else ():
            if commit.get("operation") == "RESTORE":
                return self._manifest_of(self._restored(commit["operationParameters"]))
        return manifest

    def _restored(self, given: dict[str, str]) -> DeltaTable | None:
        if given.get("version") is not None:
            return self.store.open(int(given["version"]))
        table, moment = self.store.open(), given.get("timestamp") or given["datetime"]
        assert table
        when = (
            datetime.fromtimestamp(int(moment) / 1000) if moment.isdigit() else datetime.fromisoformat(moment)
        )
        table.load_as_version(when.astimezone())
        return table


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
