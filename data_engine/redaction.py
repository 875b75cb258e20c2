"""Keeping secrets out of text.

There are two rules. The password and query of any URL in a text are left out. And since libraries quote
secrets in forms that no rule foresees, each secret that a flow gives in a URL or an option is remembered,
and is then hidden wherever it appears.
"""

import re
import threading
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import Any
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "***"
_SHORTEST = 4
"""A shorter secret is not remembered. Hiding it everywhere would garble messages, and so give it away."""

_SECRET_NAME = re.compile(
    r"secret|pass|pwd|token|key|credential|connection_string|auth|cookie|sas|^sig", re.I
)
_PUBLIC_NAME = re.compile(
    r"(file|filename|endpoint|uri|policy|timeout|protocol)$|^oauth2_client_params$", re.I
)
_SETTING = re.compile(r"(?:^|[?&;])\s*([\w.-]+)=([^&;]*)")
_URL_IN_TEXT = re.compile(r"(?<![A-Za-z0-9+.])[A-Za-z][A-Za-z0-9+.]*://(?:(?!::\w+://)[^\s\"'<>])+")
_URL_PARTS = re.compile(
    r"(?P<scheme>[^:]+)://"
    # A password may hold any character. Digits before a / or a ? are taken for a port here.
    r"(?:(?P<user>[^:/?]*)(?::(?!\d+(?:[/?]|$))(?P<password>.*))?@)?"
    r"(?P<place>[^?]*)(?:\?(?P<query>.*))?",
    re.S,
)
# In me:123/abc@host, what looks like a host and a port is a user and a password. An @ that is in the value
# of a query's setting, as in host:8080/in?mail=me@example.org, does not count.
_URL_WITH_PASSWORD_LIKE_A_PORT = re.compile(
    r"(?P<scheme>[^:]+)://(?P<user>[^:/?]*):(?P<password>(?=\d+[/?])(?:(?!\?[^@]*=).)*)@"
    r"(?P<place>[^?]*)(?:\?(?P<query>.*))?",
    re.S,
)
_CODE_WITH_A_SECRET = re.compile(r"storage_options|://[^/\s]*:.*@")
"""Matches source code that may spell out a secret which was never remembered, as when the call failed."""
# Outside these schemes, as in https://token@host, what stands before the @ may itself be the secret.
_HAS_USER_NAMES = re.compile(r"sftp|ssh|smb|ftp|imaps?|abfss?|az|postgres.*", re.I)

_known: frozenset[str] = frozenset()
_adding = threading.Lock()


def split_url(url: str) -> dict[str, str]:
    """The `scheme`, `user`, `password`, `place` and `query`, as written. A missing part is empty."""
    found = _URL_WITH_PASSWORD_LIKE_A_PORT.fullmatch(url)
    # In me@host:22/in@box the user has been named already, and the second @ is in a folder's name.
    if not found or ("@" in found["user"] and not url.lower().startswith("postgres")):
        found = _URL_PARTS.fullmatch(url)
    assert found
    return found.groupdict("")


def public_url(url: str) -> str:
    """A URL less its password, its query, and a user name that may be a token."""
    parts = split_url(url)
    user = f"{parts['user']}@" if parts["user"] and _HAS_USER_NAMES.fullmatch(parts["scheme"]) else ""
    return f"{parts['scheme']}://{user}{parts['place']}"


def remember_secrets(value: Any, name: str = "") -> None:
    """Note the secrets in a URL or in options, so that `redact` finds them in any text."""
    is_secret = bool(_SECRET_NAME.search(name) and not _PUBLIC_NAME.search(name))
    if isinstance(value, Mapping):
        for inner, item in value.items():
            remember_secrets(item, str(inner))
    elif isinstance(value, list | tuple):
        for item in value:
            remember_secrets(item, name)
    elif isinstance(value, bytes):
        remember_secrets(value.decode(errors="replace"), name)
    elif isinstance(value, str):
        if is_secret:
            _remember(value)
            _remember(re.sub(r"^(Bearer|Basic) ", "", value))
        if _URL_IN_TEXT.match(value):
            parts = split_url(value)
            _remember(parts["password"])
            if not (parts["password"] or _HAS_USER_NAMES.fullmatch(parts["scheme"])):
                _remember(parts["user"])
        for setting, text in _SETTING.findall(value):
            remember_secrets(text, setting)


def redact(text: str) -> str:
    """The text with every remembered secret hidden, and with every URL in its public form."""
    for secret in sorted((secret for secret in _known if secret in text), key=len, reverse=True):
        # A password such as "postgres" must not eat into the longer words around it.
        edges = (r"(?<![^\W_])", r"(?![^\W_])") if len(secret) < 12 else ("", "")
        text = re.sub(re.escape(secret).join(edges), HIDDEN, text)
    return with_public_urls(text)


def with_public_urls(text: str) -> str:
    return _URL_IN_TEXT.sub(lambda url: public_url(url[0]), text)


def redact_error(error: BaseException) -> BaseException:
    """The error, made safe to print with its whole traceback.

    Each error in the chain that shows a secret is replaced by a stand-in with the same name. That includes a
    context that `from None` hides, because Dagster shows it all the same.
    """
    return _redact_chain(error, {})


@contextmanager
def redacting() -> Iterator[None]:
    """Redact the causes and traceback of a `DataEngineError` that leaves the block. Its own text is safe."""
    try:
        yield
    except Exception as error:
        redact_error(error)
        raise


def _redact_chain(error: BaseException, seen: dict[int, BaseException]) -> BaseException:
    if id(error) in seen:
        return seen[id(error)]
    safe = seen[id(error)] = _stand_in(error) if _shows_a_secret(error) else error
    cause, context, hides_context = error.__cause__, error.__context__, error.__suppress_context__
    safe.__cause__ = None if cause is None else _redact_chain(cause, seen)
    safe.__context__ = None if context is None else _redact_chain(context, seen)
    safe.__suppress_context__ = hides_context
    return safe.with_traceback(_safe_frames(error.__traceback__))


def _shows_a_secret(error: BaseException) -> bool:
    text = "".join(traceback.format_exception_only(error))
    if isinstance(error, SyntaxError) and _CODE_WITH_A_SECRET.search(error.text or ""):
        return True
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return redact(text) != text or any(redact_error(member) is not member for member in members)


def _safe_frames(first: TracebackType | None) -> TracebackType | None:
    """The traceback less each frame whose line of code, which it would quote, may spell out a secret."""
    frames, safe = [], None
    while first:
        frames.append(first)
        first = first.tb_next
    for frame in reversed(frames):
        code = "".join(traceback.format_tb(frame, limit=1))
        if not _CODE_WITH_A_SECRET.search(code) and redact(code) == code:
            safe = TracebackType(safe, frame.tb_frame, frame.tb_lasti, frame.tb_lineno)
    return safe


def _stand_in(error: BaseException) -> BaseException:
    """An error with the redacted text. It has the same class if possible, so that `except` catches it."""
    text, kind = redact(str(error)), type(error)
    safe: BaseException = type(kind.__name__, (Exception,), {"__module__": kind.__module__})(text)
    with suppress(Exception):
        if str(same := kind(text)) == text:
            safe = same
    return safe


def _remember(secret: str) -> None:
    global _known
    if len(plain := unquote(secret)) >= _SHORTEST and secret not in _known:
        with _adding:
            _known |= {
                secret,
                plain,
                quote(plain),
                quote(plain, safe=""),
                quote_plus(plain),
                repr(plain)[1:-1],
            }
