"""Finding quickly that nothing has changed in a large flow, without reading its facts or planning.

After a look that finds nothing to do, the ledger keeps one digest of everything that the look depended on:
the folders, the databases, the code and the ledger itself. While the digest stays the same, another look
would find nothing either, so a tick skips it. The digest decides nothing else.

This serves the flows that have no roster. For the others, see `quiet/`.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from data_engine.errors import DataEngineError
from data_engine.model.address import is_url
from data_engine.model.facts import Setback
from data_engine.model.receipts import PARQUET
from data_engine.model.seams import Source
from data_engine.model.steps import Load
from data_engine.planning.present import BACKOFF
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.prepare import prepare
from data_engine.sources.local import tree_digest
from data_engine.storage.fingerprints import signature_of_database
from data_engine.storage.names import located, short_hash

FEWEST_FILES = 1000
"""With fewer files and fewer in the ledger than this, a whole look costs too little to be worth saving."""
SHORTEST_TRUST = 60
"""Seconds after which a whole look is made anyway, since a digest cannot cover all that Dagster knows.
If a hundred times the duration of the last whole look is longer, that is used instead."""


class IdleDigest:
    """Make it before the look. A change during the look then shows as a different digest at the next tick."""

    def __init__(self, opened: OpenFlow, outside: Callable[[], object]) -> None:
        """`outside` gives whatever else the caller's result depends on."""
        self._opened, self._started = opened, time.monotonic()
        notes = opened.ledger.notes(opened.id)
        self._note: dict[str, Any] = notes.pop("rest", {})
        self._digest = None
        if self._note:
            with suppress(OSError, DataEngineError):
                self._digest = short_hash(repr(outside()), repr(notes), *self._parts())

    @property
    def message(self) -> str | None:
        """The last whole look's tick message, if nothing has changed since."""
        note = self._note
        holds = self._digest and self._digest == note["digest"] and note["at"] <= time.time() < note["until"]
        return note["message"] if holds else None

    def record(self, look: Look, message: str, *, is_reported: bool) -> None:
        """Store a whole look's result. `is_reported` says that the caller has nothing left to do either."""
        note, files = None, max(len(look.listing.files) + len(look.listing.ignored), len(look.facts.files))
        if is_reported and files >= FEWEST_FILES and not look.left_out and _is_idle(look):
            note = _what_to_watch(self._opened, look)
        if note:
            # The digest covers what the previous note named, so it counts only if this one names the same.
            is_same = all(self._note.get(name) == value for name, value in note.items())
            seconds, now = max(SHORTEST_TRUST, 100 * (time.monotonic() - self._started)), time.time()
            note |= {
                "digest": self._digest if is_same else None,
                "message": message,
                "at": now,
                "until": now + seconds,
            }
        if note or self._note:
            self._opened.ledger.set_notes(self._opened.id, {"rest": note})

    def _parts(self) -> list[str]:
        opened, flow, note = self._opened, self._opened.flow, self._note
        ledger, dependencies = opened.ledger, Dependencies(opened, prepare)
        parts = [flow.version, flow.origin.digest, flow.source_id, repr(flow.targets)]
        parts += [repr(sorted(ledger.note_of_each("identity"))), repr(opened.mirror.loaded)]
        parts += [str(ledger.sequence(opened.id)), repr(ledger.leases(opened.id))]
        parts += [dependencies.value(name) for name in note["uses"]]
        parts += [tree_digest(located(folder, opened.home)) for folder in note["folders"]]
        if expected := flow.expected_files:  # A file can become late with nothing changing.
            parts.append(str(expected.cutoff(flow.trigger.wall_clock(time.time()))))
        parts += [source.digest() for source in _sources(opened) if source.digest]
        for database in note["databases"]:
            parts.append(repr(signature_of_database(located(database, opened.home))))
        return parts


def _sources(opened: OpenFlow) -> list[Source]:
    places = opened.flow.places
    return ([opened.source] if places.source else []) + ([opened.archive] if places.archive else [])


def _is_idle(look: Look) -> bool:
    def may_be_retried(setback: Setback) -> bool:
        is_recent = look.facts.now < setback.at + 2 * BACKOFF[-1]
        return setback.kind == "busy" or (setback.kind != "data" and is_recent)

    if look.facts.blocked or look.undelivered or look.counts["settling"] or look.counts["running"]:
        return False
    setbacks = (one for file in look.facts.files.values() for one in file.setbacks)
    return not (any(one.action for one in look.statuses.values()) or any(map(may_be_retried, setbacks)))


def _what_to_watch(opened: OpenFlow, look: Look) -> dict[str, Any] | None:
    """What the digest must cover besides the sources, or `None` if any of it has no digest."""
    if not all(source.digest for source in _sources(opened)):
        return None
    flow, written = opened.flow, [one.path for file in look.facts.files.values() for one in file.written]
    locations = {
        output.location for output in (*flow.targets.values(), *opened.noted_outputs("helper_tables"))
    }
    # A folder's digest passes over its hidden subfolders, and a step may have written into one.
    hidden = (path.rpartition("/")[0] for path in written if "/." in path.removeprefix(flow.mirror_id))
    mirrors = [flow.mirror_id] if written else [address for kind, address in locations if kind == PARQUET]
    folders = sorted({*hidden, *mirrors})
    if any(map(is_url, folders)) or {kind for kind, _ in locations} - {PARQUET, "duckdb"}:
        return None
    loads = (f"load:{step.target}" for step in flow.steps if isinstance(step, Load))
    databases = sorted(address for kind, address in locations if kind != PARQUET)
    return {"uses": sorted({*look.facts.uses, *loads}), "folders": folders, "databases": databases}
