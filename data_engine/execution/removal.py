"""Taking away what a source file gave."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from data_engine.execution.memory import Memory
from data_engine.execution.session import Session
from data_engine.storage import tables
from data_engine.storage.journal import Claim
from data_engine.storage.scope import Rows
from data_engine.storage.state import located
from data_engine.tracking.outputs import SOURCE_FILE, SOURCE_FLOW
from data_engine.tracking.records import Record, StoredRows


def remove_unit(session: Session, record: Record) -> Record:
    """Remove a vanished unit's own outputs, rows and state, and give its last record."""
    outputs = list(record.outputs)
    if not session.flow.places.file_name(record.key):  # a batch has no file, so its frames count as its own
        outputs += [frame.path for frame in record.frames.values() if frame.path]
    remove_rows(session, session.flow.id, record.rows)
    _remove_outputs(session, record.key, outputs)
    if mirror := session.flow.places.mirror:
        for output in outputs:
            with suppress(OSError):
                for folder in Path(output).parents[:-1]:
                    (mirror / folder).rmdir()
    Memory(session, record.key).forget()
    return Record(key=record.key, outcome="removed", at=time.time())


def _remove_outputs(session: Session, key: str, outputs: Iterable[str]) -> None:
    """Except any that have passed to another owner."""
    if (root := session.flow.places.mirror) is None:
        return
    for output in outputs:
        claim = Claim(session.state, path := root / output)
        claim.take()
        try:
            if session.owners.may_delete(path, session.flow.id, key):
                path.unlink(missing_ok=True)
                session.owners.forget(path)
        finally:
            claim.commit()


def remove_rows(session: Session, flow_id: str, stored: Iterable[StoredRows]) -> None:
    for rows in stored:
        database = located(rows.database, session.home)
        if rows.column not in ("", SOURCE_FILE):
            tables.release_rows(Rows(database, rows.table, rows.column, rows.value), flow_id)
        elif rows.column or session.owners.whole_table_writer(database, rows.table) == flow_id:
            tables.delete_rows(database, rows.table, where(rows, flow_id))


def where(rows: StoredRows, flow_id: str) -> dict[str, list[str]]:
    whose = {SOURCE_FLOW: [flow_id]} if rows.column == SOURCE_FILE else {}
    return {rows.column: [rows.value], **whose} if rows.column else {}
