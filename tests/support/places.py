"""Each kind of destination, opened on a new place, for the tests that all of them must pass."""

import multiprocessing
from dataclasses import replace
from multiprocessing.managers import BaseManager

import pytest
from data_engine.destinations.parquet.destination import ParquetDestination

from data_engine.destinations import open_destination
from data_engine.ledger.database import LedgerDatabase
from data_engine.ledger.folder import LedgerFolder
from data_engine.model.address import Address
from data_engine.model.receipts import PARQUET, Location, Receipt, columns_of
from data_engine.model.seams import WritingFlow
from tests.support.servers import Cable, s3_options

server, slow = pytest.mark.server, pytest.mark.slow
TABLES = ["duckdb", pytest.param("delta", marks=slow), pytest.param("postgres", marks=server)]
REMOTE = [
    pytest.param(kind, marks=server)
    for kind in ("postgres", "delta on s3", "parquet on s3", "parquet on azure", "parquet in the ledger")
]
EVERY = ["parquet", *TABLES[:2], *REMOTE]
EVERY += [pytest.param(f"parquet on {kind}", marks=server) for kind in ("sftp", "smb", "gcs", "sharepoint")]
FLOW = "ws/docs"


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


class Place:
    def __init__(self, kind, request, folder):
        self.kind, self.folder, self.server, files = kind.split()[0], folder, None, None
        if kind in ("postgres", "parquet in the ledger"):
            self.server = request.getfixturevalue("postgres")
            self.address = Address(url=self.server.url)
            if self.kind == PARQUET:
                request.addfinalizer((ledger := LedgerDatabase(self.server.url, folder)).close)
                files = LedgerFolder(ledger, ".state/set_aside")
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
        self.location = Location(self.kind, self.address.stored(folder))
        opening = (self.location, self.address)
        self.destination = ParquetDestination(*opening, files) if files else open_destination(*opening)

    def stage(self, file, frame, *, key=(), order_by=(), irreplaceable=(), **details):
        """As a step stages a file's rows. With no `file`, a batch's. Later names rank later."""
        is_file = self.kind == PARQUET
        receipt = Receipt(
            location=self.location,
            name=f"{file or 'all'}.parquet" if is_file else "t",
            flow=FLOW,
            key=file,
            file="" if is_file else file,
            version="1",
            content=str(hash(str(frame.to_init_repr()))) if frame.height < 20 else "many",
            rows=frame.height,
            columns=columns_of(frame),
            key_columns=tuple(key),
            order_by=tuple(order_by),
            rank=file,
        )
        staged = self.destination.stage(receipt := replace(receipt, **details), frame)
        return replace(staged, writer=WritingFlow(receipt.flow, frozenset, lambda: frozenset(irreplaceable)))

    def publish(self, *staged, remove=()):
        with self.destination.publish(staged, remove) as receipts:
            pass
        return list(receipts)

    def put(self, file, frame, **details):
        return self.publish(self.stage(file, frame, **details))[0]

    def receipts(self, expected=()):
        return sorted(self.destination.receipts(expected, others=True), key=lambda one: one.key)

    def read(self, receipts=None, **options):
        return self.destination.read(receipts or self.receipts(), self.folder / "copies", **options).collect()

    def values(self, *columns, **options):
        """Sorted values of one column, or rows of several."""
        rows = sorted(self.read(**options).select(columns).rows(), key=repr) if self.receipts() else []
        return rows if len(columns) > 1 else [value for (value,) in rows]

    def delete_by_hand(self, condition):
        if self.kind == "delta":
            import deltalake

            deltalake.DeltaTable(self.address.path).delete(condition)
        else:
            self.sql(f"DELETE FROM t WHERE {condition}")

    def sql(self, statement):
        import duckdb

        if self.server:
            return self.server.sql(statement)
        with duckdb.connect(self.address.path) as connection:
            return connection.execute(statement).fetchall()


def on(kinds):
    return pytest.mark.parametrize("place", kinds, indirect=True)
