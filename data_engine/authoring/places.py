"""A flow's source and mirror as real paths, and the shape of work that follows from them."""

from dataclasses import dataclass
from pathlib import Path

from data_engine.authoring.watch import Watch
from data_engine.workspace import resolve_path

_FILE_SUFFIXES = {
    ".csv",
    ".json",
    ".ods",
    ".parquet",
    ".tsv",
    ".txt",
    ".xls",
    ".xlsb",
    ".xlsm",
    ".xlsx",
    ".xml",
}

WHOLE = ""
"""The key of a flow's only unit of work, when it does not run once for each file of a folder."""


@dataclass(frozen=True)
class Places:
    base: Path
    source: Path | None
    mirror: Path | None
    one_file: bool
    per_file: bool
    """One unit of work, and one partition, for each file of a folder."""
    rows_by_file: bool
    """A table is replaced file by file, not whole."""

    @property
    def source_root(self) -> Path | None:
        return self.source.parent if self.source and self.one_file else self.source

    @property
    def unit_has_file(self) -> bool:
        """False for a batch over a folder, and for a flow with no source."""
        return self.per_file or self.one_file

    def source_file(self, key: str) -> Path | None:
        """The file that a unit reads. A batch over a folder has none."""
        if self.source and self.per_file:
            return self.source / key
        return self.source if self.one_file else None

    def file_name(self, key: str) -> str | None:
        """That file's path under the source root, with forward slashes."""
        return self.source.name if self.source and self.one_file else key or None


def places_of(watch: Watch, mirror_root: str | None, base: Path) -> Places:
    source = resolve_path(watch.source, base) if watch.source else None
    one_file = source is not None and _is_file(source, watch)
    return Places(
        base=base,
        source=source,
        mirror=resolve_path(mirror_root, base) if mirror_root else None,
        one_file=one_file,
        per_file=source is not None and not one_file and watch.run_as == "individual",
        rows_by_file=source is not None and watch.run_as == "individual",
    )


def _is_file(source: Path, watch: Watch) -> bool:
    try:
        source.stat()
    except OSError:  # not there yet, or on a share that is down
        return source.suffix.lower() in {*_FILE_SUFFIXES, *(watch.extensions or ())}
    return source.is_file()
