"""Turning an entry of an fsspec listing into a `FileVersion`, or into the reason why it cannot be read."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from data_engine.filesystems.protocols import RemoteProtocol
from data_engine.model.files import FileVersion, Page

_TIMES = ("mtime", "LastModified", "last_modified", "modified", "modify", "updated", "created")
_NOT_ON_WINDOWS = re.compile(
    r'[\0-\x1f\\:*?"<>|]|[. ](/|$)'
    r"|(^|/)(aux|con|conin\$|conout\$|nul|prn|(com|lpt)[1-9¹²³]) *(\.|/|$)",  # These name devices.
    re.IGNORECASE,
)
_LONGEST_NAME = 255


def add_entry(page: Page, key: str, entry: Mapping[str, Any], protocol: RemoteProtocol) -> None:
    if entry["type"] != "file":
        if entry["type"] == "link" and not key.rpartition("/")[2].startswith("."):
            page.unreadable[key] = "it is a link that leads nowhere"
    elif why := why_unsafe(key):
        page.unreadable[key] = why
    elif file := version_of(key, entry, protocol):
        page.files.append(file)
    else:
        page.unreadable[key] = "the server gives it no date or version, so an edit could not be seen"


def version_of(key: str, entry: Mapping[str, Any], protocol: RemoteProtocol) -> FileVersion | None:
    tag = next((entry[name] for name in protocol.tags if entry.get(name)), None)
    modified = next((_seconds(entry[name]) for name in _TIMES if entry.get(name) is not None), None)
    if tag is None and modified is None:
        return None
    size = int(entry.get("size") or 0)
    return FileVersion(key, str(tag or f"{size}:{modified}"), size, modified or 0)


def why_unsafe(key: str) -> str | None:
    """Why a key cannot be used as a path under the download folder and the mirror, or `None` if it can."""
    parts = key.split("/")
    if any(part in ("", ".", "..") for part in parts):
        return 'a part of its name is empty, "." or ".."'
    is_forbidden = _NOT_ON_WINDOWS.search(key) if sys.platform == "win32" else "\0" in key
    if is_forbidden or any(len(os.fsencode(part)) > _LONGEST_NAME for part in parts):
        return "no file on this machine can have its name"
    return None


def is_hidden_folder(name: str) -> bool:
    return name.startswith(".") and name not in (".", "..")


def _seconds(value: datetime | float | str) -> float | None:
    if isinstance(value, str):
        with suppress(ValueError):
            # FTP runs the date and the time together.
            return _seconds(datetime.fromisoformat(re.sub(r"^(\d{8})(?=\d{6})", r"\1T", value)))
        return None
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    return round(value, 6)
