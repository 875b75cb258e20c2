"""`latest_by`: which files need not run, because a later one replaces them.

`choose.py` decides which result counts. This decides which files are made, so that there is one to choose.
A group's *leader* is its latest file that has not failed. Only the leader, and failed files after it, run.
"""

from collections import defaultdict
from collections.abc import Mapping

from data_engine.planning.candidates import is_kept
from data_engine.planning.facts import Facts
from data_engine.planning.order import rank, resend_group
from data_engine.planning.status import Action, Status


def judge_resends(statuses: Mapping[str, Status], facts: Facts) -> dict[str, Status]:
    groups = defaultdict(list)
    for key, status in statuses.items():
        if key in facts.listed or key in facts.files:  # Any other status is about stray rows, not a file.
            groups[resend_group(facts.flow, key)].append(status)
    changed: dict[str, Status] = {}
    for group in groups.values():
        if len(group) > 1:
            group.sort(key=lambda one: rank_now(one.key, facts), reverse=True)
            changed |= _judge_group(group, facts)
    # Whether a file is the later depends on its version's time, so a sweep reads it before anything runs.
    needing_runs = (changed.get(key, status) for key, status in statuses.items())
    return changed | {one.key: one._replace(needs_sweep=True) for one in needing_runs if one.needs_run}


def rank_now(key: str, facts: Facts) -> str:
    if key in facts.listed and facts.is_unread(key) and key not in facts.files:
        return rank(facts.flow, key, min(facts.listed[key].modified, facts.now))
    return rank(facts.flow, key, facts.files[key].version.time if key in facts.files else 0)


def superseded(key: str, successor: str) -> Status:
    return Status(key, "superseded", f"replaced by {successor}, which is later")


def _judge_group(latest_first: list[Status], facts: Facts) -> dict[str, Status]:
    leader = next((status for status in latest_first if _can_lead(status, facts)), None)
    if leader is None:
        return {}
    shown = tuple(one.key for one in latest_first if one.key in facts.files and facts.files[one.key].counted)
    is_held = leader.key in facts.choice.proposals
    has_loaded = leader.key in facts.choice.counting or is_held
    is_coming = leader.action == "make" or not facts.is_certain(leader.key)
    changed = {}
    for place, status in enumerate(latest_first):
        key, is_earlier = status.key, place > latest_first.index(leader)
        if not facts.is_certain(key) or (key in facts.listed and facts.is_unread(key) and key in facts.files):
            continue
        if is_held and is_earlier and key in facts.choice.counting:
            continue
        if key not in facts.listed and not facts.files[key].gone_at and key in shown and is_coming:
            # Its rows stay until the leader's can take their place in one transaction.
            changed[key] = Status(key, "pending", f"gone; waits to see whether {leader.key} replaces it")
        elif not is_earlier:
            changed[key] = status._replace(replaces=tuple(other for other in shown if other != key))
        elif key in facts.listed and key not in facts.files:
            changed[key] = status._replace(reason=f"{status.reason}; {leader.key} may replace it")
        elif key in facts.listed and not has_loaded:
            changed[key] = Status(key, "pending", f"waits to see whether {leader.key} replaces it")
        elif has_loaded and (key in facts.listed or _stays(key, facts)):
            is_leaving = key in shown or key in facts.unsynced or bool(facts.files[key].setback("tidy"))
            action: Action = "sync" if key in facts.listed else "remove"
            changed[key] = superseded(key, leader.key)._replace(
                action=action if is_leaving else None, cause="resume"
            )
    return changed


def _can_lead(status: Status, facts: Facts) -> bool:
    if status.key in facts.choice.set_apart and status.action != "make":
        return False
    if status.key in facts.listed:
        return status.state != "failed" or _has_only_a_side_fault(status.key, facts)
    file = facts.files.get(status.key)
    may_stay = file and (
        _stays(status.key, facts) or not facts.is_certain(status.key) or status.action == "note"
    )
    proposal = facts.choice.proposals.get(status.key)
    is_chosen = proposal and proposal.after and proposal.after.file.key == status.key
    return bool(may_stay and (is_chosen if proposal else status.key in facts.choice.counting))


def _has_only_a_side_fault(key: str, facts: Facts) -> bool:
    """Whether a failed file's rows count all the same, as when only its sink has failed."""
    return key in facts.choice.counting and facts.choice.counting[key].is_current


def _stays(key: str, facts: Facts) -> bool:
    file = facts.files.get(key)
    return file is not None and bool(file.gone_at) and is_kept(file, facts.on_delete)
