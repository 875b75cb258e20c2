"""A mailbox's address, what its files are called, and what is known of the mail that each came in."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from data_engine.errors import FlowValidationError
from data_engine.model import arguments
from data_engine.model.address import Address
from data_engine.model.arguments import require
from data_engine.model.pattern import FieldValue
from data_engine.storage.names import short_hash

MAIL_FIELDS = ("sender", "subject", "received", "name")
ADDRESS = re.compile(r"\w[\w.%+'=&#-]{0,99}@[\w.-]{0,120}\w", re.ASCII)
"""The addresses that can send or be sent mail. Each is also safe as the name of a folder."""

_TIME = "%Y-%m-%dT%H%M%SZ"
_KEY = re.compile(r"([^/]+)/(\d{4}-\d\d-\d\dT\d{6}Z)-[0-9a-f]{6}([0-9a-f]{8})/([^/]+)")
_REPLY_MARKS = re.compile(r"^(\s*(re|fwd?|aw|wg|sv|tr)\s*:)+", re.I)
_LOGINS = (
    {"password"},
    {"tenant_id", "client_id", "client_secret"},
    {"client_id", "client_secret", "refresh_token"},
)
_SETTINGS = {"ca_file", "authority", "token_endpoint"}


@dataclass(frozen=True)
class MailServer:
    """Where a mailbox is, and how to sign in to it."""

    name: str
    host: str
    port: int
    starts_with_tls: bool
    user: str
    folder: str
    options: Mapping[str, Any] = field(repr=False, hash=False)

    @classmethod
    def at(cls, address: Address) -> Self:
        form = f"{address} must look like imaps://user:password@host/folder. Write an @ in the user as %40."
        try:
            parts = urlsplit(address.url)
            port = parts.port or (993 if parts.scheme == "imaps" else 143)
        except ValueError:
            raise FlowValidationError(form) from None
        require(parts.hostname and parts.username and not (parts.query or parts.fragment), form)
        options = {**({"password": unquote(parts.password)} if parts.password else {}), **address.options}
        require(
            options.keys() - _SETTINGS in _LOGINS,
            f"{address} needs one way to sign in. Give a password in its URL, or give storage_options "
            "exactly one of these: password; tenant_id, client_id and client_secret; or client_id, "
            "client_secret and refresh_token.",
        )
        for name in options.keys() & {"authority", "token_endpoint"}:
            require(str(options[name]).startswith("https://"), f"{name} must start with https://.")
        user, folder = unquote(parts.username or ""), unquote(parts.path.strip("/")) or "INBOX"
        return cls(str(address), parts.hostname or "", port, parts.scheme == "imaps", user, folder, options)


class MailRevision(NamedTuple):
    """The revision of an attachment. The ledger keeps it, so all this is known after the mail is deleted."""

    digest: str
    subject: str
    message_id: str
    is_automatic: bool
    """A program sent the mail, so nobody would read an answer."""

    def __str__(self) -> str:
        return json.dumps(self)

    @classmethod
    def parse(cls, revision: str) -> Self:
        """A file that could not be read has a revision of the ledger's own, which says nothing."""
        return cls(*json.loads(revision)) if revision.startswith("[") else cls("", "", "", True)


def is_loopback(host: str) -> bool:
    """Only this machine may be sent a password without TLS."""
    return host in ("localhost", "127.0.0.1", "::1")


def folder_of_mail(sender: str, received: datetime, message_id: str, subject: str) -> str:
    """The start of the keys of one mail's files. Part of the hash is the subject's, for `latest_by`."""
    topic = " ".join(_REPLY_MARKS.sub("", subject).casefold().split())
    return f"{sender}/{received.astimezone(UTC):{_TIME}}-{short_hash(message_id)[:6]}{short_hash(topic)[:8]}"


def fields_in_key(key: str) -> dict[str, FieldValue]:
    """The `MAIL_FIELDS` of a key. `subject` is a hash, which is enough to compare."""
    if not (found := _KEY.fullmatch(key)):  # A test gives a mailbox's flow plain files.
        sender, _, name = key.rpartition("/")
        return {"sender": sender, "subject": "", "received": datetime.fromtimestamp(0, UTC), "name": name}
    sender, time, subject, name = found.groups()
    return {"sender": sender, "subject": subject, "received": datetime.fromisoformat(time), "name": name}


def sender_of(key: str) -> str:
    return key.partition("/")[0]


def is_among(sender: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(sender, pattern) for pattern in patterns)


def address_patterns(value: object, name: str) -> tuple[str, ...]:
    """Check an argument that gives addresses, in which `*` stands for any text."""
    patterns = tuple(one.lower() for one in arguments.texts(value, name))
    require(patterns, f"{name} must give at least one address.")
    for one in patterns:
        require(
            ADDRESS.fullmatch(one.replace("*", "x")),
            f'{name} takes bare addresses, such as "sales@north.example" or "*@north.example", not {one!r}.',
        )
    return patterns
