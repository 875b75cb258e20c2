"""What a plan is made from. `runtime/looking/look.py` gathers it."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

from data_engine.model.files import FileVersion
from data_engine.model.pattern import FieldValue
from data_engine.model.records import Record
from data_engine.model.trigger import OnDelete, Trigger


@dataclass(frozen=True, kw_only=True)
class Facts:
    trigger: Trigger
    version: str
    """The flow's code version, or `""` for a flow that a script has built."""
    now: float
    units: Mapping[str, FileVersion]
    """By key, the units that the listing has."""
    records: Mapping[str, Record]
    source: str = ""
    per_file: bool = True
    is_batch: bool = False
    fields: Mapping[str, Mapping[str, FieldValue]] = field(default_factory=dict)
    """The pattern's fields for each unit, and for each record whose name still matches."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """The digests of the changed files that a run has read. A tick reads no file, so it has none."""
    uses: Mapping[str, str] = field(default_factory=dict)
    """The present value of each name in the records' `uses`."""
    lost: Mapping[str, str] = field(default_factory=dict)
    """For each key, a recorded output that is missing or is not as it was written."""
    misfits: Mapping[str, str] = field(default_factory=dict)
    """For each key, why its output cannot be loaded together with the others."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """For each key, why the listing cannot be trusted about it."""
    ignored: Set[str] = frozenset()
    inbox_names: Mapping[str, str] = field(default_factory=dict)
    """In a flow with an archive: the units that have yet to be moved there, and their names until then."""
    unsettled: Set[str] = frozenset()
    running: Set[str] = frozenset()
    blocked: str | None = None
    """Why nothing can run: the flow is paused, or something that it loads is not ready."""
    stale: Set[str] = frozenset()
    """The units that were made from another flow's output, which has since been emptied."""

    @cached_property
    def may_be_an_inbox(self) -> bool:
        """Whether the flow does not say what a deletion means, but has kept deleted files' outputs."""
        return self.trigger.on_delete is None and any(
            record.kept == "by_policy" or (record.kept == "unseen" and self.is_gone(key))
            for key, record in self.records.items()
            if record.kept
        )

    @property
    def on_delete(self) -> OnDelete:
        return "keep" if self.may_be_an_inbox else self.trigger.on_delete or "set_aside"

    def is_gone(self, key: str) -> bool:
        """Whether a file is missing from a listing that can be trusted about it."""
        return key not in self.units and key not in self.doubts

    def keeps(self, record: Record) -> bool:
        """Whether this file's outputs stay in place if the file is deleted."""
        return bool(record.written_at) and (record.kept == "restored" or self.on_delete == "keep")

    def repeats(self, record: Record) -> bool:
        """Whether an unchanged file may run again although no person has forced it."""
        setting = self.trigger.on_code_change
        return not record.unrepeatable if setting is None else setting == "rerun"

    def digest_of(self, key: str) -> str | None:
        """The digest of a listed file, if this revision of it has been read."""
        record = self.records.get(key)
        if record and record.revision == self.units[key].revision:
            return record.digest
        return self.digests.get(key)
