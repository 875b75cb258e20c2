"""A mirror on a server that has folders of its own, as a share has."""

import pytest

from data_engine.errors import UnavailableError
from data_engine.filesystems.folders import RemoteFolder


def test_a_folder_that_holds_no_output_may_be_closed_to_us(memory, monkeypatch):
    for name in ("sub/a.parquet", ".snapshot/a.parquet", "lost+found/b.parquet"):
        memory.put(f"inbox/{name}", b"1")
    ls = type(memory.fs).ls

    def refusing(fs, path, **options):
        if path.endswith("lost+found"):
            raise PermissionError(path)
        return ls(fs, path, **options)

    monkeypatch.setattr(type(memory.fs), "ls", refusing)
    folder = RemoteFolder(memory.address("inbox"))
    assert folder.signatures([], others=".parquet").keys() == {"sub/a.parquet"}
    assert ".snapshot/a.parquet" in folder.signatures([".snapshot/a.parquet"], others=".parquet")
    with pytest.raises(UnavailableError):
        folder.signatures(["lost+found/b.parquet"], others=".parquet")
