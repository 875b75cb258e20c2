"""What a flow becomes, and what the UI is given to show."""

from pathlib import Path

import dagster as dg
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import data_engine
import data_engine_dagster
from data_engine_dagster import DataEngineTranslator, build_definitions, naming

AWKWARD = ["O'Brien, Q1 [final].xlsx", "März/ü.XLSX", "wait...xlsx", "100%25 sure.xlsx"]


def keys(nodes):
    return sorted(key.to_user_string() for key in nodes)


@pytest.mark.parametrize("package", [data_engine, data_engine_dagster])
def test_public_names_are_sorted_and_exist(package):
    assert package.__all__ == sorted(package.__all__)
    assert all(hasattr(package, name) for name in package.__all__)


def test_lineage_runs_from_a_shared_source_to_the_named_outputs(files):
    files.flow(
        "inbox().read().step(read, asset=True).write_parquet('clean').write_table('db.duckdb', 'raw.rows')"
    )
    files.flow("inbox().read()", name="other")
    files.flow("inbox(source='../../out/other').read()", name="after")
    dg.Definitions.validate_loadable(files.definitions)
    graph = files.definitions.resolve_asset_graph()
    assert {node.key.to_user_string(): keys(node.parent_keys) for node in graph.asset_nodes} == {
        "ws/source/inbox": [],
        "ws/docs/read": ["ws/source/inbox"],
        "ws/docs": ["ws/docs/read"],
        "ws/docs/clean": ["ws/docs"],
        "ws/docs/raw_rows": ["ws/docs"],
        "ws/other": ["ws/source/inbox"],
        "ws/docs/all": ["ws/docs"],
        "ws/other/all": ["ws/other"],
        "ws/after": ["ws/other/all"],
        "ws/after/all": ["ws/after"],
    }


def test_an_asset_is_described_before_any_run(files):
    module = files.flow(
        "inbox().read(columns={'n': pl.Int64}).write_parquet()", "DESCRIPTION = 'Counts *all* <b>.'"
    )
    spec = files.definitions.resolve_assets_def(["ws", "docs"]).get_asset_spec()
    assert spec.description.startswith(r"Counts \*all\* \<b\>.")
    assert "2. Write Parquet" in spec.description
    assert (spec.group_name, spec.kinds) == ("Docs", {"polars", "parquet"})
    assert spec.code_version == files.load().origin.version
    assert spec.metadata["dagster/column_schema"].columns == [dg.TableColumn("n", "Int64")]
    assert spec.metadata["dagster/code_references"].code_references[0].file_path == str(module)


@pytest.mark.parametrize(
    ("options", "partitioned", "sensors", "cron"),
    [
        ("", True, ["sensor"], None),
        ("run_as='batch'", False, ["sensor"], None),
        ("source='../../inbox/later.xlsx'", False, ["sensor"], None),
        ("mode='manual'", True, ["sensor"], None),
        ("mode='manual', run_as='batch'", False, ["sensor"], None),
        ("mode='schedule', interval='15m'", True, ["sensor"], "*/15 * * * *"),
        ("mode='schedule', interval='6h', source=None", False, ["sensor"], "0 */6 * * *"),
        ("mode='schedule', interval='1d', source=None", False, ["sensor"], "0 0 * * *"),
        (
            "mode='schedule', time=['17:30', '6:05'], source=None",
            False,
            ["sensor"],
            ["5 6 * * *", "30 17 * * *"],
        ),
        *[
            (f"mode='schedule', interval='{every}', source=None", False, ["sensor", "schedule"], None)
            for every in ("30s", "7m", "90m", "2d")
        ],
    ],
)
def test_each_mode_gets_its_trigger(files, options, partitioned, sensors, cron):
    files.flow(f"inbox({options}).step(read)")
    definitions = files.definitions
    assert bool(definitions.resolve_assets_def(["ws", "docs"]).partitions_def) == partitioned
    assert [sensor.name for sensor in definitions.sensors] == [f"ws__docs_{kind}" for kind in sensors]
    assert [schedule.cron_schedule for schedule in definitions.schedules] == ([cron] if cron else [])
    assert all(
        item.default_status.value == "RUNNING" for item in [*definitions.sensors, *definitions.schedules]
    )


def test_a_schedule_has_the_given_time_zone(files):
    files.flow("inbox(mode='schedule', time='06:00', timezone='Asia/Tokyo').step(read)")
    assert files.definitions.schedules[0].execution_timezone == "Asia/Tokyo"


@pytest.mark.parametrize(("skip", "second"), [(False, ["a.csv", "b.csv"]), (True, ["b.csv"])])
def test_a_schedule_runs_every_file_unless_told_to_skip_the_unchanged(site, skip, second):
    site.flow(f"inbox(mode='schedule', interval='1h', skip_unchanged={skip}).step(read)")
    site.drop("a.csv")
    assert site.sync() == []
    assert site.partitions() == ["a.csv"]
    site.launch(request=site.schedule_tick().run_requests[0])
    assert site.calls() == ["a.csv"]
    assert bool(site.schedule_tick().run_requests) != skip
    site.drop("b.csv")
    site.launch(request=site.schedule_tick().run_requests[0])
    assert site.calls() == second


def test_scheduled_runs_do_not_overlap(site):
    site.flow("inbox(mode='schedule', interval='1h', run_as='batch').step(lambda c: None)")
    [request] = site.schedule_tick().run_requests
    site.instance.create_run_for_job(
        site.definitions.resolve_job_def("ws__docs"), run_config=request.run_config
    )
    assert "still going" in site.schedule_tick().skip_message


def test_an_uneven_interval_ticks_from_a_fixed_anchor(site, monkeypatch):
    site.flow("inbox(mode='schedule', interval='7m', source=None).step(lambda c: None)")
    sensor, cursor, fired = site.definitions.sensors[1], None, []
    for second in (10, 200, 419, 500, 839, 841):
        monkeypatch.setattr("time.time", lambda second=second: 420.0 * 4_000_000 + second)
        tick = sensor.evaluate_tick(dg.build_sensor_context(instance=site.instance, cursor=cursor))
        cursor = tick.cursor
        fired += [second] * len(tick.run_requests)
    assert fired == [10, 500, 841]


def test_manual_inputs_are_typed_run_config_and_survive_a_retry(site, no_backoff):
    site.flow(
        "inbox(mode='manual').date_range_input('period', 'Period').step(use)",
        """
        def use(context):
            first = not (PROJECT / "calls.log").exists()
            note(context.inputs["period"].end)
            assert not first
        """,
    )
    site.drop("a.csv")
    with pytest.raises(dg.DagsterInvalidConfigError, match=r"inputs|ops"):
        site.launch()
    site.launch(config={"inputs": {"period": {"start": "2026-01-01", "end": "2026-01-31"}}})
    site.sync()
    assert (site.calls(), site.states()) == (["2026-01-31"] * 2, {"a.csv": "done"})


def test_awkward_names_work(site):
    site.flow(
        "Flow(group='My Docs').watch(mode='poll', source='../../inbox', interval='1s', extensions='xlsx', settle=0)"
        ".mirror(root='../../out/docs').step(lambda c: pl.read_excel(c.source.path))"
        ".write_parquet().write_table('db.duckdb', 'résumé')",
        name="my-flow",
    )
    for name in AWKWARD:
        site.drop(name)
    assert all(run.success for run in site.sync("my_flow"))
    assert set(site.outputs()) == {Path(name).with_suffix(".parquet").as_posix() for name in AWKWARD}
    assert site.states("my-flow") == dict.fromkeys(AWKWARD, "done")
    assert all(site.launch("my_flow", partition_key=key).success for key in site.partitions("my_flow"))
    assert sorted(site.sql('SELECT source_file FROM "résumé"')) == [(name,) for name in sorted(AWKWARD)]


@settings(derandomize=True, database=None, max_examples=300)
@given(st.text(st.sampled_from(".,%2Ce \n/ü\udcff"), min_size=1))
def test_partition_keys_are_reversible_and_acceptable(name):
    key = naming.partition_key(name)
    assert naming.file_of(key) == name
    assert "," not in key
    assert dg.StaticPartitionsDefinition([key]).get_partition_keys() == [key.encode().decode()]


def test_names_that_collide_in_dagster_are_reported(files):
    for name in ("my-flow", "my_flow"):
        files.flow("inbox().step(read)", name=name)
    dg.Definitions.validate_loadable(files.definitions)
    [spec] = [spec for spec in files.definitions.resolve_all_asset_specs() if "error" in spec.metadata]
    assert "ws/my_flow and ws/my-flow" in spec.metadata["error"].value


def test_a_module_that_does_not_load_is_visible_and_the_others_run(site):
    site.flow("inbox().step(read)")
    site.write("flow_modules/broken.py", "import polars\n\n1 / 0\n")
    site.drop("a.csv")
    assert site.sync()[0].success
    broken = site.definitions.resolve_assets_def(["ws", "broken"])
    assert "broken.py, line 3: ZeroDivisionError" in broken.get_asset_spec().description
    with pytest.raises(dg.Failure, match="line 3"):
        dg.materialize([broken], instance=site.instance)


@pytest.mark.parametrize("names", [["a.csv"], ["a.csv", "b.csv"]])
def test_a_materialization_tells_what_was_done(site, names):
    site.flow(
        "inbox().step(read).step(save)",
        """
        def save(context):
            context.metadata.update(checked=True, when=helpers.__name__, frame=context.current, odd=float("nan"))
            context.debug.save_frame(context.current.lazy().select(shown="n"), name="seen", info={"why": "test"})
            context.current.write_parquet(path := context.mirror.with_suffix(".parquet"))
            return path
        """,
    )
    for name in names:
        site.drop(name, n=[1, 2], secret=["hunter2", "x"])
    site.sync()
    shown = site.metadata("docs", partition="a.csv")
    assert (shown["source"], shown["outputs"]) == (
        str(site.inbox / "a.csv"),
        [str(site.out / "docs/a.parquet")],
    )
    assert shown["dagster/partition_row_count"] == 2
    assert [column.name for column in shown["dagster/column_schema"].columns] == ["n", "secret"]
    assert list(shown["step_seconds"]) == ["1. Read", "2. Save"]
    assert shown["checked"] is True
    assert [record.data for record in shown["debug: seen"].records] == [{"shown": 1}, {"shown": 2}]
    assert pl.read_parquet(shown["debug: seen, file"]).height == 2
    assert "hunter2" not in repr(shown)


@pytest.mark.parametrize("names", [["a.csv"], ["a.csv", "b.csv"]])
def test_a_failure_names_flow_step_and_file_and_leads_into_the_module(site, names):
    site.flow("inbox().step(divide)", "def divide(context):\n    return 1 / 0")
    for name in names:
        site.drop(name)
    [failure] = site.launch(request=site.tick().run_requests[0]).get_step_failure_events()
    text = failure.step_failure_data.error.to_string()
    assert 'docs: a.csv, step "Divide": ZeroDivisionError' in text
    assert 'docs.py", line' in text


@pytest.mark.slow
def test_200_workbooks_take_one_run_and_a_corrupt_one_stops_no_other(site):
    site.flow("inbox(max_parallel=2).read()")
    workbook = site.drop("000.xlsx").read_bytes()
    for number in range(1, 200):
        (site.inbox / f"{number:03}.xlsx").write_bytes(workbook[:100] if number == 50 else workbook)
    [request] = site.tick().run_requests
    site.launch(request=request)
    assert len(site.outputs()) == 199
    assert [file for file, state in site.states().items() if state != "done"] == ["050.xlsx"]


def test_a_large_backlog_is_shared_between_runs_within_max_parallel(site):
    site.flow("inbox(max_parallel=3).read()")
    for number in range(300):
        (site.inbox / f"{number}.csv").touch()
    requests = site.tick().run_requests
    launches = [request.run_config["ops"]["run_ws__docs"]["config"]["launch"] for request in requests]
    assert [(len(launch["files"]), launch["workers"]) for launch in launches] == [(150, 2), (150, 1)]


def test_a_range_with_a_failure_keeps_its_successes_and_may_include_an_orphan(site):
    site.flow("inbox(on_delete='keep').step(read)")
    for name in ("a.csv", "b.csv", "c.csv"):
        site.drop(name)
    site.sync()
    (site.inbox / "b.csv").unlink()
    tags = {"dagster/asset_partition_range_start": "a.csv", "dagster/asset_partition_range_end": "c.csv"}
    assert site.launch(tags=tags).success
    assert site.states() == {"a.csv": "done", "b.csv": "orphaned", "c.csv": "done"}
    site.drop("a.csv", 5)
    (site.inbox / "c.csv").write_bytes(b"")
    assert not site.launch(tags=tags).success
    assert site.states() == {"a.csv": "done", "b.csv": "orphaned", "c.csv": "failed"}
    assert site.colours() == {"a.csv": "MATERIALIZED", "b.csv": "MATERIALIZED", "c.csv": "FAILED"}


def test_renamed_assets_stay_wired(site):
    class Prefixed(DataEngineTranslator):
        def get_asset_spec(self, data):
            spec = super().get_asset_spec(data)
            return spec.replace_attributes(
                key=spec.key.with_prefix("acme"), metadata={}, owners=["team:data"]
            )

    site.flow("inbox().step(read)")
    site.flow(
        "Flow(group='Docs').watch(mode='upstream').mirror(root='../../out/all').load('docs')", name="rollup"
    )
    site._definitions = build_definitions(site.workspace, translator=Prefixed())
    node = site.definitions.resolve_asset_graph().get(dg.AssetKey(["acme", "ws", "rollup"]))
    assert keys(node.parent_keys) == ["acme/ws/docs/all"]
    site.drop("a.csv", 4)
    site.sync("docs", "rollup")
    assert site.outputs("all") == {"rollup.parquet": [4]}


def test_runs_that_keep_failing_before_any_file_are_spaced_out(site):
    site.flow("inbox().step(read)")
    site.drop("a.csv")
    job = site.definitions.resolve_job_def("ws__docs")
    [request] = site.tick().run_requests
    for _ in range(4):
        site.instance.report_run_failed(site.instance.create_run_for_job(job, tags=request.tags))
    assert "trying again in" in site.tick().skip_message
