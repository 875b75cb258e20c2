"""The ledger's tables. Those that hold a fact of `model/facts.py` have a column for each of its fields."""

import json
from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Float, Index, LargeBinary, MetaData, Table, Text

metadata = MetaData()


class AnyText(sa.TypeDecorator[str]):
    """Text that a database might refuse, such as a file's name. Unless it is plain, it is stored as JSON."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        is_plain = value is None or (value.isascii() and "\0" not in value and value[:1] != '"')
        return value if is_plain else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return json.loads(value) if value and value[0] == '"' else value


class Json(sa.TypeDecorator[Any]):
    """A list or a mapping. An empty one is stored as null."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return json.dumps(value) if value else None

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return value and json.loads(value)


def _columns(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names.split()]


def _facts_of_files(name: str, comment: str, *columns: Column[Any]) -> Table:
    """A table whose rows each belong to a file. A row that is no longer needed is first only retired."""
    retired = Column("retired_at", Float)
    return Table(
        f"data_engine_{name}",
        metadata,
        Column("id", Text, primary_key=True),
        Column("flow", Text, nullable=False),
        Column("file", Text, nullable=False, index=True),
        retired,
        *columns,
        Index(f"data_engine_{name}_by_flow", "flow", "retired_at"),
        comment=comment,
    )


about = Table(
    "data_engine_about",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    comment="The ledger's format, a random id that tells it from one that was deleted, and its store.",
)

flows = Table(
    "data_engine_flows",
    metadata,
    Column("flow", Text, primary_key=True),
    Column("generation", BigInteger, nullable=False),
    comment="Each flow's sequence number, which grows with every change to its facts.",
)

files = _facts_of_files(
    "source_files",
    "Each file, through its edits and renames. A reader fetches only those of a later generation.",
    *_columns(BigInteger, "generation sequence"),
    *_columns(AnyText, "key source revision inbox_name"),
    *_columns(Text, "counted on_delete journal"),
    *_columns(Float, "modified gone_at"),
    *_columns(Boolean, "archived"),
    *_columns(Json, "written"),
)
Index("data_engine_source_files_by_generation", files.c.flow, files.c.generation)
Index("data_engine_source_files_by_key", files.c.flow, files.c.key)

versions = _facts_of_files(
    "versions",
    "Each content that a file has had.",
    *_columns(Text, "digest original sinks"),
    *_columns(BigInteger, "size sinks_done"),
    *_columns(Float, "time seen_at"),
    *_columns(Boolean, "sinks_wrote"),
)

successes = _facts_of_files(
    "successes",
    "The attempts that succeeded.",
    *_columns(AnyText, "key stale"),
    *_columns(Text, "version digest code"),
    *_columns(BigInteger, "size sinks_done"),
    *_columns(Float, "at time"),
    *_columns(Boolean, "own_sql is_whole"),
    *_columns(Json, "inputs uses members made_by left_out notes"),
)

results = _facts_of_files(
    "results",
    "What each success made for each output.",
    *_columns(AnyText, "output origin path"),
    *_columns(Text, "success content stored"),
    *_columns(BigInteger, "rows"),
    *_columns(Boolean, "by_sink is_carried"),
    *_columns(Json, "columns table match"),
)

setbacks = _facts_of_files(
    "setbacks",
    "The latest thing that went wrong at each stage of a file's way.",
    *_columns(AnyText, "reason subject"),
    *_columns(Text, "stage kind code rejects"),
    *_columns(BigInteger, "tries"),
    *_columns(Float, "at"),
    *_columns(Json, "uses inputs"),
)

decisions = _facts_of_files(
    "decisions",
    "What people have said. A decision about a whole flow has an empty file.",
    *_columns(AnyText, "kind by note"),
    *_columns(Float, "at"),
    *_columns(Json, "subject"),
)

needs = _facts_of_files(
    "holds",
    "What the store keeps for each file. An object whose needs are all retired is deleted.",
    Column("name", Text, index=True),
)

spans = _facts_of_files(
    "spans",
    "The time for which each success counted: from `since` until the row was retired.",
    *_columns(Text, "success"),
    *_columns(AnyText, "key"),
    *_columns(Float, "since"),
)
Index("data_engine_spans_by_key", spans.c.flow, spans.c.key)

paths = Table(
    "data_engine_paths",
    metadata,
    Column("path", AnyText, primary_key=True),
    Column("folded", AnyText, nullable=False, index=True),
    Column("flow", Text, nullable=False, index=True),
    Column("file", Text, nullable=False),
    Column("key", AnyText, nullable=False),
    Column("is_exclusive", Boolean, nullable=False),
    Column("made_by", Json),
    Column("receipt", Text),
    comment="Whose each file in a mirror is, with a declared one's receipt or a hand-written one's file.",
)

leases = Table(
    "data_engine_leases",
    metadata,
    Column("flow", Text, primary_key=True),
    Column("run_id", Text, primary_key=True),
    Column("lease", Text, nullable=False),
    Column("in_flight", Text, nullable=False),
    Column("started_units", BigInteger, nullable=False),
    comment="The files and threads that each run has taken, and the files whose steps it is running.",
)

told = Table(
    "data_engine_told",
    metadata,
    Column("flow", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("key", AnyText, nullable=False),
    *_columns(Text, "file state counted reason"),
    comment="What Dagster has last been told of each file.",
)

notes = Table(
    "data_engine_notes",
    metadata,
    Column("flow", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    comment="Small facts about a whole flow, as JSON.",
)

chunks = Table(
    "data_engine_files",
    metadata,
    Column("id", Text, primary_key=True),
    Column("part", BigInteger, primary_key=True),
    Column("folder", Text, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("signature", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
    comment="In Postgres, the store.",
)

OF_FILES = (files, versions, successes, results, setbacks, decisions, needs, spans)
