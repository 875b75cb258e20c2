"""Noticing that a person has changed a Postgres table, without counting its rows at every look.

Each table gets a trigger that adds a row to `_data_engine.edits` for any statement but Data Engine's own.
A look counts the rows of a table only if it has such a note, or has lost its trigger.
"""

from collections.abc import Sequence

from data_engine.destinations.shared.sql.output_table import OutputTable
from data_engine.model.receipts import Receipt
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


def states(session: PostgresSession) -> dict[str, object]:
    """For each table, a value that changes when its rows or receipts do, or `None` if it is not tracked."""
    rows = session.run(
        f"SELECT table_name, {_IS_TRACKED}, total, relations::regclass[]::text, {_EDITS} FROM "
        "(SELECT table_name, sum(written) AS total FROM _data_engine.receipts GROUP BY 1) AS receipts "
        "LEFT JOIN _data_engine.watched USING (table_name)"
    )
    return {name: tuple(state) if has_trigger else None for name, has_trigger, *state in rows}


def is_tracked(table: OutputTable, condition: str = "true") -> bool:
    """Whether the trigger is in place. It is not if a person has put another table under this name."""
    query = (
        "SELECT 1 FROM _data_engine.watched WHERE table_name = $1 "
        f"AND relations = $2::text[]::regclass[]::oid[] AND {_IS_TRACKED} AND {condition}"
    )
    return bool(table.stored.session.run(query, table.id, [part.sql for part in table.parts]))


def is_unedited(table: OutputTable, recorded: Sequence[Receipt] = ()) -> bool:
    return is_tracked(table, f"{_EDITS} = 0")


def track(table: OutputTable) -> None:
    """Give a table the trigger. It still counts as edited while some file has the wrong number of rows."""
    run, parts = table.stored.session.run, [part.sql for part in table.parts]
    relations = "$1::text[]::regclass[]::oid[]"
    for part in parts:
        if not run(f"SELECT 1 FROM {_TRIGGERS} AND tgrelid = $1::text::regclass", part):
            run(
                "CREATE OR REPLACE TRIGGER data_engine_edits "
                f"AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON {part} "
                f"WHEN (current_setting('{IS_WRITING}', true) IS DISTINCT FROM 'on') "
                "EXECUTE FUNCTION _data_engine.note_edit()"
            )
    run("DELETE FROM _data_engine.watched WHERE table_name = $1", table.id)
    run(f"INSERT INTO _data_engine.watched VALUES ($2, {relations})", parts, table.id)
    # The notes are deleted before the rows are counted, so that an edit in between leaves its note.
    run(f"DELETE FROM _data_engine.edits WHERE relation = ANY({relations})", parts)
    if table.receipts() != table.receipts(is_intact=lambda *_: True):
        run(f"INSERT INTO _data_engine.edits SELECT unnest({relations})", parts)
