"""Whole flows that write to DuckDB, Postgres, Delta and a bucket."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import Mock

import polars as pl
import pytest
from deltalake import DeltaTable

from data_engine.errors import UnavailableError
from data_engine.runtime.tick import recover_and_look
from tests.support.direct import Crash, Direct
from tests.support.postgres import PASSWORD
from tests.support.site import Site
from tests.test_docs import save_examples

server = pytest.mark.server
WATCH = "Flow(group='D').watch(mode='poll', source='../../inbox', interval='1s', settle=0).step(read)"
KEEPING = WATCH.replace("settle=0", "settle=0, on_delete='keep'")
BATCH = "inbox(run_as='batch').collect('.csv').map(helpers.read_file).step(lambda context: pl.concat(context.current))"
DELTA = pytest.param("delta", marks=pytest.mark.slow)
POSTGRES, BUCKET = (pytest.param(kind, marks=server) for kind in ("postgres", "bucket"))
TABLES = ["duckdb", DELTA, POSTGRES]


@dataclass
class Target:
    write: str
    values: Callable
    """Gives the column `n`, read as another program would."""
    destroy: Callable
    sql: Callable | None = None
    cable: object = None

    @property
    def chain(self):
        return f"{WATCH}.{self.write}"

    def keyed(self, key):
        return f"{self.write.removesuffix(')')}, key={key!r})"


@pytest.fixture
def target(request, files):
    def values_by(sql):
        return lambda: [n for (n,) in sql("SELECT n FROM finance.sales ORDER BY n")]

    if request.param == "duckdb":
        (database := files.workspace / "databases" / "db.duckdb").parent.mkdir()
        return Target(
            "write_table('db.duckdb', 'Finance.Sales')", values_by(files.sql), database.unlink, files.sql
        )
    if request.param == "postgres":
        db = request.getfixturevalue("postgres")
        write = f"write_table({db.url!r}, 'Finance.Sales')"
        return Target(write, values_by(db.sql), lambda: db.sql("DROP TABLE finance.sales"), db.sql, db.cable)
    if request.param == "delta":
        table = files.out / "sales"
        return Target(
            "write_delta('../../out/sales')",
            lambda: sorted(pl.read_delta(table)["n"]),
            lambda: shutil.rmtree(table),
        )
    s3 = request.getfixturevalue("s3")
    return Target(
        f"mirror(root='{s3.url}/out', storage_options={s3.options}).write_parquet()",
        lambda: sorted(n for one in s3.contents("out").values() for n in pl.read_parquet(one)["n"]),
        lambda: [s3.remove(f"out/{name}") for name in s3.contents("out")],
        cable=s3.cable,
    )


def make_table(target, files, *values, only_positive=False):
    """The target's table, as a person would make it."""
    if target.sql:
        check = "CONSTRAINT positive CHECK (n > 0)" if only_positive else ""
        target.sql(f"CREATE SCHEMA finance; CREATE TABLE finance.sales (n bigint {check})")
        for n in values:
            target.sql(f"INSERT INTO finance.sales VALUES ({n})")
        return
    pl.DataFrame({"n": values}, {"n": pl.Int64}).write_delta(files.out / "sales")
    if only_positive:
        DeltaTable(files.out / "sales").alter.add_constraint({"positive": "n > 0"})


def on(*kinds):
    return pytest.mark.parametrize("target", kinds, indirect=True)


@on(*TABLES, BUCKET)
def test_outputs_follow_the_folder_and_outlive_the_ledger(files, target):
    files.flow(target.chain)
    files.flow("Flow(group='D').load('docs')", name="reader")
    direct = Direct(files)
    for name, n in (("a.csv", 1), ("b.csv", 2), ("c.csv", 3)):
        files.drop(name, n)
    direct.sync()
    files.drop("a.csv", 10)
    (files.inbox / "b.csv").rename(files.inbox / "renamed.csv")
    (files.inbox / "c.csv").unlink()
    direct.sync()
    assert target.values() == [2, 10]
    assert sorted(files.load("reader").preview().lazy().collect()["n"]) == [2, 10]
    direct.restore()
    assert target.values() == [2, 3, 10]

    shutil.rmtree(files.workspace.parent / ".state")
    (direct := Direct(files)).sync()
    assert target.values() == [2, 10]
    assert direct.states() == {"a.csv": "done", "renamed.csv": "done", "c.csv": "removed"}


@on(*TABLES, BUCKET)
def test_a_lost_output_is_refilled_with_kept_and_restored_files_and_no_step_runs(files, target):
    paths = [files.drop(f"{n}.csv", n) for n in (1, 2, 3)]
    files.flow(target.chain)
    (direct := Direct(files)).sync()
    paths[0].unlink()
    direct.sync()
    direct.restore()
    files.flow(f"{KEEPING}.{target.write}")
    (direct := Direct(files)).sync()
    paths[1].unlink()
    direct.sync()
    states = direct.states()
    files.calls()

    target.destroy()
    direct.sync()
    assert target.values() == [1, 2, 3]
    assert files.calls() == [] and direct.states() == states


@on(*TABLES)
def test_a_lost_keyed_table_is_refilled_with_its_winners(files, target):
    files.flow(f"{WATCH}.{target.keyed('id')}")
    files.drop("a.csv", id=[1, 2], n=[1, 2])
    winner = files.drop("b.csv", ID=[2, 3], n=[20, 30])
    (direct := Direct(files)).sync()
    files.calls()
    target.destroy()
    direct.sync()
    assert target.values() == [1, 20, 30]
    winner.unlink()
    direct.sync()
    assert target.values() == [1, 2] and files.calls() == []


@on(*TABLES)
@pytest.mark.parametrize("column", ["source_file", "source_flow"])
def test_a_table_that_has_lost_whose_its_rows_are_waits_until_it_is_dropped(
    files, target, no_backoff, column
):
    files.flow(target.chain)
    files.drop("a.csv", 1)
    (direct := Direct(files)).sync()
    if target.sql:
        target.sql(f"ALTER TABLE finance.sales DROP COLUMN {column}")
    else:
        rows = pl.read_delta(table := files.out / "sales").drop(column)
        rows.write_delta(table, mode="overwrite", delta_write_options={"schema_mode": "overwrite"})
    files.drop("b.csv", 2)
    direct.tick()
    assert (target.values(), "drop the table" in direct.open().notes()["pause"]["reason"]) == ([1], True)
    target.destroy()
    direct.sync()
    assert target.values() == [1, 2]


@on(*TABLES)
def test_a_batch_is_refused_a_table_that_a_person_has_filled(files, target):
    make_table(target, files, 7)
    files.flow(f"{BATCH}.{target.write}")
    files.drop("a.csv", 1)
    (direct := Direct(files)).sync()
    [status] = recover_and_look(direct.open()).statuses.values()
    assert status.state == "failed" and "holds rows that this flow did not write" in status.reason
    assert target.values() == [7]
    direct.forget()
    assert target.values() == [7]

    target.destroy()
    files.drop("a.csv", 2)
    direct.sync()
    assert target.values() == [2]


@on(*TABLES)
@pytest.mark.parametrize("has_key", [False, True])
def test_a_constraint_fails_only_the_file_that_breaks_it_whose_previous_rows_stay(files, target, has_key):
    make_table(target, files, only_positive=True)
    files.flow(f"{WATCH}.{target.keyed('id') if has_key else target.write}")
    for n in range(1, 6):
        files.drop(f"{n}.csv", id=[n], n=[n])
    (direct := Direct(files)).sync()
    for n in range(1, 8):
        files.drop(f"{n}.csv", id=[n], n=[-10 * n if n in (3, 7) else 10 * n])
    direct.sync()
    assert target.values() == [3, 10, 20, 40, 50, 60]
    statuses = recover_and_look(direct.open()).statuses
    failed = {key: one for key, one in statuses.items() if one.state != "done"}
    assert {key: one.state for key, one in failed.items()} == {"3.csv": "failed", "7.csv": "failed"}
    assert all(
        key in one.reason and re.search("constraint|validation", one.reason, re.I)
        for key, one in failed.items()
    )

    files.drop("3.csv", id=[3], n=[30])
    direct.sync()
    assert target.values() == [10, 20, 30, 40, 50, 60] and direct.states()["3.csv"] == "done"


@on(*TABLES)
def test_a_keyed_table_belongs_to_one_flow(files, target):
    files.flow(f"{WATCH}.{target.keyed('n')}")
    files.flow(target.chain.replace("/inbox", "/second"), name="other")
    files.drop("a.csv", 1)
    files.drop("../second/b.csv", 2)
    (direct := Direct(files)).sync()
    direct.sync("other")
    assert "belongs to one flow" in recover_and_look(direct.open("other")).statuses["b.csv"].reason
    assert target.values() == [1]


@on("duckdb", BUCKET)
def test_files_whose_columns_differ_are_loaded_as_one_frame(files, target):
    files.flow(
        target.chain.replace("step(read)", "step(lambda context: pl.read_parquet(context.source.path))")
    )
    files.flow("Flow(group='D').load('docs')", name="reader")
    pl.DataFrame({"n": [1], "only_a": ["x"], "late": [None]}).write_parquet(files.inbox / "a.parquet")
    pl.DataFrame({"N": [2.5], "late": [True]}).write_parquet(files.inbox / "b.parquet")
    Direct(files).sync()
    loaded = files.load("reader").preview().lazy().collect()
    assert loaded.select("n", "only_a", "late").rows() == [(1.0, "x", None), (2.5, None, True)]


@server
def test_two_checkouts_in_one_database_never_see_each_others_table(postgres, tmp_path, monkeypatch):
    def values(schema):
        return [n for (n,) in postgres.sql(f"SELECT n FROM {schema}.orders ORDER BY n")]

    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    prod, staging = Site(tmp_path / "prod"), Site(tmp_path / "staging")
    for site in (prod, staging):
        site.flow(f"{WATCH}.write_table({postgres.url!r}, '{site.root.name}.orders')")
        for n in (1, 2):
            site.drop(f"{n}.csv", n)
        Direct(site).sync()
    (staging.inbox / "2.csv").unlink()
    (direct := Direct(staging)).sync()
    assert not recover_and_look(direct.open()).leftovers
    [said] = direct.forget(orphans=True)
    assert "2.csv" in said and "prod" not in said
    assert (values("prod"), values("staging")) == ([1, 2], [1])
    assert not Direct(prod).tick() and set(Direct(prod).states().values()) == {"done"}


@on(POSTGRES)
@pytest.mark.parametrize("ticks_first", [True, False])
def test_forgetting_after_the_host_has_another_name_leaves_the_live_rows(
    files, target, monkeypatch, ticks_first
):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)  # So that the old address can be opened.
    files.flow(target.chain)
    for n in (1, 2):
        files.drop(f"{n}.csv", n)
    Direct(files).sync()
    files.flow(target.chain.replace("127.0.0.1", "localhost"))
    direct = Direct(files)
    if ticks_first:
        direct.sync()
    assert direct.forget(dry_run=True) == direct.forget() == []
    assert target.values() == [1, 2]
    direct.sync()
    assert target.values() == [1, 2] and set(direct.states().values()) == {"done"}
    assert not recover_and_look(direct.open()).leftovers


@on(POSTGRES, BUCKET)
def test_a_server_that_goes_away_in_mid_run_pauses_the_flow_and_fails_no_file(
    files, target, no_backoff, monkeypatch
):
    files.flow(
        target.chain.replace(".step(read)", ".step(read).step(pull)"),
        "def pull(context):\n    os.pull()\n    return context.current",
    )
    direct = Direct(files)
    files.drop("a.csv", 1)
    monkeypatch.setattr(os, "pull", target.cable.cut, raising=False)
    direct.tick()
    paused = direct.open().ledger.notes("ws/docs")["pause"]["reason"]
    assert "cannot be used" in paused and "dummy" not in paused
    assert direct.states() == {"a.csv": "pending"} and not direct.tick()

    monkeypatch.setattr(os, "pull", lambda: None)
    target.cable.mend()
    direct.sync()
    assert target.values() == [1] and direct.states() == {"a.csv": "done"}


@on(BUCKET)
def test_an_idle_look_at_a_bucket_is_one_listing(files, target):
    files.flow(target.chain)
    for n in range(12):
        files.drop(f"sub{n % 3}/{n}.csv", n)
    (direct := Direct(files)).tick()
    target.cable.sent.clear()
    assert set(direct.states().values()) == {"done"}
    [request] = [line for line in target.cable.sent.split(b"\r\n") if line.endswith(b" HTTP/1.1")]
    assert b"list-type=2" in request


@on(POSTGRES)
def test_a_database_that_is_no_longer_declared_blocks_nothing(files, target, monkeypatch):
    files.flow(target.chain)
    files.drop("a.csv", 1)
    gone = files.drop("b.csv", 2)
    Direct(files).sync()
    files.drop("a.csv", 3)
    with monkeypatch.context() as patch, suppress(Crash):
        patch.setattr(
            "data_engine.destinations.postgres.destination.PostgresDestination.apply",
            Mock(side_effect=Crash),
        )
        Direct(files).tick()
    assert target.values() == [1, 2]

    files.flow(f"{WATCH}.write_table('db.duckdb', 't')")
    gone.unlink()
    monkeypatch.setenv("PGPASSFILE", str(files.root / "none"))
    (direct := Direct(files)).sync()
    assert files.sql("SELECT n FROM t") == [(3,)]
    with pytest.raises(UnavailableError, match=r"no longer declares.*PGPASSWORD.*All else was forgotten"):
        direct.forget()
    direct.sync()
    assert recover_and_look(direct.open()).leftovers and len(target.values()) == 2
    stored = (path.read_bytes() for path in (files.workspace.parent / ".state").rglob("*") if path.is_file())
    assert not any(b"secret" in content for content in stored)

    monkeypatch.setenv("PGPASSWORD", "dummy/pg@secret")
    direct.forget()
    assert target.values() == [] and not recover_and_look(direct.open()).leftovers
    assert direct.states() == {"a.csv": "done"}


@server
def test_the_manuals_example_writes_to_all_three(files, postgres, s3, monkeypatch):
    settings = {"KEY": "key", "SECRET": "secret", "ENDPOINT": "endpoint_url"}
    for name, option in settings.items():
        monkeypatch.setenv(f"LAKE_{name}", s3.options[option])
    monkeypatch.setenv("LAKE_BUCKET", s3.root)
    monkeypatch.setenv("WAREHOUSE_URL", postgres.url)
    save_examples(files, "docs/destinations.md")
    files.drop("a.csv", id=[1], booked=[2])
    files.drop("b.csv", id=[1], booked=[1])
    files.load("transactions").run_once()
    assert s3.contents("transactions").keys() == {"a.parquet", "b.parquet"}
    assert postgres.sql("SELECT source_file FROM bank.transactions") == [("b.csv",)]
    assert pl.read_delta(files.root / "lake" / "latest")["source_file"].to_list() == ["a.csv"]
