"""`forget`: deleting for good what belongs to files that are gone, or to outputs no longer declared."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from data_engine import migrations
from data_engine.errors import DataEngineError, FlowValidationError, UnavailableError
from data_engine.ledger.past import HISTORY_SECONDS
from data_engine.model.facts import File
from data_engine.model.places import WHOLE
from data_engine.model.receipts import Output, Receipt, stored_path
from data_engine.model.seams import Change
from data_engine.model.workspace import Workspace
from data_engine.planning.candidates import is_kept
from data_engine.planning.closing import CLOSINGS, was_closed
from data_engine.runtime.commands.deciding import chosen_among, decided, exclusive_look, name_of
from data_engine.runtime.lease import live_leases
from data_engine.runtime.looking.look import Look
from data_engine.runtime.looking.survey import ownership, receipts_in
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.syncing.sync import sync
from data_engine.runtime.syncing.tidying import clean_up, delete_hand_files, forget_caches
from data_engine.store.books import LASTING_NOTES
from data_engine.workspace.folders import has_vanished

Existing = dict[Output, list[Receipt]]


class VanishedFlow(NamedTuple):
    id: str
    stores: FlowStores
    files: list[File]


def forget(
    opened: OpenFlow,
    names: Collection[str] = (),
    *,
    orphans: bool = False,
    history: bool = False,
    dry_run: bool = False,
) -> Iterator[str]:
    """Gives a line about each thing that is deleted. With no names, kept files go only with `orphans`."""
    with exclusive_look(opened) as look:
        assert look.found
        gone = {
            name_of(opened, file): file for file in _forgettable(look, is_named=bool(names), orphans=orphans)
        }
        present = {file.id for file in look.facts.files.values()}
        stories = opened.ledger.past.stories(opened.id) if history else ()
        past = [
            one.file
            for one in stories
            if one.file.id not in present and (not names or name_of(opened, one.file) in names)
        ]
        only_past = {name_of(opened, file) for file in past} - gone.keys()
        asked = [name for name in names if name not in only_past]
        chosen = (
            chosen_among(opened, gone, asked, "is not gone, or has nothing to forget")
            if asked or not names
            else []
        )
        closing = opened.closing()
        closed = {file.key for file in chosen if closing and file.counted and closing.covers(file.key)}
        keys, existing = (
            {file.key for file in chosen},
            {output: list(some.values()) for output, some in look.found.ours.items()},
        )
        verb, unreachable = "would forget" if dry_run else "forgot", list[str]()
        batch = look.facts.files.get(WHOLE)
        left = _leftovers(opened, look, unreachable, renew=not dry_run)
        if closing:
            left = {
                output: [one for one in some if not closing.covers(one.of.key)]
                for output, some in left.items()
            }
        stays = (
            ". Its history stays, without --history"
            if opened.notes().get(HISTORY_SECONDS) and not history
            else ""
        )
        for file in chosen:
            if file.key in closed:
                again = ". Then forget its history again" if history else ""
                yield f"{name_of(opened, file)} is closed: its rows stay until this is approved{again}"
            else:
                yield f"{verb} {name_of(opened, file)}: {_what_goes(file, batch, existing, left)}{stays}"
        yield from (f"{verb} the history of {name}" for name in sorted(only_past))
        for output, receipts in left.items() if not names else ():
            if rows := sum(one.rows for one in receipts if one.of.key not in keys):
                yield f"{verb} what is no longer declared: {_rows_in(output, rows)}"
        if dry_run:
            return
        for output, receipts in left.items():
            _remove(opened, output, [one for one in receipts if not names or one.of.key in keys])
        if not (names or closing):
            staying = [
                one
                for one in opened.noted_outputs("outputs")
                if one in opened.flow.targets.values() or one not in left
            ]
            opened.save([], notes={"outputs": [one.stored for one in staying]})
        unclosed = (file for file in chosen if file.key not in closed)
        _forget_files(opened, chosen, [file.id for file in (*unclosed, *past) if history])
    if unreachable:
        raise UnavailableError(" ".join([*unreachable, "All else was forgotten."]))


def vanished_flows(workspace: Workspace) -> list[VanishedFlow]:
    """The flows that the workspace's ledger knows, and whose modules are gone."""
    any_flow = FlowStores("", workspace.project)
    migrations.upgrade_ledger(any_flow)
    ids = (one for one in sorted(any_flow.ledger.note_of_each("identity")) if has_vanished(one, workspace))
    found = (
        VanishedFlow(
            one,
            stores := FlowStores(one, workspace.project),
            [file for file in stores.files().values() if file.successes],
        )
        for one in ids
    )
    return [flow for flow in found if flow.files]


def forget_vanished(
    flow: VanishedFlow, names: Collection[str] = (), *, history: bool = False, dry_run: bool = False
) -> Iterator[str]:
    """Delete for good what a vanished flow wrote for the files that are named, or all that it wrote."""
    stores, unreachable = flow.stores, list[str]()
    with stores.gate():
        if live := live_leases(stores):
            raise DataEngineError(
                f"Run {live[0].run_id} of {flow.id} is still going. Let it finish, or cancel it."
            )
        closings = stores.ledger.decisions(stores.id, CLOSINGS)
        last = closings[-1].subject.get("last_day") if closings else None
        if last and any(one.counted and was_closed(closings[-1], key) for key, one in stores.files().items()):
            raise DataEngineError(
                f"{flow.id} is closed up to {last}, so nothing of it is forgotten. Put its module back, and "
                "run data-engine reopen first."
            )
        chosen = chosen_among(
            stores, {key or "(all files)": one for key, one in stores.files().items()}, names, "is unknown"
        )
        outputs = [*stores.noted_outputs("outputs"), *stores.noted_outputs("helper_tables")]
        existing, keys = _own_receipts(stores, outputs, unreachable), {file.key for file in chosen}
        verb = "would forget" if dry_run else "forgot"
        for file in (file for file in chosen if file.successes):
            yield f"{verb} {file.key or '(all files)'}: {_what_goes(file, None, existing)}"
        if dry_run:
            return
        stores.journal.recover()
        for output, receipts in existing.items():
            _remove(stores, output, [one for one in receipts if not names or one.of.key in keys])
        if unreachable:
            raise UnavailableError(" ".join([*unreachable, "All else was deleted."]))
        for file in chosen:
            delete_hand_files(stores, file, [one for one in file.written if one.kind == "own"], "")
        notes = (
            {}
            if names
            else dict.fromkeys({*stores.notes(), *LASTING_NOTES} - (set() if history else {HISTORY_SECONDS}))
            | {"since": stores.ledger.sequence(stores.id) + 1}
        )
        stores.save([(file, None) for file in chosen], decisions=[decided("forget")], notes=notes)
        clean_up(stores, thoroughly=True, history_of=[file.id for file in chosen if history])
        if not names:
            stores.ledger.set_told(stores.id, dict.fromkeys(stores.ledger.told(stores.id)))
            forget_caches(stores)


def _forgettable(look: Look, *, is_named: bool, orphans: bool) -> Iterator[File]:
    """The files that are not listed, or that only a different file of the same name stands for."""
    facts, listing = look.facts, look.listing
    if listing.unreachable and not listing.has_empty_archive:
        raise UnavailableError(
            f"Nothing was forgotten, as nobody can tell what is gone. {listing.unreachable}"
        )
    hidden = tuple(f"{place}/" for place in listing.unreadable)
    for key, file in facts.files.items():
        is_listed = (key in facts.listed and key not in listing.originals) or (
            key == WHOLE and facts.flow.places.is_batch and bool(facts.listed)
        )
        is_orphan = is_kept(file, facts.on_delete) if file.gone_at else facts.on_delete == "keep"
        is_hidden = f"{key}/".startswith(hidden) or key in listing.ambiguous
        # A listed file that is back with its old bytes is recorded as gone only until a run has read it.
        is_gone = not is_listed or any(
            one.kind == "rival" and one.subject == facts.listed[key].revision for one in file.setbacks
        )
        if (
            is_gone
            and (is_named or not (is_hidden or (is_orphan and not orphans)))
            and (file.archived or not listing.has_empty_archive)
        ):
            yield file


def _forget_files(opened: OpenFlow, files: Sequence[File], history_of: Collection[str]) -> None:
    now = time.time()
    edits = [
        (file, replace(file, gone_at=file.gone_at or now, decisions=(*file.decisions, decided("forget"))))
        for file in files
    ]
    opened.save(edits, decisions=[replace(decided("forget"), subject={"files": len(files)})] if files else [])
    sync(opened)
    opened.ledger.set_notes(opened.id, {"pause": None})
    clean_up(opened, thoroughly=True, history_of=history_of)


def _leftovers(opened: OpenFlow, look: Look, unreachable: list[str], *, renew: bool) -> Existing:
    """This flow's rows in the outputs that it no longer declares.

    Such an output may be a declared one under another address. So a receipt is first written anew in each
    declared output, and an old address at which that shows has nothing to forget.
    """
    assert look.found
    declared = dict.fromkeys(opened.flow.targets.values())
    old = [output for output in opened.noted_outputs("outputs") if output not in declared]
    if old and renew:
        # Saving the same note again gives the new receipts a new sequence number.
        opened.save([], notes={"outputs": [one.stored for one in opened.noted_outputs("outputs")]})
        sync(opened, renew=True)
    live = _own_receipts(opened, list(declared), unreachable) if old else {}
    left = {
        output: [one for one in some if not one.match]
        for output, some in _own_receipts(opened, old, unreachable).items()
    }
    for output, receipts in left.items():
        same_kind = (
            some
            for other, some in live.items()
            if some and (other.location.kind, other.id) == (output.location.kind, output.id)
        )
        if any(_newest(some) == _newest(receipts) for some in same_kind):
            left[output] = []
    return left | {
        output: some for output, some in look.found.undeclared.items() if output.is_folder and some
    }


def _newest(receipts: Sequence[Receipt]) -> int:
    return max((one.of.sequence for one in receipts if not one.match), default=-1)


def _own_receipts(stores: FlowStores, outputs: Sequence[Output], unreachable: list[str]) -> Existing:
    is_ours, existing = ownership(stores), {}
    for output in outputs:
        try:
            existing[output] = [
                one for one in (receipts_in(stores, output, wait=True) or {}).values() if is_ours(one.of)
            ]
        except (UnavailableError, FlowValidationError) as error:
            unreachable.append(
                f"What {stores.id} left in {output.location.address} stays there. The flow no longer "
                "declares that place, so it was opened with no password or options. Give those in the "
                "environment, as with PGPASSWORD or AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL, and try again. "
                f"{error}"
            )
    return existing


def _remove(stores: FlowStores, output: Output, receipts: Sequence[Receipt]) -> None:
    if receipts:
        stores.destination(output).apply(output, Change(remove=receipts))
    if receipts and output.is_folder:
        stores.ledger.paths.set_receipts(
            stores.id, {}, [stored_path(output.location.address, one.name) for one in receipts]
        )


def _what_goes(file: File, batch: File | None, *found: Existing) -> str:
    counts = (
        (output, sum(one.rows for one in some if one.of.key == file.key))
        for existing in found
        for output, some in existing.items()
    )
    parts = [_rows_in(output, rows) for output, rows in counts if rows]
    stored = {result.stored: result.rows for success in file.successes for result in success.results}
    parts += [f"{_rows(sum(stored.values()))} in the store"] if stored else []
    earlier = (one for one in batch.successes if one.id != batch.counted) if batch else ()
    if rows := sum(result.rows for one in earlier if file.key in one.members for result in one.results[:1]):
        parts.append(f"the batch's earlier results that it was in ({_rows(rows)}) in the store")
    if batch and batch.shown and file.key in batch.shown.members:
        parts.append("its rows in the outputs when the batch next runs")
    parts += ["its copy in the store"] if file.version.original else []
    parts += [f"the hand-written {one.path}" for one in file.written if one.kind == "own"]
    return ", ".join(parts) or "it has no rows of its own"


def _rows_in(output: Output, count: int) -> str:
    caveat = (
        " (its earlier versions keep them until you run VACUUM)" if output.location.kind == "delta" else ""
    )
    return f"{_rows(count)} in {output}{caveat}"


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"
