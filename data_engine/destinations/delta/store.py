"""Reaching a Delta table and Data Engine's own files in its folder, and translating deltalake's errors."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from deltalake import DeltaTable
from deltalake._internal import (
    DeltaFileSystemHandler,  # Its public wrapper cannot write with today's pyarrow.
)
from deltalake.exceptions import DeltaProtocolError, SchemaMismatchError, TableNotFoundError

from data_engine.errors import DataEngineError, DataError, FlowValidationError, UnavailableError
from data_engine.filesystems import protocols
from data_engine.model.address import Address
from data_engine.redaction import redact, split_url
from data_engine.storage.atomic import flush

FOLDER = "_data_engine"
"""Delta's readers, and its VACUUM, leave alone a folder whose name starts with an underscore."""

# s3fs's names for options are translated, so that one set serves a source and a table. deltalake would
# ignore them, and sign in with whatever credentials it found in the environment.
_FROM_S3FS = {"key": "aws_access_key_id", "secret": "aws_secret_access_key", "token": "aws_session_token"}
_COLOURS_AND_ARROWS = re.compile(r"\x1b\[\d+m|↳")
_UNUSABLE = re.compile(r"[\[\]|\\]|%[0-9A-Fa-f]{2}")
"""deltalake panics on these in a path, or writes to one folder and reads from another."""


class DeltaStore:
    def __init__(self, address: Address) -> None:
        if found := _UNUSABLE.search(address.path.as_posix() if address.path else _key_of(address)):
            raise FlowValidationError(
                f'deltalake cannot keep a table in {address}, because of the "{found[0]}" in that path. '
                "Choose another folder."
            )
        self.address = address
        self.uri = str(address.path or address.url)
        self.options = _options(address) if address.url else None

    def __str__(self) -> str:
        return f"the Delta table {self.address}"

    def open(self, version: int | None = None) -> DeltaTable | None:
        try:
            return DeltaTable(self.uri, version, self.options)
        except TableNotFoundError:
            return None

    def read(self, name: str) -> io.BytesIO:
        return io.BytesIO(self._files.open_input_file(f"{FOLDER}/{name}").read())

    def write(self, name: str, content: bytes) -> None:
        if self.address.path:
            self.address.path.mkdir(parents=True, exist_ok=True)
        file = self._files.open_output_stream(f"{FOLDER}/{name}")
        file.write(content)
        file.close()
        if self.address.path:
            flush([self.address.path / FOLDER / name, self.address.path / FOLDER])

    def delete(self, name: str) -> None:
        self._files.delete_file(f"{FOLDER}/{name}")

    def modified_times(self) -> dict[str, float]:
        """When each file in `FOLDER` was last written."""
        found = self._files.get_file_info_selector(FOLDER, True, True)
        return {one.base_name: one.mtime_ns / 1e9 for one in found if one.is_file}

    def flush_since(self, moment: float) -> None:
        """Flush the newer files of a local table. deltalake does not, and a power cut could tear a commit."""
        if root := self.address.path:
            for folder in (root, root / "_delta_log"):
                with suppress(FileNotFoundError):  # Another writer's draft may vanish meanwhile.
                    flush([*(one for one in folder.iterdir() if one.stat().st_mtime >= moment - 2), folder])

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except DataEngineError:
            raise
        except Exception as error:  # deltalake raises many classes, including a plain Exception.
            said = redact(" ".join(_COLOURS_AND_ARROWS.sub("", str(error)).split()))
            if isinstance(error, SchemaMismatchError | DeltaProtocolError) or "failed validation" in said:
                said = said.partition("Preview")[0].rstrip(". ")
                raise DataError(
                    f"The rows do not fit {self}, which is unchanged. Delta said: {said}."
                ) from None
            raise UnavailableError(
                f"{self.address} cannot be used ({said[:500].rstrip('.')}). "
                "Check the server and the credentials."
            ) from None

    @cached_property
    def _files(self) -> Any:
        return DeltaFileSystemHandler(self.uri, self.options)


def _key_of(address: Address) -> str:
    """A URL's path with its escapes undone."""
    return unquote(split_url(address.url)["place"].partition("/")[2])


def _options(address: Address) -> dict[str, str]:
    parts = split_url(address.url)
    nested = [name for name, value in address.options.items() if not isinstance(value, str | int | float)]
    if parts["password"] or parts["query"] or nested:
        what = f"the option {nested[0]}" if nested else "credentials in its URL"
        raise FlowValidationError(
            f"The Delta table {address} cannot take {what}. Give storage_options with the names that "
            "deltalake documents, such as AWS_ACCESS_KEY_ID and AWS_REGION."
        )
    names = _FROM_S3FS if parts["scheme"].lower().startswith("s3") else {}
    given = {
        names.get(name, name.lower()): str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in address.options.items()
    }
    seconds = int(protocols.TIMEOUT)
    limits = {"connect_timeout": f"{seconds}s", "timeout": f"{2 * seconds}s", "retry_timeout": f"{seconds}s"}
    return limits | {"max_retries": str(protocols.TRIES - 1)} | given
