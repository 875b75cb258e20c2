"""One dynamic partition for each source file."""

import heapq
import time
from collections.abc import Iterable

import dagster as dg

from data_engine.model.spec import FlowSpec
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine_dagster import naming
from data_engine_dagster.history import chunks

TRUST_SECONDS = 60
"""How long the partitions are taken to be right while the flow's files are at rest."""

MOST_PARTITIONS = 25_000
"""Dagster's UI cannot carry many more. Past it, only the failed files and the latest have partitions."""

_MOST_DELETED_AT_ONCE = 500
WITHOUT_PARTITION = ("removed", "superseded", "gone")


def partitions_def(flow: FlowSpec) -> dg.DynamicPartitionsDefinition | None:
    return dg.DynamicPartitionsDefinition(name=naming.job_name(flow.id)) if flow.places.per_file else None


def partition_of(flow: FlowSpec, key: str) -> str | None:
    return naming.partition_key(key) if flow.places.per_file and key else None


def register(instance: dg.DagsterInstance, opened: OpenFlow, files: Iterable[str]) -> None:
    for chunk in chunks([naming.partition_key(file) for file in sorted(files) if file]):
        # Dagster looks before it inserts, so a tick and a command that add the same key would collide.
        with opened.ledger.lock(f"partitions {opened.id}", f"The partitions of {opened.id}"):
            instance.add_dynamic_partitions(naming.job_name(opened.id), chunk)


def unregister(instance: dg.DagsterInstance, flow: FlowSpec, files: Iterable[str]) -> None:
    for file in filter(None, files):
        instance.delete_dynamic_partition(naming.job_name(flow.id), naming.partition_key(file))


class PartitionKeeper:
    """Keeps a partition for every file that counts, or whose outputs do."""

    def __init__(self) -> None:
        self._trusted: tuple[object, float] = None, 0
        self.shown: set[str] | None = None
        """The files that have partitions, if there are too many for all to."""
        self.is_in_step = True

    def follow(self, instance: dg.DagsterInstance, opened: OpenFlow, look: Look) -> None:
        flow, picture = look.flow, dict(look.counts)
        at_rest = picture.keys().isdisjoint({"pending", "settling", "running", "failed"})
        if not flow.places.per_file or (picture == self._trusted[0] and time.monotonic() < self._trusted[1]):
            return
        registered = {
            naming.file_of(key) for key in instance.get_dynamic_partitions(naming.job_name(flow.id))
        }
        wanted = {
            key for key, one in look.statuses.items() if one.state not in WITHOUT_PARTITION or one.action
        }
        self.shown = _most_telling(wanted, look) if len(wanted) > MOST_PARTITIONS else None
        wanted = self.shown or wanted
        register(instance, opened, wanted - registered)
        # While a run is going, a partition that this look lacks may be that of a file which has come since.
        is_sure = not (look.facts.running or look.listing.unreachable)
        stale = sorted(registered - wanted) if is_sure else []
        unregister(instance, flow, stale[:_MOST_DELETED_AT_ONCE])
        self.is_in_step = len(stale) <= _MOST_DELETED_AT_ONCE
        self._trusted = picture, time.monotonic() + TRUST_SECONDS if at_rest and not stale else 0


def _most_telling(keys: set[str], look: Look) -> set[str]:
    """First the files that are due or running, whose runs may be keyed; then the failed; then the latest."""

    def rank(key: str) -> tuple[object, ...]:
        status, record = look.statuses[key], look.facts.records.get(key)
        if status.needs_run or status.state == "running":
            return 0, 0, key
        return 1 if status.state == "failed" else 2, -record.at if record else 0, key

    return set(heapq.nsmallest(MOST_PARTITIONS, keys, key=rank))
