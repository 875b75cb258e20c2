"""What is remembered of one mail, so that it is downloaded only once to be listed."""

import re
from datetime import datetime
from email.message import Message
from email.parser import BytesHeaderParser
from email.utils import getaddresses
from hashlib import sha256
from typing import NamedTuple

from data_engine.errors import DataError
from data_engine.model.mail import ADDRESS, MailRevision, folder_of_mail
from data_engine.reading.formats.mails import attachments, check_size, decoded, raw_headers

_QUOTED_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|\((?:\\.|[^()\\])*\)')
_LONGEST_VERDICT = 4000


class Summary(NamedTuple):
    folder: str
    """The start of its files' keys."""
    received: float
    files: dict[str, tuple[str, int]]
    """By name, each attachment's revision and size."""
    distrust: str
    """Why the mail is ignored, whoever it says it is from."""
    problem: str
    """Why its attachments cannot be had."""


def summarize(data: bytes, size: int, received: datetime) -> Summary:
    """`data` is the whole mail, or only its headers if it is too large."""
    headers = BytesHeaderParser().parsebytes(data)
    sender, subject = _sender(headers), decoded(_first(headers, "subject"))[:500]
    message_id = (
        found[0] if (found := re.search(r"<[!-;=?-~]{1,500}>", _first(headers, "message-id"))) else ""
    )
    try:
        check_size(size)
        contents, problem = attachments(data), ""
    except DataError as error:
        contents, problem = {}, str(error)
    about = subject, message_id, _is_automatic(headers)
    files = {
        name: (str(MailRevision(digest_of(content), *about)), len(content))
        for name, content in contents.items()
    }
    folder = folder_of_mail(sender or "unknown", received, message_id or repr(files), subject)
    return Summary(folder, received.timestamp(), files, _distrust(headers, sender), problem)


def digest_of(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]


def _first(headers: Message, name: str) -> str:
    return next(iter(raw_headers(headers, name)), "")


def _sender(headers: Message) -> str | None:
    """The one address in `From`. The name that is shown beside it is never looked at."""
    values = raw_headers(headers, "from")
    # The parser recurses for each bracket, so a header of no sensible length is not given to it.
    found = getaddresses(values) if len(values) == 1 and len(values[0]) < 400 else []
    return found[0][1].lower() if len(found) == 1 and ADDRESS.fullmatch(found[0][1]) else None


def _distrust(headers: Message, sender: str | None) -> str:
    if sender is None:
        return "its mail does not name exactly one sender"
    is_reply = (
        _first(headers, "auto-submitted").lower().startswith("auto-replied") or "x-autoreply" in headers
    )
    if is_reply or headers.get_content_type() == "multipart/report":
        return "its mail is an automatic reply"
    results = raw_headers(headers, "authentication-results")
    # A sender can lengthen a verdict with signatures, so reading only its start could miss a failure.
    if any(len(one) > _LONGEST_VERDICT for one in results):
        return "its mail's Authentication-Results are too long to check"
    failed = _failed_check(results, sender.partition("@")[2])
    return f"the receiving server marks its mail as forged ({failed})" if failed else ""


def _is_automatic(headers: Message) -> bool:
    return (
        _first(headers, "auto-submitted").lower() not in ("", "no")
        or _first(headers, "precedence").lower() in ("bulk", "junk", "list", "auto_reply")
        or _first(headers, "return-path") == "<>"
        or "list-id" in headers
    )


def _failed_check(results: list[str], domain: str) -> str | None:
    """The check by which the receiving server found the sender to be forged, if it did.

    A server puts its headers above those that came with the mail, so the first is its own. It may add more
    under the same name, but so may a forger. Those can therefore fail a mail, and never vouch for it.
    """
    if not results:
        return None
    first, *others = ([part.strip() for part in _plain(one).split(";")] for one in results)
    aligned = rf"dkim=pass\b.* header\.[di]=(\S*@)?{re.escape(domain)}( |$)"
    if any(re.match(rf"dmarc=pass\b|{aligned}", part) for part in first):
        parts = [part for part in first if part.startswith("dmarc=")]
    else:
        parts = [part for header in (first, *others) if header[0] == first[0] for part in header]
    failures = (re.match(r"(dmarc|compauth|spf|dkim)=(soft)?fail\b", part) for part in parts)
    return next((found[0] for found in failures if found), None)


def _plain(header: str) -> str:
    """The header less its comments and quoted texts, which may repeat what the sender wrote."""
    return re.sub(r" ?= ?", "=", _QUOTED_OR_COMMENT.sub(" ", header.lower()))
