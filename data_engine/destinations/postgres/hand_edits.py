"""Noticing that a person has changed a Postgres table, without counting its rows at every look.

Each table gets a trigger that adds a row to `_data_engine.edits` for any statement but Data Engine's own.
A look counts the rows of a table only if it has such a note, or has lost its trigger.
"""

from data_engine.destinations.shared.output_table import OutputTable
from data_engine.storage.postgres.session import PostgresSession

SET_UP = """
CREATE TABLE _data_engine.edits (relation oid NOT NULL);
CREATE TABLE _data_engine.watched (table_name text PRIMARY KEY, relations oid[] NOT NULL);
CREATE FUNCTION _data_engine.note_edit() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    AS 'BEGIN INSERT INTO _data_engine.edits VALUES (TG_RELID); RETURN NULL; END'"""
IS_WRITING = "data_engine.is_writing"
"""The setting by which the trigger knows our own transactions."""

_TRIGGERS = "pg_trigger WHERE tgname = 'data_engine_edits' AND tgenabled <> 'D'"
_IS_TRACKED = f"(SELECT count(*) FROM {_TRIGGERS} AND tgrelid = ANY(relations)) = cardinality(relations)"
_EDITS = "(SELECT count(*) FROM _data_engine.edits WHERE relation = ANY(relations))"


def _relations(name: str) -> str:
    """SQL for a table and its partitions. A statement on a partition fires only the partition's triggers."""
    partitions = f"SELECT relid::oid FROM pg_partition_tree({name}) WHERE level > 0 ORDER BY 1"
    return f"({name}::oid || ARRAY({partitions}))"


def state_of(session: PostgresSession, table_id: str) -> object:
    """A value that changes when a table's rows or receipts do, or `None` if the table is not tracked."""
    written = "(SELECT sum(written) FROM _data_engine.receipts WHERE table_name = $1)"
    query = (
        f"SELECT {written}, relations::regclass[]::text, {_EDITS} FROM _data_engine.watched "
        f"WHERE table_name = $1 AND {_IS_TRACKED} AND relations = {_relations('relations[1]')}"
    )
    return next(iter(session.run(query, table_id)), None)


def is_tracked(table: OutputTable, condition: str = "true") -> bool:
    """Whether the trigger is in place. It is not if a person has put another table under this name."""
    query = (
        "SELECT 1 FROM _data_engine.watched WHERE table_name = $1 "
        f"AND relations = {_relations('$2::text::regclass')} AND {_IS_TRACKED} AND {condition}"
    )
    return bool(table.stored.columns and table.stored.session.run(query, table.id, table.stored.sql))


def is_unedited(table: OutputTable) -> bool:
    return is_tracked(table, f"{_EDITS} = 0")


def track(table: OutputTable) -> None:
    """Give a table the trigger. It still counts as edited while some file has the wrong number of rows."""
    run, name = table.stored.session.run, table.stored.sql
    family = _relations("$1::text::regclass")
    tracked = f"SELECT tgrelid::regclass::text FROM {_TRIGGERS}"
    for (relation,) in run(f"SELECT unnest({family})::regclass::text EXCEPT {tracked}", name):
        run(
            "CREATE OR REPLACE TRIGGER data_engine_edits "
            f"AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON {relation} "
            f"WHEN (current_setting('{IS_WRITING}', true) IS DISTINCT FROM 'on') "
            "EXECUTE FUNCTION _data_engine.note_edit()"
        )
    run("DELETE FROM _data_engine.watched WHERE table_name = $1", table.id)
    run(f"INSERT INTO _data_engine.watched VALUES ($1, {_relations('$2::text::regclass')})", table.id, name)
    # The notes are deleted before the rows are counted, so that an edit in between leaves its note.
    run(f"DELETE FROM _data_engine.edits WHERE relation = ANY({family})", name)
    if not all(one.is_intact for one in table.counted(table.recorded()).values()):
        run("INSERT INTO _data_engine.edits VALUES ($1::text::regclass)", name)
