"""Files as deliveries: a resend replaces its original, and an inbox is emptied into an archive."""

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
    """Of the files that agree on the fields of `latest_by`, only the latest that loads counts."""
    groups = defaultdict(list)
    for key, status in statuses.items():
        if status.state != "removed" and key in facts.fields:
            groups[group_of(facts.fields[key], facts.trigger.latest_by or ())].append(status)
    changed: dict[str, Status] = {}
    for group in groups.values():
        if len(group) > 1:
            group.sort(key=lambda one: rank(_last_seen(one.key, facts), facts.fields[one.key]), reverse=True)
            changed |= _within_group(group, facts)
    # A renamed file's old outputs go when its new name loads. A superseded name never will, so they go now.
    for key in [key for key, status in changed.items() if status.state == "superseded" and not status.action]:
        for old in statuses[key].removals:
            if old.key not in facts.units:
                removal = statuses[old.key]._replace(action="remove", removals=(old,), needs_sweep=True)
                changed[old.key] = removal
    return changed


def _last_seen(key: str, facts: Facts) -> FileVersion:
    return facts.units.get(key) or FileVersion(key, "", 0, facts.records[key].modified)


def _within_group(latest_first: list[Status], facts: Facts) -> dict[str, Status]:
    """The statuses that change in one group. Its leader is the latest file that has not failed or gone.

    The others keep their outputs until the leader has loaded, and lose them in the leader's own commit.
    """
    moving = {old.key for status in latest_first for old in status.removals if old.kind == "move"}
    contenders = [status for status in latest_first if status.key not in moving]
    leader = next((status for status in contenders if _can_count(status, facts)), None)
    if leader is None:
        return {}
    place = contenders.index(leader)
    has_loaded = leader.state in ("done", "outdated", "orphaned")
    changed, replaced = {}, []
    for number, status in enumerate(contenders):
        key, record = status.key, facts.records.get(status.key)
        if status is leader or status.state in ("running", "settling") or key in facts.doubts:
            continue
        if record and record.doubted:
            continue
        has_outputs = bool(record and record.has_outputs)
        is_there = key in facts.units
        fate: RemovalKind = "withdraw" if number < place else "supersede"
        if record and not is_there:
            fate = removal_kind(record, facts)
        leaving = Removal(key, fate, leader.key)
        if has_outputs and not has_loaded:
            replaced.append(leaving)
        if number < place and is_there:
            # A later file that fails. It is tried again as usual, and takes the leader's place if it loads.
            if status.action == "retry":
                changed[key] = status._replace(removals=_holders(contenders, key, facts), needs_sweep=True)
            elif has_outputs and has_loaded:
                changed[key] = status._replace(action="remove", removals=(leaving,), needs_sweep=True)
        elif not has_loaded:
            if is_there or has_outputs:
                changed[key] = Status(key, "pending", f"waits to see whether {leader.key} replaces it")
        elif is_there or status.state == "orphaned":
            changed[key] = _superseded(leaving, record, facts)
    if leader.action in ("run", "resume", "carry"):
        changed[leader.key] = leader._replace(removals=(*leader.removals, *replaced), needs_sweep=True)
        if any(_is_undecided(status, facts) for status in contenders if status is not leader):
            reason = "waits for the other files that it may replace"
            changed[leader.key] = Status(leader.key, "pending" if facts.doubts else "settling", reason)
    return changed


def _can_count(status: Status, facts: Facts) -> bool:
    if status.key in facts.units:
        return status.state != "failed"
    # A file that has gone and is pending is on its way out, whether or not that is under a new name.
    is_leaving = status.action == "remove" or (status.state == "pending" and status.key not in facts.doubts)
    return not is_leaving and facts.records[status.key].has_outputs


def _is_undecided(status: Status, facts: Facts) -> bool:
    """Whether a file has outputs which cannot be taken away just now."""
    record = facts.records.get(status.key)
    in_doubt = status.key in facts.doubts or (record and record.doubted)
    return bool(record and record.has_outputs and (in_doubt or status.state in ("running", "settling")))


def _holders(group: list[Status], successor: str, facts: Facts) -> tuple[Removal, ...]:
    """The files of the group that have outputs, which go if `successor` loads."""
    others = (facts.records.get(status.key) for status in group if status.key != successor)
    return tuple(
        Removal(one.key, "supersede" if one.key in facts.units else removal_kind(one, facts), successor)
        for one in others
        if one and one.has_outputs
    )


def _superseded(leaving: Removal, record: Record | None, facts: Facts) -> Status:
    status = Status(leaving.key, "superseded", superseded_reason(leaving.successor))
    file = facts.units.get(leaving.key)
    # A superseded file has outputs again if a backup has brought them back.
    recorded = record and not record.has_outputs and (record.outcome, record.reason, record.revision)
    if file and recorded == (status.state, status.reason, file.revision):
        return status
    return status._replace(action="remove", removals=(leaving,), needs_sweep=True)


def superseded_reason(successor: str) -> str:
    return f"replaced by {successor}, which is later"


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
