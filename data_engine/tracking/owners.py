"""Who last wrote each output path. On disk, as two flows may reach for one before either is recorded."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from data_engine.authoring.flow import Flow
from data_engine.discovery.catalog import Catalog
from data_engine.errors import FlowValidationError
from data_engine.storage.atomic import replacing
from data_engine.storage.files import signature_of
from data_engine.storage.journal import Claim
from data_engine.storage.state import State
from data_engine.storage.stored_table import table_id
from data_engine.tracking.records import Record
from data_engine.tracking.scan import age, is_watched, walk

_MOST_OUTPUTS_NAMED = 20


@dataclass(frozen=True)
class Owner:
    flow_id: str
    record: Record
    exclusive: bool

    @property
    def unit(self) -> tuple[str, str]:
        return self.flow_id, self.record.key


class Owners:
    """Change a path's entry only while holding its `Claim`, or its database."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._folder = state.shared / "owners"

    def get(self, path: Path) -> Owner | None:
        return _owner_in(self._file(path))

    def set(self, path: Path, owner: Owner) -> None:
        # Each output has a copy of the record, so a unit with thousands does not name them all.
        record = replace(owner.record, outputs=owner.record.outputs[:_MOST_OUTPUTS_NAMED], shared=())
        _write(
            self._file(path),
            {"flow": owner.flow_id, "exclusive": owner.exclusive, "record": record.to_json()},
        )

    def forget(self, path: Path) -> None:
        self._file(path).unlink(missing_ok=True)

    def all(self) -> Iterator[Owner]:
        return filter(None, map(_owner_in, self._folder.glob("*.json")))

    def may_delete(self, path: Path, flow_id: str, key: str) -> bool:
        """A unit's output is its to delete until it has passed to another."""
        return (owner := self.get(path)) is None or owner.unit == (flow_id, key)

    def is_output(self, path: Path, flow: Flow) -> bool:
        """Whether `flow` wrote this path, or some unit is writing it now."""
        owner = self.get(path)
        return (owner is not None and owner.flow_id == flow.id) or Claim(self._state, path).is_open()

    def ancestry(self, path: Path) -> tuple[tuple[str, ...], str]:
        """If a file is an output: the flows that it came through, and the digest of the first source."""
        if (owner := self.get(path)) is None:
            return (), ""
        return (*owner.record.made_by, owner.flow_id), owner.record.origin or owner.record.digest

    def note_birth(self, path: Path, table: str = "", *, whole_by: str | None = None) -> None:
        """A shared file or table is being made anew, so it lacks what earlier units put in it."""
        _write(self._birth(path, table), {"at": time.time(), "whole_by": whole_by})

    def born_at(self, path: Path, table: str = "") -> float:
        return float(_read(self._birth(path, table)).get("at", 0))

    def whole_table_writer(self, database: Path, table: str) -> str | None:
        """The batch flow whose rows fill the table, if one's do."""
        return _read(self._birth(database, table)).get("whole_by")

    def _file(self, path: Path) -> Path:
        return self._folder / f"{self._state.name_for(path)}.json"

    def _birth(self, path: Path, table: str) -> Path:
        return self._folder / f"{self._state.name_for(path, table and table_id(table))}.born"


def living_claim(
    owner: Owner | None, path: Path, asker: Flow, catalog: Catalog, settle: float = 0
) -> str | None:
    """The source that has a right to `path`, in words. Orphans and retired flows have none."""
    if owner is None or not owner.exclusive:
        return None
    key = owner.record.key
    try:
        flow = asker if owner.flow_id == asker.id else catalog.find(owner.flow_id, asker)
    except FlowValidationError:  # it does not load just now, and will want its outputs once mended
        return f"{key or 'the source'} (flow {owner.flow_id})"
    if flow is None or flow.places.mirror is None or not path.is_relative_to(flow.places.mirror):
        return None
    source, root, name = flow.places.source_file(key), flow.places.source_root, flow.places.file_name(key)
    if not (source and root and name) or bool(key) != flow.places.per_file:
        return None
    if key and not is_watched(source.name, flow.trigger.extensions):
        return None
    if settle and not signature_of(source) and (folder := signature_of(source.parent)):
        time.sleep(max(0, min(settle, settle - age(folder[2]))))  # saving in Excel takes a file away briefly
    # On Windows, `resolve` tells a file from one that has been renamed to another case.
    there = signature_of(source) and (source.is_symlink() or source.resolve().name == source.name)
    in_doubt = (
        not there
        and walk(source.parent, None, recursive=False).problem
        and walk(root, None, recursive=True).doubt(name)
    )
    return f"{name} (flow {owner.flow_id})" if there or in_doubt else None


def _owner_in(file: Path) -> Owner | None:
    entry = _read(file)
    return Owner(entry["flow"], Record.from_json(entry["record"]), entry["exclusive"]) if entry else None


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (FileNotFoundError, json.JSONDecodeError):
        return {}


def _write(file: Path, entry: dict[str, Any]) -> None:
    with replacing(file) as draft:
        draft.write_bytes(json.dumps(entry).encode())
