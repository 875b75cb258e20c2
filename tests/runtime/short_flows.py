"""Parts from which the tests of the runtime put their flows together."""

import os

WRITE = ".write_table('db.duckdb', 'docs')"
RESENDS = "pattern='{who}_sales*.csv', latest_by='who'"
STACK = ".collect('csv').map(helpers.read_file).step(lambda c: pl.concat(c.current))"
JANUARY = {"p": {"start": "2026-01-01", "end": "2026-01-31"}}
FEBRUARY = {"p": {"start": "2026-02-01", "end": "2026-02-28"}}
MONTH = """
def month(c):
    return c.current.with_columns(n=pl.lit(int(c.inputs["p"].start[5:7]) if c.inputs["p"] else 0))
"""
BY_HAND = """
def hand(c):
    c.mirror.with_suffix(".txt").write_text(str(c.current["n"][0]))
    return c.current
"""
PARQUET_BY_HAND = """
def hand(c):
    (c.current * 100).write_parquet(c.mirror.with_suffix(".parquet"))
    return c.current
"""
OWN_SQL = """
def put(c):
    with duckdb.connect(c.database("db.duckdb")) as con:
        con.execute("CREATE TABLE IF NOT EXISTS docs (n BIGINT)")
        %s
        con.execute("INSERT INTO docs VALUES (?)", [c.current["n"][0]])
    return c.current
"""


def values(files, table="docs", column="n"):
    return [n for (n,) in files.sql(f"SELECT {column} FROM {table} ORDER BY {column}")]


def dated(path, time):
    os.utime(path, (1_700_000_000 + time,) * 2)
    return path


def constrained_table(files):
    (files.workspace / "databases").mkdir(exist_ok=True)
    files.sql("CREATE TABLE docs (n BIGINT CHECK (n > 0), source_file VARCHAR, source_flow VARCHAR)")
