"""The protocols of a source, where files come from, and of a destination, where declared outputs go.

Every method raises `UnavailableError` when the other end cannot be reached, refuses the credentials or takes
too long. That pauses the flow. All of them may be called from several threads at once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import polars as pl

from data_engine.model.files import FileVersion, Page
from data_engine.model.receipts import Output, Receipt


class Source(Protocol):
    """A folder of files."""

    @property
    def digest(self) -> Callable[[], str] | None:
        """Gives a text that changes whenever the listing would. `None` if that would cost a listing."""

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


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a destination can hold. A file that does not fit fails before any output shows it."""

    longest_name: int | None = None
    """The most bytes in the name of a table or a column."""
    reserved_names: frozenset[str] = frozenset()
    ignores_case: bool = True
    """Whether two column names that differ only in case are one."""
    exactly: Callable[[pl.Series], pl.Series] = lambda column: column
    """Gives a column in a type that the destination has. Raises `DataError` rather than change a value."""
    bills_for_queries: bool = False
    """Whether an idle look should ask for the receipts only once a day."""
    has_locks: bool = True
    """Whether it keeps two writers of one table apart. If not, the sync does."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """What one sync does to one output. Applying it twice gives the same as applying it once."""

    remove: Sequence[Receipt] = ()
    """The slots to empty first, with their receipts."""
    keys_out: pl.DataFrame | None = None
    """Single rows to delete, by their `source_flow`, `source_file` and key."""
    rows: Callable[[], Iterator[tuple[Receipt, pl.DataFrame]]] = lambda: iter(())
    """The rows to add. A large result comes as several frames in a row. It may be called again."""
    receipts: Sequence[Receipt] = ()
    """The receipts to store, each in the place of the one in its slot."""
    reshapes: bool = False
    """The flow's code has changed, so a column that is left with no value may take another type."""
    abandoned: frozenset[str] = frozenset()
    """The lower-case names of the columns that the code no longer gives. Those with no value are dropped."""

    @property
    def is_batch(self) -> bool:
        """Whether the change writes all of a table's rows."""
        return any(one.is_batch for one in self.receipts) and any(one.is_batch for one in self.remove)


class Destination(Protocol):
    """One location that holds copies of results. It knows nothing of resends, deletions or winners."""

    limits: Limits

    def receipts(self, output: Output) -> Mapping[str, Receipt]:
        """By slot, the receipts of every flow in this output. Every look calls this, so it must be cheap.

        Raises `BusyError` rather than wait for one of our own writers.
        """

    def apply(self, output: Output, change: Change) -> None:
        """Make the change durable, in a table as one transaction. Raises `DataError` to refuse it."""

    def rows(self, output: Output, receipts: Sequence[Receipt]) -> pl.LazyFrame:
        """The rows in these slots. This is only used to take over rows that the store lacks."""

    def probe(self) -> None:
        """Raise `UnavailableError`, without waiting long, if a change cannot work just now."""
