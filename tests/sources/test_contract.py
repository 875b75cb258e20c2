"""What every `Source` promises, on every kind of store. A mailbox keeps the promises about reading."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from data_engine.errors import UnavailableError
from data_engine.filesystems import protocols
from data_engine.sources import open_source
from tests.support.mail import MailByName, dovecot, imap, mailbox
from tests.support.servers import REMOTE
from tests.support.site import eventually

__all__ = ["dovecot", "imap", "mailbox"]

IMAP = pytest.param("imap", marks=pytest.mark.server)
store_or_mailbox = pytest.mark.parametrize("store", ["local", "memory", *REMOTE, IMAP], indirect=True)
remote_or_mailbox = pytest.mark.parametrize("remote", [*REMOTE, IMAP], indirect=True)


@pytest.fixture(params=["local", "memory", *REMOTE])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=REMOTE)
def remote(request, monkeypatch):
    monkeypatch.setattr(protocols, "TRIES", 1)  # The libraries wait for seconds between tries.
    return request.getfixturevalue(request.param)


def listed(source, **options):
    return {file.key: file for page in source.list(**options) for file in page.files}


def source_at(address):
    return MailByName(address) if str(address).startswith("imap:") else open_source(address)


def source_with(store, files):
    for key, content in files.items():
        store.put(f"inbox/{key}", content)
    return source_at(store.address())


@store_or_mailbox
def test_a_listing_has_every_file_and_stat_agrees(store):
    source = source_with(store, {"a.csv": b"one", "empty.csv": b"", "x/y/b.csv": b"three"})
    store.put("inbox2/other.csv", b"1")
    files = listed(source)
    assert {key: file.size for key, file in files.items()} == {"a.csv": 3, "empty.csv": 0, "x/y/b.csv": 5}
    assert all(abs(file.modified - time.time()) < 2e6 for file in files.values())
    assert {key: source.stat(key)[:3] for key in files} == {key: file[:3] for key, file in files.items()}
    assert [source.stat(key) for key in ("no.csv", "x", "no/b.csv", "a.csv/b.csv")] == [None] * 4


def test_a_listing_leaves_out_hidden_folders_and_if_asked_all_folders(store):
    source = source_with(store, {"a.csv": b"1", "x/b.csv": b"1", ".git/c.csv": b"1"})
    assert listed(source).keys() == {"a.csv", "x/b.csv"}
    assert listed(source, recursive=False).keys() == {"a.csv"}


@store_or_mailbox
def test_each_change_shows_at_once_and_nothing_else_changes_a_revision(store, tmp_path):
    source = source_with(store, {"same.csv": b"1", "edited.csv": b"2", "deleted.csv": b"3"})
    before = listed(source)
    source.fetch(before["same.csv"], tmp_path / "downloads")
    store.put("inbox/edited.csv", b"4")
    store.put("inbox/new.csv", b"5")
    store.remove("inbox/deleted.csv")
    after = listed(source)
    assert after.keys() == {"same.csv", "edited.csv", "new.csv"}
    assert after["same.csv"].revision == before["same.csv"].revision
    assert after["edited.csv"].revision != before["edited.csv"].revision


def test_names_are_never_patterns_or_urls(store, tmp_path):
    names = [
        "a.csv",
        "[ab].csv",
        "a#1.csv",
        "a%20b.csv",
        "a b+c&d=e.csv",
        "Zürich 東京/é.csv",
        "{x}/it's;@.csv",
    ]
    if not store.url.startswith(("smb", "sharepoint")):
        names += ["*.csv", "a?.csv", "a.csv?versionId=1", "a?b#c.csv"]
    source = source_with(store, {name: name.encode() for name in names})
    files = listed(source)
    assert sorted(files) == sorted(names)
    archive = open_source(store.address("archive"))
    for name in reversed(names):
        assert source.fetch(files[name], tmp_path / "downloads").read_bytes() == name.encode()
        source.archive(files[name], archive, name, tmp_path / "moving")
    assert listed(archive).keys() == set(names)
    assert {archive.fetch(one, tmp_path / "again").read_text() for one in listed(archive).values()} == set(
        names
    )
    assert store.contents("inbox") == {}


@store_or_mailbox
def test_a_download_is_the_listed_revision_or_nothing(store, tmp_path):
    source = source_with(store, {"x/big.csv": bytes(range(256)) * 5000, "edited.csv": b"1", "gone.csv": b"1"})
    files, folder = listed(source), tmp_path / "downloads"
    big = source.fetch(files["x/big.csv"], folder)
    assert big.read_bytes() == bytes(range(256)) * 5000
    store.put("inbox/edited.csv", b"2")
    store.remove("inbox/gone.csv")
    if store.address().path:
        assert not folder.exists()  # A local file is read where it is, and the runtime watches it.
        return
    for key in ("edited.csv", "gone.csv"):
        with pytest.raises(FileNotFoundError):
            source.fetch(files[key], folder)
    assert [path for path in folder.rglob("*") if path.is_file()] == [big]
    assert isinstance(source, MailByName) or big == folder / "x/big.csv"


def test_storing_and_archiving_replace_nothing(store, tmp_path):
    source, archive = source_with(store, {"a.csv": b"new"}), open_source(store.address("archive"))
    (path := tmp_path / "file").write_bytes(b"first")
    archive.store(path, "x/y/a.csv")
    with pytest.raises(FileExistsError):
        archive.store(path, "x/y/a.csv")
    with pytest.raises(FileExistsError):
        source.archive(source.stat("a.csv"), archive, "x/y/a.csv", tmp_path / "moving")
    assert (store.contents("inbox"), store.contents("archive")) == (
        {"a.csv": b"new"},
        {"x/y/a.csv": b"first"},
    )


def test_a_file_moves_to_another_store_and_back(store, local, tmp_path):
    source, other = source_with(store, {"a.csv": b"1"}), open_source(local.address("elsewhere"))
    file = listed(source)["a.csv"]
    source.archive(file, other, "b.csv", tmp_path / "moving")
    assert (store.contents("inbox"), local.contents("elsewhere")) == ({}, {"b.csv": b"1"})
    assert other.stat("b.csv").modified == file.modified
    other.archive(other.stat("b.csv"), source, "c.csv", tmp_path / "moving")
    assert (store.contents("inbox"), local.contents("elsewhere")) == ({"c.csv": b"1"}, {})


def test_deleting_spares_a_file_that_has_changed(store):
    source = source_with(store, {"a.csv": b"1", "b.csv": b"1"})
    files = listed(source)
    store.put("inbox/b.csv", b"2")
    for file in [*files.values()] * 2:
        source.delete(file)
    assert store.contents("inbox") == {"b.csv": b"2"}


def test_a_missing_folder_is_an_error_and_a_prefix_with_no_keys_is_empty(store):
    store.put("other/a.csv", b"1")
    address = store.address()
    if address.url and protocols.protocol_of(address).is_object_store:
        assert listed(open_source(address)) == {}
        address = replace(address, url=f"{store.url}-missing/inbox")
    with pytest.raises(FileNotFoundError):
        listed(open_source(address))


@store_or_mailbox
def test_many_threads_may_use_one_source(store, tmp_path):
    contents = {f"{n}.csv": str(n).encode() * 2000 for n in range(24)}
    source = source_with(store, contents)
    files = listed(source)
    with ThreadPoolExecutor(6) as pool:
        fetched = pool.map(
            lambda key: source.fetch(files[key], tmp_path / "downloads").read_bytes(), contents
        )
        assert list(fetched) == list(contents.values())


@remote_or_mailbox
def test_a_server_that_goes_away_is_unavailable_until_it_is_back(remote, tmp_path):
    source = source_with(remote, {"a.csv": b"1" * 300_000})
    file, folder = listed(source)["a.csv"], tmp_path / "downloads"
    remote.cable.cut_after = 100_000
    changes = [] if isinstance(source, MailByName) else [lambda: source.delete(file)]
    for call in (lambda: source.fetch(file, folder), lambda: listed(source), *changes):
        with pytest.raises(UnavailableError, match="/inbox cannot be used"):
            call()
    assert not list(folder.glob("*"))
    remote.cable.mend()
    assert source.fetch(file, folder).read_bytes() == b"1" * 300_000


@remote_or_mailbox
def test_a_listing_that_is_cut_short_gives_nothing(remote):
    listed(source := source_with(remote, {"a.csv": b"1"}))
    source_with(remote, {f"{n % 2}/a rather long name, {n}.csv": b"1" for n in range(30)})
    remote.cable.cut_after = 2500
    with pytest.raises(UnavailableError):
        next(source.list())
    remote.cable.mend()
    assert len(listed(source)) == 31


@pytest.mark.parametrize(
    "remote", [*(one for one in REMOTE if one.values[0] in ("sftp", "smb")), IMAP], indirect=True
)
def test_a_connection_that_the_server_closed_while_idle_is_opened_again(remote):
    source = source_with(remote, {"a.csv": b"1"})
    listed(source)
    remote.cable.cut()
    remote.cable.mend()
    time.sleep(0.3)
    assert listed(source).keys() == {"a.csv"}


@remote_or_mailbox
def test_a_silent_server_times_out(remote, monkeypatch):
    source = source_with(remote, {"a.csv": b"1"})
    monkeypatch.setattr(protocols, "TIMEOUT", 1)
    monkeypatch.setattr("data_engine.sources.mail.login.TIMEOUT", 1)

    def connects():
        with suppress(UnavailableError):  # On a busy machine, signing in may take longer than that.
            return listed(source)

    eventually(connects)
    remote.cable.is_silent = True
    with ThreadPoolExecutor() as pool:
        try:
            for _ in ("on the open connection", "on a new one"):
                assert isinstance(pool.submit(listed, source).exception(timeout=14), UnavailableError)
        finally:
            remote.cable.cut()


@pytest.mark.parametrize("remote", [*(one for one in REMOTE if one.values[0] != "s3"), IMAP], indirect=True)
def test_refused_credentials_are_not_taken_for_a_missing_file(remote, tmp_path):
    file = listed(source_with(remote, {"a.csv": b"1"}))["a.csv"]
    source = source_at(replace(remote.address(), options=remote.wrong_options))
    for call in (lambda: listed(source), lambda: source.stat("a.csv"), lambda: source.fetch(file, tmp_path)):
        with pytest.raises(UnavailableError, match="credentials"):
            call()


def test_a_listing_asks_about_no_single_file(remote):
    def cost():
        listed(source)
        before = len(remote.cable.sent)
        listed(source)
        return len(remote.cable.sent) - before

    source = source_with(remote, {"0.csv": b"1"})
    for_one = cost()
    source_with(remote, {f"{n}.csv": b"1" for n in range(9)})
    assert cost() == for_one
