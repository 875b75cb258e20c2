"""Table writes that cannot wait for the commit, because a later step may read them."""

import threading
from collections.abc import Sequence

from data_engine.ledger.ledger import OpenCommit
from data_engine.model.receipts import Receipt
from data_engine.model.records import receipt_from_json, receipt_to_json
from data_engine.model.seams import Staged
from data_engine.runtime.committing.commit import publish
from data_engine.runtime.committing.set_aside import SetAside
from data_engine.runtime.committing.undeclared import unreachable_locations
from data_engine.runtime.open_flow import FlowStores


class ImmediateWrites:
    """One attempt's immediate writes. It is true if there are any.

    Each write first notes in the ledger how to undo it, so that it is rolled back even after a crash.
    """

    def __init__(self, stores: FlowStores, run_id: str, commit_id: str) -> None:
        self._stores, self._run_id, self._commit_id = stores, run_id, commit_id
        self._lock = threading.Lock()
        self._slots: set[object] = set()
        self.written: list[Receipt] = []
        self.copied: list[Receipt] = []

    def __bool__(self) -> bool:
        return bool(self._slots)

    def publish(self, staged: Sequence[Staged], replacing: Sequence[Receipt]) -> None:
        """Write `staged` now, and remove the outputs `replacing` after copying them for an undo."""
        with self._lock:
            if fresh := [receipt for receipt in replacing if receipt.slot not in self._slots]:
                self.copied += SetAside(self._stores, self._commit_id).save(fresh)
            self.written += [item.receipt for item in staged]
            self._slots.update(receipt.slot for receipt in (*self.written, *replacing))
            self._stores.ledger.open_commit(self._stores.id, self._open_commit())
            publish(self._stores, staged, fresh)

    def undo(self) -> None:
        if self:
            roll_back(self._stores, self._open_commit())

    def _open_commit(self) -> OpenCommit:
        details = {
            "written": [*map(receipt_to_json, self.written)],
            "copied": [*map(receipt_to_json, self.copied)],
        }
        return OpenCommit(self._commit_id, self._run_id, "running", details)


def roll_back(stores: FlowStores, open_commit: OpenCommit) -> None:
    """Undo immediate writes: remove the new rows, and put back the copies of those that they replaced."""
    written, copied = ([*map(receipt_from_json, open_commit.details[name])] for name in ("written", "copied"))
    copies = SetAside(stores, open_commit.id)
    unreachable = unreachable_locations(stores, [*written, *copied])
    frames = copies.frames([one for one in copied if one.location not in unreachable])
    earlier = [stores.destination(one.location).stage(one, frame) for one, frame in frames]
    publish(stores, earlier, [one for one in written if one.location not in unreachable])
    stores.ledger.drop_commit(stores.id, open_commit.id, [])
    copies.discard(copied)
