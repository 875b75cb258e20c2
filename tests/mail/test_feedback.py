"""`feedback()` on a folder: what the sender's workbook holds, and that each mail goes once."""

import io
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import date

import openpyxl
import pytest
import xlsxwriter

from data_engine.errors import FlowValidationError
from data_engine.runtime.feedback import giving, letters
from data_engine.runtime.tick import recover_and_look
from tests.support.direct import Direct
from tests.support.mail import NORTH, PASSWORD, SOUTH, Outbox, server_context, write_certificate
from tests.support.servers import cable_to

READ = ".read(columns={'n': pl.Int64})"
CONTACTS = {"branch": {"North": NORTH, "South": [SOUTH, "boss@south.example"]}}


def workbook(rows, sheet="Sales"):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"strings_to_formulas": False}) as book:
        page = book.add_worksheet(sheet)
        for number, row in enumerate(rows):
            page.write_row(number, 0, row)
    return file.getvalue()


def problems_in(book):
    return [[cell or "" for cell in row] for row in book.worksheets[0].iter_rows(min_row=6, values_only=True)]


def cells_of(book):
    return [cell for sheet in book for row in sheet.iter_rows() for cell in row if cell.value]


def attached(message):
    [part] = message.iter_attachments()
    return openpyxl.load_workbook(io.BytesIO(part.get_content()))


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def settle(site):
    """Do what the sensor does until nothing is left, with a look before the runs. Gives the last look."""
    direct = Direct(site)
    giving.give_feedback(opened := direct.open(), recover_and_look(opened))
    direct.sync()
    giving.give_feedback(opened := direct.open(), recover_and_look(opened), seconds=600)
    return recover_and_look(direct.open())


def feedback_on(site, name, content, steps=READ, code=""):
    """The workbook for one file, or `None`."""
    site.flow(f"inbox(){steps}.write_parquet().feedback(folder='../../feedback')", code)
    (site.inbox / name).write_bytes(content)
    assert not settle(site).undelivered
    found = list((site.root / "feedback").glob("*"))
    return openpyxl.load_workbook(*found) if found else None


def mailing(site, url, steps=READ, code="", pattern="{branch}_*"):
    chain = f"inbox(pattern={pattern!r}){steps}.write_parquet()"
    site.flow(f"{chain}.feedback(smtp={url!r}, contacts={CONTACTS})" if url else chain, code)
    return settle(site)


def test_the_workbook_lists_the_problems_marks_the_cells_and_goes_when_they_are_mended(files):
    rows = [["Sales for March"], [], ["Item", "N", "Day"], ["=1+1", 1, "2026-03-01"]]
    rows += [["<r>b</r>", "=HYPERLINK(A1)", "soon"], ["c", 300, "2026-03-02"]]
    book = feedback_on(files, "a.xlsx", workbook(rows), ".read(columns={'n': pl.Int8, 'day': pl.Date})")
    assert book.sheetnames == ["Problems to correct", "Sales"]
    assert [row[:4] + row[5:] for row in problems_in(book)] == [
        ["Sales", "B5", "N", "=HYPERLINK(A1)", "A number"],
        ["Sales", "C5", "Day", "soon", "A date"],
        ["Sales", "B6", "N", "300", "A whole number of the allowed size and precision"],
    ]
    own = [cell for cell in cells_of(book) if cell.parent.title == "Sales"]
    assert [cell.coordinate for cell in own if cell.fill.fill_type] == ["B5", "C5", "B6"]
    assert (book["Sales"]["A4"].value, book["Sales"]["A5"].value.strip()) == ("=1+1", "<r>b</r>")
    assert {cell.data_type for cell in cells_of(book)} == {"s"}
    # Sent back in the file's place, it is refused, since it is only a copy.
    shutil.copy(files.root / "feedback/a - problems.xlsx", files.inbox / "a.xlsx")
    assert "this is the list of problems" in settle(files).statuses["a.xlsx"].reason
    files.drop("a.xlsx", n=[1], day=[date(2026, 3, 1)])
    assert settle(files).counts == {"done": 1}
    assert not list((files.root / "feedback").iterdir())


def test_rejects_of_a_text_file_and_of_expect_are_listed(files):
    steps = ".read(columns={'n': pl.Int64}, max_rejects=5).expect(not_null='id', max_rejects=5)"
    book = feedback_on(files, "a.csv", b"id;n\na;1\nb;x\n;3\n", steps)
    assert problems_in(book) == [
        ["", "B3", "n", "x", "The value is not a number", "A number"],
        ["", "A4", "id", "", '"id" is empty', "A value"],
    ]
    assert book.worksheets[0]["A2"].value.startswith("The rows with problems were left out.")


def test_a_problem_of_the_whole_file_is_told_in_plain_words(files):
    book = feedback_on(files, "a.csv", "n,town\n1,Zürich\n".encode("cp1252"))
    assert problems_in(book) == [
        ["", "", "", "", "The file is not UTF-8 text", "A file that is saved as UTF-8"]
    ]


LOOKUP = """
def joined(context):
    return context.current.with_columns(price=pl.lit("SECRET"), n=pl.lit("SECRET"))

def bad_lookup(context):
    (path := PROJECT / "prices.csv").write_text("n\\nSECRET\\n")
    helpers.read_file(path, columns={"n": pl.Int64})
"""


@pytest.mark.parametrize(
    "steps",
    [
        ".step(lambda context: 1 / 0)",
        ".step(bad_lookup)",
        ".step(joined).expect(unique='price')",
        ".step(joined).expect(columns=['total'])",
        ".expect(columns={'n': pl.String})",
    ],
)
def test_a_failure_that_is_ours_is_not_the_senders_to_mend(files, steps):
    assert feedback_on(files, "a.csv", b"n\n1\n2\n", READ + steps, LOOKUP) is None
    assert Direct(files).states() == {"a.csv": "failed"}


@pytest.mark.slow
def test_a_file_that_is_named_as_a_bad_lookup_is_not_told_its_problems(files):
    assert feedback_on(files, "prices.csv", b"n\n1\n", f"{READ}.step(bad_lookup)", LOOKUP) is None


def test_a_value_is_quoted_only_if_the_file_itself_has_it(files):
    book = feedback_on(files, "a.csv", b"n\n1\n2\n", f"{READ}.step(joined).expect(unique='n')", LOOKUP)
    assert [row[4] for row in problems_in(book)] == ['Another row has the same "n"'] * 2
    assert not [cell for cell in cells_of(book) if "SECRET" in cell.value]


def test_a_locked_files_values_are_not_given_back(files):
    from msoffcrypto.format.ooxml import OOXMLFile

    rows = [["name", "n"], *([f"SECRET {number}", number] for number in range(50)), ["SECRET", "SECRET"]]
    OOXMLFile(io.BytesIO(workbook(rows))).encrypt("open sesame", locked := io.BytesIO())
    book = feedback_on(
        files, "a.xlsx", locked.getvalue(), ".read(columns={'n': pl.Int64}, password='open sesame')"
    )
    assert problems_in(book) == [["Sales", "Row 52", "n", "", "The value is not a number", "A number"]]
    assert not [cell for cell in cells_of(book) if "SECRET" in cell.value]
    assert feedback_on(files, "a.xlsx", locked.getvalue(), ".read(password='${NOT_SET}')") is None


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("inbox(senders='*@north.example')", "senders is for a mailbox"),
        ("inbox(source='imaps://a:hunter22@127.0.0.1')", "a mailbox needs senders"),
        ("inbox(source='imaps://a:hunter22@127.0.0.1', senders='*@a.example')", "needs latest_by"),
        ("inbox(source='imaps://a:hunter22@127.0.0.1', senders='Ann <a@a.example>')", "bare addresses"),
        (
            "inbox(source='imaps://a@127.0.0.1', senders='*@a.example', latest_by='name')",
            "one way to sign in",
        ),
        ("inbox().feedback(smtp='smtp://127.0.0.1?from=a@a.example')", "needs addresses"),
        ("inbox().feedback(smtp='smtp://a:hunter22@127.0.0.1')", r"\?from=address"),
        ("inbox().feedback(folder='../../inbox')", "must not be the source"),
        ("inbox().feedback(contacts={'branch': {'North': 'a@a.example'}})", "not a field of the pattern"),
    ],
)
def test_a_mistake_in_the_flow_is_named(files, chain, message):
    files.flow(f"{chain}.read()")
    with pytest.raises(FlowValidationError, match=message) as error:
        Direct(files).open()
    assert "hunter22" not in str(error.value)


@pytest.mark.server
def test_each_bad_version_is_mailed_once_and_the_backlog_never(files, outbox):
    files.drop("North_old.csv", "x")
    files.drop("North_good.csv", n=[1], m=["x"])
    mailing(files, None)
    files.drop("North_unread.csv", "y")
    assert mailing(files, outbox.url).counts == {"failed": 2, "done": 1}
    assert outbox.take() == []
    ledger = next(files.root.rglob("ledger.sqlite"))
    copy_database(ledger, backup := files.root / "backup.sqlite")
    files.drop("South_1.csv", "n/a")
    settle(files)
    copy_database(backup, ledger)
    settle(files)
    [message] = outbox.take()
    assert (message.recipients, message["Subject"]) == (
        ["boss@south.example", SOUTH],
        "Problems in South_1.csv",
    )
    assert problems_in(attached(message))[0][3] == "n/a"
    (files.inbox / "South_1.csv").rename(files.inbox / "South_2.csv")
    stricter = ".read(columns={'n': pl.Int64, 'm': pl.Int64})"
    assert mailing(files, outbox.url, stricter).counts == {"failed": 4}
    files.load().preview(file="North_good.csv", synthetic=True)
    shutil.rmtree(ledger.parent)
    assert settle(files).counts == {"failed": 4}
    mailing(files, None, stricter)
    files.drop("North_meanwhile.csv", "z")
    mailing(files, outbox.url, stricter)
    assert outbox.take() == []
    files.drop("South_2.csv", "still wrong")
    settle(files)
    assert len(outbox.take()) == 1


@pytest.mark.server
def test_a_mail_server_that_is_down_or_refuses_stops_no_load(files, monkeypatch):
    monkeypatch.setattr(giving, "RETRY_AFTER", 0)
    mailing(files, (outbox := Outbox()).url)
    files.drop("North_1.csv", "x")
    files.drop("South_1.csv", 1)
    look = settle(files)
    assert look.counts == {"failed": 1, "done": 1}
    assert "cannot be used" in look.undelivered[0]
    with outbox:
        outbox.on_mail = lambda message: "451 Try later"
        assert "was put off: Try later" in settle(files).undelivered[0]
        outbox.on_mail = lambda message: None
        assert (settle(files).undelivered, len(outbox.take())) == ((), 1)
        outbox.on_mail = lambda message: "554 Never"
        files.drop("North_2.csv", "y")
        settle(files)
        outbox.on_mail = lambda message: None
        assert "was refused, and is not sent again" in settle(files).undelivered[0]
        assert outbox.take() == []


@pytest.mark.server
def test_the_password_goes_only_over_checked_tls(files, monkeypatch):
    from aiosmtpd.smtp import AuthResult

    def check(server, session, envelope, mechanism, login):
        logins.append(login.password.decode())
        return AuthResult(success=logins[-1] == PASSWORD, handled=False)

    def trouble(outbox, password=PASSWORD, more=""):
        url = outbox.url.replace("//", f"//me:{password}@") + more
        return " ".join(mailing(files, url).undelivered)

    monkeypatch.setattr(letters, "is_loopback", lambda host: False)
    monkeypatch.setattr(giving, "RETRY_AFTER", 0)
    logins, certificate = [], write_certificate(files.root / "cert.pem")
    with Outbox(authenticator=check, auth_require_tls=False) as plain:
        trouble(plain)
        files.drop("North_1.csv", "x")
        assert "offers no TLS" in trouble(plain)
    with Outbox(authenticator=check, tls_context=server_context(certificate)) as safe:
        assert "CERTIFICATE_VERIFY_FAILED" in trouble(safe)
        assert logins == []
        assert trouble(safe, more=f"&ca_file={certificate}") == ""
        assert [one.had_tls for one in safe.take()] == [True]
        files.drop("North_2.csv", "y")
        assert "refuses the credentials" in trouble(safe, "a-wrong-one", f"&ca_file={certificate}")
        del logins[:]
        settle(files)
        assert logins == []


@pytest.mark.server
def test_a_file_that_becomes_late_gets_one_reminder(files, outbox, monkeypatch):
    today, real = date.today(), time.time
    steps = f".expect_files(every='day', within='1h', each={{'branch': ['North', 'South']}}){READ}"
    files.drop(f"North_{date.fromordinal(today.toordinal() - 5)}.csv", 1)
    files.drop(f"North_{today}.csv", 2)
    assert mailing(files, outbox.url, steps, pattern="{branch}_{day:%Y-%m-%d}.csv").late
    assert outbox.take() == []
    monkeypatch.setattr(time, "time", lambda: real() + time.mktime(today.timetuple()) + 30 * 3600 - start)
    start = real()
    settle(files)
    settle(files)
    # In a day's first hour, yesterday's files were not late yet either.
    found = [
        one for one in outbox.take() if str(date.fromordinal(today.toordinal() - 1)) not in one["Subject"]
    ]
    assert [(one["Subject"], SOUTH in one.recipients) for one in found] == [
        (f"Reminder: South_{today}.csv is late", True)
    ]


KEYED = ".write_table('db.duckdb', 't', key=('branch', 'id'))"


def keyed_feedback(site, content, steps=""):
    site.flow(f"inbox(pattern='{{branch}}.csv').read(){steps}{KEYED}.feedback(folder='../../feedback')")
    (site.inbox / "North.csv").write_bytes(content)
    assert settle(site).counts == {"failed": 1}
    return [problems_in(openpyxl.load_workbook(one)) for one in site.root.glob("feedback/*")]


@pytest.mark.slow
@pytest.mark.parametrize("steps", ["", ".step(lambda context: context.current.filter(pl.col('n') > 0))"])
def test_a_repeated_or_empty_key_is_told(files, steps):
    [problems] = keyed_feedback(files, b"ID,n,town\nx,0,p\nx,0,p\na,9,p\nb,5,p\na,2,p\n,1,q\n", steps)
    assert [row[1:5] for row in problems][-3:] == [
        ["A4", "ID", "a", 'Another row has the same "ID"'],
        ["A6", "ID", "a", 'Another row has the same "ID"'],
        ["A7", "ID", "", '"ID" is empty'],
    ]
    assert len(problems) == (3 if steps else 5)


@pytest.mark.slow
def test_a_key_that_a_step_repeats_is_ours(files):
    assert keyed_feedback(files, b"id\na\nb\n", ".step(lambda c: pl.concat([c.current] * 2))") == []


@pytest.mark.slow
def test_text_among_what_other_files_hold_as_numbers_is_told_without_naming_them(files):
    def books(steps):
        files.flow(f"inbox().read(){steps}.write_table('db.duckdb', 't').feedback(folder='../../feedback')")
        assert settle(files).counts == {"done": 1, "failed": 1}
        return [openpyxl.load_workbook(one) for one in files.root.glob("feedback/*")]

    (files.inbox / "SECRET.csv").write_bytes(b"id,Amount\nz,7\n")
    (files.inbox / "a.csv").write_bytes(b"id,Amount\na,1\nb,tbc\nc,3\n")
    [book] = books("")
    assert problems_in(book) == [["", "B3", "Amount", "tbc", "The value is not a number", "A number"]]
    assert not [cell for cell in cells_of(book) if "SECRET" in cell.value]
    (files.inbox / "SECRET.csv").write_bytes(b"id,day\nz,2026-03-01\n")
    (files.inbox / "a.csv").write_bytes(b"id,day\na,2026-03-02\nb,soon\n")
    assert [row[1:4] for row in problems_in(*books(""))] == [["B3", "day", "soon"]]
    ours = "c.current.select(n=pl.lit('x' if c.current.height > 1 else 1))"
    assert books(f".step(lambda c: {ours})") == []


@pytest.mark.server
def test_files_that_an_edit_lets_in_or_makes_fail_while_held_get_no_mail(files, outbox):
    files.drop("North_1.csv", n=[1], m=["x"])
    shutil.copy(files.inbox / "North_1.csv", files.inbox / "North_1 - Copy.csv")
    files.drop("South-1.csv", "x")
    mailing(files, outbox.url)
    files.drop("North_2.csv", n=[2], m=["x"])
    shutil.copy(files.inbox / "North_2.csv", files.inbox / "North_2 - Copy.csv")
    assert settle(files).counts == {"done": 2, "held": 2}
    stricter = ".read(columns={'n': pl.Int64, 'm': pl.Int64})"
    assert mailing(files, outbox.url, stricter).counts == {"failed": 4}
    assert outbox.take() == []
    assert mailing(files, outbox.url, stricter, pattern="{branch}-1.csv").counts["failed"] == 1
    assert outbox.take() == []
    files.drop("South-1.csv", "y")
    settle(files)
    assert len(outbox.take()) == 1


@pytest.mark.server
def test_a_mail_that_is_cut_short_before_its_end_is_sent_again(files, outbox, monkeypatch):
    monkeypatch.setattr(giving, "RETRY_AFTER", 0)
    with cable_to(outbox.port) as cable:
        mailing(files, outbox.url.replace(str(outbox.port), str(cable.port)))
        files.drop("North_1.csv", "x")
        outbox.on_recipient = lambda: setattr(cable, "cut_after", len("250 OK\r\n"))
        assert "cannot be used" in settle(files).undelivered[0]
        assert cable.sent.lower().endswith(b"data\r\n")
        outbox.on_recipient = lambda: None
        cable.mend()
        assert (settle(files).undelivered, len(outbox.take())) == ((), 1)


@pytest.mark.server
def test_smtps_signs_in_over_checked_tls(files, monkeypatch):
    from aiosmtpd.smtp import AuthResult

    def check(server, session, envelope, mechanism, login):
        logins.append(login.password.decode())
        return AuthResult(success=True)

    monkeypatch.setattr(giving, "RETRY_AFTER", 0)
    logins, certificate = [], write_certificate(files.root / "cert.pem")
    with Outbox(authenticator=check, auth_require_tls=False, ssl_context=server_context(certificate)) as safe:
        mailing(files, url := safe.url.replace("smtp://", f"smtps://me:{PASSWORD}@"))
        files.drop("North_1.csv", "x")
        assert ("CERTIFICATE_VERIFY_FAILED" in settle(files).undelivered[0], logins) == (True, [])
        assert mailing(files, f"{url}&ca_file={certificate}").undelivered == ()
        assert (len(safe.take()), logins) == (1, [PASSWORD])
