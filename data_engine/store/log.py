"""The store's copy of the ledger's facts, from which a lost ledger, or an older one, catches up.

Each change to a flow's facts is one entry, `log/<area>/<sequence>.json`. Now and then an entry holds all of
them, and the entries before it are deleted. It is named `<sequence>.whole.json`, so that the entry of a
change which another run has just saved cannot overwrite it.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from data_engine.ledger.database import require_known_format
from data_engine.ledger.ledger import Saved
from data_engine.model.facts import FORMAT, Decision
from data_engine.model.facts_json import file_from_json, to_json
from data_engine.store.store import Store, area_of

_WHOLE = ".whole.json"


class Entry(NamedTuple):
    flow: str
    saved: Saved
    notes: Mapping[str, Any]
    is_whole: bool = False


class Log:
    """A store that is in the ledger needs none, since the two are lost and put back together."""

    def __init__(self, store: Store) -> None:
        self._folder, self._is_needed = store.folder.under("log"), not store.is_in_ledger

    def append(self, entry: Entry) -> None:
        if not self._is_needed:
            return
        saved, area = entry.saved, area_of(entry.flow)
        data = {
            "format": FORMAT,
            "flow": entry.flow,
            "files": [to_json(file) for file in saved.files],
            "dropped": list(saved.dropped),
            "decisions": [to_json(decision) for decision in saved.decisions],
            "notes": entry.notes,
        }
        name = f"{area}/{saved.sequence:020}{_WHOLE if entry.is_whole else '.json'}"
        self._folder.write({name: json.dumps(data).encode()}, durable=bool(entry.is_whole or saved.decisions))
        if entry.is_whole:
            self._folder.delete([one for one in self._names(area) if one < name])

    def sequences(self, flow: str) -> list[int]:
        return [_sequence_in(name) for name in self._names(area_of(flow))]

    def flows(self, known: Collection[str]) -> list[str]:
        """The `known` flows and any others that have entries. The one that changed last is last."""
        names = self._folder.signatures([], others=".json") if self._is_needed else {}
        areas = {name.partition("/")[0] for name in names} - {area_of(flow) for flow in known}
        firsts = (next(self._entries(area, 0), None) for area in areas)
        flows = [*known, *(one.flow for one in firsts if one)]
        return sorted(flows, key=lambda flow: self.sequences(flow)[-1:])

    def entries(self, flow: str, after: int) -> Iterator[Entry]:
        """A flow's entries in their order. One that a power cut has torn is passed over."""
        return self._entries(area_of(flow), after)

    def _entries(self, area: str, after: int) -> Iterator[Entry]:
        for name in (one for one in self._names(area) if _sequence_in(one) > after):
            try:
                with self._folder.open(name) as file:
                    data = json.load(file)
            except (FileNotFoundError, json.JSONDecodeError):
                continue
            require_known_format(data["format"], "The store")
            files = [file_from_json(one) for one in data["files"]]
            decisions = [Decision(**one) for one in data["decisions"]]
            saved = Saved(_sequence_in(name), files, data["dropped"], decisions)
            yield Entry(data["flow"], saved, data["notes"], name.endswith(_WHOLE))

    def _names(self, area: str) -> list[str]:
        names = self._folder.under(area).signatures([], others=".json") if self._is_needed else {}
        return sorted(f"{area}/{name}" for name in names)


def _sequence_in(name: str) -> int:
    return int(name.partition("/")[2].partition(".")[0])
