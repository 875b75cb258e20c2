"""When a listing is in doubt: a file may still exist although it is not listed, so nothing is removed."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from data_engine.model.files import FolderStat

OLD_ROWS = "Totals may hold old rows."
MASS_DOUBT = (
    f"Fewer than half of the files are left, so nothing is removed. {OLD_ROWS} "
    "If the others were deleted on purpose, confirm it with: data-engine forget"
)

_FEWEST_FOR_MASS_DOUBT = 20


def is_mass_loss(left: int, before: int) -> bool:
    """Whether too few files are left, new ones included, of the number that the source had before."""
    return before >= _FEWEST_FOR_MASS_DOUBT and left * 2 < before


def folders_above(key: str) -> Iterator[str]:
    """The root `""`, and each folder on the way to a file, ending in a slash."""
    yield ""
    yield from (key[: place + 1] for place, letter in enumerate(key) if letter == "/")


def swapped_folders(
    missing: Collection[str],
    known: Collection[str],
    listed: Collection[str],
    folders: Mapping[str, FolderStat],
    identities: Mapping[str, str],
) -> set[str]:
    """The folders that are no longer the same directory, lack all their known files, and have few others."""
    suspects = {
        folder
        for key in missing
        for folder in folders_above(key)
        if folder in folders and identities.get(folder, folders[folder].identity) != folders[folder].identity
    }
    if not suspects:
        return set()
    suspects -= {folder for key in listed if key in known for folder in folders_above(key)}
    went, left = (Counter(up for key in keys for up in folders_above(key)) for keys in (missing, listed))
    return {folder for folder in suspects if left[folder] * 2 <= went[folder] + 1}


def doubt_about(key: str, unreadable: Mapping[str, str], swapped: Collection[str]) -> str | None:
    """Why a file may exist although the listing of a reachable source lacks it."""
    for folder in (*folders_above(key), f"{key}/"):
        if cause := unreadable.get(folder[:-1]):
            return unreadable_message(folder[:-1], cause)
        if folder in swapped:
            return (
                f"{folder[:-1] or 'The source'} lacks its files and is no longer the same directory, "
                f"as when a mount has dropped, so nothing in it is removed. {OLD_ROWS} "
                "If that is meant, confirm it with: data-engine forget"
            )
    return None


def unreadable_message(name: str, cause: str) -> str:
    return f"{name} cannot be read ({cause}), so nothing in it is removed. {OLD_ROWS}"
