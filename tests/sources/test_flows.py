"""Outputs follow a remote folder."""

import getpass
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import pytest

from data_engine.filesystems import protocols
from data_engine.sources.remote import RemoteSource
from tests.support.servers import REMOTE
from tests.support.site import eventually
from tests.test_docs import examples

TABLE = "read().write_parquet().write_table('db.duckdb', 'rows')"
SUM = (
    "collect('.csv'{}).map(load, cache=True).step(lambda context: pl.concat(context.current)).write_parquet()"
)
LOAD = """
def load(file):
    note(file.name)
    return helpers.read_file(file)
"""
pytestmark = pytest.mark.usefixtures("no_backoff")


def on(*names):
    return pytest.mark.parametrize("store", [one for one in REMOTE if one.values[0] in names], indirect=True)


@pytest.fixture
def store(request, monkeypatch):
    monkeypatch.setattr(protocols, "TRIES", 1)
    return request.getfixturevalue(getattr(request, "param", "memory"))


@pytest.fixture
def downloads(monkeypatch):
    """Call it for the names that were downloaded since the last call."""
    names, fetch = [], RemoteSource.fetch

    def noting(source, file, folder):
        names.append(file.key)
        return fetch(source, file, folder)

    monkeypatch.setattr(RemoteSource, "fetch", noting)
    return lambda: sorted(names.pop() for _ in list(names))


def watching(store, folder="inbox", **options):
    options = {"source": f"{store.url}/{folder}", "storage_options": store.options} | options
    return f"inbox(**{options!r})"


def drop(store, **files):
    for name, number in files.items():
        store.put(f"inbox/{name}.csv", f"n\n{number}\n".encode())


def rows(site):
    return site.sql("SELECT source_file, n FROM rows ORDER BY ALL")


def left_behind(site):
    return list((site.root / "workspaces/.state/scratch").rglob("*.csv"))


@pytest.mark.parametrize("store", ["memory", *REMOTE], indirect=True)
def test_outputs_follow_edits_renames_and_deletions(site, store, downloads):
    site.flow(f"{watching(store, max_parallel=3)}.{TABLE}")
    drop(store, same=1, edited=2, old=3, deleted=4)
    site.sync()
    assert downloads() == ["deleted.csv", "edited.csv", "old.csv", "same.csv"]
    assert site.sync() == []
    drop(store, edited=5)
    store.rename("inbox/old.csv", "inbox/x/new.csv")
    store.remove("inbox/deleted.csv")
    site.sync()
    assert rows(site) == [("edited.csv", 5), ("same.csv", 1), ("x/new.csv", 3)]
    assert site.outputs() == {"edited.parquet": [5], "same.parquet": [1], "x/new.parquet": [3]}
    assert set(downloads()) == {"edited.csv", "x/new.csv"}
    assert not left_behind(site)


@on("s3")
def test_an_idle_look_is_one_request(site, store):
    site.flow(f"{watching(store)}.{TABLE}")
    drop(store, a=1, b=2, **{"x/c": 3})
    site.sync()
    store.cable.sent.clear()
    assert site.tick().run_requests == []
    assert store.cable.sent.count(b" HTTP/1.1\r\n") == 1


@on("s3", "azure", "gcs", "sftp", "smb", "sharepoint")
def test_a_server_that_goes_away_in_mid_run_pauses_the_flow_until_it_is_back(site, store, monkeypatch):
    monkeypatch.setattr(os, "cut_once", iter([None, store.cable.cut]), raising=False)
    code = "def cut(context):\n    (next(os.cut_once, None) or int)()\n    return read(context)"
    site.flow(f"{watching(store)}.step(cut).write_table('db.duckdb', 'rows')", code)
    drop(store, a=1, b=2, c=3, d=4)
    [request] = site.tick().run_requests
    assert not site.launch(request=request).success
    tick = site.tick()
    assert not tick.run_requests
    assert "/inbox cannot be used" in tick.skip_message
    assert "failed" not in site.states().values()
    store.cable.mend()
    site.sync()
    assert rows(site) == [("a.csv", 1), ("b.csv", 2), ("c.csv", 3), ("d.csv", 4)]
    assert not left_behind(site)
    store.cable.cut()
    assert site.sync() == []
    assert len(rows(site)) == 4


@on("sftp")
def test_settle_counts_on_our_clock_however_old_the_server_says_a_file_is(site, store):
    site.flow(f"{watching(store, settle=1.5)}.{TABLE}")
    assert site.sync() == []
    for content in (b"n\n1", b"n\n12", b"n\n123\n"):
        store.put("inbox/a.csv", content)
        assert site.sync() == []
        time.sleep(0.6)
    eventually(site.sync)
    assert rows(site) == [("a.csv", 123)]


def test_a_pattern_picks_the_files_and_the_latest_replaces_the_earlier(site, store, downloads):
    site.flow(f"{watching(store, pattern='{branch}_v{version:d}.csv', latest_by='branch')}.{TABLE}")
    drop(store, north_v1=1, notes=0)
    site.sync()
    drop(store, north_v2=2)
    site.sync()
    assert site.sql("SELECT branch, version, n FROM rows") == [("north", 2, 2)]
    assert downloads() == ["north_v1.csv", "north_v2.csv"]


@pytest.mark.parametrize(
    ("store", "other"),
    [
        ("memory", None),
        ("memory", "local"),
        *(
            pytest.param(*pair, marks=pytest.mark.server)
            for pair in [("sftp", None), ("sftp", "s3"), ("s3", None), ("local", "smb")]
        ),
    ],
    indirect=["store"],
)
def test_an_inbox_is_emptied_into_an_archive(site, request, store, other, downloads):
    archive = request.getfixturevalue(other) if other else store
    options = {one.url.partition(":")[0]: one.options for one in (store, archive) if one.options}
    site.flow(f"{watching(store, archive=f'{archive.url}/archive', storage_options=options)}.{TABLE}")
    for number in (1, 2, 2):
        drop(store, export=number)
        site.sync()
    assert site.command("approve", "docs").stdout == "approved export~3.csv\n"
    site.sync()
    assert store.contents("inbox") == {}
    assert archive.contents("archive") == {
        "export.csv": b"n\n1\n",
        "export~2.csv": b"n\n2\n",
        "export~3.csv": b"n\n2\n",
    }
    assert rows(site) == [("export.csv", 1), ("export~2.csv", 2), ("export~3.csv", 2)]
    downloads()
    assert (site.sync(), downloads(), left_behind(site)) == ([], [], [])


@on("s3")
def test_a_move_that_an_outage_cuts_short_is_finished_and_doubles_nothing(site, store, monkeypatch):
    site.flow(f"{watching(store, archive=f'{store.url}/archive')}.{TABLE}")
    drop(store, a=1)
    delete = RemoteSource.delete
    with monkeypatch.context() as patch:
        patch.setattr(RemoteSource, "delete", lambda *given: store.cable.cut() or delete(*given))
        site.sync()
    assert store.contents("inbox") == store.contents("archive") == {"a.csv": b"n\n1\n"}
    store.cable.mend()
    site.sync()
    assert (store.contents("inbox"), list(store.contents("archive"))) == ({}, ["a.csv"])
    assert rows(site) == [("a.csv", 1)]


def test_a_batch_with_a_cache_downloads_only_what_has_changed(site, store, downloads):
    site.flow(f"{watching(store, run_as='batch')}.{SUM.format('')}", LOAD)
    drop(store, a=1, b=2, c=3)
    site.sync()
    assert downloads() == site.calls() == ["a.csv", "b.csv", "c.csv"]
    drop(store, b=5)
    store.remove("inbox/c.csv")
    site.sync()
    assert downloads() == site.calls() == ["b.csv"]
    assert site.outputs() == {"docs.parquet": [1, 5]}
    site.flow(f"{watching(store, run_as='batch')}.{SUM.format('')}", f"{LOAD}VERSION = 2")
    site.reload()
    site.sync()
    assert downloads() == site.calls() == ["a.csv", "b.csv"]


def test_a_step_that_looks_into_a_batchs_folder_finds_every_file(site, store):
    count = "step(lambda context: pl.DataFrame({'n': [len(list(context.source.root.iterdir()))]}))"
    site.flow(
        f"{watching(store, run_as='batch')}.collect('.csv').map(load, cache=True).{count}.write_parquet()",
        LOAD,
    )
    drop(store, a=1, b=2)
    site.sync()
    drop(store, c=3)
    site.sync()
    assert site.outputs() == {"docs.parquet": [3]}


def test_collect_takes_a_remote_root_and_caches_its_files(site, store, downloads):
    site.flow(
        f"Flow(group='Docs').mirror(root='../../out/docs').{SUM.format(f', root={store.url!r}, recursive=True')}",
        LOAD,
    )
    drop(store, a=1, b=2)
    assert site.launch().success
    assert downloads() == ["inbox/a.csv", "inbox/b.csv"]
    drop(store, b=3)
    assert site.launch().success
    assert (site.outputs(), downloads(), left_behind(site)) == ({"docs.parquet": [1, 3]}, ["inbox/b.csv"], [])


def test_one_remote_file_is_a_source(site, store, downloads):
    site.flow(f"{watching(store, 'inbox/a.csv')}.read().write_parquet()")
    for number in (1, 2):
        drop(store, a=number, b=0)
        site.sync()
        assert (site.outputs(), downloads()) == ({"a.parquet": [number]}, ["a.csv"])


def test_a_preview_downloads_one_file_and_writes_nothing(files, store, downloads):
    files.flow(f"{watching(store, archive=f'{store.url}/archive')}.{TABLE}")
    drop(store, a=1, b=2)
    assert files.load().preview(file="b.csv")["n"].to_list() == [2]
    assert (downloads(), files.outputs(), len(store.contents("inbox"))) == (["b.csv"], {}, 2)
    assert not list(files.root.rglob("ledger.sqlite"))


def test_a_file_that_changes_between_listing_and_download_is_read_as_it_is_now(site, store, monkeypatch):
    site.flow(f"{watching(store)}.{TABLE}")
    drop(store, a=1)
    fetch, edits = RemoteSource.fetch, [2]

    def editing_first(*given):
        drop(store, a=edits.pop()) if edits else None
        return fetch(*given)

    monkeypatch.setattr(RemoteSource, "fetch", editing_first)
    assert all(run.success for run in site.sync())
    assert rows(site) == [("a.csv", 2)]


DIE = """
def die(context):
    if not (PROJECT / "died").exists():
        (PROJECT / "died").write_text(str(context.source.path))
        os._exit(9)
    return read(context)
"""


SCRIPT = """
import sys
from data_engine import load_flow
from data_engine.planning.launches import Launch
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.running.run import Run
from data_engine.workspace.catalog import Catalog

flow = load_flow("docs", data_root="workspaces/ws")
if sys.argv[1] == "run_once":
    flow.run_once()
else:
    with Run(OpenFlow(flow, Catalog()), Launch(), run_id="doomed") as run:
        list(run.outcomes())
"""


@on("s3")
@pytest.mark.parametrize("way", ["launched", "run_once"])
def test_downloads_are_deleted_after_a_crash(site, store, way, tmp_path, monkeypatch):
    site.flow(f"{watching(store)}.step(die).write_table('db.duckdb', 'rows')", DIE)
    drop(store, a=1)
    monkeypatch.setenv("TMPDIR", tempfile.mkdtemp(dir=tmp_path))
    command = [sys.executable, "-c", SCRIPT, way]
    assert subprocess.call(command) == 9
    download = Path((site.root / "died").read_text())
    assert download.exists()
    site.tick() if way == "launched" else subprocess.check_call(command)
    assert not download.exists()


@on("gcs", "sftp", "smb", "sharepoint")
def test_a_mirror_may_lie_inside_a_remote_source(site, store):
    mirror = f"mirror(root='{store.url}/inbox/out', storage_options={store.options!r})"
    site.flow(f"{watching(store)}.{mirror}.read().write_parquet()")
    drop(store, a=1, b=2)
    site.sync()
    drop(store, a=3)
    store.remove("inbox/b.csv")
    site.sync()
    outputs = {name: content for name, content in store.contents("inbox/out").items() if name[0] != "."}
    assert {name: pl.read_parquet(content)["n"].to_list() for name, content in outputs.items()} == {
        "a.parquet": [3]
    }


@pytest.mark.server
def test_the_manuals_example_runs(site, sftp, s3, monkeypatch):
    [example] = examples("docs/remote-sources.md")
    site.write("flow_modules/partner_orders.py", example)
    (site.root / ".ssh").mkdir()
    shutil.copy(sftp.options["known_hosts"], site.root / ".ssh")
    variables = {
        "HOME": site.root,
        "PARTNER_SERVER": f"127.0.0.1:{sftp.cable.port}",
        "PARTNER_FOLDER": sftp.root / "inbox",
        "PARTNER_USER": getpass.getuser(),
        "PARTNER_KEY_FILE": sftp.options["key_filename"],
        "ARCHIVE_BUCKET": s3.root,
        "AWS_ENDPOINT_URL": s3.options["endpoint_url"],
        "AWS_ACCESS_KEY_ID": s3.options["key"],
        "AWS_SECRET_ACCESS_KEY": s3.options["secret"],
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    drop(sftp, a=1)
    assert site.launch("partner_orders").success
    assert site.sql("SELECT n FROM orders", "orders.duckdb") == [(1,)]
    assert (sftp.contents("inbox"), list(s3.contents("orders"))) == ({}, ["a.csv"])
