"""One flow's part of the ledger and the store, which change together."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from data_engine.errors import LostResultError
from data_engine.ledger.ledger import Ledger, Saved, open_ledger
from data_engine.ledger.past import HISTORY_FROM, HISTORY_SECONDS
from data_engine.ledger.rows import Edit
from data_engine.model.facts import Decision, File, now_as_sequence
from data_engine.model.workspace import state_of
from data_engine.storage.contents import Content
from data_engine.storage.locks import BaseLock
from data_engine.store.log import Entry, Log
from data_engine.store.store import Store, area_of

LASTING_NOTES = ("identity", "outputs", "helper_tables", "shape", "since", "wiped_at", HISTORY_SECONDS)
"""The notes that a lost ledger needs back. Save these through `Books.save`."""

LACKS_ITS_PAST = "lacks_its_past"
"""The note that the ledger has caught up with the log, and has yet to get its history back."""

_COPIED_UNTIL = "past_copied_until"
_MOST_PAST_ENTRIES = 500
_LONGEST_COMMIT = 5
"""Seconds by which one copy of the past overlaps the last, for what another run was just saving."""


@dataclass
class Books:
    """A flow's facts and results, even if its module has vanished. Each part is opened on first use."""

    id: str
    home: Path
    """The folder that the paths in the ledger are relative to."""

    @cached_property
    def state(self) -> Path:
        return state_of(self.home)

    @cached_property
    def ledger(self) -> Ledger:
        return open_ledger(self.state)

    @cached_property
    def store(self) -> Store:
        return Store(self.ledger, self.state)

    @cached_property
    def log(self) -> Log:
        return Log(self.store)

    def files(self) -> Mapping[str, File]:
        return self.ledger.files(self.id)

    def notes(self) -> dict[str, Any]:
        return self.ledger.notes(self.id)

    def gate(self) -> BaseLock:
        """The lock to hold while taking a lease on the flow, or changing its facts without one."""
        return self.ledger.lock(f"gate {self.id}", self.id)

    def syncing(self) -> BaseLock:
        """The lock to hold from choosing until the outputs agree, so that the newest choice prevails."""
        return self.ledger.lock(f"syncing {self.id}", f"The outputs of {self.id}")

    @contextmanager
    def noting_losses(self) -> Iterator[None]:
        """If the store turns out to lack something, the next look fills it again as far as it can."""
        try:
            yield
        except LostResultError:
            self.ledger.set_notes(self.id, {"store": None})
            raise

    def save(
        self,
        edits: Sequence[Edit],
        *,
        objects: Mapping[str, Content] | None = None,
        decisions: Sequence[Decision] = (),
        notes: Mapping[str, Any] | None = None,
    ) -> Sequence[File]:
        """Put `objects` in the store, and then the facts in the ledger. Gives the files as they are now."""
        if not (edits or decisions or notes):
            return ()
        if objects:
            with self.store.lock(area_of(self.id)):
                self.store.put(objects)
                saved = self.ledger.save(self.id, edits, decisions=decisions, notes=notes)
        else:
            saved = self.ledger.save(self.id, edits, decisions=decisions, notes=notes)
        self.log.append(Entry(self.id, saved, notes or {}))
        return saved.files

    def log_everything(self) -> None:
        """Replace the flow's entries in the store's log with one."""
        sequence, notes = self.ledger.sequence(self.id), self.notes()
        saved = Saved(sequence, list(self.ledger.files(self.id).values()), (), self.ledger.decisions(self.id))
        lasting = {name: notes.get(name) for name in LASTING_NOTES}
        self.log.append(Entry(self.id, saved, lasting, is_whole=True))

    def copy_the_past(self, *, whole: bool = False) -> None:
        """Copy to the store what has become history since the last call, for a ledger that is lost."""
        notes, started = self.notes(), time.time()
        if self.store.is_in_ledger or not (notes.get(HISTORY_SECONDS) or _COPIED_UNTIL in notes):
            return
        folder = self.store.folder.under(f"past/{area_of(self.id)}")
        earlier = list(folder.signatures([], others=".json"))
        whole = whole or not earlier or len(earlier) > _MOST_PAST_ENTRIES
        is_kept = bool(notes.get(HISTORY_SECONDS))
        rows = self.ledger.past.rows(self.id, 0 if whole else notes.get(_COPIED_UNTIL, 0)) if is_kept else {}
        if any(rows.values()):
            entry = {"rows": rows, HISTORY_FROM: notes.get(HISTORY_FROM)}
            folder.write({f"{now_as_sequence():020}.json": json.dumps(entry).encode()})
        folder.delete(earlier if whole else [])
        self.ledger.set_notes(self.id, {_COPIED_UNTIL: started - _LONGEST_COMMIT if is_kept else None})

    def put_back_the_past(self) -> None:
        """Call this after the ledger has caught up with the log, which has only the present facts."""
        if LACKS_ITS_PAST not in self.notes():
            return
        folder, known_from = self.store.folder.under(f"past/{area_of(self.id)}"), time.time()
        rows: dict[str, dict[str, Any]] = defaultdict(dict)
        for name in sorted(folder.signatures([], others=".json")):
            with folder.open(name) as file:
                entry = json.load(file)
            known_from = entry[HISTORY_FROM]
            for table, some in entry["rows"].items():
                rows[table] |= {row["id"]: row for row in some}
        self.ledger.past.put_back(self.id, rows)
        self.ledger.set_notes(self.id, {HISTORY_FROM: known_from, LACKS_ITS_PAST: None})

    def beside(self, flow_id: str) -> "Books":
        other = Books(flow_id, self.home)
        other.state, other.ledger, other.store = self.state, self.ledger, self.store
        return other
