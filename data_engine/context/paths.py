"""`context.source` and `context.mirror`: the same path helpers under two roots."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, Protocol

from data_engine.errors import FlowValidationError
from data_engine.model import arguments


class MirrorTracker(Protocol):
    """The runtime's side of the mirror. It backs up and records each path before a step is given it.

    A path is `own` if it belongs to one source file, and shared otherwise.
    """

    def take_file(self, path: Path, *, own: bool) -> Path: ...

    def take_folder(self, path: Path, *, own: bool) -> Path: ...


@dataclass(frozen=True)
class _Paths:
    root: Path
    relative_path: Path | None

    @property
    def folder(self) -> Path:
        """The folder that matches the source file's."""
        return self._hand_out_folder(self._folder, own=False)

    @property
    def dir(self) -> Path:
        """A folder named after the source file."""
        return self._hand_out_folder(self._dir, own=self.relative_path is not None)

    def with_suffix(self, suffix: str) -> Path:
        """The source file's path with another extension."""
        ending = "." + arguments.text(suffix, "suffix").removeprefix(".")
        arguments.require(ending != "." and not {"/", "\\"} & set(ending), f"{suffix!r} is not an extension.")
        return self._hand_out(self.root / self._relative("with_suffix").with_suffix(ending), own=True)

    with_extension = with_suffix

    def file(self, name: str | os.PathLike[str]) -> Path:
        """A file in `folder`, shared by the source files there."""
        return self._hand_out(self._folder / arguments.relative_path(name, "A file name"), own=False)

    def namespaced_file(self, name: str | os.PathLike[str]) -> Path:
        """A file in `dir`: one of several outputs of one source file."""
        return self._hand_out(self._dir / arguments.relative_path(name, "A file name"), own=True)

    def root_file(self, name: str | os.PathLike[str]) -> Path:
        """A file in `root`, shared by every source file."""
        return self._hand_out(self.root / arguments.relative_path(name, "A file name"), own=False)

    @property
    def _folder(self) -> Path:
        return self.root / self.relative_path.parent if self.relative_path else self.root

    @property
    def _dir(self) -> Path:
        return self._folder / self.relative_path.stem if self.relative_path else self.root

    def _relative(self, helper: str) -> Path:
        if self.relative_path is None:
            raise FlowValidationError(f"{helper}() needs one source file, and this run has none. Use file().")
        return self.relative_path

    def _hand_out(self, path: Path, *, own: bool) -> Path:
        return path

    def _hand_out_folder(self, path: Path, *, own: bool) -> Path:
        return path


@dataclass(frozen=True)
class SourcePaths(_Paths):
    """Paths under the source root. Nothing is created."""

    path: Path | None = None
    """The file to read. That is under `root`, unless the file has been archived."""

    def namespaced_file(self, name: str | os.PathLike[str]) -> Path:
        self._relative("namespaced_file")
        return super().namespaced_file(name)


class LazySourcePaths(SourcePaths):
    """The paths of a remote batch. Only changed files are downloaded, until a step asks for any path."""

    _whole_root: Callable[[], Path]

    def __init__(self, root: Path, download_the_rest: Callable[[], None]) -> None:
        def whole_root() -> Path:
            download_the_rest()
            return root

        # The base class is frozen, so its attributes cannot be assigned in the usual way.
        vars(self).update(_whole_root=whole_root, relative_path=None, path=None)

    @property
    def root(self) -> Path:
        return self._whole_root()


@dataclass(frozen=True)
class MirrorPaths(_Paths):
    """Paths under the mirror root. Their folders are made, and their files restored if the unit fails."""

    source_path: Path | None
    _tracker: MirrorTracker = field(repr=False, compare=False)

    def _hand_out(self, path: Path, *, own: bool) -> Path:
        return self._tracker.take_file(path, own=own)

    def _hand_out_folder(self, path: Path, *, own: bool) -> Path:
        return self._tracker.take_folder(path, own=own)


class RemoteMirrorPaths(MirrorPaths):
    """A remote mirror has no local paths, so each helper raises an error that says what to do instead."""

    def __init__(self, url: str, relative_path: Path | None, source_path: Path | None) -> None:
        vars(self).update(_url=url, relative_path=relative_path, source_path=source_path)

    def __getattr__(self, name: str) -> NoReturn:
        if name not in ("root", "_tracker"):
            raise AttributeError(name)
        raise FlowValidationError(
            f"The mirror {vars(self)['_url']} is remote, so it has no local paths to write to. "
            "Write the frame with write_parquet() or write_excel(), or use a local mirror."
        )

    def __repr__(self) -> str:
        return f"RemoteMirrorPaths({vars(self)['_url']!r})"
