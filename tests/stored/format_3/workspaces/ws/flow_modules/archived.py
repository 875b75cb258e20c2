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



def build():
    return watch("tray", archive="../../archive").read().step(note).write_table("db.duckdb", "archived")
