"""What S3, Azure and GCS offer beyond fsspec's interface."""

from pathlib import Path
from typing import Any, Protocol


class ObjectStore(Protocol):
    """The server itself compares revisions, so no change can slip in between a check and an action."""

    def objects(self, root: str, *, recursive: bool) -> list[dict[str, Any]]:
        """The details of every object under a prefix. Raises `FileNotFoundError` if there is no bucket."""

    def get_revision(self, path: str, revision: str, target: Path) -> None:
        """Download an object. Raises `FileNotFoundError` if it has gone or has another revision."""

    def rm_revision(self, path: str, revision: str) -> None:
        """Delete an object. Raises `FileNotFoundError` if it has gone or has another revision."""
