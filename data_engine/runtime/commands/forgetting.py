"""`forget`: deleting for good what belongs to files that are gone, or to outputs no longer declared."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from data_engine.errors import UnavailableError
from data_engine.ledger.past import HISTORY_SECONDS
from data_engine.model.facts import File
from data_engine.model.places import WHOLE
from data_engine.planning.candidates import is_kept
from data_engine.runtime.commands.deciding import chosen_among, decided, exclusive_look, name_of
from data_engine.runtime.commands.leftovers import Existing, leftovers, remove_rows, rows_in, what_goes
from data_engine.runtime.looking.look import Look
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.syncing.sync import sync
from data_engine.runtime.syncing.tidying import clean_up


def forget(
    opened: OpenFlow,
    names: Collection[str] = (),
    *,
    orphans: bool = False,
    history: bool = False,
    dry_run: bool = False,
) -> Iterator[str]:
    """Gives a line about each thing that is deleted. With no names, kept files go only with `orphans`."""
    verb, unreachable = "would forget" if dry_run else "forgot", list[str]()
    with exclusive_look(opened) as look:
        gone = {name_of(opened, one): one for one in _forgettable(look, bool(names), orphans)}
        dropped = _dropped_files(opened, look, names) if history else []
        only_history = {name_of(opened, file) for file in dropped} - gone.keys()
        chosen: list[File] = []
        if (asked := set(names) - only_history) or not names:
            chosen = chosen_among(opened, gone, asked, "is not gone, or has nothing to forget")
        closing, keys = opened.closing(), {file.key for file in chosen}
        closed = {file.key for file in chosen if closing and file.counted and closing.covers(file.key)}
        left = leftovers(opened, look, unreachable, renew=not dry_run)
        if closing:
            for output, receipts in left.items():
                left[output] = [one for one in receipts if not closing.covers(one.of.key)]

        for file in chosen:
            if file.key in closed:
                again = ". Then forget its history again" if history else ""
                yield f"{name_of(opened, file)} is closed: its rows stay until this is approved{again}"
            else:
                yield f"{verb} {name_of(opened, file)}: {_all_that_goes(look, file, left, history)}"
        yield from (f"{verb} the history of {name}" for name in sorted(only_history))
        for output, receipts in left.items() if not names else ():
            if rows := sum(one.rows for one in receipts if one.of.key not in keys):
                yield f"{verb} what is no longer declared: {rows_in(output, rows)}"
        if history and (chosen or dropped) and opened.mirror.loaded:
            yield "The flows that load this one keep their own earlier results, which may hold these rows."
        if dry_run:
            return

        for output, receipts in left.items():
            remove_rows(opened, output, [one for one in receipts if not names or one.of.key in keys])
        if not (names or closing):
            emptied = left.keys() - opened.flow.targets.values()
            staying = [one.stored for one in opened.noted_outputs("outputs") if one not in emptied]
            opened.save([], notes={"outputs": staying})
        unclosed = (file for file in chosen if file.key not in closed)
        _forget_files(opened, chosen, [file.id for file in (*unclosed, *dropped) if history])
    if unreachable:
        raise UnavailableError(" ".join([*unreachable, "All else was forgotten."]))


def _forgettable(look: Look, is_named: bool, orphans: bool) -> Iterator[File]:
    """The files that are gone. One that is kept, or in a folder that cannot be read, must be asked for."""
    facts, listing = look.facts, look.listing
    if listing.unreachable and not listing.has_empty_archive:
        raise UnavailableError(
            f"Nothing was forgotten, as nobody can tell what is gone. {listing.unreachable}"
        )
    hidden = tuple(f"{place}/" for place in listing.unreadable)
    for key, file in facts.files.items():
        if not _is_gone(file, look) or (listing.has_empty_archive and not file.archived):
            continue
        is_orphan = is_kept(file, facts.on_delete) if file.gone_at else facts.on_delete == "keep"
        is_hidden = f"{key}/".startswith(hidden) or key in listing.ambiguous
        if is_named or (not is_hidden and (orphans or not is_orphan)):
            yield file


def _is_gone(file: File, look: Look) -> bool:
    """Whether it is not listed, or only a different file of the same name is."""
    key, listed = file.key, look.facts.listed
    if key == WHOLE and look.flow.places.is_batch:
        return not listed
    if key not in listed or key in look.listing.originals:
        return True
    # A listed file that is back with its old bytes is recorded as gone only until a run has read it.
    return any(one.kind == "rival" and one.subject == listed[key].revision for one in file.setbacks)


def _dropped_files(opened: OpenFlow, look: Look, names: Collection[str]) -> list[File]:
    """The files of which only history is left."""
    present = {file.id for file in look.facts.files.values()}
    files = (one.file for one in opened.ledger.past.stories(opened.id) if one.file.id not in present)
    return [file for file in files if not names or name_of(opened, file) in names]


def _all_that_goes(look: Look, file: File, left: Existing, history: bool) -> str:
    assert look.found
    declared = {output: list(some.values()) for output, some in look.found.ours.items()}
    text = what_goes(file, look.facts.files.get(WHOLE), declared, left)
    stays = look.notes.get(HISTORY_SECONDS) and not history
    return f"{text}. Its history stays, without --history" if stays else text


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
