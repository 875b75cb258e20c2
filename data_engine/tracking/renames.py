"""Telling a rename from a deletion, once content is known. No clock, no disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from data_engine.authoring.watch import Watch
from data_engine.tracking.plan import is_removable, repeats
from data_engine.tracking.records import Record


@dataclass(frozen=True)
class Arrival:
    """A file that has the size and date of some that vanished."""

    key: str
    digest: str | None
    """`None` if it cannot be read just now."""
    record: Record | None
    candidates: Sequence[str]


def sort_out(
    vanished: Mapping[str, Record], arrivals: Sequence[Arrival], watch: Watch, *, force: bool
) -> tuple[set[str], dict[str, Record]]:
    """The vanished files to remove; and, for each new name that is not to be run, the record of its old one."""
    unclaimed = dict(vanished)
    leaving: set[str] = set()
    held: dict[str, Record] = {}
    for new in arrivals:
        known = new.record and new.record.renamed_from
        earlier = [unclaimed[key] for key in new.candidates if key in unclaimed]
        if new.digest is None:
            unclaimed = {key: old for key, old in unclaimed.items() if old not in earlier}
            continue
        same = [old for old in earlier if old.key == known or old.digest == new.digest]
        # A name that was itself only held has no outputs. Those are with the name before it.
        leaving.update(unclaimed.pop(old.key).key for old in same if old.outcome == "held")
        originals = sorted((old for old in same if old.outcome != "held"), key=lambda old: old.key != known)
        if not originals:
            continue
        old = unclaimed.pop(originals[0].key)
        untouched = new.record is None or (new.record.outcome, new.record.digest) == ("held", new.digest)
        if untouched and old.outcome == "done" and not force and not repeats(old, watch):
            held[new.key] = old
        else:
            leaving.add(old.key)
    return leaving | {key for key, old in unclaimed.items() if is_removable(old, watch)}, held
