"""What steps and sinks see, and when their own SQL is repeated."""

import shutil
import time

import pytest

from data_engine.planning.launches import Launch
from data_engine.runtime.running.run import Run
from data_engine.runtime.tick import recover_and_look
from tests.runtime.features_together.parts import CODE, TABLE, rows
from tests.support.direct import Crash

pytestmark = pytest.mark.slow

UNPACK = """
import shutil, tempfile

def unpack(context):
    with tempfile.TemporaryDirectory() as temporary:
        frame = helpers.read_file(shutil.copy(context.source.path, Path({folder}) / "unpacked.csv"))
    if 13 in frame["n"]:
        raise ValueError("unlucky")
    return frame
"""


def test_a_step_after_a_write_is_told_why_it_cannot_use_that_database(files, direct):
    files.flow(f"inbox(){TABLE}.step(insert)", CODE)
    direct.sync()
    [status] = recover_and_look(direct.open()).statuses.values()
    assert (status.state, "Make this step a sink" in status.reason) == ("failed", True)
    assert not (files.workspace / "databases/db.duckdb").exists()


def test_a_sink_after_the_writes_sees_its_files_rows(files, direct):
    code = """
    def count(context):
        [path] = context.metadata["step_outputs"].values()
        with duckdb.connect(context.database("db.duckdb")) as connection:
            note((connection.execute("SELECT n FROM docs").fetchall(), pl.read_parquet(path).rows()))
    """
    files.flow(f"inbox(){TABLE}.write_parquet().sink(count)", code)
    direct.sync()
    assert (files.calls(), direct.states()) == (
        ["([(0,)], [(0,)])", "anchor_0.csv"],
        {"anchor_0.csv": "done"},
    )


def test_a_one_file_source_is_not_inserted_again_when_its_output_is_lost(files, direct):
    files.flow("inbox(source='../../inbox/a.csv').step(read).step(insert).write_parquet()", CODE)
    files.drop("a.csv", 1)
    direct.sync()
    shutil.rmtree(files.out)
    direct.sync()
    assert (rows(files, "log"), direct.states()) == ([1], {"": "done"})
    assert files.outputs() == {"a.parquet": [1]}


@pytest.mark.parametrize("change", ["touched", "renamed"])
def test_a_scheduled_run_that_dies_does_not_insert_unchanged_files_again(files, direct, change):
    files.flow("inbox(mode='schedule', interval='1h', skip_unchanged=True).step(read).step(insert)", CODE)
    first = files.drop("a.csv", 1)
    direct.sync()
    path = files.drop("a.csv", 1) if change == "touched" else first.rename(files.inbox / "b.csv")
    with pytest.raises(Crash), Run(direct.open(), Launch(keys=[path.name], force=False), run_id="dies"):
        raise Crash
    direct.sync()
    assert rows(files, "log") == [1]


@pytest.mark.parametrize("folder", ["temporary", "PROJECT"])
def test_a_file_that_a_step_makes_and_then_reads_is_no_lookup(files, direct, folder):
    files.flow("inbox().step(unpack).write_table('db.duckdb', 'docs')", UNPACK.format(folder=folder))
    files.drop("a.csv", 1)
    files.drop("b.csv", 13)
    direct.sync()
    assert (rows(files), direct.states()) == (
        [1],
        {"anchor_0.csv": "done", "a.csv": "done", "b.csv": "failed"},
    )


def test_a_lookup_that_is_saved_just_as_a_step_starts_is_still_followed(files, direct):
    code = """
    def look_up(context):
        if not (path := PROJECT / "rates.csv").exists():
            path.write_text("n\\\\n1\\\\n")
        return helpers.read_file(path)
    """
    files.flow("inbox().step(look_up).write_table('db.duckdb', 'docs')", code)
    direct.sync()
    for rate in (2, 3):
        (files.root / "rates.csv").write_text(f"n\n{rate}\n")
        time.sleep(0.05)
        direct.sync()
        assert rows(files) == [rate]
