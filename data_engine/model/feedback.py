"""The arguments of `feedback`: where the senders' workbooks go, and who answers for which files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from data_engine.errors import FlowValidationError
from data_engine.model import arguments
from data_engine.model.address import expand_place, is_url
from data_engine.model.arguments import require
from data_engine.model.mail import ADDRESS, address_patterns, is_among
from data_engine.model.pattern import FieldValue, comparable
from data_engine.redaction import remember_secrets

_SMTP_FORM = (
    "smtp must start with smtp:// or smtps:// and go on: user:password@host:port?from=address."
    " Write /, ? and # in a password as %2F, %3F and %23."
)


@dataclass(frozen=True)
class SmtpServer:
    host: str
    port: int
    starts_with_tls: bool
    user: str
    password: str = field(repr=False)
    sender: str
    ca_file: str | None

    @classmethod
    def parse(cls, written: str) -> Self:
        require(is_url(url := expand_place(written)), _SMTP_FORM)
        try:
            parts = urlsplit(url)
            port = parts.port or (465 if parts.scheme == "smtps" else 587)
        except ValueError:
            raise FlowValidationError(_SMTP_FORM) from None
        settings = {
            name: unquote(value) for name, _, value in (one.partition("=") for one in parts.query.split("&"))
        }
        sender, ca_file = settings.pop("from", ""), settings.pop("ca_file", None)
        is_whole = parts.scheme in ("smtp", "smtps") and parts.hostname and ADDRESS.fullmatch(sender)
        require(is_whole and not settings, _SMTP_FORM)
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        remember_secrets(password, "password")
        return cls(parts.hostname or "", port, parts.scheme == "smtps", user, password, sender, ca_file)


@dataclass(frozen=True)
class Feedback:
    folder: str | None = field(repr=False)
    smtp: str | None = field(repr=False)
    contacts: Mapping[str, Mapping[str, tuple[str, ...]]]
    """The addresses, by field and then by its `comparable` value."""

    @classmethod
    def of(cls, folder: object, smtp: object, contacts: Mapping[str, Any] | None) -> Self:
        require(folder or smtp or contacts, "feedback() needs folder, smtp or contacts.")
        form = 'contacts must look like {"branch": {"North": "sales@north.example"}}.'
        require(isinstance(contacts, Mapping | None), form)
        checked = {}
        for name, values in (contacts or {}).items():
            require(isinstance(values, Mapping) and values, form)
            checked[name] = {comparable(one): address_patterns(to, "contacts") for one, to in values.items()}
        place = None if folder is None else arguments.path_text(folder, "folder")
        return cls(place, arguments.optional_text(smtp, "smtp"), checked)

    def addresses_for(self, fields: Mapping[str, FieldValue]) -> list[str]:
        """The contacts of a file with these fields. One with a `*` may deliver, but cannot be written to."""
        listed = (values.get(comparable(fields.get(name, "")), ()) for name, values in self.contacts.items())
        return sorted({one for addresses in listed for one in addresses if "*" not in one})

    def why_not_from(self, sender: str, fields: Mapping[str, FieldValue]) -> str | None:
        """Why this sender may not deliver a file with these fields, or `None` if they may."""
        for name, values in self.contacts.items():
            own = [value for value, addresses in values.items() if is_among(sender, addresses)]
            value = comparable(fields.get(name, ""))
            if value not in own and (own or value in values):
                return f'{sender} sent it, who is not a contact for the {name} "{fields.get(name, "")}"'
        return None
