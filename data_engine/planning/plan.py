"""The plan's rules, in the order in which they apply. A later rule may replace an earlier one's status."""

from data_engine.planning import present
from data_engine.planning.archiving import plan_archiving
from data_engine.planning.facts import Facts
from data_engine.planning.gone import judge_gone
from data_engine.planning.renames import follow_renames
from data_engine.planning.resends import choose_latest
from data_engine.planning.status import Status


def plan(facts: Facts) -> dict[str, Status]:
    """A status for every unit that is listed or has a record, by key."""
    statuses = {
        key: present.judge_present(file, facts)
        for key, file in facts.units.items()
        if key not in facts.doubts
    }
    absent = facts.records.keys() - statuses.keys()
    statuses |= follow_renames(statuses, absent, facts)
    statuses |= judge_gone(absent - statuses.keys(), facts)
    if facts.trigger.latest_by is not None and facts.per_file:
        statuses |= choose_latest(statuses, facts)
    if facts.trigger.archive:
        statuses |= plan_archiving(statuses, facts)
    statuses |= {key: stuck for key, one in statuses.items() if one.action and (stuck := _stuck(one, facts))}
    if facts.blocked:
        statuses |= {key: _held_back(one, facts) for key, one in statuses.items() if one.action}
    return statuses


def _stuck(status: Status, facts: Facts) -> Status | None:
    """A removal or a move that failed shows as failed, and is tried again at intervals until it works."""
    if status.action not in ("remove", "reuse", "archive"):
        return None
    for key in (status.key, *(removal.key for removal in status.removals)):
        if (record := facts.records.get(key)) and record.stuck:
            action = status.action if facts.now >= record.stuck_at + present.BACKOFF[-1] else None
            return status._replace(state="failed", reason=record.stuck, action=action)
    return None


def _held_back(status: Status, facts: Facts) -> Status:
    """While the flow is blocked, a status loses any action that needs a run, and says what it waits for."""
    if status.action == "note":
        return status
    if status.state != "pending":
        return Status(status.key, status.state, status.reason)
    if status.key in facts.stale and status.key in facts.units:
        return Status(status.key, "outdated", facts.blocked or "")
    return Status(status.key, "pending", f"{status.reason}; {facts.blocked}")
