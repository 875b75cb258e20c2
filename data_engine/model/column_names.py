"""When two column names are one column, and when one may have taken the other's place."""

import json
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from data_engine.storage.widening import spelling_in

_SIMILAR = 0.7


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Names with the same key are one column: case, spaces and underscores do not matter."""
    return "".join(unicodedata.normalize("NFC", name).replace("_", " ").split()).casefold()


def distinct_keys(names: Sequence[str]) -> list[str]:
    """The key of each of one frame's columns. Names that stand side by side stay different columns."""
    keys = [name_key(name) for name in names]
    counts = Counter(keys)
    return [key if counts[key] == 1 else f" {name.lower()}" for name, key in zip(names, keys, strict=True)]


def same_column(names: Sequence[str], wanted: str) -> str | None:
    """Which of a frame's columns is the wanted one."""
    if spelled := spelling_in(names, wanted):
        return spelled
    return dict(zip(distinct_keys(names), names, strict=True)).get(name_key(wanted))


def likeness(first: str, second: str) -> float:
    """From 0 to 1. A name is like one that holds it, as `Supplier` is like `Supplier name`."""
    short, long = sorted((name_key(first), name_key(second)), key=len)
    ratio = SequenceMatcher(None, short, long).ratio()
    return max(ratio, _SIMILAR) if len(short) > 2 and short in long else ratio


def similar_pairs(old: Iterable[str], new: Collection[str]) -> dict[str, str]:
    """For each old name that has one, the new name that is most like it. No name is used twice."""
    scored = [(likeness(one, other), one, other) for one in old for other in new]
    pairs: dict[str, str] = {}
    for score, one, other in sorted(scored, key=lambda entry: -entry[0]):
        if score >= _SIMILAR and one not in pairs and other not in pairs.values():
            pairs[one] = other
    return pairs


@dataclass(frozen=True)
class RenamedColumn:
    """In `file`, the column `new` first appeared, and the similar column `old` went empty."""

    file: str
    old: str
    new: str

    def __str__(self) -> str:
        old, new = (json.dumps(name, ensure_ascii=False) for name in (self.old, self.new))
        return (
            f"{self.file} has a new column {new}, and nothing in {old}. "
            f"If they are one column, declare {old} in columns and pass aliases={{{old}: [{new}]}}."
        )


def renamed_columns(files: Iterable[tuple[str, Collection[str]]]) -> list[RenamedColumn]:
    """The columns that seem to have been renamed.

    `files` gives each file's key and the names of its columns that hold a value, oldest file first. Two
    columns that some file fills side by side are different columns.
    """
    first_names: dict[str, str] = {}
    headers: set[frozenset[str]] = set()
    found = []
    for file, names in files:
        own = {name_key(name): name for name in names}
        if new := [name for key, name in own.items() if key not in first_names]:
            gone = (name for key, name in first_names.items() if key not in own)
            found += [RenamedColumn(file, *pair) for pair in similar_pairs(gone, new).items()]
            first_names |= {name_key(name): name for name in new}
        headers.add(frozenset(own))
    return [one for one in found if not any({name_key(one.old), name_key(one.new)} <= h for h in headers)]
