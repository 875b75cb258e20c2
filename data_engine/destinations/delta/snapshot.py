"""One version of a Delta table, with its receipts.

A Delta commit cannot change a second table, so receipts are not in one. Before each commit a manifest is
written, which holds them. The commit names that manifest in its transaction marker. Markers outlive the log's
old entries, and a manifest that no commit names is never read.
"""

import gzip
import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Self

import polars as pl
from deltalake import DeltaTable

from data_engine.destinations.delta.store import DeltaStore
from data_engine.destinations.shared.replacement import OWNER, RowOwner, owner_of
from data_engine.destinations.shared.table_rows import has_flow_column
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Receipt

MARKER = "data-engine"


@dataclass(frozen=True)
class Manifest:
    version: int = -1
    """The table version that this manifest's commit made. In a later one, a person may have changed rows."""
    receipts: Sequence[Receipt] = ()

    @staticmethod
    def file_name(marker: int) -> str:
        return f"receipts-{marker}.json.gz"

    def to_bytes(self) -> bytes:
        data = {"version": self.version, "receipts": [receipt.to_json() for receipt in self.receipts]}
        return gzip.compress(json.dumps(data).encode(), compresslevel=3)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        data = json.loads(gzip.decompress(content))
        return cls(data["version"], [Receipt.from_json(receipt) for receipt in data["receipts"]])


class Snapshot:
    def __init__(self, store: DeltaStore) -> None:
        self.store, self.table = store, store.open()
        self.version = self.table.version() if self.table else -1
        self.marker = self.table.transaction_version(MARKER) if self.table else None

    def __str__(self) -> str:
        return str(self.store)

    @property
    def recorded(self) -> Sequence[Receipt]:
        return self.manifest.receipts

    @cached_property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.table.schema().to_arrow()) if self.table else pl.Schema()

    @property
    def has_owners(self) -> bool:
        return all(name in self.schema for name in OWNER)

    @cached_property
    def manifest(self) -> Manifest:
        return self._manifest_of(self.table)

    @cached_property
    def receipts(self) -> dict[str, Receipt]:
        """The receipts by slot, with those marked whose number of rows has changed."""
        recorded = {one.table_slot: one for one in self.manifest.receipts}
        if self.manifest.version == self.version or not recorded:
            return recorded
        counts: Counter[object] = Counter()
        for frame in self.rows(OWNER if self.has_owners else list(self.schema)[:1]):
            if self.has_owners:
                counts.update({(flow, file): n for flow, file, n in frame.group_by(OWNER).len().rows()})
            else:
                counts[None, None] += frame.height

        def rows_now(one: Receipt) -> int:
            if one.file:
                return counts[owner_of(one)]
            return counts.total() if self._has_every_row(one) else counts[None, None]

        return {slot: replace(one, is_intact=rows_now(one) == one.rows) for slot, one in recorded.items()}

    def rows(self, columns: Sequence[str] | None = None, where: str | None = None) -> Iterator[pl.DataFrame]:
        if self.table:
            for batch in self.table.scan(list(columns) if columns else None, where):
                yield pl.DataFrame(batch)

    def condition(self, owners: Collection[RowOwner], batches: Sequence[Receipt] = ()) -> str:
        """SQL for the rows of these owners and batches, or `false`."""
        tests = []
        for flow in sorted({flow for flow, _ in owners}) if self.has_owners else ():
            files = ", ".join(_literal(file) for one, file in sorted(owners) if one == flow)
            tests.append(f"({SOURCE_FLOW} = {_literal(flow)} AND {SOURCE_FILE} IN ({files}))")
        tests += ["true" if self._has_every_row(one) else f"{SOURCE_FLOW} IS NULL" for one in batches]
        return " OR ".join(tests) or "false"

    def _has_every_row(self, batch: Receipt) -> bool:
        return not self.has_owners or has_flow_column(batch)

    def _manifest_of(self, table: DeltaTable | None) -> Manifest:
        """RESTORE puts back a version's rows but not its marker, so after one that version is asked."""
        if not table or (marker := table.transaction_version(MARKER)) is None:
            return Manifest()
        try:
            manifest = Manifest.from_bytes(self.store.read(Manifest.file_name(marker)).read())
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
