"""The flows of some workspaces, always as they are on disk, and the links between them."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from data_engine.authoring.arguments import require
from data_engine.authoring.flow import Flow
from data_engine.authoring.steps import MAIN, Load, WriteTable
from data_engine.discovery.code import read_code
from data_engine.discovery.loading import build_flow
from data_engine.errors import FlowValidationError
from data_engine.storage.stored_table import table_id
from data_engine.workspace import Workspace, workspace_folders


@dataclass(frozen=True)
class Link:
    """An output that a flow loads."""

    flow: Flow
    output: str

    @property
    def id(self) -> str:
        return f"{self.flow.id}/{self.output}" if self.output else self.flow.id


@dataclass(frozen=True)
class Broken:
    """A module that gave no flow."""

    workspace: Workspace
    name: str
    error: FlowValidationError

    @property
    def id(self) -> str:
        return f"{self.workspace.name}/{self.name}"


class Catalog:
    """Imports a module again only when its meaning has changed, so long-lived processes stay current."""

    def __init__(self) -> None:
        self._flows: dict[Path, Flow] = {}

    def flow(self, workspace: Workspace, name: str) -> Flow:
        module = workspace.module(name)
        if name.startswith(("_", ".")) or not module.is_file():
            known = ", ".join(workspace.flow_names()) or "none"
            raise FlowValidationError(
                f"The workspace {workspace.name} has no flow {name!r}. It has: {known}."
            )
        try:
            code = read_code(module)
        except OSError as error:
            raise FlowValidationError(f"{module} cannot be read: {error}") from error
        flow = self._flows.get(module)
        if flow is None or flow.origin.version != code.version:
            flow = self._flows[module] = build_flow(workspace, code)
        return flow

    def current(self, flow: Flow) -> Flow:
        """A loaded flow, after any edits since."""
        assert flow.origin.workspace
        return self.flow(flow.origin.workspace, flow.short_name)

    def find(self, flow_id: str, near: Flow) -> Flow | None:
        """A flow by the id in stored data, or `None` if its module is gone."""
        folder, _, name = flow_id.partition("/")
        workspace = near.origin.workspace and near.origin.workspace.neighbour(folder)
        return self.flow(workspace, name) if workspace and workspace.module(name).is_file() else None

    def link(self, flow: Flow, target: str) -> Link:
        workspace = flow.origin.workspace
        assert workspace
        first, *rest = target.split("/")
        try:
            if rest and not workspace.module(first).is_file() and (other := workspace.neighbour(first)):
                workspace, (first, *rest) = other, rest
            upstream = self.flow(workspace, first)
            output = "/".join(rest)
            named = ", ".join(name for name in upstream.outputs if name) or "none"
            require(
                output in (MAIN, *upstream.outputs), f"{first} has no output {output!r}. It has: {named}."
            )
            require(upstream.outputs or upstream.places.mirror, f"{first} writes nothing that can be loaded.")
        except FlowValidationError as error:
            raise FlowValidationError(f"{flow.id} cannot load {target!r}. {error}") from error
        return Link(upstream, output)

    def links(self, flow: Flow) -> dict[str, Link]:
        return {step.target: self.link(flow, step.target) for step in flow.steps if isinstance(step, Load)}

    def upstream(self, flow: Flow) -> list[Flow]:
        """All that `flow` loads, directly or not, earliest first. A cycle is an error."""
        found: dict[str, Flow] = {}
        self._follow_links(flow, found, [flow.id])
        return list(found.values())

    def _follow_links(self, flow: Flow, known: dict[str, Flow], trail: list[str]) -> None:
        for link in self.links(flow).values():
            if link.flow.id in trail:
                cycle = " -> ".join([*trail[trail.index(link.flow.id) :], link.flow.id])
                raise FlowValidationError(
                    f"These flows load each other in a cycle: {cycle}. Remove one load()."
                )
            if link.flow.id not in known:
                self._follow_links(link.flow, known, [*trail, link.flow.id])
                known[link.flow.id] = link.flow

    def discover(self, folders: Iterable[Path]) -> tuple[list[Flow], list[Broken]]:
        """Every flow of these workspaces. One that does not load stops only those that load it."""
        flows, broken = [], []
        sound: dict[str, Flow] = {}
        for folder in folders:
            try:
                workspace = Workspace.open(folder)
            except FlowValidationError as error:
                fallback = Workspace(folder.resolve(), folder.resolve())
                broken += [Broken(fallback, name, error) for name in fallback.flow_names()]
                continue
            for name in workspace.flow_names():
                try:
                    flow = self.flow(workspace, name)
                    self._follow_links(flow, sound, [flow.id])
                    flows.append(flow)
                except FlowValidationError as error:
                    broken.append(Broken(workspace, name, error))
        clashes = _table_clashes(flows)
        broken += clashes.values()
        return [flow for flow in flows if flow.id not in clashes], broken


def _table_clashes(flows: Sequence[Flow]) -> dict[str, Broken]:
    """A batch replaces its whole table, and would erase another flow's rows."""
    writers: dict[tuple[object, ...], list[Flow]] = defaultdict(list)
    for flow in flows:
        for step in flow.steps:
            if isinstance(step, WriteTable):
                table = table_id(step.name).removeprefix("main.")
                writers[flow.origin.workspace, os.path.normcase(step.database), table].append(flow)
    clashes = {}
    for (*_, name), sharing in writers.items():
        for flow in sharing:
            if len(sharing) > 1 and not flow.places.rows_by_file and flow.origin.workspace:
                others = ", ".join(other.id for other in sharing if other is not flow)
                error = FlowValidationError(
                    f"{flow.id} replaces the whole table {name!r}, which {others} also writes. "
                    "Give it a table of its own."
                )
                clashes[flow.id] = Broken(flow.origin.workspace, flow.short_name, error)
    return clashes


def load_flow(name: str, *, data_root: str | os.PathLike[str] | None = None) -> Flow:
    """The flow in `<data_root>/flow_modules/<name>.py`."""
    workspace, catalog = _workspace(data_root), Catalog()
    flow = catalog.flow(workspace, name)
    catalog.upstream(flow)
    if any(isinstance(step, WriteTable) for step in flow.steps):
        for item in catalog.discover([workspace.root])[1]:
            if item.name == name:
                raise item.error
    return flow


def discover_flows(*, data_root: str | os.PathLike[str] | None = None) -> tuple[Flow, ...]:
    """The flows of a workspace. Each module that does not load is logged as an error."""
    flows, broken = Catalog().discover(workspace_folders(_workspace(data_root).root))
    for item in broken:
        logging.getLogger("data_engine").error("%s does not load. %s", item.id, item.error)
    return tuple(flows)


def _workspace(data_root: str | os.PathLike[str] | None) -> Workspace:
    folder = data_root or os.environ.get("DATA_ENGINE_WORKSPACE_ROOT")
    if not folder:
        raise FlowValidationError("Name the workspace folder with data_root= or DATA_ENGINE_WORKSPACE_ROOT.")
    return Workspace.open(folder)
