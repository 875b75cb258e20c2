"""The store in each place where it can be: `DATA_ENGINE_STORE`, or a Postgres ledger."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from data_engine.ledger.ledger import open_ledger
from data_engine.runtime.commands.deciding import adopt
from data_engine.runtime.tick import recover_and_look
from data_engine.store.store import area_of
from tests.support.direct import Direct
from tests.support.site import Site

CHAIN = "inbox().step(read).write_table('db.duckdb', 't', key='id')"
S3, LEDGER = (pytest.param(kind, marks=pytest.mark.server) for kind in ("s3", "ledger"))


@dataclass
class Where:
    address: str = ""
    contents: Callable = dict
    """The files in a folder under that address."""


def on(*kinds):
    return pytest.mark.parametrize("where", kinds, indirect=True)


@pytest.fixture
def where(request, files, monkeypatch):
    if request.param == "ledger":
        monkeypatch.setenv("DATA_ENGINE_LEDGER", request.getfixturevalue("postgres").url)
        monkeypatch.setattr("data_engine.ledger.folder.PART", 100)
        request.addfinalizer(open_ledger(files.root).database.close)
        return Where()
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        for name, option in (
            ("ENDPOINT_URL", "endpoint_url"),
            ("ACCESS_KEY_ID", "key"),
            ("SECRET_ACCESS_KEY", "secret"),
        ):
            monkeypatch.setenv(f"AWS_{name}", s3.options[option])
        found = Where(s3.url, s3.contents)
    else:
        share = files.root / "share"
        found = Where(str(share), lambda name: [path for path in (share / name).rglob("*") if path.is_file()])
    monkeypatch.setenv("DATA_ENGINE_STORE", f"{found.address}/store")
    return found


def load(site):
    """A flow with a losing row and a deleted file, which only the store has."""
    site.flow(CHAIN)
    site.drop("a.csv", id=[1], n=[1])
    site.drop("b.csv", id=[1], n=[2])
    gone = site.drop("c.csv", id=[3], n=[3])
    (direct := Direct(site)).sync()
    gone.unlink()
    direct.sync()
    assert len(site.calls()) == 3
    return direct


def values(site):
    return [n for (n,) in site.sql("SELECT n FROM t ORDER BY n")]


def stored(direct):
    return direct.open().store.names_in(area_of("ws/docs"))


@on(S3, LEDGER)
def test_large_results_and_originals_pass_through_the_disk(files, where, monkeypatch):
    monkeypatch.setattr("data_engine.storage.batches.BATCH_CELLS", 50)
    monkeypatch.setattr("data_engine.storage.contents.MOST_IN_MEMORY", 100)
    read = "read(lazy=True, columns={'n': pl.Int64})"
    files.flow(f"inbox().keep_history('1y').{read}.write_table('db.duckdb', 't')")
    original = files.drop("a.csv", *range(200)).read_bytes()
    (direct := Direct(files)).sync()
    (files.workspace / "databases" / "db.duckdb").unlink()
    direct.sync()
    assert values(files) == list(range(200))
    name = direct.open().files()["a.csv"].version.original
    assert direct.open().store.copy(name, files.root / "copy").read_bytes() == original


@on("folder", S3, LEDGER)
def test_results_are_kept_there_until_they_are_forgotten(files, where):
    direct = load(files)
    assert len(stored(direct)) == 3 and not list(files.workspace.parent.rglob("*.parquet"))
    (files.workspace / "databases" / "db.duckdb").unlink()
    (files.inbox / "b.csv").unlink()
    direct.sync()
    direct.restore("c.csv")
    assert values(files) == [1, 3] and files.calls() == []
    direct.forget(orphans=True)
    assert values(files) == [1] and len(stored(direct)) == 1


@on("folder", S3)
def test_a_new_ledger_catches_up_from_the_store_that_it_finds(files, where):
    load(files)
    shutil.rmtree(files.workspace.parent / ".state")
    (direct := Direct(files)).sync()
    direct.restore()
    (files.inbox / "b.csv").unlink()
    direct.sync()
    assert values(files) == [1, 3] and files.calls() == []


@on("folder", S3)
@pytest.mark.parametrize(
    ("other", "why"), [("unmounted", "is empty"), ("theirs", "belongs to another ledger")]
)
def test_an_empty_or_foreign_store_pauses_the_flow(files, where, monkeypatch, no_backoff, other, why):
    direct = load(files)
    with monkeypatch.context() as patch:
        patch.setenv("DATA_ENGINE_STORE", f"{where.address}/theirs")
        load(Site(files.root / "another project"))
        patch.setenv("DATA_ENGINE_STORE", f"{where.address}/{other}")
        before = where.contents(other)
        files.drop("d.csv", id=[4], n=[4])
        assert not direct.tick() and why in recover_and_look(direct.open()).paused
        assert values(files) == [2] and where.contents(other) == before
    direct.sync()
    direct.restore()
    assert values(files) == [2, 3, 4] and files.calls() == ["d.csv"]


@on("folder", S3)
def test_adopt_starts_a_new_store_and_fills_it(files, where, monkeypatch):
    direct = load(files)
    monkeypatch.setenv("DATA_ENGINE_STORE", f"{where.address}/new")
    assert "is new" in " ".join(adopt(direct.open()))
    direct.sync()
    (files.inbox / "b.csv").unlink()
    direct.sync()
    assert values(files) == [1] and direct.states()["a.csv"] == "done"
