"""What real servers refuse, rewrite or cannot do, and how little of a flow that stops."""

import http.client
import os
import tempfile
import time
from dataclasses import replace
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest

from data_engine.errors import UnavailableError
from data_engine.filesystems import backoff, connected
from data_engine.filesystems.folders import RemoteFolder
from data_engine.model.address import Address
from data_engine.runtime.tick import recover_and_look
from data_engine.sources.local import LocalSource
from data_engine.sources.remote import RemoteSource
from tests.sources.test_contract import listed, source_with
from tests.support.direct import Crash, Direct
from tests.support.fake_apis import FakeApi
from tests.support.servers import azure_options, s3_options

pytestmark = pytest.mark.server
CSV = b"n\n1\n"


@pytest.fixture
def direct(files):
    return Direct(files)


def watch(files, store, options=None, folder="inbox", name="docs"):
    arguments = f"source={store.address(folder).url!r}, storage_options={options or store.options!r}"
    files.flow(f"inbox({arguments}).read()", name=name)


def paused(direct, name="docs"):
    return recover_and_look(direct.open(name)).paused


def let_pass(monkeypatch, seconds):
    clock = SimpleNamespace(**vars(time) | {"time": lambda: time.time() + seconds})
    monkeypatch.setattr(backoff, "time", clock)


class Policy(FakeApi):
    """Stands before an emulator, and denies every request for one object, as a policy or an ACL does."""

    def __init__(self, port, code):
        super().__init__()
        self.port, self.code = port, code

    def answer(self, request):
        if request.path.endswith("denied.csv"):
            error = f"<Error><Code>{self.code}</Code><Message>Denied</Message></Error>"
            return 403, error.encode(), {"x-ms-error-code": self.code, "Content-Type": "application/xml"}
        emulator = http.client.HTTPConnection("127.0.0.1", self.port)
        emulator.request(request.method, request.target, headers=request.headers)
        with emulator.getresponse() as response:
            headers = {name.title(): value for name, value in response.getheaders()}
            headers.pop("Transfer-Encoding", None)
            return response.status, response.read(), headers


@pytest.mark.parametrize(
    ("kind", "code", "options"),
    [("s3", "AccessDenied", s3_options), ("azure", "AuthorizationPermissionMismatch", azure_options)],
)
def test_a_denied_object_alone_fails(files, direct, request, kind, code, options):
    store = request.getfixturevalue(kind)
    source_with(store, {"denied.csv": CSV, "fine.csv": CSV})
    with Policy(store.cable.server_port, code).serving() as port:
        watch(files, store, options(port))
        direct.sync()
        assert (direct.states(), paused(direct)) == ({"denied.csv": "failed", "fine.csv": "done"}, None)


def test_sftp_loads_a_name_that_is_not_utf_8(files, direct, sftp):
    name = os.fsdecode(b"caf\xe9.csv")
    source_with(sftp, {name: CSV, "fine.csv": CSV})
    watch(files, sftp)
    direct.sync()
    assert direct.states() == {name: "done", "fine.csv": "done"}


def test_sftp_refuses_a_revoked_key_and_no_other(sftp, sshd):
    known_hosts, source = Path(sftp.options["known_hosts"]), source_with(sftp, {"a.csv": CSV})
    known = known_hosts.read_text()
    known_hosts.write_text(f"{known}@revoked * {(sshd[1] / 'host.pub').read_text()}")
    with pytest.raises(UnavailableError, match="mark as revoked"):
        listed(source)
    known_hosts.write_text(f"@revoked * {(sshd[1] / 'stranger.pub').read_text()}{known}")
    assert listed(source).keys() == {"a.csv"}


def test_sftp_copies_to_an_archive_on_another_mount(sftp, tmp_path):
    source = source_with(sftp, {"a.csv": CSV})
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        assert Path(elsewhere).stat().st_dev != tmp_path.stat().st_dev
        (sftp.root / "archive").symlink_to(elsewhere)
        source.archive(
            listed(source)["a.csv"], type(source)(sftp.address("archive")), "a.csv", tmp_path / "moving"
        )
        assert (sftp.contents("inbox"), Path(elsewhere, "a.csv").read_bytes()) == ({}, CSV)


@pytest.mark.parametrize("kind", ["sftp", "smb", "sharepoint"])
def test_a_refused_login_is_tried_by_no_flow_for_minutes(files, direct, request, monkeypatch, kind):
    store = request.getfixturevalue(kind)
    source_with(store, {"a.csv": CSV})
    monkeypatch.setattr(backoff, "LOGIN_DIGITS", 12)  # or one login in 4,096 would look like the last
    watch(files, store, store.wrong_options)
    watch(files, store, store.wrong_options, folder="other", name="other")
    assert "It is tried again at" in (reason := paused(direct))
    store.cable.sent.clear()
    let_pass(monkeypatch, 100)
    assert (paused(direct), paused(direct, "other"), store.cable.sent) == (reason, reason, b"")
    let_pass(monkeypatch, 130)
    assert paused(direct) and store.cable.sent

    watch(files, store)
    assert paused(direct) is None


def test_a_mirrors_refused_login_is_not_tried_at_every_look(files, direct, smb):
    files.flow(
        f"inbox().mirror(root={smb.address('out').url!r}, storage_options={smb.wrong_options!r}).read()"
    )
    assert "It is tried again at" in paused(direct)
    smb.cable.sent.clear()
    assert paused(direct) and not smb.cable.sent


def test_a_stores_refused_login_is_not_tried_at_every_look(files, direct, smb, monkeypatch):
    url = smb.address("store").url.rpartition("@")[2].removeprefix("smb://")
    monkeypatch.setenv("DATA_ENGINE_STORE", f"smb://{smb.options['username']}:a-wrong-password@{url}")
    files.flow("inbox().read()")
    reason = paused(direct)
    smb.cable.sent.clear()
    assert paused(direct) and not smb.cable.sent
    assert "It is tried again at" in reason


def test_throttling_until_a_date_is_obeyed(files, direct, sharepoint, monkeypatch):
    source_with(sharepoint, {"a.csv": CSV})
    watch(files, sharepoint)
    sharepoint.fs.refusals, sharepoint.fs.retry_after = [429], formatdate(time.time() + 900, usegmt=True)
    assert paused(direct)
    let_pass(monkeypatch, 700)
    assert paused(direct)
    let_pass(monkeypatch, 960)
    assert paused(direct) is None


def test_a_failed_listing_is_tried_less_often_and_as_late_as_the_server_asks(
    files, direct, sharepoint, monkeypatch
):
    source_with(sharepoint, {"a.csv": CSV})
    watch(files, sharepoint)
    monkeypatch.setattr(backoff, "WAITS", (0, 50, 60))
    sharepoint.fs.refusals = [500, 500, 429]
    sharepoint.fs.retry_after = 900
    assert all("500" in paused(direct) for _ in range(5))
    let_pass(monkeypatch, 51)
    assert "900 s" in paused(direct)
    let_pass(monkeypatch, 800)
    assert "900 s" in paused(direct)
    let_pass(monkeypatch, 960)
    assert paused(direct) is None


def test_an_archive_on_sharepoint_runs_a_file_once_and_a_refused_name_holds_up_no_other(
    files, direct, sharepoint
):
    watching = f"inbox(archive={sharepoint.address('archive').url!r}, storage_options={sharepoint.options!r})"
    files.flow(f"{watching}.step(read).sink(lambda c: note('sent'))")
    files.drop("a 09:00.csv", 1)
    original = files.drop("b.xlsx", 2).read_bytes()
    direct.sync()
    assert direct.states() == {"a 09:00.csv": "failed", "b.xlsx": "archived"}
    assert sharepoint.contents("archive")["b.xlsx"] != original
    assert files.calls() == ["a 09:00.csv", "b.xlsx", "sent", "sent"]

    files.flow(f"{watching}.step(read).step(lambda c: c.current * 2).sink(lambda c: note('sent'))")
    direct.sync()
    assert files.calls() == ["a 09:00.csv", "b.xlsx"]


@pytest.mark.parametrize(("meanwhile", "state"), [(None, "archived"), (3, "failed")])
def test_a_move_to_sharepoint_that_was_cut_short_ends_if_the_sheets_there_are_the_files(
    files, direct, sharepoint, monkeypatch, meanwhile, state
):
    def crash(*_):
        raise Crash

    watching = f"inbox(archive={sharepoint.address('archive').url!r}, storage_options={sharepoint.options!r})"
    files.flow(f"{watching}.step(read)")
    original = files.drop("b.xlsx", 2)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(LocalSource, "delete", crash)
        direct.sync()
    if meanwhile:
        other = files.drop("../other.xlsx", meanwhile).read_bytes()
        RemoteFolder(sharepoint.address("archive")).write({"b.xlsx": other})
    direct.sync()
    assert (direct.states(), original.exists()) == ({"b.xlsx": state}, bool(meanwhile))
    assert files.calls() == ["b.xlsx"]


def test_a_kill_just_after_a_move_to_sharepoint_runs_nothing_again(files, direct, sharepoint, monkeypatch):
    def delete_and_crash(source, file, real=LocalSource.delete):
        real(source, file)
        raise Crash

    watching = f"inbox(archive={sharepoint.address('archive').url!r}, storage_options={sharepoint.options!r})"
    files.flow(f"{watching}.step(read).sink(lambda c: note('sent'))")
    files.drop("b.xlsx", 2)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(LocalSource, "delete", delete_and_crash)
        direct.sync()
    direct.sync()
    assert (direct.states(), files.calls()) == ({"b.xlsx": "archived"}, ["b.xlsx", "sent"])


@pytest.mark.parametrize(
    ("host", "opened"),
    [
        ("books.dfs.core.usgovcloudapi.net", "books.blob.core.usgovcloudapi.net"),
        ("books.blob.core.chinacloudapi.cn", "books.blob.core.chinacloudapi.cn"),
        ("onelake.dfs.fabric.microsoft.com", "onelake.blob.fabric.microsoft.com"),
        ("books", "books.blob.core.windows.net"),
    ],
)
def test_an_azure_client_is_set_up_for_its_urls_host(host, opened):
    """Setting a client up sends nothing."""
    with connected(Address(url=f"abfss://files@{host}/in", options={"sas_token": "sig=dummy"})) as (fs, root):
        assert (fs.service_client.primary_hostname, root) == (opened, "files/in")


def test_a_national_clouds_graph_has_its_own_login():
    login = {"tenant_id": "tenant", "client_id": "dummy", "client_secret": "dummy-secret"}
    address = Address(url="sharepoint://Sales/Documents", options=login)
    with connected(replace(address, options=login | {"endpoint_url": "https://graph.microsoft.us"})) as (
        fs,
        _,
    ):
        assert fs.client.metadata["token_endpoint"].startswith("https://login.microsoftonline.us/tenant/")
        assert fs.client.scope == "https://graph.microsoft.us/.default"


def test_a_flow_does_not_wait_because_another_flows_file_is_refused(files, direct, memory, monkeypatch):
    def stat(source, key, real=RemoteSource.stat):
        if key == "denied.csv":
            raise UnavailableError("Denied.")
        return real(source, key)

    source_with(memory, {"denied.csv": CSV, "fine.csv": CSV})
    monkeypatch.setattr(RemoteSource, "stat", stat)
    monkeypatch.setattr(backoff, "WAITS", (60,))
    for name in ("denied", "fine"):
        files.flow(f"inbox(source='{memory.address('inbox').url}/{name}.csv').read()", name=name)
    assert (paused(direct, "denied"), paused(direct, "fine")) == ("Denied.", None)
