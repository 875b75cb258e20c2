"""One destination is the same destination, however its URL is spelled."""

import pytest

from data_engine.errors import FlowValidationError
from data_engine.model.receipts import Location
from data_engine.runtime.tick import recover_and_look
from tests.support.direct import Direct

WATCH = "Flow(group='D').watch(mode='poll', source='../../inbox', interval='1s', settle=0).read()"


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("postgresql://me@host/db", "postgres://you@HOST:5432/db", True),
        ("postgresql://me@host/db", "PostgreSQL+psycopg://host/d%62", True),
        ("postgresql://me@host", "postgresql://you@host/me", True),
        ("postgresql://me@host", "postgresql://you@host", False),
        ("postgresql://me@host/db", "postgresql://me@host/DB", False),
        ("postgresql://me@host/db", "postgresql://me@host:5433/db", False),
        ("s3://bucket/out", "s3a://bucket/out", True),
        ("s3://bucket/out", "gs://bucket/out", False),
        ("sftp://me@host/out", "ssh://host:22/out", True),
        ("abfss://one@account.example/out", "abfs://two@account.example/out", False),
        ("out", "Out", False),
    ],
)
def test_two_spellings_of_one_place_are_one_location(one, other, is_same):
    one, other = Location("kind", one), Location("kind", other)
    assert (one == other, one != other, len({one, other}) == 1) == (is_same, not is_same, is_same)


@pytest.mark.server
@pytest.mark.parametrize("kind", ["postgres", "s3"])
def test_respelling_a_url_leaves_nothing_over_and_loses_nothing(files, request, monkeypatch, kind):
    server = request.getfixturevalue(kind)
    if kind == "postgres":
        role = server.url.rpartition("/")[2]
        server.sql(f"CREATE ROLE \"{role}\" LOGIN PASSWORD 'dummy-two' IN ROLE loader")
        respelled = f"postgres://{role}:dummy-two@{server.url.rpartition('@')[2]}"
        files.flow(WATCH + ".write_table('${PLACE}', 't')")
    else:
        respelled = server.url.replace("s3://", "s3a://")
        files.flow(WATCH + f".mirror(root='${{PLACE}}', storage_options={server.options}).write_parquet()")
    files.flow("Flow(group='D').load('docs')", name="reader")
    monkeypatch.setenv("PLACE", server.url)
    for name, n in (("a.csv", 1), ("b.csv", 2), ("c.csv", 3)):
        files.drop(name, n)
    Direct(files).sync()
    (files.inbox / "c.csv").unlink()
    Direct(files).sync()

    monkeypatch.setenv("PLACE", respelled)
    direct = Direct(files)
    assert not direct.tick()
    files.drop("a.csv", 10)
    direct.sync()
    assert not recover_and_look(direct.open()).leftovers
    direct.restore()
    assert sorted(files.load("reader").preview().lazy().collect()["n"]) == [2, 3, 10]


def test_a_batch_may_not_erase_a_table_that_another_flow_spells_differently(files):
    files.flow(WATCH + ".write_table('postgresql://me@127.0.0.1:1/db', 't')")
    files.flow(
        "Flow(group='D').step(print).write_table('postgres://you@127.0.0.1:1/db', 'public.T')", name="all"
    )
    assert "ws/all replaces the whole table" in " ".join(files.command("list").output.split())


@pytest.mark.parametrize("other", ["you@127.0.0.1:1/db", "me@127.0.0.1:1/db?dbname=another"])
def test_one_flow_has_one_login_for_each_database(files, other):
    first = ".write_table('postgresql://me@127.0.0.1:1/db', 'a')"
    files.flow(WATCH + first + f".write_table('postgresql://{other}', 'b')")
    with pytest.raises(FlowValidationError, match="with another user or other settings"):
        files.load()
    files.flow(WATCH + first + ".write_table('postgres://me@127.0.0.1:1/db', 'b')")
    assert len({files.load().targets[name].location for name in "ab"}) == 1
