"""What a plan is made from. `runtime/looking/look.py` gathers it."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

from data_engine.model.facts import File, Success
from data_engine.model.files import FileVersion
from data_engine.model.spec import FlowSpec
from data_engine.model.trigger import OnDelete
from data_engine.planning.candidates import on_delete_of
from data_engine.planning.choose import Choice
from data_engine.planning.holds import may_be_held_unmade


@dataclass(frozen=True, kw_only=True)
class Facts:
    flow: FlowSpec
    now: float
    listed: Mapping[str, FileVersion]
    """By key, the files that the listing has. In a flow with one file or none, the key is `WHOLE`."""
    files: Mapping[str, File]
    """By key, the files that the ledger has."""
    choice: Choice = field(default_factory=Choice)
    uses: Mapping[str, str] = field(default_factory=dict)
    """The present value of each thing that an attempt has used."""
    lost: Mapping[str, str] = field(default_factory=dict)
    """For each key, a hand-written output that is missing."""
    unsynced: Mapping[str, str] = field(default_factory=dict)
    """For each key, an output that does not hold what counts of that file."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """For each key, why the listing cannot be trusted about it."""
    inbox_names: Mapping[str, str] = field(default_factory=dict)
    """In a flow with an archive: the files that have yet to be moved there, and their names until then."""
    unsettled: Set[str] = frozenset()
    running: Set[str] = frozenset()
    wiped_at: float = 0
    """When one of the flow's assets was last wiped in Dagster."""
    blocked: str | None = None
    """Why nothing can run: the flow is paused, or something that it loads is not ready."""
    stale: Set[str] = frozenset()
    """The units that were made from another flow's output, which has since been emptied."""

    @cached_property
    def on_delete(self) -> OnDelete:
        return on_delete_of(self.flow, self.files)

    @property
    def may_be_an_inbox(self) -> bool:
        """Whether the flow does not say what a deletion means, but has kept deleted files' outputs."""
        return not (self.flow.trigger.on_delete or self.flow.places.is_mailbox) and self.on_delete == "keep"

    @property
    def keeps_originals(self) -> bool:
        """A batch needs a copy of each file, if that is to stay in the batch once it is gone."""
        return self.flow.keeps_originals or (self.flow.places.is_batch and self.on_delete == "keep")

    @cached_property
    def missing(self) -> list[str]:
        """The files that are not listed, and are not yet recorded as gone."""
        is_batch = self.flow.places.is_batch
        absent = (self.files[key] for key in self.files.keys() - self.listed.keys())
        return sorted(file.key for file in absent if not file.gone_at and (file.key or not is_batch))

    @cached_property
    def listed_by_digest(self) -> Mapping[str, list[File]]:
        """The listed files that have been read."""
        found = defaultdict(list)
        for file in (self.files[key] for key in self.listed if not self.is_unread(key)):
            found[file.version.digest].append(file)
        return found

    @cached_property
    def doubtful(self) -> list[str]:
        """The new files that may have to be held before their steps run."""
        return may_be_held_unmade(self.flow, self.listed, self.files)

    def is_held_unmade(self, key: str) -> bool:
        return key in self.choice.unmade and key in self.listed and not self.is_unread(key)

    def is_unread(self, key: str) -> bool:
        """Whether a listed file is new, or is no longer as it was when a run last read it."""
        file = self.files.get(key)
        return file is None or bool(file.gone_at) or file.revision != self.listed[key].revision

    def is_put_away(self, key: str) -> bool:
        """Whether a file is in an archive or a mailbox, and so is forced only if a person insists."""
        places = self.flow.places
        return places.per_file and (
            places.is_mailbox or (bool(places.archive) and key not in self.inbox_names)
        )

    def is_certain(self, key: str) -> bool:
        """Whether what the listing says of a file can be acted on now."""
        return not (key in self.doubts or key in self.unsettled or key in self.running)

    def repeats(self, success: Success) -> bool:
        """Whether an unchanged file may run again although no person has forced it."""
        setting = self.flow.trigger.on_code_change
        return not success.own_sql if setting is None else setting == "rerun"
