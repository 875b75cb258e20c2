"""A pool of connections to remote files, which turns their failures into `UnavailableError`."""

import errno
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from data_engine.errors import (
    DataEngineError,
    RefusedLoginError,
    UnavailableError,
    describe_error,
    outage_class,
)
from data_engine.filesystems.protocols import open_filesystem, protocol_of
from data_engine.model.address import Address
from data_engine.redaction import redact, redacting

_LONGEST_IDLE = 60
"""Seconds for which an idle connection is kept. Firewalls drop one silently, and using it then times out."""
_LOGIN_ERRORS = {
    "AuthenticationException",  # SFTP
    *("LogonFailure", "PasswordExpired", "SMBAuthenticationError"),
    "ClientAuthenticationError",  # Azure
    "OAuthError",  # SharePoint
}
"""The libraries' classes for a refused login. They are named, since each library may be missing."""


class _PooledConnection(NamedTuple):
    fs: Any
    root: str
    last_used: float


_free: defaultdict[object, list[_PooledConnection]] = defaultdict(list)
_locks: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)


@contextmanager
def connected(address: Address) -> Iterator[tuple[Any, str]]:
    """An fsspec file system that is safe to use inside the block, and the address as a path in it.

    `FileNotFoundError`, `FileExistsError` and our own errors keep their class when they leave the block. Any
    other error becomes `UnavailableError`. No error shows a secret, and neither do its causes.
    """
    protocol_of(address)  # A missing extra is an error in the flow, and must not pass for an outage.
    key = (os.getpid(), address.url, repr(address.options))
    connection, failure, is_sound = None, None, False
    try:
        connection = _borrow(key, address)
        connection.fs.invalidate_cache()
        yield connection.fs, connection.root
        is_sound = True
    except DataEngineError:
        is_sound = True
        raise
    except Exception as error:
        failure = _translated(error, address, was_open=connection is not None)
        is_sound = not isinstance(failure, UnavailableError)
    finally:
        if connection:
            _give_back(key, connection, is_broken=not is_sound)
    if failure:
        with redacting():
            raise failure from None


def _borrow(key: object, address: Address) -> _PooledConnection:
    """An asynchronous file system serves every thread from one event loop. Any other serves one at a time."""
    with _locks[key]:
        free = _free[key]
        if free and free[0].fs.async_impl:
            return free[0]
        while free:
            connection = free.pop()
            is_alive = getattr(connection.fs, "is_alive", lambda: True)
            if time.monotonic() - connection.last_used < _LONGEST_IDLE and is_alive():
                return connection
            _disconnect(connection)
        connection = _PooledConnection(*open_filesystem(address), time.monotonic())
        if connection.fs.async_impl:
            free.append(connection)
        return connection


def _give_back(key: object, connection: _PooledConnection, *, is_broken: bool) -> None:
    """After a failure the address's connections are all closed, so that credentials are read again."""
    if is_broken:
        with _locks[key]:
            others, _free[key] = _free[key], []
        for one in (connection, *others):
            _disconnect(one)
    elif not connection.fs.async_impl:
        _free[key].append(connection._replace(last_used=time.monotonic()))


def _disconnect(connection: _PooledConnection) -> None:
    with suppress(Exception):
        getattr(connection.fs, "disconnect", lambda: None)()


def _translated(error: Exception, address: Address, *, was_open: bool) -> Exception:
    # A file that is not found while connecting is a local one, such as a key. No remote file is missing then.
    for kind, number in ((FileNotFoundError, errno.ENOENT), (FileExistsError, errno.EEXIST)):
        if was_open and isinstance(error, kind):
            return kind(number, os.strerror(number), redact(str(error.filename or error)))
    said = " ".join(describe_error(error).split())[:500].rstrip(".")
    is_login = _LOGIN_ERRORS & {kind.__name__ for kind in type(error).__mro__}
    return (RefusedLoginError if is_login else outage_class(said))(
        f"{address} cannot be used ({said}). Check the server and the credentials."
    )
