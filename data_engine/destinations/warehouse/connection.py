"""Reaching one schema of a warehouse through dlt: its SQL client, its catalog and its loader."""

import copy
import json
import os
import secrets
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import dlt
import polars as pl
from dlt.common.runtime.anon_tracker import disable_anon_tracker
from dlt.common.schema.utils import new_table
from sqlglot import exp

from data_engine.destinations.warehouse import types
from data_engine.redaction import remember_secrets
from data_engine.storage.names import short_hash

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
disable_anon_tracker()  # Other code in this process may have started it already.


class Connection:
    """Names are given as the warehouse spells them. Use `client` as a context manager to connect."""

    def __init__(self, destination: Any, schema: str) -> None:
        self._destination, self._schema = copy.copy(destination), schema
        self._destination.caps_params = destination.caps_params | {"naming_convention": "direct"}
        if destination.destination_type.endswith(".bigquery"):
            self._destination.caps_params["type_mapper"] = types.BigQueryTypes
        self._settings = destination.configuration(destination.spec()._bind_dataset_name(schema))
        remember_secrets(dict(self._settings.credentials or {}))
        self.client = self._client_for(_dlt_schema("data_engine", {}))
        self.sql = self.client.sql_client
        self.table, self.column = self.sql.make_qualified_table_name, self.sql.escape_column_name

    def run(self, sql: str) -> list[Any]:
        return list(self.sql.execute_sql(sql) or ())

    def columns_of(self, table: str) -> dict[str, pl.DataType]:
        found = self.client.get_storage_table(table)[1] if self.client.is_storage_initialized() else {}
        stored = self.client.get_stored_schema(f"table_{short_hash(table)}") if found else None
        columns = json.loads(stored.schema)["tables"][table]["columns"] if stored else {}
        declared = {name.lower(): column for name, column in columns.items()}
        return {name: types.polars_type(one, declared.get(name.lower(), {})) for name, one in found.items()}

    def declare(self, table: str, columns: Mapping[str, pl.DataType]) -> None:
        """Make the table, or add the columns that it lacks. dlt keeps the declaration in `_dlt_version`."""
        with self._client_for(_dlt_schema(f"table_{short_hash(table)}", {table: columns})) as client:
            client.initialize_storage()
            client.update_stored_schema()

    def retype(self, table: str, column: str, dtype: pl.DataType) -> None:
        """Change a column's type in place, which dlt has no call for."""
        kind = self.client.type_mapper.to_destination_type(types.dlt_column(column, dtype), new_table(table))
        kind = kind if isinstance(kind, str) else str(kind.compile(self.sql.dialect))
        change = exp.AlterColumn(this=exp.var(self.column(column)), dtype=exp.var(kind))
        self.run(f"ALTER TABLE {self.table(table)} {change.sql(self.client.capabilities.sqlglot_dialect)}")

    def load(self, tables: Mapping[str, pl.Schema], *contents: Iterable[pl.DataFrame]) -> None:
        """Fill new tables in one load. A table that gets no row is not made."""
        rows = [
            dlt.resource((frame.to_arrow() for frame in frames if frame.height), name=name)
            for name, frames in zip(tables, contents, strict=True)
        ]
        # dlt would choose CSV for Postgres, which cannot carry bytes.
        has_bytes = any(pl.Binary in columns.dtypes() for columns in tables.values())
        takes_inserts = "insert_values" in self.client.capabilities.supported_loader_file_formats
        form: Any = "insert_values" if has_bytes and takes_inserts else None
        with tempfile.TemporaryDirectory(prefix="data-engine-") as folder:
            pipeline = dlt.pipeline("data_engine", folder, destination=self._destination)
            pipeline.config.restore_from_destination = False
            try:
                schema = _dlt_schema("data_engine", tables)
                pipeline.run(rows, schema=schema, dataset_name=self._schema, loader_file_format=form)
            finally:
                pipeline.deactivate()

    def _client_for(self, schema: dlt.Schema) -> Any:
        client = self._destination.client(schema, copy.copy(self._settings))
        if client.config.destination_type == "sqlalchemy":
            # dlt gives SQL to `sqlalchemy.text`, which takes `:x` in a name for a parameter and doubles `%`.
            execute = client.sql_client.execute_query
            client.sql_client.execute_query = lambda sql, *values, **named: execute(
                sql.replace(":", r"\:").replace("%%", "%") if isinstance(sql, str) and not named else sql,
                *values,
                **named,
            )
        return client


def _dlt_schema(name: str, tables: Mapping[str, Mapping[str, pl.DataType]]) -> dlt.Schema:
    schema = dlt.Schema(name, normalizers={"names": "direct"})
    for table, columns in tables.items():
        declared = new_table(table, columns=[types.dlt_column(*one) for one in columns.items()])
        # dlt takes a schema that it has seen before to be in place, although the table may have been dropped.
        schema.update_table(declared | {"description": secrets.token_hex(8)}, normalize_identifiers=False)
    schema._bump_version()
    return schema
