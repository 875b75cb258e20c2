"""Taking over what the destinations hold and the ledger or the store lacks."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from data_engine import migrations
from data_engine.errors import UnavailableError
from data_engine.ledger.past import HISTORY_FROM
from data_engine.ledger.rows import Edit
from data_engine.model.column_names import name_key
from data_engine.model.facts import Decision, File, Result, Success, Version, new_id
from data_engine.model.receipts import Output, Provenance, Receipt
from data_engine.model.shape import shape_of
from data_engine.planning.closing import CLOSINGS
from data_engine.runtime.looking.listing import fetch, list_flow
from data_engine.runtime.looking.survey import Survey, survey
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.filling import Copy, copies_by_key, fill_store, holds
from data_engine.runtime.scratch import scratch_folder
from data_engine.storage.fingerprints import digest_of
from data_engine.storage.names import short_hash

Strangers = Mapping[Output, Sequence[Receipt]]


def take_over_outputs(opened: OpenFlow, *, adopted_by: str | None = None) -> None:
    """Record the rows that the ledger does not know of, and copy those that the store lacks into it.

    Another ledger's rows are taken if a person has adopted them, or if they are provably this flow's.
    The notes `behind_since` and `store` say that this is unfinished, so that it goes on after a kill.
    """
    with opened.syncing():
        found = survey(opened, wait=True)
        since = opened.notes().get("behind_since", opened.ledger.sequence(opened.id))
        strangers = found.strangers if adopted_by is None else adoptable(opened, found)
        if strangers and adopted_by is None:
            _require_proof(opened, strangers)
        since = -1 if strangers else since
        decisions = list(_adoptions(strangers, adopted_by or ""))
        opened.ledger.save(opened.id, [], decisions=decisions, notes={"behind_since": since, "store": None})
        if strangers:
            found = survey(opened, wait=True)
        unknown = list(_files_from_receipts(opened, found, since))
        notes = {HISTORY_FROM: time.time()} if unknown else {}
        opened.ledger.save(opened.id, unknown, decisions=list(_lost_closing(opened, found)), notes=notes)
        opened.ledger.save(opened.id, list(results_that_are_back(opened, found)))
        for output, existing in found.ours.items():
            if any(not one.match for one in existing.values()):
                opened.note_output("outputs", output)
        fill_store(opened, found)
        opened.log_everything()
        migrations.clear_away(opened, opened.flow, opened.destination, found.ours)
        opened.ledger.set_notes(opened.id, {"behind_since": None, "store": opened.store.born})


def results_that_are_back(opened: OpenFlow, found: Survey) -> Iterator[Edit]:
    """Lost results that an output turns out to hold, as when a share was not mounted the last time."""
    lacking = {key: file for key, file in opened.files().items() if file.shown and not file.shown.is_whole}
    copies = copies_by_key(found) if lacking else {}
    for key, file in lacking.items():
        assert file.shown
        back = [
            _result_in(output, receipt)
            for output, receipt in copies.get(key, ())
            if receipt.of.digest == file.shown.digest
            if not any(holds(result, (output, receipt)) for result in file.shown.results)
        ]
        if back:
            yield file, file.with_success(replace(file.shown, results=(*file.shown.results, *back)))


def adoptable(opened: OpenFlow, found: Survey) -> dict[Output, list[Receipt]]:
    """What `adopt` takes: the strangers, and in a mirror the files of a vanished flow with this source."""
    flow, known = opened.flow, opened.ledger.note_of_each("identity")
    by_output = {output: list(receipts) for output, receipts in found.strangers.items()}
    for output in (output for output in found.others if output.is_folder):
        for receipt in found.others[output].values():
            if receipt.of.source == flow.source_id and receipt.of.flow not in (flow.id, *known):
                by_output.setdefault(output, []).append(receipt)
    return by_output


def _adoptions(strangers: Strangers, by: str) -> Iterator[Decision]:
    """One for each writer. It covers what that has written so far, so that writing again is noticed."""
    latest = defaultdict[tuple[str, str], int](int)
    for of in (receipt.of for receipts in strangers.values() for receipt in receipts):
        latest[of.ledger, of.flow] = max(latest[of.ledger, of.flow], of.sequence)
    outputs = [output.stored for output in strangers]
    for (ledger, flow), sequence in latest.items():
        subject = {"ledger": ledger, "flow": flow, "sequence": sequence, "outputs": outputs}
        yield Decision(kind="adopt", subject=subject, by=by, at=time.time())


def _lost_closing(opened: OpenFlow, found: Survey) -> Iterator[Decision]:
    """If the newest receipt knows of a closing that the ledger does not, the period stays closed."""
    receipts = [one for existing in found.ours.values() for one in existing.values()]
    newest = max((one.of for one in receipts), key=lambda of: of.sequence, default=Provenance())
    known, closing = opened.ledger.decisions(opened.id, CLOSINGS), opened.closing()
    is_news = not known or known[-1].at * 1e6 < newest.sequence
    if is_news and newest.closed > (str(closing.last_day) if closing else ""):
        columns = sorted({name_key(column.name) for one in receipts for column in one.columns})
        subject = {"last_day": newest.closed, "columns": columns, "shape": shape_of(opened.flow)}
        yield Decision(kind="close", subject=subject, at=time.time(), note="as the outputs' receipts say")


def _require_proof(opened: OpenFlow, strangers: Strangers) -> None:
    flow, receipts = opened.flow, [receipt for some in strangers.values() for receipt in some]
    # If this ledger has already written to an output or adopted it, the other ledger is alive, and not lost.
    subjects = (decision.subject for decision in opened.ledger.decisions(opened.id, ["adopt"]))
    adopted = [Output.from_stored(one) for subject in subjects for one in subject.get("outputs", ())]
    is_first_time = strangers.keys().isdisjoint([*opened.noted_outputs("outputs"), *adopted])
    is_alike = all((one.of.flow, one.of.source) == (flow.id, flow.source_id) for one in receipts)
    if not (is_first_time and is_alike and _has_one_of_their_files(opened, receipts)):
        raise UnavailableError(
            f"Another ledger's flow {receipts[0].of.flow} has written to {next(iter(strangers))}, so this "
            "flow does not. If that is another project, give each its own outputs. If it is this one, as "
            f"after its ledger was lost, run: data-engine adopt {flow.short_name}"
        )


def _has_one_of_their_files(opened: OpenFlow, receipts: Sequence[Receipt]) -> bool:
    if opened.flow.places.source is None:
        return True
    if (listing := list_flow(opened, {})).unreachable:
        raise UnavailableError(listing.unreachable)

    def digests_of(keys: Iterable[str]) -> Iterator[str]:
        for key in keys:
            with suppress(OSError), scratch_folder(opened.state) as folder:
                yield digest_of(fetch(opened, listing, listing.files[key], folder))

    keys, theirs = sorted(listing.files), {one.of.digest for one in receipts}
    if opened.flow.places.is_batch:
        return short_hash(*keys, *digests_of(keys)) in theirs
    sizes = {one.of.size for one in receipts}
    return not theirs.isdisjoint(digests_of(key for key in keys if listing.files[key].size in sizes))


def _files_from_receipts(opened: OpenFlow, found: Survey, since: int) -> Iterator[Edit]:
    """A success for each file whose rows were written after `since`, by an attempt that the ledger lacks."""
    files, by_key = opened.files(), defaultdict(list)
    known = {success.id for file in files.values() for success in file.successes}
    for output, existing in found.ours.items():
        for receipt in existing.values():
            file = files.get(receipt.of.key)
            is_news = file is None or not file.successes or file.sequence < receipt.of.sequence
            if is_news and receipt.of.sequence > since and receipt.of.attempt not in known:
                by_key[receipt.of.key].append((output, receipt))
    for key, copies in by_key.items():
        yield files.get(key), _as_the_receipts_say(files.get(key), copies)


def _as_the_receipts_say(file: File | None, copies: Sequence[Copy]) -> File:
    of = max((receipt.of for _, receipt in copies), key=lambda of: of.sequence)
    file = file or File(key=of.key, source=of.source, modified=of.modified)
    version = file.version
    if version.digest != of.digest:
        version = Version(digest=of.digest, size=of.size, time=of.modified)
    if of.sinks or not of.attempt:  # A sink may have run since the receipt, and is not sent again on a guess.
        version = replace(version, sinks="done")
    success = Success(
        id=of.attempt or new_id(),
        at=time.time(),
        key=of.key,
        version=version.id,
        digest=of.digest,
        size=of.size,
        time=of.modified,
        code=of.version,
        results=tuple(
            _result_in(output, one) for output, one in copies if one.of.digest == of.digest or one.ending
        ),
        own_sql=of.unrepeatable,
        is_whole=False,
    )
    file = replace(file, version=version, revision="", gone_at=0, on_delete="", setbacks=())
    return replace(file.with_success(success), counted=success.id)


def _result_in(output: Output, receipt: Receipt) -> Result:
    return Result(
        output=receipt.output,
        content=receipt.content,
        stored=receipt.of.result,
        rows=receipt.rows,
        columns=receipt.columns,
        table=output.stored if receipt.match else (receipt.ending,) if receipt.ending else (),
        match=receipt.match,
    )
