"""Making a flow's roster after a look, and beginning a view of it before the next."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl

from data_engine.errors import UnavailableError
from data_engine.model.facts import File, Told
from data_engine.model.receipts import Receipt, Tally
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import WriteExcel, WriteTable
from data_engine.planning.copies import mark_of
from data_engine.planning.rejects import rejects_of
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.quiet.roster import Roster, read_roster, ties_of_facts, ties_of_key
from data_engine.runtime.quiet.view import View
from data_engine.storage.names import short_hash

FEWEST_FILES = 1000
"""With fewer quiet files than this, a look at all of them costs too little to be worth saving."""
_NOTE = "roster"
_NOTES_IN_THE_BASIS = ("identity", "since", "wiped_at", "store", "outputs", "helper_tables")
_RELEASE = version("data-engine-dagster")


def begin_view(
    opened: OpenFlow, notes: Mapping[str, Any], dependencies: Dependencies, keys: Collection[str]
) -> None:
    """From now on `opened.files()` leaves out quiet files other than `keys`, if the roster still holds."""
    if _NOTE not in notes or not _can_have_roster(opened):
        return
    roster = read_roster(_path(opened), notes[_NOTE])
    if roster is None or roster.basis != _basis(opened, notes):
        return
    with suppress(UnavailableError):  # The look reports what cannot be reached.
        if all(dependencies.value(name) == value for name, value in roster.uses.items()):
            view = View(opened.flow, opened.ledger, roster, opened.choose)
            files = view.files(keys)
            # A file that the ledger has dropped leaves no other trace than in the count.
            if len(files) + len(files.left_out) <= opened.ledger.count_files(opened.id):
                opened.view = view


def keep_roster(opened: OpenFlow, look: Look) -> None:
    """Call this once all that the look has to say has been said."""
    left_out, facts = look.left_out, look.facts
    if opened.view and not (left_out or facts.unsynced) and left_out.roster.since == look.sequence:
        return  # No fact has changed, so whatever brought all files into view would do so again.
    if left_out and any(facts.uses.get(name, value) != value for name, value in left_out.roster.uses.items()):
        return  # A dependency changed during the look, so the files that it left out may be due.
    is_large = len(facts.files) + len(left_out) >= FEWEST_FILES
    is_worth_it = is_large and _can_have_roster(opened) and _has_nothing_amiss(look)
    rows = pl.DataFrame(list(_rows(opened, look)) if is_worth_it else [])
    keys = set(rows["key"]) if rows.height else set()
    if left_out:
        others, since = set(left_out.roster.others), left_out.roster.since
        new = sum(key in others or facts.files[key].sequence > since for key in keys)
        # A few files cost less to keep in view than to write the roster again for.
        if new < FEWEST_FILES / 10 + len(left_out) // 1000:
            return
        rows = pl.concat([left_out.rows, rows])
    basis, not_quiet = _basis(opened, look.notes), sorted(facts.files.keys() - keys)
    roster = Roster(rows=rows, basis=basis, uses=facts.uses, since=look.sequence, others=not_quiet)
    # Witnesses are always in view, so a roster saves little if more than about half of its files are those.
    if rows.height < FEWEST_FILES or roster.first_witnesses.height * 2 > rows.height + 2:
        if _NOTE in look.notes:
            opened.ledger.set_notes(opened.id, {_NOTE: None})
        return
    with suppress(OSError, pl.exceptions.PolarsError):
        roster.write(_path(opened))
        opened.ledger.set_notes(opened.id, {_NOTE: roster.token})
        opened.ledger.let_go(opened.id)


def told_of(opened: OpenFlow, look: Look) -> dict[str, Told]:
    """What Dagster has been told, apart from the files that the look has left out."""
    ledger, left_out = opened.ledger, look.left_out
    if not left_out:
        return ledger.told(opened.id)
    told = ledger.told(opened.id, left_out.keys)
    if len(told) + len(left_out) == ledger.count_told(opened.id):
        return told
    quiet = set(left_out.rows["key"])
    return {key: one for key, one in ledger.told(opened.id).items() if key not in quiet}


def _can_have_roster(opened: OpenFlow) -> bool:
    """Each feature that is ruled out here needs all of a flow's files at each look, or at each sync."""
    flow, places = opened.flow, opened.flow.places
    return bool(
        (flow.version and flow.origin.workspace and flow.trigger.only_when_due)
        and (places.per_file and not (places.archive or places.is_mailbox))
        and places.source_root != places.mirror
        and not (flow.expected_files or flow.feedback_to or flow.workspace.board or opened.closing())
        and all(one.location.kind in ("parquet", "duckdb", "postgres") for one in flow.targets.values())
        and len(_tables(flow)) == len({flow.targets[name] for name in _tables(flow)})
        and not any(isinstance(one, WriteExcel) for one in flow.steps)
        and not any(isinstance(one, WriteTable) and one.rule.names for one in flow.steps)
    )


def _has_nothing_amiss(look: Look) -> bool:
    """Whether the look has seen all outputs, and found no undeclared ones, and no others' rows in a table."""
    found, flow = look.found, look.flow
    return (
        found is not None
        and not (look.facts.blocked or look.doubts)
        and found.ours.keys() == set(flow.targets.values())
        and not any(found.undeclared.values())
        and not any(found.others[flow.targets[name]] for name in _tables(flow))
    )


def _tables(flow: FlowSpec) -> list[str]:
    return [name for name, target in flow.targets.items() if not target.is_folder]


def _basis(opened: OpenFlow, notes: Mapping[str, Any]) -> str:
    flow, loaded = opened.flow, opened.mirror.loaded
    noted = [notes.get(name) for name in _NOTES_IN_THE_BASIS]
    # `build()` may take these from the environment, so they can change with no edit to the module.
    settings = flow.source_id, flow.trigger, flow.targets, flow.origins, flow.keeps_originals
    return short_hash(_RELEASE, flow.version, flow.origin.digest, repr((settings, loaded, noted)))


def _path(opened: OpenFlow) -> Path:
    return opened.state / "rosters" / f"{short_hash(opened.id)}.parquet"


def _rows(opened: OpenFlow, look: Look) -> Iterator[dict[str, object]]:
    flow, facts, told = look.flow, look.facts, told_of(opened, look)
    assert look.found
    receipts = {(one.of.key, one.output): one for some in look.found.ours.values() for one in some.values()}
    noticed = {*(key for keys in look.duplicates for key in keys), *(key for key, _ in facts.choice.casts)}
    shapes: dict[object, int] = {}
    for key, file in facts.files.items():
        status, shown = look.statuses[key], file.shown
        if not (shown and status.state == "done" and not status.action and key in facts.listed):
            continue
        if key in noticed or not _is_unremarkable(file) or told.get(key) != Told(file.id, "done", shown.id):
            continue
        own = [receipts.get((key, name)) for name in flow.targets]
        if not all(one and one.is_intact and one.of.attempt == shown.id for one in own):
            continue
        shape = (shown.code, tuple(shown.uses.items()), *((one.output, one.columns) for one in shown.results))
        if shape not in shapes:
            shapes[shape] = int(short_hash(repr(shape))[:15], 16)
        listed, ties = facts.listed[key], [*ties_of_key(flow, key), *ties_of_facts(file)[:2]]
        yield {
            "key": key,
            "id": file.id,
            "revision": listed.revision,
            "size": listed.size,
            "modified": float(listed.modified),
            "time": float(file.version.time),
            "changed_at": float(file.changed_at),
            "shape": shapes[shape],
            **{f"tie {number}": tie for number, tie in enumerate(ties)},
            **{name: value for one in own if one for name, value in _of_output(flow, one).items()},
        }


def _is_unremarkable(file: File) -> bool:
    """Whether no check, alert or rule has any use for the file's facts while it stays as it is."""
    shown = file.shown
    return bool(
        shown
        and shown is file.latest
        and file.key == file.key.encode(errors="replace").decode()
        and not (file.setbacks or file.written or file.decisions or file.version.sinks_wrote)
        and not (shown.own_sql or shown.left_out or shown.has_warnings or rejects_of(file))
        and all(one.is_declared for one in shown.results)
    )


def _of_output(flow: FlowSpec, receipt: Receipt) -> dict[str, object]:
    name = receipt.output
    common: dict[str, object] = {f"rows {name}": receipt.rows, f"mark {name}": mark_of(receipt)}
    if flow.targets[name].is_folder:
        return common | {f"path {name}": receipt.name, f"signature {name}": receipt.signature}
    return common | {f"written {name}": Tally.of([receipt]).written}
