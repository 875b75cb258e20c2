"""A destination in one file: `toy://name` is a dictionary of slots and their rows. It has no `key`."""

from collections import defaultdict
from contextlib import contextmanager

import polars as pl

from data_engine.destinations.shared.table_rows import stage_rows
from data_engine.model.receipts import SOURCE_FLOW

DATABASES = defaultdict(dict)


class ToyDestination:
    def __init__(self, location, address):
        self._slots = DATABASES[address.name]

    def stage(self, receipt, frame):
        return stage_rows(receipt, frame)

    @contextmanager
    def publish(self, staged, remove):
        yield [item.receipt for item in staged]
        for receipt in remove:
            self._slots.pop(receipt.slot, None)
        self._slots.update({item.receipt.slot: item for item in staged})

    def discard_drafts(self, receipts):
        pass

    def receipts(self, expected, *, others):
        return [item.receipt for item in self._slots.values()]

    def read(self, receipts, folder, *, every_row=False):
        frames = [self._slots[receipt.slot].payload for receipt in receipts]
        return pl.concat(frames, how="diagonal").drop(SOURCE_FLOW, strict=False).lazy()

    def shape(self, name):
        return " ".join(
            sorted({repr(item.receipt.columns) for item in self._slots.values() if item.receipt.name == name})
        )

    def row_count(self, name):
        return sum(item.receipt.rows for item in self._slots.values() if item.receipt.name == name)

    def probe(self):
        pass
