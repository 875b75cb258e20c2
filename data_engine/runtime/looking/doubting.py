"""Which of the files that a listing lacks may still exist."""

from collections.abc import Mapping
from typing import Any

from data_engine.model.places import WHOLE
from data_engine.planning import doubts
from data_engine.planning.facts import Facts
from data_engine.runtime.looking.listing import Listing


def doubts_about(
    facts: Facts, listing: Listing, notes: Mapping[str, Any], quiet: int
) -> tuple[dict[str, str], dict[str, Any]]:
    """By key, why the listing cannot be trusted; and the notes that the next look will need.

    `quiet` more files are there, which the listing leaves out.
    """
    flow, places = facts.flow, facts.flow.places
    # A flow that has changed between a batch and single files does not miss the units of the other kind.
    names = {places.file_name(key) or "": key for key in facts.missing if bool(key) != places.one_file}
    names = {name: key for name, key in names.items() if name and name not in listing.ignored}
    remembered = (notes.get("folders") or {}).get(flow.source_id, {})
    swapped = doubts.swapped_folders(names, facts.files, listing.files, listing.folders, remembered)
    everywhere, keeps = listing.unreachable, facts.on_delete == "keep"
    # A flow that keeps deleted files' outputs can trust an empty folder, since that removes nothing.
    if listing.is_empty and not (keeps or quiet):
        everywhere = (
            f"The folder {places.source_root} is empty, as a dropped share would be, so nothing is removed. "
            f"{doubts.OLD_ROWS} If that is meant, confirm it with: data-engine forget"
        )
    count = len(listing.files) + quiet
    left = count + sum(key in listing.ignored for key in facts.missing)
    before = max(notes.get("files_listed", 0), len(names))
    mass_loss = doubts.MASS_DOUBT if not keeps and doubts.is_mass_loss(left, before) else None
    found = {}
    for name, key in names.items():
        doubt = everywhere or listing.ambiguous.get(name)
        if doubt := doubt or doubts.doubt_about(name, listing.unreadable, swapped) or mass_loss:
            found[key] = doubt
    batch = facts.files.get(WHOLE) if places.is_batch else None
    of_all = everywhere if batch and not batch.gone_at else listing.unreachable
    if places.is_batch and (doubt := next(iter(found.values()), of_all)):
        found[WHOLE] = doubt
    identities = {name: folder.identity for name, folder in listing.folders.items() if name not in swapped}
    if found or not identities:
        identities = {**remembered, **identities}
    to_remember: dict[str, Any] = {"folders": {flow.source_id: identities}} if identities else {}
    if not (names or listing.unreachable):
        to_remember["files_listed"] = count
    return found, to_remember
