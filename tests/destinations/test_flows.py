"""Whole flows that write to Postgres, Delta and a bucket."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from unittest.mock import Mock

import polars as pl
import pytest

from data_engine.errors import UnavailableError
from data_engine.runtime.tick import recover_and_look
from tests.support.direct import Crash, Direct
from tests.test_docs import save_examples

server = pytest.mark.server
WATCH = "Flow(group='D').watch(mode='poll', source='../../inbox', interval='1s', settle=0).step(read)"
KINDS = [
    pytest.param("delta", marks=pytest.mark.slow),
    pytest.param("postgres", marks=server),
    pytest.param("bucket", marks=server),
]


@dataclass
class Target:
    chain: str
    values: object
    """Gives the column `n`, read as another program would."""
    cable: object = None


@pytest.fixture
def target(request, files):
    if request.param == "postgres":
        db = request.getfixturevalue("postgres")
        chain = f"{WATCH}.write_table({db.url!r}, 'Finance.Sales')"
        return Target(
            chain, lambda: [n for (n,) in db.sql("SELECT n FROM finance.sales ORDER BY n")], db.cable
        )
    if request.param == "delta":
        chain = f"{WATCH}.write_delta('../../out/sales')"
        return Target(chain, lambda: sorted(pl.read_delta(files.out / "sales")["n"]))
    s3 = request.getfixturevalue("s3")
    chain = f"{WATCH}.mirror(root='{s3.url}/out', storage_options={s3.options}).write_parquet()"
    return Target(
        chain,
        lambda: sorted(n for one in s3.contents("out").values() for n in pl.read_parquet(one)["n"]),
        s3.cable,
    )


def on(*kinds):
    return pytest.mark.parametrize("target", kinds, indirect=True)


@on(*KINDS)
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


@on(*KINDS[1:])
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


@on(KINDS[2])
def test_an_idle_look_at_a_bucket_is_one_listing(files, target):
    files.flow(target.chain)
    for n in range(12):
        files.drop(f"sub{n % 3}/{n}.csv", n)
    (direct := Direct(files)).tick()
    target.cable.sent.clear()
    assert set(direct.states().values()) == {"done"}
    [request] = [line for line in target.cable.sent.split(b"\r\n") if line.endswith(b" HTTP/1.1")]
    assert b"list-type=2" in request


@on(KINDS[1])
def test_a_database_that_is_no_longer_declared_blocks_nothing(files, target, monkeypatch):
    files.flow(target.chain)
    files.drop("a.csv", 1)
    gone = files.drop("b.csv", 2)
    Direct(files).sync()
    files.drop("a.csv", 3)
    with monkeypatch.context() as patch, suppress(Crash):
        patch.setattr(
            "data_engine.destinations.postgres.destination.PostgresDestination.publish",
            Mock(side_effect=Crash),
        )
        Direct(files).tick()
    assert Direct(files).open().ledger.open_commits("ws/docs")

    files.flow(f"{WATCH}.write_table('db.duckdb', 't')")
    gone.unlink()
    monkeypatch.setenv("PGPASSFILE", str(files.root / "none"))
    (direct := Direct(files)).sync()
    assert files.sql("SELECT n FROM t") == [(3,)]
    with pytest.raises(UnavailableError, match=r"no longer declares.*PGPASSWORD.*All else was forgotten"):
        direct.forget()
    direct.sync()
    assert recover_and_look(direct.open()).leftovers and len(target.values()) == 2
    assert "secret" not in json.dumps(
        [one.to_json() for one in direct.open().ledger.records("ws/docs").values()]
    )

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
