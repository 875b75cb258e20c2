"""Paths and short ids as they are stored, in forms that still hold after a project has moved."""

import os
from functools import lru_cache
from hashlib import sha1
from pathlib import Path


@lru_cache(maxsize=256)
def portable(path: Path, base: Path) -> str:
    """The text to store for `path`: relative to `base` if possible, and with forward slashes."""
    try:
        return os.path.relpath(path, base).replace(os.sep, "/")
    except ValueError:  # On Windows, the two are on different drives.
        return path.as_posix()


def located(stored: str, base: Path) -> Path:
    """The path that a text from `portable` stands for."""
    return Path(os.path.normpath(base / stored))


def short_hash(*parts: str) -> str:
    return sha1("\0".join(parts).encode(errors="surrogatepass")).hexdigest()[:20]
