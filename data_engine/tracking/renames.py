"""Telling a rename from a deletion, once content is known. No clock, no disk."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from data_engine.tracking.plan import Facts, Status, repeats
from data_engine.tracking.records import Record


@dataclass
class Verdict:
    leaving: set[str] = field(default_factory=set)
    """The vanished files to remove at once."""
    succeeding: dict[str, Record] = field(default_factory=dict)
    """New names, each with the record of its old one, which goes only if the new one succeeds."""
    held: dict[str, Record] = field(default_factory=dict)
    """The same, for new names that are not to be run."""


def sort_out(
    facts: Facts, vanished: Set[str], arrivals: Mapping[Status, str | None], *, force: bool
) -> Verdict:
    """`arrivals` are the files with candidates, and their digests: `None` if unreadable just now."""
    unclaimed = {key: facts.records[key] for key in vanished}
    verdict = Verdict()
    for new, digest in arrivals.items():
        record = facts.records.get(new.key)
        known = record and record.renamed_from
        earlier = [unclaimed[key] for key in new.candidates if key in unclaimed]
        if digest is None:
            unclaimed = {key: old for key, old in unclaimed.items() if key not in new.candidates}
            continue
        remade = facts.other_forms(new.key)
        same = [old for old in earlier if old.key in (known, *remade) or old.digest == digest]
        # A name that was itself only held has no outputs. Those are with the name before it.
        verdict.leaving.update(unclaimed.pop(old.key).key for old in same if old.outcome == "held")
        originals = [old for old in same if old.outcome != "held"]
        if not originals:
            continue
        old = unclaimed.pop(min(originals, key=lambda old: (old.key != known, not old.written_at)).key)
        as_before = record is not None and record.digest == digest
        untouched = record is None or (as_before and record.outcome == "held")
        resaved = old.digest != digest and not old.made_by
        if (
            untouched
            and not resaved
            and old.outcome == "done"
            and not force
            and not repeats(old, facts.watch)
        ):
            verdict.held[new.key] = old
        elif facts.is_removable(old) or (record and as_before and record.outcome == "done"):
            verdict.leaving.add(old.key)
        else:
            verdict.succeeding[new.key] = old
    verdict.leaving.update(key for key, old in unclaimed.items() if facts.is_removable(old))
    return verdict
