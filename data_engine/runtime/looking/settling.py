"""`settle`: a change counts only once it has stood for a while."""

from collections.abc import Iterable, Mapping

from data_engine.model.files import FileVersion
from data_engine.planning.doubts import folders_above
from data_engine.runtime.looking.listing import Listing

FirstSeen = dict[str, list[str | float]]
"""For each change that is not known to be old: the revision, and when this machine first saw it."""


def unsettled(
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
