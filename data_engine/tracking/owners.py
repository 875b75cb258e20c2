"""Who last wrote each output path. Kept on disk, as two flows may reach for one path before either is recorded."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from data_engine.authoring.flow import Flow
from data_engine.discovery.catalog import Catalog
from data_engine.errors import FlowValidationError
from data_engine.storage.atomic import replacing
from data_engine.storage.journal import Claim
from data_engine.storage.state import State
from data_engine.tracking.records import Record
from data_engine.tracking.scan import signature_of, walk


@dataclass(frozen=True)
class Owner:
    flow_id: str
    record: Record
    exclusive: bool


class Owners:
    """Change a path's entry only while holding its `Claim`."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._folder = state.shared / "owners"

    def get(self, path: Path) -> Owner | None:
        return _read(self._file(path))

    def set(self, path: Path, owner: Owner) -> None:
        entry = {"flow": owner.flow_id, "exclusive": owner.exclusive, "record": owner.record.to_json()}
        with replacing(self._file(path)) as draft:
            draft.write_text(json.dumps(entry))

    def forget(self, path: Path) -> None:
        self._file(path).unlink(missing_ok=True)

    def all(self) -> Iterator[Owner]:
        return filter(None, map(_read, self._folder.glob("*.json")))

    def is_output(self, path: Path, flow: Flow) -> bool:
        """Whether `flow` wrote this path, or some unit is writing it now."""
        return Claim(self._state, path).is_open() or (
            (owner := self.get(path)) is not None and owner.flow_id == flow.id
        )

    def note_birth(self, path: Path, table: str = "") -> None:
        """A shared file or table is being made anew, so it lacks what earlier units put in it."""
        with replacing(self._birth(path, table)) as draft:
            draft.write_text(repr(time.time()))

    def born_at(self, path: Path, table: str = "") -> float:
        try:
            return float(self._birth(path, table).read_text())
        except FileNotFoundError:
            return 0

    def _file(self, path: Path) -> Path:
        return self._folder / f"{self._state.name_for(path)}.json"

    def _birth(self, path: Path, table: str) -> Path:
        return self._folder / f"{self._state.name_for(path, table.lower())}.born"


def living_claim(owner: Owner | None, path: Path, asker: Flow, catalog: Catalog) -> str | None:
    """The source that has a right to `path`, in words. Orphans and retired flows have none."""
    if owner is None or not owner.exclusive:
        return None
    name = f"{owner.record.key or 'the source'} (flow {owner.flow_id})"
    try:
        flow = asker if owner.flow_id == asker.id else catalog.find(owner.flow_id, asker)
    except FlowValidationError:  # it does not load just now, and will want its outputs once mended
        return name
    if flow is None or flow.places.mirror is None or not path.is_relative_to(flow.places.mirror):
        return None
    source, root = flow.places.source_file(owner.record.key), flow.places.source_root
    if source is None or root is None or bool(owner.record.key) != flow.places.per_file:
        return None
    if signature_of(source) or walk(root, None, recursive=True).doubt(source.relative_to(root).as_posix()):
        return f"{flow.places.file_name(owner.record.key)} (flow {owner.flow_id})"
    return None


def _read(file: Path) -> Owner | None:
    try:
        entry = json.loads(file.read_bytes())
    except (FileNotFoundError, json.JSONDecodeError):
        return None
    return Owner(entry["flow"], Record.from_json(entry["record"]), entry["exclusive"])
