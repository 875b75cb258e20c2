"""The flows behind one set of definitions, their asset specs, and which of them depends on which."""

import graphlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import dagster as dg

from data_engine.destinations import Opener, open_destination
from data_engine.errors import DataEngineError, FlowValidationError
from data_engine.ledger.ledger import has_ledger, open_ledger
from data_engine.model.address import Address
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import MAIN
from data_engine.model.workspace import Workspace, state_of
from data_engine.runtime.open_flow import OpenFlow
from data_engine.storage.names import short_hash
from data_engine.workspace.catalog import BrokenFlow, Catalog
from data_engine.workspace.folders import workspace_folders
from data_engine_dagster import naming
from data_engine_dagster.cron import time_zone
from data_engine_dagster.history import DagsterHistory
from data_engine_dagster.outputs import asset_loaded_as, assets_of_op, whole_outputs
from data_engine_dagster.translator import DataEngineAssetData, DataEngineTranslator


class Project:
    """The flows in some workspaces, as they were when the definitions were built.

    `flows` has those that load, by id, and `broken` has the modules that do not.
    """

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        translator: DataEngineTranslator | None = None,
        catalog: Catalog | None = None,
        *,
        has_resources: bool = True,
    ) -> None:
        """A project with no definitions of its own has no resources to give to its flows."""
        self._has_resources = has_resources
        folders = [
            folder for path in paths for folder in workspace_folders(Path(path).expanduser().resolve())
        ]
        self.workspaces = [Workspace(folder, folder) for folder in folders]
        self.translator = translator or DataEngineTranslator()
        self.catalog = catalog or Catalog()
        self._specs: dict[tuple[str, str], dg.AssetSpec] = {}
        found, self.broken = self.catalog.discover(folders)
        self.flows = {flow.id: flow for flow in self._without_collisions(self._able_to_run(found))}

    def spec(self, flow: FlowSpec, output: str = MAIN) -> dg.AssetSpec:
        if (flow.id, output) not in self._specs:
            data = DataEngineAssetData(
                "output" if output else "flow", flow.workspace.name, flow.short_name, flow, output
            )
            self._specs[flow.id, output] = self.translator.get_asset_spec(data)
        return self._specs[flow.id, output]

    def as_on_disk(self) -> "Project":
        """The project as reloading the definitions would find it."""
        roots = [one.root for one in self.workspaces]
        return Project(roots, self.translator, self.catalog, has_resources=self._has_resources)

    def current(self, defined: FlowSpec) -> FlowSpec:
        """The flow as its module is on disk now. `defined` is the flow as the definitions have it."""
        flow = self.catalog.current(defined)
        if flow is not defined:
            self.catalog.upstream(flow)  # Raises an error if the edit has made a cycle of loads.
            if flow.places.per_file != defined.places.per_file:
                raise FlowValidationError(
                    f"{flow.id} has changed how it is partitioned. Reload the definitions."
                )
        return flow

    def open(
        self, flow: FlowSpec, instance: dg.DagsterInstance, opener: Opener = open_destination
    ) -> OpenFlow:
        return OpenFlow(flow, self.catalog, opener, DagsterHistory(instance, self.keys_of))

    def keys_of(self, flow: FlowSpec) -> list[dg.AssetKey]:
        """The keys of all the flow's assets, its main asset's first."""
        return [self.spec(flow, name).key for name in (*reversed(assets_of_op(flow)), *whole_outputs(flow))]

    def source_spec(self, flow: FlowSpec) -> dg.AssetSpec | None:
        """The external asset for the flow's source, or `None` if that is another flow's mirror."""
        source = flow.places.source
        return self._source_specs[source] if source and not self.feeders[flow.id] else None

    def upstream_ids(self, flow: FlowSpec) -> set[str]:
        return {parent.id for parent in (*self._loaded[flow.id], *self.feeders[flow.id])}

    def parent_assets(self, flow: FlowSpec) -> list[tuple[FlowSpec, str]]:
        """The assets of other flows that this one reads, each as its flow and its name there."""
        read = [(link.flow, link.output) for link in self.catalog.links(flow).values()]
        read += [(feeder, MAIN) for feeder in self.feeders[flow.id]]
        parents = [(other, asset_loaded_as(other, output)) for other, output in read]
        if flow.trigger.starts_itself:
            return parents
        # Dagster orders a run or a backfill only by assets that have an op. No sensor would make up for a
        # wrong order here.
        return parents + [(other, MAIN) for other, name in parents if name in whole_outputs(other)]

    def has_partitioned_parent(self, flow: FlowSpec) -> bool:
        """Whether an upstream asset is partitioned in the definitions, whatever has been edited since."""
        return flow.id in self._below_partitions

    @cached_property
    def _below_partitions(self) -> set[str]:
        return {
            flow.id
            for flow in self.flows.values()
            if any(up.places.per_file and name in assets_of_op(up) for up, name in self.parent_assets(flow))
        }

    @cached_property
    def feeders(self) -> dict[str, list[FlowSpec]]:
        """For each flow, the flows that write the files which it watches.

        Their mirror is the flow's source, or else the nearest mirror that contains it.
        """
        by_mirror = defaultdict(list)
        for flow in self.flows.values():
            by_mirror[flow.places.mirror].append(flow)
        feeders: dict[str, list[FlowSpec]] = {flow_id: [] for flow_id in self.flows}
        for flow in self.flows.values():
            if source := flow.places.source:
                around = next((by_mirror[up] for up in _with_parents(source) if up in by_mirror), [])
                feeders[flow.id] = [other for other in around if not _watches(other, source)]
        # A dependency that is inferred from folders is dropped if it would make a cycle in the asset graph.
        while cycle := _cycle(
            {id_: {up.id for up in (*self._loaded[id_], *ups)} for id_, ups in feeders.items()}
        ):
            for member in cycle:
                feeders[member] = [feeder for feeder in feeders[member] if feeder.id not in cycle]
        return feeders

    @cached_property
    def that_have_kept(self) -> set[str]:
        """The ids of the flows that have kept a deleted file's outputs, as far as a ledger can be asked."""
        found = set()
        for state in {state_of(flow.home) for flow in self.flows.values()}:
            with suppress(DataEngineError, OSError):  # The definitions must load while the ledger is away.
                found |= open_ledger(state).flows_that_have_kept() if has_ledger(state) else set()
        return found

    @cached_property
    def _loaded(self) -> dict[str, list[FlowSpec]]:
        """For each flow, the flows that it loads."""
        links = {flow_id: self.catalog.links(flow) for flow_id, flow in self.flows.items()}
        return {flow_id: [link.flow for link in found.values()] for flow_id, found in links.items()}

    @cached_property
    def _source_specs(self) -> dict[Address, dg.AssetSpec]:
        """One spec for each source. A name that is taken gains its parent folder's name, or else a hash."""
        specs: dict[Address, dg.AssetSpec] = {}
        taken: set[dg.AssetKey] = set()
        for flow in self.flows.values():
            if (source := flow.places.source) and source not in specs:
                workspace = flow.workspace
                data = DataEngineAssetData(
                    "source", workspace.name, source.name or "root", flow, path=source.path
                )
                for name in (
                    data.name,
                    f"{source.parent.name}_{data.name}",
                    f"{data.name}_{short_hash(source.stored(workspace.root))[:6]}",
                ):
                    if (spec := self.translator.get_asset_spec(replace(data, name=name))).key not in taken:
                        break
                specs[source] = spec
                taken.add(spec.key)
        return specs

    def _able_to_run(self, flows: list[FlowSpec]) -> Iterator[FlowSpec]:
        """Move each flow that lacks a time zone or its resources to `broken`, and yield the others."""
        for flow in flows:
            try:
                time_zone(flow.trigger)
                if flow.resources and not self._has_resources:
                    raise FlowValidationError(
                        f"{flow.id} names resources, and this project defines none. Write a module that "
                        "merges them with build_definitions(), and name it under [tool.dagster]."
                    )
                yield flow
            except FlowValidationError as error:
                self.broken.append(BrokenFlow(flow.workspace, flow.short_name, error))

    def _without_collisions(self, flows: Iterable[FlowSpec]) -> Iterator[FlowSpec]:
        """Move each flow whose name in Dagster is already taken to `broken`, and yield the others."""
        taken: dict[str, str] = {}
        for flow in flows:
            keys = self.keys_of(flow)
            jobs = naming.job_name(flow.id), naming.deciding_job_name(flow.id)
            # The added space keeps an asset's name from colliding with a job's.
            names = [*jobs, *(key.to_python_identifier() + " " for key in keys)]
            twice = [name for name in names if name in taken or names.count(name) > 1]
            if not twice:
                taken.update(dict.fromkeys(names, flow.id))
                yield flow
                continue
            other = taken.get(twice[0], "another of its outputs")
            message = f"{flow.id} and {other} would both be called {twice[0].strip()} in Dagster. Rename one."
            self.broken.append(BrokenFlow(flow.workspace, flow.short_name, FlowValidationError(message)))


def _watches(flow: FlowSpec, address: Address) -> bool:
    """Whether `address` is input to the flow, although it lies inside the flow's mirror."""
    source, mirror = flow.places.source, flow.places.mirror
    return source is not None and source in _with_parents(address) and mirror in _with_parents(source)


def _with_parents(address: Address) -> list[Address]:
    found = [address]
    while (above := found[-1].parent) != found[-1] and (above.path or "://" in above.url):
        found.append(above)
    return found


def _cycle(graph: dict[str, set[str]]) -> list[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []
