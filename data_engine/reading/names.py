"""Turn a header's cells into column names, and match them with the declared ones."""

from collections.abc import Mapping
from itertools import count

from data_engine.model.column_names import name_key, similar_pairs
from data_engine.reading.messages import Options, PlaceInFile, counted, listed
from data_engine.reading.options import ReadOptions
from data_engine.reading.rejects import Rejects
from data_engine.reading.table import RawTable
from data_engine.reading.values.cells import Cells


def unique_names(headers: Mapping[int, str | None]) -> dict[int, str]:
    """Name each column so that no two names differ only in case, which databases refuse.

    A name that the header has only once never changes.
    """
    tidy = {at: " ".join((header or "").split()) for at, header in headers.items()}
    written = {name.casefold() for name in tidy.values()}
    taken: set[str] = set()
    names = {}
    for at, header in tidy.items():
        name = base = header or f"column_{at + 1}"
        suffixes = count(2)
        while name.casefold() in taken or (name != header and name.casefold() in written):
            name = f"{base}_{next(suffixes)}"
        taken.add(name.casefold())
        names[at] = name
    return names


def declared_names(
    headers: Mapping[int, str], options: ReadOptions, place: PlaceInFile, rejects: Rejects
) -> dict[int, str]:
    """The declared name of each column that has one. A required column that is missing fails the file."""
    keys = {at: name_key(header) for at, header in headers.items()}
    found: dict[int, str] = {}
    for name, spellings in options.spellings.items():
        matches = [at for at, key in keys.items() if key in spellings and at not in found]
        if len({keys[at] for at in matches}) == 1:  # Of `a b` and `a_b`, each may be declared exactly.
            exact = [at for at in matches if headers[at].casefold() == name.casefold()]
            matches = exact or [at for at in matches if headers[at] not in options.columns]
        if len(matches) > 1:
            rejects.missing = 0
            problem = f'"{name}" could be any of {listed(headers[at] for at in matches)}'
            raise place.error(problem, "Keep one of them in the file, or declare only that one")
        found |= dict.fromkeys(matches, name)
    missing = [name for name in options.required if name not in found.values()]
    rejects.missing = len(missing)
    if missing:
        near = similar_pairs(missing, [header for at, header in headers.items() if at not in found])
        aliases = {name: [*options.aliases.get(name, ()), header] for name, header in near.items()}
        tries: list[Options] = [
            {"separator": one} for one in "~^:" if len(headers) == 1 and one in str(*headers.values())
        ]
        if near:
            tries.append({"aliases": aliases})
        problem = f"there is no column {listed(missing)}. The columns are {listed(headers.values())}"
        error = place.error(problem, "Correct the header", *tries, search=True)
        senders_names = (options.aliases.get(name, [name])[0] for name in missing)
        rejects.fail(error, dict.fromkeys(senders_names, "the column is missing"))
    return found


def name_records(table: RawTable, options: ReadOptions, rejects: Rejects) -> RawTable:
    """Name the columns of a table that is known to hold only data."""
    declared = declared_names(unique_names(table.headers), options, table.place, rejects)
    name_columns(table, declared, options, rejects)
    rejects.rows += len(table)
    return table


def name_columns(table: RawTable, declared: dict[int, str], options: ReadOptions, rejects: Rejects) -> None:
    """Name the columns, add the optional ones that are absent, and apply `other_columns`."""
    table.headers = unique_names({at: table.headers.get(at) for at in table.columns})
    others = {at: name for at, name in table.headers.items() if at not in declared}
    if others and options.other_columns == "fail":
        error = table.place.error(f"the file also has {listed(others.values())}", "Remove or declare that")
        rejects.fail(error, dict.fromkeys(others.values(), "the column is not expected"))
    elif others and options.other_columns == "drop":
        table.place.note(f"left out {counted(len(others), 'undeclared column')}: {listed(others.values())}")
        others = {}
    table.names = dict(sorted((declared | others).items()))
    if absent := [name for name in options.optional if name in options.spellings.keys() - declared.values()]:
        table.place.note(f"there is no column {listed(absent)}, so it is null")
        for at, name in enumerate(absent, max(table.columns, default=0) + 1):
            table.columns[at], table.names[at] = Cells.of([None] * len(table)), name
