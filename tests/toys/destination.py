"""A destination in one file: `toy://name` is a dictionary of slots, each with a receipt and its rows."""

from collections import defaultdict
from itertools import groupby

import polars as pl

from data_engine.destinations import Limits

DATABASES = defaultdict(dict)


class ToyDestination:
    """It holds one table, which has no `key`."""

    limits = Limits()

    def __init__(self, address):
        self._slots = DATABASES[address.name]

    def receipts(self, output):
        return {slot: receipt for slot, (receipt, _) in self._slots.items()}

    def apply(self, output, change):
        for receipt in change.remove:
            self._slots.pop(receipt.table_slot, None)
        for receipt, batches in groupby(change.rows(), key=lambda pair: pair[0]):
            frame = pl.concat(batch for _, batch in batches)
            owner = {"source_file": pl.lit(receipt.file), "source_flow": pl.lit(receipt.of.flow)}
            self._slots[receipt.table_slot] = receipt, frame.with_columns(**owner)

    def rows(self, output, receipts):
        return pl.concat([self._slots[one.table_slot][1] for one in receipts], how="diagonal").lazy()

    def probe(self):
        pass
