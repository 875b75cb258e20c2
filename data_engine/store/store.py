"""Opening the store, and the objects in it.

An object is never changed, and its name is `objects/<area>/<digest>`. Each flow writes to an area of its own.
Whoever adds to an area, or deletes from it, holds its lock until the ledger agrees. So clean-up can never
take an object that a run has just put there and is about to record.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import polars as pl

from data_engine.errors import LostResultError, UnavailableError
from data_engine.filesystems.backoff import backing_off
from data_engine.filesystems.folders import open_folder
from data_engine.ledger.folder import LedgerFolder
from data_engine.ledger.ledger import Ledger
from data_engine.model.address import Address
from data_engine.model.facts import new_id
from data_engine.storage.batches import batches_in
from data_engine.storage.contents import Content, copy_of, stream_of
from data_engine.storage.fingerprints import digest_of, digest_of_stream
from data_engine.storage.folders import Folder, LocalFolder
from data_engine.storage.locks import BaseLock
from data_engine.storage.names import short_hash

STORE_VARIABLE = "DATA_ENGINE_STORE"
_MARKER = "ledger.json"


def area_of(flow_id: str) -> str:
    return short_hash(flow_id)[:12]


def object_name(flow_id: str, digest: str, suffix: str = ".parquet") -> str:
    return f"{area_of(flow_id)}/{digest}{suffix}"


class Store:
    """Opening it raises `UnavailableError` unless it is this ledger's store, or one may be started."""

    def __init__(
        self, ledger: Ledger, state: Path, *, is_scratch: bool = False, start_afresh: bool = False
    ) -> None:
        self._ledger = ledger
        self._named = "" if is_scratch else os.environ.get(STORE_VARIABLE, "")
        self.is_in_ledger = not (self._named or ledger.database.is_sqlite)
        address = Address.resolve(self._named, Path.cwd()) if self._named else Address(state / "store")
        self.name = "the ledger" if self.is_in_ledger else str(address)
        self.folder: Folder = (
            LedgerFolder(ledger.database, "store") if self.is_in_ledger else open_folder(address)
        )
        self._objects = self.folder.under("objects")
        with backing_off(state, address.url, address.options):
            marker = self._marker()
        if not marker or marker["ledger"] != ledger.database.about().get("ledger"):
            with ledger.lock("store", "The store"):
                marker = self._pair(start_afresh)
        self.ledger_id: str = marker["ledger"]
        """The id that the ledger, the store and all their receipts share."""
        self.born: str = marker["born"]
        """It is different in a store that was lost and started again."""

    def lock(self, area: str) -> BaseLock:
        return self._ledger.lock(f"store {area}", "The store")

    def put(self, objects: Mapping[str, Content]) -> None:
        """The caller holds the area's lock."""
        self._objects.write(objects)

    def delete(self, names: Collection[str]) -> None:
        """The caller holds the area's lock."""
        self._objects.delete(list(names))

    def names_in(self, area: str) -> set[str]:
        return {f"{area}/{name}" for name in self._objects.under(area).signatures([], others="")}

    def discard_drafts(self, area: str) -> None:
        """Delete what a killed writer left. The caller holds the area's lock."""
        if isinstance(self._objects, LocalFolder):
            self._objects.under(area).discard_drafts()

    def path_of(self, name: str) -> str:
        """Where an object is, for people."""
        return f"{self.name}/objects/{name}"

    def batches(self, name: str, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        """A result's rows. A large one is read from a copy, which outlasts any clean-up."""
        with self._reading(name), self._objects.open(name) as file:
            content = copy_of(file)
        self._check(name, digest_of_stream(stream_of(content)))
        return batches_in(content, columns)

    def frame(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.concat(self.batches(name, columns))

    def copy(self, name: str, target: Path) -> Path:
        """Put an object at `target`, where it outlasts any clean-up."""
        with self._reading(name), self._objects.open(name) as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        self._check(name, digest_of(target))
        return target

    def _check(self, name: str, digest: str) -> None:
        """A damaged object is moved out of the way. It is then lost, and is made again if it can be."""
        if digest != PurePosixPath(name).stem:
            with self._reading(name), self._objects.open(name) as file:
                self.folder.under("damaged").write({name: copy_of(file)})
            self._objects.delete([name])
            raise LostResultError(
                f"{self.path_of(name)} is damaged: it does not have its digest. It was moved to the store's "
                "folder damaged. Put it back from a backup, unless it is of a file that can run again."
            )

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            if not name:
                raise FileNotFoundError
            yield
        except FileNotFoundError:
            raise LostResultError(
                f"The store lacks {self.path_of(name)}. If it is of a file that is still there, it will be "
                "made again. Otherwise put it back from a backup."
            ) from None

    def _marker(self) -> dict[str, str]:
        try:
            with self.folder.open(_MARKER) as file:
                return dict(json.load(file))
        except FileNotFoundError:
            return {}

    def _pair(self, start_afresh: bool) -> dict[str, str]:
        """Give a new ledger the id of the store, or a new store that of the ledger."""
        marker, about = self._marker(), self._ledger.database.about()
        ledger_id = about.get("ledger") or marker.get("ledger") or new_id()
        if marker and marker["ledger"] != ledger_id:
            raise UnavailableError(
                f"The store, {self.name}, belongs to another ledger. Give each project a store of its own."
            )
        # The default store is beside the ledger, so if it is not there it is lost, and not just unmounted.
        if not marker and "ledger" in about and (self._named or about["store"]) and not start_afresh:
            raise UnavailableError(
                f"The store, {self.name}, is empty, as a share that is not mounted would be. Mount it, or "
                f"check {STORE_VARIABLE}. If the store is lost for good, start a new one: data-engine adopt "
                "FLOW"
            )
        if not marker:
            marker = {"ledger": ledger_id, "born": new_id()}
            self.folder.write({_MARKER: json.dumps(marker).encode()})
        self._ledger.database.set_about({"ledger": ledger_id, "store": self.name if self._named else ""})
        return marker
