import errno
import os
from unittest.mock import Mock

import pytest

from data_engine.storage import atomic

fcntl = pytest.importorskip("fcntl")


@pytest.mark.parametrize("answer", [None, OSError(errno.ENOTSUP, "A share")])
def test_on_macos_the_disk_is_told_to_empty_its_cache(tmp_path, monkeypatch, answer):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full := Mock(side_effect=answer))
    monkeypatch.setattr(os, "fsync", plain := Mock())
    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        path.touch()
    atomic.flush(paths)
    assert [call.args[1] for call in full.call_args_list] == [51]
    assert plain.call_count == 2
