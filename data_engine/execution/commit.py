"""Keeping what a unit's steps wrote, and clearing away what that replaces."""

import time
from dataclasses import replace

from data_engine.authoring.steps import MAIN
from data_engine.execution.removal import remove_outputs, remove_rows, remove_unit
from data_engine.execution.unit import Unit
from data_engine.execution.writing import find_own_output
from data_engine.tracking.records import Record


def commit(unit: Unit, previous: Record | None) -> tuple[Record, tuple[Record, ...]]:
    """The unit's record, and the last records of the orphans that it displaced."""
    record = _record(unit)
    displaced = _displace(unit)
    if previous and unit.session.steps is None:
        _remove_stale(unit, previous, record)
    unit.memory.commit()
    unit.mirror.commit(record)
    return record, displaced


def _record(unit: Unit) -> Record:
    session, before = unit.session, unit.if_it_dies
    outputs, shared = unit.mirror.written()
    find_own_output(unit, (*outputs, *shared))
    if unit.last_frame:
        unit.report.written.setdefault(MAIN, unit.last_frame)
    if not set(outputs) <= set(before.outputs):
        unit.expect_death(outputs=tuple(dict.fromkeys([*before.outputs, *outputs])))
    # A file that changes under the steps twice running is one that they write, and is not followed.
    changed = {
        name
        for name, value in unit.uses.items()
        if name.startswith(("config", "template")) and session.uses.value(name) != value
    }
    folders = {name.rpartition("/")[0] for name in session.listing.files} if not unit.file_name else ()
    now = time.time()
    return replace(
        before,
        outcome="done",
        at=now,
        written_at=now,
        uses={name: value for name, value in unit.uses.items() if not (before.laps and name in changed)},
        laps=int(bool(changed)),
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
    )


def _displace(unit: Unit) -> tuple[Record, ...]:
    session, displaced = unit.session, []
    for (flow_id, key), owner in unit.mirror.displaced.items():
        if flow_id == unit.flow_id:
            orphan = session.records.get(key) or owner.record
            leftovers = tuple(name for name in orphan.outputs if not unit.mirror.holds(name))
            displaced.append(remove_unit(session, replace(orphan, outputs=leftovers)))
        elif flow_id.partition("/")[0] == unit.flow_id.partition("/")[0]:
            remove_rows(session, flow_id, owner.record.rows)
    return tuple(displaced)


def _remove_stale(unit: Unit, previous: Record, record: Record) -> None:
    """What the file gave last time and no longer does; but not what may be an earlier date's output."""
    watch = unit.flow.trigger
    wrote_under_new_names = not set(record.outputs) <= set(previous.outputs) or not all(
        rows.is_among(previous.rows) for rows in record.rows
    )
    if watch.on_delete == "remove" or (watch.starts_itself and not wrote_under_new_names):
        remove_rows(
            unit.session, unit.flow_id, [rows for rows in previous.rows if not rows.is_among(record.rows)]
        )
        remove_outputs(
            unit.session, unit.key, [name for name in previous.outputs if not unit.mirror.holds(name)]
        )
