"""Telling whether a file has changed: quickly by its signature, or with certainty by its digest."""

import hashlib
import io
import os
import sys
from pathlib import Path
from typing import BinaryIO, cast
from zipfile import BadZipFile, ZipFile

Signature = tuple[int, int, int]
"""A file's size, modification time and change time. While these are the same, the file counts as unedited."""


def signature_from(details: os.stat_result) -> Signature:
    if sys.platform == "win32":
        # There `st_ctime` means when the file was made, except in `stat` of early releases of Python 3.12.
        return details.st_size, details.st_mtime_ns, getattr(details, "st_birthtime_ns", details.st_ctime_ns)
    return details.st_size, details.st_mtime_ns, details.st_ctime_ns


def signature_of(path: Path) -> Signature | None:
    try:
        return signature_from(path.stat())
    except OSError:
        return None


def signature_of_database(path: Path) -> tuple[Signature | None, Signature | None]:
    """The signatures of a DuckDB file and of its write-ahead log, since a write may change only the log."""
    return signature_of(path), signature_of(path.with_name(f"{path.name}.wal"))


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return digest_of_stream(file)


def digests_of_document(path: Path) -> dict[str, str]:
    """Of the parts of an Office file that hold its content, and not its properties. Empty for other files."""
    try:
        with ZipFile(path) as archive:
            parts = [name for name in archive.namelist() if name.startswith(("xl/", "word/", "ppt/"))]
            own = (name for name in parts if "/_rels/" not in name)
            return {name: digest_of_stream(cast(BinaryIO, archive.open(name))) for name in own}
    except BadZipFile:
        return {}


def digest_of_stream(file: BinaryIO) -> str:
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()[:32]
