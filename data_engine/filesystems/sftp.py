"""SFTP, with the server's key checked against known hosts."""

import stat
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from data_engine.errors import UnavailableError
from data_engine.filesystems import protocols
from data_engine.filesystems.protocols import Url

_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "~/.ssh/known_hosts")
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link", 0: "file"}
_TIMEOUTS = ("timeout", "banner_timeout", "auth_timeout", "channel_timeout")


class FileSystem(SFTPFileSystem):
    @staticmethod
    def locate(url: Url) -> tuple[dict[str, Any], str]:
        options = {"host": url.host, "port": url.port, "username": url.user, "password": url.password}
        return options, f"/{url.path}"

    def _connect(self) -> None:
        """fsspec's version of this method reads no known hosts, and accepts any server's key."""
        options = dict.fromkeys(_TIMEOUTS, protocols.TIMEOUT) | self.ssh_kwargs
        del options["use_listings_cache"]
        options["port"] = int(options.get("port", 22))
        given = options.pop("known_hosts", None)
        files = [Path(name).expanduser() for name in ([given] if given else _KNOWN_HOSTS)]
        self.client = paramiko.SSHClient()
        revoked = _load_known_hosts(self.client, files)
        self.client.set_missing_host_key_policy(
            _RefuseUnknownHost(self.host, options["port"], files[-1], revoked)
        )
        try:
            self.client.connect(self.host, **options)
            channel = self.client.get_transport().open_session()
            channel.settimeout(options["timeout"])
            channel.invoke_subsystem("sftp")
            self.ftp = _AnyNames(channel)
        except BaseException as error:
            self.disconnect()
            if isinstance(error, paramiko.BadHostKeyException):
                raise UnavailableError(
                    f"The SFTP server {self.host} shows the key {error.key.fingerprint}, and {files[-1]} has "
                    "another. A different machine may be posing as it. Ask its owner whether the key has "
                    "changed, and only then replace that line."
                ) from None
            raise

    def is_alive(self) -> bool:
        return not self.ftp.get_channel().closed

    def disconnect(self) -> None:
        self.client.close()

    def ls(self, path: str, detail: bool = False) -> list[Any]:
        """Links are followed, as on a local disk. One that leads nowhere keeps the type `link`."""
        entries = []
        for found in self.ftp.listdir_attr(path or "/"):
            entry = self._decode_stat(found) | {"name": f"{path.rstrip('/')}/{found.filename}"}
            if entry["type"] == "link":
                with suppress(FileNotFoundError, PermissionError):
                    entry = self.info(entry["name"])
                if entry["type"] == "directory" and self._leads_back(entry["name"]):
                    continue
            entries.append(entry)
        return entries if detail else sorted(entry["name"] for entry in entries)

    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        with Path(lpath).open("wb") as file:
            self.ftp.getfo(rpath, file)

    def mv_new(self, old: str, new: str) -> None:
        """SFTP's plain rename refuses to replace a file, and unlike `mv` needs no extension of OpenSSH."""
        self.ftp.rename(old, new)

    @staticmethod
    def _decode_stat(found: Any) -> dict[str, Any]:
        """fsspec's version fails where a server gives a folder no time, and takes a pipe for a file."""
        kind = _KINDS.get(stat.S_IFMT(found.st_mode or 0), "other")
        return {"type": kind, "size": found.st_size, "mtime": found.st_mtime}

    def _leads_back(self, link: str) -> bool:
        """Whether a link leads to a folder above it, which would make the listing endless."""
        target = self.ftp.normalize(link)
        return any(self.ftp.normalize(str(above)) == target for above in PurePosixPath(link).parents)


class _AnyNames(paramiko.SFTPClient):
    """paramiko takes every name for UTF-8. Here other bytes pass through, as they do in local names."""

    def _request(self, kind: int, *arguments: Any) -> Any:
        kind, message = super()._request(kind, *arguments)
        message.get_text = lambda: message.get_string().decode(errors="surrogateescape")
        return kind, message

    def _adjust_cwd(self, path: str) -> Any:
        return super()._adjust_cwd(path.encode(errors="surrogateescape"))


def _load_known_hosts(client: Any, files: list[Path]) -> set[bytes]:
    """Load all but the revoked keys, and give those. Any line with an `@` makes paramiko refuse its file."""
    lines = [line.split() for file in files if file.exists() for line in file.read_bytes().splitlines()]
    revoked = {words[3] for words in lines if len(words) > 3 and words[0] == b"@revoked"}
    plain = [words for words in lines if words and words[0][:1] != b"@" and revoked.isdisjoint(words)]
    with TemporaryDirectory() as folder:
        (copy := Path(folder, "known_hosts")).write_bytes(b"\n".join(map(b" ".join, plain)))
        client.load_system_host_keys(str(copy))
    return revoked


class _RefuseUnknownHost(paramiko.MissingHostKeyPolicy):
    def __init__(self, host: str, port: int, known_hosts: Path, revoked: set[bytes]) -> None:
        self.command, self.revoked = f"ssh-keyscan -p {port} {host} >> {known_hosts}", revoked

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        if key.get_base64().encode() in self.revoked:
            raise UnavailableError(
                f"The SFTP server {hostname} shows the key {key.fingerprint}, which the known hosts mark as "
                "revoked. Ask its owner for its new key."
            )
        raise UnavailableError(
            f"The SFTP server {hostname} is not a known host. Ask its owner whether its key is "
            f"{key.fingerprint}, and if so add it with: {self.command}"
        )
