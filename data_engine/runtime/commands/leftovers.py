"""What a flow has left in its outputs, for `forget`: finding it, saying what it is, and removing it."""

from collections.abc import Sequence

from data_engine.errors import FlowValidationError, UnavailableError
from data_engine.model.display import counted
from data_engine.model.facts import File
from data_engine.model.receipts import Output, Receipt, stored_path
from data_engine.model.seams import Change
from data_engine.runtime.looking.look import Look
from data_engine.runtime.looking.survey import ownership, receipts_in
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.syncing.sync import sync

Existing = dict[Output, list[Receipt]]


def leftovers(opened: OpenFlow, look: Look, unreachable: list[str], *, renew: bool) -> Existing:
    """This flow's rows in the outputs that it no longer declares.

    Such an output may be a declared one under another address, and must then be spared. To find out, a new
    receipt is written to each declared output: if it also shows at the old address, the two are one.
    """
    assert look.found
    declared = dict.fromkeys(opened.flow.targets.values())
    old = [output for output in opened.noted_outputs("outputs") if output not in declared]
    if old and renew:
        # Saving the same note again gives the new receipts a new sequence number.
        opened.save([], notes={"outputs": [one.stored for one in opened.noted_outputs("outputs")]})
        sync(opened, renew=True)
    live = own_receipts(opened, list(declared), unreachable) if old else {}
    left = {
        output: [one for one in some if not one.match]
        for output, some in own_receipts(opened, old, unreachable).items()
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


def own_receipts(stores: FlowStores, outputs: Sequence[Output], unreachable: list[str]) -> Existing:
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


def remove_rows(stores: FlowStores, output: Output, receipts: Sequence[Receipt]) -> None:
    if receipts:
        stores.destination(output).apply(output, Change(remove=receipts))
    if receipts and output.is_folder:
        stores.ledger.paths.set_receipts(
            stores.id, {}, [stored_path(output.location.address, one.name) for one in receipts]
        )


def what_goes(file: File, batch: File | None, *found: Existing) -> str:
    counts = (
        (output, sum(one.rows for one in some if one.of.key == file.key))
        for existing in found
        for output, some in existing.items()
    )
    parts = [rows_in(output, rows) for output, rows in counts if rows]
    stored = {result.stored: result.rows for success in file.successes for result in success.results}
    parts += [f"{counted(sum(stored.values()), 'row')} in the store"] if stored else []
    earlier = (one for one in batch.successes if one.id != batch.counted) if batch else ()
    if rows := sum(result.rows for one in earlier if file.key in one.members for result in one.results[:1]):
        parts.append(f"the batch's earlier results that it was in ({counted(rows, 'row')}) in the store")
    if batch and batch.shown and file.key in batch.shown.members:
        parts.append("its rows in the outputs when the batch next runs")
    parts += ["its copy in the store"] if file.version.original else []
    parts += [f"the hand-written {one.path}" for one in file.written if one.kind == "own"]
    return ", ".join(parts) or "it has no rows of its own"


def rows_in(output: Output, count: int) -> str:
    text = f"{counted(count, 'row')} in {output}"
    if output.location.kind == "delta":
        text += " (its earlier versions keep them until you run VACUUM)"
    return text
