import polars as pl
import pytest

from data_engine import FlowExecutionError, FlowValidationError
from tests.support.site import snapshot

EVERYTHING = """
def append(context):
    with duckdb.connect(context.database("db.duckdb")) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS log (n INT); INSERT INTO log VALUES (1)")
        [(rows,)] = connection.execute("SELECT count(*) FROM log").fetchall()
    tally = context.mirror.root_file("tally.txt")
    tally.write_text((tally.read_text() if tally.exists() else "") + "x")
    helpers.write_parquet_atomic(context.current, PROJECT / "elsewhere.parquet")
    helpers.replace_table(PROJECT / "elsewhere.duckdb", "t", df=context.current)
    context.debug.save_frame(context.current)
    return rows, tally.read_text()
"""


def test_a_preview_sees_real_data_and_changes_none(files):
    files.flow(
        "inbox().read().incremental(lambda rows: rows, key='n').step(lambda c: c.current, asset=True)"
        ".sink(lambda c: note('sink')).write_parquet().write_table('other.duckdb', 't').step(append)",
        EVERYTHING,
    )
    files.drop("a.csv", 1)
    untouched = snapshot(files.root)
    assert files.load().preview() == (1, "x")
    assert snapshot(files.root) == untouched
    files.load().run_once()
    files.drop("a.csv", 2)
    untouched = snapshot(files.root)
    assert files.load().preview() == (2, "xx")
    assert snapshot(files.root) == untouched


def test_a_preview_takes_the_first_file_or_the_named_one_and_can_stop_early(files):
    files.flow("inbox().read(save_as='raw').step(lambda c: 1 / 0)")
    files.drop("b.csv", 2)
    files.drop("a.csv", 1)
    flow = files.load()
    assert [flow.preview("raw", file).item() for file in (None, "b.csv", files.inbox / "b.csv")] == [1, 2, 2]
    with pytest.raises(FlowValidationError, match="Saved: raw"):
        files.flow("inbox().read(save_as='raw')", name="plain")
        files.load("plain").preview("rwa")
    with pytest.raises(FlowValidationError, match="not one of the files"):
        flow.preview(file="c.csv")


def test_a_synthetic_preview_needs_no_data(files):
    columns = "{'id': pl.String, 'n': pl.Int8, 'day': pl.Date, 'at': pl.Datetime, 'ok': pl.Boolean, 'x': pl.Decimal(9, 2)}"
    files.flow(
        f"inbox(source='../../nowhere').read(columns={columns}).expect(not_null='n', unique='id').write_parquet()"
    )
    files.flow("Flow(group='Docs').load('docs')", name="rollup")
    frame = files.load().preview(synthetic=True)
    assert frame.dtypes == [pl.String, pl.Int8, pl.Date, pl.Datetime, pl.Boolean, pl.Decimal(9, 2)]
    assert frame.height > 1
    assert files.load("rollup").preview(synthetic=True).collect().equals(frame)
    files.flow("inbox().read()")
    with pytest.raises(FlowExecutionError, match="Declare them"):
        files.load().preview(synthetic=True)
