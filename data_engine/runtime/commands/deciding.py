"""`restore`, `rename` and `adopt`: decisions that give a flow rows which it did not count."""

import getpass
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from data_engine.errors import DataEngineError, OutputPausedError
from data_engine.model.facts import Decision, File
from data_engine.model.places import WHOLE
from data_engine.planning.candidates import is_kept
from data_engine.planning.choose import result_for
from data_engine.planning.order import resend_group
from data_engine.runtime.lease import LeaseTerms, RunLease
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.look import Look, look_at
from data_engine.runtime.looking.survey import survey
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.preparing.prepare import checked_survey, prepare, prepare_facts
from data_engine.runtime.preparing.renaming import take_over_flow
from data_engine.runtime.preparing.taking_over import adoptable, take_over_outputs
from data_engine.runtime.recovery import recover
from data_engine.runtime.syncing.sync import sync
from data_engine.store.store import Store


def restore(opened: OpenFlow, names: Collection[str] = ()) -> list[str]:
    """Let deleted files count again: those named, or all. Gives a line about each."""
    with exclusive_look(opened) as look:
        flow, facts = opened.flow, look.facts
        gone = (one for key, one in facts.files.items() if one.gone_at and key not in facts.listed)
        aside = {name_of(opened, one): one for one in gone if not is_kept(one, facts.on_delete)}
        chosen = chosen_among(opened, aside, names, "has nothing to restore")
        if flow.places.is_batch:
            members = [file for file in chosen if file.key and not file.version.original]
            if names and members:
                raise DataEngineError(_not_a_result_of_its_own(opened, members[0]))
            chosen = [file for file in chosen if file not in members]
        else:
            chosen = [file for file in chosen if bool(file.key) == flow.places.per_file]
        edits = [(file, replace(file, decisions=(*file.decisions, decided("restore")))) for file in chosen]
        _require_rows(opened, {**facts.files, **{new.key: new for _, new in edits}}, chosen)
        opened.save(edits)
        try:
            choice = sync(opened)
        except OutputPausedError:
            opened.save([(new, old) for old, new in edits])
            raise
    winners = {resend_group(flow, key): key for key in choice.counting}
    files, lines = opened.files(), []
    for file in chosen:
        line = f"restored {name_of(opened, file)}"
        if file.key in choice.proposals or file.key in choice.set_apart:
            line += ", but it is held until it is approved"
        elif (winner := winners.get(resend_group(flow, file.key), file.key)) != file.key:
            line += f", but {winner} replaces it"
        elif refusal := files[file.key].setback("sync"):
            line += f", but {refusal.reason}"
        lines.append(line)
    return lines


def rename(opened: OpenFlow, old: FlowStores) -> Iterator[str]:
    """Give a flow the files and outputs of a vanished one. What was found is said before anything changes."""
    if old.id not in opened.ledger.note_of_each("identity"):
        raise DataEngineError(f"The ledger of {opened.id} knows no flow {old.id}.")
    count = sum(bool(file.successes) for file in old.files().values())
    outputs = ", ".join(map(str, old.noted_outputs("outputs"))) or "no declared output"
    yield f"{old.id} has {count} files, and wrote to {outputs}."
    with opened.gate():
        take_over_flow(opened, old.id, _who())
    with exclusive_look(opened):
        sync(opened)
    yield f"{opened.id} has taken them over."


def adopt(opened: OpenFlow) -> Iterator[str]:
    """Take over what another ledger wrote to a flow's outputs, and start a new store if its own is lost."""
    opened.store = Store(opened.ledger, opened.state, start_afresh=True)
    notes = prepare_facts(opened)
    found = adoptable(opened, survey(opened, wait=True))
    for output, receipts in found.items():
        writers = ", ".join(sorted({one.of.flow for one in receipts}))
        rows = sum(one.rows for one in receipts)
        yield f"{output} has {rows} rows of {len(receipts)} files from another ledger's {writers}."
    if notes.get("store") not in (None, opened.store.born):
        yield f"The store, {opened.store.name}, is new, and is filled from the outputs."
    take_over_outputs(opened, adopted_by=_who())
    opened.ledger.set_notes(opened.id, {"pause": None})
    yield f"{opened.id} has taken them over." if found else "No other ledger has written to its outputs."


@contextmanager
def exclusive_look(opened: OpenFlow) -> Iterator[Look]:
    """Look at the flow, and keep every run off it until the block ends."""
    notes, lease = prepare(opened), RunLease(opened, f"local-{uuid.uuid4().hex}")
    try:
        checked_survey(opened, wait=True)
        lease.take(LeaseTerms((), True, 1), opened.flow.trigger.max_parallel, partial(recover, opened))
        yield look_at(opened, Dependencies(opened, prepare), notes, {}, checked_survey(opened, wait=True))
    finally:
        lease.end(finished=True)


def decided(kind: str, subject: Mapping[str, Any] | None = None, by: str = "", note: str = "") -> Decision:
    return Decision(kind=kind, subject=subject or {}, by=by or _who(), at=time.time(), note=note)


def chosen_among(
    stores: FlowStores, files: Mapping[str, File], names: Collection[str], otherwise: str
) -> list[File]:
    """The files with these names, or all. `otherwise` completes the error for an unknown name."""
    if unknown := sorted(set(names) - files.keys()):
        raise DataEngineError(f"{unknown[0]} {otherwise}. See: data-engine status {stores.id}")
    return [files[name] for name in sorted(names or files)]


def name_of(opened: OpenFlow, file: File) -> str:
    return opened.flow.places.unit_name(file.key)


def _who() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return "unknown"


def _require_rows(opened: OpenFlow, files: Mapping[str, File], chosen: list[File]) -> None:
    """Refuse to say that a file is restored when none of its rows could come back."""
    flow, choice = opened.flow, opened.choose(files)
    unfit = {key: why for key, why in choice.unfit.items() if key not in choice.counting}
    for file in (file for file in chosen if not (file.key and flow.places.is_batch)):
        has_rows = any(result_for(flow, one, name) for one in file.successes for name in flow.writes)
        if file.key in unfit or not (has_rows or (file.successes and not flow.writes)):
            why = unfit.get(file.key) or "What is kept of it is for outputs that the flow no longer has."
            raise DataEngineError(f"{name_of(opened, file)} cannot be restored, so nothing was. {why}")


def _not_a_result_of_its_own(opened: OpenFlow, file: File) -> str:
    text = f"{file.key} was part of a batch, so it has no rows of its own to restore. Put the file back."
    batch = opened.files().get(WHOLE)
    for success in reversed(batch.successes) if batch else ():
        if file.key in success.members and success.results:
            path = opened.store.path_of(success.results[-1].stored)
            return f"{text} The batch's last result with its rows is {path}."
    return text
