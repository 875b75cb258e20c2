"""What format 2 kept outside the outputs: set-aside copies, stored steps, rejects and hidden rows."""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.destinations.parquet import FOOTER_KEY, footer_of
from data_engine.ledger.folder import LedgerFolder
from data_engine.migrations.format_2 import is_in_state
from data_engine.model.facts import File, Result
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Output, Receipt, as_valid_text
from data_engine.model.seams import Destination
from data_engine.storage.duckdb.table import DuckDBTable
from data_engine.storage.folders import Folder, LocalFolder
from data_engine.storage.names import located, short_hash
from data_engine.storage.sql_table import BOOKKEEPING, SqlTable
from data_engine.storage.widening import combine
from data_engine.store.books import Books
from data_engine.store.results import result_of

Data = Mapping[str, Any]

SET_ASIDE = ".state/set_aside"


class Copier:
    """Copies to the store the rows that one flow has under `.state/`."""

    def __init__(self, books: Books) -> None:
        self._books, self._set_aside = books, defaultdict(list)
        for name, copy in set_aside_copies(books):
            self._set_aside[copy.get("key", "")].append((name, copy))
        self.copied: dict[str, list[str]] = defaultdict(list)
        """By old folder, the files that are no longer needed."""

    def stored(self, file: File, result: Result, receipt: Data) -> Result:
        """The result with its name in the store, or as it was if its rows are not under `.state/`."""
        copies = self._set_aside[receipt.get("key", "")]
        places = [(SET_ASIDE, name) for name, copy in copies if is_copy_of(copy, receipt)]
        if is_in_state(receipt) and file.counted:
            places = [(receipt["location"][1], receipt["name"])]
        for address, name in places:
            folder = old_folder(self._books, address)
            with suppress(FileNotFoundError, pl.exceptions.PolarsError), folder.open(name) as old:
                made, content = result_of(pl.read_parquet(old.read()), self._books.id)
                self._books.store.put({made.stored: content})  # No clean-up runs for a flow with no facts.
                self.copied[address].append(name)
                return replace(result, stored=made.stored, rows=made.rows, columns=made.columns)
        return result


def old_folder(books: Books, address: str) -> Folder:
    """A folder under `.state/`, which a Postgres ledger kept instead."""
    if not books.ledger.database.is_sqlite:
        return LedgerFolder(books.ledger.database, address)
    return LocalFolder(books.state / "set_aside" if address == SET_ASIDE else located(address, books.home))


def set_aside_copies(books: Books) -> Iterator[tuple[str, Data]]:
    """The name and the receipt of every flow's set-aside copies."""
    folder = old_folder(books, SET_ASIDE)
    for name in sorted(folder.signatures([], others=".parquet")):
        with folder.open(name) as file:
            footer = footer_of(file) or {}
        if FOOTER_KEY in footer and not name.startswith("undo/"):
            yield name, json.loads(footer[FOOTER_KEY])


def is_copy_of(copy: Data, receipt: Data) -> bool:
    return all(
        copy.get(name) == receipt.get(name)
        for name in ("flow", "key", "digest", "content", "output", "match")
    )


def with_hidden_rows(
    destination: Destination, output: Output, receipts: Sequence[Receipt], shown: pl.DataFrame
) -> pl.DataFrame:
    """Rows from a table, with those that format 2 hid for these receipts because another file's won."""
    owners = [(one.of.flow, as_valid_text(one.file)) for one in receipts if not one.of.ledger]
    if not owners:
        return shown
    wanted = pl.DataFrame(owners, [SOURCE_FLOW, SOURCE_FILE], orient="row")
    parts = [part.join(wanted, on=wanted.columns, how="semi") for part in _hidden_rows(destination, output)]
    return combine(
        {"the table": shown, **{f"hidden rows {n}": part for n, part in enumerate(parts) if part.height}}
    )


def drop_hidden_rows(destination: Any, output: Output) -> None:
    """A Delta table's hidden rows are deleted together with its old manifests, and not here."""
    if output.location.kind in ("duckdb", "postgres"):
        with _session(destination, write=True) as session:
            _hidden_table(session, output).drop()


def _hidden_rows(destination: Any, output: Output) -> Iterator[pl.DataFrame]:
    if output.location.kind in ("duckdb", "postgres"):
        with _session(destination, write=False) as session:
            table = _hidden_table(session, output)
            if table.columns and output.location.kind == "postgres":
                session.run("BEGIN")
            yield from session.frames(f"SELECT * FROM {table.sql}", 200_000) if table.columns else ()
    elif output.location.kind == "delta":
        from data_engine.destinations.delta.snapshot import Manifest, Snapshot

        with destination.store.errors(), suppress(FileNotFoundError):
            if marker := Snapshot(destination.store).marker:
                manifest = gzip.decompress(destination.store.read(Manifest.file_name(marker)).read())
                for name in json.loads(manifest).get("hidden", ()):
                    yield pl.read_parquet(destination.store.read(name))


def _session(destination: Any, *, write: bool) -> Any:
    if isinstance(destination, DuckDBDestination):
        return destination.session(write=write)
    return destination.session()


def _hidden_table(session: Any, output: Output) -> SqlTable[Any]:
    name = f"hidden_{re.sub(r'[^a-z0-9]+', '_', output.id)[:40]}_{short_hash(output.id)[:8]}"
    if output.location.kind == "duckdb":
        return DuckDBTable(session, BOOKKEEPING, name)
    from data_engine.storage.postgres.table import PostgresTable

    return PostgresTable(session, BOOKKEEPING, name)
