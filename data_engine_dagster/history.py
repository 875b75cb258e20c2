"""Reading a flow's records from Dagster's event log."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

import dagster as dg

from data_engine.tracking.records import Record
from data_engine_dagster import naming

RECORD = "data_engine/record"
"""The metadata entry, on the events of a flow's main asset, that holds its record."""

TRUST_SECONDS = 60
"""How long what was read from Dagster is reused while nothing seems to have changed."""

_CHUNK = 1000
_KINDS = (dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION)

T = TypeVar("T")


class History:
    """The newest record of each file. Events are fetched once and kept; which ones count is asked again."""

    def __init__(self, key: dg.AssetKey) -> None:
        self._key = key
        self._turn = threading.Lock()
        self._events: dict[int, Record | None] = {}
        self._newest: list[dg.EventLogRecord] = []
        self._confirmed: tuple[object, float, dict[str, Record]] | None = None

    def records(
        self, instance: dg.DagsterInstance, flow_id: str, per_file: bool, keys: Collection[str] | None = None
    ) -> dict[str, Record]:
        with self._turn:
            newest = [event for kind in _KINDS for event in self._fetch(instance, kind, None)]
            if not per_file:
                return _latest(
                    [self._record(instance, event) for event in newest if event.partition_key is None]
                )
            # A new event, a wipe and a deleted run each change this.
            mark = (
                _stamps(newest),
                instance.get_runs_count(dg.RunsFilter(job_name=naming.job_name(flow_id))),
            )
            if self._confirmed and self._confirmed[0] == mark and time.monotonic() < self._confirmed[1]:
                return self._confirmed[2]
            self._drop_if_rewritten(instance, newest)
            found = self._read(instance, keys)
            if keys is None:
                self._confirmed = mark, time.monotonic() + TRUST_SECONDS, found
            return found

    def _read(self, instance: dg.DagsterInstance, keys: Collection[str] | None) -> dict[str, Record]:
        wanted = (
            [None] if keys is None else [set(chunk) for chunk in chunks([*map(naming.partition_key, keys)])]
        )
        current: list[int] = []
        for kind in _KINDS:
            ids = [
                id_
                for some in wanted
                for id_ in instance.get_latest_storage_id_by_partition(self._key, kind, some).values()
            ]
            for chunk in chunks([id_ for id_ in ids if id_ not in self._events]):
                self._events |= {
                    event.storage_id: self._record(instance, event)
                    for event in self._fetch(instance, kind, chunk)
                }
            current += ids
        if keys is None:
            self._events = {id_: self._events[id_] for id_ in current if id_ in self._events}
        return _latest([self._events.get(id_) for id_ in sorted(current)])

    def _record(self, instance: dg.DagsterInstance, event: dg.EventLogRecord) -> Record | None:
        """An event that someone reported by hand has no record, and must not hide the one before it."""
        if record := _record_of(event):
            return record
        key = event.partition_key
        before = dg.AssetRecordsFilter(self._key, [key] if key else None, before_storage_id=event.storage_id)
        fetch = (
            instance.fetch_materializations if event.asset_materialization else instance.fetch_observations
        )
        earlier = (_record_of(old) for old in fetch(before, limit=50).records if old.partition_key == key)
        return next(filter(None, earlier), None)

    def _drop_if_rewritten(self, instance: dg.DagsterInstance, newest: list[dg.EventLogRecord]) -> None:
        """An id can be given out again once the newest events are deleted."""
        ids = [event.storage_id for event in self._newest]
        still = [event for kind in _KINDS for event in self._fetch(instance, kind, ids)] if ids else []
        if not ids or _stamps(still) != _stamps(self._newest):
            self._events.clear()
        self._newest = newest

    def _fetch(
        self, instance: dg.DagsterInstance, kind: dg.DagsterEventType, ids: Sequence[int] | None
    ) -> Sequence[dg.EventLogRecord]:
        fetch = instance.fetch_materializations if kind == _KINDS[0] else instance.fetch_observations
        return fetch(dg.AssetRecordsFilter(self._key, storage_ids=ids), limit=len(ids) if ids else 1).records


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))


def _stamps(events: list[dg.EventLogRecord]) -> list[tuple[int, float]]:
    return [(event.storage_id, event.timestamp) for event in events]


def _latest(records: list[Record | None]) -> dict[str, Record]:
    return {record.key: record for record in sorted(filter(None, records), key=lambda record: record.at)}


def _record_of(event: dg.EventLogRecord) -> Record | None:
    entry = event.asset_event.metadata.get(RECORD) if event.asset_event else None
    return (
        Record.from_json(entry.data)
        if isinstance(entry, dg.JsonMetadataValue) and isinstance(entry.data, dict)
        else None
    )
