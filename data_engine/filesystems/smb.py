"""Windows and Samba shares.

fsspec's own class shares one login among all users of a server, asks for each listed file separately,
has no timeout, and locks colleagues out of the file that it reads. So the class here calls smbclient itself.
"""

import errno
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from stat import FILE_ATTRIBUTE_DIRECTORY, FILE_ATTRIBUTE_HIDDEN
from typing import Any

import smbclient
from fsspec import AbstractFileSystem
from smbprotocol.connection import Connection
from smbprotocol.exceptions import SMBOSError
from smbprotocol.header import NtStatus

from data_engine.filesystems import protocols
from data_engine.filesystems.protocols import Url

_ERRNOS = {
    NtStatus.STATUS_ACCESS_DENIED: errno.EACCES,
    NtStatus.STATUS_DELETE_PENDING: errno.ENOENT,
    NtStatus.STATUS_NOT_A_DIRECTORY: errno.ENOENT,
}


class FileSystem(AbstractFileSystem):
    protocol = "smb"
    root_marker = "/"

    def __init__(
        self, host: str, port: int = 445, timeout: float = 0, use_listings_cache: bool = False, **login: Any
    ) -> None:
        super().__init__(use_listings_cache=use_listings_cache)
        self.host, port = host, int(port)
        self._connection = _ConnectionWithTimeout(
            uuid.uuid4(), host, port, login.get("require_signing", True)
        )
        self._connection.timeout = timeout or protocols.TIMEOUT
        self._connections = {f"{host.lower()}:{port}": self._connection}
        self._login = login | {"port": port, "connection_cache": self._connections}
        try:
            self._connection.connect(timeout=self._connection.timeout)
            smbclient.register_session(host, **self._login)
        except BaseException:
            self.disconnect()
            raise

    @staticmethod
    def locate(url: Url) -> tuple[dict[str, Any], str]:
        user = url.user and url.user.replace(";", "\\")  # A URL writes DOMAIN\user as DOMAIN;user.
        options = {"host": url.host, "port": url.port, "username": user, "password": url.password}
        return options, "/" + url.path.replace("\\", "/")

    def is_alive(self) -> bool:
        return bool(self._connection.transport.connected)

    def disconnect(self) -> None:
        for connection in self._connections.values():
            connection.disconnect(close=False)

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        entries = self._entries(path, "*")
        return entries if detail else [entry["name"] for entry in entries]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        """The details come from the folder's listing, because those of the file itself can differ."""
        if "\\" in path:
            raise FileNotFoundError(path)
        folder, _slash, name = path.rstrip("/").rpartition("/")
        if not folder:
            return {"name": path, "type": "directory", "size": 0}
        for entry in self._entries(folder, name):
            if entry["name"].casefold() == f"{folder}/{name}".casefold():
                return entry
        raise FileNotFoundError(path)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> Any:
        with _plain_errors():
            return smbclient.open_file(self._unc(path), mode, share_access="rwd", **self._login)

    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        with self._open(rpath) as remote, Path(lpath).open("wb") as local:
            shutil.copyfileobj(remote, local, 1 << 20)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if "/" in path.strip("/"):
            with _plain_errors():
                smbclient.makedirs(self._unc(path), exist_ok=exist_ok, **self._login)

    def mv(self, old: str, new: str, **_: Any) -> None:
        with _plain_errors():
            smbclient.replace(self._unc(old), self._unc(new), **self._login)

    def mv_new(self, old: str, new: str) -> None:
        with _plain_errors():
            smbclient.rename(self._unc(old), self._unc(new), **self._login)

    def rm_file(self, path: str) -> None:
        with _plain_errors():
            smbclient.remove(self._unc(path), **self._login)

    def _entries(self, folder: str, pattern: str) -> list[dict[str, Any]]:
        with _plain_errors():
            found = [entry.smb_info for entry in smbclient.scandir(self._unc(folder), pattern, **self._login)]
        return [
            {
                "name": f"{folder.rstrip('/')}/{one.file_name}",
                "type": "directory" if one.file_attributes & FILE_ATTRIBUTE_DIRECTORY else "file",
                "hidden": bool(one.file_attributes & FILE_ATTRIBUTE_HIDDEN),
                "size": one.end_of_file,
                "mtime": one.last_write_time.replace(tzinfo=UTC),
                # The change time is included, because an edit can keep both the size and the date.
                "revision": f"{one.end_of_file} {one.last_write_time} {one.change_time}",
            }
            for one in found
        ]

    def _unc(self, path: str) -> str:
        """Other stores allow a backslash in a name. Here it separates folders, so it could lead anywhere."""
        if "\\" in path:
            raise OSError(errno.EINVAL, "no name on a share can hold a backslash", path)
        return f"//{self.host}{path}".replace("/", "\\")


class _ConnectionWithTimeout(Connection):
    timeout: float

    def receive(self, request: Any, wait: bool = True, timeout: float | None = None, **options: Any) -> Any:
        return super().receive(request, wait, timeout or self.timeout, **options)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """smbclient raises one class for everything, which `except FileNotFoundError` does not catch."""
    try:
        yield
    except SMBOSError as error:
        number = _ERRNOS.get(error.ntstatus, error.errno)
        reason = "Permission denied" if number == errno.EACCES else error.strerror
        raise OSError(number, reason, error.filename) from None
