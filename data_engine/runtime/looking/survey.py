"""Reading the receipts in a flow's outputs, and saying whose each is. Nothing is ours by resemblance."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from data_engine.destinations.parquet import ParquetDestination
from data_engine.errors import BusyError
from data_engine.model.receipts import Output, Provenance, Receipt
from data_engine.model.steps import WriteExcel
from data_engine.planning.choose import Mirror, both_write
from data_engine.planning.copies import Receipts
from data_engine.runtime.looking.resting import Rest
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.quiet.left_out import NONE_LEFT_OUT, LeftOut
from data_engine.runtime.quiet.outputs import NotAsOnTheRosterError, receipts_in_view
from data_engine.storage.folders import ignores_case
from data_engine.storage.locks import lock_timeout
from data_engine.workspace.folders import has_vanished


@dataclass
class Survey:
    """By output and slot. An output that was busy is in none of these."""

    ours: dict[Output, dict[str, Receipt]] = field(default_factory=dict)
    """What the sync looks after."""
    undeclared: dict[Output, list[Receipt]] = field(default_factory=lambda: defaultdict(list))
    """This flow's, and of an output that it no longer declares."""
    others: dict[Output, dict[str, Receipt]] = field(default_factory=lambda: defaultdict(dict))
    strangers: dict[Output, list[Receipt]] = field(default_factory=lambda: defaultdict(list))
    """Those of `others` that another ledger wrote, and beside which the flow must not write."""
    is_ahead: bool = False
    """A receipt is later than all that the ledger knows, so an older ledger has been put back."""
    may_rest: list[tuple[Rest, Receipts]] = field(default_factory=list)
    """What to keep of the outputs that were asked, if they turn out to hold what counts."""
    left_out: LeftOut = NONE_LEFT_OUT
    """The quiet files. Their receipts were found unchanged, and are in none of the other fields."""


def survey(opened: OpenFlow, *, wait: bool, also: Collection[Output] = ()) -> Survey:
    """With `wait`, every output is asked, and one that another flow is writing to is waited for."""
    while True:
        try:
            return _survey(opened, left_out := opened.left_out(), wait, also)
        except NotAsOnTheRosterError:
            # If more files have come into view meanwhile, a run has changed them, which may explain it.
            if opened.left_out().keys == left_out.keys:
                opened.see_all()


def _survey(opened: OpenFlow, left_out: LeftOut, wait: bool, also: Collection[Output]) -> Survey:
    flow, found, is_ours = opened.flow, Survey(left_out=left_out), ownership(opened)
    declared = dict.fromkeys(flow.targets.values())
    for name in (name for name, step in flow.writes.items() if isinstance(step, WriteExcel)):
        if isinstance(mirror := opened.destination(flow.targets[name]), ParquetDestination):
            mirror.look_for_workbooks()

    @cache
    def is_known(flow_id: str) -> bool:
        """Whether it is another flow of this project, which looks after its own rows."""
        if flow_id == flow.id or flow.origin.workspace is None or "/" not in flow_id:
            return flow_id != flow.id
        return not has_vanished(flow_id, flow.workspace) or flow_id in opened.ledger.note_of_each("identity")

    for output in dict.fromkeys([*declared, *opened.noted_outputs("helper_tables"), *also]):
        if (receipts := _kept_or_asked_for(opened, output, found, wait)) is None:
            continue
        found.ours[output], is_target = {}, output in declared
        for slot, receipt in receipts.items():
            is_declared = flow.targets.get(receipt.output) == output if output.is_folder else is_target
            if is_ours(receipt.of) and (receipt.match or is_declared):
                found.ours[output][slot] = receipt
            elif is_ours(receipt.of):
                found.undeclared[output].append(receipt)
            # A flow that a script has built is not remembered, so it owns no file and is refused none.
            elif flow.origin.workspace and "/" in receipt.of.flow:
                found.others[output][slot] = receipt
                is_rival = receipt.of.flow == flow.id or (
                    is_declared and not output.is_folder and not is_known(receipt.of.flow)
                )
                if is_rival and receipt.of.ledger != opened.store.ledger_id:
                    found.strangers[output].append(receipt)
    own = (one.of for existing in found.ours.values() for one in existing.values())
    sequences = (of.sequence for of in own if (of.ledger, of.flow) == (opened.store.ledger_id, flow.id))
    found.is_ahead = max(sequences, default=0) > opened.ledger.sequence(flow.id)
    opened.mirror = _mirror(opened, found)
    return found


def _kept_or_asked_for(opened: OpenFlow, output: Output, found: Survey, wait: bool) -> Receipts | None:
    """An output's receipts, or `None` if it is busy."""
    rest = Rest(opened, output, found.left_out) if not wait and Rest.suits(opened, output) else None
    if rest and (kept := rest.receipts()) is not None:
        return kept
    if found.left_out and output in opened.flow.targets.values():
        receipts = _once_free(opened, output, partial(receipts_in_view, opened, output, found.left_out), wait)
    else:
        receipts = receipts_in(opened, output, wait=wait)
    if rest and receipts is not None:
        found.may_rest.append((rest, receipts))
    return receipts


def ownership(stores: FlowStores) -> Callable[[Provenance], bool]:
    """A test of whether rows are this flow's: written by it, or given to it by `rename` or `adopt`."""
    own, since = (stores.store.ledger_id, stores.id), stores.notes().get("since", 0)
    given: dict[tuple[str, str], int] = defaultdict(lambda: -1)
    for decision in stores.ledger.decisions(stores.id, ("rename", "adopt")):
        writer = decision.subject["ledger"], decision.subject["flow"]
        given[writer] = max(given[writer], decision.subject["sequence"])
    return lambda of: (
        ((of.ledger, of.flow) == own and of.sequence >= since) or of.sequence <= given[of.ledger, of.flow]
    )


def receipts_in(stores: FlowStores, output: Output, *, wait: bool) -> Receipts | None:
    """`None` if the output is busy."""
    if isinstance(destination := stores.destination(output), ParquetDestination):
        destination.remember(output, stores.ledger.paths.receipts(stores.id))
    return _once_free(stores, output, partial(destination.receipts, output), wait)


def _once_free(
    stores: FlowStores, output: Output, ask: Callable[[], Receipts], wait: bool
) -> Receipts | None:
    started = time.monotonic()
    while True:
        try:
            with stores.backing_off(output):
                return ask()
        except BusyError as error:
            if not wait:
                return None
            if time.monotonic() > started + min(error.patience, lock_timeout()):
                raise
            time.sleep(0.02)


def _mirror(opened: OpenFlow, found: Survey) -> Mirror:
    flow, taken = opened.flow, {}
    folder = next((target for target in flow.targets.values() if target.is_folder), None)
    for name, receipt in found.others.get(folder, {}).items() if folder else ():
        if receipt.of.ledger == opened.store.ledger_id:
            taken[name] = both_write(receipt.of.key, receipt.of.flow, name)
        else:
            taken[name] = (
                f"cannot be written: {name} was written by the flow {receipt.of.flow}, which has another "
                "ledger. Give the two flows different mirrors. If that flow no longer exists, delete the "
                f"file, or take its files over with: data-engine adopt {flow.short_name}"
            )
    for owner in opened.ledger.paths.hand_written_by_others(flow.id) if folder else ():
        if (name := owner.path.removeprefix(f"{flow.mirror_id}/")) != owner.path:
            taken[name] = both_write(owner.key, owner.flow, name)
    mirror, root = opened.mirror._replace(taken=taken), flow.places.local_mirror
    return mirror._replace(ignores_case=_case_test(root)) if root else mirror


@cache
def _case_test(folder: Path) -> Callable[[], bool]:
    """The same object each time, so that a `Mirror` that has not changed is equal to the last one."""
    return partial(ignores_case, folder)
