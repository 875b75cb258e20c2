"""The store's copy of the ledger's facts, from which a lost ledger, or an older one, catches up.

Each change to a flow's facts is one entry, `log/<area>/<sequence>.json`. Now and then an entry holds all of
them, and the entries before it are deleted.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from data_engine.ledger.ledger import Saved
from data_engine.model.facts import FORMAT, Decision
from data_engine.model.facts_json import file_from_json, to_json
from data_engine.store.store import Store, area_of


class Entry(NamedTuple):
    flow: str
    saved: Saved
    notes: Mapping[str, Any]
    is_whole: bool = False


class Log:
    """A store that is in the ledger needs none, since the two are lost and put back together."""

    def __init__(self, store: Store) -> None:
        self._folder = None if store.is_in_ledger else store.folder.under("log")

    def append(self, entry: Entry) -> None:
        if self._folder is None:
            return
        saved, folder = entry.saved, self._folder.under(area_of(entry.flow))
        earlier = (
            [one for one in self.sequences(entry.flow) if one < saved.sequence] if entry.is_whole else []
        )
        data = entry._asdict() | {"format": FORMAT, "saved": to_json(tuple(map(_listed, saved)))}
        folder.write(
            {_name(saved.sequence): json.dumps(data).encode()},
            durable=bool(entry.is_whole or saved.decisions),
        )
        folder.delete([*map(_name, earlier)])

    def sequences(self, flow: str) -> list[int]:
        return self._sequences(area_of(flow))

    def areas(self) -> set[str]:
        return (
            {name.partition("/")[0] for name in self._folder.signatures([], others=".json")}
            if self._folder
            else set()
        )

    def entries(self, area: str, after: int = 0) -> Iterator[Entry]:
        """An area's entries in their order. One that a power cut has torn is passed over."""
        for sequence in (one for one in self._sequences(area) if one > after):
            assert self._folder
            with suppress(FileNotFoundError, json.JSONDecodeError):
                with self._folder.open(f"{area}/{_name(sequence)}") as file:
                    data = json.load(file)
                _, files, dropped, decisions = data["saved"]
                saved = Saved(
                    sequence, [*map(file_from_json, files)], dropped, [Decision(**one) for one in decisions]
                )
                yield Entry(data["flow"], saved, data["notes"], data["is_whole"])

    def _sequences(self, area: str) -> list[int]:
        names = self._folder.under(area).signatures([], others=".json") if self._folder else ()
        return sorted(int(name.removesuffix(".json")) for name in names)


def _listed(part: object) -> object:
    return tuple(part) if isinstance(part, list) else part


def _name(sequence: int) -> str:
    return f"{sequence:020}.json"
