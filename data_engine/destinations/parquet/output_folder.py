"""What the Parquet destination needs of a folder, whether that is local, remote or in the ledger."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol


class OutputFolder(Protocol):
    """Names are paths under the folder. A signature is a text that changes when the file does."""

    def signatures(self, names: Sequence[str], *, others: bool = False) -> dict[str, str]:
        """Those of these files that exist and, with `others`, every other Parquet file."""

    def open(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A seekable reader. Raises `FileNotFoundError` if there is no such file."""

    def change(
        self, write: Mapping[str, bytes], delete: Sequence[str]
    ) -> AbstractContextManager[Mapping[str, str]]:
        """Prepare on entering, and apply on leaving. Gives the new files' signatures, complete on leaving."""

    def probe(self) -> None: ...
