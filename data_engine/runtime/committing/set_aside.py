"""Copies of outputs that are no longer in their destinations, kept as Parquet under `.state/set_aside/`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from data_engine.destinations.shared.table_rows import as_valid_text
from data_engine.errors import MissingError, UnavailableError
from data_engine.model.files import base_name
from data_engine.model.receipts import PARQUET, SOURCE_FILE, Location, Receipt
from data_engine.model.seams import Destination
from data_engine.runtime.looking.outputs import is_this_flow
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.scratch import scratch_folder
from data_engine.storage.names import portable, short_hash

_READ_AT_ONCE = 200


def frames_of(stores: FlowStores, receipts: Sequence[Receipt]) -> Iterator[tuple[Receipt, pl.DataFrame]]:
    """Read each of these outputs back from its destination. One that is no longer there is skipped."""
    by_output = defaultdict(list)
    for receipt in receipts:
        by_output[receipt.location, "" if receipt.is_file else receipt.name, receipt.flow].append(receipt)
    for (location, *_), wanted in by_output.items():
        destination = stores.destination(location)
        there = destination.receipts(wanted, others=False)
        slots = {receipt.slot for receipt in (wanted if there is None else there)}
        wanted = [receipt for receipt in wanted if receipt.slot in slots]
        by_file = [receipt for receipt in wanted if receipt.file and not receipt.is_file]
        groups = [[receipt] for receipt in wanted if receipt.is_file or not receipt.file]
        groups += [by_file[start : start + _READ_AT_ONCE] for start in range(0, len(by_file), _READ_AT_ONCE)]
        for group in groups:
            try:
                with scratch_folder(stores.state) as folder:
                    frame = destination.read(group, folder, every_row=True).collect()
            except MissingError:
                continue
            yield from ((one, rows) for one, rows in _split(frame, group) if rows.height or not one.rows)


def _split(frame: pl.DataFrame, receipts: Sequence[Receipt]) -> Iterator[tuple[Receipt, pl.DataFrame]]:
    """Divide rows that were read together into one frame for each receipt, with that file's own columns."""
    if receipts[0].is_file:
        yield receipts[0], frame
        return
    parts = frame.partition_by(SOURCE_FILE, as_dict=True) if receipts[0].file else {("",): frame}
    for receipt in receipts:
        rows = parts.get((as_valid_text(receipt.file),), frame.clear())
        rows = rows.drop(SOURCE_FILE) if receipt.file else rows
        # The other files' columns are empty here, and are dropped. One that a person has filled is kept.
        own = {name.lower() for name, _ in receipt.columns}
        unused = [one.name for one in rows if one.name.lower() not in own and one.null_count() == rows.height]
        yield receipt, rows.drop(unused if own else [])


class SetAside:
    """The folder of copies. With a `label`, it handles the copies that serve only to undo one attempt."""

    def __init__(self, stores: FlowStores, label: str = "") -> None:
        self._stores, self._label = stores, label
        self._location = Location(PARQUET, portable(stores.state / "set_aside", stores.home))

    @property
    def _folder(self) -> Destination:
        return self._stores.destination(self._location)

    def save(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        """Copy what these slots hold, and give the receipts that have a copy."""
        for receipt, frame in frames_of(self._stores, receipts):
            with self._folder.publish([self._folder.stage(self._copy_of(receipt), frame)], []):
                pass
        return self._with_copies(receipts)

    def frames(self, receipts: Sequence[Receipt]) -> Iterator[tuple[Receipt, pl.DataFrame]]:
        """Read the copies of these outputs. One that has no copy is skipped."""
        for receipt in self._with_copies(receipts):
            with scratch_folder(self._stores.state) as folder:
                frame = self._folder.read([self._copy_of(receipt)], folder).collect()
            yield receipt, frame

    def discard(self, receipts: Sequence[Receipt]) -> None:
        if receipts:
            with self._folder.publish([], [self._copy_of(receipt) for receipt in receipts]):
                pass

    def stored_receipts(self, opened: OpenFlow) -> Iterator[Receipt]:
        """The receipts of a flow's set-aside outputs, read from the copies and not from the ledger."""

        def is_ours(one: Receipt) -> bool:
            return one.flow == opened.id or (
                is_this_flow(opened, one.flow, one.source, False) and opened.declares(one)
            )

        for copy in self._folder.receipts([], others=True) or ():
            if copy.origin:
                location, name = Location(*copy.origin[:2]), copy.origin[2]
            elif copy.output in opened.flow.locations:  # An older copy does not say where it came from.
                location, name = opened.flow.locations[copy.output], opened.stored_name(copy.output, copy.key)
            else:
                continue
            receipt = replace(copy, location=location, name=name, origin=(), signature="")
            # A copy's name holds a hash of its slot, so this confirms the origin. It also skips undo copies.
            if self._copy_of(receipt).name == copy.name and is_ours(receipt):
                yield receipt

    def _with_copies(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        if (there := self._folder.receipts([self._copy_of(one) for one in receipts], others=False)) is None:
            raise UnavailableError("The outputs that are set aside cannot be read just now.")
        names = {copy.name for copy in there}
        return [receipt for receipt in receipts if self._copy_of(receipt).name in names]

    def _copy_of(self, receipt: Receipt) -> Receipt:
        """The receipt of an output's copy. Existing copies are found by this name, so it must not change."""
        readable = re.sub(r"[^A-Za-z0-9._-]+", "_", base_name(receipt.key))[:60].lstrip(".") or "all"
        mark = short_hash(repr(receipt.slot), receipt.digest, self._label)
        name = f"{'undo' if self._label else receipt.flow}/{readable}-{mark}.parquet"
        origin = (*receipt.location, receipt.name)
        return replace(receipt, location=self._location, name=name, origin=origin, checksum="", signature="")
