"""The destination for a Delta table, which gains one commit for each group of files."""

import logging
import random
import secrets
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake

from data_engine.destinations.delta import types
from data_engine.destinations.delta.snapshot import MARKER, Manifest, Snapshot
from data_engine.destinations.delta.store import DeltaStore
from data_engine.destinations.shared import table_rows
from data_engine.destinations.shared.replacement import Replacement, rows_in
from data_engine.errors import DataEngineError, DataError, LockTimeoutError
from data_engine.model.address import Address
from data_engine.model.receipts import Output, Receipt
from data_engine.model.seams import Change, Limits
from data_engine.storage.locks import lock_timeout

FILE_SIZE = 16 << 20
"""Replacing one file's rows rewrites each data file that holds some, so data files are kept small."""
MOST_SMALL_FILES = 24
COMMITS_BETWEEN_CLEANUPS = 50
RETENTION = 7 * 86400
"""Seconds for which a table can be restored together with its receipts. Delta keeps old rows as long."""

_receipt_cache: dict[Address, tuple[object, dict[str, Receipt]]] = {}
"""Each table's receipts, kept until it has a new commit."""


class DeltaDestination:
    limits = Limits(exactly=types.storable)

    def __init__(self, address: Address) -> None:
        self.store = DeltaStore(address)

    def receipts(self, output: Output) -> dict[str, Receipt]:
        with self.store.errors():
            now, address = Snapshot(self.store), self.store.address
            cached = _receipt_cache.get(address)
            if cached is None or cached[0] != (now.version, now.marker):
                cached = _receipt_cache[address] = (now.version, now.marker), now.receipts
            return cached[1]

    def apply(self, output: Output, change: Change) -> None:
        """Delta has no locks. If another writer commits first, the change is worked out again."""
        deadline, frames = time.monotonic() + lock_timeout(), partial(table_rows.inserts, change, self.limits)
        with self.store.errors():
            while True:
                before = Snapshot(self.store)
                if not before.has_owners and any(one.file for one in before.recorded):
                    raise table_rows.owners_lost(before)
                commit = Replacement(before, change, frames, types.nearest_type)
                _fit_to_column_mapping(before, commit)
                if not commit.schema or self._commit(before, commit):
                    return
                if time.monotonic() > deadline:
                    raise LockTimeoutError(f"Other writers kept changing {self.store}.")
                time.sleep(random.uniform(0, 0.3))

    def rows(self, output: Output, receipts: Sequence[Receipt]) -> pl.LazyFrame:
        with self.store.errors():
            return rows_in(Snapshot(self.store), receipts)

    def probe(self) -> None:
        with self.store.errors():
            self.store.write(name := f"probe-{secrets.token_hex(4)}", b"probe")
            self.store.delete(name)

    def _commit(self, before: Snapshot, change: Replacement) -> bool:
        """Gives `False` if another writer came first."""
        store, marker, began = self.store, secrets.randbits(62), time.time()
        manifest = Manifest(before.version + 1, change.receipts)
        store.write(Manifest.file_name(marker), manifest.to_bytes())
        try:
            self._write(before, change, marker)
        except Exception:
            if (now := Snapshot(store)).version == before.version:
                raise
            if now.marker != marker:
                return False
        store.flush_since(began)
        self._tidy(manifest, marker)
        return True

    def _write(self, before: Snapshot, change: Replacement, marker: int) -> None:
        # With no retries, the commit is made only on top of the very version that it was worked out from.
        properties = CommitProperties(max_commit_retries=0, app_transactions=[Transaction(MARKER, marker)])
        with _spooled(change.rows(), change.schema) as rows:
            if not before.table:
                write_deltalake(
                    self.store.uri,
                    rows,
                    storage_options=self.store.options,
                    # Each look reads the log back to its last checkpoint.
                    configuration={"delta.checkpointInterval": "10"},
                    target_file_size=FILE_SIZE,
                    commit_properties=properties,
                )
                return
            replaces = change.is_rewrite or change.condition != "false"
            evolution = "overwrite" if change.is_rewrite else "merge"
            write_deltalake(  # type: ignore[call-overload]
                before.table,
                rows,
                mode="overwrite" if replaces else "append",
                schema_mode=None if change.schema == before.schema else evolution,
                predicate=change.condition if replaces and not change.is_rewrite else None,
                target_file_size=FILE_SIZE,
                commit_properties=properties,
            )

    def _tidy(self, manifest: Manifest, marker: int) -> None:
        """Merge small data files, and delete old manifests. A failure here undoes nothing."""
        try:
            with self.store.errors():
                if (table := self.store.open()) and _small_files(table) > MOST_SMALL_FILES:
                    table.optimize.compact(target_size=FILE_SIZE)
                if (manifest.version + 1) % COMMITS_BETWEEN_CLEANUPS == 0:
                    times = self.store.modified_times()
                    oldest = times[Manifest.file_name(marker)] - RETENTION
                    for name in times:
                        if times[name] < oldest:
                            self.store.delete(name)
        except DataEngineError as error:
            logging.getLogger("data_engine").warning("Tidying waits for the next commit. %s", error)


def _fit_to_column_mapping(before: Snapshot, change: Replacement) -> None:
    """deltalake cannot change the columns of a table that maps them. One that should go stays, empty."""
    settings = before.table.metadata().configuration if before.table else {}
    if settings.get("delta.columnMapping.mode", "none") == "none":
        return
    for name, dtype in change.schema.items():
        if before.schema.get(name) != dtype:
            raise DataError(
                f'deltalake cannot add or change a column under column mapping, and {before} needs "{name}" '
                f"as {dtype}. Make that change with Spark, or cast the values to the table's type."
            )
    change.schema = before.schema


def _small_files(table: DeltaTable) -> int:
    return int((pl.Series(table.get_add_actions()["size_bytes"]) < FILE_SIZE / 2).sum())


@contextmanager
def _spooled(frames: Iterable[pl.DataFrame], schema: pl.Schema) -> Iterator[pa.RecordBatchReader]:
    """Pass the rows through a nameless file, so that memory stays low and a crash leaves nothing behind."""
    with tempfile.TemporaryFile() as file:
        with closing(pa.ipc.new_stream(file, pl.DataFrame(schema=schema).to_arrow().schema)) as writer:
            for frame in frames:
                writer.write_table(frame.to_arrow())
        file.seek(0)
        yield pa.ipc.open_stream(file)
