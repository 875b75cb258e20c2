"""Making a folder read-only for a process, even when the tests run as root."""

import os
from contextlib import contextmanager

import pytest

_OBEY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


@contextmanager
def read_only(root, apart_from=None):
    """Gives the words to put before a command."""
    if os.name == "nt":
        pytest.skip("A mode does not make a folder read-only on Windows.")
    paths = (root, *root.rglob("*"))
    modes = {
        path: path.stat().st_mode for path in paths if not (apart_from and path.is_relative_to(apart_from))
    }
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield _OBEY_PERMISSIONS if os.geteuid() == 0 else []
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
