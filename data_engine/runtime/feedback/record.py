"""What feedback has done for a flow. It is in the store, so that an older ledger cannot make it repeat."""

import json
from dataclasses import dataclass, field
from typing import Self

from data_engine.store.books import Books
from data_engine.store.store import area_of


@dataclass
class Record:
    settled: set[str] = field(default_factory=set)
    """The versions about which no mail is owed: they were good, were there before, or have had theirs."""
    reminded: set[str] = field(default_factory=set)
    troubles: dict[str, str] = field(default_factory=dict)
    """By letter, why it has not arrived, or may not have."""
    code: str = ""
    since: float = 0
    """Files that were late before this code was first seen get no reminder."""
    written: dict[str, str] = field(default_factory=dict)
    """The workbooks in the folder, each with what it was made from."""
    blameless: set[str] = field(default_factory=set)
    """The rejects in which nothing was found that is the sender's to correct."""

    @classmethod
    def load(cls, books: Books) -> Self:
        try:
            with books.store.folder.open(_name(books)) as file:
                stored = json.load(file)
        except FileNotFoundError:
            return cls()
        stored |= {name: set(one) for name, one in stored.items() if isinstance(one, list)}
        return cls(**stored)

    def save(self, books: Books) -> None:
        books.store.folder.write({_name(books): json.dumps(vars(self), default=sorted).encode()})


def _name(books: Books) -> str:
    return f"feedback/{area_of(books.id)}.json"
