"""A secret in a URL or an option is found nowhere, whatever fails."""

import logging
import traceback
from urllib.parse import quote

import pytest

from data_engine import redaction
from data_engine.errors import FlowExecutionError, FlowValidationError
from data_engine.filesystems import protocols
from data_engine.model.address import Address, without_secrets
from tests.deliveries import test_alerts
from tests.support.dev import free_port
from tests.support.servers import azure_options, s3_options, sharepoint_options

MARK = "Hush9Hush9Hush9x"
"""Part of every secret. It is also valid base64, as an Azure key must be."""
AWKWARD = f"{MARK} /?#@:%&{MARK}"
webhook = test_alerts.webhook


@pytest.fixture(autouse=True)
def planted(monkeypatch, caplog, no_backoff):
    monkeypatch.setenv("PLANTED", AWKWARD)
    monkeypatch.setattr(redaction, "_known", frozenset())
    monkeypatch.setattr(protocols, "TRIES", 1)
    caplog.set_level(logging.INFO)


def everything_shown(site, caplog, capfd, names):
    """Work each flow in every way, and gather what a person or a program could then read."""
    shown = []
    for name in names:
        flow = site.load(name)
        shown += [
            repr(flow),
            flow._repr_html_(),
            repr(flow.steps),
            repr(flow.places),
            repr(flow.destinations),
        ]
        shown += [repr(site.instance.all_logs(site.launch(name).run_id)), site.tick(name).skip_message or ""]
        for call in (flow.preview, flow.run_once):
            try:
                call()
            except Exception as error:
                shown += traceback.format_exception(error)
    shown += [site.command("status").output, site.command("show", names[0]).output]
    specs = site.definitions.resolve_all_asset_specs()
    shown += [repr((spec.key, spec.description, spec.metadata, spec.tags)) for spec in specs]
    shown += [caplog.text, *capfd.readouterr()]
    stored = (path for path in site.root.rglob("*") if path.is_file() and "flow_modules" not in path.parts)
    return "\n".join([*shown, *(f"{path} {path.read_bytes()!r}" for path in stored)])


def assert_clean(text):
    assert [text[max(place - 200, 0) : place + 50] for place in [text.find(MARK)] if place >= 0] == []


def places(port, gcs, sharepoint):
    """Each is a URL with its options. Nothing listens on `port`, and the two fakes quote what they refuse."""
    here, ssh = f"127.0.0.1:{port}", {"allow_agent": False, "look_for_keys": False}
    nowhere = {"endpoint_url": f"http://{here}", "client_kwargs": {"region_name": "us-east-1"}}
    sas = f"BlobEndpoint=http://{here}/account;SharedAccessSignature=sv=2024&sig={MARK}"
    return [
        (f"sftp://me:{MARK}@{here}/in", ssh),
        (f"sftp://me:${{PLANTED}}@{here}/in", ssh),
        (f"sftp://me:${{UNSET:-{MARK}}}@{here}/in", ssh),
        (f"${{UNSET:-smb://me:{MARK}@{here}/share}}", {}),
        (f"smb://{here}/share", {"username": "me", "password": "${PLANTED}"}),
        (f"ftp://me:{MARK}@{here}/in", {}),
        (f"http://{MARK}@{here}/in", {}),
        (f"http://{here}/in?code={MARK}", {"headers": {"X-Api-Key": MARK}}),
        (f"s3://id:{MARK}@bucket/in", nowhere),
        ("s3://bucket/in", s3_options(port) | {"secret": MARK, "token": "${PLANTED}"}),
        ("az://container/in", azure_options(port, MARK)),
        ("az://container/in", {"connection_string": sas}),
        (f"az://container/in?sv=2024&sig={MARK}", {"account_name": "account", "account_host": here}),
        ("gs://bucket/in", gcs.options | {"token": MARK}),
        (f"{sharepoint.url}/in", sharepoint_options(sharepoint.cable.port, "${PLANTED}")),
    ]


@pytest.mark.server
@pytest.mark.parametrize("role", ["source", "archive", "mirror"])
def test_no_secret_of_a_store_is_shown_or_kept(site, caplog, capfd, gcs, sharepoint, webhook, role):
    site.drop("a.csv")
    chain = {
        "source": "inbox(source={!r}, storage_options={!r}).read().write_parquet()",
        "archive": "inbox(archive={!r}, storage_options={!r}).read().write_parquet()",
        "mirror": "inbox().mirror(root={!r}, storage_options={!r}).read().write_parquet()",
    }[role]
    every = places(free_port(), gcs, sharepoint)
    if role != "source":  # These connect through the same code, so one of each family will do.
        every = [every[n] for n in (1, 8, 12, 13)]
    names = [site.flow(chain.format(*place), name=f"f{n}").stem for n, place in enumerate(every)]
    shown = everything_shown(site, caplog, capfd, names)
    assert_clean(shown)
    for name in names:
        assert f"{name} is paused" in shown
    assert "*** is not accepted" in shown
    alerts = "\n".join(webhook.messages())
    assert_clean(alerts)
    assert "cannot be used" in alerts


def test_a_steps_own_error_shows_no_secret(site, caplog, capfd, memory):
    code = f"""
    class Odd(Exception):
        def __init__(self, number, url):
            self.url = url
        def __str__(self):
            return "refused by " + self.url

    def connect(url):
        raise Odd(1, url)

    def fail(context):
        try:
            connect("https://me:{MARK}2@example.invalid/a?key={MARK}3")
        except Odd:
            error = KeyError(os.environ["PLANTED"])
            error.add_note("see sftp://me:{MARK}4@example.invalid")
            raise RuntimeError(f"no luck with {{os.environ['PLANTED']}}") from error

    def hide(context):
        try:
            connect("https://{MARK}5@example.invalid")
        except Odd as error:
            raise ExceptionGroup("several", [error]) from None
    """
    memory.put("in/a.csv", b"n\n1\n")
    watch = f"inbox(source='{memory.url}/in', storage_options={{'password': '${{PLANTED}}'}})"
    site.flow(f"{watch}.step(fail)", code, name="one")
    site.flow(f"{watch}.check(hide)", code, name="two")
    shown = everything_shown(site, caplog, capfd, ["one", "two"])
    assert_clean(shown)
    assert "RuntimeError: no luck with ***" in shown
    with pytest.raises(FlowExecutionError) as failure:
        site.load("one").run_once()
    assert isinstance(failure.value.__cause__, RuntimeError)
    assert "in fail" in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize(
    ("chain", "advice"),
    [
        (f"inbox(source='simplecache::sftp://me:{MARK}@host/in')", "chain of URLs"),
        (f"inbox(source='zip://in::https://host/a.zip?sig={MARK}')", "chain of URLs"),
        (f"inbox(source='sftp://me:x/{MARK}@host/in')", "where the password ends"),
        (f"inbox(source='sftp://me:123/{MARK}@127.0.0.1/in')", "where the password ends"),
        (f"inbox(archive='smb://me:123?{MARK}@127.0.0.1/in')", "where the password ends"),
        (f"inbox().mirror(root='s3://id:1/a?{MARK}@bucket/out')", "where the password ends"),
        (f"inbox(source='sftp://me:a {MARK}@host/in', mode='wrong')", "mode"),
        (f"inbox().mirror(root='sftp://me:a<{MARK}@host/in', wrong=1)", "wrong"),
        (f"inbox(source='sftp://me:{MARK}@host/in', mode='wrong')", "mode"),
        (f"inbox(source='sftp://host/in', storage_options=dict(password='{MARK}'), wrong=1)", "wrong"),
        (f"inbox(source='sftp://host/in', storage_options='password={MARK}')", "must be a dict"),
        (f"inbox(source='sftp://host/in', storage_options=dict(password='{MARK}') wrong)", "SyntaxError"),
    ],
    ids=range(12),
)
def test_a_flow_that_cannot_be_loaded_shows_no_secret(files, chain, advice):
    files.flow(f"{chain}.read()")
    with pytest.raises(FlowValidationError, match=advice) as failure:
        files.load()
    assert_clean("".join(traceback.format_exception(failure.value)))
    assert_clean(files.command("list").output)


@pytest.mark.parametrize(
    ("written", "public"),
    [
        ("sftp://me:p@ss@host:22/in/", "sftp://me@host:22/in"),
        ("sftp://me@example.org:pass@host/in", "sftp://me@example.org@host/in"),
        ("sftp://me@host:22/in@box", "sftp://me@host:22/in@box"),
        ("sftp://${USER_NAME:-me}@host/in", "sftp://${USER_NAME}@host/in"),
        ("sftp://me:123/abc@host/in", "sftp://me@host/in"),
        ("ftp://me:123?abc@host:21/in", "ftp://me@host:21/in"),
        ("https://host:8080/in?mail=me@example.org", "https://host:8080/in"),
        ("postgresql://me@server:12/a?b@host/db", "postgresql://me@server@host/db"),
        ("s3://id:secret@bucket/a:b", "s3://bucket/a:b"),
        ("postgresql://me:12/base64@host:5432/db", "postgresql://me@host:5432/db"),
        ("postgresql://host:5432/db?user=me@server", "postgresql://host:5432/db"),
        ("s3://bucket/a:b@c", "s3://bucket/a:b@c"),
        (
            "abfss://container@account.dfs.core.windows.net/in?sig=x",
            "abfss://container@account.dfs.core.windows.net/in",
        ),
        ("../in?box", "../in?box"),
    ],
)
def test_an_address_keeps_what_tells_it_from_others(written, public):
    assert without_secrets(written) == public


def test_a_password_from_a_variable_may_hold_any_sign(tmp_path):
    address = Address.resolve("sftp://me:${PLANTED}@host/in", tmp_path)
    assert address.url == f"sftp://me:{quote(AWKWARD, safe='')}@host/in"
    assert protocols.Url.parse(address.url) == protocols.Url("me", AWKWARD, "host", None, "in", "")


def test_a_password_that_is_a_common_word_garbles_no_longer_word():
    Address(url="postgresql://app:postgres@host/db")
    assert redaction.redact('postgresql://host refused "postgres"') == 'postgresql://host refused "***"'


@pytest.mark.server
def test_no_secret_of_a_table_is_shown_or_kept(site, caplog, capfd, postgres):
    site.drop("a.csv")
    here, there = f"127.0.0.1:{free_port()}", f"127.0.0.1:{postgres.cable.port}"
    bucket = {
        "AWS_ENDPOINT_URL": f"http://{here}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "${PLANTED}",
        "AWS_SESSION_TOKEN": MARK,
        "max_retries": "0",
    }
    container = {
        "account_name": "account",
        "endpoint": f"http://{here}/account",
        "allow_http": "true",
        "sas_token": f"sv=2024&sig={MARK}",
        "max_retries": "0",
    }
    writes = [
        f"write_table('postgresql://me:{MARK}@{here}/db', 'a')",
        f"write_table('postgresql://me:${{PLANTED}}@{there}/db', 'b')",
        f"write_table('${{UNSET:-postgresql://me@{there}/db?password={MARK}}}', 'c')",
        f"write_table('postgresql://me:{MARK}%zz@{there}/db', 'd')",  # libpq quotes what it cannot decode.
        f"write_delta('s3://bucket/e', storage_options={bucket!r})",
        f"write_delta('az://container/f', storage_options={container!r})",
    ]
    names = [site.flow(f"inbox().read().{write}", name=f"f{n}").stem for n, write in enumerate(writes)]
    shown = everything_shown(site, caplog, capfd, names)
    assert_clean(shown)
    for name in names:
        assert f"{name} is paused" in shown


@pytest.mark.parametrize(
    "mistaken",
    [
        f"host=127.0.0.1 user=me password={MARK}",
        f'"postgresql://me:{MARK}@127.0.0.1/db"',
        f"jdbc:postgresql://127.0.0.1/db?password={MARK}",
        f"AccountName=me;AccountKey={MARK}",
    ],
    ids=range(4),
)
@pytest.mark.parametrize("step", ["write_table({!r}, 't')", "mirror(root={!r})"], ids=["table", "mirror"])
def test_a_login_that_is_no_url_never_names_a_local_file(files, monkeypatch, step, mistaken):
    monkeypatch.setenv("WAREHOUSE", mistaken)
    for written, named in (("${WAREHOUSE}", "WAREHOUSE"), (mistaken, "")):
        files.flow(f"inbox().read().{step.format(written)}")
        with pytest.raises(FlowValidationError, match=f"{named}.*neither a path nor a URL") as failure:
            files.load()
        assert_clean("".join(traceback.format_exception(failure.value)))


def test_space_around_a_url_is_dropped_and_odd_paths_stay_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("PLACE", " s3://bucket/in\n")
    assert Address.resolve("${PLACE}", tmp_path).url == "s3://bucket/in"
    for path in ("C://data", "host=web1/logs"):
        assert Address.resolve(path, tmp_path).path
