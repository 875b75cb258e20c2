"""Quick files that write only their own outputs by hand are saved together, and nothing else shows it."""

import errno

import pytest

from data_engine import FlowExecutionError
from data_engine.errors import UnavailableError
from data_engine.runtime.running import saving
from data_engine.store.log import Log

CODE = """
def write(c):
    c.current.write_parquet(path := c.mirror.with_suffix(".parquet"))
    return path

def interrupt(c):
    if c.source.path.stem == "d":
        raise KeyboardInterrupt

def peek(c):
    if c.source.path.stem == "d":
        pl.read_parquet(c.mirror.root / "c.parquet")
    return c.current
"""
ALL = {f"{name}.parquet": [number] for number, name in enumerate("abcd")}


@pytest.fixture(autouse=True)
def four(files, monkeypatch):
    monkeypatch.setattr(saving, "SHORTEST_GAP", 1e12)
    monkeypatch.setenv("DATA_ENGINE_LOCK_TIMEOUT", "2")
    for number, name in enumerate("abcd"):
        files.drop(f"{name}.csv", number)


def journal(files):
    return list(files.root.glob("workspaces/.state/journal/*"))


def test_they_share_one_entry_in_the_log_and_the_store_has_their_own_bytes(files, direct, monkeypatch):
    sizes, append = [], Log.append
    monkeypatch.setattr(
        Log, "append", lambda log, one: (sizes.append(len(one.saved.files)), append(log, one))
    )
    files.flow("inbox().read().step(write)", CODE)
    files.load().run_once()
    assert (set(sizes) - {0}, files.outputs(), journal(files)) == ({4}, ALL, [])
    stored = files.root.glob("workspaces/.state/store/objects/*/*")
    assert {one.read_bytes() for one in stored} == {one.read_bytes() for one in files.out.glob("docs/*")}


def test_a_file_that_wants_the_output_of_one_not_yet_saved_is_refused(files):
    files.flow("inbox().read().step(write)", CODE)
    (files.inbox / "c.txt").write_text("n\n9\n")
    with pytest.raises(FlowExecutionError, match=r"c\.txt.*c\.csv"):
        files.load().run_once()
    assert files.outputs() == ALL


def test_the_output_of_one_not_yet_saved_is_no_lookup(files, direct):
    files.flow("inbox().read().step(peek).step(write)", CODE)
    files.load().run_once()
    assert not direct.open().files()["d.csv"].latest.uses


def test_an_interrupt_keeps_and_unlocks_those_that_had_finished(files, direct):
    files.flow("inbox().read().step(write).step(interrupt)", CODE)
    with pytest.raises(KeyboardInterrupt):
        files.load().run_once()
    assert (sorted(direct.open().files()), journal(files)) == (["a.csv", "b.csv", "c.csv"], [])
    assert sorted(files.outputs()) == ["a.parquet", "b.parquet", "c.parquet"]


def test_outputs_that_the_ledger_has_recorded_stay_when_the_disk_then_fills(files, monkeypatch):
    def append(log, entry):
        if entry.saved.files:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Log, "append", append)
    files.flow("inbox().read().step(write)", CODE)
    with pytest.raises(UnavailableError):
        files.load().run_once()
    assert (files.outputs(), journal(files)) == (ALL, [])
