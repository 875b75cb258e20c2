"""The destination for a local or remote mirror. A Parquet file has its receipt in its footer."""

import io
import json
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import groupby
from typing import BinaryIO

import polars as pl

from data_engine.destinations import workbooks
from data_engine.filesystems.folders import open_folder
from data_engine.model.address import Address
from data_engine.model.receipts import Output, Receipt, stored_path
from data_engine.model.seams import Change, Limits
from data_engine.model.steps import WORKBOOK
from data_engine.storage.batches import Rows, as_parquet, gathered
from data_engine.storage.contents import Content, stream_of
from data_engine.storage.fingerprints import digest_of_stream
from data_engine.storage.folders import LocalFolder

FOOTER_KEY = "data_engine.receipt"
_BYTES_IN_MEMORY = 64 << 20

_inspected: dict[Address, dict[str, tuple[str, Receipt | None]]] = {}
"""For each folder, the signature and receipt of each file that is known, so that none is opened twice."""


class ParquetDestination:
    limits = Limits(ignores_case=False)

    def __init__(self, address: Address) -> None:
        self._folder, self._known = open_folder(address), _inspected.setdefault(address, {})
        self._root, self._suffixes = address.path, [".parquet"]

    def look_for_workbooks(self) -> None:
        """Unknown workbooks are otherwise not opened, since steps may have written thousands by hand."""
        self._suffixes = [".parquet", *workbooks.SUFFIXES]

    def remember(self, output: Output, noted: Mapping[str, Receipt]) -> None:
        """Take receipts, by path, that `receipts` gave in another process. Those files need not be opened."""
        for path, receipt in noted.items():
            is_here = path == stored_path(output.location.address, receipt.name)
            if is_here and self._known.get(receipt.name, ("", None))[1] is None:
                self._known[receipt.name] = receipt.signature, receipt

    def last_seen(self, names: Iterable[str]) -> list[Receipt]:
        """The receipts of these files as they were last read or written, without asking the folder."""
        return [receipt for name in names if (receipt := self._known.get(name, ("", None))[1])]

    def receipts(self, output: Output) -> dict[str, Receipt]:
        written = [name for name, (_, receipt) in list(self._known.items()) if receipt]
        return self._receipts_in(self._folder.signatures(written, others=tuple(self._suffixes)), written)

    def receipts_besides(self, others: Set[int], written: Collection[str]) -> dict[str, Receipt] | None:
        """The receipts but for `others`, or `None` unless all of those are there and unchanged.

        `others` has the hash of each one's name and signature. `written` are names to ask for in any case.
        """
        folder, count, signatures = self._folder, 0, {}
        pairs = (
            folder.walk(".parquet")
            if isinstance(folder, LocalFolder)
            else folder.signatures([], others=".parquet").items()
        )
        for pair in pairs:
            if hash(pair) in others:
                count += 1
            else:
                signatures[pair[0]] = pair[1]
        signatures |= folder.signatures([name for name in written if name not in signatures])
        return self._receipts_in(signatures, written) if count == len(others) else None

    def _receipts_in(self, signatures: Mapping[str, str], written: Collection[str]) -> dict[str, Receipt]:
        found = {}
        for name in set(written) - signatures.keys():
            self._known.pop(name, None)
        for name, signature in signatures.items():
            known = self._known.get(name)
            if known is None or known[0] != signature:
                known = self._known[name] = signature, self._inspect(name, signature, known and known[1])
            if known[1]:
                found[name] = known[1]
        return found

    def apply(self, output: Output, change: Change) -> None:
        for receipt in change.remove:
            if self._root and receipt.ending:
                workbooks.require_closed(self._root / receipt.name)
        # Deletions come first: where case is ignored, Report.parquet and report.parquet are one file.
        staying = {receipt.name for receipt in change.receipts}
        self._folder.delete(going := [old.name for old in change.remove if old.name not in staying])
        for name in going:
            self._known.pop(name, None)
        waiting: list[tuple[Receipt, Content]] = []
        size = 0
        for receipt, batches in groupby(change.rows(), key=lambda pair: pair[0]):
            waiting.append((receipt, content := _file_of(gathered(one for _, one in batches), receipt)))
            if (size := size + len(content)) >= _BYTES_IN_MEMORY:
                self._write(waiting)
                waiting, size = [], 0
        self._write(waiting)

    def rows(self, output: Output, receipts: Sequence[Receipt]) -> pl.LazyFrame:
        frames = []
        for receipt in receipts:
            with self._folder.open(receipt.name) as file:
                content = file.read()
            frames.append(
                pl.DataFrame({WORKBOOK: [workbooks.with_receipt(content, None)]})
                if receipt.ending
                else pl.read_parquet(content)
            )
        return pl.concat(frames, how="diagonal_relaxed").lazy()

    def probe(self) -> None:
        self._folder.probe()

    def _write(self, files: list[tuple[Receipt, Content]]) -> None:
        self._folder.write({receipt.name: content for receipt, content in files})
        signatures = self._folder.signatures([receipt.name for receipt, _ in files])
        for receipt, content in files:
            signature, checksum = signatures.get(receipt.name, ""), digest_of_stream(stream_of(content))
            self._known[receipt.name] = signature, replace(receipt, signature=signature, checksum=checksum)

    def _inspect(self, name: str, signature: str, known: Receipt | None) -> Receipt | None:
        """The receipt of a file that is new to us or has a new signature, or `None` if it is not ours.

        Copying a file or restoring it from a backup changes its signature, and may leave its bytes alone.
        """
        try:
            with self._folder.open(name) as file:
                checksum = digest_of_stream(file) if known and known.checksum else ""
                footer = _workbook_footer(file) if name.endswith(workbooks.SUFFIXES) else footer_of(file)
        except (FileNotFoundError, IsADirectoryError):
            return None
        except PermissionError:
            if not name.endswith(workbooks.SUFFIXES):
                raise
            footer, checksum = None, ""  # Windows lets nobody read the mark that Excel puts beside one.
        if known and checksum and checksum == known.checksum:
            return replace(known, signature=signature)
        if footer is None:  # Our file, cut short or saved in Excel.
            return known and replace(known, signature=signature, is_intact=False)
        stored = Receipt.from_json(json.loads(footer[FOOTER_KEY])) if FOOTER_KEY in footer else None
        if stored is None or stored.name != name:
            return None
        is_damaged = known is not None and bool(checksum) and stored.of == known.of
        return replace(stored, signature=signature, is_intact=not is_damaged)


def _file_of(rows: Rows, receipt: Receipt) -> Content:
    if receipt.ending and isinstance(rows, pl.DataFrame):
        return workbooks.with_receipt(rows.item(), receipt)
    return as_parquet(rows, metadata={FOOTER_KEY: json.dumps(receipt.to_json())})


def _workbook_footer(file: BinaryIO) -> dict[str, str] | None:
    return {FOOTER_KEY: text} if (text := workbooks.receipt_text(file)) else None


def footer_of(file: BinaryIO) -> dict[str, str] | None:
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
