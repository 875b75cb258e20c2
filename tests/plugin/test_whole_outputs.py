"""A flow's outputs are whole assets, which are materialized when their rows change and at no other time."""

import runpy

import dagster as dg
import polars as pl
import pytest

from data_engine_dagster.reporting import tick_reporter
from tests.runtime.short_flows import dated
from tests.support import shown

READ = ".read(columns={'n': pl.Int64})"
TABLE = dg.AssetKey(["ws", "docs", "t"])


def told(site, name="t"):
    """The asset's materializations, the oldest first."""
    found = site.instance.fetch_materializations(dg.AssetKey(["ws", "docs", name]), 99, ascending=True)
    return [one.asset_materialization for one in found.records]


def row_counts(site, name="t"):
    return [one.metadata["dagster/row_count"].value for one in told(site, name)]


def test_an_eager_asset_runs_once_for_each_change_to_the_rows_although_a_file_has_failed(site):
    site.flow(f"inbox(){READ}.write_table('db.duckdb', 't')")
    totals, cursor = [], None

    @dg.asset(ins={"rows": dg.AssetIn(TABLE)}, automation_condition=dg.AutomationCondition.eager())
    def mart(rows: pl.DataFrame) -> None:
        totals.append(rows["n"].sum())

    definitions = dg.Definitions.merge(site.definitions, dg.Definitions(assets=[mart]))
    for change, expected in [
        (lambda: None, []),
        (lambda: [site.drop("a.csv", 60), site.drop("b.csv", 30), site.drop("bad.csv", "tbc")], [90]),
        (lambda: (site.inbox / "b.csv").unlink(), [60]),
        (lambda: site.command("restore", "docs"), [90]),
        (lambda: site.command("forget", "docs", "b.csv"), [60]),
        (lambda: site.drop("a.csv", 5), [5]),
        (lambda: [site.drop("a.csv", "tbc"), site.reload()], []),
        (lambda: [site.drop("a.csv", 5), site.launch(partition_key="a.csv")], []),
    ]:
        change()
        site.sync()
        for _ in range(2):  # The second time, nothing has changed.
            result = dg.evaluate_automation_conditions(definitions, site.instance, cursor=cursor)
            cursor = result.cursor
            if result.total_requested:
                job = definitions.resolve_implicit_global_asset_job_def()
                job.execute_in_process(instance=site.instance, asset_selection=[mart.key])
        assert totals == expected
        totals.clear()
    assert row_counts(site) == [2, 1, 2, 1, 1]


def test_a_burst_is_one_materialization_unless_it_never_ends(site, monkeypatch):
    site.flow(f"inbox(){READ}.write_table('db.duckdb', 't')")
    for name in "abc":
        site.drop(f"{name}.csv")
        site.launch(request=site.tick().run_requests[0])
    assert row_counts(site) == []
    site.tick()
    assert row_counts(site) == [3]

    site.drop("d.csv")
    site.launch(request=site.tick().run_requests[0])
    site.drop("e.csv")
    site.reload()
    monkeypatch.setattr(tick_reporter, "LONGEST_BURST_SECONDS", 0.001)
    assert site.tick().run_requests
    assert row_counts(site) == [3, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        READ,
        f"{READ}.write_excel()",
        f"{READ}.step(lambda c: c.current.write_parquet(c.mirror.with_suffix('.parquet')))",
        f"{READ}.step(lambda c: c.current.write_csv(c.mirror.with_suffix('.csv')))",
    ],
    ids=["declared", "workbook", "parquet by hand", "text by hand"],
)
def test_all_follows_the_unnamed_and_hand_written_outputs(site, steps):
    site.flow(f"inbox(){steps}")
    for change, count in [
        (lambda: None, 0),
        (lambda: [site.drop("a.csv"), site.drop("b.csv")], 1),
        (lambda: (site.inbox / "a.csv").touch(), 1),
        (lambda: site.drop("a.csv", 2), 2),
        (lambda: (site.inbox / "b.csv").unlink(), 3),
    ]:
        change()
        site.sync()
        assert len(told(site, "all")) == count


@pytest.mark.slow
def test_only_the_output_that_changed_is_materialized_and_a_refill_is_no_change(site):
    site.flow(
        "inbox(mode='manual').read(columns={'n': pl.Int64}, max_rejects=5).write_table('db.duckdb', 't')"
    )
    site.drop("a.csv", "1", "tbc")
    site.launch()  # No sensor has to tick for a run by hand.
    site.drop("a.csv", "1", "n/a")
    site.launch()
    (site.workspace / "databases/db.duckdb").unlink()
    site.tick()
    site.launch()
    assert (row_counts(site), len(told(site, "rejects"))) == ([1], 2)
    assert told(site)[0].metadata["dagster/column_schema"].value.columns == [dg.TableColumn("n", "Int64")]


@pytest.mark.slow
def test_another_replace_by_is_a_change_although_each_file_keeps_as_many_rows(site):
    dated(site.drop("a.csv", k=[1, 1], x=[1, 2], y=[2, 1]), 1)
    dated(site.drop("b.csv", k=[1], x=[2], y=[2]), 2)
    for along in "xy":
        site.flow(f"inbox().read().write_table('db.duckdb', 't', replace_by=('k', '{along}'))")
        site.sync()
    assert row_counts(site) == [2, 2]


@pytest.mark.slow
def test_a_file_whose_rows_are_all_replaced_changes_the_table_only_by_its_columns(site):
    site.flow("inbox().read().write_table('db.duckdb', 't', key='k')")
    for change, count in [
        (lambda: dated(site.drop("new.csv", k=[1], n=[2]), 3), 1),
        (lambda: dated(site.drop("old.csv", k=[1], n=[1]), 2), 1),
        (lambda: (site.inbox / "old.csv").unlink(), 1),
        (lambda: dated(site.drop("wide.csv", k=[1], n=[1], note=["x"]), 1), 2),
    ]:
        change()
        site.sync()
        assert len(told(site)) == count


@pytest.mark.slow
def test_the_same_rows_written_by_hand_to_another_path_are_a_change(site):
    site.drop("a.csv")
    for ending in (".x.parquet", ".y.parquet"):
        site.flow(f"inbox().read().step(lambda c: c.current.write_parquet(c.mirror.with_suffix('{ending}')))")
        site.sync()
    assert len(told(site, "all")) == 2


def test_a_flows_tags_are_on_its_runs_and_its_resources_reach_its_steps(site):
    site.flow(
        "Flow(group='Docs', tags={'team': 'finance', 'k8s': {'cpu': 2}}, resources=['rates'])"
        ".watch(mode='poll', source='../../inbox', interval='1s', settle=0)"
        ".step(lambda c: note(c.resources.rates.currency))"
    )

    class Rates(dg.ConfigurableResource):
        currency: str

    site._definitions = dg.Definitions.merge(
        site.definitions, dg.Definitions(resources={"rates": Rates(currency="EUR")})
    )
    for name in "abc":
        site.drop(f"{name}.csv")
    site.sync()
    site.definitions.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=site.instance, asset_selection=[shown.KEY], partition_key="a.csv"
    )
    by_hand, by_sensor = site.instance.get_runs()
    assert site.calls() == ["EUR"] * 4
    assert by_sensor.tags["files"] == "3, from a.csv"
    for run in (by_hand, by_sensor):
        assert (run.tags["team"], run.tags["k8s"]) == ("finance", '{"cpu": 2}')


def test_a_flow_that_names_resources_stops_no_other_in_a_project_that_defines_none(site):
    site.flow("Flow(group='Docs', resources=['rates']).step(read)")
    site.flow("inbox().read()", name="other")
    definitions = runpy.run_module("data_engine_dagster.definitions")["defs"]
    dg.Definitions.validate_loadable(definitions)
    assert "names resources" in definitions.resolve_assets_def(shown.KEY).get_asset_spec().description
    assert "names resources" in site.command("list").output
