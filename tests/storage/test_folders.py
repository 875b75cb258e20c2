"""What every folder does that the store or a mirror can be in."""

import pytest

from data_engine.filesystems.folders import open_folder
from data_engine.ledger.database import LedgerDatabase
from data_engine.ledger.folder import LedgerFolder
from data_engine.model.address import Address

SERVERS = ["postgres", "s3", "azure", "sftp", "smb", "gcs", "sharepoint"]


@pytest.fixture(params=["local", *(pytest.param(kind, marks=pytest.mark.server) for kind in SERVERS)])
def folder(request, tmp_path, monkeypatch):
    if request.param == "local":
        return open_folder(Address(tmp_path / "store"))
    server = request.getfixturevalue(request.param)
    if request.param != "postgres":
        return open_folder(Address(url=f"{server.url}/store", options=server.options))
    monkeypatch.setattr("data_engine.ledger.folder.PART", 3)
    request.addfinalizer((database := LedgerDatabase(server.url, tmp_path)).close)
    return LedgerFolder(database, "store")


def test_files_are_written_listed_read_replaced_and_deleted(folder):
    inner = folder.under("in")
    assert inner.signatures([], others="") == {}
    inner.write({"a.parquet": b"the first", "sub/100% _é.csv": b"", "b": b"b"})
    folder.write({"in2/c.parquet": b"c"})
    before = inner.signatures([], others="")
    assert before.keys() == {"a.parquet", "sub/100% _é.csv", "b"}
    assert inner.signatures(["b", "missing"], others=".parquet").keys() == {"a.parquet", "b"}
    assert inner.signatures(["b", "missing"]) == {"b": before["b"]}

    inner.write({"a.parquet": b"another"})
    assert inner.signatures(["a.parquet"])["a.parquet"] != before["a.parquet"]
    for name, content in (("in/a.parquet", b"another"), ("in/sub/100% _é.csv", b"")):
        with folder.open(name) as file:
            assert file.read() == content

    inner.delete(["a.parquet", "missing"])
    with pytest.raises(FileNotFoundError), inner.open("a.parquet"):
        pass
    folder.probe()
    assert folder.signatures([], others="").keys() == {"in/sub/100% _é.csv", "in/b", "in2/c.parquet"}
