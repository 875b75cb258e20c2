"""Bringing one output up to date, and finding the files at fault if its destination refuses."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

from data_engine.errors import DataError, TypeConflictError
from data_engine.model.receipts import Output, Receipt
from data_engine.planning.copies import Receipts, differing_slots
from data_engine.planning.order import resend_group
from data_engine.runtime import failures
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.syncing.changes import change_between
from data_engine.store.winners import Reader

Refusals = dict[str, tuple[Receipt, Exception]]
"""By key, the receipt that could not be written or removed, and why."""


class Copier:
    def __init__(
        self, opened: OpenFlow, output: Output, others: Receipts, read: Reader, lasting: Collection[str]
    ) -> None:
        """`others` are other flows' receipts in the output. `read` and `lasting` are for `change_between`."""
        self._opened, self._output, self._others = opened, output, others
        self._read, self._lasting = read, lasting
        self._existing: dict[str, Receipt] = {}
        self.refusals: Refusals = {}
        self.has_removed = False

    def copy(
        self, existing: Receipts, wanted: Receipts, stored: Mapping[str, str], renew: Collection[str] = ()
    ) -> None:
        """`stored` gives a result's name in the store by its content. Slots in `renew` are written anyway."""
        slots = {*differing_slots(existing, wanted), *renew}
        if not slots:
            return
        # A receipt that was taken over from another ledger does not name its result in this store.
        self._existing = {
            slot: replace(one, of=replace(one.of, result=stored.get(one.content, one.of.result)))
            if slot in slots
            else replace(wanted[slot], rows=one.rows, key_range=one.key_range)
            for slot, one in existing.items()
        }
        # A resend and its original change together, so that no reader sees both or neither.
        # Each workbook changes alone, so that an open one keeps no other waiting.
        units = defaultdict(list)
        for slot in sorted(slots, key=lambda slot: (slot in wanted, slot)):
            one = wanted.get(slot) or existing[slot]
            units[one.ending and slot, resend_group(self._opened.flow, one.of.key)].append(slot)
        if any(not one.match for one in wanted.values()):
            self._opened.note_output("outputs", self._output)
        self._bisect(list(units.values()), wanted, may_refill=bool(existing) and not self._output.is_folder)

    def _bisect(self, units: Sequence[list[str]], wanted: Receipts, *, may_refill: bool = False) -> None:
        slots = [slot for unit in units for slot in unit]
        try:
            try:
                self._apply(slots, wanted)
            except TypeConflictError:
                if not may_refill:
                    raise
                # The table's types may be those of rows that have gone. Written anew, it takes today's.
                self._apply([*{*self._existing, *slots}], wanted)
        except (DataError, OSError) as error:
            if failures.pause_reason(error):
                raise
            if len(units) > 1:
                self._bisect(units[: len(units) // 2], wanted)
                self._bisect(units[len(units) // 2 :], wanted)
            else:
                receipt = wanted.get(slots[-1]) or self._existing[slots[-1]]
                if not (receipt.ending and receipt.of.key in self.refusals):
                    self.refusals[receipt.of.key] = receipt, error

    def _apply(self, slots: Sequence[str], wanted: Receipts) -> None:
        changing = set(slots)
        after = {slot: one for slot, one in self._existing.items() if slot not in changing}
        after |= {slot: wanted[slot] for slot in slots if slot in wanted}
        self._require_own_table([wanted[slot] for slot in slots if slot in wanted])
        change = change_between(self._existing, after, changing, self._read, self._lasting)
        destination, output = self._opened.destination(self._output), self._output
        one_writer = self._opened.ledger.lock(f"output {output.location.address} {output.id}", str(output))
        with nullcontext() if destination.limits.has_locks else one_writer:
            destination.apply(output, change)
        self.has_removed |= not changing.isdisjoint(self._existing)
        self._existing = after | {one.slot_in(self._output): one for one in change.receipts}

    def _require_own_table(self, coming: Sequence[Receipt]) -> None:
        """Under a key, one flow's rows could hide another's, whose output would then change unseen."""
        other = next((one for one in self._others.values() if one.file), None)
        if other and any(one.file and (one.key_columns or other.key_columns) for one in coming):
            raise DataError(
                f"A table with key= belongs to one flow, and {self._output} holds rows of {other.of.flow}. "
                "Give each flow its own table, and join them with a view or in a flow that loads both. If "
                "that flow no longer writes there, data-engine forget deletes its rows."
            )
