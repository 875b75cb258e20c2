"""Turn a header's cells into column names, and match them with the declared ones."""

from collections.abc import Collection, Sequence
from itertools import count

from data_engine.reading.messages import PlaceInFile, listed


def unique_names(headers: Sequence[tuple[int, str | None]]) -> list[str]:
    """Name each column so that no two names differ only in case, which databases refuse.

    A name that the header has only once never changes.
    """
    tidy = [" ".join((header or "").split()) for _, header in headers]
    written = {name.casefold() for name in tidy}
    taken: set[str] = set()
    names = []
    for (position, _), header in zip(headers, tidy, strict=True):
        name = base = header or f"column_{position + 1}"
        suffixes = count(2)
        while name.casefold() in taken or (name != header and name.casefold() in written):
            name = f"{base}_{next(suffixes)}"
        taken.add(name.casefold())
        names.append(name)
    return names


def with_declared_names(names: list[str], declared: Collection[str], place: PlaceInFile) -> list[str]:
    """`names`, with each declared column spelled as it was declared."""
    renames: dict[str, str] = {}
    missing = []
    for wanted in declared:
        matches = [name for name in names if name.casefold() == wanted.casefold()] or [
            name for name in names if name_key(name) == name_key(wanted) and name not in declared
        ]
        if len(matches) > 1:
            raise place.error(f'"{wanted}" could be any of {listed(matches)}', "Declare its exact name")
        if matches and matches[0] not in renames:
            renames[matches[0]] = wanted
        else:
            missing.append(wanted)
    if missing:
        raise place.error(
            f"there is no column {listed(missing)}. The columns are {listed(names)}",
            "Correct the header, or the names in columns",
        )
    return [renames.get(name, name) for name in names]


def holds_names(cells: Collection[str], names: Collection[str]) -> bool:
    """Whether the cells include every one of the names. With no names, this is false."""
    return bool(names) and set(map(name_key, names)) <= set(map(name_key, cells))


def name_key(name: str) -> str:
    """The name without case, spaces and underscores, which do not matter when names are matched."""
    return "".join(name.replace("_", " ").split()).casefold()
