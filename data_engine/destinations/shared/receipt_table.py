"""The table `_data_engine.receipts`, which has a row for each receipt of each table in its database."""

import json
import time
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from data_engine.model.receipts import TIME_MODULUS, Output, Receipt
from data_engine.storage.names import short_hash
from data_engine.storage.sql_table import SqlTable

SCHEMA = pl.Schema(
    dict.fromkeys(("table_name", "slot", "matching"), pl.String())
    | {"written": pl.Int64(), "receipt": pl.String()}
)


class ReceiptTable:
    """The receipts of one output."""

    def __init__(self, stored: SqlTable[Any], output: Output) -> None:
        self._stored, self._db, self._id = stored, stored.session, output.id

    def all(self) -> dict[str, Receipt]:
        return self._where("true")

    def of_files(self, flow: str, keys: Collection[str]) -> dict[str, Receipt]:
        """The receipts of these files of a flow that runs file by file."""
        return self._where(self._is_among("slot", [self._slot(flow, key, file=key) for key in keys]))

    def count_and_written(self) -> tuple[int, int]:
        """Two parts of the `Tally` of all the receipts."""
        sums = f"count(*), coalesce(sum(written % {TIME_MODULUS}), 0)"
        rows = self._run(f"SELECT {sums} FROM {self._stored.sql} WHERE table_name = $1")
        return (int(rows[0][0]), int(rows[0][1])) if rows else (0, 0)

    def take(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        """Delete the receipts that are stored in these slots, and give them."""
        slots = [self._slot(one.of.flow, one.of.key, one.file) for one in receipts if not one.match]
        matches, found = [one.table_slot for one in receipts if one.match], []
        for column, values in (("slot", slots), ("matching", matches)):
            if values and self._stored.columns:
                wanted = f"table_name = $1 AND {self._is_among(column, values)}"
                found += self._run(f"DELETE FROM {self._stored.sql} WHERE {wanted} RETURNING receipt")
        return [Receipt.from_json(json.loads(text)) for (text,) in found]

    def put(self, receipts: Sequence[Receipt]) -> None:
        now, rows = time.time_ns(), []
        for one in receipts:
            matching = one.table_slot if one.match else ""
            slot = self._slot(one.of.flow, one.of.key, one.file, matching)
            rows.append((self._id, slot, matching, now, json.dumps(one.to_json())))
        if rows:
            self._stored.append(pl.DataFrame(rows, schema=SCHEMA, orient="row"))

    def clear(self) -> None:
        self._run(f"DELETE FROM {self._stored.sql} WHERE table_name = $1")

    def _where(self, condition: str) -> dict[str, Receipt]:
        query = f"SELECT receipt, written FROM {self._stored.sql} WHERE table_name = $1 AND {condition}"
        rows = self._run(f"{query} ORDER BY written")
        receipts = (Receipt.from_json(json.loads(text) | {"signature": str(at)}) for text, at in rows)
        return {receipt.table_slot: receipt for receipt in receipts}

    def _run(self, sql: str) -> list[tuple[Any, ...]]:
        return self._db.run(sql, self._id) if self._stored.columns else []

    def _is_among(self, column: str, values: list[str]) -> str:
        view, _ = self._db.register_frame(pl.DataFrame({column: values}, {column: pl.String}))
        return f"{column} IN (SELECT c0 FROM {view})"

    def _slot(self, flow: str, key: str, file: str, matching: str = "") -> str:
        return short_hash(self._id, flow, key, file, matching)
