"""Wording the mails to senders, and handing them to an SMTP server."""

import re
import smtplib
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from email import policy
from email.message import EmailMessage
from email.utils import formatdate
from typing import NamedTuple

from data_engine.errors import RefusedLoginError, UnavailableError
from data_engine.model.feedback import SmtpServer
from data_engine.model.mail import MailRevision, is_loopback

TIMEOUT = 10
"""Seconds to wait for each answer. This must fit well within the 60 that a sensor's tick may take."""
_XLSX = "vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_FOOTER = "This message was sent automatically."


class Letter(NamedTuple):
    id: str
    to: Sequence[str]
    subject: str
    text: str
    attachment: tuple[str, bytes] | None = None
    answers: MailRevision | None = None


def about_problems(
    letter_id: str,
    to: Sequence[str],
    name: str,
    outcome: str,
    workbook: tuple[str, bytes],
    answers: MailRevision | None,
) -> Letter:
    subject = answers.subject if answers and answers.subject else f"Problems in {name}"
    text = (
        f"There are problems in {name}. {outcome}\n\nThe attached workbook lists them. Please correct your "
        "own file, and send the whole of it again under the same name."
    )
    is_marked = subject.lower().startswith("re:")
    return Letter(
        letter_id, to, f"Re: {subject}" if answers and not is_marked else subject, text, workbook, answers
    )


def reminder(letter_id: str, to: Sequence[str], name: str, deadline: str) -> Letter:
    text = f"We have no usable copy yet of {name}, which was due by {deadline}. Please send it."
    return Letter(letter_id, to, f"Reminder: {name} is late", text)


@contextmanager
def connected(server: SmtpServer) -> Iterator[smtplib.SMTP]:
    """Raises `UnavailableError` if the server cannot be used, also from within the block."""
    where, we = f"The mail server {server.host}:{server.port}", server.sender.partition("@")[2]
    try:
        tls = ssl.create_default_context(cafile=server.ca_file)
        with closing(
            smtplib.SMTP_SSL(server.host, server.port, we, timeout=TIMEOUT, context=tls)
            if server.starts_with_tls
            else smtplib.SMTP(server.host, server.port, we, timeout=TIMEOUT)
        ) as smtp:
            smtp.ehlo()
            is_exposed = not (server.starts_with_tls or is_loopback(server.host))
            if smtp.has_extn("starttls") and (server.user or is_exposed):
                smtp.starttls(context=tls)
                smtp.ehlo()
            elif server.user and is_exposed:
                raise UnavailableError(f"{where} offers no TLS, so it is not sent the password.")
            if server.user:
                smtp.login(server.user, server.password)
            yield smtp
            with suppress(OSError):
                smtp.quit()
    except smtplib.SMTPAuthenticationError as error:
        raise RefusedLoginError(f"{where} refuses the credentials ({error.smtp_code}).") from None
    except (OSError, UnicodeError) as error:
        raise UnavailableError(f"{where} cannot be used: {error}.") from None


def send(
    smtp: smtplib.SMTP, sender: str, letter: Letter, before_handing_over: Callable[[], None]
) -> tuple[int, str]:
    """Gives the server's code, and its words. From 400 to 499 it says to try later, and from 500 never."""
    content = _message(sender, letter)
    smtp.rset()
    code, said = smtp.mail(sender)
    if code != 250:
        raise UnavailableError(
            f"The mail server takes no mail from {sender}: {said.decode(errors='replace')}"
        )
    answers = sorted(smtp.rcpt(one) for one in letter.to)
    code, said = next((one for one in answers if 400 <= one[0] < 500), answers[0])
    if code < 400:
        code, said = smtp.docmd("data")
    if code < 400:
        # A server drops a mail that lacks its last line, so one cut short before that can be repeated.
        smtp.send(re.sub(rb"(?m)^\.", b"..", content))
        before_handing_over()
        code, said = smtp.docmd(".")
    if code < 400:
        code, said = answers[-1]
    return code, said.decode(errors="replace")


def _message(sender: str, letter: Letter) -> bytes:
    message = EmailMessage(policy.default.clone(cte_type="7bit"))
    message["From"], message["To"], message["Date"] = sender, ", ".join(letter.to), formatdate()
    message["Subject"] = _as_header(letter.subject)
    message["Message-ID"] = f"<{letter.id}@{sender.partition('@')[2]}>"
    # These two keep out-of-office notes, and other programs like this one, from answering.
    message["Auto-Submitted"] = "auto-replied" if letter.answers else "auto-generated"
    message["X-Auto-Response-Suppress"] = "All"
    if letter.answers and letter.answers.message_id:
        message["In-Reply-To"] = message["References"] = _as_header(letter.answers.message_id)
    message.set_content(f"{letter.text}\n\n{_FOOTER}\n")
    if letter.attachment:
        name, content = letter.attachment
        message.add_attachment(content, maintype="application", subtype=_XLSX, filename=_as_header(name))
    # A long id must not be folded, or the reply would not be shown with its mail.
    return message.as_bytes(policy=policy.SMTP.clone(max_line_length=998))


def _as_header(text: str) -> str:
    """One line, with nothing that would be decoded into a line break."""
    return "".join(filter(str.isprintable, text)).replace("=?", "= ?")
