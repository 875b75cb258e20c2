"""When a listing is in doubt: a file may still exist although it is not listed, so nothing is removed."""

from collections.abc import Collection, Iterator, Mapping

from data_engine.model.files import FolderStat

MASS_DOUBT = (
    "Over half of the files vanished at once, so nothing is removed. "
    "If they were deleted on purpose, confirm it with: data-engine forget"
)
_FEWEST_FOR_MASS_DOUBT = 20


def is_mass_vanishing(vanished: int, known: int) -> bool:
    return known >= _FEWEST_FOR_MASS_DOUBT and vanished * 2 > known


def folders_above(key: str) -> Iterator[str]:
    """The root `""`, and each folder on the way to a file, ending in a slash."""
    yield ""
    yield from (key[: place + 1] for place, letter in enumerate(key) if letter == "/")


def swapped_folders(
    missing: Collection[str],
    present: Collection[str],
    folders: Mapping[str, FolderStat],
    identities: Mapping[str, str],
) -> set[str]:
    """The folders that lack all their recorded files and are no longer the directory that held them."""
    suspects = {
        folder
        for key in missing
        for folder in folders_above(key)
        if folder in folders and identities.get(folder, folders[folder].identity) != folders[folder].identity
    }
    if suspects:
        suspects -= {folder for key in present for folder in folders_above(key)}
    return suspects


def doubt_about(key: str, unreadable: Mapping[str, str], swapped: Collection[str]) -> str | None:
    """Why a file may exist although the listing of a reachable source lacks it."""
    for folder in (*folders_above(key), f"{key}/"):
        if cause := unreadable.get(folder[:-1]):
            return unreadable_message(folder[:-1], cause)
        if folder in swapped:
            return (
                f"{folder[:-1] or 'The source'} lacks its files and is no longer the same directory, "
                "as when a mount has dropped, so nothing in it is removed. "
                "If that is meant, confirm it with: data-engine forget"
            )
    return None


def unreadable_message(name: str, cause: str) -> str:
    return f"{name} cannot be read ({cause}), so nothing in it is removed."
