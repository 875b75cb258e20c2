"""Files and outputs that cannot be opened for a while."""

from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from data_engine.destinations.parquet import ParquetDestination
from data_engine.runtime.running import fetching
from data_engine.runtime.tick import recover_and_look
from tests.runtime.features_together.parts import CODE, TABLE, delete, rows
from tests.support.direct import Crash

pytestmark = pytest.mark.slow


@contextmanager
def open_in_excel():
    def refuse(path):
        raise PermissionError(13, "Permission denied")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fetching, "digest_of", refuse)
        yield


def test_a_touched_file_that_cannot_be_read_for_a_while_is_not_inserted_again(files, direct):
    files.flow("inbox().step(read).step(insert)", CODE)
    files.drop("a.csv", 1)
    direct.sync()
    files.drop("a.csv", 1)
    with open_in_excel():
        direct.tick()
        assert direct.states()["a.csv"] == "failed"
    direct.sync()
    assert (rows(files, "log"), direct.states()["a.csv"]) == ([1], "done")


def test_a_file_that_cannot_be_read_at_first_does_not_replace_kept_rows(files, direct):
    files.flow(f"inbox(on_delete='keep'){TABLE}")
    files.drop("export.csv", 1)
    direct.sync()
    delete(direct, "export.csv")
    files.drop("export.csv", 2)
    with open_in_excel():
        direct.tick()
    direct.sync()
    assert (rows(files), direct.states()["export.csv"]) == ([1], "pending")


def test_a_one_file_source_on_a_dropped_share_keeps_its_rows(files, direct):
    files.flow(f"inbox(source='../../inbox/a.csv', on_delete='remove'){TABLE}")
    files.drop("a.csv", 1)
    direct.sync()
    files.inbox.rename(files.root / "share")
    files.inbox.mkdir()
    (files.inbox / "NOT_MOUNTED").touch()
    direct.sync()
    assert rows(files) == [1]


def test_a_sink_is_not_repeated_for_as_long_as_an_output_is_open(files, direct, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    files.flow("inbox().step(read).sink(send).write_parquet()", CODE)
    with monkeypatch.context() as patch:
        patch.setattr(ParquetDestination, "apply", refuse)
        for _ in range(5):
            direct.tick()
        assert (files.calls(), direct.states()) == (["anchor_0.csv", "sent"], {"anchor_0.csv": "failed"})
    direct.sync()
    assert (files.calls(), files.outputs()) == ([], {"anchor_0.parquet": [0]})


def test_a_crash_and_then_an_output_that_is_open_only_delay_its_removal(files, direct):
    def unlinking_raises(error):
        def unlink(path, **options):
            if path.name == "a.txt":
                raise error
            real(path, **options)

        real = Path.unlink
        return mock.patch.object(Path, "unlink", unlink)

    code = "def by_hand(context):\n    context.mirror.with_suffix('.txt').touch()"
    files.flow("inbox(on_delete='remove').step(by_hand)", code)
    files.drop("a.csv")
    direct.sync()
    with unlinking_raises(Crash), pytest.raises(Crash):
        delete(direct, "a.csv")
    with unlinking_raises(PermissionError(13, "Permission denied")):
        direct.tick()
        assert "Permission denied" in recover_and_look(direct.open()).statuses["a.csv"].reason
    direct.sync()
    assert list(files.outputs()) == ["anchor_0.txt"]
