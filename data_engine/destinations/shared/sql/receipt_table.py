"""The table `_data_engine.receipts`, which has a row for each receipt of each table in its database."""

import json
import time
from collections.abc import Sequence
from typing import Any

import polars as pl

from data_engine.destinations.shared.keys import TableKey, rank_of
from data_engine.destinations.shared.table_rows import as_valid_text
from data_engine.model.receipts import Location, Receipt, table_in
from data_engine.storage.names import short_hash
from data_engine.storage.sql_table import SqlTable

SCHEMA = pl.Schema(
    dict.fromkeys(("table_name", "slot", "matching", "flow", "file", "rank", "table_key"), pl.String())
    | {"written": pl.Int64(), "receipt": pl.String()}
)


class ReceiptTable:
    def __init__(self, stored: SqlTable[Any], location: Location) -> None:
        self._stored, self._db, self._location = stored, stored.session, location
        self.sql = stored.sql

    def id_of(self, table: str) -> str:
        return table_in(self._location, table)

    def table_names(self) -> list[str]:
        return [name for (name,) in self._run(f"SELECT DISTINCT table_name FROM {self.sql}")]

    def all(self, table: str) -> list[Receipt]:
        return self._select("table_name = $1", self.id_of(table))

    def flows(self, table: str) -> list[str]:
        query = f"SELECT DISTINCT flow FROM {self.sql} WHERE table_name = $1"
        return [flow for (flow,) in self._run(query, self.id_of(table))]

    def key_of(self, table: str) -> TableKey | None:
        """The table's key, which is stored beside each of its receipts, or `None` if it has no receipts."""
        rows = self._run(f"SELECT table_key FROM {self.sql} WHERE table_name = $1 LIMIT 1", self.id_of(table))
        return TableKey.from_text(rows[0][0]) if rows else None

    def set_key(self, table: str, key: TableKey) -> None:
        query = f"UPDATE {self.sql} SET table_key = $2 WHERE table_name = $1"
        self._run(query, self.id_of(table), key.to_text())

    def ranks(self, table: str) -> str:
        """The name of a temporary table of `flow`, `file` and `place`. A later file has a greater place."""
        view, _ = self._db.register_frame(pl.DataFrame({"table": [self.id_of(table)]}))
        return self._db.temp_table(  # type: ignore[no-any-return]
            'SELECT flow, file, row_number() OVER (ORDER BY rank COLLATE "C", flow COLLATE "C") AS place '
            f"FROM {self.sql} WHERE table_name IN (SELECT c0 FROM {view}) AND file <> ''"
        )

    def writers_of(self, receipt: Receipt) -> list[Receipt]:
        """The receipts of all the files that wrote these rows with `replace_rows_by_file`, oldest first."""
        return self._select("table_name = $1 AND matching = $2", receipt.slot[1], _matching(receipt))

    def take(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        """Delete the receipts that are stored in these slots, and give them."""
        if not (receipts and self._stored.columns):
            return []
        view, _ = self._db.register_frame(pl.DataFrame({"slot": [_slot(one) for one in receipts]}))
        query = f"DELETE FROM {self.sql} WHERE slot IN (SELECT c0 FROM {view}) RETURNING receipt"
        return self._parse(self._db.run(query))

    def put(self, receipts: Sequence[Receipt], key: TableKey | None = None) -> None:
        rows = [
            (
                *(one.slot[1], _slot(one), _matching(one), one.flow, as_valid_text(one.file), rank_of(one)),
                *(key.to_text() if key else "", time.time_ns(), json.dumps(one.to_json())),
            )
            for one in receipts
        ]
        if rows:
            self._stored.append(pl.DataFrame(rows, schema=SCHEMA, orient="row"))

    def clear(self, table: str) -> None:
        self._run(f"DELETE FROM {self.sql} WHERE table_name = $1", self.id_of(table))

    def _run(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        return self._db.run(sql, *values) if self._stored.columns else []

    def _select(self, condition: str, *values: object) -> list[Receipt]:
        return self._parse(
            self._run(f"SELECT receipt FROM {self.sql} WHERE {condition} ORDER BY written", *values)
        )

    def _parse(self, rows: Sequence[tuple[str, ...]]) -> list[Receipt]:
        return [Receipt.from_json(json.loads(text), self._location) for (text,) in rows]


def _slot(receipt: Receipt) -> str:
    return short_hash(str(receipt.slot[1]), receipt.flow, receipt.key, receipt.file, _matching(receipt))


def _matching(receipt: Receipt) -> str:
    return json.dumps([receipt.match[0].lower(), receipt.match[1]]) if receipt.match else ""
