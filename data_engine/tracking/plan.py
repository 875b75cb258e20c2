"""The decision: a state, a reason and perhaps an action for every file. No clock, no disk."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from data_engine.authoring.watch import Watch
from data_engine.tracking.records import Record
from data_engine.tracking.scan import Signature

State = Literal["done", "pending", "settling", "running", "failed", "outdated", "orphaned"]
Action = Literal["run", "resume", "retry", "remove"]

BACKOFF = (2, 10, 30)
"""Seconds before each retry of a failed file."""


class Status(NamedTuple):
    key: str
    state: State
    reason: str
    action: Action | None = None
    renamed_from: tuple[str, ...] = ()
    """Vanished files that this one may be. The run compares their content."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    watch: Watch
    version: str
    now: float
    units: Mapping[str, Signature]
    records: Mapping[str, Record]
    uses: Mapping[str, str] = field(default_factory=dict)
    """The present value of everything that the records used."""
    lost: Mapping[str, str] = field(default_factory=dict)
    """For each key, a recorded output that is gone."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """For each key, why the listing cannot be trusted about it."""
    unsettled: Set[str] = frozenset()
    running: Set[str] = frozenset()
    blocked: str | None = None
    """Why something that the flow loads is not ready."""


def plan(facts: Facts) -> list[Status]:
    gone = {
        key: record for key, record in facts.records.items() if key not in facts.units or key in facts.doubts
    }
    by_size_and_date = defaultdict(list)
    for key, record in gone.items():
        if key not in facts.doubts:
            by_size_and_date[record.signature[:2]].append(key)

    statuses = []
    successors = {old.renamed_from: key for key, old in gone.items() if old.renamed_from}
    for key, signature in facts.units.items():
        if key in gone:
            continue
        known = facts.records.get(key)
        status = judge(key, signature, known, facts)
        if gone:
            earlier = [known.renamed_from] if known and known.renamed_from in gone else []
            if known is None or known.signature != signature:
                earlier += by_size_and_date.get(signature[:2], ())
            if earlier:
                status = _as_successor(status, tuple(dict.fromkeys(name for name in earlier if name)), facts)
                successors.update(dict.fromkeys(status.renamed_from, key))
        statuses.append(status)
    return statuses + [_judge_gone(record, successors.get(key), facts) for key, record in gone.items()]


def judge(key: str, signature: Signature, record: Record | None, facts: Facts) -> Status:
    """The status of a unit whose source is there."""
    if key in facts.running:
        return Status(key, "running", "a run has it")
    if key in facts.unsettled:
        return Status(key, "settling", f"waiting until it has been still for {facts.watch.settle:g} s")
    if record and record.outcome == "interrupted":
        return _due(key, record.reason, facts, "resume")
    if record is None or record.signature != signature:
        return _due(key, "new" if record is None else "changed", facts)

    change = _change(record, facts)
    if record.outcome == "failed":
        return _due(key, change, facts) if change else _judge_failed(record, facts)
    if record.outcome == "held":
        change = f"renamed from {record.renamed_from}"
    elif key in facts.lost:
        return _due(key, f"its output {facts.lost[key]} is missing", facts)
    if not change:
        return Status(key, "done", "up to date")
    if repeats(record, facts.watch) or (_follows_data(record, facts) and _data_change(record, facts)):
        return _due(key, change, facts)
    why = "its own SQL may append" if facts.watch.on_code_change is None else 'on_code_change is "keep"'
    return Status(key, "outdated", f"{change}; not repeated because {why}. Force a run to repeat it")


def repeats(record: Record, watch: Watch) -> bool:
    """Whether an unchanged file may be run again without being asked."""
    return not record.own_sql if watch.on_code_change is None else watch.on_code_change == "rerun"


def is_removable(record: Record, watch: Watch) -> bool:
    """Whether a deleted file takes its record with it. One that never gave anything always does."""
    return watch.on_delete == "remove" or not (record.written_at or record.outputs)


def _due(key: str, reason: str, facts: Facts, action: Action = "run") -> Status:
    if facts.blocked:
        return Status(key, "pending", f"{reason}; {facts.blocked}")
    if action == "run" and not facts.watch.starts_itself:
        reason = f"{reason}; runs {facts.watch.describe()}"
    return Status(key, "pending", reason, action)


def _judge_failed(record: Record, facts: Facts) -> Status:
    if record.attempts > len(BACKOFF) and not record.transient:
        return Status(record.key, "failed", record.reason)
    ready = facts.now >= record.at + BACKOFF[min(record.attempts, len(BACKOFF)) - 1] and not facts.blocked
    return Status(record.key, "failed", record.reason, "retry" if ready else None)


def _change(record: Record, facts: Facts) -> str | None:
    if record.version != facts.version:
        return "the flow's code changed"
    for name, value in record.uses.items():
        if facts.uses[name] != value:
            kind, _, subject = name.partition(":")
            return {
                "config": f"the config {subject} changed",
                "template": f"the template {subject} changed",
                "load": f"{subject}, which it loads, changed",
                "folder": "a folder that it collects from changed",
                "owner": f"{subject} is free",
            }.get(kind, "the config folder changed")
    return None


def _data_change(record: Record, facts: Facts) -> bool:
    return any(
        name.startswith(("load:", "folder:")) and facts.uses[name] != old for name, old in record.uses.items()
    )


def _follows_data(record: Record, facts: Facts) -> bool:
    # New upstream data is new input, as an edit is; but one lookup must not make every file append again.
    return not (record.key and record.own_sql and facts.watch.on_code_change is None)


def _as_successor(status: Status, earlier: tuple[str, ...], facts: Facts) -> Status:
    if status.action and any(key in facts.unsettled or key in facts.running for key in earlier):
        return Status(status.key, "settling", f"may be {earlier[0]} under a new name", None, earlier)
    return status._replace(renamed_from=earlier)


def _judge_gone(record: Record, successor: str | None, facts: Facts) -> Status:
    key = record.key
    if key in facts.running:
        return Status(key, "running", "a run has it")
    if key in facts.doubts:
        return Status(
            key,
            "done" if record.outcome == "done" else "failed" if record.attempts else "pending",
            facts.doubts[key],
        )
    if key in facts.unsettled:
        return Status(key, "settling", "missing; waiting to see whether it comes back")
    if successor:
        return Status(key, "orphaned", f"seems to have been renamed to {successor}")
    if is_removable(record, facts.watch):
        return Status(key, "pending", "deleted; its outputs are to be removed", "remove")
    return Status(key, "orphaned", "deleted; its outputs are kept")
