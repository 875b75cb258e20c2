"""The address of a source, mirror or destination: a local path, or a URL that may hold secrets."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from data_engine.errors import FlowValidationError
from data_engine.redaction import public_url, remember_secrets, split_url, with_public_urls
from data_engine.storage.names import located, portable

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_URL = re.compile(r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+://")
_CHAINED = re.compile(r"::[A-Za-z]\w+://")
_LOGIN = re.compile(r"\w\w://|(?:^|[\s;])(?:password|pwd|dbname|accountkey)\s*=", re.I)
_USER_PART = re.compile(r"[\w+.-]+://((?:\$\{[^}]*\}|[^/?])*)@")

_SCHEME_ALIASES = {
    "postgresql": "postgres",
    "s3a": "s3",
    "gcs": "gs",
    "abfs": "az",
    "abfss": "az",
    "ssh": "sftp",
    "msgd": "sharepoint",
}
_DEFAULT_PORTS = {"postgres": 5432, "sftp": 22, "smb": 445}


@dataclass(frozen=True)
class Address:
    """Exactly one of `path` and `url` is set. `str()` gives it with no secret, for messages."""

    path: Path | None = None
    url: str = field(default="", repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.url:
            _check_url(self.url)
            remember_secrets([self.url, self.options])

    @classmethod
    def resolve(cls, written: str, base: Path, options: Mapping[str, Any] | None = None) -> Self:
        """The address that a flow's author wrote, with `~`, `${NAME}` and `${NAME:-default}` filled in."""
        text = expand_place(written)
        if is_url(text):
            return cls(
                url=text if text.endswith("://") else text.rstrip("/"), options=_expand_all(options or {})
            )
        return cls((base / Path(text).expanduser()).resolve())

    @classmethod
    def from_stored(cls, stored: str, home: Path) -> Self:
        return cls(url=stored) if is_url(stored) else cls(located(stored, home))

    def stored(self, home: Path) -> str:
        """The form kept in the ledger: it holds no secret, and survives a move of the project."""
        return portable(self.path, home) if self.path else str(self)

    @property
    def name(self) -> str:
        return self.path.name if self.path else str(self).rpartition("/")[2]

    @property
    def is_mailbox(self) -> bool:
        return scheme_of(self.url) in ("imap", "imaps")

    @property
    def parent(self) -> "Address":
        if self.path:
            return Address(self.path.parent)
        place, mark, query = self.url.partition("?")
        if "/" not in place.partition("://")[2]:  # As with a path, the top is its own parent.
            return self
        return Address(url=place.rpartition("/")[0] + mark + query, options=self.options)

    def joined(self, name: str) -> str:
        """A file under this folder, for messages."""
        return str(self.path / name) if self.path else f"{self}/{name}"

    def __str__(self) -> str:
        return str(self.path) if self.path else without_secrets(self.url)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def scheme_of(url: str) -> str:
    """One name for all the spellings of a URL's scheme. What follows a plus sign is a SQLAlchemy driver."""
    scheme = url.partition("://")[0].partition("+")[0].lower()
    return _SCHEME_ALIASES.get(scheme, scheme)


@lru_cache(maxsize=1024)
def canonical(stored: str) -> str:
    """One text for all the stored addresses that lead to one place, whoever signs in there."""
    if not is_url(stored):
        return stored
    scheme, parts = scheme_of(stored), split_url(stored)
    server, _, path = parts["place"].partition("/")
    server = server.lower().removesuffix(f":{_DEFAULT_PORTS.get(scheme, '')}")
    if scheme == "az":  # What stands before the @ is the container.
        server = f"{parts['user']}@{server}"
    elif scheme == "postgres":  # With no database named, Postgres opens the one that has the user's name.
        path = unquote(path or parts["user"])
    return f"{scheme}://{server}/{path}"


def without_secrets(text: str) -> str:
    """A URL without its password and its query, which may hold a token. A path is unchanged."""
    if "://" in text:  # A variable's default may be a secret, or a whole URL.
        text = _VARIABLE.sub(r"${\1}", text)
    if not is_url(text) or _CHAINED.search(text):
        return with_public_urls(text)
    place = public_url(text)
    return place if place.endswith("://") else place.rstrip("/")


def expand(written: str) -> str:
    """Fill in environment variables. One in a URL's user or password is escaped, so it may hold any sign."""
    user_part = _USER_PART.match(written)

    def value(match: re.Match[str]) -> str:
        if not (found := os.environ.get(match[1]) or match[2]):
            raise FlowValidationError(f"The flow needs the environment variable {match[1]}. Set it.")
        # One variable may hold the whole user:password, and that colon must stay.
        is_whole = bool(user_part and user_part[1] == match[0])
        is_inside = user_part and user_part.start(1) <= match.start() < user_part.end(1)
        return quote(found, safe=":" if is_whole else "") if is_inside else found

    return _VARIABLE.sub(value, written)


def expand_place(written: str) -> str:
    """Fill in a path's or a URL's variables. A URL is stripped, as secrets often end in a line break."""
    text = expand(written)
    if is_url(text.strip()):
        return text.strip()
    refuse_login(text, [match[1] for match in _VARIABLE.finditer(written)])
    return text


def refuse_login(path: str, variables: Sequence[str] = ()) -> None:
    """Refuse a connection string given as a path. Rows would go to a local file named after its password."""
    if _LOGIN.search(path):
        remember_secrets(re.sub(r"\s+", ";", path))
        what = f"The location in {' and '.join(variables)}" if variables else "A location in the flow"
        raise FlowValidationError(
            f"{what} looks like a connection string, and is neither a path nor a URL. Give a URL with no "
            "quotes around it, such as postgresql://user@host/database or s3://bucket/folder."
        )


def _check_url(url: str) -> None:
    if _CHAINED.search(url):
        raise FlowValidationError(
            f"{without_secrets(url)} is a chain of URLs, which can serve old copies of files and skips the "
            "check of a server's identity. Give the last URL alone, and unpack archives in a step."
        )
    if re.search(r"[/?#]", split_url(url)["password"]):
        raise FlowValidationError(
            f"It is not clear where the password ends in the URL of {without_secrets(url)}. Write /, ? and # "
            "in it as %2F, %3F and %23, or give it apart from the URL, as in storage_options. If the @ is in "
            "a folder's name, put the user in the URL, as in sftp://me@host:22/in@box."
        )


def _expand_all(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _expand_all(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_expand_all, value))
    return expand(value) if isinstance(value, str) else value
