"""Each kind of destination, opened on a new place, for the tests that all of them must pass."""

import multiprocessing
from dataclasses import replace
from multiprocessing.managers import BaseManager

import pytest

from data_engine.destinations import open_destination
from data_engine.model.address import Address
from data_engine.model.receipts import Location, Output
from data_engine.model.warehouses import url_of
from data_engine.testing import contract
from tests.support.servers import Cable, s3_options

server, slow = pytest.mark.server, pytest.mark.slow
TABLES = ["duckdb", pytest.param("delta", marks=slow), pytest.param("postgres", marks=server)]
WAREHOUSES = [pytest.param("dlt duckdb", marks=slow)]
WAREHOUSES += [pytest.param(kind, marks=server) for kind in ("mysql", "dlt postgres")]
REMOTE = [
    pytest.param(kind, marks=server)
    for kind in ("postgres", "delta on s3", "parquet on s3", "parquet on azure")
]
EVERY = ["parquet", *TABLES[:2], *REMOTE, *WAREHOUSES]
EVERY += [pytest.param(f"parquet on {kind}", marks=server) for kind in ("sftp", "smb", "gcs", "sharepoint")]

_NOWHERE = {"short duration", "huge", "object"}
_NOT_TO_THE_NANOSECOND = _NOWHERE | {"nanoseconds", "nanoseconds of a day"}
_NOT_IN_A_WAREHOUSE = _NOT_TO_THE_NANOSECOND | {"duration", "nul", "not finite", "two\nlines"}
_NOT_IN_A_WAREHOUSE |= {"struct", "lists", "texts", "binaries", "array"}
REFUSED = {
    "duckdb": _NOWHERE,
    "delta": _NOT_TO_THE_NANOSECOND | {"time", "duration"},
    "postgres": _NOT_TO_THE_NANOSECOND | {"struct", "lists", "nul", "é" * 32, "xmin"},
    "mysql": _NOT_IN_A_WAREHOUSE,
    "dlt duckdb": _NOT_IN_A_WAREHOUSE,
    "dlt postgres": _NOT_IN_A_WAREHOUSE | {"é" * 32, "xmin"},
}


def delta_options(port):
    """With every credential given, deltalake looks for none elsewhere."""
    options = {name: s3_options(port)[name] for name in ("key", "secret", "endpoint_url")}
    return options | {"AWS_REGION": "us-east-1", "allow_http": True}


class _Elsewhere(BaseManager):
    """deltalake keeps Python's lock during some requests, which would stall a cable in this process."""


class _CableElsewhere(Cable):
    def own_port(self):
        return self.port


_Elsewhere.register("cable", _CableElsewhere)


class Place(contract.Place):
    def __init__(self, kind, request, folder):
        self.kind, self.server, table = kind.split()[0], None, "t"
        if kind == "postgres":
            self.server = request.getfixturevalue("postgres")
            self.address = Address(url=self.server.url)
        elif kind == "mysql":
            self.server = request.getfixturevalue("mariadb")
            self.address, table = Address(url=self.server.url), f"{self.server.name}.t"
        elif self.kind == "dlt":
            import dlt

            self._file, table = folder / "db.duckdb", "s.t"
            self.server = request.getfixturevalue("postgres") if kind == "dlt postgres" else None
            given = getattr(dlt.destinations, kind.split()[1])(
                self.server.url if self.server else str(self._file)
            )
            self.address = Address(url=url_of(given), options={"destination": given})
        elif " on " in kind:
            self.server = request.getfixturevalue(kind.split()[-1])
            options = self.server.options
            if self.kind == "delta":
                (manager := _Elsewhere(ctx=multiprocessing.get_context("fork"))).start()
                request.addfinalizer(manager.shutdown)
                self.server = replace(self.server, cable=manager.cable(self.server.cable.server_port))
                options = delta_options(self.server.cable.own_port())
            self.address = Address(url=f"{self.server.url}/t", options=options)
        else:
            self.address = Address(folder / ("db.duckdb" if kind == "duckdb" else "t"))
            self._file = self.address.path
        output = Output(
            Location(self.kind, self.address.stored(folder)), "" if self.kind == "parquet" else table
        )
        refuses = REFUSED.get(kind, ())
        super().__init__(open_destination(self.kind, self.address), output, refuses)
        if self.kind == "parquet":
            self.not_in_names = '\\"*?' if kind.endswith(("smb", "sharepoint")) else "\\"

    def delete_by_hand(self, column, value):
        if self.kind == "delta":
            import deltalake

            deltalake.DeltaTable(self.address.path).delete(f"{column} = {value!r}")
        else:
            self.sql(f"DELETE FROM {self.output.table} WHERE {column} = {value!r}")

    def sql(self, statement):
        import duckdb

        if self.server:
            return self.server.sql(statement)
        with duckdb.connect(self._file) as connection:
            return connection.execute(statement).fetchall()


def on(kinds):
    return pytest.mark.parametrize("place", kinds, indirect=True)
