"""The protocols of a source, where files come from, and of a destination, where declared outputs go.

Every method raises `UnavailableError` when the other end cannot be reached, refuses the credentials or takes
too long. That pauses the flow. All of them may be called from several threads at once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import polars as pl

from data_engine.model.files import FileVersion, Page
from data_engine.model.receipts import Receipt


class Source(Protocol):
    """A folder of files."""

    def list(self, *, recursive: bool = True) -> Iterator[Page]:
        """Every file, never from a cache. Raises `FileNotFoundError` if the folder itself is not there."""

    def stat(self, key: str) -> FileVersion | None:
        """One file as `list` would give it now, or `None` if there is no such file."""

    def fetch(self, file: FileVersion, folder: Path) -> Path:
        """A local path to the file's content: the file itself, or a download at `folder / file.key`.

        The caller deletes `folder`. A download is of exactly this revision: it raises `FileNotFoundError` if
        the file has gone or changed.
        """

    def store(self, path: Path, key: str) -> None:
        """Add a local file as `key`, whole or not at all. Raises `FileExistsError` if the key is taken."""

    def archive(self, file: FileVersion, to: "Source", key: str, folder: Path) -> None:
        """Move a file to another source as `key`. Raises `FileExistsError` if the key is taken.

        The file may pass through `folder`, which the caller deletes.
        """

    def delete(self, file: FileVersion) -> None:
        """Delete a file, unless it has gone or has another revision by now."""


class WritingFlow(NamedTuple):
    """What a table must know of the flow that writes to it, to decide whether it can take that flow's key.

    The two functions read all of the flow's records, so call them only when the answer matters.
    """

    id: str
    ids_in_outputs: Callable[[], frozenset[str]]
    """The ids that the flow's rows carry, which include those that it had before it was renamed."""
    irreplaceable: Callable[[], frozenset[str]]
    """The units whose rows will not be made again, such as those of files that are gone."""


@dataclass(frozen=True)
class Staged:
    """An output that is ready to be published. Only its destination knows what the payload is."""

    receipt: Receipt
    payload: Any
    writer: WritingFlow | None = None
    """It is set for rows that a step has just made. Rows that are only put back cannot change the key."""


class Destination(Protocol):
    """One location that holds outputs, each with its receipt."""

    def stage(self, receipt: Receipt, frame: pl.DataFrame) -> Staged:
        """Do the work that needs no lock, changing nothing. Raises `DataError` for rows it cannot store."""

    def publish(
        self, staged: Sequence[Staged], remove: Sequence[Receipt]
    ) -> AbstractContextManager[Sequence[Receipt]]:
        """Put each staged output in its slot, and empty the slots of `remove`. Repeating it changes nothing.

        Entering prepares the change, raises `DataError` if the rows do not fit, and gives the receipts to
        record, whose signatures may be filled in later. Leaving makes the change visible and durable, unless
        the block raised. So several destinations can all accept a file before any of them shows it. A table
        changes in one transaction.
        """

    def discard_drafts(self, receipts: Sequence[Receipt]) -> None:
        """Delete any temporary files that a process left when it died while publishing these outputs."""

    def receipts(self, expected: Sequence[Receipt], *, others: bool) -> Sequence[Receipt] | None:
        """The receipts of the outputs that are really there, or `None` if the destination is busy.

        An output that was deleted or damaged has none, and `rows` is the number that a table holds now.
        Unless `others` is set, only the slots of `expected` need be looked at. Every look calls this, so it
        must be cheap.
        """

    def read(self, receipts: Sequence[Receipt], folder: Path, *, every_row: bool = False) -> pl.LazyFrame:
        """The rows in these slots, which all belong to one output, as they are now.

        The frame scans a copy in `folder`, so it stays valid through later changes. Rows that were written
        file by file come with `source_file`. In a table with a key, `every_row` adds the rows that are
        hidden by another file's.
        """

    def shape(self, name: str) -> str:
        """A text that changes when the types of this table's columns do. Empty if there is no such table."""

    def row_count(self, name: str) -> int:
        """The rows that a reader of this table sees, whoever wrote them. 0 if there is no such table."""

    def probe(self) -> None:
        """Raise `UnavailableError`, without waiting long, if publishing cannot work just now."""
