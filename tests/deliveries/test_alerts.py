"""Alerts, received by a real webhook and a real SMTP server."""

import email
import email.policy
import json
import sys
import threading
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dagster as dg
import pytest
from aiosmtpd.controller import Controller

from data_engine.runtime.alerting import sending
from data_engine.runtime.quiet import keeping
from data_engine.runtime.tick import recover_and_look
from tests.support.dev import free_port
from tests.support.direct import Direct

TOKEN = "t0ken-in-the-path"
READ = "inbox().read(columns={'n': pl.Int64})"
FLAKY = """
def flaky(context):
    note("tried")
    if (PROJECT / "faulty").exists():
        raise RuntimeError(f"no answer from {(PROJECT / 'faulty').read_text()}")
    return context.current
"""


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.received, self.answer = [], 200
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"

    def messages(self):
        """Those that have come since the last call."""
        taken, self.received = self.received, []
        return [f"{one['title']}\n{one['message']}" for one in taken]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.answer == 200:
            self.server.received.append(message)
        self.send_response(self.server.answer)
        self.end_headers()

    def log_message(self, *_):
        pass


class Mailbox:
    def __init__(self, port):
        self.received = []
        self.url = f"mailto://127.0.0.1:{port}?from=flows@example.com&to=finance@example.com"

    async def handle_DATA(self, server, session, envelope):
        self.received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def webhook(files, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HOOK_URL", server.url)
        files.write("workspace.toml", 'alerts = ["${HOOK_URL}"]')
        yield server
        server.shutdown()


@pytest.fixture
def mailbox(site, webhook):
    box = Mailbox(port := free_port())
    server = Controller(box, hostname="127.0.0.1", port=port, server_hostname="localhost")
    server.start()
    site.write("workspace.toml", f'alerts = ["${{HOOK_URL}}", "{box.url}"]')
    yield box
    server.stop()


def test_a_bad_file_is_one_message_and_its_recovery_another(site, webhook, mailbox, no_backoff):
    site.flow(f"{READ}.step(flaky)", FLAKY)
    (site.root / "faulty").write_text("postgresql://loader:hunter2@127.0.0.1/sales")
    site.drop("a.csv")
    site.sync()
    site.reload()
    site.sync()
    [message] = webhook.messages()
    assert len(site.calls()) == 4
    assert message.startswith("ws/docs: 1 needs attention\nNeeds attention:\n- a.csv failed")
    assert "no answer from postgresql://loader@127.0.0.1/sales" in message

    (site.root / "faulty").unlink()
    site.drop("a.csv", 2)
    site.sync()
    site.reload()
    site.sync()
    assert webhook.messages() == ["ws/docs: 1 resolved\nResolved:\n- a.csv has loaded."]
    assert [mail["Subject"] for mail in mailbox.received] == [
        "ws/docs: 1 needs attention",
        "ws/docs: 1 resolved",
    ]


@pytest.mark.slow
def test_the_command_alerts_once_however_often_it_is_started(site, webhook, mailbox):
    site.flow(f"{READ}.step(flaky)", FLAKY)
    site.flow("oops", name="typo")
    (site.root / "faulty").write_text("the server")
    site.drop("a.csv")
    for _ in range(2):
        assert site.cli("run", "--once").returncode == 1
    titles = sorted(message.partition("\n")[0] for message in webhook.messages())
    assert (
        titles
        == sorted(mail["Subject"] for mail in mailbox.received)
        == ["ws/docs: 1 needs attention", "ws: 1 needs attention"]
    )


@pytest.mark.slow
def test_a_failure_that_a_retry_mends_tells_nobody(site, webhook, no_backoff):
    site.flow(f"{READ}.step(flaky)", FLAKY)
    (site.root / "faulty").touch()
    site.drop("a.csv")
    site.launch()
    site.tick()
    (site.root / "faulty").unlink()
    site.sync()
    assert (site.states(), webhook.messages()) == ({"a.csv": "done"}, [])


@pytest.mark.slow
def test_what_one_look_finds_is_one_message(site, webhook):
    month = f"{date.today().replace(day=1) - timedelta(days=1):%Y-%m}"
    site.flow(
        "inbox(pattern='{branch}_{month:%Y-%m}.csv').read(columns={'n': pl.Int64}, max_rejects=1)"
        ".expect_files(every='month', within='1ms', each={'branch': ['North', 'South']})"
    )
    site.drop(f"North_{month}.csv", n=["1", "tbc"], salary=["private", "private"])
    site.launch()
    site.tick()
    [message] = webhook.messages()
    assert f"North_{month}.csv has rejected rows" in message
    assert f"South_{month}.csv is late" in message
    assert "private" not in message

    site.drop(f"North_{month}.csv", 1, 2)
    site.drop(f"South_{month}.csv", 3)
    site.sync()
    [message] = webhook.messages()
    assert message.splitlines()[2:] == [
        f"- North_{month}.csv has no rejected rows now.",
        f"- South_{month}.csv is no longer late.",
    ]

    for number in range(25):
        site.drop(f"Other{number}_{month}.csv", "x", "y")
    site.sync()
    [message] = webhook.messages()
    assert message.endswith("- And 5 more. See data-engine status.")


@pytest.mark.slow
def test_a_message_longer_than_the_service_allows_is_split(files, webhook, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 400)
    files.flow(READ)
    for n in range(8):
        files.drop(f"file{n}.csv", "x")
    (direct := Direct(files)).sync()
    sending.alert_about_files(opened := direct.open(), recover_and_look(opened))
    bodies = [one["message"] for one in webhook.received]
    assert len(bodies) > 1 and max(map(len, bodies)) <= 400
    assert all(f"file{n}.csv" in "".join(bodies) for n in range(8))


@pytest.mark.slow
def test_a_service_of_short_messages_gets_no_more_parts_than_it_takes_in_time(files, webhook, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 160)
    files.flow(READ)
    for n in range(20):
        files.drop(f"file{n}.csv", "x")
    (direct := Direct(files)).sync()
    sending.alert_about_files(opened := direct.open(), recover_and_look(opened))
    bodies = [one["message"] for one in webhook.received]
    assert 1 < len(bodies) <= 12 and "See data-engine status." in " ".join(" ".join(bodies).split())


def test_a_recipient_who_is_down_is_told_later_and_the_others_once(
    site, webhook, mailbox, monkeypatch, caplog
):
    site.flow(READ)
    site.drop("bad.csv", "tbc")
    site.drop("good.csv", 1)
    webhook.answer = 500
    site.sync()
    status = site.command("status").output
    assert "URL 1 of workspace.toml. The last message was not delivered" in status
    assert TOKEN not in status + caplog.text
    assert site.outputs() == {"good.parquet": [1]}

    webhook.answer = 200
    site.tick()
    assert webhook.messages() == []
    monkeypatch.setattr(sending, "RETRY_AFTER", 0)
    site.tick()
    site.tick()
    assert (len(webhook.messages()), len(mailbox.received)) == (1, 1)
    assert "not delivered" not in site.command("status").output


@pytest.mark.slow
def test_a_files_name_stays_text(site, webhook, mailbox):
    site.write("workspace.toml", f'alerts = ["{webhook.url}?format=markdown", "{mailbox.url}&format=html"]')
    site.flow(READ)
    site.drop("<b>[x](y)*z*\nResolved.csv", "tbc")
    site.sync()
    [message], [mail] = webhook.messages(), mailbox.received
    assert r"\<b\>\[x\]\(y\)\*z\* Resolved" in message
    html = mail.get_body(["html"]).get_content()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


@pytest.mark.slow
def test_a_pause_is_one_message_however_often_the_flow_tries_again(site, webhook, no_backoff):
    code = "def write(context):\n    if (PROJECT / 'full').exists(): raise OSError(28, 'No space left on device')"
    site.flow(f"{READ}.step(write)", code)
    (site.root / "full").touch()
    site.drop("a.csv")
    for _ in range(3):
        for request in site.tick().run_requests:
            site.launch(request=request)
    [message] = webhook.messages()
    assert "The flow is paused. The disk is full" in message
    (site.root / "full").unlink()
    site.sync()
    assert webhook.messages() == ["ws/docs: 1 resolved\nResolved:\n- The flow has resumed."]


@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
def test_a_share_that_drops_and_returns_resolves_and_repeats_nothing(files, webhook, leaves_a_mount_point):
    def news():
        direct.sync()
        sending.alert_about_files(opened := direct.open(), recover_and_look(opened))
        return [line for message in webhook.messages() for line in message.splitlines() if line[:1] == "-"]

    files.flow(
        "inbox(pattern='{day:%Y-%m-%d}.csv').read(columns={'n': pl.Int64}, max_rejects=1)"
        ".expect_files(every='day', within='1ms')"
    )
    direct = Direct(files)
    files.drop(f"{date.today() - timedelta(days=2)}.csv", "1", "tbc", "tbc")
    files.drop(f"{date.today() - timedelta(days=1)}.csv", "1", "tbc")
    assert len(news()) == 3  # One file has failed and so is late, and the other has a rejected row.

    away = files.inbox.rename(files.root / "away")
    if leaves_a_mount_point:
        files.inbox.mkdir()
    assert [line.partition(".")[0] for line in news()] == ["- The source is in doubt"]
    if leaves_a_mount_point:
        files.inbox.rmdir()
    away.rename(files.inbox)
    assert news() == ["- The source can be listed again."]


def test_a_flow_that_does_not_load_is_one_message_and_its_mending_another(site, webhook):
    def tick():
        site.reload()
        sensor = site.definitions.resolve_sensor_def("ws_alerts")
        sensor.evaluate_tick(dg.build_sensor_context(instance=site.instance))
        return webhook.messages()

    site.flow("inbox().raed()")
    [message] = tick()
    assert "The flow docs does not load" in message
    assert "raed" in message
    assert tick() == []
    site.flow(READ)
    [message] = tick()
    assert "The flow docs loads again" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("${NOT_SET}", "environment variable NOT_SET"),
        (f"nonsense://{TOKEN}", "form of URL"),
        ("${HOOK_URL}", 'extra "alerts"'),
    ],
)
def test_a_url_that_cannot_work_says_why_before_it_is_needed(site, webhook, monkeypatch, caplog, url, advice):
    if "extra" in advice:
        monkeypatch.setitem(sys.modules, "apprise", None)
    site.write("workspace.toml", f'alerts = ["{url}"]')
    site.flow(READ)
    site.drop("good.csv", 1)
    site.sync()
    status = site.command("status").output
    assert advice in status
    assert TOKEN not in status + caplog.text
    assert site.outputs() == {"good.parquet": [1]}


def test_a_resend_that_a_batch_passes_over_is_reported_until_it_loads(files, webhook, deliver):
    read = ".collect('csv').map(lambda file: helpers.read_file(file, columns={'n': pl.Int64}))"
    files.flow(f"inbox(run_as='batch', latest_by=()){read}")
    direct = Direct(files)
    deliver("a.csv", 1, at=1)
    for value, words in (("tbc", "- b.csv failed"), (2, "- b.csv has loaded")):
        deliver("b.csv", value, at=2)
        direct.sync()
        sending.alert_about_files(opened := direct.open(), recover_and_look(opened))
        [message] = webhook.messages()
        assert words in message


@pytest.mark.slow
def test_a_resend_is_not_reported_again_after_looks_have_left_it_out(files, webhook, monkeypatch):
    def messages(*, whole):
        direct.sync()
        direct.tick()
        look = recover_and_look(opened := direct.open(), whole=whole)
        assert whole or "7_a.csv" in look.left_out
        sending.alert_about_files(opened, look)
        return webhook.messages()

    monkeypatch.setattr(keeping, "FEWEST_FILES", 4)
    direct = Direct(files)
    files.flow(
        READ.replace("()", "(pattern='{who}_*', latest_by='who', on_delete='remove')") + ".write_parquet()"
    )
    for number in range(8):
        files.drop(f"{number}_a.csv", number)
    direct.sync()
    files.drop("7_a.csv", 70)
    assert "1 resent" in messages(whole=True)[0]
    files.drop("bad_a.csv", "tbc")
    assert "bad_a.csv failed" in messages(whole=False)[0]
    assert messages(whole=True) == []


def test_a_resend_and_each_held_change_are_one_message_with_sums_and_no_values(files, webhook):
    def messages():
        direct.sync()
        for _ in range(2):
            sending.alert_about_files(opened := direct.open(), recover_and_look(opened))
        return webhook.messages()

    direct = Direct(files)
    files.flow("inbox(pattern='{who}_{month:%Y-%m}*.csv', latest_by='who').read().write_parquet()")
    files.drop("north_2026-03.csv", payee=["Private"], n=[1])
    assert messages() == []
    files.drop("north_2026-03_v2.csv", payee=["Private", "Secret"], n=[1, 2])
    assert messages() == [
        "ws/docs: 1 resent\nResent:\n- north_2026-03_v2.csv has replaced north_2026-03.csv: 1 row added, 0 removed; the sum of n from 1 to 3."
    ]
    direct.decide("close", "2026-03")
    for n in (5, 6):
        files.drop("north_2026-03_v2.csv", payee=["Private", "Secret"], n=[1, n])
        [message] = messages()
        assert "is held" in message and f"from 3 to {n + 1}" in message and "Secret" not in message
    direct.decide("reject")
    assert messages() == ["ws/docs: 1 resolved\nResolved:\n- north_2026-03_v2.csv was rejected."]
