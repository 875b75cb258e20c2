"""A flow whose module was renamed takes over the files and outputs that it had under its old name."""

import time
from dataclasses import replace
from typing import NamedTuple

from data_engine.errors import UnavailableError
from data_engine.ledger.past import HISTORY_FROM, HISTORY_SECONDS
from data_engine.ledger.rows import Edit
from data_engine.model.facts import Decision, now_as_sequence
from data_engine.planning.archiving import free_name
from data_engine.runtime.lease import live_leases
from data_engine.runtime.open_flow import FlowStores, OpenFlow
from data_engine.runtime.syncing.tidying import forget_caches
from data_engine.workspace.code import read_code
from data_engine.workspace.folders import has_vanished

_CARRIED_NOTES = ("folders", "behind_since", "migrating", HISTORY_FROM, HISTORY_SECONDS)


class InTheWay(NamedTuple):
    same: list[str]
    """The vanished flows that are surely this one."""
    unclear: list[str]
    """Those whose rows are where this flow, which is new, would write."""


def vanished_flows_in_the_way(opened: OpenFlow) -> InTheWay:
    flow, found, mine = opened.flow, InTheWay([], []), opened.flow.identity
    for other, theirs in sorted(opened.ledger.note_of_each("identity").items()):
        if other == flow.id or not has_vanished(other, flow.workspace):
            continue
        old, is_new = FlowStores(other, opened.home), not opened.files()
        code = read_code(flow.workspace.module(flow.short_name))
        has_its_source = theirs["source"] == mine["source"]
        has_its_code = theirs["version"] == code.digest_as(other.partition("/")[2])
        has_its_outputs = is_new and mine["outputs"] and theirs["outputs"] == mine["outputs"]
        if has_its_source and (has_its_code or has_its_outputs):
            found.same.append(other)
        elif is_new and any(file.successes for file in old.files().values()):
            shared = {*old.noted_outputs("outputs")} & {*flow.targets.values()}
            # Flows on other sources may share a mirror, since their files keep out of each other's way.
            if any(has_its_source or not output.is_folder for output in shared):
                found.unclear.append(other)
    return found


def follow_or_wait(opened: OpenFlow) -> None:
    """The caller holds the flow's gate."""
    same, unclear = vanished_flows_in_the_way(opened)
    if len(same) == 1:
        take_over_flow(opened, same[0])
    elif (others := [*same, *unclear]) and not opened.files():
        old, new = others[0].partition("/")[2], opened.flow.short_name
        raise UnavailableError(
            f"It would write where the rows of {others[0]} are, whose module has vanished. If this is that "
            f"flow, run: data-engine rename {old} {new}. If those rows are to go, run: data-engine forget "
            f"{old}"
        )


def take_over_flow(opened: OpenFlow, other: str, by: str = "") -> None:
    """Give this flow the facts of the flow `other`. The next sync writes their rows under the new name."""
    old = FlowStores(other, opened.home)
    if live_leases(old) or live_leases(opened):  # If this flow started now, it would take every file for new.
        raise UnavailableError(f"A run of {other}, as this flow was called before, is still going.")
    opened.journal.recover()
    old.put_back_the_past()
    mine, theirs, edits = opened.files(), old.files(), list[Edit]()
    for key in mine.keys() & theirs.keys():
        own, earlier = mine[key], theirs[key]
        if not own.latest:
            edits.append((own, None))
        elif key and earlier.gone_at and earlier.latest and earlier.version.digest != own.version.digest:
            name = free_name(key, lambda name: name in mine or name in theirs)
            edits.append((earlier, replace(earlier, key=name, on_delete="set_aside")))
        else:
            edits.append((earlier, None))
    notes = {name: value for name, value in old.notes().items() if name in _CARRIED_NOTES}
    for name in ("outputs", "helper_tables"):
        outputs = dict.fromkeys([*opened.noted_outputs(name), *old.noted_outputs(name)])
        notes[name] = [output.stored for output in outputs]
    subject = {"ledger": opened.store.ledger_id, "flow": other, "sequence": now_as_sequence()}
    decision = Decision(kind="rename", subject=subject, by=by, at=time.time())
    notes |= {"identity": opened.flow.identity, "store": None, "shape": None}
    opened.ledger.hand_over(other, opened.id, edits, [decision], notes)
    opened.copy_the_past(whole=True)  # Once the log has the new name, history is looked for under that.
    opened.log_everything()
    old.log_everything()
    forget_caches(old)
