"""The destination for a Delta table, which gains one commit for each group of files."""

import io
import logging
import random
import secrets
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake

from data_engine.destinations.delta import types
from data_engine.destinations.delta.change import DeltaChange, conformed
from data_engine.destinations.delta.snapshot import MARKER, OWNER, Manifest, Snapshot, owner_of
from data_engine.destinations.delta.store import DeltaStore
from data_engine.destinations.shared import table_rows
from data_engine.errors import DataEngineError, LockTimeoutError, MissingError
from data_engine.model.address import Address
from data_engine.model.receipts import SOURCE_FLOW, Location, Receipt
from data_engine.model.seams import Staged
from data_engine.storage.locks import lock_timeout

FILE_SIZE = 16 << 20
"""Replacing one file's rows rewrites each data file that holds some, so data files are kept small."""
MOST_SMALL_FILES = 24
COMMITS_BETWEEN_CLEANUPS = 50
RETENTION = 7 * 86400
"""Seconds for which a table can be restored together with its receipts. Delta keeps old rows as long."""

_receipt_cache: dict[Address, tuple[object, list[Receipt]]] = {}
"""Each table's receipts, kept until it has a new commit."""


class DeltaDestination:
    def __init__(self, location: Location, address: Address) -> None:
        self._location, self._store = location, DeltaStore(address)

    def stage(self, receipt: Receipt, frame: pl.DataFrame) -> Staged:
        staged = table_rows.stage_rows(receipt, frame)
        return replace(staged, payload=types.storable(staged.payload))

    @contextmanager
    def publish(self, staged: Sequence[Staged], remove: Sequence[Receipt]) -> Iterator[Sequence[Receipt]]:
        """Delta has no locks. If another writer commits first, the change is worked out again."""
        with self._store.errors():
            change = DeltaChange(before := self._snapshot(), staged, remove)
        yield [item.receipt for item in staged]
        deadline = time.monotonic() + lock_timeout()
        with self._store.errors():
            while change.schema and not self._commit(before, change):
                if time.monotonic() > deadline:
                    raise LockTimeoutError(f"Other writers kept changing {self._store}.")
                time.sleep(random.uniform(0, 0.3))
                change = DeltaChange(before := self._snapshot(), staged, remove)

    def discard_drafts(self, receipts: Sequence[Receipt]) -> None:
        """Readers of a Delta table ignore the files that no commit names."""

    def receipts(self, expected: Sequence[Receipt], *, others: bool) -> list[Receipt]:
        with self._store.errors():
            now, address = self._snapshot(), self._store.address
            if address not in _receipt_cache or _receipt_cache[address][0] != (
                now.version,
                now.marker,
                self._location,
            ):
                _receipt_cache[address] = (now.version, now.marker, self._location), now.receipts
            return _receipt_cache[address][1]

    def read(self, receipts: Sequence[Receipt], folder: Path, *, every_row: bool = False) -> pl.LazyFrame:
        with self._store.errors():
            if not (now := self._snapshot()).table:
                raise MissingError(f"There is no Delta table at {self._store.address}.")
            owners = {owner_of(one) for one in receipts if one.file}
            frames = now.shown(None, now.condition(owners, [one for one in receipts if not one.file]))
            if every_row and (files := now.files_hiding(owners)):
                wanted = pl.DataFrame(sorted(owners), OWNER, orient="row")
                frames = chain(frames, (one.join(wanted, on=OWNER, how="semi") for one in now.hidden(files)))
            schema = pl.Schema({n: t for n, t in now.schema.items() if not (owners and n == SOURCE_FLOW)})
            parts = _in_large_parts(conformed(frame, schema) for frame in frames)
            return table_rows.spool(chain([pl.DataFrame(schema=schema)], parts), folder)

    def shape(self, name: str) -> str:
        with self._store.errors():
            return " ".join(f"{column} {dtype}" for column, dtype in self._snapshot().schema.items())

    def row_count(self, name: str) -> int:
        with self._store.errors():
            return table.count() if (table := self._store.open()) else 0

    def probe(self) -> None:
        with self._store.errors():
            self._store.write(name := f"probe-{secrets.token_hex(4)}", b"probe")
            self._store.delete(name)

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._store, self._location)

    def _commit(self, before: Snapshot, change: DeltaChange) -> bool:
        """Gives `False` if another writer came first."""
        store, marker, began = self._store, secrets.randbits(62), time.time()
        hidden = change.untouched_files()
        for number, frame in enumerate(_in_large_parts(change.hidden_rows())):
            frame.write_parquet(buffer := io.BytesIO())
            store.write(name := f"hidden-{marker}-{number}.parquet", buffer.getvalue())
            hidden[name] = {(flow, file): n for flow, file, n in frame.group_by(OWNER).len().rows()}
        manifest = Manifest(before.version + 1, change.receipts, change.key, hidden)
        store.write(Manifest.file_name(marker), manifest.to_bytes())
        try:
            self._write(before, change, marker)
        except Exception:
            if (now := self._snapshot()).version == before.version:
                raise
            if now.marker != marker:
                return False
        store.flush_since(began)
        self._tidy(manifest, marker)
        return True

    def _write(self, before: Snapshot, change: DeltaChange, marker: int) -> None:
        # With no retries, the commit is made only on top of the very version that it was worked out from.
        properties = CommitProperties(max_commit_retries=0, app_transactions=[Transaction(MARKER, marker)])
        with _spooled(change.shown_rows(), change.schema) as rows:
            if not before.table:
                write_deltalake(
                    self._store.uri,
                    rows,
                    storage_options=self._store.options,
                    # Each look reads the log back to its last checkpoint.
                    configuration={"delta.checkpointInterval": "10"},
                    target_file_size=FILE_SIZE,
                    commit_properties=properties,
                )
                return
            replaces = change.is_rewrite or change.condition != "false"
            write_deltalake(  # type: ignore[call-overload]
                before.table,
                rows,
                mode="overwrite" if replaces else "append",
                schema_mode="overwrite" if change.is_rewrite else "merge",
                predicate=change.condition if replaces and not change.is_rewrite else None,
                target_file_size=FILE_SIZE,
                commit_properties=properties,
            )

    def _tidy(self, manifest: Manifest, marker: int) -> None:
        """Merge small data files, and delete old manifests and hidden rows. A failure here undoes nothing."""
        try:
            with self._store.errors():
                if (table := self._store.open()) and _small_files(table) > MOST_SMALL_FILES:
                    table.optimize.compact(target_size=FILE_SIZE)
                if (manifest.version + 1) % COMMITS_BETWEEN_CLEANUPS == 0:
                    times = self._store.modified_times()
                    oldest = times[Manifest.file_name(marker)] - RETENTION
                    for name in times.keys() - manifest.hidden.keys():
                        if times[name] < oldest:
                            self._store.delete(name)
        except DataEngineError as error:
            logging.getLogger("data_engine").warning("Tidying waits for the next commit. %s", error)


def _small_files(table: DeltaTable) -> int:
    return int((pl.Series(table.get_add_actions()["size_bytes"]) < FILE_SIZE / 2).sum())


def _in_large_parts(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    waiting, rows = [], 0
    for frame in frames:
        waiting.append(frame)
        if (rows := rows + frame.height) >= table_rows.ROWS_IN_MEMORY:
            yield pl.concat(waiting)
            waiting, rows = [], 0
    if rows:
        yield pl.concat(waiting)


@contextmanager
def _spooled(frames: Iterable[pl.DataFrame], schema: pl.Schema) -> Iterator[pa.RecordBatchReader]:
    """Pass the rows through a nameless file, so that memory stays low and a crash leaves nothing behind."""
    with tempfile.TemporaryFile() as file:
        with closing(pa.ipc.new_stream(file, pl.DataFrame(schema=schema).to_arrow().schema)) as writer:
            for frame in frames:
                writer.write_table(frame.to_arrow())
        file.seek(0)
        yield pa.ipc.open_stream(file)
