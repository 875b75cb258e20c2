"""What the Parquet destination needs of a folder, whether that is local, remote or in the ledger."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol


class OutputFolder(Protocol):
    """A name is a file's path under the folder. A signature is a text that changes when the file does."""

    def signatures(self, names: Sequence[str], *, others: bool = False) -> dict[str, str]:
        """The signature of each named file that exists and, with `others`, of every other Parquet file."""

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A seekable reader. Raises `FileNotFoundError` if there is no such file."""

    def change(
        self, write: Mapping[str, bytes], delete: Sequence[str]
    ) -> AbstractContextManager[Mapping[str, str]]:
        """Prepare the change on entering the block, and apply it on leaving.

        The mapping has the signatures of the new files. It may be incomplete until the block has ended.
        """

    def probe(self) -> None:
        """Raise `UnavailableError` if files cannot be written to the folder just now."""
