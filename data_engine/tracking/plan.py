"""The decision: a state, a reason and perhaps an action for every file. No clock, no disk."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from data_engine.authoring.watch import Watch
from data_engine.storage.files import Signature
from data_engine.tracking.records import Record

State = Literal["done", "pending", "settling", "running", "failed", "outdated", "orphaned"]
Action = Literal["run", "resume", "retry", "remove"]

BACKOFF = (2, 10, 30)
"""Seconds before each retry of a failed file."""


class Status(NamedTuple):
    key: str
    state: State
    reason: str
    action: Action | None = None
    candidates: tuple[str, ...] = ()
    """Vanished files that this one may be, under a new name. The run compares their content."""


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
    origins: Mapping[str, str] = field(default_factory=dict)
    """For changed or withdrawn sources that are other flows' outputs: what they were first made from."""
    unsettled: Set[str] = frozenset()
    running: Set[str] = frozenset()
    blocked: str | None = None
    """Why something that the flow loads is not ready."""

    def is_removable(self, record: Record) -> bool:
        """Whether a vanished file takes its outputs and its record with it."""
        if self.watch.on_delete == "remove" or record.leaving or not (record.written_at or record.outputs):
            return True
        # Saved in another format, and only then deleted: the same rows are in its table twice.
        twins = self._by_stem[stem(record.key)] if record.frames and not record.outputs else ()
        return any(twin.key in self.units and twin.frames == record.frames for twin in twins)

    def other_forms(self, key: str) -> list[str]:
        """The vanished files that a new one stands in for, although their bytes differ."""
        if key in self.records:
            return []
        # With an output path, it is taking that path over that shows a file was saved in another format.
        resaved = (old.key for old in self._by_stem[stem(key)] if old.rows and not old.outputs)
        same_origin = self._by_origin[self.origins[key]] if key in self.origins else ()
        return [old for old in (*resaved, *same_origin) if old not in self.units and old not in self.doubts]

    @cached_property
    def _by_stem(self) -> dict[str, list[Record]]:
        found = defaultdict(list)
        for key, record in self.records.items():
            found[stem(key)].append(record)
        return found

    @cached_property
    def _by_origin(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for key, origin in self.origins.items():
            found[origin].append(key)
        return found


def plan(facts: Facts) -> list[Status]:
    gone = {key: old for key, old in facts.records.items() if key not in facts.units or key in facts.doubts}
    by_size_and_date = defaultdict(list)
    for key in sorted(gone.keys() - facts.doubts.keys()):
        by_size_and_date[gone[key].signature[:2]].append(key)

    statuses = []
    successors = {old.renamed_from: key for key, old in gone.items() if old.outcome == "held"}
    for key, signature in facts.units.items():
        if key in gone:
            continue
        known = facts.records.get(key)
        status = judge(key, signature, known, facts)
        if gone:
            earlier = [known.renamed_from] if known and known.renamed_from in gone else []
            if known is None or known.signature != signature:
                earlier += [*by_size_and_date.get(signature[:2], ()), *facts.other_forms(key)]
            if earlier:
                status = _as_successor(status, tuple(dict.fromkeys(filter(None, earlier))), facts)
                successors.update(dict.fromkeys(status.candidates, key))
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
    if record is None or record.signature != signature or record.leaving:
        return _due(key, "new" if record is None else "changed", facts)

    same_code = record.version == facts.version
    change, new_input = (None, False) if same_code and not record.uses else _change(record, facts)
    if record.outcome == "failed":
        return _due(key, change, facts) if change else _judge_failed(record, facts)
    if record.outcome == "held":
        change = f"renamed from {record.renamed_from}"
    if lost := facts.lost.get(key):
        change, new_input = f"its output {lost} is missing", True
    if not change:
        return Status(key, "done", "up to date")
    # New data and lost outputs are not code changes, but they must not make every file append again either.
    appends = key and record.own_sql and facts.watch.on_code_change is None
    if repeats(record, facts.watch) or (new_input and not appends):
        return _due(key, change, facts)
    why = "its own SQL may append" if facts.watch.on_code_change is None else 'on_code_change is "keep"'
    return Status(key, "outdated", f"{change}; not repeated because {why}. Force a run to repeat it")


def repeats(record: Record, watch: Watch) -> bool:
    """Whether an unchanged file may be run again without being asked."""
    return not record.own_sql if watch.on_code_change is None else watch.on_code_change == "rerun"


def stem(key: str) -> str:
    return posixpath.splitext(key)[0]


def _due(key: str, reason: str, facts: Facts, action: Action = "run") -> Status:
    if facts.blocked:
        return Status(key, "pending", f"{reason}; {facts.blocked}")
    if action == "run" and not facts.watch.starts_itself:
        reason = f"{reason}; runs {facts.watch.describe()}"
    return Status(key, "pending", reason, action)


def _judge_failed(record: Record, facts: Facts) -> Status:
    has_tries = record.attempts <= len(BACKOFF) or record.transient
    ready = has_tries and _has_backed_off(record, facts) and not facts.blocked
    return Status(record.key, "failed", record.reason, "retry" if ready else None)


def _has_backed_off(record: Record, facts: Facts) -> bool:
    return facts.now >= record.at + BACKOFF[min(record.attempts, len(BACKOFF)) - 1]


_CHANGES = {
    "config": "the config {} changed",
    "template": "the template {} changed",
    "load": "{}, which it loads, changed",
    "folder": "{}, which it collects from, changed",
    "owner": "{} is free",
}


def _change(record: Record, facts: Facts) -> tuple[str | None, bool]:
    """What has changed besides the source, and whether any of that is data rather than code or config."""
    reason, is_data = None if record.version == facts.version else "the flow's code changed", False
    for name, value in record.uses.items():
        if facts.uses[name] != value:
            kind, _, subject = name.partition(":")
            reason = reason or _CHANGES.get(kind, "the config folder changed").format(subject)
            is_data = is_data or kind in ("load", "folder")
    return reason, is_data


def _as_successor(status: Status, earlier: tuple[str, ...], facts: Facts) -> Status:
    if status.action and any(key in facts.unsettled or key in facts.running for key in earlier):
        return Status(status.key, "settling", f"may be {earlier[0]} under a new name", None, earlier)
    return status._replace(candidates=earlier)


def _judge_gone(record: Record, successor: str | None, facts: Facts) -> Status:
    key = record.key
    if key in facts.running:
        return Status(key, "running", "a run has it")
    if key in facts.doubts:
        as_it_was = record.outcome == "done" and key not in facts.units
        return Status(
            key, "done" if as_it_was else "failed" if record.attempts else "pending", facts.doubts[key]
        )
    if key in facts.unsettled:
        return Status(key, "settling", "missing; waiting to see whether it comes back")
    if record.leaving:
        return Status(key, "failed", record.reason, "remove" if _has_backed_off(record, facts) else None)
    if successor:
        return Status(key, "orphaned", f"seems to have been renamed to {successor}")
    if facts.is_removable(record):
        return Status(key, "pending", "gone; its outputs are to be removed", "remove")
    return Status(key, "orphaned", "gone; its outputs are kept")
