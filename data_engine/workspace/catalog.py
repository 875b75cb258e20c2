"""The flows of some workspaces, always as they are on disk, and the links between them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from data_engine.errors import FlowValidationError
from data_engine.model.arguments import require
from data_engine.model.receipts import Output
from data_engine.model.spec import FlowSpec
from data_engine.model.steps import Load, WriteTable
from data_engine.model.workspace import Workspace
from data_engine.workspace.code import read_code
from data_engine.workspace.folders import flow_names, neighbour, open_workspace
from data_engine.workspace.loading import build_flow


@dataclass(frozen=True)
class LoadLink:
    """An output that a flow loads."""

    flow: FlowSpec
    output: str

    @property
    def id(self) -> str:
        return f"{self.flow.id}/{self.output}" if self.output else self.flow.id


@dataclass(frozen=True)
class BrokenFlow:
    """A flow module that does not load, and why."""

    workspace: Workspace
    name: str
    error: FlowValidationError

    @property
    def id(self) -> str:
        return f"{self.workspace.name}/{self.name}"


class Catalog:
    """Imports a module again only when it or a lookup that it holds has changed."""

    def __init__(self) -> None:
        self._flows: dict[Path, FlowSpec] = {}

    def flow(self, workspace: Workspace, name: str) -> FlowSpec:
        module = workspace.module(name)
        if name.startswith(("_", ".")) or not module.is_file():
            known = ", ".join(flow_names(workspace)) or "none"
            raise FlowValidationError(
                f"The workspace {workspace.name} has no flow {name!r}. It has: {known}."
            )
        try:
            code = read_code(module)
        except OSError as error:
            raise FlowValidationError(f"{module} cannot be read: {error}") from error
        flow = self._flows.get(module)
        if flow is None or flow.origin.digest != code.digest or flow.origin.lookups.have_changed():
            flow = self._flows[module] = build_flow(workspace, code)
        return flow

    def current(self, flow: FlowSpec) -> FlowSpec:
        """The flow as its module gives it now, after any edits since it was loaded."""
        return self.flow(flow.workspace, flow.short_name)

    def loaded_outputs(self, flow: FlowSpec) -> set[str]:
        """The outputs of `flow` that other flows load. Only the flows that have been built are asked."""
        found = set()
        for other in list(self._flows.values()):
            for step in other.steps:
                if isinstance(step, Load) and flow.short_name in step.target.split("/"):
                    with suppress(FlowValidationError):
                        if (link := self.link(other, step.target)).flow.id == flow.id:
                            found.add(link.output)
        return found

    def link(self, flow: FlowSpec, target: str) -> LoadLink:
        """The output that `load(target)` means in `flow`."""
        workspace = flow.workspace
        first, *rest = target.split("/")
        try:
            if rest and not workspace.module(first).is_file() and (other := neighbour(workspace, first)):
                workspace, (first, *rest) = other, rest
            upstream = self.flow(workspace, first)
            output = "/".join(rest)
            named = ", ".join(name for name in upstream.output_names if name) or "none"
            require(output in upstream.output_names, f"{first} has no output {output!r}. It has: {named}.")
            loadable = output or upstream.outputs or upstream.places.mirror
            require(loadable, f"{first} writes nothing that can be loaded.")
        except FlowValidationError as error:
            raise FlowValidationError(f"{flow.id} cannot load {target!r}. {error}") from error
        return LoadLink(upstream, output)

    def links(self, flow: FlowSpec) -> dict[str, LoadLink]:
        return {step.target: self.link(flow, step.target) for step in flow.steps if isinstance(step, Load)}

    def upstream(self, flow: FlowSpec) -> list[FlowSpec]:
        """Every flow that `flow` loads, directly or not, each after those that it loads. A cycle raises."""
        found: dict[str, FlowSpec] = {}
        self._follow_links(flow, found, [flow.id])
        return list(found.values())

    def _follow_links(self, flow: FlowSpec, known: dict[str, FlowSpec], trail: list[str]) -> None:
        for link in self.links(flow).values():
            if link.flow.id in trail:
                cycle = " -> ".join([*trail[trail.index(link.flow.id) :], link.flow.id])
                raise FlowValidationError(
                    f"These flows load each other in a cycle: {cycle}. Remove one load()."
                )
            if link.flow.id not in known:
                self._follow_links(link.flow, known, [*trail, link.flow.id])
                known[link.flow.id] = link.flow

    def discover(self, folders: Iterable[Path]) -> tuple[list[FlowSpec], list[BrokenFlow]]:
        """The flows of these workspaces, and the broken ones, including any that loads a broken one."""
        flows, broken = [], []
        checked: dict[str, FlowSpec] = {}
        for folder in folders:
            try:
                workspace = open_workspace(folder)
            except FlowValidationError as error:
                fallback = Workspace(folder.resolve(), folder.resolve())
                broken += [BrokenFlow(fallback, name, error) for name in flow_names(fallback)]
                continue
            for name in flow_names(workspace):
                try:
                    flow = self.flow(workspace, name)
                    self._follow_links(flow, checked, [flow.id])
                    flows.append(flow)
                except FlowValidationError as error:
                    broken.append(BrokenFlow(workspace, name, error))
        clashes = _table_clashes(flows)
        broken += clashes.values()
        return [flow for flow in flows if flow.id not in clashes], broken


def _table_clashes(flows: Sequence[FlowSpec]) -> dict[str, BrokenFlow]:
    """The flows that replace a whole table which another flow also writes, and so would erase its rows."""
    writers: dict[Output, list[FlowSpec]] = defaultdict(list)
    for flow in flows:
        for name, step in flow.writes.items():
            if isinstance(step, WriteTable):
                writers[flow.targets[name]].append(flow)
    clashes = {}
    for table, sharing in writers.items():
        for flow in sharing:
            if len(sharing) > 1 and not flow.places.rows_by_file:
                others = ", ".join(other.id for other in sharing if other is not flow)
                error = FlowValidationError(
                    f"{flow.id} replaces the whole table {table.id or table.location.address!r}, which "
                    f"{others} also writes. Give it a table of its own."
                )
                clashes[flow.id] = BrokenFlow(flow.workspace, flow.short_name, error)
    return clashes
