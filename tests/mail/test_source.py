"""What is special to a mailbox as a `Source`. It also runs the contract in `tests/sources`."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest

from data_engine.errors import RefusedLoginError, UnavailableError
from data_engine.model.address import Address
from data_engine.sources.mail import login
from data_engine.sources.mail import mailbox as mailboxes
from data_engine.sources.mail.source import MailSource
from tests.sources.test_contract import listed
from tests.support.mail import CLIENT_SECRET, NORTH, OAUTH_USER, PASSWORD, Mailbox, mail
from tests.support.servers import cable_to

pytestmark = pytest.mark.server


def source_at(address, cache=None):
    return MailSource(address, ["*@north.example"], cache)


def by_name(source):
    return {key.rpartition("/")[2]: file for key, file in listed(source).items()}


@pytest.fixture
def cable(dovecot):
    with cable_to(dovecot.plain_port) as cable:
        yield cable


def test_each_attachment_is_listed_and_fetched_and_the_mailbox_is_never_changed(mailbox, tmp_path):
    files = {"a.csv": b"one", "empty.csv": b"", "[ab] #%20é.csv": bytes(range(256)) * 5000}
    mailbox.put(mail(files), datetime(2026, 3, 2, 9, 30, 5, tzinfo=timezone(timedelta(hours=2))))
    mailbox.put(mail({}))
    source = source_at(mailbox.address())
    found = by_name(source)
    assert re.fullmatch(rf"{NORTH}/2026-03-02T073005Z-[0-9a-f]+/a.csv", found["a.csv"].key)
    assert {name: file.size for name, file in found.items()} == {
        name: len(one) for name, one in files.items()
    }
    assert [source.stat(file.key) for file in found.values()] == list(found.values())
    assert [source.stat(key) for key in ("no.csv", NORTH, found["a.csv"].key + "/b")] == [None] * 3
    assert listed(source, recursive=False) == {}
    with ThreadPoolExecutor(3) as pool:
        paths = pool.map(lambda file: source.fetch(file, tmp_path), found.values())
        assert {path.name: path.read_bytes() for path in paths} == files
    file = found["a.csv"]
    for change in (
        lambda: source.delete(file),
        lambda: source.store(tmp_path / file.key, "b.csv"),
        lambda: source.archive(file, source, "b.csv", tmp_path),
    ):
        with pytest.raises(PermissionError, match="never changed"):
            change()
    assert mailbox.client.folder_status("INBOX", ["UNSEEN", "MESSAGES"]) == {b"UNSEEN": 2, b"MESSAGES": 2}


def test_keys_survive_a_move_away_and_back_and_new_numbering(mailbox, tmp_path):
    for folder in ("Entrées", "Away"):
        mailbox.client.create_folder(folder)
    for name in ("a.csv", "b.csv"):
        mailbox.put(mail({name: name.encode()}), folder="Entrées")
    source = source_at(mailbox.address("Entrées"), tmp_path / "cache")
    before, validity = by_name(source), source._mailbox.state()[0]
    mailbox.move_all("Entrées", "Away")
    assert listed(source) == {}
    with pytest.raises(FileNotFoundError):
        source.fetch(before["a.csv"], tmp_path)
    mailbox.move_all("Away", "Entrées")
    assert by_name(source) == before
    # The numbers that are known now go to other mails.
    for name in ("x.csv", "y.csv", "z.csv"):
        mailbox.put(mail({name: b"1"}), datetime(2026, 1, 1, tzinfo=UTC), "Away")
    mailbox.move_all("Entrées", "Away")
    mailbox.client.delete_folder("Entrées")
    mailbox.client.create_folder("Entrées")
    mailbox.move_all("Away", "Entrées")
    after = by_name(source)
    assert source._mailbox.state()[0] != validity
    assert len(after) == 5
    assert {name: after[name] for name in before} == before
    assert source.fetch(after["b.csv"], tmp_path).read_bytes() == b"b.csv"


def test_a_look_asks_only_for_what_is_new_even_in_another_process(mailbox, cable, tmp_path):
    def commands():
        del cable.sent[:]
        listed(source_at(mailbox.address(port=cable.port, scheme="imap"), tmp_path))
        return [line.split(" ", 1)[1] for line in cable.sent.decode().splitlines()]

    for number in range(5):
        mailbox.put(mail({f"{number}.csv": b"1"}))
    commands()
    assert commands() == ['EXAMINE "INBOX"']
    mailbox.put(mail({"new.csv": b"1"}))
    mailboxes._shared.cache_clear()
    assert {line.split()[2] for line in commands() if "FETCH" in line} == {"6"}


def test_a_missing_folder_a_wrong_password_and_an_unknown_certificate_are_never_an_empty_mailbox(mailbox):
    with pytest.raises(UnavailableError, match="doesn't exist: Missing"):
        listed(source_at(mailbox.address("Missing")))
    with pytest.raises(RefusedLoginError, match="credentials") as refused:
        listed(source_at(mailbox.address(password="the-wrong-one")))
    assert "the-wrong-one" not in str(refused.value)
    with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        listed(source_at(Address(url=mailbox.url())))


def test_the_password_goes_to_another_machine_only_after_starttls(mailbox, cable, monkeypatch):
    monkeypatch.setattr(login, "is_loopback", lambda host: False)
    mailbox.put(mail({"a.csv": b"1"}))
    assert list(by_name(source_at(mailbox.address(port=cable.port, scheme="imap")))) == ["a.csv"]
    assert b"STARTTLS" in cable.sent
    assert PASSWORD.encode() not in cable.sent


@pytest.mark.parametrize("grant", ["client_credentials", "refresh_token"])
def test_oauth_signs_in_as_at_microsoft_and_at_google(dovecot, grant, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    box = Mailbox(dovecot, OAUTH_USER)
    box.put(mail({f"{grant}.csv": b"1"}))
    box.client.shutdown()
    options = {"client_id": "app", "client_secret": CLIENT_SECRET} | (
        {"tenant_id": "tenant", "authority": dovecot.token_url}
        if grant == "client_credentials"
        else {"refresh_token": "a-dummy-refresh-token", "token_endpoint": f"{dovecot.token_url}/token"}
    )
    assert f"{grant}.csv" in by_name(source_at(box.address(password=None, options=options)))
    assert list(dovecot.tokens.values())[-1]["grant_type"] == grant
    with pytest.raises(RefusedLoginError, match=r"token service refuses the credentials \(invalid_client"):
        listed(source_at(box.address(password=None, options=options | {"client_secret": "a-wrong-secret"})))
    box.user = "another@example.com"
    with pytest.raises(RefusedLoginError, match="server refuses the credentials"):
        listed(source_at(box.address(password=None, options=options)))


def test_a_mail_beyond_the_limits_is_reported_and_holds_up_no_other(mailbox, monkeypatch):
    monkeypatch.setattr(mailboxes, "LARGEST_MAIL", 1 << 20)
    monkeypatch.setattr("data_engine.reading.formats.mails.LARGEST_MAIL", 1 << 20)
    for sender in (NORTH, "someone@else.example"):
        mailbox.put(mail({"big.csv": b"1" * (1 << 20)}, sender))
    mailbox.put(mail({"small.csv": b"1"}))
    [page] = source_at(mailbox.address()).list()
    assert [file.size for file in page.files] == [1]
    assert list(page.unreadable.values()) == ["the mail is larger than 1 MiB"]
