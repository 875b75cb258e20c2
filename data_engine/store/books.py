"""One flow's part of the ledger and the store, which change together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from data_engine.ledger.ledger import Ledger, Saved, open_ledger
from data_engine.ledger.rows import Edit
from data_engine.model.facts import Decision, File
from data_engine.model.workspace import state_of
from data_engine.storage.locks import BaseLock
from data_engine.store.log import Entry, Log
from data_engine.store.store import Store, area_of

LASTING_NOTES = ("identity", "outputs", "helper_tables", "since", "wiped_at")
"""The notes that a lost ledger needs back. Save these through `Books.save`."""


@dataclass
class Books:
    """They can be opened even if the flow's module has vanished. Each part is opened on first use."""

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

    def save(
        self,
        edits: Sequence[Edit],
        *,
        objects: Mapping[str, bytes] | None = None,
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
        saved = Saved(sequence, list(self.files().values()), (), self.ledger.decisions(self.id))
        self.log.append(
            Entry(self.id, saved, {name: notes.get(name) for name in LASTING_NOTES}, is_whole=True)
        )

    def beside(self, flow_id: str) -> "Books":
        other = Books(flow_id, self.home)
        other.state, other.ledger, other.store = self.state, self.ledger, self.store
        return other
