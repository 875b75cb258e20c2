"""Replacing a file so that readers see the old one or the new one, never a part."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha1
from pathlib import Path


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a hidden path beside `target`, and rename it over `target` if the block succeeds."""
    if not target.parent.is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{_draft_prefix(target)}{secrets.token_hex(4)}.tmp")
    try:
        yield draft
        draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def remove_drafts(target: Path) -> None:
    """Delete what a killed writer of `target` left beside it."""
    for draft in target.parent.glob(f"{_draft_prefix(target)}*.tmp"):
        draft.unlink(missing_ok=True)


def _draft_prefix(target: Path) -> str:
    # A hash rather than the name, which may already be as long as the file system allows.
    return f".{sha1(os.fsencode(target.name)).hexdigest()[:12]}."
