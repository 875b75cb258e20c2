"""Telling whether a file has changed: quickly by its signature, surely by its digest."""

import hashlib
import io
import os
from pathlib import Path
from typing import BinaryIO, cast

Signature = tuple[int, int, int]
"""Size, modification time and change time. While it holds, a file is taken to be the same."""


def signature_from(about: os.stat_result) -> Signature:
    return about.st_size, about.st_mtime_ns, about.st_ctime_ns


def signature_of(path: Path) -> Signature | None:
    try:
        return signature_from(path.stat())
    except OSError:
        return None


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return digest_of_stream(file)


def digest_of_stream(file: BinaryIO) -> str:
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()[:32]
