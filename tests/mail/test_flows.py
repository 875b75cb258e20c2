"""Flows whose source is a mailbox on a real Dovecot."""

import os
import shutil
import signal
from datetime import UTC, datetime, timedelta

import pytest

from data_engine.runtime.looking import idle
from data_engine.runtime.tick import recover_and_look
from data_engine.testing import run_flow
from tests.mail.test_feedback import READ, attached, problems_in, settle, workbook
from tests.support.dev import Dev
from tests.support.direct import Direct
from tests.support.mail import NORTH, PASSWORD, SOUTH, Mailbox, mail
from tests.support.servers import cable_to
from tests.support.site import eventually
from tests.test_docs import examples

pytestmark = pytest.mark.server
WRITE = ".write_table('db.duckdb', 't')"
BRANCHES = {"pattern": "Sales_{branch}.*", "latest_by": "branch"}


def csv(*values):
    return "\n".join(map(str, ["n", *values, ""])).encode()


def table(site):
    return sorted(n for (n,) in site.sql("SELECT n FROM t"))


def states(look):
    """By the files' names, oldest first."""
    keys = sorted(
        look.statuses, key=lambda key: look.facts.listed[key].modified if key in look.facts.listed else 0
    )
    return [(key.rpartition("/")[2], look.statuses[key].state) for key in keys]


def test_a_correction_replaces_and_deleting_mail_changes_nothing_until_it_is_forgotten(files, mailbox):
    code = "def fields(context):\n    note(sorted(context.fields.items()))\n    return context.current"
    files.flow(f"{mailbox.watch()}{READ}.step(fields){WRITE}", code)
    mailbox.put(mail({"a.csv": csv(1)}, subject="März"), received := datetime(2026, 3, 2, 9, tzinfo=UTC))
    settle(files)
    fields = {"name": "a.csv", "received": received, "sender": NORTH, "subject": "März"}
    assert files.calls() == [str(list(fields.items()))]
    mailbox.put(mail({"a.csv": csv(2)}))
    mailbox.put(mail({"a.csv": csv(3)}, SOUTH))
    mailbox.put(mail({"a.csv": csv(4)}, f'"{NORTH}" <x@else.example>'))
    mailbox.put(mail({"a.csv": csv(5)}, Authentication_Results="mx; dmarc=fail"))
    look = settle(files)
    assert table(files) == [2, 3]
    assert sorted(look.listing.ignored.values()) == [
        "the receiving server marks its mail as forged (dmarc=fail)",
        "x@else.example is not among the senders",
    ]
    assert [name for name, *_ in files.sql("DESCRIBE t") if not name.startswith("source_")] == ["n"]
    mailbox.move_all("INBOX")
    files.flow(f"{mailbox.watch()}{READ}.step(lambda context: context.current * 10){WRITE}")
    look = settle(files)
    assert (table(files), look.counts, look.notices) == ([20, 30], {"done": 2, "superseded": 1}, [])
    [correction] = [
        key for key, one in look.statuses.items() if key.startswith(NORTH) and one.state == "done"
    ]
    for verb, rows in (("reject", [10, 30]), ("approve", [20, 30])):
        files.command(verb, "docs", correction)
        settle(files)
        assert table(files) == rows
    assert Direct(files).forget() == []
    Direct(files).forget(*(key for key in look.statuses if key.startswith(SOUTH)))
    assert (settle(files).counts, table(files)) == ({"done": 1, "superseded": 1}, [20])
    assert not [
        path
        for path in files.root.rglob(".state/**/*")
        if path.is_file() and PASSWORD.encode() in path.read_bytes()
    ]
    # Even with all else lost, the table's rows of a deleted mail stay.
    for state in list(files.root.rglob(".state")):
        shutil.rmtree(state)
    mailbox.put(mail({"b.csv": csv(7)}))
    assert "data-engine adopt" in settle(files).paused
    files.command("adopt", "docs")
    settle(files)
    assert table(files) == [20, 70]


def test_latest_by_may_name_the_subject_or_keep_each_and_a_sender_may_be_taken_off(files, mailbox):
    for number, subject in enumerate(["March", "April", "RE: march"], 1):
        mailbox.put(mail({"a.csv": csv(number)}, subject=subject), datetime(2026, 5, number, tzinfo=UTC))
    mailbox.put(mail({"a.csv": csv(9)}, SOUTH))
    each = ("sender", "name", "received")
    for options, expected in [
        ({"latest_by": ("sender", "subject")}, [2, 3, 9]),
        ({"latest_by": each}, [1, 2, 3, 9]),
        ({"latest_by": each, "senders": NORTH}, [1, 2, 3]),
        ({"latest_by": each}, [1, 2, 3, 9]),
    ]:
        files.flow(f"{mailbox.watch(**options)}{READ}{WRITE}")
        settle(files)
        assert table(files) == expected


def test_a_refused_login_pauses_the_flow_and_is_not_tried_again_soon(files, mailbox):
    with cable_to(mailbox.server.plain_port) as cable:
        url = mailbox.url(password="the-wrong-one", port=cable.port, scheme="imap")
        files.flow(f"{mailbox.watch(source=url)}{READ}{WRITE}")
        assert "refuses the credentials" in settle(files).paused
        assert "refuses the credentials" in files.command("status").stdout
        assert cable.sent.count(b"LOGIN") == 1


def test_a_scheduled_or_manual_run_forces_no_mail(files, mailbox):
    files.flow(f"{mailbox.watch(mode='schedule', interval='1h')}.step(read){WRITE}")
    for name in ("a.csv", "b.csv"):
        mailbox.put(mail({name: csv(1)}))
        Direct(files).tick(kind="clock")
        assert [key.rpartition("/")[2] for key in files.calls()] == [name]
    assert not Direct(files).tick(kind="person")
    assert (files.load().run_once(), files.calls()) == ([], [])


def test_a_batch_takes_only_its_senders_files(files, mailbox):
    steps = (
        ".collect('.csv', recursive=True).map(helpers.read_file).step(lambda c: pl.concat(list(c.current)))"
    )
    files.flow(f"{mailbox.watch(run_as='batch', extensions='.csv')}{steps}{WRITE}")
    for number, sender in enumerate([NORTH, NORTH, SOUTH, "x@else.example"]):
        mailbox.put(mail({"a.csv": csv(number)}, sender))
    settle(files)
    mailbox.move_all("INBOX")
    mailbox.put(mail({"b.csv": csv(7)}))
    settle(files)
    assert table(files) == [1, 2, 7]


def test_another_branchs_file_is_held_and_its_problems_go_only_to_its_sender(files, mailbox, outbox):
    contacts = {"branch": {"North": ["boss@north.example", "*@north.example"], "South": SOUTH}}
    files.flow(f"{mailbox.watch(**BRANCHES)}{READ}{WRITE}.feedback(smtp={outbox.url!r}, contacts={contacts})")
    # Two senders' mails of the same second would be ordered by name.
    mailbox.put(mail({"Sales_North.csv": csv(1)}), datetime.now(UTC) - timedelta(minutes=2))
    settle(files)
    mailbox.put(mail({"Sales_North.csv": csv(2)}, SOUTH), datetime.now(UTC) - timedelta(minutes=1))
    look = settle(files)
    [held] = [one for one in look.statuses.values() if one.state == "held"]
    assert f'{SOUTH} sent it, who is not a contact for the branch "North"' in held.reason
    assert table(files) == [1]
    files.command("approve", "docs", held.key)
    settle(files)
    assert table(files) == [2]
    mailbox.put(mail({"Sales_North.csv": csv("x")}, SOUTH))
    mailbox.put(mail({"Sales_North.csv": csv("y")}))
    settle(files)
    assert {one.recipients[0]: problems_in(attached(one))[0][3] for one in outbox.take()} == {
        SOUTH: "x",
        "boss@north.example": "y",
    }


def test_another_branchs_file_leaves_no_hand_written_output(files, mailbox):
    write = "lambda context: context.current.write_csv(context.mirror.with_suffix('.csv'))"
    feedback = f".feedback(contacts={ {'branch': {'North': NORTH}} })"
    files.flow(f"{mailbox.watch(**BRANCHES)}.mirror(root='../../out'){READ}.step({write}){feedback}")
    for number, sender in enumerate([NORTH, SOUTH]):
        mailbox.put(mail({"Sales_North.csv": csv(number)}, sender))
        look = settle(files)
    assert [state for _, state in states(look)] == ["done", "held"]
    assert [path.read_bytes() for path in files.out.rglob("*.csv")] == [b"n,branch\n0,North\n"]


def test_no_program_and_no_stranger_is_answered_and_a_test_sends_nothing(files, mailbox, outbox):
    files.flow(f"{mailbox.watch()}{READ}{WRITE}.feedback(smtp={outbox.url!r})")
    settle(files)
    mailbox.put(mail({"a.csv": csv("x")}, "x@else.example"))
    mailbox.put(mail({"b.csv": csv("x")}, Auto_Submitted="auto-replied"))
    mailbox.put(mail({"c.csv": csv("x")}, Auto_Submitted="auto-generated"))
    mailbox.put(mail({"d.csv": csv(1)}, Precedence="bulk"))
    assert states(settle(files)) == [("c.csv", "failed"), ("d.csv", "done")]
    with pytest.raises(Exception, match="is not a number"):
        run_flow("docs", files={"a.csv": csv("x")})
    assert outbox.take() == []


def test_an_idle_look_at_a_large_mailbox_is_skipped_until_a_mail_comes(files, mailbox, monkeypatch):
    def is_skipped():
        digest = idle.IdleDigest(opened := Direct(files).open(), lambda: None)
        if not digest.message:
            digest.record(recover_and_look(opened), "idle", is_reported=True)
        return bool(digest.message)

    monkeypatch.setattr(idle, "FEWEST_FILES", 1)
    files.flow(f"{mailbox.watch()}{READ}{WRITE}")
    mailbox.put(mail({"a.csv": csv(1)}))
    settle(files)
    assert [is_skipped() for _ in range(4)][-1]
    mailbox.put(mail({"b.csv": csv(1)}))
    assert not is_skipped()


def test_a_kill_before_or_during_the_send_never_doubles_a_mail(site, mailbox, outbox):
    def killed_at(hook):
        def kill(*_):
            os.kill(process.pid, signal.SIGKILL)
            process.wait()

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(outbox, hook, kill)
            process = site.start("run", "--once")
            process.communicate(timeout=200)
        assert process.returncode == -signal.SIGKILL

    site.flow(f"{mailbox.watch()}{READ}{WRITE}.feedback(smtp={outbox.url!r})")
    settle(site)
    mailbox.put(mail({"a.csv": csv("x")}))
    Direct(site).sync()
    killed_at("on_recipient")
    assert outbox.mails == []
    killed_at("on_mail")  # The server has the mail, and the process never hears so.
    assert len(outbox.take()) == 1
    [notice] = settle(site).undelivered
    assert "was cut short and may not have arrived" in notice
    assert outbox.take() == []


def test_under_the_daemon_a_bad_workbook_comes_back_marked_and_its_correction_loads(site, mailbox, outbox):
    def answers():
        """Unlike a glob, this walk passes over a folder that has just been deleted."""
        return [name for *_, names in os.walk(site.root / "feedback") for name in names if ".xlsx" in name]

    def ticks():
        return [one for one in dev.ticks("ws__docs_sensor") if one["status"] != "STARTED"]

    site.flow(
        f"{mailbox.watch(**BRANCHES)}{READ}{WRITE}.feedback(smtp={outbox.url!r}, folder='../../feedback')"
    )
    with Dev(site.root) as dev:
        eventually(ticks, 200)
        bad = mailbox.put(mail({"Sales_North.xlsx": workbook([["item", "n"], ["a", 1], ["b", "n/a"]])}))
        [answer] = eventually(outbox.take, 200)
        assert (answer.recipients, answer["Subject"]) == ([NORTH], "Re: March")
        assert answer["In-Reply-To"] == bad["Message-ID"]
        assert problems_in(book := attached(answer))[0][:4] == ["Sales", "B3", "n", "n/a"]
        assert book["Sales"]["B3"].fill.fill_type
        eventually(answers)
        mailbox.put(
            mail({"Sales_North.xlsx": workbook([["item", "n"], ["a", 1], ["b", 2]])}, subject="Re: March")
        )
        # To open the database now would lock the run out of it.
        eventually(lambda: dev.materializations("ws", "docs", "t") and dev.is_idle())
        eventually(lambda: not answers())
    assert site.sql("SELECT item, n, branch FROM t ORDER BY item") == [("a", 1, "North"), ("b", 2, "North")]
    assert outbox.take() == []
    assert sorted(site.states().values()) == ["done", "superseded"]


def test_the_manuals_mail_flow_answers_a_bad_workbook(files, mailbox, outbox, monkeypatch):
    [example] = examples("docs/mail.md")
    files.write("flow_modules/docs.py", example)
    monkeypatch.setenv("SSL_CERT_FILE", mailbox.server.ca_file)
    monkeypatch.setenv("MAIL_HOST", f"127.0.0.1:{mailbox.server.port}")
    monkeypatch.setenv("MAIL_PASSWORD", PASSWORD)
    monkeypatch.setenv("SMTP_URL", outbox.url)
    settle(files)
    rows = [
        ["North branch: sales for March"],
        [],
        ["Invoice", "Customer", "Date", "Amount"],
        ["N-1041", "Harbour Cafe", "2026-03-02", 1250.5],
        ["N-1042", "Mill Bakery", "2026-03-09", "tbc"],
        ["N-1043", "Station Books", "2026-03-16", 310],
        ["N-1044", "Park Florist", "end of March", 89.9],
    ]
    box = Mailbox(mailbox.server, "returns@example.com")
    box.put(mail({"Sales_North_2026-03.xlsx": workbook(rows)}))
    box.client.shutdown()
    settle(files)
    [answer] = outbox.take()
    assert [row[1] for row in problems_in(attached(answer))] == ["D5", "C7"]


def test_old_mail_of_a_new_sender_or_of_another_folder_is_not_answered(files, mailbox, outbox):
    def failures(**options):
        files.flow(f"{mailbox.watch(**options)}{READ}{WRITE}.feedback(smtp={outbox.url!r})")
        return settle(files).counts["failed"]

    mailbox.client.create_folder("Old")
    mailbox.put(mail({"a.csv": csv("x")}, SOUTH))
    mailbox.put(mail({"b.csv": csv("y")}), folder="Old")
    assert (failures(senders=NORTH), failures(), outbox.take()) == (0, 1, [])
    assert failures(source=mailbox.url("Old"))
    assert outbox.take() == []
