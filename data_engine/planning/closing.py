"""Closed periods: what counts there stays as it is, until a person approves a change.

A change that could reach closed rows is first only a *proposal*. The sync compares the rows before and after
it. If the closed ones are the same, the change goes ahead. Otherwise that is noted, and the change is held.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property

from data_engine.model.facts import Decision, File
from data_engine.model.pattern import FilePattern
from data_engine.model.shape import Shape, shape_of
from data_engine.model.spec import FlowSpec
from data_engine.planning.candidates import Candidate, Groups
from data_engine.planning.holds import is_withdrawn
from data_engine.planning.order import resend_group
from data_engine.storage.names import short_hash

CLOSINGS = ("close", "reopen")
"""The subject of each of these decisions says all that is closed after it."""

_parsed = cache(FilePattern.parse)


@dataclass(frozen=True)
class Closing:
    flow: FlowSpec
    decision: Decision

    @cached_property
    def last_day(self) -> date:
        return date.fromisoformat(self.decision.subject["last_day"])

    @cached_property
    def columns(self) -> frozenset[str]:
        """The `name_key` of each column that the outputs had at closing."""
        return frozenset(self.decision.subject["columns"])

    def covers(self, key: str) -> bool:
        """Whether a file's name gives a closed date, by the present pattern or by one at closing."""
        pattern = self.flow.trigger.pattern
        day = pattern and pattern.date_field and (self.flow.fields_of(key) or {}).get(pattern.date_field)
        return _is_by(day, self.last_day) or was_closed(self.decision, key, apart_from=pattern)

    def forbids_renaming(self, old: str, new: str) -> bool:
        """A rename takes effect at once. One that could reach closed rows is a deletion and a new file."""
        moves_in_rank = self.reaches_all_files and self.flow.fields_of(old) != self.flow.fields_of(new)
        return moves_in_rank or self.covers(old) or self.covers(new)

    @cached_property
    def reaches_all_files(self) -> bool:
        """Whether a file of an open period can hide closed rows."""
        return any(self.flow.rule_of(name).names for name in self.flow.writes)

    @property
    def obstacle(self) -> str | None:
        """Why the present code would change closed rows, although every result stayed the same."""
        then, now = self.decision.subject["shape"], shape_of(self.flow)
        if then["per_file"] != now["per_file"]:
            what = "run_as or source"
        elif any(_has_another_rule(name, then, now) for name in now["outputs"]):
            what = "key, order_by or replace_by"
        elif self.reaches_all_files and then["pattern"] != now["pattern"]:
            what = "pattern, which says which file is the later,"
        else:
            return None
        return (
            f"It is closed up to {self.last_day}, and its {what} has changed since. That can change closed "
            "rows. Take the edit back, or run data-engine reopen for its first period, and close it again."
        )


def closing_of(flow: FlowSpec, decisions: Sequence[Decision]) -> Closing | None:
    last = next((one for one in reversed(decisions) if one.kind in CLOSINGS), None)
    return Closing(flow, last) if last and last.subject.get("last_day") else None


def patterns_of(closing: Decision) -> list[str]:
    """The pattern at closing, and earlier ones by which files that still counted had been closed."""
    return [*filter(None, [closing.subject["shape"]["pattern"], *closing.subject.get("patterns", ())])]


def was_closed(closing: Decision, key: str, apart_from: FilePattern | None = None) -> bool:
    """Whether a closing covers a file, whatever has become of the flow's code since."""
    for pattern in (one for one in map(_parsed, patterns_of(closing)) if one != apart_from):
        fields = pattern.match(key) or pattern.match(re.sub(r"~\d+", "", key)) or {}
        if _is_by(fields.get(pattern.date_field or ""), date.fromisoformat(closing.subject["last_day"])):
            return True
    return False


@dataclass(frozen=True)
class Proposal:
    """A change to what counts of the files that replace each other."""

    before: tuple[Candidate, ...]
    after: Candidate | None
    closed_at: float = 0
    """The time of the last `close` or `reopen`. An approval from before then no longer holds."""

    @cached_property
    def files(self) -> list[File]:
        """The files that it changes. The change is named after the first."""
        both = [*([self.after] if self.after else []), *self.before]
        # A resend that goes is the cause of its original's return, and not the other way round.
        if len(both) == 2 and _has_left(both[1].file) and both[0].success.time < both[1].success.time:
            both.reverse()
        return list({one.file.key: one.file for one in both}.values())

    @cached_property
    def id(self) -> str:
        """It stays the same for as long as the change would give the same rows."""
        sides = (self.before, [self.after] if self.after else [])
        rows = [
            [(one.file.key, sorted(result.content for result in one.success.results)) for one in side]
            for side in sides
        ]
        return short_hash(repr(rows))

    @cached_property
    def subject(self) -> dict[str, str]:
        """What a decision about it names. `bytes` survives a code edit, unless only the code has changed."""
        sides = (self.before, [self.after] if self.after else [])
        was, now = ([(one.file.key, one.success.digest) for one in side] for side in sides)
        delivery = self.id if was == now else short_hash(repr([was, now]))
        return {"change": self.id, "bytes": delivery, "of": self.files[0].key}

    @cached_property
    def decision(self) -> Decision | None:
        """What a person has said of it. Once any of its files has had another change, that has lapsed."""
        said = [_last_about_a_change(file, "approve", "reject") for file in self.files]
        return said[0] if all(one and self._is_meant_by(one) for one in said) else None

    @property
    def is_approved(self) -> bool:
        return self.decision is not None and self.decision.kind == "approve"

    @property
    def finding(self) -> Decision | None:
        """The sync's note that this changes closed rows. Its `note` says how."""
        found = _last_about_a_change(self.files[0], "hold")
        return found if found and found.subject["change"] == self.id else None

    def needs_comparing(self, basis: str) -> bool:
        return not self.decision and not (self.finding and self.finding.subject["basis"] == basis)

    def _is_meant_by(self, said: Decision) -> bool:
        if said.kind == "approve":
            return said.subject["change"] == self.id and said.at >= self.closed_at
        return any(said.subject.get(name) == self.subject[name] for name in ("change", "bytes"))


def proposals_of(
    flow: FlowSpec, files: Mapping[str, File], counting: Mapping[str, Candidate], closing: Closing | None
) -> dict[object, Proposal]:
    """By group, the changes that could reach closed rows, and those that a person has rejected."""
    if closing is None and not any(file.decisions for file in files.values()):
        return {}
    before: Groups = defaultdict(list)
    for key, file in sorted(files.items()):
        if shown := file.shown:
            before[resend_group(flow, key)].append(Candidate(file, shown))
    after, found = {resend_group(flow, key): one for key, one in counting.items()}, {}
    for group in {**before, **after}:
        was, now = before.get(group, []), after.get(group)
        if len(was) == 1 and now and now.is_shown:
            continue
        proposal = Proposal(tuple(was), now, closing.decision.at if closing else 0)
        if _is_guarded(proposal.files, closing) or (proposal.decision and not proposal.is_approved):
            found[group] = proposal
    return found


def allowed_candidates(
    groups: Groups,
    counting: Mapping[str, Candidate],
    proposals: Mapping[object, Proposal],
    waiting: Mapping[object, Proposal],
    closing: Closing | None,
) -> Groups:
    """The groups, with no candidate that would be a change to closed rows which nothing has allowed."""
    allowed: Groups = {}
    for group, some in groups.items():
        if group not in proposals and _is_guarded([one.file for one in some], closing):
            allowed[group] = [one for one in some if one.is_shown and one.file.key in counting]
        elif group not in proposals:
            allowed[group] = some
    for group, proposal in proposals.items():
        if group in waiting:
            allowed |= {(group, one.file.key): [one] for one in proposal.before}
        elif proposal.after:
            allowed[group] = [proposal.after, *proposal.before]
    return allowed


def basis_of(closing: Closing | None, counting: Mapping[str, Candidate]) -> str:
    """What a comparison depends on besides its proposal. When this changes, it is made again."""
    if closing is None:
        return ""
    others = sorted(one.success.id for one in counting.values()) if closing.reaches_all_files else []
    return short_hash(closing.decision.id, *others)


def _is_by(day: object, last_day: date) -> bool:
    return isinstance(day, date) and day.toordinal() <= last_day.toordinal()


def _has_left(file: File) -> bool:
    return bool(file.gone_at) or is_withdrawn(file)


def _is_guarded(files: Sequence[File], closing: Closing | None) -> bool:
    return closing is not None and (
        closing.reaches_all_files or any(closing.covers(one.key) for one in files)
    )


def _last_about_a_change(file: File, *kinds: str) -> Decision | None:
    said = (one for one in reversed(file.decisions) if one.kind in kinds and "change" in one.subject)
    return next(said, None)


def _has_another_rule(name: str, then: Shape, now: Shape) -> bool:
    """An output that was renamed is known by the frame that it gets."""
    output = now["outputs"][name]
    vanished = (one for old, one in then["outputs"].items() if old not in now["outputs"])
    earlier = then["outputs"].get(name) or next(
        (one for one in vanished if one["origin"] == output["origin"]), None
    )
    return earlier is not None and earlier["rule"] != output["rule"]
