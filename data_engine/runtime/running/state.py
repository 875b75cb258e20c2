"""What the attempts of one run have in common."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from data_engine.model.facts import Setback, SetbackKind, Stage
from data_engine.model.inputs import DateRange, as_given
from data_engine.model.receipts import stored_path
from data_engine.planning.facts import Facts
from data_engine.runtime.looking.dependencies import Dependencies
from data_engine.runtime.looking.listing import Listing
from data_engine.runtime.open_flow import OpenFlow
from data_engine.runtime.running.saving import Saver

if TYPE_CHECKING:
    from data_engine.runtime.running.fetching import Fetched


@dataclass(kw_only=True)
class RunState:
    opened: OpenFlow
    run_id: str
    inputs: Mapping[str, DateRange | None]
    resources: Mapping[str, object]
    dependencies: Dependencies
    scratch: Path
    """Where downloads go, and the copies that `load` scans."""
    listing: Listing
    facts: Facts
    steps: range | None = None
    """Run only these steps, from the values stored before the first."""
    keeps_contexts: bool = False
    """Whether the caller wants the contexts. Otherwise each file's frames are freed when it ends."""
    stopping: threading.Event = field(default_factory=threading.Event)
    in_flight: Callable[[str, dict[str, Any] | None], None] = lambda key, unit: None
    """Notes whose steps are running, so that a file which kills the process can be found."""
    made_by: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each unit whose file is itself an output, the flows that the file came through."""
    downloaded: dict[tuple[str, str], Path] = field(default_factory=dict)
    """In a batch, by key and revision, the files that the run has fetched."""
    read_ahead: "dict[tuple[str, str], Fetched]" = field(default_factory=dict)
    """Likewise, the files that a sweep has downloaded to hash them, and has not yet made."""
    _loaded: dict[str, pl.LazyFrame] = field(default_factory=dict)
    _loading: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.flow, self.saver = self.opened.flow, Saver(self.opened)

    @cached_property
    def cache_folder(self) -> Path:
        return self.flow.state_folder if self.flow.origin.workspace else self.scratch

    def setback(self, stage: Stage, kind: SetbackKind, reason: object, **details: Any) -> Setback:
        inputs = as_given(self.inputs)
        return Setback(stage=stage, kind=kind, reason=str(reason), at=time.time(), inputs=inputs, **details)

    def find_producers(self, keys: Iterable[str]) -> None:
        """Fill `made_by` for these units, with one query for all of them."""
        places = self.flow.places
        if places.source_root is None:
            return
        root = places.source_root.stored(self.flow.home)
        by_path = {stored_path(root, name): key for key in keys if (name := places.file_name(key))}
        owners = self.opened.ledger.paths.owners(by_path)
        self.made_by = {by_path[owner.path]: (*(owner.made_by or ()), owner.flow) for owner in owners}

    def stop_if_asked(self) -> None:
        """Raise in a worker thread if the run has been cancelled."""
        if self.stopping.is_set():
            raise KeyboardInterrupt

    def load(self, target: str) -> pl.LazyFrame:
        """The frame for a `load` step. It is copied only once in a run, however many files load it."""
        with self._loading:
            if target not in self._loaded:
                self._loaded[target] = self.dependencies.loaded(target).read(self.scratch)
            return self._loaded[target]
