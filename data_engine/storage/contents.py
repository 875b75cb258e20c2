"""The bytes of a file: in memory if they are few, and otherwise in a temporary file."""

import io
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import BinaryIO, TypeAlias

MOST_IN_MEMORY = 1 << 20


class OnDisk:
    """The file has no name, so the system deletes it with this object, or when the process is killed."""

    def __init__(self) -> None:
        self.file: BinaryIO = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return self.file.seek(0, io.SEEK_END)


Content: TypeAlias = bytes | OnDisk


def copy_of(source: BinaryIO) -> Content:
    if len(start := source.read(MOST_IN_MEMORY + 1)) <= MOST_IN_MEMORY:
        return start
    (copy := OnDisk()).file.write(start)
    shutil.copyfileobj(source, copy.file)
    return copy


def stream_of(content: Content) -> BinaryIO:
    """A reader at the start. Do not close it."""
    if isinstance(content, bytes):
        return io.BytesIO(content)
    content.file.seek(0)
    return content.file


def write_to(path: Path, content: Content) -> Path:
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        with path.open("wb") as file:
            shutil.copyfileobj(stream_of(content), file)
    return path
