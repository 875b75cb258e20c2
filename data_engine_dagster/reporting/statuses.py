"""Finding the files whose partitions in Dagster do not show that they have failed or loaded."""

from collections.abc import Iterator, Mapping, Set

import dagster as dg

from data_engine.model.spec import FlowSpec
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.running.outcome import WITH_ROWS, Outcome, outcome_of
from data_engine_dagster import internals, naming
from data_engine_dagster.history import MATERIALIZATION, OBSERVATION, latest_event
from data_engine_dagster.reporting.partitions import partitions_def

_EVENT_OF_STATUS = {"MATERIALIZED": MATERIALIZATION, "FAILED": OBSERVATION}


def wrongly_shown(
    instance: dg.DagsterInstance,
    asset: dg.AssetKey,
    opened: OpenFlow,
    look: Look,
    partitioned: Set[str] | None,
) -> list[Outcome]:
    """`partitioned` is the files that have partitions, or `None` if all do."""
    outcomes = {one.key: one for one in _outcomes_to_show(look, partitioned)}
    expected = {key: "MATERIALIZED" if one.has_new_rows else "FAILED" for key, one in outcomes.items()}
    expected |= dict.fromkeys(_quiet_with_partitions(look, partitioned), "MATERIALIZED")
    wrong = _differing(instance, asset, look.flow, expected) if expected else []
    if opened.view and (left_out := [key for key in wrong if key not in outcomes]):
        wider = look.with_files(opened.view.with_keys(left_out))
        return wrongly_shown(instance, asset, opened, wider, partitioned)
    return [outcomes[key] for key in wrong if key in outcomes]


def _outcomes_to_show(look: Look, partitioned: Set[str] | None) -> Iterator[Outcome]:
    for key in look.statuses.keys() if partitioned is None else look.statuses.keys() & partitioned:
        outcome = outcome_of(key, look.statuses, look.facts, {})
        if outcome.file is None or bool(key) != look.flow.places.per_file:
            continue
        shown = outcome.file.shown
        is_wiped = shown and shown.at < look.facts.wiped_at and outcome.state == "outdated"
        if outcome.state == "failed" or (shown and outcome.state in WITH_ROWS and not is_wiped):
            yield outcome


def _quiet_with_partitions(look: Look, partitioned: Set[str] | None) -> Set[str]:
    if not look.left_out:
        return set()
    return set(look.left_out.rows["key"]) if partitioned is None else partitioned - look.left_out.keys


def _differing(
    instance: dg.DagsterInstance, asset: dg.AssetKey, flow: FlowSpec, expected: Mapping[str, str]
) -> list[str]:
    """The files that have another status than the expected one, or lack the event that goes with it."""
    if (partitions := partitions_def(flow)) is None:
        kinds = {key: _EVENT_OF_STATUS[status] for key, status in expected.items()}
        return [key for key, kind in kinds.items() if not latest_event(instance, asset, kind)]
    files = {naming.partition_key(key): key for key in expected}
    statuses = instance.get_status_by_partition(asset, list(files), partitions) or {}
    name = naming.job_name(flow.id)
    with_event = {
        status: internals.partitions_with_events(instance, asset, _EVENT_OF_STATUS[status], name)
        for status in set(expected.values())
    }

    def is_right(partition: str, wanted: str) -> bool:
        shown = status.value if (status := statuses.get(partition)) else None
        return shown == "IN_PROGRESS" or (shown == wanted and partition in with_event[wanted])

    return [key for partition, key in files.items() if not is_right(partition, expected[key])]
