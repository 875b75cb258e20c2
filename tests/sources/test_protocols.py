"""What is particular to one protocol."""

import asyncio
import os
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.filesystems import connected, protocols
from data_engine.model.address import Address
from data_engine.model.extras import LIBRARIES
from data_engine.model.files import FileVersion
from data_engine.sources import open_source
from tests.sources.test_contract import listed, source_with
from tests.support.servers import SMB_PASSWORD

server = pytest.mark.server


@pytest.mark.parametrize(
    ("url", "extra"),
    [
        ("s3://bucket/in", "s3"),
        ("az://container/in", "azure"),
        ("gs://bucket/in", "gcs"),
        ("sftp://127.0.0.1/in", "sftp"),
        ("smb://127.0.0.1/share", "smb"),
        ("sharepoint://Sales/Documents", "sharepoint"),
    ],
)
def test_a_missing_extra_is_named_when_the_flow_is_loaded(files, monkeypatch, url, extra):
    monkeypatch.setitem(sys.modules, LIBRARIES[extra], None)
    files.flow(f"inbox(source={url!r}).read()")
    with pytest.raises(FlowValidationError, match=f"needs the extra `{extra}`"):
        files.load()


def test_an_unknown_protocol_is_named():
    with pytest.raises(UnavailableError, match="Protocol not known: nosuch"):
        listed(open_source(Address(url="nosuch://place/inbox")))


def test_no_key_leads_outside_the_download_folder(gcs, tmp_path):
    unsafe = ["../up.csv", "a/../../up.csv", "/top.csv", "a//b.csv", "./a.csv", "n" * 300 + ".csv"]
    source = source_with(gcs, dict.fromkeys([*unsafe, "fine.csv", "made in a console/"], b"1"))
    [page] = source.list()
    assert ([file.key for file in page.files], sorted(page.unreadable)) == (["fine.csv"], sorted(unsafe))
    for key in unsafe:
        assert source.stat(key) is None
        with pytest.raises(OSError, match="name"):
            source.fetch(FileVersion(key, "1", 1, 0), tmp_path / "in" / "downloads")
    assert not list(tmp_path.iterdir())


@server
def test_s3s_pages_are_read_whole(s3, monkeypatch):
    source = source_with(s3, {f"{n}.csv": b"1" for n in range(25)})
    with connected(s3.address()) as (fs, _):
        monkeypatch.setitem(fs.req_kw, "MaxKeys", 10)
    assert len(listed(source)) == 25
    assert s3.cable.sent.count(b"list-type=2") == 3


@server
@pytest.mark.parametrize("name", ["gcs", "sharepoint"])
def test_throttling_is_waited_out_or_else_no_page_is_believed(request, name, monkeypatch):
    monkeypatch.setattr(protocols, "TRIES", 2)
    store = request.getfixturevalue(name)
    source = source_with(store, {f"{n}.csv": b"1" for n in range(25)})
    listed(source)
    store.fs.refusals = [None, 429]
    assert len(listed(source)) == 25
    store.fs.refusals = [None, 429, 429]
    with pytest.raises(UnavailableError, match="429"):
        next(source.list())


@server
@pytest.mark.parametrize("name", ["s3", "azure", "gcs"])
def test_an_object_store_itself_refuses_to_replace_or_delete_a_newer_file(
    request, name, tmp_path, monkeypatch
):
    store = request.getfixturevalue(name)
    source = source_with(store, {"a.csv": b"old"})
    file = listed(source)["a.csv"]
    store.put("inbox/a.csv", b"new")
    # The file changes just after we have looked.
    monkeypatch.setattr(source, "_require_revision", lambda *_: None)
    monkeypatch.setattr("data_engine.sources.remote._require_free", lambda *_: None)
    source.delete(file)
    (path := tmp_path / "file").write_bytes(b"ours")
    with pytest.raises(FileExistsError):
        source.store(path, "a.csv")
    assert store.contents("inbox") == {"a.csv": b"new"}


@server
def test_a_file_that_alone_is_refused_is_no_outage(gcs, s3, azure, tmp_path):
    from azure.storage.blob import BlobClient

    sources = [source_with(store, {"a.csv": b"1"}) for store in (gcs, s3, azure)]
    s3.fs.call_s3("put_object", Bucket=s3.root, Key="inbox/a.csv", Body=b"1", StorageClass="GLACIER")
    with BlobClient.from_connection_string(azure.fs.connection_string, azure.root, "inbox/a.csv") as blob:
        blob.set_standard_blob_tier("Archive")
    files = [listed(source)["a.csv"] for source in sources]
    gcs.fs.refusals = [403]
    for source, file in zip(sources, files, strict=True):
        with pytest.raises(PermissionError):
            source.fetch(file, tmp_path)


@server
def test_an_unknown_sftp_host_is_refused_with_the_command_that_adds_it(sftp):
    source, known_hosts = source_with(sftp, {"a.csv": b"1"}), Path(sftp.options["known_hosts"])
    known_hosts.unlink()
    with pytest.raises(UnavailableError, match=r"not a known host.*SHA256:") as refusal:
        listed(source)
    command, file = str(refusal.value).partition("add it with: ")[2].split(" >> ")
    Path(file).write_bytes(subprocess.check_output(shlex.split(command)))
    assert listed(source).keys() == {"a.csv"}


@server
def test_an_sftp_host_whose_key_has_changed_is_refused(sftp, sshd, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    other_key = (sshd[1] / "stranger.pub").read_text()
    (tmp_path / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{sftp.cable.port} {other_key}")
    del sftp.options["known_hosts"]
    with pytest.raises(UnavailableError, match="posing as it"):
        listed(source_with(sftp, {"a.csv": b"1"}))


@server
def test_a_missing_key_file_is_not_taken_for_a_missing_folder(sftp):
    sftp.options["key_filename"] += "-missing"
    with pytest.raises(UnavailableError, match="user-missing"):
        listed(source_with(sftp, {"a.csv": b"1"}))


@server
def test_sftp_follows_links_as_a_local_folder_does(sftp):
    source, inbox = source_with(sftp, {"x/a.csv": b"1"}), sftp.root / "inbox"
    sftp.put("outside/b.csv", b"2")
    for name, target in {"loop": inbox, "y": "../outside", "c.csv": "x/a.csv", "dead.csv": "nowhere"}.items():
        (inbox / name).symlink_to(target)
    os.mkfifo(inbox / "pipe.csv")
    [page] = source.list()
    assert {file.key for file in page.files} == listed(open_source(Address(inbox))).keys()
    assert (len(page.files), page.unreadable) == (3, {"dead.csv": "it is a link that leads nowhere"})


@server
def test_an_edit_within_one_second_of_the_last_is_not_missed_on_sftp(sftp, tmp_path):
    source, path = source_with(sftp, {"a.csv": b"1"}), sftp.root / "inbox/a.csv"
    listed(source)
    time.sleep(1.05 - time.time() % 1)
    os.utime(path)
    file = listed(source)["a.csv"]
    source.fetch(file, tmp_path / "downloads")
    time.sleep(0.02)  # The file system's clock lags by a tick.
    path.write_bytes(b"2")
    assert listed(source)["a.csv"].revision != file.revision


@server
def test_smb_reads_a_file_that_a_colleague_has_open(smb, tmp_path):
    source = source_with(smb, {"a.csv": b"1"})
    with connected(smb.address()) as (fs, root), fs.open(f"{root}/a.csv", "r+b"):
        assert source.fetch(listed(source)["a.csv"], tmp_path).read_bytes() == b"1"


@server
def test_a_login_may_stand_in_the_url(smb, tmp_path, monkeypatch):
    source_with(smb, {"a.csv": b"1"})
    monkeypatch.setenv("SHARE_PASSWORD", SMB_PASSWORD)
    url = smb.url.replace("//", f"//WORKGROUP;{smb.options['username']}:${{SHARE_PASSWORD}}@")
    address = Address.resolve(f"{url}/inbox", tmp_path, {"auth_protocol": "ntlm"})
    assert listed(open_source(address)).keys() == {"a.csv"}


@server
def test_sharepoint_is_listed_from_a_thread_that_has_an_event_loop_as_in_a_notebook(sharepoint):
    async def cell():
        return listed(source_with(sharepoint, {"a.csv": b"1"}))

    assert list(asyncio.run(cell())) == ["a.csv"]


@server
def test_sharepoint_takes_no_site_of_a_similar_name_and_deletes_to_the_recycle_bin(sharepoint):
    source = source_with(sharepoint, {"a.csv": b"1"})
    with pytest.raises(UnavailableError, match="0 SharePoint sites"):
        listed(open_source(replace(sharepoint.address(), url="sharepoint://Sale/Documents/inbox")))
    source.delete(listed(source)["a.csv"])
    assert [file.content for file in sharepoint.fs.recycled] == [b"1"]


def test_a_certificate_authority_among_the_known_hosts_is_passed_over(tmp_path, monkeypatch):
    import paramiko

    key, seen = paramiko.ECDSAKey.generate(), []
    line = f"{key.get_name()} {key.get_base64()}\n"
    (file := tmp_path / "known_hosts").write_text(f"@cert-authority *.example.com {line}127.0.0.1 {line}")

    def connect(client, host, **_):
        seen.append(client._system_host_keys.check(host, key))
        raise ConnectionRefusedError

    monkeypatch.setattr(paramiko.SSHClient, "connect", connect)
    with pytest.raises(UnavailableError, match="ConnectionRefusedError"):
        listed(open_source(Address(url="sftp://127.0.0.1/in", options={"known_hosts": str(file)})))
    assert seen == [True]


def test_a_backslash_in_a_name_leads_out_of_no_folder_on_a_share(monkeypatch):
    from data_engine.filesystems import smb

    calls = Mock()
    monkeypatch.setattr(smb, "_ConnectionWithTimeout", Mock())
    monkeypatch.setattr(smb, "smbclient", calls)
    with connected(Address(url=r"smb://127.0.0.1/share\mirror")) as (fs, root):
        with pytest.raises(OSError, match="backslash"):
            fs.mv(f"{root}/draft", rf"{root}/..\a.parquet")
        with pytest.raises(FileNotFoundError):
            fs.info(rf"{root}/..\other/a.parquet")
        fs.mv(f"{root}/draft", f"{root}/a.parquet")
    assert [call.args[1] for call in calls.replace.mock_calls] == [r"\\127.0.0.1\share\mirror\a.parquet"]
