"""The destination for Parquet files in a folder. Each file has its receipt in its footer."""

import io
import json
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import polars as pl

from data_engine.destinations.parquet.local_folder import LocalFolder
from data_engine.destinations.parquet.output_folder import OutputFolder
from data_engine.destinations.parquet.remote_folder import RemoteFolder
from data_engine.destinations.shared.stacking import scan_stacked
from data_engine.errors import DataError
from data_engine.model.address import Address
from data_engine.model.receipts import Location, Receipt
from data_engine.model.seams import Staged
from data_engine.storage.fingerprints import digest_of_stream

FOOTER_KEY = "data_engine.receipt"

_inspected: dict[tuple[Address, str], tuple[str, Receipt | None, str | None]] = {}
"""The signature, receipt and checksum of each file that had to be opened, so that it is opened only once."""


class ParquetDestination:
    def __init__(self, location: Location, address: Address, folder: OutputFolder | None = None) -> None:
        self._location, self._address = location, address
        self.folder: OutputFolder = folder or (
            LocalFolder(address.path) if address.path else RemoteFolder(address)
        )

    def stage(self, receipt: Receipt, frame: pl.DataFrame) -> Staged:
        footer = json.dumps(replace(receipt, checksum="", signature="").to_json())
        if objects := [column.name for column in frame if column.dtype == pl.Object]:
            raise DataError(f'Column "{objects[0]}" holds Python objects, which Parquet cannot. Cast it.')
        try:
            frame.write_parquet(buffer := io.BytesIO(), metadata={FOOTER_KEY: footer})
        except pl.exceptions.PolarsError as error:
            raise DataError(f"The frame cannot be stored as Parquet: {error}") from error
        content = buffer.getvalue()
        return Staged(replace(receipt, checksum=digest_of_stream(io.BytesIO(content)), signature=""), content)

    @contextmanager
    def publish(self, staged: Sequence[Staged], remove: Sequence[Receipt]) -> Iterator[Sequence[Receipt]]:
        write = {item.receipt.name: item.payload for item in staged}
        leaving = [old for old in remove if old.name not in write]
        there = self.folder.signatures([old.name for old in leaving])
        delete = [old.name for old in leaving if self._is_still_ours(old, there.get(old.name))]
        with self.folder.change(write, delete) as signatures:
            yield (receipts := [item.receipt for item in staged])
        # A remote folder knows the signatures only now, so the list that the caller has is updated.
        receipts[:] = [replace(one, signature=signatures.get(one.name, "")) for one in receipts]

    def discard_drafts(self, receipts: Sequence[Receipt]) -> None:
        if isinstance(self.folder, LocalFolder):
            for receipt in receipts:
                with suppress(OSError):
                    self.folder.discard_draft(receipt.name)

    def receipts(self, expected: Sequence[Receipt], *, others: bool) -> list[Receipt]:
        signatures = self.folder.signatures([one.name for one in expected], others=others)
        found = []
        for receipt in expected:
            if (signature := signatures.get(receipt.name)) == receipt.signature:
                found.append(receipt)
            elif signature and (actual := self._verify(receipt, signature)):
                found.append(actual)
        for name in signatures.keys() - {one.name for one in expected}:
            if (stored := self._inspect(name, signatures[name], whole=False)[0]) and stored.name == name:
                found.append(stored)
        return found

    def read(self, receipts: Sequence[Receipt], folder: Path, *, every_row: bool = False) -> pl.LazyFrame:
        (folder := folder / secrets.token_hex(6)).mkdir(parents=True)
        copies = {}
        for number, receipt in enumerate({one.name: one for one in receipts}.values()):
            copy = folder / f"{number}.parquet"
            with self.folder.open(receipt.name) as source, copy.open("wb") as target:
                shutil.copyfileobj(source, target)
            copies[copy] = receipt.key or receipt.name
        return scan_stacked(copies)

    def shape(self, name: str) -> str:
        return ""

    def row_count(self, name: str) -> int:
        return 0

    def probe(self) -> None:
        self.folder.probe()

    def _verify(self, expected: Receipt, signature: str) -> Receipt | None:
        """The receipt of a file whose signature has changed, or `None` if it is damaged or is not ours.

        Copying a file or restoring it from a backup changes its signature, and may leave its bytes alone.
        """
        stored, checksum = self._inspect(expected.name, signature, whole=True)
        if checksum == expected.checksum:
            return replace(expected, signature=signature)
        if stored is None or stored.name != expected.name:
            return None
        # The recorded receipt with other bytes than were recorded means that the file is damaged.
        is_damaged = expected.checksum and stored.made_alike(expected)
        return None if is_damaged else replace(stored, checksum=checksum or "")

    def _inspect(self, name: str, signature: str, *, whole: bool) -> tuple[Receipt | None, str | None]:
        """The receipt in a file's footer and, with `whole`, the checksum of all its bytes."""
        known = _inspected.get((self._address, name))
        if known is None or known[0] != signature or (whole and known[2] is None):
            try:
                with self.folder.open(name) as file:
                    checksum = digest_of_stream(file) if whole else None
                    footer = _footer(file) or {}
            except (FileNotFoundError, IsADirectoryError):
                return None, None
            stored = None
            if FOOTER_KEY in footer:
                stored = Receipt.from_json(json.loads(footer[FOOTER_KEY]), self._location)
            known = _inspected[self._address, name] = signature, stored, checksum
        return known[1] and replace(known[1], location=self._location, signature=signature), known[2]

    def _is_still_ours(self, receipt: Receipt, signature: str | None) -> bool:
        """Whether the file may be deleted. Another unit's output or a person's file may have its name."""
        if signature in (None, receipt.signature):
            return True
        stored, checksum = self._inspect(receipt.name, signature or "", whole=True)
        if stored or checksum == receipt.checksum:
            return not stored or (stored.flow, stored.key) == (receipt.flow, receipt.key)
        if checksum is None:  # A folder has taken the name.
            return False
        with self.folder.open(receipt.name) as file:
            return _footer(file) is None


def _footer(file: BinaryIO) -> dict[str, str] | None:
    """A file's key-value metadata, or `None` if it is not whole Parquet. Only its end is read."""
    size = file.seek(0, io.SEEK_END)
    file.seek(max(0, size - 8))
    ending = file.read(8)
    length = int.from_bytes(ending[:4], "little")
    if ending[4:] != b"PAR1" or length + 12 > size:
        return None
    file.seek(size - 8 - length)
    try:
        return pl.read_parquet_metadata(io.BytesIO(b"PAR1" + file.read()))
    except pl.exceptions.PolarsError:
        return None
