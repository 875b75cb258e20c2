"""The plan's rules, in the order in which they apply. A later rule may replace an earlier one's status."""

from data_engine.planning.archiving import plan_archiving
from data_engine.planning.batch import judge_batch
from data_engine.planning.facts import Facts
from data_engine.planning.gone import judge_absent
from data_engine.planning.held import judge_held
from data_engine.planning.present import judge_present
from data_engine.planning.resends import judge_resends
from data_engine.planning.sightings import rename_suspects
from data_engine.planning.status import Status


def plan(facts: Facts) -> dict[str, Status]:
    """A status for every unit that is listed or that the ledger has, by key."""
    flow = facts.flow
    statuses = judge_batch(facts) if flow.places.is_batch else _judge_each(facts)
    statuses |= _judge_strays(statuses, facts)
    if flow.places.per_file:
        statuses |= _suspect_renames(statuses, facts)
        statuses |= _read_first(statuses, facts)
    if flow.places.per_file and flow.trigger.latest_by is not None:
        statuses |= judge_resends(statuses, facts)
    statuses |= judge_held(statuses, facts)
    if flow.places.archive:
        statuses |= plan_archiving(statuses, facts)
    if flow.keeps_originals and flow.places.unit_has_file:
        statuses |= _want_originals(statuses, facts)
    if facts.blocked:
        statuses |= {key: _blocked(one, facts) for key, one in statuses.items() if one.needs_run}
    return statuses


def _judge_each(facts: Facts) -> dict[str, Status]:
    statuses = {
        key: judge_present(listed, facts.files.get(key), facts) for key, listed in facts.listed.items()
    }
    return statuses | {
        key: judge_absent(facts.files[key], facts) for key in facts.files.keys() - statuses.keys()
    }


def _judge_strays(statuses: dict[str, Status], facts: Facts) -> dict[str, Status]:
    """Rows that belong to no unit, as when a backup of the database has brought back a forgotten file's."""
    return {
        key: Status(key, "pending", f"its rows in {output} are to be removed", "remove", needs_sweep=True)
        for key, output in facts.unsynced.items()
        if key not in statuses
    }


def _suspect_renames(statuses: dict[str, Status], facts: Facts) -> dict[str, Status]:
    """Until a run has read a file that may be another under a new name, the old name keeps its rows."""
    changed = {}
    for key, old_keys in rename_suspects(facts).items():
        if waiting := [old for old in old_keys if not facts.is_certain(old)]:
            changed[key] = Status(key, "settling", f"may be {waiting[0]} under a new name")
        elif statuses[key].action:
            changed[key] = statuses[key]._replace(needs_sweep=True)
        for old in old_keys:
            if old not in facts.listed and not facts.files[old].gone_at and facts.is_certain(old):
                changed[old] = Status(old, "pending", f"gone; it may have been renamed to {key}")
    return changed


def _read_first(statuses: dict[str, Status], facts: Facts) -> dict[str, Status]:
    """A sweep reads the files that may have to be held before their steps run."""
    due = (key for key in facts.doubtful if statuses[key].action and facts.is_unread(key))
    return {key: statuses[key]._replace(needs_sweep=True) for key in due}


def _want_originals(statuses: dict[str, Status], facts: Facts) -> dict[str, Status]:
    """Files that were read before the flow kept originals."""
    return {
        key: statuses[key]._replace(action="copy", cause="resume", needs_sweep=True)
        for key in facts.listed
        if facts.is_certain(key) and not (statuses[key].action or facts.is_unread(key))
        if not facts.files[key].version.original
    }


def _blocked(status: Status, facts: Facts) -> Status:
    """While the flow is blocked, a status loses any action that needs a run, and says what it waits for."""
    if status.state != "pending":
        return Status(status.key, status.state, status.reason)
    if status.key in facts.stale:
        return Status(status.key, "outdated", facts.blocked or "")
    return Status(status.key, "pending", f"{status.reason}; {facts.blocked}")
