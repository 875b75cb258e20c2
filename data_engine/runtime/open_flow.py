"""A flow together with its ledger, store, source and destinations."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from data_engine.destinations import Opener, open_destination
from data_engine.filesystems.backoff import backing_off
from data_engine.model.address import Address
from data_engine.model.facts import Decision, File
from data_engine.model.receipts import Location, Output
from data_engine.model.seams import Destination, Source
from data_engine.model.shape import shape_of
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN
from data_engine.planning.choose import Choice, Mirror, choose
from data_engine.planning.closing import CLOSINGS, Closing, closing_of
from data_engine.runtime.handwritten.journal import Journal
from data_engine.runtime.quiet.left_out import NONE_LEFT_OUT, LeftOut, left_out_of
from data_engine.runtime.quiet.view import View
from data_engine.sources import open_source
from data_engine.storage.names import portable
from data_engine.store.books import Books
from data_engine.workspace.catalog import Catalog
from data_engine.workspace.folders import has_vanished


class History(Protocol):
    """What Dagster knows of a flow. Outside Dagster there is none."""

    def records(self, flow: FlowSpec) -> Iterable[Mapping[str, Any]]:
        """Each unit's newest record in the events, in any format. A lost ledger is filled from these."""

    def last_sequence(self, flow: FlowSpec) -> int:
        """The sequence number in the flow's latest event, or 0."""

    def names_beside(self, flow: FlowSpec) -> Iterable[str]:
        """The names of the assets whose keys have the same prefix as the flow's."""

    def last_wipe(self, flow: FlowSpec) -> float:
        """When one of the flow's assets was last wiped, or 0."""

    def was_cancelled(self, run_id: str) -> bool: ...

    def was_interrupted(self, run_id: str) -> bool:
        """Whether the run's process was told to stop, as by Ctrl+C. Nobody meant its work to be dropped."""


@dataclass
class FlowStores(Books):
    """The books and the destinations of one flow id."""

    opener: Opener = open_destination
    addresses: dict[Location, Address] = field(default_factory=dict)
    """The declared destinations, with their credentials. Others are opened by their stored address."""
    _destinations: dict[Location, Destination] = field(default_factory=dict)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.state, lambda journal_id: self.ledger.has_journalled(journal_id))

    def destination(self, output: Output) -> Destination:
        """The destination that holds an output, which is opened on first use."""
        if (location := output.location) not in self._destinations:
            self._destinations[location] = self.opener(location.kind, self._address_of(location))
        return self._destinations[location]

    def backing_off(self, output: Output) -> AbstractContextManager[None]:
        """Whatever asks a destination at every look does so in this block."""
        address = self._address_of(output.location)
        return backing_off(self.state, address.url, address.options)

    def _address_of(self, location: Location) -> Address:
        return self.addresses.get(location) or Address.from_stored(location.address, self.home)

    def stored(self, path: Path) -> str:
        """A path as the ledger names it."""
        return portable(path, self.home)

    def noted_outputs(self, name: str) -> list[Output]:
        """The `outputs` that the flow has declared and written to, or the `helper_tables` that steps have."""
        return [Output.from_stored(stored) for stored in self.notes().get(name, ())]

    def note_output(self, name: str, output: Output) -> None:
        """Call this before writing, since the flow looks only at outputs that it declares or has noted."""
        if output not in self.noted_outputs(name):
            with self.ledger.lock(f"outputs {self.id}", self.id):
                outputs = dict.fromkeys([*self.noted_outputs(name), output])
                self.save([], notes={name: [one.stored for one in outputs]})


class _LastChoice(NamedTuple):
    files: Mapping[str, File]
    other_inputs: object
    choice: Choice


class OpenFlow(FlowStores):
    """A flow with everything that it reads and writes. Each part is opened only when it is first used."""

    def __init__(
        self,
        flow: FlowSpec,
        catalog: Catalog,
        opener: Opener = open_destination,
        history: History | None = None,
    ) -> None:
        addresses = {
            flow.targets[name].location: target.address for name, target in flow.destinations.items()
        }
        super().__init__(flow.id, flow.home, opener, addresses)
        self.flow, self.catalog, self.history = flow, catalog, history
        self._last_choice: _LastChoice | None = None
        self.view: View | None = None
        """If there is one, `files` leaves out the quiet ones. So open a flow anew for each look or run."""

    def files(self) -> Mapping[str, File]:
        return self.view.files() if self.view else super().files()

    def left_out(self) -> LeftOut:
        return self.view.files().left_out if self.view else NONE_LEFT_OUT

    def see_all(self) -> bool:
        """Bring all files into view. Gives whether any had been left out."""
        return bool(self.view and self.left_out() and self.view.see_all())

    @cached_property
    def mirror(self) -> Mirror:
        """Each survey adds what it has found of other flows' files there."""
        loaded = self.catalog.loaded_outputs(self.flow)
        # This process may not have built the flows that load this one, but each has noted what it loads.
        for other, links in self.ledger.note_of_each("loads").items() if self.flow.origin.workspace else ():
            if not has_vanished(other, self.flow.workspace):
                loaded |= {output for flow_id, output in links if flow_id == self.id}
        return Mirror(loaded=sorted(loaded | {self.flow.stand_in_for_main} if MAIN in loaded else loaded))

    def closing(self) -> Closing | None:
        return closing_of(self.flow, self.ledger.decisions(self.id, CLOSINGS))

    def note_shape(self, notes: Mapping[str, Any]) -> None:
        """Call this when the outputs begin to follow the present code."""
        if notes.get("shape") != (shape := shape_of(self.flow)):
            decision = Decision(kind="shape", subject=shape, at=time.time())
            self.save([], decisions=[decision], notes={"shape": shape})

    def choose(self, files: Mapping[str, File], harmless: Collection[str] = ()) -> Choice:
        """A run asks this often, so the last answer is given again while its question is the same."""
        closing = self.closing()
        others, last = (self.mirror, closing and closing.decision, harmless), self._last_choice
        if last is None or last.files is not files or last.other_inputs != others:
            choice = choose(self.flow, files, self.mirror, closing, harmless, left_out_of(files).stands_for)
            last = self._last_choice = _LastChoice(files, others, choice)
        return last.choice

    def other(self, flow: FlowSpec) -> "OpenFlow":
        """Open a flow anew, with the same catalog, destinations and history."""
        return OpenFlow(flow, self.catalog, self.opener, self.history)

    @cached_property
    def source(self) -> Source:
        assert self.flow.places.source_root
        cache = self.flow.state_folder if self.flow.origin.workspace else None
        return open_source(self.flow.places.source_root, self.flow.trigger.senders, cache)

    @cached_property
    def archive(self) -> Source:
        assert self.flow.places.archive
        return open_source(self.flow.places.archive)
