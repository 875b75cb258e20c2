"""Making a SQLite instance's history long in a second, by copying what real runs have left in it."""

from contextlib import closing
from sqlite3 import connect


def add_old_events(site, count):
    """Events about the same assets and partitions as the real ones."""
    index = site.home / "history/runs/index.db"
    _copy_rows(index, "event_logs", count, event="'left out, to save space'")


def add_old_runs(site, count):
    """Runs, each with a result for every check."""
    old = {"run_id": "'old ' || number", "update_timestamp": "'2020-01-01 00:00:00'"}
    _copy_rows(site.home / "history/runs.db", "runs", count, **old)
    with closing(connect(index := site.home / "history/runs/index.db")) as connection:
        [(checks,)] = connection.execute("SELECT count(DISTINCT check_name) FROM asset_check_executions")
    _copy_rows(index, "asset_check_executions", count * checks, **old)


def _copy_rows(database, table, count, **changed):
    """The copies have negative ids, and so come before all the real rows."""
    with closing(connect(database)) as connection, connection:
        columns = [name for _, name, *_ in connection.execute(f"PRAGMA table_info({table})")]
        values = ", ".join(({"id": "-number"} | changed).get(name, f'"{name}"') for name in columns)
        connection.execute(f"CREATE TEMP TABLE real AS SELECT * FROM {table}")
        connection.execute(
            f"""WITH RECURSIVE numbers(number) AS (
                SELECT 1 UNION ALL SELECT number + 1 FROM numbers WHERE number < {count}
            )
            INSERT INTO {table} SELECT {values} FROM numbers
            JOIN real ON real.rowid = 1 + number % (SELECT count(*) FROM real)"""
        )
