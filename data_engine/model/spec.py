"""A flow as frozen data. The builder makes one, and everything else reads it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from data_engine.model import steps as kinds
from data_engine.model.address import Address, expand_place, is_url, scheme_of
from data_engine.model.expected_files import ExpectedFiles
from data_engine.model.inputs import DateRangeInput
from data_engine.model.places import FlowPlaces, places_of
from data_engine.model.receipts import PARQUET, Location
from data_engine.model.steps import MAIN, REJECTS, Step
from data_engine.model.trigger import Trigger
from data_engine.model.workspace import Workspace


@dataclass(frozen=True)
class FlowOrigin:
    """Where a flow was written."""

    workspace: Workspace | None = None
    name: str | None = None
    description: str | None = None
    version: str | None = None
    """A digest of the code that built the flow. A script or a cell has none: it may differ from its file."""


class DestinationSpec(NamedTuple):
    """A destination that a flow declares, with all that is needed to open it."""

    kind: str
    address: Address


@dataclass(frozen=True, repr=False)
class FlowSpec:
    group: str
    name: str | None = None
    label: str | None = None
    trigger: Trigger = field(default_factory=Trigger, kw_only=True)
    expected_files: ExpectedFiles | None = field(default=None, kw_only=True)
    mirror_root: str | None = field(default=None, kw_only=True)
    mirror_options: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    steps: tuple[Step, ...] = field(default=(), kw_only=True)
    manual_inputs: tuple[DateRangeInput, ...] = field(default=(), kw_only=True)
    origin: FlowOrigin = field(default_factory=FlowOrigin, kw_only=True)

    @cached_property
    def id(self) -> str:
        """`workspace/flow`, or just the name outside a workspace."""
        workspace = self.origin.workspace
        return f"{workspace.name}/{self.short_name}" if workspace else self.short_name

    @property
    def short_name(self) -> str:
        return self.name or "flow"

    @property
    def version(self) -> str:
        """The code version, or `""` if it is not known."""
        return self.origin.version or ""

    @property
    def workspace(self) -> Workspace:
        assert self.origin.workspace, "This is only asked of flows in a workspace."
        return self.origin.workspace

    @cached_property
    def home(self) -> Path:
        """The folder that the paths in the ledger are relative to."""
        return self.origin.workspace.project if self.origin.workspace else self.places.base

    @cached_property
    def places(self) -> FlowPlaces:
        base = self.origin.workspace.base if self.origin.workspace else Path.cwd()
        mirror = Address.resolve(self.mirror_root, base, self.mirror_options) if self.mirror_root else None
        return places_of(self.trigger, mirror, base)

    @cached_property
    def source_id(self) -> str:
        """The source as records and receipts name it."""
        return self.places.source.stored(self.home) if self.places.source else ""

    @cached_property
    def outputs(self) -> dict[str, kinds.Output]:
        return {step.name: step for step in self.steps if isinstance(step, kinds.Output)}

    @property
    def sets_rows_aside(self) -> bool:
        """Whether a step declares `max_rejects`, which gives the flow the output `rejects`."""
        return any(
            (isinstance(step, kinds.Read) and step.sets_rows_aside)
            or (isinstance(step, kinds.Expect) and step.max_rejects)
            for step in self.steps
        )

    @property
    def output_names(self) -> list[str]:
        """Every name that `load` accepts, the flow's own output first."""
        return list(dict.fromkeys([MAIN, *self.outputs, *([REJECTS] if self.sets_rows_aside else [])]))

    @cached_property
    def state_folder(self) -> Path:
        """Where the flow keeps its caches, debug files, stored steps and rejects."""
        return self.workspace.root / ".state" / "flows" / self.short_name

    @cached_property
    def destinations(self) -> dict[str, DestinationSpec]:
        """By output name, where each output goes. A flow with a mirror may always write its own output."""
        found = {MAIN: DestinationSpec(PARQUET, self.places.mirror)} if self.places.mirror else {}
        if self.origin.workspace:
            found[REJECTS] = in_state = DestinationSpec(PARQUET, Address(self.state_folder / "steps"))
            found |= {
                name: in_state for name, step in self.outputs.items() if isinstance(step, kinds.StoredCall)
            }
        for name, step in self.outputs.items():
            if isinstance(step, kinds.WriteTable):
                found[name] = self._table_destination(step)
            elif isinstance(step, kinds.WriteParquet) and self.places.mirror:
                found[name] = DestinationSpec(PARQUET, self.places.mirror)
        return found

    @cached_property
    def locations(self) -> dict[str, Location]:
        """By output name, each destination as the ledger names it."""
        return {name: Location(kind, at.stored(self.home)) for name, (kind, at) in self.destinations.items()}

    def columns_of(self, output: str) -> kinds.Columns:
        """The columns of an output, as far as `read` and `expect` declare them."""
        step = self.outputs.get(output)
        return kinds.declared_columns(self.steps[: self.steps.index(step) + 1] if step else self.steps)

    def _table_destination(self, step: kinds.WriteTable) -> DestinationSpec:
        if step.is_delta:
            return DestinationSpec(
                "delta", Address.resolve(step.database, self.places.base, step.storage_options)
            )
        if is_url(written := expand_place(step.database)):
            return DestinationSpec(scheme_of(written), Address(url=written))
        return DestinationSpec("duckdb", Address((self.workspace.root / "databases" / written).resolve()))
