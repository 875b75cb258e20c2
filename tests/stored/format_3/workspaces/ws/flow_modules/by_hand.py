from pathlib import Path

import duckdb
import polars as pl

from data_engine import Flow, helpers

WATCH = {"mode": "poll", "source": "../../inbox", "interval": "1s", "settle": 0}


def note(context):
    with open(Path(__file__).parents[3] / "calls.log", "a") as log:
        log.write(f"{Path(__file__).stem} {context.source.path.name}\n")
    return context.current


def watch(source, **options):
    return Flow(group="Docs").watch(**WATCH | {"source": f"../../{source}"}, **options)



def store(context):
    database = context.database("db.duckdb")
    helpers.replace_rows_by_file(database, "by_file", df=context.current, file_hash=context.metadata["file_hash"])
    with duckdb.connect(database) as connection:
        connection.execute("CREATE TABLE IF NOT EXISTS log (n BIGINT)")
        connection.execute("INSERT INTO log VALUES (?)", [context.current["n"][0]])
    context.mirror.with_suffix(".txt").write_text("by hand")


def build():
    return Flow(group="Docs").watch(**WATCH, on_delete="remove").mirror(root="../../out/by_hand").read().step(store)
