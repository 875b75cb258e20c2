"""`settle`: a change counts only once it has stood for a while."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from data_engine.model.files import FileVersion
from data_engine.model.places import WHOLE
from data_engine.planning.doubts import folders_above
from data_engine.planning.facts import Facts
from data_engine.runtime.looking.listing import Listing

FirstSeen = dict[str, list[str | float]]
"""For each change that is not known to be old: the revision, and when this machine first saw it."""


def _unsettled(
    changed: Mapping[str, FileVersion],
    missing: Iterable[str],
    listing: Listing,
    first_seen: FirstSeen,
    settle: float,
    now: float,
) -> set[str]:
    """The keys of the changed and missing files that must wait. `first_seen` is updated in place.

    A change time from this machine's clock can show at once that a change is old. Otherwise the wait counts
    from the look that first saw the change.
    """
    changes = {key: (file.revision, file.changed) for key, file in changed.items()} if settle else {}
    for key in missing if settle else ():
        nearest = next(
            (listing.folders[up] for up in reversed([*folders_above(key)]) if up in listing.folders), None
        )
        changes[key] = "", nearest.changed if nearest else None
    earlier = dict(first_seen)
    first_seen.clear()
    for key, (revision, changed_at) in changes.items():
        if changed_at is None or now - changed_at < settle:
            first_seen[key] = seen if (seen := earlier.get(key)) and seen[0] == revision else [revision, now]
    return {key for key, (_, since) in first_seen.items() if 0 <= now - float(since) < settle}


def unsettled_in(
    facts: Facts, listing: Listing, first_seen: FirstSeen, being_written: Callable[[], list[Path]]
) -> set[str]:
    """The units that must wait: for `settle`, or for a flow that is writing their file and may undo it."""
    places = facts.flow.places
    changed = {key: listed for key, listed in facts.listed.items() if facts.is_unread(key)}
    keys = _unsettled(changed, facts.missing, listing, first_seen, facts.flow.trigger.settle, facts.now)
    source, mirror = places.local_source, places.local_mirror
    for path in being_written() if changed and source else ():
        is_own = mirror and mirror != source and path.is_relative_to(mirror)
        if source and path.is_relative_to(source) and not is_own:
            name = path.relative_to(source).as_posix()
            keys |= {key for key in changed if key in (name, WHOLE) or key.startswith(f"{name}/")}
    return keys | {WHOLE} if keys and places.is_batch else keys
