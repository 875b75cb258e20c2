"""Each kind of destination, opened on a new place, for the tests that all of them must pass."""

import multiprocessing
from dataclasses import replace
from multiprocessing.managers import BaseManager

import polars as pl
import pytest

from data_engine.destinations import open_destination
from data_engine.model.address import Address
from data_engine.model.receipts import Location, Output, Provenance
from data_engine.planning.copies import receipt_for
from data_engine.runtime.syncing.changes import change_between
from data_engine.store.results import result_of
from tests.support.servers import Cable, s3_options

server, slow = pytest.mark.server, pytest.mark.slow
TABLES = ["duckdb", pytest.param("delta", marks=slow), pytest.param("postgres", marks=server)]
REMOTE = [
    pytest.param(kind, marks=server)
    for kind in ("postgres", "delta on s3", "parquet on s3", "parquet on azure")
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
    """One output, which is changed as a sync would change it. Its results are in memory."""

    def __init__(self, kind, request, folder):
        self.kind, self.server, self._store = kind.split()[0], None, {}
        if kind == "postgres":
            self.server = request.getfixturevalue("postgres")
            self.address = Address(url=self.server.url)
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
        self.output = Output(
            Location(self.kind, self.address.stored(folder)), "" if self.kind == "parquet" else "t"
        )
        self.destination = open_destination(self.kind, self.address)

    def make(self, file, frame, *, key=(), order_by=(), flow=FLOW, version="1"):
        """Keep a file's result, and give its receipt. With no `file`, a batch's. Later names rank later."""
        result, content = result_of(frame, flow)
        self._store[result.stored] = content
        receipt = receipt_for(result, Provenance(flow=flow, key=file, version=version), self.output.table)
        if self.output.is_folder:
            return replace(receipt, name=f"{file or 'all'}.parquet")
        return replace(receipt, file=file, key_columns=tuple(key), order_by=tuple(order_by), rank=file)

    def change(self, *coming, remove=(), lasting=()):
        """What puts these receipts of one flow in their slots, and empties the slots of `remove`."""
        flow = [*coming, *remove][0].of.flow
        before = {one.slot_in(self.output): one for one in self.receipts() if one.of.flow == flow}
        slots = {one.slot_in(self.output) for one in (*coming, *remove)}
        after = {slot: one for slot, one in before.items() if slot not in slots}
        after |= {one.slot_in(self.output): one for one in coming}
        return change_between(before, after, slots, self._read_result, lasting)

    def _read_result(self, name, columns):
        return pl.read_parquet(self._store[name], columns=columns)

    def apply(self, change):
        self.destination.apply(self.output, change)

    def sync(self, *coming, **options):
        self.apply(self.change(*coming, **options))

    def put(self, file, frame, **details):
        self.sync(receipt := self.make(file, frame, **details))
        return receipt

    def receipts(self):
        """By key, without the signatures that a folder adds."""
        found = self.destination.receipts(self.output).values()
        return sorted((replace(one, signature="", checksum="") for one in found), key=lambda one: one.of.key)

    def read(self, receipts=None):
        return self.destination.rows(self.output, receipts or self.receipts()).collect()

    def values(self, *columns):
        """Sorted values of one column, or rows of several."""
        rows = sorted(self.read().select(columns).rows(), key=repr) if self.receipts() else []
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
