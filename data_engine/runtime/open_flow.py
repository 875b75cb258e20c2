"""A flow together with its ledger, source and destinations."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from data_engine.destinations import Opener, open_destination
from data_engine.destinations.parquet.destination import ParquetDestination
from data_engine.ledger.folder import LedgerFolder
from data_engine.ledger.ledger import Ledger, open_ledger
from data_engine.model.address import Address
from data_engine.model.receipts import PARQUET, Location, Receipt, table_in
from data_engine.model.seams import Destination, Source
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN, REJECTS, StoredCall, WriteParquet, WriteTable
from data_engine.runtime.handwritten.journal import Journal
from data_engine.sources import open_source
from data_engine.storage.locks import BaseLock
from data_engine.storage.names import short_hash
from data_engine.workspace.catalog import Catalog


class History(Protocol):
    """What Dagster knows of a flow. Outside Dagster there is none."""

    def records(self, flow: FlowSpec) -> Iterable[Mapping[str, Any]]:
        """Each unit's newest record in the events, in any format. A lost ledger is filled from these."""

    def last_recorded(self, flow: FlowSpec) -> float:
        """When the record in the flow's latest materialization was made, or 0."""

    def names_beside(self, flow: FlowSpec) -> Iterable[str]:
        """The names of the assets whose keys have the same prefix as the flow's."""

    def last_wipe(self, flow: FlowSpec) -> float:
        """When one of the flow's assets was last wiped, or 0."""

    def was_cancelled(self, run_id: str) -> bool: ...


@dataclass
class FlowStores:
    """The ledger and the destinations of one flow id. They can be opened even if the module has vanished."""

    id: str
    home: Path
    """The folder that the paths in the ledger are relative to."""
    opener: Opener = open_destination
    addresses: dict[Location, Address] = field(default_factory=dict)
    """The declared destinations, with their credentials. Others are opened by their stored address."""
    _destinations: dict[Location, Destination] = field(default_factory=dict)

    @cached_property
    def state(self) -> Path:
        return self.home / ".state"

    @cached_property
    def ledger(self) -> Ledger:
        return open_ledger(self.home)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.state, lambda commit: self.ledger.is_committing(commit))

    def destination(self, location: Location) -> Destination:
        """The destination at a location, which is opened on first use."""
        if location not in self._destinations:
            address = self.addresses.get(location) or Address.from_stored(location.address, self.home)
            if _is_under_state(location) and not self.ledger.database.is_sqlite:
                # Workers may share nothing but the ledger, and each must see these files.
                folder = LedgerFolder(self.ledger.database, location.address)
                self._destinations[location] = ParquetDestination(location, address, folder)
            else:
                self._destinations[location] = self.opener(location, address)
        return self._destinations[location]

    def gate(self) -> BaseLock:
        """The lock to hold while taking a lease on the flow, or changing its records without one."""
        return self.ledger.lock(f"gate {self.id}", self.id)

    def publishing(self) -> BaseLock:
        """The lock to hold while the Parquet files and the records disagree. `load` waits for it."""
        return self.ledger.lock(f"publishing {self.id}", f"The outputs of {self.id}")


class OpenFlow(FlowStores):
    """A flow with everything that it reads and writes. Each part is opened only when it is first used."""

    def __init__(
        self,
        flow: FlowSpec,
        catalog: Catalog,
        opener: Opener = open_destination,
        history: History | None = None,
    ) -> None:
        addresses = {flow.locations[name]: target.address for name, target in flow.destinations.items()}
        super().__init__(flow.id, flow.home, opener, addresses)
        self.flow, self.catalog, self.history = flow, catalog, history
        self._declares: dict[tuple[object, ...], bool] = {}

    def other(self, flow: FlowSpec) -> "OpenFlow":
        """Open another flow with the same catalog, destinations and history."""
        return OpenFlow(flow, self.catalog, self.opener, self.history)

    @cached_property
    def source(self) -> Source:
        assert self.flow.places.source_root
        return open_source(self.flow.places.source_root)

    @cached_property
    def archive(self) -> Source:
        assert self.flow.places.archive
        return open_source(self.flow.places.archive)

    @cached_property
    def declared_locations(self) -> set[Location]:
        """Where the declared outputs go. A flow that declares none may still write to its mirror."""
        flow = self.flow
        writes = any(isinstance(step, WriteParquet | WriteTable) for step in flow.steps)
        names = [name for name in flow.output_names if name != MAIN or MAIN in flow.outputs or not writes]
        return {flow.locations[name] for name in names if name in flow.locations}

    def stored_name(self, output: str, key: str) -> str:
        """The table that takes an output, or the path of its Parquet file under its location."""
        flow, step = self.flow, self.flow.outputs.get(output)
        if isinstance(step, WriteTable):
            return step.name
        if self.is_kept_in_state(output):
            return f"{short_hash(output)}/{key}.parquet" if key else f"{short_hash(output)}.parquet"
        if not (file := flow.places.file_name(key)):
            return f"{output or flow.short_name}.parquet"
        stem = Path(file).with_suffix("").as_posix()
        return f"{stem}/{output}.parquet" if output else f"{stem}.parquet"

    def is_kept_in_state(self, output: str) -> bool:
        """Whether an output goes to `.state/`, as stored steps and rejects do."""
        step = self.flow.outputs.get(output)
        return isinstance(step, StoredCall) or (step is None and output == REJECTS)

    def declares(self, receipt: Receipt) -> bool:
        """Whether the flow's code can still give this output. One that it cannot stays until `forget`."""
        if receipt.match:
            return True
        # A look asks this of every receipt, and only these parts of one bear on the answer.
        like = (*receipt.location, receipt.output, bool(receipt.key), receipt.is_file or receipt.name)
        if like not in self._declares:
            self._declares[like] = self._declares_like(receipt)
        return self._declares[like]

    def _declares_like(self, receipt: Receipt) -> bool:
        flow, address = self.flow, receipt.location.address
        if receipt.is_file and "/.state/flows/" in f"/{address}":
            return True
        if receipt.location.kind != PARQUET:
            return any(
                location == receipt.location and table_in(location, name) == receipt.slot[1]
                for name, location in flow.locations.items()
            )
        return (
            receipt.location in self.declared_locations
            and flow.locations.get(receipt.output) == receipt.location
            and bool(receipt.key) == flow.places.per_file
            and (receipt.output in flow.outputs or not any(isinstance(s, WriteParquet) for s in flow.steps))
        )


def _is_under_state(location: Location) -> bool:
    """Whether a location holds set-aside copies, or a flow's rejects and stored steps."""
    pattern = r"(\.state/set_aside|([^/]+/)?\.state/flows/[^/]+/steps)"
    return location.kind == PARQUET and bool(re.fullmatch(pattern, location.address))
