"""Reading Dagster's history: the latest events and the facts in them, wipes and cancellations."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import environ
from typing import Any

import dagster as dg

from data_engine.errors import DataEngineError
from data_engine.ledger.database import URL_VARIABLE
from data_engine.ledger.rows import chunks
from data_engine.model.spec import FlowSpec
from data_engine_dagster import internals

RECORD_ENTRY = "data_engine/record"
"""The metadata entry that holds a copy of a file's facts, from which a lost ledger is rebuilt."""

DATA_VERSION_TAG = "dagster/data_version"

INTERRUPTED_TAG = "data_engine/interrupted"
"""Marks a run that was cancelled only because its process was told to stop, as by Ctrl+C."""

MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION
OBSERVATION = dg.DagsterEventType.ASSET_OBSERVATION
_CANCELLED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


@dataclass(frozen=True)
class DagsterHistory:
    """The runtime's `History` protocol, answered by a Dagster instance."""

    instance: dg.DagsterInstance
    keys_of: Callable[[FlowSpec], Sequence[dg.AssetKey]]
    """Gives a flow's asset keys, with its main asset's first."""

    def __post_init__(self) -> None:
        if not (environ.get(URL_VARIABLE) or internals.is_on_one_machine(self.instance)):
            raise DataEngineError(
                f"Set {URL_VARIABLE} in every Dagster process, as in postgresql://user@host/database. This "
                "instance's storage is not SQLite, so its runs may be on several machines, and they cannot "
                "safely share the default ledger, which is a SQLite file. Dagster's own database will do."
            )

    def records(self, flow: FlowSpec) -> Iterator[Mapping[str, Any]]:
        key = self.keys_of(flow)[0]
        for kind in (MATERIALIZATION, OBSERVATION):
            last = latest_event(self.instance, key, kind)
            unpartitioned = [last] if last and last.partition_key is None else []
            for events in (unpartitioned, latest_by_partition(self.instance, key, kind)):
                for event in events:
                    if record := _record_of(event) or self._record_before(event, key, kind):
                        yield record

    def last_sequence(self, flow: FlowSpec) -> int:
        key = self.keys_of(flow)[0]
        events = (latest_event(self.instance, key, kind) for kind in (MATERIALIZATION, OBSERVATION))
        records = filter(None, (_record_of(event) for event in events if event))
        return max((int(record.get("sequence", 0)) for record in records), default=0)

    def names_beside(self, flow: FlowSpec) -> list[str]:
        prefix = self.keys_of(flow)[0].path[:-1]
        return [key.path[-1] for key in self.instance.get_asset_keys() if key.path[:-1] == prefix]

    def last_wipe(self, flow: FlowSpec) -> float:
        return max(internals.last_wipe(self.instance, key) for key in self.keys_of(flow))

    def was_cancelled(self, run_id: str) -> bool:
        return was_cancelled(self.instance, run_id)

    def was_interrupted(self, run_id: str) -> bool:
        run = self.instance.get_run_by_id(run_id)
        return run is not None and INTERRUPTED_TAG in run.tags

    def _record_before(
        self, event: dg.EventLogRecord, key: dg.AssetKey, kind: dg.DagsterEventType
    ) -> Mapping[str, Any] | None:
        """The latest record before an event that has none, such as one reported by hand."""
        partitions = [event.partition_key] if event.partition_key else None
        before = dg.AssetRecordsFilter(key, partitions, before_storage_id=event.storage_id)
        return next(filter(None, map(_record_of, _fetch(self.instance, kind, before, 50))), None)


def was_cancelled(instance: dg.DagsterInstance, run_id: str) -> bool:
    """Whether someone has terminated the run. After a forced termination, its process may still be going."""
    run = instance.get_run_by_id(run_id)
    return run is not None and run.status in _CANCELLED


def latest_event(
    instance: dg.DagsterInstance, key: dg.AssetKey, kind: dg.DagsterEventType
) -> dg.EventLogRecord | None:
    return next(iter(_fetch(instance, kind, dg.AssetRecordsFilter(key), 1)), None)


def latest_by_partition(
    instance: dg.DagsterInstance,
    key: dg.AssetKey,
    kind: dg.DagsterEventType,
    partitions: Collection[str] | None = None,
) -> Iterator[dg.EventLogRecord]:
    for ids in chunks(internals.latest_event_ids(instance, key, kind, partitions).values()):
        yield from _fetch(instance, kind, dg.AssetRecordsFilter(key, storage_ids=ids), len(ids))


def _fetch(
    instance: dg.DagsterInstance, kind: dg.DagsterEventType, wanted: dg.AssetRecordsFilter, limit: int
) -> Sequence[dg.EventLogRecord]:
    fetch = instance.fetch_materializations if kind == MATERIALIZATION else instance.fetch_observations
    return fetch(wanted, limit=limit).records


def _record_of(event: dg.EventLogRecord) -> Mapping[str, Any] | None:
    entry = event.asset_event.metadata.get(RECORD_ENTRY) if event.asset_event else None
    return entry.data if isinstance(entry, dg.JsonMetadataValue) and isinstance(entry.data, dict) else None
