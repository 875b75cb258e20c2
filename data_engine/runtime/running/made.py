"""What one attempt has made so far."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from data_engine.model.facts import Result
from data_engine.storage.batches import Rows
from data_engine.storage.contents import Content
from data_engine.store.results import result_of

item_rejects: ContextVar[list[pl.DataFrame] | None] = ContextVar("item_rejects", default=None)
"""While `map` caches an item's frame, this gathers the item's rejects, which are cached too."""


@dataclass
class Made:
    id: str
    """The id that the attempt has in the ledger, if it succeeds."""
    results: list[Result] = field(default_factory=list)
    objects: dict[str, Content] = field(default_factory=dict)
    frames: dict[str, Rows] = field(default_factory=dict)
    """These two are by name in the store. The frames save the first sync from reading them back."""
    rejects: list[pl.DataFrame] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What reading left out or made null."""
    returned: list[Path] = field(default_factory=list)
    """The paths that steps have returned."""
    own_sql: bool = False
    """A step that is no sink has changed a database."""

    def add(self, frame: Rows, flow_id: str, details: Result, file: Content | None = None) -> Result:
        """Keep a frame as a result for the output that `details` names. `file` is as in `result_of`."""
        same = (one for one in self.results if self.frames.get(one.stored) is frame)
        if (made := next(same, None)) is None:
            made, content = result_of(frame, flow_id, file)
            self.objects[made.stored] = content
            self.frames |= {} if file else {made.stored: frame}
        digest = details.content or made.content
        result = replace(details, content=digest, stored=made.stored, rows=made.rows, columns=made.columns)
        if result.match or result.path:  # These take the place of what the attempt has given before.
            self.results = without_older(self.results, [result])
        self.results.append(result)
        return result

    def take_objects(self) -> dict[str, Content]:
        """What is still to be put in the store."""
        objects, self.objects = self.objects, {}
        return objects

    def reject(self, rejects: pl.DataFrame) -> None:
        self.rejects.append(rejects)
        if (of_item := item_rejects.get()) is not None:
            of_item.append(rejects)


def without_older(results: Iterable[Result], newer: Iterable[Result]) -> list[Result]:
    """The results that are not for the same place as a newer one."""

    def place(result: Result) -> object:
        return result.output, result.table, result.match, bool(result.path)

    taken = set(map(place, newer))
    return [one for one in results if place(one) not in taken]
