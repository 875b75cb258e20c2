"""A flow's source, mirror and archive as addresses, and the kind of unit that follows from them."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from data_engine.model.address import Address
from data_engine.model.trigger import Trigger

_FILE_SUFFIXES = {
    *(".csv", ".gz", ".json", ".jsonl", ".ods", ".parquet", ".tsv", ".txt"),
    *(".xls", ".xlsb", ".xlsm", ".xlsx", ".xml", ".zip"),
}

WHOLE = ""
"""The key of a flow's only unit, when it does not run once for each file of a folder."""
ALL_FILES = "(all files)"
"""What people call a unit that has no file, such as a batch."""


@dataclass(frozen=True)
class FlowPlaces:
    base: Path
    """Where the flow's relative paths start."""
    source: Address | None
    mirror: Address | None
    archive: Address | None
    one_file: bool
    """The source is a file, not a folder."""
    per_file: bool
    """The flow has one unit, and one partition, for each file of a folder."""
    rows_by_file: bool
    """A unit replaces only its own file's rows in a table, and not the whole table."""

    @property
    def source_root(self) -> Address | None:
        """The folder that the names of the source's files are relative to."""
        return self.source.parent if self.source and self.one_file else self.source

    @property
    def is_mailbox(self) -> bool:
        return self.source is not None and self.source.is_mailbox

    @property
    def local_source(self) -> Path | None:
        return self.source.path if self.source else None

    @property
    def local_mirror(self) -> Path | None:
        return self.mirror.path if self.mirror else None

    @property
    def unit_has_file(self) -> bool:
        """False for a batch over a folder, and for a flow with no source."""
        return self.per_file or self.one_file

    @property
    def is_batch(self) -> bool:
        return self.source is not None and not self.unit_has_file

    def file_name(self, key: str) -> str | None:
        """The path of a unit's file under the source root. A batch has none."""
        return self.source.name if self.source and self.one_file else key or None

    def unit_name(self, key: str) -> str:
        """What `status` calls a unit, and commands take for it."""
        return self.file_name(key) or ALL_FILES


def places_of(trigger: Trigger, mirror: Address | None, base: Path) -> FlowPlaces:
    source, archive = (
        Address.resolve(written, base, trigger.storage_options) if written else None
        for written in (trigger.source, trigger.archive)
    )
    one_file = source is not None and not source.is_mailbox and _is_file(source, trigger)
    return FlowPlaces(
        base=base,
        source=source,
        mirror=mirror,
        archive=archive,
        one_file=one_file,
        per_file=source is not None and not one_file and trigger.run_as == "individual",
        rows_by_file=source is not None and trigger.run_as == "individual",
    )


def _is_file(source: Address, trigger: Trigger) -> bool:
    """A source that is remote, not there yet, or on a share that is down is judged by its name."""
    try:
        if source.path and source.path.stat():
            return source.path.is_file()
    except OSError:
        pass
    return PurePosixPath(source.name).suffix.lower() in {*_FILE_SUFFIXES, *(trigger.extensions or ())}
