"""One write-then-read contract for both IO managers, on real runs."""

import dagster as dg
import polars as pl
import pytest

from data_engine_dagster import DatabaseIOManager, MirrorIOManager

FILES = dg.DynamicPartitionsDefinition(name="ws__docs")


@pytest.fixture(params=["mirror", "database"])
def store(request):
    return f"data_engine_{request.param}"


@pytest.fixture(
    params=[["docs"], ["docs", "all"], ["docs", "copy"], ["docs", "rows"], ["docs", "read"]], ids="/".join
)
def output(site, request):
    site.flow(
        "inbox().step(read, asset=True).write_parquet().write_parquet('copy').write_table('db.duckdb', 'rows')"
    )
    site.drop("a, b.csv", 1)
    site.drop("c.csv", 2)
    (site.inbox / "empty.csv").touch()
    site.launch()
    return dg.AssetIn(["ws", *request.param])


def run(site, *assets, selection=None, resources=None, **options):
    definitions = dg.Definitions.merge(site.definitions, dg.Definitions(assets=assets, resources=resources))
    return definitions.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=site.instance, asset_selection=selection or [asset.key for asset in assets], **options
    )


def test_an_asset_takes_one_partition_or_all_that_succeeded(site, output):
    @dg.asset(ins={"docs": output}, partitions_def=FILES)
    def one(docs: pl.LazyFrame):
        return docs.collect()["n"].to_list()

    @dg.asset(ins={"docs": output})
    def every(docs: pl.DataFrame):
        return docs["n"].to_list()

    assert run(site, one, partition_key="a%2C b.csv").output_for_node("one") == [1]
    with pytest.raises(dg.Failure, match=r"no output for: empty\.csv"):
        run(site, one, partition_key="empty.csv")
    result = run(site, every)
    assert result.output_for_node("every") == [1, 2]
    assert any("empty.csv" in entry.user_message for entry in site.instance.all_logs(result.run_id))


def test_a_downstream_asset_runs_in_the_same_run_as_its_flow(site):
    site.flow("inbox().step(read)")
    site.drop("a.csv", 3)
    site.tick()

    @dg.asset(ins={"docs": dg.AssetIn(["ws", "docs"])}, partitions_def=FILES)
    def after(docs: pl.DataFrame):
        return docs.item()

    result = run(site, after, selection=[dg.AssetKey(["ws", "docs"]), after.key], partition_key="a.csv")
    assert result.output_for_node("after") == 3


@pytest.mark.parametrize("lazy", [False, True])
def test_an_asset_stores_its_own_frame_and_a_new_column_is_no_problem(site, store, lazy):
    frames = [
        pl.DataFrame({"n": [1], "who": ["hunter2"]}),
        pl.DataFrame({"n": [1.5], "who": ["x"], "new": [True]}),
    ]
    for frame in frames:

        @dg.asset(io_manager_key=store, key_prefix="mine")
        def stored():
            return frame.lazy() if lazy else frame  # noqa: B023

        @dg.asset(ins={"stored": dg.AssetIn(stored.key)})
        def back(stored: pl.DataFrame):
            return stored

        result = run(site, stored, back)
        assert result.output_for_node("back").equals(frame)
        [event] = result.asset_materializations_for_node("mine__stored")
        assert event.metadata["dagster/row_count"].value == 1
        assert "hunter2" not in repr(event)


@pytest.mark.parametrize("kind", ["mirror", "database"])
def test_each_partition_of_an_asset_replaces_only_itself(site, kind):
    parts = dg.StaticPartitionsDefinition(["x", "../y", "never"])
    values = iter([1, 2, 3])
    folder = site.root / "kept"
    manager = (
        MirrorIOManager(base_dir=str(folder))
        if kind == "mirror"
        else DatabaseIOManager(database=str(folder / "a.duckdb"))
    )

    @dg.asset(io_manager_key="mine", partitions_def=parts)
    def stored():
        return pl.DataFrame({"n": [next(values)]})

    @dg.asset
    def every(stored: pl.LazyFrame):
        return stored.collect().sort("n").to_dict(as_series=False)

    @dg.asset(partitions_def=parts)
    def one(stored: pl.DataFrame):
        return stored.item()

    def only(asset, **options):
        return run(site, stored, every, one, selection=[asset.key], resources={"mine": manager}, **options)

    for partition in ("x", "../y", "x"):
        only(stored, partition_key=partition)
    assert only(every).output_for_node("every") == {"n": [2, 3]}
    assert only(one, partition_key="../y").output_for_node("one") == 2
    assert not (folder / "y.parquet").exists()


def test_declared_outputs_go_through_the_managers(site):
    written = []

    class Mirror(MirrorIOManager):
        def _open_destination(self, kind, address):
            written.append(address.name)
            return super()._open_destination(kind, address)

    class Database(DatabaseIOManager):
        def _connect(self, database):
            written.append(database.name)
            return super()._connect(database)

    site.flow("inbox().read().write_parquet().write_table('db.duckdb', 'rows')")
    site.drop("a.csv")
    site.drop("b.csv")
    assert site.launch(resources={"data_engine_mirror": Mirror(), "data_engine_database": Database()}).success
    assert set(written) == {"docs", "db.duckdb"}
    assert site.sql("SELECT count(*) FROM rows") == [(2,)]
