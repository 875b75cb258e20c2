"""Keeping what a unit's steps wrote, and clearing away what that replaces."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace

from data_engine.authoring.steps import MAIN
from data_engine.execution.removal import remove_rows, remove_unit, where
from data_engine.execution.unit import Unit
from data_engine.execution.writing import find_own_output
from data_engine.storage.state import located
from data_engine.tracking.plan import stem
from data_engine.tracking.records import Record

_MOMENT = re.compile(r"(?<!\d)(20\d\d|1\d{9})|[0-9a-f]{8}-[0-9a-f]{4}")
"""A year, a Unix time or a run's id."""


def set_aside(unit: Unit, old: Record) -> None:
    """Take away what a file gave under its old name, so that no step sees it twice. A failure undoes it."""
    unit.mirror.set_aside(old.key, old.outputs)
    for rows in old.rows:
        database = located(rows.database, unit.session.home)
        unit.databases.keep_for_undo(database, rows.table, where(rows, unit.flow_id))
    remove_rows(unit.session, unit.flow_id, old.rows)


def commit(unit: Unit, previous: Record | None) -> tuple[Record, tuple[Record, ...]]:
    """The unit's record, and the last records of the vanished files whose place it took."""
    record = _record(unit)
    if previous and unit.session.steps is None:
        _remove_stale(unit, previous, record)
    unit.memory.commit()
    unit.mirror.commit(record)
    unit.databases.undoings.clear()
    return record, tuple(_displace(unit))


def _record(unit: Unit) -> Record:
    session, before = unit.session, unit.if_it_dies
    outputs, shared = unit.mirror.written()
    find_own_output(unit, (*outputs, *shared))
    if unit.last_frame:
        unit.report.written.setdefault(MAIN, unit.last_frame)
    if not set(outputs) <= set(before.outputs):
        unit.expect_death(outputs=tuple(dict.fromkeys([*before.outputs, *outputs])))
    folders = {name.rpartition("/")[0] for name in session.listing.files} if not unit.file_name else ()
    now = time.time()
    return replace(
        before,
        outcome="done",
        at=now,
        written_at=now,
        laps=before.laps + 1 if unit.changed_setting() else 0,
        folders=tuple(sorted(folders)),
        inputs={},
        outputs=outputs,
        shared=shared,
        by_hand=tuple(unit.mirror.by_hand),
        rows=unit.databases.rows_left(),
        frames=unit.frames,
        own_sql=unit.databases.ran_own_sql(),
        reason="",
        attempts=0,
        renamed_from=None,
    )


def _displace(unit: Unit) -> Iterator[Record]:
    session = unit.session
    gone = {old.key: old} if (old := session.old_names.get(unit.key)) else {}
    for (flow_id, key), owner in unit.mirror.displaced.items():
        if flow_id == unit.flow_id:
            gone.setdefault(key, session.records.get(key) or owner.record)
        elif flow_id.partition("/")[0] == unit.flow_id.partition("/")[0]:
            remove_rows(session, flow_id, owner.record.rows)
    return (remove_unit(session, record) for record in gone.values())


def _remove_stale(unit: Unit, previous: Record, record: Record) -> None:
    """What the file gave last time and no longer does; but not what may be meant as an earlier date's."""
    watch = unit.flow.trigger
    new_names = set(record.outputs) - set(previous.outputs) or [
        rows for rows in record.rows if not rows.is_among(previous.rows)
    ]

    def is_stale(name: str) -> bool:
        dated = new_names and _MOMENT.search(name.removeprefix(stem(unit.file_name or "")))
        return watch.on_delete == "remove" or (watch.starts_itself and not dated)

    unit.mirror.set_aside(
        unit.key, [name for name in previous.outputs if not unit.mirror.holds(name) and is_stale(name)]
    )
    dropped = (rows for rows in previous.rows if not rows.is_among(record.rows))
    remove_rows(
        unit.session, unit.flow_id, [rows for rows in dropped if is_stale(f"/{rows.database} {rows.table}")]
    )
