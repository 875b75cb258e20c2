"""`latest_by`: how a resend replaces its original.

The files that agree on the fields of `latest_by` form a group, and `order.py` says which of them is the
later. The group's *leader* is its latest file that has not failed or gone. Only the leader counts.

1. A resend arrives and becomes the leader. It is due, and its status lists the original under `removals`.
   The original is `pending`, and keeps its outputs for now.
2. If the resend loads, one commit adds its rows and takes the original's away. The original is `superseded`.
3. If the resend fails, nothing is committed, and the original is the leader again.
4. If the resend is deleted later, the original becomes the leader and is due, with the resend under its
   `removals`.

This module only plans. `_remove_replaced_units` in `runtime/running/unit.py` puts the `removals` into the
leader's commit.

A batch is a single unit, so it is simply given the latest file of each group, by `earlier_files`. If one of
those fails, `runtime/running/batch_resends.py` tries again with the file before it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from data_engine.model.files import FileVersion
from data_engine.model.pattern import FieldValue
from data_engine.model.records import Record
from data_engine.planning.facts import Facts
from data_engine.planning.gone import removal_kind
from data_engine.planning.order import group_of, rank
from data_engine.planning.status import Removal, RemovalKind, Status


def choose_latest(statuses: Mapping[str, Status], facts: Facts) -> dict[str, Status]:
    """The statuses that change because only each group's leader counts."""
    groups = defaultdict(list)
    for key, status in statuses.items():
        if status.state != "removed" and key in facts.fields:
            groups[group_of(facts.fields[key], facts.trigger.latest_by or ())].append(status)
    changed: dict[str, Status] = {}
    for group in groups.values():
        if len(group) > 1:
            group.sort(key=lambda one: rank(_last_seen(one.key, facts), facts.fields[one.key]), reverse=True)
            changed |= _judge_group(group, facts)
    # A renamed file's old outputs go when its new name loads. A superseded name never will, so they go now.
    for key in [key for key, status in changed.items() if status.state == "superseded" and not status.action]:
        for old in statuses[key].removals:
            if old.key not in facts.units:
                changed[old.key] = _removing(statuses[old.key], old)
    return changed


def superseded_reason(successor: str) -> str:
    return f"replaced by {successor}, which is later"


def _last_seen(key: str, facts: Facts) -> FileVersion:
    return facts.units.get(key) or FileVersion(key, "", 0, facts.records[key].modified)


def _judge_group(latest_first: list[Status], facts: Facts) -> dict[str, Status]:
    """Find one group's leader, and give the statuses that change because of it.

    A listed file that is later than the leader has failed. An earlier one waits until the leader has loaded,
    and is then superseded.
    """
    old_names = {old.key for status in latest_first for old in status.removals if old.kind == "move"}
    group = [status for status in latest_first if status.key not in old_names]
    leader = next((status for status in group if _can_lead(status, facts)), None)
    if leader is None:
        return {}
    leader_has_loaded = leader.state in ("done", "outdated", "orphaned")
    leaders_place = group.index(leader)
    changed, replaced = {}, []
    for place, status in enumerate(group):
        if status is leader or _must_be_left_alone(status, facts):
            continue
        key, record = status.key, facts.records.get(status.key)
        has_outputs, is_listed = bool(record and record.has_outputs), key in facts.units
        is_failed_resend = is_listed and place < leaders_place
        kind: RemovalKind = "withdraw" if is_failed_resend else "supersede"
        removal = Removal(key, removal_kind(record, facts) if record and not is_listed else kind, leader.key)
        if has_outputs and not leader_has_loaded:
            replaced.append(removal)

        if is_failed_resend:
            if status.action == "retry":  # If the retry works, this file takes the leader's place.
                changed[key] = status._replace(removals=_replaced_by(key, group, facts), needs_sweep=True)
            elif has_outputs and leader_has_loaded:
                changed[key] = _removing(status, removal)
        elif not leader_has_loaded:
            if is_listed or has_outputs:
                waits = f"waits to see whether {leader.key} replaces it"
                changed[key] = Status(key, "pending", waits if is_listed else f"gone; {waits}")
        elif is_listed or status.state == "orphaned":
            changed[key] = _superseded(removal, record, facts)
    if leader.action in ("run", "resume", "reuse"):
        changed[leader.key] = _due_leader(leader, replaced, group, facts)
    return changed


def _can_lead(status: Status, facts: Facts) -> bool:
    if status.key in facts.units:
        return status.state != "failed"
    # A deleted file leads only while its outputs stay. If it is pending, it is about to be removed or moved.
    is_leaving = status.action == "remove" or (status.state == "pending" and status.key not in facts.doubts)
    return not is_leaving and facts.records[status.key].has_outputs


def _must_be_left_alone(status: Status, facts: Facts) -> bool:
    """Whether it is too early to say what becomes of a file: it is running, settling or in doubt."""
    record = facts.records.get(status.key)
    in_doubt = status.key in facts.doubts or bool(record and record.doubted)
    return in_doubt or status.state in ("running", "settling")


def _due_leader(leader: Status, replaced: list[Removal], group: list[Status], facts: Facts) -> Status:
    """The leader's status, with the files that it replaces added to its `removals`.

    If one of those must be left alone for now, the leader waits. Otherwise both would count for a while.
    """
    for other in group:
        record = facts.records.get(other.key)
        if other is not leader and record and record.has_outputs and _must_be_left_alone(other, facts):
            reason = "waits for the other files that it may replace"
            return Status(leader.key, "pending" if facts.doubts else "settling", reason)
    return leader._replace(removals=(*leader.removals, *replaced), needs_sweep=True)


def _replaced_by(successor: str, group: list[Status], facts: Facts) -> tuple[Removal, ...]:
    """The other files of the group that have outputs, which they lose if `successor` loads."""
    others = (facts.records.get(status.key) for status in group if status.key != successor)
    return tuple(
        Removal(one.key, "supersede" if one.key in facts.units else removal_kind(one, facts), successor)
        for one in others
        if one and one.has_outputs
    )


def _superseded(removal: Removal, record: Record | None, facts: Facts) -> Status:
    """The status `superseded`. It asks for a run, unless the ledger has recorded that already."""
    status = Status(removal.key, "superseded", superseded_reason(removal.successor))
    file = facts.units.get(removal.key)
    # A superseded file has outputs again if a backup has brought them back.
    recorded = record and not record.has_outputs and (record.outcome, record.reason, record.revision)
    is_recorded = file and recorded == (status.state, status.reason, file.revision)
    return status if is_recorded else _removing(status, removal)


def _removing(status: Status, removal: Removal) -> Status:
    return status._replace(action="remove", removals=(removal,), needs_sweep=True)


def earlier_files(
    files: Mapping[str, FileVersion],
    fields: Mapping[str, Mapping[str, FieldValue]],
    latest_by: tuple[str, ...],
) -> dict[str, list[str]]:
    """For the latest file of each group in a batch, the files that it replaces, the latest first."""
    groups = defaultdict(list)
    for key in sorted(files, key=lambda key: rank(files[key], fields[key]), reverse=True):
        groups[group_of(fields[key], latest_by)].append(key)
    return {latest: earlier for latest, *earlier in groups.values() if earlier}


def judge_batch_files(earlier: Mapping[str, Sequence[str]], failed: Mapping[str, str]) -> dict[str, Status]:
    """The files of a batch that do not count: those that failed, and those that a later one replaces."""
    statuses = {}
    for latest, others in earlier.items():
        counting = None
        for key in (latest, *others):
            if counting:
                statuses[key] = Status(key, "superseded", superseded_reason(counting))
            elif key in failed:
                statuses[key] = Status(key, "failed", failed[key])
            else:
                counting = key
    return statuses
