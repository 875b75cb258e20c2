"""`replace_rows_by_file` writes at once, and a failure of the file takes that back."""

import pytest

from data_engine import FlowExecutionError
from data_engine.errors import UnavailableError

CODE = """
from data_engine.errors import UnavailableError

def load(c):
    database = c.database("db.duckdb")
    helpers.replace_rows_by_file(database, "docs", df=c.current, file_hash=c.metadata["file_hash"])
    if c.current["n"][0] < 0:
        raise {error}("not now")
    note(str(sorted(helpers.read_table(database, "docs")["n"])))
"""


@pytest.mark.parametrize("has_loaded", [False, True])
def test_the_next_file_does_not_see_the_rows_of_one_that_failed(files, has_loaded):
    files.flow("inbox().read().step(load)", CODE.format(error="ValueError"))
    if has_loaded:
        files.drop("a.csv", 1)
        files.load().run_once()
        files.calls()
    files.drop("a.csv", -1)
    files.drop("b.csv", 2)
    with pytest.raises(FlowExecutionError):
        files.load().run_once()
    expected = [1, 2] if has_loaded else [2]
    assert [n for (n,) in files.sql("SELECT n FROM docs ORDER BY n")] == expected
    assert files.calls() == [str(expected)]


def test_a_pause_leaves_the_last_good_rows(files):
    files.flow("inbox().read().step(load)", CODE.format(error="UnavailableError"))
    files.drop("a.csv", 1)
    files.load().run_once()
    files.drop("a.csv", -1)
    with pytest.raises(UnavailableError):
        files.load().run_once()
    assert files.sql("SELECT n FROM docs") == [(1,)]
