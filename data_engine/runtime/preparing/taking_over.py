"""Taking over what the destinations hold and the ledger or the store lacks."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from data_engine import migrations
from data_engine.errors import UnavailableError
from data_engine.ledger.rows import Edit
from data_engine.model.facts import Decision, File, Result, Success, Version, new_id
from data_engine.model.receipts import Output, Receipt
from data_engine.runtime.looking.listing import fetch, list_flow
from data_engine.runtime.looking.survey import Survey, survey
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.preparing.filling import fill_store
from data_engine.runtime.scratch import scratch_folder
from data_engine.storage.fingerprints import digest_of
from data_engine.storage.names import short_hash


def take_over_outputs(opened: OpenFlow, *, adopted_by: str | None = None) -> None:
    """Record the rows that the ledger does not know of, and copy those that the store lacks into it.

    Another ledger's rows are taken if a person has adopted them, or if they are provably this flow's.
    """
    with opened.syncing():
        found, notes = survey(opened, wait=True), opened.notes()
        since = notes.get("behind_since", opened.ledger.sequence(opened.id))
        if strangers := found.strangers if adopted_by is None else adoptable(opened, found):
            if adopted_by is None:
                _require_proof(opened, strangers)
            writers = defaultdict[tuple[str, str], int](int)
            for of in (receipt.of for receipts in strangers.values() for receipt in receipts):
                writers[of.ledger, of.flow] = max(writers[of.ledger, of.flow], of.sequence)
            decisions = [
                Decision(
                    kind="adopt",
                    subject={"ledger": ledger, "flow": flow, "sequence": last},
                    by=adopted_by or "",
                    at=time.time(),
                )
                for (ledger, flow), last in writers.items()
            ]
            opened.ledger.save(
                opened.id, [], decisions=decisions, notes={"behind_since": (since := -1), "store": None}
            )
            found = survey(opened, wait=True)
        elif found.is_ahead:
            opened.ledger.set_notes(opened.id, {"behind_since": since, "store": None})
        opened.ledger.save(opened.id, list(_files_from_receipts(opened, found, since)))
        for output in (
            output for output, held in found.ours.items() if any(not one.match for one in held.values())
        ):
            opened.note_output("outputs", output)
        fill_store(opened, found)
        opened.log_everything()
        migrations.clear_away(opened, opened.flow, opened.destination, found.ours)
        opened.ledger.set_notes(opened.id, {"behind_since": None, "store": opened.store.born})


def adoptable(opened: OpenFlow, found: Survey) -> dict[Output, list[Receipt]]:
    """What `adopt` takes: the strangers, and in a mirror the files of a vanished flow with this source."""
    flow, known = opened.flow, opened.ledger.note_of_each("identity")
    by_output = {output: list(receipts) for output, receipts in found.strangers.items()}
    for output in (output for output in found.others if output.is_folder):
        for receipt in found.others[output].values():
            if receipt.of.source == flow.source_id and receipt.of.flow not in (flow.id, *known):
                by_output.setdefault(output, []).append(receipt)
    return by_output


def _require_proof(opened: OpenFlow, strangers: Mapping[Output, Sequence[Receipt]]) -> None:
    flow, receipts = opened.flow, [receipt for some in strangers.values() for receipt in some]
    # Where this ledger has written, another's receipts are not those of a ledger that it replaces.
    is_first_time = strangers.keys().isdisjoint(opened.noted_outputs("outputs"))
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
    listing, digests = list_flow(opened, {}), {one.of.digest for one in receipts}
    sizes, is_batch, found = {one.of.size for one in receipts}, opened.flow.places.is_batch, []
    if listing.unreachable:
        raise UnavailableError(listing.unreachable)
    for key in sorted(listing.files):
        with suppress(OSError), scratch_folder(opened.state) as folder:
            if is_batch or listing.files[key].size in sizes:
                found.append(digest_of(fetch(opened, listing, listing.files[key], folder)))
        if digests.intersection(found[-1:]):
            return True
    return is_batch and short_hash(*sorted(listing.files), *found) in digests


def _files_from_receipts(opened: OpenFlow, found: Survey, since: int) -> Iterator[Edit]:
    """A success for each file whose rows were written after `since`, by an attempt that the ledger lacks."""
    files, by_key = opened.files(), defaultdict(list)
    known = {success.id for file in files.values() for success in file.successes}
    for output, held in found.ours.items():
        for receipt in held.values():
            file = files.get(receipt.of.key)
            is_news = file is None or not file.successes or file.sequence < receipt.of.sequence
            if is_news and receipt.of.sequence > since and receipt.of.attempt not in known:
                by_key[receipt.of.key].append((output, receipt))
    for key, held_in in by_key.items():
        of, old = max((receipt.of for _, receipt in held_in), key=lambda of: of.sequence), files.get(key)
        file = old or File(key=key, source=of.source, modified=of.modified)
        version = (
            file.version
            if file.version.digest == of.digest
            else Version(digest=of.digest, size=of.size, time=of.modified)
        )
        # A sink may have run after its receipt was written, and is not sent again on a guess.
        version = replace(version, sinks="done") if of.sinks or not of.attempt else version
        success = Success(
            id=of.attempt or new_id(),
            at=time.time(),
            key=key,
            version=version.id,
            digest=of.digest,
            size=of.size,
            time=of.modified,
            code=of.version,
            results=tuple(
                _result_in(output, receipt) for output, receipt in held_in if receipt.of.digest == of.digest
            ),
            own_sql=of.unrepeatable,
            is_whole=False,
        )
        yield (
            old,
            replace(
                file.with_success(success),
                version=version,
                revision="",
                counted=success.id,
                gone_at=0,
                on_delete="",
                setbacks=(),
            ),
        )


def _result_in(output: Output, receipt: Receipt) -> Result:
    return Result(
        output=receipt.output,
        content=receipt.content,
        stored=receipt.of.result,
        rows=receipt.rows,
        columns=receipt.columns,
        table=output.stored if receipt.match else (),
        match=receipt.match,
    )
