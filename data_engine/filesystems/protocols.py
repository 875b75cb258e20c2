"""The table of remote protocols, and opening the file system that a URL names."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from data_engine.model.address import Address
from data_engine.model.extras import require_extra
from data_engine.redaction import split_url

TIMEOUT = 15.0
"""Seconds that a server may stay silent. All tries of a call fit in the minute that Dagster gives a tick."""
TRIES = 3


@dataclass(frozen=True)
class RemoteProtocol:
    extra: str = ""
    """The extra to install. The module of the same name in this folder has the protocol's `FileSystem`."""
    tags: tuple[str, ...] = ("ETag", "etag", "sha", "CRC")
    """The fields of a file's details that may hold its revision. If none does, size and time serve."""
    is_object_store: bool = False
    """There are no folders and no renames, and the file system is an `ObjectStore`."""
    renames: bool = False
    """The file system has `mv_new`, a rename that the server refuses if the new name is taken."""
    time_step: float = 0
    """The precision of the server's times, in seconds. Two edits within it may be given the same time."""
    rewrites: bool = False
    """The server changes the bytes of Office files that it is given."""


_S3 = RemoteProtocol("s3", ("ETag",), is_object_store=True)
_AZURE = RemoteProtocol("azure", ("etag",), is_object_store=True)
_GCS = RemoteProtocol("gcs", ("generation",), is_object_store=True)
_SFTP = RemoteProtocol("sftp", (), renames=True, time_step=1)
_SMB = RemoteProtocol("smb", ("revision",), renames=True)
_SHAREPOINT = RemoteProtocol("sharepoint", ("cTag", "eTag"), renames=True, rewrites=True)

PROTOCOLS = {
    **dict.fromkeys(["s3", "s3a"], _S3),
    **dict.fromkeys(["az", "abfs", "abfss"], _AZURE),
    **dict.fromkeys(["gs", "gcs"], _GCS),
    **dict.fromkeys(["sftp", "ssh"], _SFTP),
    "smb": _SMB,
    **dict.fromkeys(["sharepoint", "msgd"], _SHAREPOINT),
}


def protocol_of(address: Address) -> RemoteProtocol:
    """Raises `FlowValidationError` if its library is not installed. Imports nothing."""
    protocol = PROTOCOLS.get(split_url(address.url)["scheme"].lower(), RemoteProtocol(time_step=1))
    require_extra(protocol.extra, address)
    return protocol


@dataclass(frozen=True)
class Url:
    """A URL's parts. The path is taken literally, so neither `%` nor `#` is special in it."""

    user: str | None
    password: str | None
    host: str
    port: int | None
    path: str
    query: str

    @classmethod
    def parse(cls, url: str) -> "Url":
        parts = split_url(url)
        server, _, path = parts["place"].partition("/")
        host, _, port = server.rpartition(":")
        if not (host and port.isdigit()):
            host, port = server, ""
        user, password = (unquote(parts[name]) or None for name in ("user", "password"))
        return cls(
            user, password, host.strip("[]"), int(port) if port else None, path.strip("/"), parts["query"]
        )


def open_filesystem(address: Address) -> tuple[Any, str]:
    """A new file system that caches nothing, and the address as a path in it."""
    options = {**_options_for(address), "skip_instance_cache": True}
    if extra := protocol_of(address).extra:
        kind = importlib.import_module(f"{__package__}.{extra}").FileSystem
        from_url, root = kind.locate(Url.parse(address.url))
        given = {name: value for name, value in from_url.items() if value}
        return kind(**given | options | {"use_listings_cache": False}), root.rstrip("/")
    import fsspec

    fs, root = fsspec.url_to_fs(address.url, **options)
    return fs, root.rstrip("/")


def _options_for(address: Address) -> Mapping[str, Any]:
    """A source and an archive share `storage_options`, so options may be filed under a URL's scheme."""
    scheme = split_url(address.url)["scheme"].lower()
    common = {name: value for name, value in address.options.items() if name not in (*PROTOCOLS, scheme)}
    return common | dict(address.options.get(scheme, {}))
