"""What format 2 kept outside the outputs: set-aside copies, stored steps, rejects and hidden rows."""

import gzip
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from data_engine.destinations.duckdb import DuckDBDestination
from data_engine.destinations.parquet import FOOTER_KEY, footer_of
from data_engine.ledger.folder import LedgerFolder
from data_engine.model.receipts import SOURCE_FILE, SOURCE_FLOW, Output, Receipt, as_valid_text
from data_engine.model.seams import Destination
from data_engine.storage.duckdb.table import DuckDBTable
from data_engine.storage.folders import Folder, LocalFolder
from data_engine.storage.names import located, short_hash
from data_engine.storage.sql_table import BOOKKEEPING, SqlTable
from data_engine.storage.widening import combine
from data_engine.store.books import Books

Data = Mapping[str, Any]


def old_folder(books: Books, address: str) -> Folder:
    """A folder under `.state/`, which a Postgres ledger held instead."""
    if not books.ledger.database.is_sqlite:
        return LedgerFolder(books.ledger.database, address)
    return LocalFolder(books.state / "set_aside" if address == SET_ASIDE else located(address, books.home))


SET_ASIDE = ".state/set_aside"


def read_from(folder: Folder, name: str) -> pl.DataFrame | None:
    with suppress(FileNotFoundError, pl.exceptions.PolarsError), folder.open(name) as file:
        return pl.read_parquet(file.read())
    return None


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
    """Those of a Delta table go with its old manifests."""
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
                manifest = json.loads(
                    gzip.decompress(destination.store.read(Manifest.file_name(marker)).read())
                )
                yield from (
                    pl.read_parquet(destination.store.read(name)) for name in manifest.get("hidden", ())
                )


def _session(destination: Any, *, write: bool) -> Any:
    return (
        destination.session(write=write)
        if isinstance(destination, DuckDBDestination)
        else destination.session()
    )


def _hidden_table(session: Any, output: Output) -> SqlTable[Any]:
    name = f"hidden_{re.sub(r'[^a-z0-9]+', '_', output.id)[:40]}_{short_hash(output.id)[:8]}"
    if output.location.kind == "duckdb":
        return DuckDBTable(session, BOOKKEEPING, name)
    from data_engine.storage.postgres.table import PostgresTable

    return PostgresTable(session, BOOKKEEPING, name)
