"""Dagster's private API is used in one module, and behaves as that module takes it to."""

import ast
import sqlite3
import time
import uuid

import dagster as dg
import pytest
from dagster._annotations import is_public

from data_engine_dagster import internals
from data_engine_dagster.history import MATERIALIZATION, latest_event
from tests.support.site import REPO

KEY = dg.AssetKey("thing")
NOT_PUBLIC = {"step_context", "asset_graph", "asset_nodes", "_get_paths_for_partitions"}
PARTS = dg.StaticPartitionsDefinition(["a", "b"])


@dg.job
def nothing():
    pass


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and node.attr in NOT_PUBLIC:
            yield node.attr
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dagster._"):
            yield node.module
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("instance"):
            member = getattr(dg.DagsterInstance, node.attr, None)
            if not (member and is_public(member)):
                yield node.attr


def test_no_other_module_imports_or_calls_what_is_private():
    modules = {
        path.name: path.read_text()
        for path in (REPO / "data_engine_dagster").rglob("*.py")
        if "starter" not in path.parts
    }
    found = {name: sorted(set(private_uses(source))) for name, source in modules.items()}
    assert found.pop("internals.py")
    assert found.pop("storage.py")  # Its subclasses of Dagster's storage have tests of their own.
    assert {name: uses for name, uses in found.items() if uses} == {}


def test_a_partition_that_a_failed_run_planned_is_red_and_has_its_observation(site):
    instance = site.instance
    with internals.recorded_run(instance, nothing, {}, "Why.") as run:
        internals.report_planned(instance, run, "step", KEY, "a")
        internals.report_in_run(instance, run, dg.AssetObservation(KEY, partition="a"))
    colours = instance.get_status_by_partition(KEY, ["a", "b"], PARTS)
    assert (colours["a"].value, colours["b"]) == ("FAILED", None)
    assert instance.fetch_observations(KEY, 1).records[0].run_id == run.run_id


def test_the_history_is_read_back(site):
    instance, check = site.instance, dg.AssetCheckKey(KEY, "fine")
    instance.report_runless_asset_event(dg.AssetMaterialization(KEY, partition="a"))
    event = latest_event(instance, KEY, MATERIALIZATION)
    assert internals.latest_event_ids(instance, KEY, MATERIALIZATION) == {"a": event.storage_id}
    instance.add_dynamic_partitions("parts", ["a", "b"])
    assert internals.partitions_with_events(instance, KEY, MATERIALIZATION, "parts") == {"a"}
    target = internals.check_target(event)
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(
            asset_key=KEY, check_name="fine", passed=True, target_materialization_data=target
        )
    )
    assert internals.shown_evaluation(instance, check).target_materialization_data == target
    assert internals.last_wipe(instance, KEY) == 0
    instance.wipe_assets([KEY])
    assert internals.last_wipe(instance, KEY) >= event.timestamp
    assert internals.partitions_with_events(instance, KEY, MATERIALIZATION, "parts") == set()


def test_an_untested_version_is_asked_for_partitions_with_no_private_method(site, monkeypatch):
    monkeypatch.setattr(dg, "__version__", "1.13.999")
    monkeypatch.delattr(internals, "DynamicPartitionsTable")
    site.instance.report_runless_asset_event(dg.AssetMaterialization(KEY, partition="a"))
    assert internals.partitions_with_events(site.instance, KEY, MATERIALIZATION, "parts") == {"a"}
    site.instance.wipe_assets([KEY])
    assert internals.partitions_with_events(site.instance, KEY, MATERIALIZATION, "parts") == set()


def test_a_wipe_is_found_although_the_asset_never_had_an_event(site):
    site.instance.wipe_assets([KEY])
    assert internals.last_wipe(site.instance, KEY) > 0
    assert internals.last_wipe(site.instance, dg.AssetKey("another")) == 0


def test_a_wipe_is_found_in_storage_other_than_sqlite_files():
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization(KEY))
        assert internals.last_wipe(instance, KEY) == 0
        before = time.time()
        instance.wipe_assets([KEY])
        assert internals.last_wipe(instance, KEY) >= before


def test_the_instance_is_understood(site):
    assert internals.is_on_one_machine(site.instance)
    assert internals.storage_folder(site.instance) == site.home / "storage"
    assert internals.monitoring_timeout(site.instance, dg.DagsterRunStatus.STARTING) == 180


def test_the_stock_event_log_is_kept_open_for_many_events(tmp_path):
    instance = dg.DagsterInstance.local_temp(str(tmp_path), overrides={"telemetry": {"enabled": False}})
    index = instance.event_log_storage.path_for_shard("index")
    with internals.events_in_bulk(instance), pytest.raises(sqlite3.OperationalError, match="locked"):
        sqlite3.connect(index, timeout=0).execute("PRAGMA journal_mode = DELETE")


@pytest.mark.parametrize(
    ("status", "ends_as"), [("STARTED", "FAILURE"), ("CANCELING", "CANCELED"), ("SUCCESS", "SUCCESS")]
)
def test_a_run_is_ended_as_its_status_calls_for(site, status, ends_as):
    run = site.instance.create_run_for_job(nothing, status=dg.DagsterRunStatus[status])
    internals.end_run(site.instance, run, "Why.")
    [record] = site.instance.get_run_records()
    assert record.dagster_run.status.name == ends_as
    assert internals.latest_run_id(site.instance, "nothing") == run.run_id
    assert internals.last_event_time(site.instance, record) == pytest.approx(time.time(), abs=60)


def test_a_job_is_executed_here(site):
    job = dg.GraphDefinition("one_op", node_defs=[dg.op(name="op")(lambda: None)]).to_job(
        executor_def=dg.in_process_executor
    )
    run_id = str(uuid.uuid4())
    list(
        internals.execute_here(
            site.instance, job, sensor="none", run_id=run_id, run_config={}, tags={"a": "b"}
        )
    )
    run = site.instance.get_run_by_id(run_id)
    assert (run.is_success, run.tags["a"]) == (True, "b")
