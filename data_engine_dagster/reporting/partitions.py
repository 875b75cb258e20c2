"""A flow's dynamic partitions, of which there is one for each source file."""

import heapq
import time
from collections.abc import Iterable, Mapping

import dagster as dg

from data_engine.ledger.rows import chunks
from data_engine.model.facts import File
from data_engine.model.spec import FlowSpec
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine_dagster import naming

RECHECK_PARTITIONS_SECONDS = 60
"""How often an idle flow's partitions are compared with its files, in case someone has deleted one."""

MOST_PARTITIONS = 25_000
"""Dagster's UI cannot handle many more. Beyond this, `_most_important` chooses the files that get one."""

_MOST_DELETED_AT_ONCE = 500


def has_partition(state: str, file: File | None) -> bool:
    """A rejected file has none, unless only a change to it was rejected, and its earlier rows still count."""
    if state == "rejected":
        return bool(file and file.counted)
    return state not in ("removed", "superseded", "gone")


def partitions_def(flow: FlowSpec) -> dg.DynamicPartitionsDefinition | None:
    return dg.DynamicPartitionsDefinition(name=naming.job_name(flow.id)) if flow.places.per_file else None


def partition_of(flow: FlowSpec, key: str) -> str | None:
    return naming.partition_key(key) if flow.places.per_file and key else None


def register(instance: dg.DagsterInstance, opened: OpenFlow, files: Iterable[str]) -> None:
    for chunk in chunks(naming.partition_key(file) for file in sorted(files) if file):
        # Dagster checks for a key before it inserts it, so two processes that add one key could collide.
        with opened.ledger.lock(f"partitions {opened.id}", f"The partitions of {opened.id}"):
            instance.add_dynamic_partitions(naming.job_name(opened.id), chunk)


def register_key_of(instance: dg.DagsterInstance, opened: OpenFlow, request: dg.RunRequest) -> None:
    """Dagster fails a run whose partition does not exist, and past `MOST_PARTITIONS` a file may lack one."""
    if request.partition_key:
        register(instance, opened, [naming.file_of(request.partition_key)])


def unregister(instance: dg.DagsterInstance, flow: FlowSpec, files: Iterable[str]) -> None:
    for file in filter(None, files):
        instance.delete_dynamic_partition(naming.job_name(flow.id), naming.partition_key(file))


class PartitionSync:
    """Adds and deletes partitions, so that there is one for each file that is present or has outputs."""

    def __init__(self) -> None:
        self._last_counts: object = None
        self._recheck_at = 0.0
        self.chosen: set[str] | None = None
        """The files that have partitions, or `None` if there are few enough for all to have one."""
        self.is_synced = True
        """False while there are more partitions to delete than one tick deletes."""

    def sync(self, instance: dg.DagsterInstance, opened: OpenFlow, look: Look) -> None:
        flow, counts = look.flow, dict(look.counts)
        is_idle = counts.keys().isdisjoint({"pending", "settling", "running", "failed"})
        if not flow.places.per_file or (counts == self._last_counts and time.monotonic() < self._recheck_at):
            return
        registered = {
            naming.file_of(key) for key in instance.get_dynamic_partitions(naming.job_name(flow.id))
        }
        wanted = {
            key
            for key, one in look.statuses.items()
            if key and (has_partition(one.state, look.facts.files.get(key)) or one.action)
        }
        quiet = look.left_out.latest(MOST_PARTITIONS)
        is_too_many = len(wanted) + len(look.left_out) > MOST_PARTITIONS
        self.chosen = _most_important(wanted, quiet, look) if is_too_many else None
        wanted = self.chosen or wanted | quiet.keys()
        register(instance, opened, wanted - registered)
        # A live run may have added the partition of a file that arrived after this look, so that must stay.
        may_delete = not (look.facts.running or look.listing.unreachable)
        stale = sorted(registered - wanted) if may_delete else []
        unregister(instance, flow, stale[:_MOST_DELETED_AT_ONCE])
        self.is_synced = len(stale) <= _MOST_DELETED_AT_ONCE
        self._last_counts = counts
        self._recheck_at = time.monotonic() + RECHECK_PARTITIONS_SECONDS if is_idle and not stale else 0


def _most_important(keys: set[str], quiet: Mapping[str, float], look: Look) -> set[str]:
    """The files that get partitions when not all can: the due and running, the failed, and then the latest.

    Due files come first because a run request may need their partition keys. `quiet` has the times at which
    the files that the look has left out last changed.
    """

    def rank(key: str) -> tuple[object, ...]:
        if key in quiet:
            return 2, -quiet[key], key
        status, file = look.statuses[key], look.facts.files.get(key)
        if status.needs_run or status.state == "running":
            return 0, 0, key
        return 1 if status.state == "failed" else 2, -file.changed_at if file else 0, key

    return set(heapq.nsmallest(MOST_PARTITIONS, keys | quiet.keys(), key=rank))
