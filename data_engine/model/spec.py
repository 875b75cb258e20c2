"""A flow as frozen data. The builder makes one, and everything else reads it."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from data_engine.model import steps as kinds
from data_engine.model.address import Address, expand_place, is_url, scheme_of
from data_engine.model.expected_files import ExpectedFiles
from data_engine.model.feedback import Feedback
from data_engine.model.files import base_name, is_watched
from data_engine.model.inputs import DateRangeInput
from data_engine.model.lookups import Lookups
from data_engine.model.mail import fields_in_key, is_among, sender_of
from data_engine.model.pattern import FieldValue
from data_engine.model.places import FlowPlaces, places_of
from data_engine.model.receipts import PARQUET, Location, Output
from data_engine.model.steps import MAIN, REJECTS, Step
from data_engine.model.trigger import Trigger
from data_engine.model.workspace import Workspace

_COPY_NUMBER = re.compile(r"~\d+(?=(\.[^./]*)?$)")
"""The number that a file is given if its name is taken, as in `export~2.csv`."""


@dataclass(frozen=True)
class FlowOrigin:
    """Where a flow was written."""

    workspace: Workspace | None = None
    name: str | None = None
    description: str | None = None
    version: str | None = None
    """A digest of the code that built the flow. A script or a cell has none: it may differ from its file."""
    digest: str = ""
    """A digest of all that code. `version` leaves out what cannot change a result, such as the interval."""
    lookups: Lookups = field(default_factory=Lookups, compare=False)


class DestinationSpec(NamedTuple):
    """A destination that a flow declares, with all that is needed to open it."""

    kind: str
    address: Address


@dataclass(frozen=True, repr=False)
class FlowSpec:
    group: str
    name: str | None = None
    label: str | None = None
    tags: Mapping[str, Any] | None = field(default=None, kw_only=True)
    """For the flow's Dagster runs. The builder turns each value into text."""
    resources: Collection[str] = field(default=(), kw_only=True)
    """The names of the Dagster resources that the steps use."""
    trigger: Trigger = field(default_factory=Trigger, kw_only=True)
    expected_files: ExpectedFiles | None = field(default=None, kw_only=True)
    feedback_to: Feedback | None = field(default=None, kw_only=True)
    mirror_root: str | None = field(default=None, kw_only=True)
    mirror_options: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    steps: tuple[Step, ...] = field(default=(), kw_only=True)
    manual_inputs: tuple[DateRangeInput, ...] = field(default=(), kw_only=True)
    declared_dependencies: tuple[str, ...] = field(default=(), kw_only=True)
    history_seconds: float = field(default=0, kw_only=True)
    """How long `keep_history` keeps what has stopped counting."""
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
        """The source as the ledger and receipts name it."""
        return self.places.source.stored(self.home) if self.places.source else ""

    @cached_property
    def outputs(self) -> dict[str, kinds.Output]:
        return {step.name: step for step in self.steps if isinstance(step, kinds.Output)}

    @property
    def allows_rejects(self) -> bool:
        """Whether a step declares `max_rejects`, which gives the flow the output `rejects`."""
        return any(
            (isinstance(step, kinds.Read) and step.allows_rejects)
            or (isinstance(step, kinds.Expect) and step.max_rejects)
            for step in self.steps
        )

    @property
    def keeps_originals(self) -> bool:
        """Whether the bytes of every version are copied to the store."""
        return bool(self.history_seconds and self.places.source) or self.places.is_mailbox

    def rule_of(self, output: str) -> kinds.Rule:
        """A batch replaces its whole table, so only the rows of single files can hide each other."""
        step = self.outputs.get(output)
        return step.rule if isinstance(step, kinds.WriteTable) and self.places.rows_by_file else kinds.Rule()

    @property
    def output_names(self) -> list[str]:
        """Every name that `load` accepts, the flow's own output first."""
        return list(dict.fromkeys([MAIN, *self.outputs, *([REJECTS] if self.allows_rejects else [])]))

    @property
    def stand_in_for_main(self) -> str:
        """What `load("flow")` reads: the unnamed output, the only named one, or the last stored step."""
        if MAIN in self.outputs or not self.outputs or len(self.writes) > 1:
            return MAIN
        return list(self.writes or self.outputs)[-1]

    @property
    def state_folder(self) -> Path:
        """Where the flow keeps its caches and debug files."""
        return self.workspace.state / "flows" / self.short_name

    @cached_property
    def writes(self) -> dict[str, kinds.Write]:
        """By output name, the steps that write to a destination."""
        return {name: step for name, step in self.outputs.items() if isinstance(step, kinds.Write)}

    @cached_property
    def destinations(self) -> dict[str, DestinationSpec]:
        """By output name, where each output goes. A flow that has no write step may write to its mirror."""
        found = {}
        for name in self.writes or [MAIN]:
            if isinstance(step := self.writes.get(name), kinds.WriteTable):
                found[name] = self._table_destination(step)
            elif self.places.mirror:
                found[name] = DestinationSpec(PARQUET, self.places.mirror)
        return found

    @cached_property
    def targets(self) -> dict[str, Output]:
        """By output name, the table or the folder that holds it."""
        return {
            name: Output(Location(kind, at.stored(self.home)), "" if kind == PARQUET else name)
            for name, (kind, at) in self.destinations.items()
        }

    @cached_property
    def mirror_id(self) -> str:
        """The mirror as the ledger names it."""
        return self.places.mirror.stored(self.home) if self.places.mirror else ""

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What the flow is recognized by after its module is renamed: its source, outputs and code."""
        outputs = sorted([*target.location, name.lower()] for name, target in self.targets.items())
        archive = self.places.archive.stored(self.home) if self.places.archive else ""
        return {
            "source": self.source_id,
            "outputs": outputs,
            "version": self.origin.digest,
            "archive": archive,
        }

    @cached_property
    def origins(self) -> dict[str, str]:
        """By output name, which step's frame it gets, as in "Clean 1" for the first step of that label."""
        found, origin, labels = {}, "", Counter[str]()
        for step in self.steps:
            if not isinstance(step, kinds.Write | kinds.Sink | kinds.Check):
                labels[step.label] += 1
                origin = f"{step.label} {labels[step.label]}"
            elif step.use:
                origin = f"{origin.partition('/')[0]}/{step.use}"
            if isinstance(step, kinds.WriteExcel):
                found[step.name] = f"{origin} {(step.sheets, step.template, step.by)}{kinds.AS_WORKBOOKS}"
            elif isinstance(step, kinds.Output):
                found[step.name] = origin
        return found if self.writes else {MAIN: origin, **found}

    def file_in_mirror(self, output: str, key: str, ending: str = ".parquet") -> str:
        """The path under the mirror of one unit's Parquet file or workbook."""
        if not (file := self.places.file_name(key)):
            return f"{output or self.short_name}{ending}"
        stem = posixpath.splitext(file)[0]
        return f"{stem}/{output}{ending}" if output else f"{stem}{ending}"

    def fields_of(self, key: str) -> dict[str, FieldValue] | None:
        """The fields in a file's name and of its mail, or `None` if it does not match the flow's pattern."""
        if (pattern := self.trigger.pattern) is None:
            return fields_in_key(key) if self.trigger.senders else {}
        if key not in self._fields:
            name = self.places.file_name(key) or ""
            delivered = _COPY_NUMBER.sub("", name, count=1)
            is_numbered_by_us = self.places.archive or self.trigger.senders
            # A ~2 is ours if the flow numbers files, and otherwise more likely the sender's.
            first, second = (delivered, name) if is_numbered_by_us else (name, delivered)
            fields = pattern.match(first)
            fields = pattern.match(second) if fields is None and second != first else fields
            if fields is not None and self.trigger.senders:
                fields |= fields_in_key(key)
            self._fields[key] = (
                self.expected_files.as_listed(fields) if fields and self.expected_files else fields
            )
        return self._fields[key]

    def takes_mail(self, key: str) -> bool:
        """Whether the flow takes a mailbox's file with this key, as its code is now."""
        is_wanted = is_watched(base_name(key), self.trigger.extensions) and self.fields_of(key) is not None
        return is_wanted and is_among(sender_of(key), self.trigger.senders)

    @cached_property
    def feedback_folder(self) -> Address | None:
        written = self.feedback_to and self.feedback_to.folder
        return Address.resolve(written, self.places.base) if written else None

    @cached_property
    def _fields(self) -> dict[str, dict[str, FieldValue] | None]:
        return {}

    def columns_of(self, output: str) -> kinds.Columns:
        """The columns of an output, as far as `read` and `expect` declare them."""
        if isinstance(step := self.outputs.get(output), kinds.WriteExcel):
            return {}
        return kinds.declared_columns(self.steps[: self.steps.index(step) + 1] if step else self.steps)

    def _table_destination(self, step: kinds.WriteTable) -> DestinationSpec:
        if step.is_delta:
            return DestinationSpec(
                "delta", Address.resolve(step.database, self.places.base, step.storage_options)
            )
        if is_url(written := expand_place(step.database)):
            return DestinationSpec(scheme_of(written), Address(url=written, options=step.storage_options))
        return DestinationSpec("duckdb", Address((self.workspace.root / "databases" / written).resolve()))
