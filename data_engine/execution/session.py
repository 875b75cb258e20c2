"""What the units of one run have in common."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from data_engine.authoring.flow import Flow
from data_engine.authoring.inputs import DateRange
from data_engine.discovery.catalog import Catalog
from data_engine.storage import tables
from data_engine.storage.files import Signature, digest_of
from data_engine.storage.parquet import write_parquet
from data_engine.storage.state import State
from data_engine.tracking.owners import Owners
from data_engine.tracking.records import Ledger, Record
from data_engine.tracking.scan import Listing
from data_engine.tracking.uses import Uses


@dataclass(frozen=True)
class Writers:
    """How declared outputs are stored. Under Dagster these are the IO managers' methods."""

    parquet: Callable[[pl.DataFrame, Path], None] = write_parquet
    table: Callable[..., None] = tables.write_rows


@dataclass(kw_only=True)
class Session:
    flow: Flow
    catalog: Catalog
    ledger: Ledger
    state: State
    run_id: str
    inputs: Mapping[str, DateRange | None]
    listing: Listing = field(default_factory=Listing)
    records: dict[str, Record] = field(default_factory=dict)
    old_names: Mapping[str, Record] = field(default_factory=dict)
    """For each renamed file, the record of the name that it had."""
    writers: Writers = field(default_factory=Writers)
    note: Callable[[Record], None] = lambda record: None
    """Told what to record if the process should die now."""
    keeps_history: bool = False
    """Without a history nothing is compared later, so nothing is hashed."""
    steps: range | None = None
    """Run only these steps, from the values stored before the first."""
    scratch: Path | None = None
    """Set in a preview: where everything that would be written goes."""
    synthetic: bool = False
    until: str | None = None
    stopping: threading.Event = field(default_factory=threading.Event)
    seen_tables: set[tuple[Path, str]] = field(default_factory=set)
    retired: dict[tuple[Path, str], list[str]] = field(default_factory=dict)
    _digests: dict[tuple[Path, Signature | None], str] = field(default_factory=dict)
    _loaded: dict[str, pl.DataFrame] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.uses = Uses(self.flow, self.catalog, self.ledger)
        self.owners = Owners(self.state)

    @cached_property
    def folder(self) -> Path:
        return self.state.flow(self.flow.short_name)

    @cached_property
    def home(self) -> Path:
        """What stored database paths are relative to."""
        workspace = self.flow.origin.workspace
        return workspace.root if workspace else self.flow.places.base

    def stop_if_asked(self) -> None:
        if self.stopping.is_set():
            raise KeyboardInterrupt

    def digest(self, path: Path, signature: Signature | None) -> str:
        """A batch and its cache both want each file's digest."""
        if (path, signature) not in self._digests:
            self._digests[path, signature] = digest_of(path)
        return self._digests[path, signature]

    def load(self, target: str) -> pl.DataFrame:
        """Read once a run: a lookup serves every file."""
        if target not in self._loaded:
            self._loaded[target] = self.uses.loadable(target).read()
        return self._loaded[target]
