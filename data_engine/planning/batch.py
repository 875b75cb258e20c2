"""A batch: which of its files it is given, and its status.

The ledger knows each of a batch's files, so they are renamed, kept and ordered as any others are. Only the
batch itself, whose key is `WHOLE`, has attempts and results.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from data_engine.model.facts import File
from data_engine.model.files import FileVersion, base_name, is_watched, revision_of_all
from data_engine.model.places import WHOLE
from data_engine.model.steps import Collect
from data_engine.planning.candidates import is_kept
from data_engine.planning.facts import Facts
from data_engine.planning.gone import in_doubt, judge_absent
from data_engine.planning.held import status_of
from data_engine.planning.holds import Hold, copies_among, hold_on, in_batch
from data_engine.planning.order import resend_group
from data_engine.planning.present import judge_present, what_changed
from data_engine.planning.resends import rank_now, superseded
from data_engine.planning.status import Status
from data_engine.storage.names import short_hash


class Members(NamedTuple):
    given: dict[str, File]
    """The files that the steps are given."""
    others: dict[str, Status]
    """The statuses of those that are not given, or are gone."""
    replaceable: set[str]
    """The given files that have an earlier one to take their place if they fail."""

    @property
    def digest(self) -> str:
        names = sorted(self.given)
        return short_hash(*names, *(self.given[name].version.digest for name in names))


def members_of(facts: Facts) -> Members:
    members, groups = Members({}, {}, set()), defaultdict(list)
    shown = facts.files[WHOLE].shown if WHOLE in facts.files else None
    for key, file in facts.files.items():
        is_there = not file.gone_at or (is_kept(file, facts.on_delete) and file.version.original)
        if key and file.version.digest and is_there:
            groups[resend_group(facts.flow, key) if _is_collected(key, facts) else key].append(file)
        elif file.gone_at and shown and key in shown.members:
            members.others[key] = Status(key, "pending", "gone; its rows stay until the batch has succeeded")
        elif key and file.gone_at:
            kept = "data-engine restore puts it back" if file.version.original else "its last result is kept"
            members.others[key] = Status(key, "removed", f"gone; {kept}")
    for key, hold in _holds(groups, shown.members if shown else {}, facts):
        members.others[key] = status_of(key, hold)
    for group in ([one for one in some if one.key not in members.others] for some in groups.values()):
        if not group:
            continue
        group.sort(key=lambda file: rank_now(file.key, facts), reverse=True)
        while (
            len(group) > 1 and (setback := group[0].setback("steps")) and not what_changed(setback, facts)[0]
        ):
            key = group.pop(0).key
            members.others[key] = Status(key, "failed", setback.reason)
        given, *earlier = group
        members.given[given.key] = given
        members.others.update({file.key: superseded(file.key, given.key) for file in earlier})
        if earlier:
            members.replaceable.add(given.key)
        if given.gone_at:
            members.others[given.key] = Status(given.key, "orphaned", "gone; it stays in the batch")
    return members


def _holds(
    groups: Mapping[object, list[File]], shown: Mapping[str, str], facts: Facts
) -> Iterator[tuple[str, Hold]]:
    latest = {}
    for group in groups.values():
        free = []
        for file in group:
            delivery = in_batch(file, shown)
            if hold := hold_on(facts.flow, delivery):
                yield file.key, hold
            else:
                free.append(delivery)
        if free:
            first = max(free, key=lambda one: rank_now(one.file.key, facts))
            latest[first.file.key] = first
    yield from copies_among(latest)


def unread_members(facts: Facts) -> list[str]:
    """The listed files that a run must read. A batch that keeps its files also needs a copy of each."""
    keeps = facts.keeps_originals
    return [
        key
        for key in facts.listed
        if facts.is_unread(key) or (keeps and not facts.files[key].version.original)
    ]


def batch_as_listed(facts: Facts) -> FileVersion | None:
    """One version that stands for all the batch's files, or `None` if it has none."""
    if unread_members(facts) or facts.missing:
        return FileVersion(WHOLE, revision_of_all(facts.listed), 0, 0)
    members = members_of(facts)
    return FileVersion(WHOLE, members.digest, 0, 0) if members.given else None


def judge_batch(facts: Facts) -> dict[str, Status]:
    file, listed = facts.files.get(WHOLE), batch_as_listed(facts)
    if file and WHOLE in facts.doubts:
        return {WHOLE: in_doubt(file, facts)}
    if listed and WHOLE not in facts.doubts:
        return {WHOLE: judge_present(listed, file, facts)}
    return {WHOLE: judge_absent(file, facts)} if file else {}


def _is_collected(key: str, facts: Facts) -> bool:
    """Whether the steps can be given this file. One that they cannot must not replace one that they can."""
    steps = [step for step in facts.flow.steps if isinstance(step, Collect) and not step.root]
    takes = (
        is_watched(base_name(key), step.extensions) and (step.recursive or "/" not in key) for step in steps
    )
    return not steps or any(takes)
